"""Moves arrays between the host and GPUs, and waits for GPUs."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays.inputs import as_array
from ._arrays.results import memory_order
from ._devices.device_array import DeviceArray
from ._devices.discovery import Device, find_gpu
from ._devices.foreign_arrays import borrow
from ._devices.keep_alive import capture_id, wait_for_all
from ._devices.registry import DEFAULT_GPU, backend_of
from ._format.quantized import Quantized
from ._recording import recorder


def to_device(
    x: ArrayLike | Quantized, device: Device = DEFAULT_GPU, *, stream: object = None
) -> Any:  # noqa: ANN401
    """Return `x` on a device: as a `DeviceArray`, or on "cpu" as a NumPy array.

    A copy keeps the order of the axes in memory. What is already there is not copied, so PyTorch's
    and CuPy's arrays give views. `x` is read before this returns, even if it is pinned.

    Args:
        x: An array, or a `Quantized`, which stays one. Python's numbers count as float64.
        device: "cpu", "cuda", or such as "cuda:1".
        stream: On which to copy to a GPU, and where operators on the copy run by default.

    Raises:
        TypeError: A GPU has no such dtype.
        RuntimeError: There is no such GPU.
    """
    if isinstance(x, Quantized):
        moved = copy.copy(x)
        moved._data = to_device(x._data, device, stream=stream)
        moved.scale, moved.zero_point = (
            part if part is None else to_device(part, device, stream=stream)
            for part in x._parts[1:]
        )
        return moved
    gpu = find_gpu(device)
    if backend := backend_of(x):
        there = x if isinstance(x, DeviceArray) else borrow(backend, "x", x)
        if there._memory.gpu == gpu:
            return there
        recorder.refuse("a copy between devices")
        x = there.numpy()
    host = as_array("x", x)
    if gpu is None:
        return host
    recorder.refuse("a copy between devices")
    order = memory_order(host)
    dense = DeviceArray([host.shape[i] for i in order], host.dtype, device, stream=stream)
    values, queue = np.ascontiguousarray(host.transpose(order), dense.dtype), dense._memory.queue
    if capture_id(gpu, queue):
        dense[...] = values.reshape(dense.shape)
    else:  # This runs now, even while another stream is being captured.
        dense._upload(values, queue.handle)
    return dense.transpose(np.argsort(order).tolist())


def synchronize(device: Device = DEFAULT_GPU) -> None:
    """Wait for all work on a GPU. If `device` is "cpu", this does nothing.

    Raises:
        ValueError: An operator has found a fault in its data, such as a scale that is not finite.
        IndexError: That fault is an index out of range.
        RuntimeError: There is no such GPU, or its driver reported an error.
    """
    if (gpu := find_gpu(device)) is not None:
        wait_for_all(gpu)
