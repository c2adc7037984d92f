"""mulacc.torch's operators: their results, their gradients, and PyTorch's own checks of them."""

import io
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import mulacc.torch as mt
from torch_operator_cases import CASES, several, with_gradients

# PyTorch causes these warnings itself.
pytestmark = pytest.mark.filterwarnings(
    "ignore:`torch.jit.script",
    "ignore:The .grad attribute of a Tensor that is not a leaf",
    "ignore:The given buffer is not writable",
)
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def first_of_each_function():
    return {name.split(",")[0]: case for name, case in reversed(CASES.items())}


def test_every_function_has_a_case():
    functions = {*mt.__all__, *(f"fft.{name}" for name in mt.fft.__all__)}
    assert functions - first_of_each_function().keys() <= {"adamw", "fft", "optimize", "restore"}


@every_case
def test_results_and_gradients_are_pytorchs(case):
    expected = with_gradients(case.theirs, case.operands())
    torch.testing.assert_close(with_gradients(case.ours, case.operands()), expected)
    with torch.no_grad():  # Only here are activations fused.
        results = several(case.ours(*case.operands()))
    torch.testing.assert_close(results, expected[: len(results)])


@every_case
@pytest.mark.filterwarnings("ignore:Input #. requires gradient and is not a double")
def test_gradcheck(case):
    is_single = case.dtype == torch.float32
    limits = {"eps": 1e-3, "atol": 1e-2, "rtol": 1e-2} if is_single else {"fast_mode": True}
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(case.ours, case.operands(), **limits)
    if case.twice:
        assert torch.autograd.gradgradcheck(case.ours, case.operands(), **limits)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "mulacc":
            self.seen.append((function, args))
        return function(*args, **(kwargs or {}))


def opcheck(case):
    """Check the calls that a case makes: without gradients, with them, and in its backward pass."""
    with Calls() as fused, torch.no_grad():
        case.ours(*case.operands())
    with Calls() as recorded:
        with_gradients(case.ours, case.operands())
    assert fused.seen
    for operator, arguments in fused.seen + recorded.seen:
        is_forward = any(operator == seen for seen, _ in fused.seen)
        leaves = [
            x.detach().requires_grad_(x.requires_grad and is_forward) if torch.is_tensor(x) else x
            for x in arguments
        ]
        torch.library.opcheck(operator, tuple(leaves))


QUICK = [
    "matmul, gated, torch.float32",
    "grouped_matmul",
    "conv2d, fused, channels last",
    "attention",
    "add_rms_norm",
    "batch_norm, training=True",
    "fft.rfft2, ()",
]


def mostly_slow():
    slow = pytest.mark.slow
    rows = [pytest.param(c, id=n, marks=() if n in QUICK else slow) for n, c in CASES.items()]
    return pytest.mark.parametrize("case", rows)


@mostly_slow()
def test_opcheck(case):
    opcheck(case)


@mostly_slow()
def test_compile_makes_one_graph(case):
    torch.compiler.reset()
    compiled = torch.compile(case.ours, backend="aot_eager", fullgraph=True, dynamic=True)
    expected = with_gradients(case.ours, case.operands())
    torch.testing.assert_close(with_gradients(compiled, case.operands()), expected)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.linear = torch.nn.Conv1d(3, 8, 3), torch.nn.Linear(8, 24)

    def forward(self, x):
        x = mt.conv1d(x, self.stem.weight, self.stem.bias, 2, activation="gelu").mT
        h = mt.matmul(mt.layer_norm(x), self.linear.weight.T, bias=self.linear.bias)
        q, k, v = h.unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        return mt.attention(q, k, v, causal=True).transpose(1, 2).flatten(2) + x


