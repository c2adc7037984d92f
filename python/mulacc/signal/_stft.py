"""The short-time Fourier transform and its inverse, with the arguments of scipy.signal."""

from __future__ import annotations

import ctypes
import warnings
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.call import Call, SignalOptions
from .._arrays.inputs import Array, DType, as_array
from .._arrays.results import new_output
from .._base.arguments import Shape, Unpack, axis_index, check_limits, code_of, integer, real
from .._base.dtypes import complex_of, inexact_type, real_of
from .._devices.device_array import DeviceArray
from .._devices.dispatch import on_any_device
from .._devices.streams import place
from .._ffi import abi, library
from .._recording import recorder
from .._repeat.operators import repeating
from ._windows import Window, leaves_gaps, sums_of, weights_of

Scaling = Literal["spectrum", "psd"]


_CALLER = 3  # This stack level points a warning past the wrapper that these functions have.
_BOUNDARIES = {
    None: abi.STFT_ZEROS,
    "zeros": abi.STFT_ZEROS,
    "even": abi.STFT_EVEN,
    "odd": abi.STFT_ODD,
    "constant": abi.STFT_EDGE,
}


def _count(name: str, value: float | None) -> int | None:
    """Return a number of samples, which may have been worked out in floats."""
    if value is not None and value % 1:
        raise ValueError(f"{name} is {value}; it must be a whole number")
    return None if value is None else int(value)


class _Framing(NamedTuple):
    """The last members of mulacc_stft_params."""

    pad: int
    hop: int
    fft_length: int
    scale: float


def _framing(
    weights: Array,
    noverlap: int | None,
    nfft: int | None,
    scaling: Scaling,
    fs: float,
    pad: int | None,
    scale: float | None,
) -> _Framing:
    """Return the framing of the forward transform."""
    n = len(weights)
    overlap = n // 2 if noverlap is None else integer("noverlap", noverlap)
    length = n if nfft is None else integer("nfft", nfft)
    if not -(1 << 60) < overlap < n:
        raise ValueError(f"noverlap is {noverlap}; it must be less than the window's {n}")
    if not n <= length <= 1 << abi.MAX_FFT_LOG2:
        raise ValueError(
            f"nfft is {nfft}; it must be from the window's {n} to 2^{abi.MAX_FFT_LOG2}"
        )
    ends = n // 2 if pad is None else integer("pad", pad)
    if not 0 <= ends <= 1 << abi.MAX_FFT_LOG2:
        raise ValueError(f"pad is {pad}; it must be 0 to 2^{abi.MAX_FFT_LOG2}")
    if not real("fs", fs) > 0:
        raise ValueError(f"fs is {fs}; it must be positive")
    density = code_of("scaling", scaling, {"spectrum": 0, "psd": 1})
    if scale == 0:
        raise ValueError("scale is 0; the transform could not be undone")
    if scale is None:
        total, squares = sums_of(_on_host(weights))
        if not (gain := np.sqrt(fs * squares) if density else abs(total)):
            raise ValueError("the window's weights add up to 0; give a scale")
        scale = float(1 / gain)
    return _Framing(ends, n - overlap, length, real("scale", scale))


def _on_host(weights: Array) -> Array:
    return weights if isinstance(weights, np.ndarray) else weights.numpy()


def _window_input(call: Call, weights: Array, dtype: DType) -> bytes:
    """Return the window's mulacc_tensor. In a call on a GPU, one on the host is sent there."""
    if (where := place.get()) is not None and isinstance(weights, np.ndarray):
        there = DeviceArray(weights.shape, dtype)
        there._upload(weights.astype(dtype, casting="same_kind"), where.queue.handle)
        weights = cast(Array, there)
    return call.input("window", weights, dtype)


def _moved(x: Array, sources: Shape, places: Shape) -> Array:
    """Do what `np.moveaxis` does, to an array on any device."""
    order = [axis for axis in range(x.ndim) if axis not in [i % x.ndim for i in sources]]
    for to, source in sorted(zip((i % x.ndim for i in places), sources, strict=True)):
        order.insert(to, source % x.ndim)
    return x.transpose(order)


