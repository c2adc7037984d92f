"""Reaches other processes, through the environment that they inherit."""

import os
import sys
from typing import NoReturn

from .imports import REPORT_VARIABLE

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def pass_on(enabled: bool, report: bool) -> None:
    """Have the Python processes that start from now on be accelerated, or not."""
    given = os.environ.get("PYTHONPATH")
    others = [folder for folder in given.split(os.pathsep) if folder != _STARTUP] if given else []
    if folders := [_STARTUP, *others] if enabled else others:
        os.environ["PYTHONPATH"] = os.pathsep.join(folders)
    else:
        os.environ.pop("PYTHONPATH", None)
    if report:
        os.environ.setdefault(REPORT_VARIABLE, str(os.getpid()))


def unreached_workers() -> list[str]:
    """Describe the workers that `multiprocessing` has started without acceleration."""
    found: list[str] = []
    if _STARTUP in os.environ.get("PYTHONPATH", "").split(os.pathsep):
        return found
    if (process := sys.modules.get("multiprocessing.process")) and process.active_children():
        ids = sorted(child.pid for child in process.active_children())
        found.append(f"the running worker processes {', '.join(map(str, ids))}")
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    if getattr(server, "_forkserver_pid", None):
        found.append("the workers that the running fork server will start")
    return found


def _interpreter_options() -> list[str]:
    """Return what came before `-m mulacc` on the command line."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    # The module's name may be joined to its option, and that to others, as in -ummulacc.
    last = options.pop()
    flags = (last if last.startswith("-") else options.pop()).partition("m")[0]
    return options if flags == "-" else [*options, flags]


def run(arguments: list[str], report: bool) -> NoReturn:
    """Replace this process by an accelerated `python` with these arguments.

    In a fresh interpreter the program's `sys.argv`, `__main__`, tracebacks, signals and exit status
    are its own, and it is the first to import NumPy.
    """
    os.environ.pop(REPORT_VARIABLE, None)
    pass_on(True, report)
    os.execv(sys.executable, [sys.executable, *_interpreter_options(), *arguments])
