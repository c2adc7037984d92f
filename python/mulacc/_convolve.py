"""Convolution and correlation with the arguments of scipy.signal."""

import ctypes
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from . import _abi, _binding, _library
from ._arrays import Array, as_array, axis_index
from ._device import place
from ._placing import on_any_device
from ._runtime import Context, call_options, context_handle, query
from ._tensor import describe_whole, new_output
from ._types import common_inexact_type

Mode = Literal["full", "same", "valid"]
Method = Literal["auto", "direct", "fft"]
Axes = int | Sequence[int] | None

_MODES = {"full": _abi.SIGNAL_FULL, "same": _abi.SIGNAL_SAME, "valid": _abi.SIGNAL_VALID}
METHODS = {"auto": _abi.SIGNAL_AUTO, "direct": _abi.SIGNAL_DIRECT, "fft": _abi.SIGNAL_FFT}


def code_of(name: str, value: object, codes: dict[str, int]) -> int:
    """Return the library's number for one of the words that an argument can be."""
    if not isinstance(value, str) or value not in codes:
        raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(map(repr, codes))}")
    return codes[value]


class _Call:
    """The arguments of mulacc_signal_convolve, and the arrays that they point to."""

    def __init__(
        self, a: Array, b: Array, mode: Mode, method: Method, axes: Axes, correlates: bool
    ) -> None:
        if a.ndim != b.ndim:
            raise ValueError(f"in1 has shape {a.shape} and in2 has {b.shape}; their ranks differ")
        listed = range(a.ndim) if axes is None else np.atleast_1d(axes).tolist()
        convolved = {axis_index(axis, a.ndim) for axis in listed}
        if len(convolved) < len(listed):
            raise ValueError(f"axes is {axes}; they must be unique")
        if any(0 in (a.shape[axis], b.shape[axis]) for axis in convolved):
            raise ValueError(f"in1 has shape {a.shape} and in2 has {b.shape}; neither may be empty")
        params = _abi.SignalParams(
            ctypes.sizeof(_abi.SignalParams),
            code_of("method", method, METHODS),
            code_of("mode", mode, _MODES),
            correlates,
            sum(1 << axis for axis in range(a.ndim) if axis not in convolved),
        )
        shape = []
        for axis, (n, m) in enumerate(zip(a.shape, b.shape, strict=True)):
            lengths = {"full": max(0, n + m - 1), "same": n, "valid": abs(n - m) + 1}
            shape.append(lengths[mode] if axis in convolved else m if n == 1 else n)
        dtype = common_inexact_type(in1=a, in2=b)
        self.out = new_output(tuple(shape), dtype)
        self.keep: list[object] = []
        named = {"in1": a, "in2": b, "the result": self.out}
        tensors = [describe_whole(name, array, dtype, self.keep) for name, array in named.items()]
        self.arguments = (*tensors, bytes(params))

    def run(self, context: Context | None) -> Array:
        if place.get() is None:
            _binding.refuse("mulacc.signal")
        arguments = context_handle(context), *self.arguments, call_options(0, None, self.keep)
        _binding.run(_library.signal_convolve, arguments, (self.keep, context))
        return self.out


def _norms(x: Array) -> list[float]:
    return [
        float(np.linalg.norm(x.astype(float).ravel(), p)) if x.size else 0 for p in (1, 2, np.inf)
    ]


def _convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Mode,
    method: Method,
    correlates: bool,
    context: Context | None,
) -> Array:
    a, b = as_array("in1", in1, exact=True), as_array("in2", in2, exact=True)
    if a.dtype.kind not in "biu" or b.dtype.kind not in "biu":
        return _Call(a, b, mode, method, None, correlates).run(context)
    if place.get() is not None:
        raise TypeError("in1 and in2 are integers, whose exact convolution runs only on the CPU")
    # Integers are summed in float64, where these products of norms bound every partial sum.
    bounds = [x * y for x, y in zip(_norms(a), _norms(b)[::-1], strict=True)]
    bound = min(bounds)
    if bound >= 2**53:
        raise ValueError(
            f"these integers' sums could reach {bound:.3g}, past 2^53; cast them to floats"
        )
    method = (
        "direct"
        if code_of("method", method, METHODS) != _abi.SIGNAL_DIRECT and bounds[1] > 2**44
        else method
    )
    sums = np.rint(_Call(a, b, mode, method, None, correlates).run(context))
    return np.asarray(sums.astype(np.int64).astype(np.result_type(a, b)))


@on_any_device
def convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Mode = "full",
    method: Method = "auto",
    *,
    context: Context | None = None,
) -> Array:
    """Return the convolution of two arrays of the same rank, along every axis.

    Args:
        in1: Real, complex or integer. Two integer arrays give their exact result, in their type.
        in2: Likewise.
        mode: "full"; "same", for the middle in the shape of `in1`; or "valid", for the outputs that
            meet no padding.
        method: "direct", "fft" or "auto" for the cheaper. By FFT, an output's error follows the
            largest values near it, and a NaN spreads beyond the outputs that it belongs to.
        context: Limits for this call.
    """
    return _convolve(in1, in2, mode, method, False, context)


@on_any_device
def correlate(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Mode = "full",
    method: Method = "auto",
    *,
    context: Context | None = None,
) -> Array:
    """As `convolve`, with `in2` reversed and conjugated."""
    return _convolve(in1, in2, mode, method, True, context)


@on_any_device
def oaconvolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Mode = "full",
    axes: Axes = None,
    *,
    method: Method = "auto",
    context: Context | None = None,
) -> Array:
    """As `convolve`, along `axes`, and always in floats. The other axes broadcast."""
    return _Call(as_array("in1", in1), as_array("in2", in2), mode, method, axes, False).run(context)


@on_any_device
def fftconvolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Mode = "full",
    axes: Axes = None,
    *,
    context: Context | None = None,
) -> Array:
    """As `oaconvolve`, always by FFT."""
    return oaconvolve(in1, in2, mode, axes, method="fft", context=context)


def choose_conv_method(in1: ArrayLike, in2: ArrayLike, mode: Mode = "full") -> str:
    """Return the method that "auto" stands for with these floats: "direct" or "fft"."""
    call = _Call(as_array("in1", in1), as_array("in2", in2), mode, "auto", None, False)
    return query(_library.signal_convolve_query, None, *call.arguments, None)["method"]
