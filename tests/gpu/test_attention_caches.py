"""Windows, caps, masks, ragged batches, and paged and int8 caches, against the CPU's attention."""

import numpy as np
import pytest

import mulacc
from backend import BF16, F16, F32, lying, normal
from mulacc import Quantized, nn

TOLERANCE = {BF16: 2**-7, F16: 2**-10, F32: 2**-17}


def floats(cache):
    if not isinstance(cache, Quantized):
        return cache.astype(F32)
    return mulacc.dequantize(cache).reshape(*cache.shape[:3], -1)


def check(backend, q, k, v, **options):
    """The error is bounded by the same weighted mean of the values' magnitudes."""
    out = np.full((*q.shape[:3], floats(v).shape[3]), np.nan, q.dtype)
    got = backend.call(nn.attention, q, k, v, out=out, **options).astype(F32)
    q, k, v = map(floats, (q, k, v))
    expected, magnitude = (nn.attention(q, k, x, **options) for x in (v, abs(v)))
    wrong = ~(abs(got - expected) <= TOLERANCE[out.dtype] * magnitude + 1e-7)
    call = {name: getattr(value, "shape", value) for name, value in options.items()}
    assert not wrong.any(), (
        f"{wrong.sum()} are wrong, from {np.argwhere(wrong)[0]} on, "
        f"for {out.dtype} {q.shape} {k.shape} {v.shape} {call}"
    )


def starts(lengths, first=0):
    return np.cumsum([first, *lengths])


