"""The gradients of softmax, and of the layer and RMS norms."""

from __future__ import annotations

from collections.abc import Callable

from numpy.typing import ArrayLike

from .._arrays.call import Call
from .._arrays.inputs import Array
from .._arrays.options import Workspace
from .._arrays.results import new_output
from .._base.arguments import Unpack, axis_index
from .._base.dtypes import FLOAT32, native
from .._devices.dispatch import on_any_device
from .._ffi import library
from ._norms import norm_params
from ._operands import Options, as_floats


def _of_softmax(
    function: Callable[..., int], y: ArrayLike, dy: ArrayLike, axis: int, options: Options
) -> Array:
    call, y, dy = Call(**options), as_floats("y", y), as_floats("dy", dy)
    dx = call.result(y.shape, native(dy), y)
    inputs = call.input("y", y), call.input("dy", dy)
    call.run(function, *inputs, axis_index(axis, y.ndim), call.output(dx))
    return call.returned(dx)


@on_any_device
def softmax_gradient(
    y: ArrayLike, dy: ArrayLike, axis: int = -1, **options: Unpack[Options]
) -> Array:
    """Return the gradient of the input of `softmax`, given its result `y` and its gradient."""
    return _of_softmax(library.softmax_gradient, y, dy, axis, options)


@on_any_device
def log_softmax_gradient(
    y: ArrayLike, dy: ArrayLike, axis: int = -1, **options: Unpack[Options]
) -> Array:
    """Return the same as `softmax_gradient`, for the result `y` of `log_softmax`."""
    return _of_softmax(library.log_softmax_gradient, y, dy, axis, options)


def _of_norm(
    function: Callable[..., int],
    call: Call,
    x: ArrayLike,
    dy: ArrayLike,
    weight: ArrayLike | None,
    eps: float,
    axis: int,
    addend: ArrayLike | None,
) -> tuple[Array, Array, Array]:
    x, dy = as_floats("x", x), as_floats("dy", dy)
    params = norm_params(call, x, weight, None, eps, axis)
    dx = call.result(x.shape, native(dy), x)
    dweight, dbias = (new_output(x.shape[axis:], FLOAT32) for _ in range(2))
    other = None if addend is None else call.input("addend", as_floats("addend", addend))
    inputs = call.input("x", x), call.input("dy", dy), other
    call.run(function, *inputs, *map(call.output, (dx, dweight, dbias)), params)
    return call.returned(dx), dweight, dbias


@on_any_device
def layer_norm_gradient(
    x: ArrayLike,
    dy: ArrayLike,
    weight: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    addend: ArrayLike | None = None,
    workspace: Workspace | None = None,
    **options: Unpack[Options],
) -> tuple[Array, Array, Array]:
    """Return the gradient of the `x` of `layer_norm`, and those of its weight and its bias.

    The last two are float32 sums over the axes before `axis`, and have the shape `x.shape[axis:]`.

    Args:
        x: The input of the norm. For `add_layer_norm` it is the sum.
        dy: The gradient of the norm's result.
        weight: The norm's.
        eps: The norm's.
        axis: The norm's.
        addend: A gradient that reaches `x` by another way, as along a residual stream. It is added
            to the first result, which may take its place.
        workspace: As in `matmul`, of the size that `query` reports.
        **options: `out` and `out_dtype` are for the gradient of `x`.
    """
    call = Call(workspace=workspace, **options)
    return _of_norm(library.layer_norm_gradient, call, x, dy, weight, eps, axis, addend)


@on_any_device
def rms_norm_gradient(
    x: ArrayLike,
    dy: ArrayLike,
    weight: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    addend: ArrayLike | None = None,
    workspace: Workspace | None = None,
    **options: Unpack[Options],
) -> tuple[Array, Array, Array]:
    """Return the three gradients of `rms_norm`, as `layer_norm_gradient` does."""
    call = Call(workspace=workspace, **options)
    return _of_norm(library.rms_norm_gradient, call, x, dy, weight, eps, axis, addend)
