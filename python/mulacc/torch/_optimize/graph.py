"""Tensors whose elements are not computed yet, and the graph of one call that computes them.

One rule keeps this right: nothing is written to a tensor while any other is deferred.
"""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import contextlib
import operator
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ... import nn
from . import codes
from .functions import Function, substitute, without_elements
from .fusion import FUSIBLE, fuse, spare_term
from .nodes import Node, count_uses
from .specs import Spec, spec_of

# Deferred nodes keep their operands alive. So much of them may wait, not counting small ones.
_MOST_HELD_BYTES, _LEAST_HELD_BYTES = 8 << 20, 64 << 10
# Each computation counts the uses of all that wait, so too many of them would take quadratic time.
_MOST_LEFT_WAITING = 256
# Deferring an operator costs Python 10 us, in which PyTorch runs one on about this many bytes.
_MOST_BYTES_FOR_GIVING_UP = 128 << 10

_C: Any = torch._C
_wrapper: Any = Tensor._make_wrapper_subclass
_order = operator.attrgetter("order")


def is_transformed() -> bool:
    """Whether PyTorch's operators now do more than compute, in a way that mulacc's would not."""
    return bool(
        _C.is_grad_enabled()
        or _C._is_any_autocast_enabled()
        or _C._are_functorch_transforms_active()
    )


def without_memory(kind: type, spec: Spec) -> Any:
    """Return a tensor of a subclass. Asking for its address, as an extension would, raises."""
    tensor = _wrapper(kind, spec.shape, spec.strides, dtype=spec.dtype, device=spec.device)
    _C._set_throw_on_mutable_data_ptr(tensor)
    return tensor


class Deferred(Tensor):
    """Stands for a node. It turns into a plain tensor when PyTorch needs its elements."""

    _node: Node
    _graph: Graph

    # Models ask for these often, and PyTorch's way to an override takes a microsecond.
    shape = property(operator.attrgetter("_node.spec.shape"))
    dtype = property(operator.attrgetter("_node.spec.dtype"))
    device = property(operator.attrgetter("_node.spec.device"))
    ndim = property(operator.attrgetter("_node.spec.ndim"))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (result := without_elements(func, args, cls, kwargs)) is not NotImplemented:
            return result
        found: list[Deferred] = []
        substitute((args, kwargs), cls, found.append)
        for tensor in found:
            settle(tensor)
        if found:
            return func(*args, **kwargs)
        with _C.DisableTorchFunctionSubclass():  # It is in a container of another kind.
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Serve compiled code, which holds the tensor itself, so that it cannot be replaced."""

        def value(tensor: Deferred) -> Any:
            graph = tensor._graph
            graph.spoil_tape()
            graph.realize([*graph.owned(), tensor._node])  # That code may go on to write.
            return tensor._node.value

        args, kwargs = substitute((args, kwargs or {}), cls, value)
        return func(*args, **kwargs)


def settle(tensor: Any) -> Any:
    """Turn a deferred tensor into a plain one, in place, and return it."""
    if type(tensor) is Deferred:
        graph = tensor._graph
        with graph.lock:
            if type(tensor) is Deferred:
                graph.realize([tensor._node])
                _become_plain(tensor)
    return tensor


def _become_plain(tensor: Any) -> None:
    node = tensor._node
    with _C.DisableTorchFunction():
        husk = node.value.detach()
        _C._swap_tensor_impl(tensor, husk)
    if (tape := tensor._graph.tape) is not None:
        tape.rename(tensor, node.value)
    # Compiled code may still hold the deferred tensor, which is now `husk`.
    tensor.__class__, husk.__class__ = Tensor, Deferred
    husk._node, husk._graph = node, tensor._graph
    del tensor._node, tensor._graph


class _Streams:
    """Keeps deferred work in order with a model that uses several CUDA streams.

    Such a model's events are recorded before the work that they should follow has been enqueued.
    So at the first sight of another stream nothing more is deferred, and each waits for that work.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.home = device, torch.cuda.current_stream(device)
        self.seen = {self.home.cuda_stream}
        self.finished: Any = None

    def is_new(self) -> bool:
        """Whether the current stream has not been seen."""
        return _C._cuda_getCurrentRawStream(self.device.index) not in self.seen


