"""Matrix products with the rules of np.matmul."""

import inspect
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _library
from ._arrays import Array, as_array, as_output, stand_in
from ._epilogue import Activation, epilogue
from ._gemm_plan import plan
from ._packed import Packed
from ._runtime import Choice, Context, Workspace, call_options, context_handle, query
from ._tensor import describe, new_output


def matmul(
    a: ArrayLike,
    b: ArrayLike | Packed,
    *,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    bias: ArrayLike | None = None,
    activation: Activation | None = None,
    reproducible: bool = False,
    alpha: float = 1.0,
    beta: float | None = None,
    c: ArrayLike | None = None,
    addend: ArrayLike | None = None,
    clamp: tuple[float, float] | None = None,
    context: Context | None = None,
    workspace: Workspace | None = None,
) -> Any:  # noqa: ANN401 - an array or a scalar, as with np.matmul
    """Return `activation(alpha * (a @ b) + beta * c + bias) + addend`, in one pass.

    `a @ b` is as in NumPy: axes before the last two are a batch and broadcast, a 1-D operand is a
    vector, and two vectors give a scalar. Views of any strides are read and written in place.

    `c`, `bias` and `addend` broadcast against the result, and are cast to the product's type. Each
    may be `out` itself, but may not overlap it in any other way.

    Args:
        a: A float32 or float64 array, [..., m, k] or [k]. Lists of numbers count as float64.
        b: Likewise, [..., k, n] or [k]; or what `pack` returned.
        out: Where to write the result. It may not share an element with `a` or `b`.
        out_dtype: The result's type; by default that of `out`, else the wider of `a` and `b`.
            The product is computed in the widest of the three.
        bias: Added before the activation; a vector is one value a column.
        activation: "relu", "clamp", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh" or "identity".
        reproducible: Give each element the same bits on every CPU, whatever the layouts and the
            other rows and columns. The thread count never matters, even without this.
        alpha: Scales the product. With 0, `a` and `b` are not read.
        beta: Scales `c`; by default 1 if `c` is given, else 0. With 0, `c` is not read.
        c: Added before the activation; by default the earlier contents of `out`, as in BLAS.
        addend: Added after the activation.
        clamp: (min, max) for activation="clamp"; either may be infinite.
        context: Limits the threads or the instruction set for this call.
        workspace: Scratch memory to use instead of the library's own, of at least the size that
            `matmul_query` reports. It may not overlap an operand or serve two calls at once.

    Returns:
        `out` if it is given, else a new row-major array or a scalar.

    Raises:
        TypeError: An operand has another dtype, or has masked elements.
        ValueError: Shapes do not match, `out` is read-only or overlaps an operand, or an option
            has a bad value. After any error, nothing has been written.
        MemoryError: The result or the scratch memory could not be allocated.
    """
    # fmt: off
    result, written, arguments, _keep = _prepare(
        a, b, out, out_dtype, bias, activation, reproducible,
        alpha, beta, c, addend, clamp, context, workspace,
    )
    # fmt: on
    if status := _library.gemm(*arguments):
        _library.check(status)
    if written is not result:
        result[...] = written
    if out is not None:
        return out
    return result if result.ndim else result[()]


def matmul_query(a: ArrayLike, b: ArrayLike | Packed, **options: Any) -> Choice:  # noqa: ANN401
    """Check the arguments of a `matmul` call, and return a dictionary of what it would do.

    It takes the same arguments, computes nothing and writes nothing.
    """
    call = _SIGNATURE.bind(a, b, **options)
    call.apply_defaults()
    _, _, arguments, _keep = _prepare(**call.arguments)
    return query(_library.gemm_query, *arguments)


_SIGNATURE = inspect.signature(matmul)


def _prepare(
    a: ArrayLike,
    b: ArrayLike | Packed,
    out: Array | None,
    out_dtype: DTypeLike | None,
    bias: ArrayLike | None,
    activation: Activation | None,
    reproducible: bool,
    alpha: float,
    beta: float | None,
    c: ArrayLike | None,
    addend: ArrayLike | None,
    clamp: tuple[float, float] | None,
    context: Context | None,
    workspace: Workspace | None,
) -> tuple[Array, Array, tuple[object, ...], list[object]]:
    """Return the result, the array that C writes, the C arguments and what they point at."""
    if isinstance(b, Packed):
        a = as_array("a", a, b.dtype)
    else:
        a, b = as_array("a", a), as_array("b", b)
    if beta is None:
        beta = 0.0 if c is None else 1.0
    elif c is None and out is None and beta != 0:
        raise ValueError(f"beta is {beta!r}, but there is no c or out for it to scale")

    out_shape, out_type = None, None if out_dtype is None else np.dtype(out_dtype)
    if out is not None:
        out = as_output(out, out_type)
        out_shape, out_type = out.shape, out.dtype
    shape, result_type, dtype, a_axes, b_axes, out_axes = plan(
        a.shape, b.shape, out_shape, a.dtype, b.dtype, out_type, isinstance(b, Packed)
    )
    result = written = new_output(shape, result_type) if out is None else out
    out_tensor = describe("out", written, dtype, out_axes, None)
    if not out_tensor:
        written = stand_in(result, dtype, with_contents=c is None and beta != 0)
        out_tensor = describe("out", written, dtype, out_axes, None)

    keep: list[object] = []
    arguments = (
        None if context is None else context_handle(context),
        describe("a", a, dtype, a_axes, keep),
        b._tensor if isinstance(b, Packed) else describe("b", b, dtype, b_axes, keep),
        out_tensor,
        epilogue(dtype, out_axes, activation, clamp, alpha, beta, c, bias, addend, keep),
        call_options(reproducible, workspace, keep),
    )
    return result, written, arguments, keep
