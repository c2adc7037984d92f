"""Seeded random calls, whose results must have the same bytes on any number of threads.

SWEEP_ROUNDS=100 in the environment makes a hundred times as many calls.

SWEEP_RECORD=FOLDER compares with another build and not with other thread counts. The first run
writes a digest of each call on each ISA there, and later runs must match it.
"""

import functools
import hashlib
import itertools
import math
import os
import pickle
import random
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import mulacc
from elementwise import GENERAL_ACTIVATIONS

THREADS = (1, 2, 3, 7, 64)
BF16 = ml_dtypes.bfloat16
NARROW_FLOATS = (np.float32, BF16, np.float16)
ACTIVATIONS = ("relu", *GENERAL_ACTIVATIONS)
POOL = 2**20


@functools.cache
def _pool(dtype, kind):
    """Values to cut operands from, which is much quicker than drawing each."""
    generator = np.random.default_rng(0)
    if dtype.kind in "iu":
        return generator.integers(256, size=POOL).astype(dtype)
    if dtype.kind == "c":
        return np.tile(_pool(np.finfo(dtype).dtype, kind), 2).view(dtype)
    values = generator.standard_normal(POOL, np.float64 if dtype == np.float64 else np.float32)
    if kind == "sparse":  # with zeros of both signs
        values *= generator.random(POOL, np.float32) < 0.01
    elif kind == "special":
        values[generator.integers(POOL, size=60)] = [np.nan, np.inf, -np.inf] * 20
    return values.astype(dtype)


class Draw(random.Random):
    """The choices of one call."""

    def __init__(self, seed):
        super().__init__(seed)
        self.kind = self.choice(["normal"] * 6 + ["sparse", "special"])
        self.isa = self.choice([None] * 4 + ["avx2", "scalar"])

    def one(self, *choices):
        return self.choice(choices)

    def chance(self, share=0.5):
        return self.random() < share

    def size(self, least, most):
        """As often small as large, and sometimes a power of two."""
        size = round(math.exp(self.uniform(math.log(least), math.log(max(least, most)))))
        return max(least, 1 << size.bit_length() - 1) if self.chance(0.2) else size

    def sizes(self, count, total):
        """Sizes whose product is near `total`."""
        sizes = []
        for _ in range(count - 1):
            sizes.append(self.size(1, (total / math.prod(sizes)) ** self.one(0.4, 0.6, 0.9)))
        sizes.append(max(1, round(total / math.prod(sizes))))
        self.shuffle(sizes)
        return sizes

    def array(self, dtype, *shape, finite=False):
        """An array of its own, with its axes in any order, and sometimes gaps or a reversal."""
        order = list(range(len(shape)))
        if self.chance(0.3):
            self.shuffle(order)
        elif len(shape) > 1 and self.chance(0.4):  # channels-last, or a transposed matrix
            order.append(order.pop(1 if len(shape) > 2 else 0))
        stored = [shape[axis] for axis in order]
        step, gap = self.choice([(1, 0)] * 8 + [(1, 3), (2, 0), (-1, 0)]) if shape else (1, 0)
        room = [*stored[:-1], *(size * abs(step) + gap for size in stored[-1:])]
        kind = "normal" if finite and self.kind == "special" else self.kind
        pool, count = _pool(np.dtype(dtype), kind), math.prod(room)
        start = self.randrange(max(1000, POOL - count))
        x = np.resize(pool[start : start + count], room)
        return x[..., gap:][..., ::step].transpose(np.argsort(order)) if shape else x

    def epilogue(self, dtype, shape, bias_shape):
        """Keywords for a product or a convolution whose result has this type and shape."""
        options = {}
        for name, value in [
            ("alpha", lambda: self.one(-1, 0.3)),
            ("bias", lambda: self.array(dtype, *bias_shape)),
            ("c", lambda: self.array(dtype, *shape)),
            ("addend", lambda: self.array(dtype, *shape)),
            ("out", lambda: self.array(dtype, *shape)),
        ]:
            if self.chance(0.2):
                options[name] = value()
        if "c" in options:
            options["beta"] = self.one(1, -0.7)
        if np.dtype(dtype).kind != "c" and self.chance(0.25):
            options["activation"] = self.one("relu", self.choice(ACTIVATIONS))
        return options


def _bytes_of(result):
    if isinstance(result, mulacc.Quantized):
        result = result.codes, result.scale, result.zero_point
    if isinstance(result, tuple | list):
        return [_bytes_of(part) for part in result if part is not None]
    x = np.array(result, order="C", ndmin=1)
    if x.dtype.kind not in "iub":
        x = x.view(x.real.dtype)
        with np.errstate(invalid="ignore"):
            x[x != x] = np.nan  # A NaN's sign and payload are not promised.
    return x.tobytes()


def _described(x):
    if isinstance(x, np.ndarray):
        return f"{x.dtype}{list(x.shape)} strides {x.strides}"
    if isinstance(x, functools.partial):
        keywords = (f"{name}={_described(value)}" for name, value in x.keywords.items())
        arguments = ", ".join([*map(_described, x.args), *keywords])
        return f"{getattr(x.func, '__name__', x.func)}({arguments})"
    return repr(x)


def _compare_with_record(make_call, seeds, context, folder):
    lines = []
    for seed, isa in itertools.product(seeds, (None, "avx2", "scalar")):
        draw = Draw(seed)
        draw.isa = isa
        call = make_call(draw)
        digest = hashlib.sha1(pickle.dumps(_bytes_of(call(context=context(threads=1, isa=isa)))))
        lines.append((f"seed {seed}, isa {isa}: {digest.hexdigest()}", _described(call)))
    record = folder / re.sub(r"\W", "_", os.environ["PYTEST_CURRENT_TEST"].split("::")[1])
    if not record.exists():
        folder.mkdir(parents=True, exist_ok=True)
        record.write_text("".join(f"{digest}\n" for digest, _ in lines))
        pytest.skip(f"wrote {record}")
    pairs = zip(lines, record.read_text().splitlines(), strict=True)
    faults = [f"{digest} {call}" for (digest, call), before in pairs if digest != before]
    assert not faults, f"{len(faults)} calls differ from {record}:\n" + "\n".join(faults[:20])


def sweep(make_call, calls, context=mulacc.Context):
    """Compares the thread counts on each `make_call(draw)`, a partial that lacks a `context`."""
    seeds = range(calls * int(os.environ.get("SWEEP_ROUNDS", "1")))
    if "SWEEP_RECORD" in os.environ:
        _compare_with_record(make_call, seeds, context, Path(os.environ["SWEEP_RECORD"]))
        return
    faults = []
    for seed in seeds:
        draw = Draw(seed)
        call = make_call(draw)
        first, *others = (
            _bytes_of(call(context=context(threads=threads, isa=draw.isa))) for threads in THREADS
        )
        if wrong := [n for n, other in zip(THREADS[1:], others, strict=True) if other != first]:
            faults.append(f"seed {seed}, isa {draw.isa}, {wrong} threads: {_described(call)}")
    assert not faults, f"{len(faults)} calls differ from one thread's:\n" + "\n".join(faults[:20])
