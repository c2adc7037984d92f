"""Rules for the functions that mulacc computes."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ... import nn
from ..._conv.params import geometry_of, output_shape
from . import kernels, patterns, specs
from .filters import Filter, Geometry
from .functions import Function, named
from .graph import Deferred, Graph, settle
from .nodes import Node
from .rules import RULES, floats_of, node_of, rule
from .specs import Spec
from .stores import Matrix
from .tensor_rules import in_any_layout
from .weight import Weight

# The names of the functions that can use a `Weight` as it is packed.
WITH_WEIGHTS = """__matmul__ linear addmm matmul mm embedding conv1d conv2d conv3d conv_transpose1d
    conv_transpose2d conv_transpose3d"""


def _are_vectors(size: int, like: Spec, *vectors: Any) -> bool:
    """Whether each is None, or has `size` floats on the device of `like`. Each is then plain."""
    for x in vectors:
        if x is not None and not (
            type(settle(x)) in (Tensor, torch.nn.Parameter)
            and x.shape == (size,)
            and x.dtype in specs.FLOATS
            and x.device == like.device
        ):
            return False
    return True


# ---- Products ----


def _by_matrix(graph: Graph, x: Any, w: Any, is_transposed: bool, bias: Any) -> Any:
    """Defer `x @ w + bias`, or the same with the transpose of `w`."""
    if (node := floats_of(graph, x)) is None:
        return NotImplemented
    if is_packed := type(w) is Weight:
        spec = w.spec
    elif (matrix := floats_of(graph, settle(w))) is not None:
        spec = matrix.spec
    else:
        return NotImplemented
    if spec.ndim != 2 or not spec.goes_with(node.spec):
        return NotImplemented
    k, n = spec.shape[is_transposed], spec.shape[not is_transposed]
    result = specs.with_last(node.spec, n)
    if node.spec.shape[-1] != k or not result.is_served or not _are_vectors(n, spec, bias):
        return NotImplemented
    if is_packed:
        factor = w.store.factor(is_transposed != w.is_flipped)
        activations = None if isinstance(factor, Tensor) else w.store.precision.operands
    else:
        factor, activations = matrix.value, None  # type: ignore[union-attr]
        factor = graph.call(Tensor.t, factor) if is_transposed else factor
    detail = kernels.Linear(factor, bias, activations)
    if graph.has_given_up:  # This is all that a step of decoding asks for, so it takes no node.
        return kernels.linear(detail, result, 1.0, (None, None), node.value, None, None, None)
    return graph.defer(Node("linear", None, (node,), result, detail))


@rule("linear")
def _linear(graph: Graph, function: Function, /, input: Any, weight: Any, bias: Any = None) -> Any:
    return _by_matrix(graph, input, weight, True, bias)


@rule("addmm")
def _addmm(graph: Graph, function: Function, bias: Any, x: Any, w: Any, /) -> Any:
    return _by_matrix(graph, x, w, False, bias) if x.ndim == 2 else NotImplemented


_RANKS = dict.fromkeys(named("mm"), 2) | dict.fromkeys(named("bmm"), 3)


@rule("matmul __matmul__ mm bmm")
def _matmul(graph: Graph, function: Function, a: Any, b: Any, /) -> Any:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        return NotImplemented
    if function in _RANKS and not a.ndim == b.ndim == _RANKS[function]:
        return NotImplemented
    if b.ndim == 2:
        return _by_matrix(graph, a, b, False, None)
    x, y = floats_of(graph, a), floats_of(graph, b)
    if x is None or y is None or not x.spec.goes_with(y.spec) or not x.spec.ndim == y.spec.ndim > 2:
        return NotImplemented
    spec = specs.with_last(x.spec, y.spec.shape[-1])
    if (*x.spec.shape[:-2], x.spec.shape[-1]) != y.spec.shape[:-1] or not spec.is_served:
        return NotImplemented
    node = Node("matmul", functools.partial(kernels.product, spec), (x, y), spec)
    return graph.defer(patterns.attention(node))


def _embedding(graph: Graph, function: Function, indices: Any, w: Any, /, **options: Any) -> Any:
    if options.get("max_norm") is not None or type(indices) is not Tensor:
        return NotImplemented
    if type(w) is not Weight:
        # Without `max_norm` it writes nothing.
        return graph.call(functools.partial(function, **options), indices, settle(w))
    if type(w.store) is not Matrix or w.is_flipped or indices.device != w.spec.device:
        return NotImplemented
    if indices.dtype not in (torch.int32, torch.int64) or not indices.numel():
        return NotImplemented
    return graph.call(w.store.rows, indices)


RULES[functional.embedding] = _embedding


# ---- Convolutions ----


@specs.remembered
def _convolved(
    x: Spec, w: Spec, is_transposed: bool, *options: Any
) -> tuple[Spec, Geometry] | None:
    """Return the result and the keywords of a convolution, or None if it is not a valid one."""
    rank = w.ndim - 2
    sizes: list[Any] = [y * rank if type(y) is tuple and len(y) == 1 else y for y in options]
    stride, padding, dilation, groups, extra = sizes
    channels = w.shape[0] if is_transposed else w.shape[1] * groups
    if x.ndim != w.ndim or not x.goes_with(w) or x.shape[1] != channels or groups < 1:
        return None
    try:
        geometry = geometry_of(
            rank, stride, padding, dilation, groups, extra, transposed=is_transposed
        )
        shape = output_shape(tuple(x.shape), tuple(w.shape), geometry)
    except (TypeError, ValueError):
        return None
    spec = specs.image_like(shape, x, w)
    is_valid = spec.is_served and w.shape[0] % groups == 0
    return (spec, Geometry(stride, padding, dilation, groups, extra)) if is_valid else None


def _hashable(*values: Any) -> Any:
    """Return sizes as tuples, or None if any is not of plain integers or a name."""
    values = tuple(tuple(x) if type(x) is list else x for x in values)
    for x in values:
        if not (
            all(type(y) is int for y in x) if type(x) is tuple else type(x) in (int, str, bool)
        ):
            return None
    return values


def _convolve(
    graph: Graph, function: Function, x: Any, w: Any, bias: Any, is_transposed: bool, *sizes: Any
) -> Any:
    weights = w.store if type(w) is Weight else None
    if type(weights) is Filter and weights.is_transposed == is_transposed and weights.is_packable():
        held, spec = weights, weights.spec
    elif (plain := floats_of(graph, settle(w))) is not None:
        held, spec = plain.value, plain.spec
    else:
        return NotImplemented
    node, options = floats_of(graph, x), _hashable(*sizes)
    if node is None or options is None or spec.ndim - 2 != int(function.__name__[-2]):
        return NotImplemented
    found = _convolved(node.spec, spec, is_transposed, *options)
    if found is None or not _are_vectors(found[0].shape[1], spec, bias):
        return NotImplemented
    detail = kernels.Convolution(held, bias, found[1], is_transposed)
    return graph.defer(Node("convolution", None, (node,), found[0], detail))


@rule("conv1d conv2d conv3d")
def _conv(
    graph: Graph,
    function: Function,
    /,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Any:
    sizes = stride, padding, dilation, groups, 0
    return _convolve(graph, function, input, weight, bias, False, *sizes)


@rule("conv_transpose1d conv_transpose2d conv_transpose3d")
def _conv_transpose(
    graph: Graph,
    function: Function,
    /,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Any:
    sizes = stride, padding, dilation, groups, output_padding
    return _convolve(graph, function, input, weight, bias, True, *sizes)


@specs.remembered
def _pooled(x: Spec, *geometry: Any) -> tuple[Spec, tuple[Any, ...]] | None:
    """Return the result and the geometry of a max pool, or None if it is not a valid one."""
    *sizes, ceil_mode = geometry
    pairs = [(y, y) if type(y) is int else y * (3 - len(y)) for y in sizes]
    if x.ndim != 4 or any(len(y) != 2 for y in pairs):
        return None
    shape = list(x.shape[:2])
    for size, window, stride, padding in zip(x.shape[2:], *pairs, strict=True):
        room = size + 2 * padding - window
        if min(window, stride) < 1 or not 0 <= 2 * padding <= window or room < 0:
            return None
        steps = (room + (stride - 1) * ceil_mode) // stride
        shape.append(steps + (steps * stride < size + padding))
    return specs.image_like(shape, x), (*pairs, ceil_mode)


def _max_pool(
    graph: Graph,
    function: Function,
    /,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    return_indices: Any = False,
) -> Any:
    node = floats_of(graph, input)
    geometry = _hashable(kernel_size, stride or kernel_size, padding, bool(ceil_mode))
    if node is None or geometry is None or return_indices or dilation not in (1, (1, 1), [1, 1]):
        return NotImplemented
    if (found := _pooled(node.spec, *geometry)) is None:
        return NotImplemented
    return graph.defer(
        Node("max_pool", functools.partial(kernels.max_pool, *found), (node,), found[0])
    )


RULES[functional.max_pool2d] = _max_pool


# ---- Norms ----


def _batch_norm(
    graph: Graph,
    function: Function,
    /,
    input: Any,
    mean: Any,
    variance: Any,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Any:
    node = floats_of(graph, input)
    if node is None or training or mean is None or variance is None or node.spec.ndim < 2:
        return NotImplemented
    spec, vectors = node.spec, (mean, variance, weight, bias)
    is_dense = spec.is_contiguous or specs.is_channels_last(spec)
    if not is_dense or not _are_vectors(spec.shape[1], spec, *vectors) or not eps > 0:
        return NotImplemented
    inputs, result = (node, *vectors, False, momentum, eps), specs.like(spec, spec.dtype)
    return graph.defer(Node("batch_norm", function, inputs, result, (*vectors, eps)))


RULES[functional.batch_norm] = _batch_norm


def _norm_operands(graph: Graph, x: Any, shape: Any, eps: Any, *terms: Any) -> list[Any] | None:
    """Return the nodes of a norm's operand and of its weight and bias, if all are valid."""
    node = floats_of(graph, x)
    if node is None or not isinstance(shape, tuple | list) or not isinstance(eps, float):
        return None
    if not shape or node.spec.shape[-len(shape) :] != tuple(shape) or not 0 <= eps < math.inf:
        return None
    nodes: list[Node | None] = [node]
    for term in terms:
        nodes.append(found := None if term is None else floats_of(graph, term))
        if term is not None and (
            found is None
            or found.spec.shape != tuple(shape)
            or found.spec.device != node.spec.device
        ):
            return None
    return nodes


