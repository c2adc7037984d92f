"""Times products with weights in each block format: one row from memory, and many rows."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import mulacc

FORMATS = "q2_k q3_k q4_0 q4_1 q4_k q5_0 q5_1 q5_k q6_k q8_0 iq4_nl iq4_xs mxfp4 e4m3".split()  # noqa: SIM905
ROUNDS = 7


def seconds(calls: Sequence[Callable[[], Any]]) -> float:
    """Return the mean time of making each call once."""
    start = time.perf_counter()
    for call in calls:
        call()
    return (time.perf_counter() - start) / len(calls)


def bound_products(a: Any, copies: Sequence[Any], *, quantize_a: bool) -> list[Any]:  # noqa: ANN401
    """Return a call for each copy of the weights, after checking a result."""
    calls = [
        mulacc.bind(lambda w=w: mulacc.matmul(a, w, quantize_a=quantize_a))  # type: ignore[misc]
        for w in copies
    ]
    want = a[:2] @ copies[0].rows()
    tolerance = (2e-2 if quantize_a else 1e-4) * np.abs(want).max()
    np.testing.assert_allclose(calls[0]()[:2], want, 0, tolerance)
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS)
    parser.add_argument("--size", type=int, default=2048, help="k and n, a multiple of 256")
    parser.add_argument("--rows", type=int, default=512)
    parser.add_argument("--cold", type=int, default=256, help="the MiB that one row goes through")
    options = parser.parse_args()
    size, rng = options.size, np.random.default_rng(0)
    a = rng.standard_normal((options.rows, size), np.float32)
    columns = rng.standard_normal((size, 64), np.float32)
    plain = np.ones(options.cold << 18, np.uint32)
    mulacc.set_num_threads(1)

    print(f"{'':8}{'one row, GB/s':>27}{f'{options.rows} rows, GOPS':>20}")
    print(f"{'format':8}{'read':>9}{'f32 a':>9}{'int8 a':>9}{'f32 a':>11}{'int8 a':>9}")
    for name in options.formats:
        data = np.tile(mulacc.encode_blocks(columns, name), (size // 64, 1))
        count = 1 + plain.nbytes // data.nbytes
        copies = [mulacc.pack_blocks(data, name, (size, size)) for _ in range(count)]
        # Each case has its calls, and the bytes or operations in one of them.
        cases: list[tuple[Sequence[Any], int]] = [([plain.max], plain.nbytes)]
        for rows, weights, work in (a[:1], copies, data.nbytes), (a, copies[:1], 2 * a.size * size):
            cases += [(bound_products(rows, weights, quantize_a=q), work) for q in (False, True)]
        rounds = [[work / seconds(calls) / 1e9 for calls, work in cases] for _ in range(ROUNDS)]
        read, *ours = (statistics.median(rates) for rates in zip(*rounds, strict=True))
        print(f"{name:8}{read:9.1f}{ours[0]:9.1f}{ours[1]:9.1f}{ours[2]:11.0f}{ours[3]:9.0f}")


if __name__ == "__main__":
    main()
