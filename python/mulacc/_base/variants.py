"""Gives public functions their names, signatures and shared help."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from .signature_errors import explain, explains

_First = TypeVar("_First")
_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")


def variant(
    name: str,
    general: Callable[Concatenate[_First, _Arguments], _Result],
    first: _First,
    doc: str | None = None,
) -> Callable[_Arguments, _Result]:
    """Return `general` with its first argument fixed, for a family that shares one signature.

    Unlike `functools.partial` it is a function, which `help` shows and `pickle` finds by `name`.
    """

    def function(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return general(first, *args, **kwargs)
        except TypeError:
            explain(function, args, kwargs)
            raise

    whole = inspect.signature(general)
    fixed, *rest = whole.parameters.values()
    vars(function).update(__signature__=whole.replace(parameters=rest), __wrapped__=general)
    annotations = {k: v for k, v in general.__annotations__.items() if k != fixed.name}
    function.__annotations__ = annotations
    # From Python 3.14 on, `functools.wraps` copies this in their place.
    setattr(function, "__annotate__", lambda _: annotations)  # noqa: B010 - mypy does not know it
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = general.__module__, doc or general.__doc__
    return explains(function)


def share_help(module: dict[str, Any], start: str) -> None:
    """Add the module's docstring, from `start` on, to that of each of its operators.

    An operator is a public function that takes `out`.
    """
    if (text := module["__doc__"]) is None:  # under python -OO
        return
    for function in map(module.get, module["__all__"]):
        if inspect.isfunction(function) and {"out", "options"} & function.__annotations__.keys():
            function.__doc__ = f"{inspect.getdoc(function)}\n\n{text[text.index(start) :]}"
