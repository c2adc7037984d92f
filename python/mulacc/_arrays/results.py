"""Makes the arrays that hold results."""

import functools
import math
from typing import Any, cast

import numpy as np

from .._base.arguments import Shape, check_size
from .._devices.device_array import DeviceArray
from .._devices.streams import place
from .._recording.recorder import any_recording, current, note_result
from .inputs import Array, DType
from .layout import CACHE_ENTRIES, address

# A store that straddles two cache lines costs double. Below this size, which a first-level cache
# holds, that loses less than the microsecond that aligning takes.
_ALIGN_FROM_BYTES = 32 * 1024
_CACHE_LINE = 64


def new_output(shape: Shape, dtype: DType) -> Array:
    """Return an uninitialised row-major array, which starts on a cache line if it is large."""
    size = math.prod(shape) * dtype.itemsize
    is_plain = size < _ALIGN_FROM_BYTES and place.get() is None
    result = np.empty(shape, dtype) if is_plain else _allocate(shape, dtype, size)
    if any_recording() is not None:
        note_result(result)
    return result


def _allocate(shape: Shape, dtype: DType, size: int) -> Array:
    if place.get() is not None:
        return cast(Array, DeviceArray(shape, dtype))
    if size >> 59:
        check_size("the result", shape)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -address(memory) % _CACHE_LINE)


def memory_order(array: Array) -> list[int]:
    """Return the axes from the slowest in memory to the fastest."""
    return sorted(
        range(array.ndim), key=lambda i: -abs(array.strides[i]) if array.shape[i] > 1 else -math.inf
    )


def new_in_order(shape: Shape, dtype: DType, order: list[int]) -> Array:
    """Return an array as `new_output` does, whose axes lie in memory in this order."""
    return new_output(tuple(shape[i] for i in order), dtype).transpose(np.argsort(order).tolist())


@functools.lru_cache(CACHE_ENTRIES)
def _order_like(x: Shape, strides: Shape, result: Shape) -> tuple[Shape, Shape]:
    """Return the result's shape in the memory order of `x`, and the transpose that undoes that.

    An axis of size 1 counts too, since a single channel can be first or last.
    """
    order = sorted(range(len(x)), key=lambda i: (-abs(strides[i] or math.inf), x[i] == 1))
    return tuple(result[i] for i in order), tuple(map(order.index, range(len(x))))


def new_like(like: Array, shape: Shape, dtype: DType) -> Array:
    """Return an array as `new_output` does, in the memory order of another of the same rank."""
    stored, back = _order_like(like.shape, like.strides, shape)
    return new_output(stored, dtype).transpose(back)


def array_or_scalar(result: Array) -> Any:  # noqa: ANN401
    """Return a result without axes as a scalar, as NumPy does, unless it is still to be filled."""
    return result if result.ndim or current() is not None else result[()]
