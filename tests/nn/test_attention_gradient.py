"""Attention's log-sum-exp and gradient, and attention in float64, against NumPy in float64."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import mulacc
from mulacc import nn
from nn_support import CONTEXTS, FLOATS, assert_same_bits, layouts, wide
from support import random
from sweep import sweep

TYPES = [*FLOATS, np.dtype(np.float64)]


def visible(q, k, causal=False, window=None, key_count=None, query_start=None, key_start=None):
    """Which keys each query sees, as [batch, 1, queries, keys]."""
    batch = len(q) if query_start is None else len(query_start) - 1
    seen = np.zeros((batch, 1, q.shape[2], k.shape[2]), bool)
    for i in range(batch):
        first, end = (0, q.shape[2]) if query_start is None else query_start[i : i + 2]
        start, stop = (0, k.shape[2]) if key_start is None else key_start[i : i + 2]
        count = stop - start if key_count is None else np.broadcast_to(key_count, batch)[i]
        ahead = np.arange(count) - np.arange(count - end + first, count)[:, None]
        near = (abs(ahead) < (window or np.inf)) & ((ahead <= 0) | (not causal))
        seen[i, 0, first:end, start : start + count] = near
    return seen


def summed_to(x, shape):
    axes = tuple(i for i, size in enumerate((1,) * (x.ndim - len(shape)) + shape) if size == 1)
    return x.sum(axes).reshape(shape)


def reference(q, k, v, dy, mask=None, scale=None, soft_cap=None, **where):
    """Returns the result, its log-sum-exp, and each gradient with the size of its terms."""
    seen, group = visible(q, k, **where), q.shape[1] // k.shape[1]
    keys, values = (np.repeat(wide(x), group, 1) for x in (k, v))
    scale = q.shape[3] ** -0.5 if scale is None else scale
    scores, slope = wide(q) @ keys.swapaxes(2, 3) * scale, scale
    if soft_cap:
        ratio = np.tanh(scores / soft_cap)
        scores, slope = soft_cap * ratio, scale * (1 - ratio**2)
    if mask is not None and mask.dtype == bool:
        seen = seen & mask
    elif mask is not None:
        scores = scores + wide(mask)
    scores = np.where(seen, scores, -np.inf)
    maximum = scores.max(3, keepdims=True, initial=-1e300)
    terms = np.exp(scores - maximum)
    total = terms.sum(3, keepdims=True)
    weights = terms / np.maximum(total, 1e-300)
    with np.errstate(divide="ignore"):
        sums = (maximum + np.log(total))[..., 0]

    def gradients(q, keys, values, dy, slope, sign):
        slopes = dy @ values.swapaxes(2, 3)
        dscores = weights * (slopes + sign * (weights * slopes).sum(3, keepdims=True))
        dproducts = dscores * slope
        found = [summed_to(dproducts @ keys, q.shape)]
        for x, terms in (k, dproducts.swapaxes(2, 3) @ q), (v, weights.swapaxes(2, 3) @ dy):
            by_head = terms.reshape(len(terms), x.shape[1], group, *x.shape[2:]).sum(2)
            found.append(summed_to(by_head, x.shape))
        return found if mask is None else [*found, summed_to(dscores, mask.shape)]

    operands = wide(q), keys, values, wide(dy)
    sizes = gradients(*map(abs, operands), abs(scale), 1)
    y = summed_to(weights @ values, dy.shape)
    sums = sums if len(sums) == len(q) else sums.max(0, keepdims=True, initial=-np.inf)
    return y, sums, list(zip(gradients(*operands, slope, -1), sizes, strict=True))


def assert_within(got, expected, size, unit):
    """Allows one rounding to the type of `got`, and an error of `unit` in terms of this `size`."""
    assert got.shape == expected.shape
    info = ml_dtypes.finfo(got.dtype)
    bound = abs(expected) * float(info.eps) + float(info.smallest_subnormal) + unit * size
    wrong = ~(abs(wide(got) - expected) <= bound)
    assert not wrong.any(), f"{got[wrong][:3]} at {np.argwhere(wrong)[0]}: {expected[wrong][:3]}"


def draw_call(g, dtype):
    batch, key_heads, group = g.integers(1, 4, 3)
    queries, keys = g.choice([1, 2, 17, 48, 97, 200]), g.choice([0, 1, 30, 64, 131, 470])
    width, value_width = g.choice([1, 7, 32, 64, 80], 2)
    how = {
        "causal": g.random() < 0.5,
        "scale": [None, None, -0.1, 0.3][g.integers(4)],
        "window": [None, None, 5, 70][g.integers(4)],
        "soft_cap": [None, None, 2.0][g.integers(3)],
    }
    items, key_items, room = batch, batch if g.random() < 0.8 else 1, keys
    if g.random() < 0.25:
        how["query_start"], items = np.sort(g.integers(0, queries + 1, batch + 1)), 1
        if g.random() < 0.7:
            how["key_start"], key_items = np.sort(g.integers(0, keys + 1, batch + 1)), 1
            room = np.diff(how["key_start"])
    if g.random() < 0.3:
        how["key_count"] = g.integers(0, room + 1, batch)
    heads = key_heads * group
    shape = [(keys,), (heads, queries, keys), (batch, heads, queries, keys), (batch, 1, 1, keys)]
    shown = g.random(shape[g.integers(4)]) < 0.7
    bias = np.where(shown, g.random(shown.shape), -np.inf).astype(dtype)
    ranges = np.where(np.arange(keys) < g.integers(0, keys + 1, (queries, 1)), 0, -np.inf)
    how["mask"] = [None, None, shown, bias, ranges.astype(np.float32)][g.integers(5)]
    shapes = [
        (items, heads, queries, width),
        (key_items, key_heads, keys, width),
        (key_items, key_heads, keys, value_width),
        (items, heads, queries, value_width),
    ]
    return random(dtype, *shapes), how


@pytest.mark.parametrize("seed", range(80))
def test_random_calls(seed):
    g, dtype = np.random.default_rng(seed), TYPES[seed % 4]
    operands, how = draw_call(g, dtype)
    y, sums, expected = reference(*operands, **how)
    exact = np.float64 if dtype == np.float64 else np.float32
    unit = 32 * float(np.finfo(exact).eps)
    has_bias = how["mask"] is not None and how["mask"].dtype != bool
    for i, context in enumerate(CONTEXTS):
        q, k, v, dy = (list(layouts(x))[g.integers(5) if i else 0] for x in operands)
        options = {"context": context, "reproducible": i == 3, **how}
        ours, our_sums = nn.attention(q, k, v, return_log_sum_exp=True, out_dtype=exact, **options)
        assert_within(ours, y, 4, unit)
        np.testing.assert_allclose(our_sums, sums, unit, 4 * unit)
        for rounds in (False, True) if dtype == ml_dtypes.bfloat16 and not i else (False,):
            given = ours, dy, None if g.random() < 0.25 else our_sums
            got = nn.attention_gradient(
                q, k, v, *given, mask_gradient=has_bias, round_weights=rounds, **options
            )
            assert len(got) == 3 + has_bias
            for gradient, (right, size) in zip(got, expected, strict=False):
                assert_within(gradient, right, size, 2**-8 if rounds else unit)


def both_passes(q, k, v, dy, **options):
    y, sums = nn.attention(q, k, v, return_log_sum_exp=True, **options)
    return *nn.attention_gradient(q, k, v, y, dy, sums, **options), y, sums


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("spoiled", range(4), ids=["q", "k", "v", "dy"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_element_spoils_only_what_meets_it(dtype, spoiled, value):
    operands = random(dtype, *[(1, 1, 150, 24)] * 4)
    how = {"causal": True, "window": 10, "round_weights": True}
    clean = both_passes(*operands, **how)
    operands[spoiled][0, 0, 70, 3] = value
    got = both_passes(*operands, **how)
    far = abs(np.arange(150) - 70) >= 10
    for ours, right in zip(got, clean, strict=True):
        np.testing.assert_allclose(wide(ours[:, :, far]), wide(right[:, :, far]), 0.02, 0.02)
    assert not np.isfinite(wide(got[1][0, 0, 70])).any()


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_what_is_hidden_gets_zeros_and_may_hold_anything(dtype):
    q, k, v, dy = random(dtype, *[(1, 2, 100, 8)] * 4)
    mask = np.ones((100, 100), bool)
    mask[40] = mask[:, 7] = False
    clean = both_passes(q, k, v, dy, mask=mask, key_count=90)
    q[:, :, 40] = dy[:, :, 40] = k[:, :, 7] = v[:, :, 7] = k[:, :, 90:] = v[:, :, 90:] = np.nan
    dq, dk, dv, _, sums = got = both_passes(q, k, v, dy, mask=mask, key_count=90)
    assert (sums[:, :, 40] == -np.inf).all()
    assert not any(x.any() for x in (dq[:, :, 40], dk[:, :, 7], dv[:, :, 7], dv[:, :, 90:]))
    for ours, right in zip(got, clean, strict=True):
        np.testing.assert_allclose(wide(ours), wide(right), 0.02, 0.02, equal_nan=False)


@pytest.mark.parametrize("lowest", [np.finfo(np.float32).min, -1e9])
def test_a_row_that_a_finite_mask_hides_weighs_its_keys_alike(lowest):
    q, k, v, dy = random(np.float32, *[(1, 1, 100, 8)] * 4)
    dv = both_passes(q, k, v, dy, mask=np.full(100, lowest, np.float32))[2]
    np.testing.assert_allclose(dv, np.broadcast_to(dy.mean(2), dv.shape), 0, 1e-6)


def test_long_sums_do_not_drift():
    q, k, v = np.zeros((1, 1, 50_000, 1), np.float32), *np.ones((2, 1, 1, 3, 1), np.float32)
    np.testing.assert_allclose(both_passes(q, k, v, q + 0.1)[2], 5000 / 3, 2e-5)


def test_the_workspace_is_linear_in_the_length():
    def workspace(length):
        x = np.broadcast_to(np.float32(0), (1, 2, length, 64))
        call = nn.attention_gradient, *[x] * 5
        return mulacc.query(*call, context=mulacc.Context(threads=1))["workspace_bytes"]

    assert workspace(20_000) - workspace(10_000) < 10_000 * 80 * 4


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_reproducible_bits_follow_neither_the_isa_nor_the_batch(dtype):
    operands = random(dtype, *[(3, 2, 150, 40)] * 4)
    how = {"causal": True, "soft_cap": 3, "reproducible": True}
    whole = both_passes(*operands, **how)
    for context in CONTEXTS:
        alone = both_passes(*(np.asfortranarray(x[1:2]) for x in operands), **how, context=context)
        for ours, right in zip(alone, whole, strict=True):
            assert_same_bits(ours, right[1:2])


def test_thread_counts():
    def make_call(draw):
        dtype = draw.choice(TYPES)
        operands, how = draw_call(np.random.default_rng(draw.randrange(2**30)), dtype)
        operands = [draw.array(dtype, *x.shape) for x in operands]
        return partial(both_passes, *operands, round_weights=draw.chance(), **how)

    sweep(make_call, 40)


def test_threads_share_a_single_head():
    operands = random(np.float32, *[(1, 1, 700, 16)] * 4)
    contexts = [mulacc.Context(threads=threads) for threads in (1, 2, 5)]
    choice = mulacc.query(nn.attention_gradient, *operands, operands[0], context=contexts[1])
    assert choice["threads"] == 2
    first, *others = (both_passes(*operands, causal=True, context=x) for x in contexts)
    for other in others:
        for ours, right in zip(other, first, strict=True):
            assert_same_bits(ours, right)


def test_the_gradients_go_into_parts_of_one_array():
    packed, dy = random(np.float32, (2, 30, 3, 4, 8), (2, 4, 30, 8))
    q, k, v = packed.transpose(2, 0, 3, 1, 4)
    *expected, y, sums = both_passes(q, k, v, dy)
    dq, dk, dv = parts = tuple(np.empty_like(packed).transpose(2, 0, 3, 1, 4))
    got = nn.attention_gradient(q, k, v, y, dy, sums, out=dq, dk_out=dk, dv_out=dv)
    for ours, part, right in zip(got, parts, expected, strict=True):
        assert ours is part
        assert_same_bits(ours, right)


X = np.ones((1, 2, 3, 4), np.float32)


@pytest.mark.parametrize(
    ("operands", "options", "error", "message"),
    [
        ((X, X, X, X, X[:, :1]), {}, ValueError, r"dy has the shape \[1, 1, 3, 4\]"),
        ((X, X, X, X, X, X), {}, ValueError, "log_sum_exp has the shape"),
        ((X, X, X, X, X.astype(float)), {}, TypeError, "dy is f64, but q is not"),
        ((X.astype(float), X, X, X, X), {}, TypeError, "f64|float64"),
        ((X, X[0], X, X, X), {}, ValueError, "k has shape"),
        ((X, X, X, X, X), {"dk_out": X}, ValueError, "dk overlaps"),
        ((X, X, X, X, X), {"dv_out": X[0].copy()}, ValueError, "dv_out has shape"),
        ((X, X, X, X, X), {"mask_gradient": True}, ValueError, "no mask"),
        ((X, X, X, X, X), {"key_count": 4}, IndexError, "4.* 3 keys"),
    ],
)
def test_refused(operands, options, error, message):
    out = np.full_like(operands[0], 77)
    with pytest.raises(error, match=message):
        nn.attention_gradient(*operands, **options, out=out)
    assert (out == 77).all()
