"""Rules for the functions that PyTorch computes, but that must not end the deferral."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import patterns, specs
from .functions import Function, getters, named
from .graph import Deferred, Graph
from .nodes import Node
from .rules import RULES, floats_of, node_of, rule

# ---- Element-wise functions ----

# The kind of each name's nodes, if that is of use to a pattern.
_KINDS = {x: x for x in ["add", "mul", "div", "neg", "pow", "rsqrt", "erf", "masked_fill"]}
_KINDS |= {x: x for x in ["relu", "gelu", "silu", "sigmoid", "tanh"]}
_KINDS |= dict.fromkeys(["clamp", "clip", "hardtanh", "relu6"], "clamp")
_KINDS |= {"__pow__": "pow", "square": "pow", "true_divide": "div", "multiply": "mul"}
_KINDS |= dict.fromkeys(
    [
        "sub",
        "__rsub__",
        "__rdiv__",
        "__rtruediv__",
        "abs",
        "exp",
        "log",
        "sqrt",
        "reciprocal",
        "sin",
        "cos",
        "maximum",
        "minimum",
        "addcmul",
        "clamp_min",
        "clamp_max",
        "leaky_relu",
        "elu",
        "celu",
        "selu",
        "mish",
        "softplus",
        "hardswish",
        "hardsigmoid",
    ],
    "other",
)
_KIND_OF = {function: kind for name, kind in _KINDS.items() for function in named(name)}
_SQUARES, _RELU6 = frozenset(named("square")), functional.relu6
_UNBOUNDED: dict[str, Any] = {"min": None, "max": None}
_HARDTANHS = frozenset(named("hardtanh"))
# Each in-place function, and the one that gives its result in a new tensor.
_OUT_OF_PLACE = {
    function: named(name)[0]
    for name in _KINDS
    if "__" not in name
    for function in named(name + "_")
}


def _bounds(function: Function, rest: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Return those of a clamp, if they are numbers and in order."""
    if function is _RELU6:
        return 0.0, 6.0
    given = ({"min_val": -1.0, "max_val": 1.0} if function in _HARDTANHS else _UNBOUNDED) | options
    if len(given) != 2 or len(rest) > 2:
        return None
    low, high = list(rest) + list(given.values())[len(rest) :]
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    are_numbers = isinstance(low, int | float) and isinstance(high, int | float)
    return (low, high) if are_numbers and low <= high else None


@specs.remembered
def _with_options(function: Function, *options: tuple[str, Any]) -> Function:
    return functools.partial(function, **dict(options))


def _elementwise(graph: Graph, function: Function, /, *args: Any, **options: Any) -> Any:
    target = None
    if function in _OUT_OF_PLACE or (options and options.pop("inplace", False)):
        function, target = _OUT_OF_PLACE.get(function, function), args[0]
        if type(target) is not Deferred or target._graph is not graph:
            return NotImplemented
        if target._node.is_shared or target._node.is_real:
            return NotImplemented
    kind = _KIND_OF[function]
    # An RMS norm begins with a square.
    if not args or (kind != "pow" and Deferred not in map(type, args)):
        return NotImplemented
    inputs: list[Any] = []
    operands: list[Any] = []
    for x in args:
        if (node := node_of(graph, x)) is not None:
            inputs.append(node)
            operands.append(node.spec)
        elif x is None or isinstance(x, (int, float)):
            inputs.append(x)
            operands.append(x)
        else:
            return NotImplemented
    detail = None
    if kind == "clamp" and (detail := _bounds(function, args[1:], options)) is None:
        kind = "other"
    elif function in _SQUARES and len(args) == 1:
        function, inputs, operands = Tensor.pow, [*inputs, 2], [*operands, 2]
    if options:
        if not all(x is None or isinstance(x, int | float | str) for x in options.values()):
            return NotImplemented
        function = _with_options(function, *options.items())
        if kind == "gelu":
            kind = "gelu_tanh" if options.get("approximate") == "tanh" else kind
        elif kind != "clamp":
            kind = "other"
    first = inputs[0]
    if type(first) is not Node or (kind == "add" and len(args) != 2):
        return NotImplemented
    if (spec := specs.elementwise(function, *operands)) is None:
        return NotImplemented
    if target is not None:
        if spec.shape != first.spec.shape or spec.dtype is not first.spec.dtype:
            return NotImplemented
        spec = first.spec
    node = Node(kind, function, tuple(inputs), spec, detail)
    if kind == "mul" or kind == "add":
        node = patterns.recognize(node, graph.memo)
    return graph.defer(node, target)


