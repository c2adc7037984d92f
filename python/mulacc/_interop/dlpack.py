"""Reads and makes DLPack capsules, by which libraries lend each other their arrays."""

import ctypes
import sys
from ctypes import POINTER, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .._base.arguments import is_instance
from .._recording.recorder import current
from . import autograd

# These device types of DLPack's are host memory: plain, or pinned by a GPU's driver.
_HOST = (1, 3, 11)
_READ_ONLY, _COPIED = 1, 2
_MARKS = [(mark, f"resolve_{mark}", f"is_{mark}") for mark in ("conj", "neg")]

# This maps DLPack's type code and width in bits to NumPy's type.
_TYPES: dict[tuple[int, int], np.dtype[Any]] = {
    (code, 8 * np.dtype(kind).itemsize): np.dtype(kind)
    for code, kinds in {
        0: (np.int8, np.int16, np.int32, np.int64),
        1: (np.uint8, np.uint16, np.uint32, np.uint64),
        2: (np.float16, np.float32, np.float64),
        4: (ml_dtypes.bfloat16,),
        5: (np.complex64, np.complex128),
        6: (np.bool_,),
        10: (ml_dtypes.float8_e4m3fn,),
        12: (ml_dtypes.float8_e5m2,),
    }.items()
    for kind in kinds
}
# Only packing takes MX's exponents.
_WITH_EXPONENTS = _TYPES | {(14, 8): np.dtype(ml_dtypes.float8_e8m0fnu)}
_CODES = {dtype: code for (code, _), dtype in _TYPES.items()}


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


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned, which a capsule named "dltensor_versioned" holds."""

    _fields_ = (
        ("version", c_uint32 * 2),
        ("manager", c_size_t),
        ("deleter", c_size_t),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_has_name = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)


class Layout(NamedTuple):
    """Where an array's elements are. The strides are in bytes."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Return the strides in bytes of a row-major array."""
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(size, 1)
    return tuple(reversed(strides))


def is_foreign(value: object) -> bool:
    """Whether `value` is an array that has DLPack and is not NumPy's."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray | np.generic)


def is_immutable(value: object) -> bool:
    """Whether `value` is a JAX array, whose capsules are too old to say that it is read-only."""
    return is_instance(value, "jax", "Array")


def not_lent(name: str, error: Exception) -> TypeError:
    """Return the error for an array whose library would not make a capsule of it."""
    return TypeError(f"{name} cannot be used through DLPack: {error}")


def exportable(name: str, value: Any, *, written: bool) -> Any:  # noqa: ANN401
    """Return a PyTorch tensor in a form that DLPack can describe, and anything else as it is.

    PyTorch refuses to lend one that needs a gradient or is lazily conjugated, and lends one that is
    lazily negated with the wrong sign.
    """
    if written and is_immutable(value):
        raise ValueError(f"{name} is read-only, as every JAX array is")
    marks = _lazy_marks(value)
    if marks and written:
        raise ValueError(f"{name} is a lazy {marks[0]}() view; pass its resolve_{marks[0]}()")
    if autograd.is_tensor(value):
        value = autograd.released(name, value, written=written)
    for mark in marks:
        value = getattr(value, f"resolve_{mark}")()
    return value


def _lazy_marks(value: object) -> list[str]:
    return [
        mark for mark, resolve, test in _MARKS if hasattr(value, resolve) and getattr(value, test)()
    ]


class _Loan:
    """Shows NumPy the memory that a capsule keeps alive."""

    def __init__(self, capsule: object, layout: Layout, read_only: bool) -> None:
        self.capsule = capsule
        self.__array_interface__ = {
            "version": 3,
            "data": (layout.pointer, read_only),
            "shape": layout.shape,
            "strides": layout.strides,
            "typestr": f"|V{layout.dtype.itemsize}",
        }


def on_host(
    name: str,
    value: Any,  # noqa: ANN401
    *,
    written: bool = False,
    exponents: bool = False,
) -> NDArray[Any]:
    """Return a view of another library's array. Unlike `np.from_dlpack`, this takes bfloat16."""
    array = _view(name, exportable(name, value, written=written), exponents)
    if (steps := current()) is not None and _lazy_marks(value):
        steps.append((_resolve_again, (array, name, value), None))
    return array


def _resolve_again(copy: NDArray[Any], name: str, tensor: object) -> None:
    np.copyto(copy, on_host(name, tensor))


def _capsule(name: str, value: Any) -> object:  # noqa: ANN401
    try:
        if autograd.is_cpu_tensor(value):
            return sys.modules["torch"].to_dlpack(value)
        if value.__dlpack_device__()[0] not in _HOST:
            raise TypeError(f"{name} is on a device that mulacc cannot use; move it to the CPU")
        try:
            return value.__dlpack__(max_version=(1, 0))
        except TypeError:  # Its library is older than DLPack 1.0.
            return value.__dlpack__()
    except (BufferError, RuntimeError) as error:
        raise not_lent(name, error) from None


def _view(name: str, value: object, exponents: bool) -> NDArray[Any]:
    capsule = _capsule(name, value)
    if _capsule_has_name(capsule, b"dltensor_versioned"):
        managed = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        layout = _layout(name, managed.tensor, exponents)
        read_only = managed.flags & (_READ_ONLY | _COPIED)
    else:
        layout, read_only = read(name, capsule, exponents), False
    if 0 in layout.shape:
        return np.empty(layout.shape, layout.dtype)
    if not layout.pointer:
        raise TypeError(f"{name} has a shape but no memory")
    return np.asarray(_Loan(capsule, layout, bool(read_only))).view(layout.dtype)


def read(name: str, capsule: object, exponents: bool = False) -> Layout:
    """Return the layout in an unversioned capsule, which is valid while the capsule lives."""
    return _layout(name, _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), exponents)


def _layout(name: str, tensor: _Tensor, exponents: bool) -> Layout:
    types = _WITH_EXPONENTS if exponents else _TYPES
    if (dtype := types.get((tensor.code, tensor.bits))) is None or tensor.lanes != 1:
        raise TypeError(
            f"{name} has a type that mulacc lacks: DLPack's code {tensor.code}, "
            f"of {tensor.bits} bits"
        )
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        # CuPy divides a negative stride as an unsigned number, which this product wraps back.
        strides = tuple(c_int64(n * dtype.itemsize).value for n in tensor.strides[: tensor.ndim])
    else:
        strides = dense_strides(shape, dtype.itemsize)
    return Layout(tensor.data + tensor.byte_offset, shape, strides, dtype)


class _Holder(np.ndarray):
    held: object


def lend(layout: Layout, device: tuple[int, int], owner: object) -> object:
    """Return a capsule that keeps `owner` alive.

    It is NumPy's, rewritten: a deleter in Python could not run while an exception is pending.
    """
    rank, dtype = len(layout.shape), layout.dtype
    shape = (c_int64 * rank)(*layout.shape)
    strides = (c_int64 * rank)(*(step // dtype.itemsize for step in layout.strides))
    holder = _Holder((), np.uint8)
    holder.held = owner, shape, strides
    capsule = holder.__dlpack__()
    ctypes.cast(_capsule_pointer(capsule, b"dltensor"), POINTER(_Tensor))[0] = _Tensor(
        layout.pointer, *device, rank, _CODES[dtype], 8 * dtype.itemsize, 1, shape, strides, 0
    )
    return capsule
