"""Products on every back end."""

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
    TABLE,
    WAYS,
    assert_same,
    lying,
    normal,
    whole,
)
from mulacc import matmul
from product_kinds import KINDS, S8, S32, U8, stale


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


def test_random_sizes_and_layouts(backend, kind):
    a_type, b_type, out_type, options = kind
    rng = np.random.default_rng(a_type.itemsize + out_type.itemsize + len(options))
    for _ in range(25):
        m, n, k = (int(2 ** rng.uniform(0, top)) for top in (9, 9, 11))
        a, b, out = whole(a_type, m, k), whole(b_type, k, n), stale(out_type, m, n)
        a, b, out = (lying(x, rng.choice(WAYS)) for x in (a, b, out))
        backend.check(matmul, a, b, out=out, **options)


def test_every_transposition(backend, kind):
    a_type, b_type, out_type, options = kind
    operands = whole(a_type, 300, 1050), whole(b_type, 1050, 200), stale(out_type, 300, 200)
    for ways in itertools.product(["padded", "columns padded"], repeat=3):
        a, b, out = map(lying, operands, ways)
        backend.check(matmul, a, b, out=out, **options)


LARGE = [(2040, 4090, 270), (2040, 3070, 200), (1400, 1530, 200), (1000, 1000, 130), (70, 60, 9000)]


