"""Cosine and sine transforms with the names and arguments of scipy.fft."""

from __future__ import annotations

from numpy.typing import ArrayLike

from .._arrays.inputs import Array
from .._base.arguments import Unpack, integer
from .._base.variants import variant
from .._ffi import abi
from ._call import Options, Sizes, as_sizes, one_length, run
from ._plan import Norm, Transform

# A family is the C constant of its type 1, and whether it is the inverse.
_Family = tuple[int, bool]


def _transform_of(family: _Family, type: int, norm: Norm, orthogonalize: bool | None) -> Transform:
    if type not in (1, 2, 3, 4):
        raise ValueError(f"type is {type!r}; it must be 1, 2, 3 or 4")
    first, inverse = family
    number = 5 - type if inverse and type in (2, 3) else type
    orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    return Transform("real", "real", (first + int(number) - 1,), inverse, orthogonal)


def _along_axis(
    family: _Family,
    x: ArrayLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    **options: Unpack[Options],
) -> Array:
    spec, s = _transform_of(family, type, norm, orthogonalize), None if n is None else one_length(n)
    return run(spec, x, s, (integer("axis", axis),), norm, workers, None, options)


def _over_axes(
    family: _Family,
    x: ArrayLike,
    type: int = 2,
    s: Sizes = None,
    axes: Sizes = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    **options: Unpack[Options],
) -> Array:
    spec = _transform_of(family, type, norm, orthogonalize)
    return run(spec, x, as_sizes("s", s), as_sizes("axes", axes), norm, workers, None, options)


_DCT, _IDCT = (abi.FFT_DCT1, False), (abi.FFT_DCT1, True)
_DST, _IDST = (abi.FFT_DST1, False), (abi.FFT_DST1, True)

dct = variant(
    "dct", _along_axis, _DCT, "Return the discrete cosine transform of `type` 1, 2, 3 or 4."
)
dst = variant(
    "dst", _along_axis, _DST, "Return the discrete sine transform of `type` 1, 2, 3 or 4."
)
idct = variant("idct", _along_axis, _IDCT, "Undo the `dct` of this `type`.")
idst = variant("idst", _along_axis, _IDST, "Undo the `dst` of this `type`.")

dctn = variant("dctn", _over_axes, _DCT, "As `dct`, over `axes`, by default all.")
dstn = variant("dstn", _over_axes, _DST, "As `dst`, over `axes`, by default all.")
idctn = variant("idctn", _over_axes, _IDCT, "Undo the `dctn` of this `type`.")
idstn = variant("idstn", _over_axes, _IDST, "Undo the `dstn` of this `type`.")
