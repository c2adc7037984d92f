"""libmulacc_blas against the reference BLAS, and the conventions that callers rely on."""

import ctypes
import itertools
import re

import numpy as np
import pytest
import threadpoolctl

import mulacc  # noqa: F401 - registers with threadpoolctl
from blas_support import FOLDER, REFERENCE, TYPES, call, numbers, ours, reference
from support import ROOT, run, run_python


def level_3_calls(letter, a, b, c):
    """Every routine and option, with sizes that cross the cache blocks."""
    n, few, ld = 700, 70, 701
    alpha, beta = numbers(letter, (), ())
    transposes = "NTC" if letter in "cz" else "NT"
    for first, second in itertools.product(transposes, repeat=2):
        yield "gemm", first, second, n, few, n, alpha, a, ld, b, ld, beta, c, ld
        yield "gemm", first, second, few, n, n, alpha, a, ld, b, ld, beta, c, ld
    for side, uplo in itertools.product("LR", "UL"):
        sizes = (n, few) if side == "L" else (few, n)
        for name in ("symm", "hemm") if letter in "cz" else ("symm",):
            yield name, side, uplo, *sizes, alpha, a, ld, b, ld, beta, c, ld
        for name, trans, diag in itertools.product(("trmm", "trsm"), transposes, "NU"):
            yield name, side, uplo, trans, diag, *sizes, alpha, a, ld, c, ld
    for uplo, kind, trans in itertools.product(
        "UL", ("sy", "he") if letter in "cz" else ("sy",), (0, 1)
    ):
        option, k = ("NC" if kind == "he" else "NT")[trans], 400 if uplo == "UL"[trans] else few
        first, second = (alpha.real, beta.real) if kind == "he" else (alpha, beta)
        yield kind + "rk", uplo, option, n, k, first, b, ld, second, c, ld
        yield kind + "r2k", uplo, option, n, k, alpha, a, ld, b, ld, second, c, ld


@pytest.mark.parametrize(
    "letter", [*"dc", *(pytest.param(x, marks=pytest.mark.slow) for x in "sz")]
)
def test_level_3_at_700(letter):
    a, b, start = numbers(letter, *[(701, 701)] * 3)
    a = a / 60 + np.eye(701, dtype=a.dtype)
    c = start.copy()
    for name, *arguments in level_3_calls(letter, a, b, c):
        results = []
        for library, threads in ((reference, 1), (ours, 1), (ours, 3)):
            c[...] = start
            ours.mulacc_blas_set_num_threads(threads)
            call(library, letter + name, *arguments)
            results.append(c.copy())
        expected, got, threaded = results
        assert abs(got - expected).max() < 100 * np.finfo(c.dtype).eps * abs(expected).max(), (
            name,
            arguments[:4],
        )
        assert got.tobytes() == threaded.tobytes()


