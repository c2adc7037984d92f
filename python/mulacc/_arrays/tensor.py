"""Describes NumPy arrays to the library, as mulacc_tensor structs held in `bytes`.

A struct only points at its array, which may be a temporary copy. So `describe` adds that array to a
list, `keep`, which the caller holds until the C call returns.
"""

import ctypes
import functools
import struct
from typing import cast

import numpy as np

from .._base.arguments import Shape, check_limits
from .._base.dtypes import ANY_CODES, FLOAT32, FLOATS, OPERAND_TYPES
from .._devices.device_array import DeviceArray
from .._devices.discovery import Gpu
from .._devices.memory import Memory, idle_queue, wait
from .._devices.streams import Place, StreamOptions, place
from .._ffi import abi, library
from .._interop.dlpack import Layout
from .._recording.recorder import run
from .copies import converted
from .inputs import Array, DType, not_on_gpu

# The axes of an array that the library sees, each counted from the last (-1) or None for a new one
# of size 1. Leading axes that the array lacks are skipped, and its others must have size 1.
Axes = tuple[int | None, ...]

# Programs repeat a few shapes, and finding what was worked out for one is several times faster than
# working it out. An entry holds no array and takes about 1 KiB.
CACHE_ENTRIES = 1024


# NumPy's ABI fixes this: every compiled extension has PyArray_DATA inlined as the same read.
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


def address(array: Array) -> int:
    """Return `array.ctypes.data`, which takes many times as long."""
    if not isinstance(array, np.ndarray):  # one of NumPy's scalars
        array = np.frombuffer(array, np.uint8)
    return _word_at(id(array) + _DATA_OFFSET).value


_pack_tensor = [abi.packer(abi.Tensor, rank) for rank in range(abi.MAX_RANK + 1)]
_pack_pointer = struct.Struct("P").pack


@functools.lru_cache(CACHE_ENTRIES)
def _layout(name: str, shape: Shape, byte_strides: Shape, dtype: DType, axes: Axes) -> bytes | None:
    """Return what follows `data` in a mulacc_tensor, or None if a stride is not whole elements."""
    for axis, size in enumerate(shape, -len(shape)):
        if size != 1 and axis not in axes:
            raise ValueError(f"{name} has shape {shape}, which does not broadcast to the result's")
    sizes, strides = [], []
    for chosen in axes:
        if chosen is None:
            sizes.append(1)
            strides.append(0)
        elif -chosen <= len(shape):
            stride, rest = divmod(byte_strides[chosen], dtype.itemsize)
            if rest and shape[chosen] > 1:
                return None
            sizes.append(shape[chosen])
            strides.append(stride)
    rank = len(sizes)
    tensor = _pack_tensor[rank](0, ANY_CODES[dtype], rank, 0, *sizes, *strides)
    return tensor[abi.Tensor.type.offset :]


def describe(name: str, array: Array, dtype: DType, axes: Axes, keep: list[object] | None) -> bytes:
    """Return the struct for `array` as a `dtype`.

    If the library cannot use the array as it lies, this describes a copy. A copy is no use as an
    output, for which `keep` is None: then the result is empty.
    """
    if (where := place.get()) is not None:
        return _describe_on_gpu(where, name, array, dtype, axes, keep)
    if isinstance(array, DeviceArray):
        raise not_on_gpu(name)
    if array.dtype == dtype and (layout := _layout(name, array.shape, array.strides, dtype, axes)):
        if keep is not None:
            keep.append(array)
        return _pack_pointer(address(array)) + layout
    if keep is None:
        return b""
    _check_cast(name, array.dtype, dtype)
    if 0 in array.strides:  # A broadcast axis is copied once, not once for each position.
        distinct = array[tuple(slice(None if step else 1) for step in array.strides)]
        return describe(
            name, np.broadcast_to(converted(distinct, dtype), array.shape), dtype, axes, keep
        )
    return describe(name, converted(array, dtype), dtype, axes, keep)


def _check_cast(name: str, own: DType, dtype: DType) -> None:
    if not np.can_cast(own, float if dtype in FLOATS else dtype, "same_kind"):
        raise TypeError(f"{name} has dtype {own}, which cannot be cast to {dtype}")


