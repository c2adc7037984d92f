"""Fast matrix products with fused bias and activation, on NumPy arrays.

>>> import mulacc
>>> mulacc.matmul([[1, 2], [3, 4]], [1, 1], bias=-4, activation="relu")
array([0., 3.])

Every function may be called from many threads at once, and releases the GIL while it computes.
"""

from ._convert import cast, choose_scales, dequantize, quantize
from ._epilogue import Activation
from ._gemm import matmul, matmul_query
from ._packed import Packed, pack
from ._quantized import Quantized
from ._runtime import Choice, Context, Info, info, set_num_threads

__all__ = [
    "Activation",
    "Choice",
    "Context",
    "Info",
    "Packed",
    "Quantized",
    "cast",
    "choose_scales",
    "dequantize",
    "info",
    "matmul",
    "matmul_query",
    "pack",
    "quantize",
    "set_num_threads",
]
