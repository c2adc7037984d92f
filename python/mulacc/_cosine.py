"""Cosine and sine transforms with the names and arguments of scipy.fft."""

from numpy.typing import ArrayLike

from . import _abi
from ._arrays import Array
from ._fft_plan import Norm, Sizes, Transform, along_many, along_one


def _how(first: int, type: int, inverse: bool, norm: Norm, orthogonalize: bool | None) -> Transform:
    if type not in (1, 2, 3, 4):
        raise ValueError(f"type is {type!r}; it must be 1, 2, 3 or 4")
    number = 5 - type if inverse and type in (2, 3) else type
    orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    return Transform("real", "real", first + int(number) - 1, inverse, orthogonal)


def dct(
    x: ArrayLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Array:
    """Return the discrete cosine transform of type 1, 2, 3 or 4."""
    how = _how(_abi.FFT_DCT1, type, False, norm, orthogonalize)
    return along_one(how, x, n, axis, norm, workers)


def dctn(
    x: ArrayLike,
    type: int = 2,
    s: Sizes = None,
    axes: Sizes = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Array:
    """As `dct`, over `axes`, by default all."""
    how = _how(_abi.FFT_DCT1, type, False, norm, orthogonalize)
    return along_many(how, x, s, axes, norm, workers)


def idct(
    x: ArrayLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Array:
    """Return the inverse of `dct` of this type."""
    how = _how(_abi.FFT_DCT1, type, True, norm, orthogonalize)
    return along_one(how, x, n, axis, norm, workers)


def idctn(
    x: ArrayLike,
    type: int = 2,
    s: Sizes = None,
    axes: Sizes = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Array:
    """As `idct`, over `axes`, by default all."""
    how = _how(_abi.FFT_DCT1, type, True, norm, orthogonalize)
    return along_many(how, x, s, axes, norm, workers)


def dst(
    x: ArrayLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Array:
    """Return the discrete sine transform of type 1, 2, 3 or 4."""
    how = _how(_abi.FFT_DST1, type, False, norm, orthogonalize)
    return along_one(how, x, n, axis, norm, workers)


def dstn(
    x: ArrayLike,
    type: int = 2,
    s: Sizes = None,
    axes: Sizes = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Array:
    """As `dst`, over `axes`, by default all."""
    how = _how(_abi.FFT_DST1, type, False, norm, orthogonalize)
    return along_many(how, x, s, axes, norm, workers)


def idst(
    x: ArrayLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Array:
    """Return the inverse of `dst` of this type."""
    how = _how(_abi.FFT_DST1, type, True, norm, orthogonalize)
    return along_one(how, x, n, axis, norm, workers)


def idstn(
    x: ArrayLike,
    type: int = 2,
    s: Sizes = None,
    axes: Sizes = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> Array:
    """As `idst`, over `axes`, by default all."""
    how = _how(_abi.FFT_DST1, type, True, norm, orthogonalize)
    return along_many(how, x, s, axes, norm, workers)
