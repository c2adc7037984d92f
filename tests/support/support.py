"""What the Python tests share: random operands, an independent reference, and fresh processes."""

import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]

_erf = np.vectorize(math.erf, otypes=[float])


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {
    None: lambda x: x,
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x * _sigmoid(x),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
}


def random(dtype, *shapes):
    """Normal arrays of these shapes, the same in every run."""
    generator = np.random.default_rng(1)
    return [generator.standard_normal(shape).astype(dtype) for shape in shapes]


def assert_product(got, a, b, *, alpha=1, beta=1, c=0, bias=0, addend=0, activation=None):
    """Holds each element of `got` to the rounding bound of its own sum. NaN fails."""
    a, b, c, bias, addend = (np.asarray(x, np.longdouble) for x in (a, b, c, bias, addend))
    expected = ACTIVATIONS[activation](alpha * (a @ b) + beta * c + bias) + addend
    assert np.shape(got) == np.shape(expected)
    # A sum of k terms is within k half-epsilons of their magnitudes; no activation's slope is above
    # 2; and 8 more epsilons cover the epilogue.
    magnitude = abs(alpha) * (abs(a) @ abs(b)) + abs(beta * c) + abs(bias) + abs(addend)
    bound = np.finfo(got.dtype).eps * (a.shape[-1] + 8) * (magnitude + abs(expected))
    wrong = ~(abs(got - expected) <= bound)
    assert not wrong.any(), f"{wrong.sum()} wrong elements, the first at {np.argwhere(wrong)[0]}"


def odd_strides(x):
    """A copy of `x` whose strides are no multiple of its item size: a field of packed records."""
    records = np.zeros(x.shape, [("tag", np.uint8), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


def byte_swapped(x):
    return x.astype(x.dtype.newbyteorder())


def run(*command, **variables):
    """The output of a command that must succeed. A variable set to None is removed."""
    environment = {k: str(v) for k, v in (os.environ | variables).items() if v is not None}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=2400)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_python(code, **variables):
    return run(sys.executable, "-c", code, **variables)
