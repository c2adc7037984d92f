"""Attention and rotary position embeddings."""

from typing import Any, Literal

import torch
from torch import Tensor

from ... import nn
from .registry import Arguments, Derivative, Gradients, define, is_recorded, store

_OPTIONS = (
    "Tensor? mask, Tensor? key_count, Tensor? query_start, Tensor? key_start, bool causal,"
    " float? scale, int? window, float? soft_cap, bool round_weights, bool reproducible"
)
_OPTION_NAMES = [declaration.split()[1] for declaration in _OPTIONS.split(",")]


def _options(g: Arguments, **more: object) -> dict[str, Any]:
    return {name: getattr(g, name) for name in _OPTION_NAMES} | more


def _results(g: Arguments) -> tuple[Tensor, Tensor]:
    if g.q.ndim != 4 or g.v.ndim != 4:
        raise ValueError(
            f"q has shape {tuple(g.q.shape)} and v {tuple(g.v.shape)}; both must be "
            "[batch, heads, length, width]"
        )
    # With the heads of a token together, as in most callers' `q`, joining them needs no copy.
    order = (0, 2, 1, 3) if g.q.stride(1) < g.q.stride(2) else (0, 1, 2, 3)
    shape, wide = g.q.shape[:3], torch.promote_types(g.q.dtype, torch.float32)
    y = torch.empty_permuted((*shape, g.v.shape[3]), order, dtype=g.q.dtype, device=g.q.device)
    return y, g.q.new_empty(shape if g.with_log_sum_exp else 0, dtype=wide)


def _compute(g: Arguments, y: Tensor, log_sum_exp: Tensor) -> None:
    options = _options(g, page_table=g.page_table, out=y)
    if g.with_log_sum_exp:
        store(log_sum_exp, nn.attention(g.q, g.k, g.v, return_log_sum_exp=True, **options)[1])
    else:
        nn.attention(g.q, g.k, g.v, **options)


def _gradient_results(g: Arguments) -> tuple[Tensor, ...]:
    dmask = g.mask.new_empty(g.mask.shape) if g.mask_gradient else g.q.new_empty(0)
    return *map(torch.empty_like, (g.q, g.k, g.v)), dmask


def _compute_gradient(g: Arguments, dq: Tensor, dk: Tensor, dv: Tensor, dmask: Tensor) -> None:
    options = _options(g, out=dq, dk_out=dk, dv_out=dv)
    terms = g.q, g.k, g.v, g.y, g.dy, g.log_sum_exp
    computed = nn.attention_gradient(*terms, mask_gradient=g.mask_gradient, **options)
    if g.mask_gradient:
        store(dmask, computed[-1])


def _derivative(g: Arguments, dy: Tensor, _: Tensor) -> Gradients:
    if g.page_table is not None:
        raise NotImplementedError("attention over a paged cache has no gradient")
    terms = g.q, g.k, g.v, g.results[0], dy, g.results[1] if g.with_log_sum_exp else None
    gradients = _attention_gradient(*terms, *_options(g).values(), "mask" in g.needs)
    return dict(zip(("q", "k", "v", "mask"), gradients, strict=True))


_attention_gradient = define(
    "attention_gradient(Tensor q, Tensor k, Tensor v, Tensor y, Tensor dy, Tensor? log_sum_exp,"
    f" {_OPTIONS}, bool mask_gradient) -> (Tensor, Tensor, Tensor, Tensor)",
    _gradient_results,
    _compute_gradient,
)
_attention = define(
    f"attention(Tensor q, Tensor k, Tensor v, Tensor? page_table, {_OPTIONS},"
    " bool with_log_sum_exp) -> (Tensor, Tensor)",
    _results,
    _compute,
    Derivative(
        _derivative,
        keeps=["q", "k", "v", "mask", "key_count", "query_start", "key_start", 0, 1],
        constant=[1],
    ),
    lowered=["q", "k", "v"],
)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    mask: Tensor | None = None,
    scale: float | None = None,
    key_count: Tensor | int | None = None,
    window: int | None = None,
    soft_cap: float | None = None,
    query_start: Tensor | None = None,
    key_start: Tensor | None = None,
    page_table: Tensor | None = None,
    round_weights: bool = False,
    reproducible: bool = False,
) -> Tensor:
    """Return `softmax(scale * q @ k.mT + mask) @ v`, as `mulacc.nn.attention` does.

    `causal` is aligned to the last key, whereas PyTorch's `is_causal` is aligned to the first.
    """
    if key_count is not None and not isinstance(key_count, Tensor):
        key_count = q.new_full((), key_count, dtype=torch.int64)
    tensors = q, k, v, page_table, mask, key_count, query_start, key_start
    options = causal, scale, window, soft_cap, round_weights, reproducible
    return _attention(*tensors, *options, is_recorded(q, k, v, mask))[0]


def _rope_derivative(g: Arguments, dy: Tensor) -> Gradients:
    return {"x": _rope(dy, g.cos, g.sin, g.positions, g.pairing, not g.inverse, g.reproducible)}


_rope = define(
    "rope(Tensor x, Tensor cos, Tensor sin, Tensor? positions, str pairing, bool inverse,"
    " bool reproducible) -> Tensor",
    lambda g: torch.empty_like(g.x),
    lambda g, y: (nn.rope_gradient if g.inverse else nn.rope)(
        g.x, g.cos, g.sin, g.positions, pairing=g.pairing, out=y, reproducible=g.reproducible
    ),
    Derivative(_rope_derivative, keeps=["cos", "sin", "positions"]),
)


def rope(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | int | None = None,
    *,
    pairing: Literal["halves", "adjacent"] = "halves",
    reproducible: bool = False,
) -> Tensor:
    """Rotate the pairs of `x`, as `mulacc.nn.rope` does. Only `x` has a gradient."""
    if positions is not None and not isinstance(positions, Tensor):
        positions = x.new_full((), positions, dtype=torch.int64)
    return _rope(x, cos, sin, positions, pairing, False, reproducible)
