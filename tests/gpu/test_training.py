"""Batch norm, cross-entropy, gradients, random numbers and pooling, over seeded layouts."""

import copy
import math
from functools import partial

import numpy as np
import pytest

import mulacc
from backend import BF16, F16, F32, F64, assert_same, lying, normal
from mulacc import nn, to_device
from operators import CASES, ONLY_ON_THE_CPU, PUBLIC, assert_agree, parts
from support import ACTIVATIONS

ROUNDING = {F32: 2**-24, BF16: 2**-8, F16: 2**-11}


def fetched(result):
    return [np.asarray(to_device(part, "cpu")) for part in parts(result)]


def assert_close(got, expected, relative, absolute):
    """Within these errors before it was rounded to its type."""
    tiny = 2**-24 if got.dtype == F16 else 0
    np.testing.assert_allclose(
        got.astype(F64), expected.astype(F64), relative + ROUNDING[got.dtype], absolute + tiny
    )


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


class Draw:
    """Most operands of one draw share a type and a layout, as those of the fast kernels must."""

    def __init__(self, seed, most):
        self.generator, self.most = np.random.default_rng(seed), most
        self.dtype, self.way = self.any_type(), self.any_way()

    def one(self, *choices):
        return choices[self.generator.integers(len(choices))]

    def any_type(self):
        return self.one(F32, BF16, F16)

    def any_way(self):
        return self.one(*["rows", "last"] * 4, "padded", "columns", "unaligned", "scattered")

    def shape(self, rank):
        elements = self.most ** self.one(0.5, 0.8, 1, 1)
        sizes = [round(elements**share) for share in self.generator.dirichlet([1.5] * rank)]
        return [n - n % self.one(1, 4, 8, 8) if n > 8 else n for n in sizes]

    def laid_out(self, x):
        way = self.way if self.generator.random() < 0.9 else self.any_way()
        return channels_last(x) if way == "last" else lying(x, way)

    def floats(self, shape, spread=1, mean=0):
        x = self.generator.standard_normal(shape, F32) * spread + mean
        dtype = self.dtype if self.generator.random() < 0.9 else self.any_type()
        return self.laid_out(x.astype(dtype))

    def vector(self, size):
        return self.generator.uniform(0.5, 2, 2 * size).astype(self.one(F32, self.dtype))[::2]


@pytest.fixture(params=range(6))
def draws(request, backend):
    if not backend.is_gpu:
        pytest.skip("tests/nn has the CPU's")
    is_fast = backend.info["processors"] >= 16
    most, count = (1_000_000, 8) if is_fast else (2000, 3)
    return [Draw([request.param, i, is_fast], most) for i in range(count)]


def test_every_name_in_nn_runs_on_a_gpu(gpu):
    names = [name for name in PUBLIC if name.startswith("nn.") and name != "nn.Philox"]
    assert {name.split(".")[1] for name in names} == set(nn.__all__)
    for name in sorted({*names} - {*ONLY_ON_THE_CPU}):
        case = CASES[name]
        expected = parts(case())
        options = {"out": gpu.put(np.zeros_like(expected[0]))} if name == "nn.scatter" else {}
        got = parts(case(*map(gpu.put, case.operands), context=gpu.context, **options))
        assert all(part.device == gpu.device for part in got), name
        assert_agree(tuple(fetched(got)), expected)


def test_what_only_the_cpu_has_is_refused_by_name(gpu):
    x, labels, image = (
        gpu.put(np.zeros(*how)) for how in [((2, 3), F32), (2, int), ((1, 1, 2, 2), F32)]
    )
    calls = {
        f"no {name[3:]},": partial(CASES[name], *map(gpu.put, CASES[name].operands))
        for name in ONLY_ON_THE_CPU
    }
    calls |= {
        "no scatter_add,": partial(nn.scatter_add, x, labels, out=x),
        "no adamw,": partial(nn.adamw, [x], [x], [x], [x], labels),
        "with log_sum_exp": partial(nn.attention, *[image] * 3, return_log_sum_exp=True),
        "attention in f64": partial(nn.attention, *[gpu.put(np.zeros(image.shape))] * 3),
        "with class_weights": partial(nn.cross_entropy, x, labels, weight=x[0]),
        "with ignore_index": partial(nn.cross_entropy, x, labels, ignore_index=0),
        "with label_smoothing": partial(nn.cross_entropy, x, labels, label_smoothing=0.1),
        "with dloss": partial(nn.cross_entropy, x, labels, dloss=x[0, 0, ...]),
    }
    for message, call in calls.items():
        with pytest.raises(NotImplementedError, match=message):
            call(context=gpu.context)


