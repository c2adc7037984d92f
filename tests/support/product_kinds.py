"""The types of A, B and the output, and the options, that lead to each kernel of a product."""

import numpy as np

from backend import BF16, F16, F32, F64

S8, U8, S32 = map(np.dtype, (np.int8, np.uint8, np.int32))
KINDS = {
    "bf16": (BF16, BF16, BF16, {}),
    "f16": (F16, F16, F16, {}),
    "bf16_to_f32": (BF16, BF16, F32, {}),
    "tf32": (F32, F32, F32, {"tf32": True}),
    "split_tf32": (F32, F32, F32, {"tf32": "split"}),
    "f32": (F32, F32, F32, {}),
    "f64": (F64, F64, F64, {}),
    "mixed": (F16, BF16, F32, {}),
    "s8": (S8, S8, S32, {}),
    "u8_s8": (U8, S8, S32, {}),
    "weights": (BF16, S8, F32, {}),
    "reproducible": (BF16, F32, F32, {"reproducible": True}),
}


def stale(dtype, *shape):
    return np.full(shape, 99 if dtype.kind in "iu" else np.nan, dtype)
