"""`python -m mulacc` describes the machine, and benchmarks results that it has checked."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import mulacc
from mulacc import _bench


def command(*arguments, **variables):
    line = [sys.executable, "-m", "mulacc", *arguments]
    return subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)


def test_info_shows_features_and_kernels():
    shown = command("info").stdout
    assert " ".join(mulacc.info()["features"]) in shown
    square = np.ones((512, 512), np.int8)
    kernel = mulacc.query(mulacc.matmul, square, square)["kernel"]
    assert re.search(rf"product, int8 +{kernel} ", shown)


def test_info_follows_the_cap():
    kernels = command("info", MULACC_ISA="scalar").stdout.partition("method\n")[2].splitlines()
    assert len(kernels) > 10
    assert all("scalar" in line for line in kernels)


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["info"], {"MULACC_ISA": "sse9"}, "sse9"),
        (["bench", "ffts"], {}, "'ffts' is not one of gemm"),
        (["bench", "--threads", "-3"], {}, "threads is -3"),
        ([], {}, "required: command"),
    ],
)
def test_bad_input(arguments, variables, cause):
    done = command(*arguments, **variables)
    assert done.returncode
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_a_closed_pipe_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "mulacc", "info"]
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.returncode
    assert not done.stderr


def test_bench_prints_rows_and_progress():
    done = command("bench", "signal", "--threads", "1")
    assert "threads for each side: 1" in done.stdout
    assert "BLAS: " in done.stdout
    assert len(re.findall(r"taps( +\d+\.\d+){4}x\n", done.stdout)) == 2
    assert re.findall(r"\[(\d)/2\]", done.stderr) == ["1", "2"]


def test_every_case_agrees_with_its_peers(monkeypatch, capsys):
    monkeypatch.setattr(_bench, "TURN_SECONDS", 0)
    _bench.run(_bench.FAMILIES, 0)
    assert len(re.findall(r"\dx\n", capsys.readouterr().out)) == 15


@pytest.mark.parametrize("wrong", [1.01, np.nan])
def test_a_wrong_result_stops_it(monkeypatch, wrong):
    case = _bench.Case("one", lambda: np.array([wrong]), lambda: np.ones(1))
    monkeypatch.setitem(_bench.FAMILIES, "gemm", lambda: [case])
    with pytest.raises(ValueError, match="results of one differ"):
        _bench.run(["gemm"], 0)
