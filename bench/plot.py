"""Draw the ratios in mulacc-bench's JSON: every row of each family, and a headline of the sets."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator, StrMethodFormatter

sys.path.append(str(Path(__file__).parent))
from shape_file import BUILT_IN, read_shapes

FAMILIES = {"gemm": "Matrix products", "conv": "Convolutions", "fft": "Fourier transforms"}
TICKS = [0.125, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 8, 16, 32]


class Row(NamedTuple):
    set: str
    threads: int
    ratios: dict[str, float]  # by rival


def read_rows(path: Path) -> list[Row]:
    rows = []
    for entry in json.loads(path.read_text())["benchmarks"]:
        if entry.get("error_occurred"):
            raise ValueError(f"{entry['name']}: {entry['error_message']}")
        name = entry["name"].split("/iterations")[0]
        ratios = {key[:-6]: value for key, value in entry.items() if key.endswith(".ratio")}
        # mulacc is its own rival only where there is no other.
        peers = {rival: ratio for rival, ratio in ratios.items() if not rival.startswith("mulacc")}
        if ratios:
            rows.append(Row(name.split("/")[0], int(name.rsplit(":", 1)[1]), peers or ratios))
    return rows


def families_of_sets() -> dict[str, str]:
    families = {}
    for family in FAMILIES:
        families |= {shape.set: family for shape in read_shapes(BUILT_IN / f"{family}.csv")}
        families[f"sweep_{family}"] = family
    return families


def label_axes(axes: Axes, sets: list[str], label: str) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(FixedLocator(TICKS))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(sets)), sets)
    axes.set_ylim(len(sets) - 0.5, -0.5)
    axes.set_xlabel(label)
    axes.grid(axis="x", alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def threads_text(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def draw_family(title: str, rows: list[Row]) -> Figure:
    """A dot for each row and rival, and a bar at each set's geometric mean."""
    sets = list(dict.fromkeys(row.set for row in rows))
    rivals = sorted({rival for row in rows for rival in row.ratios})
    teams = sorted({row.threads for row in rows})
    figure = Figure((1.5 + 4.5 * len(teams), 1.6 + 0.42 * len(sets)), layout="constrained")
    panels = figure.subplots(1, len(teams), sharex=True, sharey=True, squeeze=False)[0]
    marks = {}
    for axes, threads in zip(panels, teams, strict=True):
        groups = defaultdict(list)
        for row in rows:
            for rival, ratio in row.ratios.items() if row.threads == threads else ():
                groups[sets.index(row.set), rivals.index(rival)].append(ratio)
        for (line, rival), ratios in groups.items():
            y, colour = line + 0.7 * ((rival + 0.5) / len(rivals) - 0.5), f"C{rival}"
            axes.scatter(ratios, [y] * len(ratios), 12, colour, alpha=0.4, linewidths=0)
            mean = statistics.geometric_mean(ratios)
            marks[rivals[rival]] = axes.scatter(mean, y, 120, colour, marker="|", lw=2.5)
        label_axes(axes, sets, f"mulacc's speed over the rival's, on {threads_text(threads)}")
    figure.legend(marks.values(), marks.keys(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(f"{title}: each row, and each set's geometric mean")
    return figure


def draw_headline(rows: list[Row]) -> Figure:
    """Each set's geometric mean, against whichever rival is the fastest on each row."""
    sets = list(dict.fromkeys(row.set for row in rows))
    teams = sorted({row.threads for row in rows})
    figure = Figure((7.5, 1.3 + 0.3 * len(sets)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(teams)
    for number, threads in enumerate(teams):
        groups = defaultdict(list)
        for row in rows:
            if row.threads == threads:
                groups[sets.index(row.set)].append(min(row.ratios.values()))
        means = [statistics.geometric_mean(ratios) for ratios in groups.values()]
        places = [line - 0.4 + (number + 0.5) * height for line in groups]
        widths = [mean - 1 for mean in means]
        bars = axes.barh(places, widths, height, left=1, label=threads_text(threads))
        axes.bar_label(bars, [f"{mean:.2f}" for mean in means], padding=2, fontsize=7)
    label_axes(axes, sets, "mulacc's speed over the fastest rival's on each row (geometric mean)")
    axes.use_sticky_edges = False
    axes.margins(x=0.08)
    axes.legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", nargs="+", type=Path, help="what mulacc-bench --json wrote")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the PNG files")
    arguments = parser.parse_args()
    rows = []
    for path in arguments.json:
        try:
            rows += read_rows(path)
        except (OSError, ValueError, LookupError, TypeError) as error:
            parser.error(f"cannot plot '{path}' as mulacc-bench's results: {error!r}")
    if not rows:
        parser.error("no row has a rival")

    matplotlib.rcParams["text.parse_math"] = False  # a rival is named for its file
    families, by_family = families_of_sets(), defaultdict(list)
    for row in rows:
        by_family[families.get(row.set.split(":")[0], "other")].append(row)
    figures = {
        family: draw_family(FAMILIES.get(family, "Other sets"), own)
        for family, own in by_family.items()
    }
    figures["headline"] = draw_headline([row for own in by_family.values() for row in own])
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(arguments.out / f"{name}.png", dpi=110)
        print(arguments.out / f"{name}.png")


if __name__ == "__main__":
    main()
