"""Fast matrix products, convolutions, Fourier transforms and network operators, on NumPy arrays.

>>> import mulacc
>>> mulacc.matmul([[1, 2], [3, 4]], [1, 1], bias=-4, activation="relu")
array([0., 3.])

Wherever an array is asked for, a PyTorch tensor or any other with DLPack will do.

Every function may be called from many threads at once, and releases the GIL while it computes.
"""

from . import (  # noqa: F401 - _threadpoolctl registers itself
    _dynamo,
    _keywords,
    _threadpoolctl,
    fft,
    nn,
    signal,
)
from ._binding import Bound, bind
from ._capture import capture
from ._conv import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from ._conv_gradients import (
    conv1d_input,
    conv1d_weight,
    conv2d_input,
    conv2d_weight,
    conv3d_input,
    conv3d_weight,
    conv_bias,
)
from ._conv_layers import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from ._convert import cast, choose_scales, dequantize, quantize
from ._device import DeviceInfo, Stream, devices
from ._device_array import DeviceArray
from ._epilogue import Activation
from ._gemm import matmul
from ._packed import Packed, pack
from ._quantized import Quantized
from ._query import query
from ._runtime import Choice, Context, Info, info, set_num_threads
from ._runtime import version as _version
from ._transfer import synchronize, to_device

__version__: str = _version()

__all__ = [
    "Activation",
    "Bound",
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
    "Quantized",
    "Stream",
    "bind",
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
    "fft",
    "info",
    "matmul",
    "nn",
    "pack",
    "quantize",
    "query",
    "set_num_threads",
    "signal",
    "synchronize",
    "to_device",
]

_keywords.explain_all()
_dynamo.hide_package()
