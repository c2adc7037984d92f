"""Fourier transforms with the names and arguments of scipy.fft."""

from __future__ import annotations

import operator

from numpy.typing import ArrayLike

from .._arrays.inputs import Array
from .._base.arguments import Unpack
from .._base.variants import variant
from .._ffi import abi
from ._call import Options, Sizes, as_sizes, one_length, run
from ._plan import Norm, Transform


def _one(
    how: Transform,
    x: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Array:
    s = None if n is None else one_length(n)
    return run(how, x, s, (operator.index(axis),), norm, workers, plan, options)


def _many(
    how: Transform,
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Array:
    return run(how, x, as_sizes("s", s), as_sizes("axes", axes), norm, workers, plan, options)


def _two(
    how: Transform,
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = (-2, -1),
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Array:
    return run(how, x, as_sizes("s", s), as_sizes("axes", axes), norm, workers, plan, options)


_FFT = Transform("complex", "complex", (abi.FFT_FORWARD,), inverse=False)
_IFFT = Transform("complex", "complex", (abi.FFT_INVERSE,), inverse=True)
_RFFT = Transform("real", "half", (abi.FFT_FORWARD,), inverse=False)
_IRFFT = Transform("half", "real", (abi.FFT_INVERSE,), inverse=True)
_HFFT = Transform("half", "real", (abi.FFT_FORWARD,), inverse=False)
_IHFFT = Transform("real", "half", (abi.FFT_INVERSE,), inverse=True)

fft = variant("fft", _one, _FFT, "Return the Fourier transform along `axis`.")
ifft = variant("ifft", _one, _IFFT, "Return the inverse Fourier transform along `axis`.")
rfft = variant("rfft", _one, _RFFT, "Return the n // 2 + 1 distinct bins of a real `x`.")
irfft = variant("irfft", _one, _IRFFT, "Undo `rfft`, by default to an even length.")
hfft = variant("hfft", _one, _HFFT, "Return the real spectrum of a Hermitian signal's start.")
ihfft = variant("ihfft", _one, _IHFFT, "Undo `hfft`.")

fft2 = variant("fft2", _two, _FFT, "As `fft`, over `axes`.")
ifft2 = variant("ifft2", _two, _IFFT, "As `ifft`, over `axes`.")
rfft2 = variant("rfft2", _two, _RFFT, "As `rfft`, over `axes`. The last is the halved one.")
irfft2 = variant("irfft2", _two, _IRFFT, "Undo `rfft2`.")
hfft2 = variant("hfft2", _two, _HFFT, "As `hfft`, over `axes`. The last is the halved one.")
ihfft2 = variant("ihfft2", _two, _IHFFT, "Undo `hfft2`.")

fftn = variant("fftn", _many, _FFT, "As `fft2`, by default over all axes.")
ifftn = variant("ifftn", _many, _IFFT, "As `ifft2`, by default over all axes.")
rfftn = variant("rfftn", _many, _RFFT, "As `rfft2`, by default over all axes.")
irfftn = variant("irfftn", _many, _IRFFT, "Undo `rfftn`.")
hfftn = variant("hfftn", _many, _HFFT, "As `hfft2`, by default over all axes.")
ihfftn = variant("ihfftn", _many, _IHFFT, "Undo `hfftn`.")
