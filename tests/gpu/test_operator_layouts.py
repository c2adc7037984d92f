"""Seeded shapes, layouts and types for the operators that memory bounds, against the CPU."""

import numpy as np
import pytest

from backend import BF16, F16, F32, assert_same, lying, whole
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


def test_reductions(gpu, draws):
    for d in draws:
        x, axes = d.array(), tuple({d.axis() for _ in range(d.one(1, 2, 4))})
        gpu.check(nn.sum, x, axes, keepdims=True, out_dtype=F32)
        gpu.check(d.one(nn.max, nn.min), x, axes, keepdims=True)
        gpu.check(d.one(nn.argmax, nn.argmin), x, d.one(None, d.axis()), keepdims=True)
        axis = d.axis()
        for pair in zip(*gpu.both(nn.top_k, x, min(7, d.shape[axis]), axis), strict=True):
            assert_same(*(to_device(part, "cpu") for part in pair))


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


def test_the_first_of_two_zeros_is_the_extreme(gpu):
    x = np.float32([[-0.0, 0.0], [0.0, -0.0]]).repeat(70, 1)
    for function in (nn.max, nn.min):
        assert np.signbit(gpu.call(function, x, 1)).tolist() == [True, False]
