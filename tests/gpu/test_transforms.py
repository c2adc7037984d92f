"""Fourier transforms and convolutions of signals on every back end, against NumPy's in f64."""

import ctypes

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
    "n", [1000, 1009, 4096, 5005, 8191, 15625, 19683, 28561, 46349, 65536, 360360]
)
def test_long_lengths(run, dtype, n):
    check_length(run, dtype, n, 3)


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
