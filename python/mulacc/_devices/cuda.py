"""Exchanges streams and arrays with the libraries that use CUDA: PyTorch, CuPy, JAX and Numba.

It never imports or starts one of them.
"""

from __future__ import annotations

import ctypes
import operator
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._base.dtypes import BFLOAT16
from .._ffi import abi, library
from .._interop import dlpack
from .._interop.dlpack import Layout, dense_strides
from .._recording import recorder
from .backend import DEFAULT, Backend, Framework, Loan, Queue

if TYPE_CHECKING:
    from .device_array import DeviceArray
    from .streams import Stream

_LEGACY_STREAM = 1  # This is another handle for the default stream.
_PER_THREAD_STREAM = 2
_NO_STREAM = -1  # DLPack's word for a consumer that orders its work by itself
_DLPACK_DEVICE, _DLPACK_MANAGED = 2, 13
_thread = threading.local()


class _PerThread(Queue):
    """One thread's own default stream, which no other can name.

    They use the legacy default stream instead, which CUDA orders with it both ways.
    """

    def __init__(self) -> None:
        self.owner, self.lasts = _PER_THREAD_STREAM, True

    @property
    def handle(self) -> int:  # type: ignore[override]
        return _PER_THREAD_STREAM if getattr(_thread, "queue", None) is self else 0

    @property
    def for_any_thread(self) -> Queue:
        return DEFAULT


def _as_queue(stream: object) -> Queue:
    """Take a stream of PyTorch, CuPy or any other library, or a cudaStream_t."""
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or isinstance(handle, bool) or handle < 0:
        raise TypeError(f"stream is {stream!r}; it must be a CUDA stream or its handle")
    if handle <= _LEGACY_STREAM:
        return DEFAULT
    if handle == _PER_THREAD_STREAM:
        queue: Queue = vars(_thread).setdefault("queue", _PerThread())
        return queue
    # PyTorch numbers a stream that is not its own by the handle.
    is_external = type(stream).__name__ == "ExternalStream" or (
        getattr(stream, "stream_id", None) == handle
    )
    return Queue(operator.index(handle), stream, lasts=not is_external and stream is not handle)


_torch_queues: dict[tuple[int, int], Queue] = {}
_torch_handle: Callable[[int], int] | None = None


def _find_torch() -> Callable[[int], int] | None:
    global _torch_handle
    try:
        if (torch := sys.modules["torch"]).cuda.is_initialized():
            # The public call makes a Stream object, which takes as long as a launch.
            _torch_handle = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
                lambda number: torch.cuda.current_stream(number).cuda_stream
            )
    except AttributeError:  # Another thread is still importing it.
        pass
    return _torch_handle


def torch_queue(number: int) -> Queue | None:
    """Return PyTorch's current stream."""
    if not (ask := _torch_handle or ("torch" in sys.modules and _find_torch())):
        return None
    handle = ask(number)
    if not handle:
        return DEFAULT
    if queue := _torch_queues.get((number, handle)):
        return queue
    queue = _as_queue(sys.modules["torch"].cuda.current_stream(number))
    if queue.lasts and queue.for_any_thread is queue:
        _torch_queues[number, handle] = queue  # PyTorch has a fixed set, and destroys none.
    return queue


def cupy_queue(number: int) -> Queue | None:
    """Return CuPy's current stream."""
    if (cupy := sys.modules.get("cupy")) is None:
        return None
    try:
        stream = cupy.cuda.get_current_stream(number)
    except AttributeError:  # Another thread is still importing it.
        return None
    if not stream.ptr:
        return DEFAULT
    latest = getattr(_thread, "cupy", None)
    if latest is None or latest[0] is not stream:
        _thread.cupy = latest = stream, _as_queue(stream)
    queue: Queue = latest[1]
    return queue


