"""Turns what users pass into plain NumPy arrays."""

import numbers
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base.dtypes import DType as DType
from .._devices.device_array import DeviceArray, is_on_gpu
from .._devices.streams import place
from .._interop import dlpack
from .._recording.recorder import any_recording, note_result, refuse_result

Array = NDArray[Any]
_NUMBERS = (float, int)


class Lendable(Protocol):
    """An array of any library that has DLPack."""

    def __dlpack_device__(self) -> tuple[Any, Any]:
        """Return DLPack's type and index of the device that holds the array."""


Output = Array | Lendable


def as_array(
    name: str, value: ArrayLike, number_type: DType | None = None, *, exact: bool = False
) -> Array:
    """Return `value` as a plain ndarray, without a copy if it is an array of any kind.

    Python's own numbers have no width, so they become `number_type`, by default float64. With
    `exact`, integers stay integers. In a call on a GPU, a `DeviceArray` stands for an ndarray.
    """
    if type(value) is np.ndarray:
        return value
    if is_on_gpu(value):
        return _on_gpu(name, value)
    if dlpack.is_foreign(value):
        return dlpack.on_host(name, value)
    items = _checked_items(name, value)
    if items is not value and any_recording() is not None:
        refuse_result(f"making an array of the list {name}", items)
    try:
        array = np.asarray(items)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    if exact and array.dtype.kind in "biu":
        return array
    if isinstance(value, list | tuple) and _holds_python_numbers(array):
        return array.astype(number_type, copy=False)
    return array


def _on_gpu(name: str, value: object) -> Array:
    if not isinstance(value, DeviceArray) or place.get() is None:
        raise not_on_gpu(name)
    return cast(Array, value)


def not_on_gpu(name: str) -> TypeError:
    """Return the error for an array on a GPU in a call that runs on the CPU."""
    return TypeError(
        f"{name} is on a GPU, but the first operand is not, or this operator runs only on the CPU; "
        "see mulacc.to_device"
    )


def _holds_python_numbers(array: Array) -> bool:
    if array.dtype == object:  # NumPy holds integers of over 64 bits as objects.
        return all(isinstance(x, numbers.Real) for x in array.flat)
    return array.dtype.kind in "biu" or array.dtype == float


def _checked_items(name: str, value: object) -> object:
    """Return nested lists whose arrays have passed the checks that an operand must."""
    if isinstance(value, list | tuple):
        return [x if isinstance(x, _NUMBERS) else _checked_items(name, x) for x in value]
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise TypeError(f"{name} has masked elements, which mulacc cannot skip; use its .filled()")
    return dlpack.on_host(name, value) if dlpack.is_foreign(value) else value


def as_output(out: object, out_dtype: DType | None, name: str = "out") -> Array:
    """Return a plain ndarray on the memory of `out`, which must be writable and an `out_dtype`."""
    if not isinstance(out, np.ndarray):
        if is_on_gpu(out):
            out = _on_gpu(name, out)
        elif dlpack.is_foreign(out):
            return as_output(dlpack.on_host(name, out, written=True), out_dtype, name)
        else:
            raise TypeError(f"{name} is a {type(out).__name__}; it must be an array or a tensor")
    elif not out.flags.writeable:
        raise ValueError(f"{name} is read-only")
    if out_dtype is not None and out_dtype not in (out.dtype, out.dtype.newbyteorder("=")):
        raise TypeError(f"out has dtype {out.dtype}, but out_dtype is {out_dtype}")
    array = out if type(out) is np.ndarray else as_array(name, out)
    if any_recording() is not None:
        note_result(array)
    return array
