"""Arrays of any layout give the right result, and only those that must be are copied."""

import tracemalloc

import numpy as np
import pytest

import mulacc
from support import assert_product, byte_swapped, odd_strides, random


def spaced(x):
    view = np.full([2 * size + 1 for size in x.shape], np.nan, x.dtype)[1::2, 1::2]
    view[...] = x
    return view


def backwards(x):
    return np.flip(np.flip(x).copy())


def unaligned(x):
    return np.ndarray(x.shape, x.dtype, bytearray(b"\0" + x.tobytes()), offset=1)


def nothing_masked(x):
    return np.ma.array(x, mask=False)


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def one_row_repeated(x):
    return np.broadcast_to(x[0], x.shape)


IN_PLACE = [np.array, np.asfortranarray, spaced, backwards, unaligned, nothing_masked]
INPUT_ONLY = [read_only, one_row_repeated, memoryview]
COPIED = [byte_swapped, odd_strides]
N = 96


def peak_bytes(function):
    """The most memory that Python and NumPy held for `function`."""
    function()  # Lazy imports are not copies.
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layout", IN_PLACE + INPUT_ONLY + COPIED)
@pytest.mark.parametrize("name", ["a", "b", "c", "bias", "addend"])
def test_input(layout, name, dtype):
    a, b, x, out = random(dtype, *[(N, N)] * 4)
    arguments = {"a": a, "b": b, name: layout(x)}
    peak = peak_bytes(lambda: mulacc.matmul(**arguments, out=out))
    assert_product(out, **arguments)
    assert (peak >= x.nbytes) == (layout in COPIED)


@pytest.mark.parametrize("layout", IN_PLACE + COPIED)
@pytest.mark.parametrize("beta", [0, 2])
def test_out(layout, beta, dtype):
    a, b, c = random(dtype, (N, 5), (5, N), (N, N))
    out = layout(c.copy())
    assert mulacc.matmul(a, b, out=out, beta=beta) is out
    assert_product(np.asarray(out), a, b, beta=beta, c=c)
    assert (peak_bytes(lambda: mulacc.matmul(a, b, out=out)) >= c.nbytes) == (layout in COPIED)


@pytest.mark.parametrize("layout", IN_PLACE + INPUT_ONLY + COPIED)
def test_pack(layout, dtype):
    a, w = random(dtype, (5, 21), (21, 35))
    w = layout(w)
    assert_product(mulacc.matmul(a, mulacc.pack(w)), a, w)


def test_out_leaves_the_memory_between_its_elements(dtype):
    a, b, x = random(dtype, (9, 5), (5, 21), (9, 21))
    out = mulacc.matmul(a, b, out=spaced(x))
    assert np.isnan(out.base).sum() == out.base.size - out.size


def test_a_cast_does_not_expand_a_broadcast():
    a, b, row, out = random(np.float32, (N, 5), (5, N), N, (N, N))
    bias = np.broadcast_to(row.astype(np.float64), (N, N))
    assert peak_bytes(lambda: mulacc.matmul(a, b, bias=bias, out=out)) < out.nbytes / 2
    assert_product(out, a, b, bias=row)


def test_memory_mapped_files(tmp_path, dtype):
    (x,) = random(dtype, (N, N))
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    out = np.memmap(tmp_path / "out", dtype, "w+", shape=(N, N))
    assert peak_bytes(lambda: mulacc.matmul(mapped, mapped.T, out=out)) < x.nbytes
    out.flush()
    assert_product(np.fromfile(tmp_path / "out", dtype).reshape(N, N), x, x.T)


def test_offsets_past_two_to_the_31(tmp_path):
    step = 2**30 + 1
    sparse = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=2 * step + 2)
    (tmp_path / "sparse").unlink()
    a = np.lib.stride_tricks.as_strided(sparse, (2, 3), (4, 4 * step))
    a[...] = [[1, 3, 5], [2, 4, 6]]
    assert mulacc.matmul(a, np.ones(3, np.float32)).tolist() == [9, 12]


@pytest.mark.parametrize("columns", [np.s_[:8, 8:16, 16:], np.s_[::3, 1::3, 2::3]], ids=str)
def test_disjoint_parts_of_one_matrix(columns, dtype):
    (whole,) = random(dtype, (8, 24))
    a, b, out = (whole[:, part] for part in columns)
    factors = a.copy(), b.copy()
    mulacc.matmul(a, b, out=out)
    assert_product(out, *factors)
