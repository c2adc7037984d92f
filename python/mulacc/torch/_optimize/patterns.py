"""Recognises operators that models spell out in several steps.

A match only gives the last step another way to its value. The steps before it stay as they are, and
are computed if anything else needs them. So nothing here depends on how often a value is used.
"""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from ... import nn
from ..._ffi.abi import MAX_ATTENTION_WIDTH
from . import kernels
from .nodes import Node
from .specs import Spec, broadcasts_to

# A pattern is a node's kind and the patterns of its inputs; or a number; or a name for any input.
Pattern = tuple[Any, ...] | float | str
Found = dict[str, Any]
Builder = Callable[[Node, Found, dict[str, Any]], Node | None]
# The patterns that have a certain kind at the top, and a certain kind just under it.
_BY_KINDS: dict[tuple[str, str], list[tuple[Pattern, Builder]]] = {}


def _is_same(a: Any, b: Any) -> bool:
    if type(a) is Node and type(b) is Node:  # A plain tensor gets a node for each use.
        return a is b or (a.is_real and b.is_real and a.value is b.value)
    return False


def _match(pattern: Pattern, x: Any, found: Found) -> Found | None:
    if isinstance(pattern, str):
        if pattern not in found:
            return {**found, pattern: x}
        return found if _is_same(found[pattern], x) else None
    if not isinstance(pattern, tuple):
        is_close = isinstance(x, int | float) and math.isclose(x, pattern, rel_tol=1e-7)
        return found if is_close else None
    if type(x) is not Node or x.kind != pattern[0] or len(x.inputs) != len(pattern) - 1:
        return None
    first = _match(pattern[1], x.inputs[0], found)
    if len(pattern) == 2:
        return first
    if first is not None and (both := _match(pattern[2], x.inputs[1], first)) is not None:
        return both
    if x.kind not in ("add", "mul") or (first := _match(pattern[1], x.inputs[1], found)) is None:
        return None
    return _match(pattern[2], x.inputs[0], first)


def _builds(*patterns: tuple[Any, ...]) -> Callable[[Builder], Builder]:
    def register(builder: Builder) -> Builder:
        for pattern in patterns:
            _BY_KINDS.setdefault((pattern[0], pattern[-1][0]), []).append((pattern, builder))
        return builder

    return register


def recognize(node: Node, memo: dict[str, Any]) -> Node:
    """Return a node that gives the same value in fewer steps, or else `node`."""
    for x in node.inputs:
        if type(x) is Node and (candidates := _BY_KINDS.get((node.kind, x.kind))):
            for pattern, builder in candidates:
                found = _match(pattern, node, {})
                if found and type(found["x"]) is Node and (new := builder(node, found, memo)):
                    return new
    return node


# ---- Activations ----

_CUBIC = ("mul", ("add", "x", ("mul", ("pow", "x", 3.0), 0.044715)), math.sqrt(2 / math.pi))
_FACTORED_CUBIC = (
    "mul",
    ("mul", "x", math.sqrt(2 / math.pi)),
    ("add", ("mul", ("mul", "x", 0.044715), "x"), 1.0),
)


def _activation(kind: str, function: Callable[..., Any], *patterns: tuple[Any, ...]) -> None:
    @_builds(*patterns)
    def build(root: Node, found: Found, memo: dict[str, Any]) -> Node | None:
        x, spec = found["x"], root.spec
        return Node(kind, function, (x,), spec) if x.spec.dtype is spec.dtype else None


_activation(
    "gelu_tanh",
    functools.partial(functional.gelu, approximate="tanh"),
    *(("mul", ("mul", "x", 0.5), ("add", ("tanh", x), 1.0)) for x in (_CUBIC, _FACTORED_CUBIC)),
)
_activation(
    "gelu",
    functional.gelu,
    ("mul", ("mul", "x", 0.5), ("add", ("erf", ("div", "x", math.sqrt(2))), 1.0)),
)
_activation("silu", functional.silu, ("mul", "x", ("sigmoid", "x")))


# ---- RMS norms ----


def rms_norm(spec: Spec, x: Node, weight: Node | None, eps: float, axis: int = -1) -> Node:
    """Return the node of an RMS norm."""
    function = functools.partial(kernels.norm, nn.rms_norm, spec, axis, eps)
    kind = "rms_norm" if weight is None and axis == -1 else "other"
    return Node(kind, function, (x, weight), spec, eps)


@_builds(("mul", "x", ("rsqrt", ("add", ("mean", ("pow", "x", 2.0)), "eps"))))
def _bare_norm(root: Node, found: Found, memo: dict[str, Any]) -> Node | None:
    x, eps = found["x"], found["eps"]
    if not isinstance(eps, float) or not 0 <= eps < math.inf or not x.spec.is_served:
        return None
    return rms_norm(root.spec, x, None, eps)


