"""Keeps stored pickles opening, wherever the package's code lives.

A pickle names each class and function by its module. New pickles name only the public modules.
Those of version 1.0 name private ones, and so each of those names stays in `sys.modules`.
"""

import sys
from inspect import isroutine
from typing import NamedTuple

from ._base.signature_errors import PUBLIC_MODULES
from ._devices.context import Context

# The private modules of 1.0, by the module that has their names now. `_gemm` and `_conv` still
# exist, as do some of those in `nn`.
_MODULES_OF_1_0 = {
    "mulacc": """
        _binding _capture _conv_gradients _conv_layers _convert _device _device_array _packed
        _quantized _query _transfer""",
    "mulacc.fft": "_cosine _fft_cache _fourier",
    "mulacc.signal": "_convolve _filters _stft",
    "mulacc.nn": "nn._attention nn._elementwise nn._norms nn._pooling nn._random nn._selection",
    __name__: "_runtime _types",
}


class Format(NamedTuple):
    """The format of a `Quantized`, as 1.0 pickled it."""

    code: int
    dtype: object
    carrier: object


def _new_context(threads: int, isa: str | None, disable: str | None, device: str) -> Context:
    """Make a context from what 1.0 pickled."""
    return Context(threads=threads, isa=isa, disable=disable, device=device)


def __getattr__(name: str) -> object:
    """Give the public names too, since this module stands in for 1.0's `_runtime`."""
    public = sys.modules["mulacc"]
    if name not in getattr(public, "__all__", ()):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(public, name)


def register_names() -> None:
    """Make each public function and class pickle by its public name, and 1.0's names resolve."""
    for module in map(sys.modules.__getitem__, PUBLIC_MODULES):
        for value in (getattr(module, name) for name in module.__all__):
            if (isroutine(value) or isinstance(value, type)) and value.__module__.startswith(
                "mulacc."
            ):
                value.__module__ = module.__name__
    for present, names in _MODULES_OF_1_0.items():
        for name in names.split():
            sys.modules.setdefault(f"mulacc.{name}", sys.modules[present])
