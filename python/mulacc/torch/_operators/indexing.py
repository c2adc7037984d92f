"""Gathering, its gradient, and the greatest elements."""

from collections.abc import Callable

import torch
from torch import Tensor

from ... import nn
from .registry import Arguments, Derivative, Gradients, define, store


def _gathered(g: Arguments) -> Tensor:
    g.x.size(g.axis)  # It names an axis that is out of range.
    axis = g.axis % g.x.ndim
    return g.x.new_empty((*g.x.shape[:axis], *g.indices.shape, *g.x.shape[axis + 1 :]))


_scatter_add: Callable[..., Tensor] = define(
    "scatter_add(Tensor x, Tensor indices, int axis, SymInt[] shape) -> Tensor",
    lambda g: g.x.new_empty(g.shape),
    lambda g, y: nn.scatter_add(g.x, g.indices, g.axis, out=y.zero_()),
    Derivative(lambda g, dy: {"x": _gather(dy, g.indices, g.axis)}, keeps=["indices"]),
)
_gather: Callable[..., Tensor] = define(
    "gather(Tensor x, Tensor indices, int axis) -> Tensor",
    _gathered,
    lambda g, y: nn.gather(g.x, g.indices, g.axis, out=y),
    Derivative(
        lambda g, dy: {"x": _scatter_add(dy, g.indices, g.axis, g.x.shape)}, keeps=["indices"]
    ),
)


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """Return the entries of `x` at `indices` along `axis`: by default rows, as an embedding."""
    return _gather(x, indices, axis)


def _top_results(g: Arguments) -> tuple[Tensor, Tensor]:
    if not 0 <= g.k <= g.x.size(g.axis):
        raise ValueError(f"k is {g.k}, but axis {g.axis} of x has {g.x.size(g.axis)} elements")
    shape = list(g.x.shape)
    shape[g.axis] = g.k
    return g.x.new_empty(shape), g.x.new_empty(shape, dtype=torch.int64)


def _top_derivative(g: Arguments, dy: Tensor, _: Tensor) -> Gradients:
    return {"x": dy.new_zeros(g.x.shape).scatter(g.axis, g.results[1], dy)}


_top_k = define(
    "top_k(Tensor x, SymInt k, int axis, bool largest) -> (Tensor, Tensor)",
    _top_results,
    lambda g, y, indices: store(indices, nn.top_k(g.x, g.k, g.axis, g.largest, out=y)[1]),
    Derivative(_top_derivative, keeps=[1], constant=[1]),
)


def top_k(x: Tensor, k: int, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """Return the `k` greatest elements along `axis` in order, and their indices."""
    return _top_k(x, k, axis, largest)
