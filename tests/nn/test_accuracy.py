"""The operators' sums neither drift, overflow nor cancel. A GPU shares the checks in `accuracy`."""

import numpy as np
import pytest

import mulacc
from accuracy import CHECKS, both_layouts, confident_scores, hard_rows, standardised
from backend import Backend
from mulacc import nn
from nn_support import assert_close, assert_same_bits, wide


@pytest.mark.parametrize("isa", [None, "scalar"])
@pytest.mark.parametrize("check", CHECKS)
def test_hard_input(check, isa):
    check(Backend(mulacc.Context(isa=isa)).call)


@pytest.mark.parametrize("classes", [2, 65, 5000])
def test_cross_entropy_keeps_a_small_loss_and_its_gradient(classes):
    scores, best, logs = (part[:80] for part in confident_scores(classes))
    rows = np.arange(80)
    for labels in (best, (best + 1) % classes):
        gradient = np.exp(logs)
        gradient[rows, labels] = np.expm1(logs[rows, labels])
        for x in both_layouts(scores):
            loss, dx = nn.cross_entropy(x, labels, reduction="none", gradient=True)
            assert_close(loss, -logs[rows, labels], units=16)
            assert_close(dx, gradient, units=16)


def as_channels(rows):
    """Each row as a channel of a batch of two, in both layouts."""
    return both_layouts(rows.reshape(len(rows), 2, -1).swapaxes(0, 1).copy())


def as_rows(image):
    return image.swapaxes(0, 1).reshape(image.shape[1], -1)


@pytest.mark.parametrize("width", [6, 1000])
@pytest.mark.parametrize("eps", [1e-5, 0])
def test_batch_norm_takes_any_finite_input(width, eps):
    rows = hard_rows(width)
    weight, bias = np.random.default_rng(0).uniform(1, 2, (2, len(rows), 1)).astype(np.float32)
    for x in as_channels(rows):
        mean, variance = np.zeros((2, len(rows)), np.float32)
        nn.batch_norm(x, mean, variance, weight[:, 0], bias[:, 0], True, 0.01, eps, out=x)
        assert_close(as_rows(x), standardised(rows, eps) * weight + bias, 4)
        assert_close(mean, wide(rows).mean(1) / 100, abs(wide(rows)).mean(1) / 100)
        with np.errstate(over="ignore"):
            expected = (wide(rows).var(1, ddof=1) / 100).astype(np.float32)
        assert_close(variance, expected, eps / 100, 16)


def test_batch_norm_takes_any_fixed_statistics():
    x, mean = np.float32([[3e38, 1e-30, 3e38, 1]]), np.float32([-3e38, 0, 0, 0])
    variance, weight = np.float32([1e38, 1e-44, 1e38, 4]), np.float32([1, 1e30, 1e-30, 1])
    expected = (wide(x) - mean) / np.sqrt(wide(variance)) * weight
    assert_close(nn.batch_norm(x, mean, variance, weight, eps=0), expected)
    dy = np.float32([[1e10, 1e-20, 1e18, 1]])
    dx, dweight, _ = nn.batch_norm_gradient(x, dy, weight, 0, mean=mean, variance=variance)
    assert_close(dx, dy / np.sqrt(wide(variance)) * weight)
    assert_close(dweight, (expected / weight * dy)[0])


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
@pytest.mark.parametrize("eps", [1e-5, 0])
def test_batch_norm_gradient_takes_any_finite_input(size, eps):
    rows = hard_rows(500)
    dy = np.random.default_rng(1).standard_normal(rows.shape, np.float32) * np.float32(size)
    y, deviation = standardised(rows, eps), np.sqrt(wide(rows).var(1, keepdims=True) + eps)
    dweight, dbias = (y * dy).sum(1, keepdims=True), wide(dy).sum(1, keepdims=True)
    expected = (dy - (dbias + y * dweight) / 500) / deviation
    fits = abs(expected).max(1) < 1e38
    for x, gradient in zip(as_channels(rows), as_channels(dy), strict=True):
        got = nn.batch_norm_gradient(x, gradient, eps=eps, out=gradient)
        assert_close(as_rows(got[0])[fits], expected[fits], (4 * size / deviation)[fits])
        assert_close(got[1], dweight[:, 0], 100 * size)
        assert_close(got[2], dbias[:, 0], 100 * size)


def test_pooling_gradients_do_not_drift():
    side = 150
    x = np.zeros((1, 2, 2 * side - 1, 2 * side - 1), np.float32)
    for dy in both_layouts(np.full((1, 2, side, side), 0.1, np.float32)):
        middle = np.full(dy.shape, x[0, 0].size // 2, np.int32)
        expected = wide(x)
        expected[..., side - 1, side - 1] = wide(dy).sum((2, 3))
        assert_close(nn.max_pool_gradient(x.shape, dy, middle, side, 1), expected, units=1)
    overlaps = np.minimum(np.arange(1, 10_000), np.arange(9_999, 0, -1))
    for dy in both_layouts(np.full((1, 5, 5000), 0.1, np.float32)):
        got = nn.avg_pool_gradient((1, 5, 9_999), dy, 5000, 1)
        assert_close(got, wide(dy[..., :1]) * overlaps / 5000, units=16)


def test_hard_inputs_are_reproducible():
    rows = hard_rows(400)
    rows[1::3] += 1

    def results(x, **options):
        image = np.asarray(x)[None]
        yield nn.layer_norm(x, **options)
        yield nn.mean(x, 1, **options)
        yield nn.log_softmax(x, **options)
        yield nn.avg_pool(image, 150, 7, 70, **options)[0]
        yield nn.batch_norm(image, None, None, training=True, **options)[0]
        yield nn.attention(image[None], rows[None, None], rows[None, None], **options)[0, 0]

    scalar = mulacc.Context(isa="scalar")
    for x in both_layouts(rows[:40]):
        for got, expected in zip(
            results(x, reproducible=True, context=scalar),
            results(rows, reproducible=True),
            strict=True,
        ):
            assert_same_bits(got, expected[:40])
