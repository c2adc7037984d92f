"""Writes down what one call of a model computed, as a function that does it again."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import functools
import re
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import Quantized
from .filters import fingerprints
from .functions import METADATA, Function
from .graph import Deferred
from .weight import Weight

# The function returns these if a value that Python looked at differs, before or after any product.
EARLY_MISS, LATE_MISS = object(), object()
_PLAIN = (bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device, torch.Size)
_NAMED = (type, types.FunctionType, types.BuiltinFunctionType)
_RESULTS = (Tensor, torch.nn.Parameter, Quantized)
_VARIABLE = re.compile(r"\bv\d+\b")


class UnrecordableError(Exception):
    """The call did something that its function would not."""


def _is_plain(x: Any) -> bool:
    return isinstance(x, _PLAIN) or (type(x) in (tuple, list) and all(map(_is_plain, x)))


def _rebuilt(make: Any, args: Any, state: Any, items: Any, pairs: Any) -> Any:
    """Return an object, given what its `__reduce_ex__` does."""
    made = make(*args)
    if state is not None and hasattr(made, "__setstate__"):
        made.__setstate__(state)
    elif state is not None:
        vars(made).update(state)
    for item in items:
        made.append(item)
    for key, item in pairs:
        made[key] = item
    return made


class Tape:
    """The lines of that function so far. Each tensor is an input, a result or the model's own.

    Attributes:
        is_spoiled: Whether there will be no function.
    """

    def __init__(self, inputs: list[Tensor], constants: dict[int, Any], memo: object) -> None:
        """`constants` has the model's objects by `id`, and `memo` is `Graph.memo`."""
        self.is_spoiled = any(id(x) in constants for x in inputs)
        self._constants, self._memo, self._has_worked = constants, memo, False
        self._names: dict[str, Any] = {"EARLY": EARLY_MISS, "LATE": LATE_MISS}
        self._variables: dict[int, tuple[weakref.ref[Tensor], str]] = {}
        self._vectors: dict[torch.dtype, list[Tensor]] = {}
        self._objects: dict[int, tuple[object, str | None]] = {}
        self._count, self._lines = 0, ["memo = {}"]
        self._parameters = [self._new_variable(x) for x in inputs]
        given = [
            x for x in (*inputs, *constants.values()) if type(x) in (Tensor, torch.nn.Parameter)
        ]
        self._given = {x.untyped_storage().data_ptr() for x in given if x.layout is torch.strided}

    def _new_variable(self, tensor: Tensor | None = None) -> str:
        self._count += 1
        name = f"v{self._count}"
        if tensor is not None:
            self._variables[id(tensor)] = weakref.ref(tensor), name
        return name

    def _variable_of(self, x: object) -> str:
        known, name = self._variables.get(id(x), (None, ""))
        return name if known is not None and known() is x else ""

    def _constant(self, x: object) -> str:
        self._names[name := f"c{id(x)}"] = x
        return name

    def _tensor(self, x: Tensor) -> str:
        if type(x) is Weight and x.store.is_exposed:
            return self._constant(x.exposed())
        if type(x) in (Weight, Deferred):  # It would be plain by now, had its elements been read.
            return self._constant(torch.empty(0, dtype=x.dtype, device=x.device))
        if name := self._variable_of(x):
            return name
        if id(x) not in self._constants:
            raise UnrecordableError
        return self._constant(x)

    def _text(self, x: Any, other: Callable[[Any], str]) -> str:
        """Return an expression for `x`. `other` gives that of any kind that is not known here."""

        def listed(items: Iterable[Any]) -> str:
            return "".join(f"{self._text(item, other)}, " for item in items)

        if isinstance(x, Tensor):
            return self._tensor(x)
        if type(x) is Quantized:
            return self._variable_of(x) or self._constant(x)
        if x is self._memo:
            return "memo"
        if type(x) is list:
            return f"[{listed(x)}]"
        if type(x) is dict:
            return f"dict([{listed(x.items())}])"
        if type(x) is tuple:
            text = f"({listed(x)})"
        elif type(x) is slice:
            text = f"slice({listed((x.start, x.stop, x.step))})"
        elif type(x) is functools.partial:
            keywords = f"**{self._text(x.keywords, other)}" if x.keywords else ""
            text = f"{self._constant(functools.partial)}({listed((x.func, *x.args))}{keywords})"
        elif isinstance(x, tuple) and hasattr(x, "_make"):
            text = f"{self._constant(type(x))}({listed(x)})"
        else:
            return self._constant(x) if isinstance(x, _PLAIN + _NAMED) else other(x)
        is_fixed = not _VARIABLE.search(text) and "memo" not in text and "[" not in text
        return self._constant(x) if is_fixed else text

    def _argument(self, x: object) -> str:
        if isinstance(x, np.ndarray | Iterable):  # It may change, or hide a tensor.
            raise UnrecordableError
        return self._constant(x)

    def _add(self, function: Function, args: Any, kwargs: Any, result: Any, checks: bool) -> None:
        texts = [self._text(x, self._argument) for x in args]
        texts += [f"{name}={self._text(x, self._argument)}" for name, x in kwargs.items()]
        call = f"{self._text(function, self._argument)}({', '.join(texts)})"
        miss = "return LATE" if self._has_worked else "return EARLY"
        if result is None:
            self._lines.append(call)
        elif _is_plain(result):
            self._lines.append(f"if {call} != {self._text(result, self._argument)}: {miss}")
        else:
            is_several = isinstance(result, tuple | list)
            parts = result if is_several else [result]
            if any(type(x) not in _RESULTS or getattr(x, "is_nested", False) for x in parts):
                raise UnrecordableError
            names = [self._new_variable(x) for x in parts]
            self._lines.append(f"{', '.join(names)}{',' * is_several} = {call}")
            for name, x in zip(names, parts, strict=True) if checks else ():
                self._lines.append(f"if {name}.shape != {self._constant(x.shape)}: {miss}")

    def add(self, function: Function, args: Any, result: Any, *, is_product: bool = False) -> None:
        """Note a call whose result has a shape that follows from its operands'."""
        try:
            if not self.is_spoiled:
                self._add(function, args, {}, result, False)
        except UnrecordableError:
            self.is_spoiled = True
        self._has_worked |= is_product

    def add_unknown(self, function: Function, args: Any, kwargs: Any, result: Any) -> None:
        """Note a call that was left to PyTorch."""
        if self.is_spoiled or function in METADATA or type(result) is Weight:
            return
        try:
            if function is Tensor.data_ptr or self._writes_to_given(function, args, kwargs):
                raise UnrecordableError
            self._add(function, args, kwargs, result, True)
        except UnrecordableError:
            self.is_spoiled = True

    def _writes_to_given(self, function: Function, args: Any, kwargs: Any) -> bool:
        """Whether a miss after this call could not just start again."""
        name = getattr(function, "__name__", "_")
        in_place = name.startswith(("__set", "__i")) or (name[-1] == "_" and name[-2:] != "__")
        target = args[0] if args and (in_place or kwargs.get("inplace")) else kwargs.get("out")
        if target is None:
            return False
        return type(target) is not Tensor or target.untyped_storage().data_ptr() in self._given

    def require_unchanged(self, tensors: Iterable[Tensor]) -> None:
        """Note that what follows holds a copy of these tensors' elements."""
        for x in tensors:
            if id(x) in self._constants and x.is_cpu and x.ndim == 1:
                self._vectors.setdefault(x.dtype, []).append(x)
            else:
                self.add(fingerprints, [x], fingerprints(x))

    def rename(self, tensor: Tensor, same: Tensor) -> None:
        """Note that a tensor has become another."""
        if name := self._variable_of(same):
            self._variables[id(tensor)] = weakref.ref(tensor), name

    def _new_object(self, x: Any) -> str:
        """Return the name of a part of the result that is not a tensor, such as a cache."""
        if id(x) in self._constants:
            return self._constant(x)
        if id(x) not in self._objects:
            self._objects[id(x)] = x, None
            make, args, state, items, pairs = (*x.__reduce_ex__(4), None, None, None)[:5]
            parts = make, args, state, list(items or ()), list(pairs or ())
            text, name = self._text(parts, self._new_object), self._new_variable()
            self._lines.append(f"{name} = {self._constant(_rebuilt)}(*{text})")
            self._objects[id(x)] = x, name
        if (found := self._objects[id(x)][1]) is None:  # It holds itself.
            raise UnrecordableError
        return found

    def function(self, result: Any) -> Function | None:
        """Return a function of the inputs that makes such a `result`, if there can be one."""
        if self.is_spoiled:
            return None
        try:
            last = f"return {self._text(result, self._new_object)}"
        except (UnrecordableError, TypeError):
            return None
        # Each variable is deleted after its last use, which frees its memory.
        body, later = [last], set(_VARIABLE.findall(last))
        for line in reversed(self._lines):
            if ended := set(_VARIABLE.findall(line)) - later:
                body.append(f"del {', '.join(sorted(ended))}")
                later |= ended
            body.append(line)
        for vectors in self._vectors.values():  # One check of them all is far quicker than many.
            now = f"{self._constant(torch.cat)}({self._constant(vectors)})"
            body.append(f"if not {now}.equal({self._constant(torch.cat(vectors))}): return LATE")
        source = "\n ".join([f"def replay({', '.join(self._parameters)}):", *reversed(body)])
        exec(compile(source, "<mulacc.torch.optimize>", "exec"), self._names)
        function: Function = self._names.pop("replay")
        return function
