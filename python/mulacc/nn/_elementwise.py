"""Arithmetic and activations, element by element. Inputs broadcast as NumPy's do."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from numpy.typing import ArrayLike

from .._arrays.call import Call
from .._arrays.inputs import Array, as_output
from .._base.arguments import Unpack, broadcast, code_of
from .._base.dtypes import FLOAT32, native
from .._devices.dispatch import on_any_device
from .._epilogue.terms import ACTIVATIONS, Activation, bounds
from .._ffi import abi, library
from ._operands import Options, as_floats


def _apply(
    function: Callable[..., int], codes: tuple[object, ...], options: Options, **given: ArrayLike
) -> Array:
    """Call a C function with `codes`, then the `given` inputs, then an output of their shape."""
    call = Call(**options)
    inputs = {name: as_floats(name, value) for name, value in given.items()}
    shapes = {name: x.shape for name, x in inputs.items()}
    if call.out is not None:
        shapes["out"] = as_output(call.out, None).shape
    try:
        distinct = set(shapes.values())
        shape = distinct.pop() if len(distinct) == 1 else broadcast(*distinct)
    except ValueError:
        listed = " and ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
        raise ValueError(f"{listed}, which do not broadcast") from None
    # As in NumPy, a Python number takes the type of the array that it meets.
    types = {native(x) for name, x in inputs.items() if not isinstance(given[name], int | float)}
    like = next((x for x in inputs.values() if x.shape == shape), None)
    result = call.result(shape, types.pop() if len(types) == 1 else FLOAT32, like)
    tensors = [call.input(name, x) for name, x in inputs.items()]
    call.run(function, *codes, *tensors, call.output(result))
    return call.returned(result)


def activation_arguments(
    activation: Activation | None, clamp: tuple[float, float] | None
) -> tuple[object, ...]:
    code = code_of("activation", activation, ACTIVATIONS)
    if clamp is None and code != abi.CLAMP:
        return code, None
    return code, (ctypes.c_double * 2)(*bounds(activation, clamp))


@on_any_device
def activate(
    x: ArrayLike,
    activation: Activation | None,
    clamp: tuple[float, float] | None = None,
    **options: Unpack[Options],
) -> Array:
    """Return the `activation` of `x`, with the names, the `clamp` and the bits of `matmul`."""
    return _apply(library.activate, activation_arguments(activation, clamp), options, x=x)


@on_any_device
def activate_gradient(
    x: ArrayLike,
    dy: ArrayLike,
    activation: Activation | None,
    clamp: tuple[float, float] | None = None,
    **options: Unpack[Options],
) -> Array:
    """Return `dy` times the slope at `x` of an `activation`, which is as in `activate`.

    The slope of "relu" and "clamp" is 0 at their corners, so for those `x` may be their output.
    """
    return _apply(
        library.activate_gradient, activation_arguments(activation, clamp), options, x=x, dy=dy
    )


@on_any_device
def clamp(x: ArrayLike, low: float, high: float, **options: Unpack[Options]) -> Array:
    """Return `x` limited to the range from `low` to `high`."""
    return activate(x, "clamp", (low, high), **options)


@on_any_device
def copy(x: ArrayLike, **options: Unpack[Options]) -> Array:
    """Copy `x`, with a cast if `out` or `out_dtype` is of another type."""
    return _apply(library.convert, (), options, x=x)


@on_any_device
def relu(x: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return `max(x, 0)`."""
    return activate(x, "relu", **options)


@on_any_device
def gelu(x: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return `x (1 + erf(x / sqrt 2)) / 2`."""
    return activate(x, "gelu", **options)


@on_any_device
def gelu_tanh(x: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return GELU of `x` in its approximation by tanh, as in GPT-2."""
    return activate(x, "gelu_tanh", **options)


@on_any_device
def silu(x: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return `x sigmoid(x)`."""
    return activate(x, "silu", **options)


@on_any_device
def sigmoid(x: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return `1 / (1 + exp(-x))`."""
    return activate(x, "sigmoid", **options)


@on_any_device
def tanh(x: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return the hyperbolic tangent of `x`."""
    return activate(x, "tanh", **options)


@on_any_device
def exp(x: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return the exponential of `x`."""
    return _apply(library.unary, (abi.EXP,), options, x=x)


@on_any_device
def log(x: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return the natural logarithm of `x`."""
    return _apply(library.unary, (abi.LOG,), options, x=x)


@on_any_device
def sqrt(x: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return the square root of `x`."""
    return _apply(library.unary, (abi.SQRT,), options, x=x)


@on_any_device
def add(a: ArrayLike, b: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return `a + b`."""
    return _apply(library.binary, (abi.ADD,), options, a=a, b=b)


@on_any_device
def subtract(a: ArrayLike, b: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return `a - b`."""
    return _apply(library.binary, (abi.SUBTRACT,), options, a=a, b=b)


@on_any_device
def multiply(a: ArrayLike, b: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return `a * b`."""
    return _apply(library.binary, (abi.MULTIPLY,), options, a=a, b=b)


@on_any_device
def divide(a: ArrayLike, b: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return `a / b`."""
    return _apply(library.binary, (abi.DIVIDE,), options, a=a, b=b)


@on_any_device
def maximum(a: ArrayLike, b: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return the greater of `a` and `b`, or NaN if either is."""
    return _apply(library.binary, (abi.MAXIMUM,), options, a=a, b=b)


@on_any_device
def minimum(a: ArrayLike, b: ArrayLike, **options: Unpack[Options]) -> Array:
    """Return the lesser of `a` and `b`, or NaN if either is."""
    return _apply(library.binary, (abi.MINIMUM,), options, a=a, b=b)
