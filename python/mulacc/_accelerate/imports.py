"""Acts once a host has been imported.

Importing a host earlier than the program does would change the program: it may set variables that
the host reads as it loads, or never need it. startup/sitecustomize.py loads this file by itself, so
it may import nothing of the package.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # Importing `typing` would delay the start of every process.
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# The packages that mulacc can stand under. Each has a module of its name in hosts/.
HOSTS = ("torch",)
# Its value is the id of the process that was asked for a report.
REPORT_VARIABLE = "MULACC_REPORT"


class _Loader:
    """Stands in for a module's own loader, until the module runs."""

    def __init__(self, loader: Any, then: Callable[[], None]) -> None:  # noqa: ANN401
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then()


class _Finder:
    """An entry of `sys.meta_path` that has the later entries find one module.

    It stays there, because a program may look for a module without importing it, and because
    taking it out would make another thread's import skip an entry.
    """

    def __init__(self, name: str, then: Callable[[], None]) -> None:
        self._name, self._then = name, then

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                # A folder that merely has the name gives a spec with no loader.
                if spec.loader:
                    spec.loader = _Loader(spec.loader, self._then)  # type: ignore[assignment]
                return spec
        return None


def after_import(name: str, then: Callable[[], None]) -> None:
    """Call `then` at the end of the import of a module that is not loaded yet."""
    sys.meta_path.insert(0, _Finder(name, then))
