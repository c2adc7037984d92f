"""The thread count changes no bit of a convolution or of its gradients."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import mulacc
from sweep import BF16, sweep

FLOATS = (np.float32, np.float32, np.float64, BF16, np.float16)


def layer(draw, rank=None, taps=None, dense=False):
    """Shapes that suit each algorithm in turn. A dense layer has no stride or dilation."""
    rank = rank or draw.one(1, 2, 2, 2, 3)
    groups, inputs, outputs = draw.one(
        (1, draw.size(1, 300), draw.size(8, 200)),
        (1, draw.size(8, 100), draw.size(8, 100)),
        (1, draw.size(1, 40), draw.randint(1, 5)),
        (draw.size(2, 200), 1, 1),
        (draw.size(2, 40), draw.size(1, 20), draw.size(1, 20)),
    )
    longest = (60, 11, 3)[rank - 1]
    taps = taps or draw.one([1] * rank, [3] * rank, [draw.size(1, longest) for _ in range(rank)])
    stride, dilation = ([1 if dense else draw.one(1, 1, 1, 2, 3) for _ in taps] for _ in range(2))
    reach = [(t - 1) * d + 1 for t, d in zip(taps, dilation, strict=True)]
    padding = [draw.one(0, r // 2, draw.randrange(r)) for r in reach]
    pixels = draw.size(3 * 10**5, 10**7) / (groups * inputs * outputs * math.prod(taps))
    most = 2e5 / (groups * max(inputs * math.prod(stride), outputs))
    batch, *out = draw.sizes(rank + 1, max(4, min(pixels, most)))
    steps = list(zip(out, stride, reach, padding, strict=True))
    size = [max(1, (o - 1) * s + r - 2 * p) for o, s, r, p in steps]
    out = [(i + 2 * p - r) // s + 1 for i, (_, s, r, p) in zip(size, steps, strict=True)]
    return SimpleNamespace(
        rank=rank,
        x=(batch, groups * inputs, *size),
        w=(groups * outputs, inputs, *taps),
        y=(batch, groups * outputs, *out),
        how={"stride": stride, "padding": padding, "dilation": dilation, "groups": groups},
    )


def forward(draw):
    dtype, c = draw.choice(FLOATS), layer(draw)
    options = draw.epilogue(dtype, c.y, c.y[1:2]) | {"reproducible": draw.chance(0.15)}
    options["tf32"] = dtype == np.float32 and draw.chance(0.1)
    x, w = draw.array(dtype, *c.x), draw.array(dtype, *c.w)
    return partial(getattr(mulacc, f"conv{c.rank}d"), x, w, **c.how, **options)


def fast(draw):
    dtype, algorithm = draw.choice(FLOATS[:3]), draw.one("winograd_2", "winograd_4", "fft", None)
    c = layer(draw, 2, None if algorithm == "fft" else [3, 3], dense=True)
    algorithm = algorithm if algorithm == "fft" or c.how["groups"] == 1 else None
    x, w = draw.array(dtype, *c.x), draw.array(dtype, *c.w)
    options = draw.epilogue(dtype, c.y, c.y[1:2])
    return partial(mulacc.conv2d, x, w, **c.how, fast=True, algorithm=algorithm, **options)


def integers(draw):
    c, options = layer(draw), {}
    x, w = (draw.array(draw.one(np.int8, np.uint8), *shape) for shape in (c.x, c.w))
    if draw.chance(0.7):
        x, w = (mulacc.Quantized(codes, 0.01, draw.one(None, 3)) for codes in (x, w))
        options = draw.epilogue(np.float32, c.y, c.y[1:2]) | {"out_dtype": np.float32}
        if "out" not in options and draw.chance():
            options |= {"out_dtype": "uint8", "out_scale": 0.5, "out_zero_point": 100}
    return partial(getattr(mulacc, f"conv{c.rank}d"), x, w, **c.how, **options)


def transposed(draw):
    dtype, c = draw.choice(FLOATS), layer(draw)
    w, dy = draw.array(dtype, *c.w), draw.array(dtype, *c.y)
    options = draw.epilogue(dtype, c.x, c.x[1:2]) | {"reproducible": draw.chance(0.15)}
    if "bias" in options:
        options["addend"] = options.pop("bias")
    return partial(getattr(mulacc, f"conv{c.rank}d_input"), c.x, w, dy, **c.how, **options)


def gradients(draw):
    dtype, c = draw.choice(FLOATS), layer(draw)
    x, dy = draw.array(dtype, *c.x), draw.array(dtype, *c.y)
    options = {"alpha": draw.one(1, -0.3), "reproducible": draw.chance(0.15)}
    if draw.chance(0.25):
        return partial(mulacc.conv_bias, dy, **options)
    return partial(getattr(mulacc, f"conv{c.rank}d_weight"), x, c.w, dy, **c.how, **options)


@pytest.mark.parametrize("kind", [forward, fast, integers, transposed, gradients])
def test_random_convolutions(kind):
    sweep(kind, 30)
