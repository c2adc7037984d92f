"""Turns what users pass as indices into arrays that the library reads."""

from numpy.typing import ArrayLike

from .._base.dtypes import INDICES, INT64
from .._devices.device_array import DeviceArray
from .._ffi.library import OutOfRangeError
from .._recording.recorder import refuse_result
from .copies import converted
from .inputs import Array, as_array


def as_indices(name: str, value: ArrayLike) -> Array:
    """Return integers as one of `INDICES`."""
    array = as_array(name, value, exact=True)
    if array.dtype in INDICES:
        return array
    if isinstance(array, DeviceArray):
        raise TypeError(f"{name} has dtype {array.dtype}; on a GPU it must be int32 or int64")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} has dtype {array.dtype}; it must be an integer type")
    if array.dtype.itemsize == 8 and array.dtype.kind == "u":
        refuse_result(f"checking the range of the uint64 {name}", array)
        if array.max(initial=0) >> 63:
            raise OutOfRangeError(f"{name} holds {array.max()}, which is out of range")
    return converted(array, INT64)
