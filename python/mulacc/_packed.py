"""Weights packed once and used for many products."""

from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _library
from ._arrays import Array, DType, as_array
from ._runtime import Context, context_handle
from ._tensor import describe, supported_type


class Packed(_library.Resource):
    """A [k, n] matrix in the order that the kernels read. `pack` makes one.

    It is immutable, holds no reference to the original, and may be used by many threads at once.
    """

    def __init__(self, w: Array, dtype: DType, context: Context | None) -> None:
        """Use `pack` instead."""
        if w.ndim != 2:
            raise ValueError(f"w has shape {w.shape}; it must be a [k, n] matrix")
        keep: list[object] = []
        tensor = describe("w", w, dtype, (-2, -1), keep)
        super().__init__(
            _library.pack, _library.packed_destroy, context_handle(context), tensor, None
        )
        self._tensor: int = _library.packed_tensor(self._handle)
        self._shape = (w.shape[0], w.shape[1])
        self._dtype = dtype

    @property
    def shape(self) -> tuple[int, int]:
        """(k, n)."""
        return self._shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._dtype

    @property
    def nbytes(self) -> int:
        """The bytes of memory that this object holds."""
        return int(_library.packed_bytes(self._handle))

    def __repr__(self) -> str:
        """Show the shape and the type."""
        return f"<mulacc.Packed shape={self.shape} dtype={self.dtype}>"

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        """Refuse to stand for an array, where NumPy would wrap it as one opaque element."""
        raise TypeError("a mulacc.Packed is not an array; it can only be b in mulacc.matmul")

    def __reduce__(self) -> NoReturn:
        """Refuse to be pickled."""
        raise TypeError(
            "a mulacc.Packed cannot be pickled, as its layout belongs to this CPU; "
            "send the matrix and pack it again"
        )


def pack(w: ArrayLike, *, dtype: DTypeLike | None = None, context: Context | None = None) -> Packed:
    """Copy a [k, n] matrix into the order that the kernels read, to pass to `matmul` as `b`.

    One packed matrix serves any number of rows in `a`.

    Args:
        w: A float32 or float64 matrix with any strides. For weights stored as [n, k], pass `w.T`.
        dtype: How to store the elements, float32 or float64; by default as in `w`.
        context: The instruction set to pack for. A context with a lower cap refuses the result.

    Raises:
        TypeError: `w` or `dtype` is of another type.
        ValueError: `w` is not a matrix.
    """
    w = as_array("w", w)
    stored = supported_type("w", w.dtype)
    if dtype is not None:
        stored = supported_type("the packed matrix", np.dtype(dtype))
    return Packed(w, stored, context)
