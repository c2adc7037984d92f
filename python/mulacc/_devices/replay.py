"""Runs bound calls on a GPU, in order with whichever streams are current at that time."""

from __future__ import annotations

import ctypes
import weakref

from .._ffi import library
from .._recording.recorder import HostNumber, Recording, Step
from .backend import Framework, Queue
from .discovery import Gpu, default_handle
from .keep_alive import Graph, capture_among
from .memory import Memory, enter, give_to
from .streams import Stream, StreamOptions, as_queue


class Replay:
    """Consecutive bound calls on one GPU, which make one step of their `Bound`.

    Attributes:
        calls: The operators.
        steps: What a run does: those calls with the waits between their streams, or a graph launch.
        queues: The streams that the steps run on.
        joined: Those, and the streams of the operands.
        memories: All that the calls use.
        frameworks: The libraries that share some of it.
        host_numbers: What the calls have as constants, though the host could change it.
    """

    def __init__(self, gpu: Gpu, recording: Recording | None = None) -> None:
        """Start with no call. Only that `recording` may add some."""
        self.gpu, self.context = gpu, default_handle(gpu)
        self.recording = None if recording is None else weakref.ref(recording)
        self.calls: list[Step] = []
        self.steps: list[Step] = []
        self.queues: dict[int, Queue] = {}
        self.joined: dict[int, Queue] = {}
        self.memories: list[Memory] = []
        self.frameworks: set[Framework] = set()
        self.host_numbers: list[HostNumber] = []
        self._number = ctypes.c_uint64()
        self._latest: tuple[object, list[Step], list[Step]] = None, [], []

    @staticmethod
    def of(step: Step) -> Replay | None:
        """Return the one that a step runs, if it runs on a GPU."""
        return step[2] if isinstance(step[2], Replay) else None

    @staticmethod
    def last_in(recording: Recording, gpu: Gpu) -> Replay:
        """Return the one to which a recording's next call on that GPU belongs."""
        last = Replay.of(recording[-1]) if recording else None
        if last and last.gpu == gpu and last.recording and last.recording() is recording:
            return last
        last = Replay(gpu, recording)
        recording.append((last.run, (), last))
        return last

    def add(
        self, steps: list[Step], queue: Queue, others: list[Queue], memories: list[Memory]
    ) -> None:
        """Add `steps` that run on `queue`, and are ordered both ways with the `others`."""
        self.steps += self._between([(queue.handle, x) for x in {y.handle for y in others}], steps)
        self.queues[queue.handle] = queue
        self.joined |= {x.handle: x for x in (queue, *others)}
        self.memories += memories
        self.frameworks.update(*(memory.frameworks for memory in memories))

    def run(self) -> None:
        """Enqueue the calls."""
        for name, array, sent in self.host_numbers:
            if array.tobytes() != sent:
                raise ValueError(
                    f"{name} has changed since it was bound, but it is in the host's memory, which "
                    f"a run on {self.gpu} does not read; keep it there, with mulacc.to_device"
                )
        # Working out the order takes longer than a launch, so it is kept until a stream changes.
        currents = [framework(self.gpu.number) for framework in self.gpu.backend.frameworks]
        if currents != self._latest[0]:
            self._latest = currents, *self._arrange()
        _, questions, steps = self._latest
        for function, arguments, _ in questions:
            may_be = function(*arguments) or self._number.value
            if may_be and (graph := capture_among(self.gpu, self.joined.values())):
                return self._run_in(graph)
        for function, arguments, _ in steps:
            if status := function(*arguments):
                library.check(status)
        return None

    def _arrange(self) -> tuple[list[Step], list[Step]]:
        """Return the steps that ask whether a stream is being captured, and those of a run."""
        # A stream that the user has made current counts even if no operand is that library's.
        currents = {
            current.handle
            for framework in self.frameworks.union(self.gpu.backend.frameworks)
            if (current := framework(self.gpu.number))
            and (current.handle or framework in self.frameworks)
        }
        questions: list[Step] = [
            (library.stream_capture_id, (self.context, x, ctypes.byref(self._number)), None)
            for x in currents.union(self.joined) - {0}
        ]
        pairs = [(ours, theirs) for ours in self.queues for theirs in currents]
        return _prepared(questions), _prepared(self._between(pairs, self.steps))

    def _between(self, pairs: list[tuple[int, int]], steps: list[Step]) -> list[Step]:
        """Return `steps`, ordered both ways with the second stream of each pair."""
        pairs = [(ours, theirs) for ours, theirs in pairs if ours != theirs]
        return [
            *((library.stream_wait, (self.context, *pair), None) for pair in pairs),
            *steps,
            *((library.stream_wait, (self.context, *pair[::-1]), None) for pair in pairs),
        ]

    def _run_in(self, graph: Graph) -> None:
        others = enter(self.gpu, graph, self.joined.values())
        graph.kept.append(self)
        give_to(graph, self.memories)
        if graph.framework:
            self.frameworks.add(graph.framework)
            self._latest = None, [], []
        _run(self._between([(graph.queue.handle, x) for x in others], self._calls_on(graph.queue)))

    def _calls_on(self, queue: Queue) -> list[Step]:
        """Return the calls, all moved to one stream."""
        return [
            (function, tuple(x.on(queue) if type(x) is StreamOptions else x for x in given), held)
            for function, given, held in self.calls
        ]

    @staticmethod
    def as_graph(parts: list[Replay]) -> Replay:
        """Return one that launches a graph of the `parts`, which are on one GPU."""
        gpu = parts[0].gpu
        whole, stream, graph = Replay(gpu), Stream(str(gpu)), ctypes.c_void_p()
        whole.calls = [call for part in parts for call in part.calls]
        whole.host_numbers = [number for part in parts for number in part.host_numbers]
        calls = whole._calls_on(as_queue(gpu, stream))
        library.check(library.graph_begin(whole.context, stream._handle))
        try:
            _run(calls)
        finally:
            status = library.graph_end(whole.context, stream._handle, ctypes.byref(graph))
            weakref.finalize(whole, library.graph_destroy, whole.context, graph).atexit = False
        library.check(status)
        queue = next(iter(parts[0].queues.values()))
        whole.add(
            [(library.graph_launch, (whole.context, graph, queue.handle), None)],
            queue,
            [x for part in parts for x in part.joined.values()],
            [memory for part in parts for memory in part.memories],
        )
        return whole


def _prepared(steps: list[Step]) -> list[Step]:
    return [(*library.prepared(*step[:2]), step) for step in steps]


def _run(steps: list[Step]) -> None:
    for function, arguments, _ in steps:
        if status := function(*arguments):
            library.check(status)
