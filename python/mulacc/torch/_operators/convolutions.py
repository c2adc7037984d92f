"""Convolutions, forward and transposed."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from ... import _conv
from ..._conv import gradients as _gradients
from ..._conv.params import geometry_of
from ..._epilogue.terms import Activation
from .activations import Bounds, before_activation, finish
from .images import Padding, Sizes, flat_padding, new_image, pairs, per_axis
from .registry import Arguments, Derivative, Gradients, define, is_recorded, named

_HELP = "The options are `activation`, `clamp`, `addend`, `fast`, `tf32` and `reproducible`."
_GEOMETRY = "int[] stride, SymInt[] padding, int[] dilation, int groups"
_MODES = "bool fast, bool tf32, bool reproducible"


def _spans(g: Arguments, w: Sequence[int]) -> list[int]:
    """Return for each axis how much longer the input is than the stretch between its windows."""
    axes = zip(g.dilation, w[2:], pairs(g.padding), strict=True)
    return [dilation * (taps - 1) + 1 - sum(padding) for dilation, taps, padding in axes]


def _forward_sizes(g: Arguments, x: Sequence[int], w: Sequence[int]) -> list[int]:
    axes = zip(x[2:], _spans(g, w), g.stride, strict=True)
    return [(size - span) // stride + 1 for size, span, stride in axes]


def _result(g: Arguments) -> Tensor:
    x, w, rank = g.x.shape, g.w.shape, g.w.ndim - 2
    geometry_of(rank, g.stride, 0, g.dilation, g.groups)  # It refuses what the sizes divide by.
    if len(x) != len(w) or len(g.padding) != 2 * rank or len(g.output_padding) != rank:
        raise ValueError(
            f"x has shape {tuple(x)}, w {tuple(w)}, padding is {pairs(g.padding)} and "
            f"output_padding {g.output_padding}; all must be for {rank} axes"
        )
    if g.transposed:
        axes = zip(x[2:], _spans(g, w), g.stride, g.output_padding, strict=True)
        sizes = [(size - 1) * stride + span + extra for size, span, stride, extra in axes]
    else:
        sizes = _forward_sizes(g, x, w)
    if any(size < 0 for size in sizes):
        raise ValueError(f"x has shape {tuple(x)}, which is too small for w, {tuple(w)}")
    shape = x[0], w[1] * g.groups if g.transposed else w[0], *sizes
    floats = [t.dtype for t in (g.x, g.w) if t.is_floating_point()] or [torch.int32]
    return new_image(g.x, shape, torch.promote_types(floats[0], floats[-1]))


def _options(g: Arguments) -> dict[str, Any]:
    names = "stride", "dilation", "groups", "fast", "tf32", "reproducible"
    return {name: getattr(g, name) for name in names} | {"padding": pairs(g.padding)}


def _compute(g: Arguments, y: Tensor) -> None:
    options, rank = _options(g), g.w.ndim - 2
    if g.transposed:
        options["output_padding"] = g.output_padding
    convolve = getattr(_conv, f"conv_transpose{rank}d" if g.transposed else f"conv{rank}d")
    convolve(
        g.x, g.w, g.bias, out=y, addend=g.addend, activation=g.activation, clamp=g.clamp, **options
    )


def _plain(
    g: Arguments, x: Tensor, w: Tensor, bias: Tensor | None, output_padding: Sequence[int] | None
) -> Tensor:
    """Convolve with `g`'s geometry and no activation: transposed if there is `output_padding`."""
    geometry, modes = (g.stride, g.padding, g.dilation, g.groups), (g.fast, g.tf32, g.reproducible)
    transposed, extra = output_padding is not None, output_padding or [0] * len(g.stride)
    return _convolution(x, w, bias, None, *geometry, transposed, extra, None, None, *modes)


def _data_gradient(g: Arguments, x: Sequence[int], w: Tensor, dy: Tensor) -> Tensor:
    axes = zip(x[2:], _spans(g, w.shape), g.stride, strict=True)
    return _plain(g, dy, w, None, [(size - span) % stride for size, span, stride in axes])


def _filter_gradient_of(g: Arguments, x: Tensor, dy: Tensor) -> Tensor:
    geometry = g.stride, g.padding, g.dilation, g.groups
    return _filter_gradient(x, dy, g.w.shape, g.w.dtype, *geometry, g.fast, g.tf32, g.reproducible)


