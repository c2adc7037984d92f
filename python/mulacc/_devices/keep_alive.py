"""Keeps objects alive while a GPU may still use their memory, without making the host wait.

An object is held behind a fence, which a thread of this module's polls. A callback from the driver
would need the GIL, and so could deadlock with a thread that holds it and waits for the GPU.
"""

import contextlib
import ctypes
import queue as queues
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from .._ffi import abi, library
from .backend import DEFAULT, Framework, Queue
from .discovery import Gpu, default_handle

_Item = TypeVar("_Item")
EVERY_STREAM = Queue(abi.ALL_STREAMS, lasts=False)
_POLL_SECONDS, _GRAPH_POLL_SECONDS = 0.002, 0.25
# A fence on all streams spoils any capture, even one in another thread that cannot be seen from
# here. So one is placed only once _BATCH_BYTES are waiting. An object counts as at least
# _LEAST_BYTES, so that many small ones are let go too.
_BATCH_BYTES, _LEAST_BYTES = 256 << 20, 64 << 10


class _Held(NamedTuple):
    gpu: Gpu
    key: int  # the stream's handle, or the capture's number
    fence: ctypes.c_void_p
    objects: object


class Graph:
    """A capture that is under way, whose graph keeps all in `kept` alive for as long as it exists.

    Attributes:
        queue: The stream that is being captured.
        framework: The one whose current stream that is, if any. The graph will run on its streams.
    """

    def __init__(self, queue: Queue, framework: Framework | None, kept: list[object]) -> None:
        """Use `capture_among` instead."""
        self.queue, self.framework, self.kept = queue, framework, kept


# Finalizers come here at any moment, even from inside these functions, so there is no lock.
_behind_work: deque[_Held] = deque()
_behind_graphs: deque[_Held] = deque()
_kept: dict[tuple[Gpu, int], tuple[Queue, list[object]]] = {}
_unfenced: defaultdict[Gpu, deque[object]] = defaultdict(deque)
_unfenced_on_default: deque[tuple[Gpu, object]] = deque()
_unfenced_bytes: defaultdict[Gpu, int] = defaultdict(int)
_news: queues.SimpleQueue[None] = queues.SimpleQueue()
_has_watcher = threading.Lock()
_WATCHER = "mulacc-release"
# Every call on a stream other than the default one asks this, so ctypes is spared its conversions.
_ask_capture, _ = library.prepared(library.stream_capture_id, (None,) * 3)


def capture_id(gpu: Gpu, queue: Queue) -> int:
    """Return the number of the capture that a stream is part of, or 0."""
    if not (handle := queue.handle):
        return 0
    found = ctypes.c_uint64()
    if status := _ask_capture(default_handle(gpu), ctypes.c_void_p(handle), ctypes.byref(found)):
        library.check(status)
    return found.value


def capture_among(gpu: Gpu, own: Iterable[Queue]) -> Graph | None:
    """Return the capture of a library's current stream, or else of the first of `own` with one."""
    idle = []
    for framework in gpu.backend.frameworks:
        if (queue := framework(gpu.number)) and queue.handle:
            if number := capture_id(gpu, queue):
                return Graph(queue, framework, _kept_by(gpu, queue, number))
            idle.append(queue.handle)
    for queue in own:
        if queue.handle and queue.handle not in idle:
            if number := capture_id(gpu, queue):
                return Graph(queue, None, _kept_by(gpu, queue, number))
            idle.append(queue.handle)
    return None


def _kept_by(gpu: Gpu, queue: Queue, number: int) -> list[object]:
    if (known := _kept.get((gpu, number))) is not None:
        return known[1]
    release_finished(graphs=True)  # A new graph often replaces one that was just dropped.
    kept: list[object] = []
    _kept[gpu, number] = queue, kept
    _watch(_behind_graphs, _Held(gpu, number, _fence(gpu, queue), kept))
    return kept


def _fence(gpu: Gpu, queue: Queue) -> ctypes.c_void_p:
    fence = ctypes.c_void_p()
    library.check(library.fence_create(default_handle(gpu), queue.handle, ctypes.byref(fence)))
    return fence


