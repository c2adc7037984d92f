"""The cross-entropy loss and its gradient."""

from __future__ import annotations

import ctypes
from typing import Literal

from numpy.typing import ArrayLike

from .._arrays.call import Call
from .._arrays.indices import as_indices
from .._arrays.inputs import Array, as_array
from .._arrays.results import array_or_scalar, new_output
from .._base.arguments import Unpack, axis_index, check_limits, integer, real
from .._base.dtypes import FLOAT32, native
from .._devices.dispatch import on_any_device
from .._ffi import abi, library
from . import _selection
from ._operands import Options, as_floats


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
