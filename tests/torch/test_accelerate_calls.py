"""Under acceleration, a call of PyTorch has its own result, layout and error."""

import functools
import math
import random
import threading

import pytest
import torch
from torch.nn import functional

import mulacc
from accelerated import accelerated, assert_no_worse, host, outcome, served, widened
from mulacc._accelerate import acceleration

aten = torch.ops.aten
TYPES = [torch.float32, torch.float64, torch.bfloat16]
for_types = pytest.mark.parametrize("kind", TYPES, ids=str)


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    """PyTorch starts a parallel region for a tiny call, which crawls on a busy machine."""
    random.seed(0)
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def strided(kind, *shape):
    """A tensor that may have its axes in any order, gaps, or one axis broadcast."""
    order, step = list(range(len(shape))), random.choice([1, 1, 1, 2])
    if random.random() < 0.5:
        random.shuffle(order)
    whole = torch.randn([*(shape[axis] for axis in order), step], dtype=kind)
    x = whole[..., 0].permute([order.index(axis) for axis in range(len(shape))])
    if shape and random.random() < 0.1:
        x = x.narrow(random.randrange(len(shape)), 0, 1).expand(shape)
    return x


def check(function, *operands):
    """Holds function(*operands) to PyTorch's own, and returns the operators that mulacc served."""
    theirs = outcome(lambda: function(*operands))
    with accelerated() as counts:
        ours = outcome(lambda: function(*operands))
    if isinstance(theirs, tuple):
        assert ours == theirs
    else:
        # PyTorch refuses a few degenerate convolutions only in f64.
        exact = outcome(lambda: function(*map(widened, operands)))
        assert_no_worse(ours, theirs, exact if isinstance(exact, list) else theirs)
    return served(counts)


@for_types
def test_products(kind):
    for _ in range(40):
        batch, m, n, k = (random.choice([1, 2, 5, 17, 40]) for _ in range(4))
        scalars = {"alpha": random.choice([1, 1, -2, 0.3]), "beta": random.choice([1, 1, 0, 0.5])}
        a, b = strided(kind, batch, m, k), strided(kind, batch, k, n)
        c = strided(kind, *random.choice([(), (n,), (m, 1), (m, n)]))
        calls = {
            "mm": (torch.mm, a[0], b[0]),
            "bmm": (torch.bmm, a, b),
            "addmm": (torch.addmm, c, a[0], b[0]),
            "baddbmm": (torch.baddbmm, c, a, b),
            "addmv": (torch.addmv, strided(kind, random.choice([1, m])), a[0], b[0, :, 0]),
            "_addmm_activation": (torch._addmm_activation, c, a[0], b[0]),
        }
        for name, (function, *operands) in calls.items():
            options = scalars if len(operands) == 3 else {}
            assert check(lambda *x, f=function, o=options: f(*x, **o), *operands) == {name}


def test_products_in_place_and_into_views():
    a, b, c = torch.randn(3, 20, 20)
    assert check(lambda a, b, c: c.clone().addmm_(a, b, beta=2), a, b, c) == {"addmm"}
    assert check(lambda a, b, c: c.clone()[None].baddbmm_(a[None], b[None]), a, b, c) == {"baddbmm"}

    def into_view(a, b):
        whole = torch.zeros(40, 60, dtype=a.dtype)
        torch.mm(a, b, out=whole[::2, 1::3].T)
        return whole

    assert check(into_view, a, b) == {"mm"}


def test_a_beta_of_zero_hides_nan():
    a, nan = torch.ones(9, 9), torch.full((9, 9), math.nan)
    with accelerated() as counts:
        assert torch.addmm(nan, a, a, beta=0, alpha=2).eq(18).all()
    assert served(counts) == {"addmm"}


def test_lazy_signs_and_copies_are_respected():
    a, b = torch.randn(2, 12, 12)
    assert check(lambda a, b: a._neg_view() @ b, a, b) == {"mm"}
    z = torch.randn(12, 12, dtype=torch.complex64)
    assert check(lambda z: torch.fft.fft(z.conj() @ z.mH).conj().resolve_conj(), z) == {"_fft_c2c"}
    before, read, written = b.clone(), a._lazy_clone(), b._lazy_clone()
    with accelerated():
        written.addmm_(read, read)
    assert torch.equal(b, before)
    assert torch._C._is_cow_tensor(read)


