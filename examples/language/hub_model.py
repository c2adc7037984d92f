"""A model as transformers saves it: JSON files and safetensors, on the hub or in a folder."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import hub

from .model import Keys, Model, Settings, rope_frequencies
from .text import Text
from .weights import Tensor

# These are transformers' words for those in GGUF's names.
WORDS = {
    "token_embd": "model.embed_tokens",
    "blk": "model.layers",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "output_norm": "model.norm",
    "output": "lm_head",
}
FORMATS = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}


class HubModel(Model):
    default_precision = "f32"

    def __init__(self, name: str) -> None:
        self.name = name
        self.config = config = Keys("config.json", hub.read_config(name))
        self.architecture = config.choice("model_type", "gpt2", "llama", "mistral", "qwen2")
        if "quantization_config" in config.values:
            config.refuse("quantization_config", "this example takes quantised weights from GGUF")
        is_gpt2 = self.architecture == "gpt2"
        self.weights = hub.Weights(name, "transformer." if is_gpt2 else "")
        # Old checkpoints hold RoPE's frequencies, which transformers also computes afresh.
        self.unused = {x for x in self.weights.names if not x.endswith(".inv_freq")}
        if is_gpt2:
            self.context = self.take("wpe.weight", None, None).shape[0]
        else:
            self.context = config.get("max_position_embeddings", int)

    def read(self, name: str) -> Tensor:
        name = ".".join(WORDS.get(word, word) for word in name.split("."))
        data = self.weights.stored(name)
        return Tensor(name, FORMATS[data.dtype.name], data.shape, data)

    def settings(self) -> Settings:
        config = self.config
        config.choice("hidden_act", "silu", "swish")
        config.choice("is_causal", True)
        width, layers = config.get("hidden_size", int), config.get("num_hidden_layers", int)
        heads = config.heads(width, "num_attention_heads", "num_key_value_heads", "head_dim")
        biased = ["attn_q", "attn_k", "attn_v"] if self.architecture == "qwen2" else []
        if self.architecture == "llama" and config.get("attention_bias", bool, False):
            biased += ["attn_q", "attn_k", "attn_v", "attn_output"]
        if self.architecture == "llama" and config.get("mlp_bias", bool, False):
            biased += ["ffn_gate", "ffn_up", "ffn_down"]
        windowed = range(layers) if self.architecture == "mistral" else ()
        if self.architecture == "qwen2" and config.get("use_sliding_window", bool, False):
            if kinds := config.get("layer_types", list, None):
                windowed = [i for i, kind in enumerate(kinds) if kind == "sliding_attention"]
            elif config.values.get("max_window_layers") == 0:
                windowed = range(layers)
            else:
                windowed = range(config.get("max_window_layers", int), layers)
        tied = config.get("tie_word_embeddings", bool, False)
        return Settings(
            config.get("vocab_size", int),
            width,
            config.get("intermediate_size", int),
            layers,
            *heads,
            eps=config.get("rms_norm_eps", float, 1e-6),
            frequencies=self.frequencies(heads[2]),
            pairing="halves",
            tied=tied and "lm_head.weight" not in self.weights,
            biased=biased,
            window=config.get("sliding_window", int, None) if windowed else None,
            windowed=windowed,
        )

    def frequencies(self, head_width: int) -> np.ndarray:
        """transformers 5 has RoPE's settings in one object, and 4 only those of its scaling."""
        config = self.config
        key = "rope_scaling" if "rope_scaling" in config.values else "rope_parameters"
        rope = Keys(f"config.json's {key}", config.get(key, dict, {}))
        config.choice("partial_rotary_factor", 1)
        rope.choice("partial_rotary_factor", 1)
        base = rope.get("rope_theta", float, config.get("rope_theta", float, 10000))
        frequencies = rope_frequencies(base, head_width)
        kinds = "default", "linear", "llama3"
        kind = rope.choice("rope_type" if "rope_type" in rope.values else "type", *kinds)
        if kind == "default":
            return frequencies
        slowed = frequencies / np.float32(rope.get("factor", float))
        if kind == "linear":
            return slowed
        # Llama 3 slows the pairs that made few turns within the context of its first training,
        # keeps those that made many, and blends the two in between.
        turns = frequencies * rope.get("original_max_position_embeddings", int) / (2 * np.pi)
        few, many = rope.get("low_freq_factor", float), rope.get("high_freq_factor", float)
        kept = np.interp(turns, [few, many], [0, 1])
        return np.float32(kept * frequencies + (1 - kept) * slowed)

    def optional(self, file: str) -> Keys:
        return Keys(file, hub.read_config(self.name, file) if hub.has_file(self.name, file) else {})

    def text(self) -> Text:
        source = Path(hub.model_file(self.name, "tokenizer.json")).read_bytes()
        try:
            tokenizer = Tokenizer.from_buffer(source)
        except Exception as error:  # tokenizers has no type of its own for errors.
            raise ValueError(f"tokenizer.json is damaged: {error}") from error
        tokenizer.no_truncation()
        tokenizer.no_padding()

        about, special = self.optional("tokenizer_config.json"), {}
        for key in ("bos_token", "eos_token"):
            token = about.values.get(key)
            token = token.get("content") if isinstance(token, dict) else token
            special[key] = tokenizer.token_to_id(token) if isinstance(token, str) else None
        stops = [special["eos_token"]]
        for config in (self.config, self.optional("generation_config.json")):
            ids = config.values.get("eos_token_id", [])
            ids = ids if isinstance(ids, list) else [ids]
            if any(type(x) is not int or x < 0 for x in ids):
                config.refuse("eos_token_id", "it must be a token's number, or a list of them")
            stops += ids

        if hub.has_file(self.name, "chat_template.jinja"):
            template = Path(hub.model_file(self.name, "chat_template.jinja")).read_text("utf-8")
        elif isinstance(named := about.values.get("chat_template"), list):
            named = [x for x in named if isinstance(x, dict) and x.get("name") == "default"]
            template = named[0].get("template") if named else None
        else:
            template = about.get("chat_template", str, None)
        stops = [x for x in stops if x is not None]
        return Text(tokenizer, special["bos_token"], stops, template)
