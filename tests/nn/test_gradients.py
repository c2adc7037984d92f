"""The gradients of softmax, the norms, RoPE and the gated activations, against float64."""

import numpy as np
import pytest

from mulacc import nn
from nn_support import CONTEXTS, FLOATS, assert_close, assert_same_bits, softmax, variations, wide
from support import ACTIVATIONS, random

SHAPES = [(1,), (5, 3), (70, 17), (3, 130, 2), (600, 4), (2, 3, 5, 40), (3, 9000), (150, 260)]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_softmax(shape, dtype):
    x, dy = random(dtype, shape, shape)
    for axis in {0, len(shape) - 1}:
        y = softmax(wide(x), axis).astype(dtype)
        logs = np.log(softmax(wide(x), axis)).astype(dtype)
        terms = wide(y) * wide(dy)
        for lying, its_logs, gradient, context in variations(y, logs, dy):
            got = nn.softmax_gradient(lying, gradient, axis, context=context)
            size = wide(y) * (abs(wide(dy)) + abs(terms).sum(axis, keepdims=True))
            assert_close(got, terms - wide(y) * terms.sum(axis, keepdims=True), size)
            got = nn.log_softmax_gradient(its_logs, gradient, axis, context=context)
            weights = np.exp(wide(logs))
            size = abs(wide(dy)) + weights * abs(wide(dy)).sum(axis, keepdims=True)
            assert_close(got, wide(dy) - weights * wide(dy).sum(axis, keepdims=True), size)


def test_a_hidden_score_has_no_gradient():
    x, dy = np.float32([0, -np.inf, 0]), np.float32([1, 0, 3])
    assert nn.softmax_gradient(nn.softmax(x), dy).tolist() == [-0.5, 0, 0.5]
    np.testing.assert_allclose(nn.log_softmax_gradient(nn.log_softmax(x), dy), [-1, 0, 1], 1e-6)


def norm_gradient(x, dy, weight, axes, centers=True, eps=1e-5):
    """Returns dx with the size of its terms, and then the terms of dweight and dbias."""
    x, dy = wide(x), wide(dy)
    x = x - x.mean(axes, keepdims=True) * centers
    scale = 1 / np.sqrt((x**2).mean(axes, keepdims=True) + eps)
    h, g = x * scale, dy * wide(weight)
    dx = g - g.mean(axes, keepdims=True) * centers - h * (g * h).mean(axes, keepdims=True)
    size = abs(g) + (1 + abs(h)) * (abs(g) * (1 + abs(h))).mean(axes, keepdims=True)
    return dx * scale, size * scale, dy * h, dy


def assert_sums(got, terms, dy, axes):
    assert_close(got, terms.sum(axes), (abs(terms) + abs(dy)).sum(axes))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("centers", [True, False], ids=["layer", "rms"])
