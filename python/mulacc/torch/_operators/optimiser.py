"""The fused step of AdamW."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import nn
from .registry import Arguments, define


def _step(g: Arguments) -> None:
    g.betas, g.copies = tuple(g.betas), g.copies or None
    nn.adamw(**vars(g))


_adamw = define(
    "adamw(Tensor(a!)[] weights, Tensor[] gradients, Tensor(b!)[] first_moments,"
    " Tensor(c!)[] second_moments, Tensor(d!) steps, Tensor(e!)[] copies, Tensor? rate_scale,"
    " Tensor? gradient_scale, float rate, float[] betas, float eps, float weight_decay,"
    " bool maximize) -> ()",
    lambda g: None,
    _step,
)


def adamw(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    first_moments: Sequence[Tensor],
    second_moments: Sequence[Tensor],
    steps: Tensor,
    *,
    rate: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
    maximize: bool = False,
    rate_scale: Tensor | None = None,
    gradient_scale: Tensor | None = None,
    copies: Sequence[Tensor] | None = None,
) -> None:
    """Take a step of `mulacc.nn.adamw` in place, which autograd does not record."""
    state = list(weights), list(gradients), list(first_moments), list(second_moments), steps
    numbers = rate, betas, eps, weight_decay, maximize
    with torch.no_grad():
        _adamw(*state, list(copies or []), rate_scale, gradient_scale, *numbers)
