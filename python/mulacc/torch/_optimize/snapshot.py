"""Notices any change to what a model's Python code can read, apart from tensors' elements."""

from __future__ import annotations

import ctypes
import gc
import operator
import sys
import types
from typing import Any

import numpy as np
from torch import Tensor, nn

from .stores import Store
from .weight import Weight

# Where a module keeps its recordings, and so its snapshot.
ATTRIBUTE = "_mulacc_replays"
_CONSTANTS = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)
# Each module has these containers, and no forward pass in which they are empty reads them.
_UNREAD = {name for name, x in vars(nn.Module()).items() if isinstance(x, dict | set)} | {ATTRIBUTE}
_UNREAD -= {"_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks"}


class _Contents:
    """Containers, and the objects in them. The garbage collector lists those in one call."""

    def __init__(self) -> None:
        self.containers: list[object] = []
        self._items: list[object] = []

    def add(self, container: object) -> None:
        """Note what one holds."""
        self.containers.append(container)
        self._items += gc.get_referents(container)

    def hold(self) -> bool:
        """Whether each holds the same objects still."""
        items = gc.get_referents(*self.containers)
        return len(items) == len(self._items) and all(map(operator.is_, items, self._items))


class _Versions:
    """Reads the number that CPython gives a dictionary at each change, up to version 3.12.

    That takes one cache miss, where comparing what it holds takes one for each item.
    """

    _WORD = ctypes.sizeof(ctypes.c_uint64)

    def __init__(self, dictionaries: list[Any]) -> None:
        self._kept = dictionaries
        places = (
            np.array([id(x) for x in dictionaries], np.intp) + object.__basicsize__ + self._WORD
        )
        self._indices = (places - places.min()) // self._WORD
        words = ctypes.c_uint64 * (int(self._indices.max()) + 1)
        self._memory = np.frombuffer(memoryview(words.from_address(int(places.min()))), np.uint64)

    def read(self) -> bytes:
        """Return them all."""
        return bytes(self._memory[self._indices])


_HAS_VERSIONS = sys.implementation.name == "cpython" and sys.version_info < (3, 13)


class Snapshot:
    """The identity of everything that is in a module's attributes, however deep.

    Attributes:
        reached: Each object that was found, by its `id`.
    """

    def __init__(self, root: nn.Module) -> None:
        """It keeps no reference to `root`, as that would make a cycle."""
        self.reached: dict[int, object] = {}
        self._stores: list[Store] = []
        self._exposed: list[Store] = []
        self._exposures = -1
        self._watched: set[int] = set()
        self._dictionaries, self._others = _Contents(), _Contents()
        self._versions: tuple[_Versions, bytes] | None = None
        self._attributes = {name: x for name, x in vars(root).items() if name != ATTRIBUTE}
        self._visit([type(root), *self._read(self._attributes)], root)
        self._weights_hold()

    @staticmethod
    def _read(attributes: dict[str, object]) -> list[object]:
        return [x for name, x in attributes.items() if name not in _UNREAD]

    def _visit(self, stack: list[Any], root: nn.Module) -> None:
        while stack:
            x = stack.pop()
            if (
                id(x) in self.reached
                or x is root
                or x is None
                or type(x) in (bool, int, float, str)
            ):
                continue
            self.reached[id(x)] = x
            if type(x) is Weight:
                self._stores.append(x.store)
            elif isinstance(x, type) and issubclass(x, nn.Module):
                self.watch(*gc.get_referents(vars(x)))
                stack += x.__bases__
            elif isinstance(x, nn.Module):
                self.watch(x, vars(x))
                stack += type(x), *self._read(vars(x))
            elif not isinstance(x, (Tensor, *_CONSTANTS)):
                # Asking for its dictionary keeps a later request from changing what it holds.
                stack.append(getattr(x, "__dict__", None))
                self.watch(x)
                stack += gc.get_referents(x)

    def watch(self, *containers: object) -> None:
        """Notice from now on when these hold other objects."""
        for container in containers:
            if id(container) not in self._watched:
                self._watched.add(id(container))
                (self._dictionaries if isinstance(container, dict) else self._others).add(container)
                self._versions = None

    def _dictionaries_hold(self) -> bool:
        if not _HAS_VERSIONS:
            return self._dictionaries.hold()
        versions, last = self._versions or (_Versions(self._dictionaries.containers), b"")
        if (now := versions.read()) != last:
            if not self._dictionaries.hold():  # A change may have been undone.
                return False
            self._versions = versions, now
        return True

    def _weights_hold(self) -> bool:
        """Only one that is exposed can be written to."""
        if self._exposures != (exposures := Store.exposures):
            self._exposed = [store for store in self._stores if store.is_exposed]
            self.reached.update({id(store.plain): store.plain for store in self._exposed})
            self._exposures = exposures
        return all(store.is_packable() for store in self._exposed)

    def holds(self, root: nn.Module) -> bool:
        """Whether nothing has changed."""
        attributes = vars(root)
        return (
            len(attributes) == len(self._attributes) + 1
            and all(attributes.get(name, self) is x for name, x in self._attributes.items())
            and self._dictionaries_hold()
            and self._others.hold()
            and self._weights_hold()
        )
