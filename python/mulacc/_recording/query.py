"""Asks the library what an operator would do, in place of running it."""

import ctypes
from collections.abc import Callable
from typing import ParamSpec, TypedDict

from .._ffi import abi, library
from .recorder import Recording, Step


class Choice(TypedDict):
    """What `query` returns: what an operator would do with given arguments.

    Attributes:
        kernel: Such as "avx512_f32"; for people to read, and may change.
        method: Such as "tiled"; likewise.
        threads: How many the call would use.
        workspace_bytes: The least size of a `workspace` for that many threads; may be 0.
    """

    kernel: str
    method: str
    threads: int
    workspace_bytes: int


_Arguments = ParamSpec("_Arguments")


class _Answered(Exception):
    """Carries the answer out of the operator, before that uses a result that was never computed."""


class _QueryRecording(Recording):
    """A recording that keeps no step, and ends at the first that has a query."""

    is_query = True

    def append(self, step: Step) -> None:
        function, arguments, _ = step
        if ask := library.QUERIES.get(function.__name__):
            choice = abi.Choice(ctypes.sizeof(abi.Choice))
            library.check(ask(*arguments, ctypes.byref(choice)))
            raise _Answered(choice)


def query(
    function: Callable[_Arguments, object], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Choice:
    """Check the arguments of an operator's call, and say what it would do. Nothing is written.

    >>> import numpy as np, mulacc
    >>> mulacc.query(mulacc.fft.rfft, np.ones(8))["threads"]
    1

    Args:
        function: Any operator that takes a `workspace`, or a layer or a filter.
        *args: Its arguments.
        **kwargs: Its options.

    Returns:
        A dictionary of the kernel, the method, the threads and the size that a workspace needs.

    Raises:
        TypeError: The operator takes no workspace, and so has no choice to report. Bad arguments
            raise what they would in the call.
    """
    try:
        _QueryRecording().record(lambda: function(*args, **kwargs))
    except _Answered as answer:
        (choice,) = answer.args
    else:
        raise TypeError("this call has no query, as it uses no workspace")
    return Choice(
        kernel=choice.kernel.decode(),
        method=choice.method.decode(),
        threads=choice.threads,
        workspace_bytes=choice.workspace_bytes,
    )
