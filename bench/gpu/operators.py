"""Times the network operators that memory bounds, on a GPU beside eager PyTorch."""

import math
import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch.nn import functional

import mulacc
import timing
from mulacc import nn

Function = Callable[..., Any]
Tensor = torch.Tensor
TYPES = {torch.bfloat16: "bf16", torch.float32: "f32", torch.float16: "f16"}
LARGE_BYTES = 100e6  # From here on, a row's bandwidth is compared with a copy's.


@dataclass(frozen=True)
class Row:
    """An operator on inputs of one shape, type and layout."""

    operator: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    axis: int = -1
    layout: str = "dense"
    k: int = 50
    seed: int = 0

    def draw(self) -> random.Random:
        return random.Random(self.seed)

    def new(self, shape: tuple[int, ...] | None = None) -> Tensor:
        return torch.randn(self.shape if shape is None else shape, dtype=self.dtype, device="cuda")

    def input(self) -> Tensor:
        *outer, width = self.shape
        if self.layout == "sliced":
            return self.new((*outer, width + 24))[..., 8 : 8 + width]
        if self.layout == "offset":
            return self.new((math.prod(self.shape) + 1,))[1:].view(self.shape)
        order = list(range(len(self.shape)))
        if self.layout == "permuted":
            order.insert(self.draw().randrange(len(order) - 1), order.pop())
        stored = self.new(tuple(self.shape[i] for i in order))
        return stored.permute([order.index(i) for i in range(len(order))])

    def __str__(self) -> str:
        name = f"top {self.k}" if self.operator == "top k" else self.operator
        shape = "x".join(map(str, self.shape))
        return f"{name:14} {shape:20} {self.axis:2} {TYPES[self.dtype]:4} {self.layout:8}"


# Each of these returns mulacc's and PyTorch's form of an operator, as functions of one input, and
# how many other arrays of its size they read or write besides the result.
Forms = tuple[Function, Function, int]


def add(row: Row) -> Forms:
    other = replace(row, layout=row.draw().choice([row.layout, "dense"])).input()
    return lambda x: nn.add(x, other), lambda x: x + other, 1


def broadcast(row: Row) -> Forms:
    sizes = [row.draw().choice([1, n]) if i == 1 else n for i, n in enumerate(row.shape)]
    sizes[row.axis] = 1
    other = row.new(tuple(sizes))
    return lambda x: nn.multiply(x, other), lambda x: x * other, 0


def cast(row: Row) -> Forms:
    name = "float16" if row.dtype == torch.float32 else "float32"
    return lambda x: nn.copy(x, out_dtype=name), lambda x: x.to(getattr(torch, name)), 0


def transpose(row: Row) -> Forms:
    axis = row.axis % len(row.shape)
    target = row.new().transpose(axis, axis - 1).contiguous()
    own = torch.empty_like(target)
    view = own.transpose(axis, axis - 1)
    return lambda x: nn.copy(x, out=view), target.transpose(axis, axis - 1).copy_, 0


def along(ours: Function, peer: Function) -> Callable[[Row], Forms]:
    return lambda row: (lambda x: ours(x, row.axis), lambda x: peer(x, row.axis), 0)


def norm(ours: Function, peer: Function, parameters: int) -> Callable[[Row], Forms]:
    def forms(row: Row) -> Forms:
        affine = [row.new(row.shape[-1:]) for _ in range(parameters)]
        return (
            lambda x: ours(x, *affine, eps=1e-5),
            lambda x: peer(x, row.shape[-1:], *affine, eps=1e-5),
            0,
        )

    return forms


def add_norm(row: Row) -> Forms:
    stream, weight = row.input(), row.new(row.shape[-1:])
    return (
        lambda x: nn.add_rms_norm(x, stream, weight)[0],
        lambda x: functional.rms_norm(x + stream, row.shape[-1:], weight, 1e-5),
        2,
    )