# ---- Batch norm ----


def batch_norm_in_f64(x, dy, weight, bias, eps, mean=None, variance=None):
    """The output, the batch's mean and variance, and the three gradients."""
    axes, training = (0, *range(2, x.ndim)), mean is None
    x, dy = x.astype(F64), dy.astype(F64)
    if training:
        mean, variance = x.mean(axes), x.var(axes)
    weight, bias, center, spread = (
        np.expand_dims(v.astype(F64), axes) for v in (weight, bias, mean, variance)
    )
    scale = 1 / np.sqrt(spread + eps)
    z = (x - center) * scale
    dx = dy - training * (dy.mean(axes, keepdims=True) + z * (dy * z).mean(axes, keepdims=True))
    return z * weight + bias, mean, variance, dx * scale * weight, (dy * z).sum(axes), dy.sum(axes)


def check_batch_norm(backend, d, shape, **options):
    channels, count = shape[1], math.prod(shape) // shape[1]
    offset = d.one(0, 3, 50)
    x, dy = d.floats(shape, 2, offset), d.floats(shape)
    weight, bias, mean, variance = (d.vector(channels) for _ in range(4))
    for training in (True, False):
        fixed = {} if training else {"mean": mean, "variance": variance}
        y, center, spread, *gradients = batch_norm_in_f64(x, dy, weight, bias, 0.01, **fixed)
        running = [backend.put(v) for v in (mean, variance)]
        out = d.one(x, d.floats(shape))
        got = backend.call(
            nn.batch_norm, x, *running, weight, bias, training, 0.25, 0.01, out=out, **options
        )
        assert_close(got, y, 1e-6, 3e-6)
        for now, before, batch in zip(
            running, (mean, variance), (center, spread * (count / (count - 1))), strict=True
        ):
            moved = 0.75 * before.astype(F64) + 0.25 * batch if training else before
            assert_close(*fetched(now), moved, 1e-6, 1e-6)
        there = [backend.put(v) for v in (x, dy, weight)]
        got = nn.batch_norm_gradient(
            *there,
            0.01,
            **{name: backend.put(v) for name, v in fixed.items()},
            out=d.one(None, *there[:2]),
            context=backend.context,
            **options,
        )
        of_sums = 3e-6 * math.sqrt(count) * (1 if training else 3 + offset)
        for ours, right, error in zip(
            fetched(got), gradients, (2e-5, of_sums, of_sums), strict=True
        ):
            assert_close(ours, right, 2e-6, error)


def test_batch_norm(backend, draws):
    for d in draws:
        shape = d.shape(d.one(2, 3, 4, 4, 5))
        shape[0] += 1
        check_batch_norm(backend, d, shape, reproducible=d.one(False, False, False, True))


@pytest.mark.parametrize(
    ("shape", "way"),
    [((8, 2, 400, 400), "rows"), ((4, 8, 400, 400), "last"), ((9, 200, 32, 32), "rows")],
)
def test_batch_norm_in_many_parts(large_gpu, shape, way):
    d = Draw(shape, 0)
    d.way = way
    check_batch_norm(large_gpu, d, shape)


