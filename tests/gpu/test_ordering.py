"""The order of work on several streams, and the lifetime of what queued work uses.

On the test back end nothing runs until it is waited for, so a missing wait or an early free fails
every time. tests/gpu/cuda has the same with other libraries' streams and graphs.
"""

import copy
import gc
import threading
import weakref

import numpy as np
import pytest

import mulacc
from backend import BF16, F32, assert_same, scribble, whole
from mulacc import matmul, nn, to_device

N = 64


class Lender:
    """Shows an array only through DLPack, as another library's would be seen."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("prepare", [mulacc.bind, mulacc.capture])
def test_a_chain_across_streams(gpu, prepare):
    n = 2048 if gpu.info["processors"] >= 16 else N  # Each link must outlast the next one's launch.
    x, w = whole(BF16, n, n), gpu.put(np.roll(np.eye(n, dtype=BF16), 1, 1))
    streams = [gpu.stream(), None, gpu.stream()]

    def chain(y):
        for stream in streams * 3:
            y = matmul(y, w, stream=stream)
        return y

    there = gpu.put(x)
    assert_same(chain(there).numpy(), np.roll(x, 9, 1))
    bound = prepare(chain, there)
    there[...] = -x
    assert_same(bound().numpy(), np.roll(-x, 9, 1))


def test_an_operand_is_not_overwritten_before_another_stream_has_read_it(gpu):
    values = whole(F32, N)
    x, out = gpu.put(values), to_device(0 * values, gpu.device, stream=gpu.stream())
    nn.copy(x, out=out, stream=gpu.stream())
    x[...] = 7
    assert set(x.numpy()) == {7}
    assert_same(out.numpy(), values)


def test_the_hosts_values_are_read_at_once(gpu):
    values, x, copies = np.zeros(N, F32), mulacc.DeviceArray(N, F32, gpu.device), []
    for batch in range(3):
        values[:] = batch
        x[...] = values
        copies += nn.copy(x), to_device(values, gpu.device)
    values[:] = -1
    assert [set(y.numpy()) for y in copies] == [{0}, {0}, {1}, {1}, {2}, {2}]


@pytest.mark.parametrize("as_handle", [False, True])
def test_dropped_weights_and_scalars_outlive_their_readers(gpu, as_handle):
    a, w, bias = whole(F32, 8, N), whole(F32, N, N), whole(F32, N)
    image, kernel, stream = a.reshape(8, N, 1), w.reshape(N, N, 1), gpu.stream()
    x, y, z = (to_device(v, gpu.device, stream=stream) for v in (a, a, image))
    given = stream._handle if as_handle else stream
    packed, layer = mulacc.pack(gpu.put(w)), mulacc.Conv1d(gpu.put(kernel), bias)
    matmul(x, packed, out=y, alpha=2, bias=0.375, stream=given)
    layer(x.reshape(image.shape), out=z, stream=given)
    del packed, layer
    other = gpu.put(a)
    for i in range(1100):  # This displaces the bias from the cache of uploaded numbers.
        nn.add(other, 1000.0 + i, out=other)
    scribble(w.nbytes, gpu.device), scribble(bias.nbytes, gpu.device), other.numpy()
    assert_same(y.numpy(), 2 * a @ w + 0.375)
    assert_same(z.numpy(), mulacc.conv1d(image, kernel, bias))


def test_a_borrowed_operand_is_held_for_its_work_and_no_longer(gpu):
    values, is_gone = whole(F32, N), threading.Event()
    theirs = to_device(values, gpu.device, stream=gpu.stream())
    weakref.finalize(theirs._memory, is_gone.set)
    result = nn.add(Lender(theirs), 1, stream=gpu.stream())
    del theirs
    assert not is_gone.is_set() or gpu.device != "test:0"  # Elsewhere the work may be done.
    scribble(values.nbytes, gpu.device)
    assert_same(result.numpy(), values + 1)
    mulacc.synchronize(gpu.device)
    assert is_gone.wait(60)


def test_a_graph_keeps_what_it_uses_until_it_is_dropped(gpu):
    a, w, is_gone = whole(F32, N, N), whole(F32, N, N, limit=2), threading.Event()
    x, held = gpu.put(a), [mulacc.pack(gpu.put(w)), gpu.put(w)]
    weakref.finalize(held[1]._memory, is_gone.set)
    captured = mulacc.capture(lambda: nn.add(matmul(x, held[0]), held[1]))
    held.clear()
    gc.collect(), mulacc.synchronize(gpu.device), scribble(w.nbytes, gpu.device)
    result = captured()
    assert not is_gone.is_set()
    del captured
    gc.collect()
    assert_same(result.numpy(), a @ w + w)
    assert is_gone.wait(60)


def test_a_deep_copy_is_ready_for_any_stream(gpu):
    values = whole(F32, 4, N)
    x = nn.add(gpu.put(values), 1, stream=gpu.stream())[::-1, 1::2]
    twin = copy.deepcopy(x)
    nn.multiply(x, 0, out=x)
    assert_same(nn.copy(twin, stream=gpu.stream()).numpy(), values[::-1, 1::2] + 1)


def test_threads_share_weights_on_their_own_streams(gpu):
    a, w, results = whole(BF16, 9, 300), whole(BF16, 300, 77), []
    packed = mulacc.pack(gpu.put(w))

    def work():
        x = to_device(a, gpu.device, stream=gpu.stream())
        results.extend(matmul(x, packed).numpy() for _ in range(20))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 80
    assert (np.array(results) == matmul(a, w)).all()
