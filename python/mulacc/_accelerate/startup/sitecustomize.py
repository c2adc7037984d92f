"""Turns acceleration on in each Python process that has this folder on its PYTHONPATH.

It loads nothing of mulacc, and so no NumPy, until the program has imported a host.
"""

from __future__ import annotations

import atexit
import importlib.util
import os
import sys
import warnings

_FOLDER = os.path.dirname(__file__)
_has_started = False


def _start() -> None:
    global _has_started
    _has_started = True
    try:
        from mulacc._accelerate import inherit
    except Exception as error:  # This may be another environment's Python.
        message = f"mulacc does not accelerate {sys.executable}, which cannot load it: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    else:
        inherit()


def _explain_silence(hosts: tuple[str, ...]) -> None:
    if not _has_started:
        print(f"mulacc: this process never imported {' or '.join(hosts)}", file=sys.stderr)


def _watch_imports() -> None:
    path = os.path.join(os.path.dirname(_FOLDER), "imports.py")
    spec = importlib.util.spec_from_file_location("mulacc._accelerate.imports", path)
    assert spec
    assert spec.loader
    imports = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(imports)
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
