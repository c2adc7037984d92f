"""From an array and SciPy's arguments to a plan, and the cache of recent plans."""

import ctypes
import functools
import math
import operator
import os
import threading
from collections.abc import Iterable
from typing import Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from . import _abi, _binding, _library
from ._arrays import Array, DType, as_array, axis_index
from ._device import Place, place
from ._device_array import DeviceArray, is_on_gpu
from ._placing import on_any_device
from ._runtime import Context, call_options, context_handle
from ._tensor import Shape, address, copy_on_gpu, new_output
from ._types import ANY_CODES, complex_of, inexact_type, real_of

Norm = Literal["backward", "ortho", "forward"] | None
Sizes = int | Iterable[int] | None

CACHED_PLANS = 256
CACHED_BYTES = 64 << 20

# Copying an array up to this size costs next to nothing, and gives every layout the same bits.
_COPIED_BYTES = 16 << 10


class Transform(NamedTuple):
    """What to do, whatever the array."""

    takes: Literal["complex", "real", "half"]  # "half" is a real signal's spectrum
    gives: Literal["complex", "real", "half"]
    kind: int
    inverse: bool  # for the meaning of `norm`
    orthogonal: bool = False


class Plan(_library.Resource):
    """A mulacc_fft_plan, with what a call needs to know about its arrays."""

    def __init__(
        self,
        x: Array,
        how: Transform,
        lengths: Shape,
        axes: Shape,
        norm: Norm,
    ) -> None:
        """Plan for arrays laid out as `x` is. The last of `axes` is the one that may be halved."""
        precision = inexact_type("x", x.dtype)
        if how.takes == "real" and precision.kind == "c":
            raise TypeError(f"x has dtype {x.dtype}; for this transform it must be real")
        types = {"real": real_of(precision), "complex": complex_of(precision)}
        self.in_type = types.get(how.takes, types["complex"])
        self.out_type = types.get(how.gives, types["complex"])
        whole = list(x.shape)
        for axis, n in zip(axes, lengths, strict=True):
            whole[axis] = n
        half = whole.copy()
        half[axes[-1]] = lengths[-1] // 2 + 1
        self.in_shape = tuple(half if how.takes == "half" else whole)
        self.out_shape = tuple(half if how.gives == "half" else whole)

        # A shorter transform reads the start of each axis where it lies.
        self.reads_x = (
            x.dtype == self.in_type
            and (place.get() is not None or x.flags.c_contiguous or x.nbytes > _COPIED_BYTES)
            and all(map(operator.le, self.in_shape, x.shape))
            and not any(stride % x.dtype.itemsize for stride in x.strides)
        )
        strides = (
            [s // x.dtype.itemsize for s in x.strides] if self.reads_x else _dense(self.in_shape)
        )
        order = [a for a in range(x.ndim) if a not in axes and whole[a] != 1] + list(axes)
        if len(order) > _abi.MAX_RANK:
            raise ValueError(
                f"x has shape {x.shape}; at most {_abi.MAX_RANK} axes may be transformed or have "
                "a size other than 1"
            )
        params = _abi.FftParams(ctypes.sizeof(_abi.FftParams), how.orthogonal)
        params.kind[: len(order)] = [how.kind if axis in axes else 0 for axis in order]
        params.scale = _scale(how, lengths, norm)
        super().__init__(
            _library.fft_plan_create,
            _library.fft_plan_destroy,
            context_handle(None),
            _layout(self.in_type, self.in_shape, strides, order),
            _layout(self.out_type, self.out_shape, _dense(self.out_shape), order),
            ctypes.byref(params),
            None,
        )
        self.nbytes: int = _library.fft_plan_bytes(self._handle)

    def run(self, x: Array, context: Context | None) -> Array:
        """Return the transform of an array like the one that the plan was made for."""
        if not self.reads_x:
            common = tuple(slice(min(n)) for n in zip(x.shape, self.in_shape, strict=True))
            whole = all(map(operator.le, self.in_shape, x.shape))
            copy = (new_output if whole else np.zeros)(self.in_shape, self.in_type)
            copy[common] = x[common]
            x = copy
        out = new_output(self.out_shape, self.out_type)
        handle = context_handle(context)
        _binding.refuse("mulacc.fft")
        _library.check(_library.fft_plan_run(handle, self._handle, address(x), address(out), None))
        return out

    def enqueue(self, where: Place, x: DeviceArray) -> DeviceArray:
        """As `run`, on a GPU."""
        x = x if self.reads_x else copy_on_gpu(where, "x", x, self.in_shape, self.in_type)
        out = DeviceArray(self.out_shape, self.out_type, where.gpu, stream=where.queue.owner)
        keep: list[object] = [self, x, out]
        arguments = where.context, self._handle, x.pointer, out.pointer, call_options(0, None, keep)
        _binding.run(_library.fft_plan_run, arguments, keep)
        return out


def _dense(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _layout(dtype: DType, shape: Shape, strides: list[int], order: list[int]) -> bytes:
    if math.prod(shape) >> 58:  # ctypes would cut such numbers short.
        raise ValueError(f"the shape {shape} overflows the limit of 2^58 elements")
    sizes, steps = tuple(shape[a] for a in order), tuple(strides[a] for a in order)
    return bytes(_abi.Tensor(None, ANY_CODES[dtype], len(order), None, sizes, steps))


def _scale(how: Transform, lengths: Shape, norm: Norm) -> float:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'norm is {norm!r}; it must be "backward", "ortho", "forward" or None')
    ends = {_abi.FFT_DCT1: -1, _abi.FFT_DST1: 1}.get(how.kind, 0)
    factor = 1 if how.kind <= _abi.FFT_INVERSE else 2
    points = max(1, math.prod(factor * (n + ends) for n in lengths))
    if norm == "ortho":
        return 1 / math.sqrt(points)
    return 1 / points if (norm == "forward") != how.inverse else 1


def _integers(name: str, given: Sizes) -> Shape | None:
    try:
        if isinstance(given, Iterable):
            return tuple(map(operator.index, given))
        return None if given is None else (operator.index(given),)
    except TypeError:
        raise ValueError(
            f"{name} is {given!r}; it must be an integer, or a sequence of them"
        ) from None


def _resolve(
    shape: Shape, how: Transform, s: Shape | None, axes: Shape | None
) -> tuple[Shape, Shape]:
    """Return the lengths and the axes, by SciPy's rules."""
    rank = len(shape)
    if axes is None:
        if s is not None and len(s) > rank:
            raise ValueError(f"s is {s}, but x has only {rank} axes")
        axes = tuple(range(0 if s is None else rank - len(s), rank))
    axes = tuple(axis_index(axis, rank) for axis in axes)
    if len(set(axes)) < len(axes):
        raise ValueError(f"axes is {axes}; they must be unique")
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s is {s} and axes is {axes}; they must have the same length")
    lengths = [shape[a] if n == -1 else n for a, n in zip(axes, s or [-1] * len(axes), strict=True)]
    if how.takes == "half" and s is None and axes:
        lengths[-1] = 2 * (lengths[-1] - 1)
    if min(lengths, default=2) < (least := 2 if how.kind == _abi.FFT_DCT1 else 1):
        raise ValueError(
            f"the lengths along axes {axes} are {lengths}; each must be at least {least}"
        )
    return tuple(lengths), axes


_plans: dict[object, Plan] = {}
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


def _remember(key: object, plan: Plan) -> None:
    """Keep `plan`, in place of the oldest ones. Looking one up needs no lock."""
    with _lock:
        if plan.nbytes <= CACHED_BYTES:
            _plans[key] = plan
        total = sum(kept.nbytes for kept in _plans.values())
        while len(_plans) > CACHED_PLANS or total > CACHED_BYTES:
            total -= _plans.pop(next(iter(_plans))).nbytes


def cache_info() -> dict[str, int]:
    """Return how many plans are cached, and their bytes: at most 256 and 64 MiB."""
    with _lock:
        return {"plans": len(_plans), "bytes": sum(plan.nbytes for plan in _plans.values())}


def clear_cache() -> None:
    """Free the cached plans."""
    with _lock:
        _plans.clear()


@functools.lru_cache(16, typed=True)
def _context_for(workers: int) -> Context:
    cpus = os.cpu_count() or 1
    # Programs, and SciPy's tests, match these phrases.
    if operator.index(workers) == 0:
        raise ValueError("workers must not be zero; None is the default count")
    if workers < -cpus:
        raise ValueError(f"workers value out of range: {workers} counts back past the {cpus} CPUs")
    return Context(threads=min(workers if workers > 0 else cpus + 1 + workers, _abi.MAX_THREADS))


def _run(
    how: Transform,
    x: ArrayLike,
    s: Shape | None,
    axes: Shape | None,
    norm: Norm,
    workers: int | None,
    plan: None,
) -> Array:
    if plan is not None:
        raise NotImplementedError("plan must be None; mulacc makes and caches its own")
    where = place.get()
    if type(x) is not np.ndarray and where is None and is_on_gpu(x):
        return on_any_device(_run)(how, x, s, axes, norm, workers, plan)
    array = as_array("x", x)
    if where is not None and how.takes == how.gives == "real":
        raise _library.UnsupportedError("cosine and sine transforms run only on the CPU")
    if how.takes == how.gives == "real" and array.dtype.kind == "c":
        parts = (_run(how, part, s, axes, norm, workers, None) for part in (array.real, array.imag))
        return np.stack(list(parts), -1).view(inexact_type("x", array.dtype))[..., 0]
    key = (how, array.shape, array.strides, array.dtype, s, axes, norm, where and where.gpu)
    if (cached := _plans.get(key)) is None:
        lengths, axes = _resolve(array.shape, how, s, axes)
        if not axes:
            if how.takes != how.gives:
                raise ValueError("axes is empty; a real signal's transform needs at least one")
            dtype = inexact_type("x", array.dtype)
            if where is None:
                return array.astype(dtype)
            return cast(Array, copy_on_gpu(where, "x", cast(DeviceArray, x), array.shape, dtype))
        cached = Plan(array, how, lengths, axes, norm)
        _remember(key, cached)
    if where is not None:
        return cast(Array, cached.enqueue(where, cast(DeviceArray, x)))
    return cached.run(array, None if workers is None else _context_for(workers))


def along_one(
    how: Transform,
    x: ArrayLike,
    n: int | None,
    axis: int,
    norm: Norm,
    workers: int | None,
    plan: None = None,
) -> Array:
    """Return the transform along one axis."""
    if n is not None and operator.index(n) < 1:
        raise ValueError(f"n is {n}; it must be at least 1")
    s = None if n is None else (operator.index(n),)
    return _run(how, x, s, (operator.index(axis),), norm, workers, plan)


def along_many(
    how: Transform,
    x: ArrayLike,
    s: Sizes,
    axes: Sizes,
    norm: Norm,
    workers: int | None,
    plan: None = None,
) -> Array:
    """Return the transform along any axes."""
    return _run(how, x, _integers("s", s), _integers("axes", axes), norm, workers, plan)
