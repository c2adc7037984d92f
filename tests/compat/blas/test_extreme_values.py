"""Infinities, NaNs and extreme pivots harm what they do in the reference BLAS, and no more."""

import itertools

import numpy as np
import pytest

from blas_support import TYPES, call, numbers, ours, reference

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def on_both(name, *arguments, out):
    """What the reference leaves in `out`, and what we do."""
    start, results = out.copy(), []
    for library in (reference, ours):
        call(library, name, *arguments)
        results.append(out.copy())
        out[...] = start
    return results


def assert_same_harm(name, *arguments, out):
    expected, got = on_both(name, *arguments, out=out)
    what = name, [x for x in arguments if np.ndim(x) == 0]
    finite = np.isfinite(expected)
    assert (np.isfinite(got) == finite).all(), what
    if out.dtype.kind == "f":
        assert np.array_equal(got[~finite], expected[~finite], equal_nan=True), what
    got, expected = got[finite], expected[finite]
    assert (abs(got - expected) <= 1000 * np.finfo(out.dtype).eps * (1 + abs(expected))).all(), what


def dominant(letter, n):
    (a,) = numbers(letter, (n, n))
    return a / (4 * n) + np.eye(n, dtype=a.dtype)


def options(letter):
    return itertools.product("UL", "NTC" if letter in "cz" else "NT")


def sides(letter, side, n, count):
    """m, n and B. It is column-major, so NumPy sees its transpose."""
    rows, columns = (n, count) if side == "L" else (count, n)
    return rows, columns, numbers(letter, (columns, rows))[0]


def storages(a, uplo):
    """The arguments from n to lda for a triangle that is full, banded and packed."""
    n = len(a)
    kept = np.tril(np.ones((n, n), bool)) if uplo == "U" else np.triu(np.ones((n, n), bool))
    band = np.array([np.roll(a[j], n - 1 - j if uplo == "U" else -j) for j in range(n)])
    return {"tr": (n, a, n), "tb": (n, n - 1, band, n), "tp": (n, a[kept])}


@pytest.mark.parametrize("letter", TYPES)
@pytest.mark.parametrize("size", ["subnormal", "huge"])
def test_solves_with_extreme_pivots(letter, size):
    """A diagonal of powers of two times small integers, so that the solution is known."""
    limits, one = np.finfo(TYPES[letter]), TYPES[letter](1)
    pivot = limits.smallest_subnormal * 2**12 if size == "subnormal" else limits.max / 2
    pivot = 2.0 ** np.floor(np.log2(float(pivot))) * (1 + 1j if letter in "cz" else 1)
    for (n, count), side, (uplo, trans) in itertools.product(
        [(1, 4), (7, 1), (7, 4), (7, 37), (200, 9)], "LR", options(letter)
    ):
        diagonal = np.where(np.arange(n) % 3, 1, pivot).astype(one.dtype)
        rows, columns, x = sides(letter, side, n, count)
        x = (np.round(x.real * 2).clip(-3, 3) / 4).astype(one.dtype)
        applied = diagonal.conj() if trans == "C" else diagonal
        b = x * (applied if side == "L" else applied[:, None])
        a, vectors = np.diag(diagonal), b.copy()
        call(ours, letter + "trsm", side, uplo, trans, "N", rows, columns, one, a, n, b, rows)
        np.testing.assert_allclose(b, x, 0, 4 * limits.eps)
        for kind, stored in storages(a, uplo).items() if side == "L" else ():
            y = vectors[0].copy()
            call(ours, letter + kind + "sv", uplo, trans, "N", *stored, y, 1)
            np.testing.assert_allclose(y, x[0], 0, 4 * limits.eps)


