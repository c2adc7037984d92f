"""Writes the words that say what a program allocates and returns; result.h has their format."""

import enum

import numpy as np

from .._arrays.inputs import Array
from .._arrays.layout import address
from .._arrays.results import padded_bytes
from .._recording.footprints import Results, footprints_in
from . import host
from .bases import KEPT_BYTES, Bases, UnrepeatableError, require, span

_ON_STACK, _STACK_BYTES, _WRITABLE = -1, 16, 0x400
_Form = enum.IntEnum("_Form", "NOTHING WHOLE SCALAR VIEW COPY TUPLE NEW_RECORD", start=0)


class ResultWriter:
    """Writes one program's result, and then its buffers, whose forms depend on that."""

    def __init__(self, bases: Bases, written: Results) -> None:
        """Take the call's arrays, and all that its steps write."""
        self._bases, self._written = bases, written
        self._forms: dict[int, _Form] = {}  # This has the buffers that are returned whole.
        self._viewed: set[int] = set()

    def result(self, recorded: object, real: object) -> list[int]:
        """Return the words for what a recording has returned, where a call gave `real`."""
        if recorded is None:
            return [_Form.NOTHING]
        for i, given in enumerate(self._bases.operands):
            if recorded is given:
                return [_Form.WHOLE, 1 + i]
        if type(recorded) is tuple and type(real) is tuple:
            items = (self.result(*pair) for pair in zip(recorded, real, strict=True))
            return [_Form.TUPLE, len(real), *(word for item in items for word in item)]
        if host.kinds.get(type(recorded)) is host.Kind.RECORD:
            return self._record(recorded)
        if type(recorded) is not np.ndarray or not recorded.size:
            raise UnrepeatableError
        return self._array(recorded, isinstance(real, np.generic))

    def buffers(self) -> list[int]:
        """Return the words for the arrays that the call allocates."""
        words = []
        for i in range(len(self._bases.operands), len(self._bases.arrays)):
            x, form = self._bases.arrays[i], self._forms.get(i)
            if form is not _Form.WHOLE and i not in self._viewed and x.nbytes <= _STACK_BYTES:
                words.append(_ON_STACK)
            else:
                words += [padded_bytes(x.nbytes), *self._bases.layout(x)]
        return words

    def _array(self, x: Array, is_scalar: bool) -> list[int]:
        bases = self._bases
        holders = bases.holders(address(x))
        require(len(holders) == 1)
        i, whole = holders[0], bases.arrays[holders[0]]
        is_new = i >= len(bases.operands)
        is_whole = (x.size, x.dtype, address(x)) == (whole.size, whole.dtype, address(whole))
        # A result may be a transposed view of a buffer, which is then allocated in that form.
        if is_new and is_whole and span(x) == bases.spans[i] and i not in self._forms:
            bases.arrays[i] = x
            self._forms[i] = _Form.SCALAR if is_scalar else _Form.WHOLE
            return [self._forms[i], 1 + i, *([bases.word_for(x.dtype)] if is_scalar else [])]
        require(not is_scalar and (is_new or bases.operands[i] is whole))
        self._viewed.add(i)
        offset = address(x) - address(whole)
        return [_Form.VIEW, 1 + i, offset, _WRITABLE * x.flags.writeable, *bases.layout(x)]

    def _record(self, record: object) -> list[int]:
        bases, fixed, words, count = self._bases, dict(vars(record)), [], 0
        for name, value in vars(record).items():
            if type(value) is not np.ndarray:
                require(not any(footprints_in(value)) and not isinstance(value, list))
                continue
            fixed[name], count = None, count + 1
            words.append(bases.word_for(name))
            if bases.holders(address(value)):
                words += self.result(value, value)
            else:  # It was made from numbers, and each call's result needs its own.
                require(value.nbytes <= KEPT_BYTES and not self._written.are_in(value))
                words += [_Form.COPY, bases.word_for(value.copy("K"))]
        return [_Form.NEW_RECORD, id(type(record)), bases.word_for(fixed), count, *words]
