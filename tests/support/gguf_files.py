"""Writes the models of language_models.py as GGUF files, with the gguf package."""

import json

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from language_models import CONTEXT, TEMPLATE, VOCABULARY, tokenizer


def paired_order(rows, head_width):
    """The rows of q or k in the order of llama.cpp's Llama, where i precedes i + head_width / 2."""
    return np.arange(rows).reshape(-1, 2, head_width // 2).swapaxes(1, 2).ravel()


def random_blocks(kind, shape, generator):
    """Random bytes that stand for small weights. The gguf package cannot quantise to every type."""
    size, length = gguf.GGML_QUANT_SIZES[kind]
    pool = generator.integers(0, 256, (4000, length), np.uint8)
    with np.errstate(all="ignore"):
        largest = abs(gguf.dequantize(pool, kind)).max(1)
    pool = pool[(largest > 0.02) & (largest < 0.2)]
    return generator.choice(pool, (shape[0], shape[1] // size)).reshape(shape[0], -1)


def gguf_contents(model, types=lambda name: Type.F32):
    """Return keys and tensors. A matrix in blocks is drawn afresh, and replaces the model's."""
    config, generator = model.config, np.random.default_rng(0)
    own, rope = config.model_type, config.rope_parameters
    head_width = model.model.layers[0].self_attn.head_dim
    bpe = json.loads(tokenizer().backend_tokenizer.to_str())["model"]
    tokens = sorted(bpe["vocab"], key=bpe["vocab"].get)
    spare = [f"[PAD{i}]" for i in range(len(tokens), VOCABULARY)]
    keys = {
        "general.architecture": own,
        f"{own}.context_length": CONTEXT,
        f"{own}.embedding_length": config.hidden_size,
        f"{own}.feed_forward_length": config.intermediate_size,
        f"{own}.block_count": config.num_hidden_layers,
        f"{own}.attention.head_count": config.num_attention_heads,
        f"{own}.attention.head_count_kv": config.num_key_value_heads,
        f"{own}.attention.key_length": head_width,
        f"{own}.attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        f"{own}.rope.freq_base": float(rope["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens + spare,
        "tokenizer.ggml.token_type": [3] * 3 + [1] * (len(tokens) - 3) + [5] * len(spare),
        "tokenizer.ggml.merges": [" ".join(pair) for pair in bpe["merges"]],
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.chat_template": TEMPLATE,
    }
    tensors = {}
    if rope["rope_type"] == "linear":
        keys |= {f"{own}.rope.scaling.type": "linear", f"{own}.rope.scaling.factor": rope["factor"]}
    if rope["rope_type"] == "llama3":
        plain = model.model.rotary_emb.compute_default_rope_parameters(config)[0]
        tensors["rope_freqs.weight"] = (plain / model.model.rotary_emb.inv_freq).numpy(), Type.F32
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for theirs, w in model.named_parameters():
        name, w = names.get_name(theirs, (".weight", ".bias")), w.numpy()
        is_permuted = own == "llama" and name.split(".")[-2] in ("attn_q", "attn_k")
        order = paired_order(len(w), head_width) if is_permuted else np.arange(len(w))
        kind = types(name) if w.ndim == 2 else Type.F32
        if kind in (Type.F32, Type.F16, Type.BF16):
            data = gguf.quantize(w[order], kind)
        else:
            data = random_blocks(kind, w.shape, generator)
        w[order] = gguf.dequantize(data, kind)
        tensors[name] = data, kind
    return keys, tensors


def write_gguf(path, keys, tensors, **options):
    """A key or a tensor that is None is left out."""
    writer = gguf.GGUFWriter(path, keys["general.architecture"], **options)
    for key, value in keys.items():
        if value is not None and key != "general.architecture":
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        if tensor is not None:
            writer.add_tensor(name, tensor[0], raw_dtype=tensor[1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)
