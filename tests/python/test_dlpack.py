"""Other libraries' arrays on the host, through a stand-in for a PyTorch tensor."""

import ctypes
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import mulacc
from mulacc import nn
from operators import CASES, assert_agree, parts
from support import random

_inside = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_CODE_OFFSET = 20  # of DLTensor.dtype.code


class Tensor:
    """Lends an array through DLPack alone, as libraries did before its version 1."""

    def __init__(self, array, code=None, device=1):
        self.array, self.shape, self.device = array, array.shape, device
        self.code = 4 if array.dtype == ml_dtypes.bfloat16 else code

    def __len__(self):
        return len(self.array)

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self):
        if self.code is None:
            return self.array.__dlpack__()
        capsule = self.array.view(f"u{self.array.itemsize}").__dlpack__()
        ctypes.c_uint8.from_address(_inside(capsule, b"dltensor") + _CODE_OFFSET).value = self.code
        return capsule


class Versioned(Tensor):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Lazy(Tensor):
    """As in PyTorch, it lends its memory whatever the sign is meant to be."""

    def is_neg(self):
        return True

    def resolve_neg(self):
        return Tensor(-self.array)


class Tracked(Tensor):
    requires_grad = True

    def __dlpack__(self):
        raise BufferError("it requires a gradient")

    def detach(self):
        return Tensor(self.array)


@pytest.mark.parametrize("name", CASES)
def test_every_function_takes_tensors(name):
    case = CASES[name]
    expected = case()
    for lend in (Tensor, Versioned, Tracked, lambda x: Lazy(-x), lambda x: Tensor(x.T.copy().T)):
        assert_agree(case(*map(lend, case.operands)), expected)
    if case.takes("out") and name != "quantize":
        out = Tensor(np.zeros_like(parts(expected)[0], order="F"))
        assert parts(case(out=out))[0] is out
        assert_agree(out.array, parts(expected)[0])


def test_bfloat16_in_and_out():
    x, w = random(ml_dtypes.bfloat16, (4, 6, 6), (2, 4, 3, 3))
    for function, operands in [
        (mulacc.matmul, (x, x.swapaxes(1, 2))),
        (mulacc.conv2d, (x, w)),
        (nn.add, (x, x[::-1])),
        (nn.softmax, (x,)),
    ]:
        expected = function(*operands)
        out = Tensor(np.zeros_like(expected))
        assert function(*map(Tensor, operands), out=out) is out
        assert out.array.dtype == ml_dtypes.bfloat16
        np.testing.assert_array_equal(out.array, expected)
    np.testing.assert_array_equal(mulacc.fft.rfft(Tensor(x)), mulacc.fft.rfft(x))
    assert mulacc.pack(Tensor(x[0])).dtype == ml_dtypes.bfloat16


def test_a_tensor_as_workspace_codes_and_statistics():
    a, b = random(np.float32, (200, 300), (200, 300))
    size = mulacc.query(mulacc.matmul, a, b.T)["workspace_bytes"]
    workspace = Tensor(np.zeros(size // 2 + 1, ml_dtypes.bfloat16))
    assert_agree(mulacc.matmul(a, b.T, workspace=workspace), mulacc.matmul(a, b.T))
    assert workspace.array.view(np.uint16).any()

    codes = Tensor(np.zeros(a.shape, np.int8))
    mulacc.quantize(a, out=codes)
    np.testing.assert_array_equal(codes.array, mulacc.quantize(a).codes)

    mean, variance = Tensor(np.zeros(300, np.float32)), Tensor(np.ones(300, np.float32))
    nn.batch_norm(a, mean, variance, training=True, momentum=1)
    assert_agree(mean.array, a.mean(0))


def test_a_loan_lasts_as_long_as_its_user_and_no_longer():
    x = np.float32([1, 2])
    alive, bound = weakref.ref(x), mulacc.bind(nn.sum, Tensor(x))
    del x
    gc.collect()
    alive()[0] = 5
    assert bound() == 7
    del bound
    gc.collect()
    assert alive() is None


def test_refusals():
    x = np.ones(3, np.float32)
    for out, message in [(Tracked(x), "requires a gradient"), (Lazy(x), "resolve_neg")]:
        with pytest.raises(ValueError, match=message):
            nn.exp(x, out=out)
    assert (x == 1).all()
    with pytest.raises(TypeError, match="type that mulacc lacks"):
        nn.exp(Tensor(np.zeros(3, np.uint8), code=10))
    with pytest.raises(TypeError, match="move it to the CPU"):
        nn.exp(Tensor(x, device=8))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1")
def test_a_read_only_loan_is_not_written():
    x = Versioned(np.frombuffer(np.float32([1, -1]).tobytes(), np.float32))
    assert nn.relu(x).tolist() == [1, 0]
    with pytest.raises(ValueError, match="read-only"):
        nn.relu(x, out=x)
