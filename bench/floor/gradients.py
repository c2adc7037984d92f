"""The floor benchmark's operators for training, against PyTorch's backward kernels.

Where PyTorch's forward pass keeps statistics for its backward pass, it gets them for nothing.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch.nn import functional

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
    LEAST,
    MOST,
    draw_image,
    draw_input,
    draw_rows,
    draw_shape,
    draw_type,
    image_like,
    permuted,
)

aten = torch.ops.aten


def _like(rng: Rng, x: Array, dtype: str) -> Array:
    """Return other numbers with the shape of `x`, in its order in memory."""
    other = np.empty_like(x)
    other[...] = normal(rng, x.shape, dtype)
    return other


def _backward(forward: Call, inputs: list[torch.Tensor], dy: Array) -> Call:
    """Return autograd's backward pass, for an operator that has no single kernel for it."""
    with torch.enable_grad():
        for x in inputs:
            x.requires_grad_()
        y = forward()
    return partial(torch.autograd.grad, y, inputs, tensor(dy), retain_graph=True)  # type: ignore[arg-type]


def _first(call: Callable[[], Sequence[object]]) -> object:
    return call()[0]


def softmax_gradient(rng: Rng, _threads: int) -> Case:
    name, dtype = pick(rng, ("softmax", "log_softmax")), draw_type(rng)
    any_axis = rng.random() < 0.4
    y, text = draw_input(rng, draw_shape(rng) if any_axis else draw_rows(rng), dtype)
    axis, dy = int(rng.integers(y.ndim)) if any_axis else -1, _like(rng, y, dtype)
    getattr(nn, name)(y, axis, out=y)
    kernel = getattr(torch, f"_{name}_backward_data")
    theirs = partial(kernel, tensor(dy), tensor(y), axis, tensor(y).dtype)
    ours = partial(getattr(nn, name + "_gradient"), y, dy, axis)
    return beside_pytorch(f"{name} {text} along {axis}", ours, theirs, dtype)


def norm_gradient(rng: Rng, _threads: int) -> Case:
    dtype, shape = draw_type(rng), draw_rows(rng, 16_384)
    shape[1] += 2  # With two elements, the gradient is all cancellation.
    x, text = draw_input(rng, shape, dtype)
    dy, weight = _like(rng, x, dtype), normal(rng, shape[1:], dtype)
    t, gain = tensor(x), tensor(weight)
    if rng.random() < 0.3:
        theirs = _backward(lambda: functional.rms_norm(t, shape[1:], gain, 1e-5), [t, gain], dy)
        return beside_pytorch(
            f"rms_norm {text}", lambda: nn.rms_norm_gradient(x, dy, weight)[:2], theirs, dtype
        )
    # PyTorch takes parameters of the input's type, or of float32 as under autocast.
    kernels = {}
    for name, own in ("PyTorch", gain), ("autocast", gain.float()):
        saved = aten.native_layer_norm(t, shape[1:], own, own, 1e-5)[1:]
        arguments = tensor(dy), t, shape[1:], *saved, own, own, [True] * 3
        kernels[name] = partial(aten.native_layer_norm_backward.default, *arguments)
    ours = partial(nn.layer_norm_gradient, x, dy, weight)
    if dtype == "f32":
        return beside_pytorch(f"layer_norm {text}", ours, kernels["PyTorch"], dtype)
    # It sums the parameters' gradients in 16 bits, so only those of `x` can be compared.
    peers: dict[str, Call] = {name: partial(_first, kernel) for name, kernel in kernels.items()}
    return Case(f"layer_norm {text}", partial(_first, ours), peers, 3 * tolerance_of(dtype))


