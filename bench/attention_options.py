"""Times attention's windows, caps, pages and ragged batches on the CPU, in f32.

Each is beside plain attention on the same keys, and beside the fastest of PyTorch's ways to get the
same result. Those include FlexAttention, whose compiling takes a minute.
"""

import argparse
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import mulacc
from attention import seconds
from mulacc import nn

HEADS, KEY_HEADS, WIDTH = 16, 4, 128
PAGE, WINDOW, CAP = 16, 512, 30.0
attend = partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)
flex = partial(torch.compile(flex_attention, dynamic=False), enable_gqa=True)


class Case(NamedTuple):
    title: str
    ours: Callable[[], Any]
    plain: Callable[[], Any]
    theirs: dict[str, Callable[[], torch.Tensor]]


def operands(batch: int, queries: int, keys: int) -> list[torch.Tensor]:
    shapes = (HEADS, queries), (KEY_HEADS, keys), (KEY_HEADS, keys)
    return [torch.randn(batch, *shape, WIDTH) for shape in shapes]


def decode(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Attend with a key head's queries as the rows of one head, which PyTorch does faster."""
    return attend(q.reshape(len(q), KEY_HEADS, -1, WIDTH), k, v).reshape(q.shape)


def windowed_prompt() -> Case:
    length, chunk = 2048, 128
    q, k, v = operands(1, length, length)
    mask = torch.ones(length, length, dtype=torch.bool).tril().triu(1 - WINDOW)
    blocks = create_block_mask(
        lambda _b, _h, i, j: (j <= i) & (i - j < WINDOW), None, None, length, length, "cpu"
    )

    def in_chunks() -> torch.Tensor:
        parts = []
        for i in range(0, length, chunk):
            own, seen = slice(i, i + chunk), slice(max(0, i - WINDOW), i + chunk)
            parts.append(attend(q[:, :, own], k[:, :, seen], v[:, :, seen], mask[own, seen]))
        return torch.cat(parts, 2)

    return Case(
        f"window of {WINDOW}, {length} queries",
        partial(nn.attention, q, k, v, causal=True, window=WINDOW),
        partial(nn.attention, q, k, v, mask=mask),
        {"chunks": in_chunks, "flex": partial(flex, q, k, v, block_mask=blocks)},
    )


def windowed_decoding() -> Case:
    q, k, v = operands(8, 1, 2048)
    near = k[:, :, -WINDOW:], v[:, :, -WINDOW:]
    return Case(
        f"window of {WINDOW}, 8 x 1 query",
        partial(nn.attention, q, k, v, causal=True, window=WINDOW),
        partial(nn.attention, q, *near),
        {"slice": partial(decode, q, *near)},
    )


def capped(batch: int, queries: int, keys: int) -> Case:
    q, k, v = operands(batch, queries, keys)

    def eager() -> torch.Tensor:
        scores = q.reshape(batch, KEY_HEADS, -1, WIDTH) * (WIDTH**-0.5 / CAP) @ k.mT
        return (scores.tanh_().mul_(CAP).softmax(-1) @ v).reshape(q.shape)

    return Case(
        f"soft cap, {batch} x {queries} on {keys} keys",
        partial(nn.attention, q, k, v, soft_cap=CAP),
        partial(nn.attention, q, k, v),
        {
            "eager": eager,
            "flex": partial(flex, q, k, v, lambda score, *_: CAP * torch.tanh(score / CAP)),
        },
    )


def paged(batch: int, queries: int, keys: int) -> Case:
    q, *dense = operands(batch, queries, keys)
    table = torch.randperm(batch * keys // PAGE).reshape(batch, -1)
    pools = [torch.empty(table.numel(), KEY_HEADS, PAGE, WIDTH) for _ in dense]
    for pool, x in zip(pools, dense, strict=True):
        pool[table] = x.reshape(batch, KEY_HEADS, -1, PAGE, WIDTH).swapaxes(1, 2)

    # PyTorch gets the layout that suits it, in which gathered pages need no second copy.
    by_tokens = [pool.swapaxes(1, 2).contiguous() for pool in pools]

    def gathered() -> torch.Tensor:
        parts = []
        for own, pages in zip(q.split(1), table, strict=True):
            k, v = (x.index_select(0, pages).view(1, keys, -1, WIDTH) for x in by_tokens)
            parts.append(
                (decode if queries == 1 else attend)(own, k.swapaxes(1, 2), v.swapaxes(1, 2))
            )
        return torch.cat(parts)

    return Case(
        f"pages of {PAGE}, {batch} x {queries} on {keys} keys",
        partial(nn.attention, q, *pools, page_table=table),
        partial(nn.attention, q, *dense),
        {"gather": gathered},
    )


def ragged(title: str, queries: list[int], keys: list[int]) -> Case:
    q, k, v = operands(1, sum(queries), sum(keys))
    items = list(zip(q.split(queries, 2), k.split(keys, 2), v.split(keys, 2), strict=True))
    query_start, key_start = np.cumsum([0, *queries]), np.cumsum([0, *keys])
    one = decode if max(queries) == 1 else partial(attend, is_causal=True)
    return Case(
        f"ragged, {title}",
        partial(nn.attention, q, k, v, causal=True, query_start=query_start, key_start=key_start),
        lambda: [nn.attention(*item, causal=True) for item in items],
        {"loop": lambda: torch.cat([one(*item) for item in items], 2)},
    )


def cases() -> Iterator[Case]:
    yield windowed_prompt()
    yield windowed_decoding()
    for make, shape in itertools.product((capped, paged), [(1, 512, 1024), (8, 1, 2048)]):
        yield make(*shape)
    lengths = [17, 300, 64, 511, 130, 5, 222, 90]
    yield ragged("8 prompts of 5 to 511", lengths, lengths)
    yield ragged("8 x 1 on 40 to 4088 keys", [1] * 8, [8 * length for length in lengths])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    mulacc.set_num_threads(threads)
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    print(f"{'':36}{'ms':>8}{'over plain':>12}{'over PyTorch':>14}")
    for case in cases():
        ours = mulacc.bind(case.ours)
        for call in case.theirs.values():
            np.testing.assert_allclose(ours(), call(), 0, 1e-4)
        # In one rotation of all, the order would decide what is left in L3 for each.
        paired, plain = seconds(ours, mulacc.bind(case.plain))
        own, *theirs = seconds(ours, *case.theirs.values())
        best, way = min(zip(theirs, case.theirs, strict=True))
        print(f"{case.title:36}{own * 1e3:8.2f}{plain / paired:12.2f}{best / own:14.2f}  {way}")


if __name__ == "__main__":
    main()
