"""Seeded random shapes, layouts and types, which reach every way of cutting a call into tiles."""

import numpy as np
import pytest

import mulacc
from elementwise import REFERENCES
from mulacc import nn
from nn_support import assert_close, assert_same_bits, softmax, wide
from sweep import NARROW_FLOATS, Draw

CALLS = 60


def drawn(test):
    """Makes a test of many calls, each with its own choices and a context."""

    def calls():
        for seed in range(CALLS):
            draw = Draw(seed)
            context = mulacc.Context(threads=draw.one(1, 3), isa=draw.isa)
            try:
                with np.errstate(all="ignore"):
                    test(draw, context)
            except AssertionError as error:
                pytest.fail(f"seed {seed}: {error}")

    return calls


def tensor(draw, *ranks, finite=False):
    shape = draw.sizes(draw.choice(ranks), draw.size(30, 60_000))
    return draw.array(draw.choice(NARROW_FLOATS), *shape, finite=finite)


def like(draw, x, shape=None, finite=False):
    dtype = draw.one(x.dtype, x.dtype, draw.choice(NARROW_FLOATS))
    return draw.array(dtype, *(x.shape if shape is None else shape), finite=finite)


def assert_equal(got, expected):
    np.testing.assert_array_equal(wide(got), wide(expected.astype(got.dtype)))


@drawn
def test_copies(draw, context):
    x = tensor(draw, 2, 3, 4)
    assert_equal(nn.copy(x, out=like(draw, x), context=context), x.astype(np.float32))


@drawn
def test_arithmetic_that_broadcasts(draw, context):
    x, name = tensor(draw, 2, 3, 4), draw.one("subtract", "divide", "maximum")
    inputs = [x, like(draw, x, [draw.one(n, 1) for n in x.shape])][:: draw.one(1, -1)]
    expected = REFERENCES[name](*(a.astype(np.float32) for a in inputs))
    out = draw.one(x, like(draw, x))
    assert_equal(getattr(nn, name)(*inputs, out=out, context=context), expected)


@drawn
def test_functions_ignore_the_layout(draw, context):
    x, name = tensor(draw, 1, 2, 3), draw.one("gelu", "silu", "tanh")
    dy = like(draw, x, [draw.one(n, n, 1) for n in x.shape])
    dense = (np.broadcast_to(a, x.shape).astype(np.float32, order="C") for a in (x, dy))
    expected = nn.activate_gradient(*dense, name, context=context)
    assert_equal(nn.activate_gradient(x, dy, name, out=like(draw, x), context=context), expected)


@drawn
def test_reductions_over_any_axes(draw, context):
    x = tensor(draw, 1, 2, 3, 4)
    x[...] = np.round(wide(x) * 2) if draw.chance() else x  # which has many ties
    axes = tuple(sorted(draw.sample(range(x.ndim), draw.randint(1, x.ndim))))
    check_reductions(x, axes, context)


def check_reductions(x, axes, context):
    assert_close(nn.mean(x, axes, context=context), wide(x).mean(axes), abs(wide(x)).mean(axes))
    slices = np.moveaxis(wide(x), axes, range(-len(axes), 0))
    slices = slices.reshape(*slices.shape[: -len(axes)], -1)
    for name in ("max", "min", "argmax", "argmin"):
        assert_equal(getattr(nn, name)(x, axes, context=context), getattr(slices, name)(-1))


def row_major(draw, dtype, *shape):
    """An array with many ties or none, and perhaps a few special values."""
    x = np.array(draw.array(dtype, *shape, finite=True), order="C")
    x[...] = np.round(wide(x) * 2) if draw.chance() else x
    for _ in range(draw.one(0, 0, 1, 3)):
        x.flat[draw.randrange(x.size)] = draw.one(np.nan, np.inf, -np.inf)
    return x


@drawn
def test_reductions_of_a_few_interleaved_slices(draw, context):
    shape = draw.size(1, 4), draw.size(64, 9000), draw.size(2, 33)
    x = row_major(draw, draw.choice(NARROW_FLOATS), *shape)
    check_reductions(x, (1,), context)
    check_reductions(x[:, : shape[1] - draw.randrange(8)], (0, 1), context)


@drawn
def test_reductions_of_slices_in_short_pieces(draw, context):
    shape = draw.size(8, 200), draw.size(1, 70), draw.size(2, 300)
    x = row_major(draw, draw.choice(NARROW_FLOATS), *shape)
    check_reductions(x, (0, 2), context)
    check_reductions(x[..., 1:].transpose(draw.sample(range(3), 3)), (0, 1, 2), context)


@drawn
def test_positions_in_rows(draw, context):
    is_shared = draw.chance(0.15)
    shape = (
        (draw.size(1, 8), draw.size(60_000, 200_000))
        if is_shared
        else (draw.size(1, 40), draw.size(14, 700))
    )
    x = row_major(draw, np.float32, *shape)
    x[0] = draw.one(x[0], np.sort(x[0]), -np.inf, np.inf, np.nan)
    check_reductions(x, draw.one((1,), (0, 1)), context)


