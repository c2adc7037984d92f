"""Finds or makes the plan for an array and SciPy's arguments, and runs it."""

import functools
import os
from collections.abc import Iterable
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.call import SignalOptions
from .._arrays.copies import converted
from .._arrays.device_operands import copy_on_gpu, left_on_host
from .._arrays.inputs import Array, Output, as_array, as_output
from .._arrays.options import Workspace
from .._arrays.results import new_output
from .._base.arguments import Shape, distinct_axes, integer, real, whole_numbers
from .._base.dtypes import inexact_type, supported_type
from .._devices.context import Context, context_handle
from .._devices.device_array import DeviceArray
from .._devices.dispatch import on_any_device
from .._devices.streams import place
from .._ffi import abi
from ._cache import plans, remember
from ._plan import Norm, Plan, Transform, normalisation

Sizes = int | Iterable[int] | None
_Request = tuple[Transform, Shape | None, Shape | None, Norm]  # The shapes are `s` and `axes`.


class Options(SignalOptions, total=False):
    """See `mulacc.fft`."""

    scale: float


def one_length(n: int) -> Shape:
    """Return the `s` that an `n` stands for."""
    if integer("n", n) < 1:
        raise ValueError(f"n is {n}; it must be at least 1")
    return (integer("n", n),)


def as_sizes(name: str, given: Sizes) -> Shape | None:
    """Return `s` or `axes` as a tuple."""
    try:
        return None if given is None else whole_numbers(name, given)
    except TypeError as error:  # Programs expect SciPy's exception.
        raise ValueError(str(error)) from None


def run(
    spec: Transform,
    x: ArrayLike,
    s: Shape | None,
    axes: Shape | None,
    norm: Norm,
    workers: int | None,
    plan: None,
    options: Options,
) -> Array:
    """Return the transform. A plain array with no option and a cached plan takes a fast path."""
    if plan is not None:
        raise NotImplementedError("plan must be None; mulacc makes and caches its own")
    threads = None if workers is None else _context_for(workers)
    if type(x) is np.ndarray and not options:
        if cached := plans.get((spec, x.shape, x.strides, x.dtype, s, axes, norm)):
            return cached.run(x, threads)
    elif threads and options.get("context") is not None:
        raise ValueError("workers and context both limit the threads; give one")
    return _transform(x, (spec, s, axes, norm), threads, **options)


@on_any_device
def _transform(
    x: ArrayLike,
    request: _Request,
    threads: Context | None,
    /,
    *,
    out: Output | None = None,
    scale: float = 1.0,
    context: Context | None = None,
    workspace: Workspace | None = None,
    stream: object = None,
) -> Array:
    array, given = as_array("x", x), None if out is None else as_output(out, None)
    context_handle(context)
    if (where := place.get()) is None:
        context = context or threads
    elif isinstance(array, np.ndarray) or isinstance(given, np.ndarray):
        raise left_on_host("x" if isinstance(array, np.ndarray) else "out", where)
    result = _compute(request, array, given, real("scale", scale), context, workspace)
    return result if out is None else cast(Array, out)


def _compute(
    request: _Request,
    x: Array,
    out: Array | None,
    scale: float,
    context: Context | None,
    workspace: Workspace | None,
) -> Array:
    (spec, s, axes, norm), where = request, place.get()
    key: tuple[object, ...] = spec, x.shape, x.strides, x.dtype, s, axes, norm
    kernels = context._kernels if context else ()
    if out is not None or scale != 1 or kernels or where:
        layout = None if out is None else (out.shape, out.strides, out.dtype)
        key += layout, scale, kernels, where and where.gpu
    if (plan := plans.get(key)) is not None:
        return plan.run_fully(x, out, context, workspace)

    lengths, axes = _resolve(x.shape, spec, s, axes)
    dtype, factor = inexact_type("x", x.dtype), scale * normalisation(spec, lengths, norm)
    if not axes:
        if spec.takes != spec.gives or out is not None or scale != 1:
            raise ValueError("axes is empty; this transform needs at least one")
        if where is None:
            return converted(x, dtype)
        return cast(Array, copy_on_gpu(where, "x", cast(DeviceArray, x), x.shape, dtype))
    if spec[:2] == ("real", "real") and dtype.kind == "c":
        if out is None:
            sizes = dict(enumerate(x.shape)) | dict(zip(axes, lengths, strict=True))
            out = new_output(tuple(sizes.values()), dtype)
        supported_type("out", out.dtype, (dtype,))
        for part, to in zip(_parts(x), _parts(out), strict=True):
            _compute(request, part, to, scale, context, workspace)
        return out
    plan = remember(key, Plan(spec, x, out, lengths, axes, factor, context))
    return plan.run_fully(x, out, context, workspace)


def _parts(x: Array) -> tuple[Array, Array]:
    """Return views of the real and the imaginary parts."""
    if isinstance(x, np.ndarray):
        return x.real, x.imag
    return x._reals()[..., 0], x._reals()[..., 1]


def _resolve(
    shape: Shape, spec: Transform, s: Shape | None, axes: Shape | None
) -> tuple[Shape, Shape]:
    """Return the lengths and the axes, by SciPy's rules."""
    rank = len(shape)
    if axes is None and s is not None:
        if len(s) > rank:
            raise ValueError(f"s is {s}, but x has only {rank} axes")
        axes = tuple(range(rank - len(s), rank))
    axes = distinct_axes("axes", axes, rank)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s is {s} and axes is {axes}; they must have the same length")
    lengths = [shape[a] if n == -1 else n for a, n in zip(axes, s or [-1] * len(axes), strict=True)]
    if spec.takes == "half" and s is None and axes:
        lengths[-1] = 2 * (lengths[-1] - 1)
    if min(lengths, default=2) < (least := 2 if spec.kinds == (abi.FFT_DCT1,) else 1):
        raise ValueError(
            f"the lengths along axes {axes} are {lengths}; each must be at least {least}"
        )
    return tuple(lengths), axes


@functools.lru_cache(16, typed=True)
def _context_for(workers: int) -> Context:
    """Return a context for SciPy's `workers`, which if negative counts back from the CPUs."""
    cpus = os.cpu_count() or 1
    # Programs, and SciPy's tests, match these phrases.
    if integer("workers", workers) == 0:
        raise ValueError("workers must not be zero; None is the default count")
    if workers < -cpus:
        raise ValueError(f"workers value out of range: {workers} counts back past the {cpus} CPUs")
    return Context(threads=min(workers if workers > 0 else cpus + 1 + workers, abi.MAX_THREADS))
