"""Seeded shapes, layouts and types for the operators that memory bounds, against the CPU."""

import numpy as np
import pytest

import mulacc
from backend import BF16, F16, F32, F64, assert_same, lying, normal, whole
from mulacc import nn, to_device


class Draw:
    def __init__(self, seed, most):
        self.generator = generator = np.random.default_rng(seed)
        self.shape = []
        for _ in range(generator.integers(2, 5)):
            size = int(np.exp(generator.uniform(0, np.log(most + 1))))
            self.shape.append(size - size % 4 if size > 4 and generator.random() < 0.6 else size)
            most //= self.shape[-1]
        generator.shuffle(self.shape)

    def one(self, *choices):
        return choices[self.generator.integers(len(choices))]

    def array(self, shape=None):
        """Whole numbers with many ties, so that sums are exact and the first of equals matters."""
        x = self.generator.integers(-9, 10, shape or self.shape).astype(self.one(F32, BF16, F16))
        if self.generator.random() < 0.3:
            order = self.generator.permutation(x.ndim)
            return x.transpose(order).copy().transpose(np.argsort(order))
        return lying(x, self.one("rows", "rows", "padded", "columns", "unaligned", "scattered"))

    def broadcasting(self):
        return self.array([self.one(1, size) for size in self.shape])

    def axis(self):
        return int(self.generator.integers(len(self.shape)))


@pytest.fixture(params=range(8))
def draws(request, gpu):
    is_fast = gpu.info["processors"] >= 16
    return [
        Draw([request.param, i], 600_000 if is_fast else 2000) for i in range(8 if is_fast else 1)
    ]


def test_element_by_element(gpu, draws):
    for d in draws:
        gpu.check(nn.subtract, d.array(), d.one(d.array, d.broadcasting)(), out=d.array())
        gpu.check(nn.multiply, d.broadcasting(), d.array())
        gpu.check(nn.relu, d.array(), out=d.array())


def test_transposed_inputs(gpu):
    for rows, columns in [(68, 200), (67, 200), (16, 20)]:
        x, y = whole(BF16, 2, columns, rows, limit=99).swapaxes(1, 2), whole(F32, rows, columns)
        for other in (y, y[:1], y[:, :1], lying(y, "columns")):
            gpu.check(nn.subtract, other, x, out=np.zeros(x.shape, F16))


def test_reductions(gpu, draws):
    for d in draws:
        x, axes = d.array(), tuple({d.axis() for _ in range(d.one(1, 2, 4))})
        gpu.check(nn.sum, x, axes, keepdims=True, out_dtype=F32)
        gpu.check(d.one(nn.max, nn.min), x, axes, keepdims=True)
        gpu.check(d.one(nn.argmax, nn.argmin), x, d.one(None, d.axis()), keepdims=True)
        axis = d.axis()
        check_top_k(gpu, x, min(7, d.shape[axis]), axis)


def check_top_k(gpu, x, k, axis=-1, largest=True):
    got, expected = (
        [to_device(part, "cpu") for part in pair]
        for pair in gpu.both(nn.top_k, x, k, axis, largest)
    )
    assert_same(got[1], expected[1])
    assert_same(got[0], expected[0])
    assert_same(*(np.signbit(pair[0][pair[0] == 0]) for pair in (got, expected)))


def test_top_k_for_any_k(gpu, draws):
    for d in draws:
        axis = int(np.argmax(d.shape)) if d.one(0, 1) else d.axis()
        x = d.one(d.array(), normal(d.one(F32, BF16, F16), *d.shape))
        x.flat[d.generator.integers(x.size, size=8)] = [np.nan, np.inf, -np.inf, -0.0] * 2
        for _ in range(3):
            k = int(d.shape[axis] ** min(d.generator.uniform(0, 1.1), 1))
            check_top_k(gpu, x, k, axis, d.one(True, False))


@pytest.mark.parametrize(
    "shape", [(1, 128256), (3, 40001), (1, 2**20 + 1), (100, 4100), (9, 70000)]
)
@pytest.mark.parametrize("k", [1, 50, 256, 300, 2048, 3300, 2**17])
def test_top_k_of_long_rows(large_gpu, shape, k):
    k, rising = min(k, shape[1]), np.arange(np.prod(shape), dtype=F32).reshape(shape)
    masked = np.where(rising % 5003 == 7, normal(F32, *shape), F32.type(-np.inf))
    for x in (normal(BF16, *shape), rising, masked):
        check_top_k(large_gpu, x, k)
    check_top_k(large_gpu, np.where(masked > 0, masked, np.nan), k, largest=False)


@pytest.mark.parametrize("shape", [(5000, 1001), (3, 70001), (9000, 516), (70001, 4), (3, 70000)])
def test_reductions_of_ragged_rows_and_of_columns(large_gpu, shape):
    for x in (whole(BF16, *shape, limit=250), lying(whole(F32, *shape, limit=99), "unaligned")):
        for axis in (0, 1):
            large_gpu.check(nn.sum, x, axis, out_dtype=F32)
            for function in (nn.min, nn.argmax):
                large_gpu.check(function, x, axis)


