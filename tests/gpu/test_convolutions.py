"""Convolutions and their gradients on every back end."""

import itertools
import math

import numpy as np
import pytest

import mulacc
from backend import BF16, F16, F32, F64, Backend, assert_same, normal, whole

S8, U8, S32 = map(np.dtype, (np.int8, np.uint8, np.int32))
FLOATS = {
    "bf16": (BF16, BF16, BF16, {}),
    "f16": (F16, F16, F32, {}),
    "tf32": (F32, F32, F32, {"tf32": True}),
    "f32": (F32, F32, F32, {}),
    "f64": (F64, F64, F64, {}),
    "mixed": (F32, BF16, F32, {"reproducible": True}),
}
KINDS = FLOATS | {"s8": (S8, S8, S32, {}), "u8_s8": (U8, S8, S32, {})}

# x, then output channels and the kernel, then stride, padding, dilation and groups.
LAYERS = [
    ((3, 64, 14, 15), (128, 3, 3), (1, 1, 1, 1)),
    ((2, 136, 13, 12), (72, 3, 3), (2, 1, 1, 1)),
    ((5, 128, 9, 9), (264, 1, 1), (1, 0, 1, 1)),
    ((2, 64, 10, 10), (64, 1, 1), (2, 0, 1, 1)),
    ((2, 3, 33, 40), (64, 7, 7), (2, 3, 1, 1)),
    ((1, 5, 20, 21), (19, 3, 2), (1, ((0, 2), (1, 0)), 1, 1)),
    ((2, 256, 8, 9), (48, 3, 1), ((1, 3), (4, 0), (2, 1), 2)),
    ((2, 36, 11, 7), (60, 2, 3), (2, 2, 2, 3)),
    ((2, 40, 12, 19), (40, 3, 3), (1, 1, 1, 40)),
    ((2, 12, 9, 30), (24, 5, 5), (2, 2, 1, 3)),
    ((3, 80, 300), (96, 3), (2, 1, 1, 1)),
    ((1, 32, 900), (16, 3), (11, 200, 200, 1)),
    ((2, 16, 5, 6, 7), (24, 2, 3, 3), ((1, 2, 1), 1, 1, 1)),
    ((1, 33, 3, 3), (1, 3, 3), (1, 0, 1, 1)),
    ((0, 16, 4, 4), (16, 3, 3), (1, 1, 1, 1)),
]


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def operator(name, rank):
    return getattr(mulacc, name.format(rank))


