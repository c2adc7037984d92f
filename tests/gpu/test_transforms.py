"""Fourier transforms and convolutions of signals on every back end, against NumPy's in f64."""

import ctypes
import math
import warnings

import numpy as np
import pytest

import mulacc
from backend import F32, F64, GPUS, Backend, lying, need_gpu, normal
from mulacc import fft, signal
from mulacc._ffi import abi, library


@pytest.fixture(params=["cpu", *GPUS])
def run(request):
    """Calls a function that has no `context`."""
    put = (lambda x: x) if request.param == "cpu" else Backend(need_gpu(request.param)).put
    return lambda f, *operands, **options: mulacc.to_device(
        f(*map(put, operands), **options), "cpu"
    )


def numbers(dtype, *shape):
    return normal(dtype, *shape, 2).view(np.result_type(dtype, np.complex64))[..., 0]


def assert_near(got, expected):
    """Per element, within a share of the results' root mean square. NaN fails."""
    assert got.shape == expected.shape
    bound = 30 * np.finfo(got.dtype).eps * np.sqrt(np.mean(abs(expected) ** 2))
    assert abs(got - expected).max() <= bound


def check_length(run, dtype, n, batch):
    x = numbers(dtype, batch, n)
    wide = x.astype(complex)
    assert_near(run(fft.fft, x), np.fft.fft(wide))
    assert_near(run(fft.ifft, x.T, axis=0, norm="ortho"), np.fft.ifft(wide.T, axis=0, norm="ortho"))
    assert_near(run(fft.rfft, x.real), np.fft.rfft(wide.real))
    assert_near(run(fft.irfft, x, n=n), np.fft.irfft(wide, n))


@pytest.mark.parametrize("dtype", [F32, F64])
def test_every_short_length(run, dtype):
    for n in range(1, 290):
        check_length(run, dtype, n, 5)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize(
    "n", [400, 1000, 1009, 3000, 5005, 8191, 13568, 15625, 19683, 28561, 46349, 65536, 360360]
)
def test_long_lengths(run, dtype, n):
    check_length(run, dtype, n, 3)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize(
    "n", [323, 667, 1083, 6859, 10797, 19224, 38 * 1024, 191 * 96, 97 * 97 * 5]
)
def test_lengths_with_several_large_primes(run, dtype, n):
    check_length(run, dtype, n, 3)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("n", [131, 613, 883, 907, 1021, 1361, 2503, 10007, 72317])
def test_chirps_with_and_without_a_gap(run, dtype, n):
    check_length(run, dtype, n, 2)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("n", [34, 45, 56, 125, 240, 600, 613, 1125, 3000])
