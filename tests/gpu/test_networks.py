"""The examples' networks on a GPU, with seeded random weights, against the same on the CPU."""

import itertools
import json
import sys

import numpy as np
import pytest

import mulacc
from support import ROOT, run

for needed in ("huggingface_hub", "PIL", "safetensors", "tokenizers"):
    pytest.importorskip(needed)
sys.path.insert(0, str(ROOT / "examples"))


def save(folder, shapes, **config):
    from safetensors.numpy import save_file

    rng, tensors = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        x = rng.standard_normal(shape, np.float32)
        around_one = name.endswith(("weight", "var")) and len(shape) == 1
        tensors[name] = (
            1 + x / 8
            if around_one
            else x / np.float32(np.sqrt(np.prod(shape[1:]) if len(shape) > 1 else 64))
        )
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def assert_near(got, expected, share):
    np.testing.assert_allclose(
        mulacc.to_device(got, "cpu"), expected, 0, share * abs(expected).max()
    )


def assert_prints_the_same(command, gpu):
    if not gpu.device.startswith("test"):  # Only this process knows that back end.
        assert run(*command, "--device", gpu.device) == run(*command)


def test_resnet(gpu, tmp_path):
    from PIL import Image

    import classify

    layers, inputs = {"conv1": (64, 3, 7, 7)}, 64
    for block, width in (("layer1.0", 64), ("layer1.1", 64), ("layer2.0", 128)):
        layers |= {
            f"{block}.conv1": (width, inputs, 1, 1),
            f"{block}.conv2": (width, width, 3, 3),
            f"{block}.conv3": (4 * width, width, 1, 1),
        }
        layers |= {f"{block}.downsample.0": (4 * width, inputs, 1, 1)} if block[-1] == "0" else {}
        inputs = 4 * width
    shapes = {"fc.weight": (10, inputs), "fc.bias": (10,)}
    for name, shape in layers.items():
        norm = name.replace("conv", "bn").replace("sample.0", "sample.1")
        shapes |= {
            f"{norm}.{x}": shape[:1] for x in ("weight", "bias", "running_mean", "running_var")
        }
        shapes[f"{name}.weight"] = shape
    how = {
        "pretrained_cfg": {"crop_pct": 1, "input_size": [3, 96, 96], "mean": [0.5], "std": [0.25]}
    }
    folder = save(tmp_path, shapes, num_classes=10, **how)
    photos = [tmp_path / f"{i}.png" for i in range(2)]
    for i, photo in enumerate(photos):
        Image.fromarray(np.random.default_rng(i).integers(0, 256 >> i, (99, 99, 3), np.uint8)).save(
            photo
        )
    image = classify.read_photo(photos[0], how)
    for precision, share in {"f32": 1e-5, "bf16": 0.01, "int8": 0.01}.items():
        here, there = (classify.ResNet(folder, precision, [image], x) for x in ("cpu", gpu.device))
        assert_near(mulacc.capture(there, there.put(image))(), here(image), share)
    command = sys.executable, ROOT / "examples/classify.py", *photos, "--model", folder
    assert_prints_the_same(command, gpu)


def pack_with_covering_scales(w, *, pack=mulacc.pack, **how):
    """Pack as a GPU does, which never searches for 4-bit scales."""
    if isinstance(w, np.ndarray) and how.get("dtype") in ("int4", "uint4"):
        return pack(mulacc.quantize(w, axis=0, **how))
    return pack(w, **how)


def test_gpt2(gpu, tmp_path, monkeypatch):
    import tokenizers

    import generate

    monkeypatch.setattr(mulacc, "pack", pack_with_covering_scales)
    width, limit = 128, 90
    shapes = {
        "wte.weight": (26, width),
        "wpe.weight": (limit, width),
        "ln_f.weight": (width,),
        "ln_f.bias": (width,),
    }
    sizes = {
        "ln_1": (1,),
        "ln_2": (1,),
        "attn.c_attn": (1, 3),
        "attn.c_proj": (1, 1),
        "mlp.c_fc": (1, 4),
        "mlp.c_proj": (4, 1),
    }
    for i, (name, size) in itertools.product(range(2), sizes.items()):
        shapes[f"h.{i}.{name}.weight"] = tuple(width * x for x in size)
        shapes[f"h.{i}.{name}.bias"] = (width * size[-1],)
    folder = save(tmp_path, shapes, n_head=2, n_layer=2, layer_norm_epsilon=1e-5, eos_token_id=26)
    inputs = np.random.default_rng(0).integers(0, 26, limit), np.arange(limit), np.array(limit)
    # Only the CPU quantises the activations.
    for precision, share in {
        "f32": 1e-5,
        "bf16": 0.02,
        "int8": 0.04,
        "int4": 0.04,
        "q5_0": 0.04,
    }.items():
        here, there = (generate.GPT2(folder, precision, device=x) for x in ("cpu", gpu.device))
        assert_near(
            there.logits(*map(there.put, inputs), limit), here.logits(*inputs, limit), share
        )
    letters = tokenizers.models.BPE({chr(97 + i): i for i in range(26)}, [])
    tokenizers.Tokenizer(letters).save(str(tmp_path / "tokenizer.json"))
    command = (
        sys.executable,
        ROOT / "examples/generate.py",
        "hey",
        "--model",
        folder,
        "--tokens",
        "87",
    )
    assert_prints_the_same(command, gpu)
