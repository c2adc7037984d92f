"""The short-time Fourier transform and its inverse, with the arguments of scipy.signal."""

from __future__ import annotations

import ctypes
import operator
import warnings
from collections.abc import Callable
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.call import Call, SignalOptions
from .._arrays.inputs import Array, DType, as_array
from .._arrays.results import new_output
from .._base.arguments import Shape, Unpack, axis_index, check_limits, code_of, real
from .._base.dtypes import complex_of, inexact_type, real_of
from .._devices.device_array import DeviceArray
from .._devices.dispatch import on_any_device
from .._devices.streams import place
from .._ffi import abi, library
from .._recording import recorder

Window = str | ArrayLike
Scaling = Literal["spectrum", "psd"]

_CALLER = 3  # This stack level points a warning past the wrapper that public functions have.
_WINDOWS: dict[str, Callable[[int], Array]] = {
    "hann": np.hanning,
    "hamming": np.hamming,
    "blackman": np.blackman,
    "bartlett": np.bartlett,
    "boxcar": np.ones,
}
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


def _window(window: Window, length: int | None, default: int) -> Array:
    if length is not None and not 1 <= operator.index(length) <= 1 << abi.MAX_FFT_LOG2:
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
        return _WINDOWS[name](n + (ending != "symmetric" and n > 1))[:n]
    weights = as_array("window", window)
    if weights.ndim != 1 or not weights.size or length not in (None, len(weights)):
        raise ValueError(
            f"window has shape {weights.shape}; it must be a vector of nperseg weights"
        )
    return weights


def _params(
    weights: Array,
    noverlap: int | None,
    nfft: int | None,
    scaling: Scaling,
    fs: float,
    pad: int | None,
    scale: float | None,
) -> abi.StftParams:
    """Return the mulacc_stft_params of the forward transform."""
    n = len(weights)
    overlap = n // 2 if noverlap is None else operator.index(noverlap)
    length = n if nfft is None else operator.index(nfft)
    if not -(1 << 60) < overlap < n:
        raise ValueError(f"noverlap is {noverlap}; it must be less than the window's {n}")
    if not n <= length <= 1 << abi.MAX_FFT_LOG2:
        raise ValueError(
            f"nfft is {nfft}; it must be from the window's {n} to 2^{abi.MAX_FFT_LOG2}"
        )
    ends = n // 2 if pad is None else operator.index(pad)
    if not 0 <= ends <= 1 << abi.MAX_FFT_LOG2:
        raise ValueError(f"pad is {pad}; it must be 0 to 2^{abi.MAX_FFT_LOG2}")
    if not real("fs", fs) > 0:
        raise ValueError(f"fs is {fs}; it must be positive")
    density = code_of("scaling", scaling, {"spectrum": 0, "psd": 1})
    if scale == 0:
        raise ValueError("scale is 0; the transform could not be undone")
    if scale is None:
        wide = _on_host(weights).astype(float, casting="same_kind")
        if not (gain := np.sqrt(fs * (wide @ wide)) if density else abs(wide.sum())):
            raise ValueError("the window's weights add up to 0; give a scale")
        scale = float(1 / gain)
    factor = real("scale", scale)
    return abi.StftParams(ctypes.sizeof(abi.StftParams), 0, ends, n - overlap, length, factor)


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


def _leaves_gaps(weights: Array, hop: int, pad: int, count: int) -> bool:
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
    call, array = Call(**options), as_array("x", x)
    check_limits("x", array.shape)
    axis = axis_index(axis, array.ndim)
    signal, dtype = _moved(array, (axis,), (-1,)), inexact_type("x", array.dtype)
    samples = signal.shape[-1]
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
    weights = _window(window, nperseg, 256)
    params = _params(weights, noverlap, nfft, scaling, fs, 0 if boundary is None else pad, scale)
    params.pad_mode = code_of("boundary", boundary, _BOUNDARIES)
    if len(weights) > samples:
        raise ValueError(f"the window has {len(weights)} weights, but x has {samples} samples")
    beyond = samples + 2 * params.pad - len(weights)
    count = 1 + (beyond + (-beyond % params.hop % len(weights) if padded else 0)) // params.hop

    dtype = dtype if return_onesided else complex_of(dtype)
    bins = params.fft_length if dtype.kind == "c" else params.fft_length // 2 + 1
    shape = (*signal.shape[:-1], count, bins)
    frames, spectra = _result(call, shape, complex_of(dtype), axis)
    tensors = call.input("x", signal, dtype), _window_input(call, weights, real_of(dtype))
    call.run(library.stft, *tensors, call.output(frames), bytes(params))
    spacing = np.fft.fftfreq if dtype.kind == "c" else np.fft.rfftfreq
    first = len(weights) / 2 if boundary is None else len(weights) // 2 - params.pad
    times = (np.arange(count) * params.hop + first) / fs
    return spacing(params.fft_length, 1 / fs), times, spectra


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
    call, array = Call(**options), as_array("Zxx", Zxx)
    check_limits("Zxx", array.shape)
    time, frequency = axis_index(time_axis, array.ndim), axis_index(freq_axis, array.ndim)
    if time == frequency or not array.shape[time] * array.shape[frequency]:
        raise ValueError(f"Zxx has shape {array.shape}; it needs an axis of frames and one of bins")
    frames = _moved(array, (time, frequency), (-2, -1))
    count, bins = frames.shape[-2:]
    implied = 2 * (bins - 1) if input_onesided else bins
    weights = _window(window, nperseg, max(1, implied))
    if nfft is None:
        nfft = implied + (input_onesided and len(weights) == implied + 1)
    params = _params(weights, noverlap, nfft, scaling, fs, pad if boundary else 0, scale)
    if bins != (needed := nfft // 2 + 1 if input_onesided else nfft):
        raise ValueError(
            f"Zxx has {bins} frequencies, but with nfft = {nfft} it needs {needed} bins"
        )
    params.scale = 1 / params.scale

    dtype = complex_of(inexact_type("Zxx", array.dtype))
    samples = max(0, len(weights) + (count - 1) * params.hop - 2 * params.pad)
    shape, own = (*frames.shape[:-2], samples), real_of(dtype) if input_onesided else dtype
    written, signal = _result(call, shape, own, time - (frequency < time))
    tensors = call.input("Zxx", frames, dtype), _window_input(call, weights, real_of(dtype))
    call.run(library.istft, *tensors, call.output(written), bytes(params))
    if samples and written.size and _leaves_gaps(_on_host(weights), params.hop, params.pad, count):
        hint = "" if boundary else "; a boundary in stft would cover the two ends"
        warnings.warn(
            f"NOLA condition failed, STFT may not be invertible. Samples that no window reaches "
            f"are 0{hint}",
            stacklevel=_CALLER,
        )
    times = np.arange(samples, dtype=float)
    return times if fs == 1 else np.divide(times, fs, out=times), signal