@drawn
def test_batch_norm_of_channels_with_small_means_and_large(draw, context):
    shape = draw.size(8, 100), draw.size(1, 70), draw.size(1, 70)
    x, dy = (np.array(draw.array(np.float32, *shape, finite=True), order="C") for _ in range(2))
    if draw.chance():
        x, dy = (np.moveaxis(np.moveaxis(a, 1, 2).copy(), 2, 1) for a in (x, dy))
    options = {"reproducible": draw.chance(0.2), "context": context}
    before = nn.batch_norm(x, None, None, training=True, **options)
    moved = np.array([draw.chance(0.3) for _ in range(shape[1])])
    x[:, moved] += np.float32(draw.one(0.6, 3, 1000))
    y = nn.batch_norm(x, None, None, training=True, **options)
    assert_same_bits(y[:, ~moved], before[:, ~moved])
    over = {"axis": (0, 2), "keepdims": True}
    scale = (wide(x).var(**over) + 1e-5) ** -0.5
    normal = (x - wide(x).mean(**over)) * scale
    assert_close(y, normal, 1)
    dx = (dy - wide(dy).mean(**over) - normal * (dy * normal).mean(**over)) * scale
    assert_close(nn.batch_norm_gradient(x, dy, None, **options)[0], dx, 4 * scale)


@drawn
def test_softmax_along_any_axis(draw, context):
    x = tensor(draw, 2, 3, 4, finite=True)
    axis, out = draw.randrange(x.ndim), draw.one(x, like(draw, x))
    expected = softmax(wide(x), axis)
    if draw.chance():
        assert_close(nn.softmax(x, axis, out=out, context=context), expected, units=16)
    else:
        assert_close(nn.log_softmax(x, axis, out=out, context=context), np.log(expected), 1)


@drawn
def test_a_slice_that_needs_f64_changes_no_other(draw, context):
    x = draw.array(np.float32, *draw.sizes(2, draw.size(300, 30_000)), finite=True)
    weight, norm = like(draw, x, x.shape[1:], True), draw.one(nn.layer_norm, nn.rms_norm)
    expected = norm(x, weight, context=context)
    huge = np.array([draw.chance(0.2) for _ in x])
    x[huge] *= np.float32(2**80)
    assert_same_bits(norm(x, weight, out=x, context=context)[~huge], expected[~huge])
    assert np.isfinite(x).all()


@drawn
def test_top_k_keeps_equal_elements_in_order(draw, context):
    x = tensor(draw, 1, 2, 2, 3)
    x[...] = draw.one(x, x, np.round(wide(x)), np.sort(wide(x)), np.exp(wide(x) * 3))
    axis, largest = draw.randrange(x.ndim), draw.chance()
    k = draw.size(1, x.shape[axis])
    ranks = np.nan_to_num(wide(x), nan=np.inf, posinf=1e300)
    order = np.argsort(-ranks if largest else ranks, axis, "stable").take(range(k), axis)
    values, indices = nn.top_k(x, k, axis, largest, context=context)
    assert np.array_equal(indices, order)
    assert_equal(values, np.take_along_axis(x, order, axis))


@drawn
def test_gather_and_scatter(draw, context):
    x = tensor(draw, 1, 2, 2, 3, 4)
    axis = draw.randrange(x.ndim)
    n = x.shape[axis]
    places = range(draw.one(0, -n), n)
    chosen = draw.one(draw.choices, draw.sample)(places, k=draw.size(1, n))
    indices = np.array(chosen, draw.one(np.int32, np.int64))
    expected = x.take(indices, axis)
    out = like(draw, x, expected.shape)
    assert_equal(nn.gather(x, indices, axis, out=out, context=context), expected.astype(np.float32))
    entries, expected = like(draw, x, expected.shape), x.astype(np.float32)
    expected[(*[slice(None)] * axis, indices)] = entries
    assert_equal(nn.scatter(entries, indices, axis, out=x, context=context), expected)


@drawn
def test_gather_and_scatter_of_row_major_arrays(draw, context):
    shape = draw.size(1, 400), draw.size(1, 30), draw.one(1, 1, 2, 4, 8, draw.size(1, 70))
    x = row_major(draw, draw.choice(NARROW_FLOATS), *shape)
    places = draw.choices(range(shape[1]), k=draw.size(1, 150))
    indices = np.array(places, draw.one(np.int32, np.int64))
    for table in x, np.asfortranarray(x), x.repeat(2, 2)[..., ::2]:
        assert_equal(nn.gather(table, indices, 1, context=context), x.take(indices, 1))
    entries, expected = row_major(draw, x.dtype, shape[0], len(places), shape[2]), x.copy()
    expected[:, indices] = entries
    assert_equal(nn.scatter(entries, indices, 1, out=x, context=context), expected)
    far = 2 ** (8 * indices.itemsize - 2) // draw.one(1, 2**30)
    indices[draw.randrange(len(places))] = draw.one(0, max(far, 1) - 1) + shape[1]
    with pytest.raises(IndexError):
        nn.scatter(-entries, indices, 1, out=x, context=context)
    assert_equal(x, expected)


