"""Finds which bytes an array of any library covers, so that `bind` can recognise a result.

A result is any memory that a recorded step writes. It is known by its addresses and not by its
Python object, because any number of views, in any library, can reach the same bytes.
"""

import array
import collections
import functools
import gc
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.arguments import is_instance

# These types may hand their contents to compiled code. A generator's own code is traced instead.
_CONTAINERS: tuple[type, ...] = (
    *(list, tuple, dict, slice, collections.deque, functools.partial, Iterator),
    *(type({}.values()), type({}.items())),
)
_SCALARS = frozenset((type(None), bool, int, float, complex, str, bytes))
# Deciding whether two strided arrays share a byte is NP-complete. NumPy gives up after this many
# candidate solutions, and the arrays are then assumed to overlap. The number is an estimate.
_MAX_OVERLAP_WORK = 100_000


class Footprint(NamedTuple):
    """The bytes that an array covers. The host and the GPUs share one address space."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    on_host: bool = True

    def bounds(self) -> tuple[int, int]:
        """Return the address of the first byte, and that after the last."""
        if 0 in self.shape:
            return 0, 0
        reach = [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]
        low = self.pointer + sum(x for x in reach if x < 0)
        return low, low + sum(map(abs, reach)) + self.itemsize

    def shares_allocation(self, other: "Footprint") -> bool:
        """Whether the two footprints' bounds overlap, which makes them parts of one allocation."""
        (low, high), (other_low, other_high) = self.bounds(), other.bounds()
        return low < other_high and other_low < high

    def overlaps(self, other: "Footprint") -> bool:
        """Whether the two footprints share a byte."""
        try:
            return np.shares_memory(self._as_ndarray(), other._as_ndarray(), _MAX_OVERLAP_WORK)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def part(self, key: object) -> "Footprint":
        """Return the footprint of `array[key]`, or the whole one unless the key gives a view."""
        items = key if isinstance(key, tuple) else (key,)
        basic = int | np.integer | slice | None | types.EllipsisType
        if 0 in self.shape or any(type(x) is bool or not isinstance(x, basic) for x in items):
            return self
        try:
            return _of_ndarray(self._as_ndarray()[items if ... in items else (*items, ...)])
        except (IndexError, TypeError, ValueError):  # The array itself is about to say why.
            return self

    def _as_ndarray(self) -> NDArray[Any]:
        """Return an array at these addresses, whose elements must not be touched."""
        interface = {"version": 3, "data": (self.pointer, True), "typestr": f"|V{self.itemsize}"}
        interface |= {"shape": self.shape, "strides": self.strides}
        return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def _of_ndarray(x: NDArray[Any]) -> Footprint:
    return Footprint(x.__array_interface__["data"][0], x.shape, x.strides, x.itemsize)


def footprint(value: Any) -> Footprint | None:  # noqa: ANN401
    """Return the footprint of an array that an operator could write, or None for anything else."""
    if isinstance(value, np.ndarray):
        return _of_ndarray(value)
    if isinstance(value, np.flatiter):
        return _of_ndarray(value.base)
    try:
        if isinstance(value, memoryview | bytearray):
            return _of_ndarray(np.asarray(memoryview(value)))
        if is_instance(value, "torch", "Tensor"):
            size = value.element_size()
            strides = tuple(size * step for step in value.stride())
            return Footprint(value.data_ptr(), tuple(value.shape), strides, size, value.is_cpu)
    except (ValueError, RuntimeError):  # A released buffer or a sparse tensor has no address.
        return None
    if is_instance(value, "mulacc", "DeviceArray"):
        return Footprint(value.pointer, value.shape, value.strides, value.dtype.itemsize, False)
    if is_instance(value, "cupy", "ndarray"):
        return Footprint(value.data.ptr, value.shape, value.strides, value.itemsize, False)
    return None


def owner_of(value: Any) -> Callable[[], object]:  # noqa: ANN401
    """Return a function that gives None once an array's addresses may have been used again."""
    while isinstance(value, np.ndarray | np.flatiter) and value.base is not None:
        value = value.base
    if isinstance(value, np.ndarray):
        return weakref.ref(value)
    if is_instance(value, "torch", "Tensor"):
        return weakref.ref(value.untyped_storage())
    return lambda: value


def footprints_in(value: object) -> Iterator[Footprint]:
    """Yield the footprint of each array in `value`."""
    return (found for _, found in arrays_in(value))


def arrays_in(value: object) -> Iterator[tuple[Any, Footprint]]:
    """Yield each array among `contents(value)`, with its footprint."""
    return ((item, found) for item in contents(value) if (found := footprint(item)) is not None)


def contents(value: object) -> Iterator[Any]:
    """Yield the objects in a container or a `Quantized`, at any depth, or else the value itself."""
    waiting, seen = [value], {}
    while waiting:
        if type(item := waiting.pop()) in _SCALARS or id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, types.GeneratorType | np.flatiter):
            yield item
        elif isinstance(item, _CONTAINERS):
            waiting += gc.get_referents(item)
        elif is_instance(item, "mulacc", "Quantized"):
            waiting += vars(item).values()
        else:
            yield item


class Results:
    """The arrays that recorded steps write, which hold nothing meaningful until those run.

    Holding them keeps their addresses from being used again.
    """

    def __init__(self) -> None:
        """Start with no array."""
        self._arrays: list[object] = []
        self._footprints: list[Footprint] = []
        self._bounds = array.array("Q")

    def __len__(self) -> int:
        """Return the number of arrays, which grows with every operator that is recorded."""
        return len(self._arrays)

    def add(self, result: object) -> None:
        """Add an array."""
        if (found := footprint(result)) is not None:
            self._arrays.append(result)
            self._footprints.append(found)
            self._bounds.extend(found.bounds())

    def include(self, other: "Results") -> None:
        """Add the results of another recording."""
        self._arrays += other._arrays
        self._footprints += other._footprints
        self._bounds += other._bounds

    def touch(self, given: Footprint | None) -> bool:
        """Whether any result shares a byte with the `given` footprint."""
        if given is None or not self._arrays:
            return False
        (low, high), bounds = given.bounds(), np.frombuffer(self._bounds, np.uint64)
        (near,) = np.nonzero((bounds[0::2] < high) & (bounds[1::2] > low))
        return any(given.overlaps(self._footprints[i]) for i in near[::-1])

    def are_in(self, value: object) -> bool:
        """Whether `value` is a result, a view of one, or a container of either."""
        return bool(self._arrays) and any(map(self.touch, footprints_in(value)))
