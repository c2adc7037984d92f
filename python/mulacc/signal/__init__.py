"""Convolution, FIR filters, short-time transforms and polynomials, with SciPy's conventions.

>>> import mulacc
>>> mulacc.signal.convolve([1, 2, 3], [1, 1])
array([1, 3, 5, 3])

Floats are computed in float32 if every operand is float32 or narrower, and otherwise in float64.
A `FIR` has the precision of its stream.

The operators share these options:

- `out` has the result's shape and type, and is returned. It may not overlap an input.
- `context`, `workspace` and `stream` are as in `mulacc.matmul`. A GPU has the convolutions and the
  short-time transforms, whose frequencies and times stay on the host.

A bad type raises TypeError, and any other bad argument ValueError.
"""

from .._base.variants import share_help
from ._convolve import choose_conv_method, convolve, correlate, fftconvolve, oaconvolve
from ._filters import FIR, lfilter
from ._polynomial import polyval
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

share_help(globals(), "The operators share")
