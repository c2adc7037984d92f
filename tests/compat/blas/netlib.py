"""Runs the 24 programs of Debian's libblas-test on the libblas.so.3 in a folder.

They exit with 0 whatever they find, so this reads their output. Levels 2 and 3 also get an input
whose sizes reach 65.
"""

import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SUITE = Path(f"/usr/lib/{platform.machine()}-linux-gnu/blas")
FAULT = re.compile(r"FAIL|FATAL|SUSPECT|ILLEGAL|\*\*\*\*\*|ABANDONED|NOT TESTED")


def enlarged(given: str) -> str:
    lines = given.splitlines()
    at = next(i for i, line in enumerate(lines) if "NUMBER OF VALUES OF N" in line)
    lines[at : at + 2] = ["3", "7 33 65"]
    return "\n".join(lines) + "\n"


def check(program: str, given: str, passes: int, environment: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [SUITE / program],
            input=given,
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        output = (
            done.stdout + done.stderr + "".join(p.read_text() for p in Path(folder).glob("*.out"))
        )
    assert not FAULT.search(output), f"{program}:\n{output}"
    assert output.count("PASS") >= passes, f"{program}:\n{output}"


def main() -> None:
    folder = str(Path(sys.argv[1]).resolve().parent)
    environment = (
        os.environ | {"LD_LIBRARY_PATH": folder} | dict(x.split("=", 1) for x in sys.argv[2:])
    )
    loaded = subprocess.check_output(
        [SUITE / "xblat1s"], env=environment | {"LD_TRACE_LOADED_OBJECTS": "1"}, text=True
    )
    assert f"{folder}/libblas.so.3" in loaded, loaded
    for letter in "sdcz":
        check(f"xblat1{letter}", "", 10, environment)
        check(f"x{letter}cblat1", "", 10, environment)
        for level in "23":
            for program, name, each in (
                (f"xblat{level}{letter}", f"{letter}blat{level}.in", 2),
                (f"x{letter}cblat{level}", f"{letter}in{level}", 3),
            ):
                given = (SUITE / name).read_text()
                for text in (given, enlarged(given)):
                    check(program, text, each * given.count("PUT F FOR NO TEST"), environment)
    print("24 programs passed")


if __name__ == "__main__":
    main()
