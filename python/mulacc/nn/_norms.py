"""Softmax, cross-entropy and the norms."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Literal, cast

from numpy.typing import ArrayLike

from .._arrays.call import Call
from .._arrays.device_operands import left_on_host
from .._arrays.indices import as_indices
from .._arrays.inputs import Array, Output, as_array, as_output
from .._arrays.results import array_or_scalar, new_like, new_output
from .._base.arguments import Unpack, axis_index, check_limits, integer, real
from .._base.dtypes import FLOAT32, FLOAT64, NARROW_FLOATS, native, supported_type
from .._devices.device_array import is_on_gpu
from .._devices.dispatch import on_any_device
from .._devices.streams import place
from .._ffi import abi, library
from . import _selection
from ._operands import Options, as_floats

_pack_norm = abi.packer(abi.NormParams)
_pack_batch_norm = abi.packer(abi.BatchNormParams)


def _softmax(function: Callable[..., int], x: ArrayLike, axis: int, options: Options) -> Array:
    call, x = Call(**options), as_floats("x", x)
    result = call.result(x.shape, native(x), x)
    call.run(function, call.input("x", x), axis_index(axis, x.ndim), call.output(result))
    return call.returned(result)


@on_any_device
def softmax(x: ArrayLike, axis: int = -1, **options: Unpack[Options]) -> Array:
    """Return `exp(x) / sum(exp(x))` along `axis`, without overflow."""
    return _softmax(library.softmax, x, axis, options)


@on_any_device
def log_softmax(x: ArrayLike, axis: int = -1, **options: Unpack[Options]) -> Array:
    """Return `x - log(sum(exp(x)))` along `axis`, without overflow."""
    return _softmax(library.log_softmax, x, axis, options)


@on_any_device
def cross_entropy(
    x: ArrayLike,
    labels: ArrayLike,
    axis: int = -1,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
    gradient: bool = False,
    gradient_scale: float = 1.0,
    weight: ArrayLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    dloss: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Array | tuple[Array, Array]:
    """Return the float32 loss `-log_softmax(x)[label]`, and with `gradient` its gradient too.

    The keywords from `weight` on are only the CPU's. The first three are as in PyTorch.

    Args:
        x: Scores, with the classes along `axis`.
        labels: Integers, with the shape of `x` without that axis. Each is a class, or is
            `ignore_index`.
        axis: That of the classes.
        reduction: What to make of the losses. The mean divides their sum by that of the weights of
            the labels that are not ignored; if that is 0, so is the mean.
        gradient: Also return the gradient of `x`; for "none", that of the losses' sum.
        gradient_scale: Multiplies the gradient, as in training with float16.
        weight: A vector that multiplies each class's part of a loss.
        ignore_index: A label, such as -100, that gets zeros for its loss and its gradient.
        label_smoothing: The share of the target that is spread evenly over all the classes.
        dloss: The gradient of the loss that is returned, by default ones. Unlike `gradient_scale`
            it is an array, which a bound call reads at each run.
        **options: `out` and `out_dtype` are for the gradient.
    """
    call, x, chosen = Call(**options), as_floats("x", x), as_indices("labels", labels)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is {reduction!r}; it must be 'mean', 'sum' or 'none'")
    if not gradient and (call.out is not None or call.out_dtype is not None):
        raise ValueError("out and out_dtype are for the gradient, which is not asked for")
    if dloss is not None and reduction != "none" and as_array("dloss", dloss).ndim:
        raise ValueError(f"dloss has axes, but the {reduction} of the losses has none")
    check_limits("x", x.shape)
    losses = new_output(chosen.shape, FLOAT32)
    dx = call.result(x.shape, native(x), x) if gradient else None
    if ignore_index is not None and not -(2**63) <= integer("ignore_index", ignore_index) < 2**63:
        raise ValueError(f"ignore_index is {ignore_index}; it must fit in int64")
    # Where the divisor of a mean depends on the labels, the library finds it.
    averages = reduction == "mean" and (weight is not None or ignore_index is not None)
    divides = reduction == "mean" and not averages
    count = max(chosen.size, 1) if divides else 1
    params = abi.CrossEntropyParams(
        ctypes.sizeof(abi.CrossEntropyParams),
        axis=axis_index(axis, x.ndim),
        dx_scale=real("gradient_scale", gradient_scale) / count,
        class_weights=call.pointer(call.parameter("weight", weight)),
        label_smoothing=real("label_smoothing", label_smoothing),
        ignore_index=0 if ignore_index is None else integer("ignore_index", ignore_index),
        ignores=ignore_index is not None,
        averages=averages,
        dloss=call.pointer(call.parameter("dloss", dloss)),
    )
    call.run(
        library.cross_entropy,
        call.input("x", x),
        call.input("labels", chosen),
        call.output(losses),
        None if dx is None else call.output(dx),
        bytes(params),
    )
    options["out"] = options["out_dtype"] = None
    loss: Array = (
        array_or_scalar(losses)
        if reduction == "none"
        else (_selection.mean if divides else _selection.sum)(losses, **options)
    )
    return loss if dx is None else (loss, call.returned(dx))


def norm_params(
    call: Call, x: Array, weight: ArrayLike | None, bias: ArrayLike | None, eps: float, axis: int
) -> bytes:
    return _pack_norm(
        ctypes.sizeof(abi.NormParams),
        axis_index(axis, x.ndim),
        real("eps", eps),
        call.pointer(call.parameter("weight", weight)),
        call.pointer(call.parameter("bias", bias)),
    )


def _norm(
    function: Callable[..., int],
    x: ArrayLike,
    weight: ArrayLike | None,
    bias: ArrayLike | None,
    eps: float,
    axis: int,
    options: Options,
) -> Array:
    call, x = Call(**options), as_floats("x", x)
    params = norm_params(call, x, weight, bias, eps, axis)
    result = call.result(x.shape, native(x), x)
    call.run(function, call.input("x", x), call.output(result), params)
    return call.returned(result)


@on_any_device
def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    **options: Unpack[Options],
) -> Array:
    """Return `(x - mean) / sqrt(variance + eps) * weight + bias`.

    The statistics are over `axis` and all after it. `weight` and `bias` broadcast to `x`.
    """
    return _norm(library.layer_norm, x, weight, bias, eps, axis, options)


@on_any_device
def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    **options: Unpack[Options],
) -> Array:
    """Return `x / sqrt(mean(x**2) + eps) * weight + bias`, with the arguments of `layer_norm`."""
    return _norm(library.rms_norm, x, weight, bias, eps, axis, options)


def _add_norm(
    function: Callable[..., int],
    x: ArrayLike,
    residual: ArrayLike,
    weight: ArrayLike | None,
    bias: ArrayLike | None,
    eps: float,
    axis: int,
    sum_out: Output | None,
    options: Options,
) -> tuple[Array, Array]:
    call, x, other = Call(**options), as_floats("x", x), as_floats("residual", residual)
    params = norm_params(call, x, weight, bias, eps, axis)
    if sum_out is None:
        same = native(x) == native(other) or isinstance(residual, int | float)
        check_limits("x", x.shape)
        total = new_like(x, x.shape, native(x) if same else FLOAT32)
    else:
        total = as_output(sum_out, None, "sum_out")
        supported_type("sum_out", total.dtype, NARROW_FLOATS)
    result = call.result(x.shape, native(total), total)
    inputs = call.input("x", x), call.input("residual", other)
    call.run(function, *inputs, call.output(result), call.output(total), params)
    return call.returned(result), total if sum_out is None else cast(Array, sum_out)


@on_any_device
def add_layer_norm(
    x: ArrayLike,
    residual: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    sum_out: Output | None = None,
    **options: Unpack[Options],
) -> tuple[Array, Array]:
    """Return `layer_norm(x + residual)` and that sum, in one pass over memory.

    Both have the bits that `add` and then `layer_norm` give. `residual` broadcasts to `x`. The sum
    goes to `sum_out` if that is given. It and `out` may each be `x` or `residual`, but not the same
    one.
    """
    return _add_norm(library.add_layer_norm, x, residual, weight, bias, eps, axis, sum_out, options)


@on_any_device
def add_rms_norm(
    x: ArrayLike,
    residual: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    sum_out: Output | None = None,
    **options: Unpack[Options],
) -> tuple[Array, Array]:
    """Return `rms_norm(x + residual)` and that sum, with the arguments of `add_layer_norm`."""
    return _add_norm(library.add_rms_norm, x, residual, weight, bias, eps, axis, sum_out, options)


def _batch_params(
    call: Call,
    training: bool,
    eps: float,
    momentum: float,
    **vectors: ArrayLike | None,
) -> bytes:
    """Return the struct, given the weight, the bias, the mean and the variance in that order."""
    pointers = []
    for name, value in vectors.items():
        if training and value is not None and name in ("mean", "variance"):
            moving = as_output(value, None, name)
            if (where := place.get()) is not None and not is_on_gpu(moving):
                raise left_on_host(name, where)
            dtype = supported_type(name, moving.dtype, (*NARROW_FLOATS, FLOAT64))
            struct = call.output(moving, FLOAT32 if dtype == FLOAT64 else dtype, is_read=True)
            pointers.append(call.pointer(struct))
        else:
            pointers.append(call.pointer(call.parameter(name, value)))
    numbers = bool(training), real("eps", eps), real("momentum", momentum)
    return _pack_batch_norm(ctypes.sizeof(abi.BatchNormParams), *numbers, *pointers)


@on_any_device
def _batch_norm(
    x: ArrayLike,
    weight: ArrayLike | None,
    bias: ArrayLike | None,
    training: bool,
    momentum: float,
    eps: float,
    running_mean: ArrayLike | None,
    running_variance: ArrayLike | None,
    **options: Unpack[Options],
) -> Array:
    call, x = Call(**options), as_floats("x", x)
    statistics = {"mean": running_mean, "variance": running_variance}
    params = _batch_params(call, training, eps, momentum, weight=weight, bias=bias, **statistics)
    result = call.result(x.shape, native(x), x)
    call.run(library.batch_norm, call.input("x", x), call.output(result), params)
    return call.returned(result)


def batch_norm(
    x: ArrayLike,
    mean: ArrayLike | None,
    variance: ArrayLike | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    **options: Unpack[Options],
) -> Array:
    """Normalise each channel of `x[batch, channels, ...]`, with PyTorch's order of arguments.

    That is `(x - mean) / sqrt(variance + eps) * weight + bias`, with vectors that have an element
    a channel. In `training` it uses the batch's own statistics. `mean` and `variance` may then
    be None; if not, they are moved in place the fraction `momentum` of the way to the batch's mean
    and unbiased variance.
    """
    rest = weight, bias, training, momentum, eps
    if training:  # By these keywords, `on_any_device` knows that another library's arrays change.
        return _batch_norm(x, *rest, running_mean=mean, running_variance=variance, **options)
    return _batch_norm(x, *rest, mean, variance, **options)


@on_any_device
def batch_norm_gradient(
    x: ArrayLike,
    dy: ArrayLike,
    weight: ArrayLike | None = None,
    eps: float = 1e-5,
    *,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    **options: Unpack[Options],
) -> tuple[Array, Array, Array]:
    """Return the gradient of `x`, and in float32 those of the weight and of the bias.

    That is for `batch_norm` in training, or else with the `mean` and `variance` that it was given.
    `dy` is the gradient of its result.
    """
    call, x, dy = Call(**options), as_floats("x", x), as_floats("dy", dy)
    training = mean is None and variance is None
    params = _batch_params(
        call, training, eps, 0, weight=weight, bias=None, mean=mean, variance=variance
    )
    dx = call.result(x.shape, native(dy), x)
    dweight, dbias = (new_output(x.shape[1:2], FLOAT32) for _ in range(2))
    outputs = map(call.output, (dx, dweight, dbias))
    call.run(
        library.batch_norm_gradient, call.input("x", x), call.input("dy", dy), *outputs, params
    )
    return call.returned(dx), dweight, dbias


@on_any_device
def fold_batch_norm(
    w: ArrayLike,
    layer_bias: ArrayLike | None,
    mean: ArrayLike,
    variance: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    **options: Unpack[Options],
) -> tuple[Array, Array]:
    """Return the weights and float32 bias of one layer that is a convolution and a `batch_norm`.

    The first axis of `w` is the output channels, and `layer_bias` is the convolution's bias. The
    arguments from `mean` on are the norm's.
    """
    call, w = Call(**options), as_floats("w", w)
    params = _batch_params(
        call, False, eps, 0, weight=weight, bias=bias, mean=mean, variance=variance
    )
    folded, shift = call.result(w.shape, native(w), w), new_output(w.shape[:1], FLOAT32)
    inputs = call.input("w", w), call.parameter("layer_bias", layer_bias)
    call.run(library.fold_batch_norm, *inputs, call.output(folded), call.output(shift), params)
    return call.returned(folded), shift
