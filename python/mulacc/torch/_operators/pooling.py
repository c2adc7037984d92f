"""Maximum and average pooling."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import nn
from ..._conv.params import sizes
from .images import Padding, Sizes, flat_padding, new_image, pairs, per_axis
from .registry import Arguments, Derivative, define, is_recorded, store

_GEOMETRY = "SymInt[] window, SymInt[] stride, int[] padding"


def _result(g: Arguments, dilation: Sequence[int]) -> Tensor:
    rank = g.x.ndim - 2
    if not 1 <= rank <= 3:
        raise ValueError(
            f"x has shape {tuple(g.x.shape)}; it must be [batch, channels, 1 to 3 sizes]"
        )
    dilation, padding = sizes("dilation", dilation, rank, 1), pairs(g.padding)
    if {len(g.window), len(g.stride), len(padding)} != {rank} or min(g.stride) < 1:
        raise ValueError(
            f"window is {g.window}, stride {g.stride} and padding {padding}; each needs {rank} "
            "entries, and a stride must be positive"
        )
    shape = list(g.x.shape[:2])
    for size, window, stride, step, (before, after) in zip(
        g.x.shape[2:], g.window, g.stride, dilation, padding, strict=True
    ):
        room = size + before + after - step * (window - 1) - 1
        count = room // stride + 1
        if g.ceil_mode and room % stride != 0 and count * stride < size + before:
            count += 1
        if count < 0:
            raise ValueError(f"x has shape {tuple(g.x.shape)}, too small for a window {g.window}")
        shape.append(count)
    return new_image(g.x, shape, g.x.dtype)


def _geometry(g: Arguments) -> tuple[Sequence[int], Sequence[int], Padding]:
    return g.window, g.stride, pairs(g.padding)


def _max_results(g: Arguments) -> tuple[Tensor, Tensor]:
    y = _result(g, g.dilation)
    indices = torch.empty_like(y, dtype=torch.int32) if g.with_indices else y.new_empty(0).int()
    return y, indices


def _compute_max(g: Arguments, y: Tensor, indices: Tensor) -> None:
    pooled = nn.max_pool(g.x, *_geometry(g), g.dilation, g.ceil_mode, g.with_indices, out=y)
    if g.with_indices:
        store(indices, pooled[1])


def _max_derivative(g: Arguments, dy: Tensor, _: Tensor) -> dict[str, Tensor]:
    geometry = g.window, g.stride, g.padding, g.dilation
    indices = g.results[1] if g.with_indices else _max_pool(g.x, *geometry, g.ceil_mode, True)[1]
    return {"x": _max_pool_gradient(g.x.shape, dy, indices, *geometry)}


_max_pool_gradient = define(
    f"max_pool_gradient(SymInt[] shape, Tensor dy, Tensor indices, {_GEOMETRY}, int[] dilation)"
    " -> Tensor",
    lambda g: new_image(g.indices, g.shape, g.dy.dtype),
    lambda g, dx: nn.max_pool_gradient(g.shape, g.dy, g.indices, *_geometry(g), g.dilation, out=dx),
)
_max_pool = define(
    f"max_pool(Tensor x, {_GEOMETRY}, int[] dilation, bool ceil_mode, bool with_indices)"
    " -> (Tensor, Tensor)",
    _max_results,
    _compute_max,
    Derivative(_max_derivative, keeps=["x", 1], constant=[1]),
)
_avg_pool_gradient = define(
    f"avg_pool_gradient(SymInt[] shape, Tensor dy, {_GEOMETRY}, bool count_include_pad,"
    " bool reproducible) -> Tensor",
    lambda g: new_image(g.dy, g.shape, g.dy.dtype),
    lambda g, dx: nn.avg_pool_gradient(
        g.shape, g.dy, *_geometry(g), g.count_include_pad, out=dx, reproducible=g.reproducible
    ),
)
_avg_pool = define(
    f"avg_pool(Tensor x, {_GEOMETRY}, bool ceil_mode, bool count_include_pad, bool reproducible)"
    " -> Tensor",
    lambda g: _result(g, [1]),
    lambda g, y: nn.avg_pool(
        g.x, *_geometry(g), g.ceil_mode, g.count_include_pad, out=y, reproducible=g.reproducible
    ),
    Derivative(
        lambda g, dy: {
            "x": _avg_pool_gradient(
                g.x.shape, dy, g.window, g.stride, g.padding, g.count_include_pad, g.reproducible
            )
        }
    ),
)


def _windows(
    x: Tensor, window: Sizes | None, stride: Sizes | None, padding: Padding
) -> tuple[list[int], list[int], list[int]]:
    rank = x.ndim - 2
    windows = list(x.shape[2:]) if window is None else per_axis(window, rank)
    strides = windows if stride is None else per_axis(stride, rank)
    return windows, strides, flat_padding(padding, rank)


def max_pool(
    x: Tensor,
    window: Sizes | None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Return the greatest element of each window, as `mulacc.nn.max_pool` does."""
    geometry = *_windows(x, window, stride, padding), per_axis(dilation, x.ndim - 2)
    y, indices = _max_pool(x, *geometry, ceil_mode, return_indices or is_recorded(x))
    return (y, indices) if return_indices else y


def avg_pool(
    x: Tensor,
    window: Sizes | None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    reproducible: bool = False,
) -> Tensor:
    """Return each window's mean, as `mulacc.nn.avg_pool` does."""
    geometry = _windows(x, window, stride, padding)
    return _avg_pool(x, *geometry, ceil_mode, count_include_pad, reproducible)


def global_max_pool(x: Tensor) -> Tensor:
    """Return the greatest element of each channel, as [batch, channels, 1...]."""
    geometry = *_windows(x, None, None, 0), per_axis(1, x.ndim - 2)
    return _max_pool(x, *geometry, False, is_recorded(x))[0]


def global_avg_pool(x: Tensor, *, reproducible: bool = False) -> Tensor:
    """Return the mean of each channel, as [batch, channels, 1...]."""
    return avg_pool(x, None, reproducible=reproducible)
