"""The examples' models in PyTorch and ONNX Runtime, and their inputs."""

import io
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import skimage
import timm
import torch
import torch.nn.functional as functional
import transformers
from torch.nn.utils import fuse_conv_bn_eval

PHOTOS = sorted(p for p in Path(skimage.data_dir).iterdir() if p.suffix in (".png", ".jpg"))


def resnet(name: str) -> torch.nn.Module:
    return timm.create_model(f"hf_hub:{name}", pretrained=True).eval()


def folded(model: torch.nn.Module) -> torch.nn.Module:
    """Folds each batch norm into the convolution before it, and makes the weights channels-last."""
    for parent in list(model.modules()):
        children = list(parent.named_children())
        for (name, first), (next_name, second) in itertools.pairwise(children):
            if type(second) is torch.nn.BatchNorm2d:
                setattr(parent, name, fuse_conv_bn_eval(first, second))
                setattr(parent, next_name, torch.nn.Identity())
    return model.to(memory_format=torch.channels_last)


def in_onnx_runtime(
    model: torch.nn.Module, x: np.ndarray, threads: int
) -> Callable[[], np.ndarray]:
    file, options, x = io.BytesIO(), onnxruntime.SessionOptions(), np.ascontiguousarray(x)
    torch.onnx.export(model, (torch.from_numpy(x),), file, input_names=["x"], dynamo=False)
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda: session.run(None, {"x": x})[0]


def gpt2(name: str) -> torch.nn.Module:
    return transformers.GPT2LMHeadModel.from_pretrained(name).eval()


class LeanGPT2:
    """The bare operators and a cache made beforehand, which is faster than transformers."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.model, config = model.transformer, model.config
        self.heads = config.n_head
        self.cache = torch.zeros(
            config.n_layer, 2, self.heads, config.n_positions, config.n_embd // self.heads
        )

    def logits(self, tokens: list[int], first: int) -> torch.Tensor:
        model, n, end = self.model, len(tokens), first + len(tokens)
        x = model.wte.weight[tokens] + model.wpe.weight[first:end]
        for layer, cache in zip(model.h, self.cache, strict=True):
            qkv = layer.attn.c_attn(layer.ln_1(x)).view(n, 3, self.heads, -1).permute(1, 2, 0, 3)
            cache[:, :, first:end] = qkv[1:]
            y = functional.scaled_dot_product_attention(
                qkv[:1], cache[:1, :, :end], cache[1:, :, :end], is_causal=n > 1
            )
            x += layer.attn.c_proj(y[0].transpose(0, 1).reshape(n, -1))
            x += layer.mlp.c_proj(
                functional.gelu(layer.mlp.c_fc(layer.ln_2(x)), approximate="tanh")
            )
        return functional.linear(model.ln_f(x[-1:]), model.wte.weight)


def whisper_encoder(name: str) -> torch.nn.Module:
    return transformers.WhisperModel.from_pretrained(name).encoder.eval()
