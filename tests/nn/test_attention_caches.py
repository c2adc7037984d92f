"""Attention's windows, soft caps, ragged batches, and paged and int8 caches."""

import ml_dtypes
import numpy as np
import pytest

import mulacc
from mulacc import Quantized, nn
from nn_support import CONTEXTS, FLOATS, assert_close, assert_same_bits, wide
from support import random


def reference(q, k, v, causal=False, window=None, soft_cap=None):
    """One sequence, whose operands are [heads, length, width]."""
    q, k, v = wide(q), *(np.repeat(wide(x), len(q) // len(k), 0) for x in (k, v))
    scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2])
    if soft_cap:
        scores = soft_cap * np.tanh(scores / soft_cap)
    ahead = np.arange(k.shape[1]) - np.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None]
    seen = (abs(ahead) < (window or np.inf)) & ((ahead <= 0) | (not causal))
    scores = np.where(seen, scores, -np.inf)
    terms = np.exp(scores - scores.max(2, keepdims=True, initial=-1e300))
    return terms / np.maximum(terms.sum(2, keepdims=True), 1e-300) @ v


def starts(lengths):
    return np.cumsum([0, *lengths])


def paged(g, sequences, size):
    """Shuffled pages of [key heads, length, width] arrays, NaN where no key is, and a table."""
    counts = [-(-x.shape[1] // size) for x in sequences]
    heads, _, width = sequences[0].shape
    pool = np.full((sum(counts) + 1, size, heads, width), np.nan, sequences[0].dtype)
    free, table = iter(g.permutation(len(pool))), np.full((len(counts), max(counts) + 1), -1)
    for item, x in enumerate(sequences):
        for i in range(counts[item]):
            table[item, i] = page = next(free)
            part = x[:, i * size : (i + 1) * size]
            pool[page, : part.shape[1]] = part.swapaxes(0, 1)
    return pool.swapaxes(1, 2), table


@pytest.mark.parametrize("seed", range(24))
def test_a_ragged_batch_is_its_sequences_one_by_one(seed):
    g = np.random.default_rng(seed)
    batch, key_heads, group, width = *g.integers(1, 5, 3), g.choice([7, 32, 48])
    queries = g.choice([0, 1, 1, 2, 9, 70, 150], batch)
    keys = g.choice([0, 1, 30, 200, 400, 2000 if queries.max() < 10 else 97], batch)
    how = {
        "causal": g.random() < 0.7,
        "window": [None, 1, 50, 130][g.integers(4)],
        "soft_cap": [None, 0.5, 30][g.integers(3)],
    }
    dtype = FLOATS[seed % 3]
    q = g.standard_normal((1, key_heads * group, queries.sum(), width)).astype(dtype)
    kv = [g.standard_normal((key_heads, n, 2 * width)).astype(dtype) for n in keys]
    each = [
        (part, *np.split(x, 2, 2))
        for part, x in zip(np.split(q[0], queries.cumsum()[:-1], 1), kv, strict=True)
    ]
    expected = np.concatenate([reference(*operands, **how) for operands in each], 1)[None]
    alone = [nn.attention(*(x[None] for x in one), **how, reproducible=True) for one in each]
    pool, table = paged(g, kv, g.choice([1, 7, 16, 256]))
    for cache, where in [
        (np.concatenate(kv, 1)[None], {"key_start": starts(keys)}),
        (pool, {"page_table": table, "key_count": keys}),
    ]:
        options = {**how, **where, "query_start": starts(queries).astype(np.int32)}
        for context in CONTEXTS[:3]:
            got = nn.attention(q, *np.split(cache, 2, 3), **options, context=context)
            assert_close(got, expected, 8)
        got = nn.attention(q, *np.split(cache, 2, 3), **options, reproducible=True)
        assert_same_bits(got, np.concatenate(alone, 2))


def test_queries_of_no_sequence_are_zeros():
    q, k = random(np.float32, (1, 2, 30, 8), (2, 1, 9, 8))
    out = nn.attention(q, k, k, query_start=[3, 4, 20], out=np.full_like(q, np.nan))
    assert not out[:, :, :3].any()
    assert not out[:, :, 20:].any()
    assert_close(out[0, :, 4:20], reference(q[0, :, 4:20], k[1], k[1]), 8)
    assert not nn.attention(q, k[:1], k[:1], query_start=[7], out=out).any()


@pytest.mark.parametrize("queries", [1, 40])
def test_a_window_leaves_earlier_pages_unread(queries):
    q, k = random(np.float32, (1, 2, queries, 16), (1, 7000, 16))
    pool, table = paged(np.random.default_rng(0), [k], 10)
    table[0, : (7000 - queries - 899) // 10] = -1
    how = {"causal": True, "window": 900}
    got = nn.attention(q, pool, pool, page_table=table, key_count=7000, **how)
    assert_close(got[0], reference(q[0], k, k, **how), 8)
    with pytest.raises(IndexError, match=r"page_table\[0, \d+\] is -1"):
        nn.attention(q, pool, pool, page_table=table, key_count=6990, **how)


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype(bool)], ids=str)
def test_a_mask_that_spells_out_a_window_has_its_bits(dtype):
    q, k, v = random(np.float32, (1, 4, 150, 16), *[(1, 2, 512, 16)] * 2)
    k[:, :, 400:] = v[:, :, 400:] = np.nan
    seen = np.tri(150, 512, 250, bool) & ~np.tri(150, 512, 250 - 130, bool)
    mask = seen if dtype.kind == "b" else np.where(seen, 0, -np.inf).astype(dtype)
    for part in (np.s_[:], np.s_[-1:]):
        expected = nn.attention(q[:, :, part], k, v, causal=True, window=130, key_count=400)
        assert_same_bits(nn.attention(q[:, :, part], k, v, mask=mask[part]), expected)


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("width", [40, 96])
@pytest.mark.parametrize("grid", [(), (3, 1, 1), (2, 3, 150, 1), "channels", "groups", "split"])
def test_an_int8_cache_is_its_dequantised_values(queries, width, grid):
    g = np.random.default_rng(width)
    width += -width % 32 * (grid == "split")
    q = g.standard_normal((2, 6, queries, width), np.float32)
    codes = g.integers(-128, 128, (2, 3, 150, width), np.int8)
    if grid == "split":
        codes = codes.reshape(2, 3, 150, -1, 32)
    shapes = {
        "channels": (width,),
        "groups": (2, 3, 150, -(-width // 32)),
        "split": (*codes.shape[:4], 1),
    }
    scale = g.uniform(0.005, 0.02, shapes.get(grid, grid)).astype(np.float32)
    cache = Quantized(codes, scale, group_size=32 if grid == "groups" else None)
    values = mulacc.dequantize(cache).reshape(2, 3, 150, width)
    for context in CONTEXTS[:3]:
        expected = nn.attention(q, values, values, causal=True, context=context)
        assert_same_bits(nn.attention(q, cache, cache, causal=True, context=context), expected)


@pytest.mark.parametrize("queries", [1, 20])
def test_a_bad_scale_spoils_only_the_queries_that_see_it(queries):
    q, x = random(np.float32, (2, 1, queries, 32), (2, 1, 60, 32))
    cache = mulacc.quantize(x, group_size=32)
    mask = np.arange(60) != [[[[-1]]], [[[7]]]]
    expected = nn.attention(q, cache, cache, mask=mask, key_count=50)
    cache.scale[:, :, 7], cache.scale[:, :, 50:] = np.nan, -1
    got = nn.attention(q, cache, cache, mask=mask, key_count=50)
    assert np.isnan(got[0]).all()
    assert_close(got[1], expected[1], 8)


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_a_soft_cap_takes_scores_that_overflow(queries, dtype):
    q, k, v = random(dtype, (1, 1, queries, 8), *[(1, 1, 100, 8)] * 2)
    q, k = ((x.astype(np.float32) * 1e25).astype(dtype) for x in (q, k))
    assert_close(nn.attention(q, k, v, soft_cap=2)[0], reference(q[0], k[0], v[0], soft_cap=2), 8)


def test_rounded_weights_keep_their_bound():
    q, k, v = random(ml_dtypes.bfloat16, (1, 2, 50, 33), *[(1, 1, 201, 33)] * 2)
    got = nn.attention(q, k, v, causal=True, round_weights=True, out_dtype=np.float32)
    bound = reference(q[0], k[0], abs(v[0]), True) * 2**-8 + 1e-6
    assert (abs(got[0] - reference(q[0], k[0], v[0], True)) <= bound).all()


def test_a_bound_call_rereads_and_checks_every_table():
    g = np.random.default_rng(0)
    q, x = random(np.float32, (1, 4, 12, 32), (9, 2, 4, 32))
    cache = mulacc.quantize(x, group_size=32)
    tables = {
        "query_start": np.array([0, 1, 12]),
        "key_count": np.array([0, 0]),
        "page_table": np.zeros((2, 5), np.int32),
    }
    step = mulacc.bind(nn.attention, q, cache, cache, causal=True, **tables)
    for _ in range(8):
        tables["query_start"][1] = g.integers(13)
        tables["key_count"][:] = g.integers(1, 21, 2)
        tables["page_table"][:] = g.integers(0, 9, (2, 5))
        cache.scale[...] *= 1.1
        assert_same_bits(out := step(), nn.attention(q, cache, cache, causal=True, **tables))
    before = out.copy()
    for name, bad in [("query_start", 13), ("key_count", 21), ("page_table", 9)]:
        good = tables[name].copy()
        tables[name][1] = bad
        with pytest.raises(IndexError, match=f"{name}.* is {bad}"):
            step()
        assert_same_bits(out, before)
        tables[name][...] = good
