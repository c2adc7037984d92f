"""The CUDA plug-in is compiled for the GPUs that are named, or present, or else for all."""

import os
import re
import shutil
import subprocess

import pytest

from commands import ROOT, run

pytestmark = pytest.mark.skipif(
    not (shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")),
    reason="there is no nvcc",
)


@pytest.mark.parametrize(
    ("present", "options", "expected"),
    [
        ("NVIDIA-SMI has failed", [], {"80", "90a", "100", "120"}),
        ("8.9\n8.9\n7.5", [], {"89"}),
        ("9.0", [], {"90a"}),
        ("8.9", ["-Dgpu_architectures=86,120"], {"86", "120"}),
    ],
)
def test_machine_code_and_ptx(tmp_path, present, options, expected):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(f"#!/bin/sh\necho '{present}'\n")
    tool.chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    run("meson", "setup", tmp_path / "build", *options, cwd=ROOT, PATH=path)
    rules = (tmp_path / "build/build.ninja").read_text()
    assert set(re.findall(r"\bsm_(\w+)", rules)) == expected
    assert "code=[compute_80" in rules


def test_an_unknown_architecture_is_named(tmp_path):
    command = ["meson", "setup", tmp_path, "-Dgpu_architectures=sm_89"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode != 0
    assert 'gpu_architectures has "sm_89"' in done.stdout
