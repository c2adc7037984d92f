"""A NaN, an infinity or a huge sample harms only the outputs that depend on it."""

import itertools

import numpy as np
import pytest
import scipy.signal

import mulacc
from support import random

ours = mulacc.signal
TYPES = [np.float32, np.float64, np.complex64, np.complex128]


def noise(dtype, *shapes):
    parts = random(np.float64, *shapes, *shapes)
    factor = 1j if np.dtype(dtype).kind == "c" else 0
    return [(parts[i] + factor * parts[-len(shapes) + i]).astype(dtype) for i in range(len(shapes))]


def real_sums(a, b):
    """The full convolution in doubles, in which no sample meets any padding."""
    if a.ndim == 1:
        return np.convolve(a.astype(float), b.astype(float))
    a, b = sorted([a.astype(float), b.astype(float)], key=np.size)
    sums = np.zeros(np.add(a.shape, b.shape) - 1)
    for at, value in np.ndenumerate(a):
        sums[tuple(map(slice, at, np.add(at, b.shape)))] += value * b
    return sums


@np.errstate(all="ignore")
def assert_local(got, a, b, start=0):
    """Each part of each output is right, relative to its own terms or to an ordinary output."""
    begin = np.broadcast_to(start, a.ndim)
    kept = tuple(map(slice, begin, begin + got.shape))
    if got.dtype.kind == "c":
        real = real_sums(a.real, b.real) - real_sums(a.imag, b.imag)
        pairs = (got.real, real), (got.imag, real_sums(a.real, b.imag) + real_sums(a.imag, b.real))
    else:
        pairs = [(got, real_sums(a, b))]
    terms = real_sums(*(np.where(np.isfinite(x) & (x != 0), abs(x) + 0.1, 0) for x in (a, b)))[kept]
    allowed = 300 * np.finfo(got.dtype).eps * (terms + min(a.size, b.size) ** 0.5)
    for part, full in pairs:
        expected = full[kept]
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(part[~finite], expected[~finite])
        assert (abs(part - expected) <= allowed)[finite].all()


