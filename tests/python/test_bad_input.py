"""A bad argument raises an error that names it, and nothing is written."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import mulacc
from mulacc._ffi import abi, library
from support import byte_swapped, odd_strides


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def masked(*shape):
    return np.ma.masked_equal(np.eye(*shape, dtype=np.float32), 1)


# Changes to a valid product of [2, 3] and [3, 4], with what the message must say.
BAD_VALUES = [
    ({"a": ones(2, 5)}, r"a has shape \(2, 5\) and b has shape \(3, 4\)"),
    ({"a": 1.0}, "a is a scalar"),
    ({"b": np.float32(1)}, "b is a scalar"),
    ({"a": [[1, 2, 3], [4]]}, "a is not an array"),
    ({"a": ones(2, 2, 3), "b": ones(3, 3, 4)}, "batches do not broadcast"),
    ({"a": ones(1, 3)}, r"out has shape \(2, 4\), but the product has shape \(1, 4\)"),
    ({"a": ones(5, 2, 3)}, "out has shape"),
    ({"b": ones(3)}, "out has shape"),
    ({"bias": ones(3)}, "bias"),
    ({"bias": ones(2, 2, 4)}, "bias"),
    ({"bias": ones(2, *[1] * 9)}, "bias"),
    ({"c": ones(4, 2)}, r"\bc\b"),
    ({"addend": ones(3, 1)}, "addend"),
    ({"activation": "swish"}, "'swish'.*'relu'.*'silu'"),
    ({"activation": ["relu"]}, "activation"),
    ({"activation": "clamp"}, "go together"),
    ({"activation": "relu", "clamp": (0, 6)}, "go together"),
    ({"activation": "clamp", "clamp": (1, 0)}, "clamp"),
    ({"activation": "clamp", "clamp": (np.nan, 0)}, "clamp"),
    ({"workspace": bytes(64)}, "workspace is read-only"),
]
BAD_TYPES = [
    ({"a": ones(2, 3, dtype=np.int64)}, "a has dtype int64; it must be float32, .* or uint8"),
    ({"a": ones(2, 3, dtype=bool)}, "a has dtype bool"),
    ({"b": ones(3, 4, dtype=np.complex64)}, "must be complex64"),
    ({"b": ones(3, 4, dtype=np.int16)}, "b has dtype int16"),
    ({"a": None}, "a has dtype object"),
    ({"a": [[1, 2, None]] * 2}, "a has dtype object"),
    ({"a": [["1", "2", "3"]] * 2}, "a has dtype .U1"),
    ({"a": masked(2, 3)}, "a has masked elements"),
    ({"b": list(masked(3, 4))}, "b has masked elements"),
    ({"bias": masked(1, 4)}, "bias has masked elements"),
    ({"bias": ones(4, dtype=complex)}, "bias has dtype complex128"),
    ({"addend": "1"}, "addend has dtype"),
    ({"out_dtype": np.int32}, "out_dtype is int32"),
    ({"alpha": "2"}, "alpha"),
    ({"beta": 1j}, "beta"),
    ({"activation": "clamp", "clamp": 6}, "pair"),
    ({"activation": "clamp", "clamp": (None, 6)}, r"clamp\[0\]"),
    ({"context": 2}, "context"),
    ({"workspace": 4096}, "workspace"),
    ({"workspace": ones(8, 8)[:, ::2]}, "workspace"),
    ({"workspace": np.full(64, None)}, "workspace"),
]


@pytest.mark.parametrize(
    ("error", "changes", "message"),
    [(ValueError, *case) for case in BAD_VALUES] + [(TypeError, *case) for case in BAD_TYPES],
)
@pytest.mark.parametrize("layout", [np.array, odd_strides])
@pytest.mark.parametrize("function", [mulacc.matmul, partial(mulacc.query, mulacc.matmul)])
def test_bad_argument(function, layout, error, changes, message):
    out = layout(7 * ones(2, 4))
    with pytest.raises(error, match=message):
        function(**{"a": ones(2, 3), "b": ones(3, 4), "out": out} | changes)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        ([[1.0] * 4] * 2, TypeError, "out is a list"),
        (ones(2, 4, dtype=np.int64), TypeError, "out has dtype int64"),
        (ones(2, 4, dtype=np.int32), TypeError, "only a product of integers"),
        (np.ma.array(ones(2, 4), mask=np.eye(2, 4)), TypeError, "out has masked elements"),
        (np.broadcast_to(ones(2, 4), (2, 4)), ValueError, "out is read-only"),
        (ones(4), ValueError, "out has shape"),
        (ones(), ValueError, "out has shape"),
        (as_strided(ones(4), (2, 4), (0, 4)), ValueError, "out"),
        (as_strided(ones(5), (2, 4), (4, 4)), ValueError, "out"),
        (as_strided(byte_swapped(ones(4)), (2, 4), (0, 4)), ValueError, "out"),
    ],
)
def test_bad_out(out, error, message):
    with pytest.raises(error, match=message):
        mulacc.matmul(ones(2, 3), ones(3, 4), out=out)
    assert (np.asarray(out) == 1).all()


@pytest.mark.parametrize("name", ["a", "b", "c", "bias", "addend"])
@pytest.mark.parametrize("part", [np.s_[1:], np.s_[3::-1]], ids=["shifted", "reversed"])
def test_out_overlaps_an_operand(name, part):
    whole = ones(5, 4)
    with pytest.raises(ValueError, match=rf"\b{name}\b"):
        mulacc.matmul(**{"a": ones(4, 4), "b": ones(4, 4), name: whole[part]}, out=whole[:4])
    assert (whole == 1).all()


def test_out_is_a_factor():
    x = ones(4, 4)
    with pytest.raises(ValueError, match="out"):
        mulacc.matmul(x, x, out=x)
    assert (x == 1).all()


def test_beta_needs_something_to_scale():
    with pytest.raises(ValueError, match="no c or out"):
        mulacc.matmul(ones(2, 3), ones(3, 4), beta=1)


def test_too_many_batch_axes():
    with pytest.raises(ValueError, match="at most 6 batch axes"):
        mulacc.matmul(ones(*[2] * 9), ones(2, 2))


def test_extent_that_overflows():
    a = as_strided(ones(3), (2, 3), (2**62, 4))
    with pytest.raises(ValueError, match=r"\ba\b"):
        mulacc.matmul(a, ones(3, 4))


def test_packed_copy_too_large_for_memory():
    with pytest.raises(MemoryError, match="no memory"):
        mulacc.pack(np.broadcast_to(np.float32(1), (2**28, 2**28)))


def test_the_librarys_type_error_is_a_type_error():
    tensor = bytes(abi.Tensor(type=99, rank=2))
    with pytest.raises(TypeError, match="99"):
        library.check(library.gemm(None, tensor, tensor, tensor, None, None))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("k", lambda x: mulacc.nn.top_k(x, 2.0)),
        ("axis", lambda x: mulacc.nn.softmax(x, 1.0)),
        ("axis", lambda x: mulacc.fft.dct(x, axis=1.0)),
        ("n", lambda x: mulacc.fft.fft(x, 4.0)),
        ("group_size", lambda x: mulacc.quantize(x, group_size=32.0)),
        ("seed", lambda x: mulacc.nn.Philox(1.0).dropout(x)),
        ("most", lambda x: mulacc.bind_rows(lambda n: mulacc.nn.exp(x[:n]), 2.0)),
        ("rows", lambda x: mulacc.bind_rows(lambda n: mulacc.nn.exp(x[:n]), 2)(2.0)),
    ],
)
def test_a_float_for_an_integer_is_named(name, call):
    with pytest.raises(TypeError, match=rf"^{name} is \d+\.0; it must be an integer"):
        call(np.ones((4, 4), np.float32))


def test_a_masked_workspace_is_refused():
    x, space = np.ones((4, 4), np.float32), np.zeros(1 << 16, np.uint8)
    with pytest.raises(TypeError, match="workspace has masked elements"):
        mulacc.matmul(x, x, workspace=np.ma.array(space, mask=True))
    assert mulacc.matmul(x, x, workspace=np.ma.array(space))[0, 0] == 4
