"""Fused attention."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _abi, _binding, _library
from .._arrays import Array, as_array
from .._epilogue import real
from .._placing import on_any_device
from .._runtime import Choice, Workspace, query
from .._tensor import as_indices
from .._types import UINT8
from ._call import Call, Options, as_floats, native

if TYPE_CHECKING:
    from typing_extensions import Unpack

_pack_params = _abi.packer(_abi.AttentionParams)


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
        v: [batch or 1, key heads, keys, value width]. A hidden key's value should be finite.
        causal: The last query sees every key, and each one before it one key fewer.
        mask: Broadcasts to [batch, heads, queries, keys]. Floats are added to the scores. Booleans
            and integers hide a key where they are 0.
        scale: By default `1 / sqrt(width)`.
        key_count: How many of the keys are in use: an integer, or one for each batch item. The rest
            are never read. As an array, it lets a bound call serve a cache as that fills.
        workspace: As in `matmul`, of the size that `attention_query` reports.
        **options: See `mulacc.nn`.
    """
    call, result, arguments = _prepare(
        q,
        k,
        v,
        causal=causal,
        mask=mask,
        scale=scale,
        key_count=key_count,
        workspace=workspace,
        **options,
    )
    call.run(_library.attention, *arguments)
    return call.returned(result)


@on_any_device
def attention_query(q: ArrayLike, k: ArrayLike, v: ArrayLike, **options: Any) -> Choice:  # noqa: ANN401
    """Check the arguments of an `attention` call, and say what it would do."""
    call, _, arguments = _prepare(q, k, v, **options)
    return query(_library.attention_query, *call.arguments(*arguments))


def _describe_mask(call: Call, mask: ArrayLike | None) -> bytes | None:
    if mask is None:
        return None
    array = as_array("mask", mask, exact=True)
    if array.dtype.kind not in "biu":
        return call.parameter("mask", array)
    if array.dtype.itemsize > 1:
        array = _binding.converted(array, np.dtype(bool))
    return call.input("mask", array.view(UINT8))


def _prepare(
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
) -> tuple[Call, Array, tuple[object, ...]]:
    call, q, k, v = Call(**options), as_floats("q", q), as_floats("k", k), as_floats("v", v)
    call.workspace = workspace
    count = (
        None if key_count is None else call.input("key_count", as_indices("key_count", key_count))
    )
    params = _pack_params(
        ctypes.sizeof(_abi.AttentionParams),
        bool(causal),
        # To the library 0 means the default, and this is 0 in float32.
        0 if scale is None else real("scale", scale) or 1e-300,
        call.pointer(_describe_mask(call, mask)),
        call.pointer(count),
    )
    result = call.result((*q.shape[:-1], *v.shape[-1:]), native(q), q)
    tensors = call.input("q", q), call.input("k", k), call.input("v", v), call.output(result)
    return call, result, (*tensors, params)
