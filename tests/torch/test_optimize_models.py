"""transformers' and timm's models as they come, and the replay of their calls."""

import pickle

import pytest
import torch
from torch import nn

from mulacc.torch import optimize
from optimized import (
    TRANSFORMERS,
    Lambda,
    assert_same,
    computed,
    generated,
    inputs_for,
    is_replayed,
    shaken,
    small_cnn,
    small_mlp,
    transformer,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def _without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def warmed(model, *args, **kwargs):
    fast = optimize(model)
    for _ in range(3):
        fast(*args, **kwargs)
    return fast


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers(name):
    model = transformer(name)
    fast = optimize(model)
    for batch, length in (1, 7), *[(3, 5)] * 4, (2, 9):
        inputs = inputs_for(model, batch, length)
        assert_same(fast(**inputs), model(**inputs))
    assert is_replayed(fast, **inputs_for(model, 3, 5))
    assert torch.equal(pickle.loads(pickle.dumps(fast))(**inputs)[0], fast(**inputs)[0])
    assert_same(*(m(**inputs, output_hidden_states=True) for m in (fast, model)))
    for beams in (1, 2) if model.can_generate() and "input_ids" in inputs else ():
        assert torch.equal(*(generated(m, inputs, num_beams=beams) for m in (fast, model)))


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext", "test_vit"])
def test_timm(name):
    model = shaken(pytest.importorskip("timm").create_model(name))
    fast = optimize(model)
    for batch in (1, 2, 2, 2, 2):
        x = torch.randn(batch, 3, 160, 160)
        assert_same(fast(x), model(x))
    assert is_replayed(fast, x)
    assert_same(fast.forward_features(x), model.forward_features(x))


def test_a_layer_of_llama_is_seven_products_and_few_other_steps():
    model = transformer("LlamaForCausalLM", num_hidden_layers=1)
    with computed() as kinds:
        optimize(model)(**inputs_for(model, 1, 5), use_cache=False)
    assert " ".join(kinds) == (
        "norm linear linear linear rope rope attention linear "
        "norm linear linear mul linear norm linear"
    )


def test_a_step_of_decoding_defers_almost_nothing_and_keeps_the_weights_packed():
    model = transformer("LlamaForCausalLM")
    fast, token = optimize(model), torch.tensor([[8]])
    caches = [{name: x for name, x in m(token).items() if name != "logits"} for m in (fast, model)]
    with computed() as kinds:
        actual = fast(token, **caches[0]).logits
    assert_same(actual, model(token, **caches[1]).logits)
    assert kinds == ["norm", "linear"]
    assert all(x.store.plain is None for x in fast.parameters() if x.ndim == 2)


def test_attention_weights_are_given_on_request():
    model = transformer("RobertaModel")
    inputs = inputs_for(model, 2, 5) | {"output_attentions": True}
    assert_same(optimize(model)(**inputs), model(**inputs))


def test_a_replay_follows_the_values_that_python_looked_at():
    model = transformer("BertForMaskedLM")
    padded = inputs_for(model, 3, 5)
    whole = padded | {"attention_mask": torch.ones(3, 5, dtype=torch.long)}
    fast = warmed(model, **whole)
    assert is_replayed(fast, **whole)
    for inputs in [padded] * 4 + [whole]:
        assert_same(fast(**inputs), model(**inputs))
    assert is_replayed(fast, **padded)
    assert is_replayed(fast, **whole)


def test_replays_return_new_objects_and_a_cache_that_works():
    model = transformer("LlamaForCausalLM")
    inputs, token = {"input_ids": torch.tensor([[5, 6, 7]])}, torch.tensor([[8]])
    fast = warmed(model, **inputs)
    assert is_replayed(fast, **inputs)
    results = [m(**inputs) for m in (fast, fast, model)]
    assert results[0].logits.data_ptr() != results[1].logits.data_ptr()
    caches = [{name: x for name, x in y.items() if name != "logits"} for y in results]
    first, second, expected = (
        m(token, **cache).logits for m, cache in zip((fast, fast, model), caches, strict=True)
    )
    assert_same(first, expected)
    assert torch.equal(first, second)


CHANGES = {
    "an attribute": lambda m, _: setattr(m.bert.embeddings.LayerNorm, "eps", 0.5),
    "the configuration": lambda m, _: setattr(m.config, "output_hidden_states", True),
    "a module": lambda m, _: m.bert.encoder.layer.pop(1),
    "a parameter": lambda m, _: setattr(m.cls.predictions.decoder, "bias", None),
    "a hook": lambda m, _: m.bert.embeddings.register_forward_hook(lambda _, x, y: -y),
    "a method": lambda m, patch: patch.setattr(nn.LayerNorm, "forward", lambda _, x: x),
    "a function": lambda m, patch: patch.setattr(nn.functional, "layer_norm", lambda x, *_: x),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_ends_the_replays(name, monkeypatch):
    model = transformer("BertForMaskedLM")
    inputs = inputs_for(model, 2, 5)
    fast = warmed(model, **inputs)
    assert is_replayed(fast, **inputs)
    for m in (fast, model):
        CHANGES[name](m, monkeypatch)
    for _ in range(8):
        assert_same(fast(**inputs), model(**inputs))


def test_the_users_own_code_always_runs():
    calls, x = [], torch.ones(2, 8)
    model = Lambda(lambda m, x: calls.append(0) or m.inner(x), inner=small_mlp(8, 8, 8))
    assert not is_replayed(warmed(model, x), x)
    hooked = small_mlp(8, 8, 8)
    hooked[0].register_forward_hook(lambda *_: calls.append(0))
    assert not is_replayed(warmed(hooked, x), x)
    assert len(calls) == 8


def test_calls_with_other_effects_are_not_replayed():
    x = torch.randn(2, 3, 16, 16)
    assert is_replayed(warmed(small_cnn(), x), x)
    writing = nn.Sequential(nn.ReLU(inplace=True), small_cnn())
    assert not is_replayed(warmed(writing, x.clone()), x)
    assert x.min() == 0
    drawing = nn.Sequential(nn.FractionalMaxPool2d(2, 15), small_cnn())
    assert not is_replayed(warmed(drawing, x), x)


def test_a_bad_input_to_a_replay():
    model = transformer("BertForMaskedLM")
    fast = warmed(model, torch.tensor([[1, 2]]))
    with pytest.raises(IndexError):
        fast(torch.tensor([[1, 100]]))
