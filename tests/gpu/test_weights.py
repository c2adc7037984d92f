"""Products by quantised weights on every back end, in element types and in block formats."""

import functools
import itertools

import numpy as np
import pytest

import mulacc
from backend import (
    BF16,
    F16,
    F32,
    F64,
    GPUS,
    WAYS,
    Backend,
    assert_same,
    lying,
    need_gpu,
    normal,
    whole,
)
from mulacc import matmul
from storage import assert_same_bits, fields_of, reopened

# These are the weights and the bytes in a block.
BLOCKS = {
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "mxfp4": (32, 17),
}
LEVELS = np.float32(np.sinh(np.linspace(-1.9, 2, 16)))
PLAIN = {
    "int8": {"dtype": "int8", "axis": 1},
    "uint8/64": {"dtype": "uint8", "axis": 0, "group_size": 64},
    "int4/128": {"dtype": "int4", "axis": 0, "group_size": 128},
    "uint4/32": {"dtype": "uint4", "axis": 0, "group_size": 32},
    "table/128": {"dtype": "uint4", "axis": 0, "group_size": 128, "table": LEVELS},
}
KINDS = [*PLAIN, *BLOCKS]


@pytest.fixture(params=[*GPUS, "cuda_without_wgmma"])
def gpu(request):
    """Other GPUs than Hopper have kernels of their own for these products."""
    device, _, feature = request.param.partition("_without_")
    yield Backend(need_gpu(device, disable=feature or None))
    mulacc.synchronize(device)


@functools.cache
def some_blocks(name):
    weights, size = BLOCKS[name]
    return mulacc.encode_blocks(normal(F32, weights, 500) / 16, name).reshape(-1, size)


