"""Gathers the C arguments of one call of a network operator."""

import operator
from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import _abi, _binding
from .._arrays import Array, DType, as_array, as_output
from .._runtime import Context, Workspace, call_options, context_handle
from .._sums import flags_of
from .._tensor import Shape, describe, describe_whole, new_like, new_output, pointer_to
from .._types import BFLOAT16, FLOAT16, FLOAT32, as_dtype, supported_type

FLOATS = (FLOAT32, BFLOAT16, FLOAT16)


class Options(TypedDict, total=False):
    """See `mulacc.nn`."""

    out: Array | None
    out_dtype: DTypeLike | None
    reproducible: bool
    context: Context | None


def as_floats(name: str, value: ArrayLike) -> Array:
    """Return an input, which is of one of `FLOATS` in either byte order."""
    if isinstance(value, int | float):
        return np.asarray(value, FLOAT32)
    array = as_array(name, value, FLOAT32)
    if array.dtype not in FLOATS:
        supported_type(name, array.dtype, FLOATS)
    return array


def as_shape(size: int | Sequence[int]) -> Shape:
    """Return a shape, given one or a length."""
    return tuple(map(operator.index, size)) if np.iterable(size) else (operator.index(size),)


def native(array: Array) -> DType:
    """Return the array's type in the machine's byte order."""
    return array.dtype if array.dtype.isnative else array.dtype.newbyteorder()


class Call:
    """Describes operands, and holds them until the library has used them."""

    def __init__(
        self,
        *,
        out: Array | None = None,
        out_dtype: DTypeLike | None = None,
        reproducible: bool = False,
        context: Context | None = None,
    ) -> None:
        """Take the options."""
        self.out = out
        self.out_dtype = None if out_dtype is None else as_dtype(out_dtype)
        self.keep: list[object] = [context]
        self.workspace: Workspace | None = None
        self._context = context_handle(context)
        self._flags = flags_of(reproducible, False)
        self._stand_ins: list[tuple[Array, Array]] = []

    def input(self, name: str, array: Array) -> bytes:
        """Return the struct of an array whose type has been checked."""
        return describe_whole(name, array, native(array), self.keep)

    def parameter(self, name: str, value: ArrayLike | None) -> bytes | None:
        """Return the struct of real numbers of any type, which become floats."""
        if value is None:
            return None
        array = as_array(name, value)
        dtype = native(array) if native(array) in FLOATS else FLOAT32
        return describe_whole(name, array, dtype, self.keep)

    def pointer(self, struct: bytes | None) -> int:
        """Return the address of a struct, for a member of another."""
        return 0 if struct is None else pointer_to(struct, self.keep)

    def result(
        self,
        shape: Shape,
        dtype: DType,
        like: Array | None = None,
        choices: tuple[DType, ...] = FLOATS,
    ) -> Array:
        """Return `out`, or else a new array in the memory order of `like`, by default a `dtype`."""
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

    def output(self, array: Array, dtype: DType | None = None, *, is_read: bool = False) -> bytes:
        """Return the struct of an array to write, or of a stand-in for it."""
        dtype = dtype or native(array)
        if array.ndim > _abi.MAX_RANK or not describe(
            "out", array, dtype, tuple(range(-array.ndim, 0)), None
        ):
            written = _binding.stand_in(array, dtype, with_contents=is_read)
            self._stand_ins.append((array, written))
            array = written
        return describe_whole("out", array, dtype, self.keep)

    def arguments(self, *own: object) -> tuple[object, ...]:
        """Return all the C arguments, given those between the context and the options."""
        return self._context, *own, call_options(self._flags, self.workspace, self.keep)

    def run(self, function: Callable[..., int], *own: object) -> None:
        """Make the call."""
        _binding.run(function, self.arguments(*own), self.keep)
        for array, written in self._stand_ins:
            _binding.copy(array, written)

    def returned(self, result: Array) -> Array:
        """Return what the user expects for a result."""
        array: Array = _binding.array_or_scalar(result) if self.out is None else self.out
        return array
