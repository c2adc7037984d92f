"""mulacc.torch's operators on CUDA tensors, beside the same calls on the CPU."""

import pytest

# A GPU refuses the gradients of the cases that start so, and for some the function itself.
WITHOUT_GRADIENT = ("softmax", "log_softmax", "layer_norm", "rms_norm", "add_", "gather", "rope")
REFUSED = (
    "activate_gated",
    "attention",
    "cross_entropy",
    "group_norm",
    "matmul, gated, torch.float32",
)


def test_results_and_gradients_are_the_cpus(torch):
    from torch_operator_cases import CASES, several, with_gradients

    def forward(function, operands):
        with torch.no_grad():
            return several(function(*operands))

    with torch.cuda.stream(torch.cuda.Stream()):
        for name, case in CASES.items():
            if name.startswith(WITHOUT_GRADIENT + REFUSED):
                with pytest.raises(NotImplementedError):
                    with_gradients(case.ours, case.operands(torch.float32, "cuda"))
            if name.startswith(REFUSED):
                continue
            run = forward if name.startswith(WITHOUT_GRADIENT) else with_gradients
            ours, expected = (run(case.ours, case.operands(device=d)) for d in ("cuda", "cpu"))
            assert all(y.is_cuda for y in ours), name
            torch.testing.assert_close(ours, expected, check_device=False, msg=name)