def group_norm(rng: Rng, _threads: int) -> Case:
    shape, dtype, last = draw_image(rng), draw_type(rng), rng.random() < 0.4
    channels = pick(rng, (1, 2, 4, 10, 16, shape[1]))
    groups = max(1, shape[1] // channels)
    shape[1], shape[2] = groups * channels, max(shape[2], 4)
    x, dy = (image_like(rng, shape, dtype, last) for _ in range(2))
    x += pick(rng, (0, 0, 3))
    weight, bias = normal(rng, [2, shape[1]])
    text = f"{shape} {dtype} channels {'last' if last else 'first'}, {groups} groups"
    t, gain, shift = map(tensor, (x, weight, bias))
    if rng.random() < 0.5:
        ours = partial(nn.group_norm, x, groups, weight, bias)
        return beside_pytorch(text, ours, partial(torch.group_norm, t, groups, gain, shift), dtype)
    # PyTorch's kernels have channels last only for two and three sides.
    dense = torch.Tensor.contiguous if last and x.ndim == 3 else lambda x: x
    sizes = *shape[:2], x[0, 0].size, groups
    saved = aten.native_group_norm(dense(t), gain, shift, *sizes, 1e-5)[1:]
    kernel, gradient = aten.native_group_norm_backward.default, tensor(dy)
    return beside_pytorch(
        f"gradient {text}",
        partial(nn.group_norm_gradient, x, dy, groups, weight),
        lambda: kernel(dense(gradient), dense(t), *saved, gain, *sizes, [True] * 3),
        dtype,
    )


def gated(rng: Rng, _threads: int) -> Case:
    dtype, name = draw_type(rng), pick(rng, ("silu", "silu", "gelu", "gelu_tanh", "sigmoid"))
    rows, width = draw_rows(rng, 16_384)
    halves = rng.random() < 0.6
    both = normal(rng, (rows, 2, width) if halves else (2, rows, width), dtype)
    gate, up = both.swapaxes(0, 1) if halves else both
    text = f"{name} [{rows}, {width}] {dtype}" + " in halves" * halves
    how = {"approximate": "tanh"} if name == "gelu_tanh" else {}
    activate = partial(getattr(functional, name.removesuffix("_tanh")), **how)
    a, b = tensor(gate), tensor(up)
    if rng.random() < 0.4:
        return beside_pytorch(
            text, partial(nn.activate_gated, gate, up, name), lambda: activate(a) * b, dtype
        )
    dy = normal(rng, gate.shape, dtype)
    kernel = partial(getattr(aten, name.removesuffix("_tanh") + "_backward").default, **how)
    gradient, value = tensor(dy), activate(a)
    return beside_pytorch(
        f"gradient {text}",
        partial(nn.activate_gated_gradient, gate, up, dy, name),
        lambda: (kernel(gradient * b, value if name == "sigmoid" else a), gradient * value),
        dtype,
    )


def rope_gradient(rng: Rng, _threads: int) -> Case:
    dtype, width, heads = draw_type(rng), pick(rng, (32, 64, 80, 128)), size(rng, 1, 32)
    tokens = max(1, size(rng, LEAST, MOST) // (heads * width))
    dy = permuted(
        normal(rng, (1, heads, tokens, width), dtype), pick(rng, ((0, 1, 2, 3), (0, 2, 1, 3)))
    )
    cos, sin = normal(rng, (2, tokens, width // 2), dtype)
    t, c, s = tensor(dy), tensor(np.hstack([cos, cos])), tensor(np.hstack([sin, -sin]))
    ours = partial(nn.rope_gradient, dy, cos, sin)
    text = f"{list(dy.shape)} {dtype}"
    return beside_pytorch(
        text, ours, lambda: torch.addcmul(t * c, t.roll(width // 2, -1), s), dtype
    )


def scatter_add(rng: Rng, _threads: int) -> Case:
    dtype, (count, width) = draw_type(rng), draw_rows(rng, 4096)
    width = 1 if rng.random() < 0.1 else width
    # PyTorch rounds after each term, so a 16-bit entry gets few of those.
    entries = size(rng, 8 if dtype == "f32" else count // 4 + 8, max(count + 8, 2 * MOST // width))
    is_skewed = dtype == "f32" and rng.random() < 0.5
    indices = (rng.zipf(1.3, count) if is_skewed else rng.integers(2**40, size=count)) % entries
    x = normal(rng, (count, width)[: 1 + (width > 1)], dtype)
    table, other = np.zeros((2, entries, *x.shape[1:]), x.dtype)
    theirs = partial(tensor(other).index_add_, 0, tensor(indices), tensor(x))
    text = f"{list(x.shape)} {dtype} into {entries} entries" + ", skewed" * is_skewed
    return beside_pytorch(text, partial(nn.scatter_add, x, indices, out=table), theirs, dtype)


def cross_entropy_options(rng: Rng, _threads: int) -> Case:
    dtype = draw_type(rng)
    x, text = draw_input(rng, draw_rows(rng) if rng.random() < 0.8 else draw_image(rng), dtype)
    labels = rng.integers(x.shape[1], size=x.shape[:1] + x.shape[2:])
    labels[rng.random(labels.shape) < 0.2], labels.flat[0] = -100, 0
    weight = pick(rng, (None, abs(normal(rng, x.shape[1:2], dtype))))
    # PyTorch's sums would overflow float16.
    reduction = "none" if dtype == "f16" else "mean"
    smoothing = pick(rng, (0, 0, 0.1)) * (dtype != "f16")
    how = {"label_smoothing": smoothing, "ignore_index": -100, "reduction": reduction}
    t, chosen = tensor(x).requires_grad_(), tensor(labels)
    weights = None if weight is None else tensor(weight)
    ones = torch.ones(labels.shape * (reduction == "none"), dtype=t.dtype)

    def theirs() -> object:
        with torch.enable_grad():
            loss = functional.cross_entropy(t, chosen, weights, **how)
            return loss, *torch.autograd.grad(loss, t, ones)

    ours = partial(nn.cross_entropy, x, labels, 1, gradient=True, weight=weight, **how)
    text += ", weighted" * (weight is not None) + ", smoothed" * bool(smoothing)
    return beside_pytorch(text, ours, theirs, dtype)


def adamw(rng: Rng, _threads: int) -> Case:
    dtype, count, total = (
        pick(rng, ("f32", "f32", "bf16")),
        size(rng, 1, 200),
        size(rng, 10_000, 2 * MOST),
    )
    sizes = (rng.dirichlet(np.full(count, 0.5)) * total).astype(int) + 1
    weights, gradients = ([normal(rng, [n], dtype) for n in sizes] for _ in range(2))
    moments = [[np.zeros_like(x) for x in weights] for _ in range(2)]
    parameters = [tensor(x.copy()) for x in weights]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = tensor(gradient)
    optimiser, steps = torch.optim.AdamW(parameters, 0.1, fused=True), np.array(0)

    def ours() -> object:
        nn.adamw(weights, gradients, *moments, steps, rate=0.1)
        return weights

    def theirs() -> object:
        optimiser.step()
        return parameters

    return beside_pytorch(f"{count} tensors of {sizes.sum()} {dtype} in all", ours, theirs, dtype)


def attention_gradient(rng: Rng, _threads: int) -> Case:
    dtype, width = (
        pick(rng, ("f32", "f32", "f32", "bf16", "f16", "f64")),
        pick(rng, (16, 32, 40, 64, 64, 80, 128)),
    )
    queries, causal = size(rng, 8, 1024), rng.random() < 0.5
    keys = queries if causal or rng.random() < 0.6 else size(rng, 8, 1024)
    group = pick(rng, (1, 1, 1, 2, 4))
    count = max(1, size(rng, 300_000, 60_000_000) // (group * (queries + 32) * (keys + 32) * width))
    key_heads = min(count, size(rng, 1, 12))
    batch, order = count // key_heads, pick(rng, ((0, 1, 2, 3), (0, 2, 1, 3), (0, 2, 1, 3)))
    shapes = [(batch, key_heads * group, queries, width), (batch, key_heads, keys, width)]
    q, k, dy, v = (permuted(normal(rng, shape, dtype), order) for shape in shapes * 2)
    mask = None
    if not causal and rng.random() < 0.4:
        padding = np.where(np.arange(keys) <= rng.integers(keys, size=(batch, 1, 1, 1)), 0, -np.inf)
        mask = pick(rng, (padding.astype(q.dtype), normal(rng, (1, 1, queries, keys), dtype)))
    how = {"causal": causal, "mask": mask, "round_weights": True}
    y, sums = nn.attention(q, k, v, return_log_sum_exp=True, **how)
    theirs = partial(
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default,
        *map(tensor, (dy, q, k, v, y, permuted(sums, (0, 2, 1)))),
        0.0,
        causal,
        attn_mask=None if mask is None else tensor(mask),
    )
    text = (
        f"{shapes[0]} and {shapes[1]} {dtype}" + " causal" * causal + " masked" * (mask is not None)
    )
    return beside_pytorch(
        text, partial(nn.attention_gradient, q, k, v, y, dy, sums, **how), theirs, dtype
    )


KINDS: dict[str, Kind] = {
    kind.__name__: kind
    for kind in (
        softmax_gradient,
        norm_gradient,
        group_norm,
        gated,
        rope_gradient,
        scatter_add,
        cross_entropy_options,
        adamw,
        attention_gradient,
    )
}
