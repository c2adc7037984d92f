"""The inputs and the options that the network operators share."""

from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._arrays.inputs import Array, Output, as_array
from .._base.arguments import check_size
from .._base.dtypes import FLOAT32, NARROW_FLOATS, supported_type
from .._devices.context import Context


class Options(TypedDict, total=False):
    """See `mulacc.nn`."""

    out: Output | None
    out_dtype: DTypeLike | None
    reproducible: bool
    context: Context | None
    stream: object


def as_floats(name: str, value: ArrayLike) -> Array:
    """Return an input, which is of one of `NARROW_FLOATS` in either byte order."""
    if isinstance(value, int | float):
        return np.asarray(value, FLOAT32)
    array = as_array(name, value, FLOAT32)
    if array.dtype not in NARROW_FLOATS:
        supported_type(name, array.dtype, NARROW_FLOATS)
    if array.size >> 59:
        check_size(name, array.shape)
    return array
