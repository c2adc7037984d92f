"""Greedy decoding, for any network with a cache of keys and values."""

import abc
import functools
from collections.abc import Iterator

import numpy as np

import mulacc
from mulacc import nn

# A prompt goes through in pieces of this many tokens, which bounds the memory of its activations.
PIECE = 512


class Decoder(abc.ABC):
    """A network whose cache has room for `length` tokens."""

    def __init__(self, length: int, reproducible: bool, device: str = "cpu") -> None:
        self.length, self.options = length, {"reproducible": reproducible}
        self.put = functools.partial(mulacc.to_device, device=device)

    @abc.abstractmethod
    def logits(
        self, tokens: np.ndarray, places: np.ndarray, count: np.ndarray, last: int = 1
    ) -> np.ndarray:
        """Put tokens at these places of the cache, which then holds `count`; score the `last`."""

    def generate(self, prompt: list[int]) -> Iterator[int]:
        """Yield tokens until the cache is full."""
        for start in range(0, len(prompt), PIECE):
            end = min(start + PIECE, len(prompt))
            inputs = prompt[start:end], range(start, end), end
            tokens, places, count = (self.put(np.array(x)) for x in inputs)
            logits = self.logits(tokens, places, count)
        token, place = nn.argmax(logits, 1), places[:1]
        yield int(mulacc.to_device(token, "cpu")[0])

        # The network's Python runs once more, here. A step then repeats only the library's calls,
        # which read the token, its place and the count from these three arrays.
        step = mulacc.capture(lambda: nn.argmax(self.logits(token, place, count), 1, out=token))
        for filled in range(len(prompt), self.length):
            place[...], count[...] = filled, filled + 1
            step()
            yield int(mulacc.to_device(token, "cpu")[0])
