"""Gathers the C arguments of one call of a network or signal operator."""

from collections.abc import Callable
from typing import TypedDict, cast

from numpy.typing import ArrayLike, DTypeLike

from .._base.arguments import Shape, check_limits
from .._base.dtypes import FLOAT32, NARROW_FLOATS, as_dtype, native, supported_type
from .._devices.context import Context, context_handle
from .._devices.dispatch import no_gpu_for_stream
from .._ffi import abi
from .._recording import recorder
from . import copies
from .inputs import Array, DType, Output, as_array, as_output
from .options import Workspace, call_options
from .results import array_or_scalar, new_like, new_output
from .tensor import describe, describe_whole, pointer_to


class SignalOptions(TypedDict, total=False):
    """See `mulacc.signal`."""

    out: Output | None
    context: Context | None
    workspace: Workspace | None
    stream: object


def given_or(given: Output | None, result: Array) -> Array:
    """Return the user's own array for a result, or the new one if none was given."""
    return result if given is None else cast(Array, given)


class Call:
    """One call of an operator. It describes the operands, and keeps them alive until it has run."""

    def __init__(
        self,
        *,
        out: Output | None = None,
        out_dtype: DTypeLike | None = None,
        reproducible: bool = False,
        context: Context | None = None,
        workspace: Workspace | None = None,
        stream: object = None,
    ) -> None:
        """Take the options. If the call runs on a GPU, `on_any_device` has taken the stream."""
        if stream is not None:
            raise no_gpu_for_stream()
        self.out = out
        self.out_dtype = None if out_dtype is None else as_dtype(out_dtype)
        self.keep: list[object] = [context]
        self._workspace = workspace
        self._context = context_handle(context)
        self._flags = abi.REPRODUCIBLE if reproducible else 0
        self._stand_ins: list[tuple[Array, Array]] = []

    def input(self, name: str, array: Array, dtype: DType | None = None) -> bytes:
        """Return the mulacc_tensor of an input whose type is checked, cast to `dtype` if given."""
        return describe_whole(name, array, native(array) if dtype is None else dtype, self.keep)

    def parameter(self, name: str, value: ArrayLike | None) -> bytes | None:
        """Return the mulacc_tensor of weights or a bias, cast to float32 unless narrower."""
        if value is None:
            return None
        array = as_array(name, value)
        dtype = native(array) if native(array) in NARROW_FLOATS else FLOAT32
        return describe_whole(name, array, dtype, self.keep)

    def pointer(self, struct: bytes | None) -> int:
        """Return the address of a struct, for a member of another."""
        return 0 if struct is None else pointer_to(struct, self.keep)

    def result(
        self,
        shape: Shape,
        dtype: DType,
        like: Array | None = None,
        choices: tuple[DType, ...] = NARROW_FLOATS,
    ) -> Array:
        """Return `out`, or else a new array in the memory order of `like`.

        A new array has the type `out_dtype`, or else `dtype`. Either must be one of the `choices`.
        """
        if len(shape) > abi.MAX_RANK:
            check_limits("the result", shape)
        if self.out is None:
            dtype = supported_type("the result", self.out_dtype or dtype, choices)
            if like is None or like.ndim != len(shape):
                return new_output(shape, dtype)
            return new_like(like, shape, dtype)
        out = as_output(self.out, self.out_dtype)
        supported_type("out", out.dtype, choices)
        if out.shape != shape:
            raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
        return out

    def other_result(
        self,
        name: str,
        given: Output | None,
        shape: Shape,
        dtype: DType,
        like: Array,
        choices: tuple[DType, ...] = NARROW_FLOATS,
    ) -> Array:
        """Return an array as `result` does, for the keyword `name` in place of `out`."""
        if given is None:
            check_limits(name, shape)
            return new_like(like, shape, supported_type(name, self.out_dtype or dtype, choices))
        array = as_output(given, None, name)
        supported_type(name, array.dtype, choices)
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, but the result has shape {shape}")
        return array

    def output(self, array: Array, dtype: DType | None = None, *, is_read: bool = False) -> bytes:
        """Return the mulacc_tensor of an output, or of a temporary that `run` copies to it."""
        dtype, axes = dtype or native(array), tuple(range(-array.ndim, 0))
        if array.ndim > abi.MAX_RANK:
            check_limits("out", array.shape)
        self.keep.append(array)
        if struct := describe("out", array, dtype, axes, None):
            return struct
        written = copies.stand_in(array, dtype, with_contents=is_read)
        self._stand_ins.append((array, written))
        return describe("out", written, dtype, axes, self.keep)

    def run(self, function: Callable[..., int], *own: object) -> None:
        """Make the call, given the C arguments between the context and the options."""
        options = call_options(self._flags, self._workspace, self.keep)
        recorder.run(function, (self._context, *own, options), self.keep)
        for array, written in self._stand_ins:
            copies.copy(array, written)

    def returned(self, result: Array) -> Array:
        """Return what the operator returns: the user's own `out`, the new array, or a scalar."""
        return cast(Array, array_or_scalar(result) if self.out is None else self.out)

    def deliver(self, result: Array) -> Array:
        """Return a result that was finished in NumPy, in `out` if that is given."""
        if self.out is None:
            return result
        out = self.result(result.shape, result.dtype, None, (result.dtype,))
        copies.check_distinct(out)
        out[...] = result
        return self.returned(out)
