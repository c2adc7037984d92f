"""Matrix products, plain and grouped."""

import torch
from torch import Tensor

from ... import _gemm
from ..._epilogue.terms import Activation
from .activations import Bounds, before_activation, finish
from .registry import Arguments, Derivative, Dropped, Gradients, define, is_recorded


def _result_type(g: Arguments) -> torch.dtype:
    if g.out_dtype is not None:
        return g.out_dtype
    types = g.a.dtype, g.b.dtype
    floats = [t for t in types if t.is_floating_point or t.is_complex]
    if wide := [t for t in floats if t.itemsize > 1]:
        return torch.promote_types(wide[0], wide[-1])
    return torch.float32 if floats or g.gated else torch.int32


def _result(g: Arguments) -> Tensor:
    a, b = g.a.shape, g.b.shape
    if not a or not b or a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ValueError(f"a has shape {tuple(a)} and b {tuple(b)}, which cannot be multiplied")
    columns = [b[-1] // 2 if g.gated else b[-1]] if len(b) > 1 else []
    batch = torch.broadcast_shapes(a[:-2], b[:-2]) if len(b) > 2 else a[:-2]
    return g.a.new_empty((*batch, *a[-2:-1], *columns), dtype=_result_type(g))


def _compute(g: Arguments, y: Tensor) -> None:
    _gemm.matmul(
        g.a,
        g.b,
        out=y,
        bias=g.bias,
        addend=g.addend,
        alpha=g.alpha,
        activation=g.activation,
        clamp=g.clamp,
        gated=g.gated,
        tf32=g.tf32,
        reproducible=g.reproducible,
    )


def _real_if(like: Tensor | Dropped | None, gradient: Tensor) -> Tensor:
    return gradient if like is None or like.dtype.is_complex else torch.real(gradient)


def _derivative(g: Arguments, dy: Tensor) -> Gradients:
    def product(a: Tensor, b: Tensor, bias: Tensor | None, dtype: torch.dtype | None) -> Tensor:
        return _matmul(a, b, bias, None, g.alpha, None, None, False, dtype, g.tf32, g.reproducible)

    def gradient(of: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return _real_if(of, product(a, b, None, None if dy.is_complex() else of.dtype))

    dh = before_activation(g, g.gated, lambda: product(g.a, g.b, g.bias, dy.dtype), dy)
    gradients = {"bias": _real_if(g.bias, dh), "addend": _real_if(g.addend, dy)}
    a, b = g.a, g.b
    if b.ndim == 1:
        b, dh = b.unsqueeze(-1), dh.unsqueeze(-1)
    if a.ndim == 1:
        a, dh = a.unsqueeze(0), dh.unsqueeze(-2)
    if "a" in g.needs:
        gradients["a"] = gradient(a, dh, b.mH)
    if "b" in g.needs:
        if b.ndim == 2:  # The sum over the batch is then part of the product.
            a, dh = a.flatten(0, -2), dh.flatten(0, -2)
        # Autograd would copy a gradient whose memory order is not its parameter's.
        db = gradient(b, dh.mT, a.conj()).mT if b.stride(-2) == 1 else gradient(b, a.mH, dh)
        gradients["b"] = db.squeeze(-1) if g.b.ndim == 1 else db
    return gradients


_matmul = define(
    "matmul(Tensor a, Tensor b, Tensor? bias, Tensor? addend, float alpha, str? activation,"
    " float[]? clamp, bool gated, ScalarType? out_dtype, bool tf32, bool reproducible) -> Tensor",
    _result,
    _compute,
    Derivative(_derivative, keeps=["a", "b", "bias"]),
    lowered=["a", "b"],
)


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    bias: Tensor | None = None,
    activation: Activation | None = None,
    clamp: Bounds = None,
    gated: bool = False,
    alpha: float = 1.0,
    addend: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    tf32: bool = False,
    reproducible: bool = False,
) -> Tensor:
    """Return `activation(alpha * (a @ b) + bias) + addend`, as `mulacc.matmul` does.

    For a `torch.nn.Linear`, `b` is `weight.T`.
    """
    rest = out_dtype, tf32, reproducible
    if (gated or activation is not None) and is_recorded(a, b, bias):
        h = _matmul(a, b, bias, None, alpha, None, None, False, *rest)
        return finish(h, activation, clamp, gated, addend, reproducible)
    return _matmul(a, b, bias, addend, alpha, activation, clamp, gated, *rest)


def _grouped_result(g: Arguments) -> Tensor:
    if g.a.ndim != 2 or g.b.ndim != 3:
        raise ValueError(
            f"a has shape {tuple(g.a.shape)} and experts {tuple(g.b.shape)}; they must be "
            "[rows, k] and [experts, k, n]"
        )
    columns = g.b.shape[2] // 2 if g.gated else g.b.shape[2]
    return g.a.new_empty((g.a.shape[0], columns), dtype=_result_type(g))


def _compute_grouped(g: Arguments, y: Tensor) -> None:
    options = {"activation": g.activation, "clamp": g.clamp, "reproducible": g.reproducible}
    _gemm.grouped_matmul(g.a, g.b, g.counts, out=y, bias=g.bias, gated=g.gated, **options)


def _compute_experts_gradient(g: Arguments, db: Tensor) -> None:
    counts = g.counts.tolist()
    for a, dy, out in zip(g.a.split(counts), g.dy.split(counts), db, strict=True):
        _gemm.matmul(a.T, dy, out=out, reproducible=g.reproducible)


def _grouped_derivative(g: Arguments, dy: Tensor) -> Gradients:
    def product(a: Tensor, b: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
        return _grouped(a, b, g.counts, bias, None, None, False, dtype, g.reproducible)

    def summed_with(a: Tensor, dtype: torch.dtype) -> Tensor:
        return _experts_gradient(a, dh, g.counts, dtype, g.reproducible)

    dh = before_activation(g, g.gated, lambda: product(g.a, g.b, g.bias, dy.dtype), dy)
    gradients = {"bias": dh}
    if "a" in g.needs:
        gradients["a"] = product(dh, g.b.mT, None, g.a.dtype)
    if "b" in g.needs:
        gradients["b"] = summed_with(g.a, g.b.dtype)
    if "bias" in g.needs and g.bias.ndim == 2:
        gradients["bias"] = summed_with(dh.new_ones(dh.shape[0], 1), g.bias.dtype).squeeze(1)
    return gradients


_experts_gradient = define(
    "experts_gradient(Tensor a, Tensor dy, Tensor counts, ScalarType out_dtype, bool reproducible)"
    " -> Tensor",
    lambda g: g.a.new_empty((g.counts.shape[0], g.a.shape[1], g.dy.shape[1]), dtype=g.out_dtype),
    _compute_experts_gradient,
)
_grouped = define(
    "grouped_matmul(Tensor a, Tensor b, Tensor counts, Tensor? bias, str? activation,"
    " float[]? clamp, bool gated, ScalarType? out_dtype, bool reproducible) -> Tensor",
    _grouped_result,
    _compute_grouped,
    Derivative(_grouped_derivative, keeps=["a", "b", "counts", "bias"]),
    lowered=["a", "b"],
)


def grouped_matmul(
    a: Tensor,
    experts: Tensor,
    counts: Tensor,
    *,
    bias: Tensor | None = None,
    activation: Activation | None = None,
    clamp: Bounds = None,
    gated: bool = False,
    out_dtype: torch.dtype | None = None,
    reproducible: bool = False,
) -> Tensor:
    """Multiply the first `counts[0]` rows of `a` by `experts[0]`, and so on.

    The arguments are those of `mulacc.grouped_matmul`. The experts' gradient reads `counts` on the
    host.
    """
    if (gated or activation is not None) and is_recorded(a, experts, bias):
        h = _grouped(a, experts, counts, bias, None, None, False, out_dtype, reproducible)
        return finish(h, activation, clamp, gated, None, reproducible)
    return _grouped(a, experts, counts, bias, activation, clamp, gated, out_dtype, reproducible)
