"""Checks the arguments that are not arrays: numbers, axes, shapes and names."""

import math
import numbers
import operator
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._ffi import abi

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
elif TYPE_CHECKING:
    from typing_extensions import Unpack as Unpack
else:  # Only annotations use it, so any generic type will do.
    Unpack = type

Shape = tuple[int, ...]
Axis = int | Sequence[int] | None  # None stands for all axes.


def is_instance(value: object, module: str, name: str) -> bool:
    """Whether `value` is a `module.name`. This imports nothing: until then there can be none."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def real(name: str, value: object) -> float:
    """Return a real number as a float."""
    if type(value) is not float and not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is {value!r}; it must be a real number")
    return float(value)


def integer(name: str, value: Any) -> int:  # noqa: ANN401 - whatever the user gave
    """Return a whole number as an int."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; it must be an integer") from None


def axis_index(axis: int, rank: int) -> int:
    """Return an axis, which may count from the end, as one that counts from the start."""
    if not -rank <= (index := integer("axis", axis)) < rank:
        raise np.exceptions.AxisError(axis, rank)
    return index % rank


def distinct_axes(name: str, axes: Axis, rank: int) -> Shape:
    """Return the `axis_index` of each axis that is named, or of every axis for None."""
    if axes is None:
        return tuple(range(rank))
    found = tuple([axis_index(axis, rank) for axis in whole_numbers(name, axes)])
    if len(set(found)) < len(found):
        raise ValueError(f"{name} is {axes}, which names an axis twice; they must be unique")
    return found


def whole_numbers(name: str, given: Any) -> Shape:  # noqa: ANN401 - whatever the user gave
    """Return a tuple, given one integer or several."""
    if type(given) is int:
        return (given,)
    try:
        return tuple(map(operator.index, given if np.iterable(given) else (given,)))
    except TypeError:
        raise TypeError(f"{name} is {given!r}; it must be an integer, or several") from None


def as_shape(name: str, size: int | Sequence[int]) -> Shape:
    """Return a shape, given one or a length."""
    shape = whole_numbers(name, size)
    if shape and (min(shape) < 0 or max(shape) >= 2**59):
        raise ValueError(f"{name} is {shape}; a size must be from 0 to the limit of 2^59")
    return shape


def broadcast(*shapes: Shape) -> Shape:
    """Return `np.broadcast_shapes`, which is slower and refuses what is too large to allocate."""
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if size != 1 and result[axis] not in (1, size):
                raise ValueError(f"the shapes {shapes} do not broadcast")
            result[axis] = result[axis] if size == 1 else size
    return tuple(result)


def code_of(name: str, value: object, codes: Mapping[Any, int]) -> int:
    """Return the C constant for an argument that must be one of the keys of `codes`."""
    try:
        return codes[value]
    except (KeyError, TypeError):
        names = ", ".join(map(repr, codes))
        raise ValueError(f"{name} is {value!r}; it must be one of {names}") from None


def check_limits(name: str, shape: Shape) -> None:
    """Refuse a shape with too many axes or elements, before anything is allocated for it."""
    if len(shape) > abi.MAX_RANK:
        raise ValueError(f"{name} has shape {shape}; the limit is {abi.MAX_RANK} axes")
    check_size(name, shape)


def check_size(name: str, shape: Shape) -> None:
    """Refuse a shape with too many elements, whatever its number of axes."""
    if math.prod(shape) >> 59:
        raise ValueError(f"{name} has shape {shape}, which overflows the limit of 2^59 elements")
