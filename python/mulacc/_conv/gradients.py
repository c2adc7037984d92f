"""The gradients of a convolution, with the arguments of torch.nn.grad."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from numpy.typing import ArrayLike

from .._arrays.inputs import Array, as_array
from .._arrays.options import Tf32
from .._arrays.tensor import describe, describe_whole
from .._base.arguments import Shape, Unpack, as_shape
from .._base.dtypes import FLOATS, supported_type
from .._base.variants import variant
from .._devices.dispatch import on_any_device
from .._epilogue.terms import Activation, Term
from .._epilogue.type_rules import Form
from .._ffi import library
from .call import CallOptions, Operand, Options, convolve, image_axes, prepare
from .params import Geometry, Padding, Sizes, algorithm_code, geometry_of, output_shape, params_of


class GradientOptions(CallOptions, total=False):
    """See `conv2d_weight`."""

    bias: Term | None
    activation: Activation | None
    clamp: tuple[float, float] | None
    reproducible: bool
    tf32: Tf32


def _floats(name: str, value: ArrayLike) -> Array:
    array = as_array(name, value)
    supported_type(name, array.dtype, FLOATS)
    return array


def _check_shapes(x: Shape, w: Shape, dy: Shape, geometry: Geometry) -> None:
    if dy != (forward := output_shape(x, w, geometry)):
        raise ValueError(f"dy has shape {dy}, but the convolution gives {forward}")


def _input(
    rank: int,
    input_size: Sequence[int],
    w: ArrayLike,
    dy: ArrayLike,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Array:
    """Return the gradient of the `x` of a convolution, whose shape is `input_size`.

    `dy` is the gradient of the result, and gives this one its memory layout. The other arguments,
    the options and the errors are those of `conv2d`.
    """
    shape, w, dy = as_shape("input_size", input_size), _floats("w", w), _floats("dy", dy)
    geometry = geometry_of(rank, stride, padding, dilation, groups)
    _check_shapes(shape, w.shape, dy.shape, geometry)
    geometry = geometry.resolved(w.shape)
    extents = (d * (taps - 1) + 1 for d, taps in zip(geometry.dilation, w.shape[2:], strict=True))
    padded = map(sum, zip(shape[-rank:], geometry.before, geometry.after, strict=True))
    output_padding = tuple(map(operator.mod, map(operator.sub, padded, extents), geometry.stride))
    return convolve(
        dy, w, None, geometry._replace(transposed=True, output_padding=output_padding), **options
    )


def _weight(
    rank: int,
    x: ArrayLike,
    weight_size: Sequence[int],
    dy: ArrayLike,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    fast: bool = False,
    **options: Unpack[GradientOptions],
) -> Array:
    """Return the gradient of the `w` of a convolution, whose shape is `weight_size`.

    `dy` is the gradient of the result. For a transposed one, exchange `x` and `dy`. Sums are
    float32 for 16-bit operands, which `out_dtype="f32"` keeps.

    The other arguments and the errors are those of `conv2d`. The options are `out`, `out_dtype`,
    `alpha`, `beta`, `c`, `bias`, `addend`, `activation`, `clamp`, `reproducible`, `tf32`,
    `context`, `workspace` and `stream`, as in `matmul`. With `beta=1` it adds to `out`.
    """
    shape, x, dy = as_shape("weight_size", weight_size), _floats("x", x), _floats("dy", dy)
    geometry = geometry_of(rank, stride, padding, dilation, groups)
    _check_shapes(x.shape, shape, dy.shape, geometry)
    call = prepare(("x", "dy"), Operand(x, x.dtype), dy.dtype, Form(), shape, None, **options)
    axes, params = image_axes(x.ndim, rank), params_of(geometry, shape, algorithm_code(fast, None))
    images = (
        describe("x", x, call.types.a, axes, call.keep),
        describe("dy", dy, call.types.b, axes, call.keep),
    )
    return call.run(library.conv_filter_gradient, *images, call.out, params)


conv1d_input = on_any_device(variant("conv1d_input", _input, 1))
conv2d_input = on_any_device(variant("conv2d_input", _input, 2))
conv3d_input = on_any_device(variant("conv3d_input", _input, 3))

conv1d_weight = on_any_device(variant("conv1d_weight", _weight, 1))
conv2d_weight = on_any_device(variant("conv2d_weight", _weight, 2))
conv3d_weight = on_any_device(variant("conv3d_weight", _weight, 3))


@on_any_device
def conv_bias(dy: ArrayLike, **options: Unpack[GradientOptions]) -> Array:
    """Return the gradient of a bias: the sums of `dy`, [batch, channels, ...], for each channel.

    The options and the errors are those of `conv2d_weight`.
    """
    dy = _floats("dy", dy)
    if not 2 <= dy.ndim <= 5:
        raise ValueError(f"dy has shape {dy.shape}; it must be [batch, channels, up to 3 sizes]")
    channels = dy.shape[1:2]
    call = prepare(("dy", "dy"), Operand(dy, dy.dtype), dy.dtype, Form(), channels, None, **options)
    return call.run(
        library.conv_bias_gradient, describe_whole("dy", dy, call.types.a, call.keep), call.out
    )
