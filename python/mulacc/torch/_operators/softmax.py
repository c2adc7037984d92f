"""Softmax and cross-entropy."""

from typing import Any, Literal

import torch
from torch import Tensor

from ... import nn
from .registry import Arguments, Derivative, define, store

_softmax_gradient = define(
    "softmax_gradient(Tensor y, Tensor dy, int axis, bool log, bool reproducible) -> Tensor",
    lambda g: torch.empty_like(g.y),
    lambda g, dx: (nn.log_softmax_gradient if g.log else nn.softmax_gradient)(
        g.y, g.dy, g.axis, out=dx, reproducible=g.reproducible
    ),
)
_softmax = define(
    "softmax(Tensor x, int axis, bool log, bool reproducible) -> Tensor",
    lambda g: torch.empty_like(g.x),
    lambda g, y: (nn.log_softmax if g.log else nn.softmax)(
        g.x, g.axis, out=y, reproducible=g.reproducible
    ),
    Derivative(
        lambda g, dy: {"x": _softmax_gradient(g.results[0], dy, g.axis, g.log, g.reproducible)},
        keeps=[0],
    ),
    widened=["x"],
)


def softmax(x: Tensor, axis: int = -1, *, reproducible: bool = False) -> Tensor:
    """Return `exp(x) / sum(exp(x))` along `axis`."""
    return _softmax(x, axis, False, reproducible)


def log_softmax(x: Tensor, axis: int = -1, *, reproducible: bool = False) -> Tensor:
    """Return `x - log(sum(exp(x)))` along `axis`."""
    return _softmax(x, axis, True, reproducible)


_LOSS = (
    "Tensor x, Tensor labels, Tensor? weight, int axis, str reduction, int? ignore_index,"
    " float label_smoothing, bool reproducible"
)


def _loss_options(g: Arguments) -> dict[str, Any]:
    names = "weight", "axis", "reduction", "ignore_index", "label_smoothing", "reproducible"
    return {name: getattr(g, name) for name in names}


_cross_entropy_gradient = define(
    f"cross_entropy_gradient(Tensor dloss, {_LOSS}) -> Tensor",
    lambda g: torch.empty_like(g.x),
    lambda g, dx: nn.cross_entropy(
        g.x, g.labels, gradient=True, dloss=g.dloss, out=dx, **_loss_options(g)
    ),
)
_cross_entropy = define(
    f"cross_entropy({_LOSS}) -> Tensor",
    lambda g: g.x.new_empty(g.labels.shape if g.reduction == "none" else (), dtype=torch.float32),
    lambda g, loss: store(loss, nn.cross_entropy(g.x, g.labels, **_loss_options(g))),
    Derivative(
        lambda g, dloss: {
            "x": _cross_entropy_gradient(dloss, g.x, g.labels, *_loss_options(g).values())
        },
        keeps=["x", "labels", "weight"],
    ),
)


def cross_entropy(
    x: Tensor,
    labels: Tensor,
    axis: int = -1,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
    weight: Tensor | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reproducible: bool = False,
) -> Tensor:
    """Return the float32 loss of `mulacc.nn.cross_entropy`. Only `x` has a gradient."""
    return _cross_entropy(
        x, labels, weight, axis, reduction, ignore_index, label_smoothing, reproducible
    )
