"""Fourier transforms with the names and arguments of scipy.fft."""

from __future__ import annotations

from numpy.typing import ArrayLike

from .._arrays.inputs import Array
from .._base.arguments import Unpack, integer
from .._base.variants import variant
from .._ffi import abi
from ._call import Options, Sizes, as_sizes, one_length, run
from ._plan import Norm, Transform


def _along_axis(
    spec: Transform,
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
    return run(spec, x, s, (integer("axis", axis),), norm, workers, plan, options)


def _over_axes(
    spec: Transform,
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
    return run(spec, x, as_sizes("s", s), as_sizes("axes", axes), norm, workers, plan, options)


def _over_two_axes(
    spec: Transform,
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
    return run(spec, x, as_sizes("s", s), as_sizes("axes", axes), norm, workers, plan, options)


_FFT = Transform("complex", "complex", (abi.FFT_FORWARD,), inverse=False)
_IFFT = Transform("complex", "complex", (abi.FFT_INVERSE,), inverse=True)
_RFFT = Transform("real", "half", (abi.FFT_FORWARD,), inverse=False)
_IRFFT = Transform("half", "real", (abi.FFT_INVERSE,), inverse=True)
_HFFT = Transform("half", "real", (abi.FFT_FORWARD,), inverse=False)
_IHFFT = Transform("real", "half", (abi.FFT_INVERSE,), inverse=True)

fft = variant("fft", _along_axis, _FFT, "Return the Fourier transform along `axis`.")
ifft = variant("ifft", _along_axis, _IFFT, "Return the inverse Fourier transform along `axis`.")
rfft = variant("rfft", _along_axis, _RFFT, "Return the n // 2 + 1 distinct bins of a real `x`.")
irfft = variant("irfft", _along_axis, _IRFFT, "Undo `rfft`, by default to an even length.")
hfft = variant(
    "hfft", _along_axis, _HFFT, "Return the real spectrum of a Hermitian signal's start."
)
ihfft = variant("ihfft", _along_axis, _IHFFT, "Undo `hfft`.")

fft2 = variant("fft2", _over_two_axes, _FFT, "As `fft`, over `axes`.")
ifft2 = variant("ifft2", _over_two_axes, _IFFT, "As `ifft`, over `axes`.")
rfft2 = variant(
    "rfft2", _over_two_axes, _RFFT, "As `rfft`, over `axes`. The last is the halved one."
)
irfft2 = variant("irfft2", _over_two_axes, _IRFFT, "Undo `rfft2`.")
hfft2 = variant(
    "hfft2", _over_two_axes, _HFFT, "As `hfft`, over `axes`. The last is the halved one."
)
ihfft2 = variant("ihfft2", _over_two_axes, _IHFFT, "Undo `hfft2`.")

fftn = variant("fftn", _over_axes, _FFT, "As `fft2`, by default over all axes.")
ifftn = variant("ifftn", _over_axes, _IFFT, "As `ifft2`, by default over all axes.")
rfftn = variant("rfftn", _over_axes, _RFFT, "As `rfft2`, by default over all axes.")
irfftn = variant("irfftn", _over_axes, _IRFFT, "Undo `rfftn`.")
hfftn = variant("hfftn", _over_axes, _HFFT, "As `hfft2`, by default over all axes.")
ihfftn = variant("ihfftn", _over_axes, _IHFFT, "Undo `hfftn`.")
