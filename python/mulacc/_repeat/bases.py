"""The arrays of one recorded call, of which a program knows only the layouts."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._arrays.inputs import Array, as_array
from .._arrays.layout import address
from .._recording.footprints import Footprint
from . import host

# A number or a short list becomes a small array, which the program keeps. A larger one, such as a
# layer's bias, has an owner and must go with it.
KEPT_BYTES = 1024


class UnrepeatableError(Exception):
    """The call does something that a program cannot."""


def require(condition: object) -> None:
    """Give up the program unless the condition holds."""
    if not condition:
        raise UnrepeatableError


def span(x: Array) -> tuple[int, int]:
    """Return the addresses of the lowest and the highest element."""
    lowest, end = Footprint(address(x), x.shape, x.strides, x.itemsize).bounds()
    return lowest, end - x.itemsize


def _operands_in(values: Iterable[Any]) -> Iterator[object]:
    """Yield the ndarrays and tensors of a call in the order of its key."""
    for value in values:
        kind = host.kinds.get(type(value))
        if type(value) is np.ndarray or kind is host.Kind.TENSOR:
            yield value
        elif kind is host.Kind.RECORD:
            yield from _operands_in(vars(value).values())
        elif kind is host.Kind.LIKENESS:
            yield from _operands_in(value._likeness)


class Bases:
    """A call's operands, and then the buffers that it allocates. A program numbers them from 1.

    Attributes:
        operands: The ndarrays and tensors that the call was given.
        arrays: An ndarray for each base.
        spans: The `span` of each.
        kept: What the program must keep alive.
    """

    def __init__(self, arguments: list[object], made: list[Array]) -> None:
        """Find the operands among the arguments."""
        self.operands = list(_operands_in(arguments))
        self.arrays = [*(as_array("an operand", x) for x in self.operands), *made]  # type: ignore[arg-type]
        require(all(x.size for x in self.arrays))
        self.spans = [span(x) for x in self.arrays]
        # The key has the addresses of the names of a record's attributes.
        records = (x for x in arguments if host.kinds.get(type(x)) is host.Kind.RECORD)
        self.kept: list[object] = [name for x in records for name in vars(x)]

    def holders(self, pointer: int) -> list[int]:
        """Return the index of each array whose span has this address."""
        return [
            i
            for i, (lowest, highest) in enumerate(self.spans)
            if lowest <= pointer < highest + self.arrays[i].itemsize
        ]

    def word_for(self, value: object) -> int:
        """Return the address of an object, which is valid for as long as the program."""
        self.kept.append(value)
        return id(value)

    def layout(self, x: Array) -> list[int]:
        """Return the words of a layout."""
        return [self.word_for(x.dtype), x.ndim, *x.shape, *x.strides]
