"""Reductions, and choosing elements by their value or their index."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from .. import _abi, _library
from .._arrays import Array, as_output, axis_index
from .._placing import on_any_device
from .._runtime import Context
from .._tensor import as_indices, new_output
from .._types import INDICES, INT64, supported_type
from ._call import FLOATS, Call, Options, as_floats, as_shape, native

if TYPE_CHECKING:
    from typing_extensions import Unpack

Axis = int | Sequence[int] | None


def _reduce(code: int, x: ArrayLike, axis: Axis, keepdims: bool, options: Options) -> Array:
    call, x = Call(**options), as_floats("x", x)
    axes = [axis_index(i, x.ndim) for i in (range(x.ndim) if axis is None else as_shape(axis))]
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis}, which names an axis twice")
    shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes)
    if code in (_abi.REDUCE_ARGMAX, _abi.REDUCE_ARGMIN):
        result = call.result(shape, INT64, x, INDICES)
    else:
        result = call.result(shape, native(x), x)
    kept = (
        result
        if keepdims
        else result[(*(None if i in axes else slice(None) for i in range(x.ndim)), ...)]
    )
    call.run(_library.reduce, code, call.input("x", x), call.output(kept))
    return call.returned(result)


@on_any_device
def sum(
    x: ArrayLike, axis: Axis = None, *, keepdims: bool = False, **options: Unpack[Options]
) -> Array:
    """Return the sum along one axis, several, or by default all."""
    return _reduce(_abi.REDUCE_SUM, x, axis, keepdims, options)


@on_any_device
def mean(
    x: ArrayLike, axis: Axis = None, *, keepdims: bool = False, **options: Unpack[Options]
) -> Array:
    """Return the mean, as `sum` does the sum."""
    return _reduce(_abi.REDUCE_MEAN, x, axis, keepdims, options)


@on_any_device
def max(
    x: ArrayLike, axis: Axis = None, *, keepdims: bool = False, **options: Unpack[Options]
) -> Array:
    """Return the greatest element likewise, or NaN if there is one."""
    return _reduce(_abi.REDUCE_MAX, x, axis, keepdims, options)


@on_any_device
def min(
    x: ArrayLike, axis: Axis = None, *, keepdims: bool = False, **options: Unpack[Options]
) -> Array:
    """Return the least element likewise, or NaN if there is one."""
    return _reduce(_abi.REDUCE_MIN, x, axis, keepdims, options)


@on_any_device
def argmax(
    x: ArrayLike, axis: Axis = None, *, keepdims: bool = False, **options: Unpack[Options]
) -> Array:
    """Return the int64 index of the first NaN or greatest element; over several axes, row-major."""
    return _reduce(_abi.REDUCE_ARGMAX, x, axis, keepdims, options)


@on_any_device
def argmin(
    x: ArrayLike, axis: Axis = None, *, keepdims: bool = False, **options: Unpack[Options]
) -> Array:
    """Return the index of the first NaN or least element, as `argmax` does."""
    return _reduce(_abi.REDUCE_ARGMIN, x, axis, keepdims, options)


@on_any_device
def top_k(
    x: ArrayLike, k: int, axis: int = -1, largest: bool = True, **options: Unpack[Options]
) -> tuple[Array, Array]:
    """Return the `k` greatest or least elements along an axis in order, and their int64 indices.

    NaN is greater than any number, and equal elements keep their order. `out` is for the elements.
    """
    call, x = Call(**options), as_floats("x", x)
    axis = axis_index(axis, x.ndim)
    if not 0 <= operator.index(k) <= x.shape[axis]:
        raise ValueError(f"k is {k}, but axis {axis} of x has {x.shape[axis]} elements")
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    values, indices = call.result(shape, native(x)), new_output(shape, INT64)
    outputs = call.output(values), call.output(indices)
    call.run(_library.top_k, call.input("x", x), axis, bool(largest), *outputs)
    return call.returned(values), indices


@on_any_device
def gather(x: ArrayLike, indices: ArrayLike, axis: int = 0, **options: Unpack[Options]) -> Array:
    """Return `np.take(x, indices, axis)`: by default, rows. A negative index counts from the end.

    Raises:
        IndexError: An index is out of range.
    """
    call, x, chosen = Call(**options), as_floats("x", x), as_indices("indices", indices)
    axis = axis_index(axis, x.ndim)
    result = call.result((*x.shape[:axis], *chosen.shape, *x.shape[axis + 1 :]), native(x))
    tensors = call.input("indices", chosen), call.output(result)
    call.run(_library.gather, call.input("x", x), axis, *tensors)
    return call.returned(result)


@on_any_device
def scatter(
    x: ArrayLike, indices: ArrayLike, axis: int = 0, *, out: Array, context: Context | None = None
) -> Array:
    """Put entry i of `x` along an axis at `indices[i]` in `out`, as when appending to a cache.

    Of equal indices the last wins, and the rest of `out` stays as it is.
    """
    call, table = Call(context=context), as_output(out, None)
    supported_type("out", table.dtype, FLOATS)
    call.run(
        _library.scatter,
        call.input("x", as_floats("x", x)),
        axis_index(axis, table.ndim),
        call.input("indices", as_indices("indices", indices)),
        call.output(table, is_read=True),
    )
    return out
