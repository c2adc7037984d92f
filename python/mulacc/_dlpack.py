"""Reads and makes DLPack capsules, by which libraries lend each other their arrays."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64
from typing import NamedTuple

import ml_dtypes
import numpy as np

CUDA, CUDA_MANAGED = 2, 13

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}


class _Tensor(ctypes.Structure):
    """DLTensor, with which a capsule named "dltensor" starts."""

    _fields_ = (
        ("data", c_size_t),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_inside = ctypes.PYFUNCTYPE(POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Layout(NamedTuple):
    """Where an array's elements are. The strides are in bytes."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Return those of a row-major array."""
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(size, 1)
    return tuple(reversed(strides))


def read(name: str, capsule: object) -> Layout:
    """Return what a capsule holds, which lasts as long as the capsule does."""
    tensor = _inside(capsule, b"dltensor").contents
    if tensor.code not in _KINDS or tensor.lanes != 1 or tensor.bits < 8 << (1 < tensor.code < 6):
        raise TypeError(f"{name} has a type that mulacc lacks: DLPack's code {tensor.code}")
    dtype = np.dtype(f"{_KINDS[tensor.code]}{tensor.bits}".replace("bool8", "bool"))
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        # CuPy divides a negative stride as an unsigned number, which this product wraps back.
        strides = tuple(c_int64(n * dtype.itemsize).value for n in tensor.strides[: tensor.ndim])
    else:
        strides = dense_strides(shape, dtype.itemsize)
    return Layout(tensor.data + tensor.byte_offset, shape, strides, dtype)


class _Holder(np.ndarray):
    held: object


def lend(layout: Layout, gpu: int, owner: object) -> object:
    """Return a capsule that keeps `owner` alive.

    It is NumPy's, rewritten: a deleter in Python could not run while an exception is pending.
    """
    rank, dtype = len(layout.shape), layout.dtype
    shape = (c_int64 * rank)(*layout.shape)
    strides = (c_int64 * rank)(*(step // dtype.itemsize for step in layout.strides))
    holder = _Holder((), np.uint8)
    holder.held = owner, shape, strides
    capsule = holder.__dlpack__()
    code = 4 if dtype == ml_dtypes.bfloat16 else _CODES[dtype.kind]
    _inside(capsule, b"dltensor")[0] = _Tensor(
        layout.pointer, CUDA, gpu, rank, code, 8 * dtype.itemsize, 1, shape, strides, 0
    )
    return capsule
