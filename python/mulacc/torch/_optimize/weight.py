"""The tensor that stands for a parameter whose elements may be packed."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import specs
from .functions import Function, getters, may_write, named, substitute, without_elements
from .graph import without_memory
from .stores import Store

NOT_TRAINABLE = (
    "a model from mulacc.torch.optimize is for inference, and cannot be trained; "
    "train the original and optimize it again"
)
_READ_ONLY = (
    "the weights of a model from mulacc.torch.optimize are packed, and cannot be changed; "
    "change the original and optimize it again"
)
_ALIASES = frozenset(named("detach") + getters("data"))
_CASTS = frozenset(named("to type_as float half bfloat16 cpu cuda contiguous"))
_TRANSPOSES = frozenset(named("t") + getters("T mT"))
_SWAPS = frozenset(named("transpose"))
_SETS_GRADIENT = frozenset((Tensor.requires_grad_, Tensor.requires_grad.__set__))  # type: ignore[attr-defined]
# These only let other code write, which does no harm to a copy.
_EXPORTS = frozenset(named("numpy __array__ __dlpack__ storage untyped_storage"))


class _Calls(threading.local):
    """`scope` is that of the optimized model which this thread is running, if any."""

    scope: Any = None


calls = _Calls()


class Weight(Tensor):
    """A parameter, or its transpose. Products use its packed form, and all else its values."""

    store: Store
    spec: specs.Spec
    is_flipped: bool
    _is_param = True  # This makes it an instance of torch.nn.Parameter.
    # The functions that use the packed form, each with a way to call it outside the mode.
    served: dict[Function, Function] = {}  # noqa: RUF012

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (serve := cls.served.get(func)) and (
            result := serve(func, args, kwargs)
        ) is not NotImplemented:
            return result
        if (result := without_elements(func, args, cls, kwargs)) is not NotImplemented:
            return result
        if args and type(first := args[0]) is cls:
            if func in _CASTS and _is_unchanged(first, func, args[1:], kwargs):
                return first
            if func in _ALIASES:
                return weight_of(first.store, first.is_flipped)
            swaps = func in _SWAPS and args[1:] in ((0, 1), (1, 0), (-1, -2), (-2, -1))
            if first.spec.ndim == 2 and (swaps or func in _TRANSPOSES):
                return weight_of(first.store, not first.is_flipped)
        if func in _SETS_GRADIENT:
            if (*args[1:], *kwargs.values(), True)[0]:
                raise RuntimeError(NOT_TRAINABLE)
            return args[0]
        if calls.scope is None and func is Tensor.data_ptr:  # A copy's would be left dangling.
            raise RuntimeError("a weight that mulacc.torch.optimize has packed has no address")
        result = _with_values(func, args, kwargs, func not in _EXPORTS and may_write(func, kwargs))
        if calls.scope is None and isinstance(result, np.ndarray):  # It views a copy.
            result.flags.writeable = False
        return result

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return _with_values(func, args, kwargs or {}, func._schema.is_mutable)

    def __deepcopy__(self, memo: dict[int, Any]) -> Weight:
        """Share the packed forms, which never change."""
        return weight_of(self.store.copy(), self.is_flipped)

    def exposed(self) -> Tensor:
        """Return a plain tensor that is the parameter from now on."""
        return self.store.expose().T if self.is_flipped else self.store.expose()

    def copied(self) -> Tensor:
        """Return a plain tensor with its values."""
        values = self.store.values()
        values = values.clone() if values is self.store.plain else values
        return values.T if self.is_flipped else values


def weight_of(store: Store, is_flipped: bool = False) -> Weight:
    """Return a tensor that stands for the elements in a store."""
    spec = store.spec
    if is_flipped:
        spec = specs.spec(spec.shape[::-1], spec.strides[::-1], spec.dtype, spec.device)
    weight: Weight = without_memory(Weight, spec)
    weight.store, weight.spec, weight.is_flipped = store, spec, is_flipped
    return weight


def _is_unchanged(weight: Weight, cast: Function, args: Any, kwargs: Any) -> bool:
    """Whether a cast or `contiguous` would return the weight itself."""
    spec = weight.spec
    if cast is Tensor.contiguous:
        return spec.is_contiguous and not args and not kwargs
    like = torch.empty(0, dtype=spec.dtype, device=spec.device)
    return "memory_format" not in kwargs and cast(like, *args, **kwargs) is like


def _read_only(weight: Weight) -> Tensor:
    """Return a copy. PyTorch refuses to write to it or its views, as that would be lost."""
    with torch.inference_mode():
        return weight.copied()


def _with_values(function: Function, args: Any, kwargs: Any, writes: bool) -> Any:
    """Call a function on plain tensors. Only the model itself may write to its weights."""
    target = kwargs.get("out", args[0] if args else None) if writes else None
    if calls.scope is None and type(target) is Weight:
        raise RuntimeError(_READ_ONLY)
    if type(target) is Weight and function == Tensor.data.__set__:  # type: ignore[attr-defined]
        target.store.is_written = True  # That advances no version.
    found: list[Weight] = []
    substitute((args, kwargs), Weight, found.append)
    if not found:  # It is in a container of another kind.
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs)
    replace = _read_only if calls.scope is None else Weight.exposed
    args, kwargs = substitute((args, kwargs), Weight, replace)
    return function(*args, **kwargs)