@pytest.mark.parametrize("layout", [np.copy, channels_last])
@pytest.mark.parametrize("positions", [36, 30000])
def test_an_extreme_channel_is_right_and_changes_no_other(gpu, layout, positions):
    plain, dy = normal(F32, 2, 8, positions), normal(F32, 2, 8, positions)[::-1].copy()
    x, ones = plain.copy(), np.ones(8, F32)
    x[:, 0] *= 5e37
    x[:, 1] *= 1e-35
    x[:, 2] += 1e6
    x[0, 3, 0] = 1e5
    x[1, 4, 7] = np.nan

    def run(x):
        y = gpu.call(nn.batch_norm, layout(x), None, None, training=True, eps=0)
        return y, *fetched(gpu.call(nn.batch_norm_gradient, layout(x), layout(dy), eps=0))

    y, _, _, dx, dweight, dbias = batch_norm_in_f64(x, dy, ones, 0 * ones, 0)
    got, spread = run(x), x.astype(F64).std((0, 2))[:, None]
    np.testing.assert_allclose(got[0], y, 3e-6, 3e-6)
    np.testing.assert_allclose(got[1] * spread, dx * spread, 3e-6, 2e-5)
    np.testing.assert_allclose(got[2:], [dweight, dbias], 3e-6, 5e-6 * math.sqrt(positions))
    for ours, usual in zip(got, run(plain), strict=True):
        assert_same(*(v[5:] if v.ndim == 1 else v[:, 5:] for v in (ours, usual)))


def test_fixed_statistics_keep_a_bad_element_to_itself(gpu):
    x, dy, ones = normal(F32, 3, 4, 8), normal(F32, 3, 4, 8) + 1, np.ones(4, F32)
    x[0, 0, 0], x[0, 1, 0] = np.nan, np.inf
    assert np.isfinite(gpu.call(nn.batch_norm, x, ones, ones)).sum() == x.size - 2
    got = gpu.call(nn.batch_norm_gradient, x, dy, eps=0, mean=ones, variance=4 * ones)
    dx, dweight, dbias = fetched(got)
    assert_same(dx, dy / 2)
    assert np.isfinite(dweight).tolist() == [False, False, True, True]
    np.testing.assert_allclose(dbias, dy.sum((0, 2)), 1e-6)


def test_an_empty_batch_has_gradients_of_zero(gpu):
    x = np.zeros((0, 5, 3), F32)
    assert gpu.call(nn.batch_norm, x, None, None, training=True).shape == x.shape
    for vector in fetched(gpu.call(nn.batch_norm_gradient, x, x))[1:]:
        assert_same(vector, np.zeros(5, F32))


def test_fold_batch_norm(backend, draws):
    for d in draws:
        w = d.floats(d.shape(d.one(2, 4)))[:, : d.one(0, None, None, None)]
        vectors = [d.vector(len(w)) for _ in range(5)]
        layer_bias, mean, variance, weight, bias = (v.astype(F64) for v in vectors)
        gain = weight / np.sqrt(variance + 1e-5)
        folded, shift = fetched(backend.call(nn.fold_batch_norm, w, *vectors))
        assert_close(folded, (w.astype(F64).T * gain).T, 3e-7, 0)
        assert_close(shift, (layer_bias - mean) * gain + bias, 0, 1e-6)


# ---- Cross-entropy ----


def check_cross_entropy(backend, d, shape, axis):
    x = d.floats(shape, 3, d.one(0, 100))
    rows = [n for i, n in enumerate(shape) if i != axis]
    labels = d.generator.integers(0, shape[axis], rows).astype(d.one(np.int32, np.int64))
    labels.flat[0], labels.flat[-1] = 0, shape[axis] - 1
    chosen = np.moveaxis(labels[..., None] == np.arange(shape[axis]), -1, axis)
    scores = x.astype(F64) - x.astype(F64).max(axis, keepdims=True)
    total = np.exp(scores).sum(axis, keepdims=True)
    loss = ((np.log(total) - scores) * chosen).sum(axis)
    got = backend.call(nn.cross_entropy, x, labels, axis, reduction="none")
    assert_close(got, loss, 5e-6, 1e-12)
    there = backend.put(x)
    got = nn.cross_entropy(
        there,
        backend.put(labels),
        axis,
        gradient=True,
        gradient_scale=labels.size * 64,
        out=d.one(None, there, backend.put(d.floats(shape))),
        context=backend.context,
    )
    mean, dx = fetched(got)
    assert_close(mean, loss.mean(), 5e-6, 1e-12)
    assert_close(dx, 64 * (np.exp(scores) / total - chosen), 6e-6, 1e-12)


