"""Tiny random models of the Llama family, which transformers and the gguf package write."""

import functools
import json

import gguf
import numpy as np
import tokenizers
import torch
import transformers
from gguf import GGMLQuantizationType as Type
from tokenizers import pre_tokenizers

VOCABULARY, CONTEXT = 320, 600
CORPUS = "the cat sat on the mat, and then 12345 cats sat there too. naïve café, 猫 🐈\n"
TEMPLATE = """{{ bos_token }}{% set seen = namespace(turns=0) %}
{% for message in messages %}
    {% set seen.turns = seen.turns + 1 %}
<|im_start|>{{ message.role }} {{ seen.turns }}
{{ message['content'] | trim }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt and tools is none %}<|im_start|>assistant
{% endif %}"""
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
KINDS = {
    "smollm": ("llama", {"tie_word_embeddings": True, "rms_norm_eps": 1e-2}),
    "llama3": ("llama", {"rope_parameters": LLAMA_3, "head_dim": 32}),
    "biased": (
        "llama",
        {
            "attention_bias": True,
            "mlp_bias": True,
            "num_key_value_heads": 4,
            "rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0},
        },
    ),
    "qwen2": ("qwen2", {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}),
    "windowed": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    ),
    "mistral": ("mistral", {"sliding_window": 9}),
}


@functools.cache
def tokenizer():
    """SmolLM2's kind, with a few merges."""
    made = tokenizers.Tokenizer(tokenizers.models.BPE())
    made.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    made.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=275,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    made.train_from_iterator([CORPUS], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=made,
        bos_token="<|endoftext|>",
        eos_token="<|im_end|>",
        chat_template=TEMPLATE,
    )


def network(kind, **changes):
    """Its weights are exact in bf16, and large enough for every part to show in the logits."""
    architecture, options = KINDS[kind]
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": CONTEXT,
        "bos_token_id": 0,
        "eos_token_id": 2,
    }
    config = transformers.AutoConfig.for_model(architecture, **sizes | options | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    generator = torch.Generator().manual_seed(0)
    for name, w in model.requires_grad_(False).named_parameters():
        x = torch.randn(w.shape, generator=generator)
        x = x / w.shape[1] ** 0.5 if w.ndim == 2 else x / 4 + name.endswith("norm.weight")
        w.copy_(x.bfloat16())
    return model.eval()


def save(model, folder, dtype=torch.float32, **options):
    state = {name: w.to(dtype) for name, w in model.named_parameters()}
    model.save_pretrained(folder, state_dict=state, **options)
    tokenizer().save_pretrained(folder)
    return str(folder)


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