def random_convolution(kind):
    axes, groups = random.choice([1, 2, 2, 3]), random.choice([1, 1, 2, 3])
    batch, inputs, outputs = (random.choice([1, 2, 5]) for _ in range(3))
    transposed = random.random() < 0.3
    taps = [random.randint(1, 3) for _ in range(axes)]
    # PyTorch's own gradients can crash with a stride above the kernel's size, or with dilation.
    stride = [random.randint(1, 3 if kind == torch.float64 else n) for n in taps]
    dilation = [random.randint(1, 2 if kind == torch.float64 else 1) for _ in taps]
    padding = [random.randrange(n) for n in taps]
    extra = [random.randrange(s) * transposed for s in stride]
    x = strided(kind, batch, groups * inputs, *(random.choice([1, 5, 8]) for _ in taps))
    first, second = (inputs, outputs) if transposed else (outputs, inputs)
    w = strided(kind, groups * first, second, *taps)
    if axes == 2 and random.random() < 0.3:
        x = x.contiguous(memory_format=torch.channels_last)
    bias = strided(kind, groups * outputs) if random.random() < 0.5 else None
    return x, w, bias, (stride, padding, dilation, transposed, extra, groups)


@for_types
def test_convolutions(kind):
    found = []
    for _ in range(150):
        x, w, bias, steps = random_convolution(kind)
        found += check(lambda x, w, b, s=steps: aten.convolution(x, w, b, *s), x, w, bias)
        y = outcome(lambda x=x, w=w, s=steps: aten.convolution(x, w, None, *s))
        if isinstance(y, list) and y[0].numel():
            wanted = [random.random() < 0.7 for _ in range(3)]

            def backward(dy, x, w, steps=steps, wanted=wanted):
                gradients = aten.convolution_backward(dy, x, w, [dy.shape[1]], *steps, wanted)
                return [g for g, is_wanted in zip(gradients, wanted, strict=True) if is_wanted]

            # PyTorch refuses some valid layouts of the weights here.
            dy = strided(kind, *y[0].shape)
            if isinstance(outcome(functools.partial(backward, dy, x, w)), list):
                found += check(backward, dy, x, w)
    assert found.count("convolution") > 70
    assert found.count("convolution_backward") > 70


@for_types
def test_attention(kind):
    for _ in range(40):
        batch, key_heads, sharing = (random.randint(1, 3) for _ in range(3))
        keys, width = random.choice([1, 7, 40, 90]), random.choice([4, 16, 24])
        queries, is_causal = random.choice([keys, 1, 7, 50]), random.random() < 0.4
        q, dy = torch.randn(2, batch, queries, key_heads * sharing, width).to(kind).transpose(2, 3)
        k, v = torch.randn(2, batch, key_heads, keys, width).to(kind)
        shape = random.choice([(queries, keys), (batch, 1, 1, keys), (*q.shape[:3], keys)])
        # The second kind of mask hides all the keys from some queries.
        masks = [None, torch.randn(shape).to(kind), torch.rand(shape) < 0.6]
        mask = None if is_causal else random.choice(masks)
        options = {"is_causal": is_causal, "scale": random.choice([None, 0.2]), "enable_gqa": True}

        def both_passes(q, k, v, dy, mask, options=options):
            leaves = [x.detach().requires_grad_() for x in (q, k, v)]
            y = functional.scaled_dot_product_attention(*leaves, mask, **options)
            return y, *torch.autograd.grad(y, leaves, dy)

        passes = {"flash_attention", "flash_attention_backward"}
        is_left = is_causal and queries > keys
        assert check(both_passes, q, k, v, dy, mask) == (set() if is_left else passes)


def test_either_side_can_take_the_gradient_of_the_others_attention():
    leaves = [x.requires_grad_() for x in torch.randn(3, 2, 2, 9, 8).unbind()]
    mask = torch.ones(9, 9, dtype=torch.bool).tril(-1)  # The first query sees no key.

    def forward():
        return functional.scaled_dot_product_attention(*leaves, mask).square().sum()

    expected, theirs = torch.autograd.grad(forward(), leaves), forward()
    with accelerated() as counts:
        ours = forward()
        torch.testing.assert_close(torch.autograd.grad(theirs, leaves), expected)
    torch.testing.assert_close(torch.autograd.grad(ours, leaves), expected)
    assert served(counts) == {"flash_attention", "flash_attention_backward"}


def test_a_mask_of_the_least_float_shows_every_key_of_a_padded_row():
    q, k, v = torch.randn(3, 1, 2, 20, 8)
    mask = torch.zeros(20, 20)
    mask[:3] = mask[:, :3] = torch.finfo(torch.float32).min
    assert check(functional.scaled_dot_product_attention, q, k, v, mask) == {"flash_attention"}


