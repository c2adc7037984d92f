"""Complex products on every back end."""

import itertools

import numpy as np
import pytest

import mulacc
from backend import F64, WAYS, assert_same, lying, whole
from mulacc import matmul
from product_kinds import U8


def complex_whole(dtype, *shape):
    return (whole(F64, *shape) + 1j * whole(F64, *shape, limit=2)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("reproducible", [False, True])
def test_complex_sizes_and_layouts(backend, dtype, reproducible):
    rng = np.random.default_rng(np.dtype(dtype).itemsize)
    for i in range(24):
        m, n, k = (int(2 ** rng.uniform(0, top)) for top in (7.5, 7.5, 11))
        m, n = 1 if i % 7 in (0, 1) else m, 1 if i % 7 in (1, 2, 3) else n
        batch = [(), (), (3,), (2, 2)][i % 4]
        shapes = (*batch, m, k), (*batch[-1:], k, n), (*batch, m, n)
        a, b, out = (lying(complex_whole(dtype, *s), rng.choice(WAYS)) for s in shapes)
        conjugates = {"conjugate_a": i % 3 == 0, "conjugate_b": i % 5 < 2}
        backend.check(matmul, a, b, out=out, reproducible=reproducible, **conjugates)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_few_rows_or_columns(backend, dtype):
    rng = np.random.default_rng(0)
    for i in range(32):
        few, many, k = 1 + i % 9, int(2 ** rng.uniform(4, 8)), int(2 ** rng.uniform(0, 10.5))
        (m, n), batch = rng.permutation([few, many]), [(), (), (3,), (2, 2)][rng.integers(4)]
        shapes = (*batch, m, k), (*batch[-1:], k, n), (*batch, m, n)
        a, b, out = (lying(complex_whole(dtype, *s), rng.choice(WAYS)) for s in shapes)
        a[..., m // 2, k - 1] = complex(np.nan, np.nan) if m > 1 else 2
        backend.check(matmul, a, b, out=out, conjugate_a=i % 2 == 0, conjugate_b=i % 4 < 2)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(3, 2, 0), (20, 2, 0), (1, 2, 0), (5, 40, 3000), (1, 40, 3000), (40, 1, 3000), (70, 45, 33)],
)
def test_complex_terms(backend, dtype, m, n, k):
    a, b, c = (complex_whole(dtype, *shape) for shape in ((m, k), (k, n), (m, n)))
    for terms in [
        {"alpha": 2 - 1j, "bias": c[0].copy()},
        {"out": c, "beta": 1j, "addend": c[:, :1].copy()},
        {"c": lying(c, "columns"), "beta": -2, "alpha": 1j},
        {"out": np.full_like(c, np.nan), "alpha": 0},
    ]:
        backend.check(matmul, a, b, **terms)
    size = backend.call(mulacc.query, matmul, a, b)["workspace_bytes"]
    assert not backend.is_gpu or size <= 2 * (a.nbytes + b.nbytes + c.nbytes)
    assert_same(backend.call(matmul, a, b, workspace=np.full(size + 1, 255, U8)), a @ b)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 30000, 50), (20, 1, 40000), (1, 1, 100000), (250, 500, 2100)]
)
def test_long_complex_operands_lying_either_way(large_gpu, dtype, m, n, k):
    a, b = complex_whole(dtype, m, k), complex_whole(dtype, k, n)
    for ways in itertools.product(["rows", "columns"], repeat=2):
        assert_same(large_gpu.call(matmul, *map(lying, (a, b), ways)), a @ b)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("reproducible", [False, True])
def test_complex_sizes_that_fill_a_gpu(large_gpu, dtype, reproducible):
    a, b = complex_whole(dtype, 1000, 70), lying(complex_whole(dtype, 70, 1010), "columns")
    a[3, 69] = np.nan
    large_gpu.check(matmul, a, b, conjugate_b=True, reproducible=reproducible)