def _through_interface(name: str, value: Any) -> Loan:  # noqa: ANN401
    interface = value.__cuda_array_interface__
    try:
        (pointer, read_only), stream = interface["data"], interface.get("stream")
        layout = _layout_of(operator.index(pointer), interface)
        queue = None if stream is None else _as_queue(stream)
    except (KeyError, TypeError, ValueError) as error:
        raise TypeError(f"{name} has a bad __cuda_array_interface__: {error!r}") from None
    if interface.get("mask") is not None:
        raise TypeError(f"{name} has masked elements, which mulacc cannot skip")
    number = ctypes.c_int32()
    if 0 not in layout.shape:
        library.check(library.get_device_of(abi.DEVICE_CUDA, layout.pointer, ctypes.byref(number)))
    if number.value < 0:
        raise ValueError(f"{name} has a __cuda_array_interface__, but its data is on no GPU")
    frameworks: tuple[Framework, ...] = ()
    if queue is None:  # It may wrap an array of PyTorch's, whose interface names no stream.
        frameworks = BACKEND.frameworks
    elif queue.for_any_thread.handle:
        theirs = Queue(queue.handle, value)  # The protocol has it last as long as the array.
        frameworks = (lambda _: theirs,)
    return Loan(number.value, layout, value, bool(read_only), None, frameworks, is_capsule=False)


def _layout_of(pointer: int, interface: dict[str, Any]) -> Layout:
    shape, dtype = tuple(map(operator.index, interface["shape"])), np.dtype(interface["typestr"])
    if dtype == np.dtype("V2"):  # The protocol has no bfloat16, and this is PyTorch's name for it.
        dtype = BFLOAT16
    elif dtype.kind not in "biufc" or not dtype.isnative:
        raise TypeError(f"a GPU has no type {dtype}")
    given = interface.get("strides")
    if given is None:
        given = dense_strides(shape, dtype.itemsize)
    strides = tuple(map(operator.index, given))
    axes = zip(shape, strides, strict=True)
    if any(size < 0 or (size > 1 and step % dtype.itemsize) for size, step in axes):
        raise ValueError(f"the shape {shape} and strides {strides} do not fit {dtype}")
    return Layout(pointer, shape, strides, dtype)


class _Cuda(Backend):
    frameworks = (torch_queue, cupy_queue)
    dlpack_default_stream = _LEGACY_STREAM

    def as_queue(self, stream: object) -> Queue:
        return _as_queue(stream)

    def has_interface(self, value: object) -> bool:
        return hasattr(value, "__cuda_array_interface__")

    def borrow(self, name: str, value: Any, *, written: bool) -> Loan:  # noqa: ANN401
        if not hasattr(value, "__dlpack__"):
            return _through_interface(name, value)
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        is_torch = torch is not None and isinstance(value, torch.Tensor)
        if not is_torch and not (cupy and isinstance(value, cupy.ndarray)):
            return super().borrow(name, value, written=written)
        given, value = value, dlpack.exportable(name, value, written=written)
        lender: Framework
        try:
            if torch and is_torch:
                if given.is_conj() or given.is_neg():
                    recorder.refuse(f"resolving the lazy view {name}", has_query=True)
                # Its `__dlpack__` refuses a tensor that is not on the current device.
                number, lender, capsule = value.get_device(), torch_queue, torch.to_dlpack(value)
            else:  # Given a stream, CuPy would order that with the current device's.
                number, lender = value.device.id, cupy_queue
                capsule = value.__dlpack__(stream=_NO_STREAM)
        except (BufferError, RuntimeError) as error:
            raise dlpack.not_lent(name, error) from None
        return Loan(number, dlpack.read(name, capsule), capsule, False, lender, (lender,))


BACKEND = _Cuda("cuda", abi.DEVICE_CUDA, (_DLPACK_DEVICE, _DLPACK_MANAGED))


class StreamProtocol:
    """The part of `Stream` that CUDA's libraries read."""

    @property
    def cuda_stream(self) -> int:
        """Its cudaStream_t."""
        stream = cast("Stream", self)
        if stream._gpu.backend is not BACKEND:
            raise AttributeError(f"a stream on {stream._gpu} is no CUDA stream")
        return stream._handle

    def __cuda_stream__(self) -> tuple[int, int]:
        """Describe itself by the CUDA stream protocol."""
        return 0, self.cuda_stream


class ArrayProtocol:
    """The part of `DeviceArray` that CUDA's libraries read."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Describe the memory to CuPy, Numba and others, which must keep this array alive."""
        array = cast("DeviceArray", self)
        memory = array._memory
        if memory.gpu.backend is not BACKEND:
            raise AttributeError(f"an array on {memory.gpu} is not in CUDA's memory")
        is_captured = array._lend(None)
        return {
            "version": 3,
            "shape": array.shape,
            "typestr": array.dtype.str,
            "data": (array.pointer if array.size else 0, memory.read_only),
            "strides": None if array._is_row_major else array.strides,
            "stream": None if is_captured else memory.queue.handle or _LEGACY_STREAM,
        }
