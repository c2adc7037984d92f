"""The floor benchmark's softmax, norms, pooling, RoPE and attention, against PyTorch."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

import mulacc
from cases import (
    Array,
    Call,
    Case,
    Kind,
    Rng,
    beside_pytorch,
    normal,
    pick,
    size,
    tensor,
    tolerance_of,
)
from mulacc import nn
from tensors import (
    codes_of,
    draw_image,
    draw_input,
    draw_rows,
    draw_shape,
    draw_type,
    image_like,
    permuted,
)

aten = torch.ops.aten


def softmax(rng: Rng, _threads: int) -> Case:
    name, dtype = pick(rng, ("softmax", "softmax", "log_softmax")), draw_type(rng)
    any_axis = rng.random() < 0.4
    x, text = draw_input(rng, draw_shape(rng) if any_axis else draw_rows(rng), dtype)
    axis = int(rng.integers(x.ndim)) if any_axis else -1
    ours, theirs = getattr(nn, name), getattr(torch, name)
    text = f"{name} {text} along {axis}"
    return beside_pytorch(text, partial(ours, x, axis), partial(theirs, tensor(x), axis), dtype)


def cross_entropy(rng: Rng, _threads: int) -> Case:
    dtype, gradient = draw_type(rng), rng.random() < 0.5
    x, text = draw_input(rng, draw_rows(rng) if rng.random() < 0.8 else draw_image(rng), dtype)
    labels = rng.integers(x.shape[1], size=x.shape[:1] + x.shape[2:])
    t, chosen = tensor(x).requires_grad_(gradient), tensor(labels)

    def theirs() -> object:
        with torch.set_grad_enabled(gradient):
            loss = functional.cross_entropy(t, chosen, reduction="none")
            return (loss, *torch.autograd.grad(loss, t, ones)) if gradient else loss

    ones = torch.ones(labels.shape, dtype=t.dtype)
    ours = partial(nn.cross_entropy, x, labels, 1, reduction="none", gradient=gradient)
    return beside_pytorch(text + " and its gradient" * gradient, ours, theirs, dtype)


def norms(rng: Rng, _threads: int) -> Case:
    name, dtype = pick(rng, ("layer_norm", "layer_norm", "rms_norm")), draw_type(rng)
    x, text = draw_input(rng, draw_rows(rng, 16_384), dtype)
    count = pick(rng, (0, 2, 2, 2)) // (1 + (name == "rms_norm"))
    vectors = [normal(rng, x.shape[-1:], dtype) for _ in range(count)]
    norm = partial(getattr(functional, name), eps=1e-5)
    t, rest = tensor(x), (x.shape[-1:], *map(tensor, vectors))
    if rng.random() < 0.75:
        ours = partial(getattr(nn, name), x, *vectors)
        return beside_pytorch(f"{name} {text}", ours, partial(norm, t, *rest), dtype)
    residual = normal(rng, x.shape, dtype)
    other = tensor(residual)
    ours = partial(getattr(nn, "add_" + name), x, residual, *vectors)
    return beside_pytorch(
        f"add_{name} {text}", ours, lambda: (norm(s := t + other, *rest), s), dtype
    )


def _image(rng: Rng, shape: list[int]) -> tuple[Array, str, bool, str]:
    dtype, last = draw_type(rng), rng.random() < 0.4
    text = f"{shape} {dtype} channels {'last' if last else 'first'}"
    return image_like(rng, shape, dtype, last), dtype, last, text


def batch_norm(rng: Rng, _threads: int) -> Case:
    shape = draw_image(rng) if rng.random() < 0.85 else [n + 4 for n in draw_rows(rng, 4096)]
    x, dtype, last, text = _image(rng, shape)
    mean, variance, weight, bias = (abs(normal(rng, shape[1:2])) + 1 for _ in range(4))
    task = pick(rng, ("inference", "inference", "training", "gradient"))
    if task != "gradient":
        training = task == "training"
        vectors = mean, variance, weight, bias
        ours = partial(nn.batch_norm, x, *vectors, training)
        theirs = partial(functional.batch_norm, *map(tensor, (x, *vectors)), training)
        return beside_pytorch(f"{task} {text}", ours, theirs, dtype)
    # PyTorch has kept the batch's statistics from the forward pass, and mulacc finds them again.
    dy = image_like(rng, shape, dtype, last)
    saved = aten.native_batch_norm(tensor(x), tensor(weight), None, None, None, True, 0, 1e-5)[1:]
    arguments = *map(tensor, (dy, x, weight)), None, None, *saved, True, 1e-5, [True] * 3
    theirs = partial(aten.native_batch_norm_backward.default, *arguments)
    return beside_pytorch(
        f"{task} {text}", partial(nn.batch_norm_gradient, x, dy, weight), theirs, dtype
    )


def _windows(rng: Rng) -> tuple[Array, str, tuple[int, int, int], str]:
    """Return an image, its type, a window with its stride and padding, and their description."""
    window = pick(rng, (2, 2, 3, 3, 3, 5, 7))
    how = window, pick(rng, (1, 2, window)), pick(rng, (0, (window - 1) // 2))
    shape = draw_image(rng, window, 1_000_000 // (1 if how[1] > 1 else window))
    x, dtype, _, text = _image(rng, shape)
    if x.ndim == 5:  # PyTorch has no 16-bit average there.
        x, dtype, text = x.astype(np.float32), "f32", text.replace(dtype, "f32")
    return x, dtype, how, f"{text}, window {window}, stride {how[1]}, padding {how[2]}"


def pooling(rng: Rng, _threads: int) -> Case:
    x, dtype, how, text = _windows(rng)
    name = pick(rng, ("max_pool", "avg_pool"))
    options = {"return_indices": True} if name == "max_pool" and rng.random() < 0.3 else {}
    ours = partial(getattr(nn, name), x, *how, **options)
    theirs = partial(getattr(functional, f"{name}{x.ndim - 2}d"), tensor(x), *how, **options)
    return beside_pytorch(f"{name} {text}" + " with indices" * bool(options), ours, theirs, dtype)


def pooling_of_codes(rng: Rng, _threads: int) -> Case:
    """PyTorch's quantised operators take two axes, and their means may round the other way."""
    x, _, how, text = _windows(rng)
    while x.ndim != 4:
        x, _, how, text = _windows(rng)
    name = pick(rng, ("max_pool", "avg_pool"))
    theirs = torch.quantize_per_tensor(tensor(x).float(), 0.03, 100, torch.quint8)
    ours, pool = getattr(nn, name), getattr(functional, f"{name}2d")
    codes = mulacc.Quantized(codes_of(theirs, torch.uint8).numpy(), 0.03, 100)
    peers: dict[str, Call] = {"PyTorch": lambda: codes_of(pool(theirs, *how), torch.uint8)}
    return Case(f"{name} of codes of {text}", lambda: ours(codes, *how).codes, peers, 0.01)


