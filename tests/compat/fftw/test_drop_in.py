"""Programs that were built on FFTW, in Fortran and in C, run on our libraries."""

import platform
import re
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, run

FOLDER = ROOT / "build/release/src/compat"
SYSTEM = Path(f"/usr/lib/{platform.machine()}-linux-gnu")

BOTH_PRECISIONS = """
#include <fftw3.h>
#include <string.h>
int main(void) {
    fftw_complex x[4] = {{1}, {2}, {3}, {4}};
    float re[4] = {1, 2, 3, 4}, im[4] = {0};
    if (!fftw_init_threads() || !fftwf_init_threads() || !strstr(fftwf_version, "mulacc"))
        return 1;
    fftw_plan_with_nthreads(2);
    fftw_execute(fftw_plan_dft_1d(4, x, x, FFTW_FORWARD, FFTW_ESTIMATE));
    fftwf_execute(fftwf_plan_guru_split_dft(1, &(fftwf_iodim){4, 1, 1}, 0, 0, re, im, re, im, 0));
    printf("%g %g %g %g\\n", x[0][0], x[1][1], re[0], im[1]);
}
"""


@pytest.fixture(scope="module", params=["threads", "omp"])
def program(request, tmp_path_factory):
    """A function that runs it on the drop-ins, and returns what it printed on either stream."""
    folder = tmp_path_factory.mktemp("fftw")
    (folder / "app.c").write_text(BOTH_PRECISIONS)
    links = [f"-lfftw3{f}{suffix}" for f in ("", "f") for suffix in ("_" + request.param, "")]
    run("cc", folder / "app.c", "-o", folder / "app", *links)
    command = "sh", "-c", 'exec "$0" 2>&1', folder / "app"
    return lambda **variables: run(*command, LD_LIBRARY_PATH=FOLDER, LD_BIND_NOW=1, **variables)


def test_a_program_that_links_the_threads_libraries(program):
    assert program() == "10 2 10 2\n"


@pytest.mark.parametrize("name", ["NUM_THREADS", "ISA", "DISABLE", "VERBOSE"])
def test_a_bad_variable_is_reported_once(program, name):
    output = program(**{"MULACC_" + name: "auto"})
    assert re.fullmatch(f'mulacc: MULACC_{name} .*"auto".*\n10 2 10 2\n', output)


def test_verbose_and_the_other_good_variables_still_count(program):
    lines = program(MULACC_VERBOSE=1, MULACC_ISA="scalar", MULACC_NUM_THREADS="auto").splitlines()
    assert len(lines) == 4
    assert all(re.match("mulacc: fft .*kernel=scalar.* time=", line) for line in lines[1:3])


@pytest.mark.parametrize("suffix", ["", "f"])
def test_every_public_name_of_fftw(suffix):
    def symbols(*paths):
        return set(run("nm", "-D", "--defined-only", "-j", *paths).split())

    declared = set(re.findall(r"\w+", run("cc", "-E", "/usr/include/fftw3.h")))
    theirs = symbols(*(SYSTEM / f"libfftw3{suffix}{kind}.so.3" for kind in ("", "_threads")))
    public = {name for name in theirs if name in declared or re.match("[sd]fftw_", name)}
    assert len(public) > 150
    for name in (f"libfftw3{suffix}.so.3", "libmulacc_fftw.so"):
        ours = symbols(FOLDER / name)
        assert public <= ours
        assert all(name in declared or re.match("[sd]fftw_", name) for name in ours)


@pytest.mark.parametrize(
    ("suffix", "flag"), [("", "-fno-second-underscore"), ("f", "-fsecond-underscore")]
)
def test_fortran(suffix, flag, tmp_path):
    app, wisdom = tmp_path / "app", tmp_path / "wisdom"
    flags = ["-w", "-fallow-argument-mismatch", "-I/usr/include", f"-J{tmp_path}", flag]
    links = f"-lfftw3{suffix}_threads", f"-lfftw3{suffix}"
    source = Path(__file__).with_name("legacy.F90")
    run("gfortran", *flags, "-DSINGLE" if suffix else "-DDOUBLE", source, "-o", app, *links)
    expected = np.array(run(app, wisdom).split(), float)
    learnt = wisdom.read_text()
    assert str(FOLDER) in run("ldd", app, LD_LIBRARY_PATH=FOLDER)
    got = np.array(run(app, wisdom, LD_LIBRARY_PATH=FOLDER).split(), float)
    np.testing.assert_allclose(got, expected, 0, 1e-3 if suffix else 1e-11)
    assert wisdom.read_text() == learnt
    assert learnt.startswith("(fftw-3")
