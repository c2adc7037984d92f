"""The thread count changes no bit of a network operator."""

import math
from functools import partial

import numpy as np
import pytest

import mulacc
from mulacc import nn
from sweep import ACTIVATIONS, NARROW_FLOATS, sweep


def floats(draw, *shape):
    return draw.array(draw.choice(NARROW_FLOATS), *shape)


def tensor(draw, *ranks):
    """With enough elements for several tasks."""
    return floats(draw, *draw.sizes(draw.choice(ranks), draw.size(70_000, 300_000)))


def random_numbers(shape, *, context):
    generator = nn.Philox(7)
    x = generator.normal(size=shape, context=context)
    return (
        x,
        generator.uniform(size=shape, context=context),
        generator.dropout(x, 0.3, context=context),
    )


def elements(draw):
    x = tensor(draw, 1, 2, 4)
    y = floats(draw, *(draw.one(size, size, 1) for size in x.shape))
    axis = draw.randrange(x.ndim)
    places = np.array(draw.choices(range(x.shape[axis]), k=x.shape[axis]))
    return draw.one(
        partial(draw.one(nn.exp, nn.log, nn.sqrt, nn.copy), x),
        partial(nn.activate, x, draw.choice(ACTIVATIONS)),
        partial(nn.activate_gradient, x, x[::-1], draw.choice(ACTIVATIONS)),
        partial(draw.one(nn.add, nn.multiply, nn.divide, nn.maximum), x, y),
        partial(nn.gather, x, places, axis),
        partial(nn.scatter, x, places, axis, out=np.zeros_like(x)),
        partial(random_numbers, x.shape),
    )


def groups(draw):
    x = tensor(draw, 1, 2, 2, 3, 4)
    axis, options = draw.randrange(x.ndim), {"reproducible": draw.chance(0.2)}
    axes = tuple(draw.sample(range(x.ndim), draw.randint(1, x.ndim)))
    labels = np.full(x.shape[:axis] + x.shape[axis + 1 :], draw.randrange(x.shape[axis]))
    return draw.one(
        partial(draw.one(nn.sum, nn.mean), x, axes, out_dtype=np.float32, **options),
        partial(draw.one(nn.max, nn.min, nn.argmax, nn.argmin), x, axis, **options),
        partial(nn.top_k, x, min(x.shape[axis], draw.size(1, 50)), axis, draw.chance()),
        partial(draw.one(nn.softmax, nn.log_softmax), x, axis, **options),
        partial(nn.cross_entropy, x, labels, axis, gradient=True, **options),
        partial(draw.one(nn.layer_norm, nn.rms_norm), x, x[0], axis=axis, **options),
    )


def batch_norm(draw):
    x = tensor(draw, 2, 3, 4)
    x = x.swapaxes(0, 1) if x.size == x.shape[1] else x
    weight, options = floats(draw, x.shape[1]), {"reproducible": draw.chance(0.2)}
    return draw.one(
        partial(nn.batch_norm, x, None, None, weight, weight, True, **options),
        partial(nn.batch_norm, x, weight, abs(weight), **options),
        partial(nn.batch_norm_gradient, x, floats(draw, *x.shape), weight, **options),
    )


