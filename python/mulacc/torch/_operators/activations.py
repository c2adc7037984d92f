"""Activations: alone, gated, and as the epilogue of a product or a convolution."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ... import nn
from ..._epilogue.terms import Activation
from .registry import Arguments, Derivative, define, named

Bounds = tuple[float, float] | None

_activate_gradient = define(
    "activate_gradient(Tensor x, Tensor dy, str activation, float[]? clamp, bool reproducible)"
    " -> Tensor",
    lambda g: torch.empty_like(g.x),
    lambda g, dx: nn.activate_gradient(
        g.x, g.dy, g.activation, g.clamp, out=dx, reproducible=g.reproducible
    ),
)
_activate = define(
    "activate(Tensor x, str activation, float[]? clamp, bool reproducible) -> Tensor",
    lambda g: torch.empty_like(g.x),
    lambda g, y: nn.activate(g.x, g.activation, g.clamp, out=y, reproducible=g.reproducible),
    Derivative(
        lambda g, dy: {"x": _activate_gradient(g.x, dy, g.activation, g.clamp, g.reproducible)},
        keeps=["x"],
    ),
)


def _gated_result(g: Arguments) -> Tensor:
    shape = torch.broadcast_shapes(g.gate.shape, g.up.shape)
    return g.gate.new_empty(shape, dtype=torch.result_type(g.gate, g.up))


def _gated_derivative(g: Arguments, dy: Tensor) -> dict[str, Tensor]:
    gate, up = _gated_gradient(g.gate, g.up, dy, g.activation, g.reproducible)
    return {"gate": gate, "up": up}


_gated_gradient = define(
    "activate_gated_gradient(Tensor gate, Tensor up, Tensor dy, str activation, bool reproducible)"
    " -> (Tensor, Tensor)",
    lambda g: (_gated_result(g), _gated_result(g)),
    lambda g, dgate, dup: nn.activate_gated_gradient(
        g.gate, g.up, g.dy, g.activation, out=dgate, dup_out=dup, reproducible=g.reproducible
    ),
)
_gated = define(
    "activate_gated(Tensor gate, Tensor up, str activation, bool reproducible) -> Tensor",
    _gated_result,
    lambda g, y: nn.activate_gated(g.gate, g.up, g.activation, out=y, reproducible=g.reproducible),
    Derivative(_gated_derivative, keeps=["gate", "up"]),
)


def activate(
    x: Tensor, activation: Activation, clamp: Bounds = None, *, reproducible: bool = False
) -> Tensor:
    """Return `mulacc.nn.activate` of `x`."""
    return _activate(x, activation, clamp, reproducible)


def activate_gated(
    gate: Tensor, up: Tensor, activation: Activation = "silu", *, reproducible: bool = False
) -> Tensor:
    """Return `activation(gate) * up`."""
    return _gated(gate, up, activation, reproducible)


def _alone(activation: Activation) -> Callable[..., Tensor]:
    def function(x: Tensor, *, reproducible: bool = False) -> Tensor:
        return _activate(x, activation, None, reproducible)

    return named(function, f"mulacc.nn.{activation}")


relu, gelu, gelu_tanh = _alone("relu"), _alone("gelu"), _alone("gelu_tanh")
silu, sigmoid, tanh = _alone("silu"), _alone("sigmoid"), _alone("tanh")


def clamp(x: Tensor, low: float, high: float, *, reproducible: bool = False) -> Tensor:
    """Return `x` limited to the range from `low` to `high`."""
    return _activate(x, "clamp", (low, high), reproducible)


# A product's epilogue takes float64, but `mulacc.nn` does not.
_IN_FLOAT64: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


def finish(
    h: Tensor,
    activation: Activation | None,
    bounds: Bounds,
    gated: bool,
    addend: Tensor | None,
    reproducible: bool,
) -> Tensor:
    """Apply the end of an epilogue as operators of its own, so that autograd can keep `h`."""
    up = None
    if gated:
        if h.shape[-1] % 2:
            raise ValueError(f"the product has {h.shape[-1]} columns; gated needs an even number")
        h, up = h.unflatten(-1, (2, h.shape[-1] // 2)).unbind(-2)
    if h.dtype == torch.float64 and activation in _IN_FLOAT64 and bounds is None:
        h = _IN_FLOAT64[activation](h)
    elif h.dtype == torch.float64 and activation == "clamp" and bounds is not None:
        h = functional.hardtanh(h, *bounds)
    elif up is not None and activation not in (None, "identity") and bounds is None:
        h, up = _gated(h, up, activation, reproducible), None
    elif activation not in (None, "identity") or bounds is not None:
        h = _activate(h, activation or "identity", bounds, reproducible)
    if up is not None:
        h = h * up
    return h if addend is None else (h + addend.expand_as(h)).to(h.dtype)


def before_activation(g: Arguments, gated: bool, sums: Callable[[], Tensor], dy: Tensor) -> Tensor:
    """Return the gradient of a fused operator's sums, which `sums` computes again.

    The functions do not fuse an activation while autograd records, so this serves only programs
    that were traced without gradients, and direct calls of `torch.ops`.
    """
    if g.activation is None and not gated:
        return dy
    is_differentiated = torch.is_grad_enabled()
    h = sums()
    with torch.enable_grad():
        h = h if h.requires_grad else h.requires_grad_()
        y = finish(h, g.activation, g.clamp, gated, None, g.reproducible)
        return torch.autograd.grad(y, h, dy, create_graph=is_differentiated)[0]
