"""The CUDA plug-in and its driver, and the plainest calls with other libraries' arrays."""

import ctypes
import gc
import re
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import mulacc
from backend import BF16, F32, whole
from mulacc import matmul, to_device
from mulacc._ffi import abi, library
from support import ROOT, run, run_python

LIBRARY = Path(library.PATH)
STATUS_OF_A_CONTEXT = """
import ctypes
from mulacc._ffi import abi, library
options = abi.ContextOptions(ctypes.sizeof(abi.ContextOptions), abi.DEVICE_CUDA)
print(library.context_create(ctypes.byref(options), ctypes.byref(ctypes.c_void_p())))
print(library.error_message().decode())
"""


def test_without_the_plug_in(tmp_path):
    shutil.copy(LIBRARY.with_name("libmulacc_python.so"), tmp_path)
    alone = shutil.copy(LIBRARY, tmp_path)
    status, message = run_python(STATUS_OF_A_CONTEXT, MULACC_LIBRARY=alone).splitlines()
    assert int(status) == abi.ERROR_NO_BACKEND
    assert "libmulacc_cuda.so" in message


def test_without_a_driver_or_a_visible_gpu():
    if not LIBRARY.with_name("libmulacc_cuda.so").exists():
        pytest.skip("no GPU: the plug-in was not built")
    status, message = run_python(STATUS_OF_A_CONTEXT, CUDA_VISIBLE_DEVICES="").splitlines()
    assert ("driver" in message, "no GPU" in message) == (True, int(status) == abi.ERROR_NO_DEVICE)
    assert int(status) in (
        abi.ERROR_NO_DEVICE,
        *([] if mulacc.devices() else [abi.ERROR_NO_DRIVER]),
    )


def test_devices(gpu):
    assert mulacc.devices()[0]["capability"] >= (8, 0)
    assert to_device([1.0]).device == mulacc.Context(device=0).device == "cuda:0"


def test_the_c_example(gpu, tmp_path):
    link = "-L", LIBRARY.parent, "-lmulacc", f"-Wl,-rpath,{LIBRARY.parent}"
    run("cc", "-I", ROOT / "include", ROOT / "examples/gpu.c", *link, "-o", tmp_path / "gpu")
    assert run(tmp_path / "gpu").splitlines() == [mulacc.devices()[0]["name"], "22 28", "49 64"]


def run_tests_with_shim(shim, tmp_path, files, chosen):
    """Links the plug-in again, with a file that wraps some of its calls of CUDA."""
    objects, nvcc = list(LIBRARY.parent.glob("backends/cuda/*.o")), shutil.which("nvcc")
    if not objects or not nvcc:
        pytest.skip("this needs nvcc and the plug-in's build folder")
    alone, plug_in = shutil.copy(LIBRARY, tmp_path), tmp_path / "libmulacc_cuda.so"
    for companion in LIBRARY.parent.glob("libmulacc_[pt]*.so"):  # The helper, and a test back end.
        shutil.copy(companion, tmp_path)
    wraps = [f"-Xlinker=--wrap={name}" for name in re.findall(r"__wrap_(\w+)", shim.read_text())]
    objects += LIBRARY.parent.glob("libplug_in_support.a.p/*.o")
    run(nvcc, "-shared", "-Xcompiler=-fPIC", *wraps, shim, *objects, "-o", plug_in)
    pytest_options = "-q", "-p", "no:cacheprovider", "-k", chosen
    assert "passed" in run(
        sys.executable, "-m", "pytest", *pytest_options, *files, MULACC_LIBRARY=alone
    )


def test_a_gpu_without_pools_on_an_early_driver(gpu, tmp_path):
    here = Path(__file__).parent
    files = [
        *(here / f"test_{name}.py" for name in ("driver", "graphs", "streams")),
        *(here.parent / f"test_{name}.py" for name in ("devices", "ordering", "transforms")),
    ]
    chosen = (
        "not (cpu or without_pools or without_wgmma or c_example or jax or follow or per_thread)"
    )
    run_tests_with_shim(here / "lesser_driver.c", tmp_path, files, chosen)


