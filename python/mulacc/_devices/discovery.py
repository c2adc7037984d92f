"""Lists the devices, and reads the names that users give them."""

import ctypes
import functools
import re
from typing import NamedTuple, TypedDict

from .._base.arguments import code_of
from .._ffi import abi, library
from .backend import Backend
from .registry import BACKENDS, DEFAULT_GPU

Device = str | int


class Gpu(NamedTuple):
    """One of a back end's devices."""

    backend: Backend
    number: int

    def __str__(self) -> str:
        """Return the name by which users know it."""
        return f"{self.backend.name}:{self.number}"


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


def devices(*, device_type: str = DEFAULT_GPU) -> list[DeviceInfo]:
    """List the GPUs of a `device_type` such as "cuda", or with "cpu" the CPU.

    If there is no GPU the list is empty, and `Context(device="cuda")` raises the reason.

    Raises:
        ValueError: `device_type` is another word.
    """
    kinds = {name: backend.device_type for name, backend in BACKENDS.items()}
    kind = code_of("device_type", device_type, kinds | {"cpu": abi.DEVICE_CPU})
    count = ctypes.c_int32()
    status = library.get_device_count(kind, ctypes.byref(count))
    if status not in (abi.ERROR_NO_BACKEND, abi.ERROR_NO_DRIVER, abi.ERROR_NO_DEVICE):
        library.check(status)
    return [_describe(device_type, kind, index) for index in range(count.value)]


def _describe(name: str, kind: int, index: int) -> DeviceInfo:
    found = abi.DeviceInfo(ctypes.sizeof(abi.DeviceInfo))
    library.check(library.get_device_info(kind, index, ctypes.byref(found)))
    return DeviceInfo(
        device="cpu" if kind == abi.DEVICE_CPU else f"{name}:{index}",
        name=found.name.decode(),
        capability=(found.major, found.minor),
        processors=found.processors,
        memory_bytes=found.memory_bytes,
    )


def find_gpu(device: Device) -> Gpu | None:
    """Return a name's GPU, or None for the CPU. PyTorch's devices print as such names."""
    text = f"{DEFAULT_GPU}:{device}" if isinstance(device, int) else str(device).strip().lower()
    if text == "cpu":
        return None
    match = re.fullmatch(r"([a-z]+)(?::([0-9]{1,9}))?", text)
    if not match or match[1] not in BACKENDS:
        names = ", ".join(map(repr, ["cpu", *BACKENDS]))
        raise ValueError(f"device is {device!r}; it must be {names} or such as '{DEFAULT_GPU}:1'")
    return Gpu(BACKENDS[match[1]], int(match[2] or 0))


def some_gpu(device: Device) -> Gpu:
    """Return what `find_gpu` does, but refuse the CPU."""
    if (gpu := find_gpu(device)) is None:
        raise ValueError(f"device is {device!r}; it must be a GPU")
    return gpu


@functools.cache
def default_handle(gpu: Gpu) -> ctypes.c_void_p:
    """Return a mulacc_context on that GPU, which is never destroyed."""
    size = ctypes.sizeof(abi.ContextOptions)
    options = abi.ContextOptions(size, gpu.backend.device_type, gpu.number)
    handle = ctypes.c_void_p()
    library.check(library.context_create(ctypes.byref(options), ctypes.byref(handle)))
    return handle