@pytest.mark.parametrize("kind", TYPES[:2], ids=str)
def test_transforms(kind):
    for _ in range(100):
        shape = [random.choice([2, 3, 8, 11, 30]) for _ in range(random.randint(1, 4))]
        options = {
            "dim": random.sample(range(len(shape)), random.randint(1, min(len(shape), 3))),
            "norm": random.choice(["forward", "backward", "ortho"]),
        }
        name = random.choice(["fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn"])
        is_real = name in ("rfftn", "ihfftn") or random.random() < 0.3
        x = strided(kind if is_real else kind.to_complex(), *shape)
        assert check(lambda x, n=name, o=options: getattr(torch.fft, n)(x, **o), x)


def ones(*shape, **options):
    return torch.ones(shape, **options)


IMAGE, FILTERS, HEADS = ones(2, 4, 6, 6), ones(6, 4, 3, 3), ones(1, 2, 5, 8)
STEPS = [1, 1], [0, 0], [1, 1], False, [0, 0], 1
LEFT = {
    "mixed types": lambda: ones(9, 9) @ ones(9, 9).double(),
    "mixed term": lambda: torch.addmm(ones(9).double(), ones(9, 9), ones(9, 9)),
    "integers": lambda: (ones(9, 9).long() @ ones(9, 9).long()).float(),
    "empty sums": lambda: torch.addmm(ones(3), ones(3, 0), ones(0, 3)),
    "huge scalar": lambda: torch.addmm(ones(9), ones(9, 9), ones(9, 9), alpha=1e300),
    "complex scalar": lambda: torch.addmm(ones(9), ones(9, 9), ones(9, 9), beta=1j),
    "long term": lambda: torch.addmv(ones(9, 1), ones(9, 9), ones(9)),
    "channels": lambda: torch.conv2d(IMAGE, FILTERS[:, :3]),
    "groups": lambda: torch.conv2d(IMAGE, FILTERS[:5, :2], groups=2),
    "no groups": lambda: torch.conv2d(IMAGE, FILTERS, groups=0),
    "small image": lambda: torch.conv2d(IMAGE[..., :2], FILTERS),
    "bias": lambda: torch.conv2d(IMAGE, FILTERS, ones(1)),
    "bias type": lambda: torch.conv2d(IMAGE, FILTERS, ones(6).double()),
    "weight type": lambda: torch.conv2d(IMAGE, FILTERS.bfloat16()),
    "stride": lambda: torch.conv2d(IMAGE, FILTERS, stride=0),
    "strides": lambda: torch.conv2d(IMAGE, FILTERS, stride=(1, 1, 1)),
    "padding": lambda: torch.conv2d(IMAGE, FILTERS, padding=-1),
    "output padding": lambda: torch.conv_transpose2d(IMAGE, ones(4, 2, 3, 3), output_padding=1),
    "no batch": lambda: torch.conv2d(IMAGE[:0], FILTERS),
    "oneDNN's layout": lambda: torch.conv2d(IMAGE.to_mkldnn(), FILTERS).to_dense(),
    "sparse": lambda: torch.conv2d(IMAGE.to_sparse(), FILTERS),
    "no memory": lambda: ones(*torch.conv2d(IMAGE.to("meta"), FILTERS.to("meta")).shape),
    "rank of dy": lambda: aten.convolution_backward(
        ones(6, 4, 4), IMAGE, FILTERS, [6], *STEPS, [True] * 3
    ),
    "scale of 0": lambda: functional.scaled_dot_product_attention(HEADS, HEADS, HEADS, scale=0),
    "complex rfft": lambda: aten._fft_r2c(ones(8, dtype=torch.complex64), [0], 0, True),
    "real irfft": lambda: aten._fft_c2r(ones(5), [0], 0, 8),
    "normalization": lambda: aten._fft_r2c(ones(8), [0], 7, True),
    "nine axes": lambda: torch.fft.rfft(ones(*[2] * 9)),
}


@pytest.mark.parametrize("name", LEFT)
def test_bad_and_unusual_operands_are_left_to_pytorch(name, capfd):
    assert not check(LEFT[name])
    assert capfd.readouterr() == ("", "")


def test_amx_keeps_what_it_would_do_faster():
    def left(kind):
        x = torch.ones(1, 2, 32, 32, dtype=kind)
        with accelerated(amx=True) as counts:
            functional.scaled_dot_product_attention(
                x, torch.conv2d(x, ones(2, 2, 1, 1).to(x)), x @ x
            )
        return {name for name, reason in counts if reason == "PyTorch has AMX for this type"}

    assert left(torch.bfloat16) == {"bmm", "convolution", "flash_attention"}
    assert left(torch.float32) == left(torch.float64) == set()
    for name, family in {"bmm": "matmul", "convolution": "conv"}.items():
        setting = getattr(torch.backends.mkldnn, family)
        before, setting.fp32_precision = setting.fp32_precision, "bf16"
        try:
            assert left(torch.float32) == {name}
        finally:
            setting.fp32_precision = before


