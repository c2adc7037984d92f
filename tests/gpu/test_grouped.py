"""The product of a mixture of experts, whose counts and rows are on the device."""

import random

import numpy as np
import pytest

import mulacc
from backend import BF16, F16, F32, F64, WAYS, assert_same, lying, normal, whole
from mulacc import grouped_matmul, to_device


def random_counts(draw, experts, most):
    """Some experts have no rows, and some end at the edge of a tile."""
    return np.array(
        [
            draw.choice([0, draw.randint(1, most), draw.randint(1, most), 64])
            for _ in range(experts)
        ],
        draw.choice([np.int32, np.int64]),
    )


def random_call(draw, dtype, experts, most):
    counts = random_counts(draw, experts, most)
    counts[draw.randrange(experts)] += 1
    rows, order = int(counts.sum()), np.random.default_rng(draw.getrandbits(30))
    unit, gated = draw.choice([1, 8, 8, 64]), draw.random() < 0.3
    k, n = (unit * draw.randint(1, 300 // unit) for _ in range(2))
    options = {"gated": gated, "activation": draw.choice([None, "relu"])}
    options["tf32"] = dtype == F32 and draw.random() < 0.4
    tokens = height = rows
    if draw.random() < 0.4:
        tokens = draw.randint(1, rows)
        options["a_rows"] = order.integers(tokens, size=rows)
    if draw.random() < 0.4:
        height = rows + draw.randint(0, 3)
        options["out_rows"] = order.permutation(height)[:rows].astype(np.int32)
    if draw.random() < 0.4:
        options["bias"] = whole(dtype, *draw.choice([(), (experts,)]), n << gated)
    if draw.random() < 0.2:
        options |= {"addend": whole(dtype, height, n), "alpha": 2}
    if draw.random() < 0.1:
        options["c"] = whole(dtype, height, n << gated)
    ways = [draw.choice(["rows", "columns", "padded", draw.choice(WAYS)]) for _ in range(3)]
    result = dtype if draw.random() < 0.7 or dtype == F64 else F32
    options["out"] = lying(whole(result, height, n), draw.choice(["rows", "padded", ways[2]]))
    a, b = whole(dtype, tokens, k, limit=1), whole(dtype, experts, k, n << gated, limit=2)
    return (lying(a, ways[0]), lying(b, ways[1]), counts), options


@pytest.mark.parametrize("dtype", [BF16, F16, F32, F64], ids=str)
@pytest.mark.parametrize(("experts", "most"), [(1, 200), (5, 6), (4, 400), (11, 90)])
def test_random_calls(backend, dtype, experts, most):
    draw = random.Random(f"{dtype} {experts}")
    for _ in range(12 if dtype.itemsize == 2 else 4):
        operands, options = random_call(draw, dtype, experts, most)
        backend.check(grouped_matmul, *operands, **options)


@pytest.mark.parametrize("gated", [False, True])
def test_many_tiles(large_gpu, gated):
    counts = np.int32([700, 0, 3000, 129, 1, 2500, 64, 1900])
    a, b = whole(BF16, counts.sum(), 200, limit=1), whole(BF16, 8, 2112, 200, limit=2)
    large_gpu.check(grouped_matmul, a, b.swapaxes(1, 2), counts, gated=gated, out_dtype=F32)


def test_more_experts_than_a_block_has_threads(backend):
    counts = np.random.default_rng(0).integers(3, size=1100)
    backend.check(grouped_matmul, whole(BF16, counts.sum(), 16), whole(BF16, 1100, 16, 8), counts)


@pytest.mark.parametrize("most", [3, 150])
@pytest.mark.parametrize("form", ["bf16", "int8", "int4", "uint4", "list", "quantized"])
def test_packed_and_listed_experts(backend, form, most):
    experts = 170 if most < 10 else 3
    counts = random_counts(random.Random(1), experts, most)
    a, w = normal(BF16, counts.sum(), 128), normal(BF16, experts, 128, 48)
    values = w.astype(F64)
    if form == "list":
        there = [backend.put(x.copy()) for x in w]
    elif form == "quantized":
        codes = mulacc.quantize(w, "int8", axis=2)
        there, values = backend.put(codes), mulacc.dequantize(codes)
    else:
        group = None if form == "bf16" else 32
        there = mulacc.pack(backend.put(w), form, group_size=group, context=backend.context)
        values = np.stack([to_device(x.rows(), "cpu") for x in there])
    got = grouped_matmul(
        backend.put(a), there, backend.put(counts), out_dtype=F32, context=backend.context
    )
    expected = grouped_matmul(a.astype(F64), values.astype(F64), counts)
    np.testing.assert_allclose(to_device(got, "cpu"), expected, atol=0.01 * abs(expected).max())


def test_without_sums_or_rows(backend):
    bias, counts = whole(F32, 2, 5), np.int32([1, 2])
    backend.check(grouped_matmul, whole(F32, 3, 0), whole(F32, 2, 0, 5), counts, bias=bias)
    backend.check(grouped_matmul, whole(F32, 0, 4), whole(F32, 2, 4, 5), 0 * counts)


def test_a_graph_reads_the_counts_at_each_launch(gpu):
    a, b, counts = whole(BF16, 150, 64), whole(BF16, 3, 64, 40), gpu.put(np.int32([150, 0, 0]))
    step = mulacc.capture(grouped_matmul, gpu.put(a), gpu.put(b), counts)
    for values in np.int32([[1, 2, 147], [0, 150, 0], [70, 0, 80]]):
        counts[...] = values
        assert_same(step().numpy(), grouped_matmul(a, b, values))


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
@pytest.mark.parametrize(
    "wrong",
    [
        {"counts": [2, 1]},
        {"counts": [3, 2]},
        {"counts": [5, -1]},
        {"counts": [2**40, 4 - 2**40]},
        {"a_rows": [0, 1, 4, 2]},
        {"out_rows": [0, 1, -1, 2]},
        {"out_rows": [0, 3, 3, 2]},
    ],
    ids=str,
)
def test_bad_counts_and_rows_are_faults(gpu, dtype, wrong):
    lists = {name: gpu.put(np.int64(x)) for name, x in ({"counts": [1, 3]} | wrong).items()}
    result = grouped_matmul(gpu.put(whole(dtype, 4, 16)), gpu.put(whole(dtype, 2, 16, 8)), **lists)
    with pytest.raises((IndexError, ValueError)):
        result.numpy()


def test_refusals_name_their_cause(gpu):
    a, w, counts = whole(F32, 4, 16), whole(F32, 16, 16), gpu.put(np.int32([1, 3]))
    with pytest.raises(NotImplementedError, match=r"experts\[1\] differs from the first"):
        grouped_matmul(gpu.put(a), [gpu.put(w), gpu.put(w.T)], counts)
    with pytest.raises(NotImplementedError, match="integer or quantised rows"):
        grouped_matmul(gpu.put(whole(np.int8, 4, 16)), gpu.put(whole(np.int8, 2, 16, 8)), counts)
    blocks = mulacc.pack_blocks(gpu.put(np.zeros(2 * 8 * 34, np.uint8)), "q8_0", (2, 8, 32))
    with pytest.raises(NotImplementedError, match="grouped product of block formats"):
        grouped_matmul(gpu.put(whole(F32, 4, 32)), blocks, counts)
    with pytest.raises(ValueError, match="host's memory"):
        grouped_matmul(gpu.put(a), [gpu.put(w)] * 2, [1, 3])