def pooling(draw):
    x = floats(draw, *draw.sizes(draw.randint(3, 5), draw.size(20_000, 100_000)))
    window = [draw.one(size, min(size, draw.size(1, 12))) for size in x.shape[2:]]
    stride = [draw.size(max(1, size // 3), size + 1) for size in window]
    how = window, stride, [draw.one(0, (size - 1) // 2) for size in window]
    y, indices = nn.max_pool(x, *how, return_indices=True)
    codes = mulacc.Quantized(draw.array(np.int8, *x.shape), 0.1, 3)
    return draw.one(
        partial(nn.max_pool, x, *how, return_indices=True),
        partial(nn.avg_pool, x, *how, count_include_pad=draw.chance()),
        partial(draw.one(nn.max_pool, nn.avg_pool), codes, *how),
        partial(nn.max_pool_gradient, x.shape, y, indices, *how),
        partial(nn.avg_pool_gradient, x.shape, y, *how),
    )


def attention(draw):
    batch, heads, group = draw.one(1, 1, 2), draw.size(1, 4), draw.one(1, 1, 3)
    queries, width, values = draw.size(1, 200), draw.size(1, 80), draw.size(1, 80)
    work = math.prod((batch, heads, group, queries + 8, width + values + 16))
    keys = max(1, draw.size(10**6, 10**7) // work)
    options = {"causal": draw.chance(), "reproducible": draw.chance(0.2)}
    if draw.chance(0.4):
        mask = draw.array(np.float32, draw.one(queries, 1), keys, finite=True)
        options["mask"] = draw.one(mask, mask > 0)
    if draw.chance(0.3):
        options["key_count"] = np.array([draw.randint(0, keys) for _ in range(batch)])
    q = floats(draw, batch, heads * group, queries, width)
    k, v = (floats(draw, batch, heads, keys, size) for size in (width, values))
    return partial(nn.attention, q, k, v, **options)


def serving(draw):
    """A ragged batch on a paged cache, in which each key's heads lie side by side."""
    heads, group, width, size = (
        draw.size(1, 6),
        draw.one(1, 3, 4),
        draw.one(24, 32),
        draw.size(1, 40),
    )
    queries = [draw.one(0, 1, 1, 2, draw.size(1, 60)) for _ in range(draw.one(1, 1, 2, 5))]
    entries = draw.size(200, 3000 // len(queries)) // size + 1
    options = {
        "causal": draw.chance(),
        "window": draw.one(None, draw.size(1, 2000)),
        "soft_cap": draw.one(None, 5),
        "round_weights": draw.chance(),
        "query_start": np.cumsum([0, *queries]),
        "key_count": np.array([draw.randint(0, entries * size) for _ in queries]),
        "page_table": np.arange(len(queries) * entries).reshape(-1, entries) * 7 % 23,
    }
    if draw.chance(0.3):
        options["mask"] = np.arange(entries * size) % 400 > draw.size(1, 300)
    k = draw.array(np.float32, 23, size, heads, width, finite=True).copy().swapaxes(1, 2)
    q = floats(draw, 1, heads * group, sum(queries) + 1, width)
    k = mulacc.quantize(k, group_size=32) if draw.chance(0.3) else k.astype(q.dtype)
    return partial(nn.attention, q, k, k, **options)


def gradients(draw):
    x = tensor(draw, 2, 2, 3, 4)
    dy, axis = floats(draw, *x.shape), draw.randrange(x.ndim)
    options = {"reproducible": draw.chance(0.2)}
    groups = draw.choice([n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0])
    norm, weight = draw.one(nn.layer_norm_gradient, nn.rms_norm_gradient), floats(draw, x.shape[1])
    return draw.one(
        partial(draw.one(nn.softmax_gradient, nn.log_softmax_gradient), x, dy, axis, **options),
        partial(norm, x, dy, floats(draw, *x.shape[axis:]), axis=axis, addend=dy, **options),
        partial(norm, x, dy, **options),
        partial(nn.group_norm, x, groups, weight, weight, **options),
        partial(nn.group_norm_gradient, x, dy, groups, weight, **options),
        partial(nn.activate_gated_gradient, x, dy, x[::-1], draw.choice(ACTIVATIONS)),
    )


def added_to_a_copy(x, places, axis, table, *, context):
    return nn.scatter_add(x, places, axis, out=table.copy("K"), context=context)


def stepped(weights, gradients, *, context):
    weights, *moments = ([abs(x) for x in weights] for _ in range(3))
    nn.adamw(weights, gradients, *moments, np.array(2), context=context)
    return weights, moments


def training(draw):
    x = tensor(draw, 1, 2, 2, 3)
    axis, entries = draw.randrange(x.ndim), draw.size(1, 50)
    places = np.array(draw.choices(range(entries), k=x.shape[axis]))
    table = floats(draw, *x.shape[:axis], min(entries, x.shape[axis]), *x.shape[axis + 1 :])
    labels = np.resize(places % x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :])
    how = {"weight": floats(draw, x.shape[axis]), "ignore_index": 0, "label_smoothing": 0.1}
    weights = [floats(draw, *draw.sizes(2, draw.size(1, 90_000))) for _ in range(draw.size(1, 9))]
    return draw.one(
        partial(added_to_a_copy, x, places % table.shape[axis], axis, table),
        partial(nn.cross_entropy, x, labels, axis, gradient=True, **how),
        partial(stepped, weights, [floats(draw, *w.shape) for w in weights]),
    )


@pytest.mark.parametrize(
    "kind", [elements, groups, batch_norm, pooling, attention, serving, gradients, training]
)
def test_random_calls(kind):
    sweep(kind, 25)
