"""The plots of the benchmark's results."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "bench" / "plot.py"
ROWS = [
    {"name": "mid/a/threads:1/iterations:1", "one.ratio": 2.0, "$two^$.ratio": 8.0},
    {"name": "mid/b/threads:1/iterations:1", "one.ratio": 16.0, "$two^$.ratio": 8.0},
    {"name": "resnet50:fast/c/threads:2/iterations:1", "one.ratio": 0.5, "mulacc-f32.ratio": 0.1},
]


def plot(folder, text):
    (folder / "results.json").write_text(text)
    command = [sys.executable, SCRIPT, folder / "results.json", "--out", folder / "plots"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_each_family_gets_a_plot_and_the_headline_takes_the_fastest_rival(tmp_path):
    done = plot(tmp_path, json.dumps({"benchmarks": ROWS}))
    assert done.returncode == 0, done.stderr
    assert {path.stem for path in tmp_path.glob("plots/*.png")} == {"gemm", "conv", "headline"}
    script = runpy.run_path(str(SCRIPT))
    (axes,) = script["draw_headline"](script["read_rows"](tmp_path / "results.json")).axes
    assert [text.get_text() for text in axes.texts] == ["4.00", "0.50"]


def test_what_the_benchmark_of_1_0_wrote_is_plotted_whole(tmp_path):
    stored = Path(__file__).with_name("results-1.0.json")
    done = plot(tmp_path, stored.read_text())
    assert done.returncode == 0, done.stderr
    drawn = {path.stem for path in tmp_path.glob("plots/*.png")}
    assert drawn == {"gemm", "conv", "fft", "headline"}
    rows = runpy.run_path(str(SCRIPT))["read_rows"](stored)
    assert len(rows) == len(json.loads(stored.read_text())["benchmarks"])
    assert rows[0] == ("tiny", 1, {"openblas-0.3.21": 2.8841448200900359})


WRONG = {"name": "mid/a/threads:1", "error_occurred": True, "error_message": "a wrong result"}


@pytest.mark.parametrize(
    "text", ["", "[]", '{"benchmarks": []}', json.dumps({"benchmarks": [WRONG]})]
)
def test_other_files_are_refused(tmp_path, text):
    done = plot(tmp_path, text)
    assert done.returncode == 2
    assert "cannot plot" in done.stderr or "no row" in done.stderr
    assert not (tmp_path / "plots").exists()
