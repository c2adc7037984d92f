"""A module for each package that mulacc can stand under, with a class `Host` like this one."""

import ctypes
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from ..report import Row


class Host(Protocol):
    """It is made once its package is imported. It then checks itself, and starts switched off."""

    # What cannot be served in this process, each with its cause.
    missed: list[str]

    def switch(self, enabled: bool) -> None:
        """Send the package's calls to mulacc, or back to its own code."""

    def start_counting(self) -> None:
        """Count and time the calls from now on, starting from zero."""

    def rows(self) -> Iterable[Row]:
        """Return what has been counted."""


def load_library(name: str) -> ctypes.CDLL:
    """Load a library of the package, after the libmulacc that it links."""
    package = Path(__file__).parents[2]
    if "MULACC_LIBRARY" not in os.environ and (package / name).exists():
        ctypes.CDLL(str(package / "libmulacc.so"))
        return ctypes.CDLL(str(package / name))
    from ..._ffi import library  # This knows about build folders.

    return ctypes.CDLL(library.companion(name))
