"""The table of the functions that are deferred, and what their rules share.

A rule takes the graph, the function and its arguments. It returns the result, or NotImplemented to
leave the call to PyTorch, as it does with arguments that are wrong or that it does not know.
"""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .functions import Function, named
from .graph import Graph
from .nodes import Node
from .weight import Weight

_Rule = TypeVar("_Rule", bound=Function)
RULES: dict[Function, Function] = {}


def rule(names: str) -> Callable[[_Rule], _Rule]:
    """Make a rule serve the functions and methods that have these names."""

    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(named(names), function))
        return function

    return register


def node_of(graph: Graph, x: Any) -> Node | None:
    """Return the node of any tensor that a rule can take."""
    return graph.operand(x.exposed() if type(x) is Weight else x)


def floats_of(graph: Graph, x: Any) -> Node | None:
    """Return the node of a tensor that mulacc's operators take."""
    node = node_of(graph, x)
    return node if node is not None and node.spec.is_served else None
