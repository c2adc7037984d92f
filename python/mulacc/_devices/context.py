"""Contexts, which say where and how operators run, and the settings of the default one."""

import ctypes
import functools
from typing import TypedDict

from .._base.arguments import integer
from .._ffi import abi, library
from .discovery import Device, find_gpu
from .streams import place


class Info(TypedDict):
    """What `info` returns.

    Attributes:
        version: The library's, as "major.minor.patch".
        isa: The instruction set in use, after any cap.
        features: What the CPU and the operating system offer.
        threads: How many a large call from this thread would use now.
        l2_bytes: The size of one core's second-level cache, as used for blocking.
    """

    version: str
    isa: str
    features: list[str]
    threads: int
    l2_bytes: int


class Context(library.Resource):
    """Limits for the calls that are given it as `context`. It is immutable and shareable."""

    def __init__(
        self,
        *,
        threads: int = 0,
        isa: str | None = None,
        disable: str | None = None,
        device: Device = "cpu",
    ) -> None:
        """Make a context.

        Args:
            threads: The most threads that a call uses, or 0 to follow `set_num_threads`.
            isa: The highest instruction set to use: "scalar", "avx2", "avx512" or "neon". It can
                only lower the cap that the environment variable MULACC_ISA sets.
            disable: Features not to use, named as in `info()` and separated by spaces or commas.
                On a GPU, "wgmma" leaves the kernels that any from sm_80 on can run.
            device: "cpu", "cuda", or such as "cuda:1". The operands must be there.

        Raises:
            ValueError: An argument has a bad value.
            RuntimeError: There is no such GPU, no driver, or no plug-in for it.
        """
        self._threads = _thread_count(threads)
        self._isa, self._disable, self._gpu = isa, disable, find_gpu(device)
        # Contexts that agree in this can share plans. The default one has ().
        self._kernels = (isa, disable, self._gpu) if isa or disable or self._gpu is not None else ()
        options = abi.ContextOptions(
            ctypes.sizeof(abi.ContextOptions),
            device_type=abi.DEVICE_CPU if self._gpu is None else self._gpu.backend.device_type,
            device_index=0 if self._gpu is None else self._gpu.number,
            threads=self._threads,
            isa=_c_string("isa", isa),
            disable=_c_string("disable", disable),
        )
        super().__init__(library.context_create, library.context_destroy, ctypes.byref(options))

    @property
    def device(self) -> str:
        """Where it runs operators: "cpu", or such as "cuda:0"."""
        return "cpu" if self._gpu is None else str(self._gpu)

    def __repr__(self) -> str:
        """Show the call that makes an equal context."""
        disable = "" if self._disable is None else f", disable={self._disable!r}"
        device = "" if self._gpu is None else f", device={self.device!r}"
        return f"mulacc.Context(threads={self._threads}, isa={self._isa!r}{disable}{device})"

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the settings, so that the receiver makes a context of its own."""
        return functools.partial(
            Context, threads=self._threads, isa=self._isa, disable=self._disable, device=self.device
        ), ()


def settings_of(context: Context | None) -> dict[str, object] | None:
    """Return the arguments that make an equal context on the same device."""
    if context is None:
        return None
    return {"threads": context._threads, "isa": context._isa, "disable": context._disable}


def _c_string(name: str, text: str | None) -> bytes | None:
    if not isinstance(text, str | None):
        raise TypeError(f"{name} is {text!r}; it must be a string or None")
    if text and "\0" in text:
        raise ValueError(f"{name} is {text!r}; it must not hold a null character")
    return None if text is None else text.encode()


def _thread_count(threads: int) -> int:
    # Checked here because ctypes would cut a large number to its low 32 bits.
    threads = integer("threads", threads)
    if not 0 <= threads <= abi.MAX_THREADS:
        raise ValueError(
            f"threads is {threads}; it must be 1 to {abi.MAX_THREADS}, or 0 for the default"
        )
    return threads


def set_num_threads(n: int) -> None:
    """Set the process's default thread count to `n`. Results never depend on it.

    0 restores the initial count: MULACC_NUM_THREADS, else OpenMP's count or the CPUs'. No call
    uses more threads than it has CPUs.

    Raises:
        ValueError: `n` is negative or over 1024.
    """
    library.check(library.set_num_threads(_thread_count(n)))


def info(*, context: Context | None = None) -> Info:
    """Return a dictionary that says what calls run on, by default or with `context`.

    Raises:
        ValueError: A MULACC_* environment variable has a bad value.
    """
    found = abi.Info(ctypes.sizeof(abi.Info))
    library.check(library.get_info(context_handle(context), ctypes.byref(found)))
    return Info(
        version=found.version.decode(),
        isa=found.isa.decode(),
        features=found.features.decode().split(),
        threads=found.threads,
        l2_bytes=found.l2_bytes,
    )


def version() -> str:
    """Return the library's, which unlike `info` needs no valid environment."""
    number = library.version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def context_handle(context: Context | None) -> ctypes.c_void_p | None:
    """Return the mulacc_context pointer, which is valid while `context` lives."""
    if context is None:
        return where.context if (where := place.get()) else None
    if not isinstance(context, Context):
        raise TypeError(f"context is a {type(context).__name__}; it must be a mulacc.Context")
    return context._handle
