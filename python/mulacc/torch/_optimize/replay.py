"""Skips a model's Python code in a call that would only do what an earlier one did.

That needs code whose only input is its arguments and the model, and whose only effect is its
result. No check can show that of any code, so only that of a few libraries is ever skipped.
"""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import contextlib
import gc
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .functions import Function
from .graph import Graph, is_transformed
from .snapshot import ATTRIBUTE, Snapshot
from .tape import EARLY_MISS, LATE_MISS, Tape

_MODEL_LIBRARIES = frozenset(("timm", "torchvision", "transformers"))
_TRUSTED = _MODEL_LIBRARIES | {"torch", "mulacc", "numpy"}
_TRUSTED |= {"huggingface_hub", "kernels", "packaging"}  # transformers calls these.
_TRUSTED |= sys.stdlib_module_names - {"random", "secrets"}
# Recording costs about as much Python time as this many calls.
_RECORDED_AFTER = 3
# A model of 30 layers takes about 0.5 MiB for each recording.
_MOST_RECORDINGS, _MOST_FOR_ONE_KEY, _MOST_KEYS = 32, 4, 1024
_PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device)
_C: Any = torch._C


def _key_of(x: Any, tensors: list[Tensor]) -> Any:
    """Return all that Python can see of an argument without a call that the tape checks."""
    if type(x) is Tensor and x.layout is torch.strided and not x.is_nested:
        place = next((i for i, y in enumerate(tensors) if y is x), len(tensors))
        if place == len(tensors):
            tensors.append(x)
        return place, x.shape, x.stride(), x.dtype, x.device, x.requires_grad, x.is_neg()
    if type(x) in _PLAIN:
        return type(x), x
    if type(x) in (tuple, list):
        return type(x), *[_key_of(y, tensors) for y in x]
    if type(x) is dict:
        return dict, *[(_key_of(name, tensors), _key_of(y, tensors)) for name, y in x.items()]
    raise LookupError


def _is_trusted(module_name: object) -> bool:
    package = str(module_name).partition(".")[0]
    return package in _TRUSTED or package.startswith("namedtuple_")


def _may_be_recorded(module: nn.Module) -> bool:
    hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    return (
        _is_trusted(type(module).__module__)
        and not module.training
        and not isinstance(module, torch.jit.ScriptModule)
        and all(type(x) is types.FunctionType and _is_trusted(x.__module__) for x in hooks)
    )


def _is_quiet() -> bool:
    """Whether no profiler runs, and no CUDA graph is being captured."""
    is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    return sys.getprofile() is None and not is_capturing


def _random_states() -> list[Any]:
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state())
    legacy: Any = np.random.get_state()  # noqa: NPY002 - it is the one that models use
    return [*(x.tolist() for x in states), legacy[1].tolist(), legacy[2]]


class _Entry:
    """What is known of the calls with one key."""

    def __init__(self) -> None:
        self.functions: list[Function] = []
        self.misses, self.recorded_at = 0, _RECORDED_AFTER


