"""Makes the C call of a convolution, with or without a plan."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

from numpy.typing import ArrayLike, DTypeLike

from .._arrays import copies
from .._arrays.inputs import Array, DType, Output, as_array, as_output
from .._arrays.layout import CACHE_ENTRIES, Axes
from .._arrays.options import Tf32, Workspace, call_options, flags_of
from .._arrays.results import new_like, new_output
from .._arrays.tensor import describe
from .._base.arguments import Shape
from .._devices.context import Context, context_handle
from .._epilogue.terms import Activation, Term, default_beta, epilogue
from .._epilogue.type_rules import Form, Types, as_result_type, product_types
from .._ffi import library
from .._format.output import describe_result
from .._format.quantized import Quantized
from .._recording import recorder
from .params import Algorithm, Geometry, algorithm_code, output_shape, params_of


class CallOptions(TypedDict, total=False):
    """The options that may change from one call of a layer to the next. See `conv2d`."""

    out: Output | None
    out_dtype: DTypeLike | None
    alpha: float
    beta: float | None
    c: Term | None
    addend: Term | None
    out_scale: ArrayLike | None
    out_zero_point: ArrayLike | None
    context: Context | None
    workspace: Workspace | None
    stream: object


class Options(CallOptions, total=False):
    """See `conv2d`."""

    activation: Activation | None
    clamp: tuple[float, float] | None
    fast: bool
    algorithm: Algorithm | None
    reproducible: bool
    tf32: Tf32


class Operand(NamedTuple):
    """The image or the weights, with what the rules for types need to know."""

    value: Array | Quantized
    dtype: DType
    form: Form = Form()

    def describe(self, name: str, dtype: DType, axes: Axes, keep: list[object]) -> bytes:
        """Return the operand's mulacc_tensor, after any cast to `dtype`."""
        if isinstance(self.value, Quantized):
            return self.value._describe(name, axes, keep)
        return describe(name, self.value, dtype, axes, keep)


def as_operand(name: str, value: Term, number_type: DType | None = None) -> Operand:
    """Return `value` as `as_array` does, unless it is `Quantized`."""
    if isinstance(value, Quantized):
        return Operand(value, value._numpy_type, Form("quantized", value._scaled))
    array = as_array(name, value, number_type)
    return Operand(array, array.dtype)


def image_axes(ndim: int, rank: int) -> Axes:
    """Return the axes with which the library sees an image, which may lack its batch."""
    return (None, *range(-ndim, 0))[-rank - 2 :]


_cached_types = functools.lru_cache(CACHE_ENTRIES)(product_types)


class PreparedCall(NamedTuple):
    """The output, epilogue and options of a call, ready for C.

    Attributes:
        types: The types in which the library is to see the operands.
        returned: What the user gets back: their own `out`, or else `result`.
        result: The result as a plain array.
        written: The array that the library writes, which is `result` or a temporary for it.
        out: The mulacc_tensor of `written`.
        epilogue: The mulacc_epilogue, or its address.
        options: The mulacc_options, or None for the defaults.
        context: The user's context, if any.
        keep: The objects that the structs point at.
    """

    types: Types
    returned: Any
    result: Array
    written: Array
    out: bytes
    epilogue: Any
    options: bytes | None
    context: Context | None
    keep: list[object]

    def run(self, function: Callable[..., int], *arguments: object) -> Array:
        """Make the call, given the C arguments between the context and the epilogue."""
        context = context_handle(self.context)
        recorder.run(function, (context, *arguments, self.epilogue, self.options), self)
        if self.written is not self.result:
            copies.copy(self.result, self.written)
        returned: Array = self.returned
        return returned


def prepare(
    names: tuple[str, str],
    x: Operand,
    w_type: DType,
    w_form: Form,
    shape: Shape,
    rank: int | None,
    *,
    bias: Term | None = None,
    activation: Activation | None = None,
    clamp: tuple[float, float] | None = None,
    reproducible: bool = False,
    tf32: Tf32 = False,
    out: Output | None = None,
    out_dtype: DTypeLike | None = None,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Term | None = None,
    addend: Term | None = None,
    out_scale: ArrayLike | None = None,
    out_zero_point: ArrayLike | None = None,
    context: Context | None = None,
    workspace: Workspace | None = None,
    stream: object = None,  # `on_any_device` has already used it.
) -> PreparedCall:
    """Check a call, and describe all of it but the image and the weights.

    The result is an image with `rank` sizes, or with None a gradient of the weights or the bias.
    """
    beta = default_beta(beta, c, out)
    out_type = None if out_dtype is None else as_result_type(out_dtype)
    given = None if out is None else as_output(out, out_type)
    types = _cached_types(
        names, x.dtype, w_type, out_type if given is None else given.dtype, x.form, w_form
    )
    if given is None and rank is None:
        result = new_output(shape, types.result)
    elif given is None:
        elements = x.value._data if isinstance(x.value, Quantized) else x.value
        result = new_like(elements, shape, types.result)
    elif given.shape != shape:
        raise ValueError(f"out has shape {given.shape}, but the result has shape {shape}")
    else:
        result = given

    keep: list[object] = []
    term_axes, is_read = tuple(range(-len(shape), 0)), c is None and beta != 0
    axes, channels = (
        (term_axes, None) if rank is None else (image_axes(len(shape), rank), -rank - 1)
    )
    written, tensor = describe_result(
        result, types.written, out_dtype, axes, is_read, out_scale, out_zero_point, channels, keep
    )
    return PreparedCall(
        types,
        result if out is None else out,
        result,
        written,
        tensor,
        epilogue(types.written, term_axes, activation, clamp, alpha, beta, c, bias, addend, keep),
        call_options(flags_of(reproducible, tf32), workspace, keep),
        context,
        keep,
    )


def convolve(
    x: Term,
    w: Term,
    bias: Term | None,
    geometry: Geometry,
    *,
    fast: bool = False,
    algorithm: Algorithm | None = None,
    **options: Any,  # noqa: ANN401 - the rest of `Options`
) -> Array:
    """Call mulacc_conv."""
    image, weights = as_operand("x", x), as_operand("w", w)
    params = params_of(geometry, weights.value.shape, algorithm_code(fast, algorithm))
    shape = output_shape(image.value.shape, weights.value.shape, geometry)
    call = prepare(("x", "w"), image, *weights[1:], shape, geometry.rank, bias=bias, **options)
    tensors = (
        image.describe("x", call.types.a, image_axes(len(shape), geometry.rank), call.keep),
        weights.describe("w", call.types.b, tuple(range(-geometry.rank - 2, 0)), call.keep),
    )
    return call.run(library.conv, *tensors, call.out, params)
