"""The types in which a product or a convolution takes its operands and gives its result."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._arrays.inputs import DType
from .._base.dtypes import (
    BYTES,
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    FLOATS,
    FP8,
    INT32,
    NARROW_FLOATS,
    OPERAND_TYPES,
    TYPE_CODES,
    as_dtype,
    inexact_type,
    is_tf32,
    supported_type,
)


class Form(NamedTuple):
    """What the rules need to know of an operand besides its type.

    Attributes:
        fixed: "packed" or "quantized" if the operand cannot be cast, and otherwise empty.
        scaled: Whether it has scales, which make an integer product's result a float.
    """

    fixed: str = ""
    scaled: bool = False


class Types(NamedTuple):
    """The types in which the library reads and writes, and that of the user's result."""

    a: DType
    b: DType
    written: DType
    result: DType


def product_types(
    names: tuple[str, str], a: DType, b: DType, out: DType | None, a_form: Form, b_form: Form
) -> Types:
    """Check the types of two operands and of the result, if that is given, and promote them."""
    left, right = names
    if "c" in (a.kind, b.kind) and not a_form.fixed and not b_form.fixed and left == "a":
        given = [inexact_type(left, a), inexact_type(right, b)]
        if out is not None:
            given.append(supported_type("out", out, (COMPLEX64, COMPLEX128)))
        common = np.result_type(*given)
        return Types(common, common, common, common if out is None else out)
    if left == "a" and (a in FP8 or b in FP8):
        return _fp8_types(a, b, out)
    a, b = supported_type(left, a, OPERAND_TYPES), supported_type(right, b, OPERAND_TYPES)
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
        held = b if b in FLOATS else "integer codes"
        raise TypeError(
            f"{right} is {b_form.fixed} as {held}, but {culprit} is float64; "
            f"cast that, or use a float64 {right}"
        )
    if a not in FLOATS or result not in FLOATS:
        raise TypeError(f"{culprit} is float64, which does not go with an integer {left} or result")
    return Types(FLOAT64, FLOAT64, FLOAT64, out)


def _fp8_types(a: DType, b: DType, out: DType | None) -> Types:
    factors = (*FP8, *NARROW_FLOATS)
    a, b = supported_type("a", a, factors), supported_type("b", b, factors)
    natural = a if a in FLOATS else b if b in FLOATS else FLOAT32
    result = natural if out is None else supported_type("out", out, (*NARROW_FLOATS, *BYTES))
    return Types(a, b, result, result if out is None else out)


def as_result_type(out_dtype: DTypeLike) -> DType:
    """Return the type of the array that holds a result of this type."""
    return FLOAT32 if is_tf32(out_dtype) else as_dtype(out_dtype)
