"""Convolutions with the arguments of torch.nn.functional."""

from __future__ import annotations

from .._arrays.inputs import Array
from .._base.arguments import Unpack
from .._base.variants import variant
from .._devices.dispatch import on_any_device
from .._epilogue.terms import Term
from .call import Options, convolve
from .params import Padding, Sizes, geometry_of


def _forward(  # noqa: D417 - the public functions have no `rank`
    rank: int,
    x: Term,
    w: Term,
    bias: Term | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Array:
    """Return `activation(alpha * (x convolved with w) + beta * c + bias) + addend`, in one pass.

    Channels-last is the fastest layout. This packs `w` in each call; a layer such as `Conv2d`
    does so once.

    Args:
        x: [batch, channels, size...], with as many sizes as the name says, or the same without the
            batch: float64, float32, float16, bfloat16, int8, uint8, or `Quantized` to 8 bits with
            one scale and zero point.
        w: [output channels, channels / groups, kernel size...]; integer if `x` is, and then it
            may be `Quantized` along axis 0.
        bias: One value for each output channel, or an array that broadcasts against the result.
        stride: A number, or one for each axis.
        padding: A number, or for each axis a number or a pair (before, after); or "valid" for none;
            or, with a stride of 1, "same". It counts as 0, or as the zero point of `x`. In one
            dimension, two numbers are (before, after).
        dilation: A number, or one for each axis.
        groups: Each group of output channels sees only its group of input channels.
        **options: `out`, `out_dtype`, `activation`, `clamp`, `alpha`, `beta`, `c`, `addend`,
            `out_scale`, `out_zero_point`, `reproducible`, `tf32`, `context`, `workspace` and
            `stream` are as in `matmul`, but a vector is one value for each channel. `fast=True`
            allows Winograd's algorithms and FFT, which are less accurate. `algorithm` forces
            "implicit", "pointwise", "depthwise", "grouped", "planar", "winograd_2", "winograd_4" or
            "fft".

    Returns:
        `out` if it is given, else a new array with the memory order of `x`.

    Raises:
        TypeError: An operand has another dtype, or the dtypes do not go together.
        ValueError: Shapes do not match, or an option has a bad value. Nothing has been written.
    """
    return convolve(x, w, bias, geometry_of(rank, stride, padding, dilation, groups), **options)


def _transposed(
    rank: int,
    x: Term,
    w: Term,
    bias: Term | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    **options: Unpack[Options],
) -> Array:
    """As `conv2d`, but each input element is multiplied by the kernel and added to the output.

    `w` is [channels, output channels / groups, kernel size...], and may be `Quantized` along
    axis 1. `padding` is cut from the result. `output_padding` lengthens its end, by less than the
    larger of the stride and the dilation.
    """
    geometry = geometry_of(rank, stride, padding, dilation, groups, output_padding, transposed=True)
    return convolve(x, w, bias, geometry, **options)


conv1d = on_any_device(variant("conv1d", _forward, 1))
conv2d = on_any_device(variant("conv2d", _forward, 2))
conv3d = on_any_device(variant("conv3d", _forward, 3))

conv_transpose1d = on_any_device(variant("conv_transpose1d", _transposed, 1))
conv_transpose2d = on_any_device(variant("conv_transpose2d", _transposed, 2))
conv_transpose3d = on_any_device(variant("conv_transpose3d", _transposed, 3))
