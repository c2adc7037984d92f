"""Builds the mulacc_options of a call: its flags, its stream and its workspace."""

import ctypes
from typing import Literal, cast

import numpy as np

from .._base.dtypes import BFLOAT16
from .._devices.device_array import DeviceArray
from .._devices.streams import Place, StreamOptions, place
from .._ffi import abi
from .._interop import dlpack
from .inputs import Output, as_output
from .layout import address

Workspace = Output | bytearray | memoryview
Tf32 = bool | Literal["split"]


def flags_of(
    reproducible: bool,
    tf32: Tf32,
    quantize_a: bool = False,
    conjugate_a: bool = False,
    conjugate_b: bool = False,
    strassen: bool = False,
) -> int:
    """Return mulacc_options.flags."""
    if isinstance(tf32, str) and tf32 != "split":
        raise ValueError(f"tf32 is {tf32!r}; it must be False, True or 'split'")
    return (
        (abi.REPRODUCIBLE if reproducible else 0)
        | (0 if not tf32 else abi.SPLIT_TF32 if tf32 == "split" else abi.ROUND_TO_TF32)
        | (abi.QUANTIZE_A if quantize_a else 0)
        | (abi.CONJUGATE_A if conjugate_a else 0)
        | (abi.CONJUGATE_B if conjugate_b else 0)
        | (abi.STRASSEN if strassen else 0)
    )


_pack_options = abi.packer(abi.Options)
_OPTIONS_SIZE = ctypes.sizeof(abi.Options)


def stream_options(where: Place | None, flags: int, workspace: int, size: int) -> bytes:
    """Return a mulacc_options with these members, and with the call's stream if it is on a GPU."""
    if where is None:
        return _pack_options(_OPTIONS_SIZE, flags, 0, workspace, size)
    return StreamOptions(_pack_options(_OPTIONS_SIZE, flags, where.queue.handle, workspace, size))


def call_options(flags: int, workspace: Workspace | None, keep: list[object]) -> bytes | None:
    """Return a mulacc_options, which is valid while `keep` lives, or None for the defaults."""
    if (where := place.get()) is not None:
        keep += where, workspace
        if workspace is None:
            return stream_options(where, flags, 0, 0)
        if not isinstance(workspace, DeviceArray) or not workspace._is_row_major:
            raise TypeError(f"workspace must be a contiguous array on {where.gpu}")
        return stream_options(where, flags, workspace.pointer, workspace.nbytes)
    if workspace is None:
        return stream_options(None, flags, 0, 0) if flags else None
    if dlpack.is_foreign(workspace) or isinstance(workspace, np.ma.MaskedArray):
        workspace = as_output(workspace, None, "workspace")
    try:
        if not isinstance(workspace, np.ndarray):
            workspace = memoryview(cast(bytes, workspace))
        elif workspace.dtype == BFLOAT16:  # NumPy exports no buffer of this type.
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
