"""Times attention on the CPU, in the calls that llama.cpp makes and beside PyTorch.

python bench/attention.py [--threads N] [prompt] [decode] [bf16] [torch]
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import mulacc
from mulacc import nn

Array = np.ndarray[Any, Any]
HEADS = [(9, 3, 64), (32, 8, 64), (32, 8, 128)]  # query heads, key heads, width
COLD_BYTES = (
    400_000_000  # Decoding goes round this many bytes of caches, so each comes from memory.
)
GENERATOR = np.random.default_rng(0)


def seconds(*functions: Callable[[], object], rounds: int = 7) -> list[float]:
    """Return the median time of each function, which take turns."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, own in zip(functions, times, strict=True):
            start = time.perf_counter()
            function()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in times]


def by_tokens(dtype: type, heads: int, length: int, width: int) -> Array:
    """Return [1, heads, length, width] with each token's heads side by side."""
    return GENERATOR.standard_normal((1, length, heads, width), "f").astype(dtype).swapaxes(1, 2)


def causal_mask(queries: int, keys: int, used: int) -> Array:
    """Return the mask for the first `used` keys."""
    return np.where(np.tri(queries, keys, used - queries), 0, -np.inf).astype(np.float16)


def prompt() -> None:
    """Time 512 f32 queries on an f16 cache. The rate counts only the scores that are visible."""
    a = GENERATOR.standard_normal((1024, 1024), "f")
    product = mulacc.bind(mulacc.matmul, a, a)
    print("heads        keys  mask ms  causal ms  GFLOPS  matmul GFLOPS")
    for (heads, key_heads, width), keys in itertools.product(HEADS, (512, 2560)):
        q = by_tokens(np.float32, heads, 512, width)
        k, v = (by_tokens(np.float16, key_heads, keys, width) for _ in "kv")
        masked = mulacc.bind(nn.attention, q, k, v, mask=causal_mask(512, keys, keys))
        causal = mulacc.bind(nn.attention, q, k, v, causal=True)
        np.testing.assert_allclose(masked(), causal(), 0, 1e-5)
        first, second, third = seconds(masked, causal, product, rounds=5)
        flops = 4 * heads * width * 512 * (keys - 255.5)
        print(
            f"{heads:2}/{key_heads} x {width:3} {keys:6} {first * 1e3:8.2f} {second * 1e3:10.2f}"
            f" {flops / first / 1e9:7.0f} {2 * 1024**3 / third / 1e9:14.0f}"
        )


def pairs(memory: Array, count: int, *shape: int) -> Array:
    """Return `count` pairs of caches, which lie as [keys, key heads, columns] of this shape."""
    return memory[: count * 2 * np.prod(shape)].reshape(count, 2, 1, *shape).swapaxes(3, 4)


def layers(q: Array, caches: Iterable[Any], mask: Array) -> Callable[[], object]:
    """Return a bound call that attends to each pair of caches in turn."""
    out = np.empty_like(q)

    def run() -> None:
        for k, v in caches:
            nn.attention(q, k, v, mask=mask, out=out)

    return mulacc.bind(run)


