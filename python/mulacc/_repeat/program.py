"""Turns the recording of one call into a program for other arrays; program.h has its format."""

import array
import ctypes
import functools
import math
import weakref
from typing import Any

import numpy as np

from .._arrays.inputs import Array
from .._arrays.layout import address
from .._ffi import abi, library
from .._recording.footprints import contents
from .._recording.recorder import Recording
from . import host
from .bases import KEPT_BYTES, Bases, require
from .results import ResultWriter

# Handing the GIL over and back adds a twentieth to a step of a microsecond, and milliseconds if
# another thread takes it. So it is kept for operands of up to the first size in all. A step that
# makes one simple pass keeps it for up to the second, counted in the argument with this number.
_BRIEF_ELEMENTS, _BRIEF_PASS = 2048, 16384
_PASSES = {"binary": -2, "unary": -2, "activate": -2, "convert": -2, "gather": -2}
_PASSES |= {"scatter": 1, "reduce": 2}
_WORD = ctypes.sizeof(ctypes.c_void_p)
_IMAGE = 0
# A word is a number, and the base whose address is to be added to it, if any.
_Word = tuple[int, int | None]


@functools.cache
def _pointers(struct: type[ctypes.Structure]) -> list[tuple[int, type | None]]:
    """Return the word of each pointer in a struct, and the struct that it points at, if any."""
    others = {"data": None, "table": None, "workspace": None, "quantization": abi.Quantization}
    return [
        (getattr(struct, name).offset // _WORD, others.get(name, abi.Tensor))
        for name, member, *_ in struct._fields_
        if member is ctypes.c_void_p
    ]


def _is_brief_pass(function: Any, arguments: tuple[Any, ...]) -> bool:  # noqa: ANN401
    if (index := _PASSES.get(function.__name__.removeprefix("mulacc_"))) is None:
        return False
    tensor = abi.Tensor.from_buffer_copy(arguments[index].ljust(ctypes.sizeof(abi.Tensor), b"\0"))
    return math.prod(tensor.size[: tensor.rank]) <= _BRIEF_PASS


class Writer:
    """Writes one program. Its methods raise `UnrepeatableError` at whatever they do not know."""

    def __init__(self, recorded: Recording, arguments: list[object]) -> None:
        """Start from the steps that a call with these arguments has asked for."""
        require(recorded and not recorded.has_read and len(recorded.made) <= host.MOST_BUFFERS)
        self._recorded = recorded
        self._bases = Bases(arguments, recorded.made)
        self._unused = set(range(len(self._bases.operands)))
        self._image: list[_Word] = []
        self._owners: dict[int, object] = {}
        self._has_weights = False
        for value in contents([x for x in arguments if type(x) is not np.ndarray] + list(recorded)):
            kind = host.kinds.get(type(value))
            if kind is host.Kind.LIKENESS and any(value is x for x in arguments):
                self._has_weights = True
                self._unused -= {
                    i
                    for i, x in enumerate(self._bases.operands)
                    if any(x is item for item in value._likeness)
                }
            elif kind is host.Kind.BY_IDENTITY or isinstance(value, library.Resource):
                # The program has the addresses of these, so it must not outlive them.
                self._owners[id(value)] = value

    def entry(self, recorded_result: object, real_result: object) -> host.Entry:
        """Return the program and what it needs, given the results of the recording and the call."""
        steps = [word for step in self._recorded for word in self._step(*step[:2])]
        first_step = len(self._image)
        self._image += steps
        # An array that no step points at is one that Python has read.
        require(not self._unused and len(self._image) <= host.MOST_IMAGE_WORDS)
        bases, results = self._bases, ResultWriter(self._bases, self._recorded.results)
        result = results.result(recorded_result, real_result)
        moved = [(i, base) for i, (_, base) in enumerate(self._image) if base is not None]
        changed = set(map(id, self._recorded.written))
        written = sum(1 << i for i, x in enumerate(bases.operands) if id(x) in changed)
        is_brief = sum(x.size for x in bases.arrays) <= _BRIEF_ELEMENTS and not (
            self._owners or self._has_weights
        )
        is_brief |= all(_is_brief_pass(*step[:2]) for step in self._recorded)
        words = [len(self._recorded.made), len(self._image), first_step, len(moved)]
        words += [written, is_brief, *results.buffers()]
        words += [number for number, _ in self._image]
        words += [word for pair in moved for word in pair] + result
        require(len(self._owners) <= host.MOST_OWNERS)
        return (
            array.array("q", words).tobytes(),
            self._bases.kept,
            *map(weakref.ref, self._owners.values()),
        )

    def _step(self, function: Any, arguments: tuple[Any, ...]) -> list[_Word]:  # noqa: ANN401
        if function is np.copyto:
            words: list[_Word] = [(0, None)]
            for x in arguments[:2]:
                require(type(x) is np.ndarray and x.size)
                words += [self._data(address(x), x), *((w, None) for w in self._bases.layout(x))]
            return words
        types = getattr(function, "parameters", ())
        require(types)
        pairs = list(zip(types, arguments, strict=True))
        reals = array.array("d", [x for kind, x in pairs if kind is ctypes.c_double])
        integers = [self._argument(kind, x) for kind, x in pairs if kind is not ctypes.c_double]
        require(len(integers) <= host.MOST_ARGUMENTS and len(reals) <= host.MOST_REALS)
        integers += [(0, None)] * (host.MOST_ARGUMENTS - len(integers))
        bits = array.array("q", reals.tobytes().ljust(_WORD * host.MOST_REALS, b"\0"))
        start = ctypes.cast(function, ctypes.c_void_p).value or 0
        return [(start, None), *integers, *((word, None) for word in bits)]

    def _argument(self, kind: type, value: Any) -> _Word:  # noqa: ANN401
        if value is None or kind is ctypes.c_int32:
            return int(value or 0), None
        if isinstance(value, ctypes.c_void_p):  # It is a handle.
            if self._bases.holders(value.value or 0):
                return self._data(value.value or 0)
            owner = getattr(value, "owner", lambda: None)()
            require(owner is not None)
            self._owners[id(owner)] = owner
            return value.value or 0, None
        if kind is ctypes.c_void_p:
            require(isinstance(value, int))
            return self._data(value)
        require(issubclass(kind, ctypes.Structure | ctypes.Array))
        return self._struct(kind, value)

    def _struct(self, kind: Any, value: object) -> _Word:  # noqa: ANN401
        """Copy a struct into the image, given its bytes or its address, and return its place."""
        if isinstance(value, int):
            if self._bases.holders(value):  # It is a generator's state, or that of packed weights.
                return self._data(value)
            value = ctypes.string_at(value, ctypes.sizeof(kind))
        require(isinstance(value, bytes | kind))
        whole = bytes(value).ljust(ctypes.sizeof(kind), b"\0")  # type: ignore[call-overload]
        words: list[_Word] = [(word, None) for word in array.array("q", whole)]
        for index, target in _pointers(kind) if issubclass(kind, ctypes.Structure) else ():
            if pointer := words[index][0]:
                words[index] = self._struct(target, pointer) if target else self._data(pointer)
        self._image += words
        return _WORD * (len(self._image) - len(words)), _IMAGE

    def _data(self, pointer: int, view: Array | None = None) -> _Word:
        """Return an address as an offset from a base, or as it is if it lies in a constant."""
        holders = self._bases.holders(pointer)
        if not holders:
            return self._constant(pointer, view), None
        # The key fixes the distance between any two arrays that pass this test.
        require(len(holders) == 1 or all(pointer <= self._bases.spans[i][1] for i in holders))
        self._unused.difference_update(holders)
        return pointer - address(self._bases.arrays[holders[0]]), 1 + holders[0]

    def _constant(self, pointer: int, view: Array | None) -> int:
        held = [view] if view is not None else contents([step[2] for step in self._recorded])
        found = next((x for x in held if type(x) is np.ndarray and address(x) == pointer), None)
        require(found is not None and not self._recorded.results.are_in(found))
        while isinstance(found.base, np.ndarray):  # type: ignore[union-attr]
            found = found.base  # type: ignore[union-attr]
        if found.nbytes <= KEPT_BYTES:  # type: ignore[union-attr]
            self._bases.kept.append(found)
        else:
            self._owners[id(found)] = found
        return pointer