def test_products_with_the_limits_of_a_geforce(gpu, tmp_path):
    here = Path(__file__).parent
    names = "products", "complex_products", "gated_products", "convolutions", "weights"
    files = [here.parent / f"test_{name}.py" for name in names]
    run_tests_with_shim(here / "geforce_driver.c", tmp_path, files, "cuda and not wgmma")


def test_a_forked_child_is_refused(gpu):
    code = """
import os, mulacc
x = mulacc.to_device([1.0, 2.0])
if not (child := os.fork()):
    try:
        mulacc.matmul(x, x)
    except RuntimeError as error:
        print(error, mulacc.matmul([1, 2], [3, 4]), flush=True)
    os._exit(0)
print(os.waitpid(child, 0)[1], mulacc.matmul(x, x).numpy())
"""
    child, parent = run_python(code).splitlines()
    assert ("forked" in child, child[-4:], parent) == (True, "11.0", "0 5.0")


def test_threads_on_their_own_streams_keep_their_current_context(gpu):
    a, w, results = whole(BF16, 64, 3000), whole(BF16, 3000, 77), []
    packed, driver = mulacc.pack(to_device(w)), ctypes.CDLL("libcuda.so.1")

    def work():
        x = to_device(a, stream=mulacc.Stream())
        products = [matmul(x, packed).numpy() for _ in range(20)]
        current = ctypes.c_void_p(1)
        driver.cuCtxGetCurrent(ctypes.byref(current))
        results.append((products, current.value))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [current for _, current in results] == [None] * 4
    assert (np.array([products for products, _ in results]) == matmul(a, w)).all()


def test_pytorch(gpu):
    torch = pytest.importorskip("torch")
    w = torch.nn.Parameter(torch.eye(2048, device="cuda", dtype=torch.bfloat16).roll(1, 1))
    torch.cuda.synchronize()
    for ours in (None, mulacc.Stream()):
        with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
            x, out = torch.zeros_like(w), torch.zeros_like(w)
            torch.cuda._sleep(50_000_000)
            x.normal_()
            assert matmul(x, w.T, out=out, stream=ours) is out
            assert torch.equal(out, x.roll(-1, 1))
            result = matmul(x[3:, :], w, stream=ours)
            address, tensor = result.pointer, torch.from_dlpack(result)
            del result
            gc.collect()
            matmul(out, w, stream=ours)
            assert tensor.data_ptr() == address
            assert torch.equal(tensor, x[3:].roll(1, 1))


def test_cupy(gpu):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.asarray(whole(F32, 300, 200))
        result = cupy.from_dlpack(matmul(x[::-1], x.T, bias=x[:, 0]))
        assert cupy.array_equal(result, x[::-1] @ x.T + x[:, 0])


def test_a_call_with_a_workspace_can_be_captured(gpu):
    torch = pytest.importorskip("torch")
    a, b, out = (torch.ones(s, device="cuda").half() for s in ((33, 5001), (5001, 71), (33, 71)))
    size = mulacc.query(mulacc.matmul, a, b, out=out)["workspace_bytes"]
    assert size
    workspace, graph = mulacc.DeviceArray(size, "u8"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        matmul(a, b, out=out, workspace=workspace)
    a[:, 100:] = 0
    graph.replay()
    assert (out == 100).all()


def test_a_bad_label_is_no_plausible_loss(gpu):
    x, labels = gpu.put(np.ones((3, 5), np.float32)), gpu.put(np.int64([1, -100, 2]))
    loss, gradient = mulacc.nn.cross_entropy(x, labels, gradient=True)
    with pytest.raises(IndexError, match="a label"):
        mulacc.synchronize()
    assert np.isnan(loss.numpy())
    assert np.isnan(gradient.numpy()).all(1).tolist() == [False, True, False]
