"""The shapes, strides and types that PyTorch's operators give, found without running them."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import ctypes
import functools
import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import torch

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
# A model has a few hundred specs for each size of its input.
_REMEMBERED = 4096
remembered = functools.lru_cache(_REMEMBERED)
# malloc maps a large tensor anew each time, and a fault for each small page of it takes longer than
# many a convolution. NumPy asks for huge pages from the same size.
_LEAST_FOR_HUGE_PAGES = 4 << 20
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _ask_for_huge_pages(address: int, size: int) -> None:
    if (advice := getattr(mmap, "MADV_HUGEPAGE", None)) is not None:
        lead = -address % mmap.PAGESIZE
        _madvise(address + lead, (size - lead) // mmap.PAGESIZE * mmap.PAGESIZE, advice)


class Spec:
    """All of a tensor but its elements. Specs are hashed by identity, and `spec` shares them."""

    __slots__ = (
        "device",
        "dtype",
        "is_contiguous",
        "is_cuda",
        "is_served",
        "nbytes",
        "ndim",
        "shape",
        "strides",
    )

    def __init__(
        self, shape: Sequence[int], strides: tuple[int, ...], dtype: Any, device: torch.device
    ) -> None:
        self.shape, self.strides = torch.Size(shape), strides
        self.dtype, self.device = dtype, device
        self.ndim, self.nbytes = len(shape), math.prod(shape) * dtype.itemsize
        self.is_contiguous = self.is_laid_out_as(dense_strides(shape))
        self.is_cuda = device.type == "cuda"
        # Whether mulacc's operators take such a tensor. A GPU has 32-bit indices.
        self.is_served = (
            dtype in FLOATS
            and device.type in ("cpu", "cuda")
            and 0 < self.ndim <= 8
            and 0 < math.prod(shape) < 2**31
        )

    def is_laid_out_as(self, strides: Sequence[int]) -> bool:
        """Whether these strides put each element where the spec's do."""
        return all(
            a == b or n == 1 for a, b, n in zip(self.strides, strides, self.shape, strict=True)
        )

    def goes_with(self, other: Spec) -> bool:
        """Whether both have one type and one device."""
        return self.dtype is other.dtype and self.device == other.device

    def with_shape(self, shape: Sequence[int], order: Sequence[int] | None = None) -> Spec:
        """Return a dense spec of this type and device. `order` is as in `dense_strides`."""
        return spec(tuple(shape), dense_strides(shape, order), self.dtype, self.device)

    def allocate(self) -> torch.Tensor:
        """Return a new tensor."""
        new = torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)
        if self.nbytes >= _LEAST_FOR_HUGE_PAGES and not self.is_cuda:
            _ask_for_huge_pages(new.data_ptr(), self.nbytes)
        return new


spec = remembered(Spec)


def spec_of(tensor: torch.Tensor) -> Spec:
    """Return the spec of a strided tensor."""
    return spec(tensor.shape, tensor.stride(), tensor.dtype, tensor.device)


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Return the strides for axes that go from the fastest to the slowest, by default row-major."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape))) if order is None else order:
        strides[axis], step = step, step * max(shape[axis], 1)
    return tuple(strides)


