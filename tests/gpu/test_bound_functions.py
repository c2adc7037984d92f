"""What `bind` and `capture` follow and refuse, on every back end."""

import numpy as np
import pytest

import mulacc
from backend import F32, assert_same, whole
from mulacc import nn


@pytest.mark.parametrize("record", [mulacc.bind, mulacc.capture])
def test_a_layers_new_bias_is_used(backend, record):
    x, w, bias = whole(F32, 2, 4, 6, 6), whole(F32, 8, 4, 3, 3), whole(F32, 8)
    layer = mulacc.Conv2d(backend.put(w), backend.put(bias))
    bound = record(layer, backend.put(x))
    for new in (bias + 1, backend.put(bias + 2)):
        layer.update(backend.put(-w), new)
        expected = mulacc.conv2d(x, -w, mulacc.to_device(new, "cpu"))
        assert_same(mulacc.to_device(bound(), "cpu"), expected)


def test_a_graph_cannot_take_a_bias_of_another_form(gpu):
    w = gpu.put(whole(F32, 8, 4, 3, 3))
    layer = mulacc.Conv2d(w)
    captured = mulacc.capture(layer, gpu.put(whole(F32, 2, 4, 6, 6)))
    before = captured().numpy()
    with pytest.raises(ValueError, match="bound calls"):
        layer.update(w, whole(F32, 8))
    assert_same(captured().numpy(), before)


def test_a_result_is_not_copied_to_the_host_or_written(gpu):
    x = gpu.put(np.ones((2, 3), F32))
    with pytest.raises(TypeError, match="cannot be bound"):
        mulacc.bind(lambda: nn.relu(x).numpy())
    with pytest.raises(TypeError, match="cannot be bound"):
        mulacc.bind(lambda: nn.relu(x)[0].__setitem__(..., 1))
    assert mulacc.bind(lambda: nn.sum(nn.relu(x).T[1:].swapaxes(0, 1)))().numpy() == 4


@pytest.mark.parametrize("record", [mulacc.bind, mulacc.capture])
def test_a_changed_number_on_the_host_is_refused(gpu, record):
    x, factor = whole(F32, 5), np.array(2, F32)
    step = record(nn.multiply, gpu.put(x), factor)
    assert_same(step().numpy(), 2 * x)
    factor += 1
    with pytest.raises(ValueError, match="b has changed since it was bound"):
        step()


def test_statistics_on_the_host_are_named(gpu):
    with pytest.raises(ValueError, match="mean is in the host's memory"):
        nn.batch_norm(gpu.put(whole(F32, 4, 3)), np.zeros(3, F32), np.ones(3, F32), training=True)
