"""The Llama family of networks, on the CPU or a GPU."""

from typing import NamedTuple

import ml_dtypes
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
    """With float32 weights, everything is float32.

    With narrower ones, the CPU has float32 activations and a float16 cache. With `quantize_a`, its
    quantised weights meet the activations as 8-bit codes, as in llama.cpp. A GPU has bfloat16
    activations and cache, for its Tensor Cores.
    """

    def __init__(
        self,
        model: Model,
        length: int,
        precision: str | None = None,
        reproducible: bool = False,
        quantize_a: bool = True,
        device: str = "cpu",
    ) -> None:
        super().__init__(length, reproducible, device)
        quantize_a &= self.on_cpu
        self.product_options = {"reproducible": reproducible, "quantize_a": quantize_a}
        self.settings = s = model.settings()
        # A GGUF file has no default, since its tensors keep their formats.
        usual = model.default_precision if self.on_cpu else model.default_precision and "bf16"
        precision, formats = precision or usual, set()
        self.dtype = np.float32 if self.on_cpu or precision == "f32" else ml_dtypes.bfloat16

        def norm(name: str) -> np.ndarray:
            return self.put(model.take(f"{name}.weight", s.width).floats())

        def linear(prefix: str, k: int, **sizes: int) -> Linear:
            tensors = [model.take(f"{prefix}{part}.weight", n, k) for part, n in sizes.items()]
            formats.update(precision or tensor.format for tensor in tensors)
            biases = [
                model.take(f"{prefix}{part}.bias", n).floats()
                if part in s.biased
                else np.zeros(n, np.float32)
                for part, n in sizes.items()
            ]
            bias = (
                self.put(np.concatenate(biases))
                if any(part in s.biased for part in sizes)
                else None
            )
            return Linear(tensors, bias, precision, self.device, is_table=not prefix)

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
        self.turns = [self.put(np.float32(turn(angles))) for turn in (np.cos, np.sin)]
        shape = s.layers, 2, s.key_heads, length, s.head_width
        is_narrow = self.on_cpu and formats != {"f32"}
        self.cache = self.empty(shape, np.float16 if is_narrow else self.dtype)
        hub.trim()

    def attend(
        self,
        layer: Layer,
        x: np.ndarray,
        cache: np.ndarray,
        places: np.ndarray,
        count: np.ndarray,
        last: int,
    ) -> np.ndarray:
        """Add every token's keys and values to the cache, and attend for the `last` tokens."""
        s, n = self.settings, len(x)
        # All the heads of q, k and v are views of one product, as [1, heads, tokens, width].
        qkv = layer.qkv(x, **self.product_options).reshape(1, n, -1, s.head_width).swapaxes(1, 2)
        qk, kv = qkv[:, : s.heads + s.key_heads], qkv[0, s.heads :]
        nn.rope(qk, *self.turns, places, pairing=s.pairing, out=qk)
        nn.scatter(kv, places, 1, out=cache.reshape(-1, *cache.shape[2:]))
        y = nn.attention(
            qkv[:, : s.heads, -last:],
            cache[:1],
            cache[1:],
            causal=True,
            key_count=count,
            window=layer.window,
            **self.options,
        )
        y = y.swapaxes(1, 2).reshape(last, -1)  # a view, since `y` lies as `qkv` does
        return layer.output(y, **self.product_options)

    def logits(
        self, tokens: np.ndarray, places: np.ndarray, count: np.ndarray, last: int = 1
    ) -> np.ndarray:
        norms, products = {"eps": self.settings.eps, **self.options}, self.product_options
        # Each block's output `y` joins the residual stream `x` in the pass of the next norm.
        x = self.embeddings.rows(tokens, self.dtype)
        y = nn.rms_norm(x, self.layers[0].attention_norm, **norms)
        for layer, cache, after in zip(
            self.layers, self.cache, [*self.layers[1:], None], strict=True
        ):
            # Of the last layer, later tokens need only the keys and values.
            needed = len(tokens) if after else last
            y = self.attend(layer, y, cache, places, count, needed)
            y, x = nn.add_rms_norm(y, x[-needed:], layer.feed_norm, **norms)
            y = layer.down(layer.gate_up.swiglu(y, **products), **products)
            y, x = nn.add_rms_norm(y, x, after.attention_norm if after else self.last_norm, **norms)
        return self.head(y, np.float32, **products)
