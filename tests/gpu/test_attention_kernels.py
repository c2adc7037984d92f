"""Attention on every kernel that a back end chooses among, against a reference in f64."""

import numpy as np
import pytest

import mulacc
from backend import BF16, F16, F32, WAYS, lying, normal
from mulacc import nn

# The output is rounded once, and the Tensor Cores round each weight to the same type.
TOLERANCE = {BF16: 2**-7, F16: 2**-10, F32: 2**-18}


def reference(q, k, v, causal=False, mask=None, scale=None, key_count=None):
    """Returns the result, and the same mean of the values' magnitudes, which bounds its error."""
    q, k, v = (x.astype(float) for x in (q, k, v))
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    queries, keys = q.shape[2], k.shape[2]
    seen = np.reshape(keys if key_count is None else key_count, (-1, 1, 1, 1))
    hidden = np.arange(keys) >= seen - causal * np.arange(queries)[::-1, None]
    scores = q @ np.nan_to_num(k).swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    scores = np.where(hidden, -np.inf, scores)
    weights = np.exp(scores - scores.max(3, keepdims=True, initial=-1e300))
    weights /= np.maximum(weights.sum(3, keepdims=True), 1e-300)
    return weights @ np.nan_to_num(v), weights @ abs(np.nan_to_num(v))


def check(backend, q, k, v, **options):
    got = backend.call(nn.attention, q, k, v, **options)
    options.pop("out", None)
    expected, magnitude = reference(q, k, v, **options)
    wrong = ~(abs(got.astype(float) - expected) <= TOLERANCE[got.dtype] * magnitude)
    assert not wrong.any(), f"{wrong.sum()} are wrong, from {np.argwhere(wrong)[0]} on"


