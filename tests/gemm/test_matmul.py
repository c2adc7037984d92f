"""matmul follows NumPy's rules for shapes and types, and applies each part of the epilogue."""

import itertools
import math

import numpy as np
import pytest

import mulacc
from support import ACTIVATIONS, assert_product, random

SHAPES = [
    ((1, 1), (1, 1)),
    ((5, 7), (7, 3)),
    ((67, 130), (130, 99)),
    ((7,), (7,)),
    ((7,), (7, 3)),
    ((5, 7), (7,)),
    ((7,), (2, 4, 7, 3)),
    ((2, 4, 5, 7), (7,)),
    ((4, 5, 7), (7, 3)),
    ((5, 7), (4, 7, 3)),
    ((2, 1, 5, 7), (4, 7, 3)),
    ((2, 1, 2, 1, 2, 2, 3, 4), (2, 2, 2, 1, 2, 4, 2)),
    ((2, 1, 1, 1, 1, 1, 1, 3, 1, 5, 7), (3, 1, 7, 3)),
    ((7,), (1, 2, 1, 1, 1, 1, 1, 1, 7, 3)),
    ((0, 7), (7, 3)),
    ((5, 7), (7, 0)),
    ((5, 0), (0, 3)),
    ((0,), (0,)),
    ((0, 5, 7), (1, 7, 3)),
]


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_shapes(shapes, dtype):
    a, b = random(dtype, *shapes)
    got = mulacc.matmul(a, b)
    assert type(got) is type(a @ b)
    assert got.dtype == dtype
    assert_product(got, a, b)

    out = np.full(got.shape, np.nan, dtype)
    assert mulacc.matmul(a, b, out=out) is out
    assert_product(out, a, b)


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize("name", ["bias", "c", "addend"])
def test_terms_broadcast_against_the_result(shapes, name):
    a, b = random(np.float32, *shapes)
    shape = (a @ b).shape
    trailing = [shape[i:] for i in range(len(shape) + 1)]
    with_a_one = [(*shape[:i], 1, *shape[i + 1 :]) for i in range(len(shape))]
    for term in random(np.float32, *trailing, *with_a_one):
        options = {name: term, "activation": "relu"}
        assert_product(mulacc.matmul(a, b, **options), a, b, **options)


def test_accepts_the_shapes_that_numpy_accepts():
    shapes = [s for rank in range(4) for s in itertools.product((1, 2), repeat=rank)]
    for a, b in itertools.product(random(np.float64, *shapes), repeat=2):
        try:
            np.matmul(a, b)
        except ValueError:
            with pytest.raises(ValueError, match=r"^[ab] "):
                mulacc.matmul(a, b)
        else:
            assert_product(mulacc.matmul(a, b), a, b)


def test_out_may_have_a_larger_batch():
    a, b = random(np.float32, (1, 5, 7), (7, 3))
    out = mulacc.matmul(a, b, out=np.full((2, 4, 5, 3), np.nan, np.float32))
    assert_product(out, np.broadcast_to(a, (2, 4, 5, 7)), b)


@pytest.mark.parametrize("types", list(itertools.product("fd", repeat=3)), ids="".join)
def test_mixed_types_compute_in_the_widest(types):
    a, b = random(np.float64, (9, 300), (300, 5))
    a, b, out_type = a.astype(types[0]), b.astype(types[1]), types[2]
    assert mulacc.matmul(a, b).dtype == (a @ b).dtype

    widest = np.result_type(*types)
    expected = mulacc.matmul(a.astype(widest), b.astype(widest)).astype(out_type)
    for options in ({"out_dtype": out_type}, {"out": np.empty((9, 5), out_type)}):
        got = mulacc.matmul(a, b, **options)
        assert got.dtype == out_type
        assert np.array_equal(got, expected)
        assert_product(got, a, b)


def test_lists_are_floats():
    got = mulacc.matmul([[1, 2], [3, 4]], (0.5, True), bias=[1, 2])
    assert got.dtype == np.float64
    assert got.tolist() == [3.5, 7.5]
    assert mulacc.matmul([2**70], [2]) == 2.0**71
    rows = list(np.ones((2, 2), np.float32))
    assert mulacc.matmul(rows, rows).dtype == np.float32


