"""mulacc.bind."""

import contextlib
import contextvars
import gc
import itertools
import pickle
import sys
import threading

import numpy as np
import pytest

import mulacc
from mulacc import nn
from nn_support import assert_same_bits, layouts
from support import random


def network(x, w, labels):
    context = mulacc.Context(threads=2)
    y = mulacc.conv2d(x, w, np.arange(4), padding=1, context=context)
    dw = mulacc.conv2d_weight(x, w.shape, y, padding=1)
    y = mulacc.dequantize(nn.max_pool(mulacc.quantize(y), 2))
    y = mulacc.matmul(mulacc.cast(nn.mean(y, (2, 3)), "bf16"), dw[:, :, 0, 0])
    return nn.cross_entropy(nn.layer_norm(y), labels)


def test_a_bound_function_follows_its_arrays():
    first, w = random(np.float32, (2, 3, 8, 8), (4, 3, 3, 3))
    for x in layouts(first):
        labels = np.uint8([0, 1])
        bound = mulacc.bind(network, x, w, labels)
        gc.collect()
        for seed in range(2):
            x[...], labels[0] = np.random.default_rng(seed).random(x.shape), seed + 1
            assert bound() is bound.result
            assert bound.result == network(x, w, labels)


def test_binding_runs_nothing_and_nests():
    x = np.ones(3, np.float32)
    double = mulacc.bind(nn.add, x, x, out=x)
    twice = mulacc.bind(lambda: [double(), double()])
    assert (x == 1).all()
    twice()
    assert (x == 4).all()


def test_weights_outlive_their_names():
    w, kernel, ids = *random(np.float32, (40, 40), (2, 1, 3)), np.zeros((1, 4), int)[:, ::2]

    def make():
        packed, layer = mulacc.pack(w), mulacc.Conv1d(kernel)
        return lambda: layer(mulacc.matmul(packed.columns(ids), packed).reshape(2, 1, 40))

    bound = mulacc.bind(make())
    gc.collect()
    ids[...] = 7, -1
    assert_same_bits(bound(), make()())
    ids[0, 1] = 40
    with pytest.raises(IndexError, match="is 40"):
        bound()
    with pytest.raises(TypeError, match="bind again"):
        pickle.dumps(bound)


@pytest.mark.parametrize(
    "function",
    [mulacc.pack, mulacc.signal.stft, nn.Philox().dropout, mulacc.signal.FIR([1, 2])],
)
def test_what_cannot_be_bound_says_so(function):
    x = np.ones((4, 4), np.float32)
    with pytest.raises(TypeError, match="cannot be bound"):
        mulacc.bind(function, x)
    assert nn.sum(x) == 16


def test_a_bound_call_follows_terms_that_are_cast():
    a, bias, zero = np.int8([[1, 2]]), np.array([0]), np.array([0])
    bound = mulacc.bind(lambda: mulacc.matmul(mulacc.Quantized(a, None, zero), a.T, bias=bias))
    bias[0], zero[0] = 100, 1
    assert bound() == 102


@pytest.mark.parametrize("layer", [mulacc.Conv2d, mulacc.ConvTranspose2d])
@pytest.mark.parametrize("fast", [False, True])
def test_a_bound_layer_follows_its_updates(layer, fast):
    x, w, bias = random(np.float32, (2, 16, 12, 12), (16, 16, 3, 3), 16)
    biases = [
        bias,
        -bias,
        bias.astype(float) * 2,
        3,
        bias.astype(np.float16)[:, None, None],
        mulacc.quantize(bias),
    ]
    for first in (None, bias.astype(float)):
        made = layer(w, first, fast=fast)
        whole, single = mulacc.bind(made, x), mulacc.bind(mulacc.bind(made, x[0, :, :5]))
        for i, new in enumerate(biases):
            made.update(w + i, new)
            made.update(w - i)
            gc.collect(0)
            fresh = layer(w - i, new, fast=fast)
            assert_same_bits(whole(), fresh(x))
            assert_same_bits(single(), fresh(x[0, :, :5]))


def test_a_bound_integer_layer_follows_its_bias_or_refuses_it():
    x, w = np.int8([[1, 2]]), np.int8([[[3]]])
    layer = mulacc.Conv1d(w, [1])
    bound = mulacc.bind(layer, x)
    layer.update(w, [10])
    with pytest.raises(ValueError, match="int32"):
        layer.update(-w, [0.5])
    assert bound().tolist() == [[13, 16]]


def test_an_interrupt_at_any_point_leaves_nothing_on():
    x, tracer = np.float32([1, 2]), sys.gettrace()

    def interrupt(*_):
        nonlocal countdown
        if not (countdown := countdown - 1):
            raise KeyboardInterrupt

    for record in (mulacc.bind, mulacc.capture, mulacc.query):
        for point in itertools.count(1):
            countdown = point
            with contextlib.suppress(KeyboardInterrupt):
                sys.setprofile(interrupt)  # It is told of every call and return.
                record(lambda: mulacc.matmul(x, x))
                sys.setprofile(None)
            assert nn.sum(x) == 3
            assert sys.gettrace() is tracer
            if countdown > 0:
                break
        assert point > 20


def test_other_threads_and_later_contexts_are_not_recorded():
    x, sums = np.float32([1, 2]), []

    def function():
        for context in (contextvars.Context(), contextvars.copy_context()):
            other = threading.Thread(target=context.run, args=[lambda: sums.append(+nn.sum(x))])
            other.start()
            other.join()
        return contextvars.copy_context()

    inherited = mulacc.bind(function).result
    assert [*sums, inherited.run(nn.sum, x)] == [3, 3, 3]