def test_what_would_be_no_faster_is_left():
    def attention(keys):
        return functional.scaled_dot_product_attention(ones(1, 2, 40, 8), *ones(2, 1, 2, keys, 8))

    for name, call, slow, fast in [
        ("mm", lambda n: ones(n, n) @ ones(n, n), 4, 32),
        ("convolution", lambda n: torch.conv2d(ones(1, 8, 99, 99), ones(n, 8, 1, 1)), 1, 32),
        ("flash_attention", attention, 2, 40),
    ]:
        with accelerated(every_call=False) as counts:
            call(slow), call(fast), call(fast)
        assert counts == {(name, "mulacc would be no faster"): 1, (name, None): 2}


def test_turning_it_off_restores_pytorchs_bits():
    a = torch.randn(70, 900)
    own = a @ a.T
    with accelerated(every_call=False) as counts:
        ours = a @ a.T
    assert counts == {("mm", None): 1}
    assert torch.equal(ours, torch.as_tensor(mulacc.matmul(a, a.T)))
    assert torch.equal(a @ a.T, own)
    assert [row.calls for row in acceleration.rows()] == [1]


def test_it_may_be_switched_while_other_threads_compute():
    a, stop, wrong = torch.ones(40, 40), threading.Event(), []

    def compute():
        while not stop.is_set():
            if not torch.fft.irfft(torch.fft.rfft(a @ a)).allclose(40 * a):
                wrong.append(1)

    threads = [threading.Thread(target=compute) for _ in range(2)]
    for thread in threads:
        thread.start()
    for turn in range(200):
        mulacc.accelerate(turn % 2 == 0)
        torch.mm(a, a)
    stop.set()
    for thread in threads:
        thread.join()
    assert not wrong


def test_autocast_and_second_derivatives():
    net = torch.nn.Sequential(torch.nn.Conv1d(3, 4, 3), torch.nn.Tanh(), torch.nn.Linear(6, 5))
    x = torch.randn(2, 3, 8)
    with torch.autocast("cpu"):
        expected = net(x)
        with accelerated() as counts:
            torch.testing.assert_close(net(x), expected, rtol=0.02, atol=0.02)
    assert served(counts) == {"convolution", "addmm"}
    with accelerated() as counts:
        assert torch.autograd.gradgradcheck(
            net.double(), x.double().requires_grad_(), fast_mode=True
        )
    assert served(counts) >= {"convolution_backward", "mm"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_compiled_graphs_get_the_layouts_that_they_assert():
    def network(x, w):
        y = torch.conv2d(x, w, padding=1)
        y = functional.scaled_dot_product_attention(y, y, y)
        return torch.fft.rfft2(y @ y, dim=(3, 1)).abs().sum()

    x, w = torch.randn(2, 4, 16, 16), torch.randn(8, 4, 3, 3).mul(0.1).requires_grad_()
    expected = torch.autograd.grad(network(x, w), w)
    with accelerated() as counts, pytest.warns(UserWarning, match="complex"):
        got = torch.autograd.grad(torch.compile(network)(x, w), w)
    torch.testing.assert_close(got, expected, rtol=1e-3, atol=1)
    assert served(counts) >= {"convolution", "convolution_backward", "bmm", "_fft_r2c"}


def test_an_operator_that_fails_its_check_stays_pytorchs(monkeypatch):
    samples, results = host._samples(), iter([0.0, 1.0])
    faulty = {
        "mm": lambda: samples["mm"]() + next(results),
        "bmm": samples["addmv"],
        "addmm": lambda: torch.mm(ones(2, 3), ones(2, 3)),
    }
    monkeypatch.setattr(host, "_samples", lambda: samples | faulty)
    checked = host.Host()
    assert [what[:40] for what in checked.missed] == [
        "torch mm: its result differs from PyTorc",
        "torch addmm: its check failed with Runti",
        "torch bmm: mulacc did not serve its chec",
    ]
    checked.start_counting()
    checked.switch(True)
    try:
        torch.fft.rfft(ones(64, 64) @ ones(64, 64))
    finally:
        checked.switch(False)
    assert [row.operator for row in checked.rows()] == ["torch _fft_r2c"]


def test_a_bad_argument_is_named():
    with pytest.raises(TypeError, match="enabled is 'torch'"):
        mulacc.accelerate("torch")
