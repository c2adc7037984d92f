"""Keeps PyTorch's gradients right, although its autograd cannot see what mulacc does."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from .._base.arguments import is_instance
from .._recording.recorder import current

_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")
_PLAIN, _HOMES = ("Tensor", "Parameter"), ("torch", "torch.nn.parameter")


class GradientError(ValueError):
    """A tensor has a derivative that an operator would lose."""


def is_tensor(value: object) -> bool:
    """Whether `value` is a PyTorch tensor."""
    return is_instance(value, "torch", "Tensor")


def is_cpu_tensor(value: Any) -> bool:  # noqa: ANN401
    """Whether it is a tensor on the CPU, and no subclass or mode must see it exported.

    PyTorch's methods for DLPack are Python, and take several times as long as the rest of a call.
    """
    if type(value).__name__ not in _PLAIN or type(value).__module__ not in _HOMES:
        return False
    return not sys.modules["torch"].overrides.has_torch_function_unary(value) and value.is_cpu


def released(name: str, tensor: Any, *, written: bool) -> Any:  # noqa: ANN401
    """Return the tensor in a form that DLPack exports, or raise if a derivative would be lost."""
    torch, steps = sys.modules["torch"], current()
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise GradientError(
            f"{name} has a forward-mode tangent, which mulacc does not compute; pass its detach(), "
            "or call mulacc from a torch.autograd.Function with a jvp"
        )
    if tensor.requires_grad:
        tell_autograd([(name, tensor)], ())
        if steps is not None:
            steps.tracked.append((name, tensor))
    if written and steps is None:
        tell_autograd((), [tensor])
    elif written and steps is not None:
        steps.written.append(tensor)
    return tensor.detach() if tensor.requires_grad else tensor


def tell_autograd(tracked: Sequence[tuple[str, Any]], written: Sequence[Any]) -> None:
    """Refuse the `tracked` tensors in grad mode, and note that the `written` ones change.

    `backward` then raises if it has saved one of those, as it does after PyTorch's own writes.
    """
    torch = sys.modules["torch"]
    if tracked and torch.is_grad_enabled():
        for name, tensor in tracked:
            if tensor.requires_grad:
                raise GradientError(
                    f"{name} requires a gradient, which mulacc does not record; pass its detach(), "
                    "or call mulacc under torch.no_grad() or from a torch.autograd.Function"
                )
    for tensor in written:
        torch.autograd.graph.increment_version(tensor)


def copies_weights(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Let a function that only keeps a copy of its arguments read a model's parameters."""

    @functools.wraps(function)
    def copier(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except GradientError:
            pass  # A refused call has changed nothing.
        with sys.modules["torch"].no_grad():
            return function(*args, **kwargs)

    return copier
