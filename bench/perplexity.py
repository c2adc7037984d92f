"""Measure what quantising the layers' matrices costs a Llama-family model from the hub.

The forward pass is PyTorch's, in f32, on the values that `pack` holds. The embeddings stay as they
are. A scheme is a `dtype` of `pack`, perhaps with ":GROUP_SIZE". After "covering:" it takes the
scales of `quantize`, and after "ggml:" the blocks of ggml's quantiser. Rows that are no whole
number of blocks are padded with zeros.

Much of the damage is the luck of a few weights. So the text is cut into pieces, and for each the
rows are rotated to fall into other groups, and quantised anew. The KL divergence from the
unquantised model is steadier than the perplexity.
"""

import argparse
import ctypes
import json
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

import mulacc
from quantise import by_ggml

PIECES = 4


def quantised(w: np.ndarray, scheme: str, ggml: ctypes.CDLL) -> np.ndarray:
    """Return the values that an [n, k] matrix has in the scheme."""
    way, _, rest = scheme.partition(":")
    way, rest = (way, rest) if way in ("covering", "ggml") else (None, scheme)
    name, _, group = rest.partition(":")
    group_size, k = int(group) if group else None, w.shape[1]
    if way == "covering":
        axis = 1 if group else 0
        return mulacc.dequantize(mulacc.quantize(w, name, axis=axis, group_size=group_size))
    padded = np.pad(w, ((0, 0), (0, 0 if "int" in name else -k % 256)))
    if way == "ggml":
        packed = mulacc.pack_blocks(by_ggml(ggml, padded, name), name, padded.shape)
    else:
        packed = mulacc.pack(padded.T, name, group_size=group_size)
    return packed.columns()[:, :k]


def log_probabilities(config: dict, weights: dict[str, Tensor], tokens: Tensor) -> Tensor:
    heads, width = config["num_attention_heads"], config["hidden_size"]
    size = width // heads
    rates = config["rope_theta"] ** -(torch.arange(0, size, 2) / size)
    angles = torch.outer(torch.arange(len(tokens)), rates).repeat(1, 2)

    def norm(x: Tensor, name: str) -> Tensor:
        return functional.rms_norm(x, [width], weights[f"{name}.weight"], config["rms_norm_eps"])

    def linear(x: Tensor, name: str) -> Tensor:
        return functional.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def rotate(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

    embeddings = weights["model.embed_tokens.weight"]
    x = embeddings[tokens][None]
    for layer in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
        y = norm(x, f"{layer}.input_layernorm")
        q, k, v = (
            linear(y, f"{layer}.self_attn.{part}_proj").unflatten(-1, (-1, size)).transpose(1, 2)
            for part in "qkv"
        )
        y = functional.scaled_dot_product_attention(
            rotate(q), rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + linear(y.transpose(1, 2).flatten(2), f"{layer}.self_attn.o_proj")
        y = norm(x, f"{layer}.post_attention_layernorm")
        y = functional.silu(linear(y, f"{layer}.mlp.gate_proj")) * linear(y, f"{layer}.mlp.up_proj")
        x = x + linear(y, f"{layer}.mlp.down_proj")
    head = weights.get("lm_head.weight", embeddings)
    return (norm(x[0], "model.norm") @ head.T).log_softmax(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schemes", nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="by default, a page of Python's reference")
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--ggml", type=ctypes.CDLL, help="the path of libggml-base.so")
    arguments = parser.parse_args()
    config, tensors, vocabulary = (
        hf_hub_download(arguments.model, name)
        for name in ("config.json", "model.safetensors", "tokenizer.json")
    )
    config = json.loads(Path(config).read_text())
    weights = {name: w.float() for name, w in load_file(tensors).items()}
    text = arguments.text.read_text() if arguments.text else " ".join(topics["execmodel"].split())
    tokens = torch.tensor(Tokenizer.from_file(vocabulary).encode(text).ids[: arguments.tokens + 1])

    length = (len(tokens) - 1) // PIECES
    pieces = [tokens[i * length : (i + 1) * length + 1] for i in range(PIECES)]

    exact = [log_probabilities(config, weights, piece[:-1]) for piece in pieces]
    targets = tokens[1 : PIECES * length + 1]
    base = functional.nll_loss(torch.cat(exact), targets).exp()
    print(f"{'f32':20} perplexity {base:.2f} on {len(targets)} tokens", flush=True)
    for scheme in arguments.schemes:
        got = []
        for i, piece in enumerate(pieces):
            shift, changed = i * 128 // PIECES + i * 32 // PIECES, dict(weights)
            for name in (name for name in weights if name.endswith("_proj.weight")):
                values = quantised(weights[name].roll(shift, 1).numpy(), scheme, arguments.ggml)
                changed[name] = torch.from_numpy(values).roll(-shift, 1)
            got.append(log_probabilities(config, changed, piece[:-1]))
        own = functional.nll_loss(torch.cat(got), targets).exp()
        kl = [
            functional.kl_div(*pair, reduction="batchmean", log_target=True).item()
            for pair in zip(got, exact, strict=True)
        ]
        print(
            f"{scheme:20} perplexity {own:.2f} ({own / base - 1:+.1%}), KL {np.mean(kl):.3f}",
            np.round(kl, 3),
            flush=True,
        )


if __name__ == "__main__":
    main()
