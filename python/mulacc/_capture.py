"""Records operator calls in a CUDA graph."""

import ctypes
import weakref
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from . import _library
from ._binding import Bound, Step, bind, refuse
from ._placing import Recording, capturing

_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")


def capture(
    function: Callable[_Arguments, _Result], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Bound[_Result]:
    """As `bind`, but operators on a GPU become one CUDA graph, which each run launches.

    A run is ordered with the streams of the operands. On the CPU this is the same as `bind`.

    Raises:
        ValueError: The operators are not all on one device.
    """
    refuse("capturing")
    noted = Recording()
    token = capturing.set(noted)
    try:
        bound = bind(function, *args, **kwargs)
    finally:
        capturing.reset(token)
    if noted.stream is None:
        return bound
    if noted.steps != len(bound._steps):
        raise ValueError("the function calls operators on both the CPU and a GPU")
    context, stream, graph = noted.stream._context, noted.stream.cuda_stream, ctypes.c_void_p()
    _library.check(_library.graph_begin(context, stream))
    try:
        bound()
    finally:
        status = _library.graph_end(context, stream, ctypes.byref(graph))
        weakref.finalize(bound, _library.graph_destroy, context, graph).atexit = False
    _library.check(status)
    steps: list[Step] = [(_library.stream_wait, (context, stream, x), None) for x in noted.others]
    steps.append((_library.graph_launch, (context, graph, stream), (bound, noted)))
    steps += [(_library.stream_wait, (context, x, stream), None) for x in noted.others]
    return Bound(steps, bound.result, bound._recorded)