@pytest.mark.parametrize("letter", TYPES)
def test_vector_routines_match_and_ignore_the_thread_count(letter):
    n, real = 450, TYPES[letter](0).real.dtype.type
    a, x, start, alpha = numbers(letter, (n, n), n * n, n * n, ())
    a = a / 60 + np.eye(n, dtype=a.dtype)
    y, is_complex = start.copy(), letter in "cz"
    calls = [("axpy", n * n // 2, alpha, x, step, y, 1) for step in (1, -2)]
    calls += [("gemv", trans, n, n - 3, alpha, a, n, x, -1, alpha, y, 2) for trans in "ntc"]
    calls += [
        ("hemv" if is_complex else "symv", uplo, n, alpha, a, n, x, 1, alpha, y, 1) for uplo in "ul"
    ]
    calls += [
        ("her2" if is_complex else "syr2", uplo, n, alpha, x, 1, a, -2, y, n) for uplo in "ul"
    ]
    calls += [("geru" if is_complex else "ger", n, n, alpha, x, 2, a, 1, y, n)]
    for name, *options in itertools.product(("trmv", "trsv"), "UL", "NTC", "NU"):
        calls.append((name, *options, n, a, n, y, -1 if options[2] == "U" else 1))
    sums = {"dotcsub" if is_complex else "dotsub": (a, 1, y), "nrm2sub": (y,), "asumsub": (y,)}
    calls += [(name, n * n, x, 1, *rest) for name, rest in sums.items()]
    for name, *arguments in calls:
        prefix = "sd"[letter == "z"] if is_complex and name in ("nrm2sub", "asumsub") else ""
        results = []
        for library, threads in ((reference, 1), (ours, 1), (ours, 3)):
            y[...] = start
            ours.mulacc_blas_set_num_threads(threads)
            call(library, prefix + letter + name, *arguments)
            results.append(y.copy())
        expected, got, threaded = results
        tolerance = (3000 if name in sums else 100) * np.finfo(real).eps * abs(expected).max()
        assert abs(got - expected).max() < tolerance, (name, arguments[:3])
        assert got.tobytes() == threaded.tobytes()


def test_special_values():
    x = np.array([np.nan, np.inf, 2])
    call(ours, "dscal", 3, 0.0, x, 1)
    np.testing.assert_array_equal(x, [np.nan, np.nan, 0])
    y = np.array([np.nan, np.inf])
    call(ours, "dgemv", "T", 2, 2, 1.0, np.array([1.0, 2, 3, 4]), 2, np.ones(2), 1, 0.0, y, 1)
    assert y.tolist() == [3, 7]
    for size in (1e20, 1e-28):
        for count in (1, 10000):
            pair = np.float32([3 * size, 4 * size] * count + [0] * 5000)
            norm = call(ours, "snrm2", len(pair), pair, 1, result=ctypes.c_float)
            assert norm == pytest.approx(5 * size * count**0.5, 1e-5, 0)
    mixed = np.repeat([1e-200, 1e200, 1.0], 10000)
    for x, norm in (([1e-310], 1e-310), (mixed, 1e202), ([1, np.inf, 1e308], np.inf)):
        assert call(
            ours, "dnrm2", len(x), np.array(x), -1, result=ctypes.c_double
        ) == pytest.approx(norm, 1e-12, 0)
    ties = np.ones(40)
    ties[[5, 16, 30]] = -7, 7, np.nan
    assert call(ours, "idamax", 40, ties, 1, result=ctypes.c_int) == 6
    assert ours.cblas_idamax(40, ties.ctypes, 1) == 5


def test_increments_and_complex_results():
    x, y, total = np.array([1.0, 2, 3]), np.zeros(3), np.array([10.0])
    call(ours, "daxpy", 3, 1.0, x, -1, y, 1)
    call(ours, "daxpy", 3, 1.0, x, 1, total, 0)
    assert (y.tolist(), total[0]) == ([3, 2, 1], 16)

    class Pair(ctypes.Structure):
        _fields_ = (("re", ctypes.c_double), ("im", ctypes.c_double))

    for name, expected in (("zdotu", (-18, 68)), ("zdotc", (70, -8))):
        got = call(
            ours, name, 2, np.array([1 + 2j, 3 + 4j]), 1, np.array([5 + 6j, 7 + 8j]), 1, result=Pair
        )
        assert (got.re, got.im) == expected


def test_offsets_past_2_to_the_31(tmp_path):
    lda, c = 2**30 + 1, np.zeros(2, np.float32)
    a = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=2 * lda + 2)
    for j in range(3):
        a[j * lda : j * lda + 2] = 2 * j + 1, 2 * j + 2
    one, ones = np.float32(1), np.ones(3, np.float32)
    call(ours, "sgemm", "N", "N", 2, 1, 3, one, a, lda, ones, 3, one, c, 2)
    call(ours, "sgemv", "N", 2, 3, one, a, lda, ones, 1, one, c, 1)
    assert c.tolist() == [18, 24]


@pytest.mark.parametrize("letter", TYPES)
def test_extensions(letter):
    a, b, start, alpha, beta = numbers(letter, (4, 9, 20), (20, 7), (4, 9, 7), (), ())
    c = start.copy()
    call(
        ours,
        letter + "gemm_batch_strided",
        "N",
        "N",
        7,
        9,
        20,
        alpha,
        b,
        7,
        0,
        a,
        20,
        180,
        beta,
        c,
        7,
        63,
        4,
    )
    np.testing.assert_allclose(c, alpha * a @ b + beta * start, 0, 1e-4)
    y = np.full_like(b, np.nan)
    call(ours, letter + "axpby", b.size, alpha, b, 1, 0 * beta, y, 1)
    call(ours, letter + "axpby", b.size, alpha, b, 1, beta, y, 1)
    np.testing.assert_allclose(y, alpha * b * (1 + beta), 0, 1e-5)


@pytest.mark.parametrize("layout", [101, 102])
@pytest.mark.parametrize("count", [1, 9])
def test_the_conjugate_alone(layout, count):
    n, conjugate, order = 70, 114, "CF"[layout - 101]
    a, b = (np.asarray(x, order=order) for x in numbers("z", (n + 3, n), (n, count)))
    lda, ldb, ldc = (n, count, count) if order == "C" else (n + 3, n, n + 3)
    one, zero = np.array(1 + 0j).ctypes, np.array(0j).ctypes
    c, y = np.empty((n + 3, count), complex, order), np.empty(n + 3, complex)
    x, given = b[:, 0].copy(), (one, a.ctypes, lda)
    ours.cblas_zgemm(
        layout, conjugate, conjugate, n + 3, count, n, *given, b.ctypes, ldb, zero, c.ctypes, ldc
    )
    np.testing.assert_allclose(c, a.conj() @ b.conj())
    ours.cblas_zgemv(layout, conjugate, n + 3, n, *given, x.ctypes, 1, zero, y.ctypes, 1)
    np.testing.assert_allclose(y, a.conj() @ x)
    expected = np.triu(a[:n]).conj() @ b
    ours.cblas_ztrmm(layout, 141, 121, conjugate, 131, n, count, *given, b.ctypes, ldb)
    np.testing.assert_allclose(b, expected)


def test_every_symbol_of_the_reference_and_none_of_the_core():
    def symbols(path):
        return set(run("nm", "-D", "--defined-only", "-j", path).split())

    for name in ("libmulacc_blas.so", "libblas.so.3"):
        extra = symbols(FOLDER / name) ^ symbols(REFERENCE)
        assert all(re.search("axpby|gemmt|gemm_batch_strided|^mulacc_blas_", x) for x in extra), (
            extra
        )


def test_the_default_handlers_print_the_callers_number_and_return():
    output = run_python(f"""
import ctypes, os
os.dup2(1, 2)
blas, minus = ctypes.CDLL({str(FOLDER / "libmulacc_blas.so")!r}), ctypes.byref(ctypes.c_int(-1))
blas.dsyr_(b"u", minus, minus, None, minus, None, minus)
blas.cblas_zgemv(101, 111, -1, 1, b"0" * 16, None, 1, None, 1, b"0" * 16, None, 1)
""")
    assert re.findall(r"argument (\d+) of (\w+)", output) == [("2", "DSYR"), ("3", "cblas_zgemv")]


def test_a_bad_environment_is_reported_and_survived():
    code = f"""
import ctypes, os
os.dup2(1, 2)
print(ctypes.CDLL({str(FOLDER / "libblas.so.3")!r}).cblas_isamax(2, (ctypes.c_float * 2)(1, 2), 1))
"""
    assert re.fullmatch(
        r"mulacc: .*MULACC_NUM_THREADS.*\n1\n", run_python(code, MULACC_NUM_THREADS="many")
    )


def test_threadpoolctl_sees_and_limits_it():
    with threadpoolctl.threadpool_limits(5, "blas"):
        assert ours.mulacc_blas_get_num_threads() == 5
    code = f"""
import ctypes, mulacc, threadpoolctl
ctypes.CDLL({str(FOLDER / "libblas.so.3")!r})
print([x["num_threads"] for x in threadpoolctl.threadpool_info() if x["internal_api"] == "mulacc"])
"""
    assert run_python(code, MULACC_NUM_THREADS=3) == "[3]\n"


def test_verbose_prints_a_line_for_each_call():
    output = run_python(
        """
import os
os.dup2(1, 2)
from blas_support import call, numbers, ours
a, b, one = numbers("d", (300, 300), (300, 300), ())
call(ours, "dgemm", "N", "T", 2, 3, 4, one, a, 300, a, 300, one, b, 300)
call(ours, "dsyrk", "U", "N", 300, 200, one, a, 300, one, b, 300)
call(ours, "dsymm", "L", "U", 2, 3, one, a, 300, a, 300, one, b, 300)
call(ours, "dtrmm", "R", "U", "N", "N", 300, 250, one, a, 300, b, 300)
call(ours, "dgemv", "T", 5, 6, one, a, 300, a, 1, one, b, 1)
ours.cblas_dswap(7, a.ctypes, 1, b.ctypes, 1)
""",
        MULACC_VERBOSE=1,
        MULACC_NUM_THREADS=2,
        PYTHONPATH=ROOT / "tests/support",
    )
    assert re.findall(r"mulacc: (.*) kernel=\w+ threads=(\d) time=.*us\n", output) == [
        ("dgemm NT m=2 n=3 k=4", "1"),
        ("dsyrk UN n=300 k=200", "2"),
        ("dsymm LU m=2 n=3", "1"),
        ("dtrmm RUNN m=300 n=250", "2"),
        ("dgemv T m=5 n=6", "1"),
        ("cblas_dswap n=7", "1"),
    ]
