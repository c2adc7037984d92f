"""What the tests of mulacc.nn share: layouts, contexts and a comparison with float64."""

import ml_dtypes
import numpy as np

import mulacc
from support import byte_swapped, odd_strides

FLOATS = [np.dtype(t) for t in (np.float32, ml_dtypes.bfloat16, np.float16)]
CONTEXTS = [
    mulacc.Context(threads=threads, isa=isa)
    for threads, isa in [(0, None), (1, "avx2"), (3, "scalar"), (5, None)]
]


def layouts(x):
    """The same values as they may lie in memory."""
    yield x
    if x.ndim:
        yield np.asfortranarray(x)
        yield np.moveaxis(np.moveaxis(x, min(1, x.ndim - 1), -1).copy(), -1, min(1, x.ndim - 1))
        yield np.flip(np.flip(x).copy())
        yield np.repeat(x, 2, -1)[..., ::2]
    if x.dtype.kind != "V":  # bfloat16 has one byte order
        yield odd_strides(x)
        yield byte_swapped(x)


def variations(*arrays):
    """Each layout of the arrays, with a context."""
    for i, lying in enumerate(zip(*map(layouts, arrays), strict=False)):
        yield *lying, CONTEXTS[i % len(CONTEXTS)]


def wide(x):
    with np.errstate(invalid="ignore"):  # for signalling NaNs
        return np.asarray(x).astype(np.float64)


def assert_close(got, expected, size=0.0, units=8):
    """Allows one rounding to the type of `got`, and `units` of float32 on terms of this `size`."""
    assert np.shape(got) == np.shape(expected)
    info = ml_dtypes.finfo(got.dtype.newbyteorder("=") if got.dtype.kind == "f" else got.dtype)
    got, expected = wide(got), wide(expected)
    with np.errstate(invalid="ignore"):
        bound = abs(expected) * float(info.eps) / 2 + float(info.smallest_subnormal)
        bound = bound + units * 2.0**-24 * (size + abs(expected))
        right = (abs(got - expected) <= bound) & np.isfinite(expected)
    right |= (got == expected) | (np.isnan(got) & np.isnan(expected))
    assert right.all(), f"{got[~right][:3]} at {np.argwhere(~right)[0]}, not {expected[~right][:3]}"


def assert_same_bits(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


def softmax(x, axis=-1):
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)
