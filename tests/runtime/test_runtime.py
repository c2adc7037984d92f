"""Contexts, thread counts, queries and workspaces, and use from threads and other processes."""

import copy
import ctypes
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mulacc
from headers import c_values
from support import assert_product, random, run_python


def test_set_num_threads():
    initial = mulacc.info()["threads"]
    try:
        mulacc.set_num_threads(np.int64(initial + 1))
        assert mulacc.info()["threads"] == initial + 1
    finally:
        mulacc.set_num_threads(0)
    assert mulacc.info()["threads"] == initial


@pytest.mark.parametrize("use", [mulacc.set_num_threads, lambda n: mulacc.Context(threads=n)])
def test_bad_thread_count(use):
    for count in (-1, 1025, 2**32 + 1):
        with pytest.raises(ValueError, match=f"threads is {count}"):
            use(count)
    with pytest.raises(TypeError, match="integer"):
        use(1.5)


def test_context_and_its_copies():
    context = mulacc.Context(threads=3, isa="scalar")
    copies = [copy.copy(context), copy.deepcopy(context), pickle.loads(pickle.dumps(context))]
    del context
    while copies:
        assert repr(copies[-1]) == "mulacc.Context(threads=3, isa='scalar')"
        found = mulacc.info(context=copies.pop())
        assert found == mulacc.info() | {"threads": 3, "isa": "scalar"}


def test_bad_isa():
    with pytest.raises(ValueError, match=r"sse9.*avx2"):
        mulacc.Context(isa="sse9")
    with pytest.raises(ValueError, match="null character"):
        mulacc.Context(isa="scalar\0")
    with pytest.raises(TypeError, match="isa"):
        mulacc.Context(isa=2)


def test_isa_from_the_environment():
    code = "import mulacc; print(mulacc.info()['isa'])"
    assert run_python(code, MULACC_ISA="scalar") == "scalar\n"


@pytest.mark.parametrize("call", ["info()", "matmul([1], [1])", "pack([[1]])"])
def test_bad_isa_in_the_environment(call):
    code = f"import mulacc\ntry: mulacc.{call}\nexcept ValueError as error: print(error)"
    message = run_python(code, MULACC_ISA="sse9")
    for word in ("MULACC_ISA", "sse9", "scalar", "avx2", "avx512", "neon"):
        assert word in message


def test_query_follows_the_context_and_writes_nothing():
    x, out = np.ones((2, 400, 400), np.float32)
    for threads in (1, 2):
        context = mulacc.Context(threads=threads, isa="scalar")
        choice = mulacc.query(mulacc.matmul, x, x, out=out, context=context)
        assert choice["threads"] == threads
        assert choice["kernel"].startswith("scalar")
    assert (out == 1).all()


def test_workspace():
    a, b = random(np.float32, (200, 300), (200, 300))
    size = mulacc.query(mulacc.matmul, a, b.T)["workspace_bytes"]
    for workspace in (bytearray(size), np.zeros(size + 1, np.uint8)[1:]):
        assert_product(mulacc.matmul(a, b.T, workspace=workspace), a, b.T)
        assert np.any(workspace)
    for short in (0, size - 1):
        with pytest.raises(ValueError, match=f"workspace.*{size}"):
            mulacc.matmul(a, b.T, workspace=bytearray(short))


@pytest.mark.parametrize("shape", [(1, 444, 56), (8, 100_000, 8), (1, 10**6, 1), (300, 200, 100)])
def test_thread_count_does_not_change_the_bits(shape):
    a, b = random(np.float32, shape[:2], shape[1:])
    results = [mulacc.matmul(a, b, context=mulacc.Context(threads=n)) for n in (1, 2, 3, 8)]
    assert len({x.tobytes() for x in results}) == 1


def test_threads_keep_their_own_results_and_errors():
    packed, context = mulacc.pack(np.ones((64, 64))), mulacc.Context(threads=2)

    def work(number):
        a = np.full((number, 64), float(number))
        for _ in range(50):
            got = mulacc.matmul(a, packed, bias=[number], context=context)
            assert (got == 65 * number).all()
            with pytest.raises(ValueError, match=rf"\b{number}\b"):
                mulacc.matmul(a[0], packed, bias=np.ones(number))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(100, 116)))


FORK = """
import multiprocessing
import numpy as np
import mulacc

mulacc.set_num_threads(2)
x = np.ones((512, 512), np.float32)
packed = mulacc.pack(x)

def values(_):
    return np.unique([mulacc.matmul(x, x), mulacc.matmul(x, packed)]).tolist()

before = values(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(before, pool.map_async(values, range(2)).get(timeout=60), values(0))
"""


def test_fork_after_a_threaded_product():
    assert run_python(FORK) == "[512.0] [[512.0], [512.0]] [512.0]\n"


@pytest.mark.parametrize("activation", [None, "gelu", "gelu_tanh", "silu", "sigmoid", "tanh"])
def test_no_false_floating_point_flags(activation, dtype):
    (flags,) = c_values(["FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO"], "#include <fenv.h>").values()
    libm = ctypes.CDLL("libm.so.6")

    def raised(x):
        libm.feclearexcept(flags)
        mulacc.matmul(x, x, activation=activation)
        return libm.fetestexcept(flags)

    assert not raised(np.ones((33, 33), dtype))
    assert raised(np.full((33, 33), np.finfo(dtype).max))  # True flags do show.


def test_memory_stays_bounded_over_many_shapes():
    x = np.ones((72, 72), np.float32)
    tracemalloc.start()
    try:
        for m, n in np.ndindex(x.shape):
            mulacc.matmul(x[:m, :2], x[:2, :n], bias=x[:m, :n])
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 2 * 2**20


def test_version_and_the_cpu_as_a_device():
    assert mulacc.__version__ == mulacc.info()["version"]
    (cpu,) = mulacc.devices(device_type="cpu")
    assert cpu["device"] == "cpu"
    assert cpu["processors"] > 0
