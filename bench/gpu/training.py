"""Times the operators of training, and pooling, on a GPU beside eager PyTorch and its cuDNN.

PyTorch's gradients are the kernels that its autograd calls, given all that its forward pass saves.
The bandwidth counts each pass that a tensor too large for the cache must make.
"""

import math
import random
import statistics
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.nn import functional

import mulacc
from mulacc import nn
from timing import begin, compare, copies_for

aten = torch.ops.aten
BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
TYPES = {BF16: "bf16", F16: "f16", F32: "f32"}
Function = Callable[[], Any]
Case = tuple[Function, Function, float]  # mulacc's call, PyTorch's, and the bytes to move


class Row(NamedTuple):
    make: Callable[..., Case]  # from the first operand and the arguments
    shape: tuple[int, ...]
    dtype: torch.dtype
    channels_last: bool = False
    arguments: tuple[Any, ...] = ()

    def operand(self) -> torch.Tensor:
        x = torch.randn(self.shape, dtype=self.dtype, device="cuda")
        return x.movedim(1, -1).contiguous().movedim(-1, 1) if self.channels_last else x

    def __str__(self) -> str:
        name = " ".join([self.make.__name__, *map(str, self.arguments)])
        layout = "last" if self.channels_last else ""
        return f"{name:26} {'x'.join(map(str, self.shape)):17} {TYPES[self.dtype]:4} {layout:4}"


def vectors(x: torch.Tensor) -> list[torch.Tensor]:
    """Returns a mean, a variance, a weight and a bias, which are f32 as under autocast."""
    return [torch.rand(x.shape[1], device="cuda") + 0.5 for _ in range(4)]


def batch_norm(x: torch.Tensor, mode: str) -> Case:
    given = x, *vectors(x), mode == "training"
    passes = 2 + given[-1]
    return lambda: nn.batch_norm(*given), lambda: functional.batch_norm(*given), passes * x.nbytes


def batch_norm_gradient(x: torch.Tensor) -> Case:
    (mean, variance, weight, bias), dy = vectors(x), torch.randn_like(x)
    _, *saved, reserve, kernel = aten._batch_norm_impl_index(
        x, weight, bias, mean, variance, True, 0.1, 1e-5, True
    )
    rest = weight, mean, variance, *saved, True, 1e-5, [True] * 3, reserve
    return (
        lambda: nn.batch_norm_gradient(x, dy, weight),
        lambda: aten._batch_norm_impl_index_backward(kernel, x, dy, *rest),
        5 * x.nbytes,
    )


def labels_for(x: torch.Tensor) -> torch.Tensor:
    return torch.randint(x.shape[1], (len(x), *x.shape[2:]), device="cuda")


def cross_entropy(x: torch.Tensor) -> Case:
    labels = labels_for(x)
    return (
        lambda: nn.cross_entropy(x, labels, 1, reduction="none"),
        lambda: functional.cross_entropy(x, labels, reduction="none"),
        x.nbytes,
    )


def cross_entropy_gradient(x: torch.Tensor) -> Case:
    labels, one = labels_for(x), torch.ones((), dtype=x.dtype, device="cuda")
    forward, backward = (
        (aten.nll_loss_forward, aten.nll_loss_backward)
        if x.ndim == 2
        else (aten.nll_loss2d_forward, aten.nll_loss2d_backward)
    )

    def peer() -> torch.Tensor:
        logs = x.log_softmax(1)
        _, count = forward(logs, labels, None, 2, -100)
        dy = backward(one, logs, labels, None, 2, -100, count)
        return aten._log_softmax_backward_data(dy, logs, 1, x.dtype)

    def ours() -> object:
        return nn.cross_entropy(x, labels, 1, reduction="sum", gradient=True)[1]

    return ours, peer, 2 * x.nbytes


def activate_gradient(x: torch.Tensor, name: str) -> Case:
    dy = torch.randn_like(x)
    y = getattr(torch, name)(x) if name in ("sigmoid", "tanh") else x
    peer = {
        "relu": lambda: aten.threshold_backward(dy, x, 0),
        "gelu_tanh": lambda: aten.gelu_backward(dy, x, approximate="tanh"),
    }.get(name, lambda: getattr(aten, f"{name}_backward")(dy, y))
    return lambda: nn.activate_gradient(x, dy, name), peer, 3 * x.nbytes


