"""Makes `torch.compile` call mulacc as it is, between the graphs that it compiles.

Its tracer, Dynamo, would follow a call into this package and rewrite the NumPy and ctypes code that
it finds. `torch.compiler.disable` prevents that, but needs PyTorch imported and slows every call.
So the package's functions get the marks that Dynamo looks for, and only once Dynamo is imported.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import FunctionType

_DYNAMO = "torch._dynamo"


def _functions(value: object) -> Iterator[FunctionType]:
    """Yield the package's own functions that are `value`, or members of it."""
    if isinstance(value, property):
        value = value.fget
    if type(value).__module__ == "mulacc._repeat.callable":  # Dynamo cannot look into C.
        value = vars(value)["__wrapped__"]
    if not isinstance(value, FunctionType | type) or value.__module__.split(".")[0] != "mulacc":
        return
    if value.__module__.startswith("mulacc.torch"):  # Those are written to be traced.
        return
    if isinstance(value, FunctionType):
        yield value
        yield from _functions(getattr(value, "__wrapped__", None))
        return
    for member in vars(value).values():
        yield from _functions(member.__func__ if isinstance(member, staticmethod) else member)


def _mark_functions() -> None:
    modules = [m for name, m in sys.modules.copy().items() if name.split(".")[0] == "mulacc"]
    functions = [f for m in modules for value in vars(m).values() for f in _functions(value)]
    for function in functions:
        vars(function)["_torchdynamo_disable"] = True  # A caller's graph ends here.
    # PyTorch before 2.7 lacks these names, and must still import.
    with contextlib.suppress(AttributeError):
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        # The two actions say to compile neither a function's own frame nor any that it calls.
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for function in functions:
            frames.set_code_exec_strategy(function.__code__, skip)


class _ImportWatcher:
    """An entry of `sys.meta_path` that finds no module, but notices the import of Dynamo."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == _DYNAMO:
            _mark_functions()


def hide_package() -> None:
    """Mark the functions of the modules that are loaded, now or when Dynamo is."""
    if _DYNAMO in sys.modules:
        _mark_functions()
    else:
        sys.meta_path.insert(0, _ImportWatcher())
