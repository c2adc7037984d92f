"""Fused attention."""

from __future__ import annotations

import ctypes
from typing import Any, SupportsIndex, cast

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import copies
from .._arrays.call import Call, given_or
from .._arrays.indices import as_indices
from .._arrays.inputs import Array, DType, Output, as_array
from .._arrays.options import Workspace
from .._arrays.results import new_output
from .._base.arguments import Unpack, check_limits, check_size, integer, real
from .._base.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT8,
    NARROW_FLOATS,
    UINT8,
    native,
    supported_type,
)
from .._devices.device_array import DeviceArray
from .._devices.dispatch import on_any_device
from .._ffi import abi, library
from .._format.quantized import Quantized
from .._recording.recorder import refuse_result
from . import _selection
from ._operands import Options
from ._pooling import max_pool

_pack_params = abi.packer(abi.AttentionParams)
_LONGEST = 2**31 - 1  # No sequence is longer, so no wider window hides less.


@on_any_device
def attention(
    q: ArrayLike,
    k: ArrayLike | Quantized,
    v: ArrayLike | Quantized,
    *,
    causal: bool = False,
    mask: ArrayLike | None = None,
    scale: float | None = None,
    key_count: ArrayLike | None = None,
    window: int | None = None,
    soft_cap: float | None = None,
    query_start: ArrayLike | None = None,
    key_start: ArrayLike | None = None,
    page_table: ArrayLike | None = None,
    round_weights: bool = False,
    return_log_sum_exp: bool = False,
    workspace: Workspace | None = None,
    **options: Unpack[Options],
) -> Any:  # noqa: ANN401
    """Return `softmax(scale * q @ k.mT + mask) @ v`, without the scores ever being whole in memory.

    A query that sees no key gets zeros. The result has the memory order of `q`. A bound call
    rereads every array, and so every count and table.

    Args:
        q: [batch, heads, queries, width]. On the CPU it may be float64, if `k` and `v` are too.
        k: [batch or 1, key heads, keys, width]. Each key head serves adjacent heads of `q`.
            It may be `Quantized` to int8, with no zero points and any groups along the width,
            which may also be two axes: [groups, 32, 64 or 128].
        v: [batch or 1, key heads, keys, value width], likewise.
        causal: The last query sees every key, and each one before it one key fewer.
        mask: Broadcasts to [batch, heads, queries, keys]. Floats are added to the scores. Booleans
            and integers hide a key where they are 0.
        scale: By default `1 / sqrt(width)`.
        key_count: How many of the keys are in use: an integer, or one for each batch item. The rest
            are never read. As an array, it lets a bound call serve a cache as that fills.
        window: A query sees only the keys that are fewer than this many places from its own. The
            last query has the place of the last key in use.
        soft_cap: A score `s` becomes `soft_cap * tanh(s / soft_cap)` before the mask is added.
        query_start: For a ragged batch, batch + 1 indices that never decrease. `q` is then
            [1, heads, all queries, width], and item i has those from `query_start[i]` up to
            `query_start[i + 1]`. Queries of no item get zeros.
        key_start: The same for `k` and `v`.
        page_table: [batch or 1, most pages]. `k` and `v` are then [pages, key heads, page size,
            width], and row i lists the pages of item i. Entries are read only for keys that are in
            use and in some query's window.
        round_weights: If `q`, `k` and `v` are bfloat16, the softmax's weights may be rounded to
            that too, which a CPU with bf16 instructions multiplies faster.
        return_log_sum_exp: Also return, for `attention_gradient`, the [batch, heads, queries]
            logarithms of the softmax's denominators. A query that sees no key gets -inf.
        workspace: As in `matmul`, of the size that `query` reports.
        **options: Those of every network operator.
    """
    call = Call(workspace=workspace, **options)
    q = _as_values("q", q)
    k, v = _as_cache("k", k, q), _as_cache("v", v, q)
    is_split = isinstance(v, Quantized) and len(v.shape) == 5
    shape = (*q.shape[:-1], *([v.shape[3] * v.shape[4]] if is_split else v.shape[-1:]))
    if len(shape) == 4 and (shape[3] > abi.MAX_ATTENTION_WIDTH or shape[2] >> 31):
        raise ValueError(
            f"the result has shape {shape}; the limits are a width of "
            f"{abi.MAX_ATTENTION_WIDTH} and fewer than 2^31 queries"
        )
    choices = _types_like(q)
    result = call.result(shape, native(q), q, choices)
    sums = new_output(shape[:-1], choices[0]) if return_log_sum_exp else None
    params = _params(
        call,
        _describe_mask(call, mask, q),
        None if sums is None else call.output(sums),
        causal,
        scale,
        window,
        soft_cap,
        round_weights,
        (key_count, query_start, key_start, page_table),
    )
    inputs = call.input("q", q), _describe_cache(call, "k", k), _describe_cache(call, "v", v)
    call.run(library.attention, *inputs, call.output(result), params)
    return call.returned(result) if sums is None else (call.returned(result), sums)


