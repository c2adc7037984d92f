"""The back ends that the package knows. The C library has its own list, in device/registry.c."""

from .._interop.autograd import is_cpu_tensor
from . import cuda
from .backend import Backend

BACKENDS: dict[str, Backend] = {}
_BY_DLPACK_TYPE: dict[int, Backend] = {}

# This is meant by a device that is only a number, or that is left out.
DEFAULT_GPU = cuda.BACKEND.name

# `Stream` and `DeviceArray` inherit these, by which other libraries recognise them.
StreamProtocols = cuda.StreamProtocol
ArrayProtocols = cuda.ArrayProtocol


def register(backend: Backend) -> None:
    """Make a back end's name a valid device."""
    BACKENDS[backend.name] = backend
    _BY_DLPACK_TYPE.update(dict.fromkeys(backend.dlpack_types, backend))


def backend_of(value: object) -> Backend | None:
    """Return the back end whose memory holds an array of any library, or None for anything else."""
    if is_cpu_tensor(value):
        return None
    if (where := getattr(value, "__dlpack_device__", None)) is not None:
        return _BY_DLPACK_TYPE.get(where()[0])
    for backend in BACKENDS.values():
        if backend.has_interface(value):
            return backend
    return None


register(cuda.BACKEND)
