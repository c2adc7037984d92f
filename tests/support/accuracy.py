"""Inputs on which f32 sums drift, overflow, underflow or cancel, and their right results.

Each check takes `call(function, *operands, **options)`, which runs an operator on some back end.
"""

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import mulacc
from mulacc import nn
from nn_support import assert_close, assert_same_bits, wide

MOST = np.finfo(np.float32).max


def both_layouts(x):
    """With the channels, or a matrix's rows, apart and then side by side."""
    return x, np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if x.ndim > 2 else x.T.copy().T


def means_of_codes_are_exact(call):
    assert call(nn.global_avg_pool, np.full((1, 1, 512, 512), 201, np.uint8)).item() == 201
    sparse = np.full((1, 2, 1024, 1024), -128, np.int8)
    sparse[..., ::7, ::5] = 77
    got = call(nn.global_avg_pool, mulacc.Quantized(sparse, 0.1, -128), out_dtype=np.float32)
    assert_close(got, (wide(sparse) + 128).mean((2, 3), keepdims=True) * np.float32(0.1), units=1)

    codes = np.random.default_rng(0).integers(100, 256, (1, 3, 190, 200), np.uint8)
    padded = np.pad(codes.astype(np.int64) - 9, ((0, 0), (0, 0), (3, 3), (3, 3)))
    sums = sliding_window_view(padded, (190, 190), (2, 3))[:, :, ::3, ::3].sum((4, 5))
    for x in both_layouts(codes):
        got = call(nn.avg_pool, mulacc.Quantized(x, 0.3, 9), 190, 3, 3)
        np.testing.assert_array_equal(got.codes, np.rint(sums / 190**2) + 9)


def means_of_codes_round_to_nearest_even(call):
    pairs = (np.arange(255)[:, None] + [0, 1]).astype(np.uint8).reshape(1, 1, -1)
    got = call(nn.avg_pool, mulacc.Quantized(pairs, 0.1, 0), 2).codes
    np.testing.assert_array_equal(got.ravel(), np.rint(np.arange(255) + 0.5))
    # In f32 these means are both 200.5.
    x = np.full((1, 2, 2**18), 200, np.uint8)
    x[0, 0, : 2**17 + 1] = x[0, 1, : 2**17 - 1] = 201
    assert call(nn.global_avg_pool, x).ravel().tolist() == [201, 200]


def large_windows_do_not_drift(call):
    for shape, window in [
        ((1, 2, 400, 401), 400),
        ((1, 5, 100_003), 100_000),
        ((1, 1, 41, 40, 50), 40),
    ]:
        for x in both_layouts(np.full(shape, 0.1, np.float32)):
            got = call(nn.avg_pool, x, window, 2, 1, count_include_pad=False)
            assert_close(got, np.full(got.shape, x.flat[0]), units=16)


def long_sums_do_not_drift(call):
    x = np.broadcast_to(np.float32([0.1, 0.7, 1.3] * 7), (2**19, 21))
    assert_close(call(nn.mean, x, 0), x[0], units=16)
    assert_close(call(nn.sum, x[:, :1].T, 1, reproducible=True), wide(x[0, :1]) * 2**19, units=16)
    x = np.tile(np.float32([[0], [-0.3]]), (2**16, 16))
    terms = np.exp(wide(x[:2]))
    assert_close(call(nn.softmax, x, 0)[:2], terms / terms.sum(0) / 2**16, units=16)


def sums_survive_an_overflow_on_the_way(call):
    for dtype in (np.float32, ml_dtypes.bfloat16):
        x = np.random.default_rng(1).standard_normal((70, 200)).astype(dtype)
        x[3], x[66, :100], x[66, 100:] = ml_dtypes.finfo(dtype).max, 2.0**127, -(2.0**127)
        x[5, 7], x[6, 7] = np.inf, np.nan
        for rows in both_layouts(x):
            assert_close(call(nn.mean, rows, 1), wide(x).mean(1), 1)
            assert call(nn.sum, rows, 1)[[3, 66]].tolist() == [np.inf, 0]
        for image in both_layouts(x[None]):
            expected = wide(x).reshape(1, 70, -1, 8).mean(3)
            assert_close(call(nn.avg_pool, image, 8), expected, 1)
            assert_close(call(nn.avg_pool, image, 100), wide(x).reshape(1, 70, 2, -1).mean(3), 1)
    assert call(nn.mean, np.full(100_000, MOST), keepdims=True).item() == MOST


def hard_rows(width, dtype=np.float32):
    """Every third row is huge, tiny, or far from 0 for its spread."""
    x = np.random.default_rng(width).uniform(-1, 1, (69, width))
    sizes = [1e12, 3e18, 1e19, 1e25, 1e37, 3e38, 1e-15, 1e-19, 1e-22, 1e-25, 1e-37, 1e-39]
    x[: 3 * len(sizes) : 3] *= np.array(sizes)[:, None]
    for row, mean in zip(
        range(39, 69, 3), [1e3, 1e7, 1.1e10, 3e18, 1e30, 3e38, 1e-30], strict=False
    ):
        x[row] = mean
        x[row, 0] *= 1 + float(ml_dtypes.finfo(dtype).eps)
    x[66], x[66, 0] = 3e38, -3e38
    return x.astype(dtype)


def standardised(x, eps, centres=True):
    x = wide(x) - (wide(x).mean(1, keepdims=True) if centres else 0)
    return x / np.sqrt((x * x).mean(1, keepdims=True) + eps)


