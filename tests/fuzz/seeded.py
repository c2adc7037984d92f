"""Run the fuzzer from a fixed seed, and require it to have reached both ends of every function."""

import re
import subprocess
import sys
from pathlib import Path

RUNS = 30000
GPU_ONLY = {"mulacc_graph_begin", "mulacc_graph_end", "mulacc_graph_launch"}


def main():
    headers = (Path(__file__).resolve().parents[2] / "include/mulacc").glob("*.h")
    functions = [
        name
        for header in headers
        for name in re.findall(r"MULACC_API\s+mulacc_status\s+(\w+)", header.read_text())
    ]
    command = [sys.argv[1], "-seed=1", f"-runs={RUNS}", "-timeout=30", "-verbosity=0"]
    tally = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    lacking = [
        name
        for name in functions
        if not re.search(rf"{name}: {'0' if name in GPU_ONLY else '[1-9]'}\d* \w+, [1-9]", tally)
    ]
    if lacking or not functions:
        sys.exit(f"{tally}These did not both succeed and get refused: {lacking}")
    print(f"{RUNS} inputs reached {len(functions)} functions")


if __name__ == "__main__":
    main()
