"""The step of the optimiser AdamW."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.call import Call
from .._arrays.inputs import DType, Output, as_output
from .._arrays.layout import CACHE_ENTRIES, address, pack_pointer, tensor_layout
from .._arrays.options import Workspace
from .._base.arguments import Shape, real
from .._base.dtypes import FLOAT32, INDICES, NARROW_FLOATS, supported_type
from .._devices.context import Context
from .._devices.dispatch import on_any_device
from .._devices.streams import place
from .._ffi import abi, library
from .._recording.recorder import any_recording
from ._operands import as_floats

_pack_params = abi.packer(abi.AdamwParams)
_COUNTERS = (*INDICES, FLOAT32)


def _check_list(name: str, arrays: Sequence[object], weights: Sequence[object]) -> None:
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"{name} is a {type(arrays).__name__}; it must be a list of arrays")
    if len(arrays) != len(weights):
        raise ValueError(f"{name} has {len(arrays)} arrays, but weights has {len(weights)}")


@functools.lru_cache(CACHE_ENTRIES)
def _layout(shape: Shape, strides: Shape, dtype: DType) -> bytes | None:
    """Return what follows `data` in a mulacc_tensor, if the library can take the array as it is."""
    if dtype not in NARROW_FLOATS or len(shape) > abi.MAX_RANK:
        return None
    return tensor_layout("", shape, strides, dtype, tuple(range(-len(shape), 0)))


def _described(call: Call, name: str, arrays: Sequence[Any], *, written: bool = True) -> bytes:
    """Return an array of mulacc_tensor. A model has hundreds, so plain ones take a short way."""
    is_plain_call = any_recording() is None and place.get() is None
    call.keep.append(arrays := tuple(arrays))
    parts: list[bytes] = []
    for i, x in enumerate(arrays):
        is_plain = is_plain_call and type(x) is np.ndarray and x.flags.writeable
        if is_plain and (layout := _layout(x.shape, x.strides, x.dtype)):
            parts += pack_pointer(address(x)), layout
        elif written:
            array = as_output(x, None, f"{name}[{i}]")
            supported_type(f"{name}[{i}]", array.dtype, NARROW_FLOATS)
            parts.append(call.output(array, is_read=True))
        else:
            parts.append(call.input(f"{name}[{i}]", as_floats(f"{name}[{i}]", x)))
    return b"".join(parts)


@on_any_device
def adamw(
    weights: Sequence[Output],
    gradients: Sequence[ArrayLike],
    first_moments: Sequence[Output],
    second_moments: Sequence[Output],
    steps: Output,
    *,
    rate: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
    maximize: bool = False,
    rate_scale: ArrayLike | None = None,
    gradient_scale: ArrayLike | None = None,
    copies: Sequence[Output] | None = None,
    reproducible: bool = False,
    context: Context | None = None,
    workspace: Workspace | None = None,
    stream: object = None,
) -> None:
    """Take one step of AdamW in place, as `torch.optim.AdamW` does, in one pass over memory.

    All that changes from step to step is in arrays, so one bound call serves a whole training.

    Args:
        weights: A list of arrays.
        gradients: One for each of those, of its shape. Every array may have a type of its own.
        first_moments: Likewise. They start as zeros.
        second_moments: Likewise.
        steps: An array of one int32, int64 or float32 that counts the steps. It starts as 0.
        rate: The learning rate.
        betas: How much of each moment a step keeps.
        eps: Added to the root of the second moment.
        weight_decay: A step takes `rate * weight_decay` of each weight away.
        maximize: Go up the gradients.
        rate_scale: An array of one number that multiplies `rate`, as a schedule does.
        gradient_scale: One that multiplies every gradient, to clip it or to undo a scaled loss.
            Unless it is positive and finite, the step is skipped and not counted.
        copies: Arrays that get the new weights too, such as bfloat16 ones for the next products.
        reproducible: Give the same bits on every CPU.
        context: Limits the threads or the instruction set for this call.
        workspace: As in `matmul`, of the size that `query` reports.
        stream: For operands on a GPU, where to enqueue the work.
    """
    call = Call(reproducible=reproducible, context=context, workspace=workspace)
    _check_list("weights", weights, weights)
    _check_list("gradients", gradients, weights)
    _check_list("first_moments", first_moments, weights)
    _check_list("second_moments", second_moments, weights)
    if copies is not None:
        _check_list("copies", copies, weights)
    if len(betas) != 2:
        raise ValueError(f"betas is {betas}; it must be two numbers")
    counter = as_output(steps, None, "steps")
    supported_type("steps", counter.dtype, _COUNTERS)
    params = _pack_params(
        ctypes.sizeof(abi.AdamwParams),
        bool(maximize),
        real("rate", rate),
        *(real("a beta", beta) for beta in betas),
        real("eps", eps),
        real("weight_decay", weight_decay),
        call.pointer(call.parameter("rate_scale", rate_scale)),
        call.pointer(call.parameter("gradient_scale", gradient_scale)),
    )
    call.run(
        library.adamw,
        len(weights),
        _described(call, "weights", weights),
        _described(call, "gradients", gradients, written=False),
        _described(call, "first_moments", first_moments),
        _described(call, "second_moments", second_moments),
        None if copies is None else _described(call, "copies", copies),
        call.output(counter, is_read=True),
        params,
    )
