"""generate.py on the Llama family, against transformers. Only the slow test downloads a model."""

import functools
import itertools
import json
import shutil
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from gguf import GGMLQuantizationType as Type
from huggingface_hub.errors import EntryNotFoundError
from safetensors.numpy import load_file, save_file

import language_models as tiny
import mulacc
from gguf_files import gguf_contents, write_gguf
from language_models import greedy
from support import ROOT

sys.path.insert(0, str(ROOT / "examples"))
import generate
import hub
from language.gguf_model import GGUFModel
from language.gguf_text import read_text
from language.hub_model import HubModel
from language.llama import Llama
from language.model import Keys
from language.text import render

TOKENS = np.random.default_rng(0).integers(0, tiny.VOCABULARY, 100)


def error(network, model, tokens=TOKENS):
    """In the logits of every token, relative to the largest."""
    n, expected = len(tokens), tiny.logits(model, tokens)
    found = network.logits(np.array(tokens), np.arange(n), np.array(n), n)
    return abs(found - expected).max() / abs(expected).max()


def chat_tokens(tokenizer, **turns):
    messages = [{"role": role, "content": content} for role, content in turns.items()]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the script in this process, and returns what it prints."""

    def run(model, *arguments):
        monkeypatch.setattr(sys, "argv", ["generate.py", "--model", str(model), *arguments])
        capsys.readouterr()
        hub.run(generate.main)
        return capsys.readouterr().out

    return run


@pytest.fixture
def refusal(command):
    def run(model, *arguments):
        with pytest.raises(SystemExit) as raised:
            command(model, "the cat", *arguments)
        assert "\n" not in raised.value.code
        return raised.value.code

    return run


@pytest.fixture(scope="module")
def llama():
    return tiny.network("llama3")


@pytest.fixture(scope="module")
def saved(llama, tmp_path_factory):
    return tiny.save(llama, tmp_path_factory.mktemp("llama"))


@pytest.fixture
def folder(saved, tmp_path):
    return Path(shutil.copytree(saved, tmp_path / "model"))


@pytest.fixture(scope="module")
def contents(llama):
    return gguf_contents(llama)


@pytest.fixture
def file(contents, tmp_path):
    return Path(write_gguf(tmp_path / "model.gguf", *contents))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


# ---- Logits ----


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_logits_match_transformers(kind, tmp_path):
    model = tiny.network(kind)
    options = {"dtype": torch.bfloat16, "max_shard_size": "50KB"} if kind == "llama3" else {}
    assert error(Llama(HubModel(tiny.save(model, tmp_path, **options)), 100), model) < 1e-5
    assert (tmp_path / hub.INDEX).exists() == bool(options)
    if kind not in ("windowed", "mistral"):  # llama.cpp runs those without their window.
        path = write_gguf(tmp_path / "model.gguf", *gguf_contents(model))
        assert error(Llama(GGUFModel(path), 100), model) < 1e-5


def test_the_settings_of_transformers_4(llama, folder):
    scaling = dict(tiny.LLAMA_3)
    base = scaling.pop("rope_theta")
    edit(folder / "config.json", rope_parameters=None, rope_theta=base, rope_scaling=scaling)
    assert error(Llama(HubModel(str(folder)), 100), llama) < 1e-5


@pytest.mark.parametrize("run", [1, 3])
def test_any_mix_of_formats(run, tmp_path):
    """With runs of 1, no two neighbours can be one product."""
    kinds = [Type[name.upper()] for name in (*generate.BLOCKS, "f16", "bf16", "f32")]
    assert len(kinds) == 16
    types = itertools.cycle(np.repeat(kinds[::-1] if run > 1 else kinds, run))
    model = tiny.network("llama3", hidden_size=256, intermediate_size=256, head_dim=64)
    contents = gguf_contents(model, lambda _: Type(next(types)))
    path = write_gguf(tmp_path / "model.gguf", *contents)
    exact = Llama(GGUFModel(path), 100, quantize_a=False)
    exact.cache = np.empty(exact.cache.shape, np.float32)
    assert error(exact, model) < 1e-5
    assert error(Llama(GGUFModel(path), 100, "f32"), model) < 1e-5
    assert error(Llama(GGUFModel(path), 100), model) < 0.05


@pytest.mark.parametrize(
    ("precision", "share", "formats"),
    [
        ("bf16", 0.01, [None] * 3),
        ("int8", 0.05, [None] * 3),
        ("int4", 0.4, [None] * 3),
        ("q6_k", 0.1, ["q8_0", "q6_k", "q8_0"]),
        ("q4_k", 0.4, ["q8_0", "q4_k", "q5_0"]),
    ],
)
def test_lower_precisions(precision, share, formats, tmp_path):
    model = tiny.network("smollm", hidden_size=256, num_hidden_layers=1)
    network = Llama(HubModel(tiny.save(model, tmp_path)), 100, precision)
    assert 1e-5 < error(network, model) < share
    parts = network.head, network.layers[0].qkv, network.layers[0].down
    assert [part.products[0][0].format for part in parts] == formats


@pytest.mark.parametrize("precision", ["f32", "q4_0"])
def test_a_bound_step_has_the_bits_of_the_prompt(precision, tmp_path):
    folder = tiny.save(tiny.network("windowed"), tmp_path)
    network = Llama(HubModel(folder), 100, precision, reproducible=True)
    whole = network.logits(TOKENS, np.arange(100), np.array(100), 100)
    network.cache[...] = np.nan
    token, place, count = np.array([0]), np.array([0]), np.array(1)
    step = mulacc.bind(network.logits, token, place, count)  # This refuses any NumPy arithmetic.
    for i, expected in enumerate(whole):
        token[...], place[...], count[...] = TOKENS[i], i, i + 1
        assert step().tobytes() == expected.tobytes()


def test_a_long_prompt_fills_the_cache(llama, saved):
    prompt = np.resize(TOKENS, 530).tolist()
    assert list(Llama(HubModel(saved), 533).generate(prompt)) == greedy(llama, prompt, 4)


# ---- Text ----


def test_the_options_of_sampling(folder, command, refusal):
    run = functools.partial(command, folder, "the cat", "--tokens=20")
    assert run("--top-k=1") == run("--temperature=0", "--top-k=9") == run()
    assert run("--top-k=1000") == run("--temperature=1", "--seed=0") != run()
    assert run("--top-k=9", "--seed=1") != run("--top-k=9")
    for option in ("--temperature=-1", "--temperature=nan", "--top-k=0", "--seed=-1"):
        assert option[2:].replace("=", " is ") in refusal(folder, option)


def test_the_script_continues_and_chats(llama, folder, file, command):
    tokenizer = tiny.tokenizer()
    plain, chat = tokenizer.encode("the café"), chat_tokens(tokenizer, system="a", user="猫 ")
    more, answer = greedy(llama, plain, 12), greedy(llama, chat, 12)
    assert not {0, 2} & {*more, *answer}
    for model in (folder, file):
        text = (GGUFModel if model is file else HubModel)(str(model)).text()
        assert text.chat("猫 ", "a") == chat
        assert text.plain(tiny.CORPUS) == tokenizer.encode(tiny.CORPUS)
        for arguments, tokens in [(["the café"], plain + more), (["猫 ", "--system=a"], answer)]:
            expected = text.tokenizer.decode(tokens).rstrip("\ufffd") + "\n"
            assert command(model, *arguments, "--tokens=12", "--speed") == expected


def test_names_on_the_hub(folder, file, command, refusal, monkeypatch):
    def download(repository, name):
        assert repository == "owner/tiny"
        if not (folder / name).exists():
            raise EntryNotFoundError("404")
        return str(folder / name)

    assert "neither a folder" in refusal(folder / "absent")
    shutil.copy(file, folder)
    (folder / "generation_config.json").unlink()
    monkeypatch.setattr(hub, "hf_hub_download", download)
    for name in ("owner/tiny", "owner/tiny/model.gguf"):
        assert command(name, "the", "--tokens=5") == command(folder, "the", "--tokens=5")
    assert "absent.gguf of owner/tiny" in refusal("owner/tiny/absent.gguf")


def test_stop_tokens(llama, folder, contents, command, tmp_path):
    prompt = tiny.tokenizer().encode("the cat")
    tokens = greedy(llama, prompt, 12)
    stop = next(x for i, x in enumerate(tokens) if i > 2 and x not in tokens[:i])
    edit(folder / "generation_config.json", eos_token_id=[2, stop])
    keys = contents[0] | {"tokenizer.ggml.eot_token_id": stop}
    for model in (folder, write_gguf(tmp_path / "stops.gguf", keys, contents[1])):
        expected = command(model, "the cat", f"--tokens={tokens.index(stop)}")
        assert command(model, "the cat") == expected


def test_the_context_is_a_limit(folder, refusal, command):
    edit(folder / "config.json", max_position_embeddings=8)
    room = 8 - len(tiny.tokenizer().encode("the cat"))
    assert "takes 8 in all" in refusal(folder, f"--tokens={room + 1}")
    assert "takes 8 in all" in refusal(folder, "--chat")
    assert command(folder, "the cat") == command(folder, "the cat", f"--tokens={room}")
    assert command(folder, "", "--tokens=0") == "\n"


def sentence_piece():
    pieces = ["▁", "a", "b", "c", "ab", "bc", "▁a", "▁ab"]
    keys = {
        "model": "llama",
        "tokens": ["<unk>", "<s>", "</s>", *pieces, *(f"<0x{i:02X}>" for i in range(256))],
        "token_type": [2, 3, 3] + [1] * len(pieces) + [6] * 256,
        "scores": [0.0] * 7 + [-2.0, -1.0, -3.0, -4.0] + [0.0] * 256,
        "bos_token_id": 1,
    }
    return read_text(Keys("a test", {f"tokenizer.ggml.{key}": x for key, x in keys.items()}))


def test_sentence_piece_merges_by_score():
    text = sentence_piece()
    pieces = [text.tokenizer.id_to_token(x) for x in text.plain("abc abé</s>")]
    assert pieces == ["<s>", "▁a", "bc", "▁ab", "<0xC3>", "<0xA9>", "</s>"]
    assert text.stops == [2]


def test_streaming_keeps_characters_whole(saved):
    sample, generator = "a 🐈猫 é ab", np.random.default_rng(0)
    for text in (HubModel(saved).text(), sentence_piece()):
        tokens = text.plain(sample)
        pieces = list(text.stream(tokens))
        assert "".join(pieces) == sample
        assert {"🐈", "猫"} <= {piece.strip() for piece in pieces}
        for end in range(len(tokens)):
            assert sample.startswith("".join(text.stream(tokens[:end])))
        for _ in range(50):  # Whatever came before, the stream recovers.
            noise = generator.integers(0, 267, 8).tolist()
            assert "".join(text.stream(noise + text.plain(" b ab"))).endswith(" b ab")


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages.__class__.__mro__ }}",
        "{{ raise_exception.__globals__.keys() }}",
        "{{ messages.append(1) }}",
        "{{ dict.update(messages[0], a=1) }}",
        "{{ namespace(__html__=1) }}",
        "{% set x = namespace() %}{% set x.__html__ = 1 %}",
        "{% include 'config.json' %}",
        "{{ range(10**9) }}",
        "{{ raise_exception('no') }}",
        "{% if %}",
    ],
)
def test_a_template_stays_in_its_sandbox(template):
    messages = [{}]
    with pytest.raises(ValueError, match="chat_template"):
        render(template, messages=messages)
    assert messages == [{}]


# ---- Refusals ----


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("general.architecture", "gemma2"),
        ("split.count", 2),
        ("llama.block_count", None),
        ("llama.embedding_length", "64"),
        ("llama.attention.head_count", 0),
        ("llama.attention.head_count_kv", 3),
        ("llama.attention.head_count_kv", [2, 1]),
        ("llama.attention.key_length", 15),
        ("llama.attention.sliding_window", 8),
        ("llama.attention.layer_norm_rms_epsilon", float("nan")),
        ("llama.expert_count", 8),
        ("llama.rope.dimension_count", 8),
        ("llama.rope.scaling.type", "yarn"),
        ("llama.final_logit_softcapping", 30.0),
        ("tokenizer.ggml.model", "bert"),
        ("tokenizer.ggml.pre", "tekken"),
        ("tokenizer.ggml.pre", None),
        ("tokenizer.ggml.merges", ["q q"]),
        ("tokenizer.ggml.token_type", [1]),
        ("tokenizer.ggml.eos_token_id", 1000),
    ],
)
def test_a_bad_gguf_key_is_named(key, value, contents, refusal, tmp_path):
    path = write_gguf(tmp_path / "bad.gguf", contents[0] | {key: value}, contents[1])
    assert key in refusal(path)


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        ("blk.1.ffn_up.weight", None, "no tensor"),
        ("blk.1.ffn_down.weight", (np.ones((96, 64), np.float32), Type.F32), "shape"),
        ("blk.1.ffn_up.weight", (np.ones((96, 64), np.int8), Type.I8), "I8"),
        ("blk.1.ffn_up.weight", (np.ones((96, 66), np.uint8), Type.IQ2_XXS), "IQ2_XXS"),
        ("blk.1.ffn_down.weight", (np.full((64, 54), 255, np.uint8), Type.Q4_0), "NaN"),
        ("blk.1.attn_k.weight", (np.full((64, 64), np.inf, np.float32), Type.F32), "infinity"),
        ("blk.0.attn_q_norm.weight", (np.ones(32, np.float32), Type.F32), "no place"),
        ("blk.2.attn_norm.weight", (np.ones(64, np.float32), Type.F32), "no place"),
        ("rope_freqs.weight", (np.zeros(16, np.float32), Type.F32), "positive"),
    ],
)
def test_a_bad_gguf_tensor_is_named(name, tensor, words, contents, refusal, tmp_path):
    path = write_gguf(tmp_path / "bad.gguf", contents[0], contents[1] | {name: tensor})
    message = refusal(path)
    assert name in message
    assert words in message


def test_damaged_gguf_bytes(file, contents, refusal, tmp_path):
    whole, reader = file.read_bytes(), gguf.GGUFReader(file)
    path, tensor = tmp_path / "bad.gguf", reader.tensors[5]

    def message(data):
        path.write_bytes(data)
        return refusal(path)

    def patched(field, part, value):
        start = field.offset + sum(x.nbytes for x in field.parts[:part])
        patch = np.array(value, field.parts[part].dtype).tobytes()
        return whole[:start] + patch + whole[start + len(patch) :]

    types = reader.fields["tokenizer.ggml.token_type"]
    assert f"{tensor.name}: the file ends" in message(whole[: tensor.data_offset + 9])
    assert f"{tensor.name}: the file ends" in message(patched(tensor.field, 5, 2**40))
    assert tensor.name in message(patched(tensor.field, 4, 999))
    assert f"{types.name}: the file ends" in message(whole[: types.offset + 99])
    assert types.name in message(patched(types, 4, 2**40))
    assert "header" in message(b"")
    assert "magic" in message(b"<html>")
    swapped = write_gguf(path, contents[0], {}, endianess=gguf.GGUFEndian.BIG)
    assert "big-endian" in refusal(swapped)
    assert "absent.gguf" in refusal(tmp_path / "absent.gguf")


def test_any_damage_to_a_header_runs_or_is_refused(file, command, tmp_path):
    whole, generator = np.fromfile(file, np.uint8), np.random.default_rng(0)
    path, messages = tmp_path / "bad.gguf", []
    places = generator.integers(0, gguf.GGUFReader(file).data_offset, 60)
    for place in places:
        damaged = whole.copy()
        damaged[place] ^= 1 << int(generator.integers(8))
        damaged.tofile(path)
        try:
            command(path, "the cat", "--chat", "--tokens=1")
        except SystemExit as refused:
            messages.append(refused.code)
    assert len(messages) > len(places) / 2
    assert not any("\n" in message for message in messages)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "gemma"}, "model_type"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"hidden_size": None}, "hidden_size"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type"),
        ({"rope_scaling": {"type": "dynamic"}}, "dynamic"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"eos_token_id": "x"}, "eos_token_id"),
        ({"attention_bias": True}, "model.layers.0.self_attn.q_proj.bias"),
        ({"intermediate_size": 128}, "model.layers.0.mlp.gate_proj.weight"),
        ({"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight"),
        ({"num_hidden_layers": 10**12}, "model.layers.2.input_layernorm.weight"),
    ],
)
def test_a_bad_config_is_named(changes, words, folder, refusal):
    edit(folder / "config.json", **changes)
    assert words in refusal(folder)


def test_damaged_folders(folder, refusal):
    path, message = folder / "model.safetensors", functools.partial(refusal, folder)
    whole, tensors = path.read_bytes(), load_file(path)
    (folder / "chat_template.jinja").unlink()
    assert "no chat_template" in message("--chat")

    name = "lm_head.weight"
    for bad in (None, tensors[name].T.copy(), tensors[name] * np.nan, np.int8(tensors[name])):
        save_file({key: x for key, x in (tensors | {name: bad}).items() if x is not None}, path)
        assert name in message()
    for damaged, words in [
        (whole[:-1], "model.norm.weight"),
        (whole.replace(b"[320,64]", b"[321,64]", 1), name),
        (whole.replace(b"F32", b"X32", 1), name),
        (whole[:99], "list of tensors"),
    ]:
        path.write_bytes(damaged)
        assert words in message()
    path.unlink()
    assert "model.safetensors" in message()
    (folder / hub.INDEX).write_text(json.dumps({"weight_map": {name: "../other"}}))
    assert "weight_map" in message()
    path.write_bytes(whole)
    for part in ("tokenizer.json", "config.json"):
        (folder / part).write_text("{")
        assert f"{part} is damaged" in message()


@pytest.mark.slow
def test_smollm2(command):
    name, question = "HuggingFaceTB/SmolLM2-135M-Instruct", "What is the capital of France?"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt, ours = chat_tokens(tokenizer, user=question), HubModel(name)
    assert ours.text().chat(question) == prompt
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=30, do_sample=False)[0].tolist()
    assert error(Llama(ours, len(tokens)), model, tokens) < 1e-5
    answer = tokenizer.decode(tokens[len(prompt) :], skip_special_tokens=True)
    assert command(name, question, "--chat", "--tokens=30") == answer + "\n"
    assert "Paris" in command(name, question, "--chat", "--tokens=30", "--precision=q4_k")
