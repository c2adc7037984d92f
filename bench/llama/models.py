"""Write a GGUF file for the benchmark: SmolLM2-135M, or random weights in a larger model's shapes.

Random weights are written as blocks, since quantising a billion of them would take longer than
the timing. Their mix of types is that of llama-quantize without an importance matrix, except for
the UNMIXED formats, in which every matrix has the one type so that no other hides its speed.
"""

import argparse
import json
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
from gguf import GGMLQuantizationType as Type

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    vocabulary: int
    tied: bool
    experts: int = 0
    experts_used: int = 0
    rope_base: float = 500000.0


SHAPES = {
    # Llama 3.2 1B.
    "1b": Shape(16, 2048, 8192, 32, 8, 128256, tied=True),
    # An eighth of Llama 3 8B's layers, and so an eighth of its vocabulary.
    "8b": Shape(4, 4096, 14336, 32, 8, 16032, tied=False),
    # Half the layers of Granite 3 1B-A400M.
    "moe": Shape(12, 1024, 512, 16, 8, 49152, tied=True, experts=32, experts_used=8),
}

UNMIXED = {Type.Q2_K, Type.Q3_K, Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.IQ4_NL, Type.MXFP4}

# Where a block has its f16 scales, and their sizes relative to the first. A second scale is that of
# the minima, which this ratio makes about the middle of the codes.
SCALES = {
    Type.Q8_0: {0: 1.0},
    Type.Q4_0: {0: 1.0},
    Type.Q4_1: {0: 1.0, 2: -7.5},
    Type.Q5_0: {0: 1.0},
    Type.Q5_1: {0: 1.0, 2: -15.5},
    Type.IQ4_NL: {0: 1.0},
    Type.IQ4_XS: {0: 1.0},
    Type.Q2_K: {80: 1.0, 82: 1.5},
    Type.Q3_K: {108: 1.0},
    Type.Q4_K: {0: 1.0, 2: 7.5},
    Type.Q5_K: {0: 1.0, 2: 15.5},
    Type.Q6_K: {208: 1.0},
}
FLOATS = {Type.F32: np.float32, Type.F16: np.float16, Type.BF16: ml_dtypes.bfloat16}
DEVIATION = 0.02

# A tensor repeats a pool of this many blocks. It is prime, so that rows do not repeat with it.
POOL_BLOCKS = 262147


