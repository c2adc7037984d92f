"""The GPT that examples/train.py trains."""

import re
import sys

import numpy as np
import pytest

from support import ROOT, run

sys.path.insert(0, str(ROOT / "examples"))
sys.path.insert(0, str(ROOT / "bench/torch"))
import train_gpt

SIZES = train_gpt.Sizes(layers=2, width=48, heads=3, context=20, batch=4)
TEXT = b"the quick brown fox jumps over the lazy dog. " * 5


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-5), ("bf16", 3e-2)])
def test_its_gradients_and_its_step_are_pytorchs(precision, tolerance):
    torch = pytest.importorskip("torch")
    from gpt import TorchGpt

    model = train_gpt.Gpt(SIZES, precision, 0)
    theirs = TorchGpt(model)
    theirs.is_narrow = False
    tokens, labels = np.random.default_rng(0).integers(90, 110, (2, SIZES.batch, SIZES.context))
    expected = theirs.learn(torch.from_numpy(tokens), torch.from_numpy(labels))
    assert model.learn(tokens, labels) == pytest.approx(expected, tolerance / 10)
    clipping = max(np.linalg.norm(model.flat_gradient), 1)
    for name, gradient in model.gradients.items():
        parameters = [theirs.weights[x] for x in (name, name + "_bias") if x in theirs.weights]
        right = np.stack([x.grad for x in parameters]).squeeze()
        right = right if len(parameters) > 1 or name in ("tokens", "places") else right.T
        assert abs(gradient / clipping - right).max() < tolerance * abs(right).max(), name
    expected = theirs.learn(torch.from_numpy(tokens), torch.from_numpy(labels))
    assert model.learn(tokens, labels) == pytest.approx(expected, tolerance)


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_it_learns_a_sentence(precision):
    model = train_gpt.Gpt(SIZES, precision, 0)
    losses = list(train_gpt.train(model, TEXT, 300, 0))
    assert losses[0] > 5
    assert np.mean(losses[-10:]) < 0.3
    assert train_gpt.sample(model, TEXT[:25], 10, 0) == TEXT[25:35]


@pytest.mark.slow
def test_the_script_trains_on_pythons_reference():
    output = run(sys.executable, ROOT / "examples/train.py", "--model", "gpt", "--steps", "60")
    first, bf16, _, f32 = map(float, re.findall(r"loss ([\d.]+)", output))
    assert bf16 < min(first, 3.3)
    assert abs(bf16 - f32) < 0.1
