"""What operators that sum products share: the rules for types, the output and the flags."""

from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _abi
from ._arrays import Array, DType
from ._binding import stand_in
from ._quantized import Quantized
from ._tensor import Axes, describe, with_type
from ._types import (
    BYTES,
    COMPLEX64,
    COMPLEX128,
    FACTORS,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    TYPE_CODES,
    as_dtype,
    inexact_type,
    is_tf32,
    supported_type,
)

Tf32 = bool | Literal["split"]
_Number = TypeVar("_Number", bound=complex)


class Form(NamedTuple):
    """What matters about a factor besides its shape and type."""

    fixed: str = ""  # "packed" or "quantized" if it cannot be cast
    scaled: bool = False


class Types(NamedTuple):
    """Of the operands as the library sees them, and of the result."""

    a: DType
    b: DType
    written: DType
    result: DType


def sum_types(
    names: tuple[str, str], a: DType, b: DType, out: DType | None, a_form: Form, b_form: Form
) -> Types:
    """Check the types of two factors and, if it is given, of the result."""
    left, right = names
    if "c" in (a.kind, b.kind) and not a_form.fixed and not b_form.fixed and left == "a":
        given = [inexact_type(left, a), inexact_type(right, b)]
        if out is not None:
            given.append(supported_type("out", out, (COMPLEX64, COMPLEX128)))
        common = np.result_type(*given)
        return Types(common, common, common, common if out is None else out)
    a, b = supported_type(left, a, FACTORS), supported_type(right, b, FACTORS)
    result = None if out is None else supported_type("out", out, TYPE_CODES)
    if a not in FLOATS:
        if b in FLOATS:
            raise TypeError(
                f"{left} has dtype {a} and {right} has dtype {b}; "
                f"an integer {left} needs an integer {right}"
            )
        natural = FLOAT32 if a_form.scaled or b_form.scaled else INT32
    elif b not in FLOATS or a == b:
        natural = a
    else:
        natural = FLOAT64 if FLOAT64 in (a, b) else FLOAT32
    result = natural if result is None else result
    out = result if out is None else out
    if FLOAT64 not in (natural, result) and b != FLOAT64:
        return Types(a, b, result, out)
    culprit = left if a == FLOAT64 else right if b == FLOAT64 else "out"
    if b_form.fixed and b != FLOAT64:
        raise TypeError(
            f"{right} is {b_form.fixed} as {b}, but {culprit} is float64; "
            f"cast that, or use a float64 {right}"
        )
    if a not in FLOATS or result not in FLOATS:
        raise TypeError(f"{culprit} is float64, which does not go with an integer {left} or result")
    return Types(FLOAT64, FLOAT64, FLOAT64, out)


def as_result_type(out_dtype: DTypeLike) -> DType:
    """Return the type of the array that holds a result of this type."""
    return FLOAT32 if is_tf32(out_dtype) else as_dtype(out_dtype)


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
        tensor = with_type(tensor, _abi.TF32)
    if scale is not None or zero_point is not None:
        if dtype not in BYTES:
            raise TypeError(
                f"out_scale and out_zero_point need an 8-bit result, not {result.dtype}"
            )
        tensor = Quantized(written, scale, zero_point, axis=vector_axis)._describe(
            "out", axes, keep
        )
    return written, tensor


def default_beta(beta: _Number | None, c: object, out: object) -> _Number | float:
    """Return `beta`, or what it is when it is not given."""
    if beta is None:
        return 0.0 if c is None else 1.0
    if c is None and out is None and beta != 0:
        raise ValueError(f"beta is {beta!r}, but there is no c or out for it to scale")
    return beta


def flags_of(
    reproducible: bool,
    tf32: Tf32,
    quantize_a: bool = False,
    conjugate_a: bool = False,
    conjugate_b: bool = False,
    strassen: bool = False,
) -> int:
    """Return mulacc_options.flags."""
    if isinstance(tf32, str) and tf32 != "split":
        raise ValueError(f"tf32 is {tf32!r}; it must be False, True or 'split'")
    return (
        (_abi.REPRODUCIBLE if reproducible else 0)
        | (0 if not tf32 else _abi.SPLIT_TF32 if tf32 == "split" else _abi.ROUND_TO_TF32)
        | (_abi.QUANTIZE_A if quantize_a else 0)
        | (_abi.CONJUGATE_A if conjugate_a else 0)
        | (_abi.CONJUGATE_B if conjugate_b else 0)
        | (_abi.STRASSEN if strassen else 0)
    )