RULES.update(dict.fromkeys([*_KIND_OF, *_OUT_OF_PLACE], _elementwise))


@rule("dropout dropout1d dropout2d dropout3d alpha_dropout")
def _dropout(
    graph: Graph, function: Function, /, x: Any, p: Any = 0.5, train: Any = True, **options: Any
) -> Any:
    return x if not options.get("training", train) and 0 <= p <= 1 else NotImplemented


_CASTS = {Tensor.float: torch.float32, Tensor.half: torch.float16, Tensor.bfloat16: torch.bfloat16}


def _cast(graph: Graph, function: Function, /, x: Any, *args: Any, **options: Any) -> Any:
    if type(x) is not Deferred:
        return NotImplemented
    spec = x._node.spec
    dtype, device = _CASTS.get(function, spec.dtype), spec.device
    if options.keys() - {"dtype", "device"}:
        return NotImplemented
    for wanted in (*args, *options.values()):
        if isinstance(wanted, torch.dtype):
            dtype = wanted
        elif isinstance(wanted, torch.device):
            device = wanted
        elif isinstance(wanted, Tensor):
            dtype, device = wanted.dtype, wanted.device
        elif wanted is not None:
            return NotImplemented
    if device != spec.device or dtype not in specs.FLOATS:
        return NotImplemented
    if dtype is spec.dtype:
        return x
    cast = _with_options(Tensor.to, ("dtype", dtype))
    return graph.defer(Node("cast", cast, (node_of(graph, x),), specs.like(spec, dtype)))


RULES.update(dict.fromkeys([*_CASTS, Tensor.to, Tensor.type_as], _cast))


# ---- Views ----

# What each function makes of a spec and arguments: the results, each with two functions. One makes
# it of a tensor with that spec, and one of a tensor with any strides.
_views: dict[tuple[Any, ...], Any] = {}
_MOST_VIEWS = 4096
_SEQUENCES, _BOUNDS = (tuple, list, torch.Size), {int, type(None)}


def _frozen(x: Any) -> Any:
    """Return an argument of a view in a form that can be hashed. Raise at any other."""
    if type(x) is int or x is None or x is Ellipsis or type(x) is torch.memory_format:
        return x
    if type(x) is slice:
        parts = x.start, x.stop, x.step
        if _BOUNDS.issuperset(map(type, parts)):
            return slice, *parts
    if type(x) in _SEQUENCES:
        return type(x), *[y if type(y) is int or y is Ellipsis else _frozen(y) for y in x]
    raise LookupError


def _infer_views(spec: specs.Spec, function: Function, args: Any, options: Any) -> Any:
    if function is Tensor.__getitem__:
        indices = args[0] if type(args[0]) is tuple else args
        if any(isinstance(x, tuple | list) for x in indices):  # That gathers.
            return None
    args = [x.copy() if type(x) is list else x for x in args]  # The model may change its own.

    def exact(x: Tensor) -> Any:
        return function(x, *args, **options)

    found = specs.views(spec, exact)
    if not isinstance(found, specs.View):
        parts = [lambda x, i=i: exact(x)[i] for i in range(len(found or ()))]
        return found and [(view, part, part) for view, part in zip(found, parts, strict=True)]
    if function is Tensor.view or function is Tensor.contiguous:
        shape = tuple(found.spec.shape)
        return found, exact, lambda x: x.reshape(shape)
    return found, exact, exact


