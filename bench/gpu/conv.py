"""Times mulacc's convolutions on a GPU beside cuDNN, autotuned, as PyTorch calls it."""

import argparse
import math
import random
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

import mulacc
from timing import Call, compare

sys.path.append(str(Path(__file__).parents[1]))
from shape_file import BUILT_IN, read_shapes

COLUMNS = "c_in,h,w,c_out,kh,kw,stride_h,stride_w,pad_h,pad_w,dil_h,dil_w,groups,count"
TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "tf32": torch.float32, "f32": torch.float32}
# PyTorch has none of these on a GPU, and only their forward form is timed. The peer of int8 is the
# same layer in bf16. That of mixed floats, whose images' type comes first, widens both to f32.
TYPES |= {"int8": torch.bfloat16, "bf16_f32": torch.bfloat16, "f32_bf16": torch.float32}
ZERO_POINT = 128
Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    name: str
    x: Sizes
    outputs: int
    kernel: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes
    groups: int = 1
    transposed: bool = False
    type: str = "bf16"
    channels_last: bool = True
    count: int = 1

    def __str__(self) -> str:
        x, kernel = ("x".join(map(str, sizes)) for sizes in (self.x, self.kernel))
        return (
            f"{self.name} {x} to {self.outputs} k{kernel} s{self.stride[-1]} d{self.dilation[-1]} "
            f"g{self.groups} {self.type} {'last' if self.channels_last else 'first'}"
        )


def layer(
    name: str,
    x: Sizes,
    outputs: int,
    taps: int,
    stride: int = 1,
    dilation: int = 1,
    **more: int | str,
) -> Layer:
    """Return a layer that is alike along its axes, and padded so that only the stride resizes."""
    padding = (dilation * (taps - 1) + 2 - stride) // 2 if taps > stride else 0
    kernel, strides, paddings, dilations = (
        (n,) * (len(x) - 2) for n in (taps, stride, padding, dilation)
    )
    return Layer(name, x, outputs, kernel, strides, paddings, dilations, **more)


