"""Models for the tests of mulacc.torch.optimize, on any device."""

import contextlib
import random
import sys

import torch
from torch import nn
from torch.nn import functional

from mulacc.torch._optimize import graph

SIDE = 6  # of every axis but the batch, so that any permutation suits any layer


def shaken(model):
    """Give the parameters that start as 0 or 1 values that a mistake would show in."""
    for name, x in (*model.named_parameters(), *model.named_buffers()):
        if x.ndim == 1 and x.is_floating_point() and "freq" not in name:
            is_offset = name.endswith(("bias", "running_mean"))
            x.data.uniform_(*((-0.2, 0.2) if is_offset else (0.5, 1)))
    return model.eval()


def tensors_in(result):
    if isinstance(result, torch.Tensor):
        return [result]
    parts = result.values() if isinstance(result, dict) else result
    return (
        [y for x in parts for y in tensors_in(x)] if isinstance(result, dict | tuple | list) else []
    )


def error(actual, expected):
    """The greatest difference in any tensor, relative to that tensor's largest value."""
    pairs = zip(tensors_in(actual), tensors_in(expected), strict=True)
    return max(float((x.double() - y).abs().max() / y.abs().max().clamp(1e-6)) for x, y in pairs)


def assert_same(actual, expected, tolerance=2e-5):
    """The results agree in all but rounding, and that includes their strides."""
    assert type(actual) is type(expected)
    for x, y in zip(tensors_in(actual), tensors_in(expected), strict=True):
        assert (type(x), x.shape, x.dtype, x.device) == (type(y), y.shape, y.dtype, y.device)
        assert all(
            a == b or n == 1 for a, b, n in zip(x.stride(), y.stride(), x.shape, strict=True)
        )
    assert error(actual, expected) <= tolerance


@contextlib.contextmanager
def computed():
    """Gives a list of the kinds of all nodes that are computed, apart from views."""
    kinds, plan = [], graph._plan

    def noting(wanted):
        steps = plan(wanted)
        for node in reversed(steps):
            name = getattr(getattr(node.function, "func", node.function), "__name__", "")
            kinds.append(name if node.kind in ("other", "fused") else node.kind)
        kinds[:] = [x for x in kinds if x != "view"]
        return steps

    graph._plan = noting
    try:
        yield kinds
    finally:
        graph._plan = plan


