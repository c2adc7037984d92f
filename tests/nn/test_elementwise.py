"""Arithmetic, activations and random numbers, against float64."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats

import mulacc
from elementwise import ACTIVATIONS, BINARY, BOUNDS, GENERAL_ACTIVATIONS, REFERENCES, UNARY
from mulacc import nn
from nn_support import CONTEXTS, FLOATS, assert_close, assert_same_bits, layouts, variations, wide
from support import random

SPECIAL = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 1e-39, -1, 1, 3e38, 88.7, -103])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", BINARY)
def test_arithmetic_is_rounded_once(name, dtype):
    for shapes in [
        ((), ()),
        (5, 5),
        ((3, 1, 70), (9, 1)),
        ((300, 301), 301),
        ((700, 3), 3),
        ((0, 4), 4),
    ]:
        a, b = random(dtype, *shapes)
        with np.errstate(over="ignore"):
            expected = REFERENCES[name](a.astype(np.float32), b.astype(np.float32)).astype(dtype)
        for x, y, context in variations(a, b):
            assert_same_bits(getattr(nn, name)(x, y, context=context), expected)


@pytest.mark.parametrize("context", CONTEXTS, ids=repr)
def test_special_values(context):
    a, b = SPECIAL[:, None], SPECIAL
    with np.errstate(all="ignore"):
        for name in BINARY:
            np.testing.assert_array_equal(
                getattr(nn, name)(a, b, context=context), REFERENCES[name](a, b)
            )


@pytest.mark.parametrize("context", CONTEXTS, ids=repr)
@pytest.mark.parametrize("name", UNARY)
def test_functions_over_all_exponents(name, context):
    x = np.concatenate(
        [np.arange(0, 2**32, 9973, np.uint64).astype(np.uint32).view(np.float32), SPECIAL]
    )
    with np.errstate(all="ignore"):
        expected = REFERENCES[name](wide(x))
    expected[expected > np.finfo(np.float32).max] = np.inf
    assert_close(getattr(nn, name)(x, context=context), expected, units=2)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_and_their_gradients(name, dtype):
    x, dy = random(dtype, (33, 50), (33, 50))
    x = (x * 3).astype(dtype)
    function, h = REFERENCES[name], 1e-6
    bounds = BOUNDS if name == "clamp" else None
    slope = (function(wide(x) + h) - function(wide(x) - h)) / (2 * h)
    if bounds:  # a difference is no guide at a corner
        slope[np.isin(wide(x), bounds)] = 0
    for a, b, context in variations(x, dy):
        assert_close(nn.activate(a, name, bounds, context=context), function(wide(x)), 1)
        assert_close(nn.activate_gradient(a, b, name, bounds, context=context), slope * wide(dy), 4)


@pytest.mark.parametrize("name", ["relu", *GENERAL_ACTIVATIONS])
def test_activation_has_the_epilogues_bits(name):
    (x,) = random(np.float32, (50, 1))
    assert_same_bits(getattr(nn, name)(x), mulacc.matmul(x, np.float32([[1]]), activation=name))
    assert np.isfinite(nn.activate_gradient(np.float32([np.inf, -np.inf, 3e38]), 1, name)).all()


def test_clamp():
    x = np.float32([-3, -1, 0, 2, 7])
    assert nn.clamp(x, -1, 2).tolist() == [-1, -1, 0, 2, 2]
    assert nn.activate_gradient(x, 5, "clamp", (-1, 2)).tolist() == [0, 0, 5, 0, 0]


def test_types_of_results():
    half = np.ones(3, np.float16)
    assert nn.add(half, 1).dtype == np.float16
    assert nn.add(half, half.astype(FLOATS[1])).dtype == np.float32
    assert nn.add([1, 2], 1).dtype == np.float32
    assert nn.exp(half, out_dtype="bf16").dtype == FLOATS[1]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_outputs_in_place_and_strided_copies(dtype):
    (x,) = random(np.float32, (70, 3, 91))
    for source in layouts(x):
        for out in layouts(np.zeros(x.shape, dtype)):
            assert nn.copy(source, out=out) is out
            assert np.array_equal(out, x.astype(dtype))
            assert np.array_equal(nn.multiply(out, 2, out=out), x.astype(dtype) * 2)


@pytest.mark.parametrize("context", CONTEXTS, ids=repr)
@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # Random123's known answers for philox4x32 with 10 rounds
        ("00000000 " * 4, "00000000 " * 2, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_matches_the_published_vectors(counter, key, expected, context):
    counter, key = (int("".join(text.split()[::-1]), 16) for text in (counter, key))
    for before in (0, 1, 37, 1000):
        generator = nn.Philox(key, counter >> 64, (counter - before) % 2**64)
        words = generator.bits(4 * before + 4, context=context)[-4:]
        assert " ".join(f"{word:08x}" for word in words) == expected
        assert generator.offset == (counter + 1) % 2**64


@pytest.mark.parametrize("method", ["bits", "uniform", "normal"])
def test_random_numbers_ignore_threads_layout_and_cpu(method):
    def draw(**options):
        return getattr(nn.Philox(7, 1, 2**32 - 99), method)(
            size=(5, 131, 111), reproducible=True, **options
        )

    expected = draw()
    for out, context in variations(np.zeros_like(expected)):
        assert np.array_equal(draw(out=out, context=context), expected)


def test_distributions():
    generator, n = nn.Philox(3), 400000
    assert scipy.stats.kstest(generator.uniform(-2, 3, n), "uniform", (-2, 5)).pvalue > 1e-3
    normal = generator.normal(1, 2, n)
    assert scipy.stats.kstest(normal, "norm", (1, 2)).pvalue > 1e-3
    assert abs(np.corrcoef(normal[::2], normal[1::2])[0, 1]) < 0.01
    for dtype in FLOATS:
        x = wide(generator.uniform(100, 101, n, out_dtype=dtype))
        assert 100 <= x.min() < x.max() < 101


@pytest.mark.parametrize("p", [0, 0.25, 1])
def test_dropout(p):
    generator, x = nn.Philox(5), np.full((300, 500), 3, np.float32)
    saved = copy.copy(generator)
    y = generator.dropout(x, p)
    assert abs(np.mean(y == 0) - p) < 0.005
    assert np.allclose(y[y != 0] * (1 - p), 3)
    assert np.array_equal(saved.dropout(np.asfortranarray(x), p), y)
    assert (p != 0.25) == np.array_equal(generator.dropout(x, p), y)


def test_threads_that_share_a_generator_get_different_numbers():
    shared, alone = nn.Philox(1), nn.Philox(1)
    with ThreadPoolExecutor(4) as pool:
        firsts = list(pool.map(lambda _: shared.bits(100_000)[0], range(200)))
    assert sorted(firsts) == sorted(alone.bits(100_000)[0] for _ in range(200))
    with pytest.raises(ValueError, match="out"):
        shared.bits(8, out=np.empty(7, np.uint32))
    assert shared == alone
