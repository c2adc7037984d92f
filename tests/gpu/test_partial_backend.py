"""What is seen only on the test back end: refusals, a second device, and work that has not run."""

import ctypes

import numpy as np
import pytest

import mulacc
from backend import F16, F32, F64, Backend, assert_same, need_gpu, normal, whole
from mulacc import fft, matmul, nn, signal, to_device
from mulacc._ffi import library


@pytest.fixture
def gpu():
    yield Backend(need_gpu("test"))
    mulacc.synchronize("test:0"), mulacc.synchronize("test:1")


IMAGE, HEADS = (1, 2, 4, 4), (1, 1, 4, 4)
REFUSALS = [
    ("test:0", F16, (4, 4), lambda x, out: matmul(x, x, out=out), "matrix product for f16"),
    ("test:0", F16, (4, 4), lambda x, out: mulacc.pack(x), "matrix product for f16"),
    ("test:0", F16, IMAGE, lambda x, out: mulacc.Conv2d(x), "convolution for f16"),
    ("test:0", F32, (9,), lambda x, out: signal.convolve(x, x, "same", out=out), "outliers"),
    ("test:1", F64, (4, 4), lambda x, out: matmul(x, x, out=out), "matrix product for f64"),
    ("test:1", F64, (4, 4), lambda x, out: mulacc.query(matmul, x, x), "matrix product for f64"),
    ("test:1", F64, (8,), lambda x, out: fft.rfft(x), "Fourier transform for f64"),
    ("test:1", F32, HEADS, lambda x, out: nn.attention(x, x, x, out=out), "attention on test:1"),
    ("test:1", F32, (4,), lambda x, out: mulacc.capture(nn.exp, x, out=out), "graphs on test:1"),
]


@pytest.mark.parametrize(("device", "dtype", "shape", "call", "lack"), REFUSALS)
def test_what_it_lacks_is_refused_by_name(gpu, device, dtype, shape, call, lack):
    x, out = (to_device(np.full(shape, value, dtype), device) for value in (1, 77))
    with pytest.raises(NotImplementedError, match=f"^the test back end has no .*{lack}"):
        call(x, out)
    assert (out.numpy() == 77).all()


def test_what_only_the_cpu_does_with_blocks_is_refused_by_name(gpu):
    data = np.zeros(18, np.uint8)
    with pytest.raises(NotImplementedError, match=r"^the test back end has no e4m3_32"):
        mulacc.pack_blocks(gpu.put(np.zeros(36, np.uint8)), "e4m3_32", (1, 32))
    for function in (mulacc.pack, mulacc.encode_blocks):
        with pytest.raises(NotImplementedError, match="has no quantisation to a block format"):
            function(gpu.put(normal(F32, 32, 2)), "q4_0")
    with pytest.raises(NotImplementedError, match="only the CPU packs FP8"):
        mulacc.pack_fp8(gpu.put(np.zeros((1, 32), np.uint8)), format="e4m3")
    with pytest.raises(ValueError, match="packed"):
        matmul(gpu.put(normal(F32, 2, 32)), mulacc.pack_blocks(data, "q4_0", (1, 32)))


def test_a_context_can_disable_its_features(gpu):
    x, context = gpu.put(normal(F64, 4, 4)), mulacc.Context(device="test", disable="graphs, f64")
    with pytest.raises(NotImplementedError, match="for f64 on test:0"):
        matmul(x, x, context=context)
    with pytest.raises(ValueError, match='"wgmma"; the test back end has only "f64 attention'):
        mulacc.Context(device="test", disable="f64 wgmma")


def test_two_devices_do_not_mix(gpu):
    values = whole(F32, 4, 4)
    first, second = to_device(values, "test:0"), to_device(values, "test:1")
    for message, action in [
        ("both test:0 and test:1", lambda: matmul(first, second)),
        ("both test:1 and test:0", lambda: matmul(second, mulacc.pack(first))),
        ("context is on test:0", lambda: matmul(second, second, context=gpu.context)),
        ("more than one GPU", lambda: mulacc.capture(lambda: (nn.exp(first), nn.exp(second)))),
    ]:
        with pytest.raises(ValueError, match=message):
            action()
    moved = to_device(first, "test:1")
    assert moved.device == "test:1"
    assert_same(matmul(moved, second).numpy(), values @ values)


def test_cudas_libraries_are_shown_nothing(gpu):
    assert not hasattr(gpu.put(np.ones(3)), "__cuda_array_interface__")
    assert not hasattr(gpu.stream(), "cuda_stream")


def test_operators_runs_and_drops_do_not_wait(gpu):
    stream, context, fence = gpu.stream(), gpu.context._handle, ctypes.c_void_p()
    x = to_device(whole(F32, 8, 8), "test", stream=stream)
    packed, captured = mulacc.pack(x), mulacc.capture(nn.exp, x)
    nn.copy(x)
    library.check(library.fence_create(context, stream._handle, ctypes.byref(fence)))

    def has_run():
        reached = ctypes.c_int32()
        library.check(library.fence_query(context, fence, ctypes.byref(reached)))
        return reached.value

    matmul(x, packed, bias=0.625), fft.rfft(x, 1000), captured(), mulacc.bind(nn.exp, x)()
    x[...] = 1
    del packed, captured
    assert not has_run()
    x.numpy()
    assert has_run()
    library.check(library.fence_destroy(context, fence))