def pool(x: torch.Tensor, kind: str, *window: int) -> Case:
    """`window` is the size, the stride and the padding."""
    options = {"return_indices": True} if kind == "argmax" else {}
    name = kind.removeprefix("arg") + "_pool"
    ours, peer = getattr(nn, name), getattr(functional, f"{name}{x.ndim - 2}d")
    y = peer(x, *window)
    moved = x.nbytes + y.nbytes + 4 * y.numel() * len(options)
    return lambda: ours(x, *window, **options), lambda: peer(x, *window, **options), moved


def global_pool(x: torch.Tensor) -> Case:
    peer = getattr(functional, f"adaptive_avg_pool{x.ndim - 2}d")
    return lambda: nn.global_avg_pool(x), lambda: peer(x, 1), x.nbytes


def pool_gradient(x: torch.Tensor, kind: str, *window: int) -> Case:
    rank = x.ndim - 2
    sizes = [[n] * rank for n in window]
    y, chosen = getattr(functional, f"max_pool{rank}d")(x, *window, return_indices=True)
    dy, narrow = y - 1, chosen.int()
    if kind == "max":
        peer = getattr(aten, f"max_pool{rank}d_with_indices_backward")
        return (
            lambda: nn.max_pool_gradient(x.shape, dy, narrow, *window),
            lambda: peer(dy, x, *sizes, [1] * rank, False, chosen),
            x.nbytes + dy.nbytes + narrow.nbytes,
        )
    peer = getattr(aten, f"avg_pool{rank}d_backward")
    return (
        lambda: nn.avg_pool_gradient(x.shape, dy, *window),
        lambda: peer(dy, x, *sizes, False, True, None),
        x.nbytes + dy.nbytes,
    )


def draw(x: torch.Tensor, name: str) -> Case:
    out, theirs = torch.empty_like(x), torch.empty_like(x)

    def ours() -> torch.Tensor:
        generator = nn.Philox(1)
        if name == "dropout":
            return generator.dropout(x, 0.1, out=out)
        return getattr(generator, name)(size=x.shape, out=out)

    if name == "dropout":
        return ours, lambda: functional.dropout(x, 0.1), 2 * x.nbytes
    return ours, getattr(theirs, f"{name}_"), x.nbytes


def first_of(result: Any) -> torch.Tensor:  # noqa: ANN401
    return torch.from_dlpack(result[0] if isinstance(result, tuple) else result).float()


def check(row: Row, got: torch.Tensor, expected: torch.Tensor) -> None:
    if row.make is draw:  # The two generators differ, so only the moments can agree.
        error = max(abs(got.mean() - expected.mean()), abs(got.std() - expected.std()))
        limit = 0.01 + 6 / math.sqrt(got.numel())
    else:
        error = (got - expected).norm() / expected.norm()
        limit = max(3 * torch.finfo(row.dtype).eps, 1e-4)
    if not error < limit:
        raise SystemExit(f"{row} differs from PyTorch's result by {error}")


def measure(row: Row) -> float:
    copies = min(4, copies_for(math.prod(row.shape) * row.dtype.itemsize))
    inputs = [row.operand() for _ in range(copies)]
    cases = [row.make(x, *row.arguments) for x in inputs]
    # Philox refuses to be bound, as each run would repeat its numbers. Here that does no harm.
    with mock.patch("mulacc.nn._random._refuse_repeats"):
        bound = [mulacc.bind(ours) for ours, _, _ in cases]
    # With channels last and a padding, PyTorch's gradient of an average differs from its own
    # result for channels first, which is the right one.
    plain = row.make(inputs[0].contiguous(), *row.arguments) if row.make is pool_gradient else None
    check(row, first_of(bound[0]()), first_of((plain or cases[0])[1]()))
    own, theirs, ratio = compare(lambda i: bound[i % copies](), lambda i: cases[i % copies][1]())
    rate = cases[0][2] / own / 1e12
    print(f"{row} {own * 1e6:7.1f} {theirs * 1e6:7.1f} {rate:5.2f} {ratio:5.2f}", flush=True)
    return ratio


def resnet() -> Iterator[Row]:
    """ResNet-50 at a batch of 64."""
    for dtype, last in ((F16, True), (BF16, True), (F32, False), (BF16, False)):
        for channels, size in ((64, 112), (128, 28), (1024, 14), (512, 7)):
            shape = 64, channels, size, size
            yield Row(batch_norm, shape, dtype, last, ("training",))
            yield Row(batch_norm_gradient, shape, dtype, last)
        yield Row(batch_norm, (64, 256, 56, 56), dtype, last, ("inference",))
        yield Row(batch_norm, (1, 512, 28, 28), dtype, last, ("inference",))
    yield Row(activate_gradient, (64, 256, 56, 56), BF16, True, ("relu",))
    yield Row(cross_entropy_gradient, (64, 1000), F32)


