"""Generates tokens, for any network with a cache of keys and values."""

import abc
import functools
from collections.abc import Iterator

import numpy as np

import mulacc

from .sampling import GREEDY, Sampler, Sampling

# A prompt goes through in pieces of this many tokens, which bounds the memory of its activations.
# A GPU needs longer ones to fill it.
CPU_PIECE, GPU_PIECE = 512, 4096


class Decoder(abc.ABC):
    """A network whose cache has room for `length` tokens."""

    def __init__(self, length: int, reproducible: bool, device: str = "cpu") -> None:
        self.length, self.options = length, {"reproducible": reproducible}
        self.device = mulacc.Context(device=device).device
        self.on_cpu = self.device == "cpu"
        self.put = functools.partial(mulacc.to_device, device=device)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return (
            np.empty(shape, dtype) if self.on_cpu else mulacc.DeviceArray(shape, dtype, self.device)
        )

    @abc.abstractmethod
    def logits(
        self, tokens: np.ndarray, places: np.ndarray, count: np.ndarray, last: int = 1
    ) -> np.ndarray:
        """Put tokens at these places of the cache, which then holds `count`; score the `last`."""

    def read(self, prompt: list[int], first: int = 0) -> np.ndarray:
        """Put a prompt in the cache from the place `first` on, and score its last token."""
        size = CPU_PIECE if self.on_cpu else GPU_PIECE
        for start in range(0, len(prompt), size):
            tokens = np.array(prompt[start : start + size])
            places = np.arange(len(tokens)) + first + start
            logits = self.logits(*map(self.put, (tokens, places, np.array(places[-1] + 1))))
        return logits

    def generate(self, prompt: list[int], sampling: Sampling = GREEDY) -> Iterator[int]:
        """Yield tokens until the cache is full."""
        logits = self.read(prompt)
        sampler = Sampler(sampling, logits.shape[1], self.device)
        # These change from step to step. Three of them share an array, so that one copy sets them.
        token, state = self.empty((1,), np.int64), self.put(np.array([0, 0, sampler.next_row()]))
        place, count, row = state[:1], state[1, ...], state[2:]
        sampler.choose(logits, row, token)
        yield int(mulacc.to_device(token, "cpu")[0])

        # The network's Python runs once more, here. A step then repeats only the library's calls,
        # which on a GPU are one graph.
        step = mulacc.capture(lambda: sampler.choose(self.logits(token, place, count), row, token))
        state[...] = len(prompt), len(prompt) + 1, sampler.next_row()
        for filled in range(len(prompt) + 1, self.length + 1):
            step()
            state[...] = filled, filled + 1, sampler.next_row()  # while a GPU is still busy
            yield int(mulacc.to_device(token, "cpu")[0])