def parts(layer):
    x_shape, (outputs, *kernel), (stride, padding, dilation, groups) = layer
    how = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return x_shape, (outputs, x_shape[1] // groups, *kernel), how, len(kernel)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_forward(backend, kind, layer):
    x_type, w_type, out_type, options = KINDS[kind]
    x_shape, w_shape, how, rank = parts(layer)
    x, w = whole(x_type, *x_shape), whole(w_type, *w_shape)
    options = options | how | {"out_dtype": out_type, "bias": whole(out_type, w_shape[0], limit=9)}
    for lay_x, lay_w in itertools.product((channels_last, np.copy), repeat=2):
        backend.check(operator("conv{}d", rank), lay_x(x), lay_w(w), **options)


@pytest.mark.parametrize("kind", FLOATS)
@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_gradients(backend, kind, layer):
    x_type, w_type, out_type, options = FLOATS[kind]
    x_shape, w_shape, how, rank = parts(layer)
    x, w = whole(x_type, *x_shape), whole(w_type, *w_shape)
    dy = whole(x_type, *operator("conv{}d", rank)(x, w, **how).shape)
    options = options | how | {"out_dtype": out_type}
    for lay in (channels_last, np.copy):
        backend.check(operator("conv{}d_input", rank), x_shape, lay(w), lay(dy), **options)
        out = lay(whole(out_type, *w_shape))
        backend.check(
            operator("conv{}d_weight", rank), lay(x), w_shape, lay(dy), out=out, beta=1, **options
        )
        backend.check(mulacc.conv_bias, lay(dy), out_dtype=out_type)


@pytest.mark.parametrize("kind", ["bf16", "tf32", "f32", "s8"])
def test_random_shapes(backend, kind):
    x_type, w_type, out_type, options = KINDS[kind]
    rng = np.random.default_rng(len(kind))
    for _ in range(40):
        groups, transposed = int(rng.choice([1, 1, 1, 2])), bool(rng.integers(2))
        cg, kg = (int(rng.choice([1, 3, 8, 24, 64, 128, 150])) for _ in range(2))
        kernel, stride, dilation = (tuple(rng.integers(1, top, 2).tolist()) for top in (5, 4, 3))
        padding = tuple(map(tuple, rng.integers(0, 4, (2, 2)).tolist()))
        x = whole(x_type, int(rng.integers(1, 4)), groups * cg, *rng.integers(7, 20, 2))
        w = whole(w_type, *((groups * cg, kg) if transposed else (groups * kg, cg)), *kernel)
        how = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        x, w = channels_last(x)[:, :, :: rng.choice([1, 1, -1])], channels_last(w)
        function = mulacc.conv_transpose2d if transposed else mulacc.conv2d
        backend.check(function, x, w, out_dtype=out_type, **how, **options)


def random_layer(rng, family, work):
    """Return x's shape, w's and the parameters of a layer of about this many multiply-adds."""
    rank = int(rng.choice([1, 2, 2, 2, 3]))
    groups, *widths = {
        "depthwise": ([3, 16, 33, 58, 64, 96, 144], [1], [1]),
        "narrow": ([1, 2, 5, 16], [1, 2, 3, 4, 8, 16, 24], [2, 4, 8, 16, 24, 32]),
        "wide": ([2, 3], [32, 48, 56, 72, 128], [24, 48, 56, 112]),
        "dense": ([1], [3, 16, 32, 40, 64, 128, 150], [3, 32, 64, 72, 136, 264]),
    }[family]
    groups, cg, kg = (int(rng.choice(choices)) for choices in (groups, *widths))
    taps = {1: [1, 2, 3, 4, 9, 31], 2: [1, 2, 3, 3, 4, 5, 7], 3: [1, 2, 3]}[rank]
    kernel, stride, dilation = (
        np.resize(rng.choice(choices, rng.choice([1, rank])), rank)
        for choices in (taps, [1, 1, 1, 2, 2, 3], [1, 1, 1, 2])
    )
    extent, batch = dilation * (kernel - 1) + 1, int(rng.integers(1, 5))
    padding = rng.integers(0, extent // 2 + 2, (2, rank)).T * int(rng.random() < 0.8)
    pixels = work / (batch * groups * max(cg, 16) * kg * math.prod(kernel))
    size = extent + stride * rng.uniform(0, 2 * min(pixels, 400) ** (1 / rank), rank).astype(int)
    size = size if rng.random() < 0.6 else -(-size // 4) * 4
    how = {"stride": stride, "padding": padding, "dilation": dilation}
    how = {name: tuple(value.tolist()) for name, value in how.items()} | {"groups": groups}
    how["padding"] = tuple(map(tuple, how["padding"]))
    return (batch, groups * cg, *size.tolist()), (groups * kg, cg, *kernel.tolist()), how


def common_layer(rng, family):
    """Return the same for a square filter over channels that are last, as image models have."""
    groups, *widths = {
        "depthwise": ([4, 12, 58, 96, 136], [1], [1]),
        "narrow": ([2, 4, 6, 20], [2, 4, 8, 16, 24, 32], [4, 8, 16, 24, 32]),
        "dense": ([1], [4, 8, 16, 24, 32, 72], [2, 3, 16, 30, 72]),
    }[family]
    groups, cg, kg = (int(rng.choice(choices)) for choices in (groups, *widths))
    kg = cg if groups > 1 and rng.random() < 0.7 else kg
    taps = int(rng.choice([3, 3, 5, 7])) if family == "depthwise" else 3
    stride, dilation = [(1, (1, 1)), (1, (1, 1)), (2, (1, 1)), (1, (2, 3))][rng.integers(4)]
    size = [d * (taps - 1) + int(rng.integers(1, rng.choice([8, 40]))) for d in dilation]
    padding = tuple(map(tuple, rng.integers(0, taps + 1, (2, 2)).tolist()))
    how = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return (int(rng.integers(1, 7)), groups * cg, *size), (groups * kg, cg, taps, taps), how


def random_calls(rng, layer, kind, is_common=False):
    """Yield a layer's calls, each with the arrays that it reads and writes."""
    dtype, _, out_type, options = KINDS[kind]
    out_type = dtype if dtype.kind == "f" and (is_common or rng.random() < 0.5) else out_type
    x_shape, w_shape, how = layer
    rank, options = len(x_shape) - 2, options | how
    usual = channels_last if is_common else [channels_last, np.copy][rng.integers(2)]

    def array(of_type, *shape):
        values, dice = whole(of_type, *shape), rng.random()
        if dice < 0.1:
            return channels_last(np.concatenate([values, values], 1))[:, shape[1] :, ::-1]
        return (usual if dice < 0.85 else [channels_last, np.copy][rng.integers(2)])(values)

    def terms(*shape):
        chosen = {"out": array(out_type, *shape)}
        for name in ("c", "addend"):
            chosen |= {name: array(out_type, *shape)} if rng.random() < 0.2 else {}
        return chosen | ({"alpha": -2, "activation": "relu"} if rng.random() < 0.2 else {})

    x, w = array(dtype, *x_shape), array(KINDS[kind][1], *w_shape)
    forward, of_input, of_weight = (
        operator(name, rank) for name in ("conv{}d", "conv{}d_input", "conv{}d_weight")
    )
    y_shape = forward(x, w, out_dtype=out_type, **how).shape
    bias = whole(out_type, w_shape[0], limit=9) if rng.random() < 0.5 else None
    yield forward, (x, w, bias), options | terms(*y_shape)
    if dtype.kind == "f":
        dy = array(dtype, *y_shape)
        yield of_input, (x_shape, w, dy), options | terms(*x_shape)
        yield of_weight, (x, w_shape, dy), options | terms(*w_shape)
        yield mulacc.conv_bias, (dy,), {"out": whole(out_type, w_shape[0])}


def check_within_its_workspace(backend, function, operands, options):
    """A call gets just what its query asks for: on a real GPU, at most twice its operands."""
    if backend.is_gpu:
        moved = {name: backend.put(value) for name, value in options.items()}
        need = mulacc.query(function, *map(backend.put, operands), **moved, context=backend.context)
        arrays = [x for x in operands[:3] if isinstance(x, np.ndarray) and x.ndim > 1]
        bound = 2 * sum(x.nbytes for x in (*arrays, options["out"]))
        assert need["workspace_bytes"] <= bound or backend.device.startswith("test")
        scratch = {"workspace": np.full(need["workspace_bytes"] + 1, 255, np.uint8)[1:]}
    else:
        need, scratch = None, {}
    got = backend.call(function, *operands, **options, **scratch)
    expected = Backend(mulacc.Context()).call(function, *operands, **options)
    layouts = [(x.shape, x.strides) for x in (*operands, options["out"]) if hasattr(x, "strides")]
    names = {name: "..." if hasattr(x, "shape") else x for name, x in options.items()}
    assert np.array_equal(got, expected), f"{function.__name__} {layouts} {names} {need}"


@pytest.mark.parametrize("kind", ["bf16", "f16", "tf32", "f32", "s8"])
@pytest.mark.parametrize("family", ["depthwise", "narrow", "wide", "dense"])
def test_random_layers_in_any_layout(backend, family, kind):
    rng = np.random.default_rng([*f"{family} {kind}".encode()])
    is_real = backend.is_gpu and backend.info["processors"] >= 16
    for work in [1e3, 1e6, 1e7, 1e8] * 6 if is_real else [1e3, 1e5] * 2:
        for call in random_calls(rng, random_layer(rng, family, work), kind):
            check_within_its_workspace(backend, *call)


@pytest.mark.parametrize("kind", ["bf16", "f16", "tf32"])
@pytest.mark.parametrize("family", ["depthwise", "narrow", "dense"])
def test_the_layers_of_image_models(backend, family, kind):
    rng = np.random.default_rng([*f"{family} {kind}".encode()])
    for _ in range(30 if backend.is_gpu and backend.info["processors"] >= 16 else 2):
        for call in random_calls(rng, common_layer(rng, family), kind, is_common=True):
            check_within_its_workspace(backend, *call)


@pytest.mark.parametrize(
    ("channels", "outputs", "taps"), [(64, 64, 3), (64, 256, 1), (128, 384, 3)]
)
def test_sizes_that_fill_a_gpu(large_gpu, channels, outputs, taps):
    x, w = (
        channels_last(whole(BF16, *s))
        for s in ((24, channels, 28, 28), (outputs, channels, taps, taps))
    )
    dy = channels_last(whole(BF16, 24, outputs, 28, 28))
    large_gpu.check(
        mulacc.conv2d, x, w, whole(F32, outputs), padding="same", c=dy, activation="relu"
    )
    large_gpu.check(mulacc.conv2d_input, x.shape, w, dy, padding=taps // 2)
    large_gpu.check(mulacc.conv2d_weight, x, w.shape, dy, padding=taps // 2, out_dtype=F32)


@pytest.mark.parametrize("kind", ["bf16", "f16", "tf32", "s8"])
@pytest.mark.parametrize(
    "layer",
    [
        ((40, 48, 30, 26), (48, 5, 5), (1, 2, 1, 1)),
        ((9, 32, 9, 16, 29), (32, 3, 3, 3), (1, 1, 1, 1)),
        ((90, 88, 21, 16), (24, 3, 3), (1, 2, 2, 1)),
        ((400, 80, 7, 7), (48, 3, 3), (1, 1, 1, 1)),
        ((24, 144, 20, 23), (144, 3, 3), (1, 1, 1, 3)),
        ((9, 200, 3010), (16, 5), (1, 2, 1, 1)),
    ],
    ids=str,
)
def test_narrow_layers_whose_blocks_take_many_tiles(large_gpu, kind, layer):
    rng = np.random.default_rng(layer[0])
    x_shape, w_shape, how, _ = parts(layer)
    for is_common in (True, False):
        calls = random_calls(rng, (x_shape, w_shape, how), kind, is_common)
        for call in itertools.islice(calls, 2):
            check_within_its_workspace(large_gpu, *call)


@pytest.mark.parametrize("dtype", [BF16, F32])
@pytest.mark.parametrize(("outputs", "taps"), [(3, 16), (40, 2), (64, 4)])
def test_transposed_windows_that_abut(backend, dtype, outputs, taps):
    x, w = whole(dtype, 2, 24, 2, 3), whole(dtype, 24, outputs, taps, taps)
    c = whole(dtype, 2, outputs, 2 * taps, 3 * taps)
    for lay, bias in itertools.product((channels_last, np.copy), (None, whole(F32, outputs))):
        backend.check(mulacc.conv_transpose2d, lay(x), lay(w), bias, stride=taps, c=lay(c))


@pytest.mark.parametrize("dtype", [BF16, F16, F32])
def test_terms_and_parts_of_an_output(backend, dtype):
    x, w = channels_last(whole(dtype, 3, 64, 9, 11)), channels_last(whole(dtype, 72, 64, 3, 3))
    residual, large = whole(dtype, 3, 72, 9, 11), channels_last(whole(dtype, 3, 144, 11, 13))
    for terms in [
        {"c": channels_last(residual), "beta": 2, "bias": whole(F32, 72), "activation": "relu"},
        {"c": residual, "addend": whole(dtype, 3, 1, 9, 1), "alpha": -1},
        {"out": channels_last(residual), "beta": 1},
        {"out": large[:, 72:, 1:-1, 1:-1], "beta": 1},
        {"out": residual, "alpha": 0, "beta": 3},
    ]:
        backend.check(mulacc.conv2d, x, w, padding=1, **terms)


@pytest.mark.parametrize("layer", LAYERS[:13], ids=str)
@pytest.mark.parametrize("w_type", ["int8", "uint8"])
def test_a_quantised_layer(backend, layer, w_type):
    x_shape, w_shape, how, rank = parts(layer)
    x = mulacc.quantize(channels_last(normal(F32, *x_shape)), "uint8")
    w, bias = mulacc.quantize(normal(F32, *w_shape), w_type, axis=0), normal(F32, w_shape[0])
    got, expected = backend.both(operator("conv{}d", rank), x, w, bias, activation="relu", **how)
    np.testing.assert_allclose(got, expected, 1e-6, 1e-5)
    layer = backend.call(operator("Conv{}d", rank), w, bias, activation="relu", **how)
    assert_same(mulacc.to_device(layer(backend.put(x)), "cpu"), got)


def in_any_layout(rng, x):
    """The first is the usual one, and the last has channels that are not aligned."""
    wider = channels_last(np.concatenate([x[:, :1], x], 1))
    return [channels_last(x), channels_last(x), x.copy(), wider[:, 1:]][rng.integers(4)]


def quantised_layer(rng, family, work):
    """Return a function, its operands and its options. Scales are exact, so results are too."""
    is_common = family != "wide" and work > 1e5 and rng.random() < 0.4
    x_shape, w_shape, how = (
        common_layer(rng, family) if is_common else random_layer(rng, family, work)
    )
    rank, transposed = len(x_shape) - 2, rng.random() < 0.4
    function = operator("conv_transpose{}d" if transposed else "conv{}d", rank)
    if transposed:
        x_shape = (x_shape[0], w_shape[0], *(-(-n // 2) for n in x_shape[2:]))
        how["padding"] = tuple((int(rng.random() < 0.5 < k - 1), 0) for k in w_shape[2:])
    elif rng.random() < 0.5:
        how["stride"] = 1

    def operand(shape, count, chance_of_zero_points, **axis):
        dtype = [S8, U8][rng.integers(2)]
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
        codes = in_any_layout(rng, rng.integers(low, high, shape, dtype))
        zero = rng.integers(low, high, count) if rng.random() < chance_of_zero_points else None
        return mulacc.Quantized(codes, np.float32(2.0 ** rng.integers(-8, -5, count)), zero, **axis)

    x = operand(x_shape, (), 0.8)
    w = operand(w_shape, w_shape[transposed], 0.25, axis=int(transposed))
    shape = function(x, w, **how).shape
    out_type = [U8, U8, S8, F32, BF16][rng.integers(5)]
    options = how | {"out": in_any_layout(rng, whole(out_type, *shape))}
    if out_type.itemsize == 1:
        options |= {"out_scale": 2.0 ** rng.integers(-4, 1), "out_zero_point": 9}
    if rng.random() < 0.5:
        options |= {"activation": "relu", "alpha": 0.5}
    if rng.random() < 0.15:
        options["addend"] = whole(F32, *shape)
    return function, (x, w, whole(F32, shape[1])), options


@pytest.mark.parametrize("family", ["depthwise", "narrow", "wide", "dense"])
def test_random_quantised_layers(backend, family):
    rng = np.random.default_rng([*family.encode()])
    is_real = backend.is_gpu and backend.info["processors"] >= 16
    for work in [1e3, 1e6, 1e7, 1e8] * 12 if is_real else [1e3, 1e5] * 2:
        function, operands, options = quantised_layer(rng, family, work)
        got, expected = (
            np.asarray(getattr(y, "codes", y)) for y in backend.both(function, *operands, **options)
        )
        assert np.array_equal(got, expected), (function.__name__, [x.shape for x in operands])


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
@pytest.mark.parametrize("dtype", [S8, U8])
def test_quantised_depthwise_layers_of_image_models(gpu, dtype, taps, stride):
    x, w = (
        channels_last(whole(dtype, 3, 72, 17, 22, limit=127)),
        whole(dtype, 72, 1, taps, taps, limit=127),
    )
    x, w = (
        mulacc.Quantized(x, 2.0**-6, 21),
        mulacc.Quantized(w, np.float32(2.0 ** -(np.arange(72) % 3)), np.arange(72), axis=0),
    )
    options = {"out_dtype": dtype, "out_scale": 16, "out_zero_point": 50, "groups": 72}
    options |= {"stride": stride, "padding": ((1, 2), (3, 0))}
    for function in (mulacc.conv2d, mulacc.conv_transpose2d)[: 3 - stride]:
        weights = w if function is mulacc.conv2d else mulacc.Quantized(w.codes, 0.5, 7)
        results = gpu.both(function, x, weights, whole(F32, 72), **options)
        assert np.array_equal(*(getattr(y, "codes", y) for y in results))


@pytest.mark.parametrize("scale", [0.3, 7 * 2.0**-140, 7 * 2.0**120])
@pytest.mark.parametrize("groups", [1, 64])
def test_an_output_is_divided_by_its_scale(gpu, scale, groups):
    """The sums are 0, and the biases lie at and beside the points where the rounding changes."""
    x, w = channels_last(np.zeros((2, 64, 40, 40), S8)), np.ones((384, 64 // groups, 3, 3), S8)
    ties = np.float32(scale) * np.arange(-31.5, 32, dtype=F32)
    ends = np.resize(np.float32([np.nan, np.inf, -np.inf, 0, 3e38, -3e38]), 192)
    bias = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), ends])
    options = {"out_dtype": S8, "out_scale": scale, "out_zero_point": 3, "groups": groups}
    got = gpu.call(mulacc.conv2d, x, mulacc.Quantized(w, 1.0), bias, **options)
    with np.errstate(over="ignore"):
        expected = np.clip(np.nan_to_num(np.rint(bias / np.float32(scale))) + 3, -128, 127)
    assert (np.asarray(getattr(got, "codes", got)) == expected[:, None, None]).all()


@pytest.mark.parametrize("family", ["depthwise", "narrow", "dense"])
def test_mixed_floats(backend, family):
    rng = np.random.default_rng([*family.encode()])
    is_real = backend.is_gpu and backend.info["processors"] >= 16
    for turn in range(40 if is_real else 4):
        layer = (
            common_layer(rng, family) if turn % 2 and is_real else random_layer(rng, family, 1e5)
        )
        x_shape, w_shape, how = layer
        rank, types = len(x_shape) - 2, [BF16, F32, F16][: 3 if is_real else 2]
        x_type, w_type, y_type = (types[i] for i in rng.integers(len(types), size=3))
        y_type = x_type if rng.random() < 0.5 else y_type
        x, w = in_any_layout(rng, whole(x_type, *x_shape)), whole(w_type, *w_shape)
        y_shape = operator("conv{}d", rank)(x, w, **how).shape
        y = in_any_layout(rng, whole(y_type, *y_shape))
        for name, operands, out in [
            ("conv{}d", (x, w), y),
            ("conv{}d_input", (x_shape, w, y), x.copy("K")),
            ("conv{}d_weight", (x, w_shape, y), w.copy()),
        ]:
            options = how | {"out": out, "beta": int(rng.random() < 0.2)}
            check_within_its_workspace(backend, operator(name, rank), operands, options)


@pytest.mark.parametrize("dtype", [BF16, F32])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_layer_owns_its_weights_and_can_be_updated(backend, dtype, transposed):
    make, function = (
        (mulacc.ConvTranspose2d, mulacc.conv_transpose2d)
        if transposed
        else (mulacc.Conv2d, mulacc.conv2d)
    )
    x, w, bias = (
        channels_last(whole(dtype, 2, 128, 9, 9)),
        whole(dtype, 128, 64, 3, 3),
        whole(F32, 128),
    )
    layer = backend.call(make, w, bias, stride=2, groups=2)
    for weights in (w, -w[::-1]):
        expected = function(x, weights, bias, stride=2, groups=2)
        assert_same(mulacc.to_device(layer(backend.put(x)), "cpu"), expected)
        layer.update(backend.put(-w[::-1]))


GROUPINGS = [(3, 1), (64, 1), (96, 2), (144, 2), (256, 2), (16, 16), (32, 32), (32, 8), (48, 2)]


@pytest.mark.parametrize(("channels", "groups"), GROUPINGS)
@pytest.mark.parametrize("channel", [0, -1])
def test_a_nan_reaches_only_its_windows_and_its_group(backend, channels, groups, channel):
    x, w = (
        channels_last(whole(BF16, 2, channels, 12, 12)),
        np.ones((32, channels // groups, 3, 3), BF16),
    )
    x[1, channel, 5, 6] = np.nan
    result = backend.call(mulacc.conv2d, x, w, padding=1, groups=groups)
    assert np.isnan(result).sum() == 9 * 32 // groups
    assert_same(result, mulacc.conv2d(x, w, padding=1, groups=groups))


@pytest.mark.parametrize(("channels", "groups"), GROUPINGS)
@pytest.mark.parametrize("kind", ["bf16", "tf32"])
def test_a_nan_in_a_corner_reaches_only_the_weights_that_meet_it(backend, channels, groups, kind):
    dtype, _, _, options = KINDS[kind]
    x, dy = (channels_last(whole(dtype, 3, count, 5, 13)) for count in (channels, 32))
    x[-1, 0, -1, -1] = np.nan
    shape = 32, channels // groups, 3, 3
    result = backend.call(mulacc.conv2d_weight, x, shape, dy, padding=1, groups=groups, **options)
    assert np.isnan(result).sum() == 4 * 32 // groups
