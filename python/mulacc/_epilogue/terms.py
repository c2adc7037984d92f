"""Builds mulacc_epilogue structs: what happens to each accumulator on its way to the output."""

import ctypes
import numbers
from typing import Literal, TypeVar, get_args

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.copies import follow
from .._arrays.inputs import Array, DType, as_array
from .._arrays.layout import Axes
from .._arrays.tensor import describe, pointer_to
from .._base.arguments import code_of, real
from .._base.dtypes import FLOAT32, FLOAT64, INT32, TYPE_CODES
from .._ffi import abi
from .._format.quantized import Quantized
from .._recording.recorder import refuse_result

Term = ArrayLike | Quantized
Activation = Literal["identity", "relu", "clamp", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh"]

ACTIVATIONS: dict[Activation | None, int] = {
    name: getattr(abi, (name or "identity").upper()) for name in (None, *get_args(Activation))
}

_pack_epilogue = abi.packer(abi.Epilogue)
_EPILOGUE_SIZE = ctypes.sizeof(abi.Epilogue)


def epilogue(
    dtype: DType,
    axes: Axes,
    activation: Activation | None,
    clamp: tuple[float, float] | None,
    alpha: complex,
    beta: complex,
    c: Term | None,
    bias: Term | None,
    addend: Term | None,
    keep: list[object],
    gated: bool = False,
) -> bytes:
    """Return the struct for an output with this type and these axes, valid while `keep` lives."""
    code = code_of("activation", activation, ACTIVATIONS)
    low = high = 0.0
    if clamp is not None or code == abi.CLAMP:
        low, high = bounds(activation, clamp)
    if type(alpha) is not float or type(beta) is not float:
        alpha, beta = _number("alpha", alpha, dtype), _number("beta", beta, dtype)
    return _pack_epilogue(
        _EPILOGUE_SIZE,
        code,
        alpha.real,
        beta.real,
        0 if c is None else term_pointer("c", c, dtype, axes, keep),
        0 if bias is None else term_pointer("bias", bias, dtype, axes, keep),
        0 if addend is None else term_pointer("addend", addend, dtype, axes, keep),
        low,
        high,
        alpha.imag,
        beta.imag,
        bool(gated),
    )


def term_pointer(name: str, value: Term, dtype: DType, axes: Axes, keep: list[object]) -> int:
    """Return the address of the struct for `c`, `bias` or `addend`, valid while `keep` lives."""
    if isinstance(value, Quantized):
        return pointer_to(value._describe(name, axes, keep), keep)
    array = as_array(name, value)
    if dtype == INT32:
        array = follow(_as_int32(name, array), array, value)
    elif dtype != FLOAT64 and dtype.kind != "c":
        dtype = array.dtype if array.dtype in TYPE_CODES and array.dtype != FLOAT64 else FLOAT32
    return pointer_to(describe(name, array, dtype, axes, keep), keep)


def _as_int32(name: str, array: Array) -> Array:
    if array.dtype == INT32:
        return array
    if not isinstance(array, np.ndarray) or (
        array.dtype.kind not in "biu" and array.dtype != FLOAT64
    ):
        raise TypeError(f"{name} has dtype {array.dtype}, but the result is int32; set out_dtype")
    refuse_result(f"casting {name} to int32", array)
    with np.errstate(invalid="ignore"):
        whole = array.astype(INT32)
    if not np.array_equal(whole, array):
        raise ValueError(f"{name} holds numbers that the int32 result cannot; set out_dtype")
    return whole


def _number(name: str, value: object, dtype: DType) -> complex:
    if type(value) is np.ndarray and not value.ndim:
        refuse_result(f"reading {name}", value)
        value = value.item()
    return (
        complex(value)
        if dtype.kind == "c" and isinstance(value, numbers.Complex)
        else real(name, value)
    )


def bounds(activation: Activation | None, clamp: tuple[float, float] | None) -> tuple[float, float]:
    """Return a clamp's least and greatest values."""
    if clamp is None or activation != "clamp":
        raise ValueError(
            f"activation is {activation!r} and clamp is {clamp!r}; "
            "activation='clamp' and clamp=(min, max) go together"
        )
    try:
        low, high = clamp
    except (TypeError, ValueError):
        raise TypeError(f"clamp is {clamp!r}; it must be a pair (min, max)") from None
    return real("clamp[0]", low), real("clamp[1]", high)


_Number = TypeVar("_Number", bound=complex)


def default_beta(beta: _Number | None, c: object, out: object) -> _Number | float:
    """Return `beta`, or what it is when it is not given."""
    if beta is None:
        return 0.0 if c is None else 1.0
    if c is None and out is None and beta != 0:
        raise ValueError(f"beta is {beta!r}, but there is no c or out for it to scale")
    return beta
