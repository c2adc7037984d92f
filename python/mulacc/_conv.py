"""Convolutions with the arguments of torch.nn.functional."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._arrays import Array, as_array
from ._conv_call import Options, convolve
from ._conv_params import Padding, Sizes, settings
from ._epilogue import Term
from ._placing import on_any_device
from ._quantized import Quantized
from ._runtime import Choice

if TYPE_CHECKING:
    from typing_extensions import Unpack


@on_any_device
def conv1d(
    x: Term,
    w: Term,
    bias: Term | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Array:
    """As `conv2d`, on [batch, channels, length]. A `padding` of two numbers is (before, after)."""
    return convolve(x, w, bias, settings(1, stride, padding, dilation, groups), **options).run()


@on_any_device
def conv2d(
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

    The result has the memory layout of `x`. Channels-last is the fastest. This packs `w` in each
    call; `Conv2d` does so once.

    Args:
        x: [batch, channels, height, width], or the same without the batch: float64, float32,
            float16, bfloat16, int8, uint8, or `Quantized` to 8 bits with one scale and zero point.
        w: [output channels, channels / groups, height, width]; integer if `x` is, and then it may
            be `Quantized` along axis 0.
        bias: One value for each output channel, or an array that broadcasts against the result.
        stride: A number, or one for each axis.
        padding: A number, or for each axis a number or a pair (before, after); or "valid" for none;
            or, with a stride of 1, "same". It counts as 0, or as the zero point of `x`.
        dilation: A number, or one for each axis.
        groups: Each group of output channels sees only its group of input channels.
        **options: `out`, `out_dtype`, `activation`, `clamp`, `alpha`, `beta`, `c`, `addend`,
            `out_scale`, `out_zero_point`, `reproducible`, `tf32`, `context`, `workspace` and
            `stream` are as in `matmul`, but a vector is one value for each channel. `fast=True`
            allows Winograd's algorithms and FFT, which are less accurate. `algorithm` forces
            "implicit", "pointwise", "depthwise", "grouped", "planar", "winograd_2", "winograd_4" or
            "fft".

    Raises:
        TypeError: An operand has another dtype, or the dtypes do not go together.
        ValueError: Shapes do not match, or an option has a bad value. Nothing has been written.
    """
    return convolve(x, w, bias, settings(2, stride, padding, dilation, groups), **options).run()


@on_any_device
def conv3d(
    x: Term,
    w: Term,
    bias: Term | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    **options: Unpack[Options],
) -> Array:
    """As `conv2d`, on [batch, channels, depth, height, width]."""
    return convolve(x, w, bias, settings(3, stride, padding, dilation, groups), **options).run()


@on_any_device
def conv_transpose1d(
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
    """As `conv_transpose2d`, on [batch, channels, length]."""
    how = settings(1, stride, padding, dilation, groups, output_padding, transposed=True)
    return convolve(x, w, bias, how, **options).run()


@on_any_device
def conv_transpose2d(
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
    """As `conv2d`, but each input is spread over outputs, with the weights as its factors.

    `w` is [channels, output channels / groups, height, width], and may be `Quantized` along axis 1.
    `padding` is cut from the result. `output_padding` lengthens its end, by less than the larger of
    the stride and the dilation.
    """
    how = settings(2, stride, padding, dilation, groups, output_padding, transposed=True)
    return convolve(x, w, bias, how, **options).run()


@on_any_device
def conv_transpose3d(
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
    """As `conv_transpose2d`, on [batch, channels, depth, height, width]."""
    how = settings(3, stride, padding, dilation, groups, output_padding, transposed=True)
    return convolve(x, w, bias, how, **options).run()


@on_any_device
def conv_query(
    x: Term,
    w: Term,
    bias: Term | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    transposed: bool = False,
    output_padding: Sizes = 0,
    **options: Unpack[Options],
) -> Choice:
    """Check the arguments of a convolution of any rank, and say what it would do."""
    shape = w.shape if isinstance(w, Quantized) else as_array("w", w).shape
    rank = min(max(len(shape) - 2, 1), 3)
    how = settings(rank, stride, padding, dilation, groups, output_padding, transposed=transposed)
    return convolve(x, w, bias, how, **options).query()
