"""The gradients of a convolution, with the arguments of torch.nn.grad."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypedDict

from numpy.typing import ArrayLike, DTypeLike

from . import _binding, _library
from ._arrays import Array, DType, as_array, as_output
from ._conv_call import Options, convolve, image_axes
from ._conv_params import Padding, Settings, Sizes, output_shape, params_of, settings
from ._epilogue import epilogue
from ._placing import on_any_device
from ._runtime import Context, Workspace, call_options, context_handle
from ._sums import Form, default_beta, describe_result, flags_of, sum_types
from ._tensor import Shape, describe, new_output
from ._types import FLOATS, as_dtype, supported_type

if TYPE_CHECKING:
    from typing_extensions import Unpack


class GradientOptions(TypedDict, total=False):
    """As in `matmul`. With `out` and `beta=1`, the gradient is added to `out`."""

    out: Array | None
    out_dtype: DTypeLike | None
    alpha: float
    beta: float | None
    reproducible: bool
    tf32: bool
    context: Context | None
    workspace: Workspace | None


@on_any_device
def conv1d_input(
    input_size: Sequence[int],
    w: ArrayLike,
    dy: ArrayLike,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Array:
    """As `conv2d_input`, for `conv1d`."""
    return _input(input_size, w, dy, settings(1, stride, padding, dilation, groups), options)


@on_any_device
def conv2d_input(
    input_size: Sequence[int],
    w: ArrayLike,
    dy: ArrayLike,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Array:
    """Return the gradient of the `x` of `conv2d`, given its shape and the result's gradient `dy`.

    It has the memory layout of `dy`. The options are those of `conv2d`.
    """
    return _input(input_size, w, dy, settings(2, stride, padding, dilation, groups), options)


@on_any_device
def conv3d_input(
    input_size: Sequence[int],
    w: ArrayLike,
    dy: ArrayLike,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Array:
    """As `conv2d_input`, for `conv3d`."""
    return _input(input_size, w, dy, settings(3, stride, padding, dilation, groups), options)


@on_any_device
def conv1d_weight(
    x: ArrayLike,
    weight_size: Sequence[int],
    dy: ArrayLike,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **options: Unpack[GradientOptions],
) -> Array:
    """As `conv2d_weight`, for `conv1d`."""
    return _weight(x, weight_size, dy, settings(1, stride, padding, dilation, groups), **options)


@on_any_device
def conv2d_weight(
    x: ArrayLike,
    weight_size: Sequence[int],
    dy: ArrayLike,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **options: Unpack[GradientOptions],
) -> Array:
    """Return the gradient of the `w` of `conv2d`, given its shape and the result's gradient `dy`.

    For `conv_transpose2d`, exchange `x` and `dy`. Sums are float32 for 16-bit operands, which
    `out_dtype="f32"` keeps. The other options are `out`, `alpha`, `beta`, `reproducible`, `tf32`,
    `context`, `workspace` and `stream`, as in `matmul`.
    """
    return _weight(x, weight_size, dy, settings(2, stride, padding, dilation, groups), **options)


@on_any_device
def conv3d_weight(
    x: ArrayLike,
    weight_size: Sequence[int],
    dy: ArrayLike,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **options: Unpack[GradientOptions],
) -> Array:
    """As `conv2d_weight`, for `conv3d`."""
    return _weight(x, weight_size, dy, settings(3, stride, padding, dilation, groups), **options)


@on_any_device
def conv_bias(dy: ArrayLike, **options: Unpack[GradientOptions]) -> Array:
    """Return the gradient of a bias: the sums of `dy`, [batch, channels, ...], for each channel."""
    dy = _floats("dy", dy)
    if not 2 <= dy.ndim <= 5:
        raise ValueError(f"dy has shape {dy.shape}; it must be [batch, channels, up to 3 sizes]")

    def call(
        dtypes: tuple[DType, DType], keep: list[object], context: object, *rest: object
    ) -> None:
        tensor = describe("dy", dy, dtypes[0], tuple(range(-dy.ndim, 0)), keep)
        _binding.run(_library.conv_bias_gradient, (context, tensor, *rest), keep)

    return _gradient(call, dy.dtype, dy.dtype, dy.shape[1:2], **options)


def _floats(name: str, value: ArrayLike) -> Array:
    array = as_array(name, value)
    supported_type(name, array.dtype, FLOATS)
    return array


def _shape(name: str, size: Sequence[int]) -> Shape:
    try:
        shape = tuple(map(operator.index, size))
    except TypeError:
        raise TypeError(f"{name} is {size!r}; it must be a shape") from None
    if not all(0 <= entry < 2**59 for entry in shape):
        raise ValueError(f"{name} is {shape}; a size must be from 0 to 2**59")
    return shape


def _input(
    size: Sequence[int], w: ArrayLike, dy: ArrayLike, how: Settings, options: Options
) -> Array:
    shape, w, dy = _shape("input_size", size), _floats("w", w), _floats("dy", dy)
    forward = output_shape(shape, w.shape, how)
    if dy.shape != forward:
        raise ValueError(f"dy has shape {dy.shape}, but the convolution gives {forward}")
    how = how.resolved(w.shape)
    spare = tuple(
        (length + before + after - dilation * (taps - 1) - 1) % stride
        for length, taps, stride, dilation, before, after in zip(
            shape[-how.rank :],
            w.shape[2:],
            how.stride,
            how.dilation,
            how.before,
            how.after,
            strict=True,
        )
    )
    return convolve(dy, w, None, how._replace(transposed=True, spare=spare), **options).run()


def _weight(
    x: ArrayLike,
    size: Sequence[int],
    dy: ArrayLike,
    how: Settings,
    **options: Unpack[GradientOptions],
) -> Array:
    shape, x, dy = _shape("weight_size", size), _floats("x", x), _floats("dy", dy)
    forward = output_shape(x.shape, shape, how)
    if dy.shape != forward:
        raise ValueError(f"dy has shape {dy.shape}, but the convolution gives {forward}")

    def call(
        dtypes: tuple[DType, DType], keep: list[object], context: object, dw: object, *rest: object
    ) -> None:
        axes = image_axes(x.ndim, how.rank)
        images = describe("x", x, dtypes[0], axes, keep), describe("dy", dy, dtypes[1], axes, keep)
        arguments = context, *images, dw, params_of(how, shape), *rest
        _binding.run(_library.conv_filter_gradient, arguments, keep)

    return _gradient(call, x.dtype, dy.dtype, shape, **options)


def _gradient(
    call: Callable[..., None],
    x_type: DType,
    dy_type: DType,
    shape: Shape,
    *,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    alpha: float = 1.0,
    beta: float | None = None,
    reproducible: bool = False,
    tf32: bool = False,
    context: Context | None = None,
    workspace: Workspace | None = None,
) -> Array:
    """Run `call` on the factors' types, `keep`, and the C context, output, epilogue and options."""
    beta = default_beta(beta, None, out)
    out_type = None if out_dtype is None else as_dtype(out_dtype)
    given = None if out is None else as_output(out, out_type)
    if given is not None and given.shape != shape:
        raise ValueError(f"out has shape {given.shape}, but the gradient has shape {shape}")
    out_type = out_type if given is None else given.dtype
    types = sum_types(("x", "dy"), x_type, dy_type, out_type, Form(), Form())
    supported_type("out", types.result, FLOATS)
    result = new_output(shape, types.result) if given is None else given
    keep: list[object] = []
    axes = tuple(range(-len(shape), 0))
    written, tensor = describe_result(
        result, types.written, axes, beta != 0, None, None, None, keep
    )
    ending = epilogue(types.written, axes, None, None, alpha, beta, None, None, None, keep)
    flags = call_options(flags_of(reproducible, tf32), workspace, keep)
    keep += written, context
    call((types.a, types.b), keep, context_handle(context), tensor, ending, flags)
    if written is not result:
        _binding.copy(result, written)
    return result if out is None else out
