"""Runs the long suites of LAPACK, NumPy and SciPy on the libblas.so.3 in a folder.

The reference LAPACK goes with it, since Debian's default one may be OpenBLAS's and bypass it.
"""

import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SYSTEM = Path(f"/usr/lib/{platform.machine()}-linux-gnu")
LAPACK = SYSTEM / "lapack"


def on(folder: Path) -> dict[str, str]:
    return os.environ | {"LD_LIBRARY_PATH": f"{folder}:{LAPACK}"}


def output_of(command: list, environment: dict[str, str], given: str = "") -> str:
    with tempfile.TemporaryDirectory() as place:
        done = subprocess.run(
            command, input=given, cwd=place, env=environment, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return done.stdout


def lapack_runs() -> list[tuple[str, str]]:
    runs = [("xlintstds", "dstest"), ("xlintstzc", "zctest")]
    for p in "sdcz":
        runs += [(f"xlintst{p}", f"{p}test"), (f"xlintstrf{p}", f"{p}test_rfp")]
        own = [
            p + name
            for name in ["ec", "ed", "gg", "gd", "sb", "sg", "bal", "bak", "gbal", "gbak", "bb"]
        ]
        shared = ["nep", "sep", "se2", "svd", "glm", "gqr", "gsv", "csd", "lse"]
        runs += [(f"xeigtst{p}", name) for name in own + shared]
    return runs


def lapack_failures(folder: Path) -> int:
    loaded = output_of(["ldd", LAPACK / "xlintstd"], on(folder))
    assert f"{folder}/libblas.so.3" in loaded
    assert "openblas" not in loaded
    failures = tests = 0
    for program, name in lapack_runs():
        unlimited = ["sh", "-c", 'ulimit -s unlimited && exec "$0"', LAPACK / program]
        output = output_of(unlimited, on(folder), (LAPACK / f"{name}.in").read_text())
        assert re.search("(?i)end of tests", output), output
        failed = sum(map(int, re.findall(r"(\d+) out of +\d+ tests failed", output)))
        failed += len(re.findall("(?i)illegal|INFO *= *-?[1-9]|error code from", output))
        if failed:
            print(f"  {program} < {name}.in: {failed}", flush=True)
        failures += failed
        tests += sum(map(int, re.findall(r"(\d+) tests run", output)))
    print(
        f"LAPACK on {folder}: {failures} failures, {tests} tests in groups that passed", flush=True
    )
    return failures


def python_failures(folder: Path, package: str) -> set[str]:
    code = f"""
import pytest
quick = ["-m", "not slow and not xslow"]
pytest.main(["-q", "-rfE", "-p", "no:cacheprovider", *quick, "--pyargs", "{package}"])
maps = open("/proc/self/maps").read()
assert "{folder}/libblas.so.3" in maps and "openblas" not in maps
"""
    output = output_of(["/usr/bin/python3", "-c", code], on(folder))
    assert int(re.findall(r"(\d+) passed", output)[-1]) > 300
    print(f"{package} on {folder}: {output.splitlines()[-1]}", flush=True)
    return set(re.findall(r"^(?:FAILED|ERROR) (\S+)", output, re.MULTILINE))


def main() -> None:
    ours, reference = Path(sys.argv[1]).resolve(), SYSTEM / "blas"
    for package in ("numpy.linalg", "scipy.linalg"):
        if failed := python_failures(ours, package):
            new = failed - python_failures(reference, package)
            assert not new, new
    if failures := lapack_failures(ours):
        assert failures <= lapack_failures(reference)


if __name__ == "__main__":
    main()
