"""Our BLAS and the reference one, as Fortran libraries."""

import ctypes
import platform

import numpy as np

from support import ROOT, random

FOLDER = ROOT / "build/release/src/compat/blas"
REFERENCE = f"/usr/lib/{platform.machine()}-linux-gnu/blas/libblas.so.3"
ours, reference = ctypes.CDLL(str(FOLDER / "libmulacc_blas.so")), ctypes.CDLL(REFERENCE)
TYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}


def call(library, name, *arguments, result=None):
    """Calls a Fortran routine. Arrays are passed as they lie, and NumPy's scalars by address."""
    function = library[name + "_"]
    function.restype = result
    held = [
        x.encode() if isinstance(x, str) else np.asarray(np.int32(x) if type(x) is int else x)
        for x in arguments
    ]
    return function(*(x if isinstance(x, bytes) else x.ctypes for x in held))


def numbers(letter, *shapes):
    parts = random(float, *shapes, *shapes)
    values = [
        re + 1j * im if letter in "cz" else re
        for re, im in zip(parts[: len(shapes)], parts[len(shapes) :], strict=True)
    ]
    return [x.astype(TYPES[letter]) for x in values]
