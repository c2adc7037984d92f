"""Continues a text with GPT-2, taking the likeliest token each time."""

import argparse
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

    def __init__(self, model: str, precision: str = "f32", reproducible: bool = False) -> None:
        config, weights = hub.read_config(model), hub.Weights(model, "transformer.")
        # A few huge features meet the embeddings in the output layer, and 4 bits there ruin it.
        table = STORAGE["int8" if precision == "int4" else precision]
        self.embeddings = mulacc.pack(weights["wte.weight"].T, **table)
        self.places = weights["wpe.weight"]
        self.heads, self.eps = config["n_head"], config["layer_norm_epsilon"]
        self.end = config["eos_token_id"]
        self.options = {"reproducible": reproducible}
        self.parts = {}
        for name in weights.names:
            layer = name.removesuffix(".weight")
            if layer != name and f"{layer}.bias" in weights:
                w = weights[name]
                w = w if w.ndim == 1 else mulacc.pack(w, **STORAGE[precision])
                self.parts[layer] = w, weights[f"{layer}.bias"]
        limit, width = self.places.shape
        shape = config["n_layer"], 2, self.heads, limit, width // self.heads
        self.cache = np.empty(shape, np.float32 if precision == "f32" else np.float16)
        hub.trim()

    def linear(self, name: str, x: np.ndarray, **options: object) -> np.ndarray:
        """Integer weights meet `x` as 8-bit codes."""
        w, bias = self.parts[name]
        return mulacc.matmul(x, w, bias=bias, quantize_a=True, **options, **self.options)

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
            y = np.empty_like(x)
            by_head = y.reshape(1, n, self.heads, -1).swapaxes(1, 2)
            nn.attention(
                qkv[:1],
                cache[:1],
                cache[1:],
                causal=True,
                key_count=count,
                out=by_head,
                **self.options,
            )
            self.linear(f"h.{i}.attn.c_proj", y, c=x, out=x)
            y = self.linear(f"h.{i}.mlp.c_fc", self.norm(f"h.{i}.ln_2", x), activation="gelu_tanh")
            self.linear(f"h.{i}.mlp.c_proj", y, c=x, out=x)
        return mulacc.matmul(self.norm("ln_f", x[-last:]), self.embeddings, **self.options)

    def generate(self, prompt: list[int]) -> Iterator[int]:
        """Yield tokens until the cache is full."""
        place, count = np.array([len(prompt) - 1]), np.array(len(prompt))
        token = nn.argmax(self.logits(np.array(prompt), np.arange(count), count), 1)
        step = mulacc.bind(lambda: nn.argmax(self.logits(token, place, count), 1, out=token))
        yield int(token[0])
        for place[0] in range(len(prompt), len(self.places)):
            count[...] = place[0] + 1
            yield int(step()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--precision", choices=STORAGE, default="f32", help="of the weights")
    parser.add_argument("--tokens", type=int, default=40, help="the most to add")
    parser.add_argument("--reproducible", action="store_true", help="the same bits on every CPU")
    arguments = parser.parse_args()

    network = GPT2(arguments.model, arguments.precision, arguments.reproducible)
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
