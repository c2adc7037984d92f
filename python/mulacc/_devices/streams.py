"""A GPU's streams, and the GPU and stream on which the present call runs."""

import ctypes
import operator
import threading
import weakref
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._ffi import abi, library
from .discovery import Device, default_handle, some_gpu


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
        library.check(library.stream_create(self._context, ctypes.byref(made)))
        self.cuda_stream = made.value or 0
        weakref.finalize(self, library.stream_destroy, self._context, made).atexit = False

    def synchronize(self) -> None:
        """Wait for its work, and raise as `mulacc.synchronize` does."""
        library.check(library.synchronize(self._context, self.cuda_stream))

    def wait(self, other: object) -> None:
        """Make its later work wait for what is now on the stream `other`, of any library."""
        library.check(library.stream_wait(self._context, self.cuda_stream, as_queue(other).handle))

    def __cuda_stream__(self) -> tuple[int, int]:
        """Describe itself by the CUDA stream protocol."""
        return 0, self.cuda_stream


class Queue:
    """A cudaStream_t.

    Attributes:
        handle: As this thread must name it.
        owner: The object that keeps it alive.
        lasts: Whether that object does. Otherwise the user may destroy it once a call has returned.
    """

    __slots__ = ("handle", "lasts", "owner")

    def __init__(self, handle: int, owner: object = None, *, lasts: bool = True) -> None:
        """Use `as_queue` for a user's stream."""
        self.handle, self.owner, self.lasts = handle, owner, lasts

    @property
    def for_any_thread(self) -> "Queue":
        """One that is in order with it, and has the same handle in every thread."""
        return self


class _PerThread(Queue):
    """One thread's own default stream, which no other can name.

    They use the legacy default stream instead, which CUDA orders with it both ways.
    """

    def __init__(self) -> None:
        self.owner, self.lasts = PER_THREAD_STREAM, True

    @property
    def handle(self) -> int:  # type: ignore[override]
        return PER_THREAD_STREAM if getattr(_thread, "queue", None) is self else 0

    @property
    def for_any_thread(self) -> Queue:
        return DEFAULT


def as_queue(stream: object) -> Queue:
    """Take a stream of mulacc, PyTorch or CuPy, or a cudaStream_t."""
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or isinstance(handle, bool) or handle < 0:
        raise TypeError(f"stream is {stream!r}; it must be a CUDA stream or its handle")
    if handle <= LEGACY_STREAM:
        return DEFAULT
    if handle == PER_THREAD_STREAM:
        queue: Queue = vars(_thread).setdefault("queue", _PerThread())
        return queue
    # PyTorch numbers a stream that is not its own by the handle.
    is_external = type(stream).__name__ == "ExternalStream" or (
        getattr(stream, "stream_id", None) == handle
    )
    return Queue(operator.index(handle), stream, lasts=not is_external and stream is not handle)


class StreamOptions(bytes):
    """The mulacc_options of a call on a GPU."""

    def on(self, queue: Queue) -> bytes:
        """Return the same for another stream."""
        options = abi.Options.from_buffer_copy(self)
        options.stream = queue.handle
        return bytes(options)


LEGACY_STREAM = 1  # another name for the default one
PER_THREAD_STREAM = 2
DEFAULT = Queue(0)
_thread = threading.local()


class Place(NamedTuple):
    """Where a call runs.

    Attributes:
        home: The stream that the arrays which it makes belong to.
        used: The `Memory` of each array that it has made or described so far.
        is_captured: It is being recorded in a graph, and nothing may wait for `queue`.
    """

    gpu: int
    queue: Queue
    context: ctypes.c_void_p
    home: Queue
    used: list[Any]
    is_captured: bool


# None while operators run on the CPU.
place: ContextVar[Place | None] = ContextVar("place", default=None)