def grouped(name: str, x: Sizes, width: int, taps: int, stride: int = 1) -> Layer:
    return layer(name, x, x[1], taps, stride, groups=x[1] // width)


MODELS = {
    "depthwise": [
        grouped("mobilenet", (64, 32, 112, 112), 1, 3),
        grouped("mobilenet", (64, 96, 112, 112), 1, 3, 2),
        grouped("mobilenet", (64, 144, 56, 56), 1, 3),
        grouped("mobilenet", (64, 576, 14, 14), 1, 3),
        grouped("efficientnet", (64, 240, 28, 28), 1, 5),
        grouped("efficientnet", (64, 672, 14, 14), 1, 5, 2),
        grouped("efficientnet", (64, 1152, 7, 7), 1, 5),
        grouped("convnext", (64, 96, 56, 56), 1, 7),
        grouped("convnext", (64, 384, 14, 14), 1, 7),
        grouped("conformer", (32, 512, 750), 1, 31),
    ],
    "grouped": [
        grouped("resnext", (64, 128, 56, 56), 4, 3),
        grouped("resnext", (64, 256, 56, 56), 8, 3, 2),
        grouped("resnext", (64, 512, 14, 14), 16, 3),
        grouped("resnext", (64, 1024, 7, 7), 32, 3),
        grouped("regnet", (64, 216, 28, 28), 24, 3),
        grouped("regnet", (64, 896, 14, 14), 56, 3),
        grouped("regnet", (64, 448, 28, 28), 112, 3),
        grouped("wav2vec", (16, 768, 500), 48, 127),
    ],
    "dense": [
        layer("vgg", (32, 3, 224, 224), 64, 3),
        layer("vgg", (32, 64, 224, 224), 64, 3),
        layer("vgg", (32, 512, 28, 28), 512, 3),
        layer("unet", (8, 32, 256, 256), 32, 3),
        layer("unet", (8, 256, 64, 64), 128, 2, 2, transposed=True),
        layer("diffusion", (2, 320, 64, 64), 320, 3),
        layer("diffusion", (2, 1280, 8, 8), 1280, 3),
        layer("diffusion", (8, 640, 32, 32), 640, 3, 2),
        layer("vae", (1, 128, 512, 512), 3, 3),
        layer("vit", (64, 3, 224, 224), 768, 16, 16),
        layer("deeplab", (8, 2048, 33, 33), 256, 3, 1, 12),
        layer("dcgan", (64, 256, 16, 16), 128, 4, 2, transposed=True),
        layer("whisper", (8, 1024, 3000), 1024, 3, 2),
        layer("hifigan", (8, 128, 8192), 128, 7, 1, 3),
        layer("unet3d", (2, 64, 48, 48, 48), 64, 3),
        layer("video", (8, 128, 8, 28, 28), 256, 3, 2),
    ],
}


def random_layer(rng: random.Random) -> Layer:
    """Return a layer of any kind, whose larger image has 1 to 32 million elements."""
    rank, kind = rng.choice([1, 2, 2, 2, 2, 3]), rng.choice(["dense", "dense", *MODELS])
    channels, outputs = (8 * round(2 ** rng.uniform(1, 7)) for _ in range(2))
    width = 1 if kind == "depthwise" else rng.choice([4, 8, 16, 24, 32, 64])
    if kind != "dense":
        channels = outputs = width * max(2, channels // width)
    taps = rng.choice([3] if rank == 3 else [3, 3, 5, 7] if kind != "dense" else [1, 3, 3, 3, 5])
    stride = rng.choice([1, 1, 1, 2])
    side = {1: (8, 12), 2: (3, 7), 3: (3, 5)}[rank]
    size = tuple(round(2 ** rng.uniform(*side)) for _ in range(rank))
    batch = max(1, round(2 ** rng.uniform(20, 25) / max(channels, outputs) / math.prod(size)))
    transposed = kind == "dense" and stride == 2 and rng.random() < 0.5
    return layer(
        "transposed" if transposed else kind,
        (batch, channels, *size),
        outputs,
        taps,
        stride,
        rng.choice([1, 1, 1, 1, 2]) if stride == 1 else 1,
        groups=1 if kind == "dense" else channels // width,
        transposed=transposed,
        type=rng.choice(["bf16", "bf16", "f16", "tf32", "f32"]),
        channels_last=rng.random() < 0.6,
    )


def layers_in(path: Path, batch: int) -> Iterator[tuple[str, Layer]]:
    for name_of_set, name, row in read_shapes(path, COLUMNS.split(",")):
        kernel, stride, padding, dilation = (
            (row[f"{key}h"], row[f"{key}w"]) for key in ("k", "stride_", "pad_", "dil_")
        )
        x = batch, row["c_in"], row["h"], row["w"]
        found = Layer(name, x, row["c_out"], kernel, stride, padding, dilation, row["groups"])
        yield name_of_set, replace(found, count=row["count"])


def quantised(values: torch.Tensor, zero_point: int | None, axis: int = 0) -> mulacc.Quantized:
    """Return codes of about these values: with a zero point, or a scale for each along the axis."""
    codes = (values * 32).round_().clamp_(-100, 100)
    values.copy_(codes / 32)
    scales = torch.full(values.shape[axis : axis + 1], 1 / 32, device="cuda")
    if zero_point is None:
        return mulacc.Quantized(codes.to(torch.int8), scales, axis=axis)
    return mulacc.Quantized((codes + zero_point).to(torch.uint8), scales[0], zero_point)


def calls(of: Layer, context: mulacc.Context | None = None) -> dict[str, tuple[Call, Call]]:
    """Return ours and the peer's for each form. Each returns its result."""

    def tensor(*shape: int) -> torch.Tensor:
        if not of.channels_last:
            return torch.randn(shape, dtype=TYPES[of.type], device="cuda")
        stored = shape[0], *shape[2:], shape[1]
        return torch.randn(stored, dtype=TYPES[of.type], device="cuda").movedim(-1, 1)

    torch.backends.cudnn.allow_tf32 = of.type == "tf32"
    rank, channels = len(of.kernel), (of.x[1], of.outputs)[:: 1 if of.transposed else -1]
    size = (
        (n - 1) * s - 2 * p + d * (k - 1) + 1
        if of.transposed
        else (n + 2 * p - d * (k - 1) - 1) // s + 1
        for n, k, s, p, d in zip(
            of.x[2:], of.kernel, of.stride, of.padding, of.dilation, strict=True
        )
    )
    x, dy = tensor(*of.x), tensor(of.x[0], of.outputs, *size)
    w, bias = tensor(channels[0], channels[1] // of.groups, *of.kernel), tensor(of.outputs, 1)[:, 0]
    y, dx, dw = (torch.empty_like(like) for like in (dy, x, w))
    how = {name: getattr(of, name) for name in ("stride", "padding", "dilation", "groups")}
    how |= {"tf32": of.type == "tf32", "context": context}
    how["workspace"] = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    conv, transpose, of_input, of_weight = (
        getattr(mulacc, name.format(rank))
        for name in ("conv{}d", "conv_transpose{}d", "conv{}d_input", "conv{}d_weight")
    )
    forward = transpose if of.transposed else conv

    # PyTorch keeps a layout of channels last only with two axes or three, so it is given two.
    added = int(rank == 1 and of.channels_last)
    its_x, its_w, its_dy = (t.mT.unsqueeze(1).movedim(-1, 1) if added else t for t in (x, w, dy))
    its_how = (
        (1,) * added + of.stride,
        (0,) * added + of.padding,
        (1,) * added + of.dilation,
        of.transposed,
        (0,) * (added + rank),
        of.groups,
    )

    def backward(which: int) -> torch.Tensor:
        wanted = [i == which for i in range(3)]
        return torch.ops.aten.convolution_backward(its_dy, its_x, its_w, None, *its_how, wanted)[
            which
        ]

    def peer(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return torch.convolution(x, w, None, *its_how)

    if of.type == "int8":
        codes = quantised(x, ZERO_POINT), quantised(w, None, int(of.transposed))
        scale = float(peer(its_x, its_w).abs().max()) / 120
        how |= {"out": y.to(torch.uint8), "out_scale": torch.tensor(scale, device="cuda")}
        how["out_zero_point"] = torch.tensor(ZERO_POINT, dtype=torch.uint8, device="cuda")
        return {"forward": (lambda _: forward(*codes, **how), lambda _: peer(its_x, its_w))}
    if "_" in of.type:
        w, its_w = (t.to(TYPES[of.type.split("_")[1]]) for t in (w, its_w))
        return {
            "forward": (
                lambda _: forward(x, w, out=y, **how),
                lambda _: peer(its_x.float(), its_w.float()).to(x.dtype),
            )
        }
    first, second = (dy, x) if of.transposed else (x, dy)
    return {
        "forward": (lambda _: forward(x, w, out=y, **how), lambda _: peer(its_x, its_w)),
        "fused": (
            lambda _: forward(x, w, bias, c=dy, activation="relu", out=y, **how),
            lambda _: torch.convolution(its_x, its_w, bias, *its_how).add_(its_dy).relu_(),
        ),
        "data": (
            lambda _: (
                conv(dy, w, out=dx, **how)
                if of.transposed
                else of_input(x.shape, w, dy, out=dx, **how)
            ),
            lambda _: backward(0),
        ),
        "filter": (
            lambda _: of_weight(first, w.shape, second, out=dw, **how),
            lambda _: backward(1),
        ),
    }


def difference(ours: Call, peer: Call) -> float:
    got, expected = torch.from_dlpack(ours(0)), peer(0).float()
    if got.dtype == torch.uint8:
        levels = expected.reshape(got.shape) * (120 / expected.abs().max()) + ZERO_POINT
        return float((got - levels).abs().max()) / 256
    return float((got.float() - expected.reshape(got.shape)).norm() / expected.norm())


def report(layers: list[Layer], context: mulacc.Context) -> None:
    forms = calls(layers[0], context).keys()
    print(f"{'our us, the peer us, ratio':64}", *(f"{form:>18}" for form in forms))
    results: dict[str, list[tuple[float, float, float]]] = {form: [] for form in forms}
    for one in layers:
        print(f"{one!s:64}", end="")
        for form, (ours, peer) in calls(one, context).items():
            if not (error := difference(ours, peer)) < 1e-2:
                raise SystemExit(f"{one} {form} differs by {error}")
            own, theirs, ratio = compare(ours, peer)
            results[form].append((own * one.count, theirs * one.count, ratio))
            print(f" {own * 1e6:6.1f} {theirs * 1e6:6.1f} {ratio:4.2f}", end="", flush=True)
        print()
    columns = [list(zip(*rows, strict=True)) for rows in results.values()]
    totals = [(sum(own) * 1e6, sum(theirs) * 1e6) for own, theirs, _ in columns]
    print(f"{'all the layers':64}", *(f"{a:6.0f} {b:6.0f} {b / a:4.2f}" for a, b in totals))
    for name, summary in {"geometric mean": statistics.geometric_mean, "worst": min}.items():
        print(f"{name:64}", *(f"{summary(ratios):18.2f}" for _, _, ratios in columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=Path, help="a CSV file of layers")
    parser.add_argument("--set", help="by default resnet50, or all of --shapes")
    parser.add_argument("--batch", type=int, default=64, help="of the layers in a file")
    parser.add_argument("--type", choices=TYPES, default="bf16")
    parser.add_argument("--channels-first", action="store_true")
    parser.add_argument("--sweep", type=int, metavar="COUNT", help="random layers, in any form")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--disable", help="a feature of the GPU, such as wgmma")
    arguments = parser.parse_args()
    sets = {} if arguments.shapes else {f"{name}_models": rows for name, rows in MODELS.items()}
    for name, one in layers_in(arguments.shapes or BUILT_IN / "conv.csv", arguments.batch):
        sets.setdefault(name, []).append(one)
    chosen = arguments.set or (None if arguments.shapes else "resnet50")
    if chosen and chosen not in sets:
        parser.error(f"there is no set '{chosen}'; the sets are {' '.join(sets)}")
    rng = random.Random(arguments.seed)
    layers = [random_layer(rng) for _ in range(arguments.sweep or 0)] or [
        replace(one, type=arguments.type, channels_last=not arguments.channels_first)
        for name, rows in sets.items()
        if chosen in (None, name)
        for one in rows
    ]
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(1)
    print(f"{mulacc.devices()[0]['name']}, cuDNN {torch.backends.cudnn.version()}")
    report(layers, mulacc.Context(device="cuda", disable=arguments.disable))


if __name__ == "__main__":
    main()
