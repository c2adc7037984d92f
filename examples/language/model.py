"""What a model's files hold, whichever kind they are. Nothing in them is trusted."""

import abc
import math
import reprlib
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from .text import Text
from .weights import Tensor

REQUIRED = object()
MAX_HEAD_WIDTH = 2048  # This is attention's limit.
KINDS = {
    int: "a positive integer",
    float: "a positive number",
    str: "a string",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


class Keys:
    """A file's settings. An error names the key, its value and the file."""

    def __init__(self, where: str, values: Mapping[str, Any]) -> None:
        self.where, self.values = where, {k: v for k, v in values.items() if v is not None}
        self.unread = set(self.values)

    def refuse(self, key: str, rule: str) -> NoReturn:
        raise ValueError(f"{key} is {reprlib.repr(self.values.get(key))} in {self.where}; {rule}")

    def get(self, key: str, kind: type, default: Any = REQUIRED) -> Any:  # noqa: ANN401
        self.unread.discard(key)
        if key not in self.values:
            if default is REQUIRED:
                raise ValueError(f"{self.where} has no key {key}")
            return default
        value = self.values[key]
        fits = type(value) is kind or (kind is float and type(value) is int)
        if not fits or (kind in (int, float) and not 0 < value < math.inf):
            self.refuse(key, f"it must be {KINDS[kind]}")
        return value

    def choice(self, key: str, *supported: Any) -> Any:  # noqa: ANN401
        """Return one of the `supported` values, of which the first is the default."""
        self.unread.discard(key)
        if (value := self.values.get(key, supported[0])) not in supported:
            self.refuse(key, f"this example supports {', '.join(map(repr, supported))}")
        return value

    def heads(self, width: int, queries: str, keys: str, size: str) -> tuple[int, int, int]:
        """From these three keys, return the numbers of query and key heads, and a head's width."""
        heads = self.get(queries, int)
        key_heads, head_width = self.get(keys, int, heads), self.get(size, int, width // heads)
        if heads % key_heads:
            self.refuse(keys, f"it must divide the {heads} heads")
        if head_width % 2 or not 0 < head_width <= MAX_HEAD_WIDTH:
            rule = f"a head's width must be even, and from 2 to {MAX_HEAD_WIDTH}"
            self.refuse(size if size in self.values else queries, rule)
        return heads, key_heads, head_width


@dataclass(frozen=True)
class Settings:
    """The sizes and options of a network of the Llama family."""

    vocabulary: int
    width: int
    inner: int  # of the feed-forward layers
    layers: int
    heads: int
    key_heads: int
    head_width: int
    eps: float
    frequencies: np.ndarray  # RoPE's angle for each pair of a head, in radians a token
    pairing: str  # which elements of a head make a pair
    tied: bool  # The embeddings are also the output layer.
    biased: Collection[str]  # the parts that have a bias, such as "attn_q"
    window: int | None = None  # how many keys a query sees in the `windowed` layers
    windowed: Container[int] = ()


def rope_frequencies(base: float, head_width: int) -> np.ndarray:
    """Round as transformers does: a thousand tokens in, the last bit here shows in the logits."""
    exponents = np.arange(0, head_width, 2, dtype=np.float32) / np.float32(head_width)
    return 1 / (base ** exponents.astype(float)).astype(np.float32)


class Model(abc.ABC):
    """The files of one model. The Llama family's tensors go by their names in GGUF."""

    architecture: str
    context: int  # the most tokens that it takes
    default_precision: str | None = None  # None keeps each tensor as it is stored.
    unused: set[str]  # the tensors that nobody has taken

    @abc.abstractmethod
    def settings(self) -> Settings:
        """Refuse any option that the network would ignore, and that changes the result."""

    @abc.abstractmethod
    def text(self) -> Text: ...

    @abc.abstractmethod
    def read(self, name: str) -> Tensor: ...

    def take(self, name: str, *shape: int | None) -> Tensor:
        """Read a tensor that must have this shape, where None stands for any size."""
        tensor = self.read(name)
        found = tensor.shape
        if len(found) != len(shape) or any(
            wanted not in (None, size) for wanted, size in zip(shape, found, strict=True)
        ):
            raise ValueError(
                f"the tensor {tensor.name} has the shape {found}, but the settings call for {shape}"
            )
        self.unused.discard(tensor.name)
        return tensor
