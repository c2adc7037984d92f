"""Group norm and its gradient."""

from __future__ import annotations

import ctypes

from numpy.typing import ArrayLike

from .._arrays.call import Call
from .._arrays.inputs import Array
from .._arrays.options import Workspace
from .._arrays.results import new_output
from .._base.arguments import Unpack, integer, real
from .._base.dtypes import FLOAT32, native
from .._devices.dispatch import on_any_device
from .._ffi import abi, library
from ._operands import Options, as_floats

_pack_params = abi.packer(abi.GroupNormParams)


def _params(
    call: Call, groups: int, weight: ArrayLike | None, bias: ArrayLike | None, eps: float
) -> bytes:
    if not 0 < integer("groups", groups) < 2**31:
        raise ValueError(f"groups is {groups}; it must be from 1 to 2^31 - 1")
    return _pack_params(
        ctypes.sizeof(abi.GroupNormParams),
        groups,
        real("eps", eps),
        call.pointer(call.parameter("weight", weight)),
        call.pointer(call.parameter("bias", bias)),
    )


@on_any_device
def group_norm(
    x: ArrayLike,
    groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    workspace: Workspace | None = None,
    **options: Unpack[Options],
) -> Array:
    """Normalise each item of `x[batch, channels, ...]` in so many `groups` of adjacent channels.

    That is `(x - mean) / sqrt(variance + eps) * weight + bias`, with vectors that have an element
    a channel. With a group for each channel it is an instance norm. `workspace` is as in `matmul`.
    """
    call, x = Call(workspace=workspace, **options), as_floats("x", x)
    params = _params(call, groups, weight, bias, eps)
    result = call.result(x.shape, native(x), x)
    call.run(library.group_norm, call.input("x", x), call.output(result), params)
    return call.returned(result)


@on_any_device
def group_norm_gradient(
    x: ArrayLike,
    dy: ArrayLike,
    groups: int,
    weight: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    workspace: Workspace | None = None,
    **options: Unpack[Options],
) -> tuple[Array, Array, Array]:
    """Return the gradient of the `x` of `group_norm`, and in float32 those of its weight and bias.

    `dy` is the gradient of its result.
    """
    call, x, dy = Call(workspace=workspace, **options), as_floats("x", x), as_floats("dy", dy)
    params = _params(call, groups, weight, None, eps)
    dx = call.result(x.shape, native(dy), x)
    dweight, dbias = (new_output(x.shape[1:2], FLOAT32) for _ in range(2))
    inputs = call.input("x", x), call.input("dy", dy)
    call.run(library.group_norm_gradient, *inputs, *map(call.output, (dx, dweight, dbias)), params)
    return call.returned(dx), dweight, dbias
