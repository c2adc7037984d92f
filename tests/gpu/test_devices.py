"""Devices, their arrays, and what happens when operands are in the wrong place."""

import pickle

import numpy as np
import pytest

import mulacc
from backend import F32, assert_same, lying, normal
from mulacc import matmul, to_device


def test_bad_names():
    for name in ("gpu", "cuda:", "cuda:-1", "cuda:0 1"):
        with pytest.raises(ValueError, match="device is"):
            mulacc.Context(device=name)
    with pytest.raises(ValueError, match="no operand is on a GPU"):
        matmul(np.ones(2), np.ones(2), stream=0)
    with pytest.raises(ValueError, match="tf32 is 'yes'"):
        matmul(np.ones(2), np.ones(2), tf32="yes")


def test_devices(gpu):
    first = gpu.info
    assert first["device"] == gpu.context.device == pickle.loads(pickle.dumps(gpu.context)).device
    with pytest.raises(RuntimeError, match="index is 999"):
        mulacc.Context(device=gpu.device.replace(":0", ":999"))


def test_views_are_numpys(gpu):
    x = normal(F32, 4, 6, 5)
    there = to_device(x, gpu.device)
    for key in np.s_[1], np.s_[..., ::-2], np.s_[:, None, -1, 1:4], np.s_[3:1], np.s_[1, 2, 3, ...]:
        assert_same(there[key].numpy(), x[key])
    assert_same(there.transpose(1, -1, 0).numpy(), x.transpose(1, -1, 0))
    assert_same(there.reshape(-1, 10).T.numpy(), x.reshape(-1, 10).T)
    there[2], x[2] = 7, 7
    assert_same(there.numpy(), x)
    for other in (x.T, lying(x, "scattered"), x.astype(">f4"), np.broadcast_to(x[0], x.shape)):
        assert np.array_equal(to_device(other, gpu.device).numpy(), other)
    for error, action in [
        (IndexError, lambda: there[4]),
        (TypeError, lambda: there[[0, 1]]),
        (TypeError, lambda: np.asarray(there)),
        (ValueError, lambda: there.T.reshape(-1)),
        (ValueError, lambda: there.__setitem__(np.s_[:, 0], 1)),
    ]:
        with pytest.raises(error):
            action()


def test_nothing_runs_on_the_wrong_device(gpu):
    x = np.ones((4, 4), F32)
    there, image = to_device(x, gpu.device), x[None, None]
    for error, message, action in [
        (ValueError, "a is in the host's memory", lambda: matmul(x, x, context=gpu.context)),
        (ValueError, "b is in the host's memory", lambda: matmul(there, x)),
        (TypeError, "b is on a GPU", lambda: matmul(x, there)),
        (TypeError, "out is on a GPU", lambda: matmul(x, x, out=there)),
        (ValueError, "context is on cpu", lambda: matmul(there, there, context=mulacc.Context())),
        (ValueError, "packed on the CPU", lambda: matmul(there, mulacc.pack(x))),
        (ValueError, f"packed on {gpu.device}", lambda: matmul(x, mulacc.pack(there))),
        (TypeError, "is on a GPU", lambda: matmul(x, mulacc.quantize(there))),
        (
            ValueError,
            "is in the host's memory",
            lambda: mulacc.nn.batch_norm(image[0], x[0], x[0], context=gpu.context),
        ),
        (ValueError, "mean is in the host", lambda: mulacc.nn.batch_norm(there, x[0], there[0])),
        (
            NotImplementedError,
            "QUANTIZE_A",
            lambda: matmul(there, mulacc.quantize(there), quantize_a=True),
        ),
        (MemoryError, "0 has no memory", lambda: mulacc.DeviceArray(1 << 40, F32, gpu.device)),
        (ValueError, "aligned", lambda: matmul(there._view((2, 2), (16, 4), 1), there[:2])),
    ]:
        with pytest.raises(error, match=message):
            action()
    assert_same(matmul(there, there).numpy(), x @ x)