@pytest.mark.parametrize("letter", TYPES)
def test_a_zero_pivot_leaves_a_zero(letter):
    a, b = (
        np.diag([1, 0, 2]).astype(TYPES[letter]),
        np.tile([1, 0, 2], (9, 1)).astype(TYPES[letter]),
    )
    call(ours, letter + "trsm", "L", "U", "N", "N", 3, 9, TYPES[letter](1), a, 3, b, 3)
    assert (b == [1, 0, 1]).all()


@pytest.mark.parametrize("letter", TYPES)
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_triangles(letter, bad):
    generator, alpha = np.random.default_rng(0), TYPES[letter](-0.5)
    for (n, count), side, (uplo, trans), diag, in_a in itertools.product(
        [(2, 4), (9, 2), (23, 41), (200, 5)], "LR", options(letter), "NU", (False, True)
    ):
        a = dominant(letter, n)
        rows, columns, b = sides(letter, side, n, count)
        i, j = generator.choice(n, 2, replace=False)
        if in_a:
            a[i, j] = bad
        else:
            b[(0, i) if side == "L" else (i, 0)] = b[(-1, j) if side == "L" else (j, -1)] = bad
        for name in ("trmm", "trsm"):
            arguments = side, uplo, trans, diag, rows, columns, alpha, a, n, b, rows
            assert_same_harm(letter + name, *arguments, out=b)
        for (kind, stored), name in itertools.product(storages(a, uplo).items(), ("mv", "sv")):
            if side == "L":
                assert_same_harm(letter + kind + name, uplo, trans, diag, *stored, b, 1, out=b)


@pytest.mark.parametrize("letter", TYPES)
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_symmetric_and_hermitian(letter, bad):
    generator, is_complex = np.random.default_rng(0), letter in "cz"
    for n, uplo, kind, where, beta in itertools.product(
        (3, 21, 70), "UL", ("sy", "he") if is_complex else ("sy",), range(4), (0, 1, 2)
    ):
        a, b, c = numbers(letter, *[(n, n)] * 3)
        if where < 3:
            (a, b, c)[where][tuple(generator.integers(n, size=2))] = bad
        alpha, beta = TYPES[letter](0.5), TYPES[letter](beta)
        first, second = (alpha.real, beta.real) if kind == "he" else (alpha, beta)
        square, out = a.copy(), c.copy()
        if kind == "he" and where == 3:  # the imaginary parts of a diagonal need not be set
            square.imag[np.diag_indices(n)] = out.imag[np.diag_indices(n)] = bad
        name = letter + kind
        for side in "LR":
            assert_same_harm(
                name + "mm", side, uplo, n, n, alpha, square, n, b, n, beta, c, n, out=c
            )
        for trans in "NC" if kind == "he" else "NT":
            assert_same_harm(name + "rk", uplo, trans, n, n, first, a, n, second, out, n, out=out)
            arguments = uplo, trans, n, n, alpha, a, n, b, n, second, out, n
            assert_same_harm(name + "r2k", *arguments, out=out)
        if kind == "he" or not is_complex:
            assert_same_harm(name + "mv", uplo, n, alpha, square, n, b, 1, beta, c, 1, out=c)
            assert_same_harm(name + "r", uplo, n, first, b, 1, out, n, out=out)
            assert_same_harm(name + "r2", uplo, n, alpha, a, 1, b, 1, out, n, out=out)


@pytest.mark.parametrize("name", ["sscal", "dscal", "cscal", "zscal", "csscal", "zdscal"])
def test_scal_gives_the_reference_in_each_part(name):
    dtype, values = TYPES[name[0]], [0.0, -0.0, 1.0, -2.0, np.inf, -np.inf, np.nan]
    pairs = [complex(*pair) for pair in itertools.product(values, repeat=2)]
    x = np.array(pairs if name[0] in "cz" else values * 7, dtype)
    for alpha, step in itertools.product(x if len(name) == 5 else x.real[::7], (1, 2)):
        expected, got = on_both(name, len(x) // step, alpha, x, step, out=x)
        np.testing.assert_array_equal(got.view(x.real.dtype), expected.view(x.real.dtype))
