"""Complex products."""

import itertools

import numpy as np
import pytest

import mulacc
from support import random


def numbers(dtype, *shapes):
    parts = random(dtype, *shapes, *shapes)
    return [re + 1j * im for re, im in zip(parts[: len(shapes)], parts[len(shapes) :], strict=True)]


def layouts(x):
    spread = np.zeros((*x.shape, 2), x.dtype)[..., 0]
    spread[...] = x
    return x.copy(), x.copy("F"), spread, x[..., ::-1].copy()[..., ::-1]


@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1, 1), (2, 90, 33), (70, 3, 500), (61, 131, 300), (5, 4, 0)]
)
def test_layouts_and_epilogue(m, n, k, dtype):
    a, b, c, bias, addend = numbers(dtype, (2, m, k), (k, n), (2, m, n), n, (m, 1))
    tolerance = np.finfo(dtype).eps * 8 * (k + 8)
    for i, (x, y, out) in enumerate(itertools.product(layouts(a), layouts(b), layouts(c))):
        alpha, beta = (1, 2 - 1j, 1j)[i % 3], (0, 0.5, 1j, 1, 1 + 1j)[i % 5]
        terms = {"bias": bias, "addend": addend} if i % 7 < 3 else {}
        flags = {"conjugate_a": i % 11 < 5, "conjugate_b": i % 13 < 6}
        out[...] = c if beta else np.nan
        mulacc.matmul(x, y, out=out, alpha=alpha, beta=beta, **terms, **flags)
        product = (a.conj() if flags["conjugate_a"] else a).astype(complex) @ (
            b.conj() if flags["conjugate_b"] else b
        )
        np.testing.assert_allclose(
            out, alpha * product + beta * c + sum(terms.values()), 0, abs(alpha) * tolerance
        )


def test_reproducible_bits():
    a, b = numbers(np.float32, (40, 700), (700, 50))
    expected = mulacc.matmul(a, b, alpha=1 + 2j, reproducible=True)
    for x, y, isa in itertools.product(layouts(a[:3]), layouts(b), ("scalar", None)):
        got = mulacc.matmul(x, y, alpha=1 + 2j, reproducible=True, context=mulacc.Context(isa=isa))
        assert got.tobytes() == expected[:3].tobytes()


def test_types():
    assert mulacc.matmul([1 + 2j, 3 + 4j], [5 + 6j, 7 + 8j], conjugate_a=True) == 70 - 8j
    (x,) = numbers(np.float32, (3, 3))
    assert mulacc.matmul(x, x.real).dtype == np.complex64
    assert mulacc.matmul(np.eye(3), x).dtype == np.complex128
    with pytest.raises(TypeError, match="out has dtype float32"):
        mulacc.matmul(x, x, out=np.empty((3, 3), np.float32))
    with pytest.raises(ValueError, match="complex"):
        mulacc.matmul(x, x, activation="relu")
    with pytest.raises(TypeError, match="real number"):
        mulacc.matmul(x.real, x.real, alpha=1j)
