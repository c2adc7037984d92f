"""Fused attention."""

from __future__ import annotations

import ctypes
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import copies
from .._arrays.call import Call
from .._arrays.indices import as_indices
from .._arrays.inputs import Array, as_array
from .._arrays.options import Workspace
from .._base.arguments import Unpack, real
from .._base.dtypes import UINT8, native
from .._devices.device_array import DeviceArray
from .._devices.dispatch import on_any_device
from .._ffi import abi, library
from ._operands import Options, as_floats
from ._pooling import max_pool

_pack_params = abi.packer(abi.AttentionParams)


@on_any_device
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    causal: bool = False,
    mask: ArrayLike | None = None,
    scale: float | None = None,
    key_count: ArrayLike | None = None,
    workspace: Workspace | None = None,
    **options: Unpack[Options],
) -> Array:
    """Return `softmax(scale * q @ k.mT + mask) @ v`, without the scores ever being whole in memory.

    A query that sees no key gets zeros. The result has the memory order of `q`.

    Args:
        q: [batch, heads, queries, width].
        k: [batch or 1, key heads, keys, width]. Each key head serves adjacent heads of `q`.
        v: [batch or 1, key heads, keys, value width].
        causal: The last query sees every key, and each one before it one key fewer.
        mask: Broadcasts to [batch, heads, queries, keys]. Floats are added to the scores. Booleans
            and integers hide a key where they are 0.
        scale: By default `1 / sqrt(width)`.
        key_count: How many of the keys are in use: an integer, or one for each batch item. The rest
            are never read. As an array, it lets a bound call serve a cache as that fills.
        workspace: As in `matmul`, of the size that `query` reports.
        **options: Those of every network operator.
    """
    call = Call(workspace=workspace, **options)
    q, k, v = as_floats("q", q), as_floats("k", k), as_floats("v", v)
    shape = (*q.shape[:-1], *v.shape[-1:])
    if len(shape) == 4 and (shape[3] > abi.MAX_ATTENTION_WIDTH or shape[2] >> 31):
        raise ValueError(
            f"the result has shape {shape}; the limits are a width of "
            f"{abi.MAX_ATTENTION_WIDTH} and fewer than 2^31 queries"
        )
    count = (
        None if key_count is None else call.input("key_count", as_indices("key_count", key_count))
    )
    params = _pack_params(
        ctypes.sizeof(abi.AttentionParams),
        bool(causal),
        # To the library 0 means the default, and this is 0 in float32.
        0 if scale is None else real("scale", scale) or 1e-300,
        call.pointer(_describe_mask(call, mask)),
        call.pointer(count),
    )
    result = call.result(shape, native(q), q)
    tensors = call.input("q", q), call.input("k", k), call.input("v", v), call.output(result)
    call.run(library.attention, *tensors, params)
    return call.returned(result)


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
