"""The thread count changes no bit of a signal's convolution, filtering or short-time transform."""

from functools import partial

import numpy as np
import pytest

from mulacc import signal
from sweep import sweep

TYPES = (np.float32, np.float32, np.float64, np.complex64, np.complex128)


def convolutions(draw):
    dtype, method = draw.choice(TYPES), draw.one("auto", "direct", "fft")
    shape = draw.sizes(draw.one(1, 1, 2, 3), draw.size(5000, 50_000))
    most = (200 if method == "direct" else 10_000) ** (1 / len(shape))
    x = draw.array(dtype, *shape)
    taps = draw.array(dtype, *(draw.size(1, min(size, most)) for size in shape))
    function = draw.one(signal.convolve, signal.correlate)
    return partial(function, x, taps, draw.one("full", "same", "valid"), method)


def stream(taps, x, method, *, context):
    running = signal.FIR(taps, method=method, context=context)
    return [running(part) for part in np.array_split(x, 2, -1)]


def filters(draw):
    dtype, method = draw.choice(TYPES), draw.one("direct", "fft")
    x, taps = draw.array(dtype, *draw.sizes(2, 40_000)), draw.array(dtype, draw.size(1, 400))
    x = x.T if x.shape[1] < x.shape[0] else x
    return draw.one(
        partial(signal.lfilter, taps, 1, x, method=method),
        partial(stream, taps, x, method),
        partial(signal.polyval, taps[:20], x),
    )


def short_time(draw):
    x = draw.array(draw.choice(TYPES[:3]), draw.size(1, 4), draw.size(4000, 20_000))
    size = draw.size(8, 2000)
    how = {"nperseg": size, "noverlap": draw.one(size // 2, size * 3 // 4)}
    if draw.chance():
        return partial(signal.stft, x, **how)
    return partial(signal.istft, signal.stft(x, **how)[2], **how)


@pytest.mark.parametrize("kind", [convolutions, filters, short_time])
def test_random_calls(kind):
    sweep(kind, 20)
