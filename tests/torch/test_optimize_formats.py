"""Narrow weights and activations, and pickles.

To write the archive of a new version of the stored form, run this file with tests/support on the
path.
"""

import copy
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import mulacc
from mulacc.torch import optimize
from mulacc.torch._optimize import stored
from optimized import Lambda, assert_same, error, shaken, small_cnn, small_mlp
from storage import block_formats

INT8 = {"weights": "int8", "activations": "int8"}


@pytest.fixture(autouse=True)
def _without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    "weights", ["f32", "tf32", torch.bfloat16, "f16", "int8", "uint8", "int4", *block_formats()]
)
@pytest.mark.parametrize("k", [256, 96, 20])
def test_each_format_multiplies_by_the_weights_that_it_reports(weights, k):
    model, x = small_mlp(k, 32, 8), torch.randn(3, k)
    fast, exact = optimize(model, weights), model(x)
    state = fast.state_dict()
    assert torch.equal(state["0.weight"], model[0].weight) == (weights == "f32")
    model.load_state_dict(state)
    assert_same(fast(x), model(x), 2e-3 if weights == "tf32" else 2e-5)
    assert error(fast(x), exact) < (0.5 if str(weights) in ("q2_k", "q3_k") else 0.2)


def test_the_weights_are_those_of_pack():
    model, table = small_mlp(256, 32, 8), np.linspace(-1, 1, 16) ** 3
    for name, options in ("q4_k", {}), ("uint4", {"group_size": 64, "table": table}):
        packed = mulacc.pack(model[0].weight.T, name, **options)
        assert (optimize(model, name, **options)[0].weight.numpy() == packed.columns()).all()


def test_tied_embeddings_keep_eight_bits():
    model = nn.Sequential(nn.Embedding(50, 64), nn.Linear(64, 50))
    model[1].weight = model[0].weight
    assert 0 < error(optimize(model, "int4")[0](torch.arange(50)), model[0].weight) < 0.005


def test_a_bare_parameter_is_quantised_at_its_first_product():
    w = nn.Parameter(torch.randn(64, 64))
    model, tokens = Lambda(lambda m, i: nn.functional.embedding(i, m.w) @ m.w, w=w), torch.arange(5)
    fast = optimize(model, "int8")
    assert torch.equal(first := fast(tokens), fast(tokens))
    assert 1e-4 < error(first, model(tokens)) < 2e-2


@pytest.mark.parametrize(
    ("weights", "activations"), [("int8",) * 2, ("q4_0", "int8"), ("bf16",) * 2]
)
def test_activations_are_narrowed_only_on_request(weights, activations):
    for model, x in (
        (small_mlp(64, 256, 8), torch.randn(2, 9, 64)),
        (small_cnn(), torch.randn(2, 3, 80, 80)),
    ):
        plain, narrow = (optimize(model, weights, activations=y)(x) for y in (None, activations))
        assert 1e-5 < error(narrow, plain) < 3e-2


@pytest.mark.parametrize("group_size", [None, 128])
def test_a_bad_row_spoils_no_other(group_size):
    model = Lambda(lambda m, x: m.second(m.first(x).relu()) + m.first(x), **square_layers())
    fast, x = optimize(model, **INT8, group_size=group_size), torch.randn(2, 20, 128)
    x[0, 3] *= 1e6
    assert error(fast(x)[1], model(x)[1]) < 2e-2
    x[0, 5, 7] = torch.nan
    assert fast(x).isnan().any(-1).nonzero().tolist() == [[0, 5]]


def square_layers():
    return {name: nn.Linear(128, 128) for name in ("first", "second")}


def test_a_large_image_does_not_depend_on_the_others():
    fast, x = optimize(small_cnn(), **INT8), torch.randn(3, 3, 80, 80)
    alone = fast(x[:1])
    x[1] *= 100
    x[2, 0, 0, 0] = torch.nan
    assert_same(fast(x)[:1], alone)
    assert fast(x)[2].isnan().all()


def residual(m, x):
    x = m.stem(x)
    x = (m.second(m.first(x).relu()) + x).relu()
    return m.first(x) + x.sin()


