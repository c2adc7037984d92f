"""A call of each function of `mulacc.torch`, beside the same thing in plain PyTorch."""

from collections.abc import Callable
from typing import NamedTuple

import scipy.fft
import torch
from torch.nn import functional as f

import mulacc.torch as mt


class Case(NamedTuple):
    ours: Callable
    theirs: Callable
    shapes: list  # Of the operands that have gradients.
    dtype: torch.dtype = torch.float32  # The widest that it takes.
    twice: bool = False  # Whether it has a second derivative.

    def operands(self, dtype=None, device="cpu"):
        generator = torch.Generator().manual_seed(len(self.shapes))
        drawn = (
            torch.randn(s, dtype=dtype or self.dtype, generator=generator) for s in self.shapes
        )
        return [x.to(device).requires_grad_() for x in drawn]


F64, C128 = torch.float64, torch.complex128
ACTIVATIONS = {
    "relu": f.relu,
    "gelu": f.gelu,
    "gelu_tanh": lambda x: f.gelu(x, approximate="tanh"),
    "silu": f.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


def integers(like, values):
    return torch.tensor(values, device=like.device)


def glu(activation, h):
    return activation(h[..., : h.shape[-1] // 2]) * h[..., h.shape[-1] // 2 :]


def products():
    shapes = {
        "matrices": [(3, 4), (4, 5)],
        "vectors": [(4,), (4,)],
        "vector by batch": [(4,), (2, 4, 3)],
        "batch by vector": [(2, 3, 4), (4,)],
        "batch by matrix": [(2, 3, 4), (4, 5)],
        "broadcast": [(2, 1, 3, 4), (3, 4, 2)],
        "empty sum": [(2, 3, 0), (0, 2)],
    }
    for name, pair in shapes.items():
        yield f"matmul, {name}", Case(mt.matmul, torch.matmul, pair, F64, True)
    yield (
        "matmul, complex",
        Case(
            lambda a, w, bias: mt.matmul(a, w.T, bias=bias.real),
            lambda a, w, bias: a @ w.T + bias.real,
            [(2, 3, 4), (2, 4), (2,)],
            C128,
            True,
        ),
    )
    for dtype in F64, torch.float32:
        for name in ("gelu", "relu") if dtype == torch.float32 else ACTIVATIONS:
            yield (
                f"matmul, {name}, {dtype}",
                Case(
                    lambda a, w, bias, r, name=name: mt.matmul(
                        a, w.T, bias=bias, activation=name, alpha=0.5, addend=r
                    ),
                    lambda a, w, bias, r, name=name: ACTIVATIONS[name](0.5 * a @ w.T + bias) + r,
                    [(2, 3, 4), (5, 4), (5,), (3, 5)],
                    dtype,
                ),
            )
        yield (
            f"matmul, gated, {dtype}",
            Case(
                lambda a, b: mt.matmul(a, b, activation="silu", gated=True),
                lambda a, b: glu(f.silu, a @ b),
                [(3, 4), (4, 6)],
                dtype,
            ),
        )
    yield (
        "matmul, clamp",
        Case(
            lambda a, b: mt.matmul(a, b, activation="clamp", clamp=(-1, 0.5)),
            lambda a, b: (a @ b).clamp(-1, 0.5),
            [(3, 4), (4, 6)],
            F64,
        ),
    )

    def by_experts(a, experts, bias):
        parts = zip(a.split([3, 0, 2]), experts, bias, strict=True)
        return glu(f.gelu, torch.cat([rows @ w + b for rows, w, b in parts]))

    yield (
        "grouped_matmul",
        Case(
            lambda a, experts, bias: mt.grouped_matmul(
                a, experts, integers(a, [3, 0, 2]), bias=bias, activation="gelu", gated=True
            ),
            by_experts,
            [(5, 4), (3, 4, 6), (3, 6)],
            F64,
        ),
    )


def convolutions():
    def both(name, shapes, *geometry):
        ours, theirs = getattr(mt, name), getattr(f, name)
        calls = (lambda *x, g=g: g(*x, *geometry) for g in (ours, theirs))
        return f"{name}, {geometry}", Case(*calls, shapes, F64, True)

    yield both("conv1d", [(2, 4, 8), (6, 2, 3), (6,)], 2, 1, 1, 2)
    yield both("conv1d", [(2, 7), (3, 2, 3), (3,)], 1, "same", 2)
    yield both("conv2d", [(1, 2, 6, 5), (2, 2, 3, 2), (2,)], (3, 1), (1, 0), (1, 2))
    yield both("conv3d", [(1, 2, 3, 4, 3), (2, 1, 2, 2, 2), (2,)], 1, "valid", 1, 2)
    yield both("conv_transpose1d", [(2, 2, 4), (2, 3, 2), (3,)], 1, 1, 2, 1, 3)
    yield both("conv_transpose2d", [(1, 4, 3, 2), (4, 1, 3, 2), (2,)], 2, (1, 0), (1, 0), 2)
    yield both("conv_transpose3d", [(1, 2, 2, 2, 2), (2, 1, 2, 1, 2), (1,)], 2)
    yield (
        "conv2d, fused, channels last",
        Case(
            lambda x, w, bias, r: mt.conv2d(
                x.movedim(-1, 1), w, bias, padding=[(1, 0), (0, 2)], activation="silu", addend=r
            ),
            lambda x, w, bias, r: (
                f.silu(f.conv2d(f.pad(x.movedim(-1, 1), (0, 2, 1, 0)), w, bias)) + r
            ),
            [(2, 4, 3, 3), (2, 3, 2, 3), (2,), (2, 2, 4, 3)],
        ),
    )


def arithmetic():
    for name, theirs in ACTIVATIONS.items():
        yield name, Case(getattr(mt, name), theirs, [(3, 5)])
    yield "activate", Case(lambda x: mt.activate(x.T, "silu"), lambda x: f.silu(x.T), [(3, 5)])
    yield "clamp", Case(lambda x: mt.clamp(x, -1, 0.5), lambda x: x.clamp(-1, 0.5), [(3, 5)])
    yield "activate_gated", Case(mt.activate_gated, lambda g, u: f.silu(g) * u, [(3, 5), (3, 5)])
    for name in "add", "subtract", "multiply", "maximum", "minimum":
        yield name, Case(getattr(mt, name), getattr(torch, name), [(2, 1, 4), (3, 1)])
    yield "divide", Case(lambda a, b: mt.divide(a, b.exp()), lambda a, b: a / b.exp(), [(4,), (4,)])
    yield "multiply, by a number", Case(lambda x: mt.multiply(3, x), lambda x: 3 * x, [(4,)])
    for name in "exp", "log", "sqrt":
        calls = (lambda x, g=g: g(x.abs() + 0.5) for g in (getattr(mt, name), getattr(torch, name)))
        yield name, Case(*calls, [(3, 4)])
    reductions = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}
    for (name, theirs), axes in zip(reductions.items(), [(0, 2), -1, (), 1], strict=True):
        ours = getattr(mt, name)
        calls = lambda x, g=ours, a=axes: g(x, a or None), lambda x, g=theirs, a=axes: g(x, a)
        yield name, Case(*calls, [(2, 3, 2)])
    yield "argmax", Case(lambda x: x[mt.argmax(x, 0)], lambda x: x[x.argmax(0)], [(3, 4)])
    yield "argmin", Case(lambda x: x.ravel()[mt.argmin(x)[None]], lambda x: x.min()[None], [(3, 4)])
    yield "top_k", Case(lambda x: mt.top_k(x, 2, 0), lambda x: tuple(x.topk(2, 0)), [(5, 3)])
    rows = [[4, 0], [-1, 2]]
    yield (
        "gather",
        Case(
            lambda x: mt.gather(x, integers(x, rows), 1),
            lambda x: x[:, integers(x, rows)],
            [(2, 5, 3)],
        ),
    )


def losses():
    for name in "softmax", "log_softmax":
        calls = (lambda x, g=g: g(x, 1) for g in (getattr(mt, name), getattr(torch, name)))
        yield name, Case(*calls, [(2, 5, 3)])
    for reduction in "mean", "none":

        def loss(function, x, reduction=reduction):
            weight, labels = torch.arange(1.0, 6).to(x), integers(x, [4, -100, 0, 1])
            options = {"ignore_index": -100, "label_smoothing": 0.1, "reduction": reduction}
            return function(x, labels, weight=weight, **options)

        calls = (lambda x, g=g, loss=loss: loss(g, x) for g in (mt.cross_entropy, f.cross_entropy))
        yield f"cross_entropy, {reduction}", Case(*calls, [(4, 5)])


def norms():
    def layer(x, w, b):
        return f.layer_norm(x, x.shape[-1:]) * w + b

    def rms(x, w, b):
        return f.rms_norm(x, x.shape[-1:], eps=1e-5) * w + b

    terms = [(2, 3, 6), (6,), (6,)]
    yield "layer_norm", Case(mt.layer_norm, layer, terms)
    yield "layer_norm, adaptive", Case(mt.layer_norm, layer, [(2, 3, 6), (2, 1, 6), (2, 1, 6)])
    yield "rms_norm", Case(mt.rms_norm, rms, terms)
    for name, norm in ("add_layer_norm", layer), ("add_rms_norm", rms):
        yield (
            name,
            Case(
                getattr(mt, name),
                lambda x, r, w, b, norm=norm: (norm(x + r, w, b), x + r),
                [terms[0], (3, 6), *terms[1:]],
            ),
        )
    image = [(2, 4, 3, 2), (4,), (4,)]
    calls = (lambda x, w, b, g=g: g(x, 2, w, b) for g in (mt.group_norm, f.group_norm))
    yield "group_norm", Case(*calls, image)
    for training in True, False:

        def normalised(function, x, w, b, training=training):
            mean, variance = x.new_full((4,), 0.5), x.new_full((4,), 2.0)
            return function(x, mean, variance, w, b, training), mean, variance

        calls = (lambda *x, g=g, n=normalised: n(g, *x) for g in (mt.batch_norm, f.batch_norm))
        yield f"batch_norm, training={training}", Case(*calls, image)


def pools():
    def both(name, theirs, shape, *geometry):
        calls = (lambda x, g=g: g(x, *geometry) for g in (getattr(mt, name), theirs))
        return f"{name}, {geometry}", Case(*calls, [shape])

    yield both("max_pool", f.max_pool2d, (1, 2, 6, 5), 2, 2, 1, 1, True)
    yield both("max_pool", f.max_pool1d, (2, 2, 9), 3, 2, 0, 2)
    yield both("avg_pool", f.avg_pool2d, (1, 2, 6, 5), 3, 2, 1, True, False)
    yield both("global_max_pool", lambda x: x.amax((2, 3), True), (2, 2, 3, 2))
    yield both("global_avg_pool", lambda x: x.mean((2, 3), True), (2, 2, 3, 2))


def attentions():
    def plain(q, k, v, mask):
        k, v = (x.repeat_interleave(2, 1) for x in (k, v))
        visible = torch.ones(3, 5, dtype=torch.bool, device=q.device).tril(2)
        return (q @ k.mT / 2 + mask).masked_fill(~visible, -torch.inf).softmax(-1) @ v

    yield (
        "attention",
        Case(
            lambda q, k, v, mask: mt.attention(q.transpose(1, 2), k, v, causal=True, mask=mask),
            lambda q, k, v, mask: plain(q.transpose(1, 2), k, v, mask),
            [(2, 3, 2, 4), (2, 1, 5, 4), (2, 1, 5, 3), (3, 5)],
            F64,
        ),
    )

    def tables(x):
        angles = torch.arange(6).view(3, 2).to(x)
        return angles.cos(), angles.sin()

    def rotated(x):
        (cos, sin), (u, v) = tables(x), x.chunk(2, -1)
        return torch.cat([u * cos - v * sin, v * cos + u * sin], -1)

    yield "rope", Case(lambda x: mt.rope(x, *tables(x)), rotated, [(1, 2, 3, 4)], F64, True)


def transforms():
    def both(name, dtype, *arguments):
        calls = (lambda x, g=g: getattr(g, name)(x, *arguments) for g in (mt.fft, torch.fft))
        return f"fft.{name}, {arguments}", Case(*calls, [(2, 3, 4)], dtype, True)

    for name, dtype in ("fft", C128), ("ifft", F64), ("rfft", F64), ("irfft", C128):
        yield both(name, dtype, 5, 1, "forward")
        yield both(name + "2", dtype)
        yield both(name + "n", dtype, (3, 2), (2, 0), "ortho")

    def by_matrix(x, name, kind, norm):
        one = getattr(scipy.fft, name.rstrip("n"))
        for axis in range(x.ndim) if name.endswith("n") else [-1]:
            matrix = torch.from_numpy(
                one(torch.eye(x.shape[axis]).double().numpy(), kind, norm=norm)
            )
            x = (x.movedim(axis, -1) @ matrix.to(x)).movedim(-1, axis)
        return x

    for place, name in enumerate(["dct", "idct", "dst", "idst", "dctn", "idctn", "dstn", "idstn"]):
        for kind in (1, 2, 3, 4) if name in ("dct", "dst") else [1 + place % 4]:
            norm = (None, "forward", "ortho")[place % 3]
            yield (
                f"fft.{name}, type {kind}",
                Case(
                    lambda x, g=getattr(mt.fft, name), k=kind, n=norm: g(x, k, norm=n),  # noqa: B008
                    lambda x, a=(name, kind, norm): by_matrix(x, *a),
                    [(3, 4)],
                    F64,
                    True,
                ),
            )


FAMILIES = products, convolutions, arithmetic, losses, norms, pools, attentions, transforms
CASES = {name: case for family in FAMILIES for name, case in family()}


def several(result):
    return result if isinstance(result, tuple) else (result,)


def with_gradients(function, operands):
    """Return the results, and the operands' gradients under fixed weights for the results."""
    results = several(function(*operands))
    varying = [y for y in results if y.requires_grad]
    weights = [torch.arange(y.numel()).cos().view(y.shape).to(y) for y in varying]
    weights = [w * (1 + 2j) if w.is_complex() else w for w in weights]
    return *results, *torch.autograd.grad(varying, operands, weights)