class Call:
    """One call of a module, which may be replayed or else recorded."""

    def __init__(self, replays: Replays, module: nn.Module, args: Any, kwargs: Any) -> None:
        """Raise a LookupError if an argument, such as a cache, may change in the call."""
        self._replays, self._module, self._arguments = replays, module, (args, kwargs)
        self._tensors: list[Tensor] = []
        self._key = _key_of(self._arguments, self._tensors)
        self._entry = replays.entry(
            (self._key, torch.is_inference_mode_enabled(), torch.get_default_dtype())
        )

    def replayed(self) -> Any:
        """Return the result, or NotImplemented. Then nothing has changed."""
        entry = self._entry
        if entry.functions and self._replays.are_current(self._module):
            for function in entry.functions:
                try:
                    result = function(*self._tensors)
                except Exception:  # The model's own code is to meet it, and may handle it.
                    break
                if result is LATE_MISS:
                    entry.functions = []
                    break
                if result is not EARLY_MISS:
                    return result
        entry.misses += 1
        return NotImplemented

    @contextlib.contextmanager
    def recording(self, graph: Graph) -> Iterator[list[Any]]:
        """Record the call if its turn has come. The body appends the result to the list."""
        entry, replays, results = self._entry, self._replays, list[Any]()
        is_due = entry.misses >= entry.recorded_at and len(entry.functions) < _MOST_FOR_ONE_KEY
        if is_due:
            entry.recorded_at = 2 * entry.misses  # So few attempts fail, if all do.
        if not is_due or not _is_quiet() or not all(map(_may_be_recorded, self._module.modules())):
            yield results
            return
        snapshot = replays.snapshot(self._module)
        tape = graph.tape = Tape(self._tensors, snapshot.reached, graph.memo)
        states, namespaces = _random_states(), {}

        def note(frame: types.FrameType, event: str, _: object) -> None:
            if event == "call":
                namespaces[id(frame.f_globals)] = frame.f_globals

        # A collection runs other libraries' callbacks and finalisers, which are not the model's.
        was_collecting = gc.isenabled()
        gc.disable()
        sys.setprofile(note)
        try:
            yield results
        finally:
            sys.setprofile(None)
            if was_collecting:
                gc.enable()
            graph.tape = None
        is_pure = (
            graph.defers
            and all(_is_trusted(x.get("__name__")) for x in namespaces.values())
            and snapshot.holds(self._module)
            and _random_states() == states
            and Call(replays, self._module, *self._arguments)._key == self._key
        )
        if is_pure and (function := tape.function(results[0])) is not None:
            for names in namespaces.values():
                if names["__name__"].partition(".")[0] in _MODEL_LIBRARIES:
                    snapshot.watch(names)
            replays.add(entry, function)


class Replays:
    """The recordings of one module, which holds this as its `ATTRIBUTE`."""

    def __init__(self) -> None:
        self._entries: dict[object, _Entry] = {}
        self._snapshot: Snapshot | None = None
        self._count = 0

    def entry(self, key: object) -> _Entry:
        """Return what is known of calls with that key."""
        if (entry := self._entries.get(key)) is None:
            if len(self._entries) >= _MOST_KEYS:
                self._entries = {k: x for k, x in list(self._entries.items()) if x.functions}
            entry = self._entries[key] = _Entry()
        return entry

    def add(self, entry: _Entry, function: Function) -> None:
        """Keep a recording. If there are too many, all others must earn their place again."""
        if self._count >= _MOST_RECORDINGS:
            self._forget()
        self._count += 1
        entry.functions = [*entry.functions, function]

    def _forget(self) -> None:
        for entry in list(self._entries.values()):
            entry.functions = []
        self._count = 0

    def are_current(self, module: nn.Module) -> bool:
        """Whether the model is as it was recorded. If not, the recordings are dropped."""
        snapshot = self._snapshot
        if snapshot is not None and snapshot.holds(module):
            return True
        self._forget()
        self._snapshot = None
        return False

    def snapshot(self, module: nn.Module) -> Snapshot:
        """Return the model's present state."""
        if not self.are_current(module) or (snapshot := self._snapshot) is None:
            snapshot = self._snapshot = Snapshot(module)
            snapshot.watch(vars(nn.functional))
        return snapshot


def has_state(args: Any, kwargs: Any) -> bool:
    """Whether an argument is an object, such as a cache, that a call may change."""
    try:
        _key_of((args, kwargs), [])
    except LookupError:
        return True
    return False


def call_of(module: nn.Module, args: Any, kwargs: Any) -> Call | None:
    """Return a call of `module.forward`, unless it is one that is never replayed."""
    is_watched = (
        _C._len_torch_function_stack()
        or _C._len_torch_dispatch_stack()
        or nn.modules.module._has_any_global_hook()
    )
    if is_watched or is_transformed():
        return None
    if (replays := vars(module).get(ATTRIBUTE)) is None:
        replays = vars(module)[ATTRIBUTE] = Replays()
    try:
        return Call(replays, module, args, kwargs)
    except LookupError:
        return None
