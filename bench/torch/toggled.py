"""Times one call with acceleration on and off, in alternation in one process."""

import statistics
import time
from collections.abc import Callable
from timeit import Timer

import torch

import mulacc

Call = Callable[[], object]
SAMPLE_SECONDS = 1e-3


def difference(call: Call) -> float:
    """Return the largest change that acceleration makes to a result, over its largest value."""
    results = []
    for enabled in False, True:
        mulacc.accelerate(enabled)
        torch.manual_seed(0)
        result = call()
        parts = result if isinstance(result, tuple) else (result,)
        results.append([part.detach().to(torch.cdouble) for part in parts if part is not None])
    return max(
        float((ours - theirs).abs().max() / theirs.abs().max().clamp(min=1))
        for theirs, ours in zip(*results, strict=True)
    )


def compare(call: Call, rounds: int) -> tuple[float, float]:
    """Return PyTorch's own seconds, and the median of its time over the accelerated one.

    The caller has made the call both ways already, so that each side has its plans and memory.
    """
    timer, seconds = Timer(call), {False: [], True: []}
    for turn in range(rounds):
        for enabled in (False, True)[:: -1 if turn % 2 else 1]:
            mulacc.accelerate(enabled)
            start = time.perf_counter()
            call()
            taken = time.perf_counter() - start
            # A short call would notice the caches that the other side has left.
            if taken < 10 * SAMPLE_SECONDS:
                count = 1 + int(SAMPLE_SECONDS / timer.timeit(1))
                taken = timer.timeit(count) / count
            seconds[enabled].append(taken)
    ratios = [theirs / ours for theirs, ours in zip(seconds[False], seconds[True], strict=True)]
    return statistics.median(seconds[False]), statistics.median(ratios)
