"""Weights packed once and used for many products."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import _stored
from .._arrays import copies
from .._arrays.indices import as_indices
from .._arrays.inputs import Array, DType, Output, as_array, as_output
from .._arrays.layout import Axes, address, byte_at
from .._arrays.options import call_options, stream_options
from .._arrays.results import new_output
from .._arrays.tensor import describe
from .._base.arguments import Shape, as_shape
from .._base.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    OPERAND_TYPES,
    UINT8,
    Format,
    as_dtype,
    as_format,
    supported_type,
)
from .._devices.context import Context, context_handle, settings_of
from .._devices.dispatch import on_any_device, parts_of
from .._devices.streams import place
from .._epilogue.type_rules import Form
from .._ffi import abi, library
from .._format.blocks import block_format_named, c_name, fitting_fp8
from .._format.quantized import Quantized, as_group_size, as_table
from .._interop.autograd import copies_weights
from .._recording import recorder
from .._transfer import to_device


class Packed(library.Resource):
    """A [k, n] matrix in the order that the kernels read. `pack` or `pack_blocks` makes one.

    It is immutable, holds no reference to the original, and may be used by many threads at once.
    It pickles as its codes and scales, and is packed again for the machine that opens it.
    """

    def __init__(
        self,
        create: Callable[..., int],
        arguments: tuple[object, ...],
        shape: tuple[int, int],
        stored: Format,
        *,
        scaled: bool,
        context: Context | None,
        block_format: str | None = None,
    ) -> None:
        """Use `pack` or `pack_blocks` instead."""
        options = stream_options(place.get(), 0, 0, 0)
        super().__init__(create, library.packed_destroy, *arguments, options)
        self._parts = parts_of(self, library.packed_destroy_on, self.nbytes)
        self._tensor: int = library.packed_tensor(self._handle)
        self._shape = shape
        self._format = stored
        self._block_format = block_format
        self._numpy_type = stored.carrier
        self._scaled = scaled
        self._settings = settings_of(context)
        # An operator's Python looks at nothing else, so weights that agree in this share programs.
        self._likeness = (
            *(byte_at(self._handle.value or 0), byte_at(self._tensor)),
            *(*shape, stored.code, block_format, scaled, bool(self._parts)),
        )

    @property
    def shape(self) -> tuple[int, int]:
        """(k, n)."""
        return self._shape

    @property
    def dtype(self) -> DType:
        """The type of the stored elements. Blocks count as uint8."""
        return self._format.dtype

    @property
    def format(self) -> str | None:
        """The name of the block format, or None for weights of an element type."""
        return self._block_format

    @property
    def nbytes(self) -> int:
        """The bytes of memory that this object holds."""
        return int(library.packed_bytes(self._handle))

    @on_any_device
    def rows(
        self,
        indices: ArrayLike | None = None,
        *,
        out: Output | None = None,
        out_dtype: DTypeLike | None = None,
        context: Context | None = None,
        stream: object = None,
    ) -> Any:  # noqa: ANN401
        """Return `w[indices]`, or all of `w`, with the values that are stored.

        Args:
            indices: Integers in any shape; negative ones count from the end.
            out: Where to write the result.
            out_dtype: A float type; by default that of `out`, else float32, or float64 for float64
                weights.
            context: Limits the threads for this call.
            stream: For operands on a GPU, where to enqueue the work; by default theirs.

        Raises:
            IndexError: An index is out of range.
        """
        return self._unpack(0, indices, out_dtype, out, context)

    @on_any_device
    def columns(
        self,
        indices: ArrayLike | None = None,
        *,
        out: Output | None = None,
        out_dtype: DTypeLike | None = None,
        context: Context | None = None,
        stream: object = None,
    ) -> Any:  # noqa: ANN401
        """Return `w.T[indices]`, as `rows` does: embeddings, if `w` is their table's `.T`."""
        return self._unpack(1, indices, out_dtype, out, context)

    def _unpack(
        self,
        axis: int,
        indices: ArrayLike | None,
        dtype: DTypeLike | None,
        out: Output | None,
        context: Context | None,
    ) -> Output:
        size, length = self._shape[axis], self._shape[1 - axis]
        chosen = None if indices is None else as_indices("indices", indices)
        shape = (size, length) if chosen is None else (*chosen.shape, length)
        wanted = None if dtype is None else as_dtype(dtype)
        if out is None:
            natural = FLOAT64 if self.dtype == FLOAT64 else FLOAT32
            result = new_output(shape, natural if wanted is None else wanted)
        elif (result := as_output(out, wanted)).shape != shape:
            raise ValueError(f"out has shape {result.shape}; it must be {shape}")
        out_type = supported_type("the result", result.dtype, FLOATS)
        direct = not _has_gaps(result) and result.dtype == out_type
        written = result if direct else np.empty(result.shape, out_type)
        if not direct:
            copies.check_distinct(result)
        if chosen is not None and _has_gaps(chosen):
            chosen, scattered = np.empty(chosen.shape, chosen.dtype), chosen
            copies.copy(chosen, scattered)
        keep: list[object] = [self, context]
        arguments = (
            None
            if chosen is None
            else describe("indices", chosen.reshape(-1), chosen.dtype, (-1,), keep),
            describe(
                "out", written.reshape(math.prod(shape[:-1]), length), out_type, (-2, -1), keep
            ),
            call_options(0, None, keep),
        )
        recorder.run(
            library.unpack, (context_handle(context), self._handle, axis, *arguments), keep
        )
        if not direct:
            copies.copy(result, written)
        return result if out is None else out

    def _describe(self, name: str, axes: Axes, keep: list[object]) -> int:
        keep.append(self)
        return self._tensor

    def __repr__(self) -> str:
        """Show the shape and the type."""
        stored = f"format={self.format}" if self.format else f"dtype={self.dtype}"
        return f"<mulacc.Packed shape={self.shape} {stored}>"

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        """Refuse to stand for an array, where NumPy would wrap it as one opaque element."""
        raise TypeError(
            "a mulacc.Packed is not an array; it can only be b in matmul, or in a list of experts"
        )

    @property
    def _device(self) -> str:
        return self._parts[0].device if self._parts else "cpu"

    def __getstate__(self) -> _stored.State:
        """Read the weights back out of their layout, as n rows of k."""
        return _stored.store(self, self._fields())

    def _fields(self) -> _stored.Fields:
        recorder.refuse("pickling")
        (k, n), info = self._shape, abi.PackedInfo(ctypes.sizeof(abi.PackedInfo))
        library.check(library.get_packed_info(self._handle, ctypes.byref(info)))
        return {
            "shape": (n, k),
            "format": info.format and info.format.decode(),
            "tf32": info.type == abi.TF32,
            "weights": self._export_blocks(info) if info.format else self._export(info),
            "device": self._device,
            "context": self._settings,
        }

    def _on(self, device: str) -> Packed:
        """Return the same codes and scales, packed for a device."""
        return self if device == self._device else _pack_fields(self._fields(), device, None)

    def _export(self, info: abi.PackedInfo) -> Array | Quantized:
        k, n = self._shape
        table = ctypes.string_at(info.table, 16 * FLOAT32.itemsize) if info.table else None
        held = _stored.Held(
            (n, k),
            self._format,
            (n, -(-k // info.group_size) if info.group_size else min(k, 1)),
            info.has_scales,
            info.has_zeros,
            info.group_size or None,
            None if table is None else np.frombuffer(table, FLOAT32),
        )
        return _stored.export(self, library.packed_export, self._handle, held, transposed=True)

    @on_any_device
    def _export_blocks(self, info: abi.PackedInfo) -> Array:
        blocks = new_output((info.block_bytes,), UINT8)
        arguments = self._handle, _start_of(blocks), blocks.size, call_options(0, None, [])
        library.check(library.packed_export_blocks(context_handle(None), *arguments))
        return blocks

    def __setstate__(self, state: _stored.State) -> None:
        """Pack them again."""
        fields = _stored.load(self, state)
        made = _pack_fields(fields, *_stored.place_of(self, fields))
        vars(self).update(vars(made), _owner=made)  # The library's object ends with `made`.


def _pack_fields(fields: _stored.Fields, device: str, context: Context | None) -> Packed:
    weights = to_device(fields["weights"], device)
    if fields["format"]:
        return pack_blocks(weights, fields["format"], fields["shape"], context=context)
    return pack(weights.T, "tf32" if fields["tf32"] else None, context=context)


def _has_gaps(array: Array) -> bool:
    """Whether `reshape` might copy it. On a GPU that raises instead."""
    return isinstance(array, np.ndarray) and not array.flags.c_contiguous


class PackedStack:
    """A sequence of `Packed` matrices of one shape and type, for `grouped_matmul`.

    `pack` and `pack_blocks` make one from a stack of matrices. `stack[e]` is expert `e`, which
    `matmul` takes. A list of the experts gives the same results, but is checked at each call.
    """

    def __init__(self, experts: Iterable[Packed]) -> None:
        """Gather matrices that are already packed, without copying them.

        Raises:
            TypeError: One is not a `Packed`, or their types differ.
            ValueError: There are none, or their shapes differ.
        """
        self._experts = tuple(experts)
        if not self._experts:
            raise ValueError("there are no experts; a stack needs at least one")
        first = self._experts[0]
        for e, expert in enumerate(self._experts):
            if not isinstance(expert, Packed):
                raise TypeError(f"experts[{e}] is a {type(expert).__name__}; it must be a Packed")
            if expert.shape != first.shape:
                raise ValueError(
                    f"experts[{e}] has shape {expert.shape}, but the first {first.shape}"
                )
            if (expert._numpy_type, expert._scaled) != (first._numpy_type, first._scaled):
                raise TypeError(f"experts[{e}] is {expert}, but the first is {first}")
        self._numpy_type, self._form = first._numpy_type, Form("packed", first._scaled)
        self._parts = tuple(part for expert in self._experts for part in expert._parts)
        self._tensors = (ctypes.c_void_p * len(self))(*(x._tensor for x in self._experts))

    @property
    def shape(self) -> tuple[int, int, int]:
        """(experts, k, n)."""
        return len(self), *self._experts[0].shape

    @property
    def nbytes(self) -> int:
        """The bytes of memory that the experts hold."""
        return sum(expert.nbytes for expert in self._experts)

    def __len__(self) -> int:
        """Return the number of experts."""
        return len(self._experts)

    def __getitem__(self, index: int) -> Packed:
        """Return one expert."""
        return self._experts[index]

    def __iter__(self) -> Iterator[Packed]:
        """Go through the experts."""
        return iter(self._experts)

    def __repr__(self) -> str:
        """Show the number of experts and the first."""
        return f"<mulacc.PackedStack of {len(self)} like {self._experts[0]}>"

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        """Refuse to stand for an array."""
        raise TypeError("a mulacc.PackedStack is not an array; pass it to mulacc.grouped_matmul")

    def __reduce__(self) -> tuple[type[PackedStack], tuple[tuple[Packed, ...]]]:
        """Pickle the experts, and not their addresses."""
        return PackedStack, (self._experts,)


@copies_weights
@on_any_device
def pack(
    w: ArrayLike | Quantized,
    dtype: DTypeLike | None = None,
    *,
    group_size: int | None = None,
    table: ArrayLike | None = None,
    context: Context | None = None,
    stream: object = None,
) -> Packed | Any:  # noqa: ANN401 - a type checker cannot see that `w` is a stack
    """Copy a [k, n] matrix into the order that the kernels read, to pass to `matmul` as `b`.

    One packed matrix serves any number of rows in `a`. An [E, k, n] stack of matrices gives a
    `PackedStack`, for `grouped_matmul`.

    Args:
        w: A matrix with any strides, of a type that `matmul` takes. For weights stored as [n, k],
            pass `w.T`. Integers and `Quantized` values are stored as they are.
        dtype: How to store floats, by default as they are: a float type such as "bf16" or "f16";
            "int8" or "int4", with symmetric scales; or "uint8" or "uint4", with zero points too;
            or on the CPU a block format such as "q4_k" or "e4m3", where k is a whole number of
            blocks. For 4 bits and for block formats, the CPU searches for good scales.
        group_size: When quantising, how many elements of a column share a scale: 32, 64 or 128,
            or by default all of them.
        table: When quantising to 4 bits, the 16 values that the codes stand for, such as NF4's.
        context: The instruction set to pack for. A context with a lower cap refuses the result.
        stream: For a `w` on a GPU, on which to pack it. The call waits for that stream.

    Raises:
        TypeError: `w` or `dtype` is of another type.
        ValueError: `w` is not a matrix, or is to be quantised and is not finite or too large for
            the format; or an option has a bad value.
        NotImplementedError: A block format is asked for on a GPU.
    """
    if "float8" in str(own_type := getattr(w, "dtype", None)):
        raise TypeError(f"w has dtype {own_type}; pack FP8 weights and their scales with pack_fp8")
    matrix = w if isinstance(w, Quantized) else as_array("w", w)
    blocks = block_format_named(dtype)
    stored = None if dtype is None else as_format(UINT8 if blocks else dtype)
    group, entries = as_group_size(group_size), as_table(table)
    recorder.refuse("packing")
    if len(matrix.shape) == 3:
        item = matrix._item if isinstance(matrix, Quantized) else matrix.__getitem__
        return PackedStack(
            pack(item(e), dtype, group_size=group_size, table=table, context=context)
            for e in range(matrix.shape[0])
        )
    if len(matrix.shape) != 2:
        raise ValueError(f"w has shape {matrix.shape}; it must be a [k, n] matrix, or a stack")
    keep: list[object] = []
    if isinstance(matrix, Quantized):
        stored = stored or matrix._format
        tensor, scaled = matrix._describe("w", (-2, -1), keep), matrix._scaled
    else:
        own = as_format(supported_type("w", matrix.dtype, OPERAND_TYPES))
        stored = stored or own
        tensor = describe("w", matrix, own.dtype, (-2, -1), keep)
        scaled = stored.is_integer and not own.is_integer
    if entries is not None:
        stored = stored.with_table
    k, n = matrix.shape
    blocks = blocks and fitting_fp8(blocks, k)
    params = abi.PackParams(
        ctypes.sizeof(abi.PackParams),
        type=0 if blocks else stored.code,
        group_size=group,
        table=None if entries is None else address(entries),
        format=c_name(blocks) if blocks else None,
    )
    arguments = context_handle(context), tensor, bytes(params)
    return Packed(
        library.pack, arguments, (k, n), stored, scaled=scaled, context=context, block_format=blocks
    )


@on_any_device
def pack_blocks(
    data: ArrayLike,
    format: str,
    shape: Sequence[int],
    *,
    context: Context | None = None,
    stream: object = None,
) -> Packed | Any:  # noqa: ANN401 - as for `pack`
    """Pack weights that are already quantised in a block format, such as one of GGUF's.

    The result has the shape [k, n], as `pack(w.T)` would, and is on the device of `data`.

    Args:
        data: The tensor's bytes as they are in the file, in any buffer or array of bytes. They are
            copied.
        format: The format's name in either case, such as "q4_0" or GGUF's own "Q4_0".
        shape: (n, k), for n rows of k weights. A row is a whole number of blocks. GGUF
            lists k first, so for a tensor of the `gguf` package this is `tensor.shape[::-1]`.
            (E, n, k) gives a `PackedStack` of E experts, for `grouped_matmul`.
        context: The instruction set to pack for. A context with a lower cap refuses the result.
        stream: For `data` on a GPU, on which to pack it. The call waits for that stream.

    Raises:
        TypeError: `data` does not hold bytes.
        ValueError: The format is unknown, or the shape does not fit it and `data`.
        NotImplementedError: An FP8 format is asked for on a GPU.
    """
    recorder.refuse("packing")
    name = c_name(format)
    sizes = as_shape("shape", shape)
    if len(sizes) == 3:
        parts = _split_experts(_as_bytes(data), sizes)
        return PackedStack(pack_blocks(x, format, sizes[1:], context=context) for x in parts)
    if len(sizes) != 2:
        raise ValueError(f"shape is {sizes}; it must be (n, k) or (E, n, k)")
    n, k = sizes
    blocks = _as_bytes(data)
    if blocks.ndim == 2 and blocks.shape[0] == k != n:  # The sizes of the two orders agree.
        raise ValueError(
            f"data has {k} rows, but shape is {sizes}; GGUF lists k first, so pass shape[::-1]"
        )
    arguments = context_handle(context), _start_of(blocks), blocks.nbytes, name, n, k
    stored = as_format(UINT8)
    return Packed(
        library.pack_blocks,
        arguments,
        (k, n),
        stored,
        scaled=True,
        context=context,
        block_format=format.lower(),
    )


def _split_experts(blocks: Array, sizes: Shape) -> Iterator[Array]:
    """Return the bytes of each expert of a stack."""
    count = sizes[0]
    if blocks.ndim == 3 and blocks.shape[0] == sizes[2] != count:
        raise ValueError(
            f"data has {sizes[2]} experts, but shape is {sizes}; "
            "GGUF lists k first, so pass shape[::-1]"
        )
    if count < 1 or blocks.size % count:
        raise ValueError(f"data has {blocks.size} bytes, which do not make {count} equal experts")
    rows = blocks.reshape(count, blocks.size // count)
    return (rows[e] for e in range(count))


def _as_bytes(data: Any) -> Array:  # noqa: ANN401 - Python 3.12 is the first with a type for buffers
    """Return a contiguous array of bytes."""
    if isinstance(data, bytes):  # NumPy would take it for one string.
        data = memoryview(data)
    array = as_array("data", data, exact=True)
    if array.dtype.kind not in "iuS" or array.dtype.itemsize != 1:
        raise TypeError(f"data has dtype {array.dtype}; it must be a buffer or an array of bytes")
    if isinstance(array, np.ndarray):
        return np.ascontiguousarray(array)
    if not array._is_row_major:
        raise ValueError(f"data has the strides {array.strides}; on a GPU it must be contiguous")
    return array


def _start_of(blocks: Any) -> int:  # noqa: ANN401 - an array on any device
    return address(blocks) if isinstance(blocks, np.ndarray) else int(blocks.pointer)