def test_norms(shape, dtype, centers):
    function = nn.layer_norm_gradient if centers else nn.rms_norm_gradient
    for axis in {len(shape) // 2, len(shape) - 1}:
        x, dy, addend, weight = random(dtype, shape, shape, shape, shape[axis:])
        for i, (*lying, context) in enumerate(variations(x + dtype.type(2), dy, addend, weight)):
            given = lying[3] if i != 1 else None, lying[2] if i % 3 else None
            got = function(*lying[:2], given[0], axis=axis, addend=given[1], context=context)
            own = tuple(range(axis, len(shape)))
            dx, size, *terms = norm_gradient(*lying[:2], 1 if i == 1 else weight, own, centers)
            assert_close(got[0], dx + wide(addend) * bool(i % 3), size + abs(wide(addend)))
            for ours, right in zip(got[1:], terms, strict=True):
                assert_sums(ours, right, terms[1], tuple(range(axis)))


def group_norm_gradient(x, dy, groups, weight, eps=1e-5):
    channels = wide(weight).reshape(-1, *[1] * (x.ndim - 2))
    parts = (np.broadcast_to(t, x.shape).reshape(len(x), groups, -1) for t in (x, dy, channels))
    return [t.reshape(x.shape) for t in norm_gradient(*parts, 2, eps=eps)]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        ((7, 12), 3),
        ((2, 6, 1), 6),
        ((3, 20, 7, 7), 4),
        ((5, 8, 70, 70), 4),
        ((900, 6, 2, 1, 3), 1),
        ((301, 12, 3, 3), 4),
        ((14, 130, 50), 2),
        ((3, 48, 30, 9), 8),
    ],
    ids=str,
)
def test_group_norm(shape, groups, dtype):
    x, dy, weight, bias = random(dtype, shape, shape, shape[1:2], shape[1:2])
    x[:, : shape[1] // 2] += 9
    dx, size, *terms = group_norm_gradient(x, dy, groups, weight)
    h = group_norm_gradient(x, np.ones(shape), groups, weight)[2]
    gain, shift = (wide(t).reshape(-1, *[1] * (len(shape) - 2)) for t in (weight, bias))
    for lying, gradient, context in variations(x, dy):
        got = nn.group_norm(lying, groups, weight, bias, context=context)
        assert_close(got, h * gain + shift, (1 + abs(h)) * abs(gain) + abs(shift))
        got = nn.group_norm_gradient(lying, gradient, groups, weight, context=context)
        assert_close(got[0], dx, size, 16)
        for ours, right in zip(got[1:], terms, strict=True):
            assert_sums(ours, right, terms[1], (0, *range(2, len(shape))))
    assert_close(nn.group_norm(x, groups), h, 1 + abs(h))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("factor", "offset", "slope"),
    [(1e30, 0, 1), (1e-30, 0, 1e-20), (1, 1e6, 1), (1e15, 0, 1e30), (np.nan, 0, 1)],
)
def test_an_extreme_slice_is_right_and_changes_no_other(factor, offset, slope, order):
    x, dy, weight = (np.asarray(t, order=order) for t in random(np.float32, (40, 24), (40, 24), 24))
    functions = (
        (lambda: nn.layer_norm_gradient(x, dy, weight, 0), True),
        (lambda: nn.rms_norm_gradient(x, dy, weight, 0), False),
        (lambda: nn.group_norm_gradient(x, dy, 1, weight, 0), True),
        (lambda: nn.group_norm_gradient(x, dy, 1, weight, 0, reproducible=True), True),
    )
    clean = [function()[0] for function, _ in functions]
    x[7] = x[7] * factor + offset
    dy[7] *= slope
    others = np.arange(40) != 7
    for (function, centers), before in zip(functions, clean, strict=True):
        got = function()
        dx, size, *terms = norm_gradient(x, dy, weight, 1, centers, 0)
        assert_close(got[0], dx, size, 16)
        assert_sums(got[1], *terms, 0)
        assert_same_bits(got[0][others], before[others])
    h = norm_gradient(x, np.ones(x.shape), 1, 1, eps=0)[2]
    assert_close(nn.group_norm(x, 1, eps=0), h, 1 + abs(h))


def test_the_sums_for_a_weight_do_not_drift():
    x = np.tile(np.float32([-1, 1] * 16), (100_000, 1))
    _, dweight, dbias = nn.layer_norm_gradient(x, np.full_like(x, 0.1), eps=0)
    np.testing.assert_allclose([dweight, dbias], [x[0] * 10_000, np.full(32, 10_000)], 2e-6)


def test_reproducible_bits_follow_neither_the_isa_nor_the_layouts():
    x, dy, weight = random(np.float32, *[(30, 12, 100)] * 2, 100)

    def results(x, dy, **options):
        options["reproducible"] = True
        yield nn.softmax_gradient(x, dy, **options)
        yield nn.log_softmax_gradient(x, dy, 1, **options)
        yield from nn.layer_norm_gradient(x, dy, weight, **options)
        yield from nn.rms_norm_gradient(x, dy, weight, axis=1, **options)
        yield nn.group_norm(x, 3, weight[:12], **options)
        yield from nn.group_norm_gradient(x, dy, 3, weight[:12], **options)
        yield from nn.activate_gated_gradient(x, dy, x, "gelu", **options)

    expected = list(results(x, dy))
    for *lying, context in variations(x, dy):
        for ours, right in zip(results(*lying, context=context), expected, strict=True):
            assert_same_bits(ours, right)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shape", [(30, 50), (2, 5000)], ids=str)
