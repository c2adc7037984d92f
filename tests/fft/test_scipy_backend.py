"""scipy.fft on mulacc's backend, where SciPy's own is out of reach."""

import re

import numpy as np
import pytest
import scipy.fft

import mulacc
from support import random, run_python

TRANSFORMS = [name for name in scipy.fft.__all__ if re.fullmatch(r"i?([rh]?fft|d[cs]t)[2n]?", name)]


@pytest.fixture(params=["global", "only"])
def on_ours(request):
    """Return a function that makes a call with mulacc as the one backend."""

    def call(function, *args, **kwargs):
        if request.param == "only":
            with scipy.fft.set_backend(mulacc.fft.scipy_backend, only=True):
                return function(*args, **kwargs)
        scipy.fft.set_global_backend(mulacc.fft.scipy_backend)
        try:
            return function(*args, **kwargs)
        finally:
            scipy.fft.set_global_backend("scipy", try_last=True)

    return call


def assert_same(on_ours, function, *args, **kwargs):
    try:
        expected = function(*args, **kwargs)
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        with pytest.raises(type(error)):
            on_ours(function, *args, **kwargs)
        return
    got = on_ours(function, *args, **kwargs)
    assert (type(got), got.shape, got.dtype) == (type(expected), expected.shape, expected.dtype)
    if got.size:
        tolerance = 50 * np.finfo(got.dtype).eps * abs(expected).max()
        assert abs(got - expected).max() <= tolerance


@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_transform_takes_what_scipys_takes(on_ours, name):
    function, (x,) = getattr(scipy.fft, name), random(np.float64, (4, 6))
    types = [np.longdouble, np.clongdouble, object, np.float16, np.complex64, bool, ">f8"]
    others = [x.tolist(), np.ma.masked_less(x, 0), np.resize(x, (2,) * 9), x[:0], x[:, :1], 1.0]
    for given in [*map(x.astype, types), *others]:
        assert_same(on_ours, function, given)
    assert_same(on_ours, function, x=x, workers=-1, overwrite_x=False)
    if name[-1] in "2n":
        changes = [{"s": s} for s in [(3, 8), (-1, -1), 5, (0, 2), (2.0, 2), (1, 1)]]
        changes += [{"axes": axes} for axes in [(1, 0), 0, (0, 0), (5,), None]]
    else:
        changes = [{"n": n} for n in (1, 9, 0, -1, 4.0)] + [{"axis": 0}, {"axis": 2}]
    changes += [{"norm": "ortho"}, {"norm": "no"}, {"workers": 0}, {"plan": 1}, {"type": 5}]
    for change in changes:
        assert_same(on_ours, function, x, **change)


def test_hankel_transforms(on_ours):
    (x,) = random(np.float64, 64)
    assert_same(on_ours, scipy.fft.fht, x, 0.1, 0.5, bias=0.1)
    assert_same(on_ours, scipy.fft.ifht, A=x, dln=0.1, mu=0.5)


def test_the_threads_follow_workers_and_set_workers():
    program = """if True:
        import os, numpy as np, mulacc
        from scipy import fft
        os.dup2(1, 2)
        fft.set_global_backend(mulacc.fft.scipy_backend)
        x = np.ones((512, 1024))
        fft.rfft(x)
        for count in (1, 3):
            with fft.set_workers(count):
                fft.rfft(x)
                fft.dctn(x=x, workers=None)
                fft.fft(x, None, 0, None, False, None)
                fft.rfft(x, workers=2)
                fft.dct(x, 2, None, -1, None, False, 2)
        fft.rfft(x)
    """
    output = run_python(program, MULACC_VERBOSE="1", MULACC_NUM_THREADS="4")
    assert "".join(re.findall(r"threads=(\d+)", output)) == "1" + "11122" + "33322" + "1"


def test_a_bad_variable_is_not_hidden_by_passing_the_call_on():
    program = """if True:
        import mulacc, pytest, scipy.fft
        scipy.fft.set_global_backend(mulacc.fft.scipy_backend)
        pytest.raises(ValueError, scipy.fft.fft, [1.0, 2.0]).match("MULACC_ISA")
    """
    run_python(program, MULACC_ISA="fastest")
