"""`pip install` of the checkout gives a package that works on its own."""

import json
import os
import sys
from pathlib import Path

import pytest

from support import ROOT, run, run_python


def test_pip_install(tmp_path):
    # As in an activated environment, whose meson is the one that meson-python asked for.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "--no-compile"]
    offline.append("-Csetup-args=-Dcuda=disabled")  # The release build has compiled the plug-in.
    run(sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path, ROOT, PATH=path)

    package, metadata = sorted(tmp_path.iterdir())
    source = ROOT / "python" / "mulacc"
    sources = {str(x.relative_to(source)) for x in source.rglob("*.py")}
    installed = {str(x.relative_to(package)) for x in package.rglob("*") if x.is_file()}
    assert installed == sources | {"libmulacc.so", "py.typed"}

    code = """
import mulacc
print(mulacc.matmul([[1, 2], [3, 4]], [1, 1]))
print(mulacc.__file__)
print(f"mulacc-{mulacc.info()['version']}.dist-info")
"""
    lines = run_python(code, PYTHONPATH=tmp_path, MULACC_LIBRARY=None).splitlines()
    assert lines == ["[3. 7.]", str(package / "__init__.py"), metadata.name]


def test_the_plug_in_goes_beside_the_library(tmp_path):
    if not (ROOT / "build/release/src/libmulacc_cuda.so").exists():
        pytest.skip("there is no nvcc")
    run("meson", "setup", tmp_path, ROOT, "-Dpython=true")
    places = json.loads(run("meson", "introspect", "--installed", tmp_path)).values()
    library, plug_in = sorted(Path(place) for place in places if place.endswith(".so"))
    assert plug_in == library.with_name("libmulacc_cuda.so")
