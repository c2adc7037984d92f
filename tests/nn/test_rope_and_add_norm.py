"""Rotary position embeddings, and a norm fused with the addition before it."""

from functools import partial

import numpy as np
import pytest

import mulacc
from mulacc import nn
from nn_support import FLOATS, assert_same_bits, variations
from support import random
from sweep import NARROW_FLOATS, Draw, sweep


def rotated(x, cos, sin, positions, pairing):
    """The same roundings in NumPy, so the bits must agree."""
    wide, pairs = np.float64 if x.dtype == np.float64 else np.float32, cos.shape[1]
    places = np.broadcast_to(positions, (x.shape[0], x.shape[2]))[:, None]
    c, s, y = cos[places].astype(wide), sin[places].astype(wide), x.astype(wide)
    first, second = np.s_[..., :pairs], np.s_[..., pairs : 2 * pairs]
    if pairing == "adjacent":
        first, second = np.s_[..., : 2 * pairs : 2], np.s_[..., 1 : 2 * pairs : 2]
    y[first], y[second] = y[first] * c - y[second] * s, y[second] * c + y[first] * s
    return y


@pytest.mark.parametrize("pairing", ["halves", "adjacent"])
@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype(np.float64)], ids=str)
def test_rope(dtype, pairing):
    for width, pairs in [(2, 1), (7, 0), (64, 32), (80, 10), (97, 41), (600, 290)]:
        x, cos, sin = random(dtype, (2, 3, 5, width), (9, pairs), (9, pairs))
        positions = np.random.default_rng(width).integers(9, size=(2, 5))
        expected = rotated(x, cos, sin, positions, pairing)
        for *operands, context in variations(x, cos, sin, positions):
            got = nn.rope(*operands, pairing=pairing, context=context)
            assert_same_bits(got, expected.astype(dtype))
        wide = nn.rope(x, cos, sin, positions, pairing=pairing, out_dtype=expected.dtype)
        assert_same_bits(wide, expected)
        for given, meant in ((None, np.arange(5)), (8, 8), (positions[0],) * 2, ([[1], [4]],) * 2):
            y = x.swapaxes(1, 2).copy().swapaxes(1, 2)
            assert nn.rope(y, cos, sin, given, pairing=pairing, out=y) is y
            assert_same_bits(y, rotated(x, cos, sin, meant, pairing).astype(dtype))


def test_a_bound_rope_rereads_the_positions_and_refuses_bad_ones():
    x, cos, sin = random(np.float32, (1, 4, 1, 32), (6, 16), (6, 16))
    position = np.zeros(1, np.int32)
    step = mulacc.bind(nn.rope, x, cos, sin, position)
    for position[0] in (5, 2):
        cos += 1
        assert_same_bits(got := step(), expected := rotated(x, cos, sin, position, "halves"))
    for position[0] in (6, -1):
        with pytest.raises(IndexError, match=rf"positions\[0\] is {position[0]}"):
            step()
        assert_same_bits(got, expected)


def test_rope_refusals():
    x, table = random(np.float32, (2, 1, 3, 8), (3, 4))
    for error, message, operands, options in [
        (IndexError, "3 tokens", (x, table[:2], table[:2]), {}),
        (ValueError, "at most 3 pairs", (x[..., :7], table, table), {}),
        (ValueError, "sines has the shape", (x, table, table[:, :2]), {}),
        (ValueError, "batch, heads, tokens, width", (x[0], table, table), {}),
        (ValueError, "positions has the shape", (x, table, table, [0, 1]), {}),
        (TypeError, "positions", (x, table, table, [0.5]), {}),
        (ValueError, "pairing", (x, table, table), {"pairing": "neox"}),
        (ValueError, "overlaps", (x, table, table), {"out": x[::-1]}),
        (TypeError, "out", (x.astype(float), table, table), {"out": x}),
    ]:
        with pytest.raises(error, match=message):
            nn.rope(*operands, **options)


def add_norm_call(draw):
    shape = draw.sizes(draw.randint(1, 4), draw.size(1, 150_000))
    axis = draw.one(-1, draw.randrange(len(shape)))
    x = draw.array(draw.choice(NARROW_FLOATS), *shape)
    if x.dtype == np.float32 and draw.chance(0.2):
        x *= 1e25  # The statistics then need float64.
    others = draw.one(shape, shape, [draw.one(size, 1) for size in shape])
    residual = draw.array(draw.one(x.dtype, x.dtype, np.float32), *others)
    weight, bias = (draw.one(None, draw.array(np.float32, *shape[axis:])) for _ in range(2))
    function, exact = draw.one(nn.add_layer_norm, nn.add_rms_norm), draw.chance(0.2)
    return partial(function, x, residual, weight, bias, axis=axis, reproducible=exact)


def test_add_norm_has_the_bits_of_the_two_calls():
    for seed in range(150):
        call = add_norm_call(draw := Draw(seed))
        x, residual, *affine = call.args
        norm = getattr(nn, call.func.__name__.removeprefix("add_"))
        context = mulacc.Context(isa=draw.isa)
        total = nn.add(x, residual, context=context)
        expected = norm(total, *affine, **call.keywords, context=context), total
        for got, right in zip(call(context=context), expected, strict=True):
            assert got.dtype == right.dtype
            np.testing.assert_array_equal(got.astype("f4"), right.astype("f4"), str(seed))


@pytest.mark.parametrize("function", [nn.add_layer_norm, nn.add_rms_norm])
def test_add_norm_in_place(function):
    x, residual = random(np.float32, (40, 300), (40, 300))
    x[7] *= 1e25
    expected = function(x, residual)
    for step in (1, -1):
        both = x.copy(), residual.copy()
        out, total = both[::step]
        got = function(*both, out=out, sum_out=total)
        assert got[0] is out
        assert got[1] is total
        assert_same_bits(np.stack(got), np.stack(expected))
    for options in ({"out": x, "sum_out": x}, {"sum_out": residual[::-1]}, {"sum_out": x[1:]}):
        with pytest.raises(ValueError, match="sum"):
            function(x, residual, **options)


def rope_call(draw):
    *rows, pairs = draw.sizes(4, draw.size(35_000, 100_000))
    x = draw.array(draw.choice(NARROW_FLOATS), *rows, 2 * pairs + draw.one(0, 5))
    cos, sin = (draw.array(draw.choice(NARROW_FLOATS), rows[2], pairs) for _ in range(2))
    return partial(nn.rope, x, cos, sin, pairing=draw.one("halves", "adjacent"))


@pytest.mark.parametrize("kind", [rope_call, add_norm_call])
def test_threads_change_no_bit(kind):
    sweep(kind, 20)
