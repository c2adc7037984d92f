"""Times mulacc.fft and mulacc.signal beside SciPy, on one thread, in alternation."""

import functools
import statistics
import timeit
from collections.abc import Callable

import numpy as np
import scipy.fft
import scipy.signal

import mulacc


def compare(title: str, ours: Callable[[], object], *theirs: Callable[[], object]) -> None:
    """Print mulacc's time, and its speed over the fastest rival's."""
    calls = (ours, *theirs)
    expected = theirs[0]()
    np.testing.assert_allclose(ours(), expected, 0, 1e-4 * np.abs(expected).max())
    counts = [1 + int(2e-3 / timeit.timeit(call, number=1)) for call in calls]
    rounds = [
        [timeit.timeit(c, number=n) / n for c, n in zip(calls, counts, strict=True)]
        for _ in range(9)
    ]
    ratio = min(statistics.median(r[i] / r[0] for r in rounds) for i in range(1, len(calls)))
    print(f"{title:36} {1e6 * statistics.median(r[0] for r in rounds):10.1f} us {ratio:6.2f}x")


def main() -> None:
    mulacc.set_num_threads(1)
    generator = np.random.default_rng(0)
    for dtype in (np.float32, np.float64):
        for n in (4096, 10007, 16384, 48000, 65536, 1 << 20):
            real, imaginary = generator.standard_normal((2, n), dtype)
            for name, x in (("fft", real + 1j * imaginary), ("rfft", real)):
                calls = (functools.partial(getattr(m, name), x) for m in (mulacc.fft, scipy.fft))
                compare(f"{name} of {n} {x.dtype}", *calls)
        audio = generator.standard_normal(480000, dtype)
        for count in (31, 255, 8191):
            taps = generator.standard_normal(count, dtype)
            compare(
                f"lfilter of {count} {taps.dtype} taps",
                functools.partial(mulacc.signal.lfilter, taps, 1, audio),
                functools.partial(scipy.signal.lfilter, taps, dtype(1), audio),
                lambda x=audio, b=taps: np.convolve(x, b)[: len(x)],
            )
            compare(
                "  by FFT",
                functools.partial(mulacc.signal.lfilter, taps, 1, audio, method="fft"),
                lambda x=audio, b=taps: scipy.signal.oaconvolve(x, b)[: len(x)],
            )
        compare(
            f"stft of 400 {audio.dtype}, hop 160",
            lambda x=audio: mulacc.signal.stft(x, nperseg=400, noverlap=240)[2],
            lambda x=audio: scipy.signal.stft(x, nperseg=400, noverlap=240)[2],
        )


if __name__ == "__main__":
    main()
