"""Convolutions of 8-bit activations, and the ranges that let those stay 8-bit between layers."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import collections
import functools
import math
from typing import Any

import torch
from torch import Tensor

from ... import Quantized, choose_scales, nn, quantize
from . import kernels
from .filters import Filter
from .nodes import Node
from .specs import Spec, remembered

# Each image has its own scale, unless it is so small that Python's time for it would show.
_LEAST_QUANTIZED_ELEMENTS = 16384


@remembered
def _coding(low: float, high: float) -> Quantized:
    """Return codes without elements, whose scale and zero point cover a range."""
    scale, zero = choose_scales(torch.tensor([low, high], dtype=torch.float32).numpy(), "uint8")
    return Quantized(torch.empty(0, dtype=torch.uint8).numpy(), scale, zero)


def _new_codes(coding: Quantized, spec: Spec) -> Quantized:
    spec = kernels.image(spec)
    codes = object.__new__(Quantized)  # Its constructor would check the scale again.
    data = torch.empty_strided(spec.shape, spec.strides, dtype=torch.uint8, device="cpu").numpy()
    vars(codes).update(vars(coding), shape=data.shape, _data=data)
    return codes


def _with_own_scales(layer: Any, spec: Spec, x: Tensor, c: Any, addend: Any, spare: Any) -> Tensor:
    out, terms = kernels.image_and_terms(spec, c, addend, spare)
    step = -(-_LEAST_QUANTIZED_ELEMENTS * len(x) // x.numel())
    parts = [(x, out, terms)]
    if step < len(x):
        slices = (slice(start, start + step) for start in range(0, len(x), step))
        parts = [(x[i], out[i], {name: y[i] for name, y in terms.items()}) for i in slices]
    for images, results, others in parts:
        try:
            codes = quantize(images, "uint8")
        except ValueError:
            if images.isfinite().all():
                raise
            results.fill_(math.nan)
        else:
            layer(codes, out=results, **others)
    return out


def _with_given_scales(
    layer: Any,
    spec: Spec,
    reads: Quantized | None,
    writes: Quantized | None,
    x: Any,
    c: Any,
    addend: Any,
    spare: str | None,
) -> Tensor | Quantized:
    """Run a layer. `reads` is for an `x` of floats if the layer needs codes."""
    if reads is not None and type(x) is not Quantized:
        x = quantize(x, "uint8", scale=reads.scale, zero_point=reads.zero_point)
    if writes is None:
        out, terms = kernels.image_and_terms(spec, c, addend, spare)
        layer(x, out=out, **terms)
        return out
    codes, terms = _new_codes(writes, spec), kernels.image_terms(spec, c, addend)
    layer(x, out=codes._data, out_scale=writes.scale, out_zero_point=writes.zero_point, **terms)
    return codes


def _observed(weights: Filter, epilogue: str, function: Any, x: Tensor, *terms: Any) -> Tensor:
    out: Tensor = function(x, *terms)
    for name, y in ("input", x), (epilogue, out):
        low, high = weights.ranges.get(name, (0.0, 0.0))
        least, greatest = float(nn.min(y)), float(nn.max(y))
        if not math.isfinite(least) or not math.isfinite(greatest):
            raise ValueError("calibration has an input for which the model is not finite")
        weights.ranges[name] = min(low, least), max(high, greatest)
    return out


def _pool(spec: Spec, geometry: tuple[Any, ...], x: Any) -> Any:
    if type(x) is not Quantized:
        return kernels.max_pool(spec, geometry, x)
    codes = _new_codes(x, spec)
    kernels.pool_into(codes._data, geometry, x._data)  # The greatest code is the greatest value.
    return codes


def assign(steps: list[Node]) -> None:
    """Choose how each convolution among these nodes, from the last to the first, has its codes.

    A result stays in 8 bits only if all its uses are among these nodes, and take that.
    """
    coded_uses: dict[Node | None, int] = collections.defaultdict(int)
    for node in steps:
        may_be_codes = node.uses == coded_uses.get(node)
        if node.kind == "max_pool" and may_be_codes:
            node.function = functools.partial(_pool, *node.function.args)
            coded_uses[node.inputs[0]] += 1
        if node.kind != "fused" or (weights := node.detail.weights) is None:
            continue
        layer, epilogue = node.function.args[0], node.detail.epilogue
        has_codes, ranges = weights.stored_type is torch.int8, weights.ranges
        if weights.is_calibrating or not ranges:
            if has_codes:
                node.function = functools.partial(_with_own_scales, layer, node.spec)
            if weights.is_calibrating:
                node.function = functools.partial(_observed, weights, epilogue, node.function)
            continue
        reads = _coding(*ranges["input"]) if has_codes else None
        writes = _coding(*ranges[epilogue]) if may_be_codes and epilogue in ranges else None
        node.function = functools.partial(_with_given_scales, layer, node.spec, reads, writes)
        x, *terms = node.inputs
        coded_uses[x] += has_codes
        for term in terms:
            coded_uses[term] += term is not None and term.spec.shape == node.spec.shape
