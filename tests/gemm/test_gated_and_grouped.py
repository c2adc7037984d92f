"""Gated and grouped products, against the plain products and NumPy steps that they replace."""

import pickle
from functools import partial

import gguf
import numpy as np
import pytest

import mulacc
from mulacc import grouped_matmul, matmul, nn
from support import ACTIVATIONS, random
from sweep import BF16, NARROW_FLOATS, Draw, sweep

KINDS = ["f32", "f64", "narrow", "codes", "integers", "blocks"]
each_kind = pytest.mark.parametrize("kind", KINDS)


def q4_0(w):
    return gguf.quants.quantize(w.swapaxes(-1, -2).copy(), gguf.GGMLQuantizationType.Q4_0)


def activations(draw, kind, *shape):
    if kind == "integers":
        scale = 0.01 + abs(draw.array(np.float32, *draw.one((), (shape[-2], 1)), finite=True)) / 99
        zero = draw.one(None, 3, abs(draw.array(np.int8, shape[-2], 1) // 2))
        return mulacc.Quantized(draw.array(draw.one(np.int8, np.uint8), *shape), scale, zero)
    dtype = {"f32": np.float32, "f64": np.float64}.get(kind) or draw.choice(NARROW_FLOATS)
    return draw.array(dtype, *shape, finite=True)


def weights(draw, kind, *shape):
    """Return a matrix or a stack of this kind, perhaps packed, and the options that go with it."""
    context, dtype = mulacc.Context(isa=draw.isa), np.float64 if kind == "f64" else np.float32
    w = draw.array(dtype, *shape, finite=True)
    options = {"out_dtype": dtype}
    if kind in ("codes", "blocks"):
        options["quantize_a"] = draw.chance()
    if kind == "blocks":
        return mulacc.pack_blocks(
            q4_0(w), "q4_0", w.swapaxes(-1, -2).shape, context=context
        ), options
    if kind == "narrow":
        w = w.astype(draw.one(BF16, np.float16))
    elif kind == "integers":
        w = mulacc.quantize(w, draw.one("int8", "uint8"), axis=-1)
    elif kind == "codes":
        code, group = draw.one("int8", "uint8", "int4", "uint4"), draw.one(None, 32, 128)
        w = w if len(shape) == 2 or w.strides[0] > 8 else np.ascontiguousarray(w)
        w = mulacc.quantize(w, code, axis=-2 if group else -1, group_size=group)
    return mulacc.pack(w, context=context) if draw.chance() else w, options


def sizes(draw, kind):
    """Return m, n and k, which reach every method, and several strips and blocks of rows."""
    m = draw.one(1, draw.randint(2, 50), draw.size(1, 3000))
    n = draw.size(1, min(3000, 300_000 // m))
    k = draw.size(1, max(1, min(5000, 10**7 // (m * n), 200_000 // n, 300_000 // m)))
    return m, n, -(-k // 32) * 32 if kind == "blocks" else k


def terms(draw, dtype, shape, gated):
    """Return the epilogue's keywords, but for the bias."""
    options = {"activation": draw.one("silu", "gelu_tanh", "relu", None), "gated": gated}
    if draw.chance(0.3):
        options["alpha"] = 0.25
    if draw.chance(0.2):
        sums = (*shape[:-1], shape[-1] * (1 + gated))
        options |= {"c": draw.array(dtype, *sums, finite=True), "beta": -0.5}
    if draw.chance(0.3):
        options["addend"] = draw.array(dtype, *shape, finite=True)
    return options


def gated_call(kind, draw):
    m, n, k = sizes(draw, kind)
    batch = (draw.randint(2, 3),) if m * n < 20_000 and draw.chance(0.3) else ()
    a = activations(draw, kind, *batch, m, k)
    b, options = weights(draw, kind, k, 2 * n)
    dtype = options["out_dtype"]
    if batch and isinstance(b, np.ndarray):
        b = np.stack([b, b[::-1], -b][: batch[0]])
    options |= terms(draw, dtype, (*batch, m, n), True)
    if draw.chance(0.4):
        options["bias"] = draw.array(dtype, *draw.one((2 * n,), (m, 1)), finite=True)
    if draw.chance(0.3):
        options["out"] = draw.array(dtype, *batch, m, n)
    return partial(matmul, a, b, **options)


def finish(h, activation=None, gated=False, addend=0.0, **_):
    """Return the rest of an epilogue in float64, and the size of what its errors scale with."""
    h = h.astype(float)
    first, second = np.split(h, 2, -1) if gated else (h, 1)
    with np.errstate(over="ignore"):
        y = ACTIVATIONS[activation](first) * second + addend
    return y, (1 + abs(h).max(initial=0)) ** (1 + gated)


def before_activation(options):
    later = ("activation", "gated", "addend", "out", "a_rows", "out_rows")
    return {name: value for name, value in options.items() if name not in later}


def assert_near(got, expected, size, note):
    assert got.shape == expected.shape
    assert (abs(got - expected) <= 100 * np.finfo(got.dtype).eps * size).all(), note


@each_kind
def test_gated_is_the_product_and_then_the_gate(kind):
    for seed in range(25):
        call = gated_call(kind, draw := Draw(seed))
        context = mulacc.Context(isa=draw.isa)
        h = matmul(*call.args, **before_activation(call.keywords), context=context)
        assert_near(call(context=context), *finish(h, **call.keywords), seed)


def test_gated_has_the_bits_of_the_separate_calls():
    a, w, bias, addend = random(np.float32, (37, 600), (600, 2 * 333), 2 * 333, (37, 333))
    for b in (w, np.asfortranarray(w), mulacc.pack(w, "int4", group_size=32)):
        h = matmul(a, b, bias=bias, reproducible=True)
        y = nn.silu(h[:, :333], reproducible=True) * h[:, 333:] + addend
        call = partial(
            matmul, a, b, bias=bias, activation="silu", gated=True, addend=addend, reproducible=True
        )
        np.testing.assert_array_equal(call(), y)
        assert call(out_dtype=BF16).tobytes() == y.astype(BF16).tobytes()
        codes = call(out_dtype=np.int8, out_scale=4.0)
        np.testing.assert_array_equal(codes, np.clip(np.rint(y / 4), -128, 127))
        in_place = addend.copy()
        np.testing.assert_array_equal(call(addend=in_place, out=in_place), y)


def test_gated_edge_cases():
    a, w, bias = random(np.float32, (3, 4), (4, 6), 6)
    h = a @ w
    np.testing.assert_allclose(matmul(a[0], w, gated=True), h[0, :3] * h[0, 3:], 1e-5)
    assert (matmul(a[:, :0], w[:0], bias=bias, gated=True) == bias[:3] * bias[3:]).all()
    assert matmul(a, w[:, :0], gated=True).shape == (3, 0)
    codes = np.int8([[1, 2]])
    assert matmul(codes, np.int8([[1, 0], [1, 2]]), gated=True).tolist() == [[12.0]]
    w[0, 4] = np.nan
    assert (np.isnan(matmul(a, w, activation="silu", gated=True)) == [0, 1, 0]).all()


def test_gated_scratch_is_bounded():
    a, w = np.zeros((20_000, 64), np.float32), np.zeros((64, 20_000), np.float32)
    for b in (w, np.asfortranarray(w), w.astype(BF16)):
        choice = mulacc.query(matmul, a, b, gated=True, context=mulacc.Context(threads=1))
        assert choice["workspace_bytes"] < 8 << 20
    a, w = random(np.float32, (70, 50), (50, 300))
    size = mulacc.query(matmul, a, w, gated=True)["workspace_bytes"]
    got = matmul(a, w, gated=True, workspace=bytearray(size))
    np.testing.assert_array_equal(got, matmul(a, w, gated=True))


def test_gated_refusals():
    a, w = random(np.float32, (4, 4), (4, 8))
    out, codes = np.zeros((4, 4), np.float32), np.ones((4, 8), np.int8)
    for error, message, operands, options in [
        (ValueError, r"\[..., k, 2 n\]", (a, w[:, :7]), {}),
        (ValueError, r"\[..., k, 2 n\]", (a, w[:, 0]), {}),
        (ValueError, "out has shape", (a, w), {"out": np.zeros_like(w)}),
        (ValueError, "before the gate", (a, w), {"out": out, "bias": w[0, :4]}),
        (ValueError, "addend", (a, w), {"out": out, "addend": w}),
        (ValueError, "a c of its own", (a, w), {"out": out, "beta": 1}),
        (ValueError, "overlaps", (a, w), {"out": out, "bias": out[:, :1]}),
        (TypeError, "gated", (a * 1j, w), {}),
        (TypeError, "gated", (codes[:, :4], codes), {"out_dtype": np.int32}),
    ]:
        with pytest.raises(error, match=message):
            matmul(*operands, gated=True, **options)
    assert not out.any()


def grouped_call(kind, draw):
    rows, n, k = sizes(draw, kind)
    experts, gated = draw.size(1, max(1, min(40, 200_000 // (n * k)))), draw.chance(0.4)
    generator = np.random.default_rng(draw.randrange(99))
    counts = generator.multinomial(rows, generator.dirichlet([draw.one(0.2, 9)] * experts))
    stack, options = weights(draw, kind, experts, k, n * (1 + gated))
    dtype, in_a, in_out = options["out_dtype"], rows, rows
    if draw.chance(0.4):
        in_a = draw.size(1, rows)
        options["a_rows"] = generator.integers(in_a, size=rows).astype(draw.one("i4", "i8"))
    if draw.chance(0.4):
        in_out = rows + draw.one(0, 3)
        options["out_rows"] = generator.permutation(in_out)[:rows]
    if in_out > rows or draw.chance(0.2):
        options["out"] = draw.array(dtype, in_out, n, finite=True)
    if draw.chance(0.4):
        shape = draw.one((experts,), (1,), ())
        options["bias"] = draw.array(dtype, *shape, n * (1 + gated), finite=True)
    if isinstance(stack, np.ndarray | mulacc.PackedStack) and draw.chance(0.3):
        stack = list(stack)
    options |= terms(draw, dtype, (in_out, n), gated)
    return partial(grouped_matmul, activations(draw, kind, in_a, k), stack, counts, **options)


def rows_of(a, rows):
    if not isinstance(a, mulacc.Quantized):
        return a[rows]
    parts = (x[rows] if np.ndim(x) else x for x in (a.codes, a.scale, a.zero_point))
    return mulacc.Quantized(*parts)


@each_kind
def test_grouped_is_a_product_for_each_expert(kind):
    for seed in range(25):
        call = grouped_call(kind, draw := Draw(seed))
        (a, stack, counts), options = call.args, call.keywords
        context, everyone = mulacc.Context(isa=draw.isa), np.arange(counts.sum())
        before = np.copy(options.get("out"))
        got, left = call(context=context), np.ones(len(options.get("out", everyone)), bool)
        if isinstance(stack, mulacc.Quantized):
            stack = mulacc.pack(stack, context=context)
        for e, own in enumerate(np.split(everyone, counts.cumsum()[:-1])):
            sources, targets = (options.get(x, everyone)[own] for x in ("a_rows", "out_rows"))
            mine = options | {x: options[x][targets] for x in ("c", "addend") if x in options}
            if np.ndim(bias := options.get("bias")) == 2:
                mine["bias"] = bias[e % len(bias)]
            h = matmul(rows_of(a, sources), stack[e], **before_activation(mine), context=context)
            assert_near(got[targets], *finish(h, **mine), (seed, e))
            left[targets] = False
        assert not left.any() or (got[left] == before[left]).all()


@each_kind
def test_threads_change_no_bit(kind):
    sweep(partial(gated_call, kind), 12)
    sweep(partial(grouped_call, kind), 12)


def test_rows_so_long_that_an_expert_is_gathered_in_pieces():
    a, w = random(np.float32, (3, 300_000), (2, 300_000, 2))
    rows = np.arange(11) % 3
    got = grouped_matmul(a, w, [1, 10], a_rows=rows, reproducible=True)
    np.testing.assert_array_equal(got[1:], matmul(a, w[1], reproducible=True)[rows[1:]])


def test_a_bound_call_rereads_the_routing():
    a, w = random(np.float32, (4, 64), (5, 64, 6))
    stack, counts, rows = mulacc.pack(w, "bf16"), np.zeros(5, np.int32), np.zeros((2, 8), int)
    step = mulacc.bind(grouped_matmul, a, stack, counts, a_rows=rows[0], out_rows=rows[1])
    for seed in range(4):
        chosen = np.random.default_rng(seed).integers(5, size=8)
        counts[:], rows[1] = np.bincount(chosen, minlength=5), np.argsort(chosen)
        rows[0] = rows[1] // 2
        expected = [a[i // 2] @ stack[e].rows() for i, e in enumerate(chosen)]
        np.testing.assert_allclose(step(), expected, atol=1e-4)
    counts[0] += 1
    with pytest.raises((ValueError, IndexError), match="counts"):
        step()


def test_a_stack_packs_as_its_matrices_do():
    (w,) = random(np.float32, (3, 64, 10))
    stack = mulacc.pack(w, "uint4", group_size=32)
    assert (len(stack), stack.shape) == (3, w.shape)
    assert stack.nbytes == 3 * stack[0].nbytes
    for packed, matrix in zip(pickle.loads(pickle.dumps(stack)), w, strict=True):
        assert (packed.rows() == mulacc.pack(matrix, "uint4", group_size=32).rows()).all()
    for order in "CF":
        q = mulacc.quantize(np.array(w, order=order), "int4", axis=1, group_size=32)
        np.testing.assert_array_equal([x.rows() for x in mulacc.pack(q)], mulacc.dequantize(q))
    values = gguf.quants.dequantize(q4_0(w), gguf.GGMLQuantizationType.Q4_0).swapaxes(1, 2)
    stack = mulacc.pack_blocks(q4_0(w).tobytes(), "q4_0", (3, 10, 64))
    np.testing.assert_array_equal([x.rows() for x in stack], values)
    with pytest.raises(ValueError, match=r"shape\[::-1\]"):
        mulacc.pack_blocks(q4_0(w), "q4_0", (64, 10, 3))


def test_grouped_refusals():
    a, w = random(np.float32, (3, 4), (2, 4, 6))
    out, packed = np.zeros((3, 6), np.float32), mulacc.pack(w[0])
    nibbles = mulacc.quantize(np.asfortranarray(w), "int4")
    for error, message, operands, options in [
        (ValueError, "adds up to 2, but there are 3", (a, w, [1, 1]), {}),
        (ValueError, "more than the 3", (a, w, [2, 2]), {}),
        (IndexError, r"counts\[0\] is -1", (a, w, [-1, 4]), {}),
        (ValueError, "2 experts", (a, w, [1, 1, 1]), {}),
        (ValueError, r"\[E, k, n\]", (a, w[0], [3]), {}),
        (ValueError, r"\[rows, 4\]", (a[:, :3], w, [1, 2]), {}),
        (IndexError, r"a_rows\[2\] is 3", (a, w, [1, 2]), {"a_rows": [0, 0, 3]}),
        (IndexError, r"out_rows\[1\] is -1", (a, w, [1, 2]), {"out_rows": [0, -1, 1]}),
        (IndexError, r"out_rows\[2\] is 0", (a, w, [1, 2]), {"out_rows": [0, 1, 0]}),
        (ValueError, "as many rows", (a, w, [1, 2]), {"out_rows": [0, 1]}),
        (ValueError, "each of the 2 experts", (a, w, [1, 2]), {"bias": out + 1}),
        (ValueError, "expert 1 as b.*overlaps", (a[:, :3], [w[0, :3], out], [1, 2]), {}),
        (ValueError, "share bytes", (a, nibbles, [1, 2]), {}),
        (ValueError, r"experts\[1\] has shape", (a, [w[0], w[1, :, :2]], [1, 2]), {}),
        (TypeError, r"experts\[1\]", (a, [packed, w[1]], [1, 2]), {}),
        (TypeError, r"experts\[1\]", (a, [w[0], w[1].astype(float)], [1, 2]), {}),
    ]:
        with pytest.raises(error, match=message):
            grouped_matmul(*operands, out=out, **options)
    assert not out.any()
    assert grouped_matmul(a[:0], w, [0, 0]).shape == (0, 6)
    assert not grouped_matmul(a[:, :0], w[:, :0], [1, 2], a_rows=[2, 2, 0]).any()
