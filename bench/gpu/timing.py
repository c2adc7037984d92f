"""Times calls on a GPU against each other, by CUDA events around replays of their graphs."""

import argparse
import statistics
from collections.abc import Callable

import torch

import mulacc

Call = Callable[[int], object]  # its argument counts the calls, so that it can change operands
REPLAY_SECONDS = 0.004
ROUNDS = 12


def begin(description: str | None) -> int:
    """Start a benchmark whose one option is its sweep's seed, and return that."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0, help="draw other rows for the sweep")
    seed: int = parser.parse_args().seed
    torch.manual_seed(1)
    print(f"{mulacc.devices()[0]['name']}, PyTorch {torch.__version__}")
    return seed


def _repeated(call: Call, count: int) -> Callable[[], object]:
    return lambda: [call(i) is None for i in range(count)]


def _captured(call: Call, count: int) -> Callable[[], object]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call(0)
        graph.capture_begin()
        for i in range(count):
            call(i)
        graph.capture_end()
    torch.cuda.synchronize()
    return graph.replay


def _enqueue(replay: Callable[[], object]) -> tuple[torch.cuda.Event, torch.cuda.Event]:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    replay()
    end.record()
    return start, end


def copies_for(size: int) -> int:
    """Return how many operands of this many bytes must take turns, so that none stays in L2."""
    return min(64, -(-4 * torch.cuda.get_device_properties().L2_cache_size // size))


def quickest(peers: dict[str, Call]) -> tuple[str, Call]:
    """Return the fastest of the peers that accept the call, and its name."""
    times = {}
    for name, peer in peers.items():
        try:
            peer(0)
        except RuntimeError:
            continue
        replay = _captured(peer, 4)
        start, end = [_enqueue(replay) for _ in range(2)][-1]
        end.synchronize()
        times[name] = start.elapsed_time(end)
    name = min(times, key=times.__getitem__)
    return name, peers[name]


def compare(ours: Call, peer: Call, *, in_graphs: bool = True) -> tuple[float, float, float]:
    """Return the median seconds of each, and the median of the peer's time over ours.

    Calls that take much longer than enqueuing them does need no graphs.
    """
    prepare = _captured if in_graphs else _repeated
    trial = prepare(peer, 2)
    start, end = [_enqueue(trial) for _ in range(2)][-1]
    end.synchronize()
    count = max(2, min(64, round(REPLAY_SECONDS / (start.elapsed_time(end) / 2000))))
    graphs = prepare(ours, count), prepare(peer, count)
    # The clock follows the power drawn, so each goes first as often as second, after a warm-up.
    events = [(i, _enqueue(graphs[i])) for i in (0, 1, 1, 0) * (ROUNDS // 2 + 1)][4:]
    torch.cuda.synchronize()
    times = [
        [a.elapsed_time(b) / 1000 / count for i, (a, b) in events if i == side] for side in (0, 1)
    ]
    ratios = [theirs / own for own, theirs in zip(*times, strict=True)]
    return statistics.median(times[0]), statistics.median(times[1]), statistics.median(ratios)