def test_calibration():
    convolutions = {name: nn.Conv2d(16, 16, 3, padding=1) for name in ("first", "second")}
    model = Lambda(residual, stem=small_cnn()[:4], **convolutions)
    images = torch.randn(6, 3, 20, 20)
    fast = optimize(model, **INT8, calibration=[*images[:5, None], (images[5:],)])
    results = [fast(images) for _ in range(2)]
    assert_same(results[0], model(images), 4e-2)
    assert torch.equal(*results)
    assert torch.equal(fast(images[2:3]), results[0][2:3])
    assert error(fast(images * 10), model(images * 10)) > 0.3  # It saturates.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "q9_k"}, "weights is 'q9_k'"),
        ({"weights": "f64"}, "must be a format"),
        ({"activations": "int8"}, "needs integer weights"),
        ({"weights": "int8", "activations": "bf16"}, 'needs weights="bf16"'),
        ({"weights": "int4", "activations": "int4"}, "activations is 'int4'"),
        ({"weights": "q4_0", "group_size": 32}, "group_size and table are for"),
        ({"weights": "int4", "group_size": 48}, "group_size"),
        ({"weights": "int8", "calibration": []}, "calibration is for"),
        (INT8 | {"calibration": []}, "calibration is empty"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        optimize(nn.Identity(), **options)


def test_bad_weights_are_named():
    model = small_mlp(32, 32, 8)
    model[2].weight[0, 0] = torch.inf
    with pytest.raises(ValueError, match=r"2\.weight cannot be packed"):
        optimize(model, "int8")
    with pytest.raises(TypeError, match="float64"):
        optimize(model.double(), "int8")


# ---- Pickles ----


def varieties():
    """Optimized models of PyTorch's own classes, each with an input. Each field is in use."""
    image, rows, tokens = torch.randn(1, 3, 16, 16), torch.randn(2, 256), torch.arange(4)
    tied = nn.Sequential(nn.Embedding(8, 32), nn.Linear(32, 8))
    tied[1].weight = tied[0].weight
    upsampling = shaken(nn.Sequential(nn.ConvTranspose2d(3, 2, 2, 2), nn.BatchNorm2d(2)))
    return {
        "f32": (optimize(small_cnn(8)), image),
        "bf16": (optimize(small_cnn(8), "bf16", activations="bf16"), image),
        "int8": (optimize(small_cnn(8), **INT8), image),
        "calibrated": (optimize(small_cnn(8), **INT8, calibration=[image]), image),
        "transposed": (optimize(upsampling.requires_grad_(False), fuse=False), image),
        "q4_k": (optimize(small_mlp(256, 4, 2), "q4_k"), rows),
        "table": (optimize(small_mlp(256, 4, 2), "uint4", table=np.arange(16.0) - 8), rows),
        "tied": (optimize(tied, "int4"), tokens),
        "embeddings": (optimize(nn.Embedding(4, 4, max_norm=1.0)), tokens),
    }


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.partition(".")[0] == "mulacc":
            assert (module, name) in (("mulacc", "Packed"), ("mulacc.torch", "restore"))
        return super().find_class(module, name)


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), "cpu", weights_only=False)


@pytest.mark.parametrize("calls", [0, 5])
def test_copies_give_the_same_bits(calls):
    for name, (model, x) in varieties().items():
        for _ in range(calls):
            model(x)
        opened = PublicOnly(io.BytesIO(pickle.dumps(model))).load()
        twins = opened, copy.deepcopy(model), saved_and_loaded(model)
        expected = model(x)
        for twin in twins:
            assert type(twin) is type(model), name
            assert torch.equal(twin(x), expected), name


def test_a_pickle_holds_only_the_narrow_weights():
    model = small_mlp(256, 256, 256)
    assert len(pickle.dumps(optimize(model, "q4_k"))) < 0.17 * len(pickle.dumps(model))


def test_a_graph_module():
    model, x = torch.fx.symbolic_trace(small_cnn()), torch.randn(1, 3, 16, 16)
    for fast in (first := optimize(model)), copy.deepcopy(first), pickle.loads(pickle.dumps(first)):
        assert_same(fast(x), model(x))


def archive(version):
    return Path(__file__).parents[1] / "abi" / f"optimized-{version}" / "pickles.zip"


@pytest.mark.parametrize("version", range(1, stored.VERSION + 1))
def test_each_versions_pickles_open(version):
    with zipfile.ZipFile(archive(version)) as found:
        assert len(found.namelist()) >= 18
        for name in found.namelist():
            model, x, expected = pickle.loads(found.read(name))
            # Another CPU may round an activation to the next code.
            assert_same(
                model(x), expected, 1e-2 if name.startswith(("bf16", "int8", "cal")) else 1e-5
            )
            with pytest.raises(RuntimeError, match="cannot be trained"):
                model.train()


def test_a_later_version_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stored, "VERSION", stored.VERSION + 1)
        data = pickle.dumps(optimize(nn.Linear(2, 2)))
    with pytest.raises(ValueError, match="upgrade mulacc"):
        pickle.loads(data)


if __name__ == "__main__":
    archive(stored.VERSION).parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(archive(stored.VERSION), "w") as written, torch.no_grad():
        for name, (model, x) in varieties().items():
            new, y = copy.deepcopy(model), model(x)
            for state, kept in ("new", new), ("used", model):
                data = pickle.dumps((kept, x, y), 4)
                written.writestr(zipfile.ZipInfo(f"{name}, {state}"), data, zipfile.ZIP_DEFLATED)
