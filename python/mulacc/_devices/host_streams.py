"""The current streams of PyTorch and CuPy, neither of which this ever imports or starts."""

import sys
import threading
from collections.abc import Callable

from .streams import DEFAULT, Queue, as_queue

# Gives the stream on which another library now works on a GPU, or None if it uses none.
Host = Callable[[int], Queue | None]

_torch_queues: dict[tuple[int, int], Queue] = {}
_latest = threading.local()
_torch_handle: Callable[[int], int] | None = None


def _find_torch() -> Callable[[int], int] | None:
    global _torch_handle
    try:
        if (torch := sys.modules["torch"]).cuda.is_initialized():
            # The public call makes a Stream object, which takes as long as a launch.
            _torch_handle = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
                lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
            )
    except AttributeError:  # Another thread is still importing it.
        pass
    return _torch_handle


def torch_queue(gpu: int) -> Queue | None:
    """Return PyTorch's current stream."""
    if not (ask := _torch_handle or ("torch" in sys.modules and _find_torch())):
        return None
    handle = ask(gpu)
    if not handle:
        return DEFAULT
    if queue := _torch_queues.get((gpu, handle)):
        return queue
    queue = as_queue(sys.modules["torch"].cuda.current_stream(gpu))
    if queue.lasts and queue.for_any_thread is queue:
        _torch_queues[gpu, handle] = queue  # PyTorch has a fixed set, and destroys none.
    return queue


def cupy_queue(gpu: int) -> Queue | None:
    """Return CuPy's current stream."""
    if (cupy := sys.modules.get("cupy")) is None:
        return None
    try:
        stream = cupy.cuda.get_current_stream(gpu)
    except AttributeError:  # Another thread is still importing it.
        return None
    if not stream.ptr:
        return DEFAULT
    latest = getattr(_latest, "cupy", None)
    if latest is None or latest[0] is not stream:
        _latest.cupy = latest = stream, as_queue(stream)
    queue: Queue = latest[1]
    return queue


HOSTS: tuple[Host, ...] = (torch_queue, cupy_queue)
