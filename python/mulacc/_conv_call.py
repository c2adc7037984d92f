"""Builds the C arguments of a convolution, with or without a plan."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from numpy.typing import ArrayLike, DTypeLike

from . import _binding, _library
from ._arrays import Array, DType, as_array, as_output
from ._conv_params import Algorithm, Settings, algorithm_code, output_shape, params_of
from ._epilogue import Activation, Term, epilogue
from ._quantized import Quantized
from ._runtime import Choice, Context, Workspace, call_options, context_handle, query
from ._sums import Form, Types, default_beta, describe_result, flags_of, sum_types
from ._tensor import CACHE_ENTRIES, Axes, Shape, describe, new_like
from ._types import as_dtype

if TYPE_CHECKING:
    from typing_extensions import Unpack


class CallOptions(TypedDict, total=False):
    """What may change from one call of a layer to the next. See `conv2d`."""

    out: Array | None
    out_dtype: DTypeLike | None
    alpha: float
    beta: float | None
    c: Term | None
    addend: Term | None
    out_scale: ArrayLike | None
    out_zero_point: ArrayLike | None
    workspace: Workspace | None


class Options(CallOptions, total=False):
    """See `conv2d`."""

    activation: Activation | None
    clamp: tuple[float, float] | None
    fast: bool
    algorithm: Algorithm | None
    reproducible: bool
    tf32: bool
    context: Context | None


class Call(NamedTuple):
    """A call of the library that is ready to be made."""

    function: Callable[..., int]
    query_function: Callable[..., int]
    arguments: tuple[object, ...]
    ending: Ending

    def run(self) -> Array:
        """Make the call, and return its result."""
        _binding.run(self.function, self.arguments, self.ending)
        if self.ending.written is not self.ending.result:
            _binding.copy(self.ending.result, self.ending.written)
        return self.ending.returned

    def query(self) -> Choice:
        """Say what the call would do."""
        return query(self.query_function, *self.arguments)


class Factor(NamedTuple):
    """`x` or `w`, and what the rules for types ask of it."""

    value: Array | Quantized
    dtype: DType
    form: Form

    def describe(self, name: str, dtype: DType, axes: Axes, keep: list[object]) -> bytes:
        """Return the struct for it as a `dtype`."""
        if isinstance(self.value, Quantized):
            return self.value._describe(name, axes, keep)
        return describe(name, self.value, dtype, axes, keep)


def as_factor(name: str, value: Term, number_type: DType | None = None) -> Factor:
    """Return `value` as `as_array` does, unless it is `Quantized`."""
    if isinstance(value, Quantized):
        return Factor(value, value._numpy_type, Form("quantized", value._scaled))
    array = as_array(name, value, number_type)
    return Factor(array, array.dtype, Form())


def image_axes(ndim: int, rank: int) -> Axes:
    """Return the axes with which the library sees an image, which may lack its batch."""
    return (None, *range(-ndim, 0))[-rank - 2 :]


_cached_types = functools.lru_cache(CACHE_ENTRIES)(sum_types)


class Ending(NamedTuple):
    """A call's output and epilogue. `keep` holds what the structs point at."""

    types: Types
    returned: Array
    result: Array
    written: Array
    x: bytes
    out: bytes
    epilogue: bytes
    options: bytes | None
    keep: list[object]


def prepare(
    x: Factor,
    w_shape: Shape,
    w_type: DType,
    w_form: Form,
    how: Settings,
    bias: Term | None,
    activation: Activation | None,
    clamp: tuple[float, float] | None,
    flags: int,
    *,
    out: Array | None = None,
    out_dtype: DTypeLike | None = None,
    alpha: float = 1.0,
    beta: float | None = None,
    c: Term | None = None,
    addend: Term | None = None,
    out_scale: ArrayLike | None = None,
    out_zero_point: ArrayLike | None = None,
    workspace: Workspace | None = None,
) -> Ending:
    """Check a call, and describe all of it but the weights."""
    beta = default_beta(beta, c, out)
    out_type = None if out_dtype is None else as_dtype(out_dtype)
    given = None if out is None else as_output(out, out_type)
    types = _cached_types(
        ("x", "w"), x.dtype, w_type, out_type if given is None else given.dtype, x.form, w_form
    )
    shape = output_shape(x.value.shape, w_shape, how)
    if given is None:
        elements = x.value._data if isinstance(x.value, Quantized) else x.value
        result = new_like(elements, shape, types.result)
    elif given.shape != shape:
        raise ValueError(f"out has shape {given.shape}, but the convolution gives {shape}")
    else:
        result = given

    keep: list[object] = []
    axes, term_axes = image_axes(len(shape), how.rank), tuple(range(-len(shape), 0))
    is_read, channels = c is None and beta != 0, -how.rank - 1
    written, tensor = describe_result(
        result, types.written, axes, is_read, out_scale, out_zero_point, channels, keep
    )
    return Ending(
        types,
        result if out is None else out,
        result,
        written,
        x.describe("x", types.a, axes, keep),
        tensor,
        epilogue(types.written, term_axes, activation, clamp, alpha, beta, c, bias, addend, keep),
        call_options(flags, workspace, keep),
        keep,
    )


def convolve(
    x: Term,
    w: Term,
    bias: Term | None,
    how: Settings,
    *,
    activation: Activation | None = None,
    clamp: tuple[float, float] | None = None,
    fast: bool = False,
    algorithm: Algorithm | None = None,
    reproducible: bool = False,
    tf32: bool = False,
    context: Context | None = None,
    **options: Unpack[CallOptions],
) -> Call:
    """Return the call of mulacc_conv."""
    weights, flags = as_factor("w", w), flags_of(reproducible, tf32)
    shape = weights.value.shape
    params = params_of(how, shape, algorithm_code(fast, algorithm))
    # fmt: off
    e = prepare(
        as_factor("x", x), shape, weights.dtype, weights.form, how, bias, activation, clamp, flags,
        **options,
    )
    # fmt: on
    tensor = weights.describe("w", e.types.b, tuple(range(-len(shape), 0)), e.keep)
    e.keep.append(context)
    arguments = (context_handle(context), e.x, tensor, e.out, params, e.epilogue, e.options)
    return Call(_library.conv, _library.conv_query, arguments, e)
