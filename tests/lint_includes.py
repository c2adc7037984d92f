"""Check the layers of docs/architecture.md: who includes whom, and who may use what."""

import re
import sys
from pathlib import Path

# A folder includes only itself and those of earlier layers.
LAYERS = [
    {"mulacc"},
    {"base"},
    {"runtime"},
    {"device"},
    {"simd"},
    {"format"},
    {"epilogue"},
    {"gemm", "fft"},
    {"conv", "linalg", "signal", "nn"},
    {"compat/blas", "compat/fftw"},
    {"backends/cuda"},
]
LEVEL = {folder: level for level, layer in enumerate(LAYERS) for folder in layer}

# What is confined, how to spot it, and the paths that may have it.
CONFINED = [
    ("intrinsics", r"intrin\.h|arm_neon\.h|\b_mm\d*_\w+\(|\bv\w+q_[fsu]\d+\(", r"^simd/|/kernels/"),
    ("OpenMP", r"<omp\.h>|#\s*pragma omp|\b(omp|GOMP)_[a-z]", r"^runtime/openmp\.c$"),
    ("getenv", r"getenv\(", r"^runtime/settings\.c$"),
]


def folder_of(path):
    return "/".join(path.split("/")[: 2 if path.startswith(("compat/", "backends/")) else 1])


def may_include(path, header):
    own, other = folder_of(path), folder_of(header)
    if ".." in header:
        return False
    if "/" not in header or other == own:
        return True
    if own.startswith("backends/") and other != "mulacc":
        return header in (f"{other}/device.h", "device/backend.h", "base/elementwise.h")
    return other in LEVEL and LEVEL[other] < LEVEL[own]


def faults(path, text):
    if folder_of(path) not in LEVEL:
        yield f"{path}: its folder has no layer"
        return
    for number, line in enumerate(text.splitlines(), 1):
        include = re.match(r'\s*#\s*include\s*(?:"(.+?)"|<(.+?)>)', line)
        if include:
            header = include[1] or include[2]
            if (include[1] or folder_of(header) in LEVEL) and not may_include(path, header):
                yield f"{path}:{number}: {folder_of(path)} may not include {header}"
        for what, pattern, where in CONFINED:
            if re.search(pattern, line) and not re.search(where, path):
                yield f"{path}:{number}: {what} belongs only in paths that match {where}"


def main():
    root = Path(__file__).resolve().parents[1]
    found = [
        fault
        for top in (root / "include", root / "src")
        for path in sorted(top.rglob("*"))
        if path.suffix in (".c", ".h", ".cu", ".cuh")
        for fault in faults(str(path.relative_to(top)), path.read_text())
    ]
    sys.exit("\n".join(found) or 0)


if __name__ == "__main__":
    main()
