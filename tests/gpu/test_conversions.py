"""Casts and quantisation on every back end."""

import itertools

import numpy as np
import pytest

import mulacc
from backend import BF16, F16, F32, F64, TABLE, WAYS, assert_same, lying, normal


@pytest.mark.parametrize("target", ["bf16", "f16", "tf32", "f32", "f64"])
def test_every_kind_of_value(backend, target):
    patterns = np.arange(1 << 16, dtype=np.uint32)
    low = np.uint32([0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001])
    singles = (patterns[:, None] << 16 | low).view(F32)
    with np.errstate(invalid="ignore"):
        doubles = singles.astype(F64) * (1 + 2.0**-40)
        for x in (*(patterns.astype(np.uint16).view(t) for t in (BF16, F16)), singles, doubles):
            backend.check(mulacc.cast, x, target)


def test_layouts(backend):
    x = normal(F32, 3, 37, 45)
    for way, out_way in itertools.product(WAYS, repeat=2):
        backend.check(
            mulacc.cast, lying(x, way), "bf16", out=lying(np.zeros(x.shape, BF16), out_way)
        )
    backend.check(mulacc.cast, x[0, :, :1], "f16", out=np.zeros(x.shape, F16))
    backend.check(mulacc.cast, x, "tf32", out=x)
    backend.check(mulacc.cast, x[:0], "f16")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int4", "uint4"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"axis": 0},
        {"axis": 2},
        {"group_size": 32},
        {"axis": 1, "group_size": 64},
        {"symmetric": False},
    ],
)
def test_quantising(backend, dtype, options):
    for source, way, rows in [
        (F32, "rows", 131),
        (BF16, "columns", 131),
        (F64, "scattered", 9),
        (F32, "rows", 0),
    ]:
        x = lying(normal(source, 3, rows, 77), way)
        x[1] = 0
        got, expected = backend.both(mulacc.quantize, x, dtype, **options)
        assert_same(got.scale, expected.scale)
        assert_same(got.codes, expected.codes)
        assert np.array_equal(got.zero_point, expected.zero_point)
        backend.check(mulacc.dequantize, expected, "f16")


def test_a_table(backend):
    x = normal(F32, 50, 100)
    got, expected = backend.both(mulacc.quantize, x, "uint4", group_size=32, table=TABLE)
    assert_same(got.codes, expected.codes)
    backend.check(mulacc.dequantize, expected)


def test_given_scales_round_ties_to_even_and_saturate(backend):
    x = np.float32([0.25, 0.75, 1.25, -0.25, 1e30, -1e30])
    q = backend.call(mulacc.quantize, x, "uint8", scale=0.5, zero_point=3)
    assert q.codes.tolist() == [3, 5, 5, 3, 255, 0]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_are_reported(backend, bad):
    x = normal(F32, 64, 64)
    x[9, 9] = bad
    for function in (mulacc.quantize, mulacc.pack):
        with pytest.raises(ValueError, match="only finite values"):
            backend.call(function, x, "int8")
    mulacc.synchronize(backend.context.device)


@pytest.mark.parametrize("a_type", [BF16, np.int8])
@pytest.mark.parametrize(("scale", "zero", "message"), [(0, 0, "scale"), (1, 300, "zero point")])
def test_bad_scales_and_zero_points_are_reported(backend, a_type, scale, zero, message):
    q = mulacc.Quantized(
        np.ones((64, 64), np.int8), np.full(64, scale, F32), np.full(64, zero, np.int32)
    )
    with pytest.raises(ValueError, match=message):
        backend.call(mulacc.matmul, np.ones((4, 64), a_type), q)
    with pytest.raises(ValueError, match=message):
        backend.call(mulacc.dequantize, q)


@pytest.mark.parametrize("index", [64, -65, 2**40])
def test_a_bad_index_is_reported(backend, index):
    packed = backend.call(mulacc.pack, normal(F32, 64, 8))
    with pytest.raises(IndexError):
        mulacc.to_device(packed.rows(backend.put(np.array([0, index]))), "cpu")
    mulacc.synchronize(backend.context.device)
