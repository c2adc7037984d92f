"""Weights on a GPU are pickled as those on the host are, and open on the same GPU."""

import copy
import pickle

import numpy as np
import pytest

import mulacc
from backend import BF16, F32, F64, normal
from storage import assert_holds, assert_same_bits, fields_of, random_codes, reopened


def assert_same_products(gpu, packed, dtype=F32):
    twin, a = reopened(packed), gpu.put(normal(dtype, 5, packed.shape[0]))
    assert twin.__getstate__() == packed.__getstate__()
    assert_same_bits(*(mulacc.matmul(a, b).numpy() for b in (twin, packed)))


@pytest.mark.parametrize("dtype", [F64, F32, BF16, np.dtype(np.int8)], ids=str)
def test_plain_weights(gpu, dtype):
    w = (20 * normal(F32, 45, 7)).astype(dtype)
    packed = mulacc.pack(gpu.put(w), stream=gpu.stream())
    assert fields_of(packed)["device"] == gpu.device
    assert_holds(fields_of(packed)["weights"], w.T)
    assert_same_products(gpu, packed, F64 if dtype == F64 else F32)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int4", "uint4"])
def test_quantised_weights(gpu, dtype):
    rng = np.random.default_rng(0)
    for k, n in ((1, 1), (75, 9), (64, 6), (0, 3), (3, 0)):
        for size, grid in ((None, ()), (None, (n,)), (32, (1, n)), (32, (-(-k // 32), n))):
            w = random_codes(rng, dtype, (k, n), grid, axis=0 if size else None, group_size=size)
            packed = mulacc.pack(mulacc.to_device(w, gpu.device))
            assert_holds(fields_of(packed)["weights"], w.T)
            assert_same_products(gpu, packed)
    assert_same_products(gpu, mulacc.pack(gpu.put(normal(F32, 75, 9)), dtype, group_size=32))


@pytest.mark.parametrize("kind", [mulacc.Conv2d, mulacc.ConvTranspose2d])
@pytest.mark.parametrize("dtype", [F32, BF16, "int8", "uint8"], ids=str)
def test_layers(gpu, kind, dtype):
    rng, shape, x = np.random.default_rng(1), (6, 6, 3, 2), normal(F32, 2, 6, 5, 5)
    for _ in range(4):
        if isinstance(dtype, str):
            grid = (6, 1, 1, 1) if kind is mulacc.Conv2d else (6, 1, 1)
            w, image = random_codes(rng, dtype, shape, grid), mulacc.quantize(x)
        else:
            w, image = rng.standard_normal(shape).astype(dtype), x.astype(dtype)
        layer = kind(mulacc.to_device(w, gpu.device), normal(F32, 6), 2, context=gpu.context)
        assert_holds(fields_of(layer)["weights"], w)
        image = mulacc.to_device(image, gpu.device)
        for twin in (reopened(layer), copy.deepcopy(layer)):
            assert_same_bits(twin(image).numpy(), layer(image).numpy())


def test_a_stream_is_refused(gpu):
    with pytest.raises(TypeError, match="Stream is a queue of this process"):
        pickle.dumps(gpu.stream())
