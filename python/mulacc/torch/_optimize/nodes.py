"""The operations that a model has asked for, and their results once those are computed."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from .specs import Spec

_orders = itertools.count()


class Node:
    """One value. It never changes: an in-place operator makes a new node.

    Attributes:
        kind: What patterns know it by. It is "value" once it is computed.
        function: Computes it from the values of the `inputs`.
        inputs: Nodes, and other arguments as they are.
        spec: What PyTorch would give.
        detail: What a pattern needs to know besides.
        value: A tensor of the spec's shape and type, but perhaps with other strides; or None.
        is_real: Whether `value` is just what PyTorch would give, and may be in the model's hands.
        is_shared: Whether another node may have the same memory.
        base: For a view, the node that it views, and a function that makes it of that.
        is_borrowed: Whether PyTorch would have copied, but `value` may view its operand's.
        order: Its place in the program.
        uses: While nodes are being computed, how many nodes and tensors still need it.
    """

    __slots__ = (
        "base",
        "count",
        "detail",
        "function",
        "inputs",
        "is_borrowed",
        "is_real",
        "is_shared",
        "kind",
        "order",
        "spec",
        "uses",
        "value",
    )

    def __init__(
        self, kind: str, function: Any, inputs: tuple[Any, ...], spec: Spec, detail: Any = None
    ) -> None:
        self.kind, self.function, self.inputs = kind, function, inputs
        self.spec, self.detail, self.order = spec, detail, next(_orders)
        self.value: Any = None
        self.is_real = self.is_shared = self.is_borrowed = False
        self.base: tuple[Node, Callable[..., Any]] | None = None
        self.count: object = None  # which count `uses` belongs to
        self.uses = 0


def count_uses(needed: list[Node]) -> int:
    """Set `uses` in the nodes that are `needed` and all that they wait for. Return how many."""
    count, stack, waiting = object(), needed.copy(), 0
    while stack:
        node = stack.pop()
        if type(node) is not Node:
            continue
        if node.count is count:
            node.uses += 1
        else:
            node.count, node.uses = count, 1
            if node.value is None:
                waiting += 1
                stack += node.inputs
    return waiting


def is_private(node: Any) -> bool:
    """Whether it is yet to be computed, and nothing but one other node will ever read it."""
    return type(node) is Node and node.uses == 1 and node.value is None
