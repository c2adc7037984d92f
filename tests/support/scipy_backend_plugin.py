"""A pytest plug-in that runs SciPy's tests on mulacc's backend, and counts who served each call."""

import collections
import json
import multiprocessing
import os
from pathlib import Path

import numpy as np
import scipy.fft

import mulacc

served, declined = collections.Counter(), collections.Counter()


class Counting:
    __ua_domain__ = mulacc.fft.scipy_backend.__ua_domain__

    @staticmethod
    def __ua_function__(method, args, kwargs):
        passed_on = []

        def scipys(*args, **kwargs):
            passed_on.append(np.asarray(args[0]).dtype.name)
            return method(*args, **kwargs)

        scipys.__name__ = method.__name__
        result = mulacc.fft.scipy_backend.__ua_function__(scipys, args, kwargs)
        declined.update(passed_on)
        served.update([] if passed_on else [method.__name__])
        return result


def pytest_sessionstart():
    scipy.fft.set_global_backend(Counting, only=True)
    multiprocessing.set_start_method("fork", force=True)  # so that children have the backend too


def pytest_runtest_setup():
    # SciPy's tests draw from the global generator. Its test_dtypes_real allows no absolute error,
    # so about one draw in 500 has a float32 near 0 that fails, on SciPy's own transforms too.
    np.random.seed(0)  # noqa: NPY002


def pytest_sessionfinish():
    Path(os.environ["COUNTS"]).write_text(json.dumps([served, declined]))
