"""Measure what a call from Python costs, on a product too small to take any time itself."""

import argparse
import statistics
import timeit
from collections.abc import Callable

import numpy as np

import mulacc

CALLS = 1000
ROUNDS = 31


def compare(name: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    """Check that two calls agree, time them in alternation, and print the medians."""
    np.testing.assert_allclose(np.array(ours()), np.array(theirs()), rtol=0, atol=1e-5)
    rounds = [[timeit.timeit(call, number=CALLS) for call in (ours, theirs)] for _ in range(ROUNDS)]
    medians = (1e6 * statistics.median(times) / CALLS for times in zip(*rounds, strict=True))
    print(f"{name:<24}" + "".join(f"{median:8.2f}" for median in medians))


def main() -> None:
    """Print microseconds a call for the common ways to call matmul."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    a, b, out = np.random.default_rng(1).uniform(-1, 1, (3, 4, 4)).astype(np.float32)
    bias = a[0].copy()
    packed = mulacc.pack(b)

    print(f"{'4x4 f32, microseconds':<24}{'mulacc':>8}{'NumPy':>8}")
    compare("plain", lambda: mulacc.matmul(a, b), lambda: np.matmul(a, b))
    compare("out=", lambda: mulacc.matmul(a, b, out=out), lambda: np.matmul(a, b, out=out))
    compare("packed weights", lambda: mulacc.matmul(a, packed), lambda: np.matmul(a, b))
    compare(
        "bias and ReLU",
        lambda: mulacc.matmul(a, b, bias=bias, activation="relu"),
        lambda: np.maximum(np.matmul(a, b) + bias, 0),
    )


if __name__ == "__main__":
    main()
