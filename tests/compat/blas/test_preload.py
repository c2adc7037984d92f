"""Preloaded, the library answers each caller in the convention that it was compiled for."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from blas_support import FOLDER, REFERENCE
from support import run

LIBRARY = FOLDER / "libmulacc_blas.so"
HERE = Path(__file__).parent


def test_pytorch_numpy_and_scipy_change_by_rounding_only(tmp_path):
    command = "sh", "-c", 'OMP_NUM_THREADS=1 "$@" 2>&1', "sh", sys.executable, HERE / "hosts.py"
    run(*command, tmp_path / "alone.npz")
    trace = run(*command, tmp_path / "preloaded.npz", LD_PRELOAD=LIBRARY, MULACC_VERBOSE=1)
    alone, preloaded = np.load(tmp_path / "alone.npz"), np.load(tmp_path / "preloaded.npz")
    for name, expected in alone.items():
        bound = (
            1000
            * np.finfo(expected.dtype).eps
            * abs(expected[np.isfinite(expected)]).max(initial=0)
        )
        np.testing.assert_allclose(preloaded[name], expected, 0, bound, err_msg=name)
    assert preloaded["example"] == -10 + 28j
    assert {"zdotu", "cdotc", "sdot", "dgemm", "ztrsm"} <= set(re.findall(r"mulacc: (\w+)", trace))


FUNCTIONS = """
      program functions
      complex :: c(2) = [(1, 2), (3, 4)], cdotu, cdotc
      complex(8) :: z(2) = [(1, 2), (3, 4)], zdotu, zdotc
      real :: x(2) = [3, -4], sdot, sasum, snrm2, sdsdot, scasum, scnrm2, scabs1
      print '(16f7.2)', cdotu(2, c, 1, c, 1), cdotc(2, c, 1, c, 1), zdotu(2, z, 1, z, 1), &
        zdotc(2, z, 1, z, 1), sdot(2, x, 1, x, 1), sasum(2, x, 1), snrm2(2, x, 1), &
        sdsdot(2, 0.5, x, 1, x, 1), scasum(2, c, 1), scnrm2(1, c(2), 1), scabs1(c(2)), &
        real(isamax(2, x, -1) + isamax(2, x, 1))
      end
"""
RESULTS = [-10, 28, 30, 0, -10, 28, 30, 0, 25, 7, 5, 25.5, 10, 5, 7, 2]


@pytest.mark.parametrize(
    "flags", [[], ["-ff2c", "-fno-second-underscore"], ["-fdefault-integer-8"]], ids=str
)
def test_fortran_callers(flags, tmp_path):
    """gfortran compiles a program and its BLAS in each convention."""
    (source := tmp_path / "app.f90").write_text(FUNCTIONS)
    app, own = tmp_path / "app", tmp_path / "libown.so"
    run("gfortran", *flags, "-shared", "-fPIC", HERE / "functions.f90", "-o", own)
    run("gfortran", *flags, source, own, "-o", app)
    for preload in (None, LIBRARY):
        output = run("sh", "-c", '"$0" 2>&1', app, LD_PRELOAD=preload, MULACC_VERBOSE=1)
        assert [float(x) for x in output.splitlines()[-1].split()] == RESULTS
        assert ("mulacc: zdotu" in output) == bool(preload)


def test_a_program_that_links_us_gets_values_whatever_else_it_links(tmp_path):
    (source := tmp_path / "app.f90").write_text(FUNCTIONS)
    app, other = tmp_path / "app", tmp_path / "libother.so"
    flags = "-ff2c", "-fno-second-underscore", "-shared", "-fPIC"
    run("gfortran", *flags, HERE / "functions.f90", "-o", other)
    run("gfortran", source, "-Wl,--no-as-needed", LIBRARY, other, REFERENCE, "-o", app)
    assert [float(x) for x in run(app, LD_LIBRARY_PATH=FOLDER).split()] == RESULTS
