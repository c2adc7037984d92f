"""Arrays in a GPU's memory."""

from __future__ import annotations

import ctypes
import math
import operator
import sys
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _abi, _dlpack, _library
from ._arguments import Shape
from ._device import LEGACY_STREAM, Device, Queue, as_queue, default_handle, some_gpu
from ._dlpack import Layout, dense_strides
from ._types import ANY_CODES, as_dtype, supported_type

_TYPES = (*ANY_CODES, np.dtype(bool))


class Memory:
    """Bytes on a GPU. All work on them is ordered with `queue`, on which they are also freed."""

    def __init__(self, gpu: int, queue: Queue, owner: object = None) -> None:
        """Stand for what `owner` keeps alive, or for what `allocate` will give."""
        self.gpu, self.queue, self.owner = gpu, queue, owner
        self.context = default_handle(gpu)
        self.last_users, self.is_empty = [queue], False

    def allocate(self, size: int) -> int:
        """Return the address of new bytes."""
        found = ctypes.c_void_p()
        size = min(size, 2**63)
        _library.check(
            _library.allocate(self.context, size, self.queue.handle, ctypes.byref(found))
        )
        weakref.finalize(self, _free, self.context, found, self.last_users).atexit = False
        self.is_empty = not size
        return found.value or 0

    def settle(self) -> None:
        """Wait for the work on them, so that any stream may read them from now on."""
        _library.check(_library.synchronize(self.context, self.queue.handle))
        self.share()

    def share(self) -> None:
        """Note that other streams use them, which may be gone by the time that they are freed."""
        self.last_users[1:] = [Queue(_abi.ALL_STREAMS)]


def _free(context: ctypes.c_void_p, memory: ctypes.c_void_p, users: list[Queue]) -> None:
    _library.free(context, memory, users[-1].handle)


class DeviceArray:
    """An array on a GPU, which PyTorch and CuPy take through DLPack. `to_device` makes one.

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
        device: Device = "cuda",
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
        self._memory = Memory(some_gpu(device), Queue() if stream is None else as_queue(stream))
        self.pointer = self._memory.allocate(self.nbytes)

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
        return f"cuda:{self._memory.gpu}"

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
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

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
        sizes = np.broadcast_to(0, self.size).reshape(_sizes(*shape)).shape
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
            if isinstance(item, bool) or not isinstance(
                item, int | np.integer | slice | None | type(...)
            ):
                raise TypeError(
                    f"the index is {item!r}; it must be an integer, a slice, None or ..."
                )
        items += [] if ... in items else [...]
        shape = np.broadcast_to(0, self.shape)[tuple(items)].shape  # NumPy refuses a bad index.
        rest = self.ndim - sum(item is not None for item in items) + 1
        items[items.index(...) : items.index(...) + 1] = [slice(None)] * rest
        axes, strides, offset = zip(self.shape, self.strides, strict=True), [], 0
        for item in items:
            size, stride = (1, 0) if item is None else next(axes)
            chosen = range(size)[slice(None) if item is None else item]
            if isinstance(chosen, range):
                strides.append(stride * chosen.step if len(chosen) > 1 else stride)
            offset += stride * (chosen.start if isinstance(chosen, range) else chosen)
        return self._view(shape, strides, offset if 0 not in shape else 0)

    def __setitem__(self, key: object, value: ArrayLike) -> None:
        """Copy values from the host into a part that has no gaps."""
        part = self[key]
        order = sorted(range(part.ndim), key=lambda i: -part.strides[i])
        if not part.transpose(order)._is_row_major:
            raise ValueError(f"the part has strides {part.strides}; only a dense one can be set")
        if _dlpack.is_foreign(value) and not is_on_gpu(value):
            value = _dlpack.on_host("the value", value)
        values = np.broadcast_to(np.asarray(value, self.dtype), part.shape)
        dense = np.ascontiguousarray(values.transpose(order))
        self._copy(part.pointer, dense.ctypes.data, part.nbytes)

    def _copy(self, to: int, source: int, size: int) -> None:
        memory = self._memory
        _library.check(_library.memcpy(memory.context, to, source, size, memory.queue.handle))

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
        low, size = self._span()
        span = np.empty(size, np.uint8)
        self._copy(span.ctypes.data, self.pointer + low, span.size)
        _library.check(_library.synchronize(self._memory.context, self._memory.queue.handle))
        view = np.ndarray(self.shape, self.dtype, span, -low, self.strides if self.size else None)
        return view if span.size == self.nbytes else view.copy("K")

    def __dlpack_device__(self) -> tuple[int, int]:
        """Say where it is, as DLPack does."""
        return _dlpack.CUDA, self._memory.gpu

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: object = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Lend the memory to work on `stream`."""
        memory = self._memory
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a mulacc.DeviceArray lends only its own memory; see .numpy()")
        theirs = None if stream == -1 else as_queue(stream or 0).handle
        if theirs is not None:
            _library.check(_library.stream_wait(memory.context, theirs, memory.queue.handle))
        if theirs != memory.queue.handle:
            memory.share()
        return _dlpack.lend(
            Layout(self.pointer, self.shape, self.strides, self.dtype), memory.gpu, self
        )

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
        memory = Memory(self._memory.gpu, self._memory.queue)
        start = memory.allocate(size)
        self._copy(start, self.pointer + low, size)
        memory.settle()
        return DeviceArray._over(memory, Layout(start - low, self.shape, self.strides, self.dtype))

    def __reduce__(self) -> NoReturn:
        """Refuse to be pickled."""
        raise TypeError("a mulacc.DeviceArray cannot be pickled; send its .numpy()")


def _sizes(*given: Any) -> Shape:  # noqa: ANN401
    whole = given[0] if len(given) == 1 and hasattr(given[0], "__len__") else given
    return tuple(map(operator.index, whole))


def is_on_gpu(value: object) -> bool:
    """Whether it is an array of any library in a GPU's memory."""
    where = getattr(value, "__dlpack_device__", None)
    return where is not None and where()[0] in (_dlpack.CUDA, _dlpack.CUDA_MANAGED)


def borrow(name: str, value: Any, *, written: bool = False) -> DeviceArray:  # noqa: ANN401
    """Return a view of another library's array, ordered with that library's current stream."""
    gpu, queue = value.__dlpack_device__()[1], Queue()
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(value, torch.Tensor):
        queue = as_queue(torch.cuda.current_stream(gpu))
    elif cupy and isinstance(value, cupy.ndarray):
        queue = as_queue(cupy.cuda.get_current_stream(gpu))
    value = _dlpack.exportable(name, value, written=written)
    capsule = value.__dlpack__(stream=queue.handle or LEGACY_STREAM)
    return DeviceArray._over(Memory(gpu, queue, capsule), _dlpack.read(name, capsule))
