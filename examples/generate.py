"""Continues a text with GPT-2, taking the likeliest token each time."""

import argparse
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import hub
import mulacc
from mulacc import nn

STORAGE = {
    "f32": {},
    "bf16": {"dtype": "bf16"},
    "int8": {"dtype": "int8", "group_size": 128},
    "int4": {"dtype": "uint4", "group_size": 32},
}


class GPT2:
    """Activations are float32. With narrower weights, the cache is float16."""

    def __init__(
        self, model: str, precision: str = "f32", reproducible: bool = False, device: str = "cpu"
    ) -> None:
        config, weights = hub.read_config(model), hub.Weights(model, "transformer.")
        self.put = put = functools.partial(mulacc.to_device, device=device)
        self.on_cpu = mulacc.Context(device=device).device == "cpu"
        # A few huge features meet the embeddings in the output layer, and 4 bits there ruin it.
        table = STORAGE["int8" if precision == "int4" else precision]
        self.embeddings = mulacc.pack(put(weights["wte.weight"].T), **table)
        self.places = put(weights["wpe.weight"])
        self.heads, self.eps = config["n_head"], config["layer_norm_epsilon"]
        self.end = config["eos_token_id"]
        self.options = {"reproducible": reproducible}
        self.parts = {}
        for name in weights.names:
            layer = name.removesuffix(".weight")
            if layer != name and f"{layer}.bias" in weights:
                w = put(weights[name])
                w = w if w.ndim == 1 else mulacc.pack(w, **STORAGE[precision])
                self.parts[layer] = w, put(weights[f"{layer}.bias"])
        limit, width = self.places.shape
        shape = config["n_layer"], 2, self.heads, limit, width // self.heads
        self.cache = put(np.empty(shape, np.float32 if precision == "f32" else np.float16))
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
        """Put tokens at these places of the cache, which then holds `count`; score the `last`."""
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

    def generate(self, prompt: list[int]) -> Iterator[int]:
        """Yield tokens until the cache is full."""
        n = len(prompt)
        tokens, places, count = (self.put(np.array(x)) for x in (prompt, range(n), n))
        token, place = nn.argmax(self.logits(tokens, places, count), 1), places[:1]
        step = mulacc.capture(lambda: nn.argmax(self.logits(token, place, count), 1, out=token))
        for filled in range(n, len(self.places) + 1):
            if filled > n:
                place[...], count[...] = filled - 1, filled
                step()
            yield int(mulacc.to_device(token, "cpu")[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--precision", choices=STORAGE, default="f32", help="of the weights")
    parser.add_argument("--tokens", type=int, default=40, help="the most to add")
    parser.add_argument("--reproducible", action="store_true", help="the same bits on every CPU")
    parser.add_argument("--device", default="cpu", help="or cuda")
    arguments = parser.parse_args()

    network = GPT2(arguments.model, arguments.precision, arguments.reproducible, arguments.device)
    tokenizer = Tokenizer.from_str(
        Path(hub.model_file(arguments.model, "tokenizer.json")).read_text("utf-8")
    )
    prompt = tokenizer.encode(arguments.prompt.encode(errors="replace").decode()).ids or [
        network.end
    ]
    if not 0 <= arguments.tokens <= len(network.places) - len(prompt):
        raise ValueError(
            f"the prompt has {len(prompt)} tokens and --tokens is {arguments.tokens}, "
            f"but the model takes {len(network.places)} in all"
        )
    print(tokenizer.decode(prompt), end="")
    stream = DecodeStream()  # A character may be split between tokens.
    for token in itertools.islice(network.generate(prompt), arguments.tokens):
        if token == network.end:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    hub.run(main)