def quantised(g, x, grid):
    """Codes whose scales are powers of two, so that every float type holds their values."""
    codes = np.clip(np.nan_to_num(x.astype(F32)) * 40, -128, 127).astype(np.int8)
    *rows, width = codes.shape
    if grid == "blocks" and width % 32 == 0:
        blocks = np.zeros((*rows, width // 32, 34), np.int8)
        blocks[..., 2:] = codes.reshape(*rows, -1, 32)
        codes = blocks[..., 2:]
    shape = {"channels": (width,), "groups": (*rows, -(-width // 32)), "heads": (rows[1], 1, 1)}
    scale = np.exp2(g.integers(-7, -4, shape.get(grid, (*codes.shape[:-1], 1)))).astype(F32)
    return Quantized(codes, scale, group_size=32 if grid == "groups" else None)


def draw(seed, longest):
    """A call with any of the options. Keys that are not in use, and their values, are NaN."""
    g = np.random.default_rng(seed)

    def one(*choices):
        return choices[g.integers(len(choices))]

    dtype, width = one(BF16, BF16, F16, F32), one(24, 32, 64, 64, 96, 128, 128, 128, 256, 13, 264)
    longest //= 1 + 3 * (width > 256)
    batch, key_heads, group = one(1, 2, 5), one(1, 2, 3), one(1, 2, 4, 7)
    is_ragged, layout = one(False, True), one("dense", "packed", "paged")
    lengths = [0, 1, 1, 2, 9, longest // 7, longest // 3, longest // 2]
    queries = g.choice(lengths, batch) if is_ragged else np.full(batch, one(*lengths[1:]))
    keys = g.integers(0, one(longest // 8, longest, longest) + 1, batch)
    options = {
        "causal": one(False, True, True),
        "window": one(None, None, 1, longest // 12, longest // 3),
        "soft_cap": one(None, None, None, 0.5, 30),
        "reproducible": one(*[False] * 7, True),
    }
    if is_ragged:
        options["query_start"] = starts(queries, one(0, 0, 3)).astype(one(np.int32, np.int64))
        shape = 1, key_heads * group, options["query_start"][-1] + one(0, 1, 5), width
    else:
        shape = batch, key_heads * group, queries[0], width
    q = g.standard_normal(shape, F32).astype(dtype)

    room = keys + one(0, 0, 11)
    if layout != "packed" or (room > keys).any():
        options["key_count"] = keys
    if layout == "paged":
        size = one(1, 7, 16, 16, 256)
        counts = -(-room // size)
        pages = g.permutation(counts.sum() + 1)
        options["page_table"] = table = np.full((batch, counts.max() + 1), -1, np.int32)
        table[np.arange(table.shape[1]) < counts[:, None]] = pages[1:]
        used = np.zeros((len(pages), size), bool)
        for row, count in zip(table, keys, strict=True):
            used[row[np.arange(count) // size], np.arange(count) % size] = True
        length = table.shape[1] * size
    elif layout == "packed":
        options["key_start"] = starts(room)
        used = np.concatenate([np.arange(n) < count for n, count in zip(room, keys, strict=True)])
        used, length = used[None], len(used)
    else:
        used, length = np.arange(room.max()) < keys[:, None], room.max()

    grids = [*[None] * 8, "rows", "rows", "groups", "groups", "channels", "heads", "blocks"]
    usual = one(*grids)

    def cache():
        x = g.standard_normal((*used.shape, key_heads, width), F32).astype(dtype)
        x[~used] = np.nan
        x = one(x.swapaxes(1, 2), x.swapaxes(1, 2).copy())
        grid = one(usual, usual, one(*grids))
        return quantised(g, x, grid) if grid and x.size else x

    if g.random() < 0.35:
        mask = g.standard_normal((one(1, batch), one(1, shape[1]), one(1, shape[2]), length), F32)
        mask = one(mask > -0.5, mask, np.where(mask > 0, mask, -np.inf).astype(one(BF16, F16)))
        options["mask"] = lying(mask, one("rows", "padded", "unaligned", "columns"))
    return (q, cache(), cache()), options


@pytest.mark.parametrize("seed", range(16))
def test_random_calls(backend, seed):
    is_fast = backend.is_gpu and backend.info["processors"] >= 16
    for call in range(16 if is_fast else 2):
        operands, options = draw([seed, call], 700 if is_fast else 48)
        check(backend, *operands, **options)


@pytest.mark.parametrize("width", [64, 128, 256])
@pytest.mark.parametrize("dtype", [np.dtype(bool), BF16, F16, F32], ids=str)
@pytest.mark.parametrize("keys", [384, 333])
def test_masks_on_many_tiles(large_gpu, keys, dtype, width):
    q, k = normal(BF16, 12, 8, 200, width), normal(BF16, 12, 2, keys, width)
    mask = normal(F32, 12, 1, 200, keys)
    mask[:, :, :9] = -np.inf
    mask = mask > 0 if dtype.kind == "b" else mask.astype(dtype)
    check(large_gpu, q, k, -k, mask=mask, causal=width == 128)


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
@pytest.mark.parametrize("batch", [1, 3, 80])
def test_long_caches_are_split(large_gpu, batch, dtype):
    g, keys = np.random.default_rng(batch), 40000 // batch // 16 * 16
    q, k = normal(dtype, batch, 8, 2, 128), normal(dtype, batch, 2, keys, 128)
    count = g.integers(keys // 2, keys, batch)
    check(large_gpu, q, k, quantised(g, -k, "rows"), key_count=count, causal=True, window=keys // 2)
    pool = k.reshape(batch, 2, -1, 16, 128).swapaxes(1, 2).reshape(-1, 2, 16, 128)
    table = g.permutation(len(pool)).reshape(batch, -1)
    packed = {"query_start": starts([1] * (batch - 1) + [30]), "page_table": table}
    check(large_gpu, normal(dtype, 1, 8, batch + 29, 128), pool, -pool, key_count=count, **packed)


@pytest.mark.parametrize("width", [48, 64, 128, 256])
@pytest.mark.parametrize("dtype", [BF16, F16], ids=str)
def test_decoding_from_codes(large_gpu, dtype, width):
    g, x = np.random.default_rng(width), normal(dtype, 3, 2, 1100, 2 * width)
    k, v = quantised(g, x[..., :width], "groups"), quantised(g, x[..., width:], "rows")
    count = np.array([1100, 33, 700])
    for operands in [(k, v), (v, k)]:
        check(large_gpu, normal(dtype, 3, 10, 3, width), *operands, key_count=count, causal=True)


@pytest.mark.parametrize("width", [64, 128, 256])
@pytest.mark.parametrize("queries", [1, 333])
def test_the_unused_end_of_a_page_changes_nothing(large_gpu, queries, width):
    q, pool = normal(BF16, 3, 6, queries, width), normal(BF16, 60, 2, 32, width)
    table, count = np.random.default_rng(0).permutation(60).reshape(3, 20), np.array([640, 601, 5])
    for row, keys in zip(table[1:], count[1:], strict=True):
        pool[row[keys // 32], :, keys % 32 :] = np.nan
    for window in (None, 150):
        check(
            large_gpu, q, pool, -pool, page_table=table, key_count=count, causal=True, window=window
        )


@pytest.mark.parametrize("queries", [1, 40, 200])
@pytest.mark.parametrize("dtype", [BF16, F16], ids=str)
def test_scores_that_keep_growing(large_gpu, dtype, queries):
    q, v = np.ones((1, 2, queries, 64), dtype), normal(dtype, 1, 2, 3000, 64)
    for rise in (0.3, 3, 10):
        k = np.broadcast_to(np.linspace(0, rise, 3000)[:, None], v.shape).astype(dtype, order="C")
        for mask in (None, np.zeros(3000, dtype)):
            check(large_gpu, q, k, v, mask=mask)


@pytest.mark.parametrize("queries", [1, 40, 200])
def test_codes_are_rounded_to_the_queries_type(large_gpu, queries):
    q, cache = normal(BF16, 2, 4, queries, 64), mulacc.quantize(normal(F32, 2, 2, 300, 64), axis=2)
    values = mulacc.dequantize(cache).astype(BF16)
    got, expected = (large_gpu.call(nn.attention, q, x, x).astype(F32) for x in (cache, values))
    np.testing.assert_allclose(got, expected, 2**-7, 2**-11)


@pytest.mark.parametrize("queries", [1, 20, 130])
@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
def test_a_soft_cap_takes_any_scores(backend, queries, dtype):
    q, k, v = (normal(dtype, 1, 1, n, 64) for n in (queries, 150, 151))
    for size, cap in [(1e25, 2), (3, 10), (1, 1e29), (1, 1e-29)]:
        large = ((x.astype(F32) * size).astype(dtype) for x in (q, k))
        check(backend, *large, v[:, :, 1:], soft_cap=cap)


@pytest.mark.parametrize("queries", [1, 40, 200])
def test_a_window_leaves_earlier_pages_unread(backend, queries):
    q, pool = normal(BF16, 1, 2, queries, 64), normal(BF16, 70, 1, 10, 64)
    table = np.arange(70)[None]
    table[0, : (700 - queries - 89) // 10] = -1
    how = {"causal": True, "window": 90, "page_table": table}
    check(backend, q, pool, -pool, **how)
    with pytest.raises(IndexError):
        backend.call(nn.attention, q, pool, pool, key_count=np.array(690), **how)


@pytest.mark.parametrize("queries", [3, 30, 400])
@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("query_start", [0, 2, 1]),
        ("query_start", [-1, 1, 2]),
        ("query_start", [0, 1, 2**32 + 2]),
        ("key_start", [0, 90, 80]),
        ("key_start", [0, 9, 101]),
        ("key_count", [1, 71]),
    ],
)
def test_bad_indices_are_reported(backend, queries, name, bad):
    q, k = normal(BF16, 1, 4, queries, 64), normal(BF16, 1, 1, 100, 64)
    good = {"query_start": [0, 1, queries], "key_start": [0, 30, 100], "key_count": [30, 60]}
    with pytest.raises(IndexError):
        backend.call(
            nn.attention, q, k, k, **{n: np.array(x) for n, x in (good | {name: bad}).items()}
        )


def test_a_batch_of_no_items_gives_zeros(backend):
    q = normal(BF16, 1, 2, 9, 64)
    assert not backend.call(nn.attention, q, q, q, query_start=np.array([4]), out=q.copy()).any()


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
def test_a_reproducible_sequence_ignores_its_batch(large_gpu, dtype):
    q, k = normal(dtype, 1, 4, 200, 64), normal(dtype, 1, 2, 40000, 64)
    how = {"causal": True, "window": 17000, "soft_cap": 5, "reproducible": True}
    packed = {"query_start": starts([129, 71]), "key_start": starts([5001, 34999])}
    every = large_gpu.call(nn.attention, q, k, -k, **packed, **how)
    one = large_gpu.call(nn.attention, q[:, :, -1:], k[:, :, 5001:], -k[:, :, 5001:], **how)
    assert one.tobytes() == every[:, :, -1:].tobytes()
