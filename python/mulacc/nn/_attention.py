"""Fused attention."""

from __future__ import annotations

import ctypes
import operator
from typing import SupportsIndex, cast

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import copies
from .._arrays.call import Call
from .._arrays.indices import as_indices
from .._arrays.inputs import Array, as_array
from .._arrays.options import Workspace
from .._base.arguments import Unpack, check_limits, real
from .._base.dtypes import INT8, UINT8, native
from .._devices.device_array import DeviceArray
from .._devices.dispatch import on_any_device
from .._ffi import abi, library
from .._format.quantized import Quantized
from ._operands import Options, as_floats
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
    workspace: Workspace | None = None,
    **options: Unpack[Options],
) -> Array:
    """Return `softmax(scale * q @ k.mT + mask) @ v`, without the scores ever being whole in memory.

    A query that sees no key gets zeros. The result has the memory order of `q`. A bound call
    rereads every array, and so every count and table.

    Args:
        q: [batch, heads, queries, width].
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
        workspace: As in `matmul`, of the size that `query` reports.
        **options: Those of every network operator.
    """
    call = Call(workspace=workspace, **options)
    q, k, v = as_floats("q", q), _as_cache("k", k), _as_cache("v", v)
    is_split = isinstance(v, Quantized) and len(v.shape) == 5
    shape = (*q.shape[:-1], *([v.shape[3] * v.shape[4]] if is_split else v.shape[-1:]))
    if len(shape) == 4 and (shape[3] > abi.MAX_ATTENTION_WIDTH or shape[2] >> 31):
        raise ValueError(
            f"the result has shape {shape}; the limits are a width of "
            f"{abi.MAX_ATTENTION_WIDTH} and fewer than 2^31 queries"
        )
    if window is not None and not isinstance(window, SupportsIndex):
        raise TypeError(f"window is {window!r}; it must be one integer, or None")
    if window is not None and operator.index(window) < 1:
        raise ValueError(f"window is {window}; it must be positive, or None")
    if soft_cap is not None and real("soft_cap", soft_cap) <= 0:
        raise ValueError(f"soft_cap is {soft_cap}; it must be positive, or None")
    params = _pack_params(
        ctypes.sizeof(abi.AttentionParams),
        bool(causal),
        # To the library 0 means the default, and this is 0 in float32.
        0 if scale is None else real("scale", scale) or 1e-300,
        call.pointer(_describe_mask(call, mask)),
        0 if key_count is None else _indices(call, "key_count", key_count),
        0 if window is None else min(operator.index(window), _LONGEST),
        bool(round_weights),
        0 if soft_cap is None else soft_cap,
        0 if query_start is None else _indices(call, "query_start", query_start),
        0 if key_start is None else _indices(call, "key_start", key_start),
        0 if page_table is None else _indices(call, "page_table", page_table),
        0,
    )
    result = call.result(shape, native(q), q)
    inputs = call.input("q", q), _describe_cache(call, "k", k), _describe_cache(call, "v", v)
    call.run(library.attention, *inputs, call.output(result), params)
    return call.returned(result)


def _as_cache(name: str, value: ArrayLike | Quantized) -> Array | Quantized:
    if not isinstance(value, Quantized):
        return as_floats(name, value)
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


def _describe_mask(call: Call, mask: ArrayLike | None) -> bytes | None:
    if mask is None:
        return None
    array = as_array("mask", mask, exact=True)
    if array.dtype.kind not in "biu":
        return call.parameter("mask", array)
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