def _derivative(g: Arguments, dy: Tensor) -> Gradients:
    extra = g.output_padding if g.transposed else None
    dh = before_activation(g, False, lambda: _plain(g, g.x, g.w, g.bias, extra), dy)
    gradients = {"addend": dy}
    if "bias" in g.needs:
        gradients["bias"] = dh.sum([0, *range(2, dh.ndim)], dtype=g.bias.dtype)
    if not g.transposed:
        if "x" in g.needs:
            gradients["x"] = _data_gradient(g, g.x.shape, g.w, dh)
        if "w" in g.needs:
            gradients["w"] = _filter_gradient_of(g, g.x, dh)
        return gradients
    # An output padding of a stride or more has room for windows that belong to no element of x.
    axes = zip(g.output_padding, g.stride, strict=True)
    spare = [side for extra, stride in reversed(list(axes)) for side in (0, extra // stride)]
    if "x" in g.needs:
        gradients["x"] = _padded(_plain(g, dh, g.w, None, None), [-side for side in spare])
    if "w" in g.needs:
        gradients["w"] = _filter_gradient_of(g, dh, _padded(g.x, spare))
    return gradients


def _padded(x: Tensor, sides: Sequence[int]) -> Tensor:
    return functional.pad(x, sides) if any(sides) else x


def _compute_filter_gradient(g: Arguments, dw: Tensor) -> None:
    function = getattr(_gradients, f"conv{g.x.ndim - 2}d_weight")
    function(g.x, g.shape, g.dy, out=dw, **_options(g))


_filter_gradient = define(
    "conv_filter_gradient(Tensor x, Tensor dy, SymInt[] shape, ScalarType out_dtype,"
    f" {_GEOMETRY}, {_MODES}) -> Tensor",
    lambda g: g.x.new_empty(g.shape, dtype=g.out_dtype),
    _compute_filter_gradient,
    Derivative(
        lambda g, dw: {
            "x": _data_gradient(g, g.x.shape, dw, g.dy),
            "dy": _plain(g, g.x, dw, None, None),
        },
        keeps=["x", "dy"],
    ),
)
_convolution = define(
    f"convolution(Tensor x, Tensor w, Tensor? bias, Tensor? addend, {_GEOMETRY}, bool transposed,"
    f" SymInt[] output_padding, str? activation, float[]? clamp, {_MODES}) -> Tensor",
    _result,
    _compute,
    Derivative(_derivative, keeps=["x", "w", "bias"]),
    lowered=["x", "w"],
)


def _named_padding(name: str, w: Tensor, stride: list[int], dilation: list[int]) -> Padding:
    if name == "valid":
        return 0
    if name != "same":
        raise ValueError(f"padding is {name!r}; the names are 'same' and 'valid'")
    if max(stride) > 1:
        raise ValueError(f"padding is 'same', but the stride is {stride}; give it in numbers")
    totals = [step * (taps - 1) for step, taps in zip(dilation, w.shape[2:], strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def _convolve(
    rank: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Padding | str,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes | None,
    *,
    activation: Activation | None = None,
    clamp: Bounds = None,
    addend: Tensor | None = None,
    fast: bool = False,
    tf32: bool = False,
    reproducible: bool = False,
) -> Tensor:
    if w.ndim != rank + 2:
        raise ValueError(
            f"w has shape {tuple(w.shape)}; a {rank}-D convolution needs {rank + 2} axes"
        )
    strides, dilations = per_axis(stride, rank), per_axis(dilation, rank)
    if isinstance(padding, str):
        padding = _named_padding(padding, w, strides, dilations)
    extra = per_axis(0 if output_padding is None else output_padding, rank)
    form = (
        strides,
        flat_padding(padding, rank),
        dilations,
        groups,
        output_padding is not None,
        extra,
    )
    modes, batch = (fast, tf32, reproducible), x.unsqueeze(0) if x.ndim == rank + 1 else x
    if addend is not None and addend.ndim == 1:  # As in `mulacc.conv2d`, it is for the channels.
        addend = addend.view(-1, *[1] * rank)
    if activation is not None and is_recorded(x, w, bias):
        h = _convolution(batch, w, bias, None, *form, None, None, *modes)
        y = finish(h, activation, clamp, False, addend, reproducible)
    else:
        y = _convolution(batch, w, bias, addend, *form, activation, clamp, *modes)
    return y.squeeze(0) if x.ndim == rank + 1 else y


def _forward(rank: int) -> Callable[..., Tensor]:
    def function(
        x: Tensor,
        w: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Padding | Literal["same", "valid"] = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        **options: Any,  # noqa: ANN401
    ) -> Tensor:
        return _convolve(rank, x, w, bias, stride, padding, dilation, groups, None, **options)

    return named(function, f"mulacc.conv{rank}d", _HELP)


def _transposed(rank: int) -> Callable[..., Tensor]:
    def function(
        x: Tensor,
        w: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
        **options: Any,  # noqa: ANN401
    ) -> Tensor:
        geometry = stride, padding, dilation, groups, output_padding
        return _convolve(rank, x, w, bias, *geometry, **options)

    return named(function, f"mulacc.conv_transpose{rank}d", _HELP)


conv1d, conv2d, conv3d = map(_forward, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed, (1, 2, 3))