def test_in_place(shape, dtype):
    operands = random(dtype, *[shape] * 3)
    for function, count in (
        (nn.softmax_gradient, 2),
        (nn.log_softmax_gradient, 2),
        (lambda x, dy, addend, **k: nn.layer_norm_gradient(x, dy, addend=addend, **k)[0], 3),
        (lambda x, **k: nn.group_norm(x, 2, **k), 1),
        (lambda x, dy, **k: nn.group_norm_gradient(x, dy, 2, **k)[0], 2),
        (nn.activate_gated, 2),
        (lambda *x, **k: nn.activate_gated_gradient(*x, **k)[0], 3),
    ):
        expected = function(*operands[:count])
        for i in range(count):
            copies = [x.copy() for x in operands[:count]]
            assert_same_bits(function(*copies, out=copies[i]), expected)
    gate, up, dy = operands
    expected = nn.activate_gated_gradient(gate, up, dy)
    nn.activate_gated_gradient(gate, up, dy, out=gate, dup_out=up)
    assert_same_bits(np.stack([gate, up]), np.stack(expected))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("activation", [*filter(None, ACTIVATIONS), "clamp"])
def test_gated_activations(activation, dtype):
    clamp = (-0.51, 1.01) if activation == "clamp" else None
    function = ACTIVATIONS.get(activation, lambda x: x.clip(*clamp))
    for shape in (3, 1), (200, 7), (3, 5, 270):
        gate, up, dy = operands = random(dtype, *[shape] * 3)
        gate, up, dy = map(wide, operands)
        value, slope = function(gate), (function(gate + 1e-6) - function(gate - 1e-6)) / 2e-6
        for *lying, context in variations(*operands):
            got = nn.activate_gated(*lying[:2], activation, clamp, context=context)
            assert_close(got, value * up, abs(up))
            dgate, dup = nn.activate_gated_gradient(*lying, activation, clamp, context=context)
            assert_close(dgate, slope * up * dy, abs(up * dy))
            assert_close(dup, value * dy, abs(dy))


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype(float)], ids=str)
@pytest.mark.parametrize("pairing", ["halves", "adjacent"])
def test_the_gradient_of_rope_turns_by_the_opposite_angles(pairing, dtype):
    dy, cos, sin = random(dtype, (2, 3, 5, 50), (9, 21), (9, 21))
    for i, (lying, context) in enumerate(variations(dy)):
        positions = np.arange(10).reshape(2, 5) % 9 if i % 2 else None
        got = nn.rope_gradient(lying, cos, sin, positions, pairing=pairing, context=context)
        assert_same_bits(got, nn.rope(dy, cos, -sin, positions, pairing=pairing))


X = np.ones((2, 6), np.float32)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (nn.softmax_gradient, (X, X[0]), ValueError, r"dy has the shape \[6\]; .*\[2, 6\]"),
        (nn.log_softmax_gradient, (X, X, 2), ValueError, "axis 2"),
        (nn.layer_norm_gradient, (X, X.T), ValueError, "dy has the shape"),
        (nn.layer_norm_gradient, (X, X, X[0, :5]), ValueError, "weight"),
        (nn.rms_norm_gradient, (X, X, None, -1), ValueError, "eps is -1"),
        (nn.rms_norm_gradient, (X, X.astype(float)), TypeError, "float64"),
        (nn.group_norm, (X, 4), ValueError, "groups is 4.* 6 channels"),
        (nn.group_norm, (X, 0), ValueError, "groups is 0"),
        (nn.group_norm, (X, 2, X), ValueError, "weight has the shape"),
        (nn.group_norm_gradient, (X, X, 2, None, np.nan), ValueError, "eps is nan"),
        (nn.activate_gated, (X, X[:1]), ValueError, "up has the shape"),
        (nn.activate_gated_gradient, (X, X, X, "swish"), ValueError, "swish"),
    ],
)
def test_refused(function, arguments, error, message):
    out = np.full_like(X, 77)
    with pytest.raises(error, match=message):
        function(*arguments, out=out, context=CONTEXTS[0])
    assert (out == 77).all()


def test_the_two_gated_gradients_may_not_share_memory():
    out = X.copy()
    with pytest.raises(ValueError, match="dgate overlaps dup"):
        nn.activate_gated_gradient(X, X, X, out=out, dup_out=out)
