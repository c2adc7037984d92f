"""Times FP8 products on a GPU beside torch._scaled_mm, and quantising beside a copy."""

import argparse
import math
import random
import statistics
from collections.abc import Iterator
from typing import NamedTuple

import torch

import mulacc
from timing import Call, compare, copies_for

# These are n and k of layers of Llama 3 8B and of DeepSeek-V3.
LAYERS = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (7168, 2048), (24576, 1536))
ROWS = (1, 16, 32, 64, 128, 512, 2048, 8192)
# With "block", a's scales are 1x128 and b's 128x128. With "group", both are 1x128.
SCALINGS = ("tensor", "row", "block", "group")
SWEEP_CASES = 16
TOLERANCE = 3e-3  # Most of it is the rounding of the result to bf16.


class Case(NamedTuple):
    scaling: str
    m: int
    n: int
    k: int


def cases(name: str, seed: int) -> Iterator[Case]:
    if name != "sweep":
        yield from (Case(name, m, n, k) for m in ROWS for n, k in LAYERS)
        return
    rng = random.Random(seed)
    for scaling in SCALINGS * SWEEP_CASES:
        # The peer takes block scales only in these multiples.
        units = (1, 16, 16) if scaling in ("tensor", "row") else (4, 128, 512)
        limits = (1, 8192), (512, 16384), (512, 16384)
        sizes = (math.exp(rng.uniform(math.log(low), math.log(high))) for low, high in limits)
        yield Case(scaling, *(math.ceil(x / u) * u for x, u in zip(sizes, units, strict=True)))


def operand(
    lines: int, k: int, scaling: str
) -> tuple[mulacc.Quantized, torch.Tensor, torch.Tensor]:
    """Return lines along k as mulacc takes them, and their codes and scales as the peer does."""
    codes = (torch.randn(lines, k, dtype=torch.bfloat16, device="cuda") * 64).to(
        torch.float8_e4m3fn
    )
    shapes = {"tensor": (), "row": (lines, 1), "block": (lines // 128, k // 128)}
    scale = (torch.rand(shapes.get(scaling, (lines, k // 128)), device="cuda") + 0.5) / 64
    own = scale.repeat_interleave(128, 0) if scaling == "block" else scale
    q = mulacc.Quantized(codes, own, group_size=128 if scaling in ("block", "group") else None)
    return q, codes, scale.T.contiguous().T if scaling == "group" else scale


def calls(case: Case) -> tuple[Call, Call, list[torch.Tensor], torch.Tensor, str]:
    """Return ours and the peer's, their results, the exact last rows of those, and our kernel."""
    scaling, m, n, k = case
    of_a = "group" if scaling == "block" else scaling
    a, a_codes, a_scale = operand(m, k, of_a)
    if of_a == "group" and m % 4:  # The peer is given the next number of rows that it takes.
        _, a_codes, a_scale = operand(m + -m % 4, k, of_a)
    # Few rows read their weights from memory, so several copies take turns.
    weights = [operand(n, k, scaling) for _ in range(copies_for(n * k) if m <= 256 else 1)]
    own = [q.T for q, _, _ in weights]
    theirs = [(codes.T, scale.T if scale.ndim else scale) for _, codes, scale in weights]
    outs = [torch.zeros(x, n, dtype=torch.bfloat16, device="cuda") for x in (m, len(a_codes))]
    choice = mulacc.query(mulacc.matmul, a, own[0], out=outs[0])
    workspace = torch.empty(choice["workspace_bytes"] + 1, dtype=torch.uint8, device="cuda")

    def ours(i: int) -> None:
        mulacc.matmul(a, own[i % len(own)], out=outs[0], workspace=workspace)

    def peer(i: int) -> None:
        codes, scale = theirs[i % len(theirs)]
        torch._scaled_mm(a_codes, codes, a_scale, scale, out_dtype=torch.bfloat16, out=outs[1])

    left, right = (torch.from_dlpack(mulacc.dequantize(q)) for q in (a, own[0]))
    return ours, peer, outs, left[-64:] @ right, f"{choice['kernel']} {choice['method']}"


def measure(case: Case) -> float:
    """Print a row, and return the ratio."""
    ours, peer, outs, exact, kernel = calls(case)
    own, theirs, ratio = compare(ours, peer)
    ours(0)
    error = float((outs[0][-64:] - exact).norm() / exact.norm())
    if not error <= TOLERANCE:
        raise SystemExit(f"{case} has the relative error {error}")
    print(
        f"{case.scaling:8} {case.m:5} {case.n:5} {case.k:5} {own * 1e6:8.1f} {theirs * 1e6:8.1f}",
        f"{2e-12 * case.m * case.n * case.k / own:6.0f} {ratio:5.2f} {error:7.1e} {kernel}",
        flush=True,
    )
    return ratio


def measure_quantising(rows: int, k: int, name: str) -> None:
    """Print the time beside that of a copy. Quantising moves 5 bytes an element, and a copy 4."""
    count = copies_for(2 * rows * k)
    xs = [torch.randn(rows, k, dtype=torch.bfloat16, device="cuda") for _ in range(count)]
    copy, codes = torch.empty_like(xs[0]), torch.empty_like(xs[0], dtype=torch.float8_e4m3fn)
    axis, group_size = {"tensor": (None, None), "row": (0, None), "group": (1, 128)}[name]

    def ours(i: int) -> None:
        mulacc.quantize(xs[i % count], "e4m3", axis=axis, group_size=group_size, out=codes)

    own, theirs, _ = compare(ours, lambda i: copy.copy_(xs[i % count]))
    print(
        f"quantize {name:6} {rows:5} {k:5} {own * 1e6:8.1f} us {5e-9 * rows * k / own:6.0f} GB/s;",
        f"a copy {theirs * 1e6:8.1f} us {4e-9 * rows * k / theirs:6.0f} GB/s",
        flush=True,
    )


def main() -> None:
    sets = [*SCALINGS, "sweep", "quantize"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", action="append", choices=sets, help="by default, all")
    parser.add_argument("--seed", type=int, default=1, help="of the sweep")
    arguments = parser.parse_args()
    torch.manual_seed(1)
    print(f"{mulacc.devices()[0]['name']}, PyTorch {torch.__version__}")
    print("scales       m     n     k  ours us  peer us TFLOPS ratio   error kernel")
    for name in arguments.set or sets:
        if name == "quantize":
            for rows, k in (16, 4096), (2048, 4096), (8192, 14336):
                for scaling in "tensor", "row", "group":
                    measure_quantising(rows, k, scaling)
            continue
        ratios = [measure(case) for case in cases(name, arguments.seed)]
        mean = statistics.geometric_mean(ratios)
        print(f"{name:8} geometric mean {mean:.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
