"""The Llama family of networks, on the CPU."""

from typing import NamedTuple

import numpy as np

import hub
from mulacc import nn

from .decoder import Decoder
from .model import Model
from .weights import Linear


class Layer(NamedTuple):
    attention_norm: np.ndarray
    qkv: Linear
    output: Linear
    feed_norm: np.ndarray
    gate_up: Linear
    down: Linear
    window: int | None


class Llama(Decoder):
    """Activations are float32. With narrower weights, the cache is float16.

    With `quantize_a`, quantised weights meet the activations as 8-bit codes, as in llama.cpp.
    """

    def __init__(
        self,
        model: Model,
        length: int,
        precision: str | None = None,
        reproducible: bool = False,
        quantize_a: bool = True,
    ) -> None:
        super().__init__(length, reproducible)
        self.product_options = {"reproducible": reproducible, "quantize_a": quantize_a}
        self.settings = s = model.settings()
        precision, formats = precision or model.default_precision, set()

        def norm(name: str) -> np.ndarray:
            return model.take(f"{name}.weight", s.width).floats()

        def linear(prefix: str, k: int, **sizes: int) -> Linear:
            tensors = [model.take(f"{prefix}{part}.weight", n, k) for part, n in sizes.items()]
            formats.update(precision or tensor.format for tensor in tensors)
            biases = [
                model.take(f"{prefix}{part}.bias", n).floats()
                if part in s.biased
                else np.zeros(n, np.float32)
                for part, n in sizes.items()
            ]
            bias = np.concatenate(biases) if any(part in s.biased for part in sizes) else None
            return Linear(tensors, bias, precision, is_table=not prefix)

        q, kv = s.heads * s.head_width, s.key_heads * s.head_width
        self.embeddings = linear("", s.width, token_embd=s.vocabulary)
        self.layers = [
            Layer(
                norm(f"blk.{i}.attn_norm"),
                linear(f"blk.{i}.", s.width, attn_q=q, attn_k=kv, attn_v=kv),
                linear(f"blk.{i}.", q, attn_output=s.width),
                norm(f"blk.{i}.ffn_norm"),
                linear(f"blk.{i}.", s.width, ffn_gate=s.inner, ffn_up=s.inner),
                linear(f"blk.{i}.", s.inner, ffn_down=s.width),
                s.window if i in s.windowed else None,
            )
            for i in range(s.layers)
        ]
        self.last_norm = norm("output_norm")
        self.head = self.embeddings if s.tied else linear("", s.width, output=s.vocabulary)
        if model.unused:  # Leaving one out would change the result in silence.
            raise ValueError(f"the tensor {min(model.unused)} has no place in this network")

        angles = np.outer(np.arange(length, dtype=np.float32), s.frequencies).astype(float)
        self.turns = np.float32(np.cos(angles)), np.float32(np.sin(angles))
        shape = s.layers, 2, s.key_heads, length, s.head_width
        self.cache = np.empty(shape, np.float32 if formats == {"f32"} else np.float16)
        hub.trim()

    def attend(
        self, layer: Layer, x: np.ndarray, cache: np.ndarray, places: np.ndarray, count: np.ndarray
    ) -> np.ndarray:
        s, n = self.settings, len(x)
        # All the heads of q, k and v are views of one product, as [1, heads, tokens, width].
        qkv = layer.qkv(x, **self.product_options).reshape(1, n, -1, s.head_width).swapaxes(1, 2)
        q, qk, kv = qkv[:, : s.heads], qkv[:, : s.heads + s.key_heads], qkv[0, s.heads :]
        nn.rope(qk, *self.turns, places, pairing=s.pairing, out=qk)
        nn.scatter(kv.reshape(2, s.key_heads, n, -1), places, 2, out=cache)
        y = nn.attention(
            q,
            cache[:1],
            cache[1:],
            causal=True,
            key_count=count,
            window=layer.window,
            **self.options,
        )
        y = y.swapaxes(1, 2).reshape(n, -1)  # a view, since `y` lies as `q` does
        return layer.output(y, **self.product_options)

    def logits(
        self, tokens: np.ndarray, places: np.ndarray, count: np.ndarray, last: int = 1
    ) -> np.ndarray:
        norms, products = {"eps": self.settings.eps, **self.options}, self.product_options
        # Each block's output `y` joins the residual stream `x` in the pass of the next norm.
        x, y = 0, self.embeddings.rows(tokens)
        for layer, cache in zip(self.layers, self.cache, strict=True):
            y, x = nn.add_rms_norm(y, x, layer.attention_norm, **norms)
            y = self.attend(layer, y, cache, places, count)
            y, x = nn.add_rms_norm(y, x, layer.feed_norm, **norms)
            y = layer.down(layer.gate_up.swiglu(y, **products), **products)
        y, _ = nn.add_rms_norm(y[-last:], x[-last:], self.last_norm, **norms)
        return self.head(y, **products)
