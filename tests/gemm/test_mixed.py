"""Products in low precision."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import mulacc

BF16 = np.dtype(ml_dtypes.bfloat16)
TABLE = np.float32(np.sinh(np.linspace(-2, 2, 16)))
NO_DOTS = "avx512_vnni avx_vnni avx512_bf16 dotprod neon_bf16"
CONTEXTS = [mulacc.Context(isa=isa, disable=off) for isa in (None, "avx2") for off in ("", NO_DOTS)]
CONTEXTS.append(mulacc.Context(isa="scalar"))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_product(result, a, b, roundoff=0.0):
    a, b = a.astype(float), b.astype(float)
    bound = (a.shape[-1] + 3) * 2.0**-23 * (np.abs(a) @ np.abs(b)) + roundoff * np.abs(a @ b)
    assert result.shape == bound.shape
    assert (np.abs(result.astype(float) - a @ b) <= bound + 1e-7).all()


@pytest.mark.parametrize(
    ("a_type", "b_type", "result_type"),
    [
        (BF16, BF16, BF16),
        (np.float16, np.float16, np.float16),
        (BF16, np.float16, np.float32),
        (np.float32, BF16, np.float32),
        (np.float16, np.float32, np.float32),
        (BF16, np.float64, np.float64),
        (np.float16, np.int8, np.float16),
    ],
)
@pytest.mark.parametrize(
    "shapes", [((2, 70, 90), (90, 80)), ((90,), (3, 90, 80)), ((70, 90), (90,))]
)
def test_float_types(a_type, b_type, result_type, shapes):
    a, b = normal(*shapes[0]).astype(a_type), (normal(*shapes[1]) * 9).astype(b_type)
    result = mulacc.matmul(a, b)
    assert result.dtype == result_type
    assert_product(result, a, b, float(ml_dtypes.finfo(result_type).eps) / 2)
    assert_product(mulacc.matmul(a, b, out_dtype="f32"), a, b)


@pytest.mark.parametrize("a_type", [np.int8, np.uint8])
@pytest.mark.parametrize("b_type", [np.int8, np.uint8])
@pytest.mark.parametrize("m", [1, 64])
def test_integers_at_extreme_values_on_every_isa(a_type, b_type, m):
    rng = np.random.default_rng(m)
    ends = [np.array([np.iinfo(t).min, np.iinfo(t).max], t) for t in (a_type, b_type)]
    a, b = rng.choice(ends[0], (m, 1001)), rng.choice(ends[1], (1001, 70))
    a_zero, b_zero = rng.choice(ends[0], (m, 1)), rng.choice(ends[1], 70)
    qa, qb = mulacc.Quantized(a, None, a_zero), mulacc.Quantized(b, None, b_zero)
    plain = a.astype(int) @ b.astype(int)
    moved = (a.astype(int) - a_zero) @ (b.astype(int) - b_zero)
    for context in CONTEXTS:
        for left, right, expected in ((a, b, plain), (qa, qb, moved)):
            for weights in (right, mulacc.pack(right, context=context)):
                result = mulacc.matmul(left, weights, context=context)
                assert result.dtype == np.int32
                np.testing.assert_array_equal(result, expected)


def test_a_quantised_layer():
    x, w, bias = normal(9, 200), normal(200, 50), normal(50)
    qx, qw = mulacc.quantize(x, "uint8"), mulacc.quantize(w, axis=1)
    residual = mulacc.quantize(normal(9, 50))
    y = mulacc.dequantize(qx).astype(float) @ mulacc.dequantize(qw) + bias
    y = np.maximum(y + mulacc.dequantize(residual), 0)
    options = {"bias": bias, "c": residual, "activation": "relu"}
    for weights in (qw, mulacc.pack(qw), mulacc.pack(w, "int8")):
        result = mulacc.matmul(qx, weights, **options)
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, y, atol=1e-4)
        codes = mulacc.matmul(
            qx, weights, out_dtype="uint8", out_scale=0.1, out_zero_point=5, **options
        )
        assert np.abs(codes - np.minimum(y / 0.1 + 5, 255)).max() <= 0.501


def test_int32_never_passes_through_float32():
    a, b = np.full((1, 1001), 255, np.uint8), np.full((1001, 2), 127, np.int8)
    result = mulacc.matmul(a, b, bias=[2, -(2**30)], alpha=3, activation="relu")
    assert result.tolist() == [[3 * 1001 * 255 * 127 + 2, 0]]


WEIGHTS = [
    ("bf16", {}, 16),
    ("f16", {}, 16),
    ("int8", {}, 8),
    ("uint8", {"group_size": 64}, 8 + 40 / 64),
    ("int4", {"group_size": 32}, 5),
    ("uint4", {"group_size": 128}, 4 + 36 / 128),
    ("int4", {"group_size": 64, "table": TABLE}, 4.5),
]


@pytest.mark.parametrize(("dtype", "options", "bits"), WEIGHTS)
def test_one_packed_object_serves_any_m_and_gives_back_its_values(dtype, options, bits):
    w = normal(1025, 1025)
    if bits == 16:
        held = mulacc.cast(w, dtype).astype(np.float32)
    else:
        q = mulacc.quantize(w, dtype, axis=0 if options else 1, **options)
        held = mulacc.dequantize(q)
        assert_product(mulacc.matmul(w[:3], q), w[:3], held)
    if bits < 8:  # Packing searches for its own scales.
        covering, held = held, mulacc.pack(w, dtype=dtype, **options).rows()
        assert np.linalg.norm(held - w) < np.linalg.norm(covering - w)
    for source in (w, np.asfortranarray(w)):
        packed = mulacc.pack(source, dtype=dtype, **options)
        assert packed.nbytes <= 1.1 * w.size * bits / 8
        np.testing.assert_array_equal(packed.rows(), held)
        np.testing.assert_array_equal(packed.columns(), held.T)
    ids = np.array([[1024, 0], [-2, 77]])
    np.testing.assert_array_equal(packed.columns(ids, out_dtype="f64"), held.T[ids])
    for m in (1, 7, 1000):
        assert_product(mulacc.matmul(w[:m], packed), w[:m], held)
    same = [mulacc.matmul(w[:m], packed, reproducible=True)[0] for m in (1, 2, 64)]
    assert same[0].tobytes() == same[1].tobytes() == same[2].tobytes()


def test_f32_and_f64_weights_give_back_their_values(dtype):
    w = normal(37, 150).astype(dtype) / 3
    np.testing.assert_array_equal(mulacc.pack(w).rows([3, 36]), w[[3, 36]])
    np.testing.assert_array_equal(mulacc.pack(w).columns(), w.T)


@pytest.mark.parametrize(("dtype", "group_size"), [("int8", None), ("int4", 32), ("uint4", 64)])
def test_quantize_a(dtype, group_size):
    a, packed = normal(30, 300), mulacc.pack(normal(300, 90), dtype, group_size=group_size)
    held = mulacc.dequantize(mulacc.quantize(a, group_size=group_size or 128))
    assert_product(mulacc.matmul(a, packed, quantize_a=True), held, packed.rows())
    a[4, 200], a[5] = np.inf, 0
    result = mulacc.matmul(a, packed, quantize_a=True)
    assert np.isnan(result).all(1).tolist() == [i == 4 for i in range(30)]
    assert not result[5].any()


@pytest.mark.parametrize("huge", ["a", "b"])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        *itertools.product(("int8", "uint8", "int4", "uint4"), ({}, {"group_size": 32})),
        ("int8", {"group_size": 128}),
        ("int4", {"group_size": 64, "table": TABLE}),
    ],
)
def test_a_huge_factor_does_not_overflow_a_finite_product(dtype, options, huge):
    def quantized(w):
        return mulacc.quantize(w, dtype, axis=0 if options else 1, **options)

    # One sign makes the sums of codes large, and some rows or columns stay as they were.
    usual_a, usual_w = np.abs(normal(40, 2300)) / 1024, np.abs(normal(2300, 70)) / 1024
    a, w, is_usual = usual_a.copy(), usual_w.copy(), np.ones((40, 70), bool)
    if huge == "a":
        a[::3], is_usual[::3] = np.ldexp(a[::3], 134), False
    else:
        w[:, ::3], is_usual[:, ::3] = np.ldexp(w[:, ::3], 134), False
    q, usual_q = quantized(w), quantized(usual_w)
    rounded = mulacc.dequantize(mulacc.quantize(a, group_size=options.get("group_size", 128)))
    for quantize_a in [False] if "table" in options else [False, True]:
        want = (rounded if quantize_a else a).astype(float) @ mulacc.dequantize(q).astype(float)
        for context, packs in itertools.product(CONTEXTS, (False, True)):
            b, usual_b = (mulacc.pack(x, context=context) if packs else x for x in (q, usual_q))
            for m in (1, 2, 3, 4, 7, 16, 17, 40):
                got = mulacc.matmul(a[:m], b, quantize_a=quantize_a, context=context)
                np.testing.assert_allclose(got, want[:m], 2e-5, equal_nan=False)
                usual = mulacc.matmul(usual_a[:m], usual_b, quantize_a=quantize_a, context=context)
                np.testing.assert_array_equal(got[is_usual[:m]], usual[is_usual[:m]])


def test_tf32_only_when_asked():
    a, identity = normal(40, 40), np.eye(40, dtype=np.float32)
    np.testing.assert_array_equal(mulacc.matmul(a, identity), a)
    for left, right in ((a, identity), (identity, a), (identity, mulacc.pack(a))):
        np.testing.assert_array_equal(mulacc.matmul(left, right, tf32=True), mulacc.cast(a, "tf32"))


F, Q = np.ones((64, 64), np.float32), np.ones((64, 64), np.int8)


@pytest.mark.parametrize(
    ("error", "a", "b", "options", "message"),
    [
        (TypeError, Q, F, {}, "integer a needs an integer b"),
        (TypeError, Q, mulacc.pack(F, "int4"), {}, "s4"),
        (TypeError, mulacc.quantize(F, "int4"), Q, {}, "4-bit"),
        (TypeError, F.astype(float), mulacc.pack(F, "bf16"), {}, "a is float64"),
        (TypeError, Q, Q, {"out_dtype": float}, "float64"),
        (TypeError, Q, mulacc.quantize(F), {"out_dtype": "int32"}, "scales"),
        (TypeError, Q, Q, {"bias": F}, "set out_dtype"),
        (TypeError, F, F, {"out_scale": 1}, "8-bit"),
        (ValueError, Q, Q, {"bias": [0.5]}, "set out_dtype"),
        (ValueError, Q, Q, {"alpha": 0.5}, "whole"),
        (ValueError, Q, Q, {"activation": "gelu"}, "activation"),
        (ValueError, Q, Q, {"out_dtype": "int8", "out_scale": -1}, "positive"),
        (ValueError, Q, mulacc.pack(F, "int8", group_size=32), {}, "groups"),
        (ValueError, F, mulacc.quantize(F, axis=0), {}, "varies along k"),
        (ValueError, F, mulacc.quantize(F, group_size=32), {}, "along k, which is axis 0"),
        (ValueError, F, mulacc.pack(F, "int4", table=TABLE), {"quantize_a": True}, "table"),
    ],
)
def test_bad_products(error, a, b, options, message):
    with pytest.raises(error, match=message):
        mulacc.matmul(a, b, **options)


@pytest.mark.parametrize(
    ("error", "w", "options", "message"),
    [
        (ValueError, F * np.nan, {"dtype": "int8"}, "NaN"),
        (ValueError, F, {"dtype": "int4", "group_size": 16}, "group_size is 16"),
        (ValueError, F, {"dtype": "bf16", "group_size": 32}, "quantising"),
        (TypeError, F, {"dtype": "int32"}, "s32"),
        (TypeError, F, {"dtype": "int3"}, "int3"),
        (TypeError, Q, {"dtype": "int4"}, "keep their type"),
    ],
)
def test_bad_packing(error, w, options, message):
    with pytest.raises(error, match=message):
        mulacc.pack(w, **options)


def test_bad_indices():
    with pytest.raises(IndexError, match="64"):
        mulacc.pack(F).rows([0, 64])
    with pytest.raises(TypeError, match="float64"):
        mulacc.pack(F).columns([0.5])


def test_a_tf32_result_is_rounded():
    x = np.float32([[1 + 2**-11 + 2**-20]])
    assert mulacc.matmul(x, np.ones_like(x), out_dtype="tf32") == 1 + 2**-10
    assert mulacc.conv1d(x, np.ones_like(x[None]), out_dtype="tf32") == 1 + 2**-10


@pytest.mark.parametrize("n", [1, 64, 70])
def test_a_sum_of_zero_survives_scales_whose_product_overflows(n):
    a = mulacc.Quantized(np.int8([[0, 0], [1, -1], [1, 1]]), 1e25)
    b = mulacc.Quantized(np.ones((2, n), np.int8), 1e25)
    for context in CONTEXTS:
        assert mulacc.matmul(a, b, context=context).T.tolist() == [[0, 0, np.inf]] * n
