"""Random numbers that depend on neither the threads nor the layout."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.call import Call
from .._arrays.inputs import Array
from .._base.arguments import Unpack, as_shape, real
from .._base.dtypes import FLOAT32, INT32, native
from .._ffi import abi, library
from .._recording import recorder
from ._operands import Options, as_floats

_UINT32 = np.dtype(np.uint32)


@dataclasses.dataclass
class Philox:
    """The generator Philox4x32-10. Each call moves `offset` past the numbers that it used.

    Element i of a result, in row-major order, comes from word `i % 4` of the block whose key is
    `seed` and whose counter is `2**64 * sequence + offset + i // 4`. Each is below `2**64`.

    Floats are by default float32. The methods take the options of `mulacc.nn`, on the CPU.
    """

    seed: int = 0
    sequence: int = 0
    offset: int = 0

    def _run(self, call: Call, function: Callable[..., int], result: Array, *own: object) -> None:
        recorder.refuse("Philox")
        state = [operator.index(x) for x in (self.seed, self.sequence, self.offset)]
        if not all(0 <= x < 2**64 for x in state):
            raise ValueError(f"the generator is {self}; each number must be from 0 to 2**64 - 1")
        call.run(function, bytes(abi.Philox(*state)), *own, call.output(result))
        self.offset = (state[2] + (result.size + 3) // 4) % 2**64

    def _draw(self, size: int | Sequence[int], options: Options, *own: object) -> Array:
        call = Call(**options)
        result = call.result(as_shape("size", size), FLOAT32)
        self._run(call, library.random, result, *own)
        return call.returned(result)

    def bits(self, size: int | Sequence[int], **options: Unpack[Options]) -> Array:
        """Return the words themselves, as uint32 in the shape `size`."""
        call = Call(**options)
        result = call.result(as_shape("size", size), _UINT32, None, (_UINT32,))
        words = result.view(INT32.newbyteorder(result.dtype.byteorder))
        self._run(call, library.random, words, abi.RANDOM_BITS, 0, 0)
        return call.returned(result)

    def uniform(
        self,
        low: float = 0,
        high: float = 1,
        size: int | Sequence[int] = (),
        **options: Unpack[Options],
    ) -> Array:
        """Return floats from `low` up to but not including `high`, in the shape `size`."""
        return self._draw(size, options, abi.RANDOM_UNIFORM, real("low", low), real("high", high))

    def normal(
        self,
        mean: float = 0,
        std: float = 1,
        size: int | Sequence[int] = (),
        **options: Unpack[Options],
    ) -> Array:
        """Return normal floats with this `mean` and `std`, in the shape `size`."""
        return self._draw(size, options, abi.RANDOM_NORMAL, real("mean", mean), real("std", std))

    def dropout(self, x: ArrayLike, p: float = 0.5, **options: Unpack[Options]) -> Array:
        """Return `x * 0` with the probability `p`, and otherwise `x / (1 - p)`.

        For the gradient, make the same call on a `copy.copy` of the generator from before this one.
        """
        call, x = Call(**options), as_floats("x", x)
        result = call.result(x.shape, native(x), x)
        self._run(call, library.dropout, result, real("p", p), call.input("x", x))
        return call.returned(result)
