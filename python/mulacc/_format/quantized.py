"""Integer or FP8 codes together with the scales and zero points that give them their values."""

from __future__ import annotations

import copy
import ctypes
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._arrays import copies
from .._arrays.copies import follow
from .._arrays.inputs import Array, DType, as_array
from .._arrays.layout import Axes, address
from .._arrays.results import memory_order, new_in_order
from .._arrays.tensor import describe, pointer_to
from .._base.arguments import Shape, axis_index, integer
from .._base.dtypes import FLOAT32, FP8, INT32, TYPE_CODES, Format, as_format, format_of_code
from .._devices.device_array import DeviceArray
from .._devices.dispatch import on_any_device
from .._ffi import abi
from .._recording.recorder import refuse_result
from .nibbles import as_pairs


class Quantized:
    """An array whose values are `scale * (codes - zero_point)`, or `scale * table[codes]`.

    `quantize` makes one from floats. `matmul`, `pack` and `dequantize` take one.

    Attributes:
        shape: Of the codes.
        scale: float32 or None. It broadcasts against the codes; with groups, against their grid.
        zero_point: Integers or None, likewise.
        axis: The axis along which groups go, or None.
        group_size: How many elements share a scale along it, or None.
        table: 16 float32 values, or None.
    """

    @on_any_device
    def __init__(
        self,
        codes: ArrayLike,
        scale: ArrayLike | None = None,
        zero_point: ArrayLike | None = None,
        *,
        dtype: DTypeLike | None = None,
        axis: int | None = None,
        group_size: int | None = None,
        table: ArrayLike | None = None,
        stream: object = None,
    ) -> None:
        """Wrap codes that were quantised elsewhere. An array of 8 or 32 bits is not copied.

        Args:
            codes: Integers, one an element; or FP8, which takes no zero points.
            scale: Positive and finite; None means 1.
            zero_point: In the range of the codes; None means 0.
            dtype: "int8", "uint8", "int4", "uint4" or "int32"; by default that of `codes`.
            axis: With `group_size`, the axis along which groups go; by default the last. Without,
                the axis along which a 1-D `scale` and `zero_point` go.
            group_size: 32, 64 or 128. The last group may be short.
            table: For "uint4" without zero points.
            stream: For arrays on a GPU, as in `matmul`.

        Raises:
            TypeError: The codes are not integers or FP8.
            ValueError: A code or a zero point does not fit its type, or an option has a bad value.
        """
        array = np.asarray(codes) if isinstance(codes, list | tuple) else as_array("codes", codes)
        form = as_format(array.dtype if dtype is None else dtype)
        if form.dtype in FP8:
            if array.dtype != form.dtype:
                raise TypeError(
                    f"the codes have dtype {array.dtype}, not {form.dtype}; view or quantize them"
                )
        elif not form.is_integer:
            raise TypeError(f"the codes have dtype {form.dtype}; they must be integers or FP8")
        if array.dtype != form.carrier or form.is_sub_byte:
            array = _integers("codes", array, form.dtype).astype(form.carrier)
        self._start(array.shape, form, scale, zero_point, axis, group_size, table)
        if form.is_sub_byte:
            self._allocate(memory_order(array))
            self._join_nibbles(array)
        else:
            self._data = array

    @classmethod
    def from_nibbles(
        cls,
        words: ArrayLike,
        scale: ArrayLike | None = None,
        zero_point: ArrayLike | None = None,
        *,
        dtype: DTypeLike = "uint4",
        nibble_axis: int = -1,
        order: Sequence[int] | None = None,
        size: int | None = None,
        axis: int | None = None,
        group_size: int | None = None,
        table: ArrayLike | None = None,
    ) -> Quantized:
        """Wrap 4-bit codes that come two to a byte, or eight to an int32 as in GPTQ and AWQ.

        Without `order`, a dense array whose `nibble_axis` varies fastest is not copied.

        Args:
            words: Integers of any width on the host, each with its first code in the lowest bits.
            scale: As in the constructor.
            zero_point: As in the constructor: one an element.
            dtype: "uint4", or "int4" for two's complement.
            nibble_axis: The axis along which a word's codes go.
            order: Which of a word's codes each nibble holds, from the lowest up; by default 0, 1,
                2 and so on. AWQ's is (0, 2, 4, 6, 1, 3, 5, 7).
            size: The number of codes along `nibble_axis`, if the last word is not full.
            axis: As in the constructor.
            group_size: As in the constructor.
            table: As in the constructor.

        Raises:
            TypeError: `words` does not hold integers, or `dtype` is not of 4 bits.
            ValueError: An option has a bad value.
        """
        form, array = as_format(dtype), as_array("words", words, exact=True)
        if not form.is_sub_byte:
            raise TypeError(f"dtype is {dtype!r}; it must be int4 or uint4")
        refuse_result("reading 4-bit codes", array)
        paired = axis_index(nibble_axis, array.ndim)
        pairs, count = as_pairs(np.moveaxis(array, paired, -1), order, size)
        shape = (*array.shape[:paired], count, *array.shape[paired + 1 :])
        q = cls.__new__(cls)
        q._start(shape, form, scale, zero_point, axis, group_size, table)
        q._data, q._paired = np.moveaxis(pairs.view(form.carrier), -1, paired), paired
        return q

    def _start(
        self,
        shape: Shape,
        form: Format,
        scale: ArrayLike | None,
        zero_point: ArrayLike | None,
        axis: int | None,
        group_size: int | None,
        table: ArrayLike | None,
    ) -> None:
        """Set everything but the codes."""
        if form.dtype in FP8 and (zero_point is not None or table is not None):
            raise ValueError(f"{form.dtype} takes only scales, and no zero points or table")
        self.shape = shape
        self._format = form
        self.group_size = as_group_size(group_size) or None
        if self.group_size and axis is None:
            axis = -1
        axis = None if axis is None else axis_index(axis, len(shape))
        self.axis = axis if self.group_size else None
        self.table = as_table(table)
        self.scale = self.zero_point = None
        if scale is not None:
            scales = as_array("scale", scale)
            self.scale = self._along(follow(_floats("scale", scales), scales, scale), axis)
        if type(zero_point) is int and abs(zero_point) < 2**31:  # This needs no array to be read.
            self.zero_point = np.asarray(zero_point, INT32)
        elif zero_point is not None:
            zeros = as_array("zero_point", zero_point, exact=True)
            if zeros.dtype not in TYPE_CODES or zeros.dtype.kind not in "iu":
                zeros = follow(_integers("zero_point", zeros, INT32), zeros, zero_point)
            self.zero_point = self._along(zeros, axis)

    def _along(self, entries: Array, axis: int | None) -> Array:
        if entries.ndim != 1 or axis is None or self.group_size:
            return entries
        return entries.reshape(-1, *[1] * (len(self.shape) - 1 - axis))

    def _allocate(self, order: list[int]) -> None:
        """Make room for codes whose axes lie in memory in this order."""
        shape = list(self.shape)
        self._paired = order[-1] if order and self._format.is_sub_byte else None
        if self._paired is not None:
            shape[self._paired] = (shape[self._paired] + 1) // 2
        self._data = new_in_order(tuple(shape), self._format.carrier, order)

    def _clear_spare_nibbles(self) -> None:
        """Zero the bytes of which the library will write only half, as a step that is recorded."""
        paired, data = self._paired, self._data
        has_spare = paired is None or self.shape[paired] % 2
        if self._format.is_sub_byte and has_spare and isinstance(data, np.ndarray):
            last = data if paired is None else np.moveaxis(data, paired, 0)[-1:]
            copies.copy(last, np.zeros((), data.dtype))

    def _join_nibbles(self, codes: Array) -> None:
        if self._paired is None:
            self._data[...] = codes & 15
            return
        pairs, single = (np.moveaxis(x, self._paired, 0) for x in (self._data, codes))
        pairs[...] = single[0::2] & 15
        pairs[: len(single) // 2] |= single[1::2] << 4

    @property
    def codes(self) -> Array:
        """The codes, one an element. 4-bit ones are copied into NumPy's int8 or uint8."""
        if not self._format.is_sub_byte:
            return self._data
        refuse_result("unpacking 4-bit codes", self._data)
        data = self._data.numpy() if isinstance(self._data, DeviceArray) else self._data
        if self._paired is None:
            return np.asarray(data << 4 >> 4)
        codes = np.empty(self.shape, self._format.carrier)
        pairs, single = (np.moveaxis(x, self._paired, 0) for x in (data, codes))
        single[0::2] = pairs << 4 >> 4
        single[1::2] = pairs[: len(single) // 2] >> 4
        return codes

    @property
    def dtype(self) -> DType:
        """The type of the codes."""
        return self._format.dtype

    @property
    def nbytes(self) -> int:
        """The bytes of the codes, scales and zero points."""
        return sum(x.nbytes for x in self._parts if x is not None)

    @property
    def T(self) -> Quantized:
        """A view with the axes reversed."""
        rank = len(self.shape)
        view = copy.copy(self)
        view.shape, view._data = self.shape[::-1], self._data.T
        view.scale, view.zero_point = (
            None if x is None else x[(None,) * (rank - x.ndim) + (...,)].T
            for x in (self.scale, self.zero_point)
        )
        view.axis = None if self.axis is None else rank - 1 - self.axis
        if self._format.is_sub_byte and self._paired is not None:
            view._paired = rank - 1 - self._paired
        return view

    def _item(self, index: int) -> Quantized:
        """Return one position of the first axis: a view, unless two 4-bit items share bytes."""
        if self.axis == 0:
            raise ValueError("the groups go along axis 0, so its items cannot be taken apart")
        rank = len(self.shape)
        scale, zero_point = (
            x if x is None or x.ndim < rank else x[index if len(x) > 1 else 0]
            for x in (self.scale, self.zero_point)
        )
        axis = None if self.axis is None else self.axis - 1
        view = copy.copy(self)
        view.shape, view.scale, view.zero_point, view.axis = self.shape[1:], scale, zero_point, axis
        if self._format.is_sub_byte and self._paired == 0:
            view._allocate(list(range(rank - 1)))
            view._join_nibbles(self._data[index // 2] >> 4 * (index % 2) & 15)
            return view
        view._data = self._data[index]
        if self._format.is_sub_byte and self._paired is not None:
            view._paired = self._paired - 1
        return view

    @property
    def _parts(self) -> tuple[Array, Array | None, Array | None]:
        return self._data, self.scale, self.zero_point

    @property
    def _numpy_type(self) -> DType:
        return self._format.carrier

    @property
    def _scaled(self) -> bool:
        return self.scale is not None

    def _describe(self, name: str, axes: Axes, keep: list[object]) -> bytes:
        """Return the struct that `describe` would, with the quantization."""
        rank = len(self.shape)
        seen = tuple(axis for axis in axes if axis is None or -axis <= rank)
        tensor = abi.Tensor.from_buffer_copy(
            describe(name, self._data, self._format.carrier, axes, keep)
        )
        tensor.type = self._format.code
        for i, axis in enumerate(seen if self._format.is_sub_byte else ()):
            if axis is not None:
                tensor.size[i] = self.shape[axis]
                tensor.stride[i] = 1 if axis + rank == self._paired else 2 * tensor.stride[i]

        how = abi.Quantization(ctypes.sizeof(abi.Quantization))
        if self.axis is not None and self.axis - rank in seen:
            how.group_axis, how.group_size = seen.index(self.axis - rank), self.group_size
        if self.scale is not None:
            how.scale = pointer_to(describe("scale", self.scale, FLOAT32, seen, keep), keep)
        if (zero := self.zero_point) is not None:
            how.zero = pointer_to(describe("zero_point", zero, zero.dtype, seen, keep), keep)
        if self.table is not None:
            how.table = address(self.table)
        keep += how, self.table
        tensor.quantization = ctypes.addressof(how)
        return bytes(tensor)

    def __copy__(self) -> Quantized:
        """Return a view of the same arrays, in less time than a copy of the pickled state takes."""
        view = object.__new__(type(self))
        vars(view).update(vars(self))
        return view

    def __getstate__(self) -> dict[str, object]:
        """Return what is pickled. The keys are a stored format; `_format` is the number in C."""
        return vars(self) | {"_format": self._format.code}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Take that back. Version 1.0 stored the number as the `code` of a tuple."""
        code = getattr(state["_format"], "code", state["_format"])
        # Repeated calls know the attributes by the identity of their names.
        vars(self).update({sys.intern(name): x for name, x in state.items()})
        self._format = format_of_code(code)
        paired = state.get("_paired")
        if paired is not None and isinstance(self._data, np.ndarray):
            # NumPy keeps only C's and Fortran's order, but the pairs must stay contiguous.
            pairs = np.moveaxis(self._data, paired, -1)
            if pairs.strides[-1] != 1:
                self._data = np.moveaxis(np.ascontiguousarray(pairs), -1, paired)

    def __repr__(self) -> str:
        """Show the shape, the type and the groups."""
        groups = f" group_size={self.group_size} axis={self.axis}" if self.group_size else ""
        return f"<mulacc.Quantized shape={self.shape} dtype={self.dtype}{groups}>"

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        """Refuse to stand for an array, since that could mean the codes or the values."""
        raise TypeError("a mulacc.Quantized is not an array; use .codes or mulacc.dequantize")


def as_group_size(group_size: int | None) -> int:
    """Return the library's value, which is 0 for no groups."""
    if group_size is not None and integer("group_size", group_size) not in (32, 64, 128):
        raise ValueError(f"group_size is {group_size}; it must be 32, 64, 128 or None")
    return int(group_size or 0)


def as_table(table: ArrayLike | None) -> Array | None:
    """Return a dense float32 copy."""
    if table is None:
        return None
    refuse_result("copying the table", table)
    entries = np.array(_floats("table", table))
    if entries.shape != (16,):
        raise ValueError(f"table has shape {entries.shape}; it must hold 16 values")
    return entries


def _floats(name: str, value: ArrayLike) -> Array:
    array = as_array(name, value)
    if array.dtype == FLOAT32:
        return array
    if not np.can_cast(array.dtype, float, "same_kind"):
        raise TypeError(f"{name} has dtype {array.dtype}; it must hold real numbers")
    if isinstance(array, DeviceArray):
        return array
    with np.errstate(over="ignore", invalid="ignore"):  # The library refuses what is not finite.
        return array.astype(FLOAT32, copy=False)


def _integers(name: str, array: Array, dtype: DType) -> Array:
    """Return `array` as a `dtype`, if that changes no value."""
    if isinstance(array, DeviceArray):
        raise TypeError(
            f"{name} is on a GPU, where it cannot become {dtype}; make the Quantized on the host, "
            f"and use to_device"
        )
    if not np.can_cast(array.dtype, float, "same_kind"):
        raise TypeError(f"{name} has dtype {array.dtype}; it must hold integers")
    refuse_result(f"casting {name} to {dtype}", array)
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    plain = array if array.dtype.kind in "iu" else array.astype(float)
    bad = plain[
        ~((plain >= int(limits.min)) & (plain <= int(limits.max)) & (plain == np.trunc(plain)))
    ]
    if bad.size:
        raise ValueError(f"{name} holds {bad[0]}, which is not a value of {dtype}")
    return plain.astype(dtype)
