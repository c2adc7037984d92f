"""The paths that only some layouts, types and sizes take, against exact sums and each other."""

import itertools

import numpy as np
import pytest

import mulacc
from conv_support import CONV, INPUT, WEIGHT, channels_last, plain
from sweep import BF16

LAYOUTS = (np.ascontiguousarray, channels_last)


def whole_numbers(rng, shape, dtype):
    """Every order of adding their products gives the same sum."""
    return rng.integers(-3, 4, shape).astype(dtype)


def random_layer(rng):
    """Returns the shapes of x, w and y, and the arguments. Most have several regions of pixels."""
    rank = int(rng.choice([1, 2, 2, 3]))
    kinds = (1, 1, 1), (1, 3, 2), (1, 2, 40), (1, 45, 9), (1, 70, 150), (37, 1, 1), (80, 1, 1)
    groups, cg, kg = [*kinds, (9, 1, 3), (7, 3, 4), (3, 10, 18), (5, 8, 8)][rng.integers(11)]
    taps, stride = rng.integers(1, 6 - rank, rank), rng.choice([1, 1, 1, 2, 3, 4], rank)
    dilation = rng.choice([1, 1, 2], rank)
    reach = (taps - 1) * dilation
    padding = rng.integers(0, reach + 1)
    pixels = min(3000, 2e5 / groups / max(cg * stride.prod(), kg), 2e6 / (groups * cg * kg))
    size = rng.integers(1, 2 + pixels ** (1 / rank), rank) * stride + reach
    out = (size + 2 * padding - reach - 1) // stride + 1
    how = {"stride": stride.tolist(), "dilation": dilation.tolist(), "groups": groups}
    how["padding"] = [(int(p), int(p)) for p in padding]
    batch = int(rng.integers(1, 4))
    shapes = (batch, groups * cg, *size), (groups * kg, cg, *taps), (batch, groups * kg, *out)
    return *(tuple(map(int, shape)) for shape in shapes), how


def windows(w_shape, y_shape, how):
    """Yields each tap, and the part of the padded input that it meets."""
    for tap in itertools.product(*map(range, w_shape[2:])):
        steps = zip(tap, y_shape[2:], how["stride"], how["dilation"], strict=True)
        yield tap, tuple(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in steps)