def test_batches_that_are_bound_by_memory(large_gpu, dtype, n):
    """These take other kernels than a small batch, whose results they repeat."""
    few = numbers(dtype, 7, n)
    x = large_gpu.put(np.tile(few, (400_000 // n, 1)))
    for got, expected in [
        (fft.fft(x), np.fft.fft(few.astype(complex))),
        (
            fft.rfft(x._reals().reshape(-1, 2 * n)[:, :n]),
            np.fft.rfft(few.view(dtype)[:, :n].astype(F64)),
        ),
    ]:
        assert_near(got.numpy(), np.tile(expected, (400_000 // n, 1)))


@pytest.mark.parametrize("dtype", [F32, F64])
def test_powers_of_two_in_rows_and_columns(run, dtype):
    for power in range(4, 16):
        check_length(run, dtype, 1 << power, 19)
        x = normal(dtype, 1 << power, 19)
        assert_near(run(fft.ihfft, x, axis=0), np.fft.ihfft(x.astype(F64), axis=0))
        x = numbers(dtype, (1 << power) + 1, 19)
        assert_near(run(fft.hfft, x, axis=0), np.fft.hfft(x.astype(complex), axis=0))


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("n", [1536, 6144, 57600, 1 << 17])
def test_long_reals_in_rows_and_columns(run, dtype, n):
    """These are split, and the pass that meets the bins pairs its lines."""
    for shape, axis in [((3, n), 1), ((n, 5), 0)]:
        x = normal(dtype, *shape)
        spectrum = np.fft.ihfft(x.astype(F64), axis=axis)
        assert_near(run(fft.ihfft, x, axis=axis), spectrum)
        assert_near(run(fft.hfft, spectrum.astype(np.result_type(x, 1j)), axis=axis), x)


@pytest.mark.parametrize("n", [7, 22, 31, 50, 200, 500, 2000])
def test_batches_that_fill_many_blocks(run, n):
    check_length(run, F32, n, 30_001 // n)


def test_three_passes_and_a_large_batch(run):
    x = numbers(F64, 3 << 19)
    assert_near(run(fft.fft, x), np.fft.fft(x))
    assert_near(run(fft.irfft, x, n=len(x)), np.fft.irfft(x, len(x)))
    for n in (8, 100, 256):
        check_length(run, F32, n, 5000)


@pytest.mark.parametrize("way", ["rows", "columns", "scattered"])
def test_many_axes_padding_and_casts(run, way):
    x = lying(numbers(F32, 6, 37, 50), way)
    wide = x.astype(complex)
    assert_near(run(fft.fftn, x), np.fft.fftn(wide))
    assert_near(run(fft.ifft2, x, s=(64, 20)), np.fft.ifft2(wide, (64, 20)))
    assert_near(run(fft.fft, x.real, axis=0), np.fft.fft(wide.real, axis=0))
    assert_near(run(fft.rfftn, x.real, axes=(2, 1)), np.fft.rfftn(wide.real, axes=(2, 1)))
    assert_near(run(fft.irfftn, x, s=(6, 37, 99)), np.fft.irfftn(wide, (6, 37, 99), (0, 1, 2)))
    assert_near(run(fft.hfft, x), np.fft.hfft(wide))
    assert run(fft.fft, x[:0]).shape == (0, 37, 50)


REAL_KINDS = ["forward", "inverse", "hartley", *(f"d{c}t{i}" for c in "cs" for i in range(1, 5))]


def in_any_way(chance, x):
    ways = ["rows", "rows", "rows", "columns", "padded", "unaligned", "scattered"]
    return lying(x[None], chance.choice(ways))[0]


def any_length(chance, most):
    """Most lengths are smooth and even, as programs choose them."""
    n = max(2, round(most ** chance.uniform(0, 1)))
    odd_part = chance.choice([1, 1, 3, 5, 15, 7, 33, 125, 19, 61])
    smooth = max(1, 2 ** round(math.log2(n / odd_part))) * odd_part
    return int(chance.choice([n, smooth, smooth]))


@pytest.mark.parametrize("kind", REAL_KINDS)
@pytest.mark.parametrize("dtype", [F32, F64])
def test_reals_to_reals(run, dtype, kind):
    for n in [*range(1 + (kind == "dct1"), 36), 64, 255, 1000, 1009, 2018, 4096, 30375, 61440]:
        x, options = normal(dtype, 3, n), {"kinds": kind, "orthogonalize": n % 3 == 0}
        assert_near(run(fft.transform, x, **options), fft.transform(x.astype(F64), **options))


@pytest.mark.parametrize("seed", range(8))
def test_seeded_lengths_axes_layouts_and_kinds(gpu, seed):
    chance = np.random.default_rng(seed)
    most = 400_000 if gpu.info["processors"] >= 16 else 6000
    for _ in range(25):
        shape = [any_length(chance, most)]
        for _ in range(chance.integers(3)):
            shape.insert(chance.integers(2), any_length(chance, max(2, most // math.prod(shape))))
        if math.prod(shape) > 4 * most:
            continue
        axes = chance.permutation(len(shape))[: chance.integers(1, len(shape) + 1)].tolist()
        dtype, lengths = chance.choice([F32, F32, F64]), [shape[axis] for axis in axes]
        function, make, options = [
            (fft.transform, normal, {"kinds": chance.choice(REAL_KINDS, len(axes)).tolist()}),
            (chance.choice([fft.dctn, fft.idstn]), numbers, {"norm": "ortho"}),
            (chance.choice([fft.fftn, fft.ifftn]), numbers, {}),
            (chance.choice([fft.rfftn, fft.ihfftn]), normal, {"scale": 3}),
            (chance.choice([fft.irfftn, fft.hfftn]), numbers, {"s": lengths}),
        ][chance.integers(5)]
        x = in_any_way(chance, make(dtype, *shape))
        expected = function(x.astype(np.result_type(x, F64)), axes=axes, **options)
        there = gpu.put(x)
        blank = np.full(expected.shape, np.nan, function(x, axes=axes, **options).dtype)
        in_place = (x.dtype, x.shape) == (blank.dtype, blank.shape) and chance.random() < 0.4
        out = there if in_place else gpu.put(in_any_way(chance, blank))
        assert_near(function(there, axes=axes, out=out, **options).numpy(), expected)
        assert in_place or np.array_equal(there.numpy(), x)


@pytest.mark.parametrize("n", [64, 125, 2018, 4096, 30375, 1 << 17])
def test_reals_in_place_and_a_nan_in_one_line(gpu, n):
    x = normal(F32, 3, n)
    x[1, n // 3] = np.nan
    spectra = gpu.put(np.pad(x, [(0, 0), (0, 2 - n % 2)]).view(np.complex64))
    reals = spectra._reals().reshape(3, -1)[:, :n]
    got = fft.rfft(reals, out=spectra).numpy()
    assert_near(got[::2], np.fft.rfft(x[::2].astype(F64)))
    assert np.isnan(got[1]).all()
    assert not got[::2, 0].imag.any()
    assert_near(fft.irfft(spectra, n, out=reals).numpy()[::2], x[::2])


def test_the_workspace_keeps_its_bound(gpu):
    """docs/fft.md has the bounds. A query needs no data, so the sizes can be large."""
    chance, most = np.random.default_rng(0), 1 << (27 if gpu.info["processors"] >= 16 else 20)
    choice, query = abi.Choice(ctypes.sizeof(abi.Choice)), library.QUERIES["mulacc_fft_plan_run"]
    for _ in range(3000):
        n, rank = any_length(chance, most // 4), int(chance.integers(1, 3))
        lines = any_length(chance, max(2, most // n)) if n < most // 256 else 2
        real, complex_, size = [(abi.F32, abi.CF32, 8), (abi.F64, abi.CF64, 16)][chance.integers(2)]
        pitch, way = n // 2 + 1, chance.integers(4)
        whole, half = (complex_, n, n), (complex_, pitch, pitch)
        reals = real, n, int(chance.choice([n, 2 * pitch]))
        sides = [(whole, whole), (reals, half), (half, reals), (reals, reals)][way]
        kind = int(chance.integers(1, abi.FFT_HARTLEY + 1 if way == 3 else 3))
        params = abi.FftParams(ctypes.sizeof(abi.FftParams), 0, (2 * (rank - 1), kind), 1)
        layouts = [
            bytes(abi.Tensor(None, code, 2, None, (lines, count), (step, 1)))
            for code, count, step in sides
        ]
        plan, context = ctypes.c_void_p(), gpu.context._handle
        library.check(
            library.fft_plan_create(context, *layouts, bytes(params), None, ctypes.byref(plan))
        )
        library.check(query(context, plan, None, None, None, ctypes.byref(choice)))
        library.fft_plan_destroy(plan)

        doubled = {abi.FFT_DCT1: n - 1, abi.FFT_DST1: n + 1, abi.FFT_DCT4: n, abi.FFT_DST4: n}
        length = doubled.get(kind, n // 2 if way and n % 2 == 0 else n)
        bound = factor_of(length, lines, is_direct=way == 0 or (way < 3 and n % 2 == 0))
        bound *= lines * length
        if rank == 2:
            across = (pitch if 0 < way < 3 else n) * lines
            bound = max(bound, across * factor_of(lines, across // lines, is_direct=way < 3))
            bound += across * (way == 2)
        assert choice.workspace_bytes <= bound * size + 256, (lines, n, rank, way, kind)


def factor_of(length, lines, is_direct):
    for prime in (2, 3, 5, 7, 11, 13):
        while length % prime == 0:
            length //= prime
    return (1 if is_direct else 2) if length == 1 else 9 + 4 / lines


@pytest.mark.parametrize("seed", range(6))
def test_short_time_transforms(gpu, seed):
    chance = np.random.default_rng(seed)
    most = 3000 if gpu.info["processors"] >= 16 else 700
    for turn in range(12):
        n = any_length(chance, most) if turn or seed else 20 * most
        dtype, is_complex = chance.choice([F32, F32, F64]), chance.random() < 0.3
        shape = [2, 3][: chance.integers(3)]
        shape.insert(axis := chance.integers(len(shape) + 1), n + chance.integers(1, 6 * n))
        x = in_any_way(chance, (numbers if is_complex else normal)(dtype, *shape))
        window = chance.choice(["hamming", "boxcar", "here", "there"]).item()
        weights = chance.uniform(0.5, 1, n).astype(dtype) if "here" in window else window
        common = {
            "nperseg": n,
            "noverlap": n - math.ceil(n * chance.choice([0.1, 0.25, 0.5, 1, 1.3])),
            "nfft": chance.choice([n, n, n + 1, 1 << n.bit_length()]),
        }
        boundary = chance.choice([None, "zeros", "even", "odd", "constant"])
        forward = {"boundary": boundary, "axis": axis, "return_onesided": not is_complex, **common}
        inverse = {"boundary": bool(boundary), "freq_axis": axis, **common}
        inverse["input_onesided"] = not is_complex
        given = gpu.put(weights) if window == "there" else weights
        *grid, spectra = signal.stft(gpu.put(x), 1, given, **forward)
        *right, expected = signal.stft(x.astype(np.result_type(x, F64)), 1, weights, **forward)
        assert all(map(np.array_equal, grid, right))
        np.testing.assert_allclose(spectra.numpy(), expected, 0, close_to(expected, dtype))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "NOLA")
            got = signal.istft(spectra, 1, given, **inverse)[1].numpy()
            back = signal.istft(expected, 1, weights, **inverse)[1]
        np.testing.assert_allclose(got, back, 0, 10 * close_to(back, dtype))


def close_to(expected, dtype):
    return 20 * np.finfo(dtype).eps * abs(expected).max()


@pytest.mark.parametrize("n", [4096, 1009, 1 << 16])
def test_in_place_with_the_plans_workspace(backend, n):
    x, plan, context = numbers(F32, 3, n), ctypes.c_void_p(), backend.context._handle
    there, layout = backend.put(x), bytes(abi.Tensor(None, abi.CF32, 2, None, (3, n), (n, 1)))
    library.check(library.fft_plan_create(context, layout, layout, None, None, ctypes.byref(plan)))
    choice, query = abi.Choice(ctypes.sizeof(abi.Choice)), library.QUERIES["mulacc_fft_plan_run"]
    library.check(query(context, plan, None, None, None, ctypes.byref(choice)))
    size = choice.workspace_bytes
    assert not backend.is_gpu or n == 1009 or size <= x.nbytes + 15
    workspace = backend.put(np.zeros(size + 1, np.uint8))
    data, scratch = (y.pointer if backend.is_gpu else y.ctypes.data for y in (there, workspace))
    options = bytes(abi.Options(ctypes.sizeof(abi.Options), 0, None, scratch + 1, size))
    library.check(library.fft_plan_run(context, plan, data, data, options))
    assert_near(mulacc.to_device(there, "cpu"), np.fft.fft(x.astype(complex)))
    if backend.is_gpu:
        assert library.fft_plan_run(None, plan, data, data, None) == abi.ERROR_POINTER
    library.fft_plan_destroy(plan)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    ("a", "b", "axes"),
    [
        ((7, 3841), (1, 256), 1),
        ((3, 1, 100), (1, 4, 31), 2),
        ((20000, 2), (300, 2), 0),
        ((40,), (9000,), 0),
        ((2, 30000), (2, 9000), 1),
        ((2, 60, 70), (1, 9, 12), (1, 2)),
        ((1,), (1,), 0),
        ((4, 5), (1, 5), ()),
    ],
)
def test_convolutions(run, mode, a, b, axes):
    for x, y in (
        (normal(F64, *a), normal(F64, *b) + 0.1),
        (numbers(F32, *a), numbers(F32, *b) + 0.1),
    ):
        expected = signal.fftconvolve(x.astype(complex), y.astype(complex), mode, axes)
        assert_near(run(signal.fftconvolve, x, y, mode=mode, axes=axes), expected)


@pytest.mark.parametrize(("a", "b"), [((500,), (20,)), ((20,), (500,)), ((30, 9), (4, 12))])
@pytest.mark.parametrize("method", ["auto", "fft"])
def test_correlations(run, a, b, method):
    x, y = numbers(F64, *a), numbers(F64, *b)
    assert_near(run(signal.correlate, x, y, method=method), signal.correlate(x, y, method="direct"))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    ("a", "b", "axes"),
    [
        ((5000,), (300,), 0),
        ((7,), (900,), 0),
        ((2, 40, 50), (1, 9, 6), (1, 2)),
        ((90, 3), (9, 3), 0),
    ],
)
def test_an_outlier_harms_only_the_outputs_that_depend_on_it(run, mode, a, b, axes):
    for make, dtype in [(normal, F32), (normal, F64), (numbers, F32)]:
        for side, value in [(0, np.nan), (1, np.inf), (0, 1e20), (1, -1e9)]:
            operands = [make(dtype, *a), make(dtype, *b) + 0.1]
            operands[side].flat[operands[side].size * 2 // 3] = value
            got = run(signal.correlate, *operands, mode=mode, axes=axes)
            expected = signal.correlate(*operands, mode, "direct", axes=axes)
            eps = np.finfo(dtype).eps
            for part in (np.real, np.imag):
                np.testing.assert_allclose(part(got), part(expected), 100 * eps, 3000 * eps)


@pytest.mark.parametrize("dtype", [F32, F64])
def test_a_convolution_does_not_overflow_on_the_way(run, dtype):
    top, signs = 2.0 ** (np.finfo(dtype).maxexp - 2), np.resize([1, -1], 256).astype(dtype)
    got = run(signal.convolve, np.full(3000, top, dtype), signs)
    np.testing.assert_allclose(got / top, np.convolve(np.ones(3000), signs), 0, 1e-4)
