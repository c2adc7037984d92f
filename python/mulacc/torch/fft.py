"""`mulacc.fft` for tensors, with autograd. The arguments are SciPy's, and so `axis` is `dim`.

Float64 and complex128 are transformed as they are, and every other type in single precision.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from ._operators.registry import named
from ._operators.transforms import DUAL_NORMS, INVERSE_TYPES, cosine, fourier

__all__ = [
    "dct",
    "dctn",
    "dst",
    "dstn",
    "fft",
    "fft2",
    "fftn",
    "idct",
    "idctn",
    "idst",
    "idstn",
    "ifft",
    "ifft2",
    "ifftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftn",
]

Norm = Literal["backward", "ortho", "forward"] | None
Sizes = Sequence[int] | None
Transform = Callable[..., Tensor]


def _checked(x: Tensor, s: Sizes, axes: Sizes, norm: Norm) -> tuple[Tensor, list[int], str]:
    """Return `x` in a type that is transformed, the axes counted from 0, and the norm's name."""
    if norm is not None and norm not in DUAL_NORMS:
        raise ValueError(f"norm is {norm!r}; it must be 'backward', 'ortho', 'forward' or None")
    given = list(range(-x.ndim if s is None else -len(s), 0) if axes is None else axes)
    places = [axis % x.ndim for axis in given if -x.ndim <= axis < x.ndim]
    if not given or len(set(places)) != len(given):
        raise ValueError(f"axes are {given}; they must be different ones of the {x.ndim} of x")
    if s is not None and (len(s) != len(given) or any(n < 1 and n != -1 for n in s)):
        raise ValueError(f"the lengths are {s}; there must be a positive one for each of {given}")
    return x.to(torch.promote_types(x.dtype, torch.float32)), places, norm or "backward"


def _lengths(x: Tensor, s: Sizes, axes: Sequence[int]) -> list[int]:
    return [x.shape[axis] if s is None or s[i] == -1 else s[i] for i, axis in enumerate(axes)]


def _resized(x: Tensor, axes: Sequence[int], lengths: Sequence[int]) -> Tensor:
    for axis, length in zip(axes, lengths, strict=True):
        if length < x.shape[axis]:
            x = x.narrow(axis, 0, length)
        elif length > x.shape[axis]:
            x = functional.pad(x, [0, 0] * (x.ndim - 1 - axis) + [0, length - x.shape[axis]])
    return x


def _fourier(name: str, *, real: bool, inverse: bool) -> tuple[Transform, Transform, Transform]:
    def many(x: Tensor, s: Sizes = None, axes: Sizes = None, norm: Norm = None) -> Tensor:
        x, places, scaling = _checked(x, s, axes, norm)
        lengths = _lengths(x, s, places)
        length = lengths[-1]
        if real and inverse:
            length = 2 * (length - 1) if s is None or s[-1] == -1 else length
            lengths[-1] = length // 2 + 1
        return fourier(_resized(x, places, lengths), places, length, real, inverse, scaling)

    def two(x: Tensor, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm = None) -> Tensor:
        return many(x, s, axes, norm)

    def one(x: Tensor, n: int | None = None, axis: int = -1, norm: Norm = None) -> Tensor:
        return many(x, None if n is None else [n], [axis], norm)

    return named(one, name), named(two, name + "2"), named(many, name + "n")


def _cosine(name: str, *, sine: bool, inverse: bool) -> tuple[Transform, Transform]:
    def many(
        x: Tensor,
        type: int = 2,
        s: Sizes = None,
        axes: Sizes = None,
        norm: Norm = None,
        *,
        orthogonalize: bool | None = None,
    ) -> Tensor:
        x, places, scaling = _checked(x, s, axes, norm)
        if type not in INVERSE_TYPES:
            raise ValueError(f"type is {type!r}; it must be 1, 2, 3 or 4")
        form = (INVERSE_TYPES[type], DUAL_NORMS[scaling]) if inverse else (type, scaling)
        orthogonal = scaling == "ortho" if orthogonalize is None else orthogonalize
        return cosine(_resized(x, places, _lengths(x, s, places)), places, sine, *form, orthogonal)

    def one(
        x: Tensor,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = None,
        *,
        orthogonalize: bool | None = None,
    ) -> Tensor:
        return many(x, type, None if n is None else [n], [axis], norm, orthogonalize=orthogonalize)

    return named(one, name), named(many, name + "n")


fft, fft2, fftn = _fourier("mulacc.fft.fft", real=False, inverse=False)
ifft, ifft2, ifftn = _fourier("mulacc.fft.ifft", real=False, inverse=True)
rfft, rfft2, rfftn = _fourier("mulacc.fft.rfft", real=True, inverse=False)
irfft, irfft2, irfftn = _fourier("mulacc.fft.irfft", real=True, inverse=True)
dct, dctn = _cosine("mulacc.fft.dct", sine=False, inverse=False)
idct, idctn = _cosine("mulacc.fft.idct", sine=False, inverse=True)
dst, dstn = _cosine("mulacc.fft.dst", sine=True, inverse=False)
idst, idstn = _cosine("mulacc.fft.idst", sine=True, inverse=True)
