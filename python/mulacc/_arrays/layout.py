"""Where an array's elements lie, in the form that a mulacc_tensor holds. Layouts are cached."""

import ctypes
import functools
import struct

import numpy as np

from .._base.arguments import Shape
from .._base.dtypes import ANY_CODES
from .._ffi import abi
from .inputs import Array, DType

# These say which axes of an array the library sees. Each is counted from the last (-1), or is None
# for a new axis of size 1. Leading axes that the array lacks are skipped, and any axis of the array
# that is not listed must have size 1.
Axes = tuple[int | None, ...]

# Programs repeat a few shapes, and finding what was worked out for one is several times faster than
# working it out. An entry holds no array and takes about 1 KiB.
CACHE_ENTRIES = 1024


_pack_tensor = [abi.packer(abi.Tensor, rank) for rank in range(abi.MAX_RANK + 1)]
pack_pointer = struct.Struct("P").pack


@functools.lru_cache(CACHE_ENTRIES)
def tensor_layout(
    name: str, shape: Shape, byte_strides: Shape, dtype: DType, axes: Axes
) -> bytes | None:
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


# An ndarray's data pointer follows its object header. NumPy's ABI fixes that, since every compiled
# extension has the same read inlined as PyArray_DATA.
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


def address(array: Array) -> int:
    """Return `array.ctypes.data`, which takes many times as long."""
    if not isinstance(array, np.ndarray):  # It is one of NumPy's scalars.
        array = np.frombuffer(array, np.uint8)
    return _word_at(id(array) + _DATA_OFFSET).value


def byte_at(pointer: int) -> Array:
    """Return an array of the one byte at an address, which it does not keep alive."""
    return np.asarray(ctypes.c_uint8.from_address(pointer))
