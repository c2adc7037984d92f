"""The network examples on small random models, against float64 NumPy. Nothing is downloaded."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.signal
import soundfile
import tokenizers
from PIL import Image
from safetensors.numpy import save_file

from nn_support import softmax
from support import ACTIVATIONS, ROOT, run

sys.path.insert(0, str(ROOT / "examples"))
import classify
import generate
import speech


class Model(dict):
    """Random tensors, and float64 layers that use them."""

    def add(self, name, *shape, bias=None):
        generator = np.random.default_rng(len(self))
        w = generator.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        self[f"{name}.weight"] = np.float32(w if len(shape) > 1 else 1 + w / 8)
        if bias:
            self[f"{name}.bias"] = generator.standard_normal(bias, np.float32) / 8

    def save(self, folder, prefix="", **config):
        save_file({prefix + name: x for name, x in self.items()}, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config))
        return str(folder)

    def linear(self, name, x, turned=True):
        w = self[f"{name}.weight"]
        return x @ (w.T if turned else w) + self.get(f"{name}.bias", 0)

    def norm(self, name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * self[f"{name}.weight"] + self[f"{name}.bias"]

    def conv(self, name, x, stride):
        """On [size..., channels]."""
        w = self[f"{name}.weight"]
        y = windows(x, w.shape[2], stride, 0)
        return np.tensordot(y, np.moveaxis(w, 0, -1), w.ndim - 1) + self.get(f"{name}.bias", 0)


def windows(x, size, stride, fill):
    rank = x.ndim - 1
    x = np.pad(x, [(size // 2,) * 2] * rank + [(0, 0)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(x, (size,) * rank, tuple(range(rank)))[
        (slice(None, None, stride),) * rank
    ]


def attend(q, k, v, heads, mask=0):
    q, k, v = (x.reshape(len(x), heads, -1).swapaxes(0, 1) for x in (q, k, v))
    return np.concatenate(softmax(q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2]) + mask) @ v, 1)


def assert_near(got, expected, share=1e-4):
    np.testing.assert_allclose(got, expected, 0, share * abs(expected).max())


def script(name, *arguments):
    return run(sys.executable, ROOT / "examples" / name, *arguments)


def refusal(name, *arguments):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / name, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.slow
def test_classify(tmp_path):
    m = Model()
    layers = {"conv1": (8, 3, 7), "layer1.0.conv1": (8, 8, 3), "layer1.0.conv2": (8, 8, 3)}
    layers |= {
        "layer2.0.conv1": (16, 8, 3),
        "layer2.0.conv2": (16, 16, 3),
        "layer2.0.downsample.0": (16, 8, 1),
    }
    norms = {name: name.replace("conv", "bn").replace("sample.0", "sample.1") for name in layers}
    for name, shape in layers.items():
        m.add(name, *shape, shape[2])
        m.add(norms[name], shape[0], bias=shape[0])
        m[f"{norms[name]}.running_mean"] = np.full(shape[0], 0.1, np.float32)
        m[f"{norms[name]}.running_var"] = np.full(shape[0], 0.5, np.float32)
    m.add("fc", 6, 16, bias=6)
    config = {
        "pretrained_cfg": {
            "crop_pct": 0.9,
            "input_size": [3, 32, 32],
            "mean": [0.5] * 3,
            "std": [0.25] * 3,
        }
    }
    folder = m.save(tmp_path, num_classes=6, label_names=list("abcdef"), **config)

    def layer(name, x, stride=1):
        y = (m.conv(name, x, stride) - 0.1) / np.sqrt(0.5 + 1e-5)
        return y * m[f"{norms[name]}.weight"] + m[f"{norms[name]}.bias"]

    grey = np.random.default_rng(0).integers(0, 256, (50, 70), np.uint8)
    Image.fromarray(grey).save(photo := tmp_path / "my photo.png")
    image, relu = classify.read_photo(photo, config), ACTIVATIONS["relu"]
    x = windows(
        relu(layer("conv1", image[0].transpose(1, 2, 0).astype(float), 2)), 3, 2, -np.inf
    ).max((3, 4))
    x = relu(x + layer("layer1.0.conv2", relu(layer("layer1.0.conv1", x))))
    x = relu(
        layer("layer2.0.downsample.0", x, 2)
        + layer("layer2.0.conv2", relu(layer("layer2.0.conv1", x, 2)))
    )
    expected = m.linear("fc", x.mean((0, 1)))
    for precision, share in {"f32": 1e-4, "bf16": 0.02, "int8": 0.05}.items():
        assert_near(classify.ResNet(folder, precision, [image])(image)[0], expected, share)
    assert (
        script("classify.py", photo, "--model", folder).splitlines()[1][-1]
        == "abcdef"[expected.argmax()]
    )
    assert "config.json" in refusal("classify.py", tmp_path / "config.json", "--model", folder)

    sideways = Image.Exif()
    sideways[0x0112] = 6
    Image.fromarray(np.rot90(grey)).convert("RGBA").save(tmp_path / "turned.png", exif=sideways)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    for name in ("turned.png", "deep.png"):
        assert np.array_equal(classify.read_photo(tmp_path / name, config), image)


def test_generate(tmp_path):
    m, width, limit = Model(), 64, 120
    m.add("wte", 26, width)
    m.add("wpe", limit, width)
    for name in ("ln_f", "h.0.ln_1", "h.0.ln_2", "h.1.ln_1", "h.1.ln_2"):
        m.add(name, width, bias=width)
    for i in range(2):
        for name, k, n in [
            ("attn.c_attn", 1, 3),
            ("attn.c_proj", 1, 1),
            ("mlp.c_fc", 1, 4),
            ("mlp.c_proj", 4, 1),
        ]:
            m.add(f"h.{i}.{name}", k * width, n * width, bias=n * width)
    folder = m.save(
        tmp_path, "transformer.", n_head=2, n_layer=2, layer_norm_epsilon=1e-5, eos_token_id=26
    )
    letters = {chr(97 + i): i for i in range(26)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(letters, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    def reference(tokens):
        n = len(tokens)
        x = m["wte.weight"][tokens].astype(float) + m["wpe.weight"][:n]
        for h in ("h.0", "h.1"):
            qkv = np.split(m.linear(f"{h}.attn.c_attn", m.norm(f"{h}.ln_1", x), False), 3, 1)
            x += m.linear(
                f"{h}.attn.c_proj", attend(*qkv, 2, np.triu(np.full((n, n), -np.inf), 1)), False
            )
            y = ACTIVATIONS["gelu_tanh"](m.linear(f"{h}.mlp.c_fc", m.norm(f"{h}.ln_2", x), False))
            x += m.linear(f"{h}.mlp.c_proj", y, False)
        return m.norm("ln_f", x) @ m["wte.weight"].T

    tokens, places = np.random.default_rng(0).integers(0, 26, limit), np.arange(limit)
    for precision, share in {"f32": 1e-4, "bf16": 0.02, "int8": 0.05, "int4": 0.4}.items():
        network = generate.GPT2(folder, precision, reproducible=True)
        whole = network.logits(tokens, places, np.array(limit), limit)
        assert_near(whole, reference(tokens), share)
        network.cache[...] = np.nan
        steps = [
            network.logits(tokens[i : i + 1], places[i : i + 1], np.array(i + 1)) for i in places
        ]
        assert np.concatenate(steps).tobytes() == whole.tobytes()

    text = [7, 4, 24]
    for _ in range(20):
        text.append(reference(text)[-1].argmax())
    assert (
        script("generate.py", "hey", "--model", folder, "--tokens", "20")
        == "".join(chr(97 + i) for i in text) + "\n"
    )
    assert "120 in all" in refusal("generate.py", "hey", "--model", folder, "--tokens", "118")


@pytest.mark.slow
def test_speech(tmp_path):
    m, width = Model(), 32
    m.add("conv1", width, 20, 3, bias=width)
    m.add("conv2", width, width, 3, bias=width)
    m.add("embed_positions", 50, width)
    for name in ("layer_norm", "layers.0.self_attn_layer_norm", "layers.0.final_layer_norm"):
        m.add(name, width, bias=width)
    for name in ("fc1", "fc2", *(f"self_attn.{x}_proj" for x in ("q", "k", "v", "out"))):
        m.add(f"layers.0.{name}", width, width, bias=None if "k_" in name else width)
    folder = m.save(
        tmp_path, "model.encoder.", encoder_attention_heads=4, encoder_layers=1, num_mel_bins=20
    )
    audio = np.random.default_rng(0).uniform(-0.5, 0.5, 20000).astype(np.float32)
    soundfile.write(sound := tmp_path / "a.wav", np.stack([audio, audio], 1), 16000, "FLOAT")

    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio[:16000], 200, "reflect"), 400)[
        :-1:160
    ]
    x = np.log10(
        abs(np.fft.rfft(frames * scipy.signal.get_window("hann", 400))) ** 2
        @ speech.mel_filters(20)
    )
    gelu, x = ACTIVATIONS["gelu"], (np.maximum(x, x.max() - 8) + 4) / 4
    x = gelu(m.conv("conv2", gelu(m.conv("conv1", x, 1)), 2)) + m["embed_positions.weight"]
    y = m.norm("layers.0.self_attn_layer_norm", x)
    y = attend(*(m.linear(f"layers.0.self_attn.{name}_proj", y) for name in "qkv"), 4)
    x += m.linear("layers.0.self_attn.out_proj", y)
    x += m.linear(
        "layers.0.fc2", gelu(m.linear("layers.0.fc1", m.norm("layers.0.final_layer_norm", x)))
    )

    arguments = "speech.py", sound, "--model", folder, "--output", tmp_path / "out.npy"
    assert "63 vectors of 32" in script(*arguments)
    assert "exists" in refusal(*arguments)
    assert_near(np.load(tmp_path / "out.npy")[:50], m.norm("layer_norm", x))
    soundfile.write(sound, np.sin(np.arange(44100) / 44100 * 2000), 44100)
    assert speech.read_audio(sound)[100:-100] == pytest.approx(
        np.sin(np.arange(16000) / 8)[100:-100], abs=0.01
    )


@pytest.mark.slow
def test_train():
    bf16, f32 = map(float, re.findall(r"([\d.]+)%", script("train.py", "--epochs", "4")))
    assert bf16 >= 97
    assert abs(bf16 - f32) <= 1