@drawn
def test_pooling_with_channels_last(draw, context):
    """Codes are pooled where they lie, and the gradients of small items are taken together."""
    shape = draw.size(1, 40), draw.size(1, 90), draw.size(1, 7), draw.size(1, 7)
    window = [draw.size(1, n) for n in shape[2:]]
    how = window, [draw.size(1, n + 1) for n in window], [draw.size(1, n) // 2 for n in window]

    def last(x):
        return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)

    codes = np.array(draw.array(draw.one(np.int8, np.uint8), *shape), order="C")
    zero, options = int(codes.flat[0]), {"out_scale": 0.5, "out_zero_point": int(codes.flat[-1])}
    for pool in nn.max_pool, nn.avg_pool:
        for rescaled in {}, options:
            first, second = (
                pool(mulacc.Quantized(x, 0.5, zero), *how, context=context, **rescaled).codes
                for x in (codes, last(codes))
            )
            assert np.array_equal(first, second)
    _, indices = nn.max_pool(codes, *how, return_indices=True)
    dy = row_major(draw, draw.choice(NARROW_FLOATS), *indices.shape)
    options = {"out_dtype": draw.choice(NARROW_FLOATS), "context": context}
    expected = nn.max_pool_gradient(shape, dy, indices, *how, **options)
    assert_equal(nn.max_pool_gradient(shape, last(dy), last(indices), *how, **options), expected)


@drawn
def test_both_ways_of_pooling_agree(draw, context):
    """Only tiles take reproducible averages, and only maxima without indices stay in 8 bits."""
    x = tensor(draw, 3, 4, 4, 5)
    window = [min(n, draw.size(1, 7)) for n in x.shape[2:]]
    how = window, [draw.size(1, n + 1) for n in window], [draw.size(1, n) // 2 for n in window]
    options = {"count_include_pad": draw.chance(), "out_dtype": np.float32, "context": context}
    y = nn.avg_pool(x, *how, **options)
    assert_close(y, nn.avg_pool(x, *how, reproducible=True, **options), 4)
    dy = like(draw, x, y.shape)
    expected = nn.avg_pool_gradient(x.shape, dy, *how, reproducible=True, **options)
    assert_close(nn.avg_pool_gradient(x.shape, dy, *how, **options), expected, 4)
    codes = draw.array(draw.one(np.int8, np.uint8), *x.shape)
    pixels = np.moveaxis(np.moveaxis(codes.repeat(4, 1), 1, -1).copy(), -1, 1)
    expected, places = nn.max_pool(codes, *how, return_indices=True)
    y, indices = nn.max_pool(codes.astype(x.dtype), *how, return_indices=True, context=context)
    assert_equal(y, expected)
    assert_equal(nn.max_pool(pixels, *how, context=context), expected.repeat(4, 1))
    assert np.array_equal(indices, places)
    dx = np.zeros((*x.shape[:2], x[0, 0].size))
    places = indices.reshape(*x.shape[:2], -1)
    np.add.at(dx, (*np.indices(places.shape)[:2], places), wide(dy).reshape(places.shape))
    got = nn.max_pool_gradient(x.shape, dy, indices, *how, out=like(draw, x), context=context)
    assert_close(got, dx.reshape(x.shape), 64)


@drawn
def test_scales_and_codes(draw, context):
    x = tensor(draw, 1, 2, 2, 3, finite=True)
    axis, group = draw.one(None, *range(x.ndim)), draw.one(None, None, 32, 64)
    size = abs(x.astype(np.float32))
    if group:
        axis = axis or 0
        whole = x.shape[axis] // group * group if draw.chance() else 0
        x, size = (a.take(range(whole or x.shape[axis]), axis) for a in (x, size))
        size = np.maximum.reduceat(size, range(0, x.shape[axis], group), axis)
    else:
        size = size.max(tuple(set(range(x.ndim)) - {axis}), keepdims=axis is not None)
    q = mulacc.quantize(x, axis=axis, group_size=group, context=context)
    assert_equal(q.scale, np.where(size, wide(size) / 127, 1))
    scale = q.scale.repeat(group, axis).take(range(x.shape[axis]), axis) if group else q.scale
    assert_equal(q.codes, np.rint(x.astype(np.float32) / scale))
    assert_equal(mulacc.dequantize(q, x.dtype, context=context), q.codes * scale)
