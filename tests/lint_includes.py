"""Check the layers of docs/dev/architecture.md: who includes whom, and who may use what."""

import ast
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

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
    {f"backends/{folder.name}" for folder in (ROOT / "src/backends").iterdir()},
]
LEVEL = {folder: level for level, layer in enumerate(LAYERS) for folder in layer}

# Besides each family's device.h. A plug-in does not link the library, so these call nothing in it.
FOR_BACKENDS = {f"device/{name}.h" for name in ("backend", "operand", "operators")} | {
    f"base/{name}.h" for name in ("base", "elementwise", "error", "series", "type")
}
FOR_BACKENDS.add("gemm/device_grouped.h")
CUDA_WORDS = r"(?i)cuda|nvcc|nvidia|wgmma"
PYTHON_WITH_CUDA = (
    "_devices/cuda.py",
    "_devices/registry.py",
    "_ffi/abi.py",  # It holds the public constant.
    "_bind/callees.py",  # This and the next use PyTorch's own names for its device.
    "torch/",
)

# Headers that are neither C11's nor <pthread.h>, calls in <pthread.h> that not every system has,
# and the kernel's files.
SYSTEM = (
    r"<(sys/\w+|linux/\w+|dirent|dlfcn|fcntl|link|sched|signal|time|unistd|windows)\.h>"
    r'|\bpthread_(atfork|sigmask|\w+_np)\(|"/(proc|sys)/'
)

# What is confined, how to spot it, and the paths that may have it.
CONFINED = [
    ("intrinsics", r"intrin\.h|arm_neon\.h|\b_mm\d*_\w+\(|\bv\w+q_[fsu]\d+\(", r"^simd/|/kernels/"),
    ("OpenMP", r"<omp\.h>|#\s*pragma omp|\b(omp|GOMP)_[a-z]", r"^runtime/openmp\.c$"),
    ("CUDA", CUDA_WORDS, r"^mulacc/|^backends/cuda/|^device/registry\.c$"),
    ("ggml's headers", r"#\s*include\s*.(ggml|gguf|llama)[\w-]*\.h", r"^integrations/"),
    ("getenv", r"getenv\(", r"^runtime/settings\.c$"),
    # A plug-in links nothing of the core, and so opens its vendor's driver itself.
    ("the system's interfaces", SYSTEM, r"^runtime/os/\w+\.c$|^backends/"),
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
        return (header.endswith("/device.h") and other != "device") or header in FOR_BACKENDS
    if other in ("gemm", "fft") and header not in (f"{other}/{other}.h", f"{other}/device.h"):
        return False
    if other == "linalg" and header != "linalg/linalg.h" and path != "compat/blas/state.h":
        return False  # That one serves every element type, and so takes only linalg/team.h.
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


def integration_faults(path):
    """Code inside another program has only the public API, and its own folder's headers."""
    for number, line in enumerate(path.read_text().splitlines(), 1):
        include = re.match(r'\s*#\s*include\s*(?:"(.+?)"|<(.+?)>)', line)
        header = include and (include[1] or include[2])
        if header and "/" in header and not header.startswith(("mulacc/", "sys/")):
            yield f"{path.relative_to(ROOT)}:{number}: an integration may not include {header}"


def python_faults(path, text):
    """Docstrings are the users' reference, and so may name CUDA."""
    docstrings = {
        number
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        for number in range(node.lineno, node.end_lineno + 1)
    }
    for number, line in enumerate(text.splitlines(), 1):
        if re.search(CUDA_WORDS, line) and number not in docstrings:
            yield f"python/mulacc/{path}:{number}: CUDA belongs only in _devices/cuda.py"


def main():
    found = [
        fault
        for top in (ROOT / "include", ROOT / "src")
        for path in sorted(top.rglob("*"))
        if path.suffix in (".c", ".h", ".cu", ".cuh")
        for fault in faults(str(path.relative_to(top)), path.read_text())
    ]
    for path in sorted((ROOT / "integrations").rglob("*.[ch]")):
        found += integration_faults(path)
    package = ROOT / "python/mulacc"
    for path in sorted(package.rglob("*.py")):
        name = str(path.relative_to(package))
        if not name.startswith(PYTHON_WITH_CUDA):
            found += python_faults(name, path.read_text())
    sys.exit("\n".join(found) or 0)


if __name__ == "__main__":
    main()
