"""Moves arrays between the host and GPUs."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _binding
from ._arrays import as_array
from ._device import Device, gpu_index
from ._device_array import DeviceArray, borrow, is_on_gpu
from ._quantized import Quantized
from ._results import memory_order


def to_device(x: ArrayLike | Quantized, device: Device = "cuda", *, stream: object = None) -> Any:  # noqa: ANN401
    """Return `x` on a device: as a `DeviceArray`, or on "cpu" as a NumPy array.

    A copy keeps the order of the axes in memory. What is already there is not copied, so PyTorch's
    and CuPy's arrays give views.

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
    gpu = gpu_index(device)
    if is_on_gpu(x):
        there = x if isinstance(x, DeviceArray) else borrow("x", x)
        if there._memory.gpu == gpu:
            return there
        _binding.refuse("a copy between devices")
        x = there.numpy()
    host = as_array("x", x)
    if gpu is None:
        return host
    _binding.refuse("a copy between devices")
    order = memory_order(host)
    dense = DeviceArray([host.shape[i] for i in order], host.dtype, gpu, stream=stream)
    result = dense.transpose(np.argsort(order).tolist())
    result[...] = host
    return result
