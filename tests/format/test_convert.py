"""cast, quantize and dequantize, against NumPy and ml_dtypes."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import mulacc

BF16 = np.dtype(ml_dtypes.bfloat16)
HALVES = [BF16, np.dtype(np.float16)]
RANGES = {"int8": (-128, 127), "uint8": (0, 255), "int4": (-8, 7), "uint4": (0, 15)}
TABLE = np.float32(np.sinh(np.linspace(-2, 2, 16)))
PATTERNS = np.arange(1 << 16, dtype=np.uint16)


@pytest.fixture(params=["scalar", "avx2", None])
def context(request):
    return mulacc.Context(isa=request.param)


def as_type(x, dtype):
    with np.errstate(all="ignore"):
        return x.astype(dtype)


def assert_same_bits(actual, expected):
    """But for which NaN it is."""
    assert actual.dtype == expected.dtype
    nan = np.isnan(as_type(expected, float))
    np.testing.assert_array_equal(np.isnan(as_type(actual, float)), nan)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits)[~nan], expected.view(bits)[~nan])


@pytest.mark.parametrize("source", HALVES)
@pytest.mark.parametrize("target", [*HALVES, np.float32, np.float64])
def test_every_16_bit_pattern(source, target, context):
    x = PATTERNS.view(source)
    expected = as_type(as_type(x, np.float32), target)
    assert_same_bits(mulacc.cast(x, target, context=context), expected)
    assert_same_bits(mulacc.cast(x[::-3], target, context=context), expected[::-3])


@pytest.mark.parametrize("target", HALVES)
def test_f32_at_and_around_every_tie(target, context):
    low = np.uint32([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x4000, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    x = (PATTERNS.astype(np.uint32)[:, None] << 16 | low).view(np.float32)
    assert_same_bits(mulacc.cast(x, target, context=context), as_type(x, target))


@pytest.mark.parametrize("target", ["bf16", "f16", "tf32"])
def test_f64_is_rounded_once(target, context):
    """Just above a tie, f32 would round down to it and then to even."""
    if target == "tf32":
        values = (np.arange(0x7F800000 >> 13, dtype=np.uint32) << 13).view(np.float32)
    else:
        values = PATTERNS[: 0x7F80 if target == "bf16" else 0x7C00].view(HALVES[target == "f16"])
    values = values.astype(float)
    below, above = values[:-1], values[1:]
    tie = (below + above) / 2
    even = np.where(np.arange(tie.size) % 2, above, below)
    for x, expected in [
        (np.nextafter(tie, 0), below),
        (tie, even),
        (np.nextafter(tie, 1e99), above),
    ]:
        for sign in (1, -1):
            result = mulacc.cast(sign * x, target, context=context)
            np.testing.assert_array_equal(result.astype(float), sign * expected)
    special = np.array([np.inf, -1e300, np.nan, np.uint64(0x7FF0000000000001).view(float)])
    result = mulacc.cast(special, target, context=context).astype(float)
    np.testing.assert_array_equal(result, [np.inf, -np.inf, np.nan, np.nan])


def test_tf32_rounds_as_cublas_did_on_an_h200(context):
    pairs = [(0x3F801000, 0x3F800000), (0x3F803000, 0x3F804000), (0x3F801001, 0x3F802000)]
    pairs += [(0x7F7FFFFF, 0x7F800000), (0x1000, 0), (0x3000, 0x4000), (0x401800, 0x402000)]
    x, expected = np.uint32(pairs).T.view(np.float32)
    assert_same_bits(mulacc.cast(x, "tf32", context=context), expected)


def test_layouts_are_kept_and_out_is_written():
    x = np.random.default_rng(0).standard_normal((5, 6, 70)).astype(np.float32)
    for view in (
        x,
        x.T,
        x.transpose(1, 0, 2),
        x[::-1, :, ::2],
        x[:0],
        x[0, 0, 0, ...],
        x.astype(">f4"),
    ):
        result = mulacc.cast(view, "f16")
        assert_same_bits(result, view.astype(np.float16))
        assert result.flags.f_contiguous == np.empty_like(view).flags.f_contiguous
    out = np.zeros((3, 70), ">f2")
    assert mulacc.cast(x[0, 0], "f16", out=out) is out
    np.testing.assert_array_equal(out, np.tile(x[0, 0].astype(np.float16), (3, 1)))
    expected = mulacc.cast(x, "tf32")
    assert_same_bits(mulacc.cast(x, "tf32", out=x), expected)
    assert mulacc.cast(3, "bf16") == mulacc.cast([3], "bf16") == 3


@pytest.mark.parametrize("target", [np.float32, np.float64, BF16])
@pytest.mark.parametrize("source", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_arrays_large_enough_to_bypass_the_cache(source, target, context):
    x = np.random.default_rng(1).standard_normal(9001).astype(source)
    out = np.ones(500 * x.size + 2, target)
    mulacc.cast(np.tile(x, 500), target, out=out[1:-1], context=context)
    assert out[0] == out[-1] == 1
    assert out[1:-1].tobytes() == mulacc.cast(x, target).tobytes() * 500


def spread(entries, q):
    """One for each element."""
    if q.group_size:
        entries = entries.repeat(q.group_size, q.axis).take(range(q.shape[q.axis]), q.axis)
    return np.broadcast_to(entries, q.shape).astype(np.float32)


LAYOUTS = [{}, {"axis": 0}, {"axis": -1}, {"group_size": 32}, {"axis": 1, "group_size": 64}]


@pytest.mark.parametrize("dtype", RANGES)
@pytest.mark.parametrize("options", [*LAYOUTS, {"axis": 1, "group_size": 128}])
@pytest.mark.parametrize("symmetric", [True, False])
def test_quantize_follows_its_formula(dtype, options, symmetric, context):
    low, high = RANGES[dtype]
    x = np.random.default_rng(2).standard_normal((3, 133, 71)).astype(np.float32)
    x = np.abs(x) if symmetric and low == 0 else x + np.float32(0.5)
    for view in (x, np.asfortranarray(x)):
        q = mulacc.quantize(view, dtype, symmetric=symmetric, context=context, **options)
        assert (q.zero_point is None) == symmetric
        scale, zero = spread(q.scale, q), 0 if symmetric else spread(q.zero_point, q)
        np.testing.assert_array_equal(q.codes, np.clip(np.rint(x / scale) + zero, low, high))
        assert q.codes.max() == high or q.codes.min() == -high
        values = mulacc.dequantize(q, context=context)
        np.testing.assert_array_equal(values, (q.codes - np.float32(zero)) * scale)
        assert (np.abs(values - x) <= scale * 0.5001).all()
        np.testing.assert_array_equal(mulacc.dequantize(q.T, context=context), values.T)
        other_order = np.empty(x.shape, np.float32, "C" if view is not x else "F")
        np.testing.assert_array_equal(mulacc.dequantize(q, out=other_order), values)


def test_symmetric_scales_are_the_largest_magnitude_over_the_highest_code():
    x = np.random.default_rng(3).standard_normal((64, 5)).astype(np.float32)
    scale, zero_point = mulacc.choose_scales(x, "int4", axis=0, group_size=32)
    assert zero_point is None
    np.testing.assert_allclose(scale, np.abs(x).reshape(2, 32, 5).max(1) / 7, rtol=1e-7)


@pytest.mark.parametrize("options", LAYOUTS)
def test_table(options, context):
    x = np.random.default_rng(4).standard_normal((9, 75)).astype(np.float32)
    q = mulacc.quantize(x, "int4", table=TABLE, context=context, **options)
    scale = spread(q.scale, q)
    np.testing.assert_array_equal(q.codes, np.abs((x / scale)[..., None] - TABLE).argmin(-1))
    np.testing.assert_array_equal(mulacc.dequantize(q, context=context), TABLE[q.codes] * scale)


@pytest.mark.parametrize("dtype", RANGES)
@pytest.mark.parametrize("size", [0, 1e-42, 1e-37, 3e38, np.finfo(np.float32).max])
def test_groups_of_zeros_and_of_extreme_values(dtype, size):
    x = np.zeros(70, np.float32)
    x[40] = size
    q = mulacc.quantize(x, dtype, group_size=32)
    assert (q.scale > 0).all()
    np.testing.assert_allclose(mulacc.dequantize(q), x, rtol=1e-6, atol=1e-38)


def test_given_scales_round_ties_to_even_and_saturate(context):
    x = [0.25, 0.75, 1.25, -0.25, -0.75, 1e30, -1e30]
    q = mulacc.quantize(x, "uint8", scale=0.5, zero_point=3, context=context)
    assert q.codes.tolist() == [3, 5, 5, 3, 1, 255, 0]


@pytest.mark.parametrize("dtype", RANGES)
@pytest.mark.parametrize("shape", [(), (1,), (7,), (5, 3), (0, 3), (3, 1)])
def test_codes_from_elsewhere(dtype, shape):
    low, high = RANGES[dtype]
    codes = np.random.default_rng(5).integers(low, high + 1, shape)
    for q in (
        mulacc.Quantized(codes, 2, 1, dtype=dtype),
        mulacc.Quantized(codes.astype(dtype), 2, 1),
    ):
        np.testing.assert_array_equal(q.codes, codes)
        np.testing.assert_array_equal(
            mulacc.dequantize(pickle.loads(pickle.dumps(q))), 2 * codes - 2
        )


def test_a_vector_of_scales_goes_along_the_axis():
    q = mulacc.Quantized(np.ones((2, 2), np.int8), [2, 3], axis=0)
    assert mulacc.dequantize(q).tolist() == [[2, 2], [3, 3]]


X = np.ones((4, 40), np.float32)


@pytest.mark.parametrize(
    ("error", "x", "options", "message"),
    [
        (ValueError, X * np.nan, {}, "NaN"),
        (ValueError, X * np.inf, {"scale": 1}, "finite"),
        (ValueError, [1e300], {}, "too large"),
        (ValueError, X, {"group_size": 48}, "group_size is 48"),
        (ValueError, X, {"scale": 0}, "scale holds 0.*positive"),
        (ValueError, X, {"scale": [1, 1, -2, 1], "axis": 0}, "holds -2"),
        (ValueError, X, {"scale": np.nan}, "scale.*NaN"),
        (ValueError, X, {"scale": np.ones(3)}, r"scale has the shape \[3\]"),
        (ValueError, X, {"scale": np.ones((4, 3)), "group_size": 32}, r"\[4, 2\]"),
        (ValueError, X, {"scale": 1, "zero_point": 200}, "200.*-128 to 127"),
        (ValueError, X, {"scale": 1, "zero_point": 0.5}, "zero_point holds 0.5"),
        (ValueError, X, {"zero_point": 1}, "scale is not"),
        (ValueError, X, {"axis": 2}, "axis 2 is out"),
        (ValueError, -X, {"dtype": "uint8", "symmetric": True}, "negative"),
        (ValueError, X, {"dtype": "int4", "table": TABLE[1:]}, "16 values"),
        (ValueError, X, {"dtype": "int4", "table": TABLE * np.inf}, "finite"),
        (ValueError, X, {"dtype": "int4", "table": TABLE, "symmetric": False}, "both"),
        (TypeError, X, {"table": TABLE}, "for u4"),
        (TypeError, X, {"dtype": "bf16"}, "int8, uint8"),
        (TypeError, X.astype(int), {}, "x has dtype int64"),
    ],
)
def test_bad_quantization(error, x, options, message):
    with pytest.raises(error, match=message):
        mulacc.quantize(x, **options)


def test_other_refusals():
    with pytest.raises(TypeError, match="use quantize"):
        mulacc.cast(X, np.int8)
    with pytest.raises(ValueError, match="holds 8, which is not a value of int4"):
        mulacc.Quantized([7, 8], dtype="int4")
    with pytest.raises(ValueError, match="overlaps"):
        mulacc.cast(X[:, 1:], "tf32", out=X[:, :-1])
