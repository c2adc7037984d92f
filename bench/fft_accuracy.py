"""Compares the relative L2 error of mulacc.fft with FFTW's, against SciPy's long double."""

import ctypes
import sys

import numpy as np
import scipy.fft

import mulacc

LENGTHS = [*range(2, 2049), 4096, 6561, 10007, 16384, 44100, 48000, 65536, 65537, 1 << 20]
ESTIMATE = 64


def fftw(name: str, x: np.ndarray, n: int, like: np.ndarray) -> np.ndarray:
    """Return FFTW's transform of each row, not normalised."""
    suffix = "f" if x.real.dtype == np.float32 else ""
    library = ctypes.CDLL(f"libfftw3{suffix}.so.3")
    kind = {"fft": "dft", "rfft": "dft_r2c", "irfft": "dft_c2r"}[name]
    planner = library[f"fftw{suffix}_plan_{kind}_1d"]
    planner.restype = ctypes.c_void_p
    row, out, results = np.empty_like(x[0]), np.empty_like(like[0]), np.empty_like(like)
    sign = [-1] if name == "fft" else []
    plan = ctypes.c_void_p(planner(n, row.ctypes, out.ctypes, *sign, ESTIMATE))
    for given, result in zip(x, results, strict=True):
        row[:] = given
        library[f"fftw{suffix}_execute"](plan)
        result[:] = out
    library[f"fftw{suffix}_destroy_plan"](plan)
    return results


def errors(name: str, dtype: type, n: int) -> list[float]:
    """Return mulacc's error and FFTW's, in epsilons, over several inputs."""
    parts = np.random.default_rng(n).random((2, max(4, 2000 // n), n), dtype) - 0.5
    x = parts[0] if name == "rfft" else parts[0] + 1j * parts[1]
    norm = "forward" if name == "irfft" else None
    exact = getattr(scipy.fft, name)(x.astype(np.result_type(x, np.longdouble)), n, norm=norm)
    ours = np.stack([getattr(mulacc.fft, name)(row, n, norm=norm) for row in x])
    scale = np.linalg.norm(exact) * np.finfo(dtype).eps
    return [float(np.linalg.norm(got - exact) / scale) for got in (ours, fftw(name, x, n, ours))]


def main() -> int:
    failures = 0
    for dtype in (np.float32, np.float64):
        for name in ("fft", "rfft", "irfft"):
            ours, theirs = np.transpose([errors(name, dtype, n) for n in LENGTHS])
            excess = ours / np.maximum(theirs, 0.5)
            failures += np.count_nonzero(~(excess <= 2))
            print(
                f"{name} {dtype.__name__}: mean {ours.mean():.2f} eps (FFTW {theirs.mean():.2f}), "
                f"largest {ours.max():.2f} ({theirs.max():.2f}), at worst {excess.max():.2f} times "
                f"FFTW's, at n = {LENGTHS[excess.argmax()]}"
            )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
