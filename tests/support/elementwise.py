"""The rows of the library's table of element-wise operators, and a reference for each."""

import re

import numpy as np

import support

_TABLE = (support.ROOT / "src/base/elementwise.h").read_text().replace("\\\n", "")


def _names(kind):
    (rows,) = re.findall(rf"#define EACH_{kind}\(ROW\)(.*)", _TABLE)
    return [name.lower() for name in re.findall(r"\bROW\((\w+),", rows)]


GENERAL_ACTIVATIONS = _names("GENERAL_ACTIVATION")
ACTIVATIONS = _names("CLAMP_ACTIVATION") + GENERAL_ACTIVATIONS
UNARY = _names("UNARY")
BINARY = _names("BINARY")

# The functions of mulacc.nn that take nothing but one array. The identity's is called `copy`.
OF_ONE_ARRAY = ["copy", "relu", *GENERAL_ACTIVATIONS, *UNARY]

# The tests' clamps have these bounds. The other activations' references serve products too.
BOUNDS = (-1, 2)
REFERENCES = {name: function for name, function in support.ACTIVATIONS.items() if name} | {
    "clamp": lambda x: np.clip(x, *BOUNDS),
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
}