def rope(row: Row) -> Forms:
    """The peer is transformers' formula, with its rows of the tables gathered beforehand."""
    tokens, pairs = row.shape[2], row.shape[3] // 2
    angles, positions = row.new((tokens, pairs)), torch.arange(tokens, device="cuda")
    cos, sin = angles.cos(), angles.sin()
    wide_cos, wide_sin = cos.repeat(1, 2), sin.repeat(1, 2)
    return (
        lambda x: nn.rope(x, cos, sin, positions),
        lambda x: x * wide_cos + torch.cat((-x[..., pairs:], x[..., :pairs]), -1) * wide_sin,
        0,
    )


def top_k(row: Row) -> Forms:
    return lambda x: nn.top_k(x, row.k, row.axis)[0], lambda x: x.topk(row.k, row.axis).values, 0


def gather(row: Row) -> Forms:
    order = torch.randperm(row.shape[row.axis], device="cuda")
    return lambda x: nn.gather(x, order, row.axis), lambda x: x.index_select(row.axis, order), 0


def scatter(row: Row) -> Forms:
    order = torch.randperm(row.shape[row.axis], device="cuda")
    own, target = row.new(), row.new()
    return (
        lambda x: nn.scatter(x, order, row.axis, out=own),
        lambda x: target.index_copy_(row.axis, order, x),
        0,
    )


def append(row: Row) -> Forms:
    count, sizes = row.shape[row.axis], list(row.shape)
    sizes[row.axis] += 7
    places = torch.arange(5, 5 + count, device="cuda")
    own = row.new(tuple(sizes))
    cache = own.clone()
    return (
        lambda x: nn.scatter(x, places, row.axis, out=own),
        lambda x: cache.index_copy_(row.axis, places, x),
        0,
    )


OPERATORS: dict[str, Callable[[Row], Forms]] = {
    "add": add,
    "broadcast": broadcast,
    "gelu": lambda _: (nn.gelu, functional.gelu, 0),
    "silu": lambda _: (nn.silu, functional.silu, 0),
    "cast": cast,
    "transpose": transpose,
    "sum of all": lambda row: (
        lambda x: nn.sum(x, keepdims=True),
        lambda x: x.sum(tuple(range(len(row.shape))), keepdim=True),
        0,
    ),
    "sum": along(nn.sum, torch.sum),
    "max": along(nn.max, torch.amax),
    "argmax": along(nn.argmax, torch.argmax),
    "softmax": along(nn.softmax, torch.softmax),
    "log softmax": along(nn.log_softmax, torch.log_softmax),
    "layer norm": norm(nn.layer_norm, functional.layer_norm, 2),
    "rms norm": norm(nn.rms_norm, functional.rms_norm, 1),
    "add, rms norm": add_norm,
    "rope": rope,
    "top k": top_k,
    "gather": gather,
    "scatter": scatter,
    "append": append,
}


@cache
def copy_rate() -> float:
    """Return the bytes that a large copy reads and writes in a second."""
    source, target = (torch.randn(1 << 26, device="cuda") for _ in range(2))
    seconds = timing.compare(lambda _: target.copy_(source), lambda _: target.copy_(source))[0]
    return 2 * source.nbytes / seconds


def measure(row: Row) -> tuple[float, float | None]:
    """Print a row. Return the ratio, and for a large row its share of a copy's bandwidth."""
    ours, peer, others = OPERATORS[row.operator](row)
    size = math.prod(row.shape) * row.dtype.itemsize
    inputs = [row.input() for _ in range(min(8, timing.copies_for(size)))]
    bound = [mulacc.bind(ours, x) for x in inputs]
    got, expected = torch.from_dlpack(bound[0]()), peer(inputs[0])
    # Subnormal results, as of a very long softmax in f16, may differ by their spacing.
    spacing = 2**-24 if got.dtype == torch.float16 else 0
    errors = ((got.double() - expected).abs() - spacing).clamp(min=0)
    difference = errors.norm() / expected.double().norm().clamp(min=1e-30)
    limit = max(torch.finfo(got.dtype).eps, 1e-4) if got.is_floating_point() else 0
    if not float(difference) <= limit:
        raise SystemExit(f"{row} differs from PyTorch's result by {float(difference)}")
    own, theirs, ratio = timing.compare(
        lambda i: bound[i % len(bound)](), lambda i: peer(inputs[i % len(inputs)])
    )
    moved = size * (1 + others) + (size if row.operator == "append" else got.nbytes)
    share = moved / own / copy_rate()
    print(f"{row} {own * 1e6:7.1f} {theirs * 1e6:7.1f} {share:4.0%} {ratio:5.2f}", flush=True)
    return ratio, share if moved >= LARGE_BYTES else None


