"""Packs the FP8 weights of checkpoints."""

from __future__ import annotations

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from .._arrays.inputs import Array, as_array
from .._arrays.tensor import describe
from .._base.dtypes import BYTES, FLOATS, UINT8, as_format, supported_type
from .._devices.context import Context, context_handle
from .._devices.device_array import is_on_gpu
from .._ffi import library
from .._format.blocks import FP8_NAMES, c_name, fitting_fp8
from .._interop import dlpack
from .._interop.autograd import copies_weights
from .._recording import recorder
from .packed import Packed, pack

_EXPONENTS = (np.dtype(ml_dtypes.float8_e8m0fnu), UINT8)


@copies_weights
def pack_fp8(
    w: ArrayLike,
    scale: ArrayLike = 1.0,
    *,
    format: str | None = None,
    context: Context | None = None,
) -> Packed:
    """Pack an [n, k] matrix of FP8 weights and their scales, as a checkpoint stores them.

    The result has the shape [k, n], as `pack(w.T)` would, and holds exactly the float32 products of
    the weights and their scales. It serves only the CPU.

    Args:
        w: float8_e4m3fn or float8_e5m2, of ml_dtypes or PyTorch; or their bits, in an array of
            bytes. If k is no multiple of 32, the weights are kept as float32.
        scale: One for the matrix, a vector of one for each row, or a matrix of one for each block,
            such as 128 by 128. Its shape says how large the blocks are: each side is whole or a
            power of two, the width is at least 32, and the last blocks may be short. It holds
            floats, or MX's exponents as float8_e8m0fnu or uint8.
        format: What bytes stand for: "e4m3" or "e5m2".
        context: The instruction set to pack for. A context with a lower cap refuses the result.

    Raises:
        TypeError: `w` or `scale` is of another type.
        ValueError: The shapes do not fit each other, or `format` is missing or wrong.
        NotImplementedError: An argument is on a GPU.
    """
    recorder.refuse("packing")
    codes, scales = _on_host("w", w), _on_host("scale", scale)
    name = _name_of(codes, format)
    if codes.ndim != 2:
        raise ValueError(f"w has shape {codes.shape}; it must be an [n, k] matrix")
    n, k = codes.shape
    if scales.ndim > 2 or (scales.ndim == 1 and len(scales) not in (1, n)):
        raise ValueError(
            f"scale has shape {scales.shape}; it must be a number, a vector of {n}, or a matrix"
        )
    if scales.ndim < 2:
        scales = scales.reshape(scales.size, 1)
    if k % 32:  # No block format can hold a row.
        padded = np.pad(codes.view(UINT8), ((0, 0), (0, -k % 32)))
        values = pack_fp8(padded, scales, format=name, context=context).columns()
        return pack(values[:, :k].T, context=context)
    if scales.dtype in _EXPONENTS:
        name, scales, scale_type = f"mxfp8_{name}", scales.view(UINT8), UINT8
    else:
        scale_type = supported_type("scale", scales.dtype, FLOATS)
        # Blocks are narrower than 128 just if there are more of them than of that width.
        name = fitting_fp8(name, k, 32 if scales.shape[1] > k // 128 else 128)
    keep: list[object] = []
    arguments = (
        context_handle(context),
        describe("w", codes.view(UINT8), UINT8, (-2, -1), keep),
        describe("scale", scales, scale_type, (-2, -1), keep),
        c_name(name),
    )
    stored = as_format(UINT8)
    return Packed(
        library.pack_fp8, arguments, (k, n), stored, scaled=True, context=context, block_format=name
    )


def _on_host(name: str, value: ArrayLike) -> Array:
    if is_on_gpu(value):
        raise library.UnsupportedError(
            f"{name} is on a GPU, but only the CPU packs FP8; use a Quantized"
        )
    if dlpack.is_foreign(value):
        return dlpack.on_host(name, value, exponents=True)
    return np.asarray(float(value)) if type(value) is int else as_array(name, value)


def _name_of(codes: Array, format: str | None) -> str:
    own = FP8_NAMES.get(codes.dtype)
    if own is None and codes.dtype not in BYTES:
        raise TypeError(
            f"w has dtype {codes.dtype}; it must be float8_e4m3fn, float8_e5m2 or bytes"
        )
    choices = [own] if own else list(FP8_NAMES.values())
    name = own if format is None else format
    if name is None or name not in choices:
        listed = " or ".join(f'"{choice}"' for choice in choices)
        raise ValueError(f"format is {format!r}; for a w of {codes.dtype} it must be {listed}")
    return name
