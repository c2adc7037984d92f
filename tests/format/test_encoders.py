"""Quantising with a search for scales. The `gguf` package says what the encoded bytes mean."""

import gguf
import ml_dtypes
import numpy as np
import pytest

import mulacc

# The relative RMS errors of ggml's own quantiser without an importance matrix, on `normal()` and on
# `heavy_tailed()`. bench/quantise.py measures them.
GGML_ERRORS = {
    "q4_0": (0.08583, 0.12913),
    "q4_1": (0.07798, 0.10067),
    "q5_0": (0.04260, 0.06651),
    "q5_1": (0.03782, 0.04885),
    "q8_0": (0.00534, 0.00841),
    "q2_k": (0.29757, 0.35079),
    "q3_k": (0.15041, 0.19202),
    "q4_k": (0.07121, 0.09353),
    "q5_k": (0.03603, 0.04734),
    "q6_k": (0.01766, 0.02568),
    "iq4_nl": (0.07584, 0.10179),
    "iq4_xs": (0.07643, 0.10289),
    "mxfp4": (0.11474, 0.14099),
}
FP8 = ["e4m3", "e5m2", "e4m3_32", "e5m2_32", "mxfp8_e4m3", "mxfp8_e5m2"]
# NF4's values, rounded.
TABLE = np.float32([-100, -70, -53, -39, -28, -18, -9, 0, 8, 16, 25, 34, 44, 56, 72, 100]) / 100
FOUR_BITS = [("int4", {}), ("uint4", {}), ("uint4", {"table": TABLE})]

each_format = pytest.mark.parametrize("name", [*GGML_ERRORS, *FP8])
each_gguf_format = pytest.mark.parametrize("name", GGML_ERRORS)
each_4_bit_type = pytest.mark.parametrize(
    ("dtype", "options"), FOUR_BITS, ids=["int4", "uint4", "table"]
)


def normal(k=1024, n=64):
    return 0.02 * np.random.default_rng(0).standard_normal((n, k), np.float32).T


def heavy_tailed(k=1024, n=64):
    return 0.02 * np.random.default_rng(0).standard_t(3, (n, k)).astype(np.float32).T


def error(got, w):
    w = w.astype(float)
    return np.linalg.norm(got - w) / np.linalg.norm(w)


def held(w, name, **options):
    return mulacc.pack(w, name, **options).columns().T


def gguf_type(name):
    return gguf.GGMLQuantizationType[name.upper()]


@each_gguf_format
def test_the_error_is_less_than_ggmls(name):
    for w, theirs in zip((normal(), heavy_tailed()), GGML_ERRORS[name], strict=True):
        values = gguf.quants.dequantize(mulacc.encode_blocks(w, name), gguf_type(name)).T
        assert error(values, w) < theirs
        packed = mulacc.pack(w, name.upper())
        assert (packed.shape, packed.format) == (w.shape, name)
        np.testing.assert_array_equal(packed.columns().T, values)


@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "mxfp4"])
def test_the_values_of_a_file_are_encoded_without_loss(name):
    kind = gguf_type(name)
    w = gguf.quants.dequantize(gguf.quants.quantize(normal().T, kind), kind).T
    np.testing.assert_array_equal(held(w, name), w)


def test_q8_0_avoids_the_level_that_has_no_negative():
    assert (mulacc.encode_blocks(heavy_tailed(), "q8_0").reshape(-1, 34)[:, 2:] != 128).all()


@pytest.mark.parametrize("name", FP8)
def test_fp8_is_no_worse_than_rounding_with_the_covering_scale(name):
    dtype = ml_dtypes.float8_e4m3fn if "e4m3" in name else ml_dtypes.float8_e5m2
    for w in normal(), heavy_tailed():
        blocks = w.T.reshape(-1, 128 if len(name) == 4 else 32)
        scale = np.abs(blocks).max(1, keepdims=True) / np.float32(ml_dtypes.finfo(dtype).max)
        scale = 2 ** np.ceil(np.log2(scale)) if name.startswith("mx") else scale
        plain = (blocks / scale).astype(dtype).astype(np.float32) * scale
        assert error(held(w, name), w) <= 1.001 * error(plain, blocks)


def test_fp8_by_its_numpy_type_and_with_short_blocks():
    assert mulacc.pack(normal(256, 2), ml_dtypes.float8_e4m3fn).format == "e4m3"
    assert mulacc.pack(normal(576, 2), "float8_e5m2").format == "e5m2_32"


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in (*GGML_ERRORS, *FP8, "int4")]
    + [(dtype, {"group_size": 32, **options}) for dtype, options in FOUR_BITS],
    ids=lambda x: x if isinstance(x, str) else "-".join(x),
)
def test_bits_depend_on_no_thread_count_isa_or_layout(name, options):
    w = heavy_tailed(512, 139).astype(ml_dtypes.bfloat16)
    w[:, :3] *= np.float32([0, 1e-4, 1e3]).astype(w.dtype)
    want = held(w, name, context=mulacc.Context(threads=1), **options).tobytes()
    settings = [{"threads": n} for n in (2, 3, 7, 64)] + [{"isa": "avx2"}, {"isa": "scalar"}]
    strided = np.repeat(w[::-1], 2, 1)[::-1, ::2]
    layouts = w, w.astype(np.float32, "C"), w.astype(np.float64, "F"), strided, w.copy("C"), w
    for each, layout in zip(settings, layouts, strict=True):
        assert held(layout, name, context=mulacc.Context(**each), **options).tobytes() == want


