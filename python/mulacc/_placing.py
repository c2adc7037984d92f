"""Runs an operator on the GPU that holds its operands, in order with their streams."""

import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np

from . import _binding, _library
from ._device import Place, Queue, Stream, as_queue, place
from ._device_array import DeviceArray, Memory, borrow, is_on_gpu
from ._keywords import explain, explains
from ._runtime import context_handle

_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")
_PLAIN = (type(None), bool, int, float, str, np.ndarray)


class Recording:
    """What `capture` learns of the calls that it binds, which all go on one stream of its own."""

    def __init__(self) -> None:
        """Start with none."""
        self.stream: Stream | None = None
        self.others: dict[int, Queue] = {}
        self.steps = 0

    def queue_on(self, first: Memory) -> Queue:
        """Return that stream."""
        self.stream = self.stream or Stream(first.gpu)
        if self.stream._context is not first.context:
            raise ValueError("the function calls operators on more than one GPU")
        return as_queue(self.stream)


capturing: ContextVar[Recording | None] = ContextVar("capturing", default=None)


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


def settled() -> tuple[DeviceArray, ...]:
    """Wait for an object that a call has just made, so that any stream may read it.

    Returns:
        Its `_parts`: on a GPU, an empty array that says which.
    """
    if (where := place.get()) is None:
        return ()
    _library.check(_library.synchronize(where.context, where.queue.handle))
    return (DeviceArray(0, device=where.gpu),)


def no_gpu_for_stream() -> ValueError:
    """Return the error for a `stream` in a call that runs on the CPU."""
    return ValueError("stream is given, but no operand is on a GPU")


def _taken(name: str, value: object) -> object:
    own = isinstance(value, (*_PLAIN, DeviceArray))
    return value if own or not is_on_gpu(value) else borrow(name, value, written=name == "out")


def _memories(value: object) -> Iterator[Memory]:
    if isinstance(value, DeviceArray):
        yield value._memory
    elif not isinstance(value, _PLAIN):
        for part in getattr(value, "_parts", ()):
            yield from _memories(part)


def _call(
    function: Callable[..., _Result], given: tuple[object, ...], options: dict[str, Any]
) -> _Result:
    args = [_taken("an operand", value) for value in given]
    kwargs = {name: _taken(name, value) for name, value in options.items()}
    memories = [memory for value in (*args, *kwargs.values()) for memory in _memories(value)]
    stream, context = kwargs.pop("stream", None), options.get("context")
    if not memories:
        if stream is not None:
            raise no_gpu_for_stream()
        return function(*args, **kwargs)
    if place.get() is not None:  # One operator calls another.
        return function(*args, **kwargs)

    # Another library may reuse or read its arrays at any time, but only in its own stream's order.
    first = min(memories, key=lambda x: (x.owner is None, x.is_empty))
    noted, before = capturing.get(), _binding.count_steps()
    queue = noted.queue_on(first) if noted else first.queue if stream is None else as_queue(stream)
    handle = context_handle(context) or first.context
    if context is not None and context._gpu != first.gpu:
        raise ValueError(f"context is on {context.device}, but an operand is on cuda:{first.gpu}")
    if strays := {memory.gpu for memory in memories} - {first.gpu}:
        raise ValueError(f"the operands are on both cuda:{first.gpu} and cuda:{strays.pop()}")
    others: dict[int, Queue] = {x.queue.handle: x.queue for x in memories if not x.is_empty}
    others.pop(queue.handle, None)
    if noted:
        noted.others, others = noted.others | others, {}
    for other in others.values():
        _binding.run(
            _library.stream_wait, (first.context, queue.handle, other.handle), (queue, other)
        )
    token = place.set(Place(first.gpu, queue, handle))
    try:
        return function(*args, **kwargs)
    finally:
        place.reset(token)
        if noted:
            noted.steps += _binding.count_steps() - before
        for other in others.values():
            _binding.run(_library.stream_wait, (first.context, other.handle, queue.handle), None)