def random_pool(kind: Type, rng: np.random.Generator) -> np.ndarray:
    """The bytes of POOL_BLOCKS blocks, whose weights have a mean of 0 and DEVIATION."""
    if kind in FLOATS:
        return rng.normal(0, DEVIATION, (POOL_BLOCKS, 1)).astype(FLOATS[kind]).view(np.uint8)
    blocks = rng.integers(0, 256, (POOL_BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    signs = rng.choice([-1.0, 1.0], (POOL_BLOCKS, 1))

    def set_scales(scale: float) -> None:
        if kind == Type.MXFP4:  # Its scale is a biased exponent.
            blocks[:, 0] = 127 + round(np.log2(scale))
            return
        for at, ratio in SCALES[kind].items():
            blocks[:, at : at + 2] = (signs * scale * ratio).astype(np.float16).view(np.uint8)

    set_scales(1.0)
    set_scales(DEVIATION / gguf.quants.dequantize(blocks[:1024], kind).std())
    return blocks


def type_of(name: str, layer: int, shape: Shape, mix: str) -> Type:
    """The type that llama-quantize gives a matrix, when its rows are whole K blocks."""
    base = Type[mix.upper().removesuffix("_M")]
    if name == "ffn_gate_inp":
        return Type.F32
    if base in {*FLOATS, *UNMIXED, Type.Q8_0}:
        return base
    if name == ("token_embd" if shape.tied else "output"):
        return Type.Q6_K
    eighth = shape.layers // 8
    is_down = name.startswith("ffn_down")
    if mix.endswith("_m") and (is_down or name == "attn_v"):
        is_inner = eighth <= layer < 7 * shape.layers // 8
        return base if is_inner and (layer - eighth) % 3 != 2 else Type.Q6_K
    shares_keys = shape.heads >= 4 * shape.key_heads
    if base == Type.IQ4_XS and (layer < eighth if is_down else name == "attn_v" and shares_keys):
        return Type.Q5_K
    return base


def tensors_of(shape: Shape) -> list[tuple[str, int, tuple[int, ...]]]:
    """Each tensor's name, its layer or -1, and its shape in NumPy's order."""
    width, keys = shape.width, shape.width // shape.heads * shape.key_heads
    stack, suffix = ((shape.experts,), "_exps") if shape.experts else ((), "")
    outer = {"token_embd": (shape.vocabulary, width), "output_norm": (width,)}
    if not shape.tied:
        outer["output"] = (shape.vocabulary, width)
    inner = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        f"ffn_gate{suffix}": (*stack, shape.hidden, width),
        f"ffn_up{suffix}": (*stack, shape.hidden, width),
        f"ffn_down{suffix}": (*stack, width, shape.hidden),
    }
    if shape.experts:
        inner["ffn_gate_inp"] = (shape.experts, width)
    return [(name, -1, size) for name, size in outer.items()] + [
        (name, layer, size) for layer in range(shape.layers) for name, size in inner.items()
    ]


def full_name(name: str, layer: int) -> str:
    return f"{name}.weight" if layer < 0 else f"blk.{layer}.{name}.weight"


def start(path: Path, shape: Shape) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(shape.layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(shape.rope_base)
    writer.add_rope_dimension_count(shape.width // shape.heads)
    writer.add_vocab_size(shape.vocabulary)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.experts_used)
    return writer


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_random(path: Path, shape: Shape, mix: str) -> None:
    rng = np.random.default_rng(0)
    writer = start(path, shape)
    writer.add_tokenizer_model("no_vocab")
    pools = {}
    for name, layer, size in tensors_of(shape):
        if len(size) == 1:
            writer.add_tensor(full_name(name, layer), np.ones(size, np.float32))
            continue
        kind = type_of(name, layer, shape, mix)
        if kind not in pools:
            pools[kind] = random_pool(kind, rng)
        pool = np.roll(pools[kind], rng.integers(POOL_BLOCKS), axis=0)
        data = np.resize(pool, gguf.quant_shape_to_byte_shape(size, kind))
        writer.add_tensor(full_name(name, layer), data, raw_dtype=kind)
    finish(writer)


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def write_smollm2(path: Path) -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        folder = Path(hf_hub_download(SMOLLM2, name)).parent
    shape = Shape(30, 576, 1536, 9, 3, 49152, tied=True, rope_base=100000.0)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers)
    weights = {
        names.get_name(hub_name, [".weight"]): data
        for hub_name, data in load_file(folder / "model.safetensors").items()
    }
    writer = start(path, shape)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    add_tokenizer(writer, folder)
    for name, layer, size in tensors_of(shape):
        data = weights[full_name(name, layer)].astype(np.float32)
        if name in ("attn_q", "attn_k"):
            # The hub's RoPE pairs the halves of a head, and llama.cpp's pairs neighbours.
            half = shape.width // shape.heads // 2
            data = data.reshape(-1, 2, half, shape.width).swapaxes(1, 2).reshape(size)
        writer.add_tensor(full_name(name, layer), data.astype("f4" if len(size) == 1 else "f2"))
    finish(writer)


def make(folder: Path, model: str, mix: str, programs: Path, layers: int | None = None) -> Path:
    """The model's file in `folder`, which is written unless it is there."""
    cut = f"-{layers}-layers" if layers and model in SHAPES else ""
    path = folder / f"{model}{cut}-{mix}.gguf"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    if model in SHAPES:
        write_random(partial, replace(SHAPES[model], layers=layers or SHAPES[model].layers), mix)
    elif mix == "f16":
        write_smollm2(partial)
    else:
        command = [programs / "llama-quantize", make(folder, model, "f16", programs), partial, mix]
        if mix == "mxfp4":  # llama-quantize's own mix gives that type to experts alone.
            command[1:] = ["--pure", *command[1:3], "mxfp4_moe"]
        subprocess.run(command, check=True, capture_output=True)
    return partial.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", choices=["smollm2", *SHAPES])
    parser.add_argument("format", help="llama-quantize's name in lower case, such as q4_k_m")
    parser.add_argument("--programs", type=Path, required=True, help="llama-quantize's folder")
    parser.add_argument("--layers", type=int, help="of a model with random weights")
    args = parser.parse_args()
    print(make(args.folder, args.model, args.format, args.programs, args.layers))


if __name__ == "__main__":
    main()
