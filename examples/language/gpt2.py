"""GPT-2, on the CPU or a GPU."""

import numpy as np

import hub
import mulacc
from mulacc import nn

from .decoder import Decoder
from .hub_model import HubModel
from .weights import BLOCKS, storage


class GPT2(Decoder):
    """Activations are float32. With narrower weights, the cache is float16."""

    def __init__(
        self, name: str, precision: str = "f32", reproducible: bool = False, device: str = "cpu"
    ) -> None:
        model = HubModel(name)
        super().__init__(model.context, reproducible, device)
        config, put = model.config, self.put
        config.choice("activation_function", "gelu_new", "gelu_pytorch_tanh", "gelu_fast")
        config.choice("scale_attn_weights", True)
        config.choice("scale_attn_by_inverse_layer_idx", False)
        config.choice("tie_word_embeddings", True)
        self.heads, layers = config.get("n_head", int), config.get("n_layer", int)
        self.eps = config.get("layer_norm_epsilon", float)

        self.places = put(model.take("wpe.weight", None, None).floats())
        width = self.places.shape[1]
        inner = config.get("n_inner", int, 4 * width)
        if width % self.heads:
            config.refuse("n_head", f"it must divide the width, {width}")

        def pack(w: np.ndarray, is_table: bool = False) -> mulacc.Packed:
            options = storage(precision, len(w), is_table)
            if self.on_cpu or (stored := options.get("dtype")) not in BLOCKS:
                return mulacc.pack(put(w), **options)
            return mulacc.pack_blocks(put(mulacc.encode_blocks(w, stored)), stored, w.shape[::-1])

        self.embeddings = pack(model.take("wte.weight", None, width).floats().T, is_table=True)

        def load(part: str, *shape: int) -> None:
            w = model.take(f"{part}.weight", *shape).floats()
            w = put(w) if w.ndim == 1 else pack(w)
            self.parts[part] = w, put(model.take(f"{part}.bias", shape[-1]).floats())

        self.parts = {}
        for i in range(layers):
            load(f"h.{i}.ln_1", width)
            load(f"h.{i}.attn.c_attn", width, 3 * width)
            load(f"h.{i}.attn.c_proj", width, width)
            load(f"h.{i}.ln_2", width)
            load(f"h.{i}.mlp.c_fc", width, inner)
            load(f"h.{i}.mlp.c_proj", inner, width)
        load("ln_f", width)
        shape = layers, 2, self.heads, self.length, width // self.heads
        self.cache = self.empty(shape, np.float32 if precision == "f32" else np.float16)
        hub.trim()

    def times(self, x: np.ndarray, w: mulacc.Packed, **options: object) -> np.ndarray:
        """A GPU's Tensor Cores need `x` in the type of bf16 weights."""
        x = mulacc.cast(x, "bf16") if w.dtype.name == "bfloat16" and not self.on_cpu else x
        return mulacc.matmul(x, w, out_dtype="f32", **options, **self.options)

    def linear(self, name: str, x: np.ndarray, **options: object) -> np.ndarray:
        """On the CPU, integer weights meet `x` as 8-bit codes."""
        w, bias = self.parts[name]
        return self.times(x, w, bias=bias, quantize_a=self.on_cpu, **options)

    def norm(self, name: str, x: np.ndarray) -> np.ndarray:
        return nn.layer_norm(x, *self.parts[name], self.eps, **self.options)

    def logits(
        self, tokens: np.ndarray, places: np.ndarray, count: np.ndarray, last: int = 1
    ) -> np.ndarray:
        n = len(tokens)
        x = nn.add(self.embeddings.columns(tokens), nn.gather(self.places, places))
        for i, cache in enumerate(self.cache):
            qkv = self.linear(f"h.{i}.attn.c_attn", self.norm(f"h.{i}.ln_1", x))
            qkv = qkv.reshape(n, 3, self.heads, -1).transpose(1, 2, 0, 3)
            nn.scatter(qkv[1:], places, 2, out=cache)
            y = nn.attention(
                qkv[:1], cache[:1], cache[1:], causal=True, key_count=count, **self.options
            )
            y = y.swapaxes(1, 2).reshape(n, -1)  # a view, since `y` lies as `qkv` does
            self.linear(f"h.{i}.attn.c_proj", y, c=x, out=x)
            y = self.linear(f"h.{i}.mlp.c_fc", self.norm(f"h.{i}.ln_2", x), activation="gelu_tanh")
            self.linear(f"h.{i}.mlp.c_proj", y, c=x, out=x)
        return self.times(self.norm("ln_f", x[-last:]), self.embeddings)
