"""Times products by quantised weights on a GPU, beside cuBLAS's with the same weights in bf16."""

import argparse
import functools
import math
import random
import statistics
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

import mulacc
from timing import compare, copies_for

LEVELS = np.sinh(np.linspace(-1.9, 2, 16))
PLAIN = {
    "int4": {"dtype": "int4", "group_size": 128},
    "uint4/32": {"dtype": "uint4", "group_size": 32},
    "int8": {"dtype": "int8", "group_size": 128},
    "table": {"dtype": "uint4", "group_size": 64, "table": LEVELS},
}
FP8 = {"e4m3": {"axis": 0}, "e4m3/128": {"group_size": 128}}
COMMON_BLOCKS = ["q4_0", "q8_0", "q4_k", "q5_k", "q6_k"]
OTHER_BLOCKS = ["q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "iq4_nl", "iq4_xs", "mxfp4"]
ROWS = 1, 16, 32, 96, 256, 512, 1024, 4096
# These are (k, n) in Llama 2 7B and Llama 3 8B.
SHAPES = [(4096, 11008), (4096, 28672), (14336, 4096)]
SWEEP_CASES = 30
# The result is rounded to bf16, and with many rows so is each weight.
TOLERANCE = 4e-3


Weights = mulacc.Packed | mulacc.Quantized


class Case(NamedTuple):
    kind: str
    m: int
    k: int
    n: int


def cases(name: str, seed: int) -> Iterator[Case]:
    if name == "sweep":
        rng = random.Random(seed)
        for _ in range(SWEEP_CASES):
            kind = rng.choice([*PLAIN, *PLAIN, *COMMON_BLOCKS, *COMMON_BLOCKS, *OTHER_BLOCKS])
            m, k, n = (2 ** rng.uniform(*ends) for ends in ((0, 12), (10, 14), (10, 15)))
            yield Case(kind, int(m), int(k) // 256 * 256, int(n) // 64 * 64)
        return
    for kind in {"plain": [*PLAIN, *FP8], "blocks": COMMON_BLOCKS + OTHER_BLOCKS}[name]:
        for k, n in SHAPES if kind == "int4" else SHAPES[:1]:
            yield from (Case(kind, m, k, n) for m in ((1, 96) if kind in OTHER_BLOCKS else ROWS))


@functools.cache
def some_blocks(name: str) -> torch.Tensor:
    """Return the bytes of runs of 256 weights. Only the CPU quantises to blocks, and slowly."""
    values = np.random.default_rng(0).standard_normal((256, 512), np.float32) / 64
    return torch.from_numpy(mulacc.encode_blocks(values, name)).cuda()


def quantise(w: torch.Tensor, kind: str) -> Weights:
    """Return [k, n] weights for an [n, k] matrix. Those in a block format have only its shape."""
    if kind in PLAIN:
        return mulacc.pack(w.T, **PLAIN[kind])
    if kind in FP8:
        return mulacc.quantize(w, "e4m3", **FP8[kind]).T
    runs = some_blocks(kind)
    chosen = torch.randint(len(runs), (w.numel() // 256,), device="cuda")
    return mulacc.pack_blocks(runs[chosen], kind, w.shape)


def size_of(w: Weights) -> int:
    return w.nbytes if isinstance(w, mulacc.Packed) else math.prod(w.shape) + w.scale.nbytes


def values_of(w: Weights, out: torch.Tensor) -> torch.Tensor:
    """Fill and return an [n, k] matrix."""
    if isinstance(w, mulacc.Packed):
        return w.columns(out=out)
    return mulacc.dequantize(w.T, "bf16" if out.dtype == torch.bfloat16 else "f32", out=out)


@functools.lru_cache(1)
def weights_for(kind: str, k: int, n: int) -> tuple[list[Weights], list[torch.Tensor]]:
    """Return enough of ours and of the peer's that none stays in L2. The first ones are equal."""
    w = torch.randn(n, k, dtype=torch.bfloat16, device="cuda").mul_(1 / 64)
    ours = [quantise(w, kind)]
    ours += [quantise(w, kind) for _ in range(copies_for(size_of(ours[0])) - 1)]
    values_of(ours[0], w)
    return ours, [w.clone().T for _ in range(copies_for(w.nbytes))]


def measure(case: Case, context: mulacc.Context) -> float:
    """Print a row, and return the ratio."""
    ours, theirs = weights_for(case.kind, case.k, case.n)
    a = torch.randn(case.m, case.k, dtype=torch.bfloat16, device="cuda")
    outs = [torch.full((case.m, case.n), math.nan, dtype=a.dtype, device="cuda") for _ in range(2)]
    choice = mulacc.query(mulacc.matmul, a, ours[0], out=outs[0], context=context)
    workspace = torch.empty(choice["workspace_bytes"] + 1, dtype=torch.uint8, device="cuda")
    product = functools.partial(mulacc.matmul, a, out=outs[0], workspace=workspace, context=context)
    own, peer, ratio = compare(
        lambda i: product(ours[i % len(ours)]),
        lambda i: torch.mm(a, theirs[i % len(theirs)], out=outs[1]),
    )
    found = product(ours[0])[-16:].float()
    values = torch.empty(case.n, case.k, device="cuda")
    exact = a[-16:].float() @ values_of(ours[0], values).T
    if not (error := float((found - exact).norm() / exact.norm())) < TOLERANCE:
        raise SystemExit(f"{case} has the relative error {error}")
    print(
        f"{case.kind:8} {case.m:5} {case.k:5} {case.n:5} {own * 1e6:8.1f} {peer * 1e6:8.1f}",
        f"{ratio:5.2f} {size_of(ours[0]) / own / 1e12:5.2f} {choice['kernel']} {choice['method']}",
        flush=True,
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets = "plain", "blocks", "sweep"
    parser.add_argument("--set", action="append", choices=sets, help="by default, all")
    parser.add_argument("--seed", type=int, default=1, help="of the sweep")
    parser.add_argument("--disable", help="a feature of the GPU, such as wgmma")
    arguments = parser.parse_args()
    context = mulacc.Context(device="cuda", disable=arguments.disable)
    torch.manual_seed(1)
    print(f"{mulacc.devices()[0]['name']}, PyTorch {torch.__version__}")
    for name in arguments.set or sets:
        print("weights      m     k     n  ours us  peer us ratio  TB/s kernel")
        ratios = {case: measure(case, context) for case in cases(name, arguments.seed)}
        worst = min(ratios, key=ratios.__getitem__)
        mean = statistics.geometric_mean(ratios.values())
        print(f"{name}: geometric mean {mean:.2f}, least {ratios[worst]:.2f} for {worst}")


if __name__ == "__main__":
    main()