@pytest.mark.parametrize("shape", [(70001, 3), (3, 9000, 16), (300000, 16)])
def test_reductions_of_many_short_segments(large_gpu, shape):
    x = lying(whole(F16, *shape, limit=50), "padded")
    large_gpu.check(nn.sum, x, (-1, -2), keepdims=True, out_dtype=F32)
    large_gpu.check(nn.argmax, x, (-1, -2), keepdims=True)


@pytest.mark.parametrize(
    ("count", "width"), [(40, 256), (700, 512), (60, 1), (3000, 8), (9000, 3), (3000, 4096)]
)
def test_the_last_of_equal_indices_wins(gpu, count, width):
    indices = np.random.default_rng(count).integers(-count, count, count)
    x = whole(F16, count, width if gpu.info["processors"] >= 16 else 1, limit=999)
    for entries in (count, 3 * count):
        gpu.check(nn.scatter, x, indices, out=np.zeros((entries, x.shape[1]), F16))
    gpu.check(nn.scatter, x.T, indices, 1, out=np.zeros(x.shape[::-1], F32))


def test_softmax_and_norms(gpu, draws):
    for d in draws:
        x, weight, bias = d.array(), d.broadcasting(), d.broadcasting()
        for function, operands, error in [
            (nn.softmax, [], 0),
            (nn.log_softmax, [], 0),
            (nn.layer_norm, [weight, bias], 2e-5),
            (nn.rms_norm, [weight], 0),
        ]:
            results = gpu.both(function, x, *operands, axis=d.axis(), out_dtype=F32)
            np.testing.assert_allclose(*results, 4e-6, error)


def near(got, expected):
    error = {BF16: 2**-7, F16: 2**-10}.get(got.dtype, 4e-6)
    np.testing.assert_allclose(got.astype(F32), expected.astype(F32), error, 2e-5)


def check_add_norm(gpu, function, x, residual, *affine, **options):
    """Both results have the bits of the two calls on the same device."""
    x, residual, *affine = map(gpu.put, (x, residual, *affine))
    total = nn.add(x, residual)
    expected = getattr(nn, function.__name__.removeprefix("add_"))(total, *affine, **options), total
    for got, right in zip(function(x, residual, *affine, **options), expected, strict=True):
        assert_same(got.numpy(), right.numpy())


def test_add_and_norm(gpu, draws):
    for d in draws:
        x = d.array() / 7
        residual = d.one(d.array, d.array, d.broadcasting)().astype(d.one(x.dtype, x.dtype, F32))
        options = {"axis": d.one(-1, d.axis()), "reproducible": d.one(False, False, True)}
        function = d.one(nn.add_layer_norm, nn.add_rms_norm)
        check_add_norm(gpu, function, x, residual, d.broadcasting(), d.broadcasting(), **options)


def test_add_and_norm_in_place(gpu):
    x, residual = normal(BF16, 5, 4096), normal(BF16, 6, 4096)[1:]
    expected = [part.numpy() for part in nn.add_rms_norm(gpu.put(x), gpu.put(residual))]
    near(expected[0], nn.add_rms_norm(x, residual)[0])
    for step in (1, -1):
        both = gpu.put(x), gpu.put(residual)
        out, total = both[::step]
        got = nn.add_rms_norm(*both, out=out, sum_out=total)
        assert got[0] is out
        assert got[1] is total
        assert_same(np.stack([out.numpy(), total.numpy()]), np.stack(expected))


@pytest.mark.parametrize(
    "shape",
    [
        (50001, 3),
        (9000, 24),
        (700, 333),
        (9000, 256),
        (3, 20000),
        (2, 128256),
        (1, 900001),
        (40, 9000),
    ],
)
@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_groups_of_every_length_both_ways(large_gpu, shape, dtype):
    x, weight = normal(dtype, *shape) + dtype.type(3), normal(dtype, shape[1])
    masked = np.where(np.arange(shape[1]) < shape[1] * 0.6, dtype.type(-np.inf), x)
    for way in ("rows", "columns", "unaligned"):
        near(*large_gpu.both(nn.softmax, lying(masked, way)))
        near(*large_gpu.both(nn.log_softmax, lying(x, way)))
        near(*large_gpu.both(nn.layer_norm, lying(x, way), weight, weight))
        check_add_norm(large_gpu, nn.add_rms_norm, lying(x, way), x[::-1], weight)


@pytest.mark.parametrize("shape", [(230001, 20), (4401, 1001), (2200, 8192)])
def test_groups_too_many_for_registers(large_gpu, shape):
    size = shape[0] * shape[1]
    flat = np.resize(normal(F16, 99991), size + 1)
    for x in (flat[:size].reshape(shape), flat[1:].reshape(shape)):
        rows = np.r_[: shape[0] : 97, -3:0]
        got = nn.layer_norm(large_gpu.put(x), large_gpu.put(x[0])).numpy()
        near(got[rows], nn.layer_norm(x[rows], x[0]))
    check_add_norm(large_gpu, nn.add_rms_norm, x.copy(), x[1].copy())


