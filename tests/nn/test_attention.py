"""Attention, against float64."""

import numpy as np
import pytest

import mulacc
from mulacc import nn
from nn_support import CONTEXTS, FLOATS, assert_close, assert_same_bits, variations, wide
from support import random


def reference(q, k, v, causal=False, mask=None, scale=None, key_count=None):
    q, k, v = wide(q), *(np.repeat(wide(x), q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    count = np.reshape(k.shape[2] if key_count is None else key_count, (-1, 1, 1, 1))
    later = np.arange(q.shape[2])[::-1, None] * causal
    seen = np.arange(k.shape[2]) < count - later
    if mask is not None and mask.dtype.kind in "biu":
        seen = seen & (mask != 0)
    elif mask is not None:
        scores = scores + wide(mask)
    scores = np.where(seen, scores, -np.inf)
    terms = np.exp(scores - scores.max(3, keepdims=True, initial=-1e300))
    return terms / np.maximum(terms.sum(3, keepdims=True), 1e-300) @ v


@pytest.mark.parametrize("seed", range(60))
def test_random_calls(seed):
    g = np.random.default_rng(seed)
    batch, key_heads, group = g.integers(1, 4, 3)
    queries, keys = (
        g.choice([1, 1, 2, 17, 70, 290]),
        g.choice([0, 1, 30, 96, 200, 2100][: 5 + seed % 2]),
    )
    queries = min(queries, 17) if keys > 1000 else queries
    width, value_width = g.choice([1, 7, 64, 80], 2)
    shared = 1 if seed % 7 == 0 else batch
    heads = key_heads * group
    q, k, v = random(
        FLOATS[seed % 5 % 3],
        (batch, heads, queries, width),
        (shared, key_heads, keys, width),
        (shared, key_heads, keys, value_width),
    )
    how = {"causal": g.random() < 0.5, "scale": [None, None, -0.1, 0][g.integers(4)]}
    mask_shape = [keys, (queries, keys), (batch, heads, queries, keys), (batch, 1, queries, 1)][
        g.integers(4)
    ]
    visible = g.random(mask_shape) < 0.7
    how["mask"] = [
        None,
        None,
        visible,
        visible.astype(int),
        np.where(visible, g.random(mask_shape), -np.inf),
    ][g.integers(5)]
    how["key_count"] = [None, keys // 2, g.integers(0, keys + 1, batch)][g.integers(3)]
    expected = reference(q, k, v, **how)
    for i, (*lying, context) in enumerate(variations(q, k, v)):
        assert_close(nn.attention(*lying, **how, context=context, reproducible=i == 3), expected, 8)


@pytest.mark.parametrize("queries", [1, 100])
def test_rows_that_see_nothing_are_zeros(queries):
    q, k, v = random(np.float32, (1, 2, queries, 8), *[(1, 2, 300, 8)] * 2)
    mask = np.ones((queries, 300), bool)
    mask[0] = mask[:, 7] = False
    k[:, :, 7] = np.nan
    out = nn.attention(q, k, v, mask=mask)
    assert not out[:, :, 0].any()
    assert np.isfinite(out).all()


@pytest.mark.parametrize("queries", [1, 100])
def test_large_scores(queries):
    q, k, v = random(np.float32, (1, 1, queries, 4), *[(1, 1, 300, 4)] * 2)
    q, k = np.rint(q * 30), np.rint(k * 30)
    lowest = np.where(np.arange(300) < 200, np.finfo(np.float32).min, 0)
    for mask in (None, lowest):
        assert_close(nn.attention(q, k, v, mask=mask), reference(q, k, v, mask=mask), 8)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_bound_call_follows_a_growing_cache(dtype):
    q, k, v = random(dtype, (2, 4, 210, 40), *[(2, 2, 210, 40)] * 2)
    whole = nn.attention(q, k, v, causal=True, reproducible=True)
    for context in CONTEXTS:
        cache, query, count = np.full((2, *k.shape), np.nan, dtype), q[:, :, :1].copy(), np.array(0)
        step = mulacc.bind(
            nn.attention,
            query,
            *cache,
            causal=True,
            key_count=count,
            reproducible=True,
            context=context,
        )
        for i in range(210):
            query[:, :, 0], cache[:, :, :, i], count[...] = (
                q[:, :, i],
                (k[:, :, i], v[:, :, i]),
                i + 1,
            )
            assert_same_bits(step()[:, :, 0], whole[:, :, i])


@pytest.mark.parametrize("queries", [1, 500])
def test_threads_and_workspace(queries):
    q, k, v = random(np.float32, (1, 2, queries, 64), *[(1, 2, 3000, 64)] * 2)
    expected = nn.attention(q, k, v, context=mulacc.Context(threads=1))
    context = mulacc.Context(threads=6)
    choice = mulacc.query(nn.attention, q, k, v, context=context)
    assert (choice["threads"], choice["method"]) == (6, "dots" if queries == 1 else "tiled")
    workspace = np.full(choice["workspace_bytes"], 255, np.uint8)
    assert_same_bits(nn.attention(q, k, v, context=context, workspace=workspace), expected)
    with pytest.raises(ValueError, match="workspace_bytes"):
        nn.attention(q, k, v, context=context, workspace=workspace[1:])


def test_scratch_does_not_grow_with_the_length():
    x = np.broadcast_to(np.float32(0), (1, 1, 10**6, 64))
    assert (
        mulacc.query(nn.attention, x, x, x, context=mulacc.Context(threads=1))["workspace_bytes"]
        < 2**19
    )
