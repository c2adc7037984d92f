"""Runs an operator on the GPU that holds its operands, in order with their streams."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from .._base.dtypes import UINT8
from .._base.signature_errors import explain, explains
from .._ffi import library
from .._interop.dlpack import Layout
from .._recording.recorder import Recording, current
from .backend import DEFAULT, Queue
from .context import context_handle
from .device_array import DeviceArray, is_on_gpu
from .discovery import Gpu
from .foreign_arrays import borrow
from .keep_alive import capture_among, capture_id
from .memory import Memory, enter, give_to, queues_of, wait
from .registry import backend_of
from .replay import Replay
from .streams import Place, as_queue, place

_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")
_PLAIN = (type(None), bool, int, float, str, np.ndarray)
_WRITTEN: tuple[str, ...] = ("out", "sum_out", "workspace", "running_mean", "running_variance")
_WRITTEN += ("dk_out", "dv_out", "dup_out")


def on_any_device(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Let an operator take arrays on a GPU, and a `stream`, which it is not passed.

    While it runs there, `place` is set, and every other library's array has become a `DeviceArray`.
    """

    @functools.wraps(function)
    def operator(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            if args and type(args[0]) is np.ndarray and "stream" not in kwargs:
                return function(*args, **kwargs)
            return _call(function, args, kwargs)
        except TypeError:
            explain(function, args, kwargs)
            raise

    return explains(operator)


def wait_until_filled() -> None:
    """Wait for an object that a call has just filled, so that any stream may read it."""
    if (where := place.get()) is not None and not where.is_captured:
        library.check(library.synchronize(where.context, where.queue.handle))


def parts_of(
    made: library.Resource, destroy_on: Callable[..., int], size: int
) -> tuple[DeviceArray, ...]:
    """Wait until an object that a call has just made is filled, and return its `_parts`.

    On a GPU it is an empty array that says which. That learns the streams and graphs that use the
    object, and so takes over its destruction, which then need not wait for the whole device.
    """
    if (where := place.get()) is None:
        return ()
    memory = Memory(where.gpu, DEFAULT)
    memory.is_empty = True
    made._finalizer.detach()
    memory.at_end(functools.partial(destroy_on, made._handle), size)
    if where.is_captured:
        where.used.append(memory)
    wait_until_filled()
    return (DeviceArray._over(memory, Layout(0, (0,), (1,), UINT8)),)


def no_gpu_for_stream() -> ValueError:
    """Return the error for a `stream` in a call that runs on the CPU."""
    return ValueError("stream is given, but no operand is on a GPU")


def _taken(name: str, value: object, memories: list[Memory]) -> object:
    """Return an argument with another library's array borrowed, and add what it has on a GPU."""
    if isinstance(value, DeviceArray):
        memories.append(value._memory)
    elif isinstance(value, _PLAIN):
        pass
    elif (parts := getattr(value, "_parts", None)) is not None:
        for part in parts:
            _taken(name, part, memories)
    elif isinstance(value, list | tuple):  # It may be of experts.
        if value and (hasattr(value[0], "_parts") or is_on_gpu(value[0])):
            value = [_taken(name, item, memories) for item in value]
    elif backend := backend_of(value):
        value = borrow(backend, name, value, written=name in _WRITTEN)
        memories.append(value._memory)
    return value


def _call(
    function: Callable[..., _Result], given: tuple[object, ...], options: dict[str, Any]
) -> _Result:
    memories: list[Memory] = []
    args, kwargs = [_taken("an operand", value, memories) for value in given], {}
    for name, value in options.items():
        before, kwargs[name] = len(memories), _taken(name, value, memories)
        if name in _WRITTEN and len(memories) > before and memories[before].read_only:
            raise ValueError(f"{name} is read-only")
    stream, context = kwargs.pop("stream", None), options.get("context")
    if not memories:
        if stream is not None:
            raise no_gpu_for_stream()
        return function(*args, **kwargs)
    if place.get() is not None:  # One operator calls another.
        return function(*args, **kwargs)

    # Another library may reuse or read its arrays at any time, but only in its own stream's order.
    first = memories[0]
    for memory in memories:
        if memory.gpu != first.gpu:
            raise ValueError(f"the operands are on both {first.gpu} and {memory.gpu}")
        if first.owner is None and (memory.owner is not None or first.is_empty > memory.is_empty):
            first = memory
    handle = first.context if context is None else cast(ctypes.c_void_p, context_handle(context))
    if context is not None and context._gpu != first.gpu:
        raise ValueError(f"context is on {context.device}, but an operand is on {first.gpu}")
    queue = first.queue if stream is None else as_queue(first.gpu, stream)
    call = functools.partial(function, *args, **kwargs)
    if (steps := current()) is None:
        result = _run(call, first.gpu, queue, handle, memories)
    else:
        result = _record(call, first.gpu, queue.for_any_thread, handle, memories, steps)
    # The caller gets its own arrays back, and not those that borrow them.
    lent = {id(kwargs[x]): options[x] for x in _WRITTEN if kwargs.get(x) is not options.get(x)}
    if lent and isinstance(result, tuple):
        return cast(_Result, tuple(lent.get(id(x), x) for x in result))
    return cast(_Result, lent.get(id(result), result))


def _run(
    call: Callable[[], _Result],
    gpu: Gpu,
    queue: Queue,
    context: ctypes.c_void_p,
    memories: list[Memory],
) -> _Result:
    home, others = queue, {queue.handle: queue, **queues_of(gpu, memories)}
    if graph := capture_among(gpu, others.values()):
        queue, others = graph.queue, enter(gpu, graph, others.values())
        home = DEFAULT if graph.framework else queue  # A library launches its graph on any stream.
    others.pop(queue.handle, None)
    for other in others.values():
        wait(context, queue, other)
    token = place.set(Place(gpu, queue, context, home, memories, graph is not None))
    try:
        return call()
    finally:
        place.reset(token)
        if graph:
            give_to(graph, memories)
        else:
            _note_reader(queue, others, memories)
        for other in others.values():
            wait(context, other, queue)


def _record(
    call: Callable[[], _Result],
    gpu: Gpu,
    queue: Queue,
    context: ctypes.c_void_p,
    memories: list[Memory],
    steps: Recording,
) -> _Result:
    joined = [memory.queue.for_any_thread for memory in memories if not memory.is_empty]
    before, is_captured = len(steps), bool(capture_id(gpu, queue))
    token = place.set(Place(gpu, queue, context, queue, memories, is_captured))
    try:
        return call()
    finally:
        place.reset(token)
        numbers, steps.host_numbers = steps.host_numbers, []
        if calls := steps[before:]:
            del steps[before:]
            _note_reader(queue, {x.handle: x for x in joined}, memories)
            replay = Replay.last_in(steps, gpu)
            replay.calls += calls
            replay.host_numbers += numbers
            replay.add(calls, queue, joined, memories)


def _note_reader(queue: Queue, joined: dict[int, Queue], memories: list[Memory]) -> None:
    """Note `queue` as a reader of the memories, such as weights, whose streams it never joined."""
    handle = queue.handle
    for memory in memories:
        if (own := memory.queue.handle) != handle and own not in joined:
            memory.add_reader(queue)
