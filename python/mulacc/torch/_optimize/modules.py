"""The classes that the modules of an optimized model are given."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .scope import run
from .weight import NOT_TRAINABLE, Weight, calls


class Settings(NamedTuple):
    """How a module runs.

    Attributes:
        fuse: As in `optimize`.
        was_trainable: Whether the original's results would require a gradient in grad mode.
    """

    fuse: bool
    was_trainable: bool


class Optimized:
    """Comes before a module's own class, which is `_original_class`."""

    _original_class: type
    _settings: Settings

    def train(self: Any, mode: bool = True) -> Any:
        """Refuse to leave evaluation mode."""
        if mode:
            raise RuntimeError(NOT_TRAINABLE)
        return self._original_class.train(self, False)

    def requires_grad_(self: Any, requires_grad: bool = True) -> Any:
        """Refuse gradients."""
        if requires_grad:
            raise RuntimeError(NOT_TRAINABLE)
        return self

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Refuse, before any parameter has changed."""
        raise RuntimeError(
            "a model from mulacc.torch.optimize has packed weights, and cannot load others; "
            "load them into the original and optimize it again"
        )

    def state_dict(self: Any, *args: Any, **kwargs: Any) -> Any:
        """Return plain tensors, with the values that the packed weights hold."""
        state = self._original_class.state_dict(self, *args, **kwargs)
        if not args and kwargs.get("destination") is None:  # This module is the outermost.
            plain: dict[object, torch.Tensor] = {}
            for name, x in state.items():
                if type(x) is Weight:
                    if x.store not in plain:
                        plain[x.store] = x.copied()
                    state[name] = plain[x.store]
        return state

    def _apply(self: Any, convert: Callable[[torch.Tensor], Any], recurse: bool = True) -> Any:
        """Allow `to` and its kin only where they have nothing to do."""
        for dtype, device in {(x.dtype, x.device) for x in self.parameters(recurse=recurse)}:
            converted = convert(torch.empty(0, dtype=dtype, device=device))
            if (converted.dtype, converted.device) != (dtype, device):
                raise RuntimeError(
                    f"a model from mulacc.torch.optimize is packed for {dtype} on {device}; "
                    f"convert the original to {converted.dtype} on {converted.device} and "
                    "optimize it again"
                )
        return self


def adopt(module: Any, settings: Settings) -> None:
    """Give a module its optimized class."""
    original: Any = type(module)
    module.__class__ = _subclass(original, settings)


@functools.cache
def _subclass(original: Any, settings: Settings) -> type:
    """Return a subclass with the same name, whose `forward` runs in a scope."""

    @functools.wraps(original.forward)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (scope := calls.scope) is None:
            return run(self, args, kwargs)
        if scope.graph.has_given_up and not scope.is_paused:
            return scope.run_paused(original.forward, (self, *args), kwargs)
        return original.forward(self, *args, **kwargs)

    # transformers looks a model up by the text of its class.
    members = {x: getattr(original, x) for x in ("__module__", "__qualname__", "__doc__")}
    members |= {"forward": forward, "_original_class": original, "_settings": settings}
    made: type = type(original)(original.__name__, (Optimized, original), members)
    return made