@functools.lru_cache(CACHE_ENTRIES)
def _uploaded(gpu: Gpu, value: bytes) -> tuple[Memory, int]:
    memory = Memory(gpu, idle_queue(gpu))
    pointer = memory.allocate(len(value), memory.queue)
    library.check(library.upload(memory.context, pointer, value, len(value), memory.queue.handle))
    return memory, pointer


def _constant(where: Place, value: Array) -> DeviceArray:
    """Return one number on a GPU. It has a stream of its own, so no queued work delays it."""
    memory, pointer = _uploaded(where.gpu, value.tobytes())
    if where.is_captured:
        library.check(library.synchronize(memory.context, memory.queue.handle))
    elif (queue := where.queue.for_any_thread).handle not in memory.readers:
        wait(memory.context, queue, memory.queue)
        memory.add_reader(queue)
    return DeviceArray._over(memory, Layout(pointer, value.shape, (0,) * value.ndim, value.dtype))


def left_on_host(name: str, where: Place) -> ValueError:
    """Return the error for an array on the host in a call that runs on a GPU."""
    return ValueError(
        f"{name} is in the host's memory, but the call runs on {where.gpu}; see mulacc.to_device"
    )


def _describe_on_gpu(
    where: Place,
    name: str,
    given: Array | DeviceArray,
    dtype: DType,
    axes: Axes,
    keep: list[object] | None,
) -> bytes:
    if isinstance(given, DeviceArray):
        array = given
    elif given.size == 1 and keep is not None:
        _check_cast(name, given.dtype, dtype)
        array = _constant(where, given.astype(dtype))
    else:
        raise left_on_host(name, where)
    if array.dtype != dtype:
        if keep is None:
            raise TypeError(f"{name} has dtype {array.dtype}; on a GPU it must be {dtype} here")
        array = copy_on_gpu(where, name, array, array.shape, dtype)
    if keep is not None:
        keep.append(array)
    where.used.append(array._memory)
    layout = _layout(name, array.shape, array.strides, dtype, axes)
    return _pack_pointer(array.pointer) + cast(bytes, layout)


def copy_on_gpu(where: Place, name: str, x: DeviceArray, shape: Shape, dtype: DType) -> DeviceArray:
    """Return `x` as a float or complex `dtype`, with each axis cut or padded with zeros."""
    if dtype.kind in "iu" or (
        x.dtype not in OPERAND_TYPES and not x.dtype.kind == dtype.kind == "c"
    ):
        raise TypeError(f"{name} has dtype {x.dtype}; on a GPU it must be {dtype} here")

    def convert(source: DeviceArray, to: DeviceArray) -> None:
        keep: list[object] = [where]
        axes = all_axes(name, to.shape)
        sides = [_describe_on_gpu(where, name, y, y.dtype, axes, keep) for y in (source, to)]
        run(library.convert, (where.context, *sides, stream_options(where, 0, 0, 0)), keep)

    result = DeviceArray(shape, dtype)
    common = tuple(slice(min(n)) for n in zip(x.shape, shape, strict=True))
    part, to = x[common]._reals(), result[common]._reals()
    to = to[..., : part.shape[-1]]
    if to.nbytes < result.nbytes:
        convert(_constant(where, np.zeros((), FLOAT32)), result._reals())
    convert(part, to)
    return result


_pack_options = abi.packer(abi.Options)
_OPTIONS_SIZE = ctypes.sizeof(abi.Options)


def stream_options(where: Place | None, flags: int, workspace: int, size: int) -> bytes:
    """Return a mulacc_options."""
    if where is None:
        return _pack_options(_OPTIONS_SIZE, flags, 0, workspace, size)
    return StreamOptions(_pack_options(_OPTIONS_SIZE, flags, where.queue.handle, workspace, size))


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


def all_axes(name: str, shape: Shape) -> Axes:
    """Return the axes with which the library sees an array as it is."""
    axes = tuple(range(-len(shape), 0))
    if len(axes) > abi.MAX_RANK:
        axes = tuple(axis for axis in axes if shape[axis] != 1)
    if len(axes) > abi.MAX_RANK:
        raise ValueError(
            f"{name} has shape {shape}; at most {abi.MAX_RANK} axes may have a size other than 1"
        )
    return axes