def order_of(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """Return the axes from the fastest to the slowest."""
    return sorted(range(len(shape)), key=lambda axis: (strides[axis], shape[axis], -axis))


def channels_last(ndim: int) -> list[int]:
    """Return that order of an image's axes."""
    return [1, *range(ndim - 1, 1, -1), 0]


def is_channels_last(x: Spec) -> bool:
    """Whether PyTorch would give a result in that format. It has none for three axes."""
    return x.ndim in (4, 5) and order_of(x.shape, x.strides) == channels_last(x.ndim)


def image_like(shape: Sequence[int], *operands: Spec) -> Spec:
    """Return the result of a convolution or a pool, which is channels-last if an operand is."""
    is_last = any(map(is_channels_last, operands))
    return operands[0].with_shape(shape, channels_last(len(shape)) if is_last else None)


@remembered
def dense(x: Spec) -> Spec:
    """Return the row-major form of a spec."""
    return x.with_shape(x.shape)


@remembered
def with_last(x: Spec, size: int) -> Spec:
    """Return a row-major spec whose last axis has another size."""
    return x.with_shape((*x.shape[:-1], size))


@remembered
def like(x: Spec, dtype: torch.dtype) -> Spec:
    """Return the spec of `torch.empty_like`."""
    return spec(x.shape, dense_strides(x.shape, order_of(x.shape, x.strides)), dtype, x.device)


def broadcasts_to(shape: Sequence[int], whole: Sequence[int]) -> bool:
    """Whether a tensor of `shape` can be expanded to `whole`."""
    return shape == whole or (
        len(shape) <= len(whole)
        and all(n in (1, m) for n, m in zip(reversed(shape), reversed(whole), strict=False))
    )


def _miniature(x: Spec) -> torch.Tensor:
    """Return a tensor with the order of axes of `x`, and at most two elements along each."""
    shape = [min(n, 2) for n in x.shape]
    strides = dense_strides(shape, order_of(x.shape, x.strides))
    kept = [new if old else 0 for new, old in zip(strides, x.strides, strict=True)]
    return torch.ones(math.prod(shape), dtype=x.dtype, device="cpu").as_strided(shape, kept)


@remembered
def elementwise(function: Callable[..., torch.Tensor], *operands: object) -> Spec | None:
    """Return the result of an element-wise function of specs and numbers, or None if it fails.

    PyTorch's own rules for types and strides are applied, by calling it on miniatures.
    """
    specs = [x for x in operands if type(x) is Spec]
    shape = [
        max(x.shape[axis] for x in specs if x.ndim >= -axis)
        for axis in range(-max(x.ndim for x in specs), 0)
    ]
    device = specs[0].device
    if not all(x.nbytes and x.device == device and broadcasts_to(x.shape, shape) for x in specs):
        return None
    try:
        small = function(*(_miniature(x) if type(x) is Spec else x for x in operands))
    except (RuntimeError, TypeError, ValueError):
        return None
    if small.shape != tuple(min(n, 2) for n in shape):
        return None
    strides = dense_strides(shape, order_of(small.shape, small.stride()))
    result = spec(tuple(shape), strides, small.dtype, device)
    return result if result.is_served else None


@remembered
def concatenation(axis: int, *parts: Spec) -> Spec | None:
    """Return the result of `torch.cat`, or None if the parts differ in more than that axis."""
    first = parts[0]
    if not -first.ndim <= axis < first.ndim or any(x.ndim != first.ndim for x in parts):
        return None
    shapes = [list(x.shape) for x in parts]
    size = sum(shape[axis] for shape in shapes)
    for shape in shapes:
        shape[axis] = size
    if not all(x.goes_with(first) and s == shapes[0] for x, s in zip(parts, shapes, strict=True)):
        return None
    is_last = all(map(is_channels_last, parts))
    result = first.with_shape(shapes[0], channels_last(first.ndim) if is_last else None)
    return result if result.is_served else None


class View:
    """One result of an operator that rearranges a tensor.

    Attributes:
        offset: From the operand's first element to the result's.
        kind: "view"; "copy" if the result has its own memory; or "same" if it is the operand.
    """

    __slots__ = ("kind", "offset", "spec")

    def __init__(self, operand: torch.Tensor, result: torch.Tensor, device: torch.device) -> None:
        self.spec = spec(result.shape, result.stride(), result.dtype, device)
        self.offset = result.storage_offset()
        self.kind = "same" if result is operand else "view" if result._is_view() else "copy"


def views(x: Spec, rearrange: Callable[[torch.Tensor], Any]) -> View | tuple[View, ...] | None:
    """Return what a function makes of a tensor without elements, or None if that fails."""
    with torch.inference_mode(False):  # Only then are views marked as such.
        operand = torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device="meta")
        try:
            result = rearrange(operand)
        except (IndexError, RuntimeError, TypeError, ValueError):
            return None
    is_one = isinstance(result, torch.Tensor)
    found = tuple(View(operand, part, x.device) for part in ([result] if is_one else result))
    if not all(view.spec.is_served for view in found):
        return None
    return found[0] if is_one else found
