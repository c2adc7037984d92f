"""The formats that `optimize` is asked for, and which of them a matrix gets."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike

from ..._base.dtypes import FLOAT64, as_format, is_tf32
from ..._format.blocks import block_format_named, encode_blocks
from ..._format.quantized import as_group_size
from ..._gemm import Packed, pack, pack_blocks
from ..._transfer import to_device

_FLOATS = ("float32", "tf32", "bfloat16", "float16")
_INTEGERS = ("int8", "uint8", "int4", "uint4")
_FP8 = ("e4m3", "e5m2", "mxfp8")
_SHORT_BLOCK, _LONG_BLOCK = 32, 256
# What stands in for a format of long blocks where k has no whole number of them. None is coarser.
_WITH_SHORT_BLOCKS = {
    "q2_k": "iq4_nl",
    "q3_k": "iq4_nl",
    "iq4_xs": "iq4_nl",
    "q4_k": "q5_0",
    "q5_k": "q8_0",
    "q6_k": "q8_0",
}


class Precision(NamedTuple):
    """The options of `optimize` that change results, in the form in which they are pickled."""

    weights: str | None = None
    activations: str | None = None
    group_size: int | None = None
    table: Sequence[float] | None = None

    def for_embeddings(self) -> Precision:
        """Return the precision of a matrix that is also a table of embeddings: 8 bits or more."""
        name = self.weights
        is_wide = name is None or name in _FLOATS or "8" in name or name.startswith(_FP8)
        return self if is_wide else Precision("int8", self.activations, _SHORT_BLOCK)

    @property
    def operands(self) -> str | None:
        """What a product makes of its activations: `activations`, or "rows" for a scale a row."""
        is_whole = self.weights == self.activations == "int8" and self.group_size is None
        return "rows" if is_whole else self.activations

    def check_device(self, device: torch.device) -> None:
        """Refuse what only the CPU offers."""
        if device.type != "cpu" and self.activations == "int8":
            raise NotImplementedError(f'activations="int8" runs only on the CPU, not on {device}')
        if device.type != "cpu" and (self.weights or "").startswith(_FP8):
            raise NotImplementedError(
                f"weights={self.weights!r} runs only on the CPU, not on {device}"
            )

    def pack(self, w: torch.Tensor) -> Packed:
        """Pack a [k, n] matrix."""
        name, k = self.weights, len(w)
        if name is None or name in _FLOATS:
            return pack(w, name)
        if name in _INTEGERS:
            return pack(w, name, group_size=self.group_size, table=self.table)
        if k % _SHORT_BLOCK:
            return pack(w, "int8", group_size=_SHORT_BLOCK)
        if k % _LONG_BLOCK:
            name = _WITH_SHORT_BLOCKS.get(name, name)
        if w.device.type == "cpu":
            return pack(w, name)
        blocks = to_device(encode_blocks(w.cpu(), name), str(w.device))
        return pack_blocks(blocks, name, w.shape[::-1])


def _name_of(argument: str, value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, torch.dtype):
        value = str(value).removeprefix("torch.")
    try:
        name = block_format_named(value) or ("tf32" if is_tf32(value) else None)
        dtype = None if name else as_format(value).dtype
    except TypeError as error:
        raise ValueError(f"{argument} is {value!r}, but {error}") from None
    if dtype is not None and (dtype == FLOAT64 or dtype.name not in _FLOATS + _INTEGERS):
        raise ValueError(f'{argument} is {value!r}; it must be a format such as "bf16" or "int8"')
    return name if dtype is None else dtype.name


def precision_of(
    weights: DTypeLike | torch.dtype | None,
    activations: DTypeLike | torch.dtype | None,
    group_size: int | None,
    table: ArrayLike | None,
) -> Precision:
    """Check the options, so that no error waits for the model's first call."""
    stored, computed = _name_of("weights", weights), _name_of("activations", activations)
    if computed not in (None, "int8", "bfloat16"):
        raise ValueError(f'activations is {activations!r}; it must be None, "int8" or "bf16"')
    if computed == "bfloat16" and stored != "bfloat16":
        raise ValueError(f'activations="bf16" needs weights="bf16", but weights is {weights!r}')
    if computed == "int8" and (stored is None or stored in _FLOATS or stored.startswith(_FP8)):
        raise ValueError(
            f'activations="int8" needs integer weights such as "int8" or "q4_k", not {weights!r}'
        )
    if (group_size is not None or table is not None) and stored not in _INTEGERS:
        raise ValueError(
            f"group_size and table are for the weights {', '.join(_INTEGERS)}, not {weights!r}"
        )
    entries = None if table is None else np.asarray(table, np.float32).tolist()
    group_size = as_group_size(group_size) or None
    # Without groups, sums stay integers to the end, which makes a product a fifth faster.
    if group_size is None and stored in _INTEGERS and not stored == computed == "int8":
        group_size = 32 if stored.endswith("4") else 128
    precision = Precision(stored, computed, group_size, entries)
    precision.pack(torch.zeros(_LONG_BLOCK, 1, dtype=torch.float32, device="cpu"))
    return precision
