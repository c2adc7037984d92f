"""Pick from a build's compile database the commands for clang-tidy.

A kernel source has a command for each ISA and type, with mostly the same code. So BUILD/tidy gets
one for each ISA: in the first type for AVX-512 and NEON, and in the last for the others. The
path-sensitive analyser is far slower, and BUILD/analyse gets one a source, for vectors if it can.
"""

import json
import re
import sys
from pathlib import Path


def write_first_of_each(folder, commands, key):
    folder.mkdir(exist_ok=True)
    chosen = {key(entry): entry for entry in reversed(commands)}
    (folder / "compile_commands.json").write_text(json.dumps(list(chosen.values())))


def source_and_isa(entry):
    return entry["file"], *re.findall(r"-D(?:ISA_|DOT_|PAIRED|STAND_IN)\w*", entry["command"])


def main():
    build = Path(sys.argv[1])
    commands = json.loads((build / "compile_commands.json").read_text())
    for entry in commands:  # GCC has options for its optimiser that Clang does not know.
        entry["command"] = re.sub(
            r" (-fno-(schedule|move|tree)-|--param=)\S+", "", entry["command"]
        )
    widest = [entry for entry in commands if re.search("ISA_(AVX512|NEON)", entry["command"])]
    write_first_of_each(build / "tidy", widest + commands[::-1], source_and_isa)
    commands.sort(key=lambda entry: "scalar" in entry["output"])
    write_first_of_each(build / "analyse", commands, lambda entry: entry["file"])


if __name__ == "__main__":
    main()
