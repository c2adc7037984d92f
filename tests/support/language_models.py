"""Tiny random models of the Llama family, which transformers makes and writes."""

import functools

import tokenizers
import torch
import transformers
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


def logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor(tokens)[None]).logits[0].numpy()


def greedy(model, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits(model, tokens)[-1].argmax()))
    return tokens[len(prompt) :]