def weights_for(backend, kind, k, n):
    """Return packed weights with about k rows, and their values."""
    if kind in PLAIN:
        w = mulacc.quantize(normal(F32, k, n) / 16, **PLAIN[kind])
        return backend.call(mulacc.pack, w), mulacc.dequantize(w)
    k += -k % BLOCKS[kind][0]
    data = np.random.default_rng([k, n]).choice(some_blocks(kind), (n, k // BLOCKS[kind][0]))
    packed = backend.call(mulacc.pack_blocks, data.ravel(), kind, (n, k))
    return packed, mulacc.pack_blocks(data.ravel(), kind, (n, k)).rows()


def assert_close(got, a, values):
    """A result of 16 bits may come from weights that are rounded to as many."""
    a, values = a.astype(F32), values.astype(F32)
    expected, spread = a @ values, np.sqrt(a**2 @ values**2)
    place = {BF16: 2**-8, F16: 2**-11}.get(got.dtype, 4e-6)
    assert (abs(got.astype(F32) - expected) <= place * (abs(expected) + 6 * spread)).all()


@pytest.mark.parametrize("name", BLOCKS)
def test_any_blocks_come_back_as_they_were(gpu, name):
    rng, (weights, size) = np.random.default_rng(0), BLOCKS[name]
    for n, blocks in [(37, 5), (1, 1), (3, 8), (0, 2), (2, 0)]:
        data = rng.integers(0, 256, n * blocks * size + 1, np.uint8)[1:]
        shape = n, blocks * weights
        packed, here = (mulacc.pack_blocks(x, name, shape) for x in (gpu.put(data), data))
        twin, indices = reopened(packed), np.array([[0, -1]])
        assert fields_of(twin)["device"] == gpu.device
        assert_same_bits(fields_of(twin)["weights"], data)
        assert_same(twin.rows().numpy(), here.rows())
        assert_same(packed.columns(out_dtype=F64).numpy(), here.columns(out_dtype=F64))
        for part in ("rows", "columns") if data.size else ():
            got = getattr(packed, part)(gpu.put(indices), out_dtype=BF16)
            assert_same(got.numpy(), getattr(here, part)(indices, out_dtype=BF16))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("a_type", [BF16, F16, F32], ids=str)
def test_random_sizes_and_layouts(backend, kind, a_type):
    rng = np.random.default_rng([KINDS.index(kind), a_type.itemsize])
    for m in (1, 7, 13, 30, 60, 90, 250):
        n, k = int(2 ** rng.uniform(0, 9)), int(2 ** rng.uniform(5, 11.5))
        packed, values = weights_for(backend, kind, k, n)
        a = normal(a_type, m, len(values))
        for out_type in dict.fromkeys([a_type, F32]):
            ways = rng.choice(WAYS, 2) if rng.integers(2) else ("padded", "padded")
            given, out = map(lying, (a, np.full((m, n), np.nan, out_type)), ways)
            assert_close(backend.call(matmul, given, packed, out=out), a, values)


@pytest.mark.parametrize("kind", KINDS)
def test_whole_chunks_and_aligned_scales(gpu, kind):
    """Hopper then fetches scales by TMA, and streams the weights for a few rows."""
    for a_type, k, n, rows in [(BF16, 2304, 112, (1, 8, 40, 150)), (F16, 768, 208, (3, 16, 190))]:
        packed, values = weights_for(gpu, kind, k, n)
        for m in rows:
            a = normal(a_type, m, k)
            assert_close(gpu.call(matmul, a, packed, out_dtype=a_type), a, values)


@pytest.mark.parametrize("m", [2, 24, 200])
@pytest.mark.parametrize("group", [32, 128])
def test_gates_and_zero_points_where_they_lie(gpu, m, group):
    k, n = 512, 2 * 80
    codes, zeros = (abs(whole(np.int8, rows, n, limit=3)) for rows in (k, k // group))
    scales, a = 2.0 ** whole(F32, k // group, n, limit=1), whole(BF16, m, k, limit=1)
    for way, zero_type in [("rows", np.uint8), ("rows", np.int32), ("columns", np.uint8)]:
        parts = lying(scales, way), lying(zeros.astype(zero_type), way)
        w = mulacc.Quantized(
            lying(codes.astype(np.uint8), "columns"), *parts, axis=0, group_size=group
        )
        for how in [{}, {"gated": True, "activation": "relu", "alpha": 2**-4}]:
            expected = matmul(a, mulacc.dequantize(w), out_dtype=BF16, **how)
            assert_same(gpu.call(matmul, a, w, out_dtype=BF16, **how), expected)


@pytest.mark.parametrize("kind", ["e4m3", "e5m2"])
@pytest.mark.parametrize("a_type", [BF16, F16], ids=str)
def test_many_rows_by_fp8_weights(gpu, kind, a_type):
    for how in [{"axis": 0}, {"group_size": 128}, {"group_size": 32}]:
        w = mulacc.quantize(normal(F32, 136, 640) / 16, kind, **how).T
        for m, out_type in [(20, a_type), (100, F32), (300, a_type), (2100, a_type)]:
            a = normal(a_type, m, 640)
            assert_close(gpu.call(matmul, a, w, out_dtype=out_type), a, mulacc.dequantize(w))


@pytest.mark.parametrize("kind", ["int8", "int4/128", "uint4/32", "q4_k", "q6_k", "iq4_xs"])
def test_sizes_that_fill_a_gpu(large_gpu, kind):
    context = large_gpu.context
    for k, n, rows in [
        (1280, 9002, (1, 16, 24, 96, 700)),
        (8192, 608, (3, 8, 32, 64, 130, 1100, 4100)),
    ]:
        packed, values = weights_for(large_gpu, kind, k, n)
        for m in rows:
            a = normal(BF16, m, k)
            got = [matmul(large_gpu.put(a), packed, context=context).numpy() for _ in range(2)]
            assert_same_bits(*got)
            assert_close(got[0][:: 1 + m // 100], a[:: 1 + m // 100], values)


@pytest.mark.parametrize("kind", KINDS)
def test_tiles_with_every_count_of_bands(large_gpu, kind):
    """These are large enough for the kernel with tiles, where there is no wgmma."""
    packed, values = weights_for(large_gpu, kind, 2000, 3001)
    for i, m in enumerate((75, 90, 110, 128, 135, 333)):
        a = normal((BF16, F16)[i % 2], m, len(values))
        assert_close(large_gpu.call(matmul, a, packed, out_dtype=a.dtype), a, values)


@pytest.mark.parametrize("kind", ["int8", "q4_k"])
def test_a_bad_input_in_shared_tiles(large_gpu, kind):
    packed, values = weights_for(large_gpu, kind, 2048, 2000)
    a = normal(BF16, 200, 2048)
    a[90, 200], a[199, 2047] = np.nan, -np.inf
    got = large_gpu.call(matmul, a, packed, out_dtype=BF16)
    assert np.isnan(got[90].astype(F32)).all()
    with np.errstate(invalid="ignore"):
        assert_same(got[199], (-np.inf * values[2047]).astype(BF16))
    assert_close(np.delete(got, [90, 199], 0), np.delete(a, [90, 199], 0), values)


@pytest.mark.parametrize("m", [1, 12, 70, 300, 2100])
def test_epilogues_within_the_workspace(backend, m):
    """All values are exact, and with many rows the widened weights do not fit at once."""
    k, n = 2048, (1400 if backend.is_gpu and backend.info["processors"] > 1 else 20)
    codes, scales = whole(np.int8, k, 2 * n, limit=1), 2.0 ** whole(F32, k // 32, 2 * n, limit=1)
    w = mulacc.Quantized(codes, scales, dtype="int4", axis=0, group_size=32)
    a, packed = whole(BF16, m, k, limit=1), backend.call(mulacc.pack, w)
    values, gated = mulacc.dequantize(w), {"gated": True, "activation": "relu", "alpha": 2**-4}
    for terms in [
        {"bias": whole(BF16, 2 * n)},
        {"c": whole(BF16, m, 2 * n), "bias": whole(F32, m, 1), "activation": "relu"},
        gated | {"addend": whole(BF16, m, n)},
        gated | {"bias": whole(F32, 2 * n)},
    ]:
        size = backend.call(mulacc.query, matmul, a, packed, **terms)["workspace_bytes"]
        expected = matmul(a, values, out_dtype=BF16, **terms)
        assert not backend.is_gpu or size <= 2 * (a.nbytes + k * n + expected.nbytes)
        for workspace in (None, np.full(size + 2, 255, np.uint8)[1:]):
            assert_same(backend.call(matmul, a, packed, workspace=workspace, **terms), expected)


@pytest.mark.parametrize("kind", ["int4/128", "q8_0", "q5_k"])
def test_swiglu(backend, kind):
    packed, values = weights_for(backend, kind, 512, 2 * 333)
    for m, bias in itertools.product((1, 20, 200), (None, normal(F32, 2 * 333))):
        a, how = normal(BF16, m, 512), {"gated": True, "activation": "silu", "bias": bias}
        expected = matmul(a, values, out_dtype=F32, **how)
        got = backend.call(matmul, a, packed, out_dtype=BF16, **how).astype(F32)
        assert np.linalg.norm(got - expected) < 2**-7 * np.linalg.norm(expected)


@pytest.mark.parametrize("m", [2, 40])
def test_batches(backend, m):
    a, codes = whole(BF16, 2, 3, m, 256), whole(np.int8, 3, 256, 72)
    scales = 2.0 ** whole(F32, 3, 2, 72, limit=1)
    w = mulacc.Quantized(lying(codes, "columns"), scales, dtype="int4", axis=1, group_size=128)
    for rows in (a, a[:, :1], a[0, 0]):
        backend.check(matmul, rows, w, out_dtype=BF16)
    packed, values = weights_for(backend, "q5_0", 256, 72)
    assert_close(backend.call(matmul, lying(a, "padded"), packed, out_dtype=BF16), a, values)


@pytest.mark.parametrize("group", [32, 128])
@pytest.mark.parametrize("counts", [[40, 0, 3, 17], [0, 300, 129, 1]], ids=str)
def test_experts_with_many_rows(gpu, group, counts):
    a, w = (
        normal(BF16, sum(counts), 1024),
        normal(BF16, len(counts), 1024, 200 if gpu.info["processors"] < 16 else 3000),
    )
    packed = mulacc.pack(gpu.put(w), "int4", group_size=group, context=gpu.context)
    for out_type in (BF16, F32):
        got = gpu.call(mulacc.grouped_matmul, a, packed, np.int32(counts), out_dtype=out_type)
        for end, count, own in zip(np.cumsum(counts), counts, packed, strict=True):
            assert_close(got[end - count : end], a[end - count : end], own.rows().numpy())


@pytest.mark.parametrize("kind", ["int8", "table/128", "q4_k", "q6_k"])
@pytest.mark.parametrize("a_type", [BF16, F32], ids=str)
def test_a_bad_input_spoils_only_its_own_row(gpu, kind, a_type):
    packed, values = weights_for(gpu, kind, 256, 50)
    for m in (5, 40):
        a = normal(a_type, m, 256)
        a[1, 200], a[2, 3], a[3, 77] = np.nan, -np.inf, 2.0**126
        got = gpu.call(matmul, a, packed, out_dtype=a_type)
        assert np.isnan(got[1].astype(F32)).all()
        with np.errstate(invalid="ignore"):
            assert_same(got[2], (-np.inf * values[3]).astype(a_type))
        np.testing.assert_allclose(got[3].astype(F64) / 2.0**126, values[77], 2**-7, 2**-11)
        assert_close(np.delete(got, [1, 2, 3], 0), np.delete(a, [1, 2, 3], 0), values)


def test_reproducible_rows_do_not_depend_on_the_others(backend):
    packed, _ = weights_for(backend, "q4_k", 2048, 100)
    a, how = normal(BF16, 70, 2048), {"reproducible": True, "out_dtype": F32}
    everything = backend.call(matmul, a, packed, **how)
    for m, way in [(1, "rows"), (7, "columns"), (30, "unaligned")]:
        assert_same(backend.call(matmul, lying(a[:m], way), packed, **how), everything[:m])


@pytest.mark.parametrize("m", [2, 40, 2100])
@pytest.mark.parametrize(("part", "message"), [(0, "scale"), (1, "zero point")])
def test_the_last_scale_and_zero_point_are_checked(gpu, m, part, message):
    parts = np.ones((8, 112), F32), np.ones((8, 112), np.uint8)
    parts[part][-1, -1] = 16 * part
    codes = lying(np.ones((256, 112), np.uint8), "columns")
    w = mulacc.Quantized(codes, *parts, dtype="uint4", axis=0, group_size=32)
    with pytest.raises(ValueError, match=message):
        gpu.call(matmul, np.ones((m, 256), BF16), w, out_dtype=BF16)


def test_misuse_of_blocks_is_named(gpu):
    data = gpu.put(np.zeros((2, 36), np.uint8))
    packed = mulacc.pack_blocks(data, "q4_0", (2, 64))
    with pytest.raises(TypeError, match="a block format needs a float a"):
        matmul(gpu.put(whole(np.int8, 1, 64)), packed)
    with pytest.raises(ValueError, match="must be contiguous"):
        mulacc.pack_blocks(data[:, :18], "q4_0", (2, 32))
    with pytest.raises(ValueError, match="data"):
        mulacc.pack_blocks(np.zeros(18, np.uint8), "q4_0", (1, 32), context=gpu.context)
    assert_same(
        gpu.call(matmul, whole(F32, 3, 64), packed, alpha=0, bias=2), np.full((3, 2), 2, F32)
    )


@pytest.mark.parametrize("rows", [2, 13, 40, 90, 300, 2100])
def test_scales_near_the_limit_of_bf16(gpu, rows):
    a, codes = whole(BF16, rows, 256, limit=1) / 1024, whole(np.int8, 256, 264, limit=1)
    scale = np.where(np.arange(264) == 77, 2.0**126, 1).astype(F32)
    w = gpu.call(mulacc.pack, mulacc.Quantized(codes, scale))
    got = gpu.call(matmul, a.astype(BF16), w, out_dtype=BF16)
    assert_same(got, (a.astype(F64) @ (codes * scale)).astype(BF16))


@pytest.mark.parametrize("rows", [40, 2100])
@pytest.mark.parametrize("beta", [0, 1])
def test_weights_beyond_the_range_of_f16(gpu, rows, beta):
    a, codes = whole(F16, rows, 256, limit=1) / 1024, whole(np.int8, 256, 264, limit=2)
    scale = np.where(np.arange(264) == 77, 2.0**16, 1).astype(F32)
    w = gpu.call(mulacc.pack, mulacc.Quantized(codes, scale))
    got = gpu.call(matmul, a, w, out=np.ones((rows, 264), F16), beta=beta)
    assert_same(got, (a.astype(F64) @ (codes * scale) + beta).astype(F16))
