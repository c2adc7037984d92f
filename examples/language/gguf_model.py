"""A model as llama.cpp takes it: one GGUF file."""

from pathlib import Path

import ml_dtypes
import numpy as np

import hub

from .gguf_reader import Reader
from .gguf_text import read_text
from .model import Keys, Model, Settings, rope_frequencies
from .text import Text
from .weights import BLOCKS, Tensor

# These keys of an architecture change nothing that the others leave open.
HARMLESS = (
    "vocab_size",
    "attention.layer_norm_epsilon",
    "rope.scaling.finetuned",
    "rope.scaling.original_context_length",
)


def locate(name: str) -> Path:
    """OWNER/REPOSITORY/FILE is on the hub, unless OWNER is a folder here."""
    path, parts = Path(name).expanduser(), name.split("/", 2)
    if len(parts) < 3 or Path(parts[0]).expanduser().is_dir():
        return path
    return Path(hub.model_file(f"{parts[0]}/{parts[1]}", parts[2]))


class GGUFModel(Model):
    def __init__(self, name: str) -> None:
        path = locate(name)
        reader = Reader(path)
        self.keys, self.tensors = Keys(path.name, reader.values), reader.named
        self.unused = set(self.tensors)
        if self.keys.values.get("split.count", 0) not in (0, 1):
            self.keys.refuse("split.count", "join the parts with llama-gguf-split --merge")
        self.keys.get("general.architecture", str)
        self.architecture = self.keys.choice("general.architecture", "llama", "qwen2")
        self.context = self.keys.get(f"{self.architecture}.context_length", int)

    def read(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise ValueError(f"the model has no tensor {name}")
        tensor = self.tensors[name]
        kind, shape = tensor.tensor_type.name, tuple(tensor.shape[::-1].tolist())
        if kind.lower() not in ("f32", "f16", "bf16", *BLOCKS):
            raise ValueError(f"the tensor {name} has the type {kind}, which is not supported")
        data = tensor.data.view(ml_dtypes.bfloat16) if kind == "BF16" else tensor.data
        return Tensor(name, kind.lower(), shape, data)

    def text(self) -> Text:
        return read_text(self.keys)

    def settings(self) -> Settings:
        keys, own = self.keys, f"{self.architecture}."
        width = keys.get(own + "embedding_length", int)
        names = "head_count", "head_count_kv", "key_length"
        heads = keys.heads(width, *(f"{own}attention.{name}" for name in names))
        keys.choice(own + "attention.value_length", heads[2])
        keys.choice(own + "rope.dimension_count", heads[2])
        keys.choice(own + "attention.causal", True)
        keys.choice(own + "expert_count", 0)
        keys.choice(own + "expert_used_count", 0)
        biased = {name.split(".")[-2] for name in self.tensors if name.endswith(".bias")}
        settings = Settings(
            len(keys.get("tokenizer.ggml.tokens", list)),
            width,
            keys.get(own + "feed_forward_length", int),
            keys.get(own + "block_count", int),
            *heads,
            eps=keys.get(own + "attention.layer_norm_rms_epsilon", float),
            frequencies=self.frequencies(heads[2]),
            # llama.cpp's converter permutes the rows of Llama's q and k, but not Qwen2's, to put
            # each of RoPE's pairs together. Their product is the same in either order.
            pairing="adjacent" if self.architecture == "llama" else "halves",
            tied="output.weight" not in self.tensors,
            biased=biased | ({"attn_q", "attn_k", "attn_v"} if own == "qwen2." else set()),
        )
        # Keys under "prism." say that the weights are stored rotated.
        for key in sorted(keys.unread):
            if key.startswith((own, "prism.")) and key.removeprefix(own) not in HARMLESS:
                keys.refuse(key, "this example does not support that key")
        return settings

    def frequencies(self, head_width: int) -> np.ndarray:
        keys, rope = self.keys, f"{self.architecture}.rope."
        frequencies = rope_frequencies(keys.get(rope + "freq_base", float, 10000), head_width)
        factor = keys.get(rope + "scaling.factor", float, keys.get(rope + "scale_linear", float, 1))
        if keys.choice(rope + "scaling.type", "linear", "none") == "linear":
            frequencies /= np.float32(factor)
        if "rope_freqs.weight" in self.tensors:  # Llama 3's scaling is a divisor for each pair.
            divisors = self.take("rope_freqs.weight", head_width // 2).floats()
            if divisors.min() <= 0:
                raise ValueError("the tensor rope_freqs.weight must be positive")
            frequencies /= divisors
        return frequencies
