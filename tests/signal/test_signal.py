"""mulacc.signal against SciPy."""

import itertools
import warnings

import numpy as np
import pytest
import scipy.signal

import mulacc
from support import byte_swapped, odd_strides, random

ours = mulacc.signal


def close(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    tolerance = 200 * np.finfo(got.dtype).eps * abs(expected).max(initial=0)
    np.testing.assert_allclose(got, expected, 0, tolerance)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("method", ["auto", "direct", "fft"])
def test_convolve_and_correlate(name, mode, method, dtype):
    for shapes in [(3000, 8), (6, 31), (500, 400), ((9, 40), (4, 5)), ((3, 2, 4), (5, 6, 7))]:
        a, b, c, d = random(dtype, *shapes, *shapes)
        for x, y in ((a, b), (a + 1j * c, b + 1j * d), (a, b + 1j * d)):
            expected = getattr(scipy.signal, name)(x, y, mode, "fft")
            close(getattr(ours, name)(x, y, mode, method), expected)


@pytest.mark.parametrize("name", ["fftconvolve", "oaconvolve"])
def test_other_axes_broadcast(name, dtype):
    a, b = random(dtype, (3, 70, 1), (1, 9, 4))
    for mode, axes in itertools.product(["full", "valid"], [1, [-2]]):
        close(getattr(ours, name)(a, b, mode, axes), scipy.signal.fftconvolve(a, b, mode, axes))


def test_the_method_follows_the_cost():
    x = np.ones(200000, np.float32)
    assert [ours.choose_conv_method(x, x[:m]) for m in (15, 2000)] == ["direct", "fft"]
    x[1000] = np.nan
    assert np.isnan(ours.convolve(x, np.ones(15))).sum() == 15
    assert np.flatnonzero(np.isnan(ours.lfilter(np.ones(300), 1, x))).tolist() == [
        *range(1000, 1300)
    ]


def test_integers_are_exact():
    a = np.random.default_rng(0).integers(-(2**17), 2**17, 5000)
    for b in (a[:3], a[:3000], a[:900] * 100):
        got = ours.convolve(a, b)
        assert got.dtype == a.dtype
        np.testing.assert_array_equal(got, np.convolve(a, b))
    assert (ours.convolve(np.arange(10**6) + 17 * 10**12, [1, -1], "valid") == 1).all()
    with pytest.raises(ValueError, match="cast them to floats"):
        ours.convolve([2**40], [2**40])


def test_inputs_as_people_bring_them():
    x, taps = random(np.float32, 300, 12)
    for change in (byte_swapped, odd_strides, lambda a: a[::-1].copy()[::-1]):
        close(ours.convolve(change(x), change(taps)), np.convolve(x, taps))
        close(ours.FIR(change(taps))(change(x)), np.convolve(x, taps)[:300])
        close(ours.stft(change(x))[2], scipy.signal.stft(x)[2])
        close(ours.polyval(change(taps), change(x)), np.polyval(taps, x))
    close(ours.convolve(np.int16(x * 99), taps), np.convolve(np.int16(x * 99), taps))
    assert ours.convolve(2.0, 3.0) == 6
    close(ours.lfilter(taps, 3, np.float64(x)), scipy.signal.lfilter(taps, 3, np.float64(x)))
    close(
        ours.stft(x, nperseg=32, noverlap=32 * 0.75)[2], scipy.signal.stft(x, 1, "hann", 32, 24)[2]
    )


@pytest.mark.parametrize("taps", [1, 31, 700])
def test_a_stream_in_pieces(taps, dtype):
    x, b = random(dtype, (9000, 2), taps)
    expected = scipy.signal.lfilter(b, dtype.type(1), x, axis=0)
    close(ours.lfilter(b, 1, x, axis=0), expected)
    pieces = np.split(x, [0, 1, 20, 20, 500, 8000])
    stream, state, filtered = ours.FIR(b, axis=0), np.zeros((taps - 1, 2), dtype), []
    for piece in pieces:
        y, state = ours.lfilter(2 * b, dtype.type(2), piece, 0, state)
        filtered.append(y)
    close(np.concatenate(filtered), expected)
    for _ in range(2):
        close(np.concatenate([stream(piece) for piece in pieces]), expected)
        stream.reset()


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"fs": 16000, "nperseg": 400, "noverlap": 240, "scaling": "psd"},
        {"window": "hamming", "nperseg": 33, "nfft": 50, "boundary": "even"},
        {"window": "boxcar", "nperseg": 20, "noverlap": 0, "boundary": None, "padded": False},
        {"window": np.kaiser(64, 5), "nperseg": 64, "boundary": "odd", "return_onesided": False},
        {"window": "blackman", "nperseg": 31, "noverlap": 25, "boundary": "constant"},
    ],
)
def test_stft_and_its_inverse(how, dtype):
    (x,) = random(dtype, (2, 3001, 3))
    expected = scipy.signal.stft(x, axis=1, **how)
    for got, right in zip(ours.stft(x, axis=1, **how), expected, strict=True):
        close(got, right)
    back = {k: v for k, v in how.items() if k not in ("boundary", "padded", "return_onesided")}
    back |= {"boundary": bool(how.get("boundary", 1)), "freq_axis": 1}
    back |= {"input_onesided": how.get("return_onesided", True)}
    spectra = expected[2] * np.linspace(1, 2, expected[2].shape[-1], dtype=dtype)
    times, signal = ours.istft(spectra, **back)
    close(signal, scipy.signal.istft(spectra, **back)[1])
    assert len(times) == signal.shape[-1]


