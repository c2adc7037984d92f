"""The thread count changes no bit of a transform."""

from functools import partial

import numpy as np
import pytest

from mulacc import fft
from sweep import sweep

REAL_KINDS = ["forward", "inverse", "hartley"] + [f"d{k}t{n}" for k in "cs" for n in range(1, 5)]


def transform_of(draw, shape, axes):
    real = draw.one(np.float32, np.float64)
    x = draw.array(draw.one(real, np.result_type(real, 1j)), *shape)
    if x.dtype.kind == "c":
        return partial(draw.one(fft.fftn, fft.ifftn, fft.irfftn, fft.hfftn), x, axes=axes)
    if draw.chance():
        function = draw.one(fft.fftn, fft.rfftn, fft.ihfftn)
        return partial(function, x, axes=axes, norm=draw.one(None, "ortho"))
    return partial(fft.transform, x, [draw.choice(REAL_KINDS) for _ in axes], axes)


def length(draw, size):
    return max(2, fft.next_fast_len(size) if draw.chance(0.7) else size)


def many_lines(draw):
    shape = [length(draw, size) for size in draw.sizes(draw.randint(2, 4), draw.size(5000, 10**5))]
    return transform_of(draw, shape, draw.sample(range(len(shape)), draw.one(1, 1, 2, len(shape))))


def long_lines(draw):
    """The threads share the steps of each line."""
    lines = draw.one(1, 1, 2, 3)
    return transform_of(draw, (lines, length(draw, draw.size(40_000, 400_000 // lines))), [1])


@pytest.mark.parametrize(("kind", "calls"), [(many_lines, 40), (long_lines, 8)])
def test_random_transforms(kind, calls):
    sweep(kind, calls)