def test_cross_entropy(backend, draws):
    for d in draws:
        shape = d.shape(d.one(2, 2, 3, 4))
        check_cross_entropy(backend, d, shape, d.one(1, 1, len(shape) - 1, 0))


@pytest.mark.parametrize("shape", [(3, 50257), (2, 262144), (70, 32000), (300, 1001)])
@pytest.mark.parametrize("dtype", [F32, BF16])
def test_cross_entropy_over_a_vocabulary(large_gpu, shape, dtype):
    d = Draw(shape, 0)
    d.way, d.dtype = "rows", dtype
    check_cross_entropy(large_gpu, d, shape, 1)


@pytest.mark.parametrize("classes", [3, 4099])
def test_cross_entropy_of_special_rows(gpu, classes):
    x = np.zeros((8, classes), F32)
    x[0, 1], x[1, 0], x[2, 1], x[3], x[4, 2] = 30, -np.inf, -np.inf, -np.inf, np.nan
    x[5, 2], x[6, 1], x[7, :2] = np.inf, np.inf, (-3e38, 3e38)
    labels = np.ones(8, np.int32)
    results = gpu.both(nn.cross_entropy, x, labels, reduction="none", gradient=True)
    for got, expected in zip(*map(fetched, results), strict=True):
        np.testing.assert_allclose(got, expected, 1e-5)


def test_a_bad_label_is_a_fault(gpu):
    x = normal(F32, 2, 5)
    for label in (-1, 5, 2**40):
        with pytest.raises(IndexError):
            gpu.call(nn.cross_entropy, x, np.array([0, label]), reduction="none")
    with pytest.raises(IndexError):
        gpu.call(nn.cross_entropy, x[:, :0], np.array([0, 0]))
    with pytest.raises(TypeError, match="int32 or int64"):
        gpu.call(nn.cross_entropy, x, np.uint8([0, 1]))


def test_reproducible_results_depend_on_neither_layout_nor_neighbours(gpu):
    x, labels = normal(F32, 5, 12, 3000), np.arange(60).reshape(5, 12)
    for function, operands, options in [
        (nn.batch_norm, lambda x: (x, None, None), {"training": True}),
        (nn.batch_norm_gradient, lambda x: (x, x[::-1]), {}),
        (nn.cross_entropy, lambda x: (x, labels[:, : x.shape[1]]), {"reduction": "none"}),
        (nn.avg_pool, lambda x: (x, 50), {}),
    ]:
        whole, part = (
            fetched(gpu.call(function, *operands(given), reproducible=True, **options))[0]
            for given in (x, channels_last(x)[:, :3])
        )
        assert_same(whole[:, :3], part)


# ---- Gradients and pooling ----


@pytest.mark.parametrize("activation", [*ACTIVATIONS, "clamp"])
def test_activations_gradients(gpu, activation):
    x = np.float32([*np.linspace(-12, 12, 4001), 0, -1, 2, 1e30, -1e30, np.inf, -np.inf, np.nan])
    dy, clamp = normal(F32, 3, len(x)), (-1, 2) if activation == "clamp" else None
    got, expected = gpu.both(nn.activate_gradient, x, dy, activation, clamp)
    np.testing.assert_allclose(got, expected, 3e-6, 1.5e-6)
    np.testing.assert_allclose(got[:, 500:1500], expected[:, 500:1500], 3e-5)


