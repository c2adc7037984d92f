"""Lists the devices, and reads the names that users give them."""

import ctypes
import functools
import re
from typing import Literal, TypedDict

from .._base.arguments import code_of
from .._ffi import abi, library

Device = str | int


class DeviceInfo(TypedDict):
    """What `devices` says of one.

    Attributes:
        device: Such as "cuda:0".
        name: The model.
        capability: (major, minor); zeros for the CPU.
        processors: How many multiprocessors or CPUs it has.
        memory_bytes: Its whole memory.
    """

    device: str
    name: str
    capability: tuple[int, int]
    processors: int
    memory_bytes: int


def devices(*, device_type: Literal["cuda", "cpu"] = "cuda") -> list[DeviceInfo]:
    """List the GPUs, or with that `device_type` the CPU.

    If there is no GPU the list is empty, and `Context(device="cuda")` raises the reason.

    Raises:
        ValueError: `device_type` is another word.
    """
    kind = code_of("device_type", device_type, {"cuda": abi.DEVICE_CUDA, "cpu": abi.DEVICE_CPU})
    count = ctypes.c_int32()
    status = library.get_device_count(kind, ctypes.byref(count))
    if status not in (abi.ERROR_NO_BACKEND, abi.ERROR_NO_DRIVER, abi.ERROR_NO_DEVICE):
        library.check(status)
    return [_describe(kind, index) for index in range(count.value)]


def _describe(kind: int, index: int) -> DeviceInfo:
    found = abi.DeviceInfo(ctypes.sizeof(abi.DeviceInfo))
    library.check(library.get_device_info(kind, index, ctypes.byref(found)))
    return DeviceInfo(
        device="cpu" if kind == abi.DEVICE_CPU else f"cuda:{index}",
        name=found.name.decode(),
        capability=(found.major, found.minor),
        processors=found.processors,
        memory_bytes=found.memory_bytes,
    )


def gpu_index(device: Device) -> int | None:
    """Return which GPU a name stands for, or None for the CPU. PyTorch's devices print as names."""
    text = f"cuda:{device}" if isinstance(device, int) else str(device).strip().lower()
    if not (match := re.fullmatch(r"cpu|cuda(?::([0-9]{1,9}))?", text)):
        raise ValueError(f"device is {device!r}; it must be 'cpu', 'cuda' or such as 'cuda:1'")
    return None if text == "cpu" else int(match[1] or 0)


def some_gpu(device: Device) -> int:
    """Return `gpu_index`, which may not be the CPU."""
    if (index := gpu_index(device)) is None:
        raise ValueError(f"device is {device!r}; it must be a GPU")
    return index


@functools.cache
def default_handle(gpu: int) -> ctypes.c_void_p:
    """Return a mulacc_context on that GPU, which is never destroyed."""
    options = abi.ContextOptions(ctypes.sizeof(abi.ContextOptions), abi.DEVICE_CUDA, gpu)
    handle = ctypes.c_void_p()
    library.check(library.context_create(ctypes.byref(options), ctypes.byref(handle)))
    return handle
