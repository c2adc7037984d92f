"""Pooling and its gradients, against a loop over the windows."""

import itertools

import numpy as np
import pytest

import mulacc
from mulacc import nn
from nn_support import FLOATS, assert_close, variations, wide
from support import random


def geometry(seed, dilated):
    g = np.random.default_rng(seed)
    rank = seed % 3 + 1
    window, stride = g.integers(1, 5, rank), g.integers(1, 4, rank)
    dilation = g.integers(1, 3, rank) if dilated else np.ones(rank, int)
    padding = g.integers(0, window // 2 + 1, (2, rank)).T
    sizes = (window - 1) * dilation + 1 + g.integers(1, (600, 20, 5)[rank - 1], rank)
    shape = (2, int(g.choice([1, 3, 16, 37, 270][: 3 + 2 * (rank > 1)])), *sizes.tolist())
    return shape, window, stride, padding, dilation, bool(seed // 3 % 2)


def windows(shape, window, stride, padding, dilation, ceil_mode):
    """The output's sizes, and for each window its positions in a channel and its padded size."""
    axes = []
    for n, taps, step, (before, after), apart in zip(
        shape[2:], window, stride, padding, dilation, strict=True
    ):
        last = n + after - (taps - 1) * apart - 1 + (step - 1) * ceil_mode
        axes.append(
            [
                start + apart * np.arange(taps)
                for start in range(-before, min(last, n - 1) + 1, step)
            ]
        )
    found = []
    for taps in itertools.product(*axes):
        inside = [t[(t >= 0) & (t < n)] for t, n in zip(taps, shape[2:], strict=True)]
        padded = np.prod(
            [(t < n + p[1]).sum() for t, n, p in zip(taps, shape[2:], padding, strict=True)]
        )
        found.append((np.ravel_multi_index(np.ix_(*inside), shape[2:]).ravel(), padded))
    return (*shape[:2], *map(len, axes)), found


@pytest.mark.parametrize("seed", range(36))
def test_maximum(seed):
    shape, *how = geometry(seed, True)
    size, found = windows(shape, *how)
    x, dy = random(FLOATS[seed // 6 % 3], shape, size)
    x.flat[5::301] = np.nan
    flat = wide(x).reshape(*shape[:2], -1)
    indices = np.stack([at[flat[..., at].argmax(-1)] for at, _ in found], -1)
    expected, dx = np.take_along_axis(flat, indices, -1).reshape(size), np.zeros_like(flat)
    np.add.at(dx, (*np.indices(indices.shape)[:2], indices), wide(dy).reshape(indices.shape))
    for lying, lying_dy, context in variations(x, dy):
        np.testing.assert_array_equal(wide(nn.max_pool(lying, *how, context=context)), expected)
        y, chosen = nn.max_pool(lying, *how, True, context=context)
        np.testing.assert_array_equal(wide(y), expected)
        assert np.array_equal(chosen, indices.reshape(size))
        assert_close(
            nn.max_pool_gradient(shape, lying_dy, chosen, *how[:4], context=context),
            dx.reshape(shape),
            8,
        )


@pytest.mark.parametrize("seed", range(36))
def test_average(seed):
    shape, *how, dilation, ceil_mode = geometry(seed, False)
    size, found = windows(shape, *how, dilation, ceil_mode)
    x, dy = random(FLOATS[seed // 6 % 3], shape, size)
    codes = mulacc.quantize(x, "uint8" if seed % 2 else "int8", symmetric=False)
    for padded in (False, True):
        shares = np.zeros((np.prod(shape[2:]), len(found)))
        for i, (at, count) in enumerate(found):
            shares[at, i] = 1 / (count if padded else len(at))
        y, coded = (
            (wide(t).reshape(*shape[:2], -1) @ shares).reshape(size)
            for t in (x, mulacc.dequantize(codes))
        )
        dx = (wide(dy).reshape(*shape[:2], -1) @ shares.T).reshape(shape)
        for lying, lying_dy, context in variations(x, dy):
            assert_close(nn.avg_pool(lying, *how, ceil_mode, padded, context=context), y, 4)
            assert_close(
                nn.avg_pool_gradient(shape, lying_dy, *how, padded, context=context), dx, 8
            )
        assert_close(nn.avg_pool(codes, *how, ceil_mode, padded, out_dtype="f32"), coded, 4)
        rounded = mulacc.dequantize(nn.avg_pool(codes, *how, ceil_mode, padded))
        assert abs(rounded - coded).max() <= 0.5001 * codes.scale


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_bytes(dtype):
    x = np.random.default_rng(0).integers(0, 256, (2, 70, 12, 50)).astype(dtype)
    blocks = x.reshape(2, 70, 6, 2, 25, 2)
    for lying, context in variations(x):
        assert np.array_equal(nn.max_pool(lying, 2, context=context), blocks.max((3, 5)))
        assert np.array_equal(nn.avg_pool(lying, 2, context=context), np.rint(blocks.mean((3, 5))))
        assert np.array_equal(
            nn.global_max_pool(lying, context=context), x.max((2, 3), keepdims=True)
        )
        got = nn.max_pool(mulacc.Quantized(lying, 0.3, 9), 2, context=context)
        assert np.array_equal(got.codes, blocks.max((3, 5)))
        assert (got.scale, got.zero_point) == (np.float32(0.3), 9)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_global(dtype):
    x, dy = random(dtype, (2, 100, 7, 7), (2, 100, 1, 1))
    for lying, context in variations(x):
        assert_close(
            nn.global_avg_pool(lying, context=context), wide(x).mean((2, 3), keepdims=True), 1
        )
        assert np.array_equal(
            nn.global_max_pool(lying, context=context), x.max((2, 3), keepdims=True)
        )
    assert_close(nn.avg_pool_gradient(x.shape, dy, None), np.broadcast_to(wide(dy) / 49, x.shape))


def test_an_8_bit_result_may_have_its_own_scale():
    x = mulacc.Quantized(np.int8([[[2, 10, -4, -8]]]), 0.5)
    pooled = nn.max_pool(x, 2, out_scale=0.25, out_zero_point=1)
    assert pooled.codes.tolist() == [[[21, -7]]]
    assert mulacc.dequantize(pooled).tolist() == [[[5, -2]]]


@pytest.mark.parametrize("seed", range(40))
def test_an_averages_gradient_in_windows_that_do_not_overlap(seed):
    """A few channels take a way of their own, whose bits must be those of many."""
    rng = np.random.default_rng(seed)
    rank, channels = rng.integers(2, 4), rng.integers(1, 9)
    strides = rng.integers(2, 6, rank)
    windows = rng.integers(1, strides + 1)
    padding = [tuple(rng.integers(0, w // 2 + 1, 2).tolist()) for w in windows]
    geometry, counts_padding = (windows.tolist(), strides.tolist(), padding), bool(seed & 1)
    x = np.zeros((2, 17, *rng.integers(5, 14, rank)), np.float32)
    dy = rng.standard_normal(nn.avg_pool(x, *geometry, bool(seed & 2)).shape, np.float32)
    expected = nn.avg_pool_gradient(x.shape, dy, *geometry, counts_padding)[:, :channels]
    last = np.moveaxis(np.empty_like(np.moveaxis(expected, 1, -1), order="C"), -1, 1)
    for out in np.empty(expected.shape, np.float32), last:
        out[...] = np.nan
        nn.avg_pool_gradient(out.shape, dy[:, :channels], *geometry, counts_padding, out=out)
        np.testing.assert_array_equal(out, expected)
