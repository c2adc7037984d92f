"""Scatter-add, the options of cross-entropy and AdamW, against NumPy and PyTorch."""

import ml_dtypes
import numpy as np
import pytest

import mulacc
from mulacc import nn
from nn_support import CONTEXTS, FLOATS, assert_close, assert_same_bits, layouts, variations, wide
from support import random


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("table", "axis", "places"),
    [
        ((7,), 0, (3000,)),
        ((5000,), 0, (4, 3)),
        ((9, 13), 0, (5, 2, 30)),
        ((900, 70), 0, (40,)),
        ((6, 2100), 0, (3, 9)),
        ((3, 8, 66), 1, (50,)),
        ((70, 5), 1, (30,)),
        ((1, 3), 0, ()),
    ],
    ids=str,
)
def test_scatter_add_has_the_bits_of_a_loop(table, axis, places, dtype):
    indices = np.random.default_rng(0).integers(-table[axis], table[axis], places)
    indices = np.where(indices % 3, indices, indices.flat[0])
    before, x = random(dtype, table, (*table[:axis], *places, *table[axis + 1 :]))
    expected = before.astype(np.float32)
    np.add.at(expected, (slice(None),) * axis + (indices,), x.astype(np.float32))
    for i, (lying, context) in enumerate(variations(x)):
        for out in list(layouts(before.copy()))[i % 2 :: 2]:
            chosen = np.array(indices, [np.int32, np.int64][i % 2], order="CFC"[i % 3])
            assert nn.scatter_add(lying, chosen, axis, out=out, context=context) is out
            assert_same_bits(out.astype(dtype), expected.astype(dtype))
            out[...] = before


def test_scatter_add_refuses_a_bad_index_before_it_writes():
    out = np.zeros((3, 2), np.float32)
    with pytest.raises(IndexError, match=r"indices\[1\] is 3.* 3 entries"):
        nn.scatter_add(np.ones((2, 2), np.float32), [0, 3], out=out)
    with pytest.raises(ValueError, match=r"x has the shape \[2, 3\]; it must be \[2, 2\]"):
        nn.scatter_add(np.ones((2, 3), np.float32), [0, 1], out=out)
    assert not out.any()


@pytest.mark.parametrize("seed", range(36))
def test_cross_entropy_agrees_with_pytorch(seed):
    torch = pytest.importorskip("torch")
    g, dtype = np.random.default_rng(seed), FLOATS[seed % 3]
    shape = [(9, 5), (700, 3), (5, 5000), (2, 21, 6, 7)][seed % 4]
    reduction = ["mean", "sum", "none"][seed // 12]
    labels = g.integers(0, shape[1], shape[:1] + shape[2:])
    x, weight, dloss = random(dtype, shape, shape[1], labels.shape * (reduction == "none"))
    how = {"label_smoothing": g.choice([0, 0, 0.1, 1]), "reduction": reduction}
    if g.random() < 0.7:
        how["ignore_index"] = int(g.choice([-100, 1]))
        labels[g.random(labels.shape) < 0.3] = how["ignore_index"]
        labels.flat[0] = 0
    weight = abs(weight) if g.random() < 0.6 else None
    scores = torch.from_numpy(wide(x)).requires_grad_()
    weights = None if weight is None else torch.from_numpy(wide(weight))
    loss = torch.nn.functional.cross_entropy(scores, torch.from_numpy(labels), weights, **how)
    loss.backward(3 * torch.from_numpy(wide(dloss)))
    for lying, chosen, context in variations(x, labels):
        how |= {"weight": weight, "dloss": dloss, "context": context}
        ours, dx = nn.cross_entropy(lying, chosen, 1, gradient=True, gradient_scale=3, **how)
        assert_close(ours, loss.detach().numpy(), 1)
        assert_close(dx, scores.grad.numpy(), scores.grad.abs().max().item())
        assert_same_bits(nn.cross_entropy(lying, chosen, 1, **how), ours)


def test_what_is_ignored_gets_zeros_whatever_it_holds():
    x = np.float32([[np.nan, 1], [0, 0], [np.inf, -np.inf]])
    loss, dx = nn.cross_entropy(x, [7, 1, 7], ignore_index=7, gradient=True, label_smoothing=0.5)
    np.testing.assert_allclose(loss, np.log(2), 1e-6)
    assert dx.tolist() == [[0, 0], [0.25, -0.25], [0, 0]]
    loss, dx = nn.cross_entropy(x, [7, 7, 7], ignore_index=7, gradient=True)
    assert not loss.any() | dx.any()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ignore_index": -100}, IndexError, "5 at .* 1, .* 3 classes"),
        ({"weight": [1, 2]}, ValueError, r"class_weights has the shape \[2\]"),
        ({"label_smoothing": 1.5}, ValueError, "label_smoothing is 1.5"),
        ({"dloss": [1, 2]}, ValueError, "dloss has axes"),
        ({"dloss": [1, 2, 3], "reduction": "none"}, ValueError, "dloss"),
        ({"ignore_index": 2**63}, ValueError, "int64"),
    ],
)
def test_cross_entropy_refuses(options, error, message):
    with pytest.raises(error, match=message):
        nn.cross_entropy(np.ones((2, 3), np.float32), [0, 5], **options)