def global_pooling(rng: Rng, _threads: int) -> Case:
    x, dtype, _, text = _image(rng, draw_image(rng))
    name, reduce = pick(rng, (("avg", torch.mean), ("avg", torch.mean), ("max", torch.amax)))
    t, axes = tensor(x), tuple(range(2, x.ndim))
    peers: dict[str, Call] = {
        "PyTorch": partial(getattr(functional, f"adaptive_{name}_pool{len(axes)}d"), t, 1),
        "reduction": partial(reduce, t, axes, True),
    }
    ours = partial(getattr(nn, f"global_{name}_pool"), x)
    return Case(f"{name} {text}", ours, peers, tolerance_of(dtype))


def pooling_gradients(rng: Rng, _threads: int) -> Case:
    x, dtype, how, text = _windows(rng)
    y, indices = nn.max_pool(x, *how, return_indices=True)
    # PyTorch's kernels take two axes or three.
    rank, row = max(2, x.ndim - 2), x.ndim == 3
    sizes = [[one, n] if row else [n] * rank for one, n in zip((1, 1, 0), how, strict=True)]
    t, dy, places = (tensor(a[:, :, None] if row else a) for a in (x, y, indices.astype(np.int64)))
    if rng.random() < 0.5:
        name, ours = "max", partial(nn.max_pool_gradient, x.shape, y, indices, *how)
        backward = getattr(aten, f"max_pool{rank}d_with_indices_backward").default
        theirs = partial(backward, dy, t, *sizes, [1] * rank, False, places)
    else:
        name, ours = "avg", partial(nn.avg_pool_gradient, x.shape, y, *how)
        backward = getattr(aten, f"avg_pool{rank}d_backward").default
        theirs = partial(backward, dy, t, *sizes, False, True, None)
    return beside_pytorch(
        f"{name} {text}", ours, (lambda: theirs()[:, :, 0]) if row else theirs, dtype
    )


