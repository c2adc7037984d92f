"""The thread count changes no bit of a BLAS routine."""

import ctypes
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from support import ROOT
from sweep import sweep

CORE = Path(os.environ.get("MULACC_LIBRARY", ROOT / "build/release/src/libmulacc.so"))
blas = ctypes.CDLL(str(CORE.parent / "compat/blas/libmulacc_blas.so"))
TYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}


def routine(name, *arguments, context):
    """Calls a Fortran routine on copies of its arguments, and returns those."""
    copies = [
        x.encode() if isinstance(x, str) else np.array(x, np.int32 if type(x) is int else None)
        for x in arguments
    ]
    blas.mulacc_blas_set_num_threads(context["threads"])
    try:
        blas[name + "_"](*(x if isinstance(x, bytes) else x.ctypes for x in copies))
    finally:
        blas.mulacc_blas_set_num_threads(0)
    return [x for x in copies if not isinstance(x, bytes)]


class Operands:
    """A type, and arguments of it as the routines take them."""

    def __init__(self, draw):
        self.draw, self.letter = draw, draw.choice("sdcz")
        self.dtype, self.is_complex = TYPES[self.letter], self.letter in "cz"
        self.real = np.finfo(self.dtype).dtype.type
        self.uplo, self.side, self.diag = draw.choice("UL"), draw.choice("LR"), draw.choice("NU")

    def factor(self):
        return self.dtype(self.draw.one(1, -1, 0.7, 0.3 - 2j if self.is_complex else 3))

    def beta(self):
        return self.draw.one(self.factor(), self.dtype(0))

    def vector(self, n):
        step = self.draw.one(1, 1, 1, 2, -1)
        return self.draw.array(self.dtype, n * abs(step)).ravel(), step

    def matrix(self, rows, columns, trans="N"):
        rows, columns = (rows, columns) if trans == "N" else (columns, rows)
        pitch = rows + self.draw.one(0, 3)
        return self.draw.array(self.dtype, pitch * columns).ravel(), pitch

    def triangle(self, n):
        """A solution with it stays in range."""
        a, pitch = self.matrix(n, n)
        a = (a.view(self.real) / n).view(self.dtype)
        a[:: pitch + 1] += 1
        return a, pitch

    def call(self, name, *arguments):
        return partial(routine, self.letter + name, *arguments)


def level_1(draw):
    o, n = Operands(draw), draw.size(10_000, 100_000)
    x, y, result = o.vector(n), o.vector(n), o.dtype(0)
    both = {"c": "sc", "z": "dz"}.get(o.letter, o.letter)
    rot = {"c": "csrot", "z": "zdrot"}.get(o.letter, o.letter + "rot")
    return draw.one(
        o.call("axpy", n, o.factor(), *x, *y),
        o.call("scal", n, o.factor(), *x),
        o.call(draw.one("dotusub", "dotcsub") if o.is_complex else "dotsub", n, *x, *y, result),
        partial(routine, both + draw.one("nrm2sub", "asumsub"), n, *x, result),
        partial(routine, f"i{o.letter}amaxsub", n, *x, 0),
        partial(routine, rot, n, *x, *y, o.real(0.6), o.real(0.8)),
    )


def level_2(draw):
    o, trans, (m, n) = Operands(draw), draw.choice("NTC"), draw.sizes(2, draw.size(30_000, 10**5))
    name = draw.one("gemv", "gemv", "ger", "mv", "r", "r2", "tr")
    if name == "gemv":
        x, y = (o.vector(size) for size in ((n, m) if trans == "N" else (m, n)))
        return o.call(name, trans, m, n, o.factor(), *o.matrix(m, n), *x, o.beta(), *y)
    if name == "ger":
        name += draw.choice("uc") if o.is_complex else ""
        return o.call(name, m, n, o.factor(), *o.vector(m), *o.vector(n), *o.matrix(m, n))
    n, packed = draw.size(200, 500), draw.chance(0.3)
    a, x, y = o.triangle(n)[: 1 if packed else 2], o.vector(n), o.vector(n)
    if name == "tr":
        name = ("tp" if packed else "tr") + draw.one("mv", "sv")
        return o.call(name, o.uplo, trans, o.diag, n, *a, *x)
    arguments = {
        "mv": (o.factor(), *a, *x, o.beta(), *y),
        "r": (o.real(0.7), *x, *a),
        "r2": (o.factor(), *x, *y, *a),
    }[name]
    return o.call(("sy", "sp", "he", "hp")[2 * o.is_complex + packed] + name, o.uplo, n, *arguments)


def level_3(draw):
    o, trans = Operands(draw), draw.choice("NTC")
    name = draw.one("gemm", "gemm", "mm", "rk", "r2k", "trmm", "trsm")
    kind = draw.one("sy", "he") if o.is_complex else "sy"
    n, work = draw.size(2, 300), draw.size(2 * 10**5, 10**7)
    if name == "gemm":
        other, m = draw.choice("NTC"), draw.size(2, 300)
        k = max(1, min(work // (m * n), 10**5 // max(m, n)))
        factors = *o.matrix(m, k, trans), *o.matrix(k, n, other)
        return o.call(name, trans, other, m, n, k, o.factor(), *factors, o.beta(), *o.matrix(m, n))
    k = max(1, min(work // n**2, 10**5 // n))
    if name in ("rk", "r2k"):
        trans = draw.one("N", "C" if kind == "he" else "T")
        factors = o.matrix(n, k, trans) + (o.matrix(n, k, trans) if name == "r2k" else ())
        return o.call(
            kind + name, o.uplo, trans, n, k, o.factor(), *factors, o.beta(), *o.matrix(n, n)
        )
    shape = (n, k) if o.side == "L" else (k, n)
    rest = *shape, o.factor(), *o.triangle(n), *o.matrix(*shape)
    if name == "mm":
        return o.call(kind + name, o.side, o.uplo, *rest, o.beta(), *o.matrix(*shape))
    return o.call(name, o.side, o.uplo, trans, o.diag, *rest)


@pytest.mark.parametrize(("kind", "calls"), [(level_1, 20), (level_2, 30), (level_3, 60)])
def test_random_calls(kind, calls):
    sweep(kind, calls, context=dict)