def _view(graph: Graph, function: Function, x: Any = None, /, *args: Any, **options: Any) -> Any:
    if type(x) is not Deferred or x._graph is not graph:
        return NotImplemented
    base = x._node
    try:
        key = function, base.spec, _frozen((*args, *options.values())), *options
    except LookupError:
        return NotImplemented
    if (found := _views.get(key, _views)) is _views:
        if len(_views) >= _MOST_VIEWS:
            _views.clear()
        found = _views[key] = _infer_views(base.spec, function, args, options)
    if not found:
        return NotImplemented
    results = []
    for view, exact, loose in found if type(found) is list else (found,):
        if view.kind == "same":
            return x
        node = Node(view.kind, loose, (base,), view.spec, view.offset)
        base.is_shared = node.is_shared = True
        if view.kind == "view":
            node.base = base, exact
        else:
            node.is_borrowed = True
        results.append(node)
    tensors = tuple(map(graph.defer, results))
    return tensors if type(found) is list else tensors[0]


RULES.update(
    dict.fromkeys(
        named("view reshape flatten unflatten contiguous squeeze unsqueeze expand __getitem__")
        + named("permute transpose t swapaxes movedim narrow select split chunk unbind")
        + getters("T mT"),
        _view,
    )
)


@rule("view_as reshape_as expand_as")
def _view_as(graph: Graph, function: Function, x: Any, other: Any, /) -> Any:
    return _view(graph, getattr(Tensor, function.__name__.removesuffix("_as")), x, other.shape)


@rule("cat concat concatenate")
def _cat(graph: Graph, function: Function, /, tensors: Any, dim: Any = 0) -> Any:
    if type(tensors) not in (tuple, list) or Deferred not in map(type, tensors):
        return NotImplemented
    parts = [node_of(graph, x) for x in tensors]
    if None in parts or type(dim) is not int:
        return NotImplemented
    # PyTorch skips an empty vector, with which a cache starts.
    sized = [x.spec for x in parts if x.spec.shape != (0,)]  # type: ignore[union-attr]
    spec = specs.concatenation(dim, *sized)
    if spec is None or not all(x.spec.dtype is spec.dtype for x in parts):  # type: ignore[union-attr]
        return NotImplemented
    kind = "cat_along_last" if dim in (-1, spec.ndim - 1) else "other"
    return graph.defer(Node(kind, lambda *values: torch.cat(values, dim), tuple(parts), spec))


# ---- Functions that work on any layout ----


@rule(
    """interpolate pad roll group_norm sum amax var std norm normalize pixel_shuffle avg_pool1d
    avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d"""
)
def in_any_layout(graph: Graph, function: Function, x: Any, /, *args: Any, **options: Any) -> Any:
    """Compute a new tensor at once, and let it stay channels-last if it comes out so.

    Of a row-major operand, each of these functions makes a row-major result.
    """
    if type(x) is not Deferred or x._graph is not graph or options.get("out") is not None:
        return NotImplemented
    operand = x._node
    if not operand.spec.is_contiguous or specs.is_channels_last(operand.spec):
        return NotImplemented
    graph.compute([operand])
    result = graph.call(functools.partial(function, **options), operand.value, *args)
    if not (spec := specs.spec_of(result)).is_served:
        return graph.call(Tensor.contiguous, result)
    node = Node("value", None, (), specs.dense(spec))
    node.value = result
    return graph.defer(node)


@rule("mean")
def _mean(
    graph: Graph, function: Function, x: Any, /, dim: Any = None, keepdim: Any = False
) -> Any:
    if type(x) is not Deferred or (node := floats_of(graph, x)) is None:
        return NotImplemented
    if keepdim is not True or type(dim) is not int or dim not in (-1, node.spec.ndim - 1):
        return in_any_layout(graph, function, x, dim, keepdim)
    mean = _with_options(Tensor.mean, ("dim", -1), ("keepdim", True))
    return graph.defer(Node("mean", mean, (node,), specs.with_last(node.spec, 1)))
