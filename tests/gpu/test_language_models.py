"""generate.py's Llama family and sampling on a GPU, against transformers on the CPU."""

import sys

import numpy as np
import pytest

import mulacc
from mulacc._ffi import library
from support import ROOT

for needed in ("huggingface_hub", "jinja2", "safetensors", "tokenizers", "torch", "transformers"):
    pytest.importorskip(needed)
sys.path.insert(0, str(ROOT / "examples"))
import generate  # noqa: E402
import language_models as tiny  # noqa: E402
from language.hub_model import HubModel  # noqa: E402
from language.llama import Llama  # noqa: E402
from language.sampling import DRAWS, Sampler, Sampling  # noqa: E402

TOKENS = np.random.default_rng(0).integers(0, tiny.VOCABULARY, 100)


def error(network, model):
    """In the logits of a prompt, a few more tokens and single ones, relative to the largest."""
    expected, found = tiny.logits(model, TOKENS), []
    for start, end in [(0, 85), (85, 98), (98, 99), (99, 100)]:
        inputs = TOKENS[start:end], np.arange(start, end), np.array(end)
        found.append(network.logits(*map(network.put, inputs), end - start).numpy())
    return abs(np.concatenate(found) - expected).max() / abs(expected).max()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    model = tiny.network("llama3")
    return model, tiny.save(model, tmp_path_factory.mktemp("llama"))


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_logits_match_transformers(gpu, kind, tmp_path):
    model = tiny.network(kind)
    folder = tiny.save(model, tmp_path)
    for precision, share in {"f32": 1e-5, None: 0.03}.items():
        assert error(Llama(HubModel(folder), 100, precision, device=gpu.device), model) < share


@pytest.mark.parametrize(
    ("precision", "share"),
    [("bf16", 0.03), ("int8", 0.05), ("int4", 0.4), ("q6_k", 0.15), ("q4_k", 0.4)],
)
def test_lower_precisions(gpu, precision, share, tmp_path):
    model = tiny.network("smollm", hidden_size=256, num_hidden_layers=1)
    network = Llama(HubModel(tiny.save(model, tmp_path)), 100, precision, device=gpu.device)
    assert 1e-4 < error(network, model) < share


def test_block_formats_are_kept_or_decoded(gpu, tmp_path):
    """This needs no GGUF file, and so no gguf package."""

    class InBlocks(HubModel):
        default_precision = None

        def read(self, name):
            tensor = super().read(name)
            if not name.endswith(("attn_k.weight", "ffn_up.weight", "embd.weight")):
                return tensor
            blocks = np.zeros((tensor.shape[0], 2), [("scale", "f2"), ("codes", "i1", 32)])
            blocks["scale"], blocks["codes"] = 2**-8, (tensor.data * 2**8).reshape(-1, 2, 32)
            weights[tensor.name].numpy()[...] = blocks["codes"].reshape(tensor.shape) * 2.0**-8
            return tensor._replace(format="q8_0", data=blocks.view(np.uint8))

    model = tiny.network("llama3")
    weights = dict(model.named_parameters())
    for w in weights.values():
        w.clamp_(-0.49, 0.49)
    folder = tiny.save(model, tmp_path)
    for precision, share in {"f32": 1e-5, None: 0.03}.items():
        network = Llama(InBlocks(folder), 100, precision, device=gpu.device)
        assert error(network, model) < share
        assert network.embeddings.products[0][0].format == (None if precision else "q8_0")


def test_a_gguf_file(gpu, tmp_path):
    gguf = pytest.importorskip("gguf")
    from gguf_files import gguf_contents, write_gguf

    kinds = gguf.GGMLQuantizationType
    types = {"attn_q": kinds.Q4_0, "attn_k": kinds.F16, "ffn_up": kinds.BF16}
    model = tiny.network("llama3")
    contents = gguf_contents(model, lambda name: types.get(name.split(".")[-2], kinds.Q8_0))
    path = write_gguf(tmp_path / "model.gguf", *contents)
    for precision, share in {"f32": 1e-5, None: 0.03}.items():
        network = Llama(generate.open_model(path), 100, precision, device=gpu.device)
        assert error(network, model) < share


def test_a_bad_weight_is_named(gpu, tmp_path):
    model = tiny.network("qwen2")
    model.model.layers[1].mlp.up_proj.weight[5, 7] = np.inf
    with pytest.raises(ValueError, match=r"layers\.1\.mlp\.up_proj\.weight holds"):
        Llama(HubModel(tiny.save(model, tmp_path)), 100, device=gpu.device)


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(0.8, None, 1), Sampling(1.5, 5, 2)])
def test_a_token_is_one_graph_launch(gpu, llama, sampling, monkeypatch):
    (model, folder), prompt, steps = llama, TOKENS[:9].tolist(), []
    capture = mulacc.capture
    networks = [
        Llama(HubModel(folder), 9 + DRAWS + 9, "f32", device=x) for x in ("cpu", gpu.device)
    ]
    expected = list(networks[0].generate(prompt, sampling))
    monkeypatch.setattr(mulacc, "capture", lambda f: steps.append(capture(f)) or steps[-1])
    assert list(networks[1].generate(prompt, sampling)) == expected
    ((_, _, replay),) = steps[0]._steps
    assert [step[0] for step in replay.steps] == [library.graph_launch]
    assert (expected[:12] == tiny.greedy(model, prompt, 12)) == (not sampling.temperature)


@pytest.mark.parametrize("top_k", [None, 3])
def test_samples_have_the_right_distribution(backend, top_k):
    logits, count = np.float32([[1, -np.inf, 3, 0, 2.5, -1]]), 1000
    sampler = Sampler(Sampling(2, top_k), 6, backend.device)
    row, token = (mulacc.to_device(np.array([0]), backend.device) for _ in range(2))
    step, found = mulacc.capture(sampler.choose, backend.put(logits), row, token), np.zeros(6)
    for _ in range(count):
        row[...] = sampler.next_row()
        step()
        found[mulacc.to_device(token, "cpu")] += 1
    weights = np.exp(logits[0] / 2) * (logits[0] >= 1 if top_k else 1)
    expected = count * weights / weights.sum()
    assert (abs(found - expected) <= 4 * np.sqrt(expected)).all()


def test_the_script(gpu, llama, monkeypatch, capsys):
    def run(*more):
        arguments = "the cat", "--model", llama[1], "--tokens=12", "--top-k=9", "--speed", *more
        monkeypatch.setattr(sys, "argv", ["generate.py", *arguments])
        generate.main()
        return capsys.readouterr().out

    assert run("--device", gpu.device, "--precision=f32") == run()
    assert run("--device", gpu.device).startswith("the cat")
