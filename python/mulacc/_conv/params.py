"""PyTorch's arguments for a convolution's geometry, and their translation to the library's."""

import ctypes
import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays.tensor import CACHE_ENTRIES, shape_only
from .._base.arguments import Shape, code_of
from .._ffi import abi, library

Sizes = int | Sequence[int]
Padding = int | Literal["same", "valid"] | Sequence[int | Sequence[int]]
Algorithm = Literal[
    "implicit", "pointwise", "depthwise", "grouped", "planar", "winograd_2", "winograd_4", "fft"
]

_ALGORITHMS: dict[Algorithm, int] = {
    "implicit": abi.CONV_IMPLICIT,
    "pointwise": abi.CONV_POINTWISE,
    "depthwise": abi.CONV_DEPTHWISE,
    "grouped": abi.CONV_GROUPED,
    "planar": abi.CONV_PLANAR,
    "winograd_2": abi.CONV_WINOGRAD_2,
    "winograd_4": abi.CONV_WINOGRAD_4,
    "fft": abi.CONV_FFT,
}


class Settings(NamedTuple):
    """A convolution's strides, dilations and padding, with an entry for each of `rank` axes."""

    rank: int
    groups: int
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape
    same: bool  # The padding is "same", and is still to be worked out from the kernel.
    transposed: bool
    spare: Shape

    def resolved(self, w: Shape) -> "Settings":
        """Return this geometry with "same" turned into numbers, for weights of this shape."""
        if len(w) != self.rank + 2:
            raise ValueError(
                f"w has shape {w}; a {self.rank}-D convolution needs {self.rank + 2} axes"
            )
        if not self.same:
            return self
        total = [d * max(taps - 1, 0) for d, taps in zip(self.dilation, w[2:], strict=True)]
        before, after = tuple(t // 2 for t in total), tuple(t - t // 2 for t in total)
        return self._replace(before=before, after=after, same=False)


def settings(
    rank: int,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes = 0,
    *,
    transposed: bool = False,
) -> Settings:
    """Check the arguments, and give each an entry for each axis."""
    strides, dilations = sizes("stride", stride, rank, 1), sizes("dilation", dilation, rank, 1)
    spare = sizes("output_padding", output_padding, rank, 0)
    if any(spare) and (
        not transposed
        or any(x >= max(s, d) for x, s, d in zip(spare, strides, dilations, strict=True))
    ):
        raise ValueError(
            f"output_padding is {spare}; it is for a transposed convolution, and must be less than "
            f"the stride {strides} or the dilation {dilations}"
        )
    same = False
    if isinstance(padding, str):
        same = padding.strip().lower() == "same"
        if not same and padding.strip().lower() != "valid":
            raise ValueError(f"padding is {padding!r}; the names are 'same' and 'valid'")
        if same and max(strides) > 1:
            raise ValueError(f"padding is 'same', but the stride is {strides}; give it in numbers")
        padding = 0
    before, after = paddings(padding, rank)
    groups = _whole("groups", groups, 1)
    return Settings(rank, groups, strides, dilations, before, after, same, transposed, spare)


def _whole(name: str, value: Any, least: int) -> int:  # noqa: ANN401 - whatever the user gave
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} has {value!r}; it must be a whole number") from None
    if not least <= number <= abi.MAX_CONV_STEP:
        raise ValueError(f"{name} has {number}; it must be from {least} to {abi.MAX_CONV_STEP}")
    return number


def _entries(name: str, value: object, count: int) -> Sequence[object]:
    """Return `count` entries, from that many or from one."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, Sequence):
        return (value,) * count
    if len(value) not in (1, count):
        raise ValueError(f"{name} is {value!r}; it must have {count} entries, or one for them all")
    return value if len(value) == count else (value[0],) * count


def sizes(name: str, value: object, count: int, least: int) -> Shape:
    """Return `count` whole numbers, from that many or from one."""
    if type(value) is int:
        return (_whole(name, value, least),) * count
    return tuple(_whole(name, entry, least) for entry in _entries(name, value, count))


def paddings(padding: object, rank: int) -> tuple[Shape, Shape]:
    """Return the padding before each axis, and that after it."""
    if type(padding) is int:
        both = sizes("padding", padding, rank, 0)
        return both, both
    if rank == 1 and isinstance(padding, Sequence | np.ndarray) and np.shape(padding) == (2,):
        padding = (padding,)
    pairs = [sizes("padding", entry, 2, 0) for entry in _entries("padding", padding, rank)]
    return tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)


def algorithm_code(fast: bool, algorithm: Algorithm | None) -> int:
    """Return mulacc_conv_params.algorithm."""
    if algorithm is None:
        return abi.CONV_FAST if fast else abi.CONV_DEFAULT
    return code_of("algorithm", algorithm, _ALGORITHMS)


@functools.lru_cache(CACHE_ENTRIES)
def params_of(how: Settings, w: Shape, algorithm: int = abi.CONV_DEFAULT) -> bytes:
    """Return the mulacc_conv_params for weights of this shape."""
    how = how.resolved(w)
    size, arrays = ctypes.sizeof(abi.ConvParams), (how.stride, how.dilation, how.before, how.after)
    return bytes(abi.ConvParams(size, algorithm, how.transposed, how.groups, *arrays))


@functools.lru_cache(CACHE_ENTRIES)
def output_shape(x: Shape, w: Shape, how: Settings) -> Shape:
    """Check the shapes, and return the result's. It has a batch if `x` does."""
    how = how.resolved(w)
    # Output padding first cancels padding, since the size without it could be negative.
    uncut = tuple(map(min, how.after, how.spare))
    after, spare = (tuple(map(operator.sub, x, uncut)) for x in (how.after, how.spare))
    params = params_of(how._replace(after=after), w)
    if len(x) not in (how.rank + 1, how.rank + 2):
        raise ValueError(
            f"x has shape {x}; a {how.rank}-D convolution needs {how.rank + 2} axes, "
            "or one fewer without a batch"
        )
    size = (ctypes.c_int64 * len(w))()
    batched = (1, *x)[-len(w) :]
    library.check(library.conv_output_size(shape_only(batched), shape_only(w), params, size))
    return (*size[:2], *map(operator.add, size[2:], spare))[-len(x) :]
