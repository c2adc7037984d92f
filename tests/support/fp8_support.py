"""FP8 operands, and references that use only NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np

import mulacc
from backend import lying, whole

E4M3, E5M2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)
LARGEST = {E4M3: 448, E5M2: 57344}
SCALINGS = ["none", "tensor", "line", "blocks", 128, 64, 32]


def factor(dtype, shape, scaling, way="rows"):
    """Lines along the last axis, of small whole numbers times powers of two, which sum exactly."""
    codes = lying(whole(np.float32, *shape).astype(dtype), way)
    if scaling == "none":
        return codes
    *batch, lines, k = shape
    group = 128 if scaling == "blocks" else scaling if isinstance(scaling, int) else None
    grid = () if scaling == "tensor" else (*batch, lines, -(-k // (group or k)))
    scale = np.exp2(np.random.default_rng(shape).integers(-1, 2, grid), dtype=np.float32)
    if scaling == "blocks":
        scale = scale[..., np.arange(lines) // 128, :]
    return mulacc.Quantized(codes, lying(scale, way) if grid else scale, group_size=group)


def swapped(x):
    """The last two axes exchanged."""
    if not isinstance(x, mulacc.Quantized):
        return x.swapaxes(-1, -2)
    scale = x.scale.swapaxes(-1, -2) if x.scale.ndim else x.scale
    return mulacc.Quantized(x.codes.swapaxes(-1, -2), scale, group_size=x.group_size, axis=-2)


def each_scale(q):
    if not q.group_size:
        return q.scale
    return np.take(q.scale, np.arange(q.shape[q.axis]) // q.group_size, q.axis)


def values(x):
    return (
        x.codes.astype(float) * each_scale(x)
        if isinstance(x, mulacc.Quantized)
        else x.astype(float)
    )


def boundaries(dtype):
    """Every f16 value, which includes each tie, with both its neighbours in f32; and extremes."""
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    with np.errstate(all="ignore"):
        near = [np.nextafter(x, np.float32(to)) for to in (-np.inf, np.inf)]
        return np.concatenate([x, *near, x * 1e30, x * 1e-36]).astype(dtype)


def assert_same_codes(got, expected):
    """A NaN may have either sign."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    nan = np.isnan(expected.astype(np.float32))
    assert np.array_equal(np.isnan(got.astype(np.float32)), nan)
    assert got[~nan].tobytes() == expected[~nan].tobytes()


def random_product(rng, most):
    """The operands of a product in any types, scalings and layouts, and its exact result."""
    m, n, k = (int(np.exp(rng.uniform(0, np.log(size)))) for size in most)
    k = k if rng.random() < 0.3 else -(-k // 16) * 16
    ways = ["rows"] * 5 + ["padded", "columns", "unaligned", "scattered"]
    batch = () if rng.random() < 0.7 else (2, 3)
    other = rng.choice(6)
    sides = []
    for side, lines in enumerate((m, n)):
        dtype, scaling = (
            rng.choice([E4M3, E5M2]),
            SCALINGS[rng.choice([0, 1, 2, 2, 3, 3, 4, 4, 5, 6])],
        )
        if side == other:
            dtype, scaling = rng.choice([np.float32, ml_dtypes.bfloat16]), "none"
        own = tuple(size if rng.random() < 0.7 else 1 for size in batch)
        sides.append(factor(dtype, (*own, lines, k), scaling, rng.choice(ways)))
    a, b = sides[0], swapped(sides[1])
    return a, b, values(a) @ values(b)
