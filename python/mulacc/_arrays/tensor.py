"""Describes arrays to the library, as mulacc_tensor structs held in `bytes`.

A struct only points at its array, which may be a temporary copy. So `describe` adds that array to a
list, `keep`, which the caller holds until the C call returns.
"""

import ctypes

import numpy as np

from .._base.arguments import Shape, check_limits
from .._devices.device_array import DeviceArray
from .._devices.streams import place
from .._ffi import abi
from .copies import check_cast, converted
from .device_operands import describe_on_gpu
from .inputs import Array, DType, not_on_gpu
from .layout import Axes, address, pack_pointer, tensor_layout


def describe(name: str, array: Array, dtype: DType, axes: Axes, keep: list[object] | None) -> bytes:
    """Return the struct for `array` as a `dtype`.

    If the library cannot use the array as it lies, this describes a copy. A copy is no use as an
    output, for which `keep` is None: then this returns empty bytes.
    """
    if (where := place.get()) is not None:
        return describe_on_gpu(where, name, array, dtype, axes, keep)
    if isinstance(array, DeviceArray):
        raise not_on_gpu(name)
    if array.dtype == dtype and (
        layout := tensor_layout(name, array.shape, array.strides, dtype, axes)
    ):
        if keep is not None:
            keep.append(array)
        return pack_pointer(address(array)) + layout
    if keep is None:
        return b""
    check_cast(name, array.dtype, dtype)
    if 0 in array.strides:  # A broadcast axis is copied once, not once for each position.
        distinct = array[tuple(slice(None if step else 1) for step in array.strides)]
        return describe(
            name, np.broadcast_to(converted(distinct, dtype), array.shape), dtype, axes, keep
        )
    return describe(name, converted(array, dtype), dtype, axes, keep)


def describe_whole(name: str, array: Array, dtype: DType, keep: list[object]) -> bytes:
    """Return the struct for `array` with all its axes, as `describe` does."""
    if array.ndim > abi.MAX_RANK:
        check_limits(name, array.shape)
    return describe(name, array, dtype, tuple(range(-array.ndim, 0)), keep)


def shape_only(shape: Shape, code: int = abi.F32) -> bytes:
    """Return a mulacc_tensor that has no data."""
    return bytes(abi.Tensor(type=code, rank=len(shape), size=shape))


def with_type(struct: bytes, code: int) -> bytes:
    """Return a mulacc_tensor like this one, of a type that NumPy has no name for."""
    tensor = abi.Tensor.from_buffer_copy(struct)
    tensor.type = code
    return bytes(tensor)


def pointer_to(struct: bytes, keep: list[object]) -> int:
    """Return the address of a mulacc_tensor with these bytes, which is valid while `keep` lives."""
    tensor = abi.Tensor.from_buffer_copy(struct)
    keep.append(tensor)
    return ctypes.addressof(tensor)
