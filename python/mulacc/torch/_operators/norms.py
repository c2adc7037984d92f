"""Layer, RMS, group and batch norms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import nn
from .registry import Arguments, Derivative, Gradients, define, store

Triple = tuple[Tensor, Tensor, Tensor]


def _gradients_of(x: Tensor, parameter: Sequence[int]) -> Triple:
    dweight, dbias = (x.new_empty(parameter, dtype=torch.float32) for _ in range(2))
    return torch.empty_like(x), dweight, dbias


def _store_parameters(computed: Sequence[Any], dweight: Tensor, dbias: Tensor) -> None:
    store(dweight, computed[1])
    store(dbias, computed[2])


def _by_name(gradients: Triple) -> dict[str, Tensor]:
    return dict(zip(("x", "weight", "bias"), gradients, strict=True))


# ---- Over the last axes ----

_NORM = "Tensor? weight, Tensor? bias, float eps, int axis, bool centred, bool reproducible"


def _compute_norm(g: Arguments, y: Tensor) -> None:
    norm = nn.layer_norm if g.centred else nn.rms_norm
    norm(g.x, g.weight, g.bias, g.eps, axis=g.axis, out=y, reproducible=g.reproducible)


def _compute_add_norm(g: Arguments, y: Tensor, total: Tensor) -> None:
    norm = nn.add_layer_norm if g.centred else nn.add_rms_norm
    terms = g.x, g.residual, g.weight, g.bias, g.eps
    norm(*terms, axis=g.axis, out=y, sum_out=total, reproducible=g.reproducible)


def _compute_norm_gradient(g: Arguments, dx: Tensor, dweight: Tensor, dbias: Tensor) -> None:
    gradient = nn.layer_norm_gradient if g.centred else nn.rms_norm_gradient
    terms = g.x, g.dy, g.weight, g.eps
    computed = gradient(*terms, axis=g.axis, addend=g.addend, out=dx, reproducible=g.reproducible)
    _store_parameters(computed, dweight, dbias)


def _norm_derivative(
    g: Arguments, x: Tensor, dy: Tensor, addend: Tensor | None
) -> dict[str, Tensor]:
    rest = g.eps, g.axis, g.centred, g.reproducible
    gradients = _by_name(_norm_gradient(x, dy, g.weight, addend, *rest))
    # Those are summed over the leading axes, along which an adaptive norm's parameters vary.
    rank = gradients["weight"].ndim
    if "weight" in g.needs and g.weight.ndim > rank:
        gradients["weight"] = dy * _norm(x, None, None, *rest)
    if "bias" in g.needs and len(g.bias.shape) > rank:
        gradients["bias"] = dy
    return gradients


def _add_norm_derivative(g: Arguments, dy: Tensor, dtotal: Tensor) -> Gradients:
    gradients = _norm_derivative(g, g.results[1], dy, dtotal)
    return gradients | {"residual": gradients["x"]}


def _add_norm_results(g: Arguments) -> tuple[Tensor, Tensor]:
    total = torch.empty_like(g.x, dtype=torch.promote_types(g.x.dtype, g.residual.dtype))
    return torch.empty_like(total), total


_norm_gradient = define(
    "norm_gradient(Tensor x, Tensor dy, Tensor? weight, Tensor? addend, float eps, int axis,"
    " bool centred, bool reproducible) -> (Tensor, Tensor, Tensor)",
    lambda g: _gradients_of(g.x, g.x.shape[g.axis :]),
    _compute_norm_gradient,
)
_norm = define(
    f"norm(Tensor x, {_NORM}) -> Tensor",
    lambda g: torch.empty_like(g.x),
    _compute_norm,
    Derivative(lambda g, dy: _norm_derivative(g, g.x, dy, None), keeps=["x", "weight"]),
)
_add_norm = define(
    f"add_norm(Tensor x, Tensor residual, {_NORM}) -> (Tensor, Tensor)",
    _add_norm_results,
    _compute_add_norm,
    Derivative(_add_norm_derivative, keeps=[1, "weight"]),
)


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    reproducible: bool = False,
) -> Tensor:
    """Return `(x - mean) / sqrt(variance + eps) * weight + bias`, over `axis` and all after it."""
    return _norm(x, weight, bias, eps, axis, True, reproducible)


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    reproducible: bool = False,
) -> Tensor:
    """Return `x / sqrt(mean(x**2) + eps) * weight + bias`, over `axis` and all after it."""
    return _norm(x, weight, bias, eps, axis, False, reproducible)


def add_layer_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    reproducible: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return `layer_norm(x + residual)` and that sum."""
    return _add_norm(x, residual, weight, bias, eps, axis, True, reproducible)


