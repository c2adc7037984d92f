"""Fourier, cosine and sine transforms of any length, with the interface of scipy.fft.

>>> import mulacc
>>> mulacc.fft.rfft([1, 2, 3, 4])
array([10.+0.j, -2.+2.j, -2.+0.j])

The functions share these arguments:

- `x` is never changed, whatever `overwrite_x` says. float32 and narrower floats are transformed in
  float32, and integers in float64. There is no long double.
- `n` or `s` gives the lengths, to which `x` is cut or padded with zeros.
- `norm` says which direction divides by the length: "backward" (the default), "forward", or
  "ortho" for its square root in both.
- `workers` limits the threads, which by default follow `mulacc.set_num_threads`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.fft import fftfreq, fftshift, ifftshift, rfftfreq

from . import _abi, _cosine, _fourier, _library
from ._cosine import dct, dctn, dst, dstn, idct, idctn, idst, idstn
from ._fft_plan import cache_info, clear_cache
from ._fourier import (
    fft,
    fft2,
    fftn,
    hfft,
    hfft2,
    hfftn,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    ihfft2,
    ihfftn,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

__all__ = [
    "cache_info",
    "clear_cache",
    "dct",
    "dctn",
    "dst",
    "dstn",
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "idct",
    "idctn",
    "idst",
    "idstn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "next_fast_len",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
    "scipy_backend",
]


def next_fast_len(target: int, real: bool = False) -> int:
    """Return a length of at least `target` that transforms quickly, whether `real` or not."""
    if not 0 <= operator.index(target) <= 1 << _abi.MAX_FFT_LOG2:
        raise ValueError(f"target is {target}; it must be 0 to 2^{_abi.MAX_FFT_LOG2}")
    return int(_library.fft_fast_length(operator.index(target)))


class _Backend:
    """For `scipy.fft.set_backend`. It hands back the calls that mulacc cannot serve."""

    __ua_domain__ = "numpy.scipy.fft"

    @staticmethod
    def __ua_function__(
        method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> object:
        ours = getattr(_fourier, method.__name__, None) or getattr(_cosine, method.__name__, None)
        x = np.asanyarray(args[0] if args else kwargs.get("x"))
        if ours is None or x.dtype.char in "gGO" or x.ndim > _abi.MAX_RANK:
            return NotImplemented
        return ours(*args, **kwargs)


scipy_backend = _Backend()
