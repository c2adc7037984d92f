"""Fourier, cosine and sine transforms of whole axes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ... import fft
from .registry import Arguments, Derivative, Gradients, define

# The norm with which the inverse transform is scaled as this one is.
DUAL_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
# The type of the cosine or sine transform that undoes each.
INVERSE_TYPES = {1: 1, 2: 3, 3: 2, 4: 4}


def _fourier_result(g: Arguments) -> Tensor:
    shape = list(g.x.shape)
    if g.real:
        shape[g.axes[-1]] = g.length if g.inverse else g.length // 2 + 1
    is_real = g.real and g.inverse
    return g.x.new_empty(shape, dtype=g.x.dtype.to_real() if is_real else g.x.dtype.to_complex())


def _compute_fourier(g: Arguments, y: Tensor) -> None:
    sizes = [*(g.x.shape[axis] for axis in g.axes[:-1]), g.length]
    transform = ((fft.fftn, fft.ifftn), (fft.rfftn, fft.irfftn))[g.real][g.inverse]
    transform(g.x, sizes, g.axes, g.norm, out=y)


def _along(axis: int, x: Tensor, factors: Tensor) -> Tensor:
    return x * factors.to(x.dtype.to_real()).view(-1, *[1] * (x.ndim - 1 - axis))


def _fourier_derivative(g: Arguments, dy: Tensor) -> Gradients:
    def adjoint(x: Tensor) -> Tensor:
        return fourier(x, g.axes, g.length, g.real, not g.inverse, DUAL_NORMS[g.norm])

    if not g.real:
        dx = adjoint(dy)
        return {"x": dx if g.x.dtype.is_complex else dx.real}
    # Each bin of a half spectrum stands for two, but those that are their own mirror images.
    bins = torch.arange(g.length // 2 + 1, device=dy.device)
    counts = 1 + ((bins > 0) & (2 * bins < g.length))
    if g.inverse:
        dx = _along(g.axes[-1], adjoint(dy), counts)
        return {"x": dx if g.x.dtype.is_complex else dx.real}
    return {"x": adjoint(_along(g.axes[-1], dy, 1 / counts))}


fourier = define(
    "fourier(Tensor x, int[] axes, SymInt length, bool real, bool inverse, str norm) -> Tensor",
    _fourier_result,
    _compute_fourier,
    Derivative(_fourier_derivative),
)

# By (sine, type): the ends of the input that `orthogonalize` multiplies by the root of 2, and the
# ends of the output that it divides by that.
_SCALED_ENDS: dict[tuple[bool, int], tuple[Sequence[int], Sequence[int]]] = {
    (False, 1): ((0, -1), (0, -1)),
    (False, 2): ((), (0,)),
    (False, 3): ((0,), ()),
    (True, 2): ((), (-1,)),
    (True, 3): ((-1,), ()),
}


def _scale_ends(x: Tensor, axes: Sequence[int], ends: Sequence[int], factor: float) -> Tensor:
    for axis in axes if ends else ():
        factors = x.new_ones(x.shape[axis], dtype=x.dtype.to_real())
        for end in ends:
            factors[end] = factor
        x = _along(axis, x, factors)
    return x


def _cosine_derivative(g: Arguments, dy: Tensor) -> Gradients:
    """An orthogonalised transform's adjoint is that of the inverse type, with the same norm."""
    inputs, outputs = _SCALED_ENDS.get((g.sine, g.type), ((), ())) if not g.orthogonal else ((), ())
    dy = _scale_ends(dy, g.axes, outputs, math.sqrt(2))
    dx = cosine(dy, g.axes, g.sine, INVERSE_TYPES[g.type], g.norm, True)
    return {"x": _scale_ends(dx, g.axes, inputs, math.sqrt(0.5))}


cosine = define(
    "cosine(Tensor x, int[] axes, bool sine, int type, str norm, bool orthogonal) -> Tensor",
    lambda g: g.x.new_empty(g.x.shape),
    lambda g, y: (fft.dstn if g.sine else fft.dctn)(
        g.x, g.type, None, g.axes, g.norm, orthogonalize=g.orthogonal, out=y
    ),
    Derivative(_cosine_derivative),
)
