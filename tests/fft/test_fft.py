"""mulacc.fft against SciPy: values, accuracy, arguments, and SciPy's own tests on the backend."""

import itertools
import json
import re
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.fft

import mulacc
from support import ROOT, byte_swapped, odd_strides, random, run

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
COSINES = ["dct", "idct", "dst", "idst"]


def signal(dtype, shape, name="fft"):
    real, imaginary = random(dtype, shape, shape)
    return real if name.startswith(("rfft", "ihfft")) else real + 1j * imaginary


def error(got, exact):
    return float(np.linalg.norm(got - exact) / np.linalg.norm(exact))


def agree(name, x, *arguments, **keywords):
    got = getattr(mulacc.fft, name)(x, *arguments, **keywords)
    expected = getattr(scipy.fft, name)(x, *arguments, **keywords)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert error(got, expected) < 8 * np.finfo(got.dtype).eps


@pytest.mark.parametrize("name", ONE_AXIS)
@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_fourier_arguments(name, norm, dtype):
    x = signal(dtype, (5, 12, 7), name)
    for n, axis in itertools.product([None, 4, 15], [0, 1, -1]):
        agree(name, x, n, axis, norm)
    for s, axes in [(None, None), ((4, 9), None), ((-1, 6), (2, 0)), (None, (1, 0)), (8, 1)]:
        agree(name + "n", x, s, axes, norm)
    agree(name + "2", x, norm=norm, workers=-1)


@pytest.mark.parametrize("name", COSINES)
@pytest.mark.parametrize("kind", [1, 2, 3, 4])
def test_cosine_arguments(name, kind, dtype):
    x = signal(dtype, (6, 21))
    for norm, orthogonalize in itertools.product([None, "ortho", "forward"], [None, False, True]):
        agree(name, x.real, kind, 30, norm=norm, orthogonalize=orthogonalize)
        agree(name + "n", x.imag, kind, norm=norm, orthogonalize=orthogonalize)
        agree(name + "n", x, kind, norm=norm)
    agree(name, signal(dtype, 9001).real, kind)


