"""Puts mulacc under the packages that a program uses, which are called its hosts.

startup/sitecustomize.py loads this folder by itself, so it avoids the rest of the package.
"""

import atexit
import functools
import importlib
import os
import sys
import threading
import time
import warnings

from .hosts import Host
from .imports import HOSTS, REPORT_VARIABLE, after_import
from .processes import pass_on, unreached_workers
from .report import Row, table


class _Acceleration:
    """The state of this process."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.enabled: bool | None = None  # None until the program or its parent has chosen
        self.was_ever_enabled = False
        self.hosts: dict[str, Host | None] = {}  # None for one that could not be loaded
        self.awaited: set[str] = set()
        self.missed: list[str] = []
        self.counting_since: float | None = None
        os.register_at_fork(after_in_child=self._in_forked_child)

    def _loaded(self) -> list[Host]:
        return [host for host in self.hosts.values() if host]

    def choose(self, enabled: bool, report: bool) -> list[str]:
        """Switch every host, and return what turns out to be missed."""
        with self.lock:
            known = len(self.missed)
            if enabled and not self.was_ever_enabled and (late := unreached_workers()):
                self.missed.append(f"{' and '.join(late)}: accelerate() came too late for them")
            self.was_ever_enabled |= enabled
            self.enabled = enabled
            if report and self.counting_since is None:
                self._start_report()
            for name in HOSTS if enabled else ():
                if name in sys.modules:
                    self._load(name)
                elif name not in self.awaited:
                    self.awaited.add(name)
                    after_import(name, inherit)
            for host in self._loaded():
                host.switch(enabled)
            return self.missed[known:]

    def _load(self, name: str) -> None:
        if name in self.hosts:
            return
        self.hosts[name] = None
        try:
            host: Host = importlib.import_module(f".hosts.{name}", __name__).Host()
        except Exception as error:  # The program must go on as it would without mulacc.
            self.missed.append(f"{name}: {error}")
            return
        self.hosts[name] = host
        self.missed += host.missed
        if self.counting_since is not None:
            host.start_counting()

    def start_counting(self) -> None:
        """Count and time the calls from now on, starting from zero."""
        self.counting_since = time.perf_counter()
        for host in self._loaded():
            host.start_counting()

    def rows(self) -> list[Row]:
        """Return what has been counted."""
        return [row for host in self._loaded() for row in host.rows()]

    def _start_report(self) -> None:
        import multiprocessing.util

        self.start_counting()
        atexit.register(self._print_report)
        # A worker that `multiprocessing` forks ends without `atexit`, but runs its finalizers.
        finalize = functools.partial(multiprocessing.util.Finalize, None, exitpriority=0)
        multiprocessing.util.register_after_fork(self, lambda own: finalize(own._print_report))

    def _print_report(self) -> None:
        """Print it once. A worker that made no call, such as a loader of data, says nothing."""
        since, self.counting_since = self.counting_since, None
        was_asked = os.environ.get(REPORT_VARIABLE) == str(os.getpid())
        if since is not None and sys.stderr and (was_asked or self.rows()):
            sys.stderr.write(table(self.rows(), self.missed, time.perf_counter() - since))
            sys.stderr.flush()

    def _in_forked_child(self) -> None:
        self.lock = threading.RLock()
        if self.counting_since is not None:
            self.start_counting()


acceleration = _Acceleration()


def _warn(missed: list[str]) -> None:
    if missed:
        # The third frame is the wrapper that every public function has.
        warnings.warn(f"mulacc missed {'; '.join(missed)}", RuntimeWarning, stacklevel=4)


def inherit() -> None:
    """Serve a host that has just been imported, unless the program has turned acceleration off."""
    _warn(acceleration.choose(acceleration.enabled is not False, REPORT_VARIABLE in os.environ))


def accelerate(enabled: bool = True, *, report: bool = False) -> None:
    """Put mulacc under PyTorch's products, convolutions, attention and FFTs on the CPU.

    It may come before or after `import torch`, and does not import PyTorch itself. It also holds
    for the Python processes that this one starts later, through `PYTHONPATH`. Each operator is
    checked against PyTorch's own first. A call that mulacc would not speed up stays PyTorch's.

    Args:
        enabled: False turns acceleration off again.
        report: Print at exit which operators were served and which were left, with counts and
            times. Once asked for, the report stays on.

    Warns:
        RuntimeWarning: Something is missed, such as worker processes that are already running, or
            an operator that failed its check. The message says what, and why.
    """
    if not isinstance(enabled, bool):
        raise TypeError(f"enabled is {enabled!r}; it must be True or False")
    missed = acceleration.choose(enabled, report or REPORT_VARIABLE in os.environ)
    pass_on(enabled, report)
    _warn(missed)