@_builds(
    ("mul", "weight", ("rms_norm", "x", "no weight")),
    ("mul", "weight", ("cast", ("rms_norm", "x", "no weight"))),
)
def _weighted_norm(root: Node, found: Found, memo: dict[str, Any]) -> Node | None:
    """A model of 16-bit floats computes its norm in float32, between two casts."""
    x, weight = found["x"], found["weight"]
    if type(weight) is not Node or weight.spec.shape != x.spec.shape[-1:]:
        return None
    norm = root.inputs[root.inputs[0] is weight]
    eps = (norm.inputs[0] if norm.kind == "cast" else norm).detail
    if x.kind == "cast" and x.spec.dtype is torch.float32:
        x = x.inputs[0]
    return rms_norm(root.spec, x, weight, eps) if weight.spec.is_served else None


# ---- Rotary position embeddings ----

_TURNED = ("cat_along_last", ("neg", "second"), "first")


def _is_half(part: Any, x: Node, offset: int) -> bool:
    return (
        type(part) is Node
        and part.kind == "view"
        and part.inputs[0] is x
        and part.spec.is_laid_out_as(x.spec.strides)
        and part.detail == offset * x.spec.strides[-1]
    )


@_builds(("add", ("mul", _TURNED, "sin"), ("mul", "x", "cos")))
def _rope(root: Node, found: Found, memo: dict[str, Any]) -> Node | None:
    cos, sin, x, spec = found["cos"], found["sin"], found["x"], root.spec
    # Telling that it is a rotation takes a look at the tables, for which a GPU would have to wait.
    if spec.ndim != 4 or spec.is_cuda or type(cos) is not Node or type(sin) is not Node:
        return None
    batch, _, tokens, width = spec.shape
    halves, tables = (*spec.shape[:3], width // 2), (1,) * (4 - cos.spec.ndim) + cos.spec.shape
    is_rope = (
        x.spec.shape == spec.shape
        and width % 2 == 0
        and found["first"].spec.shape == found["second"].spec.shape == halves
        and _is_half(found["first"], x, 0)
        and _is_half(found["second"], x, width // 2)
        and cos.spec.ndim >= 2
        and cos.spec.shape == sin.spec.shape
        and tables in ((1, 1, tokens, width), (batch, 1, tokens, width))
        and x.spec.dtype is cos.spec.dtype is sin.spec.dtype
    )
    function = functools.partial(kernels.rope, memo, spec)
    return Node("other", function, (x, cos, sin), spec) if is_rope else None


# ---- Attention ----


def is_attention(q: Spec, k: Spec, v: Spec, mask: Spec | None) -> bool:
    """Whether `nn.attention` takes these, where k and v may have fewer heads than q."""
    return (
        q.ndim == k.ndim == v.ndim in (3, 4)
        and all(x.is_served and x.goes_with(q) for x in (q, k, v))
        and k.shape[:-1] == v.shape[:-1]
        and q.shape[:-3] == k.shape[:-3]
        and q.shape[-3] % k.shape[-3] == 0
        and q.shape[-1] == k.shape[-1]
        and max(q.shape[-1], v.shape[-1]) <= MAX_ATTENTION_WIDTH
        and (
            mask is None
            or (
                mask.dtype in (torch.bool, torch.float32, q.dtype)
                and mask.device == q.device
                and broadcasts_to(mask.shape, (*q.shape[:-1], k.shape[-2]))
            )
        )
    )


def _spelled_attention(
    spec: Spec, scale: float, hides: bool, q: Any, keys: Any, v: Any, mask: Any
) -> torch.Tensor:
    return kernels.attention(spec, scale, False, q, keys.mT, v, ~mask if hides else mask)


def attention(node: Node) -> Node:
    """Match `softmax(scale * q @ keys + mask) @ v`, given the last product."""
    x, v = node.inputs
    if x.kind == "cast":
        x = x.inputs[0]
    if x.kind != "softmax":
        return node
    scores = x = x.inputs[0]
    scale, mask, hides = 1.0, None, False
    if x.kind == "masked_fill" and x.inputs[2] == -math.inf:
        x, mask, hides = x.inputs[0], x.inputs[1], True
    elif x.kind == "add" and type(x.inputs[1]) is Node and x.inputs[1].spec.is_served:
        x, mask = x.inputs
    if type(x) is Node and x.kind in ("mul", "div") and isinstance(x.inputs[1], int | float):
        if not 1e-30 < x.inputs[1] < 1e30:
            return node
        x, scale = x.inputs[0], x.inputs[1] if x.kind == "mul" else 1 / x.inputs[1]
    if type(x) is not Node or x.kind != "matmul" or x.spec.shape != scores.spec.shape:
        return node
    q, keys = x.inputs
    k = keys.spec.with_shape((*keys.spec.shape[:-2], *keys.spec.shape[:-3:-1]))
    if q.spec.shape[:-2] != k.shape[:-2] or not is_attention(q.spec, k, v.spec, mask and mask.spec):
        return node
    function = functools.partial(_spelled_attention, node.spec, scale, hides)
    return Node("other", function, (q, keys, v, mask), node.spec)