@rule("layer_norm")
def _layer_norm(
    graph: Graph,
    function: Function,
    /,
    input: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
) -> Any:
    if (nodes := _norm_operands(graph, input, normalized_shape, eps, weight, bias)) is None:
        return NotImplemented
    spec = specs.dense(nodes[0].spec)
    compute = functools.partial(kernels.norm, nn.layer_norm, spec, -len(normalized_shape), eps)
    return graph.defer(Node("other", compute, tuple(nodes), spec))


@rule("rms_norm")
def _rms_norm(
    graph: Graph,
    function: Function,
    /,
    input: Any,
    normalized_shape: Any,
    weight: Any = None,
    eps: Any = None,
) -> Any:
    if eps is None and input.dtype is torch.float32:
        eps = torch.finfo(torch.float32).eps
    nodes = _norm_operands(graph, input, normalized_shape, eps, weight)
    if nodes is None or not nodes[0].spec.is_contiguous:
        return NotImplemented
    spec = specs.dense(nodes[0].spec)
    return graph.defer(patterns.rms_norm(spec, nodes[0], nodes[1], eps, -len(normalized_shape)))


# ---- Attention ----


def _softmax_of(spec: Spec, x: Tensor) -> Tensor:
    nn.softmax(x, out=(out := spec.allocate()))
    return out


