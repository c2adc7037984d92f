"""Calls that another library captures in a CUDA graph."""

import contextlib
import copy
import ctypes
import gc
import threading
import weakref

import numpy as np
import pytest

import mulacc
from backend import F16, F32, assert_same, scribble, whole
from mulacc import fft, matmul, nn, to_device
from mulacc._ffi import abi, library
from operators import CASES, assert_agree, parts

N = 64


class TorchGraph:
    def __init__(self, torch):
        self.torch, self.graph = torch, torch.cuda.CUDAGraph()

    def capturing(self):
        return self.torch.cuda.graph(self.graph)

    def array(self, x):
        return self.torch.tensor(x, device="cuda")

    def replay(self):
        self.graph.replay()


class CupyGraph:
    """A stream that blocks also bars the default one while it is captured."""

    def __init__(self, cupy, *, blocks):
        self.stream, self.array = cupy.cuda.Stream(non_blocking=not blocks), cupy.asarray

    @contextlib.contextmanager
    def capturing(self):
        with self.stream:
            self.stream.begin_capture()
            try:
                yield
            finally:
                self.graph = self.stream.end_capture()

    def replay(self):
        self.graph.launch()


@pytest.fixture(params=["torch", "cupy", "cupy_blocking"])
def graph(request):
    if request.param == "torch":
        return TorchGraph(request.getfixturevalue("torch"))
    return CupyGraph(request.getfixturevalue("cupy"), blocks=request.param != "cupy")


def test_every_operator_without_out(torch):
    captured = []
    for name, case in CASES.items():
        tensors = [torch.tensor(x, device="cuda") for x in case.operands]
        try:
            expected = [to_device(x, "cpu") for x in parts(case(*tensors))]
        except (TypeError, ValueError):
            continue  # Only the CPU has it, or the case has an operand of its own on the host.
        if name in ("to_device", "signal.choose_conv_method", "nn.scatter") or not tensors:
            continue
        if "Philox" in name or "stft" in name:  # The latter fetch their window, for its sum.
            continue
        graph, values = torch.cuda.CUDAGraph(), [x.clone() for x in tensors]
        for tensor in tensors:
            tensor.fill_(1)
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
            graph.capture_begin()
            try:
                result = case(*tensors)
            finally:
                graph.capture_end()
        for tensor, value in zip(tensors, values, strict=True):
            tensor.copy_(value)
        graph.replay(), graph.replay()
        assert_agree(tuple(to_device(x, "cpu") for x in parts(result)), tuple(expected))
        captured.append(name)
    assert {"matmul", "pack", "conv2d", "fft.rfftn", "nn.attention", "nn.top_k"} < set(captured)


