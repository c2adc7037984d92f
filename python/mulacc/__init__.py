"""Fast matrix products, convolutions, Fourier transforms and network operators, on NumPy arrays.

>>> import mulacc
>>> mulacc.matmul([[1, 2], [3, 4]], [1, 1], bias=-4, activation="relu")
array([0., 3.])

Wherever an array is asked for, a PyTorch tensor or any other with DLPack will do.

Every function may be called from many threads at once, and all but the briefest release the GIL.
"""

import importlib as _importlib
from types import ModuleType as _ModuleType

from . import _pickles, fft, nn, signal
from ._accelerate import accelerate
from ._base.signature_errors import explain_all as _explain_all
from ._bind.bound import Bound, bind
from ._bind.capture import capture
from ._bind.rows import BoundRows, bind_rows
from ._conv import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from ._conv.gradients import (
    conv1d_input,
    conv1d_weight,
    conv2d_input,
    conv2d_weight,
    conv3d_input,
    conv3d_weight,
    conv_bias,
)
from ._conv.layers import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from ._devices.context import Context, Info, info, set_num_threads
from ._devices.context import version as _version
from ._devices.device_array import DeviceArray
from ._devices.discovery import DeviceInfo, devices
from ._devices.streams import Stream
from ._epilogue.terms import Activation
from ._format.blocks import encode_blocks
from ._format.convert import cast, choose_scales, dequantize, quantize
from ._format.quantized import Quantized
from ._gemm import Packed, PackedStack, grouped_matmul, matmul, pack, pack_blocks, pack_fp8
from ._interop import dynamo as _dynamo
from ._interop import threadpoolctl as _threadpoolctl  # noqa: F401 - importing it registers it
from ._recording.query import Choice, query
from ._repeat.operators import repeat_all as _repeat_all
from ._transfer import synchronize, to_device

__version__: str = _version()

__all__ = [
    "Activation",
    "Bound",
    "BoundRows",
    "Choice",
    "Context",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "DeviceArray",
    "DeviceInfo",
    "Info",
    "Packed",
    "PackedStack",
    "Quantized",
    "Stream",
    "accelerate",
    "bind",
    "bind_rows",
    "capture",
    "cast",
    "choose_scales",
    "conv1d",
    "conv1d_input",
    "conv1d_weight",
    "conv2d",
    "conv2d_input",
    "conv2d_weight",
    "conv3d",
    "conv3d_input",
    "conv3d_weight",
    "conv_bias",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "dequantize",
    "devices",
    "encode_blocks",
    "fft",
    "grouped_matmul",
    "info",
    "matmul",
    "nn",
    "pack",
    "pack_blocks",
    "pack_fp8",
    "quantize",
    "query",
    "set_num_threads",
    "signal",
    "synchronize",
    "to_device",
]


def __getattr__(name: str) -> _ModuleType:
    """Import `mulacc.torch` at its first use, so that the package needs no PyTorch until then."""
    if name == "torch":
        return _importlib.import_module(".torch", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_explain_all()
_repeat_all(
    Quantized,
    Packed,
    Context,
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
)
_pickles.register_names()
_dynamo.hide_package()
