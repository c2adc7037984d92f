"""What convolutions and pooling share: sizes for each axis, and the memory order of results."""

from collections.abc import Sequence

import torch
from torch import Tensor

Sizes = int | Sequence[int]
Padding = int | Sequence[int | Sequence[int]]


def per_axis(value: Sizes, rank: int) -> list[int]:
    """Return an entry for each axis. Other lengths are left for the operator to refuse."""
    entries = list(value) if isinstance(value, Sequence) else [value]
    return entries * rank if len(entries) == 1 else entries


def flat_padding(padding: Padding, rank: int) -> list[int]:
    """Return the padding before the first axis, after it, before the second, and so on."""
    entries = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(entries) == 1:
        entries = entries * rank
    elif rank == 1:
        return [size for entry in entries for size in per_axis(entry, 1)]
    return [size for entry in entries for size in per_axis(entry, 2)]


def pairs(padding: Sequence[int]) -> list[Sequence[int]]:
    """Return a `flat_padding` as mulacc's functions take it."""
    return [padding[first : first + 2] for first in range(0, len(padding), 2)]


def new_image(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Return an empty [batch, channels, ...] that has its channels last if `like` has."""
    order = list(range(len(shape)))
    if like.stride(1) == 1 and like.shape[1] > 1 and not like.is_contiguous():
        order.append(order.pop(1))
    return torch.empty_permuted(shape, order, dtype=dtype, device=like.device)
