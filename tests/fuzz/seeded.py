"""Run the fuzzer from a fixed seed, and require it to have reached both ends of every function."""

import re
import subprocess
import sys
from pathlib import Path

RUNS = 30000
GPU_ONLY = {"mulacc_graph_begin", "mulacc_graph_end", "mulacc_graph_launch"}
NEVER_REFUSED_ON_CPU = {"mulacc_packed_destroy_on", "mulacc_conv_plan_destroy_on"}


def reached_both_ends(name, tally):
    succeeded = "0" if name in GPU_ONLY else "[1-9]"
    refused = "0" if name in NEVER_REFUSED_ON_CPU else "[1-9]"
    return re.search(rf"{name}: {succeeded}\d* \w+, {refused}", tally)


def main():
    headers = (Path(__file__).resolve().parents[2] / "include/mulacc").glob("*.h")
    functions = [
        name
        for header in headers
        for name in re.findall(r"MULACC_API\s+mulacc_status\s+(\w+)", header.read_text())
    ]
    command = [sys.argv[1], "-seed=1", f"-runs={RUNS}", "-timeout=30", "-verbosity=0"]
    tally = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    lacking = [name for name in functions if not reached_both_ends(name, tally)]
    if lacking or not functions:
        sys.exit(f"{tally}These did not both succeed and get refused: {lacking}")
    print(f"{RUNS} inputs reached {len(functions)} functions")


if __name__ == "__main__":
    main()
