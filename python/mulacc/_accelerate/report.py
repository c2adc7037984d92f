"""The table that says what became of each operator's calls."""

import os
from collections.abc import Iterable
from typing import NamedTuple


class Row(NamedTuple):
    """The calls of one operator that mulacc served, or left to the host for one reason."""

    operator: str
    reason: str | None  # None if they were served
    calls: int
    seconds: float


def table(rows: Iterable[Row], missed: Iterable[str], seconds: float) -> str:
    """Return the report of a process that has been counting for `seconds`."""
    ordered = sorted(rows, key=lambda row: (row.reason is not None, -row.seconds))
    served = [row for row in ordered if row.reason is None]
    rank = f" (rank {os.environ['RANK']})" if "RANK" in os.environ else ""
    lines = [
        f"mulacc served {sum(row.calls for row in served)} of {sum(row.calls for row in ordered)}"
        f" calls in process {os.getpid()}{rank},"
        f" in {sum(row.seconds for row in served):.3f} of {seconds:.3f} s"
    ]
    if ordered:
        lines.append(f"  {'operator':32}{'calls':>10}{'ms':>12}")
    for operator, reason, calls, taken in ordered:
        outcome = "served" if reason is None else f"left: {reason}"
        lines.append(f"  {operator:32}{calls:10}{1e3 * taken:12.2f}  {outcome}")
    lines += (f"  missed {what}" for what in missed)
    return "\n".join(lines) + "\n"
