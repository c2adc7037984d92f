"""Fourier, cosine and sine transforms of any length, with the interface of scipy.fft.

>>> import mulacc
>>> mulacc.fft.rfft([1, 2, 3, 4])
array([10.+0.j, -2.+2.j, -2.+0.j])

The functions share these arguments:

- `x` is changed only if it is `out`, whatever `overwrite_x` says. float32 and narrower floats are
  transformed in float32, and integers in float64. There is no long double.
- `n` or `s` gives the lengths, to which `x` is cut or padded with zeros.
- `norm` says which direction divides by the length: "backward" (the default), "forward", or
  "ortho" for its square root in both.
- `workers` limits the threads, which by default follow `mulacc.set_num_threads`.
- `plan` must be None: plans are made and cached for you.

And these options:

- `out` has the result's shape and type, and is returned. It may be exactly `x`.
- `scale` multiplies the result, at no cost. It is not 0.
- `context`, `workspace` and `stream` are as in `mulacc.matmul`.

A bad type raises TypeError, and any other bad argument ValueError.
"""

from numpy.fft import fftfreq, fftshift, ifftshift, rfftfreq

from .._base.arguments import integer
from .._base.variants import share_help
from .._ffi import abi, library
from ._cache import cache_info, clear_cache
from ._cosine import dct, dctn, dst, dstn, idct, idctn, idst, idstn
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
from ._mixed import transform
from ._scipy_backend import Backend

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
    "transform",
]


def next_fast_len(target: int, real: bool = False) -> int:
    """Return a length of at least `target` that transforms quickly, whether `real` or not."""
    if not 0 <= integer("target", target) <= 1 << abi.MAX_FFT_LOG2:
        raise ValueError(f"target is {target}; it must be 0 to 2^{abi.MAX_FFT_LOG2}")
    return int(library.fft_fast_length(integer("target", target)))


scipy_backend = Backend()

share_help(globals(), "The functions share")