@on_any_device
def attention_gradient(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    y: ArrayLike,
    dy: ArrayLike,
    log_sum_exp: ArrayLike | None = None,
    *,
    causal: bool = False,
    mask: ArrayLike | None = None,
    scale: float | None = None,
    key_count: ArrayLike | None = None,
    window: int | None = None,
    soft_cap: float | None = None,
    query_start: ArrayLike | None = None,
    key_start: ArrayLike | None = None,
    round_weights: bool = False,
    mask_gradient: bool = False,
    dk_out: Output | None = None,
    dv_out: Output | None = None,
    workspace: Workspace | None = None,
    **options: Unpack[Options],
) -> tuple[Array, ...]:
    """Return the gradients of `q`, `k` and `v`, in memory that is linear in the lengths.

    `q`, `k`, `v` and the keywords up to `round_weights` are those of `attention`. That one also
    lets the gradients of the scores be rounded to bfloat16. Each gradient has the shape and the
    memory order of its operand.

    Args:
        q: The queries.
        k: The keys, which are not quantised.
        v: The values, likewise.
        y: What `attention` returned.
        dy: The gradient of that.
        log_sum_exp: What `attention` returned with `return_log_sum_exp`. Without it, the call takes
            a fifth longer.
        causal: As it was.
        mask: As it was.
        scale: As it was.
        key_count: As it was.
        window: As it was.
        soft_cap: As it was.
        query_start: As it was.
        key_start: As it was.
        round_weights: As it was.
        mask_gradient: Also return the gradient of a float `mask`, such as a learned bias. That
            takes memory for all the scores.
        dk_out: Where to write the gradient of `k`.
        dv_out: Where to write the gradient of `v`.
        workspace: As in `matmul`, of the size that `query` reports.
        **options: `out` is for the gradient of `q`, and `out_dtype` for every new array.
    """
    call = Call(workspace=workspace, **options)
    q = _as_values("q", q)
    k, v = _as_values("k", k, q), _as_values("v", v, q)
    for name, x in ("q", q), ("k", k), ("v", v):
        if x.ndim != 4:
            raise ValueError(
                f"{name} has shape {x.shape}; it must be [batch, heads, length, width]"
            )
    choices = _types_like(q)
    starts = None if query_start is None else as_indices("query_start", query_start)
    batch = len(q) if starts is None else max(starts.size - 1, 0)
    items = batch if key_start is None else 1
    dq = call.result(q.shape, native(q), q, choices)
    wanted = [
        call.other_result("dk_out", dk_out, k.shape, native(k), k, choices),
        call.other_result("dv_out", dv_out, v.shape, native(v), v, choices),
    ]
    shapes = [(items, *k.shape[1:]), (items, *v.shape[1:])]
    if mask_gradient:
        bias = None if mask is None else as_array("mask", mask, exact=True)
        if bias is None or bias.dtype.kind in "biu":
            raise ValueError("mask_gradient is set, but there is no mask of floats")
        dtype = native(bias) if native(bias) in choices else choices[0]
        wanted.append(call.other_result("dmask", None, bias.shape, dtype, bias, choices))
        shapes.append((batch, *q.shape[1:3], k.shape[2]))
    # The library leaves to us the sums over the axes along which an operand is shared.
    whole = [
        x if x.shape == shape else new_output(shape, choices[0])
        for x, shape in zip(wanted, shapes, strict=True)
    ]
    sums = None if log_sum_exp is None else as_array("log_sum_exp", log_sum_exp)
    params = _params(
        call,
        _describe_mask(call, mask, q),
        None if sums is None else call.input("log_sum_exp", sums, choices[0]),
        causal,
        scale,
        window,
        soft_cap,
        round_weights,
        (key_count, starts, key_start, None),
    )
    operands = {"q": q, "k": k, "v": v, "y": _as_values("y", y, q), "dy": _as_values("dy", dy, q)}
    inputs = [call.input(name, x) for name, x in operands.items()]
    outputs = [*map(call.output, (dq, *whole)), None][:4]
    call.run(library.attention_gradient, *inputs, *outputs, params)
    options["out_dtype"] = None
    for result, terms in zip(wanted, whole, strict=True):
        if result is not terms:
            _sum_into(result, terms, options)
    dk, dv, *dmask = wanted
    return call.returned(dq), given_or(dk_out, dk), given_or(dv_out, dv), *dmask