def _result(call: Call, shape: Shape, dtype: DType, axis: int) -> tuple[Array, Array]:
    """Return the array to write, and the result: the same with its last axis moved to `axis`."""
    check_limits("the result", shape)
    if call.out is None:
        written = new_output(shape, dtype)
        return written, _moved(written, (-1,), (axis,))
    out = call.result((*shape[:axis], shape[-1], *shape[axis:-1]), dtype, None, (dtype,))
    return _moved(out, (axis,), (-1,)), call.returned(out)


def _params(*members: float) -> bytes:
    return bytes(abi.StftParams(ctypes.sizeof(abi.StftParams), *members))


@repeating
def _forward(
    x: Array,
    weights: Array,
    axis: int,
    count: int,
    dtype: DType,
    params: tuple[Any, ...],
    **options: Any,  # noqa: ANN401
) -> Array:
    """Return `count` frames of `x` as a `dtype`, given the members of mulacc_stft_params."""
    call, signal, length = Call(**options), _moved(x, (axis,), (-1,)), params[-2]
    shape = (*signal.shape[:-1], count, length if dtype.kind == "c" else length // 2 + 1)
    frames, spectra = _result(call, shape, complex_of(dtype), axis)
    tensors = call.input("x", signal, dtype), _window_input(call, weights, real_of(dtype))
    call.run(library.stft, *tensors, call.output(frames), _params(*params))
    return spectra


@repeating
def _inverse(
    x: Array,
    weights: Array,
    axes: Shape,
    samples: int,
    own: DType,
    params: tuple[Any, ...],
    **options: Any,  # noqa: ANN401
) -> Array:
    """Return signals of the type `own`, from spectra with these axes of time and frequency."""
    call, frames, (time, frequency) = Call(**options), _moved(x, axes, (-2, -1)), axes
    written, signal = _result(call, (*frames.shape[:-2], samples), own, time - (frequency < time))
    tensors = call.input("Zxx", frames, complex_of(own)), _window_input(call, weights, real_of(own))
    call.run(library.istft, *tensors, call.output(written), _params(0, *params))
    return signal


@on_any_device
def stft(
    x: ArrayLike,
    fs: float = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Literal[False] = False,
    return_onesided: bool = True,
    boundary: Literal["zeros", "even", "odd", "constant"] | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: Scaling = "spectrum",
    *,
    pad: int | None = None,
    scale: float | None = None,
    **options: Unpack[SignalOptions],
) -> tuple[Array, Array, Array]:
    """Return the frequencies, the times, and the spectra of windowed frames of `x`.

    In the spectra, frequency takes the place of `axis`, and time is a new last axis.

    Args:
        x: The signal.
        fs: Its samples a second.
        window: The weights; or "hann", "hamming", "blackman", "bartlett" or "boxcar".
        nperseg: The window's length: by default that of the weights, or 256. A named window
            is cut to a shorter signal's length, with a warning.
        noverlap: The samples that two frames share, by default half.
        nfft: The length to which zeros pad each frame.
        detrend: Only False.
        return_onesided: For a real signal, whether to leave out the negative frequencies.
        boundary: How half a window is added at each end, or None to add none.
        padded: Whether zeros fill up a last frame.
        axis: That of time.
        scaling: "spectrum" for amplitudes, or "psd" for the root of a power density.
        pad: How many samples `boundary` adds at each end, in place of half a window.
        scale: The factor of the spectra, in place of the one that `scaling` stands for.
        **options: Those of every signal operator. `out` is for the spectra.
    """
    nperseg, noverlap = _count("nperseg", nperseg), _count("noverlap", noverlap)
    if detrend:
        raise NotImplementedError(f"detrend is {detrend!r}; only False is offered")
    recorder.refuse("a short-time transform", has_query=True)
    array = as_array("x", x)
    check_limits("x", array.shape)
    axis = axis_index(axis, array.ndim)
    samples, dtype = array.shape[axis], inexact_type("x", array.dtype)
    if not samples:
        raise ValueError(f"x has shape {array.shape}, with no sample along axis {axis}")
    # Each warning starts as SciPy's does, because programs filter them by their first words.
    if isinstance(window, str) and (asked := 256 if nperseg is None else nperseg) > samples:
        warnings.warn(
            f"nperseg = {asked} is greater than input length {samples}, which is used instead",
            stacklevel=_CALLER,
        )
        nperseg = samples
    if return_onesided and dtype.kind == "c":
        warnings.warn(
            "Input data is complex, switching to return_onesided=False to keep every frequency",
            stacklevel=_CALLER,
        )
    weights = weights_of(window, nperseg, 256)
    params = _framing(weights, noverlap, nfft, scaling, fs, 0 if boundary is None else pad, scale)
    pad_mode = code_of("boundary", boundary, _BOUNDARIES)
    if len(weights) > samples:
        raise ValueError(f"the window has {len(weights)} weights, but x has {samples} samples")
    beyond = samples + 2 * params.pad - len(weights)
    count = 1 + (beyond + (-beyond % params.hop % len(weights) if padded else 0)) // params.hop

    dtype = dtype if return_onesided else complex_of(dtype)
    spectra = _forward(array, weights, axis, count, dtype, (pad_mode, *params), **options)
    first = len(weights) / 2 if boundary is None else len(weights) // 2 - params.pad
    times = np.arange(first, first + count * params.hop, params.hop, dtype=float)
    # These are the values of np.fft.rfftfreq, which takes several times as long.
    length, step = params.fft_length, 1 / fs
    one_sided = np.arange(length // 2 + 1.0) * (1 / (length * step))
    frequencies = np.fft.fftfreq(length, step) if dtype.kind == "c" else one_sided
    return frequencies, times if fs == 1 else times / fs, spectra


@on_any_device
def istft(
    Zxx: ArrayLike,
    fs: float = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
    scaling: Scaling = "spectrum",
    *,
    pad: int | None = None,
    scale: float | None = None,
    **options: Unpack[SignalOptions],
) -> tuple[Array, Array]:
    """Return the times and the signal whose `stft`, with these arguments, is nearest to `Zxx`.

    A sample that no window reaches is 0, with a warning. `boundary` says whether `stft` had one.
    """
    nperseg, noverlap = _count("nperseg", nperseg), _count("noverlap", noverlap)
    recorder.refuse("a short-time transform", has_query=True)
    array = as_array("Zxx", Zxx)
    check_limits("Zxx", array.shape)
    time, frequency = axis_index(time_axis, array.ndim), axis_index(freq_axis, array.ndim)
    if time == frequency or not array.shape[time] * array.shape[frequency]:
        raise ValueError(f"Zxx has shape {array.shape}; it needs an axis of frames and one of bins")
    count, bins = array.shape[time], array.shape[frequency]
    implied = 2 * (bins - 1) if input_onesided else bins
    weights = weights_of(window, nperseg, max(1, implied))
    if nfft is None:
        nfft = implied + (input_onesided and len(weights) == implied + 1)
    params = _framing(weights, noverlap, nfft, scaling, fs, pad if boundary else 0, scale)
    if bins != (needed := nfft // 2 + 1 if input_onesided else nfft):
        raise ValueError(
            f"Zxx has {bins} frequencies, but with nfft = {nfft} it needs {needed} bins"
        )

    dtype = complex_of(inexact_type("Zxx", array.dtype))
    samples = max(0, len(weights) + (count - 1) * params.hop - 2 * params.pad)
    own, members = real_of(dtype) if input_onesided else dtype, (*params[:-1], 1 / params.scale)
    signal = _inverse(array, weights, (time, frequency), samples, own, members, **options)
    if 0 not in signal.shape and leaves_gaps(_on_host(weights), params.hop, params.pad, count):
        hint = "" if boundary else "; a boundary in stft would cover the two ends"
        warnings.warn(
            f"NOLA condition failed, STFT may not be invertible. Samples that no window reaches "
            f"are 0{hint}",
            stacklevel=_CALLER,
        )
    times = np.arange(samples, dtype=float)
    return times if fs == 1 else np.divide(times, fs, out=times), signal
