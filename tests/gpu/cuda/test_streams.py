"""Order and lifetimes behind queued work. No call may wait for it, or overtake it."""

import contextlib
import threading
import weakref

import numpy as np
import pytest

import mulacc
from backend import F32, assert_same, scribble, whole
from mulacc import matmul, nn, to_device

N = 256


def taken(torch, x, *, by_interface):
    return torch.as_tensor(x, device="cuda") if by_interface else torch.from_dlpack(x)


@pytest.mark.parametrize("size", [1, 1000, 1 << 20])
@pytest.mark.parametrize("kind", ["tensor", "array", "cupy"])
@pytest.mark.parametrize("assigns", [False, True])
def test_pinned_batches_are_read_at_once(torch, occupy, kind, size, assigns):
    if kind == "cupy":
        pinned = pytest.importorskip("cupyx").empty_pinned(size, F32)
    else:
        pinned = torch.empty(size).pin_memory()
        pinned = pinned if kind == "tensor" else pinned.numpy()
    x, batches = mulacc.DeviceArray(size), []
    nn.copy(x)
    is_busy = occupy()
    for batch in range(4):
        pinned[:] = batch
        if assigns:
            x[...] = pinned
        batches.append(nn.copy(x) if assigns else to_device(pinned))
    pinned[:] = -1
    assert is_busy()
    assert [set(batch.numpy()) for batch in batches] == [{0}, {1}, {2}, {3}]


@pytest.mark.parametrize("stream", ["default", "own", "handle"])
def test_a_new_scalar_does_not_wait(torch, occupy, stream):
    own = mulacc.Stream()
    given = {"default": None, "own": own, "handle": own.cuda_stream}[stream]
    x = to_device(np.ones(4, F32))
    for i in range(1100):  # From now on, each new one displaces another.
        nn.multiply(x, -1.0 - i, stream=given)
    scalars = np.arange(50) + {"default": 0.25, "own": 0.5, "handle": 0.75}[stream]
    are_busy = occupy(), occupy(own)
    results = [nn.multiply(x, scalar, stream=given) for scalar in scalars]
    bound = mulacc.bind(nn.multiply, x, -scalars[-1])
    assert all(is_busy() for is_busy in are_busy)
    assert [result.numpy()[0] for result in results] == list(scalars)
    assert bound().numpy()[0] == -scalars[-1]
    del bound, results  # A handle does not keep its stream alive.


@pytest.mark.parametrize("way", ["dlpack", "interface", "cupy", "unnamed"])
def test_a_dropped_result_outlives_its_readers(torch, occupy, way):
    x, side = to_device(np.ones(1 << 20, F32)), torch.cuda.Stream()
    cupy = pytest.importorskip("cupy") if way == "cupy" else None
    with torch.cuda.stream(side):
        torch.ones(1 << 20, device="cuda").clone()
    scribble(x.nbytes)
    result = nn.add(x, x)
    mulacc.synchronize()
    with torch.cuda.stream(side):
        if cupy:
            with cupy.cuda.Stream(non_blocking=True):
                result = cupy.asarray(result)
        if way == "unnamed":
            result = result.__dlpack__(stream=-1)
        lent = taken(torch, result, by_interface=way == "interface")
        is_busy = occupy()
        copy = lent.clone()
    del result, lent
    scribble(x.nbytes)
    assert is_busy()
    side.synchronize()
    assert (copy == 2).all()


@pytest.mark.parametrize("as_handle", [False, True])
def test_dropped_weights_outlive_their_readers(torch, occupy, as_handle):
    a, w, bias = whole(F32, 8, N), whole(F32, N, N), whole(F32, N)
    image, kernel, stream = a.reshape(8, N, 1), w.reshape(N, N, 1), mulacc.Stream()
    x, given = to_device(a, stream=stream), stream.cuda_stream if as_handle else stream
    packed, layer = mulacc.pack(to_device(w)), mulacc.Conv1d(to_device(kernel), bias)
    outs = to_device(a, stream=stream), to_device(image, stream=stream)
    matmul(x, packed), layer(x.reshape(image.shape)), scribble(w.nbytes)
    is_busy = occupy(stream)
    matmul(x, packed, out=outs[0], stream=given)
    layer(x.reshape(image.shape), out=outs[1], stream=given)
    del packed, layer
    scribble(w.nbytes), scribble(bias.nbytes)
    assert is_busy()
    assert_same(outs[0].numpy(), a @ w)
    assert_same(outs[1].numpy(), mulacc.conv1d(image, kernel, bias))


def test_memory_that_was_lent_comes_back(torch):
    side = torch.cuda.Stream()
    mulacc.synchronize()
    before = torch.cuda.mem_get_info()[0]
    for i in range(64):
        result = mulacc.DeviceArray(256 << 20, "u8")
        with torch.cuda.stream(side):
            taken(torch, result, by_interface=i % 2).zero_()
        del result
        side.synchronize()
        to_device(1.0).numpy()
    assert before - torch.cuda.mem_get_info()[0] < 4 << 30


