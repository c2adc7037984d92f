"""Each folder or module of the package imports only those before it."""

import ast
import importlib.util
from pathlib import Path

import mulacc

LAYERS = [
    "_ffi",
    "_base",
    "_recording",
    "_interop",
    "_devices",
    "_arrays",
    "_bind",
    "_repeat",
    "_format",
    "_epilogue",
    "_transfer",
    "_stored",
    "_gemm",
    "_conv",
    "fft",
    "signal",
    "nn",
    "_pickles",
    "_accelerate",
    "__init__",
    "torch",
    "_bench",
    "_scaling",
    "__main__",
]
PACKAGE = Path(mulacc.__file__).parent


def imported_layers(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for name in node.names:
                layer = f"{module}.{name.name}".split(".")[1]
                yield layer if layer in LAYERS else "__init__"


def test_no_layer_imports_a_later_one():
    seen, faults = set(), []
    for path in PACKAGE.rglob("*.py"):
        seen.add(own := path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        later = LAYERS[LAYERS.index(own) + 1 :]
        faults += [f"{path} imports {x}" for x in imported_layers(path) if x in later]
    assert seen == set(LAYERS)
    assert not faults
