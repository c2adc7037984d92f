"""Makes a call that does not fit a public function's signature say so in that function's terms.

Python names whichever private function ends up with the wrong argument. The check here runs only
after a call has failed, so it costs the others nothing.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any, TypeVar, get_type_hints

_Function = TypeVar("_Function", bound=Callable[..., Any])
PUBLIC_MODULES = ("mulacc", "mulacc.fft", "mulacc.nn", "mulacc.signal")
_CALLS = ("__init__", "__call__")


def explains(wrapper: _Function) -> _Function:
    """Mark a wrapper that calls `explain` itself, so that it needs no other."""
    vars(wrapper)["_explains"] = True
    return wrapper


def explain(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """After a TypeError, raise a clearer one if the arguments do not fit the signature."""
    if (name := _public_name(function, args)) is None:
        return
    signature = inspect.signature(function)
    known = _keywords(function, signature)
    if known is not None and (unknown := [x for x in kwargs if x not in known]):
        import difflib  # Only this error needs it, and it would lengthen `import mulacc`.

        near = difflib.get_close_matches(unknown[0].lower(), known, 1)
        near = near or [x for x in known if unknown[0] in x.split("_")]
        advice = f"Did you mean {near[0]!r}?" if near else f"It takes {', '.join(known) or 'none'}"
        raise TypeError(
            f"{name}() got an unexpected keyword argument {unknown[0]!r}. {advice}"
        ) from None
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}(): {error}") from None


def _public_name(function: Callable[..., Any], args: tuple[Any, ...]) -> str | None:
    """Return the dotted name by which users call a function, or None if it is private."""
    name, is_method = function.__name__, "." in function.__qualname__
    for module in map(sys.modules.__getitem__, PUBLIC_MODULES):
        if not is_method:
            if name in module.__all__ and inspect.isroutine(getattr(module, name)):
                return f"{module.__name__}.{name}"
            continue
        for owner in type(args[0]).__mro__ if args else ():
            if getattr(module, owner.__name__, None) is owner:
                return f"{module.__name__}.{owner.__name__}" + f".{name}" * (name not in _CALLS)
    return None


def _keywords(function: Callable[..., Any], signature: inspect.Signature) -> list[str] | None:
    """Return the keywords that a function takes, or None if it passes unknown ones on."""
    found = []
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            if name != "options":
                return None
            (options,) = get_type_hints(function)[name].__args__
            found += options.__annotations__
        elif name != "self" and parameter.kind is not parameter.VAR_POSITIONAL:
            found.append(name)
    return found


def _explaining(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def public(*args: object, **kwargs: object) -> object:
        try:
            return function(*args, **kwargs)
        except TypeError:
            explain(function, args, kwargs)
            raise

    return explains(public)


def _members(module: ModuleType) -> Iterator[tuple[object, str]]:
    """Yield the holder and the name of each public function of a module, and of each method."""
    for name in module.__all__:
        yield module, name
        for owner in getattr(getattr(module, name), "__mro__", ()):
            yield from ((owner, x) for x in list(vars(owner)) if x[0] != "_" or x in _CALLS)


def wrap_public(
    is_wanted: Callable[[FunctionType], bool],
    wrap: Callable[[Callable[..., Any]], Callable[..., Any]],
) -> None:
    """Replace each of the package's public functions and methods that is wanted by its wrapper."""
    # Classes share their bases, whose methods must be wrapped only once.
    members = (x for module in PUBLIC_MODULES for x in _members(sys.modules[module]))
    for holder, name in dict.fromkeys(members):
        function = vars(holder)[name]
        is_ours = isinstance(function, FunctionType) and function.__module__.startswith("mulacc.")
        if is_ours and is_wanted(function):
            setattr(holder, name, wrapper := wrap(function))
            # A stored pickle may name it in the module that defines it, or in that one's package.
            for home in function.__module__, function.__module__.rpartition(".")[0]:
                if vars(sys.modules[home]).get(name) is function:
                    setattr(sys.modules[home], name, wrapper)


def _needs_explaining(function: FunctionType) -> bool:
    code, is_method = function.__code__, "." in function.__qualname__
    has_keywords = code.co_argcount - code.co_posonlyargcount > is_method or code.co_kwonlyargcount
    return bool(has_keywords or hasattr(function, "__wrapped__")) and not hasattr(
        function, "_explains"
    )


def explain_all() -> None:
    """Wrap each public function that takes a keyword and does not yet explain its errors."""
    wrap_public(_needs_explaining, _explaining)