def draw(seed, most):
    """A call of at most `most` scores, whose unused keys and values are NaN."""
    generator = np.random.default_rng(seed)

    def one(*choices):
        return choices[generator.integers(len(choices))]

    def size(limit):
        return int(np.exp(generator.uniform(0, np.log(max(limit, 1) + 1))))

    dtype = one(BF16, BF16, F16, F16, F32)
    width = one(8, 32, 40, 64, 64, 80, 96, 128, 128, 160, 192, 256, 13)
    values = one(width, width, width, 64, 128)
    batch, key_heads, group = one(1, 2, 3), one(1, 2, 5), one(1, 1, 2, 4, 7)
    each = most // (batch * key_heads * group)
    queries = one(1, size(16), size(each**0.5), int(each**0.5 * generator.uniform(0.3, 1)) + 1)
    keys = one(queries, size(each // queries // 8), min(each // queries, 3000) + 1)

    def operand(*shape):
        x = generator.standard_normal(shape, np.float32).astype(dtype)
        if generator.random() < 0.3:
            return x.swapaxes(1, 2).copy().swapaxes(1, 2)
        return lying(x, one("rows", "padded", "padded", "rows", "rows", one(*WAYS)))

    q, out = (operand(batch, key_heads * group, queries, n) for n in (width, values))
    k, v = (operand(one(batch, batch, 1), key_heads, keys, n) for n in (width, values))
    options = {"causal": one(False, True), "out": out}
    if generator.random() < 0.4:
        options["key_count"] = count = generator.integers(0, keys + 1, batch)
        for x in (k, v):
            for item, rows in enumerate(x):
                rows[:, count[item] if len(x) == batch else count.max() :] = np.nan
    if generator.random() < 0.25:
        mask = generator.standard_normal((batch, 1, one(1, queries), keys), np.float32)
        options["mask"] = one(mask > -0.5, mask, np.where(mask > 0, mask, -np.inf).astype(dtype))
    if generator.random() < 0.2:
        options["scale"] = one(-0.05, 0.01)
    return (q, k, v), options


@pytest.mark.parametrize("seed", range(12))
def test_random_calls(backend, seed):
    is_fast = backend.is_gpu and backend.info["processors"] >= 16
    for call in range(8 if is_fast else 1):
        operands, options = draw([seed, call], 600_000 if is_fast else 4000)
        check(backend, *operands, **options)


@pytest.fixture
def tensor_cores(backend):
    if not backend.is_gpu or backend.info["processors"] < 16:
        pytest.skip("this needs a large GPU")
    return backend


@pytest.mark.parametrize("width", [32, 64, 96, 128, 192, 256])
@pytest.mark.parametrize("dtype", [BF16, F16])
def test_enough_tiles_to_fill_a_gpu(tensor_cores, dtype, width):
    for heads, queries, keys in [(50, 380, 345), (36, 768, 128)]:
        q, k, v = (
            normal(dtype, 2, n, length, width)
            for n, length in [(heads, queries), (heads // 2, keys), (heads // 2, keys + 1)]
        )
        check(tensor_cores, q, k, v[:, :, 1:], causal=queries < 500 and dtype == BF16)


@pytest.mark.parametrize("width", [64, 128, 256])
def test_padding_on_either_side(tensor_cores, width):
    q, k = normal(BF16, 4, 2, 130, width), normal(BF16, 4, 2, 700, width)
    keys = np.arange(700)
    mask = np.array([keys < 333, keys > 500, keys % 7 > 0, keys < 0])[:, None, None]
    for causal in (False, True):
        check(tensor_cores, q, k, -k, mask=mask, causal=causal)


def test_causal_keys_that_outgrow_the_cache(tensor_cores):
    q, k = normal(BF16, 1, 1, 600, 128), normal(BF16, 1, 1, 700, 128)
    heads = [np.repeat(x, 150, 1) for x in (q, k, -k)]
    got = tensor_cores.call(nn.attention, *heads, causal=True)
    assert (got == got[:, :1]).all()
    expected, magnitude = reference(q, k, -k, causal=True)
    assert (abs(got[:, :1].astype(float) - expected) <= TOLERANCE[BF16] * magnitude).all()


@pytest.mark.parametrize("queries", [1, 40, 200])
@pytest.mark.parametrize("dtype", [BF16, F16])
def test_hard_rows_are_redone(tensor_cores, dtype, queries):
    q, k, v = (normal(dtype, 1, 2, n, 64) for n in (queries, 900, 901))
    v = v[:, :, 1:]
    huge = 1e30 if dtype == BF16 else 1e4
    check(tensor_cores, (q * huge).astype(dtype), (k * huge).astype(dtype), v, causal=True)
    largest = np.full_like(v, 3.38e38 if dtype == BF16 else 65504)
    check(tensor_cores, q, k, largest)
    k[:, :, -1], v[:, :, -1] = np.nan, np.nan
    got = tensor_cores.call(nn.attention, q, k, v, causal=True).astype(float)
    assert np.isnan(got[:, :, -1]).all()
    expected, magnitude = reference(q, k, v, causal=True)
    assert (abs(got - expected) <= TOLERANCE[dtype] * magnitude)[:, :, :-1].all()


@pytest.mark.parametrize("dtype", [BF16, F32])
def test_reproducible_rows_ignore_the_batch(tensor_cores, dtype):
    q, k = normal(dtype, 40, 4, 130, 64), normal(dtype, 40, 2, 500, 64)
    every = tensor_cores.call(nn.attention, q, k, -k, reproducible=True)
    one = tensor_cores.call(nn.attention, q[:1, :, :1], k[:1], -k[:1], reproducible=True)
    assert one.tobytes() == every[:1, :, :1].tobytes()


def test_split_keys_stay_within_the_workspace(tensor_cores):
    q, k = (tensor_cores.put(normal(BF16, 1, *shape, 128)) for shape in [(8, 1), (2, 5000)])
    options = {"context": tensor_cores.context}
    size = mulacc.query(nn.attention, q, k, k, **options)["workspace_bytes"]
    assert size
    memory = tensor_cores.put(np.full(size + 4096, 255, np.uint8))
    results = [nn.attention(q, k, k, workspace=w, **options) for w in (None, memory[:size])]
    assert len({mulacc.to_device(x, "cpu").tobytes() for x in results}) == 1
    assert (mulacc.to_device(memory, "cpu")[size:] == 255).all()
    with pytest.raises(ValueError, match="workspace"):
        nn.attention(q, k, k, workspace=memory[: size // 2], **options)
