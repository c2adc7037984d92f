"""The weights of FP8, GPTQ and AWQ checkpoints, in the layouts that those store."""

import pickle
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import mulacc
from support import assert_product

FP8 = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
each_fp8 = pytest.mark.parametrize("name", FP8)
rng = np.random.default_rng


def fp8_weights(name, n, k):
    return (20 * rng([n, k]).standard_normal((n, k))).astype(FP8[name])


def spread(scale, block, shape):
    return scale.repeat(block[0], 0).repeat(block[1], 1)[: shape[0], : shape[1]]


@each_fp8
@pytest.mark.parametrize(
    ("shape", "block", "suffix"),
    [
        ((256, 384), (128, 128), ""),
        ((200, 640), (128, 256), ""),
        ((129, 576), (128, 128), "_32"),
        ((70, 256), (64, 64), "_32"),
        ((70, 160), (1, 32), "_32"),
        ((70, 384), (1, 384), ""),
        ((70, 96), (70, 96), "_32"),
        ((130, 300), (128, 128), None),
    ],
    ids=str,
)
def test_fp8_holds_the_products_of_codes_and_scales(name, shape, block, suffix):
    w = fp8_weights(name, *shape)
    grid = [-(-size // side) for size, side in zip(shape, block, strict=True)]
    scale = rng(0).uniform(-1e-2, 1e-2, grid).astype(np.float32)
    want = w.astype(np.float32) * spread(scale, block, shape)
    for codes, scales in (w, scale), (w.copy("F"), scale.astype(float, "F")):
        packed = mulacc.pack_fp8(codes, scales)
        assert (packed.shape, packed.format) == (
            shape[::-1],
            None if suffix is None else name + suffix,
        )
        np.testing.assert_array_equal(packed.columns(), want)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(packed)).columns(), want)
    for m in 1, 5, 40:
        a = rng(m).standard_normal((m, shape[1]), np.float32)
        assert_product(mulacc.matmul(a, packed), a, want.T)


@each_fp8
@pytest.mark.parametrize("isa", [None, "avx2", "scalar"])
def test_every_fp8_code(name, isa):
    codes = np.arange(256, dtype=np.uint8).reshape(2, 128)
    packed = mulacc.pack_fp8(codes, format=name, context=mulacc.Context(isa=isa))
    np.testing.assert_array_equal(packed.columns(), codes.view(FP8[name]).astype(np.float32))


def test_scales_for_the_tensor_or_for_rows():
    w, rows = fp8_weights("e4m3", 5, 128), np.float16([1, 2, 3, 4, 0.1])
    values = w.astype(np.float32)
    for scale in 3, 3.0, [3.0], np.float32(3), torch.tensor(3.0):
        np.testing.assert_array_equal(mulacc.pack_fp8(w, scale).columns(), 3 * values)
    np.testing.assert_array_equal(mulacc.pack_fp8(w, rows).columns(), rows[:, None] * values)


@each_fp8
def test_mx_exponents(name):
    w = fp8_weights(name, 9, 96)
    exponents = rng(0).integers(100, 150, (9, 3), np.uint8)
    exponents[0] = 0, 254, 255
    scale = exponents.view(ml_dtypes.float8_e8m0fnu)
    with np.errstate(over="ignore"):
        want = w.astype(np.float32) * scale.astype(np.float32).repeat(32, 1)
    for each in exponents, scale, torch.from_numpy(exponents).view(torch.float8_e8m0fnu):
        packed = mulacc.pack_fp8(w, each)
        assert packed.format == f"mxfp8_{name}"
        np.testing.assert_array_equal(packed.columns(), want)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(packed)).columns(), want)
    data = np.concatenate([exponents[..., None], w.view(np.uint8).reshape(9, 3, 32)], 2)
    np.testing.assert_array_equal(mulacc.pack_blocks(data, packed.format, (9, 96)).columns(), want)


@each_fp8
@pytest.mark.parametrize(("suffix", "width"), [("", 128), ("_32", 32)])
def test_the_bytes_of_fp8_blocks(name, suffix, width):
    w = fp8_weights(name, 6, width)
    scale = rng(0).uniform(1, 2, (6, 1)).astype("<f4")
    data = np.concatenate([scale.view(np.uint8), w.view(np.uint8)], 1).ravel()
    got = mulacc.pack_blocks(data, name + suffix, (3, 2 * width)).columns()
    np.testing.assert_array_equal(got, (w.astype(np.float32) * scale).reshape(3, -1))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_pytorchs_fp8_parameters(dtype):
    w = torch.from_numpy(rng(0).standard_normal((130, 128))).to(dtype)
    scale = torch.nn.Parameter(torch.tensor([[0.5], [0.3]], dtype=torch.bfloat16))
    want = w.float() * scale.detach().float().repeat_interleave(128, 0)[:130]
    np.testing.assert_array_equal(mulacc.pack_fp8(w, scale).columns(), want.numpy())


def test_fp8_takes_little_more_memory_than_its_codes():
    w = fp8_weights("e4m3", 256, 1024)
    assert mulacc.pack_fp8(w, np.ones((2, 8))).nbytes < 1.04 * w.size


@pytest.mark.parametrize(("n", "k"), [(0, 128), (5, 0), (0, 0)])
def test_empty_fp8_weights(n, k):
    assert mulacc.pack_fp8(fp8_weights("e4m3", n, k)).rows().shape == (k, n)