@pytest.mark.parametrize(("m", "n", "k"), LARGE)
def test_sizes_that_fill_a_gpu(any_large_gpu, kind, m, n, k):
    a_type, b_type, out_type, options = kind
    ways = "padded", ("padded", "columns padded")[k // 10 % 2], "padded"
    a, b, out = map(lying, (whole(a_type, m, k), whole(b_type, k, n), stale(out_type, m, n)), ways)
    any_large_gpu.check(matmul, a, b, out=out, **options)


@pytest.mark.parametrize("dtype", [BF16, S8])
@pytest.mark.parametrize(("m", "n", "k"), [(1030, 2304, 8200), (2200, 2048, 6000)])
def test_a_last_wave_that_is_shared(large_gpu, dtype, m, n, k):
    """Blocks pass sums on through the workspace, whatever it held and however often it is used."""
    a, b = whole(dtype, m, k, limit=1), whole(dtype, k, n, limit=1)
    expected = matmul(a.astype(F32), b.astype(F32))
    a, b = large_gpu.put(lying(a, "padded")), large_gpu.put(lying(b, "columns padded"))
    for options, wanted in [
        ({"out_dtype": S32 if dtype == S8 else F32}, expected),
        ({"out_dtype": F32, "gated": True}, expected[:, : n // 2] * expected[:, n // 2 :]),
    ]:
        size = mulacc.query(matmul, a, b, **options)["workspace_bytes"]
        workspace = large_gpu.put(np.full(size + 1, 255, U8))
        step = mulacc.capture(functools.partial(matmul, a, b, workspace=workspace, **options))
        for _ in range(3):
            np.testing.assert_array_equal(step().numpy(), wanted)


@pytest.mark.parametrize(
    ("dtype", "out_type"), [(BF16, BF16), (F16, F16), (BF16, F32), (F32, F32)], ids=str
)
@pytest.mark.parametrize("seed", range(3))
def test_middling_sizes(large_gpu, dtype, out_type, seed):
    """These take tiles of every shape, either way round, and clusters of every kind."""
    rng = np.random.default_rng([seed, dtype.itemsize, out_type.itemsize])
    for i in range(14):
        m, n, k = (int(2 ** rng.uniform(low, 11.5)) for low in (4, 5, 6))
        n, ways = n + -n % 8 * (i % 4 > 0), rng.choice(["padded", "columns padded"], 2)
        batch = [(3,), (2, 2)][i % 2] if m * n < 100_000 and i % 3 == 0 else ()
        a, b = whole(dtype, *batch, m, k, limit=1), whole(dtype, *batch[-1:], k, n, limit=1)
        terms = [
            {},
            {"beta": 1},
            {"bias": whole(F32, n), "activation": "relu"},
            {"bias": whole(out_type, *batch, m, 1), "alpha": 2},
            {"addend": whole(F32, m, 1)},
        ][(i + seed) % 5]
        out = lying(whole(out_type, *batch, m, n), "padded")
        large_gpu.check(matmul, *map(lying, (a, b), ways), out=out, tf32=dtype == F32, **terms)


@pytest.mark.parametrize(("m", "n", "k"), [(777, 3584, 512), (140, 9000, 256), (70, 256, 9000)])
def test_gelu_on_tiles_that_suit_odd_numbers_of_rows(large_gpu, m, n, k):
    a, b, bias = whole(BF16, m, k, limit=1), whole(BF16, k, n, limit=1), normal(BF16, n)
    options = {"alpha": 1 / 16, "bias": bias, "activation": "gelu"}
    got, expected = (x.astype(float) for x in large_gpu.both(matmul, a, b, **options))
    np.testing.assert_allclose(got, expected, 2**-7, 3e-7)


@pytest.mark.parametrize("dtype", [BF16, S8, F32, F64], ids=str)
def test_runs_that_start_on_any_byte(large_gpu, dtype):
    """They are copied to aligned ones, whichever way they lie."""
    out_type = {BF16: F32, S8: S32}.get(np.dtype(dtype), dtype)
    for i, ways in enumerate(itertools.product(["unaligned", "columns unaligned"], repeat=2)):
        m, n, k, batch = 300 + 5 * i, 270 + 3 * i, 131 + 7 * i, [(), (2, 3)][i % 2]
        a, b = map(lying, (whole(dtype, *batch, m, k), whole(dtype, *batch[-1:], k, n)), ways)
        large_gpu.check(matmul, a, b, out_dtype=out_type, tf32=dtype == F32)


def test_batches_of_small_products(backend, kind):
    a_type, b_type, out_type, options = kind
    rng = np.random.default_rng(a_type.itemsize + out_type.itemsize + len(options))
    for i in range(16):
        m, n, k = (int(2 ** rng.uniform(0, top)) for top in (5.5 + i % 2, 5.5 + i % 2, 7))
        n, k, batch = n + -n % 8 * (i % 3 == 0), k + -k % 8 * (i % 3 < 2), [(7,), (3, 2)][i % 2]
        a, b = whole(a_type, *batch, m, k), whole(b_type, *batch[-1:], k, n)
        ways = rng.choice(WAYS, 3) if i % 3 else ["rows", rng.choice(["rows", "columns"]), "rows"]
        a, b, out = map(lying, (a, b, stale(out_type, *batch, m, n)), ways)
        bias = [None, whole(out_type, n), whole(out_type, *batch, m, 1), None][i % 4]
        backend.check(matmul, a, b, out=out, bias=bias, **options)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5, 70, 96), (5, 96, 80)),
        ((3, 1, 33, 64), (4, 64, 48)),
        ((2, 1, 3, 1, 17, 40), (2, 1, 2, 40, 9)),
        ((6, 130, 64), (64, 200)),
        ((64,), (3, 64, 200)),
        ((200, 64), (64,)),
        ((0, 5), (5, 3)),
        ((4, 0), (0, 3)),
    ],
)
def test_batches_vectors_and_empty_operands(backend, kind, a, b):
    a_type, b_type, out_type, options = kind
    backend.check(matmul, whole(a_type, *a), whole(b_type, *b), out_dtype=out_type, **options)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 72, 1), (3, 72, 4000), (150, 264, 96), (40, 1, 32)])
def test_terms(backend, kind, m, n, k):
    a_type, b_type, out_type, options = kind
    a, b, c = whole(a_type, 2, m, k), whole(b_type, 2, k, n), whole(out_type, 2, m, n)
    column, row = whole(out_type, m, 1), whole(out_type, n, limit=50)
    for terms in [
        {"bias": row, "activation": "relu"},
        {"bias": column, "alpha": -2},
        {"bias": whole(out_type, 2, 1, n), "activation": "clamp", "clamp": (-7, 20)},
        {"bias": 5},
        {"c": lying(c, "columns"), "beta": 3, "bias": row, "addend": column, "activation": "relu"},
        {"out": c, "beta": 2, "addend": c},
        {"out": lying(c, "columns"), "bias": row},
        {"out": c, "alpha": 0, "beta": 2},
    ]:
        backend.check(matmul, a, b, out_dtype=out_type, **terms, **options)
    backend.check(matmul, a[0], b[0], out=c[0], beta=1, bias=row, **options)


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "relu"])
@pytest.mark.parametrize(
    ("dtype", "error"), [(BF16, 2**-7), (F16, 2**-10), (F32, 2e-6), (F64, 1e-14)]
)
def test_activations(backend, activation, dtype, error):
    factors = F64 if dtype == F64 else BF16
    a, b, bias = whole(factors, 200, 64), whole(factors, 64, 136), normal(dtype, 136)
    bias[:5] = np.nan, np.inf, -np.inf, 1000, -1000
    options = {"alpha": 1 / 16, "bias": bias, "activation": activation, "out_dtype": dtype}
    got, expected = (x.astype(float) for x in backend.both(matmul, a, b, **options))
    np.testing.assert_allclose(got, expected, error, min(error, 3e-7))


