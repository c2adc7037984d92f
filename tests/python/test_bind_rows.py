"""A function that is bound for changing row counts."""

import pickle
import tracemalloc

import numpy as np
import pytest

import mulacc
from mulacc import fft, nn

rng = np.random.default_rng(0)
W = rng.standard_normal((16, 40), np.float32)
PACKED = mulacc.pack(W)


def network(x):
    hidden = nn.layer_norm(mulacc.matmul(x, PACKED, activation="gelu"))
    spectrum = fft.rfft(hidden[:, ::2], 24)  # It copies its input, and pads that.
    return mulacc.matmul(nn.add(fft.irfft(spectrum, 40), hidden), W.T.astype(np.float16))


def test_every_count_gives_the_plain_result():
    x = np.empty((300, 16), np.float32)
    run = mulacc.bind_rows(lambda rows: network(x[:rows]), len(x))
    for rows in (5, 300, 1, 0, 5, 299, np.int64(7), 1, *rng.integers(0, 301, 20)):
        x[:] = rng.standard_normal(x.shape)
        np.testing.assert_array_equal(run(rows), network(x[:rows]), strict=True)


def test_a_count_is_bound_once_and_in_the_same_memory():
    x, seen = np.ones((40, 50_000), np.float32), []

    def function(rows):
        seen.append(rows)
        return nn.exp(nn.relu(x[:rows]))

    run = mulacc.bind_rows(function, 40)
    tracemalloc.start()
    try:
        for rows in [*range(30, 41)] * 2:
            run(rows)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 8
    finally:
        tracemalloc.stop()
    assert seen == [40, *range(30, 40)]


def test_a_run_can_be_part_of_another_bound_call():
    x = np.ones((4, 2), np.float32)
    inner = mulacc.bind_rows(lambda rows: nn.add(x[:rows], 1), 4)
    outer = mulacc.bind(lambda: nn.sum(inner(3)))
    x[:] = 4
    assert outer() == 30


def test_refusals():
    x = np.ones((4, 2), np.float32)
    run = mulacc.bind_rows(lambda rows: nn.exp(x[:rows]) * 2 if rows == 2 else nn.exp(x[:rows]), 4)
    for rows in (-1, 5):
        with pytest.raises(ValueError, match=f"rows is {rows}; it must be 0 to 4"):
            run(rows)
    with pytest.raises(TypeError, match="must be an integer"):
        run(3.0)
    with pytest.raises(TypeError, match="cannot be bound"):
        run(2)
    with pytest.raises(TypeError, match="bind again"):
        pickle.dumps(run)
    with pytest.raises(ValueError, match="most is -1"):
        mulacc.bind_rows(lambda rows: None, -1)
    assert run(3).shape == (3, 2)
