"""One call of an optimized model, during which each of PyTorch's functions is offered to a rule."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import copy
import types
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily

from .functions import Function, may_write, named, substitute
from .graph import Graph, is_transformed
from .layer_rules import WITH_WEIGHTS
from .replay import call_of, has_state
from .rules import RULES
from .weight import NOT_TRAINABLE, Weight, calls

_C: Any = torch._C
_EXTENSION_HINT = (
    "the model passes a tensor to compiled code that PyTorch does not know of, which found it "
    "deferred or packed; use mulacc.torch.optimize(model, fuse=False), and give that code "
    "`weight.clone()` in place of a packed weight"
)


def _opened(function: Any) -> Function:
    """Return a function of PyTorch's that does not offer itself to a mode, but only its steps."""
    names = function.__globals__ | {"has_torch_function": lambda _: False}
    opened = types.FunctionType(function.__code__, names, None, function.__defaults__)
    opened.__kwdefaults__ = function.__kwdefaults__
    return opened


_multi_head_attention = _opened(functional.multi_head_attention_forward)


class Scope(TorchFunctionMode):
    """The mode in which the model runs. PyTorch leaves it while `__torch_function__` runs."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.is_paused = graph, False
        # A mode under this one, such as that of a profiler or an exporter, must see each operator.
        self._has_rules = not _C._len_torch_dispatch_stack()

    def offer(self, rule: Function, function: Function, args: Any, kwargs: Any) -> Any:
        """Return what a rule makes of a call, which may be NotImplemented."""
        if not self._has_rules or is_transformed():
            return NotImplemented
        try:
            return rule(self.graph, function, *args, **kwargs)
        except TypeError as error:
            # With no frame under this one, the rule has no place for one of the arguments.
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise
        return NotImplemented

    def run_paused(self, function: Function, args: Any, kwargs: Any) -> Any:
        """Call a function outside the mode, so that only what takes a `Weight` comes to a rule."""
        if _get_current_function_mode() is not self:
            return function(*args, **kwargs)
        with _pop_mode_temporarily():
            self.is_paused = True
            try:
                return function(*args, **kwargs)
            finally:
                self.is_paused = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        graph, kwargs = self.graph, kwargs or {}
        if graph.streams is not None:
            graph.follow_stream()
        if (rule := RULES.get(func)) is not None:
            if (result := self.offer(rule, func, args, kwargs)) is not NotImplemented:
                return result
        elif func is functional.multi_head_attention_forward:
            with self:
                return _multi_head_attention(*args, **kwargs)
        if may_write(func, kwargs):
            graph.settle_all()
        if graph.tape is None:
            return func(*args, **kwargs)
        try:
            result = func(*args, **kwargs)
        except BaseException:
            graph.spoil_tape()
            raise
        if is_transformed():
            graph.spoil_tape()
        graph.tape.add_unknown(func, args, kwargs, result)
        return result


class _Untrainable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, x: Tensor) -> Tensor:
        return x.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise RuntimeError(
            f"{NOT_TRAINABLE}; or, to train only what follows it, call it under torch.no_grad()"
        )


def _untrainable(anchor: Tensor, result: Any) -> Any:
    """Return a model's result with tensors that refuse a backward pass, and say why."""
    if type(result) is Tensor and result.is_floating_point() and not result.requires_grad:
        return _Untrainable.apply(anchor, result)
    if type(result) in (tuple, list):
        return type(result)([_untrainable(anchor, x) for x in result])
    if isinstance(result, tuple) and hasattr(result, "_make"):
        return result._make(_untrainable(anchor, x) for x in result)
    if isinstance(result, dict):
        result = copy.copy(result)
        for name, x in list(result.items()):
            result[name] = _untrainable(anchor, x)
    return result


def _in_scope(scope: Scope, function: Function, args: Any, kwargs: Any) -> Any:
    """Call a function. No deferred tensor is left when it ends."""
    try:
        calls.scope = scope
        try:
            with scope:
                return function(*args, **kwargs)
        finally:
            scope.graph.follow_stream()
            scope.graph.settle_all()
    except RuntimeError as error:
        if "Cannot access data pointer" in str(error):
            raise RuntimeError(_EXTENSION_HINT) from error
        raise
    finally:
        calls.scope = None


def _forward(module: Any, args: Any, kwargs: Any) -> Any:
    forward, fuse = module._original_class.forward, module._settings.fuse
    if not fuse or (call := call_of(module, args, kwargs)) is None:
        # A replay is to give the bits of the calls before it, so only the others may give up.
        graph = Graph(fuse, may_give_up=has_state(args, kwargs))
        return _in_scope(Scope(graph), forward, (module, *args), kwargs)
    if (result := call.replayed()) is not NotImplemented:
        return result
    scope = Scope(Graph(True))
    with call.recording(scope.graph) as results:
        results.append(_in_scope(scope, forward, (module, *args), kwargs))
    return results[0]


def run(module: Any, args: Any, kwargs: Any) -> Any:
    """Call the original `forward` of an optimized module from outside any other."""
    if _C._get_tracing_state():
        raise RuntimeError(
            "a model from mulacc.torch.optimize cannot be traced; trace the original"
        )
    if not torch.is_grad_enabled():
        return _forward(module, args, kwargs)
    with torch.no_grad():
        result = _forward(module, args, kwargs)
    tensors: list[Tensor] = []
    substitute((args, kwargs), Tensor, tensors.append)
    if not module._settings.was_trainable and not any(x.requires_grad for x in tensors):
        return result
    return _untrainable(torch.empty(0, requires_grad=True), result)


def _outside_the_mode(function: Function, args: Any, kwargs: Any) -> Any:
    """Offer a call that takes a `Weight` to its rule, unless the mode has."""
    if (scope := calls.scope) is not None:
        rule = RULES[function]
        return scope.offer(rule, function, args, kwargs) if scope.is_paused else NotImplemented
    is_trained = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in args)
    with torch.no_grad():
        result = _in_scope(Scope(Graph(False)), function, args, kwargs)
    return _untrainable(torch.empty(0, requires_grad=True), result) if is_trained else result


Weight.served = dict.fromkeys(RULES.keys() & named(WITH_WEIGHTS), _outside_the_mode)