@pytest.mark.parametrize(("dtype", "error"), [(BF16, 2e-6), (F32, 2e-6), (F64, 1e-14)], ids=str)
@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("reproducible", [False, True])
def test_an_activation_that_only_some_lanes_reach(backend, dtype, error, gated, reproducible):
    """A GPU calls a function for it, which must not disturb the lanes that are past an edge."""
    for batch, m, n, k in [(1, 3, 13, 64), (1, 75, 141, 64), (9, 11, 21, 8), (1, 21, 9, 4096)]:
        a, b = whole(dtype, batch, m, k, limit=1), whole(dtype, batch, k, n << gated, limit=1)
        options = {"alpha": 1 / 16, "gated": gated, "reproducible": reproducible}
        out = lying(stale(F64 if dtype == F64 else F32, batch, m, n), "padded")
        both = backend.both(matmul, a, lying(b, "columns"), out=out, activation="tanh", **options)
        np.testing.assert_allclose(*both, error, error)


@pytest.mark.parametrize(("a_type", "b_type"), list(itertools.product([S8, U8], repeat=2)))
@pytest.mark.parametrize(("m", "k"), [(1, 1001), (200, 1024), (9, 20000), (70, 1)])
def test_integers_are_exact_at_extreme_values(backend, a_type, b_type, m, k):
    rng = np.random.default_rng(m)
    ends = [np.array([np.iinfo(t).min, np.iinfo(t).max], t) for t in (a_type, b_type)]
    a, b = rng.choice(ends[0], (2, m, k)), rng.choice(ends[1], (k, 72))
    qa = mulacc.Quantized(a, None, rng.choice(ends[0], (2, m, 1)))
    qb = mulacc.Quantized(b, None, rng.choice(ends[1], 72))
    for left, right in itertools.product((a, qa), (b, qb)):
        backend.check(matmul, left, right)
    backend.check(matmul, qb.T, mulacc.Quantized(a[0], None, qa.zero_point[0]).T)


