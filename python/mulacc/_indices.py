"""Turns what users pass as indices into arrays that the library reads."""

from numpy.typing import ArrayLike

from ._arrays import Array, as_array
from ._binding import converted
from ._library import OutOfRangeError
from ._recording import refuse_result
from ._types import INDICES, INT64


def as_indices(name: str, value: ArrayLike) -> Array:
    """Return integers as one of `INDICES`."""
    array = as_array(name, value, exact=True)
    if array.dtype in INDICES:
        return array
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} has dtype {array.dtype}; it must be an integer type")
    if array.dtype.itemsize == 8 and array.dtype.kind == "u":
        refuse_result(f"checking the range of the uint64 {name}", array)
        if array.max(initial=0) >> 63:
            raise OutOfRangeError(f"{name} holds {array.max()}, which is out of range")
    return converted(array, INT64)
