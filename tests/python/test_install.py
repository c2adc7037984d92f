"""`pip install` of the checkout gives a package that works on its own."""

import os
import sys
from pathlib import Path

from support import ROOT, run, run_python


def test_pip_install(tmp_path):
    # As in an activated environment, whose meson is the one that meson-python asked for.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "--no-compile"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path, ROOT, PATH=path)

    package, metadata = sorted(tmp_path.iterdir())
    source = ROOT / "python" / "mulacc"
    sources = {str(x.relative_to(source)) for x in source.rglob("*.py")}
    installed = {str(x.relative_to(package)) for x in package.rglob("*") if x.is_file()}
    libraries = {x.name for x in (ROOT / "build/release/src").glob("libmulacc*.so")}
    assert installed == sources | libraries | {"py.typed"}

    code = """
import mulacc
print(mulacc.matmul([[1, 2], [3, 4]], [1, 1]))
print(mulacc.__file__)
print(f"mulacc-{mulacc.info()['version']}.dist-info")
"""
    lines = run_python(code, PYTHONPATH=tmp_path, MULACC_LIBRARY=None).splitlines()
    assert lines == ["[3. 7.]", str(package / "__init__.py"), metadata.name]
