"""The gradient of a gather."""

from __future__ import annotations

from numpy.typing import ArrayLike

from .._arrays.call import Call
from .._arrays.inputs import Array, Output
from .._arrays.options import Workspace
from .._devices.context import Context
from .._devices.dispatch import on_any_device
from .._ffi import library
from ._selection import into_entries


@on_any_device
def scatter_add(
    x: ArrayLike,
    indices: ArrayLike,
    axis: int = 0,
    *,
    out: Output,
    reproducible: bool = False,
    context: Context | None = None,
    workspace: Workspace | None = None,
    stream: object = None,
) -> Array:
    """Add `x` to the entries of `out` that `gather(out, indices, axis)` would return.

    That is the gradient of an embedding. An element's terms are added one by one in float32, in the
    row-major order of the indices, and the result is rounded once. `workspace` is as in `matmul`.

    Raises:
        IndexError: An index is out of range.
    """
    call = Call(out=out, reproducible=reproducible, context=context, workspace=workspace)
    return into_entries(library.scatter_add, call, x, indices, axis, out)