def large() -> Iterator[Row]:
    for dtype in (torch.bfloat16, torch.float32):
        for name in OPERATORS:
            axis = 0 if name in ("broadcast", "gather", "scatter", "append") else -1
            yield Row(name, (4, 32, 4096, 128) if name == "rope" else (16384, 4096), dtype, axis)
        yield from (Row(name, (16384, 4096), dtype, 0) for name in ("sum", "softmax"))
        yield Row("softmax", (512, 128256), dtype)
        yield from (Row(name, (1 << 21, 16), dtype, k=2) for name in ("sum", "softmax", "top k"))
        yield Row("top k", (1, 1 << 24), dtype)


def one_token() -> Iterator[Row]:
    for name in ("add", "silu", "cast", "sum", "layer norm", "rms norm", "add, rms norm"):
        yield Row(name, (1, 4096), torch.bfloat16)
    yield Row("rope", (1, 32, 1, 128), torch.bfloat16)
    yield Row("append", (1, 8, 1, 128), torch.bfloat16, 2)
    yield Row("gather", (8, 4096), torch.bfloat16, 0)
    yield from (Row(name, (1, 128256), torch.float32) for name in ("argmax", "softmax"))
    yield from (Row("top k", (1, 128256), torch.float32, k=k) for k in (1, 50, 100))


def sweep(seed: int, count: int = 100) -> Iterator[Row]:
    draw, names = random.Random(seed), list(OPERATORS)
    for i in range(count):
        name = names[i % len(names)]
        elements, rank = 2 ** draw.uniform(14, 26), draw.choice([2, 2, 3, 4])
        weights = [draw.uniform(0.1, 1) ** 2 for _ in range(rank)]
        shape = [max(2, round(elements ** (w / sum(weights)))) for w in weights]
        if draw.random() < 0.6:
            shape = [n + -n % 8 if n > 8 else n for n in shape]
        layout = draw.choice(["dense", "dense", "dense", "sliced", "offset", "permuted"])
        if name == "rope":
            heads, width = draw.choice([4, 8, 14, 32]), draw.choice([64, 80, 128, 256])
            shape = [draw.choice([1, 3]), heads, max(1, round(elements / 2 / heads / width)), width]
        axis = -1 if "norm" in name or name == "rope" else draw.choice([-1, *range(rank - 1)])
        k = min(shape[axis], round(2 ** draw.uniform(0, draw.choice([4, 8, 14]))))
        yield Row(
            name, tuple(shape), draw.choice(list(TYPES)), axis, layout, k, draw.getrandbits(30)
        )


def main() -> None:
    seed = timing.begin(__doc__)
    print(f"A copy moves {copy_rate() / 1e12:.2f} TB/s.")
    print("operator, shape, axis, type, layout; our and the peer's microseconds;")
    print("our bandwidth over a copy's; ratio")
    for name, rows in {"large": large(), "one token": one_token(), "sweep": sweep(seed)}.items():
        ratios, all_shares = zip(*map(measure, rows), strict=True)
        summary = f"{name}: mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}"
        if shares := [share for share in all_shares if share is not None]:
            mean = statistics.geometric_mean(shares)
            summary += f"; of a copy's bandwidth, mean {mean:.0%}, worst {min(shares):.0%}"
        print(summary + "\n")


if __name__ == "__main__":
    main()
