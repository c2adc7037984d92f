"""Gated products on every back end."""

import numpy as np
import pytest

import mulacc
from backend import BF16, F16, F32, F64, TABLE, WAYS, assert_same, lying, normal, whole
from mulacc import matmul
from product_kinds import KINDS, S32, U8, stale


@pytest.fixture(params=KINDS)
def kind(request):
    """The sums are small enough for their products to be exact in f32, and finite in f16."""
    a_type, b_type, out_type, options = KINDS[request.param]
    gating = {"gated": True, "activation": "relu", "alpha": 2**-4}
    return a_type, b_type, F32 if out_type == S32 else out_type, options | gating


def test_gated_sizes_and_layouts(backend, kind):
    a_type, b_type, out_type, options = kind
    rng = np.random.default_rng(a_type.itemsize + out_type.itemsize + len(options))
    for i in range(20):
        m, n, k = (int(2 ** rng.uniform(0, top)) for top in (8.5, 8.5, 11))
        n, k, batch = n + -n % 8 * (i % 2), k + -k % 8 * (i % 4 < 3), (2,) * (i % 5 == 0)
        a, b = whole(a_type, *batch, m, k, limit=1), whole(b_type, *batch, k, 2 * n, limit=1)
        ways = rng.choice(WAYS if i % 3 == 0 else WAYS[2:4], 3)
        a, b, out = map(lying, (a, b, stale(out_type, *batch, m, n)), ways)
        backend.check(matmul, a, b, out=out, bias=whole(out_type, 2 * n), **options)


@pytest.mark.parametrize(("m", "n", "k"), [(2040, 2008, 270), (1400, 760, 200), (70, 32, 9000)])
def test_gated_sizes_that_fill_a_gpu(any_large_gpu, kind, m, n, k):
    a_type, b_type, out_type, options = kind
    a, b = whole(a_type, m, k, limit=1), whole(b_type, k, 2 * n, limit=1)
    options["bias"] = whole(F32, 2 * n)
    for way, addend in [("padded", None), ("columns padded", None), ("padded", whole(F32, n))]:
        a, b, out = map(lying, (a, b, stale(out_type, m, n)), ("padded", way, "padded"))
        any_large_gpu.check(matmul, a, b, out=out, addend=addend, **options)


@pytest.mark.parametrize(("m", "n", "k"), [(2, 1, 0), (3, 72, 2000), (150, 136, 96)])
def test_gated_terms(backend, kind, m, n, k):
    a_type, b_type, out_type, options = kind
    a, b = whole(a_type, 2, m, k, limit=1), lying(whole(b_type, 2, k, 2 * n, limit=1), "columns")
    c, out = whole(out_type, 2, m, 2 * n), whole(out_type, 2, m, n)
    for terms in [
        {"activation": None, "alpha": 1 / 2},
        {"bias": whole(out_type, m, 1)},
        {"bias": whole(out_type, 2, 1, 2 * n), "activation": "clamp", "clamp": (-1, 2)},
        {"activation": None, "addend": whole(out_type, n)},
        {"c": c, "beta": 3},
        {"c": lying(c, "columns"), "bias": 5, "addend": out, "out": out},
        {"c": c, "alpha": 0},
    ]:
        backend.check(matmul, a, b, out_dtype=out_type, **options | terms)


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "relu"])
@pytest.mark.parametrize(
    ("dtype", "error"), [(BF16, 2**-7), (F16, 2**-10), (F32, 2e-6), (F64, 1e-14)]
)
def test_gated_activations(backend, activation, dtype, error):
    factors = F64 if dtype == F64 else BF16
    b, bias = lying(whole(factors, 64, 272), "columns"), normal(dtype, 272)
    bias[:5], bias[-2:] = (np.nan, np.inf, -np.inf, 1000, -1000), (np.nan, 1000)
    options = {"alpha": 1 / 16, "bias": bias, "activation": activation, "out_dtype": dtype}
    for m in (5, 200):
        both = backend.both(matmul, whole(factors, m, 64), b, gated=True, **options)
        np.testing.assert_allclose(*(x.astype(float) for x in both), error, 10 * min(error, 3e-7))


@pytest.mark.parametrize("a_type", [BF16, F32])
@pytest.mark.parametrize(
    ("codes", "options"),
    [
        ("int8", {}),
        ("uint8", {"group_size": 64}),
        ("uint4", {"group_size": 32}),
        ("int4", {"group_size": 128}),
        ("uint4", {"group_size": 64, "table": TABLE}),
    ],
)
def test_gated_quantised_weights(backend, a_type, codes, options):
    for m, n, k in [(1, 101, 2500), (16, 6400, 128), (37, 65, 333)]:
        w = mulacc.quantize(normal(F32, k, 2 * n), codes, axis=0 if options else 1, **options)
        a, how = normal(a_type, m, k), {"gated": True, "activation": "silu", "out_dtype": F32}
        expected = matmul(a, w, **how)
        for b in (w, backend.call(mulacc.pack, w)):
            got = backend.call(matmul, a, b, **how)
            np.testing.assert_allclose(got, expected, 0, 1e-5 * abs(expected).max())


@pytest.mark.parametrize(("m", "k"), [(1, 1), (90, 208), (9, 9000)])
def test_a_gated_quantised_layer(backend, m, k):
    x = mulacc.quantize(normal(F32, m, k), "uint8", axis=0)
    w = mulacc.quantize(normal(F32, k, 100), "uint8", axis=1)
    options = {"bias": normal(F32, 100), "activation": "silu", "gated": True, "alpha": k**-0.5}
    np.testing.assert_allclose(*backend.both(matmul, x, w, **options), 1e-5, 1e-5)
    got, expected = backend.both(
        matmul, x, w, out_dtype=U8, out_scale=0.05, out_zero_point=99, **options
    )
    assert np.abs(got.astype(int) - expected).max() <= 1
    assert (got != expected).mean() < 0.01


def test_a_gated_product_keeps_the_promises(backend, kind):
    """Its workspace is bounded, and with `reproducible` a row does not depend on the others."""
    a_type, b_type, out_type, options = kind
    for m, n, k in [(33, 35, 3001), (301, 203, 17)]:
        a, b = (
            abs(normal(F32, *s) * 2).astype(t) for t, s in ((a_type, (m, k)), (b_type, (k, 2 * n)))
        )
        how = options | {"out_dtype": out_type, "alpha": 1 / k}
        size = backend.call(mulacc.query, matmul, a, b, **how)["workspace_bytes"]
        first = backend.call(matmul, a, b, workspace=np.full(size + 1, 255, U8), **how)
        assert not backend.is_gpu or size <= 2 * (a.nbytes + b.nbytes + first.nbytes)
        assert_same(backend.call(matmul, a, b, **how), first)
    how["reproducible"] = True
    assert_same(backend.call(matmul, a[:3], b, **how), backend.call(matmul, a, b, **how)[:3])
