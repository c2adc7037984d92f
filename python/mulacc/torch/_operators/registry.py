"""Registers an operator's kernel, fake-tensor rule, derivative and autocast rule with PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from ... import nn
from ..._base.dtypes import BFLOAT16

# An operator's arguments, as attributes with the names in its schema.
Arguments = SimpleNamespace
Gradients = Mapping[str, Tensor | None]

_Results = TypeVar("_Results")
_LIBRARY = torch.library.Library("mulacc", "DEF")
_AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}


class Derivative(NamedTuple):
    """How to differentiate an operator.

    `formula` takes the arguments and then a gradient for each result. Among the arguments,
    `results` holds those that are kept, and `needs` the names whose gradients are wanted.
    Autograd sums a gradient over the axes that were broadcast, and casts it.
    """

    formula: Callable[..., Gradients]
    keeps: Sequence[str | int] = ()  # Names of arguments and places of results.
    constant: Sequence[int] = ()  # The places of results that have no gradient.


class Dropped(NamedTuple):
    """What a formula sees of a tensor that is not kept."""

    shape: torch.Size
    dtype: torch.dtype


def define(
    schema: str,
    results: Callable[[Arguments], _Results],
    compute: Callable[..., object],
    derivative: Derivative | None = None,
    *,
    lowered: Sequence[str] = (),
    widened: Sequence[str] = (),
) -> Callable[..., _Results]:
    """Define `torch.ops.mulacc.NAME`, and return it.

    Args:
        schema: Saved programs hold it, so it may only grow, by arguments with defaults.
        results: Makes the empty results, for real tensors and for fake ones alike.
        compute: Takes the arguments and then each result, and fills those.
        derivative: Without one, a backward pass through the operator raises.
        lowered: The tensors that autocast converts to its own type.
        widened: Those that it converts to float32.
    """
    name = _LIBRARY.define(schema)
    operator = getattr(torch.ops.mulacc, name).default
    names = [argument.name for argument in operator._schema.arguments]

    def by_name(values: Sequence[object]) -> Arguments:
        # `torch.func.jvp` hides tangents from a kernel, and would give the result one of zeros.
        if torch.autograd.forward_ad._current_level >= 0:
            raise NotImplementedError(f"mulacc::{name} has no forward-mode derivative")
        return Arguments(**dict(zip(names, values, strict=True)))

    def kernel(*values: object) -> object:
        given = by_name(values)
        made = results(given)
        compute(given, *_several(made))
        return made

    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(operator, lambda *values: results(by_name(values)), lib=_LIBRARY)
    if not operator._schema.is_mutable:
        _register_derivative(operator, names, derivative or Derivative(_refusal(name)))
    if lowered or widened:
        places = [names.index(argument) for argument in (*lowered, *widened)]
        for device, key in _AUTOCAST_KEYS.items():
            _LIBRARY.impl(name, _casting(operator, places, device, lowers=bool(lowered)), key)
    return cast(Callable[..., _Results], operator)


def _several(made: object) -> tuple[Any, ...]:
    return made if isinstance(made, tuple) else () if made is None else (made,)


def _refusal(name: str) -> Callable[..., Gradients]:
    def refuse(*_: object) -> Gradients:
        raise NotImplementedError(
            f"mulacc::{name} has no derivative; only products, convolutions, transforms and "
            "arithmetic can be differentiated twice"
        )

    return refuse


def _register_derivative(
    operator: Any,  # noqa: ANN401
    names: Sequence[str],
    derivative: Derivative,
) -> None:
    def save(ctx: Any, inputs: Sequence[object], output: object) -> None:  # noqa: ANN401
        made = _several(output)
        values: dict[str | int, object] = dict(zip(names, inputs, strict=True))
        ctx.arguments = {
            name: Dropped(value.shape, value.dtype) if isinstance(value, Tensor) else value
            for name, value in values.items()
        }
        values.update(enumerate(made))
        ctx.save_for_backward(*(values[key] for key in derivative.keeps))
        ctx.mark_non_differentiable(*(made[place] for place in derivative.constant))

    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        needs = {name for name, need in zip(names, ctx.needs_input_grad, strict=True) if need}
        given = Arguments(**ctx.arguments, needs=needs, results={})
        for key, tensor in zip(derivative.keeps, ctx.saved_tensors, strict=True):
            if isinstance(key, int):
                given.results[key] = tensor
            else:
                setattr(given, key, tensor)
        gradients = derivative.formula(given, *incoming)
        if missing := needs - gradients.keys():
            raise NotImplementedError(f"{operator.name()} has no gradient for {min(missing)}")
        return tuple(gradients[name] if name in needs else None for name in names)

    torch.library.register_autograd(operator, backward, setup_context=save, lib=_LIBRARY)


def _casting(
    operator: Callable[..., object], places: Sequence[int], device: str, *, lowers: bool
) -> Callable[..., object]:
    """Return an autocast kernel. `register_autocast` would fix one type for every region."""
    key = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, _AUTOCAST_KEYS[device]))

    def kernel(*values: Any) -> object:  # noqa: ANN401
        dtype = torch.get_autocast_dtype(device) if lowers else torch.float32
        converted = list(values)
        for place in places:
            if values[place].dtype in (torch.float32, torch.bfloat16, torch.float16):
                converted[place] = values[place].to(dtype)
        with torch._C._ExcludeDispatchKeyGuard(key):
            return operator(*converted)

    return kernel


def store(tensor: Tensor, array: Any) -> None:  # noqa: ANN401 - an array on any device
    """Copy a result that its mulacc function has no `out` for."""
    if array.dtype == BFLOAT16:  # NumPy does not export this type.
        nn.copy(array, out=tensor)
    else:
        tensor.copy_(from_dlpack(np.array(array) if np.isscalar(array) else array))


def named(function: Callable[..., Tensor], model: str, more: str = "") -> Callable[..., Tensor]:
    """Give one of a family of functions the last name of its `model`, and help that cites that."""
    function.__name__ = function.__qualname__ = model.rpartition(".")[2]
    function.__doc__ = f"Return `{model}` of tensors, with autograd. {more}".rstrip()
    return function


def is_recorded(*tensors: Tensor | None) -> bool:
    """Whether autograd will record an operator that takes these tensors."""
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
