"""Refusals past the limits under a memory cap, and memory that stays bounded."""

import json
from pathlib import Path

import pytest

import mulacc
from operators import BATCH, CASES
from support import ROOT, run_python

PATH = f"{ROOT}/tests/support:{Path(mulacc.__file__).parents[1]}"

CAPPED = """
import json, os, resource, signal as alarms, time
import numpy as np
import mulacc
from mulacc import fft, nn, signal
from operators import BATCH, CASES

def memory(field):
    return int(open("/proc/self/statm").read().split()[field]) * os.sysconf("SC_PAGE_SIZE")

def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)

def outcome(function, *arguments):
    start = time.process_time()
    try:
        function(*arguments)
    except Exception as error:
        kinds = [kind.__name__ for kind in type(error).__mro__]
        return kinds, str(error), time.process_time() - start
    return [], "it was accepted", 0

mulacc.set_num_threads(1)
resource.setrlimit(resource.RLIMIT_AS, (memory(0) + (512 << 20),) * 2)
alarms.alarm(600)
"""

EVERY_FUNCTION = """
def too_long(x, batch):
    return np.broadcast_to(x[:1], (batch, *x.shape[1:])) if len(x) == BATCH else x

found = {}
for name, case in CASES.items():
    if batched := [x.size // BATCH for x in case.operands if len(x) == BATCH]:
        batch = (1 << 59) // max(batched) + 1
        found["size", name] = outcome(case, *(too_long(x, batch) for x in case.operands))
    deep = [np.broadcast_to(x, (2,) * (9 - x.ndim) + x.shape) for x in case.operands[:1]]
    found["rank", name] = outcome(case, *deep, *case.operands[1:])
print(json.dumps({" ".join(key): value for key, value in found.items()}))
"""

PAST_A_LIMIT = {
    "fft.fft(ones(4), 2**36 + 1)": "2^36",
    "fft.dctn(ones(4, 4), s=(2**30, 2**30))": "2^58",
    "fft.next_fast_len(2**36 + 1)": "2^36",
    "signal.stft(ones(64), nperseg=8, nfft=2**36 + 1)": "2^36",
    "signal.stft(ones(64), nperseg=8, pad=2**70)": "2^36",
    "mulacc.matmul(ones(2**30, 1), ones(1, 2**30))": "2^59",
    "mulacc.conv2d(ones(1, 1, 4, 4), ones(1, 1, 2, 2), padding=2**24 + 1)": "16777216",
    "mulacc.conv2d_weight(ones(1, 1, 4, 4), (2**64, 1, 2, 2), ones(1, 1, 3, 3))": "2^59",
    "nn.max_pool(ones(1, 1, 4), 2**32 + 2)": "16777216",
    "nn.top_k(ones(2**31), 2**30)": "2^20",
    "nn.argmax(ones(2**31 + 1))": "2^31",
    "nn.attention(*[ones(1, 1, 2**20, 2049)] * 3)": "2048",
    "nn.Philox().normal(size=(2**30, 2**30))": "2^59",
}
PAST_THE_MEMORY = [
    "mulacc.matmul(ones(2**20, 1), ones(1, 2**20))",
    "mulacc.pack(ones(2**20, 2**20))",
    "mulacc.conv2d(ones(1, 1, 4, 4), ones(1, 1, 2, 2), padding=2**20)",
    "mulacc.Conv2d(ones(2**16, 2**16, 3, 3))",
    "fft.fft(ones(4), 2**36)",
    "fft.rfft(ones(4), 2**31 - 1)",
    "signal.convolve(ones(2**40), ones(3))",
    "signal.stft(ones(2**40))",
    "nn.softmax(ones(2**40))",
]


def capped(code):
    return json.loads(run_python(CAPPED + code, PYTHONPATH=PATH))


@pytest.fixture(scope="module")
def outcomes():
    calls = [*PAST_A_LIMIT, *PAST_THE_MEMORY]
    listed = capped(f"print(json.dumps({{c: outcome(eval, c, globals()) for c in {calls}}}))")
    return listed | capped(EVERY_FUNCTION)


def assert_refused(outcome, kind, *words):
    kinds, message, seconds = outcome
    assert kind in kinds, message
    assert not words or any(word in message for word in words), message
    assert seconds < 1


COMPUTING = [name for name, case in CASES.items() if case.operands and name != "to_device"]


@pytest.mark.parametrize("name", [n for n in COMPUTING if BATCH in map(len, CASES[n].operands)])
def test_too_many_elements(outcomes, name):
    assert_refused(outcomes[f"size {name}"], "ValueError", "2^59", "2^58", "2^31")


# The indices of packed weights may have any rank.
@pytest.mark.parametrize("name", [n for n in COMPUTING if not n.startswith("Packed.")])
def test_too_many_axes(outcomes, name):
    assert_refused(outcomes[f"rank {name}"], "ValueError", "(2, 2, 2, 2", "limit is 8 axes", "rank")


@pytest.mark.parametrize(("call", "limit"), PAST_A_LIMIT.items())
def test_a_refusal_names_the_limit(outcomes, call, limit):
    assert_refused(outcomes[call], "ValueError", limit)


@pytest.mark.parametrize("call", PAST_THE_MEMORY)
def test_no_room_is_a_memory_error(outcomes, call):
    assert_refused(outcomes[call], "MemoryError")


MANY_SHAPES = """
x, w = np.ones((1, 2, 5010), np.float32), np.ones((2, 2, 9), np.float32)
layer, stream = mulacc.Conv1d(w, fast=True), signal.FIR(w[0, 0])

def work(n):
    part = x[..., :n]
    assert mulacc.matmul(part[0], part[0].T)[0, 0] == nn.sum(part, 2)[0, 0] == n
    assert mulacc.conv1d(part, w).shape == layer(part).shape == (1, 2, n - 8)
    assert abs(fft.rfft(part)[0, 0, 0] - n) < 0.1
    assert abs(signal.convolve(part[0, 0], w[0, 0])[8] - stream(part)[0, 0, 8]) < 0.1

work(5010)
before, most = memory(1), 0
for n in range(10, 5010):
    work(n)
    most = max(most, memory(1) - before)
print(json.dumps([most, fft.cache_info()]))
"""


@pytest.mark.slow
def test_memory_stays_under_its_cap_over_5000_shapes_and_lengths():
    growth, cache = capped(MANY_SHAPES)
    assert 0 < cache["plans"] <= 256
    assert growth < 80 << 20