@each_format
def test_zeros_and_constants(name):
    w = normal(512, 6).copy()
    w[:, 0], w[:, 1], w[:, 2], w[:, 3] = 0, 0.75, -0.75, -0.0
    w[256:, 4], w[32:, 5] = 0, 0
    got = held(w, name)
    np.testing.assert_allclose(got[:, :4], w[:, :4], rtol=2e-3)
    assert not got[256:, 4].any()
    assert not got[32:, 5].any()


@each_format
def test_tiny_weights_do_no_worse_than_zeros(name):
    w = normal(256, 45) * 10.0 ** -np.arange(45, dtype=np.float32)
    got = held(w, name)
    errors = np.linalg.norm((got - w).astype(float), axis=0)
    sizes = np.linalg.norm(w.astype(float), axis=0)
    assert (errors <= 1.001 * sizes).all()
    usual = errors[0] / sizes[0]
    assert errors[1] < 1.5 * usual * sizes[1]  # The f16 scales of this column may be subnormal.
    if name in FP8 or name == "mxfp4":
        assert (errors < 1.5 * usual * sizes)[:28].all()


@each_format
def test_large_weights_are_right_until_they_are_refused(name):
    w = heavy_tailed(256, 8)
    usual, refused = error(held(w, name), w), None
    w = w / np.abs(w).max()
    for largest in 6e4, 4e5, 9e5, 4e6, 8e6, 2e8, 1e10, 1.7e38, 3e38:
        try:
            assert error(held(w * np.float32(largest), name), w * np.float64(largest)) < 1.5 * usual
            assert refused is None
        except ValueError as problem:
            refused = str(problem)
            assert largest > 65504
    assert f"the scales of {name} would overflow" in refused


@each_format
@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e300])
def test_weights_that_are_not_finite_are_refused(name, bad):
    w = normal(256, 3).astype(float)
    w[255, 2] = bad
    for function in mulacc.pack, mulacc.encode_blocks:
        with pytest.raises(ValueError, match="only finite values"):
            function(w, name)


@pytest.mark.parametrize("shape", [(0, 5), (256, 0), (0, 0)])
def test_empty_weights(shape):
    w = np.zeros(shape, np.float32)
    assert mulacc.pack(w, "q4_k").rows().shape == shape
    assert mulacc.encode_blocks(w, "q4_k").shape == (shape[1], shape[0] // 256 * 144)


@pytest.mark.parametrize("function", [mulacc.pack, mulacc.encode_blocks])
def test_bad_arguments(function):
    with pytest.raises(ValueError, match=r"\[576, 3\].*a block of q4_k has 256 weights"):
        function(normal(576, 3), "q4_k")
    with pytest.raises(ValueError, match=r"must be a \[k, n\] matrix"):
        function(np.ones(256), "q4_k")
    with pytest.raises(TypeError, match=r"s8|int8"):
        function(np.ones((256, 2), np.int8), "q4_k")
    with pytest.raises((TypeError, ValueError), match="q4_x"):
        function(normal(256, 2), "q4_x")


def test_a_block_format_takes_no_other_option():
    for options in {"group_size": 32}, {"table": TABLE}:
        with pytest.raises(ValueError, match="takes no type, group_size or table"):
            mulacc.pack(normal(256, 2), "q4_0", **options)


def covering(w, dtype, group_size, options):
    axis = 0 if group_size else 1
    return mulacc.dequantize(mulacc.quantize(w, dtype, axis=axis, group_size=group_size, **options))


@each_4_bit_type
@pytest.mark.parametrize("group_size", [32, 64, 128, None])
def test_4_bit_types_beat_the_scales_that_cover_their_range(dtype, options, group_size):
    for w in normal(1000), heavy_tailed(1000):
        got = held(w, dtype, group_size=group_size, **options)
        assert error(got, w) < 0.985 * error(covering(w, dtype, group_size, options), w)


@each_4_bit_type
def test_4_bit_types_keep_exact_and_extreme_values(dtype, options):
    codes = np.random.default_rng(0).integers(0, 16, (64, 20))
    codes[::32], codes[1::32] = 0, 15
    exact = (
        options["table"][codes] if options else np.float32(codes - 8).clip(-7 - (dtype[0] == "u"))
    )
    np.testing.assert_array_equal(held(exact, dtype, group_size=32, **options), exact)

    w = normal(64, 6)
    w = w / np.abs(w).max(0) * np.float32([0, 1e-44, 1e-37, 1e-20, 1e20, 1e38])
    got, plain = held(w, dtype, group_size=32, **options), covering(w, dtype, 32, options)
    errors = [np.linalg.norm(x.astype(float) - w, axis=0) for x in (got, plain)]
    assert (errors[0] <= 1.1 * errors[1]).all()


@pytest.mark.parametrize(
    "table",
    [TABLE[::-1], np.abs(TABLE), -np.abs(TABLE), 0 * TABLE, 1e30 * TABLE, 1e-30 * TABLE],
    ids=["falling", "positive", "negative", "zeros", "huge", "tiny"],
)
def test_any_table_does_no_worse_than_its_covering_scales(table):
    w, options = normal(128, 20), {"table": table}
    got = held(w, "uint4", group_size=64, **options)
    assert error(got, w) <= 1.001 * error(covering(w, "uint4", 64, options), w)


def test_a_column_too_long_to_search_keeps_its_covering_scale():
    w = normal(2**16 + 1, 2)
    np.testing.assert_array_equal(held(w, "int4"), covering(w, "int4", None, {}))


def test_an_unknown_name_gets_the_list_of_formats():
    with pytest.raises(TypeError, match=r'"q4_k_m"; it must be one of .*q4_k,'):
        mulacc.pack(normal(256, 3), "q4_k_m")
