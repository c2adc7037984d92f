"""Which bytes an array of any library covers, on the host or a GPU, and which are results."""

import array
import collections
import functools
import gc
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# What may hand its contents to compiled code. A generator's own code is watched instead.
_CONTAINERS: tuple[type, ...] = (
    *(list, tuple, dict, slice, collections.deque, functools.partial, Iterator),
    *(type({}.values()), type({}.items())),
)
_SCALARS = frozenset((type(None), bool, int, float, complex, str, bytes))
# Deciding whether two strided arrays share a byte is NP-complete. Past this, they are taken to.
_MAX_OVERLAP_WORK = 100_000


class Footprint(NamedTuple):
    """An array's bytes. The host and the GPUs share one space of addresses."""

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

    def is_near(self, other: "Footprint") -> bool:
        """Whether their bounds overlap, so that they are parts of one allocation."""
        (low, high), (other_low, other_high) = self.bounds(), other.bounds()
        return low < other_high and other_low < high

    def overlaps(self, other: "Footprint") -> bool:
        """Whether they share a byte."""
        try:
            return np.shares_memory(self._outline(), other._outline(), _MAX_OVERLAP_WORK)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def part(self, key: object) -> "Footprint":
        """Return that of `array[key]` if the key is made of integers and slices, else this one."""
        items = key if isinstance(key, tuple) else (key,)
        basic = int | np.integer | slice | None | types.EllipsisType
        if 0 in self.shape or any(type(x) is bool or not isinstance(x, basic) for x in items):
            return self
        try:
            return _of_ndarray(self._outline()[items if ... in items else (*items, ...)])
        except (IndexError, TypeError, ValueError):  # The array itself is about to say why.
            return self

    def _outline(self) -> NDArray[Any]:
        """Return an array at these addresses, whose elements must not be touched."""
        interface = {"version": 3, "data": (self.pointer, True), "typestr": f"|V{self.itemsize}"}
        interface |= {"shape": self.shape, "strides": self.strides}
        return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def _of_ndarray(x: NDArray[Any]) -> Footprint:
    return Footprint(x.__array_interface__["data"][0], x.shape, x.strides, x.itemsize)


def _is(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def footprint(value: Any) -> Footprint | None:  # noqa: ANN401
    """Return that of an array whose memory an operator can write, and None for anything else."""
    if isinstance(value, np.ndarray):
        return _of_ndarray(value)
    if isinstance(value, np.flatiter):
        return _of_ndarray(value.base)
    try:
        if isinstance(value, memoryview | bytearray):
            return _of_ndarray(np.asarray(memoryview(value)))
        if _is(value, "torch", "Tensor"):
            size = value.element_size()
            strides = tuple(size * step for step in value.stride())
            return Footprint(value.data_ptr(), tuple(value.shape), strides, size, value.is_cpu)
    except (ValueError, RuntimeError):  # A released buffer or a sparse tensor has no address.
        return None
    if _is(value, "mulacc", "DeviceArray"):
        return Footprint(value.pointer, value.shape, value.strides, value.dtype.itemsize, False)
    if _is(value, "cupy", "ndarray"):
        return Footprint(value.data.ptr, value.shape, value.strides, value.itemsize, False)
    return None


def owner_of(value: Any) -> Callable[[], object]:  # noqa: ANN401
    """Return a function that gives None once an array's addresses may have been used again."""
    while isinstance(value, np.ndarray | np.flatiter) and value.base is not None:
        value = value.base
    if isinstance(value, np.ndarray):
        return weakref.ref(value)
    if _is(value, "torch", "Tensor"):
        return weakref.ref(value.untyped_storage())
    return lambda: value


def footprints_in(value: object) -> Iterator[Footprint]:
    """Yield those of `arrays_in`."""
    return (found for _, found in arrays_in(value))


def arrays_in(value: object) -> Iterator[tuple[Any, Footprint]]:
    """Yield the arrays among `contents`, each with its footprint."""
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
        elif _is(item, "mulacc", "Quantized"):
            waiting += vars(item).values()
        else:
            yield item


class Results:
    """The arrays that recorded steps write, which hold nothing meaningful until those run.

    Holding them keeps their addresses from being used again.
    """

    def __init__(self) -> None:
        """Start with none."""
        self._arrays: list[object] = []
        self._footprints: list[Footprint] = []
        self._bounds = array.array("Q")

    def __len__(self) -> int:
        """Return how many have been added, which every operator raises."""
        return len(self._arrays)

    def add(self, result: object) -> None:
        """Add an array."""
        if (found := footprint(result)) is not None:
            self._arrays.append(result)
            self._footprints.append(found)
            self._bounds.extend(found.bounds())

    def include(self, other: "Results") -> None:
        """Add all of those."""
        self._arrays += other._arrays
        self._footprints += other._footprints
        self._bounds += other._bounds

    def touch(self, given: Footprint | None) -> bool:
        """Whether any of them has one of these bytes."""
        if given is None or not self._arrays:
            return False
        (low, high), bounds = given.bounds(), np.frombuffer(self._bounds, np.uint64)
        (near,) = np.nonzero((bounds[0::2] < high) & (bounds[1::2] > low))
        return any(given.overlaps(self._footprints[i]) for i in near[::-1])

    def are_in(self, value: object) -> bool:
        """Whether `value` is, views or contains part of one."""
        return bool(self._arrays) and any(map(self.touch, footprints_in(value)))
