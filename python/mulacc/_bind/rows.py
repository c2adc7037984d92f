"""Binds a function for every row count up to a limit, in the memory of the largest."""

import functools
from collections.abc import Callable
from typing import Generic, TypeVar

from .._base.arguments import integer
from .._recording.recorder import refuse
from .bound import Bound, record
from .capture import as_graph

_Result = TypeVar("_Result")
# A count's steps take about 1 KiB an operator.
_MOST_COUNTS = 256


class BoundRows(Generic[_Result]):
    """Bound calls for any number of rows. `bind_rows` makes one."""

    def __init__(self, function: Callable[[int], _Result], most: int, capture: bool) -> None:
        """Use `bind_rows` instead."""
        arrays: list[object] = []

        @functools.lru_cache(_MOST_COUNTS)
        def bound_for(rows: int) -> Bound[_Result]:
            if not 0 <= rows <= most:
                raise ValueError(f"rows is {rows}; it must be 0 to {most}, as given to bind_rows")
            if capture:
                refuse("capturing")
            bound = record(lambda: function(rows), arrays)
            return as_graph(bound) if capture else bound

        self._bound_for = bound_for
        bound_for(most)

    def __call__(self, rows: int) -> _Result:
        """Run the operators that the function calls for this many rows, and return its result."""
        return self._bound_for(integer("rows", rows))()

    def __reduce__(self) -> tuple[object, ...]:
        """Refuse to be pickled or copied."""
        raise TypeError("a mulacc.BoundRows holds the addresses of its arrays; bind again instead")


def bind_rows(
    function: Callable[[int], _Result], most: int, *, capture: bool = False
) -> BoundRows[_Result]:
    """As `bind`, for a function of a row count that changes from run to run.

    `function(most)` is bound now, and `function(rows)` when a run first asks for that count; the
    latest 256 counts are kept. So the function must use the same arrays whenever it is called: to
    change an input, write into it. All counts share the memory of the operators' results, so each
    run may overwrite what any earlier one returned.

    >>> import numpy as np, mulacc
    >>> x = np.ones((64, 3), np.float32)
    >>> sums = mulacc.bind_rows(lambda rows: mulacc.nn.sum(x[:rows], 1), 64)
    >>> sums(2)
    array([3., 3.], dtype=float32)

    Args:
        function: Takes the count, and calls operators on views of that size.
        most: The largest count.
        capture: Make each count's operators one graph on a GPU, as `capture` does.

    Raises:
        TypeError: As for `bind`.
        ValueError: `most` is negative, or a run's count is not from 0 to `most`.
    """
    if integer("most", most) < 0:
        raise ValueError(f"most is {most}; it must not be negative")
    return BoundRows(function, integer("most", most), capture)
