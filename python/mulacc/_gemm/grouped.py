"""The product of a mixture of experts."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from .._arrays import copies
from .._arrays.indices import as_indices
from .._arrays.inputs import Array, DType, Output, as_array, as_output
from .._arrays.layout import Axes
from .._arrays.options import Tf32, call_options, flags_of
from .._arrays.results import new_output
from .._arrays.tensor import describe, describe_whole, pointer_to
from .._base.arguments import Shape, check_size
from .._base.dtypes import FLOAT32, FLOAT64, native
from .._devices.context import Context, context_handle
from .._devices.dispatch import on_any_device
from .._epilogue.terms import Activation, Term, default_beta, epilogue
from .._epilogue.type_rules import Form, as_result_type, product_types
from .._ffi import abi, library
from .._format.output import describe_result
from .._format.quantized import Quantized
from .._recording import recorder
from .packed import Packed, PackedStack
from .plan import gated_columns

_MATRIX = (-2, -1)
_pack_params = abi.packer(abi.GroupedParams)


@on_any_device
def grouped_matmul(
    a: Term,
    experts: Term | PackedStack | Sequence[Term | Packed],
    counts: ArrayLike,
    *,
    a_rows: ArrayLike | None = None,
    out_rows: ArrayLike | None = None,
    out: Output | None = None,
    out_dtype: DTypeLike | None = None,
    bias: Term | None = None,
    activation: Activation | None = None,
    gated: bool = False,
    reproducible: bool = False,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Term | None = None,
    addend: Term | None = None,
    clamp: tuple[float, float] | None = None,
    out_scale: ArrayLike | None = None,
    out_zero_point: ArrayLike | None = None,
    tf32: Tf32 = False,
    quantize_a: bool = False,
    context: Context | None = None,
    stream: object = None,
) -> Any:  # noqa: ANN401 - as for `matmul`
    """Multiply the first `counts[0]` rows of `a` by `experts[0]`, the next by `experts[1]`, and on.

    All the experts share one parallel region, and one without rows costs next to nothing. A bound
    call reads `counts`, `a_rows` and `out_rows` at each run. On a GPU they are arrays there, `a`
    has floats, and bad values are reported by the next `synchronize`.

    Args:
        a: [rows, k], sorted by expert unless `a_rows` is given. It has a real type of `matmul`.
        experts: An [E, k, n] array or `Quantized`; what `pack` or `pack_blocks` makes of a stack;
            or a list of E matrices of one shape and type, which may be packed.
        counts: [E] integers, whose sum is the number of rows.
        a_rows: Read `a[a_rows]` in place of `a`. A row may be named many times.
        out_rows: Write `out[out_rows]`, and leave any other rows of `out`. No two are equal.
        out: As in `matmul`.
        out_dtype: Likewise.
        bias: [n], or [E, n] for each expert to have its own.
        activation: As in `matmul`.
        gated: Likewise. The experts, `bias` and `c` then have 2 n columns.
        reproducible: Give a row the same bits on every CPU, whatever the other rows and experts.
        alpha: As in `matmul`.
        beta: Likewise.
        c: Likewise. It has the rows of the result.
        addend: Likewise.
        clamp: As in `matmul`.
        out_scale: Likewise.
        out_zero_point: Likewise.
        tf32: Likewise.
        quantize_a: Likewise.
        context: Limits the threads or the instruction set for this call.
        stream: For operands on a GPU, where to enqueue the work; by default theirs.

    Returns:
        `out` if it is given, else a new [rows, n] array.

    Raises:
        TypeError: An operand has another dtype.
        ValueError: Shapes do not match, or the counts do not add up to the rows.
        IndexError: A count or a row is out of range. After any error, nothing has been written.
    """
    keep: list[object] = [context]
    weights, (_, k, n), b_type, b_form = _as_experts(experts)
    a = _as_operand("a", a, FLOAT32 if b_form.fixed and b_type != FLOAT64 else None)
    a_type, a_form = _kind_of(a)
    if len(a.shape) != 2 or a.shape[1] != k:
        raise ValueError(f"a has shape {a.shape}; for these experts it must be [rows, {k}]")
    check_size("a", a.shape)
    sources, targets = (
        None if rows is None else _as_vector(name, rows)
        for name, rows in (("a_rows", a_rows), ("out_rows", out_rows))
    )
    beta = default_beta(beta, c, out)

    shape = (
        a.shape[0] if sources is None else len(sources),
        gated_columns("an expert", (k, n)) if gated else n,
    )
    out_type = None if out_dtype is None else as_result_type(out_dtype)
    if out is not None:
        given = as_output(out, out_type)
        out_type = given.dtype
        if given.shape[1:] != shape[1:] or (targets is None and given.shape != shape):
            raise ValueError(f"out has shape {given.shape}, but the product has shape {shape}")
    elif gated and out_type is None and a_type.kind in "iu":
        out_type = FLOAT32
    a_type, b_type, dtype, result_type = product_types(
        ("a", "experts"), a_type, b_type, out_type, a_form, b_form
    )
    result = new_output(shape, result_type) if out is None else given
    is_read = (c is None and beta != 0) or (targets is not None and out is not None)
    written, out_tensor = describe_result(
        result, dtype, out_dtype, _MATRIX, is_read, out_scale, out_zero_point, None, keep
    )
    tensors = _describe_experts(weights, b_type, keep)
    rows = (
        0 if x is None else pointer_to(describe_whole(name, x, native(x), keep), keep)
        for name, x in (("a_rows", sources), ("out_rows", targets))
    )
    counts = _as_vector("counts", counts)
    arguments = (
        context_handle(context),
        _describe("a", a, a_type, _MATRIX, keep),
        tensors,
        len(tensors),
        describe_whole("counts", counts, native(counts), keep),
        out_tensor,
        _pack_params(ctypes.sizeof(abi.GroupedParams), *rows),
        epilogue(dtype, _MATRIX, activation, clamp, alpha, beta, c, bias, addend, keep, gated),
        call_options(flags_of(reproducible, tf32, quantize_a), None, keep),
    )
    recorder.run(library.grouped_gemm, arguments, (keep, written))
    if written is not result:
        copies.copy(result, written)
    return result if out is None else out


def _as_vector(name: str, value: ArrayLike) -> Array:
    indices = as_indices(name, value)
    if indices.ndim != 1:
        raise ValueError(f"{name} has shape {indices.shape}; it must be a vector")
    return indices


def _as_operand(name: str, value: Term, number_type: DType | None = None) -> Array | Quantized:
    return value if isinstance(value, Quantized) else as_array(name, value, number_type)


def _kind_of(operand: Array | Quantized) -> tuple[DType, Form]:
    if isinstance(operand, Quantized):
        return operand._numpy_type, Form("quantized", operand._scaled)
    return native(operand), Form()


def _as_experts(
    experts: Term | PackedStack | Sequence[Term | Packed],
) -> tuple[PackedStack | list[Array | Quantized], Shape, DType, Form]:
    """Return packed experts, or a list of the tensors for C; and their shape, type and form."""
    if isinstance(experts, list | tuple) and experts and isinstance(experts[0], Packed):
        experts = PackedStack(experts)
    if isinstance(experts, PackedStack):
        return experts, experts.shape, experts._numpy_type, experts._form
    if isinstance(experts, list | tuple) and experts:
        tensors = [_as_operand(f"experts[{e}]", x) for e, x in enumerate(experts)]
        shape = (len(tensors), *tensors[0].shape)
        for e, x in enumerate(tensors):
            if x.shape != shape[1:]:
                raise ValueError(f"experts[{e}] has shape {x.shape}, but the first {shape[1:]}")
            if _kind_of(x) != _kind_of(tensors[0]):
                raise TypeError(f"experts[{e}] is not of the first one's type")
    else:
        tensors = [_as_operand("experts", experts)]  # type: ignore[arg-type]
        shape = tensors[0].shape
    if len(shape) != 3:
        raise ValueError(f"experts has shape {shape}; it must be [E, k, n]")
    check_size("experts", shape)
    return tensors, shape, *_kind_of(tensors[0])


def _describe(
    name: str, x: Array | Quantized, dtype: DType, axes: Axes, keep: list[object]
) -> bytes:
    if isinstance(x, Quantized):
        return x._describe(name, axes, keep)
    return describe(name, x, dtype, axes, keep)


def _describe_experts(
    experts: PackedStack | list[Array | Quantized], dtype: DType, keep: list[object]
) -> ctypes.Array[ctypes.c_void_p]:
    if isinstance(experts, PackedStack):
        keep.append(experts)
        return experts._tensors
    structs = (_describe("experts", x, dtype, (-3, -2, -1), keep) for x in experts)
    return (ctypes.c_void_p * len(experts))(*(pointer_to(x, keep) for x in structs))
