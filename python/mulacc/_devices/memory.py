"""Tracks which streams use a GPU's memory, orders their work on it, and frees it after the last."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator

from .._ffi import abi, library
from .backend import Framework, Queue
from .discovery import Gpu, default_handle
from .keep_alive import EVERY_STREAM, Graph, capture_among, capture_id, hold, wait_for_all
from .streams import Stream, as_queue

# Each reader is kept alive, and a program may make a stream for every request.
_MOST_READERS = 16


class Memory:
    """One allocation on a GPU, which all the views of an array share.

    Attributes:
        queue: The stream with which work on it is ordered, and on which it is freed.
        frameworks: The libraries that share it, with whose current streams work is ordered too.
        readers: The streams that use it in no such order, and that freeing must wait for.
        owner: What keeps it alive, if it is another library's.
        is_empty: It has no bytes to order work on, though there may be an object to free.
    """

    is_empty = read_only = False

    def __init__(self, gpu: Gpu, queue: Queue, owner: object = None) -> None:
        """Stand for what `owner` keeps alive, or for what `allocate` will give."""
        self.gpu, self.queue, self.owner = gpu, queue, owner
        self.context = default_handle(gpu)
        self.frameworks: set[Framework] = set()
        self.readers: dict[int, Queue] = {}

    def allocate(self, size: int, queue: Queue) -> int:
        """Return the address of new bytes, for work on `queue`."""
        found = ctypes.c_void_p()
        arguments = self.context, min(size, 2**63), queue.handle, ctypes.byref(found)
        if (status := library.allocate(*arguments)) == abi.ERROR_DEVICE_MEMORY:
            with contextlib.suppress(library.UnsupportedError):
                wait_for_all(self.gpu)  # Dropped arrays may still be waiting for their readers.
            status = library.allocate(*arguments)
        if status:
            library.check(status)
        self.is_empty = not size
        if size:
            self.at_end(functools.partial(library.free, self.context, found), size)
        return found.value or 0

    def at_end(self, free: Callable[[int], object] | None, size: int) -> None:
        """Once this is dropped and unused, call `free` with a stream, and let the owner go."""
        users = self.gpu, self.queue, self.frameworks, self.readers
        weakref.finalize(self, _retire, free, self.owner, size, *users).atexit = False

    def add_reader(self, queue: Queue) -> None:
        """Note that work on `queue` uses this memory."""
        queue = queue.for_any_thread
        if queue.handle not in self.readers:
            known = queue if queue.lasts and len(self.readers) < _MOST_READERS else EVERY_STREAM
            self.readers[known.handle] = known


class _Token:
    """An object to keep behind fences. The memory is freed when the last of them lets it go."""


def _retire(
    free: Callable[[int], object] | None,
    owner: object,
    size: int,
    gpu: Gpu,
    queue: Queue,
    frameworks: set[Framework],
    readers: dict[int, Queue],
) -> None:
    for framework in frameworks:
        if (current := framework(gpu.number)) and current.handle != queue.handle:
            readers[current.handle] = current
    readers.pop(queue.handle, None)
    if free and not readers:
        free(queue.handle)
        return
    if free:
        owner = _Token()
        weakref.finalize(owner, _free_unused, free, gpu).atexit = False
    with contextlib.suppress(RuntimeError):  # In a forked child, or after a fault, nothing runs.
        for user in (EVERY_STREAM,) if abi.ALL_STREAMS in readers else (queue, *readers.values()):
            hold(gpu, user, owner, size)


def _free_unused(free: Callable[[int], object], gpu: Gpu) -> None:
    with contextlib.suppress(RuntimeError):
        free(idle_queue(gpu).handle)


_idle_queues: dict[Gpu, Queue] = {}


def idle_queue(gpu: Gpu) -> Queue:
    """Return a stream that never waits for another."""
    return _idle_queues.get(gpu) or _idle_queues.setdefault(gpu, as_queue(gpu, Stream(str(gpu))))


def queues_of(gpu: Gpu, memories: Iterable[Memory]) -> dict[int, Queue]:
    """Return the streams with which work on `memories` must now be ordered, by their handles."""
    found = {}
    for memory in memories:
        if not memory.is_empty:
            found[memory.queue.handle] = memory.queue
            for framework in memory.frameworks:
                if current := framework(gpu.number):
                    found[current.handle] = current
    return found


def enter(gpu: Gpu, graph: Graph, queues: Iterable[Queue]) -> dict[int, Queue]:
    """Return those of `queues` that are being captured, and wait for the work on the others.

    A graph cannot wait for work outside it, so that must be done before the graph can be launched.
    """
    captured = {}
    for queue in queues:
        if queue.handle == graph.queue.handle:
            continue
        if capture_id(gpu, queue):
            captured[queue.handle] = queue
            continue
        # This is refused if the driver has itself ordered the captured stream with this one.
        status = library.synchronize(default_handle(gpu), queue.handle)
        if status != abi.ERROR_UNSUPPORTED:
            library.check(status)
    return captured


def give_to(graph: Graph, memories: list[Memory]) -> None:
    """Keep `memories` for a graph, and order later work on them with the streams that launch it."""
    graph.kept += memories
    if graph.framework:
        for memory in memories:
            memory.frameworks.add(graph.framework)


def wait(context: ctypes.c_void_p, queue: Queue, other: Queue) -> None:
    """Make later work on `queue` wait for what is now on `other`."""
    if queue is not other:
        library.check(library.stream_wait(context, queue.handle, other.handle))


@contextlib.contextmanager
def in_order(memory: Memory, *more: Memory) -> Iterator[Queue]:
    """Give the stream for a copy to or from some memories, which is ordered as an operator is."""
    gpu, queue, memories = memory.gpu, memory.queue, [memory, *more]
    others = queues_of(gpu, memories)
    if graph := capture_among(gpu, [queue, *others.values()]):
        queue, others = graph.queue, enter(gpu, graph, others.values())
        give_to(graph, memories)
    others.pop(queue.handle, None)
    for other in others.values():
        wait(memory.context, queue, other)
    try:
        yield queue
    finally:
        for other in others.values():
            wait(memory.context, other, queue)
