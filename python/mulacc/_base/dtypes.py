"""The library's element types, and the names that users give them."""

from collections.abc import Collection
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._ffi import abi

DType = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)
E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
INT4: DType = np.dtype(ml_dtypes.int4)
UINT4: DType = np.dtype(ml_dtypes.uint4)

# The types whose arrays the library reads as they lie. ml_dtypes gives each 4-bit element a byte.
FLOATS = {FLOAT32: abi.F32, FLOAT64: abi.F64, FLOAT16: abi.F16, BFLOAT16: abi.BF16}
BYTES = {INT8: abi.S8, UINT8: abi.U8}
FP8 = {E4M3: abi.E4M3, E5M2: abi.E5M2}  # Only conversions and matrix products take these.
NARROW_FLOATS = (FLOAT32, BFLOAT16, FLOAT16)
INDICES = (INT32, INT64)
OPERAND_TYPES = FLOATS | BYTES
CAST_TYPES = FLOATS | FP8
TYPE_CODES = OPERAND_TYPES | {INT32: abi.S32}
ANY_CODES = TYPE_CODES | FP8 | {COMPLEX64: abi.CF32, COMPLEX128: abi.CF64, INT64: abi.S64}

# NumPy would take "f16" for a float of 16 bytes.
_NAMES = {
    "f64": FLOAT64,
    "f32": FLOAT32,
    "f16": FLOAT16,
    "bf16": BFLOAT16,
    "e4m3": E4M3,
    "e5m2": E5M2,
    "s32": INT32,
    "s8": INT8,
    "u8": UINT8,
    "s4": INT4,
    "u4": UINT4,
}


class Format(NamedTuple):
    """A type that values can be converted to."""

    code: int
    dtype: DType
    carrier: DType  # of the NumPy array that holds the elements

    @property
    def is_integer(self) -> bool:
        """Whether the elements are integer codes."""
        return self.dtype not in CAST_TYPES

    @property
    def is_sub_byte(self) -> bool:
        """Whether two elements share a byte."""
        return self.dtype != self.carrier

    @property
    def is_quantization_target(self) -> bool:
        """Whether floats can be quantised to it."""
        return self.carrier in (INT8, UINT8, *FP8)

    @property
    def with_table(self) -> "Format":
        """The format to use instead when the codes are the indices of a table."""
        return _FORMATS[UINT4] if self.is_sub_byte else self


_FORMATS = {dtype: Format(code, dtype, dtype) for dtype, code in (TYPE_CODES | FP8).items()} | {
    INT4: Format(abi.S4, INT4, INT8),
    UINT4: Format(abi.U4, UINT4, UINT8),
}
_BY_CODE = {each.code: each for each in _FORMATS.values()}


def as_dtype(dtype: DTypeLike) -> DType:
    """Return the type that NumPy's name for it, or the library's, stands for."""
    if isinstance(dtype, str) and dtype.lower() in _NAMES:
        return _NAMES[dtype.lower()]
    return np.dtype(dtype)


def is_tf32(dtype: object) -> bool:
    """Whether it names TF32, which NumPy lacks and a float32 array holds."""
    return isinstance(dtype, str) and dtype.lower() == "tf32"


def names_fp8(dtype: DTypeLike) -> bool:
    """Whether it names an FP8 element type."""
    try:
        return as_dtype(dtype) in FP8
    except (TypeError, ValueError):
        return False


def as_format(dtype: DTypeLike) -> Format:
    """Return the format that `dtype` names, which may also be "tf32"."""
    if is_tf32(dtype):
        return Format(abi.TF32, FLOAT32, FLOAT32)
    return _FORMATS[supported_type("the result", as_dtype(dtype), _FORMATS)]


def format_of_code(code: int) -> Format:
    """Return the format that has this number in C."""
    return _BY_CODE[code]


def supported_type(name: str, dtype: DType, choices: Collection[DType]) -> DType:
    """Return `dtype` in the machine's byte order, if it is one of `choices`."""
    own = dtype if dtype.isnative else dtype.newbyteorder()
    if own not in choices:
        *others, last = map(str, choices)
        listed = f"{', '.join(others)} or {last}" if others else last
        raise TypeError(f"{name} has dtype {dtype}; it must be {listed}")
    return own


def native(array: NDArray[Any]) -> DType:
    """Return the array's type in the machine's byte order."""
    return array.dtype if array.dtype.isnative else array.dtype.newbyteorder()


_INEXACT = {FLOAT16: FLOAT32, BFLOAT16: FLOAT32} | {
    t: t for t in (FLOAT32, FLOAT64, COMPLEX64, COMPLEX128)
}


def inexact_type(name: str, dtype: DType) -> DType:
    """Return the float or complex type in which a signal of this type is processed."""
    if dtype.kind in "biu":
        return FLOAT64
    if dtype.newbyteorder("=") not in _INEXACT:
        raise TypeError(
            f"{name} has dtype {dtype}; it must be a number of at most double precision"
        )
    return _INEXACT[dtype.newbyteorder("=")]


def common_inexact_type(**arrays: NDArray[Any]) -> DType:
    """Return that type for signals that are processed together, promoted as NumPy would."""
    types = [inexact_type(name, array.dtype) for name, array in arrays.items()]
    if all(array.dtype.kind in "biu" for array in arrays.values()):
        return FLOAT64
    given = (array.dtype for array in arrays.values())
    return np.result_type(*(g if g.kind in "biu" else t for g, t in zip(given, types, strict=True)))


def real_of(dtype: DType) -> DType:
    """Return float32 or float64, whichever has the precision of an inexact type."""
    return FLOAT32 if dtype in (FLOAT32, COMPLEX64) else FLOAT64


def complex_of(dtype: DType) -> DType:
    """Return complex64 or complex128 likewise."""
    return COMPLEX64 if dtype in (FLOAT32, COMPLEX64) else COMPLEX128
