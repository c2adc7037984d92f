"""GPUs and their streams, and which of them the operator that is now being called runs on."""

import ctypes
import functools
import operator
import re
import weakref
from contextvars import ContextVar
from typing import Literal, NamedTuple, TypedDict

from . import _abi, _library
from ._arguments import code_of

Device = str | int


class DeviceInfo(TypedDict):
    """What `devices` says of one.

    Attributes:
        device: Such as "cuda:0".
        name: The model.
        capability: (major, minor); zeros for the CPU.
        processors: How many multiprocessors or CPUs it has.
        memory_bytes: Its whole memory.
    """

    device: str
    name: str
    capability: tuple[int, int]
    processors: int
    memory_bytes: int


def devices(*, device_type: Literal["cuda", "cpu"] = "cuda") -> list[DeviceInfo]:
    """List the GPUs, or with that `device_type` the CPU.

    If there is no GPU the list is empty, and `Context(device="cuda")` raises the reason.

    Raises:
        ValueError: `device_type` is another word.
    """
    kind = code_of("device_type", device_type, {"cuda": _abi.DEVICE_CUDA, "cpu": _abi.DEVICE_CPU})
    count = ctypes.c_int32()
    status = _library.get_device_count(kind, ctypes.byref(count))
    if status not in (_abi.ERROR_NO_BACKEND, _abi.ERROR_NO_DRIVER, _abi.ERROR_NO_DEVICE):
        _library.check(status)
    return [_describe(kind, index) for index in range(count.value)]


def _describe(kind: int, index: int) -> DeviceInfo:
    found = _abi.DeviceInfo(ctypes.sizeof(_abi.DeviceInfo))
    _library.check(_library.get_device_info(kind, index, ctypes.byref(found)))
    return DeviceInfo(
        device="cpu" if kind == _abi.DEVICE_CPU else f"cuda:{index}",
        name=found.name.decode(),
        capability=(found.major, found.minor),
        processors=found.processors,
        memory_bytes=found.memory_bytes,
    )


def gpu_index(device: Device) -> int | None:
    """Return which GPU a name stands for, or None for the CPU. PyTorch's devices print as names."""
    text = f"cuda:{device}" if isinstance(device, int) else str(device).strip().lower()
    if not (match := re.fullmatch(r"cpu|cuda(?::([0-9]{1,9}))?", text)):
        raise ValueError(f"device is {device!r}; it must be 'cpu', 'cuda' or such as 'cuda:1'")
    return None if text == "cpu" else int(match[1] or 0)


def some_gpu(device: Device) -> int:
    """Return `gpu_index`, which may not be the CPU."""
    if (index := gpu_index(device)) is None:
        raise ValueError(f"device is {device!r}; it must be a GPU")
    return index


@functools.cache
def default_handle(gpu: int) -> ctypes.c_void_p:
    """Return a mulacc_context on that GPU, which is never destroyed."""
    options = _abi.ContextOptions(ctypes.sizeof(_abi.ContextOptions), _abi.DEVICE_CUDA, gpu)
    handle = ctypes.c_void_p()
    _library.check(_library.context_create(ctypes.byref(options), ctypes.byref(handle)))
    return handle


class Stream:
    """A queue of work on a GPU, which does not wait for the default one.

    Attributes:
        cuda_stream: Its cudaStream_t.
    """

    def __init__(self, device: Device = "cuda") -> None:
        """Make one on a GPU, such as the `device` "cuda:1".

        Raises:
            RuntimeError: There is no such GPU.
        """
        self._context, made = default_handle(some_gpu(device)), ctypes.c_void_p()
        _library.check(_library.stream_create(self._context, ctypes.byref(made)))
        self.cuda_stream = made.value or 0
        weakref.finalize(self, _library.stream_destroy, self._context, made).atexit = False

    def synchronize(self) -> None:
        """Wait for its work, and raise as `mulacc.synchronize` does."""
        _library.check(_library.synchronize(self._context, self.cuda_stream))

    def wait(self, other: object) -> None:
        """Make its later work wait for what is now on the stream `other`, of any library."""
        _library.check(
            _library.stream_wait(self._context, self.cuda_stream, as_queue(other).handle)
        )

    def __cuda_stream__(self) -> tuple[int, int]:
        """Describe itself by the CUDA stream protocol."""
        return 0, self.cuda_stream


def synchronize(device: Device = "cuda") -> None:
    """Wait for all work on a GPU. If `device` is "cpu", this does nothing.

    Raises:
        ValueError: An operator has found a fault in its data, such as a scale that is not finite.
        IndexError: That fault is an index out of range.
        RuntimeError: There is no such GPU, or CUDA reported an error.
    """
    if (gpu := gpu_index(device)) is not None:
        _library.check(_library.synchronize(default_handle(gpu), _abi.ALL_STREAMS))


class Queue(NamedTuple):
    """A cudaStream_t, and the object that keeps it alive."""

    handle: int = 0
    owner: object = None


def as_queue(stream: object) -> Queue:
    """Take a stream of mulacc, PyTorch or CuPy, or a cudaStream_t."""
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or isinstance(handle, bool) or handle < 0:
        raise TypeError(f"stream is {stream!r}; it must be a CUDA stream or its handle")
    return Queue(0 if handle == LEGACY_STREAM else operator.index(handle), stream)


LEGACY_STREAM = 1  # another name for the default one


class Place(NamedTuple):
    """Where a call runs."""

    gpu: int
    queue: Queue
    context: ctypes.c_void_p


# None while operators run on the CPU.
place: ContextVar[Place | None] = ContextVar("place", default=None)