def _sum_into(result: Array, terms: Array, options: Options) -> None:
    """Sum `terms` over the axes along which `result` broadcasts to it."""
    options["out"] = kept = result[(None,) * (terms.ndim - result.ndim) + (...,)]
    axes = tuple(i for i, size in enumerate(kept.shape) if size == 1)
    if terms.dtype == FLOAT64:  # The library's reductions have no float64.
        refuse_result("summing a float64 gradient over a shared axis", terms)
        terms.sum(axes, out=kept, keepdims=True)
    else:
        _selection.sum(terms, axes, keepdims=True, **options)


def _params(
    call: Call,
    mask: bytes | None,
    log_sum_exp: bytes | None,
    causal: bool,
    scale: float | None,
    window: int | None,
    soft_cap: float | None,
    round_weights: bool,
    indices: tuple[ArrayLike | None, ...],
) -> bytes:
    key_count, query_start, key_start, page_table = indices
    if window is not None and not isinstance(window, SupportsIndex):
        raise TypeError(f"window is {window!r}; it must be one integer, or None")
    if window is not None and integer("window", window) < 1:
        raise ValueError(f"window is {window}; it must be positive, or None")
    if soft_cap is not None and real("soft_cap", soft_cap) <= 0:
        raise ValueError(f"soft_cap is {soft_cap}; it must be positive, or None")
    return _pack_params(
        ctypes.sizeof(abi.AttentionParams),
        bool(causal),
        # To the library 0 means the default, and this is 0 in float32.
        0 if scale is None else real("scale", scale) or 1e-300,
        call.pointer(mask),
        0 if key_count is None else _indices(call, "key_count", key_count),
        0 if window is None else min(integer("window", window), _LONGEST),
        bool(round_weights),
        0 if soft_cap is None else soft_cap,
        0 if query_start is None else _indices(call, "query_start", query_start),
        0 if key_start is None else _indices(call, "key_start", key_start),
        0 if page_table is None else _indices(call, "page_table", page_table),
        call.pointer(log_sum_exp),
    )


def _types_like(q: Array) -> tuple[DType, ...]:
    """Return the types that a result may have, of which the first is that of the arithmetic."""
    return (FLOAT64,) if native(q) == FLOAT64 else NARROW_FLOATS


def _as_values(name: str, value: ArrayLike, q: Array | None = None) -> Array:
    """Return an input that may be float64. Lists become that if `q` is."""
    array = as_array(name, value, FLOAT32 if q is None else _types_like(q)[0])
    if array.dtype not in FLOATS:
        supported_type(name, array.dtype, FLOATS)
    if array.size >> 59:
        check_size(name, array.shape)
    return array


def _as_cache(name: str, value: ArrayLike | Quantized, q: Array) -> Array | Quantized:
    if not isinstance(value, Quantized):
        return _as_values(name, value, q)
    if value.dtype != INT8:
        raise TypeError(f"{name} is quantised to {value.dtype}; it must be int8")
    check_limits(name, value.shape)
    return value


def _describe_cache(call: Call, name: str, cache: Array | Quantized) -> bytes:
    if isinstance(cache, Quantized):
        return cache._describe(name, tuple(range(-len(cache.shape), 0)), call.keep)
    return call.input(name, cache)


def _indices(call: Call, name: str, value: ArrayLike) -> int:
    return call.pointer(call.input(name, as_indices(name, value)))


def _describe_mask(call: Call, mask: ArrayLike | None, q: Array) -> bytes | None:
    if mask is None:
        return None
    array = as_array("mask", mask, exact=True)
    if array.dtype.kind not in "biu":
        is_wide = native(q) == native(array) == FLOAT64
        return call.input("mask", array) if is_wide else call.parameter("mask", array)
    if array.dtype.itemsize > 1 and isinstance(array, DeviceArray):
        array = _greatest_bytes(array)
    elif array.dtype.itemsize > 1:
        array = copies.converted(array, np.dtype(bool))
    return call.input("mask", array.view(UINT8))


def _greatest_bytes(mask: DeviceArray) -> Array:
    """Return the greatest byte of each integer, which is 0 only if that is.

    Pooling is the one reduction that a GPU has for bytes.
    """
    if mask.ndim > 4:
        raise ValueError(f"mask has shape {mask.shape}; it may have at most 4 axes")
    mask = mask[tuple(slice(None if step else 1) for step in mask.strides)][
        (None,) * (4 - mask.ndim)
    ]
    split = mask._view((*mask.shape, mask.dtype.itemsize), (*mask.strides, 1))
    split.dtype = UINT8
    greatest = max_pool(split, (1, 1, mask.dtype.itemsize)) if mask.size else split
    return cast(Array, greatest[..., 0])
