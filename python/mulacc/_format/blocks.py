"""Quantising weights to block formats, and the names of those."""

from __future__ import annotations

import contextlib
import ctypes

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._arrays.inputs import Array, as_array
from .._arrays.layout import address
from .._arrays.tensor import describe
from .._base.dtypes import E4M3, E5M2, FLOATS, as_dtype, is_tf32, names_fp8, supported_type
from .._devices.context import Context, context_handle
from .._devices.dispatch import on_any_device
from .._ffi import library
from .._interop.autograd import copies_weights
from .._recording import recorder

FP8_NAMES = {E4M3: "e4m3", E5M2: "e5m2"}


def c_name(format: object) -> bytes:
    """Return a format's name for the library, which has them in lower case."""
    if not isinstance(format, str):
        raise TypeError(f'format is {format!r}; it must be a name such as "q4_0"')
    return format.lower().encode("unicode_escape")  # This keeps a NUL from ending the name early.


def block_format_named(dtype: DTypeLike | None) -> str | None:
    """Return the name of the block format that a `dtype` argument stands for, or None."""
    if dtype is not None and names_fp8(dtype):
        return FP8_NAMES[as_dtype(dtype)]
    if not isinstance(dtype, str) or is_tf32(dtype):
        return None
    with contextlib.suppress(TypeError):
        as_dtype(dtype)
        return None
    try:
        size = ctypes.c_uint64()
        library.check(library.blocks_size(c_name(dtype), 0, 0, ctypes.byref(size)))
    except ValueError as error:
        raise TypeError(
            f'dtype is no type such as "bf16" or "int8", and no block format: {error}'
        ) from None
    return dtype.lower()


def fitting_fp8(name: str, *widths: int) -> str:
    """Return `name`, or for FP8 its form with short blocks if a width is no multiple of 128."""
    is_short = name in FP8_NAMES.values() and any(width % 128 for width in widths)
    return f"{name}_32" if is_short else name


@copies_weights
@on_any_device
def encode_blocks(w: ArrayLike, format: str, *, context: Context | None = None) -> Array:
    """Quantise a [k, n] matrix to a block format, and return its bytes as a GGUF file holds them.

    `pack(w, format)` gives the same weights as `pack_blocks` does from these.

    Args:
        w: Floats with any strides, where k is a whole number of blocks. For weights stored as
            [n, k], pass `w.T`.
        format: The format's name, such as "q4_k".
        context: Limits the threads or the instruction set, which change no bit of the result.

    Returns:
        A uint8 array with a row for each of the n columns.

    Raises:
        TypeError: `w` does not hold floats.
        ValueError: The format is unknown or k does not fit it; or a weight is not finite, or so
            large that a scale could overflow.
        NotImplementedError: `w` or `context` is on a GPU.
    """
    recorder.refuse("encoding")
    matrix, name = as_array("w", w), c_name(format)
    if matrix.ndim != 2:
        raise ValueError(f"w has shape {matrix.shape}; it must be a [k, n] matrix")
    k, n = matrix.shape
    keep: list[object] = []
    tensor = describe("w", matrix, supported_type("w", matrix.dtype, FLOATS), (-2, -1), keep)
    row = ctypes.c_uint64()
    library.blocks_size(name, 1, k, ctypes.byref(row))  # If this fails, the next call says why.
    blocks = np.empty((n, row.value), np.uint8)
    handle = context_handle(context)
    library.check(library.encode_blocks(handle, tensor, name, address(blocks), blocks.size, None))
    return blocks