@pytest.mark.parametrize("prepare", [mulacc.bind, mulacc.capture])
@pytest.mark.parametrize("kind", ["tensor", "view", "lent"])
@pytest.mark.parametrize("binds_aside", [False, True])
def test_bound_calls_follow_pytorchs_stream(torch, occupy, prepare, kind, binds_aside):
    streams = [torch.cuda.Stream(), torch.cuda.default_stream(), torch.cuda.Stream()]
    with torch.cuda.stream(streams[0 if binds_aside else 1]):
        x = mulacc.DeviceArray(N) if kind == "lent" else torch.zeros(N, device="cuda")
        tensor, out = torch.from_dlpack(x), torch.zeros(N, device="cuda")
        x = to_device(x) if kind == "view" else x
        bound = prepare(lambda: nn.add(nn.multiply(x, 2), 1, out=out))
        bound(), tensor.fill_(0), out.clone()
    torch.cuda.synchronize()
    for i, stream in enumerate(streams, 1):
        with torch.cuda.stream(stream):
            is_busy = occupy()
            tensor.fill_(i)
            assert bound() is out
            seen = out.clone()
            assert is_busy()
            assert (seen == 2 * i + 1).all()


@pytest.mark.parametrize("prepare", [mulacc.bind, mulacc.capture])
def test_bound_calls_follow_cupys_stream(cupy, occupy, prepare):
    x, out = cupy.zeros(N, F32), cupy.zeros(N, F32)
    bound = prepare(nn.multiply, x, 2, out=out)
    bound(), x.fill(1), cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        occupy(stream)
        x.fill(3)
        assert set(bound().get()) == {6}


def test_views_follow_pytorchs_stream(torch, occupy):
    tensor = torch.zeros(N, device="cuda")
    view = to_device(tensor)
    codes = torch.ones(N, dtype=torch.int8, device="cuda")
    quantized = mulacc.Quantized(codes, tensor)
    nn.copy(view), tensor.fill_(1), mulacc.dequantize(quantized), torch.cuda.synchronize()
    reads = view.numpy, lambda: nn.copy(view).numpy(), lambda: mulacc.dequantize(quantized).numpy()
    with torch.cuda.stream(torch.cuda.Stream()):
        for i, read in enumerate(reads, 2):
            occupy()
            tensor.fill_(i)
            assert set(read()) == {i}
        occupy()
        before = tensor.clone()
        view[...] = 9
        assert (set(before.tolist()), set(tensor.tolist())) == ({4}, {9})


@pytest.mark.parametrize("maker_ends", [False, True])
@pytest.mark.parametrize("way", ["numpy", "operator", "dlpack", "interface", "bound"])
def test_a_result_on_a_per_thread_stream_is_read_by_another_thread(cupy, way, maker_ends):
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(float *x) {'
        "for (long long start = clock64(); clock64() - start < 200000000;); x[threadIdx.x] = 3; }",
        "spin",
    )
    made, is_made, is_read = [], threading.Event(), threading.Event()

    def make():
        with cupy.cuda.Stream.ptds:
            x = cupy.zeros(N, F32)
            nn.copy(nn.multiply(x, 2)).numpy()
            spin((1,), (N,), (x,))
            made.append(mulacc.bind(nn.multiply, x, 2) if way == "bound" else nn.multiply(x, 2))
        is_made.set()
        if not maker_ends:
            is_read.wait(60)

    thread = threading.Thread(target=make)
    thread.start()
    thread.join() if maker_ends else is_made.wait(60)
    with cupy.cuda.Stream.ptds:
        read = {
            "numpy": lambda y: y.numpy(),
            "operator": lambda y: nn.copy(y, stream=mulacc.Stream()).numpy(),
            "dlpack": lambda y: cupy.from_dlpack(y).get(),
            "interface": lambda y: cupy.asarray(y).get(),
            "bound": lambda y: y().numpy(),
        }[way](made[0])
    is_read.set()
    thread.join()
    assert set(read) == {6}


@pytest.mark.parametrize("library", ["jax", "cupy", "torch"])
@pytest.mark.parametrize("way", ["call", "stream", "view", "bind", "capture"])
def test_a_temporary_operand_outlives_its_kernel(request, occupy, library, way):
    module, stream = request.getfixturevalue(library), mulacc.Stream() if way == "stream" else None
    options = {"device": "cuda"} if library == "torch" else {}
    ones = getattr(module, "numpy", module).asarray(np.ones(1 << 20, F32), **options)

    def negated(x):
        if way in ("bind", "capture"):
            return getattr(mulacc, way)(nn.multiply, x, -1)()
        return nn.multiply(to_device(x) if way == "view" else x, -1, stream=stream)

    negated(ones * 5).numpy()
    is_busy = occupy(stream)
    result = negated(ones * 2)
    others = [ones * 7 for _ in range(8)]
    assert is_busy()
    assert set(result.numpy()) == {-2}
    del others


def test_an_operand_is_let_go_with_no_further_call(torch, occupy):
    class Lender:
        def __init__(self, tensor):
            self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__

    lender, is_gone = Lender(torch.ones(4, device="cuda")), threading.Event()
    weakref.finalize(lender, is_gone.set)
    nn.copy(lender.tensor)
    is_busy = occupy()
    result = nn.copy(lender)
    del lender
    assert (is_gone.is_set(), is_busy()) == (False, True)
    assert is_gone.wait(60)
    assert set(result.numpy()) == {1}


def test_jax_cannot_take_back_an_operand_that_is_in_use(jax, occupy):
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    x = step(jax.numpy.ones(1 << 20))
    nn.copy(x).numpy()
    x = step(x)
    occupy()
    result = nn.copy(x)
    with contextlib.suppress(ValueError, RuntimeError):  # JAX refuses, or else it copies.
        step(x)
    assert set(result.numpy()) == {3}
    x = step(jax.numpy.ones(1 << 20))
    occupy()
    result = nn.copy(x)
    x.delete()
    others = [jax.numpy.zeros(1 << 20) for _ in range(8)]
    assert set(result.numpy()) == {2}
    del others