def pooling() -> Iterator[Row]:
    """The windows of ResNet, VGG, DenseNet, Inception, YOLO and a 3-D U-Net."""
    for dtype, last in ((BF16, True), (BF16, False), (F32, False)):
        for make, shape, arguments in [
            (pool, (64, 64, 112, 112), ("max", 3, 2, 1)),
            (pool, (64, 64, 112, 112), ("argmax", 3, 2, 1)),
            (pool_gradient, (64, 64, 112, 112), ("max", 3, 2, 1)),
            (pool, (32, 128, 112, 112), ("max", 2, 2, 0)),
            (pool, (64, 128, 56, 56), ("avg", 2, 2, 0)),
            (pool_gradient, (64, 128, 56, 56), ("avg", 2, 2, 0)),
            (pool, (64, 288, 35, 35), ("avg", 3, 1, 1)),
            (pool, (16, 256, 20, 20), ("max", 5, 1, 2)),
            (pool, (2, 32, 96, 96, 96), ("max", 2, 2, 0)),
            (global_pool, (64, 2048, 7, 7), ()),
        ]:
            yield Row(make, shape, dtype, last, arguments)


def language() -> Iterator[Row]:
    """The vocabularies of Llama 2, GPT-2, Llama 3 and Gemma, and a feed-forward layer."""
    for shape in ((4096, 32000), (2048, 50257), (1024, 128256), (512, 262144), (8, 128256)):
        yield from (Row(make, shape, BF16) for make in (cross_entropy, cross_entropy_gradient))
    yield Row(cross_entropy_gradient, (1024, 50257), F32)
    for name in ("gelu", "gelu_tanh", "silu"):
        yield Row(activate_gradient, (4096, 14336), BF16, False, (name,))
    for name in ("dropout", "uniform", "normal"):
        yield from (Row(draw, (16384, 4096), dtype, False, (name,)) for dtype in (BF16, F32))


def sweep(seed: int, count: int = 60) -> Iterator[Row]:
    chance = random.Random(seed)
    for _ in range(count):
        elements, rank = 2 ** chance.uniform(14, 25), chance.choice([2, 2, 2, 3])
        channels = round(2 ** chance.uniform(1.5, 10))
        channels += -channels % chance.choice([1, 8, 8])
        batch = max(1, round(min(2 ** chance.uniform(0, 7), elements / channels / 7**rank)))
        image = (
            batch,
            channels,
            *[max(5, round((elements / channels / batch) ** (1 / rank)))] * rank,
        )
        line = *image[:2], math.prod(image[2:])
        matrix = batch * line[2], channels
        classes = round(2 ** chance.uniform(3.3, 18))
        scores = chance.choice([(math.ceil(elements / classes), classes)] * 3 + [line])
        scores += (1,) * (len(scores) == 3)
        size = chance.choice([2, 3, 3, 4, 5])
        window = size, chance.choice([1, 2, size]), chance.choice([0, size // 2])
        normed = chance.choice([image, image, line, matrix])
        make, shape, arguments = chance.choice(
            [
                (batch_norm, normed, ("training",)),
                (batch_norm, normed, ("inference",)),
                (batch_norm_gradient, normed, ()),
                (chance.choice([cross_entropy, cross_entropy_gradient]), scores, ()),
                (activate_gradient, image, (chance.choice(["relu", "gelu", "silu", "tanh"]),)),
                (pool, chance.choice([image, line]), (chance.choice(["max", "avg"]), *window)),
                (pool_gradient, image, (chance.choice(["max", "avg"]), *window)),
                (draw, image, (chance.choice(["dropout", "dropout", "uniform", "normal"]),)),
            ]
        )
        last = shape is image and chance.random() < 0.5
        yield Row(make, shape, chance.choice(list(TYPES)), last, arguments)


def main() -> None:
    seed = begin(__doc__)
    print("operator, shape, type, layout; our and the peer's microseconds; TB/s; ratio")
    sets = {"ResNet": resnet(), "pooling": pooling(), "language": language(), "sweep": sweep(seed)}
    for name, rows in sets.items():
        ratios = [measure(row) for row in rows]
        print(f"{name}: mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}\n")


if __name__ == "__main__":
    main()
