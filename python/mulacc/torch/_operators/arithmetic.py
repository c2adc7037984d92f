"""Element-wise arithmetic and reductions."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ... import nn
from .registry import Arguments, Derivative, Gradients, define, named


def _shares(wins: Tensor, ties: Tensor, dy: Tensor) -> Gradients:
    """Give the gradient to the operand that won, and half to each in a tie, as PyTorch does."""
    da = torch.where(ties, dy / 2, dy * wins)
    return {"a": da, "b": dy - da}


_BINARY: dict[str, Callable[[Tensor, Tensor, Tensor], Gradients]] = {
    "add": lambda a, b, dy: {"a": dy, "b": dy},
    "subtract": lambda a, b, dy: {"a": dy, "b": -dy},
    "multiply": lambda a, b, dy: {"a": dy * b, "b": dy * a},
    "divide": lambda a, b, dy: {"a": dy / b, "b": -dy * (a / b / b)},
    "maximum": lambda a, b, dy: _shares(a > b, a == b, dy),
    "minimum": lambda a, b, dy: _shares(a < b, a == b, dy),
}
_UNARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "exp": lambda x, dy: dy * x.exp(),
    "log": lambda x, dy: dy / x,
    "sqrt": lambda x, dy: dy * x.rsqrt() / 2,
}
_REDUCTIONS = "sum", "mean", "max", "min", "argmax", "argmin"


def _function(operation: str, choices: Sequence[str]) -> Callable[..., object]:
    if operation not in choices:
        raise ValueError(f"operation is {operation!r}; it must be one of {', '.join(choices)}")
    function: Callable[..., object] = getattr(nn, operation)
    return function


_binary = define(
    "binary(Tensor a, Tensor b, str operation) -> Tensor",
    lambda g: g.a.new_empty(
        torch.broadcast_shapes(g.a.shape, g.b.shape), dtype=torch.result_type(g.a, g.b)
    ),
    lambda g, y: _function(g.operation, list(_BINARY))(g.a, g.b, out=y),
    Derivative(lambda g, dy: _BINARY[g.operation](g.a, g.b, dy), keeps=["a", "b"]),
)
_unary = define(
    "unary(Tensor x, str operation, bool reproducible) -> Tensor",
    lambda g: torch.empty_like(g.x),
    lambda g, y: _function(g.operation, list(_UNARY))(g.x, out=y, reproducible=g.reproducible),
    Derivative(lambda g, dy: {"x": _UNARY[g.operation](g.x, dy)}, keeps=["x"]),
)


def _reduced(g: Arguments) -> Tensor:
    shape = list(g.x.shape)
    for axis in g.axes:
        g.x.size(axis)  # It names an axis that is out of range.
        shape[axis] = 1
    return g.x.new_empty(shape, dtype=torch.int64 if g.operation.startswith("arg") else None)


def _compute_reduction(g: Arguments, y: Tensor) -> None:
    axes = g.axes[0] if len(g.axes) == 1 else None if len(g.axes) == g.x.ndim else tuple(g.axes)
    reduce = _function(g.operation, _REDUCTIONS)
    reduce(g.x, axes, keepdims=True, out=y, reproducible=g.reproducible)


def _reduction_derivative(g: Arguments, dy: Tensor) -> Gradients:
    if g.operation in ("max", "min"):
        chosen = g.x == g.results[0]
        return {"x": chosen * (dy / chosen.sum(g.axes, keepdim=True) if g.axes else dy)}
    if g.operation == "mean":
        dy = dy / math.prod(g.x.shape[axis] for axis in g.axes)
    return {"x": dy.expand(g.x.shape)}


_reduce = define(
    "reduce(Tensor x, str operation, int[] axes, bool reproducible) -> Tensor",
    _reduced,
    _compute_reduction,
    Derivative(_reduction_derivative, keeps=["x", 0]),
)


def _of_two(operation: str) -> Callable[..., Tensor]:
    def function(a: Tensor | float, b: Tensor | float) -> Tensor:
        like = a if isinstance(a, Tensor) else b
        if not isinstance(like, Tensor):
            raise TypeError(f"a is {a!r} and b is {b!r}; one must be a tensor")
        first = a if isinstance(a, Tensor) else like.new_full((), a, dtype=torch.float32)
        second = b if isinstance(b, Tensor) else like.new_full((), b, dtype=torch.float32)
        return _binary(first, second, operation)

    return named(function, f"mulacc.nn.{operation}")


def _of_one(operation: str) -> Callable[..., Tensor]:
    def function(x: Tensor, *, reproducible: bool = False) -> Tensor:
        return _unary(x, operation, reproducible)

    return named(function, f"mulacc.nn.{operation}")


def _reducing(operation: str) -> Callable[..., Tensor]:
    def function(
        x: Tensor,
        axis: int | Sequence[int] | None = None,
        *,
        keepdims: bool = False,
        reproducible: bool = False,
    ) -> Tensor:
        axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
        y: Tensor = _reduce(x, operation, list(axes), reproducible)
        return y if keepdims else y.squeeze(tuple(axes))

    return named(function, f"mulacc.nn.{operation}")


add, subtract, multiply, divide, maximum, minimum = map(_of_two, _BINARY)
exp, log, sqrt = map(_of_one, _UNARY)
sum, mean, max, min, argmax, argmin = map(_reducing, _REDUCTIONS)
