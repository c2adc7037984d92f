"""Chooses the next token from its scores, with operators that a graph can hold."""

import math
from dataclasses import dataclass

import numpy as np

import mulacc
from mulacc import nn

# Noise is drawn for this many tokens at once.
DRAWS = 64


@dataclass(frozen=True)
class Sampling:
    """Tokens come from `softmax(logits / temperature)`, over the `top_k` likeliest or over all."""

    temperature: float = 0  # With 0, the likeliest is taken.
    top_k: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise ValueError(
                f"the temperature is {self.temperature}; it must be finite, and 0 or more"
            )
        if self.top_k is not None and self.top_k < 1:
            raise ValueError(f"top-k is {self.top_k}; it must be positive")
        if not 0 <= self.seed < 2**64:
            raise ValueError(f"the seed is {self.seed}; it must be from 0 to 2**64 - 1")


GREEDY = Sampling()


class Sampler:
    """The greatest of `logits + temperature * g`, for Gumbel noise g, has the right distribution.

    A graph cannot hold a generator, since it would repeat its numbers. So it reads a row of a table
    of noise, which is drawn again when its rows run out.
    """

    def __init__(self, how: Sampling, vocabulary: int, device: str) -> None:
        self.temperature, self.generator, self.used = how.temperature, nn.Philox(how.seed), 0
        self.candidates = min(how.top_k or vocabulary, vocabulary)
        if self.temperature:
            self.noise = mulacc.to_device(np.empty((DRAWS, self.candidates), np.float32), device)

    def next_row(self) -> int:
        """Return a row of noise that no token has used."""
        row, self.used = self.used % DRAWS, self.used + 1
        if self.temperature and row == 0:
            x = self.generator.uniform(0, 1, self.noise.shape, out=self.noise)
            for factor in (-1, -self.temperature):
                nn.multiply(nn.log(x, out=x, reproducible=True), factor, out=x)
        return row

    def choose(self, logits: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
        """`logits` is [1, vocabulary]. `row`, and `out` for the token, are [1]."""
        if self.temperature and self.candidates == logits.shape[1]:
            logits = nn.add(logits, nn.gather(self.noise, row))
        elif self.temperature:
            best, tokens = nn.top_k(logits, self.candidates)
            best = nn.add(best, nn.gather(self.noise, row))
            logits = nn.scatter(best, tokens[0], 1, out=nn.minimum(logits, -math.inf))
        nn.argmax(logits, 1, out=out)
