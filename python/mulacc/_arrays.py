"""Turns what users pass into plain NumPy arrays, and makes the arrays that hold results."""

import numbers
import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
DType = np.dtype[Any]


def as_array(
    name: str, value: ArrayLike, number_type: DType | None = None, *, exact: bool = False
) -> Array:
    """Return `value` as a plain ndarray, without a copy if it is an array of any kind.

    Python's own numbers have no width, so they become `number_type`, by default float64. With
    `exact`, integers stay integers.
    """
    if type(value) is np.ndarray:
        return value
    if _has_masked_elements(value):
        raise TypeError(f"{name} has masked elements, which mulacc cannot skip; use its .filled()")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    if exact and array.dtype.kind in "biu":
        return array
    if isinstance(value, list | tuple) and _holds_python_numbers(array):
        return array.astype(number_type, copy=False)
    return array


def _holds_python_numbers(array: Array) -> bool:
    if array.dtype == object:  # as integers beyond 64 bits make it
        return all(isinstance(x, numbers.Real) for x in array.flat)
    return array.dtype.kind in "biu" or array.dtype == float


def _has_masked_elements(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(_has_masked_elements(x) for x in value if not isinstance(x, float | int))
    return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))


def axis_index(axis: int, rank: int) -> int:
    """Return an axis, which may count from the end, as one that counts from the start."""
    if not -rank <= operator.index(axis) < rank:
        raise np.exceptions.AxisError(axis, rank)
    return operator.index(axis) % rank


def as_output(out: object, out_dtype: DType | None, name: str = "out") -> Array:
    """Return a plain ndarray on the memory of `out`, which must be writable and an `out_dtype`."""
    if not isinstance(out, np.ndarray):
        raise TypeError(f"{name} is a {type(out).__name__}; it must be a NumPy array")
    if not out.flags.writeable:
        raise ValueError(f"{name} is read-only")
    if out_dtype is not None and out_dtype != out.dtype:
        raise TypeError(f"out has dtype {out.dtype}, but out_dtype is {out_dtype}")
    return as_array(name, out)
