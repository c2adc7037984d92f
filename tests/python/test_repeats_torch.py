"""Programs serve PyTorch's tensors too, and keep the rules of its autograd."""

import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.autograd import forward_ad

import mulacc
from mulacc import fft, nn
from operators import CASES, assert_agree, parts
from repeats import forget_all, learn, runs_no_python


@pytest.fixture(autouse=True)
def _nothing_learned():
    nn.relu(torch.ones(1))  # The first tensor that an operator meets has no key.
    forget_all()


def scattered(x):
    return torch.tensor(np.stack([x, x], -1))[..., 1]


@pytest.mark.parametrize("name", CASES)
def test_a_program_serves_other_tensors(name):
    case = CASES[name]
    others = [x if x.dtype.kind in "iu" else (1.5 * np.flip(x)).copy() for x in case.operands]
    expected = case(*others)
    learn(lambda: case(*map(np.array, others)))
    is_served = runs_no_python(lambda: case(*map(np.array, others)))
    for lend in (torch.tensor, scattered):
        learn(lambda lend=lend: case(*map(lend, case.operands)))
        assert_agree(case(*map(lend, others)), expected)
    # A `Quantized` would have to hold a view of a tensor.
    if is_served and not any(isinstance(x, mulacc.Quantized) for x in parts(expected)):
        assert runs_no_python(lambda: case(*map(torch.tensor, others)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_out_is_returned_and_only_its_version_advances(dtype):
    def call(x, out):
        return nn.add(x, 1, out=out)

    learn(lambda: call(torch.zeros(3, dtype=dtype), torch.zeros(3, dtype=dtype)))
    x, out = torch.ones(3, dtype=dtype), torch.zeros(3, dtype=dtype)
    before = [sys.getrefcount(y) for y in (x, out)]
    assert runs_no_python(lambda: call(x, out))
    assert call(x, out) is out
    assert (out.tolist(), x._version, out._version) == ([2] * 3, 0, 2)
    assert [sys.getrefcount(y) for y in (x, out)] == before


def test_running_statistics_advance_their_versions():
    x, mean, variance = torch.rand(4, 3), torch.zeros(3), torch.ones(3)
    learn(lambda: nn.batch_norm(x, mean, variance, training=True))
    before = mean._version, variance._version
    assert runs_no_python(lambda: nn.batch_norm(x, mean, variance, training=True))
    assert (mean._version, variance._version) == (before[0] + 1, before[1] + 1)


@pytest.mark.parametrize("wrap", [torch.Tensor.requires_grad_, torch.nn.Parameter])
def test_a_gradient_is_refused_in_grad_mode_alone(wrap):
    w = wrap(torch.ones(3))
    with torch.no_grad():
        learn(lambda: nn.exp(w))
        assert runs_no_python(lambda: nn.exp(w))
    with pytest.raises(ValueError, match="requires a gradient"):
        nn.exp(w)
    w.requires_grad_(False)
    assert runs_no_python(lambda: nn.exp(w))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_tangent_is_refused():
    x = torch.ones(3)
    learn(lambda: nn.exp(x))
    with forward_ad.dual_level(), pytest.raises(ValueError, match="tangent"):
        nn.exp(forward_ad.make_dual(x, x))


def test_inference_tensors_have_no_version():
    with torch.inference_mode():
        x = torch.zeros(3)
        learn(lambda: nn.add(x, 1, out=x))
        assert runs_no_python(lambda: nn.add(x, 1, out=x))
    assert x.tolist() == [9] * 3


def test_a_lazy_view_is_not_taken_for_the_tensor():
    z = torch.randn(8, dtype=torch.complex64)
    learn(lambda: (fft.fft(z), nn.copy(z.imag)))
    for _ in range(12):
        assert_array_equal(fft.fft(z.conj()), fft.fft(z.numpy().conj()))
        assert_array_equal(nn.copy(z.conj().imag), -z.imag.numpy())


def test_a_tensor_and_an_array_may_share_memory():
    both = torch.arange(8.0)
    learn(lambda: nn.subtract(both[:4], both.numpy()[2:6]))
    assert nn.subtract(both[:4], both.numpy()[1:5]).tolist() == [-1] * 4
    assert nn.subtract(both[:4], both.numpy()[2:6]).tolist() == [-2] * 4


def test_a_tensor_without_plain_memory_is_refused_as_ever():
    x = torch.ones(2, 2)
    learn(lambda: nn.exp(x))
    for other in (x.to_sparse(), x.to("meta"), torch._efficientzerotensor(2, 2)):
        with pytest.raises((TypeError, ValueError)):
            nn.exp(other)