@pytest.mark.parametrize("grad_mode", [False, True])
def test_an_exported_program_loads_takes_other_sizes_and_trains(grad_mode):
    block, file, x = Block(), io.BytesIO(), torch.randn(5, 3, 20, requires_grad=True)
    sizes = [{0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}]
    with torch.set_grad_enabled(grad_mode):
        program = torch.export.export(block, (torch.randn(2, 3, 11),), dynamic_shapes=sizes)
    assert "torch.ops.mulacc.attention" in str(program.graph)
    torch.export.save(program, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    torch.testing.assert_close(with_gradients(loaded, [x]), with_gradients(block, [x]))


def test_schemas_still_serve_saved_programs():
    """An operator's line is added to the file when the operator is, and never changed."""
    lines = Path(__file__).with_name("schemas.txt").read_text().splitlines()
    saved = {schema.name: schema for schema in map(torch._C.parse_schema, lines)}
    schemas = [s for s in torch._C._jit_get_all_schemas() if s.name.startswith("mulacc::")]
    assert {schema.name for schema in schemas} == saved.keys()
    assert all(schema.is_backward_compatible_with(saved[schema.name]) for schema in schemas)


@pytest.mark.slow
def test_inductor_compiles_around_the_operators():
    block, x = Block(), torch.randn(2, 3, 11, requires_grad=True)
    compiled = torch.compile(block, fullgraph=True)
    torch.testing.assert_close(with_gradients(compiled, [x]), with_gradients(block, [x]))


@pytest.mark.slow
def test_the_functions_are_traced_though_dynamo_is_imported_last():
    code = (
        "import mulacc, torch; f = mulacc.torch.softmax;"
        "print(torch.compile(lambda x: f(x), backend='eager', fullgraph=True)(torch.ones(2)))"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert output.stdout == "tensor([0.5000, 0.5000])\n", output.stderr


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    block, x = Block(), torch.randn(2, 3, 11, requires_grad=True)
    with torch.autocast("cpu", dtype):
        lowered = with_gradients(block, [x])
        assert mt.softmax(lowered[0]).dtype == torch.float32
        assert mt.matmul(x.double(), x.double().mT).dtype == torch.float64
    assert (lowered[0].dtype, lowered[1].dtype) == (dtype, torch.float32)
    exact = with_gradients(block, [x])
    torch.testing.assert_close(lowered, exact, atol=0.05, rtol=0.05, check_dtype=False)


def test_adamw_takes_pytorchs_steps():
    theirs, gradient = torch.randn(3, 4, requires_grad=True), torch.randn(3, 4)
    ours, moments = theirs.detach().clone(), torch.zeros(2, 3, 4)
    optimiser, steps = torch.optim.AdamW([theirs], lr=0.1), torch.zeros((), dtype=torch.int64)
    for _ in range(3):
        theirs.grad = gradient
        optimiser.step()
        mt.adamw([ours.requires_grad_()], [gradient], [moments[0]], [moments[1]], steps, rate=0.1)
    torch.testing.assert_close(ours, theirs)
    with Calls() as calls:
        mt.adamw([ours.detach()], [gradient], [gradient * 0], [gradient**2], steps)
    torch.library.opcheck(*calls.seen[0])


def test_a_missing_derivative_raises():
    x = torch.randn(1, 1, 2, 4, requires_grad=True)
    (dx,) = torch.autograd.grad(mt.softmax(x)[0, 0, 0, 0], x, create_graph=True)
    with pytest.raises(NotImplementedError, match="softmax_gradient has no derivative"):
        dx.sum().backward()
    with pytest.raises(NotImplementedError, match="rope has no gradient for cos"):
        mt.rope(x, x[0, 0, :, :2], torch.ones(2, 2)).sum().backward()


def test_forward_mode_raises():
    x = torch.ones(3)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(mt.exp, (x,), (x,))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError):
        mt.exp(torch.autograd.forward_ad.make_dual(x, x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: mt.matmul(x, x), "cannot be multiplied"),
        (lambda x: mt.matmul(x, x.mT, gated=True), "gated"),
        (lambda x: mt.matmul(x, x.mT, activation="elu"), "activation"),
        (lambda x: mt.conv1d(x, x, stride=0), "stride"),
        (lambda x: mt.conv1d(x, x, dilation=9), "too small"),
        (lambda x: mt.conv2d(x, x), "needs 4 axes"),
        (lambda x: mt.max_pool(x, (2, 2)), "window"),
        (lambda x: mt.attention(x, x, x), "batch, heads"),
        (lambda x: mt.fft.fftn(x, axes=(0, -3)), "different"),
        (lambda x: mt.fft.dct(x, 5), "type"),
    ],
)
@pytest.mark.parametrize("recorded", [False, True])
def test_bad_arguments_are_named(call, message, recorded):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(2, 3, 4, requires_grad=recorded))
