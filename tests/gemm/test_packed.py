"""Packed weights: their results, attributes and lifetime."""

import copy
import os
import weakref
from pathlib import Path

import numpy as np
import pytest

import mulacc
from support import assert_product, random


@pytest.mark.parametrize("rows", [(), (0,), (1,), (7,), (150,), (2, 3, 5)], ids=str)
@pytest.mark.parametrize(("k", "n"), [(45, 70), (1, 1), (0, 3), (3, 0)])
def test_any_rows(rows, k, n, dtype):
    a, w, bias = random(dtype, (*rows, k), (k, n), n)
    got = mulacc.matmul(a, mulacc.pack(w), bias=bias, activation="relu")
    assert got.dtype == dtype
    assert_product(got, a, w, bias=bias, activation="relu")


def test_attributes(dtype):
    w = np.ones((300, 500), dtype)
    packed = mulacc.pack(w)
    assert (packed.shape, packed.dtype) == (w.shape, dtype)
    assert w.nbytes <= packed.nbytes < 2 * w.nbytes
    assert repr(packed) == f"<mulacc.Packed shape=(300, 500) dtype={dtype}>"


def test_types():
    narrow, wide = mulacc.pack([[1, 2]], dtype="float32"), mulacc.pack([[1, 2]])
    assert (narrow.dtype, wide.dtype) == (np.float32, np.float64)
    for a, packed in (([3.0], narrow), (np.float32([3]), wide)):
        got = mulacc.matmul(a, packed)
        assert (got.dtype, got.tolist()) == (packed.dtype, [3, 6])
    with pytest.raises(TypeError, match="b is packed as float32, but a is float64"):
        mulacc.matmul(np.ones(1), narrow)
    with pytest.raises(TypeError, match="b is packed as float32, but out is float64"):
        mulacc.matmul([1], narrow, out_dtype=float)


def test_bad_input():
    for shape in ((), (3,), (1, 2, 3, 4)):
        with pytest.raises(ValueError, match="w has shape"):
            mulacc.pack(np.ones(shape))
    with pytest.raises(TypeError, match="w has dtype int32"):
        mulacc.pack(np.ones((2, 2), np.int32))
    with pytest.raises(TypeError, match="s32 cannot be packed"):
        mulacc.pack(np.ones((2, 2)), dtype=np.int32)
    packed = mulacc.pack(np.ones((2, 2)))
    with pytest.raises(ValueError, match="k is 3 in a, 2 in b"):
        mulacc.matmul(np.ones(3), packed)
    with pytest.raises(TypeError, match="only be b"):
        mulacc.matmul(packed, np.ones(2))


def test_a_lower_cap_refuses_it():
    if mulacc.info()["isa"] == "scalar":
        pytest.skip("no instruction set is lower than the one in use")
    with pytest.raises(ValueError, match="scalar"):
        mulacc.matmul([1], mulacc.pack([[1]]), context=mulacc.Context(isa="scalar"))


def test_outlives_its_source_its_context_and_its_copies():
    w, context = np.ones((40, 40)), mulacc.Context(isa="scalar")
    packed = mulacc.pack(w, context=context)
    w[...] = np.nan
    gone = [weakref.ref(w), weakref.ref(context)]
    kept = copy.deepcopy({"layer": copy.copy(packed)})["layer"]
    del w, context, packed
    assert [reference() for reference in gone] == [None, None]
    assert mulacc.matmul(np.ones(40), kept).tolist() == [40] * 40


def test_memory_is_released():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    w = np.ones((1024, 1024), np.float32)
    before = resident_bytes()
    for _ in range(50):
        mulacc.pack(w)
    assert resident_bytes() - before < 10 * w.nbytes
