"""PyTorch's tensors on the CPU, its autograd and its compiler."""

import gc
import warnings
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import mulacc
from mulacc import fft, nn
from operators import CASES, assert_agree, parts
from support import random, run_python


def tracked(x):
    return torch.tensor(x, requires_grad=x.dtype.kind in "fc")


def scattered(x):
    return torch.tensor(np.stack([x, x], -1))[..., 0]


def lazy(x):
    """A view that PyTorch has yet to conjugate or negate."""
    if x.dtype.kind == "f":
        return torch.tensor(-1j * x).conj().imag
    return torch.tensor(x.conj()).conj()


def copies_weights(name):
    return name in ("pack", "signal.FIR") or (name.startswith("Conv") and "__call__" not in name)


@pytest.mark.parametrize("name", CASES)
def test_every_function_takes_tensors(name):
    case = CASES[name]
    expected = case()
    for lend in (torch.tensor, scattered, lazy):
        assert_agree(case(*map(lend, case.operands)), expected)
    if case.takes("out") and name != "quantize":
        out = scattered(np.zeros_like(parts(expected)[0]))
        assert parts(case(out=out))[0] is out
        assert_agree(out.numpy(), parts(expected)[0])


@pytest.mark.parametrize("name", CASES)
def test_no_gradient_is_lost(name):
    case = CASES[name]
    expected = case()
    for i, x in enumerate(case.operands):
        for given in (tracked(x), list(tracked(x))) if x.dtype.kind in "fc" else ():
            operands = *case.operands[:i], given, *case.operands[i + 1 :]
            if copies_weights(name):
                assert_agree(case(*operands), expected)
            else:
                with pytest.raises(ValueError, match=r"requires a gradient.*no_grad"):
                    case(*operands)
            for mode in (torch.no_grad, torch.inference_mode):
                with mode():
                    assert_agree(case(*operands), expected)
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("name", [n for n, case in CASES.items() if case.takes("out")])
def test_autograd_learns_of_a_write(name):
    case = CASES[name]
    expected = parts(case())[0]
    if expected.dtype.kind not in "fc":
        return
    out = tracked(np.zeros_like(expected))
    with pytest.raises(ValueError, match="out requires a gradient"):
        case(out=out)
    assert not out.any()
    loss = (out * out).abs().sum()
    with torch.no_grad():
        case(out=out)
    assert_agree(out.detach().numpy(), expected)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_bound_call_keeps_the_same_rules_in_each_run():
    w, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (w * x).sum()
    with torch.no_grad():
        double = mulacc.bind(nn.add, x, w, out=x)
        outer = mulacc.bind(double)
        mulacc.query(mulacc.matmul, torch.eye(3), w, out=x)
    loss.backward(retain_graph=True)
    for bound in (double, outer):
        with pytest.raises(ValueError, match="b requires a gradient"):
            bound()
    with torch.no_grad():
        assert outer().tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_tangent_is_not_lost():
    x = torch.ones(3)
    with forward_ad.dual_level(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns of its own use of torch.jit.
        dual = forward_ad.make_dual(x, x)
        for mode in (torch.enable_grad, torch.no_grad):
            with mode(), pytest.raises(ValueError, match="x has a forward-mode tangent"):
                nn.sum(dual)
        assert nn.sum(dual.detach()) == nn.sum(x) == 3


def test_a_function_with_its_own_backward_trains():
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return torch.from_numpy(mulacc.matmul(x, w))

        @staticmethod
        def backward(ctx, dy):
            x, w = ctx.saved_tensors
            return tuple(map(torch.from_numpy, (mulacc.matmul(dy, w.T), mulacc.matmul(x.T, dy))))

    x, w = map(tracked, random(float, (2, 3), (3, 4)))
    ours, right = (
        torch.autograd.grad(f(x, w).sin().sum(), (x, w)) for f in (Product.apply, torch.matmul)
    )
    assert all(map(torch.allclose, ours, right))


def test_bfloat16():
    x = torch.arange(-6, 6, dtype=torch.bfloat16).reshape(3, 4)
    out = torch.empty(3, 3, dtype=torch.bfloat16)
    assert mulacc.matmul(x, x.T, out=out) is out
    assert torch.equal(out, x @ x.T)
    assert nn.sum(x[1, 3].expand(5)) == 5
    assert nn.relu(x[:0]).shape == (0, 4)
    assert mulacc.pack(x).dtype == nn.relu(list(x)).dtype == ml_dtypes.bfloat16
    np.testing.assert_array_equal(fft.rfft(x), fft.rfft(x.float()))


def test_a_tensor_as_workspace_codes_and_statistics():
    a, b = random(np.float32, (200, 300), (200, 300))
    size = mulacc.query(mulacc.matmul, a, b.T)["workspace_bytes"]
    workspace = torch.zeros(size // 2 + 1, dtype=torch.bfloat16)
    assert_agree(mulacc.matmul(a, b.T, workspace=workspace), mulacc.matmul(a, b.T))
    assert workspace.view(torch.int16).any()

    codes = torch.zeros(a.shape, dtype=torch.int8)
    mulacc.quantize(a, out=codes)
    np.testing.assert_array_equal(codes.numpy(), mulacc.quantize(a).codes)

    mean, variance = torch.zeros(300), torch.ones(300)
    nn.batch_norm(a, mean, variance, training=True, momentum=1)
    assert_agree(mean.numpy(), a.mean(0))


def test_a_loan_lasts_as_long_as_its_user_and_no_longer():
    x = np.float32([1, 2])
    alive, bound = weakref.ref(x), mulacc.bind(nn.sum, torch.from_numpy(x))
    del x
    gc.collect()
    alive()[0] = 5
    assert bound() == 7
    del bound
    gc.collect()
    assert alive() is None


def test_a_bound_call_follows_a_lazy_view():
    x = torch.zeros(2, dtype=torch.complex64)
    bound = mulacc.bind(lambda: (fft.fft(x.conj()), nn.copy(x.conj().imag)))
    x[0] = 1j
    assert [y.tolist() for y in bound()] == [[-1j, -1j], [-1, 0]]


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("`\\*`", lambda y: y * 2),
        ("`\\+`", lambda y: y.numpy() + 1),
        ("`-`", lambda y: 1 - y),
        ("tanh", torch.tanh),
        ("mul_", lambda y: y.mul_(2)),
        ("item", lambda y: y[0, 0].item()),
        ("contiguous", lambda y: y.T.contiguous()),
        ("double", lambda y: y.double()),
        ("softmax", lambda y: torch.nn.functional.softmax(y, 0)),
        ("ReLU", torch.nn.ReLU()),
    ],
)
def test_binding_names_a_step_of_pytorchs_on_a_result(name, step):
    x, out = torch.ones(2, 3), torch.ones(2, 3)
    with pytest.raises(TypeError, match=f"{name}.* cannot be bound"):
        mulacc.bind(lambda: step(torch.from_numpy(nn.exp(x))))
    with pytest.raises(TypeError, match=f"{name}.* cannot be bound"):
        mulacc.bind(lambda: [nn.exp(x, out=out), step(out)])


