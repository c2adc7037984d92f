"""Pooling of [batch, channels, size...] with one to three sizes, and its gradients."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, cast

from numpy.typing import ArrayLike

from .._arrays import copies
from .._arrays.call import Call
from .._arrays.indices import as_indices
from .._arrays.inputs import Array, as_array
from .._arrays.results import new_like
from .._arrays.tensor import shape_only
from .._base.arguments import Shape, Unpack, as_shape, check_size
from .._base.dtypes import BYTES, FLOAT32, INT32, NARROW_FLOATS, native, supported_type
from .._conv.params import Sizes, paddings, sizes
from .._devices.device_array import DeviceArray
from .._devices.dispatch import on_any_device
from .._epilogue.terms import Term
from .._ffi import abi, library
from .._format.quantized import Quantized
from .._interop.dlpack import Layout
from ._operands import Options, as_floats

Padding = int | Sequence[int | Sequence[int]]
_TYPES = (*NARROW_FLOATS, *BYTES)


class PoolOptions(Options, total=False):
    """See `max_pool`."""

    out_scale: ArrayLike | None
    out_zero_point: ArrayLike | None


def _params(
    kind: int,
    shape: Shape,
    window: Sizes | None,
    stride: Sizes | None,
    padding: Padding,
    dilation: Sizes = 1,
) -> bytes:
    rank = len(shape) - 2
    if not 1 <= rank <= 3:
        raise ValueError(f"x has shape {shape}; it must be [batch, channels, 1 to 3 sizes]")
    windows = () if window is None else sizes("window", window, rank, 1)
    strides = () if stride is None else sizes("stride", stride, rank, 1)
    arrays = windows, strides, sizes("dilation", dilation, rank, 1), *paddings(padding, rank)
    return bytes(abi.PoolParams(ctypes.sizeof(abi.PoolParams), kind, *arrays))


def _average(count_include_pad: bool) -> int:
    return abi.POOL_AVERAGE_PADDED if count_include_pad else abi.POOL_AVERAGE


def _as_image(x: Term) -> Array | Quantized:
    image = x if isinstance(x, Quantized) else as_array("x", x, FLOAT32)
    supported_type("x", image.dtype, _TYPES)
    check_size("x", image.shape)
    return image


def _run(
    x: Array | Quantized,
    params: bytes,
    ceil_mode: bool,
    return_indices: bool,
    *,
    out_scale: ArrayLike | None = None,
    out_zero_point: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Any:  # noqa: ANN401 - as the arguments say
    call, axes = Call(**options), tuple(range(-len(x.shape), 0))
    size = (ctypes.c_int64 * len(axes))()
    library.check(library.pool_output_size(shape_only(x.shape), params, bool(ceil_mode), size))
    elements = x.codes if isinstance(x, Quantized) else x
    result = call.result(tuple(size), native(elements), elements, _TYPES)
    returned: Array | Quantized = call.returned(result)
    rescaled = out_scale is not None or out_zero_point is not None
    if rescaled and result.dtype not in BYTES:
        raise TypeError(f"out_scale and out_zero_point need an 8-bit result, not {result.dtype}")
    if isinstance(x, Quantized) and not rescaled:
        out_scale, out_zero_point = x.scale, x.zero_point
    if result.dtype in BYTES and (rescaled or isinstance(x, Quantized)):
        returned = Quantized(result, out_scale, out_zero_point)
        target = returned._describe("out", axes, call.keep)
    else:
        target = call.output(result)
    source = x._describe("x", axes, call.keep) if isinstance(x, Quantized) else call.input("x", x)
    indices = new_like(elements, result.shape, INT32) if return_indices else None
    call.run(
        library.pool, source, target, None if indices is None else call.output(indices), params
    )
    return returned if indices is None else (returned, indices)


def _pool(
    x: Term,
    kind: int,
    geometry: tuple[Any, ...],
    ceil_mode: bool,
    with_indices: bool,
    options: PoolOptions,
) -> Any:  # noqa: ANN401 - as the arguments say
    image = _as_image(x)
    return _run(image, _params(kind, image.shape, *geometry), ceil_mode, with_indices, **options)


@on_any_device
def max_pool(
    x: Term,
    window: Sizes | None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **options: Unpack[PoolOptions],
) -> Any:  # noqa: ANN401 - an array or a `Quantized`, alone or with indices
    """Return the greatest element of each window, with PyTorch's order of arguments.

    Args:
        x: [batch, channels, one to three sizes]: floats, int8, uint8, or `Quantized` to 8 bits with
            one scale and zero point, which an 8-bit result then shares.
        window: A number, or one for each axis; None is the whole of each.
        stride: Likewise; by default the window.
        padding: A number, or for each axis a number or a pair (before, after).
        dilation: A number, or one for each axis.
        ceil_mode: Count a last window that passes the end of the padding, if it starts in `x`.
        return_indices: Also return the int32 position of each maximum within its channel.
        **options: `out_scale` and `out_zero_point` make an 8-bit result a `Quantized` with those.
    """
    geometry = window, stride, padding, dilation
    return _pool(x, abi.POOL_MAX, geometry, ceil_mode, return_indices, options)


@on_any_device
def avg_pool(
    x: Term,
    window: Sizes | None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    **options: Unpack[PoolOptions],
) -> Any:  # noqa: ANN401 - an array or a `Quantized`
    """Return each window's mean, with the arguments of `max_pool`.

    With `count_include_pad`, the padding counts, as zeros.
    """
    geometry = window, stride, padding
    return _pool(x, _average(count_include_pad), geometry, ceil_mode, False, options)


@on_any_device
def global_max_pool(x: Term, **options: Unpack[PoolOptions]) -> Any:  # noqa: ANN401
    """Return the `max_pool` of each whole channel, as [batch, channels, 1...]."""
    return max_pool(x, None, **options)


@on_any_device
def global_avg_pool(x: Term, **options: Unpack[PoolOptions]) -> Any:  # noqa: ANN401
    """Return the `avg_pool` of each whole channel, as [batch, channels, 1...]."""
    return avg_pool(x, None, **options)


def _narrowed(indices: Array) -> Array:
    """Return int64 indices, such as PyTorch's, as int32. On a GPU, that views their low words."""
    if isinstance(indices, DeviceArray):
        layout = Layout(indices.pointer, indices.shape, indices.strides, INT32)
        return cast(Array, DeviceArray._over(indices._memory, layout))
    return copies.converted(indices, INT32)