@pytest.mark.parametrize(
    "bias", [2, 2.5, [1, 2, 3], np.arange(3), np.arange(3.0), np.ones(3, np.float16)], ids=repr
)
def test_bias_is_cast(bias):
    a, b = random(np.float32, (5, 7), (7, 3))
    got = mulacc.matmul(a, b, bias=bias)
    assert got.dtype == np.float32
    assert_product(got, a, b, bias=bias)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("reproducible", [False, True])
def test_whole_epilogue(activation, reproducible, dtype):
    a, b, c, bias, addend = random(dtype, (19, 9), (9, 37), (19, 37), 37, (19, 1))
    options = {"alpha": 0.5, "beta": -2, "c": c, "bias": bias, "addend": addend}
    got = mulacc.matmul(a, b, activation=activation, reproducible=reproducible, **options)
    assert_product(got, a, b, activation=activation, **options)


@pytest.mark.parametrize("bounds", [(-1, 2), (0, math.inf), (-math.inf, np.float32(0.5))])
def test_clamp(bounds, dtype):
    x = np.arange(-3, 4, dtype=dtype)
    got = mulacc.matmul(x[:, None], np.ones(1, dtype), activation="clamp", clamp=bounds)
    assert np.array_equal(got, np.clip(x, *bounds))


@pytest.mark.parametrize("name", ["c", "addend"])
def test_residual_in_place(name, dtype):
    a, b, before = random(dtype, (19, 9), (9, 37), (19, 37))
    out = before.copy()
    mulacc.matmul(a, b, out=out, activation="relu", **{name: out})
    assert_product(out, a, b, activation="relu", **{name: before})


def test_zero_beta_erases():
    out = np.array([np.nan, np.inf])
    assert mulacc.matmul([[1, 2], [3, 4]], [1, 1], out=out).tolist() == [3, 7]
    assert mulacc.matmul([[1, 2], [3, 4]], [1, 1], c=np.nan, beta=0).tolist() == [3, 7]


def test_zero_alpha_or_k_leaves_the_scaled_out():
    assert mulacc.matmul([[np.nan]], [np.nan], alpha=0, beta=2, out=np.array([3.0])) == 6
    assert mulacc.matmul([[]], [], beta=2, out=np.array([3.0])) == 6


def test_reproducible_rows_do_not_depend_on_batch_layout_or_isa(dtype):
    a, b = random(dtype, (64, 1000), (1000, 50))
    row = mulacc.matmul(a[0], b, reproducible=True, context=mulacc.Context(isa="scalar"))
    assert_product(row, a[0], b)
    for m, weights in itertools.product((1, 2, 7, 64), (b, np.asfortranarray(b), mulacc.pack(b))):
        assert mulacc.matmul(a[:m], weights, reproducible=True)[0].tobytes() == row.tobytes()


def test_large_results_start_on_a_cache_line(dtype):
    results = [mulacc.matmul(*random(dtype, (100, 2), (2, n))) for n in range(100, 120)]
    assert {x.ctypes.data % 64 for x in results} == {0}
    assert all(x.flags.carray for x in results)


def test_the_comparison_fails_on_nan_and_on_a_small_error():
    a, b = random(np.float32, (5, 7), (7, 3))
    for error in (np.nan, 1e-4):
        got = a @ b
        got[4, 2] += error
        with pytest.raises(AssertionError, match="1 wrong"):
            assert_product(got, a, b)


def test_strassen_is_opt_in_and_keeps_its_error_and_its_bits_on_threads():
    rng = np.random.default_rng(5)
    a, b = (rng.uniform(-1, 1, shape).astype(np.float32) for shape in [(2049, 2051), (2051, 2053)])
    assert mulacc.query(mulacc.matmul, a, b, strassen=True)["method"] == "Strassen"
    for other in (
        {},
        {"strassen": True, "reproducible": True},
        {"strassen": True, "activation": "relu"},
    ):
        assert mulacc.query(mulacc.matmul, a, b, **other)["method"] != "Strassen"
    assert mulacc.query(mulacc.matmul, a[:99], b, strassen=True)["method"] != "Strassen"
    one, three = (
        mulacc.matmul(a, b, strassen=True, context=mulacc.Context(threads=n)) for n in (1, 3)
    )
    np.testing.assert_array_equal(one, three)
    exact = a.astype(np.float64) @ b
    usual = np.abs(mulacc.matmul(a, b) - exact).max()
    assert usual < np.abs(one - exact).max() < 8 * usual
