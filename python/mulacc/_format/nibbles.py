"""Turns words of 4-bit codes into the library's form, which is two to a byte, in order."""

import operator
from collections.abc import Sequence

import numpy as np

from .._arrays.inputs import Array
from .._base.arguments import integer


def as_pairs(words: Array, order: Sequence[int] | None, size: int | None) -> tuple[Array, int]:
    """Return contiguous bytes with the codes of the last axis, and how many those are."""
    if words.dtype.kind not in "iu":
        raise TypeError(f"words has dtype {words.dtype}; it must hold integers")
    per_word = 2 * words.itemsize
    room = words.shape[-1] * per_word
    count = room if size is None else integer("size", size)
    if count < 0 or not room - per_word < count <= room:
        raise ValueError(
            f"size is {count}, but {words.shape[-1]} words of {words.dtype} hold from "
            f"{max(room - per_word + 1, 0)} to {room} codes"
        )
    words = np.ascontiguousarray(words, words.dtype.newbyteorder("<")).view(f"<u{words.itemsize}")
    if order is not None:
        places = [operator.index(place) for place in order]
        if sorted(places) != list(range(per_word)):
            raise ValueError(f"order is {order}; it must hold each of 0 to {per_word - 1} once")
        shuffled, words = words, np.zeros_like(words)
        for nibble, place in enumerate(places):
            words |= (shuffled >> 4 * nibble & 15) << 4 * place
    return words.view(np.uint8)[..., : (count + 1) // 2], count