def test_stft_with_its_own_padding_and_scale(dtype):
    (x,) = random(dtype, 200)
    _, times, spectra = ours.stft(x, 2, "hann", 16, boundary="even", pad=12, scale=3)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(x, 12, "reflect"), 16)[::8]
    close(spectra, (3 * np.fft.rfft(frames * np.hanning(17)[:16])).T.astype(spectra.dtype))
    assert times[:3].tolist() == [-2, 2, 6]
    close(ours.istft(spectra, pad=12, scale=3)[1], x)


def test_correlation_along_one_axis_and_integers_into_out():
    a, b = np.arange(12).reshape(2, 6), np.array([[1, -2, 5]])
    out = np.zeros((2, 8), int)
    assert ours.correlate(a, b, axes=1, out=out) is out
    np.testing.assert_array_equal(out, [np.correlate(row, b[0], "full") for row in a])


def test_many_interleaved_channels_in_like_pieces():
    x, b = random(np.float32, (24000, 37), 20)
    expected, stream = scipy.signal.lfilter(b, np.float32(1), x, axis=0), ours.FIR(b, axis=0)
    close(np.concatenate([stream(piece) for piece in np.split(x, 2)]), expected)
    assert ours.lfilter(b, 1, x, axis=0, out=x) is x
    close(x, expected)


def test_a_filter_counts_its_bytes():
    stream = ours.FIR(np.ones(100))
    assert stream.nbytes == 800
    stream(np.ones(5))
    assert stream.nbytes >= 3 * 800 - 8


def test_polyval(dtype):
    p, x, y = random(dtype, 7, (40, 50), (40, 50))
    for points in (x, x.T[::2], x + 1j * y):
        close(ours.polyval(p, points), np.polyval(p, points))
    assert ours.polyval([1, 0, -2], 3) == 7
    assert not ours.polyval([], x).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ours.convolve(x, x[None]), "ranks differ"),
        (lambda x: ours.convolve(x, x[:0]), "empty"),
        (lambda x: ours.convolve(x, x, "middle"), "'middle'"),
        (lambda x: ours.fftconvolve(x, x, axes=1), "axis 1"),
        (lambda x: ours.lfilter(x, [1, 0.5], x), "only FIR"),
        (lambda x: ours.lfilter(x, 1, x, zi=x), "needs 39"),
        (lambda x: ours.FIR([]), "not empty"),
        (lambda x: ours.stft(x, nperseg=8, noverlap=8), "noverlap is 8"),
        (lambda x: ours.stft(x, nperseg=8, nfft=7), "nfft is 7"),
        (lambda x: ours.stft(x, window="flattop", nperseg=8), "'flattop'"),
        (lambda x: ours.stft(x, window=[1, -1]), "add up to 0"),
        (lambda x: ours.istft(x[:, None], nperseg=20, nfft=20), "11 bins"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones(40))


@pytest.mark.parametrize("method", ["auto", "direct", "fft"])
@pytest.mark.parametrize("kind", "?bBhHiIlL")
def test_integers_never_wrap(kind, method):
    top = 1 if kind == "?" else min(np.iinfo(kind).max, 2**25)
    a = np.full(3, top, kind)
    for function in (ours.convolve, ours.correlate):
        got = function(a, a, method=method)
        assert got.dtype == (np.uint64 if kind == "L" else np.int64)
        assert got.tolist() == [terms * top**2 for terms in (1, 2, 3, 2, 1)]
    assert ours.convolve(a, np.int8([-1]), method=method).tolist() == [-top] * 3
    for function in (ours.fftconvolve, ours.oaconvolve):
        assert function(a, a)[2] == pytest.approx(3 * top**2)
    assert ours.lfilter(a, 1, a)[2] == ours.FIR(a)(a)[2] == 3 * top**2


def test_integers_that_do_not_fit_are_refused():
    a, out = np.full(3, 300, np.int16), np.full(5, 7, np.int16)
    with pytest.raises(ValueError, match="int16, which cannot hold the sum 270000"):
        ours.convolve(a, a, out=out)
    with pytest.raises(ValueError, match="uint16, which cannot hold the sum -900"):
        ours.convolve(a, [-1] * 3, out=out.view(np.uint16))
    assert (out == 7).all()
    assert ours.convolve(a, [1] * 3, out=out).tolist() == [300, 600, 900, 600, 300]
    for extreme in (np.int64([-(2**63)]), np.uint64([2**64 - 1]), np.int64([2**53 + 1])):
        with pytest.raises(ValueError, match="past 2"):
            ours.convolve(extreme, np.ones(1, extreme.dtype))


def warnings_of(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args, **kwargs)
    return [(each.category, str(each.message)[:40]) for each in caught]


def test_short_time_transforms_warn_when_scipys_do():
    seen = set()
    windows = ["hann", "boxcar", "bartlett", np.r_[np.ones(5), np.zeros(7)]]
    for window, overlap, boundary, count in itertools.product(
        windows, [-2, 0, 1, 6, 8, 11], [True, False], [2, 3, 40]
    ):
        given = np.ones((7, count), complex), 1, window, 12, overlap
        expected = warnings_of(scipy.signal.istft, *given, boundary=boundary)
        assert warnings_of(ours.istft, *given, boundary=boundary) == expected
        seen.add(len(expected))
    assert seen == {0, 1}
    for x, how in itertools.product(
        [np.ones(200), np.ones(300), np.ones(300, complex)],
        [{}, {"nperseg": 280}, {"return_onesided": False}],
    ):
        assert warnings_of(ours.stft, x, **how) == warnings_of(scipy.signal.stft, x, **how)