def hold(gpu: Gpu, queue: Queue, objects: object, size: int) -> None:
    """Keep `objects`, of `size` bytes, until the work that is now on `queue` is done."""
    if queue.for_any_thread is DEFAULT:  # Each operand of JAX's comes here, so they share fences.
        _unfenced_on_default.append((gpu, objects))
        _wake_watcher()
        return
    if queue.lasts:
        if number := capture_id(gpu, queue):
            _kept_by(gpu, queue, number).append(objects)
        else:
            _watch(_behind_work, _Held(gpu, queue.handle, _fence(gpu, queue), objects))
        return
    _unfenced[gpu].append(objects)
    _unfenced_bytes[gpu] += max(size, _LEAST_BYTES)
    if _unfenced_bytes[gpu] >= _BATCH_BYTES and not _may_be_capturing(gpu):
        with contextlib.suppress(library.UnsupportedError):
            batch = _take_unfenced(gpu)
            try:
                _watch(_behind_work, _Held(gpu, -1, _fence(gpu, EVERY_STREAM), batch))
            except BaseException:
                _unfenced[gpu].extend(batch)
                raise


def fence_default_streams() -> None:
    """Place the fences that `hold` has put off, so that a wait for the stream will pass them."""
    if not _unfenced_on_default:
        return
    batches: defaultdict[Gpu, list[object]] = defaultdict(list)
    for gpu, objects in _take_all(_unfenced_on_default):
        batches[gpu].append(objects)
    for gpu, batch in batches.items():
        try:
            _behind_work.append(_Held(gpu, 0, _fence(gpu, DEFAULT), batch))
        except RuntimeError:  # A capture bars the stream for now.
            _unfenced_on_default.extend((gpu, objects) for objects in batch)


def _may_be_capturing(gpu: Gpu) -> bool:
    joined = [queue for (on, _), (queue, _) in _kept.copy().items() if on == gpu and queue.lasts]
    return threading.current_thread().name == _WATCHER or bool(capture_among(gpu, joined))


def _take_unfenced(gpu: Gpu) -> list[object]:
    _unfenced_bytes[gpu] = 0
    return _take_all(_unfenced[gpu])


def _take_all(waiting: deque[_Item]) -> list[_Item]:
    taken = []
    with contextlib.suppress(IndexError):
        while True:
            taken.append(waiting.popleft())
    return taken


def wait_for_all(gpu: Gpu) -> None:
    """Wait for all work on a GPU, and let go of what was held for it."""
    refuse_in_capture(gpu, "waiting for the GPU")
    for _ in range(2):  # What the first round lets go may have had other users.
        fence_default_streams()
        batch = _take_unfenced(gpu)
        if status := library.synchronize(default_handle(gpu), abi.ALL_STREAMS):
            _unfenced[gpu].extend(batch)
            library.check(status)
        del batch
        release_finished(graphs=True)
        if not _behind_work and not _unfenced_on_default:
            return


def refuse_in_capture(gpu: Gpu, what: str, *own: Queue) -> None:
    """Raise if a graph is being captured, which is then still intact."""
    if capture_among(gpu, own):
        raise library.UnsupportedError(
            f"{what} cannot be captured in a graph; do it before or after the capture"
        )


def release_finished(*, graphs: bool = False) -> None:
    """Let go of what finished work has held, and if asked of what destroyed graphs have."""
    if graphs:
        _release(_behind_graphs)
    if _behind_work:
        _release(_behind_work)


def _release(waiting: deque[_Held]) -> None:
    reached, busy = ctypes.c_int32(), set()
    for _ in range(len(waiting)):
        try:
            held = waiting.popleft()
        except IndexError:
            return
        context, key = default_handle(held.gpu), (held.gpu, held.key)
        failed = key in busy or library.fence_query(context, held.fence, ctypes.byref(reached))
        if failed or not reached.value:
            busy.add(key)  # A stream reaches its fences in order.
            waiting.append(held)
            continue
        library.fence_destroy(context, held.fence)
        if waiting is _behind_graphs:
            _kept.pop(key, None)


def _watch(waiting: deque[_Held], held: _Held) -> None:
    waiting.append(held)
    _wake_watcher()


def _wake_watcher() -> None:
    if _news.empty():
        _news.put(None)
    if _has_watcher.acquire(blocking=False):
        try:
            threading.Thread(target=_poll, name=_WATCHER, daemon=True).start()
        except RuntimeError:  # With no thread to be had, each caller does its work.
            _has_watcher.release()
            fence_default_streams()
            release_finished()


def _poll() -> None:
    graphs_are_due = 0.0
    while True:
        if not _behind_work and not _unfenced_on_default:
            with contextlib.suppress(queues.Empty):
                _news.get(timeout=_GRAPH_POLL_SECONDS if _behind_graphs else None)
        fence_default_streams()
        time.sleep(_POLL_SECONDS)
        if graphs := time.monotonic() >= graphs_are_due:
            graphs_are_due = time.monotonic() + _GRAPH_POLL_SECONDS
        release_finished(graphs=graphs)