def spoiled(x):
    """Yield copies with each kind of bad sample, at the ends and inside."""
    rng = np.random.default_rng(1)
    n, large = x.size, 1e8 if x.real.itemsize == 4 else 1e12
    for where, values in [
        (n // 2, np.nan),
        ([0, n - 1], [np.inf, -np.inf]),
        (rng.integers(n, size=4), [np.inf, np.nan, -np.inf, 1e20]),
        (n // 3, 1e20),
        (n - 2, -large),
        ([n // 4, n // 2], [1e30, large]),
        (slice(n // 3, n // 2), 1e15),
    ]:
        copy = x.copy()
        copy.reshape(-1)[where] = values
        yield copy


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    "shapes", [(6000, 300), (900, 1000), (50, 7), ((60, 70), (7, 9)), ((9, 20, 11), (3, 4, 2))]
)
def test_convolutions_in_every_mode(shapes, dtype):
    x, taps = noise(dtype, *shapes)
    cases = [(bad, taps) for bad in spoiled(x)] + [(x, bad) for bad in spoiled(taps)]
    for i, (a, b) in enumerate(cases):
        mode = ["full", "same", "full", "valid"][i % 4]
        starts = {"same": (np.array(b.shape) - 1) // 2, "valid": np.minimum(a.shape, b.shape) - 1}
        context = mulacc.Context(isa="scalar") if i % 3 == 1 else None
        assert_local(ours.convolve(a, b, mode, "fft", context=context), a, b, starts.get(mode, 0))
        assert_local(ours.correlate(a, np.flip(b).conj(), "full", "direct"), a, b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_operands_whose_direct_sums_would_be_slow(dtype):
    x, taps = noise(dtype, 9000, 7000)
    assert ours.choose_conv_method(x, taps) == "fft"
    for a, b in [*((bad, taps) for bad in spoiled(x)), *((x, bad) for bad in spoiled(taps))]:
        assert_local(ours.convolve(a, b), a, b)


def test_large_images_whose_direct_sums_would_be_slow():
    x, taps = noise(np.float64, (150, 140), (110, 120))
    x[20, 30], x[140, 5], taps[100, 100] = 1e20, -np.inf, 1e12
    got, expected = (ours.convolve(x, taps, "same", method) for method in ("auto", "direct"))
    np.testing.assert_allclose(got, expected, 1e-10, 1e-10)


def test_long_complex_operands_and_every_thread_count():
    x, taps = noise(np.complex64, 9000, 7000)
    x[[100, 8000]], taps[[5000, 6900]] = [1e20j, np.inf], [1e9, np.nan]
    results = [ours.convolve(x, taps, context=mulacc.Context(threads=n)) for n in (1, 2, 3, 7, 64)]
    assert_local(results[0], x, taps)
    for result in results:
        np.testing.assert_array_equal(result, results[0])


def test_a_spike_of_modest_size_anywhere():
    x, taps = noise(np.float32, 3000, 200)
    for at in [0, 1, 2999, *range(300, 900, 7)]:
        a = x.copy()
        a[at] = 6e4
        assert_local(ours.fftconvolve(a, taps), a, taps)


def test_a_step_wherever_it_falls_in_a_block(dtype):
    x, taps = noise(dtype, 2500, 27)
    for at, height in zip([1, 2, *range(3, 2400, 13)], itertools.cycle([1e20, 1e12])):
        for step in (slice(at, None), slice(-at)):
            a = x.copy()
            a[step] = height
            assert_local(ours.fftconvolve(a, taps), a, taps)


def test_a_batch_a_hot_column_and_silence():
    x, taps = noise(np.float32, (3, 4000), (3, 400))
    x[0, 2000], taps[2, 300] = np.nan, 1e20
    for got, a, b in zip(ours.fftconvolve(x, taps, axes=1), x, taps, strict=True):
        assert_local(got, a, b)
    image, kernel = noise(np.float32, (50, 40), (9, 9))
    image[:, 17] = 1e7
    assert_local(ours.fftconvolve(image, kernel), image, kernel)
    impulse = np.zeros(4000, np.float32)
    impulse[2000] = 1e20
    assert_local(ours.fftconvolve(impulse, taps[0]), impulse, taps[0])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("method", ["direct", "fft"])
def test_no_overflow_on_the_way_to_a_finite_answer(method, dtype):
    top = 2.0 ** (np.finfo(dtype).maxexp - 2)
    for n, m in [(3000, 256), (9000, 8192)][: 1 + (method == "fft")]:
        signs, ones = np.resize([1, -1], m).astype(dtype), np.ones(n, dtype)
        for a, b in [(ones * top, signs), (ones, signs * top), (ones * top, abs(signs) / m)]:
            got = ours.convolve(a, b, method=method) / top
            expected = np.convolve(a.real / abs(a).max(), b.real / abs(b).max()) * min(1, abs(b[0]))
            np.testing.assert_allclose(got, expected, 0, 1e-4)
    assert np.isinf(ours.convolve(ones * top, abs(signs), method=method).real[10:-10]).all()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("length", [1, 5, 37, 300, 1500])
def test_filters_sum_directly(length, dtype):
    x, taps = noise(dtype, 4000, length)
    assert mulacc.query(ours.FIR(taps), x)["method"] == "direct"
    assert mulacc.query(ours.FIR(taps, method="fft"), x)["method"] == "fft"
    for a in itertools.islice(spoiled(x), 4):
        stream = ours.FIR(taps)
        pieces = [stream(piece) for piece in np.split(a, [1, 4, 68, 1990, 2003, 2259])]
        assert_local(np.concatenate(pieces), a, taps)
        assert_local(ours.lfilter(taps, 1, a), a, taps)
        assert_local(ours.lfilter(taps, 1, a, zi=np.zeros(length - 1, dtype))[0], a, taps)


def test_a_bad_tap_spares_the_outputs_before_it():
    taps, x = np.ones(300), np.ones(1000)
    taps[200] = np.inf
    np.testing.assert_array_equal(ours.lfilter(taps, 1, x), scipy.signal.lfilter(taps, 1, x))


def test_a_moving_mean_of_power_is_zero_after_silence(dtype):
    power = np.concatenate([random(dtype, 5000)[0] ** 2, np.zeros(5000, dtype)])
    taps = np.full(1000, 1e-3, dtype)
    for mean in (ours.FIR(taps)(power), ours.lfilter(taps, 1, power)):
        assert (mean[:5999] > 0).all()
        assert not mean[5999:].any()


@pytest.mark.parametrize("dtype", TYPES)
def test_one_channel_takes_every_thread_and_keeps_its_bits(dtype):
    for x, taps in (noise(dtype, 100000, 31), noise(dtype, 1024, 4000)):
        contexts = [mulacc.Context(threads=n) for n in (1, 2, 3, 7, 64)]
        assert mulacc.query(ours.FIR(taps), x, context=contexts[1])["threads"] == 2
        assert len({ours.FIR(taps)(x, context=each).tobytes() for each in contexts}) == 1
