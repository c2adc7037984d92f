"""The windows of short-time transforms, and what follows from their weights."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.inputs import Array, DType, as_array
from .._base.arguments import integer
from .._ffi import abi

Window = str | ArrayLike
_Result = TypeVar("_Result")
_WINDOWS: dict[str, Callable[[int], Array]] = {
    "hann": np.hanning,
    "hamming": np.hamming,
    "blackman": np.blackman,
    "bartlett": np.bartlett,
    "boxcar": np.ones,
}
# What is worked out from a window takes longer than a short transform, so it is kept for this many
# windows of up to this many weights.
_KEPT_WINDOWS, _KEPT_WEIGHTS = 8, 8192


def _kept(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Remember a function of a window on the host, and of other arguments that can be hashed."""

    @functools.lru_cache(_KEPT_WINDOWS)
    def of_bytes(weights: bytes, dtype: DType, *rest: object) -> _Result:
        return function(np.frombuffer(weights, dtype), *rest)

    def kept(weights: Array, *rest: object) -> _Result:
        if len(weights) > _KEPT_WEIGHTS or weights.dtype.kind != "f":
            return function(weights, *rest)
        return of_bytes(weights.tobytes(), weights.dtype, *rest)

    return kept


def _named_window(name: str, n: int, is_periodic: bool) -> Array:
    return _WINDOWS[name](n + (is_periodic and n > 1))[:n]


_kept_named_window = functools.lru_cache(_KEPT_WINDOWS)(_named_window)


@_kept
def sums_of(weights: Array) -> tuple[float, float]:
    """Return the sums of the weights and of their squares."""
    wide = weights.astype(float, casting="same_kind")
    return float(wide.sum()), float(wide @ wide)


def weights_of(window: Window, length: int | None, default: int) -> Array:
    """Return a window's weights. A named one has the `length`, or else the `default`."""
    if length is not None and not 1 <= integer("nperseg", length) <= 1 << abi.MAX_FFT_LOG2:
        raise ValueError(f"nperseg is {length}; it must be 1 to 2^{abi.MAX_FFT_LOG2}")
    if isinstance(window, tuple) and window and isinstance(window[0], str):
        raise ValueError(f"window is {window!r}; pass a window with parameters as an array")
    if isinstance(window, str):
        name, _, ending = window.partition("_")
        if name not in _WINDOWS or ending not in ("", "periodic", "symmetric"):
            raise ValueError(
                f"window is {window!r}; it must be an array, or one of {', '.join(_WINDOWS)}"
            )
        n = length or default
        make = _kept_named_window if n <= _KEPT_WEIGHTS else _named_window
        return make(name, n, ending != "symmetric")
    weights = as_array("window", window)
    if weights.ndim != 1 or not weights.size or length not in (None, len(weights)):
        raise ValueError(
            f"window has shape {weights.shape}; it must be a vector of nperseg weights"
        )
    return weights


@_kept
def leaves_gaps(weights: Array, hop: int, pad: int, count: int) -> bool:
    """Whether the squared windows of `count` frames vanish at a sample, as mulacc_istft judges."""
    n = len(weights)
    hop = hop if count > 1 else n
    hops = -(-n // hop)
    # Away from the ends the sum has the period `hop`, so further frames add no new value.
    count = min(count, hops + 2 * (pad // hop + 1))
    squares = np.zeros((count - 1 + hops, hop))
    squares.reshape(-1)[:n] = np.square(weights, dtype=float)
    sums = squares.cumsum(axis=0)
    sums[count:] -= sums[: hops - 1].copy()
    kept = sums.reshape(-1)[pad : n + (count - 1) * hop - pad]
    return bool(kept.min() <= 1e-10 * squares.max())