@rule("softmax")
def _softmax(
    graph: Graph,
    function: Function,
    /,
    input: Any,
    dim: Any = None,
    *,
    dtype: Any = None,
    _stacklevel: int = 0,
) -> Any:
    if type(input) is not Deferred or (node := floats_of(graph, input)) is None:
        return NotImplemented
    if type(dim) is not int or dtype not in (None, node.spec.dtype, torch.float32):
        return NotImplemented
    if dim not in (-1, node.spec.ndim - 1):
        return in_any_layout(graph, function, input, dim, dtype=dtype)
    spec = specs.like(specs.dense(node.spec), dtype or node.spec.dtype)
    return graph.defer(Node("softmax", functools.partial(_softmax_of, spec), (node,), spec))


@specs.remembered
def _attended(q: Spec, k: Spec, v: Spec, mask: Spec | None, causal: bool, gqa: bool) -> Spec | None:
    if not patterns.is_attention(q, k, v, mask) or not (gqa or q.shape[-3] == k.shape[-3]):
        return None
    if causal and (mask is not None or q.shape[-2] > k.shape[-2]):
        return None
    # PyTorch's fused kernels keep the order of q's axes, and its plain one does not.
    is_fused = q.ndim == 4 and q.shape[-1] == v.shape[-1] and q.strides[-1] == 1
    is_fused = is_fused and k.strides[-1] == v.strides[-1] == 1 and (mask is None or mask.ndim != 3)
    return specs.like(q, q.dtype) if is_fused else specs.with_last(q, v.shape[-1])


@rule("scaled_dot_product_attention")
def _attention(
    graph: Graph,
    function: Function,
    /,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    scale: Any = None,
    enable_gqa: Any = False,
) -> Any:
    q, k, v = node_of(graph, query), node_of(graph, key), node_of(graph, value)
    mask = None if attn_mask is None else node_of(graph, attn_mask)
    if q is None or k is None or v is None or (mask is None and attn_mask is not None):
        return NotImplemented
    if dropout_p or not (scale is None or (isinstance(scale, int | float) and 0 < scale < 1e30)):
        return NotImplemented
    spec = _attended(q.spec, k.spec, v.spec, mask and mask.spec, is_causal, enable_gqa)
    if spec is None:
        return NotImplemented
    compute = functools.partial(kernels.attention, spec, scale, is_causal)
    return graph.defer(Node("other", compute, (q, k, v, mask), spec))
