"""np.matmul's rules for shapes and types, and their translation to those of mulacc_gemm."""

import functools
from typing import NamedTuple

from .._arrays.inputs import DType
from .._arrays.layout import CACHE_ENTRIES, Axes
from .._base.arguments import Shape, broadcast, check_size
from .._epilogue.type_rules import Form, Types, product_types
from .._ffi import abi


class Plan(NamedTuple):
    """All that follows from the shapes and types of a call, which is cached.

    Attributes:
        shape: The result's shape.
        types: The types in which the library is to see the operands.
        a_axes: The axes of `a` that the library sees.
        b_axes: The axes of `b` that it sees.
        out_axes: The axes that it sees of the result, and of arrays that broadcast against that.
    """

    shape: Shape
    types: Types
    a_axes: Axes
    b_axes: Axes
    out_axes: Axes


@functools.lru_cache(CACHE_ENTRIES)
def plan(
    a: Shape,
    b: Shape,
    out: Shape | None,
    a_type: DType,
    b_type: DType,
    out_type: DType | None,
    a_form: Form,
    b_form: Form,
    gated: bool,
) -> Plan:
    """Check the shapes and types of `a`, `b` and, if they are given, of the result."""
    types = product_types(("a", "b"), a_type, b_type, out_type, a_form, b_form)
    check_size("a", a)
    check_size("b", b)
    batch, core = _result_shape(a, b, out, gated)

    # The library wants matrices, so a vector gains an axis of size 1, and the result with it.
    m_axis = -len(core) if len(a) > 1 else None
    n_axis = -1 if len(b) > 1 else None

    # Batch axes are counted from the last, and those of size 1 are dropped if there are too many.
    kept = list(range(-len(batch), 0))
    if len(kept) + 2 > abi.MAX_RANK:
        kept = [axis for axis in kept if batch[axis] != 1]
    if len(kept) + 2 > abi.MAX_RANK:
        raise ValueError(
            f"the result has shape {batch + core}; "
            f"at most {abi.MAX_RANK - 2} batch axes may have a size other than 1"
        )
    matrix_axes = (*(axis - 2 for axis in kept), -2, -1)
    return Plan(
        shape=batch + core,
        types=types,
        a_axes=matrix_axes if len(a) > 1 else (None, -1),
        b_axes=matrix_axes if len(b) > 1 else (-1, None),
        out_axes=(*(axis - len(core) for axis in kept), m_axis, n_axis),
    )


def _result_shape(a: Shape, b: Shape, out: Shape | None, gated: bool) -> tuple[Shape, Shape]:
    """Return the result's batch axes, and its other axes: m and n, less those of vectors."""
    if not a or not b:
        raise ValueError(f"{'b' if a else 'a'} is a scalar; it must have at least one axis")
    b_rows = b[-2] if len(b) > 1 else b[0]
    if a[-1] != b_rows:
        raise ValueError(f"a has shape {a} and b has shape {b}; k is {a[-1]} in a, {b_rows} in b")
    batch = _broadcast(a[:-2], b[:-2])
    if batch is None:
        raise ValueError(f"a has shape {a} and b has shape {b}; their batches do not broadcast")
    core = a[-2:-1] + ((gated_columns("b", b),) if gated else b[1:][-1:])
    if out is None:
        return batch, core
    # As in NumPy, the batch of the operands may broadcast to a larger one in `out`.
    out_batch = out[: max(len(out) - len(core), 0)]
    if out != out_batch + core or _broadcast(batch, out_batch) != out_batch:
        raise ValueError(f"out has shape {out}, but the product has shape {batch + core}")
    return out_batch, core


def gated_columns(name: str, shape: Shape) -> int:
    """Return the columns of a gated product's result, given the shape of its weights."""
    if len(shape) < 2 or shape[-1] % 2:
        raise ValueError(f"{name} has shape {shape}; a gated product needs [..., k, 2 n]")
    return shape[-1] // 2


def _broadcast(x: Shape, y: Shape) -> Shape | None:
    try:
        return broadcast(x, y)
    except ValueError:
        return None
