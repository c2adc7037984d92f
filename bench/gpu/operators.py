"""Times the network operators that memory bounds, on a GPU beside eager PyTorch."""

import argparse
import math
import random
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import mulacc
from mulacc import nn
from timing import compare, copies_for

Function = Callable[..., Any]
Row = tuple[str, Function, Function, tuple[int, ...], torch.dtype]
TYPES = {torch.bfloat16: "bf16", torch.float32: "f32"}


def random_like(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def operators(shape: tuple[int, ...], dtype: torch.dtype) -> dict[str, tuple[Function, Function]]:
    """Returns mulacc's and PyTorch's form of each operator, as a function of one matrix."""
    other, row = random_like(shape, dtype), random_like(shape[1:], dtype)
    order = torch.randperm(shape[0], device="cuda")
    transposed, target = (
        torch.empty(shape[::-1], dtype=dtype, device="cuda"),
        torch.empty_like(other),
    )
    k = min(50, shape[1])
    return {
        "add": (lambda x: nn.add(x, other), lambda x: x + other),
        "add a row": (lambda x: nn.add(x, row), lambda x: x + row),
        "gelu": (nn.gelu, functional.gelu),
        "silu": (nn.silu, functional.silu),
        "transpose": (lambda x: nn.copy(x.T, out=transposed), lambda x: x.T.contiguous()),
        "sum": (partial(nn.sum, keepdims=True), lambda x: x.sum((0, 1), keepdim=True)),
        "sum of rows": (partial(nn.sum, axis=1), lambda x: x.sum(1)),
        "sum of columns": (partial(nn.sum, axis=0), lambda x: x.sum(0)),
        "max of rows": (partial(nn.max, axis=1), lambda x: x.amax(1)),
        "softmax": (nn.softmax, lambda x: x.softmax(1)),
        "layer norm": (
            lambda x: nn.layer_norm(x, row, row),
            lambda x: functional.layer_norm(x, shape[1:], row, row),
        ),
        "rms norm": (
            lambda x: nn.rms_norm(x, row, eps=1e-5),
            lambda x: functional.rms_norm(x, shape[1:], row, 1e-5),
        ),
        "gather": (lambda x: nn.gather(x, order), lambda x: x.index_select(0, order)),
        "scatter": (
            lambda x: nn.scatter(x, order, 0, out=target),
            lambda x: other.index_copy_(0, order, x),
        ),
        "top 50": (lambda x: nn.top_k(x, k)[0], lambda x: x.topk(k).values),
    }


def measure(
    name: str, ours: Function, peer: Function, shape: tuple[int, ...], dtype: torch.dtype
) -> float:
    inputs = [
        random_like(shape, dtype)
        for _ in range(min(8, copies_for(math.prod(shape) * dtype.itemsize)))
    ]
    bound = [mulacc.bind(ours, x) for x in inputs]
    got, expected = torch.from_dlpack(bound[0]()), peer(inputs[0])
    error = float((got.float() - expected).norm() / expected.float().norm())
    if not error < max(torch.finfo(dtype).eps, 1e-4):
        raise SystemExit(f"{name} of {shape} differs from PyTorch's result by {error}")
    own, theirs, ratio = compare(
        lambda i: bound[i % len(bound)](), lambda i: peer(inputs[i % len(inputs)])
    )
    rate = (inputs[0].nbytes * (1 + (name == "add")) + got.nbytes) / own / 1e12
    times = f"{own * 1e6:7.1f} {theirs * 1e6:7.1f} {rate:5.2f} {ratio:5.2f}"
    print(f"{name:14} {shape[0]:7} {shape[1]:<7} {TYPES[dtype]:4} {times}", flush=True)
    return ratio


def rows_of(shape: tuple[int, ...], dtype: torch.dtype) -> list[Row]:
    return [(name, *pair, shape, dtype) for name, pair in operators(shape, dtype).items()]


def sweep(seed: int) -> Iterator[Row]:
    draw = random.Random(seed)
    for _ in range(30):
        elements = 2 ** draw.uniform(14, 25)
        columns = max(2, round(elements ** draw.uniform(0.1, 0.8)))
        columns += -columns % draw.choice([1, 8])
        yield draw.choice(rows_of((round(elements / columns), columns), draw.choice(list(TYPES))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draw other rows for the sweep")
    seed = parser.parse_args().seed
    torch.manual_seed(1)
    print(f"{mulacc.devices()[0]['name']}, PyTorch {torch.__version__}")
    source, target = (random_like((1 << 27,), torch.bfloat16) for _ in range(2))
    copying = compare(lambda _: target.copy_(source), lambda _: target.copy_(source))[0]
    print(f"A copy moves {2 * source.nbytes / copying / 1e12:.2f} TB/s.")
    print("operator, rows, columns, type; our and the peer's microseconds; TB/s; ratio")
    for name, rows in {
        "large": [row for dtype in TYPES for row in rows_of((16384, 4096), dtype)],
        "one token": rows_of((8, 4096), torch.bfloat16),
        "sweep": sweep(seed),
    }.items():
        ratios = [measure(*row) for row in rows]
        print(f"{name}: mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}\n")


if __name__ == "__main__":
    main()
