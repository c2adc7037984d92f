"""Gated activations whose two operands are kept, as their gradient needs."""

from __future__ import annotations

from numpy.typing import ArrayLike

from .._arrays.call import Call, given_or
from .._arrays.inputs import Array, Output
from .._base.arguments import Unpack
from .._base.dtypes import FLOAT32, native
from .._devices.dispatch import on_any_device
from .._epilogue.terms import Activation
from .._ffi import library
from ._elementwise import activation_arguments
from ._operands import Options, as_floats


@on_any_device
def activate_gated(
    gate: ArrayLike,
    up: ArrayLike,
    activation: Activation | None = "silu",
    clamp: tuple[float, float] | None = None,
    **options: Unpack[Options],
) -> Array:
    """Return `activate(gate, activation, clamp) * up`: by default SwiGLU, and with "gelu" GeGLU.

    The two have the same shape, and may be the halves of one product's result.
    """
    call, gate, up = Call(**options), as_floats("gate", gate), as_floats("up", up)
    result = call.result(gate.shape, native(up) if native(up) == native(gate) else FLOAT32, gate)
    tensors = call.input("gate", gate), call.input("up", up), call.output(result)
    call.run(library.activate_gated, *activation_arguments(activation, clamp), *tensors)
    return call.returned(result)


@on_any_device
def activate_gated_gradient(
    gate: ArrayLike,
    up: ArrayLike,
    dy: ArrayLike,
    activation: Activation | None = "silu",
    clamp: tuple[float, float] | None = None,
    *,
    dup_out: Output | None = None,
    **options: Unpack[Options],
) -> tuple[Array, Array]:
    """Return the gradients of `gate` and of `up`, given that of the result of `activate_gated`.

    They go to `out` and to `dup_out` if those are given, which may each be one of the inputs.
    """
    call, gate, up = Call(**options), as_floats("gate", gate), as_floats("up", up)
    dgate = call.result(gate.shape, native(gate), gate)
    dup = call.other_result("dup_out", dup_out, up.shape, native(up), up)
    call.run(
        library.activate_gated_gradient,
        *activation_arguments(activation, clamp),
        call.input("gate", gate),
        call.input("up", up),
        call.input("dy", as_floats("dy", dy)),
        call.output(dgate),
        call.output(dup),
    )
    return call.returned(dgate), given_or(dup_out, dup)
