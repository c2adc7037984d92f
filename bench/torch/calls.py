"""Times seeded random calls of PyTorch, from tiny ones up, with acceleration on and off.

It prints each family's figures and its worst calls. No call should be slower with mulacc.
"""

import argparse
import math
import multiprocessing
import random
import statistics
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import torch
from torch.nn import functional

from toggled import Call, compare, difference

TYPES = {"f32": torch.float32, "f64": torch.float64, "bf16": torch.bfloat16, "f16": torch.float16}
# A draw with more multiplications than this, or more elements in one tensor, is made again.
MOST_WORK, MOST_ELEMENTS = 3e8, 3e6
Case = tuple[str, Call]
Row = tuple[float, float, str]  # the gain, PyTorch's seconds and the case


def size(most: int, least: int = 1) -> int:
    """Spread evenly over the logarithm. Two in five become a power of two, or three times one."""
    drawn = math.exp(random.uniform(math.log(least), math.log(most + 1)))
    if random.random() < 0.4 and drawn > 4:
        drawn = 2 ** round(math.log2(drawn)) * random.choice([1, 1, 0.75])
    return min(max(int(drawn), least), most)


def tensor(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return torch.rand(shape).sub_(0.5).to(dtype)


def product(dtype: torch.dtype) -> Case | None:
    kind = random.choice(["linear", "linear", "mm", "mm", "addmm", "bmm", "bmm", "baddbmm", "mv"])
    m, n, k = size(4096), 1 if kind == "mv" else size(4096), size(4096)
    batch = [size(512)] if "bmm" in kind else []
    count = math.prod(batch)
    if count * m * n * k > MOST_WORK or count * max(m * n, m * k, k * n) > MOST_ELEMENTS:
        return None
    layouts = "nt" if kind == "linear" else random.choice(["nn", "nn", "nt", "tn", "tt"])
    a = tensor(dtype, *batch, m, k) if layouts[0] == "n" else tensor(dtype, *batch, k, m).mT
    b = tensor(dtype, *batch, k, n) if layouts[1] == "n" else tensor(dtype, *batch, n, k).mT
    c, bias, weights, vector = tensor(dtype, *batch, m, n), tensor(dtype, n), b.mT, b[..., 0]
    return f"{kind} {layouts} {[*batch, m, n, k]}", {
        "linear": lambda: functional.linear(a, weights, bias),
        "mm": lambda: torch.mm(a, b),
        "addmm": lambda: torch.addmm(c, a, b, beta=0.5),
        "bmm": lambda: torch.bmm(a, b),
        "baddbmm": lambda: torch.baddbmm(c, a, b, alpha=0.5),
        "mv": lambda: torch.mv(a, vector),
    }[kind]


def _convolution(dtype: torch.dtype, is_backward: bool) -> Case | None:
    axes = random.choice([1, 2, 2, 2, 2, 3])
    batch, inputs, outputs, groups = size(64), size(1024), size(1024), 1
    if (draw := random.random()) < 0.2:
        groups, inputs, outputs = inputs, 1, random.choice([1, 1, 1, 2])
    elif draw < 0.3:
        groups, inputs, outputs = size(32, 2), size(64), size(64)
    taps, stride = random.choice([1, 1, 2, 3, 3, 3, 4, 5, 7]), random.choice([1, 1, 1, 2, 2, 4])
    dilation, is_transposed = random.choice([1] * 7 + [2]), random.random() < 0.15
    padding = random.choice([0, taps // 2, taps // 2]) * dilation
    side = size([16000, 256, 40][axes - 1], dilation * taps)
    pixels = batch * (side * (stride if is_transposed else 1)) ** axes
    weights = groups * inputs * outputs * taps**axes
    most = max(pixels * groups * max(inputs, outputs), weights)
    if pixels / stride**axes * weights > MOST_WORK or most > MOST_ELEMENTS:
        return None
    x = tensor(dtype, batch, groups * inputs, *[side] * axes)
    first, second = (inputs, outputs) if is_transposed else (outputs, inputs)
    w = tensor(dtype, groups * first, second, *[taps] * axes)
    if is_last := axes == 2 and random.random() < 0.35:
        x, w = (t.to(memory_format=torch.channels_last) for t in (x, w))
    bias = tensor(dtype, groups * outputs) if random.random() < 0.5 else None
    steps = [stride] * axes, [padding] * axes, [dilation] * axes, is_transposed, [0] * axes, groups
    name = (
        f"{list(x.shape)} by {list(w.shape)} stride {stride} padding {padding} dilation {dilation}"
        f" groups {groups}{' transposed' * is_transposed}{' channels-last' * is_last}"
    )
    if not is_backward:
        return name, lambda: torch.convolution(x, w, bias, *steps)
    dy = torch.rand_like(torch.convolution(x, w, bias, *steps)) - 0.5
    wanted = [random.random() < 0.8, True, bias is not None]
    backward = torch.ops.aten.convolution_backward.default
    name += " dx" * wanted[0] + " dw" + " dbias" * wanted[2]
    return name, lambda: backward(dy, x, w, [groups * outputs], *steps, wanted)[
        not wanted[0] : 2 + wanted[2]
    ]


def _attention(dtype: torch.dtype, is_backward: bool) -> Case | None:
    batch, key_heads, sharing = size(32), size(16), random.choice([1, 1, 1, 3, 4])
    keys, width = size(2048), random.choice([8, 16, 26, 32, 64, 64, 80, 128, 256])
    queries = random.choice([keys, keys, 1, size(2048)])
    rows = batch * key_heads * sharing * width
    if 2 * rows * queries * keys > MOST_WORK or rows * max(queries, keys) > MOST_ELEMENTS:
        return None
    q = tensor(dtype, batch, queries, key_heads * sharing, width).transpose(1, 2)
    k, v = (tensor(dtype, batch, keys, key_heads, width).transpose(1, 2) for _ in range(2))
    kind = random.choice(["plain", "causal", "padded", "biased"])
    mask = {
        "padded": torch.arange(keys) <= torch.randint(keys // 2, keys, (batch, 1, 1, 1)),
        "biased": tensor(dtype, queries, keys),
    }.get(kind)
    name = f"{kind} {list(q.shape)} on {list(k.shape)}"

    def forward() -> torch.Tensor:
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=kind == "causal", enable_gqa=sharing > 1
        )

    if not is_backward:
        return name, forward
    operands = [t.requires_grad_() for t in (q, k, v)]
    y, dy = forward(), tensor(dtype, *q.shape)
    return name, lambda: torch.autograd.grad(y, operands, dy, retain_graph=True)


def fft(dtype: torch.dtype) -> Case | None:
    kind, axes = random.choice(["fft", "ifft", "rfft", "irfft"]), random.choice([1, 1, 1, 2, 2, 3])
    shape = [size(256), *(size([1 << 18, 1024, 96][axes - 1], 2) for _ in range(axes))]
    if math.prod(shape) > MOST_ELEMENTS / 4:
        return None
    is_real = kind == "rfft" or (kind == "fft" and random.random() < 0.3)
    x = tensor(dtype, *shape) if is_real else torch.view_as_complex(tensor(dtype, *shape, 2))
    dims = list(range(axes)) if random.random() < 0.2 else list(range(1, axes + 1))
    lengths = [shape[axis] for axis in dims]
    if kind == "irfft":
        x = torch.fft.rfftn(x.real, dim=dims)
    function = getattr(torch.fft, kind + "n")
    return f"{kind} of {x.dtype} {shape} along {dims}", lambda: function(x, lengths, dims)


FAMILIES = {
    "product": product,
    "convolution": lambda dtype: _convolution(dtype, False),
    "convolution-backward": lambda dtype: _convolution(dtype, True),
    "attention": lambda dtype: _attention(dtype, False),
    "attention-backward": lambda dtype: _attention(dtype, True),
    "fft": fft,
}


def measure(family: str, dtype: torch.dtype, threads: int, rounds: int, seed: str) -> Row:
    torch.set_num_threads(threads)
    random.seed(seed)
    while not (case := FAMILIES[family](dtype)):
        pass
    name, call = case
    # PyTorch adds up some narrow gradients in their own type.
    if not (change := difference(call)) <= min(1000 * torch.finfo(dtype).eps, 0.25):
        print(f"    {name}: the results differ by {change:.2g}", flush=True)
    seconds, ratio = compare(call, rounds)
    return ratio, seconds, name


def sweep(family: str, type_name: str, threads: int, given: argparse.Namespace) -> None:
    """A worker makes the calls, because PyTorch's own kernels crash on a few odd convolutions."""
    rows, worker = [], None
    for number in range(given.cases):
        seed = f"{given.seed} {family} {type_name} {number}"
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        job = worker.submit(measure, family, TYPES[type_name], threads, given.rounds, seed)
        try:
            rows.append(job.result())
        except BrokenProcessPool:
            print(f"    case {number} crashed", flush=True)
            worker = None
    if worker:
        worker.shutdown()
    ratios = [ratio for ratio, _, _ in rows]
    print(
        f"  {family:22}{type_name:6}mean {statistics.geometric_mean(ratios):5.2f}x,"
        f" {sum(ratio < 0.9 for ratio in ratios)} of {len(rows)} under 0.9x"
    )
    for ratio, seconds, name in sorted(rows)[: given.worst]:
        print(f"    {ratio:6.2f}x of {1e6 * seconds:9.1f} us  {name}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--types", nargs="+", choices=TYPES, default=["f32", "f64", "bf16"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--cases", type=int, default=100, help="for each family and type")
    parser.add_argument("--worst", type=int, default=3, help="how many of them to show")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for threads in given.threads:
        print(f"{threads} threads; PyTorch {torch.__version__}", flush=True)
        for family in given.families:
            for type_name in given.types:
                if family != "fft" or TYPES[type_name].itemsize > 2:
                    sweep(family, type_name, threads, given)


if __name__ == "__main__":
    main()