def plain_gradients(x, w, dy, how):
    """Returns those of x and w."""
    groups = how["groups"]
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), *how["padding"]])
    dx, dw = np.zeros_like(padded), np.zeros(w.shape)
    grouped = dy.astype(float).reshape(len(x), groups, len(w) // groups, -1)
    for tap, window in windows(w.shape, dy.shape, how):
        met = padded[(..., *window)].reshape(len(x), groups, w.shape[1], -1)
        dw[(..., *tap)] = (grouped @ met.swapaxes(2, 3)).sum(0).reshape(w.shape[:2])
        weights = w[(..., *tap)].astype(float).reshape(groups, -1, w.shape[1])
        dx[(..., *window)] += (weights.swapaxes(1, 2) @ grouped).reshape(len(x), -1, *dy.shape[2:])
    inner = (slice(p, p + n) for (p, _), n in zip(how["padding"], x.shape[2:], strict=True))
    return dx[(..., *inner)], dw


@pytest.mark.parametrize("isa", [None, "avx2", "scalar"])
def test_both_gradients_are_exact_by_every_method(isa):
    if isa == "avx2" and "avx" not in mulacc.info()["isa"]:
        pytest.skip("this CPU lacks AVX2")
    rng, methods = np.random.default_rng(1), set()
    for _ in range(45):
        *shapes, how = random_layer(rng)
        dtype = [np.float32, np.float32, BF16, BF16, np.float16, np.float64][rng.integers(6)]
        x, w, dy = (LAYOUTS[rng.integers(2)](whole_numbers(rng, s, dtype)) for s in shapes)
        dx, dw = plain_gradients(x, w, dy, how)
        context = mulacc.Context(isa=isa, threads=int(rng.choice([1, 2, 7])))
        options = {**how, "context": context}
        out = LAYOUTS[rng.integers(2)](np.full(w.shape, np.nan, np.promote_types(dtype, "f")))
        WEIGHT[w.ndim - 2](x, w.shape, dy, out=out, **options)
        np.testing.assert_array_equal(out, dw, str((shapes, how)))
        found = INPUT[w.ndim - 2](x.shape, w, dy, **options)
        np.testing.assert_array_equal(found.astype(float), dx.astype(dtype).astype(float))
        methods.add(mulacc.query(WEIGHT[w.ndim - 2], x, w.shape, dy, **options)["method"])
    assert methods == {"by_outputs", "by_groups", "by_pixels"}


def test_a_reproducible_gradient_has_the_same_bits_in_any_layout_and_instruction_set():
    rng = np.random.default_rng(2)
    for _ in range(20):
        x_shape, w_shape, y_shape, how = random_layer(rng)
        x, dy = (rng.standard_normal(shape).astype(BF16) for shape in (x_shape, y_shape))
        results = []
        for layout, isa in zip(LAYOUTS, (None, "scalar"), strict=True):
            options = {"reproducible": True, "context": mulacc.Context(isa=isa), "out_dtype": "f32"}
            dw = WEIGHT[x.ndim - 2](layout(x), w_shape, layout(dy), **how, **options)
            results.append(dw.tobytes() + mulacc.conv_bias(layout(dy), **options).tobytes())
        assert results[0] == results[1]


def test_an_infinite_input_reaches_only_the_sums_that_meet_it():
    rng = np.random.default_rng(3)
    for _ in range(60):
        *shapes, how = random_layer(rng)
        dtype, layout = [np.float32, BF16][rng.integers(2)], LAYOUTS[rng.integers(2)]
        x, w, dy = (np.ones(shape, dtype) for shape in shapes)
        x[tuple(rng.choice([0, n - 1, rng.integers(n)]) for n in x.shape)] = np.inf
        with np.errstate(invalid="ignore"):
            dw, y = plain_gradients(x, w, dy, how)[1], plain(x, w, **how)
        options = {**how, "out_dtype": "f32"}
        found = WEIGHT[w.ndim - 2](layout(x), w.shape, layout(dy), **options)
        np.testing.assert_array_equal(found, dw)
        np.testing.assert_array_equal(CONV[w.ndim - 2](layout(x), w, **options), y)


def test_a_conversion_in_a_kernel_gives_the_bits_of_the_general_pass():
    rng = np.random.default_rng(4)
    for case in range(120):
        x_shape, w_shape, y_shape, how = random_layer(rng)
        bias = rng.standard_normal(w_shape[0]).astype(np.float32)
        if case % 4 == 0:
            bias[rng.integers(len(bias), size=3)] = np.nan, np.inf, -np.inf
        options = {**how, **({"activation": "clamp", "clamp": (-2.5, 7)} if case % 3 else {})}
        layout = LAYOUTS[min(1, rng.integers(3))]
        if case % 2:
            x, w = (rng.standard_normal(shape).astype(BF16) for shape in (x_shape, w_shape))
            x = layout(x)
        else:
            codes = layout(rng.integers(0, 256, x_shape).astype(rng.choice(["u1", "i1"])))
            x_scale, w_scale = (1e30, 1e30) if case % 10 == 0 else (0.02, 1e-3)
            x = mulacc.Quantized(codes, x_scale, int(rng.integers(2)) * 7)
            scales = np.float32(w_scale * rng.uniform(1, 2, w_shape[0]))
            w = mulacc.Quantized(whole_numbers(rng, w_shape, np.int8), scales, axis=0)
            options |= {"out_dtype": str(rng.choice(["uint8", "int8"])), "out_zero_point": 11}
            options["out_scale"] = rng.choice([1, 0.037])
        # Adding -0 changes no number, but no kernel of convolution takes an addend.
        fused, general = (
            CONV[len(y_shape) - 2](x, w, bias, addend=addend, **options)
            for addend in (None, np.float32(-0.0))
        )
        np.testing.assert_array_equal(fused.astype(float), general.astype(float))


@pytest.mark.parametrize("groups", [1, 48])
def test_a_subnormal_bias_survives_rounding_to_bf16(groups):
    x, w = channels_last(np.zeros((1, 48, 9, 9), BF16)), np.ones((48, 48 // groups, 3, 3), BF16)
    bias = np.full(48, 2.0**-130, np.float32)
    assert (mulacc.conv2d(x, w, bias, groups=groups).view(np.uint16) == 8).all()


@pytest.mark.parametrize(("groups", "cg", "kg"), [(1, 2, 3), (1, 3, 70), (2, 2, 2)])
def test_planes_take_the_planar_algorithm_on_the_weights_of_another(groups, cg, kg):
    rng = np.random.default_rng(5)
    x = whole_numbers(rng, (2, groups * cg, 40, 64), np.float32)
    w = whole_numbers(rng, (groups * kg, cg, 1, 1), np.float32)
    layer = mulacc.Conv2d(w, groups=groups)
    assert mulacc.query(layer, x)["method"] == "planar"
    np.testing.assert_array_equal(layer(x), plain(x, w, groups=groups))
    named = mulacc.Conv2d(w, groups=groups, algorithm="implicit")
    assert mulacc.query(named, x)["method"] == "implicit"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_small_transposed_call_scatters(dtype):
    """It must agree with the phases of a named algorithm, in each layout of x and of w."""
    rng = np.random.default_rng(9)
    scattered = 0
    for _ in range(150):
        rank, batch, inputs, outputs = rng.integers(1, [4, 4, 20, 9])
        taps, stride, dilation, size = rng.integers(1, [[4], [5], [3], [6]], (4, rank))
        x, w = (
            LAYOUTS[rng.integers(2)](whole_numbers(rng, shape, dtype))
            for shape in ((batch, inputs, *size), (inputs, outputs, *taps))
        )
        steps = stride, (taps - 1) * dilation // 2, rng.integers(stride)
        arguments = x, w, whole_numbers(rng, outputs, dtype), *(s.tolist() for s in steps)
        how = {"dilation": dilation.tolist(), "activation": str(rng.choice(["relu", "silu"]))}
        function = getattr(mulacc, f"conv_transpose{rank}d")
        scattered += mulacc.query(function, *arguments, **how)["method"] == "scatter"
        np.testing.assert_array_equal(
            function(*arguments, **how), function(*arguments, **how, algorithm="implicit")
        )
    assert scattered > 100


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_dilated_depthwise_rows_are_interleaved(dtype):
    rng = np.random.default_rng(4)
    for dilation, taps, width in itertools.product((2, 3, 5), (2, 3, 5), (23, 61, 90)):
        x = channels_last(whole_numbers(rng, (1, 21, 3, width), dtype))
        w, pad = whole_numbers(rng, (21, 1, 2, taps), dtype), int(rng.integers(9))
        how = {"dilation": [1, dilation], "padding": [(1, 0), (pad, 2)], "groups": 21}
        np.testing.assert_array_equal(mulacc.conv2d(x, w, **how).astype(float), plain(x, w, **how))