def norms_take_any_finite_input(call):
    for width, dtype in [(3, np.float32), (77, ml_dtypes.bfloat16), (1000, np.float32)]:
        weight, bias = np.random.default_rng(2).uniform(1, 2, (2, width)).astype(np.float32)
        for x in both_layouts(hard_rows(width, dtype)):
            for eps in (1e-5, 0, 1e-60, 1e60):
                got = call(nn.layer_norm, x, weight, bias, eps)
                assert_close(got, standardised(x, eps) * weight + bias, 4)
                got = call(nn.rms_norm, x, eps=eps, out=x)
                assert_close(got, standardised(x, eps, centres=False))
    for value in (0.1, 1.1e10, 3e18, MOST):
        assert abs(call(nn.layer_norm, np.full((2, 777), value, np.float32))).max() < 1e-9


def a_hard_row_leaves_the_others_alone(call):
    hard = hard_rows(5)
    hard[63, 2] = np.nan
    easy, others = hard.copy(), np.arange(len(hard)) % 3 > 0
    easy[::3] = easy[1]
    for x, y in zip(both_layouts(hard), both_layouts(easy), strict=True):
        for function in (nn.layer_norm, nn.rms_norm):
            got = call(function, x)
            assert_same_bits(got[others], call(function, y)[others])
            assert np.isnan(got[63]).all()


def confident_scores(classes):
    """Rows whose greatest score leads by 0 to 90, and their log-softmax."""
    generator = np.random.default_rng(classes)
    x, rows = generator.integers(-8, 1, (91, classes)).astype(np.float32), np.arange(91)
    best = generator.integers(classes, size=91)
    x[rows, best] = rows
    terms = np.exp(wide(x) - rows[:, None])
    terms[rows, best] = 0
    return x, best, wide(x) - rows[:, None] - np.log1p(terms.sum(1, keepdims=True))


def log_softmax_keeps_a_result_near_zero(call):
    assert_close(call(nn.log_softmax, np.float32([20, 0, 0]))[0], -4.122307236380407e-09)
    for classes in (2, 65, 5000):
        scores, _, expected = confident_scores(classes)
        for x in both_layouts(scores):
            assert_close(call(nn.log_softmax, x)[:80], expected[:80], units=16)
    x = np.float32([[5, -np.inf, -np.inf], [np.inf, 0, 0], [np.nan, 0, 0], [3e38, 3e38, 0]])
    expected = [[0, -np.inf, -np.inf], [np.nan] * 3, [np.nan] * 3, [-np.log(2), -np.log(2), -3e38]]
    assert_close(call(nn.log_softmax, x), np.array(expected))


def attention_in_f64(q, k, v, visible):
    scores = np.where(visible, wide(q) @ wide(k).swapaxes(2, 3) / np.sqrt(q.shape[3]), -np.inf)
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return weights / weights.sum(3, keepdims=True) @ wide(v)


def attention_does_not_drift(call):
    keys = 2**19
    k = np.tile(np.float32([[0], [-0.3]]), (1, 1, keys // 2, 1))
    v = np.broadcast_to(np.float32([0.1, 0.7]), (1, 1, keys, 2))
    for queries in (1, 9):
        got = call(nn.attention, np.ones((1, 1, queries, 1), np.float32), k, v)
        assert_close(got, np.broadcast_to(v[0, 0, 0], got.shape), units=64)
    generator = np.random.default_rng(3)
    k, v = generator.standard_normal((2, 1, 1, 33_000, 4), np.float32)
    for batch, queries in [(64, 2), (1, 20)]:
        q = generator.standard_normal((batch, 1, queries, 4), np.float32)
        for count in (6144, 6150, 16_390, 33_000):
            visible = np.tri(queries, count, count - queries, bool)
            expected = attention_in_f64(q[:2], k[:, :, :count], v[:, :, :count], visible)
            got = call(nn.attention, q, k, v, causal=True, key_count=np.array(count))
            assert_close(got[:2], expected, 1)


def attention_survives_an_overflow_on_the_way(call):
    generator = np.random.default_rng(4)
    for queries, keys, width in [(2, 2000, 5), (40, 300, 300)]:
        q = generator.standard_normal((1, 2, queries, 8), np.float32)
        k = generator.standard_normal((1, 1, keys, 8), np.float32)
        v = generator.uniform(1, 3, (1, 1, keys, width)).astype(np.float32)
        visible = np.tri(queries, keys, keys - queries, bool)
        for operands in [
            (q, k, v * 1e38),
            (q * 1e20, k * 1e20, v),
            (abs(q) * 1e22, abs(k) * -1e22, v),
        ]:
            got = call(nn.attention, *operands, causal=True)
            assert_close(got, attention_in_f64(*operands, visible), units=32)
        expected = attention_in_f64(q, k, v, visible)
        v[:, :, -1], expected[:, :, -1] = np.nan, np.nan
        for options in ({"causal": True}, {"mask": visible}):
            assert_close(call(nn.attention, q, k, v, **options), expected, units=32)


CHECKS = [
    means_of_codes_are_exact,
    means_of_codes_round_to_nearest_even,
    large_windows_do_not_drift,
    long_sums_do_not_drift,
    sums_survive_an_overflow_on_the_way,
    norms_take_any_finite_input,
    a_hard_row_leaves_the_others_alone,
    log_softmax_keeps_a_result_near_zero,
    attention_does_not_drift,
    attention_survives_an_overflow_on_the_way,
]
