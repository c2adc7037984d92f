"""Convolution and correlation with the arguments of scipy.signal."""

from __future__ import annotations

import ctypes
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.call import Call, SignalOptions
from .._arrays.inputs import Array, DType, as_array, as_output
from .._base.arguments import Axis, Unpack, check_limits, code_of, distinct_axes
from .._base.dtypes import common_inexact_type
from .._base.variants import variant
from .._devices.context import Context
from .._devices.dispatch import on_any_device
from .._devices.streams import place
from .._ffi import abi, library
from .._recording import recorder
from .._recording.query import query

Mode = Literal["full", "same", "valid"]
Method = Literal["auto", "direct", "fft"]

_MODES = {"full": abi.SIGNAL_FULL, "same": abi.SIGNAL_SAME, "valid": abi.SIGNAL_VALID}
METHODS = {"auto": abi.SIGNAL_AUTO, "direct": abi.SIGNAL_DIRECT, "fft": abi.SIGNAL_FFT}


def _in_floats(
    a: Array,
    b: Array,
    mode: Mode,
    method: Method,
    axes: Axis,
    correlates: bool,
    options: SignalOptions,
) -> Array:
    """Call mulacc_signal_convolve, with both arrays cast to their common float type."""
    if a.ndim != b.ndim:
        raise ValueError(f"in1 has shape {a.shape} and in2 has {b.shape}; their ranks differ")
    check_limits("in1", a.shape)
    convolved = distinct_axes("axes", axes, a.ndim)
    if any(0 in (a.shape[axis], b.shape[axis]) for axis in convolved):
        raise ValueError(f"in1 has shape {a.shape} and in2 has {b.shape}; neither may be empty")
    params = abi.SignalParams(
        ctypes.sizeof(abi.SignalParams),
        code_of("method", method, METHODS),
        code_of("mode", mode, _MODES),
        correlates,
        sum(1 << axis for axis in range(a.ndim) if axis not in convolved),
    )
    shape = []
    for axis, (n, m) in enumerate(zip(a.shape, b.shape, strict=True)):
        lengths = {"full": max(0, n + m - 1), "same": n, "valid": abs(n - m) + 1}
        shape.append(lengths[mode] if axis in convolved else m if n == 1 else n)
    call, dtype = Call(**options), common_inexact_type(in1=a, in2=b)
    result = call.result(tuple(shape), dtype, None, (dtype,))
    tensors = call.input("in1", a, dtype), call.input("in2", b, dtype), call.output(result)
    call.run(library.signal_convolve, *tensors, bytes(params))
    return result if call.out is None else call.returned(result)


def _norms(x: Array) -> list[float]:
    """Return the 1-norm, the 2-norm and the maximum norm."""
    return [
        float(np.linalg.norm(x.astype(float).ravel(), p)) if x.size else 0 for p in (1, 2, np.inf)
    ]


def _narrowed(sums: Array, dtype: DType) -> Array:
    """Return whole numbers in the type of `out`, which must hold every one."""
    if dtype.kind not in "biu":
        raise TypeError(f"out has dtype {dtype}, but the convolution of integers gives integers")
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for extreme in (int(sums.min(initial=0)), int(sums.max(initial=0))):
        if not least <= extreme <= most:
            raise ValueError(f"out has dtype {dtype}, which cannot hold the sum {extreme}")
    return sums.astype(dtype.newbyteorder("="))


def _convolve(  # noqa: D417 - the public functions have no `correlates`
    correlates: bool,
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Mode = "full",
    method: Method = "auto",
    *,
    axes: Axis = None,
    **options: Unpack[SignalOptions],
) -> Array:
    """Return the convolution of two arrays of the same rank.

    Args:
        in1: Real, complex or integer. Two arrays of integers or booleans give their exact sums
            as int64, or as uint64 if that is their common type. `out` may then have any integer
            type that holds the sums.
        in2: Likewise.
        mode: "full"; "same", for the middle in the shape of `in1`; or "valid", for the outputs that
            meet no padding.
        method: "direct", "fft" or "auto" for the cheaper. By FFT, an output's error follows the
            largest ordinary samples near it. A NaN, an infinity or a huge sample still harms only
            the outputs that depend on it, except on a GPU with "fft".
        axes: Along which to convolve, by default all. The others broadcast.
        **options: Those of every signal operator.
    """
    a, b = as_array("in1", in1, exact=True), as_array("in2", in2, exact=True)
    if a.dtype.kind not in "biu" or b.dtype.kind not in "biu":
        return _in_floats(a, b, mode, method, axes, correlates, options)
    if place.get() is not None:
        raise TypeError("in1 and in2 are integers, whose exact convolution runs only on the CPU")
    recorder.refuse("a convolution of integers", has_query=True)
    # Integers are summed in float64, where these products of norms bound every partial sum.
    bounds = [x * y for x, y in zip(_norms(a), _norms(b)[::-1], strict=True)]
    bounds[1] *= 1 + 2**-20  # The other two are exact below 2^53, but roots are rounded.
    if min(bounds) >= 2**53:
        raise ValueError(
            f"these integers' sums could reach {min(bounds):.3g}, past 2^53; cast them to floats"
        )
    if code_of("method", method, METHODS) != abi.SIGNAL_DIRECT and bounds[1] > 2**44:
        method = "direct"
    call = Call(out=options.pop("out", None))
    sums = np.asarray(np.rint(_in_floats(a, b, mode, method, axes, correlates, options)))
    if call.out is not None:
        return call.deliver(_narrowed(sums, as_output(call.out, None).dtype))
    return sums.astype(np.uint64 if np.result_type(a, b) == np.uint64 else np.int64)


convolve = on_any_device(variant("convolve", _convolve, False))
correlate = on_any_device(
    variant("correlate", _convolve, True, "As `convolve`, with `in2` reversed and conjugated.")
)


@on_any_device
def oaconvolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Mode = "full",
    axes: Axis = None,
    *,
    method: Method = "auto",
    **options: Unpack[SignalOptions],
) -> Array:
    """As `convolve`, but always in floats."""
    a, b = as_array("in1", in1), as_array("in2", in2)
    return _in_floats(a, b, mode, method, axes, False, options)


def fftconvolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: Mode = "full",
    axes: Axis = None,
    **options: Unpack[SignalOptions],
) -> Array:
    """As `oaconvolve`, always by FFT."""
    return oaconvolve(in1, in2, mode, axes, method="fft", **options)


def choose_conv_method(
    in1: ArrayLike, in2: ArrayLike, mode: Mode = "full", *, context: Context | None = None
) -> str:
    """Return the method that "auto" stands for with these floats: "direct" or "fft"."""
    return query(oaconvolve, in1, in2, mode, context=context)["method"]