SHAPES = [(), (3,), (0, 4), (70, 9), (40_000,), (2, 3, 130)]


def zeros_like(arrays, dtype=np.float32):
    return [np.zeros_like(x, dtype) for x in arrays]


@pytest.mark.parametrize("i", range(7))
def test_adamw_agrees_with_pytorch(i):
    torch = pytest.importorskip("torch")
    g = np.random.default_rng(i)
    weights = [[*layouts(x)][i if x.ndim else 0] for x in random(np.float32, *SHAPES)]
    theirs = [torch.from_numpy(wide(x).copy()) for x in weights]
    how = {"betas": (0.8, [0.999, 0.5][i % 2]), "weight_decay": i / 9, "maximize": i == 2}
    optimiser = torch.optim.AdamW(theirs, 0.02, **how)
    state = zeros_like(weights), [np.zeros(shape, np.float32) for shape in SHAPES]
    steps = np.zeros((), [np.int64, np.int32, np.float32][i % 3])
    copies = zeros_like(weights, ml_dtypes.bfloat16) if i % 2 else None
    for _ in range(5):
        gradients = [g.standard_normal(shape).astype(FLOATS[i % 3]) for shape in SHAPES]
        for x, gradient in zip(theirs, gradients, strict=True):
            x.grad = torch.tensor(wide(gradient) / 4)
        optimiser.step()
        how |= {"rate_scale": np.array(2), "gradient_scale": 0.25, "context": CONTEXTS[i % 4]}
        nn.adamw(weights, gradients, *state, steps, rate=0.01, copies=copies, **how)
    assert steps == 5
    for j, (ours, right) in enumerate(zip(weights, theirs, strict=True)):
        assert_close(ours, right.numpy(), 1, 16)
        assert_close(state[1][j], optimiser.state[right]["exp_avg_sq"].numpy(), 0, 16)
        if copies:
            assert_same_bits(copies[j], ours.astype(np.float32).astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_narrow_weights_are_rounded_once(dtype):
    weights, gradients = random(dtype, *SHAPES), random(dtype, *SHAPES[::-1])[::-1]
    exact = [x.astype(np.float32) for x in weights]
    for w in weights, exact:
        nn.adamw(w, gradients, zeros_like(w), zeros_like(w), np.array(3), rate=0.1)
    for ours, right in zip(weights, exact, strict=True):
        assert_same_bits(ours, right.astype(dtype))


def test_a_bound_step_follows_its_arrays_and_skips_an_overflow():
    w, gradient, m, v = np.zeros((4, 5), np.float32)
    steps, scale = np.array(0), np.ones((), np.float32)
    step = mulacc.bind(nn.adamw, [w], [gradient], [m], [v], steps, rate=1, gradient_scale=scale)
    for gradient[:], scale[...] in (2, 1), (np.inf, 0), (np.nan, np.nan), (4, 0.5):
        step()
    assert steps == 2
    np.testing.assert_allclose(w, -1.99, 1e-5)


def test_the_query_of_adamw_takes_no_step_and_its_workspace_serves():
    arguments = *([x] for x in np.ones((4, 5), np.float32)), np.array(0)
    size = mulacc.query(nn.adamw, *arguments)["workspace_bytes"]
    with pytest.raises(ValueError, match="workspace"):
        nn.adamw(*arguments, workspace=bytearray(size - 1))
    nn.adamw(*arguments, workspace=bytearray(size))
    assert arguments[-1] == 1


def test_adamw_refuses_before_it_writes():
    memory, steps = np.ones((8, 4), np.float32), np.array(0)
    w, g, m, v = map(list, memory.reshape(4, 2, 4))
    for arguments, options, error, message in [
        (([w[0], w[0]], g, m, v, steps), {}, ValueError, r"w\[.\] overlaps w\[.\]"),
        ((w, g, m, [v[0], g[0]], steps), {}, ValueError, r"(g\[0\].*v\[1\]|v\[1\].*g\[0\])"),
        ((w, g, [m[0], m[1][:3]], v, steps), {}, ValueError, r"m\[1\] has the shape \[3\]"),
        ((w, g[:1], m, v, steps), {}, ValueError, "gradients has 1 arrays, but weights has 2"),
        ((w[0], g, m, v, steps), {}, TypeError, "weights is a ndarray"),
        ((w, g, m, [v[0], np.ones(4)], steps), {}, TypeError, r"second_moments\[1\] has dtype"),
        ((w, g, m, v, 0), {}, TypeError, "steps is a int"),
        ((w, g, m, v, np.array([0, 0])), {}, ValueError, "one element"),
        ((w, g, m, v, np.array(-1)), {}, IndexError, "t is -1"),
        ((w, g, m, v, steps), {"betas": (0.9, 1)}, ValueError, "beta2 is 1"),
        ((w, g, m, v, steps), {"rate": np.nan}, ValueError, "rate is nan"),
    ]:
        with pytest.raises(error, match=message):
            nn.adamw(*arguments, **options)
    assert steps == 0
    assert (memory == 1).all()
