"""An optimized model does what the original does, whatever its code is."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional

import mulacc
from mulacc.torch import optimize
from optimized import (
    SIDE,
    Lambda,
    assert_same,
    computed,
    random_programs,
    small_cnn,
    small_mlp,
)


@pytest.fixture(autouse=True)
def _without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def check(model, *inputs, tolerance=2e-5, **options):
    """Compare two calls, and return what the second computed."""
    fast = optimize(model, **options)
    for _ in range(2):
        with computed() as kinds:
            actual = fast(*(x.clone() for x in inputs))
        assert_same(actual, model(*(x.clone() for x in inputs)), tolerance)
    return kinds


def block(function):
    layers = {"conv": nn.Conv2d(8, 8, 3, padding=1), "norm": nn.BatchNorm2d(8)}
    return Lambda(function, **layers, linear=nn.Linear(8, 8), scale=nn.Parameter(torch.rand(8)))


def image():
    return torch.randn(2, 8, 8, 8)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_random_programs_of_views_and_writes(fuse, layout):
    model = random_programs()
    fast = optimize(model, fuse=fuse)
    for seed in range(250 if fuse else 30):
        x = torch.randn(2, SIDE, SIDE, SIDE).contiguous(memory_format=layout)
        assert_same(fast(x, seed), model(x, seed), 2e-4)


def new_gelu(x):
    return 0.5 * x * (1 + torch.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


def rms_norm(m, x):
    return m.scale * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def rope(x, *, is_rotation):
    cos, sin = (
        torch.arange(64.0).view(8, 8).sin()[:, : 4 if is_rotation else 8] + i for i in (0, 1)
    )
    cos, sin = (y.repeat(1, 8 // y.shape[1]) for y in (cos, sin))
    return x * cos + torch.cat((-x[..., 4:], x[..., :4]), -1) * sin


def hidden():
    return torch.ones(8, 8, dtype=torch.bool).triu(1)


def in_place_residual(m, x):
    y = m.norm(m.conv(x))
    y += x
    return y.relu_()


FUSED = {
    "batch norm, residual and ReLU": (in_place_residual, ["convolution"]),
    "a frozen batch norm": (
        lambda m, x: (m.conv(x) * m.scale.view(-1, 1, 1) + m.scale.view(1, -1, 1, 1)).relu(),
        ["convolution"],
    ),
    "a clamp and then a residual": (lambda m, x: x + functional.relu6(m.conv(x)), ["convolution"]),
    "a scale and a residual": (lambda m, x: m.linear(x) / 4 + x, ["linear"]),
    "a spelled GELU after a view": (
        lambda m, x: new_gelu(m.linear(x).view(-1, 8)),
        ["regrouped_linear"],
    ),
    "a spelled SiLU": (lambda m, x: (lambda y: y * y.sigmoid())(m.linear(x)), ["linear"]),
    "a layer scale": (lambda m, x: x + m.scale * m.linear(x), ["linear", "addcmul"]),
    "an RMS norm": (rms_norm, ["norm"]),
    "RoPE": (lambda m, x: rope(m.linear(x), is_rotation=True), ["linear", "rope"]),
    "what looks like RoPE": (lambda m, x: rope(m.linear(x), is_rotation=False), ["linear", "rope"]),
    "spelled attention": (
        lambda m, x: ((x @ x.mT) * 0.3).masked_fill(hidden(), -torch.inf).softmax(-1) @ x,
        ["_spelled_attention"],
    ),
    "a product by a transposed weight": (lambda m, x: (x @ m.linear.weight.T).tanh(), ["linear"]),
}


@pytest.mark.parametrize("name", FUSED)
def test_what_is_fused(name):
    function, expected = FUSED[name]
    assert check(block(function), image()) == expected


def test_a_value_that_is_used_twice_is_computed_once_and_kept():
    def twice(m, x):
        y = m.conv(x)
        return m.norm(y).relu(), y

    assert check(block(twice), image()) == ["convolution", "batch_norm", "relu"]


def test_an_input_that_changes_before_its_result_is_read():
    def overwrite(m, x):
        y = m.linear(x)
        x[0].zero_()
        return y.relu(), x

    check(block(overwrite), image())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_types(dtype):
    tolerance = 8 * torch.finfo(dtype).eps
    check(small_cnn().to(dtype), torch.randn(2, 3, 16, 16).to(dtype), tolerance=tolerance)
    norm = block(lambda m, x: m.scale * rms_norm(m, m.linear(x).float()).to(x.dtype))
    check(norm.to(dtype), image().to(dtype), tolerance=max(tolerance, 1e-6))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv1d(4, 6, 4, padding="same", dilation=3), (2, 4, 15)),
        (nn.Conv2d(4, 6, (1, 3), (2, 1), (0, 2), groups=2, padding_mode="reflect"), (2, 4, 7, 9)),
        (nn.Conv2d(4, 4, 3, groups=4), (4, 7, 9)),
        (nn.Conv2d(4, 4, 3), (0, 4, 7, 9)),
        (nn.Conv3d(2, 3, 2, padding="valid"), (1, 2, 4, 5, 6)),
        (nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), (2, 4, 5, 5)),
        (nn.MaxPool2d(3, 2, 1, ceil_mode=True), (2, 4, 8, 11)),
        (nn.MaxPool2d(2, 3, ceil_mode=True), (2, 4, 6, 7)),
        (nn.Linear(5, 1), (5,)),
        (nn.LayerNorm((3, 4)), (2, 3, 4)),
        (nn.RMSNorm(4), (2, 3, 4)),
        (nn.GroupNorm(2, 4), (2, 4, 3)),
        (nn.LSTM(4, 4), (3, 2, 4)),
        (nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), (2, 5, 16)),
        (nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 3)), (2, 4, 9)),
    ],
)
def test_layers(layer, shape):
    x = torch.randn(shape)
    actual, expected = optimize(layer)(x), layer.eval()(x)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("queries", "keys"), [(5, 5), (3, 7), (7, 3)])
@pytest.mark.parametrize("mask", ["causal", "bool", "float", "least"])
def test_attention(queries, keys, mask):
    shown = torch.rand(2, 1, queries, keys) > 0.3
    shown[0, 0, 0] = False
    options = {
        "causal": {"is_causal": True},
        "bool": {"attn_mask": shown},
        "float": {"attn_mask": torch.randn(queries, keys), "scale": 0.5},
        "least": {"attn_mask": ~shown * torch.finfo(torch.float32).min},
    }[mask]
    attend = functional.scaled_dot_product_attention
    model = Lambda(lambda m, q, k: attend(q.transpose(1, 2), k, -k, enable_gqa=True, **options))
    check(model, torch.randn(2, queries, 4, 8), torch.randn(2, 2, keys, 8))


def test_hooks_see_each_value_and_may_come_and_go():
    model, x = small_cnn(), torch.randn(2, 3, 16, 16)
    model[1].weight[3] = 0  # The convolution's weights cannot be got back from the folded ones.
    fast, seen = optimize(model), []
    before = [fast(x) for _ in range(5)]
    hooks = [m[0].register_forward_hook(lambda _, x, y: seen.append(y)) for m in (fast, model)]
    assert_same(fast(x), model(x))
    assert_same(*seen)
    for hook in hooks:
        hook.remove()
    assert torch.equal(fast(x), before[0])


def test_small_parameters_may_change():
    model, x = small_cnn(), torch.randn(2, 3, 16, 16)
    fast = optimize(model)
    for change in (lambda m: m[1].running_mean, lambda m: m[7].bias, lambda m: m[-1].bias):
        for _ in range(7):
            fast(x)
        for m in (fast, model):
            change(m).data += 1
        assert_same(fast(x), model(x))


def test_a_model_that_uses_a_weight_in_other_ways():
    def misuse(m, x):
        y = m.linear(x) + m.linear.weight[0] + functional.linear(x, m.linear.weight.t())
        m.linear.weight[1].mul_(0.5)
        m.conv.weight.data = m.conv.weight * 0.9
        return m.conv(m.linear(y))

    check(block(misuse), image())


def test_tied_embeddings():
    model = nn.Sequential(nn.Embedding(50, 32), nn.Linear(32, 50))
    model[1].weight = model[0].weight
    check(model, torch.tensor([[0, 49, 7]]))
    fast = optimize(model)
    assert fast[0].weight is fast[1].weight
    for index in (-1, 50):
        with pytest.raises(IndexError):
            fast(torch.tensor([index]))


class Identity(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x


@pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning", "ignore::FutureWarning")
def test_code_that_is_not_pythons():
    script = getattr(torch.jit, "script", lambda x: x)  # Recent versions have no TorchScript.
    scripted = script(nn.Sequential(nn.Linear(8, 8), nn.ReLU(True)))
    model = block(
        lambda m, x: m.scripted(Identity.apply(m.conv(x))) + torch.vmap(m.linear)(m.conv(x))
    )
    model.scripted = scripted
    torch.testing.assert_close(optimize(model)(x := image()), model(x))


def test_gradients_and_autocast_inside_a_model():
    def forces(m, x):
        y = m.linear(x)
        with torch.enable_grad():
            energy = m.linear(x.requires_grad_()).tanh().sum()
            slope = torch.autograd.grad(energy, x)[0]
        with torch.autocast("cpu"):
            return slope, m.linear(y), y.relu()

    check(block(forces), image(), tolerance=1e-2)


def test_threads_share_a_model_and_a_model_uses_threads():
    model, x = small_cnn(), torch.randn(2, 3, 16, 16)
    fast, start = optimize(model), threading.Barrier(4)

    def work(_):
        start.wait()
        with torch.inference_mode():
            return [fast(x) for _ in range(12)]

    with ThreadPoolExecutor(4) as pool:
        results = [y for some in pool.map(work, range(4)) for y in some]
        assert all(torch.equal(y, results[0]) for y in results)
        assert_same(results[0], model(x))
        handing_over = block(
            lambda m, x: pool.submit(torch.no_grad()(m.linear), m.conv(x)).result()
        )
        check(handing_over, image())


def test_errors_are_pytorchs_and_leave_the_model_usable():
    model = small_cnn()
    fast = optimize(model)
    for x in (
        torch.randn(2, 4, 16, 16),
        torch.randn(2, 3, 2, 2),
        torch.randn(2, 3, 16, 16).double(),
    ):
        with pytest.raises(RuntimeError) as expected:
            model(x)
        with pytest.raises(RuntimeError) as actual:
            fast(x)
        assert str(actual.value) == str(expected.value)
    assert_same(fast(x.float()), model(x.float()))
    assert type(torch.ones(2) + 1) is torch.Tensor


def test_a_long_loop_holds_few_of_its_operands():
    terms, most = [], []

    def loop(m, x):
        x = m.linear(x)[0, 0, 0]
        for _ in range(200):
            terms.append(weakref.ref(term := torch.full((1 << 13, 8), 1e-3)))
            x = x + term
            most.append(sum(y() is not None for y in terms))
        for _ in range(3000):  # Nothing may recurse along this chain.
            x = x[:1] * 1.0001
        return x

    check(block(loop), image(), tolerance=1e-4)
    assert max(most) <= 40


def test_the_original_is_untouched_and_independent():
    model, x = small_cnn().train(), torch.randn(2, 3, 16, 16)
    before = {name: y.clone() for name, y in model.state_dict().items()}
    fast = optimize(model)
    assert (model.training, fast.training) == (True, False)
    assert all(y.requires_grad for y in model.parameters())
    assert all(torch.equal(y, before[name]) for name, y in model.state_dict().items())
    expected = model.eval()(x)
    for y in model.parameters():
        y.zero_()
    assert_same(fast(x), expected)
    torch.testing.assert_close(dict(fast.state_dict()), before)


def test_dropping_either_model_frees_it_without_the_collector():
    gc.disable()
    try:
        model = small_mlp(8, 8, 8)
        fast = optimize(model)
        for _ in range(5):
            fast(torch.ones(2, 8))
        watched = [weakref.ref(x) for x in (model[0].weight, fast[0].weight.store)]
        del model
        assert [x() is None for x in watched] == [True, False]
        assert fast[0].weight.store.plain is None
        del fast
        assert watched[1]() is None
    finally:
        gc.enable()


def test_it_keeps_the_interface():
    model, x = small_cnn(), torch.randn(2, 3, 16, 16)
    fast = optimize(model)
    assert isinstance(fast, nn.Sequential)
    assert repr(fast) == repr(model)
    assert [(n, y.shape) for n, y in fast.named_parameters()] == [
        (n, y.shape) for n, y in model.named_parameters()
    ]
    assert fast.eval().to("cpu").float().requires_grad_(False) is fast
    assert_same(fast[:3](x), model[:3](x))
    assert_same(fast[0](x), model[0](x))
    assert_same(fast[-1].weight * 1, model[-1].weight * 1)
    assert_same(optimize(fast)(x), model(x))


def test_it_refuses_to_be_trained_or_changed():
    fast, x = optimize(small_mlp(8, 8, 8)), torch.ones(2, 8)
    with torch.enable_grad():
        for train in (fast.train, fast.requires_grad_, fast[0].weight.requires_grad_):
            with pytest.raises(RuntimeError, match="cannot be trained"):
                train()
        with pytest.raises(RuntimeError, match="cannot be trained"):
            fast(x).sum().backward()
        assert not optimize(small_mlp(8, 8, 8).requires_grad_(False))(x).requires_grad
    for change in (fast.half, fast[0].weight.data.zero_, lambda: fast.load_state_dict({})):
        with pytest.raises(RuntimeError, match="optimize it again"):
            change()
    with pytest.raises(RuntimeError, match="Inplace update"):
        fast[0].weight[0].zero_()


def test_what_is_not_a_model():
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        optimize(len)
    with pytest.raises(ValueError, match=r"0\.weight has no values yet"):
        optimize(nn.Sequential(nn.LazyLinear(3)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_inside_a_compiled_function():
    model, x = small_cnn(), torch.randn(2, 3, 16, 16)
    fast = optimize(model)
    assert_same(torch.compile(lambda y: fast(y * 2) + 1, backend="eager")(x), model(x * 2) + 1)
    assert_same(torch.compile(fast, backend="eager")(x), model(x))


def test_a_write_by_mulacc_comes_after_the_layers_that_read_before_it():
    class Overwrites(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            mulacc.nn.relu(x, out=x)
            return y

    for _ in range(8):  # Later calls of `relu` are repeated ones.
        check(Overwrites(32, 32), torch.randn(4, 32))


def test_a_linear_layer_with_a_weight_norm():
    check(
        nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(32, 8))), torch.randn(3, 32)
    )


def test_numpy_cannot_write_to_a_packed_weight():
    with pytest.raises(ValueError, match="read-only"):
        optimize(nn.Linear(32, 8)).weight.detach().numpy()[:] = 0
