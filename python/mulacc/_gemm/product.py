"""Matrix products with the rules of np.matmul."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from .._arrays import copies
from .._arrays.inputs import Output, as_array, as_output
from .._arrays.options import Tf32, Workspace, call_options, flags_of
from .._arrays.results import array_or_scalar, new_output
from .._arrays.tensor import describe
from .._base.dtypes import FLOAT32, FLOAT64
from .._devices.context import Context, context_handle
from .._devices.dispatch import on_any_device
from .._epilogue.terms import Activation, Term, default_beta, epilogue
from .._epilogue.type_rules import Form, as_result_type
from .._ffi import library
from .._format.output import describe_result
from .._format.quantized import Quantized
from .._recording import recorder
from .packed import Packed
from .plan import plan

_PLAIN = Form()
_FIXED = (Packed, Quantized)


@on_any_device
def matmul(
    a: Term,
    b: Term | Packed,
    *,
    out: Output | None = None,
    out_dtype: DTypeLike | None = None,
    bias: Term | None = None,
    activation: Activation | None = None,
    gated: bool = False,
    reproducible: bool = False,
    alpha: complex = 1.0,
    beta: complex | None = None,
    c: Term | None = None,
    addend: Term | None = None,
    clamp: tuple[float, float] | None = None,
    out_scale: ArrayLike | None = None,
    out_zero_point: ArrayLike | None = None,
    tf32: Tf32 = False,
    quantize_a: bool = False,
    conjugate_a: bool = False,
    conjugate_b: bool = False,
    strassen: bool = False,
    context: Context | None = None,
    workspace: Workspace | None = None,
    stream: object = None,
) -> Any:  # noqa: ANN401 - an array or a scalar, as with np.matmul
    """Return `activation(alpha * (a @ b) + beta * c + bias) + addend`, in one pass.

    `a @ b` is as in NumPy: axes before the last two are a batch and broadcast, a 1-D operand is a
    vector, and two vectors give a scalar. Views of any strides are read and written in place.

    `c`, `bias` and `addend` broadcast against the result, and may be `Quantized`. Each may be
    `out` itself, but may not overlap it in any other way.

    The accumulators are float64 if `a`, `b` or the result is, exact int32 if `a` and `b` are
    integers, and else float32. The result is rounded once. If `a` or `b` is complex, all operands
    are made complex, and there is no activation.

    Args:
        a: [..., m, k] or [k]: float64, float32, float16, bfloat16, FP8, int8, uint8, or
            `Quantized` to 8 bits. Lists of numbers count as float64.
        b: Likewise, [..., k, n] or [k]; or what `pack` returned. It must be integer if `a` is.
            With a float `a` it may be quantised to 4 bits, or in groups along k. An FP8 operand may
            have groups along k too, and goes with FP8 or with floats of up to 32 bits.
        out: Where to write the result. It may not share an element with `a` or `b`.
        out_dtype: The result's type; by default that of `out`, else the float type that holds
            `a` and `b`. Two integer operands give int32, or float32 if one has scales or the
            product is gated. Two of FP8 give float32. "tf32" gives float32 with 10 bits of
            fraction.
        bias: Added before the activation; a vector is one value a column.
        activation: "relu", "clamp", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh" or "identity".
        gated: Make SwiGLU or GeGLU one product. `b` is [..., k, 2 n]: the gate's columns, then the
            up projection's. With `h = alpha * (a @ b) + beta * c + bias`, the result is
            `activation(h[..., :n]) * h[..., n:] + addend`.
        reproducible: Give each element the same bits on every CPU, whatever the layouts and the
            other rows and columns. The thread count never matters, even without this.
        alpha: Scales the product. With 0, `a` and `b` are not read.
        beta: Scales `c`; by default 1 if `c` is given, else 0. With 0, `c` is not read.
        c: Added before the activation; by default the earlier contents of `out`, as in BLAS.
        addend: Added after the activation.
        clamp: (min, max) for activation="clamp"; either may be infinite.
        out_scale: For an int8 or uint8 result, which is `round(y / out_scale) + out_zero_point`,
            saturated. Both broadcast against it.
        out_zero_point: See `out_scale`.
        tf32: Round float32 `a` and `b` to TF32 first, as a GPU's Tensor Cores do. With "split",
            a GPU may use three TF32 products, for at most twice the error of float32.
        quantize_a: With an integer `b`, quantise a float `a` to 8 bits and multiply integers.
        conjugate_a: Use the conjugate of a complex `a`, with no copy.
        conjugate_b: Likewise.
        strassen: Let a large float32 or float64 product use one level of Strassen's algorithm,
            whose error is relative to the largest elements of `a` and `b`.
        context: Limits the threads or the instruction set for this call.
        workspace: Scratch memory to use instead of the library's own, of at least the size that
            `query` reports. It may not overlap an operand or serve two calls at once.
        stream: For operands on a GPU, where to enqueue the work; by default theirs.

    Returns:
        `out` if it is given, else a new row-major array or a scalar; on a GPU, a `DeviceArray`.

    Raises:
        TypeError: An operand has another dtype, or has masked elements.
        ValueError: Shapes do not match, `out` is read-only or overlaps an operand, or an option
            has a bad value. After any error, nothing has been written.
        MemoryError: The result or the scratch memory could not be allocated.
    """
    a_form = b_form = _PLAIN
    if isinstance(b, _FIXED):
        b_form = Form("packed" if isinstance(b, Packed) else "quantized", b._scaled)
        b_type = b._numpy_type
    else:
        b = as_array("b", b)
        b_type = b.dtype
    if isinstance(a, Quantized):
        a_form, a_type = Form("quantized", a._scaled), a._numpy_type
    else:
        a = as_array("a", a, FLOAT32 if b_form.fixed and b_type != FLOAT64 else None)
        a_type = a.dtype
    beta = default_beta(beta, c, out)

    out_shape, out_type = None, None if out_dtype is None else as_result_type(out_dtype)
    if out is not None:
        given = as_output(out, out_type)
        out_shape, out_type = given.shape, given.dtype
    elif gated and out_type is None and a_type.kind in "iu":
        out_type = FLOAT32
    shape, (a_type, b_type, dtype, result_type), a_axes, b_axes, out_axes = plan(
        a.shape, b.shape, out_shape, a_type, b_type, out_type, a_form, b_form, bool(gated)
    )
    result = new_output(shape, result_type) if out is None else given
    keep: list[object] = []
    is_read = c is None and beta != 0
    written, out_tensor = describe_result(
        result, dtype, out_dtype, out_axes, is_read, out_scale, out_zero_point, None, keep
    )
    arguments = (
        context_handle(context),
        a._describe("a", a_axes, keep)
        if isinstance(a, Quantized)
        else describe("a", a, a_type, a_axes, keep),
        b._describe("b", b_axes, keep)
        if isinstance(b, _FIXED)
        else describe("b", b, b_type, b_axes, keep),
        out_tensor,
        epilogue(dtype, out_axes, activation, clamp, alpha, beta, c, bias, addend, keep, gated),
        call_options(
            flags_of(reproducible, tf32, quantize_a, conjugate_a, conjugate_b, strassen),
            workspace,
            keep,
        ),
    )
    recorder.run(library.gemm, arguments, (keep, written, context))
    if written is not result:
        copies.copy(result, written)
    if out is not None:
        return out
    return result if result.ndim else array_or_scalar(result)
