"""The thread count changes no bit of a conversion, of the scales chosen, or of packed weights."""

from functools import partial

import numpy as np
import pytest

import mulacc
from sweep import NARROW_FLOATS, sweep

FLOATS = (*NARROW_FLOATS, np.float64)
CODES = ("int8", "uint8", "int4", "uint4")


def casts(draw):
    x = draw.array(draw.choice(FLOATS), *draw.sizes(draw.randint(1, 4), draw.size(10**5, 400_000)))
    return partial(mulacc.cast, x, draw.one(*FLOATS, "tf32"))


def quantising(draw):
    shape = draw.sizes(draw.randint(1, 3), draw.size(10**5, 400_000))
    x, dtype = draw.array(draw.choice(FLOATS), *shape, finite=True), draw.choice(CODES)
    how = {"axis": draw.one(None, *range(x.ndim)), "group_size": draw.one(None, 32, 128)}
    if draw.chance(0.3):
        return partial(mulacc.dequantize, mulacc.quantize(x, dtype, **how), draw.choice(FLOATS))
    return partial(mulacc.quantize, x, dtype, **how)


def packed_columns(w, dtype, group_size, *, context):
    packed = mulacc.pack(w, dtype, group_size=group_size, context=context)
    return packed.columns(np.arange(w.shape[1]))


def packing(draw):
    k = draw.size(100, 10_000)
    w = draw.array(np.float32, k, 1_100_000 // k, finite=True)  # A team packs from 1 MiB on.
    dtype = draw.one("f32", "bf16", "f16", *CODES)
    return partial(packed_columns, w, dtype, draw.one(None, 64) if dtype in CODES else None)


@pytest.mark.parametrize(("kind", "calls"), [(casts, 15), (quantising, 25), (packing, 6)])
def test_random_conversions(kind, calls):
    sweep(kind, calls)