def windows_for(d, shape, may_dilate):
    windows = []
    for size in shape[2:]:
        window = min(size, d.one(1, 2, 2, 3, 3, 3, 5, 9 if len(shape) > 3 else 70))
        dilation = d.one(1, 1, 1, 3) if may_dilate and 3 * window <= size else 1
        padding = d.one(0, window // 2), d.one(0, window // 2, window - 1)
        windows.append((window, d.one(1, 2, 2, 3, window, window + 2), padding, dilation))
    return list(zip(*windows, strict=True))[: 3 + may_dilate]


def test_max_pooling_and_its_gradient(backend, draws):
    for d in draws:
        shape = d.shape(d.one(3, 4, 4, 5))
        x, windows, rounds_up = d.floats(shape, 2), windows_for(d, shape, True), d.one(False, True)
        x[...] = np.where(x > 5, np.nan, np.where(x < -1, -np.inf, np.rint(x.astype(F32))))
        got, expected = map(fetched, backend.both(nn.max_pool, x, *windows, rounds_up, True))
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
        backend.check(nn.max_pool, x, *windows, rounds_up, out=d.floats(got[0].shape))
        dy, indices = d.floats(got[0].shape, 3), d.laid_out(got[1].astype(d.one("i4", "i4", "i8")))
        dy[...] = np.rint(dy.astype(F32))
        backend.check(nn.max_pool_gradient, shape, dy, indices, *windows, out=d.floats(shape))


@pytest.mark.parametrize("layout", [np.copy, channels_last])
@pytest.mark.parametrize(
    ("shape", "window", "stride"),
    [((9, 5, 20, 20), 13, 1), ((1, 12, 19, 23, 30), 5, 1), ((2, 3, 30000), 300, 3)],
)
def test_the_gradient_of_maxima_that_overlap_many_times(gpu, layout, shape, window, stride):
    windows = window, stride, window // 2
    _, indices = nn.max_pool(normal(F32, *shape), *windows, return_indices=True)
    dy = normal(F32, *indices.shape) + 1
    dy[:, 0] *= 1e-40
    dy[:, 1] *= 1e30
    dy[0, 2].flat[[0, 1, 150, 250, -1]] = np.inf, -np.inf, np.nan, 1e30, -np.inf
    out = layout(np.ones(shape, F32))
    got = gpu.call(nn.max_pool_gradient, shape, layout(dy), layout(indices), *windows, out=out)
    expected, bound = (nn.max_pool_gradient(shape, y, indices, *windows) for y in (dy, abs(dy)))
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~is_finite], expected[~is_finite])
    assert (abs(got[is_finite] - expected[is_finite]) <= 2e-6 * bound[is_finite]).all()


def test_average_pooling_and_its_gradient(backend, draws):
    for d in draws:
        shape = d.shape(d.one(3, 4, 4, 5))
        x, windows, padded = d.floats(shape), windows_for(d, shape, False), d.one(False, True)
        arguments = *windows, d.one(False, True), padded
        got = backend.call(nn.avg_pool, x, *arguments)
        assert_close(got, nn.avg_pool(x, *arguments, out_dtype=F32), 1e-6, 1e-6)
        whole = [*shape[:2], *[1] * (x.ndim - 2)]
        for size, given in ((got.shape, windows), (whole, (None, None, 0))):
            arguments = shape, d.floats(size), *given, padded
            dx = backend.call(nn.avg_pool_gradient, *arguments, out=d.floats(shape))
            assert_close(dx, nn.avg_pool_gradient(*arguments, out_dtype=F32), 1e-6, 1e-6)


def test_pooling_of_codes(backend, draws):
    for d in draws:
        shape, dtype = d.shape(d.one(3, 4, 4, 5)), d.one(np.int8, np.uint8)
        codes = d.laid_out(d.generator.integers(0, 256, shape).astype(dtype))
        x, windows = mulacc.Quantized(codes, 0.25, dtype(7)), windows_for(d, shape, False)
        for function, arguments in [
            (nn.max_pool, windows),
            (nn.avg_pool, windows),
            (nn.global_avg_pool, ()),
        ]:
            assert_same(*(q.codes for q in backend.both(function, x, *arguments)))
        np.testing.assert_allclose(*backend.both(nn.avg_pool, x, *windows, out_dtype=F32), 1e-6)
        results = backend.both(
            nn.max_pool, d.floats(shape), *windows, out_dtype=dtype, out_scale=2**-6
        )
        assert_same(*(q.codes for q in results))


