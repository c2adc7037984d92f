"""Life in a process with default settings: forks, limits and idle memory, with PyTorch or not."""

import os

import pytest

from support import run_python

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")

HELPERS = """
import os, pathlib, re, resource, signal, threading, traceback
import numpy as np

x = np.ones((512, 512), np.float32)

def use_mulacc():
    import mulacc
    assert (mulacc.matmul(x, x) == 512).all()

def use_torch():
    import torch
    y = torch.from_numpy(x)
    assert (y @ y + 1 == 513).all()

def status(field):
    return int(re.search(field + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])

def own_workers():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    return names.count("mulacc\\n")

def in_child(*steps):
    if not (child := os.fork()):
        signal.alarm(100)
        try:
            for step in steps:
                step()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0

def has_threads():
    import mulacc
    assert mulacc.info()["threads"] == 2 and status("Threads") >= 2
"""


def run(code, **variables):
    defaults = {"MULACC_OVERSUBSCRIBE": None, "OMP_NUM_THREADS": 2, "OPENBLAS_NUM_THREADS": 1}
    return run_python(HELPERS + code, **defaults | variables)


def test_child_first_imports_it_after_its_parent_ran_pytorch():
    run("use_torch(); in_child(use_mulacc, has_threads)")


def test_child_runs_pytorch_after_its_parent_ran_a_product():
    run("""
import mulacc
use_mulacc()
in_child(use_mulacc, has_threads)
import torch
in_child(use_torch)
for _ in range(2):
    use_mulacc()
    in_child(use_torch, use_mulacc, has_threads)
    use_torch()
""")


@pytest.mark.parametrize("imports", ["mulacc, torch", "torch, mulacc"])
def test_shares_pytorchs_team_and_follows_its_count(imports):
    run(f"""
import {imports}
use_torch()
before = status("Threads")
use_mulacc()
assert not own_workers() and status("Threads") <= before + 1  # One that has ended may linger.
torch.set_num_threads(1)
assert mulacc.info()["threads"] == 1
""")


@pytest.mark.parametrize("host", ["", "import ctypes; ctypes.CDLL('libgomp.so.1')"])
def test_computes_when_no_thread_can_start(host):
    run(f"""
{host}
import mulacc
mulacc.matmul(x, x, context=mulacc.Context(threads=1))
before = status("Threads")
resource.setrlimit(resource.RLIMIT_AS, (1024 * status("VmSize") + 6 * 2**20, -1))
use_mulacc()
assert status("Threads") == before
""")


def test_starts_no_more_threads_than_cpus():
    run("""
import mulacc
mulacc.set_num_threads(1000)
use_mulacc()
assert 1 <= own_workers() < len(os.sched_getaffinity(0)) and mulacc.info()["threads"] == 1000
""")


def test_child_of_a_bound_team_gets_all_its_cpus():
    code = """
import ctypes
cpus = os.sched_getaffinity(0)
ctypes.CDLL("libgomp.so.1")
assert os.sched_getaffinity(0) < cpus
in_child(use_mulacc, has_threads)
"""
    run(code, OMP_PROC_BIND="true")


def test_follows_openmps_variable_without_openmp():
    run("import mulacc; assert mulacc.info()['threads'] == 1", OMP_NUM_THREADS=" 1,2 ")


def test_idle_threads_hold_little():
    run("""
import mulacc
signal_ = np.ones(2**20, complex)
out = np.empty_like(signal_)
mulacc.fft.fft(signal_, out=out)
need = mulacc.query(mulacc.fft.fft, signal_)["workspace_bytes"]
before, turn, everyone = status("VmRSS"), threading.Lock(), threading.Barrier(33)

def transform_and_idle():
    with turn:
        mulacc.fft.fft(signal_, out=out)
    everyone.wait()
    everyone.wait()

for _ in range(32):
    threading.Thread(target=transform_and_idle, daemon=True).start()
everyone.wait()
assert 1024 * (status("VmRSS") - before) < 2 * need and out[0] == 2**20
everyone.wait()
""")
