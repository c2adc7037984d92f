"""Describes the operands of a call on a GPU, with the casts and the scalars that it needs there."""

import functools
from typing import cast

import numpy as np

from .._base.arguments import Shape
from .._base.dtypes import FLOAT32, OPERAND_TYPES
from .._devices.device_array import DeviceArray
from .._devices.discovery import Gpu
from .._devices.memory import Memory, idle_queue, wait
from .._devices.streams import Place
from .._ffi import library
from .._interop.dlpack import Layout
from .._recording.recorder import current, run
from .copies import check_cast
from .inputs import Array, DType
from .layout import CACHE_ENTRIES, Axes, all_axes, pack_pointer, tensor_layout
from .options import stream_options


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


def describe_on_gpu(
    where: Place,
    name: str,
    given: Array | DeviceArray,
    dtype: DType,
    axes: Axes,
    keep: list[object] | None,
) -> bytes:
    """Do what `describe` does, on a GPU. A host array may be only a scalar, which is uploaded."""
    if isinstance(given, DeviceArray):
        array = given
    elif given.size == 1 and keep is not None:
        check_cast(name, given.dtype, dtype)
        array = _constant(where, given.astype(dtype))
        if (steps := current()) is not None:
            steps.host_numbers.append((name, given, given.tobytes()))
    else:
        raise left_on_host(name, where)
    if array.dtype != dtype:
        if keep is None:
            raise TypeError(f"{name} has dtype {array.dtype}; on a GPU it must be {dtype} here")
        array = copy_on_gpu(where, name, array, array.shape, dtype)
    if keep is not None:
        keep.append(array)
    where.used.append(array._memory)
    layout = tensor_layout(name, array.shape, array.strides, dtype, axes)
    return pack_pointer(array.pointer) + cast(bytes, layout)


def copy_on_gpu(where: Place, name: str, x: DeviceArray, shape: Shape, dtype: DType) -> DeviceArray:
    """Return `x` as a float or complex `dtype`, with each axis cut or padded with zeros."""
    if dtype.kind in "iu" or (
        x.dtype not in OPERAND_TYPES and not x.dtype.kind == dtype.kind == "c"
    ):
        raise TypeError(f"{name} has dtype {x.dtype}; on a GPU it must be {dtype} here")

    def convert(source: DeviceArray, to: DeviceArray) -> None:
        keep: list[object] = [where]
        axes = all_axes(name, to.shape)
        sides = [describe_on_gpu(where, name, y, y.dtype, axes, keep) for y in (source, to)]
        run(library.convert, (where.context, *sides, stream_options(where, 0, 0, 0)), keep)

    result = DeviceArray(shape, dtype)
    common = tuple(slice(min(n)) for n in zip(x.shape, shape, strict=True))
    part, to = x[common]._reals(), result[common]._reals()
    to = to[..., : part.shape[-1]]
    if to.nbytes < result.nbytes:
        convert(_constant(where, np.zeros((), FLOAT32)), result._reals())
    convert(part, to)
    return result
