"""What a family of the floor benchmark is made of: a case, and the draws that all families use."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
import torch

Array = np.ndarray[Any, Any]
Call = Callable[[], object]
Rng = np.random.Generator
T = TypeVar("T")

TYPES = {
    "f32": np.float32,
    "f64": np.float64,
    "c64": np.complex64,
    "c128": np.complex128,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
}
_POOL = np.random.default_rng(0).standard_normal(1_000_003, np.float32)


@dataclass
class Case:
    """One call of mulacc, and every way that its peers have of getting the same result."""

    name: str
    ours: Call
    peers: dict[str, Call]
    # The largest difference from each peer's result, as a share of that result's largest magnitude.
    tolerance: float = 1e-4
    binds: bool = True  # whether `mulacc.bind` takes the call


# A kind draws one case. It gets the number of threads for the peers that take it as an argument.
Kind = Callable[[Rng, int], Case]


def pick(rng: Rng, choices: Sequence[T]) -> T:
    return choices[rng.integers(len(choices))]


def size(rng: Rng, least: int, most: int) -> int:
    """Draw a size log-uniformly, and one time in four make it a power of two."""
    exponent = rng.uniform(math.log2(least), math.log2(most))
    return min(most, max(least, round(2 ** (round(exponent) if rng.random() < 0.25 else exponent))))


def normal(rng: Rng, shape: Sequence[int], dtype: str = "f32") -> Array:
    """Return normal numbers. They repeat a pool, which is much quicker than drawing so many."""
    is_complex = dtype.startswith("c")
    count = math.prod(shape) * (1 + is_complex)
    start = rng.integers(len(_POOL) // 2)
    values = np.resize(_POOL[start : start + count], count)
    return (values.view(np.complex64) if is_complex else values).astype(TYPES[dtype]).reshape(shape)


def tensor(array: Array) -> torch.Tensor:
    """Return PyTorch's view of an array."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def tolerance_of(dtype: str) -> float:
    return {"bf16": 3e-2, "f16": 4e-3, "f64": 1e-11, "c128": 1e-11}.get(dtype, 1e-4)


def beside_pytorch(name: str, ours: Call, theirs: Call, dtype: str) -> Case:
    return Case(name, ours, {"PyTorch": theirs}, 3 * tolerance_of(dtype))
