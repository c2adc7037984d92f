"""The small GPT of train.py, which predicts the next byte of a text.

It has GPT-2's blocks without biases in the dense layers, and its head shares the embeddings. The
residual stream, the master weights, their gradients and the optimiser's state are float32. The
other activations and the weights that products read have the chosen precision.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import mulacc
from mulacc import nn

VOCABULARY, RATE, BETAS, WEIGHT_DECAY, WARM_UP_STEPS = 256, 3e-3, (0.9, 0.95), 0.1, 20


class Sizes(NamedTuple):
    layers: int = 4
    width: int = 128
    heads: int = 4
    context: int = 128
    batch: int = 16


def shapes_of(sizes: Sizes) -> dict[str, tuple[int, ...]]:
    width = sizes.width
    shapes: dict[str, tuple[int, ...]] = {
        "tokens": (VOCABULARY, width),
        "places": (sizes.context, width),
        "last": (2, width),  # A norm has its weight and then its bias.
    }
    for i in range(sizes.layers):
        shapes |= {f"before_attention{i}": (2, width), f"before_up{i}": (2, width)}
        shapes |= {f"qkv{i}": (width, 3 * width), f"mix{i}": (width, width)}
        shapes |= {f"up{i}": (width, 4 * width), f"down{i}": (4 * width, width)}
    return shapes


def cut(flat: np.ndarray, shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    parts = zip(shapes.items(), np.split(flat, ends[:-1]), strict=True)
    return {name: part.reshape(shape) for (name, shape), part in parts}


class Gpt:
    """The weights are views of one array. So are their gradients, whose norm is one product."""

    def __init__(self, sizes: Sizes, precision: str, seed: int) -> None:
        self.sizes, self.precision, shapes = sizes, precision, shapes_of(sizes)
        self.flat = nn.Philox(seed).normal(0, 0.02, sum(map(math.prod, shapes.values())))
        self.weights = cut(self.flat, shapes)
        for name, w in self.weights.items():
            if name.startswith(("before", "last")):
                w[:] = [[1], [0]]
        self.flat_gradient, *self.moments = np.zeros((3, self.flat.size), np.float32)
        self.flat_rounded = self.flat if precision == "f32" else mulacc.cast(self.flat, precision)
        self.gradients, self.rounded = (
            cut(self.flat_gradient, shapes),
            cut(self.flat_rounded, shapes),
        )
        self.steps, self.rate_scale = np.array(0), np.ones((), np.float32)

    def heads(self, x: np.ndarray) -> np.ndarray:
        """View [tokens, parts * width] as [parts, batch, heads, context, head width]."""
        _, width, heads, context, _ = self.sizes
        return x.reshape(len(x) // context, context, -1, heads, width // heads).transpose(
            2, 0, 3, 1, 4
        )

    def norm(self, name: str, stream: np.ndarray) -> np.ndarray:
        return nn.layer_norm(stream, *self.weights[name], out_dtype=self.precision)

    def forward(self, tokens: np.ndarray) -> np.ndarray:
        """Return a row of logits for each of [batch, context], and keep what `backward` needs."""
        w, self.kept = self.rounded, []
        stream = nn.gather(self.weights["tokens"], tokens)
        stream = nn.add(stream, self.weights["places"], out=stream).reshape(tokens.size, -1)
        for i in range(self.sizes.layers):
            x = self.norm(f"before_attention{i}", stream)
            qkv = mulacc.matmul(x, w[f"qkv{i}"])
            y, sums = nn.attention(
                *self.heads(qkv), causal=True, round_weights=True, return_log_sum_exp=True
            )
            y = y.swapaxes(1, 2).reshape(x.shape)
            self.kept.append((stream, x, qkv, y, sums))
            stream = mulacc.matmul(y, w[f"mix{i}"], addend=stream, out_dtype="f32")
            x = self.norm(f"before_up{i}", stream)
            hidden = mulacc.matmul(x, w[f"up{i}"])
            y = nn.gelu(hidden)
            self.kept.append((stream, x, hidden, y))
            stream = mulacc.matmul(y, w[f"down{i}"], addend=stream, out_dtype="f32")
        x = self.norm("last", stream)
        self.kept.append((stream, x))
        return mulacc.matmul(x, w["tokens"].T)

    def dense_gradient(
        self, name: str, x: np.ndarray, dy: np.ndarray, out: np.ndarray
    ) -> np.ndarray:
        """Set the gradient of a layer's weights. That of `x` goes to `out`, which may be `x`."""
        mulacc.matmul(x.T, dy, out=self.gradients[name])
        return mulacc.matmul(dy, self.rounded[name].T, out=out)

    def norm_gradient(
        self, name: str, stream: np.ndarray, dy: np.ndarray, dstream: np.ndarray | None
    ) -> np.ndarray:
        """Set the gradients of a norm's parameters, and return that of the stream before it."""
        dstream, *own = nn.layer_norm_gradient(
            stream,
            dy,
            self.weights[name][0],
            addend=dstream,
            out=stream if dstream is None else dstream,
        )
        for row, gradient in zip(self.gradients[name], own, strict=True):
            nn.copy(gradient, out=row)
        return dstream

    def narrowed(self, x: np.ndarray) -> np.ndarray:
        return x if self.precision == "f32" else mulacc.cast(x, self.precision)

    def backward(self, tokens: np.ndarray, dlogits: np.ndarray) -> None:
        """Set every gradient. Those of activations take the place of what is no longer needed."""
        stream, x = self.kept.pop()
        mulacc.matmul(dlogits.T, x, out=self.gradients["tokens"])
        dx = mulacc.matmul(dlogits, self.rounded["tokens"], out=x)
        dstream, dqkv = self.norm_gradient("last", stream, dx, None), None
        for i in reversed(range(self.sizes.layers)):
            stream, x, hidden, y = self.kept.pop()
            dy = self.dense_gradient(f"down{i}", y, self.narrowed(dstream), y)
            dy = nn.activate_gradient(hidden, dy, "gelu", out=dy)
            dx = self.dense_gradient(f"up{i}", x, dy, x)
            dstream = self.norm_gradient(f"before_up{i}", stream, dx, dstream)

            stream, x, qkv, y, sums = self.kept.pop()
            dy = self.dense_gradient(f"mix{i}", y, self.narrowed(dstream), dx)
            dqkv = np.empty(qkv.shape, qkv.dtype) if dqkv is None else dqkv
            dq, dk, dv = self.heads(dqkv)
            operands = *self.heads(qkv), *self.heads(y), *self.heads(dy), sums
            nn.attention_gradient(
                *operands, causal=True, round_weights=True, out=dq, dk_out=dk, dv_out=dv
            )
            dx = self.dense_gradient(f"qkv{i}", x, dqkv, x)
            dstream = self.norm_gradient(f"before_attention{i}", stream, dx, dstream)
        dstream = dstream.reshape(*tokens.shape, -1)
        nn.sum(dstream, 0, out=self.gradients["places"])
        nn.scatter_add(dstream, tokens, out=self.gradients["tokens"])

    def learn(self, tokens: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Take a step, with the gradients clipped to a norm of 1. Return the loss before it."""
        logits = self.forward(tokens)
        loss, dlogits = nn.cross_entropy(logits, labels.reshape(-1), gradient=True, out=logits)
        self.backward(tokens, dlogits)
        norm = nn.sqrt(mulacc.matmul(self.flat_gradient, self.flat_gradient))
        nn.adamw(
            [self.flat],
            [self.flat_gradient],
            self.moments[:1],
            self.moments[1:],
            self.steps,
            rate=RATE,
            betas=BETAS,
            weight_decay=WEIGHT_DECAY,
            rate_scale=self.rate_scale,
            gradient_scale=nn.divide(1, nn.maximum(norm, 1)),
            copies=None if self.precision == "f32" else [self.flat_rounded],
        )
        return loss


def train(model: Gpt, text: bytes, steps: int, seed: int) -> Iterator[float]:
    """Yield the loss of each step, on random pieces of the text. A step is one bound call."""
    *_, context, batch = model.sizes
    pieces = np.lib.stride_tricks.sliding_window_view(np.frombuffer(text, np.uint8), context + 1)
    tokens, labels = np.zeros((2, batch, context), np.int64)
    learn, random = mulacc.bind(model.learn, tokens, labels), nn.Philox(seed)
    for step in range(steps):
        chosen = pieces[random.bits(size=batch).view(np.uint32) % len(pieces)]
        tokens[:], labels[:] = chosen[:, :-1], chosen[:, 1:]
        decay = 0.55 + 0.45 * math.cos(math.pi * step / steps)
        model.rate_scale[...] = min((step + 1) / WARM_UP_STEPS, decay)
        yield float(learn())


def sample(model: Gpt, start: bytes, length: int, seed: int) -> bytes:
    """Continue a text that fills the context, with bytes that are drawn by Gumbel's trick."""
    context, random, text = model.sizes.context, nn.Philox(seed), bytearray(start)
    for _ in range(length):
        logits = model.forward(np.frombuffer(bytes(text[-context:]), np.uint8)[None])[-1]
        noise = nn.log(nn.multiply(nn.log(random.uniform(size=VOCABULARY)), -1))
        text.append(nn.argmax(nn.subtract(logits, nn.multiply(noise, 0.7))))
    return bytes(text[len(start) :])
