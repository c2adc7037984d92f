"""Times mulacc's attention on a GPU beside the fastest of PyTorch's back ends."""

import argparse
import random
import re
import statistics
import warnings
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import mulacc
from timing import Call, compare, copies_for, quickest

FLASH = {"flash": SDPBackend.FLASH_ATTENTION}
PEERS = {"cudnn": SDPBackend.CUDNN_ATTENTION, **FLASH, "efficient": SDPBackend.EFFICIENT_ATTENTION}


class Case(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    width: int
    causal: bool = False
    dtype: torch.dtype = torch.bfloat16
    padded: bool = False  # whether a mask hides each item's last keys


def sweep(seed: int) -> list[Case]:
    draw, cases = random.Random(seed), []
    for _ in range(16):
        keys, key_heads = round(2 ** draw.uniform(6, 13)), draw.choice([2, 4, 8, 12])
        queries = draw.choice([1, keys, keys, round(keys ** draw.random())])
        batch, heads = (
            round(2 ** draw.uniform(0, 14 - keys.bit_length())),
            key_heads * draw.choice([1, 4]),
        )
        width, dtype = (
            draw.choice([32, 64, 64, 80, 96, 128, 128, 256]),
            draw.choice([torch.bfloat16, torch.float16]),
        )
        cases.append(
            Case(
                batch,
                heads,
                key_heads,
                queries,
                keys,
                width,
                queries == keys and draw.random() < 0.5,
                dtype,
            )
        )
    return cases


PREFILL = [
    Case(16384 // n, heads, key_heads, n, n, width, causal)
    for heads, key_heads, width in [(32, 8, 128), (32, 32, 64), (8, 4, 256)]
    for n in (1024, 4096, 16384)
    for causal in (False, True)
]
SETS = {
    "prefill": PREFILL,
    "prompt": [Case(1, 32, 8, n, n, 128, causal=True) for n in (512, 2048)],
    "without_wgmma": [case for case in PREFILL if case.keys < 16384],
    "short": [
        Case(256, 12, 12, 197, 197, 64),
        Case(64, 16, 16, 257, 257, 80),
        Case(256, 12, 12, 128, 128, 64),
        Case(32, 16, 16, 512, 512, 64),
        Case(32, 16, 16, 512, 512, 64, padded=True),
    ],
    "decode": [
        *(Case(batch, 32, 8, 1, n, 128) for batch in (1, 8, 64) for n in (1024, 8192, 32768)),
        Case(16, 32, 32, 1, 2048, 64),
        Case(4, 8, 4, 1, 8192, 256),
    ],
    "f32": [Case(4, 16, 16, n, 2048, w, dtype=torch.float32) for n in (1, 2048) for w in (64, 128)],
}


def measure(case: Case, context: mulacc.Context, peers: dict[str, SDPBackend]) -> float:
    def operand(heads: int, length: int) -> torch.Tensor:
        return torch.randn(case.batch, heads, length, case.width, dtype=case.dtype, device="cuda")

    q, k = operand(case.heads, case.queries), operand(case.key_heads, case.keys)
    caches = [
        (torch.randn_like(k), torch.randn_like(k))
        for _ in range(copies_for(2 * k.nbytes) if case.queries == 1 else 1)
    ]
    lengths = torch.randint(case.keys // 2, case.keys, (case.batch, 1, 1, 1), device="cuda")
    mask = torch.arange(case.keys, device="cuda") < lengths if case.padded else None
    out = torch.full_like(q, torch.nan)
    options = {"causal": case.causal, "mask": mask, "out": out, "context": context}
    choice = mulacc.query(mulacc.nn.attention, q, k, k, **options)
    options["workspace"] = torch.empty(
        choice["workspace_bytes"] + 1, dtype=torch.uint8, device="cuda"
    )
    bound = [mulacc.bind(mulacc.nn.attention, q, *cache, **options) for cache in caches]

    def peer(backend: SDPBackend) -> Call:
        def call(i: int) -> torch.Tensor:
            with sdpa_kernel(backend):
                return scaled_dot_product_attention(
                    q,
                    *caches[i % len(caches)],
                    mask,
                    is_causal=case.causal,
                    enable_gqa=case.heads > case.key_heads,
                )

        return call

    name, fastest = quickest({name: peer(backend) for name, backend in peers.items()})
    bound[0]()
    expected = torch.as_tensor(fastest(0)).float()
    error = float((out - expected).norm() / expected.norm())
    if not error < max(torch.finfo(case.dtype).eps, 1e-5):
        raise SystemExit(f"{case} differs from PyTorch's result by {error}")
    own, theirs, ratio = compare(lambda i: bound[i % len(bound)](), fastest)
    flops = 4 * q.numel() * case.keys / (1 + case.causal)
    shape = (
        "{:3} {:2}/{:<2} {:5} {:5} {:3}".format(*case)
        + " "
        + ("mask" if case.padded else "causal" * case.causal).ljust(6)
    )
    rates = f"{flops / own / 1e12:4.0f} {2 * (k.nbytes + q.nbytes) / own / 1e12:5.2f}"
    times = f"{own * 1e6:7.1f} {theirs * 1e6:7.1f}"
    print(f"{shape} {times} {rates} {ratio:5.2f} {name:9} {choice['kernel']}", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sets", nargs="?", default="", help=f"a pattern for {', '.join(SETS)} and sweep"
    )
    parser.add_argument("--seed", type=int, default=0, help="draw other rows for the sweep")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # PyTorch explains each back end that declines a call.
    torch.manual_seed(1)
    print(f"{mulacc.devices()[0]['name']}, PyTorch {torch.__version__}")
    print(
        "batch, heads, queries, keys, width; our and the peer's microseconds; TFLOPS; TB/s; ratio"
    )
    for name, cases in (SETS | {"sweep": sweep(arguments.seed)}).items():
        if re.match(arguments.sets, name):
            portable = name == "without_wgmma"
            context = mulacc.Context(device="cuda", disable="wgmma" if portable else None)
            ratios = [measure(case, context, FLASH if portable else PEERS) for case in cases]
            print(
                f"{name}: mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}\n"
            )


if __name__ == "__main__":
    main()
