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

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from numpy.fft import fftfreq, fftshift, ifftshift, rfftfreq
from numpy.typing import ArrayLike

from .._arrays.inputs import Array, as_array
from .._base.arguments import Unpack, code_of
from .._base.variants import share_help
from .._devices.dispatch import on_any_device
from .._ffi import abi, library
from ._cache import cache_info, clear_cache
from ._call import Options, Sizes, as_sizes, run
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
from ._plan import Transform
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

_KINDS = {"forward": abi.FFT_FORWARD, "inverse": abi.FFT_INVERSE, "hartley": abi.FFT_HARTLEY}
_KINDS |= {f"dct{i + 1}": abi.FFT_DCT1 + i for i in range(4)}
_KINDS |= {f"dst{i + 1}": abi.FFT_DST1 + i for i in range(4)}


@on_any_device
def transform(
    x: ArrayLike,
    kinds: str | Sequence[str],
    axes: Sizes = None,
    *,
    orthogonalize: bool = False,
    **options: Unpack[Options],
) -> Array:
    """Return a transform with a kind for each axis, in the shape of `x` and not normalised.

    >>> transform([1, 2, 3, 4], "hartley")
    array([10., -4., -2.,  0.])

    Args:
        x: Real or complex, as the result then is.
        kinds: One for each of `axes`, or one for them all: "forward" or "inverse", which store a
            real spectrum in FFTW's halfcomplex order; or for a real `x`, "dct1" to "dct4", "dst1"
            to "dst4" or "hartley".
        axes: By default the last ones, as many as there are kinds.
        orthogonalize: As in `dct`.
        **options: Those of every transform.
    """
    names = [kinds] if isinstance(kinds, str) else kinds
    codes = tuple(code_of("a kind", name, _KINDS) for name in names)
    chosen = as_sizes("axes", range(-len(codes), 0) if axes is None else axes)
    if not codes or len(codes) not in (1, len(chosen or ())):
        raise ValueError(f"kinds is {kinds!r} and axes is {axes}; each axis needs a kind")
    array = as_array("x", x)
    side: Any = "complex" if array.dtype.kind == "c" else "real"
    how = Transform(side, side, codes, False, bool(orthogonalize))
    return run(how, array, None, chosen, None, None, None, options)


def next_fast_len(target: int, real: bool = False) -> int:
    """Return a length of at least `target` that transforms quickly, whether `real` or not."""
    if not 0 <= operator.index(target) <= 1 << abi.MAX_FFT_LOG2:
        raise ValueError(f"target is {target}; it must be 0 to 2^{abi.MAX_FFT_LOG2}")
    return int(library.fft_fast_length(operator.index(target)))


scipy_backend = Backend()

share_help(globals(), "The functions share")
