"""Casting, quantising and dequantising."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._arrays import copies
from .._arrays.inputs import Array, Output, as_array, as_output
from .._arrays.layout import Axes, all_axes
from .._arrays.options import call_options
from .._arrays.results import memory_order, new_in_order, new_output
from .._arrays.tensor import describe
from .._base.arguments import Shape, axis_index, check_size
from .._base.dtypes import (
    CAST_TYPES,
    FLOAT32,
    FLOATS,
    DType,
    Format,
    as_format,
    names_fp8,
    supported_type,
)
from .._devices.context import Context, context_handle
from .._devices.dispatch import on_any_device
from .._ffi import library
from .._recording import recorder
from .._repeat.operators import repeating
from .blocks import block_format_named
from .output import describe_result
from .quantized import Quantized, as_group_size


@on_any_device
def cast(
    x: ArrayLike,
    dtype: DTypeLike,
    *,
    out: Output | None = None,
    context: Context | None = None,
    stream: object = None,
) -> Any:  # noqa: ANN401
    """Return `x` in another float type, rounded once to nearest even.

    NaN, infinities and subnormals are kept. E4M3 has no infinities, so what overflows it is NaN.

    Args:
        x: A float64, float32, float16, bfloat16, float8_e4m3fn or float8_e5m2 array. Python's
            numbers count as float64.
        dtype: One of those, also as "f64", "f32", "f16", "bf16", "e4m3" or "e5m2"; or "tf32", which
            gives float32 with 10 bits of fraction.
        out: Where to write the result, which `x` broadcasts to. It may be `x` itself.
        context: Limits the threads or the instruction set for this call.
        stream: For operands on a GPU, where to enqueue the work; by default theirs.

    Returns:
        `out` if it is given, else a new array with the memory order of `x`.

    Raises:
        TypeError: `x`, `dtype` or `out` is of another type.
        ValueError: `x` does not broadcast to `out`, or partly overlaps it.
    """
    return _to_floats(_floats(x, CAST_TYPES), dtype, out, context)


@on_any_device
def dequantize(
    q: Quantized,
    dtype: DTypeLike = "f32",
    *,
    out: Output | None = None,
    context: Context | None = None,
    stream: object = None,
) -> Any:  # noqa: ANN401
    """Return the values of `q`, computed in float32. The other arguments are as in `cast`."""
    if not isinstance(q, Quantized):
        raise TypeError(f"q is a {type(q).__name__}; it must be a mulacc.Quantized")
    return _to_floats(q, dtype, out, context)


@on_any_device
def quantize(
    x: ArrayLike | Quantized,
    dtype: DTypeLike = "int8",
    *,
    axis: int | None = None,
    group_size: int | None = None,
    symmetric: bool | None = None,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike | None = None,
    table: ArrayLike | None = None,
    out: Output | None = None,
    context: Context | None = None,
    stream: object = None,
) -> Quantized:
    """Return `x` as the codes `round(x / scale) + zero_point`, saturated.

    FP8's codes are `x / scale`, rounded to nearest even and saturated. With a given `scale`, NaN
    stays NaN in them.

    Args:
        x: A float array, which must be finite; or a `Quantized`, to requantise it.
        dtype: "int8", "uint8", "int4", "uint4", "e4m3" or "e5m2".
        axis: Without `group_size`, each index along this axis has its own scale; by default the
            whole array has one. With `group_size`, groups go along it; by default the last.
        group_size: 32, 64 or 128 elements share a scale. The last group may be short.
        symmetric: Whether to do without zero points; by default, if `dtype` is signed.
        scale: Scales to use, shaped as for `Quantized`. By default `choose_scales` picks them.
        zero_point: Zero points to use with `scale`.
        table: For a 4-bit `dtype`, the 16 values that the codes stand for, such as NF4's. Each code
            is then the index of the nearest.
        out: For an 8-bit `dtype`, the array that is to hold the codes.
        context: Limits the threads or the instruction set for this call.
        stream: For operands on a GPU, where to enqueue the work; by default theirs.

    Raises:
        TypeError: `x` or `dtype` is of another type.
        ValueError: `x` is not finite, a scale is not positive, or another option has a bad value.
    """
    if not isinstance(x, Quantized):
        x = _floats(x)
    elif scale is None:
        x = dequantize(x, context=context)
    all_axes("x", x.shape)
    if scale is None:
        if zero_point is not None:
            raise ValueError("zero_point is given, but scale is not")
        # fmt: off
        scale, zero_point = choose_scales(
            x, dtype, axis=axis, group_size=group_size, symmetric=symmetric, table=table,
            context=context,
        )
        # fmt: on
    elif symmetric is not None and symmetric != (zero_point is None):
        raise ValueError(f"symmetric is {symmetric}, but zero_point says otherwise")
    q = Quantized.__new__(Quantized)
    q._start(x.shape, _format_of_codes(dtype, table), scale, zero_point, axis, group_size, table)
    if out is None:
        q._allocate(memory_order(x._data if isinstance(x, Quantized) else x))
        q._clear_spare_nibbles()
    else:
        q._data, q._paired = as_output(out, None), None
        if q._format.is_sub_byte or q._data.dtype != q.dtype:
            raise TypeError(f"out has dtype {q._data.dtype}; it must be dtype, and that 8 bits")
        if q._data.shape != x.shape:
            raise ValueError(f"out has shape {q._data.shape}, but x has shape {x.shape}")
    _call(library.convert, x, q, context)
    return q


@repeating
@on_any_device
def choose_scales(
    x: ArrayLike,
    dtype: DTypeLike = "int8",
    *,
    axis: int | None = None,
    group_size: int | None = None,
    symmetric: bool | None = None,
    table: ArrayLike | None = None,
    context: Context | None = None,
    stream: object = None,
) -> tuple[Array, Array | None]:
    """Return the scales, and zero points or None, with which `quantize` would cover all of `x`.

    To calibrate on many batches, pass an array of their lowest and highest values. The arguments
    and the errors are those of `quantize`.
    """
    x = _floats(x)
    all_axes("x", x.shape)
    form = _format_of_codes(dtype, table)
    grid = _grid(x.shape, axis, as_group_size(group_size))
    if symmetric is None:
        symmetric = table is not None or form.carrier.kind != "u"
    scale = new_output(grid, FLOAT32)
    zero_point = None if symmetric else new_output(grid, form.carrier)
    q = Quantized.__new__(Quantized)
    q._start(x.shape, form, scale, zero_point, axis, group_size, table)
    # The library takes only the shape from the codes.
    q._data, q._paired = _repeated(new_output((), form.carrier), x.shape), None
    _call(library.choose_scales, x, q, context)
    return scale, zero_point


def _repeated(element: Any, shape: Shape) -> Any:  # noqa: ANN401
    if isinstance(element, np.ndarray):
        return np.broadcast_to(element, shape)
    return element._view(shape, [0] * len(shape))


def _grid(shape: Shape, axis: int | None, group_size: int) -> Shape:
    """Return the shape of the scales."""
    if axis is None and not group_size:
        return ()
    axis = axis_index(-1 if axis is None else axis, len(shape))
    if group_size:
        return (*shape[:axis], -(-shape[axis] // group_size), *shape[axis + 1 :])
    return tuple(size if i == axis else 1 for i, size in enumerate(shape))


def _floats(x: ArrayLike, types: Collection[DType] = FLOATS) -> Array:
    array = as_array("x", [x]).reshape(()) if type(x) is int else as_array("x", x)
    supported_type("x", array.dtype, types)
    check_size("x", array.shape)
    return array


def _format_of_codes(dtype: DTypeLike, table: ArrayLike | None) -> Format:
    if (name := block_format_named(dtype)) and not names_fp8(dtype):
        raise TypeError(
            f"dtype is {dtype!r}, a block format, which a Quantized cannot hold; "
            f'use pack(w, "{name}") or encode_blocks(w, "{name}")'
        )
    form = as_format(dtype)
    if not form.is_quantization_target:
        raise TypeError(f"dtype is {dtype!r}; it must be int8, uint8, int4, uint4, e4m3 or e5m2")
    return form if table is None else form.with_table


def _describe(x: Array | Quantized, axes: Axes, keep: list[object]) -> bytes:
    if isinstance(x, Quantized):
        return x._describe("q", axes, keep)
    return describe("x", x, supported_type("x", x.dtype, CAST_TYPES), axes, keep)


def _call(
    function: Callable[..., int], x: Array | Quantized, q: Quantized, context: Context | None
) -> None:
    keep: list[object] = []
    axes = all_axes("x", x.shape)
    tensors = _describe(x, axes, keep), q._describe("out", axes, keep)
    recorder.run(
        function, (context_handle(context), *tensors, call_options(0, None, keep)), (keep, context)
    )


def _to_floats(
    x: Array | Quantized, dtype: DTypeLike, out: Output | None, context: Context | None
) -> Output:
    form = as_format(dtype)
    if form.is_integer:
        raise TypeError(f"dtype is {dtype!r}; it must be a float type. For integers use quantize")
    if out is None:
        all_axes("x", x.shape)
        order = memory_order(x._data if isinstance(x, Quantized) else x)
        result = new_in_order(x.shape, form.dtype, order)
    else:
        result = as_output(out, None)
        if supported_type("out", result.dtype, CAST_TYPES) != form.dtype:
            raise TypeError(f"out has dtype {result.dtype}, but dtype is {dtype!r}")
    axes = all_axes("the result", result.shape)
    keep: list[object] = []
    written, tensor = describe_result(
        result, form.dtype, dtype, axes, False, None, None, None, keep
    )
    source = _describe(x, axes, keep)
    arguments = context_handle(context), source, tensor, call_options(0, None, keep)
    recorder.run(library.convert, arguments, (keep, written, context))
    if written is not result:
        copies.copy(result, written)
    return result if out is None else out
