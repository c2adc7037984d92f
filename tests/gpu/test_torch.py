"""PyTorch's tensors on the CPU, where PyTorch is installed."""

import numpy as np
import pytest

import mulacc
from mulacc import fft, nn
from operators import CASES, assert_agree, parts

torch = pytest.importorskip("torch")


def tracked(x):
    return torch.tensor(x, requires_grad=x.dtype.kind in "fc")


def scattered(x):
    return torch.tensor(np.stack([x, x], -1))[..., 0]


def lazy(x):
    """A view that PyTorch has yet to conjugate or negate."""
    if x.dtype.kind == "f":
        return torch.tensor(-1j * x).conj().imag
    return torch.tensor(x.conj()).conj()


@pytest.mark.parametrize("name", CASES)
def test_every_function_takes_tensors(name):
    case = CASES[name]
    expected = case()
    for lend in (torch.tensor, tracked, scattered, lazy):
        assert_agree(case(*map(lend, case.operands)), expected)
    if case.takes("out") and name != "quantize":
        out = scattered(np.zeros_like(parts(expected)[0]))
        assert parts(case(out=out))[0] is out
        assert_agree(out.numpy(), parts(expected)[0])


def test_bfloat16():
    x = torch.arange(-6, 6, dtype=torch.bfloat16).reshape(3, 4)
    out = torch.empty(3, 3, dtype=torch.bfloat16)
    assert mulacc.matmul(x, torch.nn.Parameter(x).T, out=out) is out
    assert torch.equal(out, x @ x.T)
    assert nn.sum(x[1, 3].expand(5)) == 5
    assert nn.relu(x[:0]).shape == (0, 4)


def test_refusals():
    x = np.ones(4, np.complex64)
    for out, message in [(tracked(x), "requires a gradient"), (lazy(x), "resolve_conj")]:
        with pytest.raises(ValueError, match=message):
            fft.fft(x, out=out)
    with pytest.raises(ValueError, match="overlap"):
        nn.relu(x.real, out=torch.zeros(1).expand(4))
    ones = torch.ones(4)
    for bad in (ones.to_sparse(), ones.to(torch.float8_e4m3fn)):
        with pytest.raises(TypeError, match=r"^x "):
            nn.relu(bad)
