"""Asks the library what an operator would do, in place of running it."""

import ctypes
from collections.abc import Callable
from typing import ParamSpec

from . import _abi, _library
from ._recording import Recording, Step
from ._runtime import Choice

_Arguments = ParamSpec("_Arguments")


class _Answered(Exception):
    """Leaves the operator before it does anything with a result that was never computed."""


class _Asking(Recording):
    """A recording that keeps no step, and ends at the first that has a query."""

    is_query = True

    def append(self, step: Step) -> None:
        function, arguments, _ = step
        if ask := _library.QUERIES.get(function.__name__):
            choice = _abi.Choice(ctypes.sizeof(_abi.Choice))
            _library.check(ask(*arguments, ctypes.byref(choice)))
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
        _Asking().record(lambda: function(*args, **kwargs))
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
