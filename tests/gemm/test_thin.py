"""Products that have methods of their own: thin and tiny ones, and a matrix times its transpose."""

import itertools

import numpy as np
import pytest

import mulacc
from sweep import BF16, Draw

TYPES = [np.float32, np.float64, np.complex64, np.complex128]


def exact(dtype, *shape):
    """Small integers, whose sums have no rounding error in any order."""
    parts = np.random.default_rng(shape).integers(-3, 4, (2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def method_of(*operands, **options):
    return mulacc.query(mulacc.matmul, *operands, **options)["method"].split(",")[0]


@pytest.mark.parametrize("element", [*TYPES, BF16, np.float16])
@pytest.mark.parametrize(
    ("method", "a_shape", "b_shape"),
    [
        ("dot", (70_001,), (70_001,)),
        ("dot", (301, 517), (517,)),
        ("axpy", (517,), (517, 4301)),
        ("across", (1001, 2, 2), (1001, 2, 2)),
        ("across", (5, 403, 1, 3), (403, 3, 1)),
    ],
)
def test_each_kind_has_its_method(element, method, a_shape, b_shape):
    a, b = exact(element, *a_shape), exact(element, *b_shape)[::-1].copy()
    wide = np.complex128 if a.dtype.kind == "c" else np.float64
    assert method_of(a, b) == method
    np.testing.assert_array_equal(
        mulacc.matmul(a, b), (a.astype(wide) @ b.astype(wide)).astype(element)
    )


@pytest.mark.parametrize("element", TYPES)
@pytest.mark.parametrize("order", "CF")
def test_a_matrix_times_its_transpose(element, order):
    for (k, n), threads in itertools.product([(300, 131), (70, 257), (3000, 72)], (1, 3)):
        x, context = exact(element, 2, k, n).copy(order), mulacc.Context(threads=threads)
        for conjugate_a, conjugate_b in itertools.product((False, True), repeat=2):
            flags = {"conjugate_a": conjugate_a, "conjugate_b": conjugate_b}
            got = mulacc.matmul(x.swapaxes(1, 2), x, alpha=-2, context=context, **flags)
            a, b = (x.conj() if flag else x for flag in flags.values())
            np.testing.assert_array_equal(got, -2 * (a.swapaxes(1, 2) @ b))


@pytest.mark.parametrize("element", [np.float32, np.complex64])
def test_terms_and_other_columns_break_the_symmetry(element):
    x, bias = exact(element, 200, 151), exact(element, 150)
    a, b = x[:, :150].T, x[:, :150]
    np.testing.assert_array_equal(mulacc.matmul(a, b, bias=bias), a @ b + bias)
    np.testing.assert_array_equal(mulacc.matmul(a, x[:, 1:]), a @ x[:, 1:])


def test_a_workspace_changes_no_bit_of_a_small_product():
    """A call without options may take the shortcut, and one with them never does."""
    workspace = np.empty(8 << 20, np.uint8)
    for seed in range(600):
        draw = Draw(seed)
        sizes = [draw.size(1, draw.one(5, 70)) for _ in range(3)]
        sizes[seed % 3] = draw.size(1, draw.one(70, 3000))
        (m, n, k), element = sizes, draw.choice(TYPES)
        a, b = draw.array(element, m, k, finite=True), draw.array(element, k, n, finite=True)
        planned = mulacc.matmul(a, b, workspace=workspace)
        assert mulacc.matmul(a, b).tobytes() == planned.tobytes(), seed


@pytest.mark.parametrize("element", [np.float32, np.float64, BF16])
def test_lanes_keep_the_reproducible_bits(element):
    draw = Draw(1)
    a, b, bias = (draw.array(element, *s, finite=True) for s in ((999, 2, 3), (999, 3, 2), (2,)))
    options = {"alpha": 0.3, "bias": bias, "activation": "relu", "reproducible": True}
    assert method_of(a, b, **options) == "across"
    together = mulacc.matmul(a, b, **options)
    for i in range(0, 999, 37):
        assert mulacc.matmul(a[i], b[i], **options).tobytes() == together[i].tobytes()


@pytest.mark.parametrize("element", TYPES)
def test_a_nan_stays_in_its_item(element):
    a, b = exact(element, 203, 2, 2), exact(element, 203, 2, 2)
    a[[0, 77, 202], 1, 0] = np.nan
    np.testing.assert_array_equal(np.isnan(mulacc.matmul(a, b)), np.isnan(a @ b))


def test_scaled_codes_overflow_only_if_their_values_do():
    a = np.full((1, 64), 1e37, np.float32)
    for order in "CF":
        weights = mulacc.Quantized(np.full((64, 40), 127, np.int8, order), 2.0**-20)
        np.testing.assert_allclose(mulacc.matmul(a, weights), 1e37 * 64 * 127 / 2**20, 1e-5)


@pytest.mark.parametrize("element", TYPES)
def test_a_dot_product_has_the_same_bits_at_any_address(element):
    for k in (129, 191, 256, 1000, 40_003):
        values = [Draw(k + i).array(element, k, finite=True) for i in range(2)]
        room, results = np.zeros((2, k + 16), element), set()
        for start in range(16):
            a, b = room[0, start // 2 :][:k], room[1, start:][:k]
            a[:], b[:] = values
            results.add(mulacc.matmul(a, b).tobytes())
        assert len(results) == 1


@pytest.mark.parametrize("element", TYPES)
@pytest.mark.parametrize("step", [2, 3, 5, -2])
def test_vectors_and_matrices_whose_elements_lie_apart(element, step):
    for k, n in [(2, 1001), (19, 4500), (301, 83)]:
        wide = np.full((k, n * abs(step)), np.nan, element)
        matrix = wide[:, ::step]
        matrix[:] = exact(element, k, n)
        row, column = exact(element, k), exact(element, n)
        np.testing.assert_array_equal(mulacc.matmul(row, matrix), row @ matrix)
        np.testing.assert_array_equal(mulacc.matmul(matrix, column), matrix @ column)
        np.testing.assert_array_equal(mulacc.matmul(matrix[0], matrix[1]), matrix[0] @ matrix[1])


@pytest.mark.parametrize("element", [np.float32, np.float64, BF16])
@pytest.mark.parametrize("activation", ["identity", "relu", "gelu"])
def test_short_rows_keep_the_reproducible_bits(element, activation):
    """Many of them share a vector, in the microkernel or in the epilogue. A lone one does not."""
    for seed in range(24):
        draw = Draw(seed)
        m, n, k = draw.size(100, 3000), draw.size(1, draw.one(4, 40)), draw.size(1, 9)
        a, b = draw.array(element, m, k, finite=True), draw.array(element, k, n, finite=True)
        bias = draw.array(element, *draw.one((n,), (m, n)), finite=True)
        a[m // 2] = np.inf
        options = {"alpha": 0.3, "activation": activation, "reproducible": True}
        together = mulacc.matmul(a, b, bias=bias, **options)
        for i in (0, 7, m // 2 - 1, m // 2 + 1, m - 1):
            alone = mulacc.matmul(a[i], b, bias=np.broadcast_to(bias, (m, n))[i], **options)
            assert alone.tobytes() == together[i].tobytes(), seed


def test_bf16_is_rounded_once_from_the_f32_sums():
    for seed in range(60):
        draw = Draw(seed)
        m, n, k = draw.size(20, 90), draw.size(1, 140), draw.size(1, 70)
        a, b = draw.array(BF16, m, k), draw.array(BF16, k, n)
        sums = mulacc.matmul(a, b, out_dtype=np.float32)
        np.testing.assert_array_equal(
            mulacc.matmul(a, b).astype(np.float32), sums.astype(BF16).astype(np.float32)
        )
