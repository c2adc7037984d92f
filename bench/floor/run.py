"""Times plain Python calls of every operator on random cases, beside NumPy, SciPy and PyTorch.

Each case counts against its fastest peer. The report has the worst rows of each family, and how
many fall under 0.9 and 0.7 of that peer's speed. The exit status is 1 if any result was wrong.
"""

import argparse
import importlib
import os
import re
import statistics
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

# The contenders have three pools of threads between them. By default each spins for many
# milliseconds after a call, which would take cores from the next contender. These waits are a
# fraction of a millisecond: still far longer than the gap between one contender's calls.
os.environ |= {"GOMP_SPINCOUNT": "10000", "OPENBLAS_THREAD_TIMEOUT": "20"}
for inherited in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(inherited, None)

import numpy as np  # noqa: E402
import threadpoolctl  # noqa: E402
import torch  # noqa: E402

import mulacc  # noqa: E402
import pairs  # noqa: E402
from cases import Kind  # noqa: E402

# Each is a module here, whose KINDS names the functions that draw its cases.
FAMILIES = ("products", "convolutions", "operators", "transforms", "gradients")
GOAL, FLOOR = 0.9, 0.7


class Row(NamedTuple):
    kind: str
    name: str
    seconds: float
    peer: str
    ratio: float

    def __str__(self) -> str:
        return f"{self.ratio:6.2f} of {self.peer:8} {1e6 * self.seconds:10.1f} µs  {self.name}"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument(
        "--filter", type=re.compile, default="", help="keep the cases whose KIND#NUMBER matches"
    )
    parser.add_argument("--cases", type=int, default=12, help="of each kind")
    parser.add_argument("--seed", type=int, default=0, help="draw other cases")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, os.cpu_count()])
    parser.add_argument("--rounds", type=int, default=5, help="pairs of samples for each case")
    parser.add_argument("--worst", type=int, default=10, help="rows to print for each family")
    parser.add_argument("--bound", action="store_true", help="time mulacc.bind of each call")
    options = parser.parse_args()
    if min(options.cases, options.rounds, *options.threads) < 1 or options.seed < 0:
        parser.error("--cases, --rounds and --threads must be positive, and --seed not negative")
    return options


def sweep(kinds: dict[str, Kind], threads: int, options: argparse.Namespace) -> Iterator[Row]:
    for kind, draw in kinds.items():
        for number in range(options.cases):
            if not options.filter.search(f"{kind}#{number}"):
                continue
            # A case depends on no other, so that a filter draws the same one again.
            rng = np.random.default_rng([options.seed, zlib.crc32(kind.encode()), number])
            case = draw(rng, threads)
            name = f"{kind}#{number} {case.name}"
            if peer := pairs.wrong_against(case):
                sys.exit(f"{name}: mulacc's result differs from that of {peer}")
            ours = mulacc.bind(case.ours) if options.bound and case.binds else case.ours
            seconds, peer, ratio = pairs.compare(ours, case.peers, options.rounds)
            # Another tenant can spoil a few milliseconds, so a slow row gets a longer look.
            if ratio < GOAL:
                seconds, peer, ratio = pairs.compare(ours, case.peers, 2 * options.rounds + 1)
            yield Row(kind, name, seconds, peer, ratio)


def summary(title: str, rows: list[Row]) -> str:
    ratios = [row.ratio for row in rows]
    under = (f"{sum(ratio < limit for ratio in ratios):9}" for limit in (GOAL, FLOOR))
    mean = statistics.geometric_mean(ratios)
    return f"{title:28} {len(rows):5} {mean:6.2f} {min(ratios):6.2f} {' '.join(under)}"


def main() -> None:
    options = parse()
    print(f"{mulacc.info()['isa']}, NumPy {np.__version__}, PyTorch {torch.__version__}")
    families = {name: importlib.import_module(name).KINDS for name in options.family}
    torch.set_grad_enabled(False)
    for threads in dict.fromkeys(options.threads):
        threadpoolctl.threadpool_limits(threads)
        torch.set_num_threads(threads)
        mulacc.set_num_threads(threads)
        every: list[Row] = []
        print(f"\n{f'Threads: {threads}':28} cases   mean  worst under {GOAL} under {FLOOR}")
        for family, kinds in families.items():
            rows = list(sweep(kinds, threads, options))
            by_kind = defaultdict(list)
            for row in rows:
                by_kind[row.kind].append(row)
            for kind, own in by_kind.items():
                print(summary(f"  {kind}", own))
            if rows:
                worst = sorted(rows, key=lambda row: row.ratio)[: options.worst]
                print(summary(family, rows), *worst, sep="\n", flush=True)
            every += rows
        if not every:
            sys.exit(f"no case matches {options.filter.pattern!r}")
        print(summary("all", every))


if __name__ == "__main__":
    main()
