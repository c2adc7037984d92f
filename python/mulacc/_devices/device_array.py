"""Arrays in a GPU's memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._base.arguments import Shape
from .._base.dtypes import ANY_CODES, as_dtype, supported_type
from .._ffi import library
from .._interop import dlpack
from .._interop.dlpack import Layout, dense_strides
from .backend import DEFAULT, Queue
from .discovery import Device, some_gpu
from .keep_alive import (
    EVERY_STREAM,
    capture_among,
    capture_id,
    fence_default_streams,
    refuse_in_capture,
    release_finished,
)
from .memory import Memory, enter, give_to, in_order, queues_of, wait
from .registry import DEFAULT_GPU, ArrayProtocols, backend_of
from .streams import as_queue, place

_TYPES = (*ANY_CODES, np.dtype(bool), np.dtype(np.uint32))
_INDICES = slice, int, np.integer, type(None), type(...)


class DeviceArray(ArrayProtocols):
    """An array on a GPU. `to_device` makes one.

    Other libraries take it through DLPack or `__cuda_array_interface__`.
    Indexing with integers and slices, `T`, `transpose`, `swapaxes` and `reshape` give views.

    Attributes:
        pointer: The address of the first element.
        shape: As in NumPy.
        strides: Likewise, in bytes.
        dtype: Likewise.
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = "f32",
        device: Device = DEFAULT_GPU,
        *,
        stream: object = None,
    ) -> None:
        """Make an uninitialised row-major array of a `shape` and `dtype`, for work on `stream`.

        Raises:
            RuntimeError: There is no such `device`.
            MemoryError: It has no room.
        """
        sizes = _sizes(shape)
        if min(sizes, default=0) < 0:
            raise ValueError(f"shape is {sizes}; no size may be negative")
        self.shape, self.dtype = sizes, supported_type("the array", as_dtype(dtype), _TYPES)
        self.strides = dense_strides(sizes, self.dtype.itemsize)
        if (where := place.get()) is None:
            gpu = some_gpu(device)
            queue = DEFAULT if stream is None else as_queue(gpu, stream)
            self._memory = Memory(gpu, queue)
        else:  # An operator is making it.
            queue, self._memory = where.queue, Memory(where.gpu, where.home)
            where.used.append(self._memory)
        self.pointer = self._memory.allocate(self.nbytes, queue)

    @staticmethod
    def _over(memory: Memory, layout: Layout) -> DeviceArray:
        array = DeviceArray.__new__(DeviceArray)
        array._memory = memory
        array.pointer, array.shape, array.strides, array.dtype = layout
        return array

    def _view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> DeviceArray:
        layout = Layout(self.pointer + offset, tuple(shape), tuple(strides), self.dtype)
        return DeviceArray._over(self._memory, layout)

    def _reals(self) -> DeviceArray:
        """Return a view with a last axis for the two parts of a complex number, or the one."""
        part = np.zeros((), self.dtype).real.dtype
        shape, strides = (
            (*self.shape, self.dtype.itemsize // part.itemsize),
            (*self.strides, part.itemsize),
        )
        return DeviceArray._over(self._memory, Layout(self.pointer, shape, strides, part))

    @property
    def device(self) -> str:
        """Such as "cuda:0"."""
        return str(self._memory.gpu)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of the elements."""
        return self.size * self.dtype.itemsize

    @property
    def _is_row_major(self) -> bool:
        axes = zip(
            self.shape, self.strides, dense_strides(self.shape, self.dtype.itemsize), strict=True
        )
        return not self.size or all(size == 1 or own == dense for size, own, dense in axes)

    @property
    def T(self) -> DeviceArray:
        """A view with the axes reversed."""
        return self._view(self.shape[::-1], self.strides[::-1])

    def transpose(self, *axes: int | Sequence[int]) -> DeviceArray:
        """Return a view with the `axes` in this order, by default reversed."""
        given = _sizes(*axes) if axes else range(self.ndim)[::-1]
        order = [axis + self.ndim * (axis < 0) for axis in given]
        if sorted(order) != list(range(self.ndim)):
            raise ValueError(f"axes is {given}, but the shape is {self.shape}")
        return self._view([self.shape[i] for i in order], [self.strides[i] for i in order])

    def swapaxes(self, first: int, second: int) -> DeviceArray:
        """Return a view with the axes `first` and `second` exchanged."""
        shape, strides = list(self.shape), list(self.strides)
        shape[first], shape[second] = shape[second], shape[first]
        strides[first], strides[second] = strides[second], strides[first]
        return self._view(shape, strides)

    def view(self, dtype: DTypeLike) -> DeviceArray:
        """Return the same bytes as another `dtype` of the same size."""
        other = supported_type("the view", as_dtype(dtype), _TYPES)
        if other.itemsize != self.dtype.itemsize:
            raise ValueError(f"{other} and {self.dtype} differ in size")
        return DeviceArray._over(
            self._memory, Layout(self.pointer, self.shape, self.strides, other)
        )

    def reshape(self, *shape: int | Sequence[int]) -> DeviceArray:
        """Return a view of a row-major array with another `shape`. One size may be -1."""
        sizes = _outline((self.size,)).reshape(_sizes(*shape)).shape
        if [n for n in sizes if n != 1] == [n for n in self.shape if n != 1]:
            steps = (step for n, step in zip(self.shape, self.strides, strict=True) if n != 1)
            return self._view(
                sizes, [self.dtype.itemsize if n == 1 else next(steps) for n in sizes]
            )
        if not self._is_row_major:
            raise ValueError(
                f"the strides are {self.strides}; only a row-major array can be reshaped"
            )
        return self._view(sizes, dense_strides(sizes, self.dtype.itemsize))

    def __getitem__(self, key: object) -> DeviceArray:
        """Return a view."""
        items: list[Any] = list(key) if isinstance(key, tuple) else [key]
        for item in items:
            if isinstance(item, bool) or not isinstance(item, _INDICES):
                raise TypeError(
                    f"the index is {item!r}; it must be an integer, a slice, None or ..."
                )
        shape = _outline(self.shape)[tuple(items) if ... in items else (*items, ...)].shape
        strides, offset, axis = [], 0, 0
        for item in items:
            if item is None:
                strides.append(0)
            elif item is ...:
                rest = len(self.shape) - len(items) + items.count(None) + 1
                strides += self.strides[axis : (axis := axis + rest)]
            else:
                chosen, stride, axis = range(self.shape[axis])[item], self.strides[axis], axis + 1
                if isinstance(chosen, range):
                    strides.append(stride * chosen.step if len(chosen) > 1 else stride)
                    chosen = chosen.start
                offset += stride * chosen
        return self._view(shape, (*strides, *self.strides[axis:]), offset if 0 not in shape else 0)

    def __setitem__(self, key: object, value: ArrayLike) -> None:
        """Copy values from the host into a part that has no gaps. They are read at once."""
        if self._memory.read_only:
            raise ValueError("the array is read-only")
        part, order = self if key is ... else self[key], None
        if not part._is_row_major:
            order = sorted(range(part.ndim), key=lambda i: -part.strides[i])
            if not part.transpose(order)._is_row_major:
                raise ValueError(
                    f"the part has strides {part.strides}; only a dense one can be set"
                )
        if dlpack.is_foreign(value) and not is_on_gpu(value):
            value = dlpack.on_host("the value", value)
        if (values := np.asarray(value, self.dtype)).shape != part.shape:
            values = np.broadcast_to(values, part.shape)
        dense = np.ascontiguousarray(values.transpose(order) if order else values)
        with in_order(self._memory) as queue:
            part._upload(dense, queue.handle)

    def _upload(self, dense: NDArray[Any], stream: int) -> None:
        """Fill a dense array with the bytes of another."""
        context = self._memory.context
        library.check(library.upload(context, self.pointer, dense.ctypes.data, self.nbytes, stream))

    def _copy(self, to: int, source: int, size: int, stream: int) -> None:
        library.check(library.memcpy(self._memory.context, to, source, size, stream))

    def _span(self) -> tuple[int, int]:
        """Return the offset of the lowest byte, and how many there are up to the highest."""
        if not self.size:
            return 0, 0
        reach = [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]
        return sum(min(x, 0) for x in reach), sum(map(abs, reach)) + self.dtype.itemsize

    def numpy(self) -> NDArray[Any]:
        """Wait for the work on this array, and return a copy on the host.

        It raises any fault that an operator has found in its data, as `mulacc.synchronize` does.
        """
        memory, (low, size) = self._memory, self._span()
        span = np.empty(size, np.uint8)
        refuse_in_capture(memory.gpu, "a copy to the host", memory.queue)
        for other in queues_of(memory.gpu, [memory]).values() if memory.frameworks else ():
            wait(memory.context, memory.queue, other)
        fence_default_streams()
        self._copy(span.ctypes.data, self.pointer + low, size, memory.queue.handle)
        library.check(library.synchronize(memory.context, memory.queue.handle))
        release_finished()
        view = np.ndarray(self.shape, self.dtype, span, -low, self.strides if self.size else None)
        return view if span.size == self.nbytes else view.copy("K")

    def __dlpack_device__(self) -> tuple[int, int]:
        """Say where it is, as DLPack does."""
        gpu = self._memory.gpu
        return gpu.backend.dlpack_types[0], gpu.number

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: object = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Lend the memory to work on `stream`."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a mulacc.DeviceArray lends only its own memory; see .numpy()")
        self._lend(None if stream == -1 else as_queue(self._memory.gpu, stream or 0))
        return dlpack.lend(
            Layout(self.pointer, self.shape, self.strides, self.dtype),
            self.__dlpack_device__(),
            self,
        )

    def _lend(self, theirs: Queue | None) -> bool:
        """Order a borrower's stream after the work so far, and say whether it is being captured.

        If the stream is not known, it may be any library's current one: PyTorch and CuPy name none
        to `__cuda_array_interface__`, and PyTorch ignores the one that they are given.
        """
        memory, gpu = self._memory, self._memory.gpu
        release_finished()
        ours = queues_of(gpu, [memory])
        takers = {
            framework: current
            for framework in gpu.backend.frameworks
            if (current := framework(gpu.number))
            and (theirs is None or theirs.handle == current.handle)
        }
        if graph := capture_among(gpu, [memory.queue, *([theirs] if theirs else [])]):
            give_to(graph, [memory])
            for queue in enter(gpu, graph, ours.values()).values():
                wait(memory.context, graph.queue, queue)
            return True
        for to in [theirs] if theirs else [memory.queue, *takers.values()]:
            for queue in ours.values():
                wait(memory.context, to, queue)
        memory.frameworks.update(takers)
        for reader in (takers.values() or [theirs]) if theirs else [EVERY_STREAM]:
            if reader.handle != memory.queue.handle:
                memory.add_reader(reader)
        return False

    def __len__(self) -> int:
        """Return the size of the first axis."""
        return len(np.broadcast_to(0, self.shape))

    def __repr__(self) -> str:
        """Show the shape, the type and the GPU."""
        return f"<mulacc.DeviceArray shape={self.shape} dtype={self.dtype} device={self.device}>"

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        """Refuse to be copied to the host unasked."""
        raise TypeError(f"the array is on {self.device}; its .numpy() copies it to the host")

    def __deepcopy__(self, memo: object) -> DeviceArray:
        """Return a copy with the same strides, which is ready for any stream."""
        low, size = self._span()
        own = self._memory.queue
        memory = Memory(self._memory.gpu, own if own.lasts else DEFAULT)
        start = memory.allocate(size, memory.queue)
        with in_order(self._memory, memory) as queue:
            self._copy(start, self.pointer + low, size, queue.handle)
        if not capture_id(memory.gpu, queue):
            library.check(library.synchronize(memory.context, queue.handle))
        return DeviceArray._over(memory, Layout(start - low, self.shape, self.strides, self.dtype))

    def __reduce__(self) -> NoReturn:
        """Refuse to be pickled."""
        raise TypeError("a mulacc.DeviceArray cannot be pickled; send its .numpy()")


def _outline(shape: tuple[int, ...]) -> NDArray[Any]:
    """Return a host array of one byte, so that NumPy finds a view's shape, or refuses it."""
    return np.ndarray(shape, np.uint8, b"0", 0, (0,) * len(shape))


def _sizes(*given: Any) -> Shape:  # noqa: ANN401
    whole = given[0] if len(given) == 1 and hasattr(given[0], "__len__") else given
    return tuple(map(operator.index, whole))


def is_on_gpu(value: object) -> bool:
    """Whether it is an array of any library in a GPU's memory."""
    return type(value) is DeviceArray or backend_of(value) is not None
