"""Weights in GGUF's block formats. The `gguf` package says what their bytes mean."""

import itertools
import mmap

import gguf
import ml_dtypes
import numpy as np
import pytest

import mulacc
from support import ACTIVATIONS, assert_product

# For each format, the bytes of a block at which an f16 starts.
FORMATS = {
    "q4_0": [0],
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "q8_0": [0],
    "q2_k": [80, 82],
    "q3_k": [108],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
    "iq4_nl": [0],
    "iq4_xs": [0],
    "mxfp4": [],
}
FP8_FORMATS = ["e4m3", "e5m2", "e4m3_32", "e5m2_32", "mxfp8_e4m3", "mxfp8_e5m2"]
NO_DOTS = "avx512_vnni avx_vnni dotprod"
SETTINGS = [{}, {"disable": NO_DOTS}, {"isa": "avx2"}, {"isa": "scalar"}]

each_format = pytest.mark.parametrize("name", FORMATS)
# For what does not depend on the format: one plain, one with offsets, and one with a table.
some_formats = pytest.mark.parametrize("name", ["q4_0", "q4_k", "iq4_xs"])
each_isa = pytest.mark.parametrize("settings", SETTINGS, ids=str)


def gguf_type(name):
    return gguf.GGMLQuantizationType[name.upper()]


def sizes_of(name):
    """Return the weights and the bytes in a block."""
    return gguf.GGML_QUANT_SIZES[gguf_type(name)]


