"""Puts the look-up of a program in front of each public operator, and learns programs."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from .._base.signature_errors import wrap_public
from .._interop.autograd import is_tensor
from .._recording.recorder import Recording
from . import host, tensors
from .bases import UnrepeatableError
from .callable import new_operator
from .host import programs
from .program import Writer

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Writing a program takes about as long as this many calls in Python, so a key that never comes
# again has at most doubled its cost.
LEARNED_AFTER = 8
# Both tables start afresh when they are full. Programs take one or two KiB, so the first to fill is
# that of counts, and a cycle of too many keys is never learned rather than learned over and over.
_MOST_COUNTS = 4096
_MOST_PROGRAMS = 4096
_counts: dict[bytes, int] = {}
# These take `out`, but no program could serve them. Another frame would only move their warnings.
_NEVER_REPEATED = ("_TransposedLayer.__init__", "FIR.", "Philox.", "lfilter", "stft", "istft")


def _learn(key: bytes, call: functools.partial[Any], result: object) -> None:
    """Record the call, which has just given `result`, and keep its program if it has one."""
    if not isinstance(result, np.ndarray | np.generic) and type(result) not in host.kinds:
        return
    recorded = Recording()
    # What cannot be bound says so with a TypeError.
    with contextlib.suppress(UnrepeatableError, TypeError, MemoryError):
        unfilled = recorded.record(call)
        entry = Writer(recorded, [*call.args, *call.keywords.values()]).entry(unfilled, result)
        del unfilled, recorded
        if all(owner() is not None for owner in entry[2:]):
            if len(programs) >= _MOST_PROGRAMS:
                programs.clear()
            programs[key] = entry
            host.empty_cache()
            _counts.pop(key, None)


def _missed(
    function: Callable[..., Any], key: bytes | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> object:
    """Make a call that C has no program for, and count its key if it has one."""
    result = function(*args, **kwargs)
    if key is not None:
        if len(_counts) >= _MOST_COUNTS:
            _counts.clear()
        _counts[key] = count = _counts.get(key, 0) + 1
        if count == LEARNED_AFTER:
            _learn(key, functools.partial(function, *args, **kwargs), result)
    elif not tensors.was_tried and any(map(is_tensor, (*args, *kwargs.values()))):
        tensors.admit()
    return result


def repeating(function: _Function) -> _Function:
    """Let C serve the repeated calls of a function that could be bound."""
    return cast(_Function, new_operator(function, _missed)) if host.IS_USABLE else function


def forget(owner: object) -> None:
    """Drop the programs of calls that had `owner` among their arguments, as it has changed."""
    for key, entry in programs.copy().items():
        if any(known() is owner for known in entry[2:]):
            programs.pop(key, None)
    host.empty_cache()


def repeat_all(record: type, weights: type, *opaque: type) -> None:
    """Wrap each public operator. A key may hold objects of these types, the last by identity."""
    host.add_kind(host.Kind.RECORD, [record])
    host.add_kind(host.Kind.LIKENESS, [weights])
    host.add_kind(host.Kind.BY_IDENTITY, opaque)

    def is_operator(function: Callable[..., Any]) -> bool:
        takes_out = {"out", "options"} & function.__annotations__.keys()
        return bool(takes_out) and not function.__qualname__.startswith(_NEVER_REPEATED)

    wrap_public(is_operator, repeating)
