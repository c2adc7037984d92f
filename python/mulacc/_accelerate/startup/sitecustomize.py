"""Turns acceleration on in each Python process that has this folder on its PYTHONPATH.

It waits until the program has imported a host. Even then it leaves out the rest of mulacc, whose
import would cost each worker up to half a second.
"""

from __future__ import annotations

import atexit
import importlib.util
import os
import sys
import warnings
from types import ModuleType

_FOLDER = os.path.dirname(__file__)
_PACKAGE = "mulacc._accelerate"
_has_started = False


def _load(name: str, file: str) -> ModuleType:
    """Load a module of mulacc._accelerate, without the packages above it."""
    path = os.path.join(os.path.dirname(_FOLDER), file)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _start() -> None:
    global _has_started
    _has_started = True
    try:
        package = sys.modules.get(_PACKAGE) or _load(_PACKAGE, "__init__.py")
    except Exception as error:  # This may be an older Python than the one that started it.
        message = f"mulacc missed {sys.executable}, which cannot load it: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    else:
        package.inherit()


def _explain_silence(hosts: tuple[str, ...]) -> None:
    if not _has_started:
        print(f"mulacc: this process never imported {' or '.join(hosts)}", file=sys.stderr)


def _watch_imports() -> None:
    imports = _load(f"{_PACKAGE}.imports", "imports.py")
    for host in imports.HOSTS:
        imports.after_import(host, _start)
    if os.environ.get(imports.REPORT_VARIABLE) == str(os.getpid()):
        atexit.register(_explain_silence, imports.HOSTS)


def _give_way() -> None:
    """Leave `sys.path`, and run the module of this name that Python would have found instead."""
    sys.path[:] = [folder for folder in sys.path if folder != _FOLDER]
    own = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, own)


_watch_imports()
_give_way()