def decode() -> None:
    """Time one query on a cache that is padded to 256 keys, beside a sum of as many bytes."""
    memory = np.resize(GENERATOR.standard_normal(1 << 20, "f").astype(np.float16), COLD_BYTES // 2)
    scales = np.full(COLD_BYTES // 32, 0.01, np.float32)
    total = mulacc.bind(nn.sum, memory.view(np.float32))
    print("heads        keys   f16 us   GB/s  int8 us   GB/s  sum GB/s")
    for (heads, key_heads, width), used in itertools.product(HEADS, (1, 200, 2100)):
        keys, q = used + -used % 256, by_tokens(np.float32, heads, 1, width)
        count = min(COLD_BYTES // (4 * keys * key_heads * width), 1000)
        halves, codes = (
            pairs(x, count, keys, key_heads, width) for x in (memory, memory.view("b"))
        )
        int8 = [
            [mulacc.Quantized(*parts, group_size=32) for parts in zip(*pair, strict=True)]
            for pair in zip(codes, pairs(scales, count, keys, key_heads, width // 32), strict=True)
        ]
        mask, elements = causal_mask(1, keys, used), 2 * used * key_heads * width * count
        half, byte, summed = seconds(
            layers(q, halves, mask), layers(q, int8, mask), total, rounds=5
        )
        print(
            f"{heads:2}/{key_heads} x {width:3} {used:6} {half / count * 1e6:8.1f}"
            f" {elements * 2 / half / 1e9:6.1f} {byte / count * 1e6:8.1f}"
            f" {elements * 1.125 / byte / 1e9:6.1f} {COLD_BYTES / summed / 1e9:9.1f}"
        )


def bf16_instructions(threads: int) -> None:
    """Time bf16 operands with the CPU's instructions for them, as speeds over that without."""
    without = mulacc.Context(threads=threads, disable="avx512_bf16 neon_bf16")
    print("heads        queries  keys  without ms  scores  round_weights")
    for (heads, key_heads, width), (queries, keys) in itertools.product(
        HEADS, [(4, 2048), (16, 2048), (1024, 1024)]
    ):
        shapes = (heads, queries), (key_heads, keys), (key_heads, keys)
        arrays = [by_tokens(ml_dtypes.bfloat16, *shape, width) for shape in shapes]
        bound = partial(mulacc.bind, nn.attention, *arrays, causal=True)
        calls = bound(context=without), bound(), bound(round_weights=True)
        for call in calls[1:]:
            np.testing.assert_allclose(call().astype("f"), calls[0]().astype("f"), 0, 0.04)
        first, second, third = seconds(*calls)
        print(
            f"{heads:2}/{key_heads} x {width:3} {queries:9} {keys:5} {first * 1e3:11.3f}"
            f" {first / second:7.2f} {first / third:14.2f}"
        )


def beside_torch(threads: int) -> None:
    """Time dense operands of one type beside scaled_dot_product_attention."""
    import torch

    torch.set_num_threads(threads)
    print("type      heads        queries  keys  mulacc ms  PyTorch ms")
    for name, (heads, key_heads, width, queries, keys, causal) in itertools.product(
        ("float32", "bfloat16"),
        [
            (12, 12, 64, 512, 512, False),
            (32, 8, 128, 1024, 1024, True),
            (12, 12, 64, 1, 1024, False),
            (32, 8, 128, 1, 2048, False),
        ],
    ):
        shapes = (heads, queries), (key_heads, keys), (key_heads, keys)
        tensors = [torch.randn(1, *shape, width).to(getattr(torch, name)) for shape in shapes]
        dtype = getattr(ml_dtypes, name, np.float32)
        arrays = [x.float().numpy().astype(dtype) for x in tensors]
        ours = mulacc.bind(nn.attention, *arrays, causal=causal)
        attend = torch.nn.functional.scaled_dot_product_attention
        theirs = partial(attend, *tensors, is_causal=causal, enable_gqa=True)
        np.testing.assert_allclose(ours().astype("f"), theirs().float(), 0, 0.04)
        first, second = seconds(ours, theirs)
        print(
            f"{name:9} {heads:2}/{key_heads:<2} x {width:3} {queries:8} {keys:5}"
            f" {first * 1e3:10.3f} {second * 1e3:11.3f}"
        )


def main() -> None:
    """Print the tables that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("tables", nargs="*", help="any of prompt, decode, bf16 and torch")
    arguments = parser.parse_args()
    mulacc.set_num_threads(arguments.threads)
    tables = {
        "prompt": prompt,
        "decode": decode,
        "bf16": partial(bf16_instructions, arguments.threads),
        "torch": partial(beside_torch, arguments.threads),
    }
    for name in arguments.tables or tables:
        tables[name]()


if __name__ == "__main__":
    main()