@pytest.mark.parametrize(("n", "k"), [(1, 2), (70, 256), (64, 20000)])
@pytest.mark.parametrize("gated", [False, True])
def test_a_sum_of_zero_survives_scales_whose_product_overflows(backend, n, k, gated):
    a = mulacc.Quantized(np.tile(np.int8([[0, 0], [1, -1], [1, 1]]), k // 2), 1e25)
    b = mulacc.Quantized(np.ones((k, n << gated), S8), 1e25)
    assert backend.call(matmul, a, b, gated=gated).T.tolist() == [[0, 0, np.inf]] * n


@pytest.mark.parametrize("k", [1, 208])
def test_a_quantised_layer(backend, k):
    x, w = (
        mulacc.quantize(normal(F32, 90, k), "uint8", axis=0),
        mulacc.quantize(normal(F32, k, 50), axis=1),
    )
    options = {
        "bias": normal(F32, 50),
        "c": mulacc.quantize(normal(F32, 90, 50)),
        "activation": "relu",
    }
    np.testing.assert_allclose(*backend.both(matmul, x, w, **options), 1e-6, 1e-5)
    got, expected = backend.both(
        matmul, x, w, out_dtype=U8, out_scale=0.1, out_zero_point=5, **options
    )
    assert np.abs(got.astype(int) - expected).max() <= 1
    assert (got != expected).mean() < 0.002


@pytest.mark.parametrize("a_type", [BF16, F16, F32])
@pytest.mark.parametrize("codes", ["int8", "uint8", "int4", "uint4", "table"])
@pytest.mark.parametrize("group_size", [None, 32, 64, 128])
def test_quantised_weights(backend, a_type, codes, group_size):
    for m, n, k in [(1, 200, 4500), (7, 49, 129), (16, 96, 1024), (37, 130, 333), (300, 264, 512)]:
        carrier, limit = (
            (S8 if codes[0] == "i" else U8),
            {"int4": 7, "int8": 127, "uint8": 255}.get(codes, 15),
        )
        grid = (-(-k // (group_size or k)), n)
        w = mulacc.Quantized(
            lying(whole(carrier, k, n, limit=limit), "columns" if m % 2 else "rows"),
            2.0 ** whole(F32, *grid, limit=1),
            whole(U8, *grid, limit=limit) if codes[0] == "u" else None,
            dtype="uint4" if codes == "table" else codes,
            axis=group_size and 0,
            group_size=group_size,
            table=TABLE if codes == "table" else None,
        )
        a = whole(a_type, m, k)
        backend.check(matmul, a, w, out_dtype=F32)
        packed = backend.call(mulacc.pack, w)
        assert_same(backend.call(matmul, a, packed, bias=2), matmul(a, w, bias=2))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (None, {}),
        ("bf16", {}),
        ("tf32", {}),
        ("int8", {}),
        ("uint8", {"group_size": 64}),
        ("int4", {"group_size": 32}),
        ("uint4", {"group_size": 128}),
        ("uint4", {"group_size": 64, "table": TABLE}),
    ],
)
@pytest.mark.parametrize("way", ["rows", "columns unaligned"])
def test_packing_floats(backend, dtype, options, way):
    w, a, indices = (
        lying(normal(F32, 301, 70), way),
        normal(F32, 5, 301),
        np.array([[3, -1], [0, 69]]),
    )
    packed, reference = backend.both(mulacc.pack, w, dtype, **options)
    if dtype in ("int4", "uint4") and backend.context.device != "cpu":  # It does not search.
        reference = mulacc.pack(mulacc.quantize(w, dtype, axis=0, **options))
    for got, expected in [
        (packed.rows(), reference.rows()),
        (packed.rows(backend.put(indices), out_dtype=F16), reference.rows(indices, out_dtype=F16)),
        (packed.columns(backend.put(indices)), reference.columns(indices)),
    ]:
        assert_same(mulacc.to_device(got, "cpu"), expected)
    np.testing.assert_allclose(backend.call(matmul, a, packed), matmul(a, reference), 0, 1e-4)


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_a_few_rows(backend, dtype):
    """These are the shapes of generation, with weights whose columns are dense."""
    rng = np.random.default_rng(0)
    for _ in range(20):
        m, n, k = rng.integers(1, 18), int(2 ** rng.uniform(0, 9)), 8 * int(2 ** rng.uniform(1, 10))
        batch = [(), (), (2,), (2, 3)][rng.integers(4) if n * k < 50_000 else 0]
        a, b = whole(dtype, *batch, m, k), whole(dtype, *batch[-1:], k, n)
        a[..., m // 2, k - 1], b[..., 0, n // 2] = np.inf, np.nan
        a, out = (lying(x, rng.choice(WAYS)) for x in (a, stale(F32, *batch, m, n)))
        backend.check(matmul, a, lying(b, "columns padded"), out=out, bias=whole(F32, n))


@pytest.mark.parametrize(("k", "n"), [(2056, 6410), (9000, 2200), (1024, 20000)])
def test_a_few_rows_with_many_weights(large_gpu, k, n):
    b = lying(whole(F16, k, n, limit=1), "columns")
    a, there = whole(F16, 2, 16, k, limit=1), large_gpu.put(b)
    for options in ({}, {"gated": True, "activation": "relu"}):
        expected = matmul(a, b, out_dtype=F32, **options)
        for w, m in itertools.product((there, mulacc.pack(there)), (1, 5, 9, 16)):
            for rows in (np.s_[0, :m], np.s_[:, :m]):
                got = matmul(large_gpu.put(a)[rows], w, out_dtype=F32, **options)
                assert_same(got.numpy(), expected[rows])


def test_a_product_waits_for_its_weights(large_gpu):
    """A kernel may start to fetch them while the one before it is still writing them."""
    a, b = large_gpu.put(whole(BF16, 1, 1024, limit=1)), whole(BF16, 8192, 1024, limit=1)
    given, weights = large_gpu.put(b), large_gpu.put(np.zeros_like(b))
    step = mulacc.capture(
        lambda: [
            matmul(a, mulacc.nn.multiply(given, i, out=weights).T, out_dtype=F32) for i in range(9)
        ]
    )
    for i, got in enumerate(step()):
        assert_same(got.numpy(), i * matmul(a.numpy(), b.T, out_dtype=F32))


def test_f32_is_not_lowered_unless_asked(backend):
    a, identity = np.full((200, 1024), 1 + 2**-20, F32), np.eye(1024, dtype=F32)
    for tf32 in (False, "split"):
        assert_same(backend.call(matmul, a, identity, tf32=tf32), a)
    ties = np.resize(1 + np.arange(4096, dtype=F32) * F32.type(2**-13), (200, 1024))
    assert_same(backend.call(matmul, ties, identity, tf32=True), mulacc.cast(ties, "tf32"))


@pytest.mark.parametrize("k", [1024, 8192])
@pytest.mark.parametrize("positive", [False, True])
def test_three_tf32_products_have_at_most_twice_the_error_of_f32(backend, k, positive):
    a, b = (abs(x) if positive else x for x in (normal(F32, 256, k), normal(F32, k, 256)))
    exact = a.astype(float) @ b
    got, plain = backend.call(matmul, a, b, tf32="split"), np.zeros(exact.shape, F32)
    for step in range(k):
        plain += a[:, step, None] * b[step]
    assert np.linalg.norm(got - exact) <= 2 * np.linalg.norm(plain - exact)


def test_sums_are_rounded_once(backend):
    a = np.full((70, 4104), 2**-8, BF16)
    a[:, 0], a[:, 4097:] = 1024, 0
    assert_same(backend.call(matmul, a, np.ones((4104, 80), BF16)), np.full((70, 80), 1040, BF16))


def test_special_values(backend, kind):
    a_type, b_type, out_type, options = kind
    if a_type.kind in "iu":
        return
    a, b = whole(a_type, 130, 1040), whole(b_type, 1040, 136)
    a[3, 1039], a[100, 0] = np.nan, np.inf if options.get("tf32") != "split" else 0
    backend.check(matmul, a, b, out=stale(out_type, 130, 136), **options)


def test_the_same_bits_from_run_to_run(backend, kind):
    a_type, b_type, _, options = kind
    a, b = (
        abs(normal(F32, *s) * 9).astype(t) for t, s in ((a_type, (40, 6000)), (b_type, (6000, 96)))
    )
    first = backend.call(matmul, a, b, **options)
    for _ in range(3):
        assert_same(backend.call(matmul, a, b, **options), first)


@pytest.mark.parametrize("dtype", [BF16, F32, F64])
def test_reproducible_rows_do_not_depend_on_the_others(backend, dtype):
    a, b = normal(dtype, 257, 1000), normal(dtype, 1000, 1000)
    everything = backend.call(matmul, a, b, reproducible=True)
    for m in (1, 7, 64):
        assert_same(
            backend.call(matmul, a[:m], lying(b, "columns"), reproducible=True), everything[:m]
        )


def test_the_workspace_is_as_the_query_says(backend, kind):
    a_type, b_type, out_type, options = kind
    for m, n, k in [(33, 70, 5001), (301, 203, 1025), (1, 1, 60000)]:
        a, b, out = whole(a_type, m, k), whole(b_type, k, n), stale(out_type, m, n)
        size = backend.call(mulacc.query, matmul, a, b, out=out, **options)["workspace_bytes"]
        assert not backend.is_gpu or size <= 2 * (a.nbytes + b.nbytes + out.nbytes)
        workspace = np.full(size + 1, 255, U8)[1:]
        assert_same(
            backend.call(matmul, a, b, out=out, workspace=workspace, **options),
            matmul(a, b, out_dtype=out_type),
        )
        if size > 1:
            with pytest.raises(ValueError, match=f"needs {size}"):
                backend.call(matmul, a, b, out=out, workspace=workspace[1:], **options)


@pytest.mark.parametrize("dtype", [BF16, F32, S8])
def test_offsets_past_32_bits(large_gpu, dtype):
    a, b, step = whole(dtype, 3, 64), whole(dtype, 64, 48), (1 << 31) + 64
    out_type = S32 if dtype == S8 else F32
    far = mulacc.DeviceArray((3, step // dtype.itemsize), dtype, large_gpu.device)[:, :64]
    out = mulacc.DeviceArray((3, step // 4), out_type, large_gpu.device)[:, :48]
    for i in range(3):
        far[i] = a[i]
    for options in ({}, {"reproducible": True}):
        matmul(far, large_gpu.put(b), out=out, **options)
        assert_same(np.stack([row.numpy() for row in out]), matmul(a, b, out_dtype=out_type))