W = np.zeros((6, 384), FP8["e4m3"])


@pytest.mark.parametrize(
    ("w", "scale", "format", "error", "words"),
    [
        (W.astype(np.float32), 1, None, TypeError, "w has dtype float32"),
        (W.view(ml_dtypes.float8_e4m3fnuz), 1, None, TypeError, "float8_e4m3fnuz"),
        (W.view(np.uint8), 1, None, ValueError, 'must be "e4m3" or "e5m2"'),
        (W, 1, "e5m2", ValueError, 'must be "e4m3"$'),
        (W[0], 1, None, ValueError, r"must be an \[n, k\] matrix"),
        (W, np.ones(384), None, ValueError, "a vector of 6"),
        (W, np.ones((6, 4)), None, ValueError, "powers of two"),
        (W, np.ones((6, 24)), None, ValueError, "changes every 16 weights"),
        (W, np.ones((6, 3), np.int32), None, TypeError, "scale has dtype int32"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_fp8_arguments(w, scale, format, error, words):
    with pytest.raises(error, match=words):
        mulacc.pack_fp8(w, scale, format=format)


def words_of(codes, axis, order=range(8), dtype=np.int32):
    """Return words whose nibble i, from the lowest, is code number order[i] of each run."""
    codes = np.moveaxis(codes, axis, -1).astype(np.uint64) & np.uint64(15)
    words = sum(codes[..., at :: len(order)] << np.uint64(4 * i) for i, at in enumerate(order))
    return np.ascontiguousarray(np.moveaxis(words.astype(dtype), -1, axis))


def recipe(name):
    """Return the function that docs/precision.md defines under this name."""
    page = (Path(__file__).parents[2] / "docs/precision.md").read_text()
    scope = {"np": np, "mulacc": mulacc}
    exec(re.search(rf"^def {name}\(.*?(?=^```)", page, re.M | re.S)[0], scope)
    return scope[name]


def checkpoint(k, n, group_size):
    """Return codes, zero points and scales."""
    random, groups = rng([k, n]), k // group_size
    scales = random.uniform(1e-3, 1e-2, (groups, n)).astype(np.float16)
    return random.integers(0, 16, (k, n)), random.integers(0, 16, (groups, n)), scales


@pytest.mark.parametrize(
    ("group_size", "act_order"), [(32, False), (128, False), (128, True), (-1, False)]
)
@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def test_gptq_loads_as_documented(group_size, act_order, kind):
    k, n = 384, 72
    codes, zeros, scales = checkpoint(k, n, k if group_size < 0 else group_size)
    g_idx = np.arange(k, dtype=np.int32) // (k // len(scales))
    g_idx = rng(0).permutation(g_idx) if act_order else g_idx
    w = np.float32(scales)[g_idx] * np.float32(codes - zeros[g_idx])
    tensors = words_of(codes, 0), words_of(zeros - 1, 1), scales, g_idx
    packed, order = recipe("load_gptq")(*map(kind, tensors), group_size)
    np.testing.assert_array_equal(packed.rows(), w[order])
    assert act_order or (order == np.arange(k)).all()
    x = rng(1).standard_normal((3, k), np.float32)
    assert_product(mulacc.matmul(x[:, order], packed), x, w)


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def test_awq_loads_as_documented(kind):
    codes, zeros, scales = checkpoint(256, 72, 128)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    tensors = words_of(codes, 1, order), words_of(zeros, 1, order), scales
    packed = recipe("load_awq")(*map(kind, tensors), 128)
    w = np.float32(scales).repeat(128, 0) * np.float32(codes - zeros.repeat(128, 0))
    np.testing.assert_array_equal(packed.rows(), w)


@pytest.mark.parametrize("dtype", ["u1", "i1", "<u2", ">i4", "<i8"])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("signed", [False, True])
def test_nibbles_in_any_word_and_along_any_axis(dtype, axis, signed):
    codes = rng(0).integers(0, 16, (16, 32, 16)) - 8 * signed
    order = rng(1).permutation(2 * np.dtype(dtype).itemsize).tolist()
    size = codes.shape[axis] - 1
    q = mulacc.Quantized.from_nibbles(
        words_of(codes, axis, order, dtype),
        0.5,
        dtype="int4" if signed else "uint4",
        nibble_axis=axis,
        order=order,
        size=size,
    )
    want = codes.take(range(size), axis)
    np.testing.assert_array_equal(q.codes, want)
    for each in q, q.T.T, pickle.loads(pickle.dumps(q)):
        np.testing.assert_array_equal(mulacc.dequantize(each), want / 2)


def test_dense_nibbles_are_not_copied():
    pairs = np.uint8([[0x21, 0x43]])
    q = mulacc.Quantized.from_nibbles(pairs)
    pairs[0, 1] = 0x65
    np.testing.assert_array_equal(mulacc.matmul(np.float32([2]), q), [2, 4, 10, 12])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"words": np.ones(2)}, TypeError, "must hold integers"),
        ({"dtype": "uint8"}, TypeError, "int4 or uint4"),
        ({"order": [0, 0]}, ValueError, "each of 0 to 1 once"),
        ({"size": 2}, ValueError, "from 3 to 4 codes"),
        ({"nibble_axis": 1}, ValueError, "axis"),
    ],
)
def test_bad_nibble_arguments(options, error, words):
    with pytest.raises(error, match=words):
        mulacc.Quantized.from_nibbles(**{"words": np.uint8([1, 2])} | options)