@pytest.mark.parametrize(
    ("name", "step"),
    [("fft", 5), ("rfft", 5), ("irfft", 5), pytest.param("fft", 1, marks=pytest.mark.slow)],
)
def test_accuracy_at_every_length(name, step, dtype):
    lengths = [*range(2, 2049), 4096, 6561, 10007, 44100, 48000, 65536, 65537, 1 << 20]
    for n in lengths[::step]:
        x = signal(dtype, (max(1, 600 // n), n), name)
        exact = getattr(scipy.fft, name)(x.astype(np.result_type(x, np.longdouble)), n)
        ours = np.stack([getattr(mulacc.fft, name)(row, n) for row in x])
        assert error(ours, exact) < np.finfo(dtype).eps * (0.7 + 0.45 * np.log2(n) ** 0.5), n


def test_inputs_as_people_bring_them():
    x = signal(np.float32, (6, 20))
    expected, kept = mulacc.fft.fft2(x), x.copy()
    frozen = x.copy()
    frozen.flags.writeable = False
    for same in (
        byte_swapped(x),
        odd_strides(x),
        np.asfortranarray(x),
        x[::-1].copy()[::-1],
        frozen,
    ):
        assert error(mulacc.fft.fft2(same, overwrite_x=True), expected) < 1e-6
        np.testing.assert_array_equal(same, kept)
    agree("fft", x.tolist())
    agree("rfft", np.arange(9, dtype=np.int8), np.int64(6))
    agree("fft", np.broadcast_to(x[0], (3, *[1] * 9, 20)))
    agree("rfft", x.real.astype(np.float16))
    assert mulacc.fft.rfft(x.real.astype(ml_dtypes.bfloat16)).dtype == np.complex64
    assert mulacc.fft.fft(x[:0]).shape == (0, 20)
    assert np.isnan(mulacc.fft.fft([1, np.nan, 3])).all()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("fft", {"n": 0}, "n is 0"),
        ("fft", {"n": 1 << 70}, "overflows"),
        ("fft", {"axis": 2}, "axis 2"),
        ("fft", {"norm": "both"}, "'both'"),
        ("fft", {"workers": 0}, "zero"),
        ("fft", {"workers": 1, "context": mulacc.Context()}, "give one"),
        ("fft", {"scale": 0}, "scale"),
        ("transform", {"kinds": "dct5"}, "'dct5'"),
        ("transform", {"kinds": ["dct2"] * 2, "axes": 0}, "each axis needs a kind"),
        ("fftn", {"axes": (1, -1)}, "unique"),
        ("fftn", {"s": (2, 2, 2)}, "only 2 axes"),
        ("fftn", {"s": (2.5, 2)}, "integer"),
        ("irfft", {"axis": 0}, "at least 1"),
        ("dct", {"type": 5}, "type is 5"),
        ("dct", {"type": 1, "axis": 0}, "at least 2"),
    ],
)
def test_refusals(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(mulacc.fft, name)(np.ones((1, 4)), **arguments)


def test_in_place_and_scaled(dtype):
    for shape in [(3, 8), (70, 96)]:
        for name in ("fft", "ifftn", "dct"):
            x = signal(dtype, shape).T
            expected = 3 * getattr(scipy.fft, name)(x, norm="ortho")
            assert getattr(mulacc.fft, name)(x, norm="ortho", scale=3, out=x) is x
            assert error(x, expected) < 8 * np.finfo(dtype).eps


def test_a_kind_for_each_axis(dtype):
    x, transform, limit = signal(dtype, (3, 6, 9)), mulacc.fft.transform, 8 * np.finfo(dtype).eps
    mixed = scipy.fft.ifft(scipy.fft.fft(x, axis=2), axis=0, norm="forward")
    assert error(transform(x, ["forward", "inverse"], (2, 0)), mixed) < limit
    x, spectrum = x.real, scipy.fft.fft(x.real)
    halfcomplex = np.concatenate([spectrum.real[..., :5], spectrum.imag[..., 4:0:-1]], -1)
    assert error(transform(x, "forward"), halfcomplex) < limit
    assert error(transform(halfcomplex, "inverse", scale=1 / 9), x) < limit
    assert error(transform(x, "hartley"), spectrum.real - spectrum.imag) < limit
    both = scipy.fft.dst(scipy.fft.dct(x, 1, axis=1, orthogonalize=True), 4)
    assert error(transform(x, ["dct1", "dst4"], orthogonalize=True), both) < limit
    assert error(transform(x, "dct3", (0, 1)), scipy.fft.dctn(x, 3, axes=(0, 1))) < limit


def test_a_cached_plan_serves_only_contexts_that_may_run_it():
    x, scalar = np.ones(64), mulacc.Context(isa="scalar")
    for context in (None, scalar, None):
        kernel = mulacc.query(mulacc.fft.rfft, x, context=context)["kernel"]
        assert kernel.startswith(mulacc.info(context=context)["isa"])


def test_the_cache_is_bounded():
    x = np.ones(1 << 19)
    for n in [*range(1, 300), *range((1 << 19) - 5, 1 << 19)]:
        assert mulacc.fft.rfft(x, n)[0].real == pytest.approx(n)
        held = mulacc.fft.cache_info()
        assert 0 < held["plans"] <= 256
        assert held["bytes"] <= 64 << 20
    mulacc.fft.clear_cache()
    assert mulacc.fft.cache_info() == {"plans": 0, "bytes": 0}


@pytest.mark.slow
def test_scipys_own_tests_pass_on_the_backend(tmp_path):
    folder, counts = Path(scipy.fft.__file__).parent / "tests", tmp_path / "counts.json"
    files = [folder / f"test_{name}.py" for name in ("basic", "real_transforms", "multithreading")]
    plugins = ["-p", "scipy_backend_plugin", "-p", "no:cacheprovider"]
    path = f"{ROOT}/tests/support:{Path(mulacc.__file__).parents[1]}"
    command = [sys.executable, "-m", "pytest", "-q", "-c", "/dev/null", *plugins, *files]
    output = run(*command, PYTHONPATH=path, COUNTS=counts, HYPOTHESIS_STORAGE_DIRECTORY=tmp_path)
    assert int(re.search(r"(\d+) passed", output)[1]) > 3000
    served, declined = json.loads(counts.read_text())
    assert len(served) == 3 * len(ONE_AXIS) + 2 * len(COSINES)
    assert sum(served.values()) > 10000
    assert set(declined) <= {np.dtype(np.longdouble).name, np.dtype(np.clongdouble).name}
