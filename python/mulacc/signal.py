"""Convolution, FIR filters, short-time transforms and polynomials, with SciPy's conventions.

>>> import mulacc
>>> mulacc.signal.convolve([1, 2, 3], [1, 1])
array([1, 3, 5, 3])

Floats are computed in float32 if every operand is float32 or narrower, and otherwise in float64.
A `FIR` has the precision of its stream.
"""

from ._convolve import choose_conv_method, convolve, correlate, fftconvolve, oaconvolve
from ._filters import FIR, lfilter, polyval
from ._stft import istft, stft

__all__ = [
    "FIR",
    "choose_conv_method",
    "convolve",
    "correlate",
    "fftconvolve",
    "istft",
    "lfilter",
    "oaconvolve",
    "polyval",
    "stft",
]
