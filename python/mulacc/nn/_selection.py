"""Reductions, and choosing elements by their value or their index."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.call import Call
from .._arrays.indices import as_indices
from .._arrays.inputs import Array, Output, as_output
from .._arrays.results import new_output
from .._base.arguments import Axis, Unpack, axis_index, distinct_axes, integer
from .._base.dtypes import INDICES, INT64, NARROW_FLOATS, native, supported_type
from .._devices.context import Context
from .._devices.dispatch import on_any_device
from .._ffi import abi, library
from ._operands import Options, as_floats


def _reduce(code: int, x: ArrayLike, axis: Axis, keepdims: bool, options: Options) -> Array:
    call, x = Call(**options), as_floats("x", x)
    axes = distinct_axes("axis", axis, x.ndim)
    shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes)
    # Either way the result has the memory order of the axes that stay.
    like = x
    if not keepdims and type(x) is np.ndarray and x.size:
        like = x[(*(0 if i in axes else slice(None) for i in range(x.ndim)), ...)]
    if code in (abi.REDUCE_ARGMAX, abi.REDUCE_ARGMIN):
        if math.prod([x.shape[i] for i in axes]) > 2**31:
            raise ValueError(f"x has shape {x.shape}; the limit is 2^31 elements along {axes}")
        result = call.result(shape, INT64, like, INDICES)
    else:
        result = call.result(shape, native(x), like)
    kept = (
        result
        if keepdims
        else result[(*(None if i in axes else slice(None) for i in range(x.ndim)), ...)]
    )
    call.run(library.reduce, code, call.input("x", x), call.output(kept))
    return call.returned(result)


@on_any_device
def sum(
    x: ArrayLike, axis: Axis = None, *, keepdims: bool = False, **options: Unpack[Options]
) -> Array:
    """Return the sum of `x` along one `axis`, several, or by default all.

    With `keepdims`, those axes stay, with the size 1.
    """
    return _reduce(abi.REDUCE_SUM, x, axis, keepdims, options)


@on_any_device
def mean(
    x: ArrayLike, axis: Axis = None, *, keepdims: bool = False, **options: Unpack[Options]
) -> Array:
    """Return the mean, as `sum` does the sum."""
    return _reduce(abi.REDUCE_MEAN, x, axis, keepdims, options)


@on_any_device
def max(
    x: ArrayLike, axis: Axis = None, *, keepdims: bool = False, **options: Unpack[Options]
) -> Array:
    """Return the greatest element, as `sum` does the sum, or NaN if there is one."""
    return _reduce(abi.REDUCE_MAX, x, axis, keepdims, options)


@on_any_device
def min(
    x: ArrayLike, axis: Axis = None, *, keepdims: bool = False, **options: Unpack[Options]
) -> Array:
    """Return the least element, as `sum` does the sum, or NaN if there is one."""
    return _reduce(abi.REDUCE_MIN, x, axis, keepdims, options)


@on_any_device
def argmax(
    x: ArrayLike, axis: Axis = None, *, keepdims: bool = False, **options: Unpack[Options]
) -> Array:
    """Return the int64 index of the first NaN or greatest element, with the arguments of `sum`.

    Over several axes, the index is row-major.
    """
    return _reduce(abi.REDUCE_ARGMAX, x, axis, keepdims, options)


@on_any_device
def argmin(
    x: ArrayLike, axis: Axis = None, *, keepdims: bool = False, **options: Unpack[Options]
) -> Array:
    """Return the index of the first NaN or least element, as `argmax` does."""
    return _reduce(abi.REDUCE_ARGMIN, x, axis, keepdims, options)


@on_any_device
def top_k(
    x: ArrayLike, k: int, axis: int = -1, largest: bool = True, **options: Unpack[Options]
) -> tuple[Array, Array]:
    """Return the `k` greatest elements of `x` along `axis` in order, and their int64 indices.

    Without `largest`, they are the least. NaN is greater than any number, and equal elements keep
    their order. `out` is for the elements.
    """
    call, x = Call(**options), as_floats("x", x)
    axis = axis_index(axis, x.ndim)
    if not 0 <= integer("k", k) <= x.shape[axis]:
        raise ValueError(f"k is {k}, but axis {axis} of x has {x.shape[axis]} elements")
    if k > abi.MAX_TOP_K or x.shape[axis] >> 31:
        raise ValueError(f"k is {k} of {x.shape[axis]}; the limit is 2^20 of fewer than 2^31")
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    values, indices = call.result(shape, native(x)), new_output(shape, INT64)
    outputs = call.output(values), call.output(indices)
    call.run(library.top_k, call.input("x", x), axis, bool(largest), *outputs)
    return call.returned(values), indices


@on_any_device
def gather(x: ArrayLike, indices: ArrayLike, axis: int = 0, **options: Unpack[Options]) -> Array:
    """Return `np.take(x, indices, axis)`: by default, rows. A negative index counts from the end.

    Raises:
        IndexError: An index is out of range.
    """
    call, x, chosen = Call(**options), as_floats("x", x), as_indices("indices", indices)
    axis = axis_index(axis, x.ndim)
    # Entries that are dense along another axis stay so, as in NumPy's indexing.
    is_dense = [
        step == x.dtype.itemsize and n > 1 for n, step in zip(x.shape, x.strides, strict=True)
    ]
    like = x if any(is_dense[:-1]) and not is_dense[axis] and not is_dense[-1] else None
    result = call.result((*x.shape[:axis], *chosen.shape, *x.shape[axis + 1 :]), native(x), like)
    tensors = call.input("indices", chosen), call.output(result)
    call.run(library.gather, call.input("x", x), axis, *tensors)
    return call.returned(result)


def into_entries(
    function: Callable[..., int],
    call: Call,
    x: ArrayLike,
    indices: ArrayLike,
    axis: int,
    out: Output,
) -> Array:
    """Run a function that takes `x` to the entries of `out` at `indices`."""
    table = as_output(out, None)
    supported_type("out", table.dtype, NARROW_FLOATS)
    call.run(
        function,
        call.input("x", as_floats("x", x)),
        axis_index(axis, table.ndim),
        call.input("indices", as_indices("indices", indices)),
        call.output(table, is_read=True),
    )
    return call.returned(table)


@on_any_device
def scatter(
    x: ArrayLike,
    indices: ArrayLike,
    axis: int = 0,
    *,
    out: Output,
    reproducible: bool = False,
    context: Context | None = None,
    stream: object = None,
) -> Array:
    """Put entry i of `x` along `axis` at `indices[i]` in `out`, as when appending to a cache.

    Of equal indices the last wins, and the rest of `out` stays as it is.

    Raises:
        IndexError: An index is out of range.
    """
    call = Call(out=out, reproducible=reproducible, context=context)
    return into_entries(library.scatter, call, x, indices, axis, out)