class Graph:
    """The nodes of one call of a model.

    Attributes:
        defers: Whether tensors may stay deferred. If not, each is computed at once.
        may_give_up: Whether to stop deferring if the first product is of few rows.
        has_given_up: Whether it has.
        memo: What kernels remember until a tensor is next written.
        tape: The `Tape` on which all that is computed is being written down, if any.
    """

    def __init__(self, defers: bool, may_give_up: bool = False) -> None:
        self.defers, self.lock = defers, threading.RLock()
        self.may_give_up, self.has_given_up = may_give_up, False
        self.memo: dict[str, Any] = {}
        self.streams: _Streams | None = None
        self.tape: Any = None
        self._owners: list[weakref.ref[Any]] = []
        self._held = 0

    def call(self, function: Function, *args: Any) -> Any:
        """Call a function on plain tensors. All that makes one for a node or a rule comes here."""
        result = function(*args)
        if self.tape is not None:
            self.tape.add(function, args, result)
        return result

    def spoil_tape(self) -> None:
        """Note that the model does something which the tape cannot see."""
        if self.tape is not None:
            self.tape.is_spoiled = True

    # ---- Deferring ----

    def operand(self, x: Any) -> Node | None:
        """Return the node of a tensor, or None if it is of a kind that only PyTorch knows."""
        kind = type(x)
        if kind is Deferred:
            if x._graph is self:
                node: Node = x._node
                if node.value is not None and node.spec.nbytes >= _LEAST_HELD_BYTES:
                    self._held += node.spec.nbytes
                return node
            settle(x)
        elif kind is not Tensor and kind is not torch.nn.Parameter:
            return None
        if x.layout is not torch.strided or x.is_nested or x.is_neg():
            return None
        node = Node("value", None, (), spec_of(x))
        if self.defers and kind is not torch.nn.Parameter:
            if node.spec.nbytes >= _LEAST_HELD_BYTES:
                self._held += node.spec.nbytes
            if not x.untyped_storage().resizable():  # NumPy shares it, and could write unseen.
                x = self.call(Tensor.clone, x)
        node.value, node.is_real = x, True
        return node

    def defer(self, node: Node, target: Any = None) -> Any:
        """Return a tensor that stands for `node`: a new one, or an in-place operator's `target`."""
        spec = node.spec
        if not self.defers and not self._owners:
            return self._at_once(node)
        if target is None:
            target = without_memory(Deferred, spec)
            target._graph = self
            self._owners.append(weakref.ref(target))
        target._node = node
        if spec.is_cuda and (self.streams is None or self.streams.device != spec.device):
            if self.streams is None:
                self.streams = _Streams(spec.device)
            else:
                self.defers = False
        if node.kind == "linear" and self.may_give_up:
            self.may_give_up = False
            self.has_given_up = node.inputs[0].spec.nbytes <= _MOST_BYTES_FOR_GIVING_UP
            self.defers &= not self.has_given_up
        if not self.defers:
            self.settle_all()
        elif self._held > _MOST_HELD_BYTES:
            self._held = 0
            if node.kind != "batch_norm":  # That would come between it and its convolution.
                self.compute([x for x in node.inputs if type(x) is Node])
        return target

    def _at_once(self, node: Node) -> Any:
        if node.kind in FUSIBLE:
            fuse(node)
            codes.assign([node])
        self._step(node)
        return self._real_value(node)

    def follow_stream(self) -> None:
        """Order the current CUDA stream with the work that was deferred, if it is another."""
        if (streams := self.streams) is None or not streams.is_new():
            return
        current = torch.cuda.current_stream(streams.device)
        streams.seen.add(current.cuda_stream)
        if streams.finished is None:
            self.defers = False
            with torch.cuda.stream(streams.home):
                self.settle_all()
            streams.finished = streams.home.record_event()
        current.wait_event(streams.finished)

    # ---- Computing ----

    def _tensors(self) -> list[Deferred]:
        """Return the deferred tensors that the model can still reach."""
        tensors = [x for owner in self._owners if type(x := owner()) is Deferred]
        self._owners = list(map(weakref.ref, tensors))
        return tensors

    def owned(self) -> list[Node]:
        """Return the nodes of those tensors."""
        return [x._node for x in self._tensors()]

    @contextlib.contextmanager
    def _plainly(self) -> Iterator[None]:
        with self.lock, _C.DisableTorchFunction():
            if is_transformed():
                with torch.no_grad(), _C._DisableAutocast():
                    yield
            else:
                yield

    def compute(self, wanted: list[Node]) -> None:
        """Give each of these nodes a value."""
        if any(node.value is None for node in wanted):
            with self._plainly():
                self._compute(wanted)

    def _compute(self, wanted: list[Node]) -> None:
        owned = self.owned()
        waiting = count_uses(owned + wanted)
        steps = _plan(wanted)
        # Fusing has merged nodes, so how many are left out takes another count to tell.
        is_long = len(owned) > len(wanted) and waiting > len(steps) + _MOST_LEFT_WAITING
        if is_long and count_uses(owned + wanted) > len(steps) + _MOST_LEFT_WAITING:
            steps = _plan(wanted + owned)
        codes.assign(steps)
        while steps:
            self._step(steps.pop())

    def _step(self, node: Node) -> None:
        values = [x.value if type(x) is Node else x for x in node.inputs]
        if is_fused := node.kind == "fused":
            values.append(spare_term(node))
        node.value = node.function(*values)
        if self.tape is not None:
            self.tape.require_unchanged(node.detail.copied if is_fused else ())
            self.tape.add(node.function, values, node.value, is_product=is_fused)
        for x in node.inputs:
            if type(x) is Node:
                x.uses -= 1
        # This frees each operand that has no other use.
        node.kind, node.function, node.inputs, node.detail = "value", None, (), None

    def realize(self, nodes: list[Node]) -> None:
        """Give each node the strides and the memory that PyTorch would."""
        chains = []
        for node in nodes:
            chain = [node]
            while not node.is_real and node.base is not None:
                chain.append(node := node.base[0])
            chains.append(chain)
        with self._plainly():
            self._compute([chain[-1] for chain in chains])
            for chain in chains:
                for node in reversed(chain):
                    if not node.is_real:
                        node.value, node.is_real = self._real_value(node), True
                        node.kind, node.function, node.inputs, node.base = "value", None, (), None

    def _real_value(self, node: Node) -> Any:
        if node.base is not None:
            base, view = node.base
            return self.call(view, base.value)
        value, spec = node.value, node.spec
        if not node.is_borrowed:
            if value.stride() == spec.strides:
                return value
            if spec.is_laid_out_as(value.stride()):
                return self.call(Tensor.as_strided, value, spec.shape, spec.strides)
        return self.call(_copied, spec, value)

    def settle_all(self) -> None:
        """Turn every deferred tensor into a plain one."""
        if self._owners:
            with self.lock:
                tensors = self._tensors()
                self.realize([x._node for x in tensors])
                for tensor in tensors:
                    _become_plain(tensor)
                self._owners, self._held = [], 0
        if self.memo:
            self.call(dict.clear, self.memo)


def _plan(wanted: list[Node]) -> list[Node]:
    """Fuse what can be, and return the nodes to compute, from the last to the first."""
    steps, stack = set(), wanted.copy()
    while stack:
        node = stack.pop()
        if type(node) is Node and node.value is None and node not in steps:
            steps.add(node)
            if node.kind in FUSIBLE:
                fuse(node)
            stack += node.inputs
    return sorted(steps, key=_order, reverse=True)


def _copied(spec: Spec, value: Tensor) -> Tensor:
    nn.copy(value, out=(out := spec.allocate()))
    return out
