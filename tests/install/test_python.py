"""pip installs the committed tree's wheel, source archive and URL into clean environments."""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from commands import ROOT, run

# The release build has compiled the plug-in. With its flags and depth, ccache has its kernels too.
SETTINGS = ["-Csetup-args=-Dcuda=disabled", "-Csetup-args=-Dwerror=true", "-Cbuild-dir=build/pip"]

PROGRAM = """
import mulacc
print(mulacc.__file__)
print(mulacc.matmul([[1, 2], [3, 4]], [1, 1]))
print(mulacc.conv1d([[[1.0, 2, 3]]], [[[1.0, 10]]]))
print(mulacc.fft.irfft([10, -2 + 2j, -2]))
import ctypes
print(ctypes.CDLL(mulacc._ffi.library.companion("libmulacc_torch.so")).mla_torch_start(0) != 0)
"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """A source archive, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run("git", "clone", "--quiet", ROOT, "clone", cwd=folder)
    run(sys.executable, "-m", "build", *SETTINGS, "--outdir", folder, "clone", cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_pip_install(dist, tmp_path, source):
    (package,) = [f"git+{ROOT.as_uri()}"] if source == "git" else dist.glob(source)
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    run(
        sys.executable, "-m", "pip", "--python", python, "install", *SETTINGS, package, cwd=tmp_path
    )

    place, *results = run(python, "-c", PROGRAM, cwd=tmp_path).splitlines()
    assert Path(place).is_relative_to(tmp_path)
    assert results == ["[3. 7.]", "[[[21. 32.]]]", "[1. 2. 3. 4.]", "True"]
    assert str(tmp_path) in run(python, "-m", "mulacc", "info", cwd=tmp_path)
    assert "never imported torch" in run(
        "sh", "-c", f"{python} -m mulacc run --report -c pass 2>&1", cwd=tmp_path
    )
    if source == "*.whl":
        assert "SciPy is not installed" in run(python, "-m", "mulacc", "bench", "fft", cwd=tmp_path)


def test_the_wheel_holds_the_package_and_its_library_alone(dist):
    (wheel,) = dist.glob("*.whl")
    assert "-abi3-" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = run("git", "ls-files", "mulacc", cwd=dist / "clone/python").split()
    assert names == {
        *sources,
        *(f"mulacc/libmulacc{x}.so" for x in ("", "_python", "_torch")),
        "mulacc/py.typed",
    }


def test_the_plug_in_goes_beside_the_library(tmp_path):
    if not (shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")):
        pytest.skip("there is no nvcc")
    run("meson", "setup", tmp_path, "-Dpython=true", cwd=ROOT)
    places = json.loads(run("meson", "introspect", "--installed", cwd=tmp_path)).values()
    (library,) = [Path(place) for place in places if place.endswith("/libmulacc.so")]
    assert str(library.with_name("libmulacc_cuda.so")) in places
