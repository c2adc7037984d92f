"""Times the product of a mixture of experts on a GPU, beside `torch._grouped_mm`."""

import random
import statistics
from typing import NamedTuple

import torch

import mulacc
from timing import begin, compare, copies_for


class Case(NamedTuple):
    experts: int
    chosen: int  # by each token
    tokens: int
    k: int
    n: int
    dense_along_k: bool = True


# These are the two products of a layer of Mixtral 8x7B, Qwen3-30B-A3B and DeepSeek-V2-Lite.
LAYERS = [
    (experts, chosen, k, n)
    for experts, chosen, width, hidden in [
        (8, 2, 4096, 14336),
        (128, 8, 2048, 768),
        (64, 6, 2048, 1408),
    ]
    for k, n in [(width, 2 * hidden), (hidden, width)]
]
MODELS = [
    Case(experts, chosen, tokens, k, n)
    for experts, chosen, k, n in LAYERS
    for tokens in (1, 64, 512, 4096)
]


def sweep(seed: int) -> list[Case]:
    draw = random.Random(seed)
    return [
        Case(
            draw.choice([4, 8, 16, 32, 60, 128]),
            draw.choice([1, 2, 4]),
            round(2 ** draw.uniform(0, 14)),
            *(8 * round(2 ** draw.uniform(5, 9)) for _ in range(2)),
            draw.random() < 0.6,
        )
        for _ in range(16)
    ]


def measure(case: Case, context: mulacc.Context) -> float:
    """Some experts are several times as popular as others, as in a trained model."""
    popularity = torch.randn(case.experts, device="cuda").mul(0.5).exp()
    choices = popularity.expand(case.tokens, -1).multinomial(case.chosen)
    counts = choices.flatten().bincount(minlength=case.experts).int()
    ends, rows = counts.cumsum(0).int(), choices.numel()
    read = 2 * int(counts.count_nonzero()) * case.k * case.n
    a = torch.randn(rows, case.k, dtype=torch.bfloat16, device="cuda")
    stacks = [
        torch.randn(case.experts, case.n, case.k, dtype=a.dtype, device="cuda").mT
        for _ in range(min(8, copies_for(read)))
    ]
    stacks = [x if case.dense_along_k else x.contiguous() for x in stacks]
    bound = [mulacc.bind(mulacc.grouped_matmul, a, x, counts, context=context) for x in stacks]
    got, expected = torch.from_dlpack(bound[0]()), torch._grouped_mm(a, stacks[0], ends)
    if not (got - expected).float().norm() <= 2**-8 * expected.float().norm():
        raise SystemExit(f"{case} differs from PyTorch's result")
    own, theirs, ratio = compare(
        lambda i: bound[i % len(bound)](),
        lambda i: torch._grouped_mm(a, stacks[i % len(stacks)], ends),
    )
    shape = "{:3} {:1} {:5} {:5} {:5} ".format(*case) + "nk"[case.dense_along_k]
    rates = f"{2 * rows * case.k * case.n / own / 1e12:4.0f} {read / own / 1e12:5.2f}"
    print(f"{shape} {own * 1e6:7.1f} {theirs * 1e6:7.1f} {rates} {ratio:5.2f}", flush=True)
    return ratio


def main() -> None:
    seed = begin(__doc__)
    print("experts, those of a token, tokens, k, n, the weights' dense axis;")
    print("our and the peer's microseconds; TFLOPS; TB/s of weights; ratio")
    sets = {"models": MODELS, "sweep": sweep(seed), "without_wgmma": MODELS[8:16]}
    for name, cases in sets.items():
        context = mulacc.Context(device="cuda", disable="wgmma" if "wgmma" in name else None)
        ratios = [measure(case, context) for case in cases]
        print(f"{name}: mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}\n")


if __name__ == "__main__":
    main()
