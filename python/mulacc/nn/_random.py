"""Random numbers that depend on neither the threads nor the layout."""

from __future__ import annotations

import dataclasses
import math
import operator
import os
import struct
import threading
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.call import Call
from .._arrays.inputs import Array, DType
from .._arrays.layout import address
from .._base.arguments import Shape, Unpack, as_shape, integer, real
from .._base.dtypes import INT32, NARROW_FLOATS, as_dtype, native, supported_type
from .._devices.device_array import DeviceArray
from .._devices.discovery import Device, find_gpu
from .._devices.dispatch import on_any_device
from .._devices.streams import place
from .._ffi import abi, library
from .._recording.recorder import any_recording, refuse
from .._repeat.operators import repeating
from ._operands import Options, as_floats

# The types of each distribution's results, with the default first.
_TYPES: dict[int, tuple[DType, ...]] = {
    abi.RANDOM_BITS: (np.dtype(np.uint32),),
    abi.RANDOM_UNIFORM: NARROW_FLOATS,
    abi.RANDOM_NORMAL: NARROW_FLOATS,
}
_pack_state = struct.Struct("3Q").pack
_WORD = np.dtype(np.uint64)
# A generator holds only its numbers, so all share one lock, which is held for no draw.
_reserving = threading.RLock()
os.register_at_fork(
    before=_reserving.acquire, after_in_parent=_reserving.release, after_in_child=_reserving.release
)


def _run(call: Call, function: Callable[..., int], state: Array, *own: object) -> None:
    if (where := place.get()) is not None and where.is_captured:
        raise TypeError("Philox cannot be captured, as each launch would repeat its numbers")
    call.keep.append(state)
    call.run(function, address(state), *own)


@on_any_device
def _fill(
    shape: Shape, distribution: int, a: float, b: float, state: Array, **options: Unpack[Options]
) -> Array:
    call = Call(**options)
    result = written = call.result(shape, _TYPES[distribution][0], None, _TYPES[distribution])
    if distribution == abi.RANDOM_BITS:
        written = result.view(INT32 if result.dtype.isnative else INT32.newbyteorder())
    _run(call, library.random, state, distribution, a, b, call.output(written))
    return call.returned(result)


# These two take a mulacc_philox as an array, so that one program serves every state.
@repeating
def _draw(
    distribution: int,
    shape: Shape,
    a: float,
    b: float,
    device: Device | None,
    state: Array,
    **options: Unpack[Options],
) -> Array:
    names = ("low", "high") if distribution == abi.RANDOM_UNIFORM else ("mean", "std")
    a, b = real(names[0], a), real(names[1], b)
    out = options.get("out")
    if device is not None and out is not None:
        raise ValueError("device and out are both given; the result goes where out is")
    if device is None:
        device = getattr(options.get("context"), "device", None)
    if out is None and device is not None and find_gpu(device) is not None:
        choices, given = _TYPES[distribution], options.get("out_dtype")
        dtype = choices[0] if given is None else as_dtype(given)
        supported_type("the result", dtype, choices)
        options["out"] = DeviceArray(shape, dtype, device, stream=options.get("stream"))
    return _fill(shape, distribution, a, b, state, **options)


@repeating
@on_any_device
def _drop(x: ArrayLike, p: float, state: Array, **options: Unpack[Options]) -> Array:
    call, x = Call(**options), as_floats("x", x)
    result = call.result(x.shape, native(x), x)
    _run(call, library.dropout, state, real("p", p), call.input("x", x), call.output(result))
    return call.returned(result)


@on_any_device
def _shape_of(x: ArrayLike) -> Shape:
    return as_floats("x", x).shape


@dataclasses.dataclass
class Philox:
    """The generator Philox4x32-10. Each call moves `offset` past the numbers that it used.

    Element i of a result, in row-major order, comes from word `i % 4` of the block whose key is
    `seed` and whose counter is `2**64 * sequence + offset + i // 4`. Each is below `2**64`.

    Floats are by default float32. The methods take the options of `mulacc.nn`. A result is made on
    the GPU that `out` or `context` is on, or on a `device` such as "cuda", with the CPU's bits. A
    bound call or a graph would repeat its numbers, so the methods refuse to go into either.
    Threads that share a generator get different numbers, in no fixed order.
    """

    seed: int = 0
    sequence: int = 0
    offset: int = 0

    def _use(
        self, shape: Shape, function: Callable[..., Array], *own: object, **options: Unpack[Options]
    ) -> Array:
        """Reserve the numbers for a shape, which no other thread then gets, and call `function`."""
        if any_recording() is not None:
            refuse("Philox")
        blocks = (math.prod(shape) + 3) // 4
        with _reserving:
            start = self.offset
            try:
                state = _pack_state(self.seed, self.sequence, start)
            except (struct.error, OverflowError):
                for name in ("seed", "sequence", "offset"):
                    integer(name, getattr(self, name))
                raise ValueError(
                    f"the generator is {self}; each number must be from 0 to 2**64 - 1"
                ) from None
            self.offset = end = (operator.index(start) + blocks) % 2**64
        try:
            return function(*own, np.frombuffer(state, _WORD), **options)
        except Exception:
            with _reserving:
                self.offset = start if self.offset == end else self.offset
            raise

    def bits(
        self,
        size: int | Sequence[int],
        *,
        device: Device | None = None,
        **options: Unpack[Options],
    ) -> Array:
        """Return the words themselves, as uint32 in the shape `size`, on any `device`."""
        shape = as_shape("size", size)
        return self._use(shape, _draw, abi.RANDOM_BITS, shape, 0, 0, device, **options)

    def uniform(
        self,
        low: float = 0,
        high: float = 1,
        size: int | Sequence[int] = (),
        *,
        device: Device | None = None,
        **options: Unpack[Options],
    ) -> Array:
        """Return floats from `low` up to but not including `high`, in the shape `size`.

        The class's help says where `device` puts them.
        """
        shape = as_shape("size", size)
        return self._use(shape, _draw, abi.RANDOM_UNIFORM, shape, low, high, device, **options)

    def normal(
        self,
        mean: float = 0,
        std: float = 1,
        size: int | Sequence[int] = (),
        *,
        device: Device | None = None,
        **options: Unpack[Options],
    ) -> Array:
        """Return normal floats with this `mean` and `std`, in the shape `size`, on any `device`."""
        shape = as_shape("size", size)
        return self._use(shape, _draw, abi.RANDOM_NORMAL, shape, mean, std, device, **options)

    def dropout(self, x: ArrayLike, p: float = 0.5, **options: Unpack[Options]) -> Array:
        """Return `x * 0` with the probability `p`, and otherwise `x / (1 - p)`.

        For the gradient, make the same call on a `copy.copy` of the generator from before this one.
        """
        shape = x.shape if hasattr(x, "shape") else _shape_of(x)
        return self._use(shape, _drop, x, p, **options)