def test_an_average_neither_overflows_nor_drifts(gpu):
    x = np.full((2, 8, 600, 200), 3e38, F32)
    x[1] = 0.1
    for window in (3, (599, 199)):
        got = gpu.call(nn.avg_pool, x, window)
        np.testing.assert_allclose(got, np.broadcast_to(x[..., :1, :1], got.shape), 1e-6)


# ---- Random numbers ----


def test_random_numbers_have_the_cpus_bits(backend, draws):
    for d in draws:
        shape = d.shape(d.one(2, 3, 4))
        state = [int(x) for x in d.generator.integers(0, 2**64, 3, np.uint64)]
        state[2] = d.one(state[2], 2**32 - 5, 2**64 - 5)
        ours, right = nn.Philox(*state), nn.Philox(*state)
        x = d.floats(shape)
        for method, arguments, out in [
            ("bits", (shape,), d.laid_out(np.zeros(shape, np.uint32))),
            ("uniform", (-0.3, 2.1, shape), d.floats(shape)),
            ("normal", (0.7, 1.3, shape), d.floats(shape)),
            ("dropout", (x, d.one(0, 0.1, 0.5, 1)), d.one(x, d.floats(shape))),
        ]:
            got = backend.call(getattr(ours, method), *arguments, out=out, reproducible=True)
            expected = getattr(right, method)(*arguments, out_dtype=out.dtype, reproducible=True)
            assert got.tobytes() == expected.tobytes()
            assert ours == right


def test_normal_numbers_have_the_cpus_bits_far_into_the_tails(large_gpu):
    got = nn.Philox(5).normal(size=2**24 + 3, device=large_gpu.device).numpy()
    assert got.tobytes() == nn.Philox(5).normal(size=got.shape, reproducible=True).tobytes()


def test_where_random_numbers_are_made(gpu):
    for options in ({"device": gpu.device, "stream": gpu.stream()}, {"context": gpu.context}):
        got = nn.Philox(3).uniform(size=(2, 3), out_dtype="bf16", **options)
        assert_same(got.numpy(), nn.Philox(3).uniform(size=(2, 3), out_dtype="bf16"))
    assert nn.Philox(3).bits((), device=gpu.device).numpy() == nn.Philox(3).bits((), device="cpu")
    with pytest.raises(ValueError, match="device and out"):
        nn.Philox().normal(size=(2, 3), device=gpu.device, out=got)
    with pytest.raises(TypeError, match="float64"):
        nn.Philox().normal(size=2, device=gpu.device, out_dtype="f64")


@pytest.mark.parametrize("record", [mulacc.bind, mulacc.capture])
def test_a_recorded_mask_would_repeat_and_is_refused(gpu, record):
    generator = nn.Philox(1)
    before = copy.copy(generator)
    with pytest.raises(TypeError, match="Philox cannot be bound"):
        record(generator.dropout, gpu.put(normal(F32, 8)))
    with pytest.raises(TypeError, match="Philox cannot be bound"):
        record(lambda: generator.normal(size=8, device=gpu.device))
    assert generator == before


@pytest.mark.parametrize("record", [mulacc.bind, mulacc.capture])
def test_a_recorded_step_moves_the_running_statistics_at_each_run(gpu, record):
    def step(x, labels, mean, variance):
        y = nn.batch_norm(x, mean, variance, training=True)
        loss, dy = nn.cross_entropy(y, labels, gradient=True)
        return loss, *nn.batch_norm_gradient(x, nn.activate_gradient(y, dy, "silu"))

    given = normal(F32, 70000, 4), np.arange(70000) % 4, np.zeros(4, F32), np.ones(4, F32)
    there = [gpu.put(x) for x in given]
    recorded = record(step, *there)
    for shift in (1, 2):
        there[0][...] = x = given[0] * shift + shift
        assert_agree(tuple(fetched(recorded())), step(x, *given[1:]))
        assert_agree(tuple(fetched(tuple(there[2:]))), given[2:])
