"""Where and how operators run: contexts, thread counts and per-call options."""

import ctypes
import operator
from typing import TypedDict, cast

import numpy as np

from . import _abi, _dlpack, _library
from ._arrays import Output, as_output
from ._device import Device, gpu_index, place
from ._device_array import DeviceArray
from ._tensor import address, stream_options
from ._types import BFLOAT16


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


class Choice(TypedDict):
    """What `query` returns: what an operator would do with given arguments.

    Attributes:
        kernel: Such as "avx512_f32"; for people to read, and may change.
        method: Such as "tiled"; likewise.
        threads: How many the call would use.
        workspace_bytes: The least size of a `workspace` for that many threads; may be 0.
    """

    kernel: str
    method: str
    threads: int
    workspace_bytes: int


class Context(_library.Resource):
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
            RuntimeError: There is no such GPU, no driver, or no CUDA plug-in.
        """
        self._threads = _thread_count(threads)
        self._isa, self._disable, self._gpu = isa, disable, gpu_index(device)
        # Contexts that agree in this can share plans. The default one has ().
        self._kernels = (isa, disable, self._gpu) if isa or disable or self._gpu is not None else ()
        options = _abi.ContextOptions(
            ctypes.sizeof(_abi.ContextOptions),
            device_type=_abi.DEVICE_CPU if self._gpu is None else _abi.DEVICE_CUDA,
            device_index=self._gpu or 0,
            threads=self._threads,
            isa=_c_string("isa", isa),
            disable=_c_string("disable", disable),
        )
        super().__init__(_library.context_create, _library.context_destroy, ctypes.byref(options))

    @property
    def device(self) -> str:
        """Where it runs operators: "cpu", or such as "cuda:0"."""
        return "cpu" if self._gpu is None else f"cuda:{self._gpu}"

    def __repr__(self) -> str:
        """Show the call that makes an equal context."""
        disable = "" if self._disable is None else f", disable={self._disable!r}"
        device = "" if self._gpu is None else f", device={self.device!r}"
        return f"mulacc.Context(threads={self._threads}, isa={self._isa!r}{disable}{device})"

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the settings, so that the receiver makes a context of its own."""
        return _new_context, (self._threads, self._isa, self._disable, self.device)


def _new_context(threads: int, isa: str | None, disable: str | None, device: str) -> Context:
    return Context(threads=threads, isa=isa, disable=disable, device=device)


def _c_string(name: str, text: str | None) -> bytes | None:
    if not isinstance(text, str | None):
        raise TypeError(f"{name} is {text!r}; it must be a string or None")
    if text and "\0" in text:
        raise ValueError(f"{name} is {text!r}; it must not hold a null character")
    return None if text is None else text.encode()


def _thread_count(threads: int) -> int:
    # Checked here because ctypes would cut a large number to its low 32 bits.
    threads = operator.index(threads)
    if not 0 <= threads <= _abi.MAX_THREADS:
        raise ValueError(
            f"threads is {threads}; it must be 1 to {_abi.MAX_THREADS}, or 0 for the default"
        )
    return threads


def set_num_threads(n: int) -> None:
    """Set the process's default thread count to `n`. Results never depend on it.

    0 restores the initial count: MULACC_NUM_THREADS, else OpenMP's count or the CPUs'. No call
    uses more threads than it has CPUs.

    Raises:
        ValueError: `n` is negative or over 1024.
    """
    _library.check(_library.set_num_threads(_thread_count(n)))


def info(*, context: Context | None = None) -> Info:
    """Return a dictionary that says what calls run on, by default or with `context`.

    Raises:
        ValueError: A MULACC_* environment variable has a bad value.
    """
    found = _abi.Info(ctypes.sizeof(_abi.Info))
    _library.check(_library.get_info(context_handle(context), ctypes.byref(found)))
    return Info(
        version=found.version.decode(),
        isa=found.isa.decode(),
        features=found.features.decode().split(),
        threads=found.threads,
        l2_bytes=found.l2_bytes,
    )


def version() -> str:
    """Return the library's, which unlike `info` needs no valid environment."""
    number = _library.version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def context_handle(context: Context | None) -> ctypes.c_void_p | None:
    """Return the mulacc_context pointer, which is valid while `context` lives."""
    if context is None:
        return where.context if (where := place.get()) else None
    if not isinstance(context, Context):
        raise TypeError(f"context is a {type(context).__name__}; it must be a mulacc.Context")
    return context._handle


Workspace = Output | bytearray | memoryview


def call_options(flags: int, workspace: Workspace | None, keep: list[object]) -> bytes | None:
    """Return a mulacc_options, which is valid while `keep` lives, or None for the defaults."""
    if (where := place.get()) is not None:
        keep += where, workspace
        if workspace is None:
            return stream_options(where, flags, 0, 0)
        if not isinstance(workspace, DeviceArray) or not workspace._is_row_major:
            raise TypeError(f"workspace must be a contiguous array on cuda:{where.gpu}")
        return stream_options(where, flags, workspace.pointer, workspace.nbytes)
    if workspace is None:
        return stream_options(None, flags, 0, 0) if flags else None
    if _dlpack.is_foreign(workspace):
        workspace = as_output(workspace, None, "workspace")
    try:
        if not isinstance(workspace, np.ndarray):
            workspace = memoryview(cast(bytes, workspace))
        elif workspace.dtype == BFLOAT16:  # which lends no buffer
            workspace = workspace.view(np.uint16)
        buffer = workspace.data if isinstance(workspace, np.ndarray) else workspace
        if "O" in buffer.format:
            raise TypeError("it holds Python objects")
        memory = np.frombuffer(buffer.cast("B") if buffer.nbytes else bytearray(), np.uint8)
    except TypeError as error:
        raise TypeError(f"workspace must be a contiguous buffer of numbers: {error}") from None
    if not memory.flags.writeable:
        raise ValueError("workspace is read-only")
    keep.append(memory)  # This also stops another thread from resizing a bytearray.
    return stream_options(None, flags, address(memory), memory.size)
