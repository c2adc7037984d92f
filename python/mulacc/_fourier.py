"""Fourier transforms with the names and arguments of scipy.fft."""

from numpy.typing import ArrayLike

from . import _abi
from ._arrays import Array
from ._fft_plan import Norm, Sizes, Transform, along_many, along_one

_FFT = Transform("complex", "complex", _abi.FFT_FORWARD, inverse=False)
_IFFT = Transform("complex", "complex", _abi.FFT_INVERSE, inverse=True)
_RFFT = Transform("real", "half", _abi.FFT_FORWARD, inverse=False)
_IRFFT = Transform("half", "real", _abi.FFT_INVERSE, inverse=True)
_HFFT = Transform("half", "real", _abi.FFT_FORWARD, inverse=False)
_IHFFT = Transform("real", "half", _abi.FFT_INVERSE, inverse=True)


def fft(
    x: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """Return the Fourier transform."""
    return along_one(_FFT, x, n, axis, norm, workers, plan)


def fft2(
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = (-2, -1),
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """As `fft`, over `axes`, by default the last two."""
    return along_many(_FFT, x, s, axes, norm, workers, plan)


def fftn(
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """As `fft`, over `axes`, by default all."""
    return along_many(_FFT, x, s, axes, norm, workers, plan)


def ifft(
    x: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """Return the inverse Fourier transform."""
    return along_one(_IFFT, x, n, axis, norm, workers, plan)


def ifft2(
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = (-2, -1),
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """As `ifft`, over `axes`, by default the last two."""
    return along_many(_IFFT, x, s, axes, norm, workers, plan)


def ifftn(
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """As `ifft`, over `axes`, by default all."""
    return along_many(_IFFT, x, s, axes, norm, workers, plan)


def rfft(
    x: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """Return the n // 2 + 1 distinct bins of the transform of real `x`."""
    return along_one(_RFFT, x, n, axis, norm, workers, plan)


def rfft2(
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = (-2, -1),
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """As `rfft`, over `axes`, by default the last two. The last is the halved one."""
    return along_many(_RFFT, x, s, axes, norm, workers, plan)


def rfftn(
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """As `rfft`, over `axes`, by default all. The last is the halved one."""
    return along_many(_RFFT, x, s, axes, norm, workers, plan)


def irfft(
    x: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """Return the real signal, by default of even length, whose `rfft` is `x`."""
    return along_one(_IRFFT, x, n, axis, norm, workers, plan)


def irfft2(
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = (-2, -1),
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """As `irfft`, over `axes`, by default the last two. The last is the halved one."""
    return along_many(_IRFFT, x, s, axes, norm, workers, plan)


def irfftn(
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """As `irfft`, over `axes`, by default all. The last is the halved one."""
    return along_many(_IRFFT, x, s, axes, norm, workers, plan)


def hfft(
    x: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """Return the real spectrum of the Hermitian signal that starts as `x`."""
    return along_one(_HFFT, x, n, axis, norm, workers, plan)


def hfft2(
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = (-2, -1),
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """As `hfft`, over `axes`, by default the last two. The last is the halved one."""
    return along_many(_HFFT, x, s, axes, norm, workers, plan)


def hfftn(
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """As `hfft`, over `axes`, by default all. The last is the halved one."""
    return along_many(_HFFT, x, s, axes, norm, workers, plan)


def ihfft(
    x: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """Return the start of the Hermitian signal whose spectrum is `x`."""
    return along_one(_IHFFT, x, n, axis, norm, workers, plan)


def ihfft2(
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = (-2, -1),
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """As `ihfft`, over `axes`, by default the last two. The last is the halved one."""
    return along_many(_IHFFT, x, s, axes, norm, workers, plan)


def ihfftn(
    x: ArrayLike,
    s: Sizes = None,
    axes: Sizes = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
) -> Array:
    """As `ihfft`, over `axes`, by default all. The last is the halved one."""
    return along_many(_IHFFT, x, s, axes, norm, workers, plan)