def random_blocks(name, n, k, *, any_scales=False):
    """Return a file's bytes for [n, k] weights, and their values as a [k, n] matrix."""
    rng = np.random.default_rng([n, k])
    weights, size = sizes_of(name)
    blocks = rng.integers(0, 256, (n * k // weights, size), np.uint8)
    for at in FORMATS[name]:
        scales = rng.uniform(-1e-3, 1e-3, (len(blocks), 1)).astype(np.float16)
        if any_scales:
            scales = blocks[:, at : at + 2].copy().view(np.float16)
            scales[:6, 0] = [0, -0.0, np.inf, -np.inf, np.nan, 6e-8][: len(blocks)]
        blocks[:, at : at + 2] = scales.view(np.uint8)
    if name == "mxfp4" and not any_scales:
        blocks[:, 0] = 116 + blocks[:, 0] % 8
    data = blocks.reshape(n, -1)
    with np.errstate(invalid="ignore", over="ignore"):
        return data, gguf.quants.dequantize(data, gguf_type(name)).T


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_same_bits(got, want):
    assert got.dtype == want.dtype
    got, want = (np.where(np.isnan(x), np.nan, x).astype(float) for x in (got, want))
    np.testing.assert_array_equal(got.view(np.uint64), want.view(np.uint64))


@each_format
@each_isa
def test_values_are_exactly_those_of_gguf(name, settings):
    for n, k in (1, 256), (67, 768), (128, 512):
        data, w = random_blocks(name, n, k, any_scales=True)
        packed = mulacc.pack_blocks(data, name, (n, k), context=mulacc.Context(**settings))
        assert (packed.shape, packed.format) == ((k, n), name)
        assert_same_bits(packed.rows(), w)
        assert_same_bits(packed.columns(), w.T)
        assert_same_bits(packed.rows([-1, 33], context=mulacc.Context(isa="scalar")), w[[-1, 33]])
        narrow = w.T[[0, -1]].astype(ml_dtypes.bfloat16)
        assert_same_bits(packed.columns([0, -1], out_dtype="bf16"), narrow)


@pytest.mark.parametrize(
    ("name", "settings"), list(zip(FORMATS, itertools.cycle(SETTINGS))), ids=str
)
def test_products_for_any_rows_and_type_of_a(name, settings):
    context = mulacc.Context(**settings)
    shapes = itertools.cycle([(1, 256), (77, 512), (35, 4352), (150, 768), (16, 1280)])
    types = itertools.cycle([np.float32, ml_dtypes.bfloat16, np.float16])
    for m in *range(1, 19), 49, 131:
        (n, k), dtype = next(shapes), next(types)
        data, w = random_blocks(name, n, k)
        packed = mulacc.pack_blocks(data, name, (n, k), context=context)
        a = normal(m, k).astype(dtype, order="CF"[m % 2])
        assert mulacc.matmul(a, packed, context=context).dtype == dtype
        result = mulacc.matmul(a, packed, out_dtype="f32", context=context)
        assert_product(result, a.astype(np.float32), w)


@some_formats
@pytest.mark.parametrize("m", [2, 40])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_epilogues_and_batches(name, m, activation):
    data, w = random_blocks(name, 45, 512)
    a = normal(3, m + 1, 512)[:, :m]
    terms = {"c": normal(3, m, 45), "bias": normal(45), "addend": normal(m, 1)}
    terms |= {"alpha": 0.5, "beta": -2, "activation": activation}
    result = mulacc.matmul(a, mulacc.pack_blocks(data, name, (45, 512)), **terms)
    assert_product(result, a, w, **terms)


@each_format
@each_isa
@pytest.mark.parametrize("m", [1, 5, 70])
def test_quantised_activations_keep_their_bound(name, settings, m):
    context, (n, k) = mulacc.Context(**settings), (70, 2304)
    data, w = random_blocks(name, n, k)
    packed = mulacc.pack_blocks(data, name, (n, k), context=context)
    a = normal(m, k)
    result = mulacc.matmul(a, packed, quantize_a=True, context=context)
    block = sizes_of(name)[0]
    moved = np.abs(a).reshape(m, -1, block).max(2).repeat(block, 1) / 254
    assert (np.abs(result - a.astype(float) @ w) <= moved @ np.abs(w)).all()

    # Whole numbers that reach 127 in every block are quantised without error.
    a = np.round(30 * a).clip(-127, 127)
    a[:, ::16] = 127
    assert_product(mulacc.matmul(a, packed, quantize_a=True, context=context), a, w)


@some_formats
@pytest.mark.parametrize("options", [{}, {"quantize_a": True}, {"reproducible": True}], ids=str)
def test_bits_do_not_depend_on_threads(name, options):
    contexts = [mulacc.Context(threads=count) for count in (1, 2, 3, 7, 64)]
    for m, n, k in (1, 1100, 2048), (7, 200, 1024), (3, 20, 16384), (90, 150, 768):
        data, _ = random_blocks(name, n, k)
        results = [
            mulacc.matmul(
                normal(m, k),
                mulacc.pack_blocks(data, name, (n, k), context=context),
                context=context,
                **options,
            )
            for context in contexts
        ]
        for result in results[1:]:
            assert_same_bits(result, results[0])


@each_format
def test_quantised_products_are_reproducible_on_any_isa_and_batch(name):
    data, _ = random_blocks(name, 37, 1280)
    a, results = normal(23, 1280), []
    for context in (mulacc.Context(**settings) for settings in SETTINGS):
        packed = mulacc.pack_blocks(data, name, (37, 1280), context=context)
        options = {"quantize_a": True, "reproducible": True, "context": context}
        results += [mulacc.matmul(a[:m], packed, **options) for m in (23, 7, 1)]
    for result in results:
        assert_same_bits(result, results[0][: len(result)])


@pytest.mark.parametrize("name", ["q4_0", "q6_k"])
@each_isa
@pytest.mark.parametrize("m", [5, 17])
def test_quantising_takes_any_rows_and_keeps_bad_ones_apart(name, settings, m):
    context = mulacc.Context(**settings)
    packed = mulacc.pack_blocks(random_blocks(name, 20, 512)[0], name, (20, 512), context=context)

    def product(a):
        return mulacc.matmul(a, packed, quantize_a=True, out_dtype="f32", context=context)

    a = np.round(16 * normal(m, 512))
    want = product(a)
    for form in (
        a.astype(np.float16, order="F"),
        a.astype(ml_dtypes.bfloat16),
        a[:, ::-1].copy()[:, ::-1],
    ):
        assert_same_bits(product(form), want)

    a[0, 300], a[1, 5], a[2], a[3] = np.inf, np.nan, 0, a[3] * 2.0**100
    result = product(a)
    assert np.isnan(result[:2]).all()
    assert not result[2].any()
    assert_same_bits(result[3], want[3] * 2.0**100)
    assert_same_bits(result[4:], want[4:])


@some_formats
@each_isa
def test_reproducible_products_are_those_of_the_values(name, settings):
    context, a = mulacc.Context(**settings), normal(30, 1536)
    data, w = random_blocks(name, 37, 1536)
    packed = mulacc.pack_blocks(data, name, (37, 1536), context=context)
    want = mulacc.matmul(a, w, reproducible=True)
    for m in 1, 30:
        assert_same_bits(mulacc.matmul(a[:m], packed, reproducible=True, context=context), want[:m])


@pytest.mark.parametrize("name", [name for name, places in FORMATS.items() if places])
@pytest.mark.parametrize("m", [1, 40])
def test_a_bad_scale_spoils_only_its_column(name, m):
    data, w = random_blocks(name, 20, 512)
    at = FORMATS[name][0]
    data[7, at : at + 2] = np.float16([np.nan]).view(np.uint8)
    result = mulacc.matmul(normal(m, 512), mulacc.pack_blocks(data, name, (20, 512)))
    assert np.isnan(result[:, 7]).all()
    assert_product(np.delete(result, 7, 1), normal(m, 512), np.delete(w, 7, 1))


def with_one_scale(name, scale):
    """Return [24, 512] weights in which two blocks of column 7 have the scale, given as bytes."""
    n, k = 24, 512
    if name in FORMATS:
        data, size = random_blocks(name, n, k)[0], sizes_of(name)[1]
    else:
        data = mulacc.encode_blocks(normal(k, n), name)
        size = 33 if name.startswith("mx") else 36 if name.endswith("32") else 132
    blocks = data[7].reshape(-1, size)
    for at in FORMATS.get(name) or [0]:
        blocks[:2, at : at + len(scale)] = scale
    if name not in FORMATS:  # Levels from 2^-7 to 1, of one sign, so that the sums stay finite.
        codes = np.geomspace(2**-7, 1, size - len(scale))
        kind = ml_dtypes.float8_e4m3fn if "e4m3" in name else ml_dtypes.float8_e5m2
        blocks[:2, len(scale) :] = codes.astype(kind).view(np.uint8)
    elif name == "mxfp4":
        blocks[:2, 1:] = 0x21
    elif name in ("q4_0", "q8_0", "iq4_nl"):  # Positive levels, for an infinite result.
        blocks[:2, 2:] = 0x09 if name == "q8_0" else 0x9A
    return data, (n, k)


def extreme_scales(name):
    if name.startswith("mx"):
        return np.uint8([[0], [1], [2], [224], [225], [240], [248], [253], [254], [255]])
    if name in FORMATS:
        scales = np.float16([6e-8, 65504, -65504, np.inf, -np.inf, np.nan])
    else:
        scales = np.float32([1e-45, 1e-38, 2**96, -(2**97), 2**121, 3e38, np.inf, np.nan])
    return scales[:, None].view(np.uint8)


@pytest.mark.parametrize("name", [*FORMATS, *FP8_FORMATS])
@each_isa
def test_extreme_scales_give_the_products_of_the_values(name, settings):
    context = mulacc.Context(**settings)
    # Quantising these is exact, and they are small enough for any finite weight.
    a = np.abs(np.round(30 * normal(13, 512))).clip(1, 127)
    a[:, ::16] = 127
    a *= 2.0**-20
    for scale in extreme_scales(name):
        data, shape = with_one_scale(name, scale)
        packed = mulacc.pack_blocks(data, name, shape, context=context)
        w = packed.rows().astype(float)
        with np.errstate(invalid="ignore"):
            want, size = np.einsum("ik,kj->ij", a, w), np.einsum("ik,kj->ij", a, np.abs(w))
        finite = np.isfinite(want)
        for m, quantize_a in itertools.product((1, 7, 13), (False, True)):
            got, own = (
                mulacc.matmul(a[:m], packed, quantize_a=quantize_a, context=context),
                finite[:m],
            )
            np.testing.assert_array_equal(got[~own], want[:m][~own], f"{scale} {m} {quantize_a}")
            error = np.abs(got[own] - want[:m][own])
            assert (error <= 1e-5 * size[:m][own] + 1e-42).all(), (scale, m, quantize_a)


@some_formats
@each_isa
def test_rows_and_columns_in_runs_and_on_threads(name, settings):
    data, w = random_blocks(name, 333, 1024)
    packed = mulacc.pack_blocks(data, name, (333, 1024), context=mulacc.Context(**settings))
    starts = np.random.default_rng(0).integers(-333, 250, 40)
    indices = np.concatenate([np.arange(start, start + 1 + start % 80) for start in starts])
    for context in (mulacc.Context(threads=count, **settings) for count in (1, 3)):
        assert_same_bits(packed.columns(indices, context=context), w.T[indices])
        assert_same_bits(packed.rows(indices, context=context), w[indices])


def test_names_may_be_in_upper_case():
    data, w = random_blocks("q4_k", 3, 256)
    packed = mulacc.pack_blocks(data, "Q4_K", (3, 256))
    assert packed.format == "q4_k"
    assert_same_bits(packed.rows(), w)
    np.testing.assert_array_equal(mulacc.encode_blocks(w, "Q4_K"), mulacc.encode_blocks(w, "q4_k"))


def test_the_wrong_function_names_the_right_one():
    for function in mulacc.quantize, mulacc.choose_scales:
        with pytest.raises(TypeError, match=r'block format.*pack\(w, "q4_k"\)'):
            function(normal(256, 4), "q4_k")
    with pytest.raises(TypeError, match=r"float8_e4m3fn.*pack_fp8"):
        mulacc.pack(np.ones((32, 4), ml_dtypes.float8_e4m3fn))


@each_format
@each_isa
def test_memory_is_within_5_percent_of_the_blocks(name, settings):
    weights, size = sizes_of(name)
    for n, k in (192, 1536), (6401, 256):
        data = bytes(n * k // weights * size)
        packed = mulacc.pack_blocks(data, name, (n, k), context=mulacc.Context(**settings))
        assert len(data) <= packed.nbytes <= 1.05 * len(data)


def test_a_tensor_of_a_file_is_refused_with_its_shape_reversed():
    data, w = random_blocks("q4_0", 64, 128)
    rows, listed = data.reshape(64, -1), np.uint64([128, 64])
    with pytest.raises(ValueError, match=r"64 rows.*shape\[::-1\]"):
        mulacc.pack_blocks(rows, "q4_0", listed)
    packed = mulacc.pack_blocks(rows, "q4_0", listed[::-1])
    assert_product(mulacc.matmul(normal(2, 128), packed), normal(2, 128), w)


def test_any_buffer_or_array_of_bytes():
    data, w = random_blocks("q4_0", 5, 64)
    raw = data.tobytes()
    with mmap.mmap(-1, len(raw)) as mapped:
        mapped.write(raw)
        unaligned = memoryview(b"?" + raw)[1:]
        scattered = memoryview(data.repeat(2).tobytes())[::2]
        arrays = data.ravel(), data.view(np.int8), np.asfortranarray(data)
        for each in raw, bytearray(raw), mapped, unaligned, scattered, *arrays:
            assert_same_bits(mulacc.pack_blocks(each, "q4_0", [5, 64]).rows(), w)


def test_the_bytes_are_not_kept():
    data, w = random_blocks("q4_0", 5, 64)
    packed = mulacc.pack_blocks(data, "q4_0", (5, 64))
    data[...] = 0
    assert_same_bits(packed.rows(), w)
    assert repr(packed) == "<mulacc.Packed shape=(64, 5) format=q4_0>"


@pytest.mark.parametrize(("n", "k"), [(0, 64), (5, 0), (0, 0)])
def test_empty_weights(n, k):
    packed = mulacc.pack_blocks(b"", "q4_0", (n, k))
    assert packed.rows().shape == (k, n)
    np.testing.assert_array_equal(mulacc.matmul(normal(3, k), packed), np.zeros((3, n)))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((bytes(36), "q4_2", (1, 64)), ValueError, 'format is "q4_2"; it must be one of q4_0'),
        ((bytes(36), "q4_0\0", (1, 64)), ValueError, "format is"),
        ((bytes(36), 2, (1, 64)), TypeError, "format is 2"),
        ((bytes(35), "q4_0", (1, 64)), ValueError, r"35 bytes, but q4_0 .* \[1, 64\] take 36"),
        ((bytes(54), "q4_0", (1, 64)), ValueError, "54 bytes"),
        ((bytes(36), "q4_0", (64, 1)), ValueError, "a block of q4_0 has 32 weights"),
        ((bytes(36), "q4_0", (-1, -64)), ValueError, "from 0"),
        ((bytes(36), "q4_0", (2**58, 2**58)), ValueError, "limit"),
        ((bytes(36), "q4_0", (2**64 + 1, 64)), ValueError, "shape is"),
        ((bytes(36), "q4_0", (64,)), ValueError, r"it must be \(n, k\)"),
        ((bytes(36), "q4_0", (1.0, 64)), TypeError, "integer"),
        ((np.zeros(9, np.float32), "q4_0", (1, 64)), TypeError, "data has dtype float32"),
        (("0" * 36, "q4_0", (1, 64)), TypeError, "data"),
    ],
)
def test_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=words):
        mulacc.pack_blocks(*arguments)


@pytest.mark.parametrize("dtype", [np.float64, np.int8])
def test_a_must_be_a_float_of_up_to_32_bits(dtype):
    packed = mulacc.pack_blocks(bytes(36), "q4_0", (1, 64))
    with pytest.raises(TypeError):
        mulacc.matmul(np.ones((2, 64), dtype), packed)
