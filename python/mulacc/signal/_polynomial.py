"""Evaluates polynomials."""

from __future__ import annotations

from numpy.typing import ArrayLike

from .._arrays.call import Call
from .._arrays.inputs import Array, Output, as_array
from .._base.dtypes import common_inexact_type
from .._devices.context import Context
from .._ffi import library


def polyval(
    p: ArrayLike, x: ArrayLike, *, out: Output | None = None, context: Context | None = None
) -> Array:
    """Return `p[0] * x**(n-1) + ... + p[n-1]`, as np.polyval does, but always in floats.

    `out` may be exactly `x`. It needs no workspace.
    """
    coefficients, points = as_array("p", p), as_array("x", x)
    if coefficients.ndim != 1:
        raise ValueError(f"p has shape {coefficients.shape}; it must be a vector")
    call, dtype = Call(out=out, context=context), common_inexact_type(p=coefficients, x=points)
    result = call.result(points.shape, dtype, points, (dtype,))
    tensors = call.input("p", coefficients, dtype), call.input("x", points, dtype)
    call.run(library.polyval, *tensors, call.output(result))
    return call.returned(result)
