"""Builds mulacc_epilogue structs: what happens to each sum on its way to the output."""

import ctypes
import numbers
from typing import Literal

from numpy.typing import ArrayLike

from . import _abi
from ._arrays import DType, as_array
from ._tensor import Axes, describe

Activation = Literal["identity", "relu", "clamp", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh"]

_ACTIVATIONS: dict[Activation | None, int] = {
    None: _abi.IDENTITY,
    "identity": _abi.IDENTITY,
    "relu": _abi.RELU,
    "clamp": _abi.CLAMP,
    "gelu": _abi.GELU,
    "gelu_tanh": _abi.GELU_TANH,
    "silu": _abi.SILU,
    "sigmoid": _abi.SIGMOID,
    "tanh": _abi.TANH,
}

_pack_epilogue = _abi.packer(_abi.Epilogue)
_EPILOGUE_SIZE = ctypes.sizeof(_abi.Epilogue)
_addressable = _abi.Tensor.from_buffer_copy


def epilogue(
    dtype: DType,
    axes: Axes,
    activation: Activation | None,
    clamp: tuple[float, float] | None,
    alpha: float,
    beta: float,
    c: ArrayLike | None,
    bias: ArrayLike | None,
    addend: ArrayLike | None,
    keep: list[object],
) -> bytes:
    """Return the struct for an output with this type and these axes, valid while `keep` lives."""
    try:
        code = _ACTIVATIONS[activation]
    except (KeyError, TypeError):
        names = ", ".join(map(repr, _ACTIVATIONS))
        raise ValueError(f"activation is {activation!r}; it must be one of {names}") from None
    low = high = 0.0
    if clamp is not None or code == _abi.CLAMP:
        low, high = _bounds(activation, clamp)
    return _pack_epilogue(
        _EPILOGUE_SIZE,
        code,
        alpha if type(alpha) is float else _real("alpha", alpha),
        beta if type(beta) is float else _real("beta", beta),
        0 if c is None else _pointer("c", c, dtype, axes, keep),
        0 if bias is None else _pointer("bias", bias, dtype, axes, keep),
        0 if addend is None else _pointer("addend", addend, dtype, axes, keep),
        low,
        high,
    )


def _pointer(name: str, value: ArrayLike, dtype: DType, axes: Axes, keep: list[object]) -> int:
    tensor = _addressable(describe(name, as_array(name, value), dtype, axes, keep))
    keep.append(tensor)
    return ctypes.addressof(tensor)


def _real(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is {value!r}; it must be a real number")
    return float(value)


def _bounds(
    activation: Activation | None, clamp: tuple[float, float] | None
) -> tuple[float, float]:
    if clamp is None or activation != "clamp":
        raise ValueError(
            f"activation is {activation!r} and clamp is {clamp!r}; "
            "activation='clamp' and clamp=(min, max) go together"
        )
    try:
        low, high = clamp
    except (TypeError, ValueError):
        raise TypeError(f"clamp is {clamp!r}; it must be a pair (min, max)") from None
    return _real("clamp[0]", low), _real("clamp[1]", high)