def is_replayed(model, *args, **kwargs):
    """Call the model, and say whether that ran none of its submodules."""
    calls = []
    sys.setprofile(lambda frame, *_: calls.append(frame.f_code.co_name))
    try:
        model(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return "_in_scope" not in calls


class Lambda(nn.Module):
    """A module whose `forward` is `function(self, ...)`, and whose attributes are the keywords."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)
        shaken(self)

    def forward(self, *args):
        return self.function(self, *args)


def _write_part(m, x, y):
    x[:, 1:3] = y[:, 2:4] * 0.5
    return x


def _through_numpy(m, x, y):
    if x.is_cpu:
        array = x.numpy()
        z = m.linear(x)
        array *= 0.5
        return z.tanh()
    return x


def _halves(x):
    return x[..., : SIDE // 2], x[..., SIDE // 2 :]


_STEPS = (
    *[lambda m, x, y: m.conv(x), lambda m, x, y: m.linear(x)] * 4,
    *[lambda m, x, y: m.norm(x), lambda m, x, y: x + y, lambda m, x, y: x.relu()] * 2,
    lambda m, x, y: m.other_norm(m.conv(x)),
    lambda m, x, y: functional.relu(m.norm(m.pointwise(x)) + y, inplace=True),
    lambda m, x, y: functional.gelu(m.linear(x)) + y,
    lambda m, x, y: m.pointwise(x) * m.scale + m.scale,
    lambda m, x, y: m.layer_norm(x),
    lambda m, x, y: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-2) * m.linear.bias,
    lambda m, x, y: x * x.sigmoid(),
    lambda m, x, y: x * 0.75,
    lambda m, x, y: y[0, 0, 0] + x,
    lambda m, x, y: x.clamp(-0.5, 1),
    lambda m, x, y: x.tanh() * y,
    lambda m, x, y: x.relu_(),
    lambda m, x, y: x.mul_(0.5),
    lambda m, x, y: x.add_(y.sin()),
    lambda m, x, y: torch.sub(y.cos(), 1, out=x),
    lambda m, x, y: x.permute(0, 2, 3, 1),
    lambda m, x, y: x.permute(0, 3, 1, 2),
    lambda m, x, y: x.transpose(1, 2),
    lambda m, x, y: x.contiguous(),
    lambda m, x, y: x.flatten(1).view_as(x),
    lambda m, x, y: x.reshape(-1, SIDE).reshape(x.shape),
    lambda m, x, y: x.view(-1).view(x.shape),
    lambda m, x, y: x[:],
    lambda m, x, y: x.detach(),
    lambda m, x, y: functional.dropout(x, training=False).float(),
    lambda m, x, y: torch.cat((x[:, :2], y.split(2, 1)[1], x.chunk(3, 1)[2]), 1),
    lambda m, x, y: x * m.table + torch.cat((-_halves(x)[1], _halves(x)[0]), -1) * m.table,
    lambda m, x, y: functional.max_pool2d(x, 3, 1, 1),
    lambda m, x, y: x * x.mean((2, 3), keepdim=True).sigmoid(),
    lambda m, x, y: (x @ y.mT / 8).softmax(-1) @ y,
    lambda m, x, y: functional.scaled_dot_product_attention(x.tanh(), y.tanh(), y).clone(
        memory_format=torch.contiguous_format
    ),
    lambda m, x, y: x.cumsum(1) / 4,
    lambda m, x, y: x if y.abs().max() > 1e-9 else y,
    _write_part,
    _through_numpy,
)


def _run_program(m, x, seed):
    """Random steps on variables that overwrite each other, so that only some values last."""
    choices, values, refused = random.Random(seed), [x.clone()] * 3, []
    for step in range(24):
        first, second = (choices.choice((0, 0, 1, 2)) for _ in range(2))
        place, function = choices.choice((first, first, 0, 1, 2)), choices.choice(_STEPS)
        try:
            values[place] = function(m, values[first], values[second])
        except RuntimeError:  # A view may not suit the strides.
            refused.append(step)
    return values, torch.tensor([-1, *refused])


def random_programs():
    """Return a model whose second argument is the seed of the program that it runs."""
    torch.manual_seed(0)
    return Lambda(
        _run_program,
        conv=nn.Conv2d(SIDE, SIDE, 3, padding=1),
        pointwise=nn.Conv2d(SIDE, SIDE, 1, bias=False),
        norm=nn.BatchNorm2d(SIDE),
        other_norm=nn.BatchNorm2d(SIDE),
        linear=nn.Linear(SIDE, SIDE),
        layer_norm=nn.LayerNorm(SIDE, eps=1e-2),
        scale=nn.Parameter(torch.rand(SIDE, 1, 1)),
        table=nn.Buffer(torch.rand(SIDE, SIDE // 2).repeat(1, 2)),
    )


def small_cnn(channels=16):
    torch.manual_seed(0)
    return shaken(
        nn.Sequential(
            *(nn.Conv2d(3, channels, 3), nn.BatchNorm2d(channels), nn.ReLU(True), nn.MaxPool2d(2)),
            *(nn.Conv2d(channels, channels, 3), nn.BatchNorm2d(channels), nn.SiLU()),
            *(nn.Conv2d(channels, channels, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            nn.Linear(channels, 10),
        )
    )


def small_mlp(*sizes):
    torch.manual_seed(0)
    first, second = nn.Linear(*sizes[:2]), nn.Linear(*sizes[1:])
    return nn.Sequential(first, nn.GELU(), second).eval()


_TEXT = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 96}
_TEXT |= {"num_hidden_layers": 2, "num_attention_heads": 4}
_PAIR = {f"{x}_{y}": n for x in ("encoder", "decoder") for y, n in (("layers", 1), ("ffn_dim", 96))}
_PAIR |= {"d_model": 64, "encoder_attention_heads": 4, "decoder_attention_heads": 4}
TRANSFORMERS = {
    "BertForMaskedLM": _TEXT,
    "RobertaModel": _TEXT | {"attn_implementation": "eager"},
    "GPT2LMHeadModel": {"vocab_size": 100, "n_embd": 64, "n_layer": 2, "n_head": 4},
    "LlamaForCausalLM": _TEXT | {"num_key_value_heads": 2, "tie_word_embeddings": True},
    "T5ForConditionalGeneration": {"vocab_size": 100, "d_model": 64, "d_kv": 16, "d_ff": 96}
    | {"num_layers": 1, "num_heads": 4, "decoder_start_token_id": 0},
    "BartForConditionalGeneration": _PAIR | {"vocab_size": 100},
    "Wav2Vec2ForCTC": _TEXT | {"conv_dim": (16,) * 7, "num_conv_pos_embedding_groups": 4},
    "Dinov2Model": _TEXT | {"image_size": 28},
    "SwinModel": {"embed_dim": 16, "depths": [2, 1], "num_heads": [2, 4], "window_size": 4},
    "ConvNextModel": {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2},
    "ResNetModel": {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [2, 1]},
}


def transformer(name, **settings):
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return shaken(kind(kind.config_class(**TRANSFORMERS[name] | settings)))


def inputs_for(model, batch, length):
    """Return keywords for one of transformers' models. Later rows are padded on the left."""
    if model.main_input_name != "input_ids":
        is_image = model.main_input_name == "pixel_values"
        shape = (batch, 3, 8 * length, 8 * length) if is_image else (batch, 400 * length)
        return {model.main_input_name: torch.randn(shape, device=model.device, dtype=model.dtype)}
    mask = (torch.arange(length) >= torch.arange(batch)[:, None]).long()
    inputs = {"input_ids": torch.randint(3, 100, mask.shape), "attention_mask": mask}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = torch.randint(3, 100, (batch, 3))
    return {name: x.to(model.device) for name, x in inputs.items()}


def generated(model, inputs, **options):
    prompt = {name: inputs[name] for name in ("input_ids", "attention_mask")}
    return model.generate(**prompt, max_new_tokens=5, do_sample=False, pad_token_id=0, **options)
