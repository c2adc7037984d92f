"""A GPU's streams, and the GPU and stream on which the present call runs."""

import ctypes
import weakref
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

from .._ffi import abi, library
from .backend import Queue
from .discovery import Device, Gpu, default_handle, some_gpu
from .registry import DEFAULT_GPU, StreamProtocols


class Stream(StreamProtocols):
    """A queue of work on a GPU, which does not wait for the default one.

    Attributes:
        cuda_stream: Its cudaStream_t, if it is on a CUDA device.
    """

    def __init__(self, device: Device = DEFAULT_GPU) -> None:
        """Make one on a GPU, such as the `device` "cuda:1".

        Raises:
            RuntimeError: There is no such GPU.
        """
        self._gpu = some_gpu(device)
        self._context, made = default_handle(self._gpu), ctypes.c_void_p()
        library.check(library.stream_create(self._context, ctypes.byref(made)))
        self._handle = made.value or 0
        weakref.finalize(self, library.stream_destroy, self._context, made).atexit = False

    def synchronize(self) -> None:
        """Wait for its work, and raise as `mulacc.synchronize` does."""
        library.check(library.synchronize(self._context, self._handle))

    def wait(self, other: object) -> None:
        """Make its later work wait for what is now on the stream `other`, of any library."""
        earlier = as_queue(self._gpu, other)
        library.check(library.stream_wait(self._context, self._handle, earlier.handle))

    def __reduce__(self) -> NoReturn:
        """Refuse to be pickled or copied."""
        raise TypeError("a mulacc.Stream is a queue of this process; make another instead")


def as_queue(gpu: Gpu, stream: object) -> Queue:
    """Take a user's stream for work on `gpu`: mulacc's, another library's, or a bare handle."""
    if not isinstance(stream, Stream):
        return gpu.backend.as_queue(stream)
    if stream._gpu.backend is not gpu.backend:
        raise ValueError(f"stream is on {stream._gpu}, but the work is on {gpu}")
    return Queue(stream._handle, stream)


class StreamOptions(bytes):
    """The mulacc_options of a call on a GPU."""

    def on(self, queue: Queue) -> bytes:
        """Return the same options for another stream."""
        options = abi.Options.from_buffer_copy(self)
        options.stream = queue.handle
        return bytes(options)


class Place(NamedTuple):
    """Where a call runs.

    Attributes:
        home: The stream that the arrays which it makes belong to.
        used: The `Memory` of each array that it has made or described so far.
        is_captured: It is being recorded in a graph, and nothing may wait for `queue`.
    """

    gpu: Gpu
    queue: Queue
    context: ctypes.c_void_p
    home: Queue
    used: list[Any]
    is_captured: bool


# None while operators run on the CPU.
place: ContextVar[Place | None] = ContextVar("place", default=None)
