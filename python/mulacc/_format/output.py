"""Describes an output to the library, with its TF32 rounding or its scales if it has any."""

from numpy.typing import ArrayLike

from .._arrays.copies import stand_in
from .._arrays.inputs import Array, DType
from .._arrays.layout import Axes
from .._arrays.tensor import describe, with_type
from .._base.dtypes import BYTES, FLOAT32, is_tf32
from .._ffi import abi
from .quantized import Quantized


def describe_result(
    result: Array,
    dtype: DType,
    out_dtype: object,
    axes: Axes,
    is_read: bool,
    scale: ArrayLike | None,
    zero_point: ArrayLike | None,
    vector_axis: int | None,
    keep: list[object],
) -> tuple[Array, bytes]:
    """Return the array that the library is to write as a `dtype`, and its struct.

    That is `result`, or a stand-in for the caller to copy to it.
    """
    written = result
    tensor = describe("out", written, dtype, axes, None)
    if not tensor:
        written = stand_in(result, dtype, with_contents=is_read)
        tensor = describe("out", written, dtype, axes, None)
    if out_dtype is not None and is_tf32(out_dtype):
        if dtype != FLOAT32:
            raise TypeError(f"out_dtype is 'tf32', but the sums are {dtype}")
        tensor = with_type(tensor, abi.TF32)
    if scale is not None or zero_point is not None:
        if dtype not in BYTES:
            raise TypeError(
                f"out_scale and out_zero_point need an 8-bit result, not {result.dtype}"
            )
        tensor = Quantized(written, scale, zero_point, axis=vector_axis)._describe(
            "out", axes, keep
        )
    return written, tensor
