"""Model the NEON kernels' main loops on Neoverse cores with llvm-mca, and count their spills.

This is a model of the pipelines with every load in L1, not a measurement. It needs
aarch64-linux-gnu-objdump and llvm-mca-19, and an AArch64 build such as `./dev test emulate` makes.
"""

import argparse
import re
import subprocess
from pathlib import Path

CORES = ["neoverse-n1", "neoverse-v1", "neoverse-v2"]
MULTIPLY = re.compile(r"(fmla|fmls|sdot|usdot|bfdot|smlal2?)\s+v")
VECTOR_SPILL = re.compile(r"(ld|st)u?[rp]\s+[qds]\d+,.*\[sp")
# A name, the variant, the object, and a pattern for the functions to search.
KERNELS = [
    ("product, f32", "neon_f32", "gemm_kernels_tile", "rows_6"),
    ("product, f64", "neon_f64", "gemm_kernels_tile", "rows_6"),
    ("small product, f32", "neon_f32", "gemm_kernels_tile", "lean_6"),
    ("dot products, f32", "neon_f32", "gemm_kernels_dot", "rows_6"),
    ("convolution, f32", "neon_f32", "conv_kernels_tile", "rows_6"),
    ("product, s8", "neon_sdot", "gemm_kernels_words", r"[\w.]+"),
    ("product, bf16", "neon_bf16", "gemm_kernels_words", r"[\w.]+"),
]


def output_of(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def multiplies(loop: list[str]) -> int:
    return sum(bool(MULTIPLY.match(line)) for line in loop)


def main_loop(path: Path, functions: str) -> list[str]:
    """The loop without inner branches that has the most multiplications."""
    listing = output_of("aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", path)
    loops = []
    for body in re.findall(rf"<(?:{functions})>:\n(.*?)(?:\n\n|\Z)", listing, re.DOTALL):
        code = {int(at, 16): line for at, line in re.findall(r"(\w+):\t(.*?)\s*(?://.*)?\n", body)}
        branches = {at for at, line in code.items() if re.match(r"(b|b\.\w+|[ct]bn?z|ret)\b", line)}
        for end in branches:
            target = re.search(r"(\w+) <", code[end])
            start = int(target[1], 16) if target else end
            if start < end and start in code and not any(start <= at < end for at in branches):
                loops.append([code[at] for at in range(start, end, 4)])
    return max(loops, key=multiplies)


def cycles(loop: list[str], core: str) -> float:
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={core}", "-iterations=100"]
    report = output_of(*command, text="\n".join(loop))
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="such as build/cross")
    build = parser.parse_args().build
    print("| Main loop | Vector spills |", " | ".join(CORES), "|")
    for name, variant, source, functions in KERNELS:
        loop = main_loop(build / "src" / f"lib{variant}.a.p" / f"{source}.c.o", functions)
        alone = [line for line in loop if MULTIPLY.match(line)]
        shares = [
            ""
            if (variant, core) == ("neon_bf16", "neoverse-n1")  # it lacks the instruction
            else f"{cycles(alone, core) / cycles(loop, core):.0%}"
            for core in CORES
        ]
        spills = sum(bool(VECTOR_SPILL.match(line)) for line in loop)
        print(f"| {name} | {spills} |", " | ".join(shares), "|")


if __name__ == "__main__":
    main()