def test_a_mask_that_would_repeat_is_refused(torch):
    x, generator, graph = torch.ones(8, device="cuda"), nn.Philox(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x += 1
        for action in (lambda: generator.dropout(x), lambda: generator.bits(8, device="cuda")):
            with pytest.raises(TypeError, match="Philox cannot be captured"):
                action()
    graph.replay()
    assert (generator.offset, x.tolist()) == (0, [2] * 8)


@pytest.mark.parametrize("way", ["call", "stream", "bind", "capture", "bind_inside", "nested"])
@pytest.mark.parametrize("is_own", [False, True])
def test_calls_are_in_the_graph(graph, way, is_own):
    a, w, stream = whole(F16, 33, 5001, limit=1), whole(F16, 5001, 7, limit=1), None
    x, there = (to_device if is_own else graph.array)(0 * a), to_device(w)

    def model():  # The product needs scratch, and the transform a padded copy.
        y = matmul(x, there, out_dtype=F32, stream=stream)
        return fft.rfft(nn.multiply(y, 0.5), 8)

    stream = mulacc.Stream() if way == "stream" else None
    run = {
        "bind": lambda: mulacc.bind(model),
        "capture": lambda: mulacc.capture(model),
        "bind_inside": lambda: lambda: mulacc.capture(model)(),
        "nested": lambda: mulacc.capture(mulacc.bind(mulacc.capture(model))),
    }.get(way, lambda: model)()
    with graph.capturing():
        result = run()
    del run
    for sign in (1, -1):
        to_device(x)[...] = sign * a
        scribble(33 * 7 * 4)
        graph.replay()
        assert_agree(result.numpy(), fft.rfft(sign * matmul(a, w, out_dtype=F32) / 2, 8))


def test_pytorch_reads_a_result_in_the_graph_and_replays_on_any_stream(torch, occupy):
    x, graph = torch.ones(N, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        own = nn.multiply(x + 1, 3)
        y = torch.from_dlpack(nn.add(own, 1)) + torch.as_tensor(nn.add(own, 2), device="cuda")
    scribble(4 * N)
    with torch.cuda.stream(torch.cuda.Stream()):
        occupy()
        x.fill_(2)
        graph.replay()
        assert (set(own.numpy()), set(y.tolist())) == ({9}, {21})


def test_scalars_and_assigned_values_stay(graph):
    x, out, part = (graph.array(np.ones(N, F32)) for _ in range(3))
    values, view = np.arange(N, dtype=F32), to_device(part)
    with graph.capturing():
        nn.multiply(x, 0.5, out=out)
        view[...] = values
        nn.add(out, view, out=out)
    values[:], view[...] = -1, -1
    for i in range(1100):
        nn.multiply(x, 7.0 + i)
    mulacc.synchronize()
    scribble(4), scribble(4 * N)
    graph.replay()
    assert out.tolist() == list(np.arange(N) + 0.5)


@pytest.mark.parametrize("when", ["during", "after"])
def test_what_a_graph_uses_can_be_dropped(graph, when):
    a, w, bias = whole(F32, N, N), whole(F32, N, N, limit=2), whole(F32, N)
    x, out = graph.array(a), graph.array(0 * a)
    held = [
        mulacc.pack(to_device(w)),
        mulacc.Conv1d(to_device(w[..., None]), to_device(bias)),
        to_device(w),
        graph.array(w),
        mulacc.DeviceArray(1 << 20, "u8"),
    ]
    with graph.capturing():
        y = held[1](matmul(x, held[0]).reshape(N, N, 1)).reshape(N, N)
        matmul(nn.add(y, held[2]), held[3], out=out, workspace=held[4])
        del y
        if when == "during":
            held.clear()
    held.clear()
    mulacc.synchronize()
    others = [graph.array(np.full_like(w, np.nan)) for _ in range(4)]
    scribble(w.nbytes), scribble(bias.nbytes)
    graph.replay()
    assert_same(to_device(out, "cpu"), (a @ w @ w.T + bias + w) @ w)
    del others


@pytest.mark.parametrize("in_thread", [False, True])
def test_what_it_does_not_use_can_be_dropped(graph, in_thread):
    w, stream, x = to_device(whole(F32, N, N)), mulacc.Stream(), graph.array(np.ones(N, F32))
    packed, layer = mulacc.pack(w), mulacc.Conv1d(w.reshape(N, N, 1), w[0])
    matmul(w, packed, stream=stream), layer(w.reshape(N, N, 1), stream=stream.cuda_stream)
    lent = nn.copy(w, stream=stream)
    capsules = lent.__dlpack__(stream=-1), nn.copy(w).__dlpack__(stream=stream.cuda_stream)
    held = [packed, layer, lent, capsules, stream, nn.copy(w), copy.deepcopy(w)]
    held += mulacc.capture(nn.exp, w), mulacc.Context(device="cuda"), mulacc.Stream()
    held[-3]()
    del packed, layer, lent, capsules, stream
    with graph.capturing():
        x += 1
        if in_thread:
            thread = threading.Thread(target=held.clear)
            thread.start(), thread.join()
        held.clear()
        gc.collect()
        x += 1
    graph.replay()
    assert set(x.tolist()) == {3}


def test_a_graph_follows_a_layers_update(graph):
    x, w, bias = whole(F32, 2, N, 3), whole(F32, N, N, 1), whole(F32, N)
    there, layer = graph.array(x), mulacc.Conv1d(to_device(0 * w), 0 * bias)
    with graph.capturing():
        y = layer(there)
    layer.update(to_device(w), bias)
    graph.replay()
    assert_same(y.numpy(), mulacc.conv1d(x, w, bias))


def test_a_graph_lets_go_when_it_is_destroyed(graph):
    x, is_gone = graph.array(np.ones(N, F32)), threading.Event()
    with graph.capturing():
        weakref.finalize(nn.copy(x)._memory, is_gone.set)
    graph.replay()
    mulacc.synchronize()
    assert not is_gone.is_set()
    del graph.graph
    assert is_gone.wait(60)


def test_waiting_is_refused_and_spoils_nothing(graph):
    x = graph.array(np.ones(N, F32))
    with graph.capturing():
        y = nn.add(x, x)
        for wait in (y.numpy, mulacc.synchronize, lambda: to_device(x, "cpu")):
            with pytest.raises(ValueError, match="before or after the capture"):
                wait()
    graph.replay()
    assert set(y.numpy()) == {2}


def test_another_thread_works_meanwhile(torch):
    x, graph, results = torch.ones(N, device="cuda"), torch.cuda.CUDAGraph(), []
    a, w = whole(F16, 33, 5001, limit=1), whole(F16, 5001, 7, limit=1)

    def work():
        results.append(nn.add(matmul(to_device(a), mulacc.pack(to_device(w))), 77).numpy())

    with torch.cuda.graph(graph):
        y = nn.add(x, x)
        thread = threading.Thread(target=work)
        thread.start(), thread.join()
    graph.replay()
    assert set(y.numpy()) == {2}
    assert_same(results[0], matmul(a, w) + 77)


def test_the_c_functions_while_mulacc_records(gpu):
    context, own = gpu.context._handle, mulacc.Stream()
    stream, (memory, earlier, graph) = own.cuda_stream, (ctypes.c_void_p() for _ in range(3))
    out, values, every = mulacc.DeviceArray(N, stream=own), whole(F32, N), abi.ALL_STREAMS
    library.check(library.allocate(context, 4 * N, None, ctypes.byref(earlier)))
    library.check(library.graph_begin(context, stream))
    statuses = [
        library.allocate(context, 4 * N, stream, ctypes.byref(memory)),
        library.upload(context, memory, values.tobytes(), 4 * N, stream),
        library.memcpy(context, out.pointer, memory, 4 * N, stream),
        library.free(context, memory, stream),
        library.free(context, earlier, every),
        *(library.synchronize(context, x) for x in (stream, every)),
        library.graph_end(context, stream, ctypes.byref(graph)),
    ]
    assert statuses == [0] * 5 + [abi.ERROR_UNSUPPORTED] * 2 + [0]
    mulacc.synchronize()
    scribble(4 * N)
    library.check(library.graph_launch(context, graph, stream))
    library.check(library.graph_destroy(context, graph))
    assert_same(out.numpy(), values)
