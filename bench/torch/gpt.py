"""The GPT of examples/train_gpt.py as PyTorch's users write it, for benchmarks and tests."""

import sys
from pathlib import Path

import torch
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
import train_gpt


class TorchGpt:
    """It starts from a copy of our model's weights, and in bfloat16 it runs under autocast."""

    def __init__(self, ours: train_gpt.Gpt) -> None:
        self.sizes, self.is_narrow = ours.sizes, ours.precision == "bf16"
        self.weights: dict[str, torch.Tensor] = {}
        for name, w in ours.weights.items():
            if name.startswith(("before", "last")):
                self.weights[name], self.weights[name + "_bias"] = map(torch.tensor, w)
            else:  # A dense layer has a row for each output.
                self.weights[name] = torch.tensor(w if name in ("tokens", "places") else w.T.copy())
        parameters = [w.requires_grad_() for w in self.weights.values()]
        self.optimiser = torch.optim.AdamW(
            parameters,
            train_gpt.RATE,
            train_gpt.BETAS,
            weight_decay=train_gpt.WEIGHT_DECAY,
            fused=True,
        )

    def norm(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(
            x, x.shape[-1:], self.weights[name], self.weights[name + "_bias"]
        )

    def loss(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        w, linear = self.weights, functional.linear
        with torch.autocast("cpu", torch.bfloat16, self.is_narrow):
            stream = functional.embedding(tokens, w["tokens"]) + w["places"]
            for i in range(self.sizes.layers):
                qkv = linear(self.norm(f"before_attention{i}", stream), w[f"qkv{i}"])
                q, k, v = (
                    x.unflatten(2, (self.sizes.heads, -1)).transpose(1, 2) for x in qkv.chunk(3, 2)
                )
                y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
                stream = stream + linear(y.transpose(1, 2).flatten(2), w[f"mix{i}"])
                hidden = linear(self.norm(f"before_up{i}", stream), w[f"up{i}"])
                stream = stream + linear(functional.gelu(hidden), w[f"down{i}"])
            logits = linear(self.norm("last", stream), w["tokens"])
            return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    def learn(self, tokens: torch.Tensor, labels: torch.Tensor) -> float:
        self.optimiser.zero_grad()
        loss = self.loss(tokens, labels)
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(self.weights.values(), 1, foreach=True)
        self.optimiser.step()
        return loss.item()
