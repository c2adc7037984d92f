"""Views other libraries' arrays on a GPU, through DLPack or `__cuda_array_interface__`."""

import ctypes
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base.dtypes import BFLOAT16
from .._ffi import abi, library
from .._interop import dlpack
from .._interop.dlpack import Layout, dense_strides
from .._recording import recorder
from .device_array import DeviceArray
from .host_streams import HOSTS, Host, cupy_queue, torch_queue
from .keep_alive import EVERY_STREAM, hold
from .memory import Memory
from .streams import DEFAULT, LEGACY_STREAM, Queue, as_queue

_NO_STREAM = -1  # DLPack's word for a consumer that orders its work by itself


class _Loan(Memory):
    """Memory whose lender would reuse it at once, as JAX does, even under a queued kernel."""

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            hold(self.gpu, EVERY_STREAM if self.readers else DEFAULT, self.owner, 0)


def borrow(name: str, value: Any, *, written: bool = False) -> DeviceArray:  # noqa: ANN401
    """Return a view of another library's array, ordered with that library's work."""
    if not hasattr(value, "__dlpack__"):
        return _through_interface(name, value)
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    given, value = value, dlpack.exportable(name, value, written=written)
    host: Host | None = None
    try:
        if torch and isinstance(value, torch.Tensor):
            if given.is_conj() or given.is_neg():
                recorder.refuse(f"resolving the lazy view {name}", has_query=True)
            # Its `__dlpack__` refuses a tensor that is not on the current device.
            gpu, host, capsule = value.get_device(), torch_queue, torch.to_dlpack(value)
        elif cupy and isinstance(value, cupy.ndarray):
            # Given a stream, it would order that with the current device's.
            gpu, host, capsule = value.device.id, cupy_queue, value.__dlpack__(stream=_NO_STREAM)
        else:
            gpu, capsule = value.__dlpack_device__()[1], value.__dlpack__(stream=LEGACY_STREAM)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be used through DLPack: {error}") from None
    if host is None:
        memory: Memory = _Loan(gpu, DEFAULT, capsule)
        memory.read_only = isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))
    else:  # These two reuse freed memory only in their stream's order, so it need not be held.
        memory = Memory(gpu, host(gpu) or DEFAULT, capsule)
        memory.hosts.add(host)
    return DeviceArray._over(memory, dlpack.read(name, capsule))


def _through_interface(name: str, value: Any) -> DeviceArray:  # noqa: ANN401
    interface = value.__cuda_array_interface__
    try:
        (pointer, read_only), stream = interface["data"], interface.get("stream")
        layout = _layout_of(operator.index(pointer), interface)
        queue = None if stream is None else as_queue(stream)
    except (KeyError, TypeError, ValueError) as error:
        raise TypeError(f"{name} has a bad __cuda_array_interface__: {error!r}") from None
    if interface.get("mask") is not None:
        raise TypeError(f"{name} has masked elements, which mulacc cannot skip")
    gpu = ctypes.c_int32()
    if 0 not in layout.shape:
        library.check(library.get_device_of(abi.DEVICE_CUDA, layout.pointer, ctypes.byref(gpu)))
    if gpu.value < 0:
        raise ValueError(f"{name} has a __cuda_array_interface__, but its data is on no GPU")
    array = DeviceArray._over(Memory(gpu.value, DEFAULT, value), layout)
    array._memory.at_end(None, array.nbytes)
    array._memory.read_only = bool(read_only)
    if queue is None:  # It may wrap an array of PyTorch's, whose interface names no stream.
        array._memory.hosts.update(HOSTS)
    elif queue.for_any_thread.handle:
        theirs = Queue(queue.handle, value)  # The protocol has it last as long as the array.
        array._memory.hosts.add(lambda _: theirs)
    return array


def _layout_of(pointer: int, interface: dict[str, Any]) -> Layout:
    shape, dtype = tuple(map(operator.index, interface["shape"])), np.dtype(interface["typestr"])
    if dtype == np.dtype("V2"):  # The protocol has no bfloat16, and this is PyTorch's name for it.
        dtype = BFLOAT16
    elif dtype.kind not in "biufc" or not dtype.isnative:
        raise TypeError(f"a GPU has no type {dtype}")
    given = interface.get("strides")
    if given is None:
        given = dense_strides(shape, dtype.itemsize)
    strides = tuple(map(operator.index, given))
    axes = zip(shape, strides, strict=True)
    if any(size < 0 or (size > 1 and step % dtype.itemsize) for size, step in axes):
        raise ValueError(f"the shape {shape} and strides {strides} do not fit {dtype}")
    return Layout(pointer, shape, strides, dtype)
