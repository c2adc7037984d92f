"""Objects may be freed in any order, and calls let other threads run."""

import gc
import itertools
import sys
import threading

import numpy as np
import pytest

import mulacc
from mulacc import fft, nn, signal
from operators import assert_agree
from support import random, run_python


def make_objects(x):
    """Each is made with those before it, from arrays that nothing else holds."""
    context = mulacc.Context(threads=2, isa="scalar")
    packed = mulacc.pack(mulacc.quantize(x[0].T.copy(), axis=1), context=context)
    layer = mulacc.Conv1d(x[..., :3].copy(), np.ones(len(x)), context=context)
    stream = signal.FIR(x[0, 0].copy(), context=context)
    bound = mulacc.bind(
        lambda: fft.rfft(layer(mulacc.matmul(x.copy(), packed, context=context)), context=context)
    )
    return {
        "context": (context, lambda own: nn.softmax(x, context=own)),
        "packed": (packed, lambda own: mulacc.matmul(x, own)),
        "layer": (layer, lambda own: own(x)),
        "filter": (stream, lambda own: own.reset() or own(x)),
        "bound": (bound, lambda own: own().copy()),
    }


def test_objects_may_be_freed_in_any_order():
    (x,) = random(np.float32, (2, 8, 16))
    expected = {name: use(own) for name, (own, use) in make_objects(x).items()}
    for order in itertools.permutations(expected):
        objects = make_objects(x)
        for name in order:
            del objects[name]
            fft.clear_cache()
            gc.collect(0)
            litter = [np.full(size, np.nan, np.float32) for size in (16, 48, 128, 256) * 4]
            for other in objects:
                assert_agree(objects[other][1](objects[other][0]), expected[other])
            del litter


AT_EXIT = """
import atexit, threading
import numpy as np

@atexit.register
def last():
    print(mulacc.matmul(x, packed, context=context).sum(), layer(x).sum())

import mulacc

x, context = np.ones((4, 4), np.float32), mulacc.Context(threads=2)
packed, layer = mulacc.pack(x, context=context), mulacc.Conv1d(x[None], context=context)
layer.cycle = layer

def work():
    while True:
        mulacc.fft.fft(mulacc.matmul(x, packed, context=context))

threading.Thread(target=work, daemon=True).start()
"""


def test_objects_serve_until_the_process_ends():
    assert run_python(AT_EXIT) == "64.0 16.0\n"


X = np.ones((1, 8, 64, 64), np.float32)
W = np.ones((8, 8, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("function", "operands"),
    [
        (mulacc.matmul, (X, X)),
        (mulacc.cast, (X, "bf16")),
        (mulacc.pack(X[0, 0]).rows, ()),
        (mulacc.conv2d, (X, W)),
        (mulacc.Conv2d(W), (X,)),
        (mulacc.conv_bias, (X,)),
        (fft.rfft, (X,)),
        (fft.dct, (X,)),
        (signal.fftconvolve, (X, X[:, :1, :1])),
        (signal.polyval, (W[0, 0, 0], X)),
        (nn.softmax, (X,)),
        (nn.attention, (X, X, X)),
        (nn.Philox().dropout, (X,)),
    ],
)
def test_calls_release_the_gil(function, operands):
    out, calls, seen = function(*operands), [], []

    def work():
        while len(calls) < 5000 and not seen:
            # No allocation, fill or cast here, as NumPy releases the GIL in those.
            calls.append(function(*operands, out=out))

    worker, interval = threading.Thread(target=work), sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now a thread runs until it gives up the GIL itself.
    try:
        worker.start()
        seen.append(len(calls))
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen[0] < 5000