def _gradient(
    shape: Shape, dy: ArrayLike, indices: Array | None, params: bytes, options: Options
) -> Array:
    call, dy = Call(**options), as_floats("dy", dy)
    dx = call.result(shape, native(dy), dy)
    if indices is not None and indices.dtype != INT32:
        indices = _narrowed(indices)
    chosen = None if indices is None else call.input("indices", indices)
    call.run(library.pool_gradient, call.input("dy", dy), chosen, call.output(dx), params)
    return call.returned(dx)


@on_any_device
def max_pool_gradient(
    input_size: Sequence[int],
    dy: ArrayLike,
    indices: ArrayLike,
    window: Sizes | None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    **options: Unpack[Options],
) -> Array:
    """Return the gradient of the `x` of `max_pool`, whose shape is `input_size`.

    `dy` is the gradient of its result, and `indices` what it returned beside that.
    """
    shape = as_shape("input_size", input_size)
    params = _params(abi.POOL_MAX, shape, window, stride, padding, dilation)
    return _gradient(shape, dy, as_indices("indices", indices), params, options)


@on_any_device
def avg_pool_gradient(
    input_size: Sequence[int],
    dy: ArrayLike,
    window: Sizes | None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    count_include_pad: bool = True,
    **options: Unpack[Options],
) -> Array:
    """Return the gradient of the `x` of `avg_pool`, as `max_pool_gradient` does."""
    shape = as_shape("input_size", input_size)
    params = _params(_average(count_include_pad), shape, window, stride, padding)
    return _gradient(shape, dy, None, params, options)