def test_a_bound_module_may_take_views_of_tensors():
    class Gate(torch.nn.Module):
        @torch.no_grad()
        def forward(self, x):
            y = nn.exp(x, out=torch.empty_like(x)).contiguous().view(x.size(0), 2, -1).float()
            a, b = y.permute(1, 0, 2).detach()
            y = torch.as_tensor(nn.multiply(a.t(), torch.from_dlpack(b).transpose(0, 1)))
            return nn.add(y.split(1)[1].unsqueeze(0)[..., 1:].numpy(), torch.ones(2).exp())

    x, model = torch.zeros(3, 4), torch.nn.Sequential(Gate(), torch.nn.Identity())
    bound = mulacc.bind(model, x)
    x.copy_(torch.arange(12).reshape(3, 4) / 12)
    assert_agree(bound(), model(x))


def test_refusals():
    x = np.ones(4, np.complex64)
    with pytest.raises(ValueError, match="resolve_conj"):
        fft.fft(x, out=lazy(x))
    with pytest.raises(ValueError, match="resolve_neg"):
        nn.relu(x.real, out=lazy(x.real))
    with pytest.raises(ValueError, match="overlap"):
        nn.relu(x.real, out=torch.zeros(1).expand(4))
    ones = torch.ones(4)
    for bad in (ones.to_sparse(), ones.to(torch.float8_e4m3fn)):
        with pytest.raises(TypeError, match=r"^x "):
            nn.relu(bad)


COMPILED = """
w, x = torch.randn(8, 8), torch.randn(4, 8)
layer, bound = mulacc.Conv1d(w.reshape(2, 4, 8)), mulacc.bind(mulacc.nn.exp, x)

def into_out(x):
    y = x * 2
    return y + 1, mulacc.matmul(x, mulacc.pack(w), out=y) + 1

def many(x):
    for _ in range(2):
        x = torch.from_numpy(mulacc.nn.softmax(x)) + float(mulacc.nn.sum(x))
    q = mulacc.quantize(x, axis=0).T
    return layer(x), bound(), mulacc.dequantize(q), mulacc.fft.rfft(x.numpy())

for function, backend in {}:
    torch.testing.assert_close(torch.compile(function, backend=backend)(x), function(x))
"""


@pytest.mark.parametrize(
    ("imports", "calls"),
    [
        (
            "import mulacc, sys; assert 'torch' not in sys.modules; import torch",
            "(into_out, 'inductor'), (many, 'eager'), (mulacc.fft.dct, 'eager')",
        ),
        ("import torch._dynamo, mulacc", "[(many, 'eager')]"),
    ],
    ids=["mulacc first", "torch first"],
)
def test_a_function_that_calls_mulacc_compiles(imports, calls):
    run_python(imports + COMPILED.format(calls))
