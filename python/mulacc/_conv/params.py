"""PyTorch's arguments for a convolution's geometry, and their translation to the library's."""

import ctypes
import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays.layout import CACHE_ENTRIES
from .._arrays.tensor import shape_only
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


class Geometry(NamedTuple):
    """A convolution's strides, dilations and padding, with an entry for each of `rank` axes."""

    rank: int
    groups: int
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape
    same: bool  # The padding is "same", and is still to be worked out from the kernel.
    transposed: bool
    output_padding: Shape

    def resolved(self, w: Shape) -> "Geometry":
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


def geometry_of(
    rank: int,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes = 0,
    *,
    transposed: bool = False,
) -> Geometry:
    """Check the arguments, and give each an entry for each axis."""
    strides, dilations = sizes("stride", stride, rank, 1), sizes("dilation", dilation, rank, 1)
    extra = sizes("output_padding", output_padding, rank, 0)
    if any(extra) and (
        not transposed
        or any(x >= max(s, d) for x, s, d in zip(extra, strides, dilations, strict=True))
    ):
        raise ValueError(
            f"output_padding is {extra}; it is for a transposed convolution, and must be less than "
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
    return Geometry(rank, groups, strides, dilations, before, after, same, transposed, extra)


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
def params_of(geometry: Geometry, w: Shape, algorithm: int = abi.CONV_DEFAULT) -> bytes:
    """Return the mulacc_conv_params for weights of this shape."""
    geometry = geometry.resolved(w)
    size, arrays = (
        ctypes.sizeof(abi.ConvParams),
        (geometry.stride, geometry.dilation, geometry.before, geometry.after),
    )
    return bytes(abi.ConvParams(size, algorithm, geometry.transposed, geometry.groups, *arrays))


@functools.lru_cache(CACHE_ENTRIES)
def output_shape(x: Shape, w: Shape, geometry: Geometry) -> Shape:
    """Check the shapes, and return the result's. It has a batch if `x` does."""
    geometry = geometry.resolved(w)
    # Output padding first cancels padding, since the size without it could be negative.
    uncut = tuple(map(min, geometry.after, geometry.output_padding))
    after, output_padding = (
        tuple(map(operator.sub, x, uncut)) for x in (geometry.after, geometry.output_padding)
    )
    params = params_of(geometry._replace(after=after), w)
    if len(x) not in (geometry.rank + 1, geometry.rank + 2):
        raise ValueError(
            f"x has shape {x}; a {geometry.rank}-D convolution needs {geometry.rank + 2} axes, "
            "or one fewer without a batch"
        )
    size = (ctypes.c_int64 * len(w))()
    batched = (1, *x)[-len(w) :]
    library.check(library.conv_output_size(shape_only(batched), shape_only(w), params, size))
    return (*size[:2], *map(operator.add, size[2:], output_padding))[-len(x) :]