def test_reproducible_groups_ignore_layouts_and_other_rows(gpu):
    for length in (5, 1000, 40000):
        x = normal(F32, 9, length)
        for function in (nn.softmax, nn.layer_norm):
            expected = gpu.call(function, x[:1], reproducible=True)
            for way in ("rows", "columns", "scattered"):
                assert_same(gpu.call(function, lying(x, way), reproducible=True)[:1], expected)


def test_rope(gpu, draws):
    for d in draws:
        batch, heads, tokens = [1, *d.shape][-3:]
        batch, heads, tokens = min(batch, 3), min(heads, 9), min(tokens, 40)
        pairs = d.one(0, 1, 4, 8, 13, 64)
        shape = [batch, heads, tokens, max(2 * pairs + d.one(0, 0, 3, 8), 1)]
        dtype, pairing = d.one(F32, BF16, F16, F64), d.one("halves", "adjacent")
        x, out = (d.array(shape).astype(dtype) for _ in range(2))
        angles = d.generator.uniform(0, 7, (tokens + 2, pairs))
        tables = [f(angles).astype(d.one(dtype, F32)) for f in (np.cos, np.sin)]
        places = d.generator.integers(tokens + 2, size=(batch, tokens))
        for positions in (None, places, places[0].astype(np.int32), places[:, :1]):
            gpu.check(nn.rope, x, *tables, positions, pairing=pairing, out=d.one(None, x, out))
        if dtype != F64:
            gpu.check(nn.rope, d.array(shape), *tables, pairing=pairing, out=d.array(shape))


def test_a_captured_rope_rereads_and_checks_its_positions(gpu):
    x, cos, sin = normal(BF16, 1, 4, 1, 128), normal(F32, 6, 64), -normal(F32, 7, 64)[1:]
    position = gpu.put(np.int32([0]))
    step = mulacc.capture(nn.rope, *map(gpu.put, (x, cos, sin)), position)
    for value in (5, 2):
        position[...] = value
        assert_same(step().numpy(), nn.rope(x, cos, sin, value))
    for value in (6, -1):
        position[...] = value
        with pytest.raises(IndexError):
            step().numpy()


def test_gather_and_scatter(gpu, draws):
    for d in draws:
        axis = d.axis()
        entries = d.shape[axis]
        indices = d.generator.integers(-entries, entries, d.one(1, entries, 2 * entries + 1))
        gpu.check(nn.gather, d.array(), indices, axis)
        rows = d.array([*d.shape[:axis], len(indices), *d.shape[axis + 1 :]])
        gpu.check(nn.scatter, rows, indices, axis, out=d.array())


def test_a_long_vector_with_a_ragged_end(large_gpu):
    x = whole(BF16, 2**21 + 3, limit=5)
    large_gpu.check(nn.add, x, x[:1], out=x.astype(F32))
    for length in (2**21, len(x)):
        large_gpu.check(nn.sum, x[:length], keepdims=True, out_dtype=F32)
        large_gpu.check(nn.argmin, x[:length], keepdims=True)


@pytest.mark.parametrize("shape", [(600, 4104), (70, 40000), (40000, 72)])
def test_enough_16_bit_rows_to_fill_a_gpu(large_gpu, shape):
    x, weight = whole(F16, *shape, limit=200), whole(F32, shape[1])
    for function in (nn.sum, nn.max):
        large_gpu.check(function, x, 1, out_dtype=F32)
    large_gpu.check(nn.argmin, x, 1)
    large_gpu.check(nn.copy, x.T, out=np.zeros(shape[::-1], BF16))
    assert_same(*(to_device(pair[1], "cpu") for pair in large_gpu.both(nn.top_k, x, 3)))
    x /= 32
    for function in (nn.softmax, nn.log_softmax):
        np.testing.assert_allclose(*large_gpu.both(function, x, out_dtype=F32), 4e-6)
    results = large_gpu.both(nn.layer_norm, x, weight, x[0], out_dtype=F32)
    np.testing.assert_allclose(*results, 4e-6, 1e-5)


@pytest.mark.parametrize("function", [nn.gelu, nn.silu, nn.sigmoid])
def test_activations_keep_their_tails(gpu, function):
    x = np.linspace(-12, 12, 4001, dtype=F32)
    np.testing.assert_allclose(*gpu.both(function, x), 2e-5)
    np.testing.assert_allclose(*gpu.both(function, x[1500:]), 1.5e-6)


@pytest.mark.parametrize("function", [nn.gelu, nn.silu])
@pytest.mark.parametrize("dtype", [BF16, F16], ids=str)
def test_activations_of_every_16_bit_number(gpu, function, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    got, exact = gpu.call(function, x).astype(F32), function(x, out_dtype=F32)
    half_place, least = (2**-8, 2**-133) if dtype == BF16 else (2**-11, 2**-24)
    np.testing.assert_allclose(got, exact, 1.15 * half_place, 0.6 * least)


def test_the_first_of_two_zeros_is_the_extreme(gpu):
    x = np.float32([[-0.0, 0.0], [0.0, -0.0]]).repeat(70, 1)
    for function in (nn.max, nn.min):
        assert np.signbit(gpu.call(function, x, 1)).tolist() == [True, False]
