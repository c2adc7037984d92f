"""Reads a CSV file of shapes, as spreadsheets save it, for the benchmarks in Python."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

BUILT_IN = Path(__file__).parent / "shapes"
FLAGS = {"false": "0", "true": "1", "no": "0", "yes": "1", "n": "0", "t": "1"}


class Shape(NamedTuple):
    set: str
    name: str
    numbers: dict[str, int]


def _records(path: Path, columns: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """The rows under the heading that has these columns, each with the number of its line."""
    lines = path.read_text("utf-8-sig", "replace").splitlines(keepends=True)
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        heading, records = None, []
        for row in reader:
            cells = [cell.strip() for cell in row]
            names = [re.sub("[ -]", "_", cell.lower()) for cell in cells]
            if {"set", *columns} <= set(names):
                if twice := [name for name in ("set", *columns) if names.count(name) > 1]:
                    raise SystemExit(f"the heading of '{path}' has the column '{twice[0]}' twice")
                heading = names
            elif heading and any(cells[len(heading) :]):
                raise SystemExit(f"line {reader.line_num} of '{path}' is longer than its heading")
            elif heading and any(cells):
                records.append((reader.line_num, dict(zip(heading, cells, strict=False))))
        if heading:
            return records
    raise SystemExit(f"'{path}' has no heading with the columns {','.join(['set', *columns])}")


def _number(place: str, column: str, cell: str) -> int:
    is_flag = column.startswith("trans")
    least = 0 if is_flag or column.startswith("pad") else 1
    # 1.000 is one in some countries and a thousand in others.
    found = re.fullmatch(r"(\d+)([.,]00?)?", FLAGS.get(cell.lower(), cell) if is_flag else cell)
    if not found or int(found[1]) < least or (is_flag and int(found[1]) > 1):
        rule = "0 or 1" if is_flag else f"a whole number from {least}, in plain digits"
        raise SystemExit(f"{place}: column {column} has '{cell}', but must have {rule}")
    return int(found[1])


def read_shapes(path: Path, columns: Sequence[str] = ()) -> list[Shape]:
    """Each row's set, its name, and the whole numbers in these columns. Exits on a bad file."""
    try:
        records = _records(path, columns)
    except (OSError, csv.Error) as error:
        raise SystemExit(f"cannot read '{path}': {error}") from None
    if not records:
        raise SystemExit(f"'{path}' has no row under its heading")
    return [
        Shape(
            row.get("set") or "custom",
            row.get("name", ""),
            {c: _number(f"line {line} of '{path}'", c, row.get(c, "")) for c in columns},
        )
        for line, row in records
    ]