def _heads(rng: Rng, shape: tuple[int, ...], dtype: str, by_token: bool) -> Array:
    x = normal(rng, shape, dtype)
    return permuted(x, (0, 2, 1, 3)) if by_token else x


def rope(rng: Rng, _threads: int) -> Case:
    """Adjacent pairs of f32 are complex numbers, which the peers turn in one pass."""
    width, dtype = pick(rng, (16, 32, 64, 64, 80, 96, 128, 128)), draw_type(rng)
    shape = size(rng, 1, 4), size(rng, 1, 32), size(rng, 1, 512), width
    x, adjacent = _heads(rng, shape, dtype, rng.random() < 0.5), rng.random() < 0.4
    turns = np.exp(1j * normal(rng, (shape[2], width // 2))).astype(np.complex64)
    cos, sin, t, factors = turns.real.copy(), turns.imag.copy(), tensor(x), tensor(turns)
    cosines, sines = (tensor(np.hstack(pair)).to(t.dtype) for pair in ((cos, cos), (-sin, sin)))
    peers: dict[str, Call] = {
        "PyTorch": lambda: (t.roll(width // 2, 3) * sines).addcmul_(t, cosines)
    }
    if adjacent:
        peers["PyTorch"] = lambda: (
            (t.float().view(factors.dtype) * factors).view(torch.float32).to(t.dtype)
        )
    if adjacent and dtype == "f32":
        peers["NumPy"] = lambda: (x.view(np.complex64) * turns).view(np.float32)
    ours = partial(nn.rope, x, cos, sin, pairing="adjacent" if adjacent else "halves")
    return Case(f"{shape} {dtype}" + " adjacent" * adjacent, ours, peers, tolerance_of(dtype))


def attention(rng: Rng, _threads: int) -> Case:
    width, dtype = pick(rng, (16, 32, 40, 64, 64, 80, 128)), draw_type(rng)
    keys, group = size(rng, 4, 1024), pick(rng, (1, 1, 1, 4))
    queries = pick(rng, (1, keys, keys, size(rng, 1, keys)))
    every = max(1, size(rng, 100_000, 100_000_000) // ((queries * group + 8) * keys * width))
    heads, by_token = min(every, size(rng, 1, 16)), rng.random() < 0.5
    q, k, v = (
        _heads(rng, (every // heads, count, length, width), dtype, by_token)
        for count, length in ((heads * group, queries), (heads, keys), (heads, keys))
    )
    causal = queries == keys and rng.random() < 0.5
    theirs = partial(
        functional.scaled_dot_product_attention,
        *map(tensor, (q, k, v)),
        is_causal=causal,
        enable_gqa=group > 1,
    )
    text = f"{q.shape} on {k.shape} {dtype}" + " causal" * causal + " by token" * by_token
    return beside_pytorch(text, partial(nn.attention, q, k, v, causal=causal), theirs, dtype)


KINDS: dict[str, Kind] = {
    "softmax": softmax,
    "cross-entropy": cross_entropy,
    "norms": norms,
    "batch norm": batch_norm,
    "pooling": pooling,
    "pooling of codes": pooling_of_codes,
    "global pooling": global_pooling,
    "pooling gradients": pooling_gradients,
    "RoPE": rope,
    "attention": attention,
}
