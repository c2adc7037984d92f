"""Times attention's gradient and a small GPT's training step beside eager PyTorch.

The two take turns in one process, and a row is the median ratio of those pairs. The results are
compared first, and the exit status is 1 if any differ.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import mulacc
from gpt import TorchGpt, train_gpt
from mulacc import nn

Call = Callable[[], object]
Row = tuple[str, Call, Call]

# The batch, the heads, the key heads, the length, the width, and whether it is causal.
ATTENTION = {
    "small GPT": (16, 4, 4, 128, 32, True),
    "MiniLM": (16, 12, 12, 128, 32, False),
    "ViT-base": (4, 12, 12, 197, 64, False),
    "SmolLM2": (1, 9, 3, 512, 64, True),
    "GPT-2": (1, 12, 12, 1024, 64, True),
    "Whisper-tiny": (1, 6, 6, 1500, 64, False),
    "one long head": (1, 1, 1, 4096, 128, True),
}
GPTS = {"small GPT": train_gpt.Sizes(), "wider GPT": train_gpt.Sizes(4, 384, 6, 256, 4)}
TYPES = {"f32": (torch.float32, 1e-4), "bf16": (torch.bfloat16, 5e-2)}


def require_close(name: str, ours: torch.Tensor, theirs: torch.Tensor, tolerance: float) -> None:
    if not (ours - theirs).abs().max() <= tolerance * theirs.abs().max():
        sys.exit(f"{name}: mulacc's result differs from PyTorch's")


def attention_row(name: str, precision: str) -> Row:
    """PyTorch's fastest is its fused kernel. Both allocate their results, and round the same."""
    batch, heads, key_heads, length, width, causal = ATTENTION[name]
    dtype, tolerance = TYPES[precision]
    q, k, v, dy = (
        torch.randn(batch, length, count, width, dtype=dtype).transpose(1, 2)
        for count in (heads, key_heads, key_heads, heads)
    )
    inputs = [x.detach().requires_grad_() for x in (q, k, v)]
    y = functional.scaled_dot_product_attention(*inputs, is_causal=causal, enable_gqa=True)
    theirs = partial(torch.autograd.grad, y, inputs, dy, retain_graph=True)
    how = {"causal": causal, "round_weights": True}
    our_y, sums = nn.attention(q, k, v, return_log_sum_exp=True, **how)
    ours = partial(nn.attention_gradient, q, k, v, our_y, dy, sums, **how)
    for got, expected in zip(ours(), theirs(), strict=True):
        require_close(name, torch.from_numpy(got.astype(np.float32)), expected, tolerance)
    return f"{name}, {precision}", ours, theirs


def gpt_row(name: str, precision: str) -> Row:
    sizes = GPTS[name]
    model = train_gpt.Gpt(sizes, precision, 0)
    tokens, labels = np.random.default_rng(0).integers(32, 127, (2, sizes.batch, sizes.context))
    theirs = partial(TorchGpt(model).learn, torch.from_numpy(tokens), torch.from_numpy(labels))
    ours = mulacc.bind(model.learn, tokens, labels)
    for _ in range(2):  # The second loss follows from the first step.
        require_close(name, torch.tensor(ours()), torch.tensor(theirs()), TYPES[precision][1] / 5)
    return f"{name}, {precision}", ours, theirs


def pairs(ours: Call, theirs: Call, rounds: int) -> Iterator[tuple[float, float]]:
    for turn in range(rounds):
        seconds = {}
        for call in (ours, theirs)[:: -1 if turn % 2 else 1]:
            start = time.perf_counter()
            call()
            seconds[call] = time.perf_counter() - start
        yield seconds[ours], seconds[theirs]


def main() -> None:
    families = {"attention": (attention_row, ATTENTION), "step": (gpt_row, GPTS)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", nargs="+", choices=families, default=families)
    parser.add_argument("--precision", nargs="+", choices=TYPES, default=TYPES)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, os.cpu_count()])
    parser.add_argument("--rounds", type=int, default=7, help="pairs of calls for each row")
    options = parser.parse_args()
    if min(options.rounds, *options.threads) < 1:
        parser.error("--rounds and --threads must be positive")
    print(f"{mulacc.info()['isa']}, PyTorch {torch.__version__}")
    torch.manual_seed(0)
    for threads in dict.fromkeys(options.threads):
        torch.set_num_threads(threads)
        mulacc.set_num_threads(threads)
        for family in options.family:
            make_row, names = families[family]
            print(f"\n{f'{family}, threads: {threads}':28} mulacc, ms  PyTorch, ms  ratio")
            for precision in options.precision:
                for name in names:
                    title, ours, theirs = make_row(name, precision)
                    own, other = np.transpose(list(pairs(ours, theirs, options.rounds)))
                    times = (1000 * statistics.median(x) for x in (own, other))
                    ratio = statistics.median(other / own)
                    print(
                        "{:28} {:10.2f} {:12.2f} {:6.2f}".format(title, *times, ratio), flush=True
                    )


if __name__ == "__main__":
    main()
