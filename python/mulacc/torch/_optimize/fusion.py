"""Moves what follows a product or a convolution into its epilogue.

This happens just before nodes are computed, when it is known which values nothing else can read.
"""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from . import kernels
from .filters import Activation, Filter, Step
from .nodes import Node, is_private
from .specs import Spec, dense

ACTIVATIONS = frozenset(("relu", "clamp", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh"))
_PRODUCTS = ("linear", "convolution")
FUSIBLE = ACTIVATIONS | {"add", "mul", "div", "batch_norm", *_PRODUCTS}
_NO_ACTIVATION = None, None
# No model has more steps for each channel after one convolution.
_MOST_STEPS = 4


class Fused(NamedTuple):
    """The detail of a fused node.

    Attributes:
        copied: The tensors whose elements its layer holds a copy of.
        weights: Those of a convolution, if its activations may be quantised.
        epilogue: The name under which those keep the range of the result.
    """

    copied: Sequence[torch.Tensor] = ()
    weights: Filter | None = None
    epilogue: str = ""


_NO_DETAIL = Fused()


def _sides(node: Node) -> list[tuple[Node, Any]]:
    """Return each private operand that has the shape and type of `node`, with the other operand.

    The later one comes first, since fusing it delays no work.
    """
    a, b = node.inputs
    spec = node.spec
    sides = [
        (x, other)
        for x, other in ((a, b), (b, a))
        if is_private(x) and x.spec.shape == spec.shape and x.spec.dtype is spec.dtype
    ]
    return sides[::-1] if len(sides) == 2 and a.order < b.order else sides


def _is_term(x: Any, spec: Spec) -> bool:
    return type(x) is Node and x.spec.dtype is spec.dtype


def _linear_in(node: Node) -> tuple[Node, float] | None:
    """Match a product by a matrix, times a number, whose rows may have been regrouped."""
    alpha = 1.0
    if node.kind in ("mul", "div") and is_private(node.inputs[0]):
        number = node.inputs[1]
        if not isinstance(number, int | float) or not 1e-30 < abs(number) < 1e30:
            return None
        alpha, node = number if node.kind == "mul" else 1 / number, node.inputs[0]
    if node.kind == "view" and is_private(whole := node.inputs[0]):
        a, b = node.spec, whole.spec
        if a.is_contiguous and a.nbytes == b.nbytes and a.shape[-1] == b.shape[-1]:
            node = whole
    return (node, alpha) if node.kind == "linear" else None


def _for_each_channel(x: Any, spec: Spec) -> Any:
    """Return a number, or a tensor with one for each channel that no node computed; else None."""
    if type(x) is not Node:
        return x if math.isfinite(x) else None
    # Telling that a tensor is as in the last call takes a look at its elements.
    if x.is_real and not spec.is_cuda and x.spec.ndim >= spec.ndim - 1:
        shape = (spec.shape[1], *[1] * (spec.ndim - 2))
        if x.spec.shape in (shape, (1, *shape)):
            return x.value
    return None


def _convolution_in(node: Node) -> tuple[Node, list[Step]] | None:
    """Match a convolution and the steps for each channel that follow it."""
    steps: list[Step] = []
    while node.kind != "convolution":
        if len(steps) == _MOST_STEPS:
            return None
        if node.kind == "batch_norm" and is_private(node.inputs[0]):
            steps.insert(0, ("batch_norm", *node.detail))
            node = node.inputs[0]
        elif node.kind in ("mul", "add") and node.spec.ndim > 2 and len(sides := _sides(node)) == 1:
            if (operand := _for_each_channel(sides[0][1], node.spec)) is None:
                return None
            steps.insert(0, (node.kind, operand))
            node = sides[0][0]
        else:
            return None
    return node, steps


def _fuse(root: Node, node: Node, activation: Activation, c: Any, addend: Any) -> bool:
    """If `node` is a product, make `root` one call for `activation(node + c) + addend`."""
    detail = _NO_DETAIL
    if (linear := _linear_in(node)) is not None:
        product, alpha = linear
        is_regrouped = product.spec.shape != root.spec.shape
        function = functools.partial(
            kernels.regrouped_linear if is_regrouped else kernels.linear,
            product.detail,
            dense(root.spec),
            alpha,
            activation,
        )
    elif (convolution := _convolution_in(node)) is not None:
        product, steps = convolution
        weights, bias, geometry, is_transposed = product.detail
        if type(weights) is Filter and not (steps and is_transposed):
            if (form := weights.form(geometry, steps)) is None:
                return False
            layer, stored_type = form.layer_with(bias, activation), weights.stored_type
            copied = [x for step in (*steps, [bias]) for x in step if isinstance(x, torch.Tensor)]
            detail = Fused(copied)
            if weights.precision.activations == "int8":
                parts = *(step[0] for step in steps), c and "c", activation[0], addend and "addend"
                detail = Fused(copied, weights, " ".join(["output", *filter(None, parts)]))
        elif not steps:
            layer, stored_type = kernels.unpacked_layer(product.detail, activation), root.spec.dtype
        else:
            return False
        function = functools.partial(kernels.convolution, layer, stored_type, root.spec)
    else:
        return False
    root.kind, root.function, root.inputs = "fused", function, (product.inputs[0], c, addend)
    root.detail = detail
    return True


def _fuse_activated(root: Node, node: Node, addend: Any) -> bool:
    """Try `node` as a product, or as an activation of one or of its sum with another tensor."""
    if node.kind not in ACTIVATIONS:
        return _fuse(root, node, _NO_ACTIVATION, None, addend)
    activation, inner = (node.kind, node.detail), node.inputs[0]
    if not is_private(inner):
        return False
    if _fuse(root, inner, activation, None, addend):
        return True
    return inner.kind == "add" and any(
        _is_term(c, inner.spec) and _fuse(root, x, activation, c, addend) for x, c in _sides(inner)
    )


def fuse(root: Node) -> None:
    """Let a node whose kind is `FUSIBLE` take in as many private nodes as one call can compute."""
    if _fuse_activated(root, root, None) or root.kind != "add":
        return
    sides = [(x, other) for x, other in _sides(root) if _is_term(other, root.spec)]
    for x, other in sides:
        if _fuse_activated(root, x, other):
            return
    for x, other in sides:
        if x.kind == "mul" and all(_is_term(y, root.spec) for y in x.inputs):
            root.kind, root.function, root.inputs = "other", torch.addcmul, (other, *x.inputs)
            return


def spare_term(node: Node) -> str | None:
    """Name a term of a fused node whose memory may take the result, as nothing else needs it."""
    for name, term in (("c", node.inputs[1]), ("addend", node.inputs[2])):
        is_ours = term is not None and not term.is_real and not term.is_shared
        if (
            is_ours
            and term.uses == 1
            and type(term.value) is torch.Tensor
            and term.spec.shape == node.spec.shape
        ):
            return name
    return None