def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    reproducible: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return `rms_norm(x + residual)` and that sum."""
    return _add_norm(x, residual, weight, bias, eps, axis, False, reproducible)


# ---- Over groups of channels ----

_group_norm_gradient = define(
    "group_norm_gradient(Tensor x, Tensor dy, int groups, Tensor? weight, float eps,"
    " bool reproducible) -> (Tensor, Tensor, Tensor)",
    lambda g: _gradients_of(g.x, g.x.shape[1:2]),
    lambda g, dx, *parameters: _store_parameters(
        nn.group_norm_gradient(
            g.x, g.dy, g.groups, g.weight, g.eps, out=dx, reproducible=g.reproducible
        ),
        *parameters,
    ),
)
_group_norm = define(
    "group_norm(Tensor x, int groups, Tensor? weight, Tensor? bias, float eps, bool reproducible)"
    " -> Tensor",
    lambda g: torch.empty_like(g.x),
    lambda g, y: nn.group_norm(
        g.x, g.groups, g.weight, g.bias, g.eps, out=y, reproducible=g.reproducible
    ),
    Derivative(
        lambda g, dy: _by_name(
            _group_norm_gradient(g.x, dy, g.groups, g.weight, g.eps, g.reproducible)
        ),
        keeps=["x", "weight"],
    ),
)


def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    reproducible: bool = False,
) -> Tensor:
    """Normalise each group of channels of `x[batch, channels, ...]`."""
    return _group_norm(x, groups, weight, bias, eps, reproducible)


# ---- Over the batch ----


def _batch_norm_results(g: Arguments) -> Triple:
    """Return the result and the new running statistics, which are empty unless they move."""
    mean, variance = (
        torch.empty_like(old) if g.training and old is not None else g.x.new_empty(0)
        for old in (g.mean, g.variance)
    )
    return torch.empty_like(g.x), mean, variance


def _compute_batch_norm(g: Arguments, y: Tensor, *moved: Tensor) -> None:
    mean, variance = (
        new.copy_(old) if g.training and old is not None else old
        for new, old in zip(moved, (g.mean, g.variance), strict=True)
    )
    terms = g.weight, g.bias, g.training, g.momentum, g.eps
    nn.batch_norm(g.x, mean, variance, *terms, out=y, reproducible=g.reproducible)


def _compute_batch_norm_gradient(g: Arguments, dx: Tensor, dweight: Tensor, dbias: Tensor) -> None:
    options = {"mean": g.mean, "variance": g.variance, "reproducible": g.reproducible}
    computed = nn.batch_norm_gradient(g.x, g.dy, g.weight, g.eps, out=dx, **options)
    _store_parameters(computed, dweight, dbias)


def _batch_norm_derivative(g: Arguments, dy: Tensor, *_: Tensor) -> Gradients:
    fixed = (None, None) if g.training else (g.mean, g.variance)
    return _by_name(_batch_norm_gradient(g.x, dy, *fixed, g.weight, g.eps, g.reproducible))


_batch_norm_gradient = define(
    "batch_norm_gradient(Tensor x, Tensor dy, Tensor? mean, Tensor? variance, Tensor? weight,"
    " float eps, bool reproducible) -> (Tensor, Tensor, Tensor)",
    lambda g: _gradients_of(g.x, g.x.shape[1:2]),
    _compute_batch_norm_gradient,
)
_batch_norm = define(
    "batch_norm(Tensor x, Tensor? mean, Tensor? variance, Tensor? weight, Tensor? bias,"
    " bool training, float momentum, float eps, bool reproducible) -> (Tensor, Tensor, Tensor)",
    _batch_norm_results,
    _compute_batch_norm,
    Derivative(_batch_norm_derivative, keeps=["x", "mean", "variance", "weight"], constant=[1, 2]),
)


def batch_norm(
    x: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    reproducible: bool = False,
) -> Tensor:
    """Normalise each channel, and in `training` move `mean` and `variance` in place."""
    # An operator that autograd records may not change its arguments, nor may they change later.
    given = [old.clone() if training and old is not None else old for old in (mean, variance)]
    y, *moved = _batch_norm(x, *given, weight, bias, training, momentum, eps, reproducible)
    for old, new in zip((mean, variance), moved, strict=True):
        if training and old is not None:
            old.copy_(new)
    return y
