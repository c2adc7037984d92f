"""What is known of PyTorch's functions besides those that have a rule."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .specs import remembered

Function = Callable[..., Any]


def named(names: str) -> list[Function]:
    """Return the functions and methods that have any of these names."""
    spaces = Tensor, torch, functional
    found = [getattr(space, name, None) for space in spaces for name in names.split()]
    return [x for x in found if callable(x) and not isinstance(x, type)]


def getters(names: str) -> list[Function]:
    """Return what stands for reading each of these attributes of a tensor."""
    return [getattr(Tensor, name).__get__ for name in names.split()]


# These look at no element.
METADATA = frozenset(
    named("size dim ndimension numel nelement stride is_contiguous is_floating_point is_complex")
    + named("element_size get_device __len__ __dlpack_device__ is_inference")
    + getters("shape dtype device ndim layout requires_grad grad grad_fn is_leaf itemsize nbytes")
    + getters("is_cpu is_cuda is_meta is_nested is_sparse is_quantized is_mkldnn is_mps is_xpu")
)
# These take only the type and the device of a tensor, which is at this place among the arguments.
TYPED_BY = dict.fromkeys(named("new_empty new_zeros new_ones new_full new_tensor"), 0)
TYPED_BY |= dict.fromkeys(named("to type_as"), 1)

_NAMESPACES = (None, "torch", "torch._tensor", "torch.functional", "torch.nn.functional")
# These write to an operand, or let other code write to it, although their names do not say so.
_HIDDEN_WRITERS = frozenset(
    [
        "__setitem__",
        "__set__",
        "__iadd__",
        "__isub__",
        "__imul__",
        "__idiv__",
        "__itruediv__",
        "__ifloordiv__",
        "__imod__",
        "__ipow__",
        "__iand__",
        "__ior__",
        "__ixor__",
        "__ilshift__",
        "__irshift__",
        "__dlpack__",
        "__array__",
        "numpy",
        "data_ptr",
        "storage",
        "untyped_storage",
        "record_stream",
        "embedding",
        "embedding_bag",
        "rrelu_with_noise",
        "resize",
        "fused_moving_avg_obs_fake_quant",
    ]
)
_STATISTICS = ("batch_norm", "instance_norm")


@remembered
def _may_write(function: Function) -> bool:
    name, module = getattr(function, "__name__", "_"), getattr(function, "__module__", None)
    if name in ("_assert", "_set_grad_enabled", "_weight_norm"):
        return False
    if name == "__get__":
        return function in getters("__cuda_array_interface__")
    if module not in _NAMESPACES and not str(module).startswith("torch._C"):
        return True
    if name in _HIDDEN_WRITERS or any(x in name for x in _STATISTICS):
        return True
    return not name.startswith("__") and (name.startswith("_") or name.endswith("_"))


def may_write(function: Function, kwargs: dict[str, Any]) -> bool:
    """Whether a call may change a tensor. Any function that is not PyTorch's own may."""
    if kwargs and (kwargs.get("out") is not None or kwargs.get("inplace")):
        return True
    return _may_write(function)


def substitute(value: Any, kind: type, replace: Function) -> Any:
    """Return arguments in which each tensor of the class `kind` is replaced."""
    if isinstance(value, kind):
        return replace(value)
    if type(value) in (tuple, list):
        return type(value)([substitute(x, kind, replace) for x in value])
    if type(value) is dict:
        return {name: substitute(x, kind, replace) for name, x in value.items()}
    return value


def without_elements(function: Function, args: tuple[Any, ...], kind: type, kwargs: Any) -> Any:
    """Make a call that reads no element of its tensor of `kind`, or else return NotImplemented."""
    if function in METADATA:
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs)
    place = TYPED_BY.get(function)
    if place is None or place >= len(args) or not isinstance(x := args[place], kind):
        return NotImplemented
    like = torch.empty(0, dtype=x.dtype, device=x.device)  # type: ignore[attr-defined]
    return function(*args[:place], like, *args[place + 1 :], **kwargs)
