"""What a function that is being bound may do with an operator's result, and what it may not."""

import collections
import copy
import dataclasses
import functools
import itertools
import operator
import pickle
import re
import sys
import types

import numpy as np
import pytest

import mulacc
from mulacc import nn
from support import random

(OTHER,) = random(np.float32, (4, 6))


def assign(target, key, value):
    target[key] = value
    return target


def double_in_place(y):
    y *= 2
    return y


def swallowed(y):
    try:
        return y * 2
    except TypeError:
        return y


def branch(y):
    if y[0, :1]:
        return y
    return OTHER


def unpack(y):
    first, *_ = y[0]
    return first


class Wrapper:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


# Each step, and how the error names it.
READS = [
    ("zip()", lambda y: list(zip(*y, strict=True))),
    ("chain()", lambda y: list(itertools.chain(*(row for row in y)))),
    ("from_iterable()", lambda y: list(itertools.chain.from_iterable(y))),
    ("from_iterable()", lambda y: list(itertools.chain.from_iterable([y[0]]))),
    ("map()", lambda y: list(map(list, y))),
    ("`*`", lambda y: y * 2),
    ("`-`", lambda y: 1 - y.T[::2]),
    ("`-`", lambda y: -y),
    ("`+`", lambda y: +y),
    ("`>`", lambda y: nn.multiply(y, y > 0)),
    ("`@`", lambda y: OTHER.T @ y),
    ("`+`", lambda y: OTHER[0] + [y[0]]),
    ("`in`", lambda y: 1 in y),
    ("`*=`", double_in_place),
    ("`*`", swallowed),
    ("tanh", lambda y: np.tanh(y)),
    ("tanh", np.tanh),
    ("exp", lambda y: np.exp(OTHER, out=y)),
    ("reduce", lambda y: np.add.reduce(y)),
    ("numpy.sum", lambda y: np.sum(a=y)),
    ("where", lambda y: np.where(OTHER > 0, y, 0)),
    ("concatenate", lambda y: np.concatenate([OTHER, y])),
    ("concatenate", lambda y: np.concatenate(*[(OTHER, y)], **{"axis": 0})),
    ("copyto", lambda y: np.copyto(OTHER.copy(), y)),
    ("norm", lambda y: np.linalg.norm(y)),
    ("full_like", lambda y: np.full_like(OTHER, y[0])),
    ("numpy.full", lambda y: np.full((4, 6), y)),
    ("ndarray.argmax", lambda y: y.argmax()),
    ("ndarray.copy", lambda y: y.copy()),
    ("ndarray.fill", lambda y: y.fill(0)),
    ("ndarray.item", lambda y: y.item(0)),
    ("ndarray.tolist", lambda y: y.tolist()),
    ("ndarray.astype", lambda y: y.astype(np.float16)),
    ("ndarray.reshape(), which copies", lambda y: y.T.reshape(-1)),
    ("numpy.reshape", lambda y: np.reshape(y.T, -1)),
    ("ndarray.ravel", lambda y: y[:, ::2].ravel()),
    ("ndarray.flatten", lambda y: y.flatten()),
    ("numpy.array", lambda y: np.array(y)),
    ("numpy.asarray", lambda y: np.asarray([y, y])),
    ("`*`", lambda y: np.asarray(y) * 2),
    ("ascontiguousarray", lambda y: np.ascontiguousarray(y.T)),
    ("float32", lambda y: np.float32(y[0, 0, ...])),
    ("float()", lambda y: float(nn.sum(y))),
    ("bool()", lambda y: bool(y[:1, 0])),
    ("abs()", lambda y: abs(y)),
    ("bytes()", lambda y: bytes(y.data)),
    ("truth", branch),
    ("truth", lambda y: nn.sum(y) and y),
    ("formatting", lambda y: f"{y}"),
    ("formatting", lambda y: f"{nn.sum(y):.2f}"),
    ("indexing", lambda y: y[0, 0]),
    ("indexing", lambda y: y[[0, 2]]),
    ("indexing", lambda y: y[OTHER > 0]),
    ("indexing", lambda y: y.flat[:3]),
    ("indexing", lambda y: OTHER[nn.argmax(y, 0)]),
    ("indexing", lambda y: OTHER[: nn.argmax(y)]),
    ("indexing", lambda y: [OTHER, OTHER][nn.argmax(y[0, :2])]),
    ("assignment", lambda y: assign(y, 0, 1)),
    ("assignment", lambda y: assign(OTHER.copy(), slice(None), y)),
    ("assignment", lambda y: assign(OTHER.copy(), nn.argmax(y, 0), 0)),
    ("iterating", lambda y: [x for x in y[0]]),  # noqa: C416
    ("iterating", unpack),
    ("iterating", lambda y: max(*y[0])),
    ("list()", lambda y: list(y[0])),
    ("sum()", lambda y: sum(x for x in (y, y))),
    ("sum()", lambda y: sum(map(nn.exp, [OTHER]))),
    ("sum()", lambda y: sum({"y": y}.values())),
    ("tanh", lambda y: list(map(np.tanh, [y]))),
    ("tanh", lambda y: list(map(np.tanh, (nn.exp(x) for x in [OTHER])))),
    ("tanh", lambda y: next(map(np.tanh, map(nn.exp, [OTHER])))),
    ("__array__", lambda y: OTHER * Wrapper(y)),
    ("add", lambda y: functools.reduce(operator.add, [y, y])),
    ("multiply", lambda y: functools.partial(np.multiply, y)(2)),
    ("apply_along_axis", lambda y: np.apply_along_axis(nn.softmax, 1, OTHER)),
    ("copy()", lambda y: copy.copy(y)),
    ("deepcopy()", lambda y: copy.deepcopy(mulacc.quantize(y))),
    ("dumps", lambda y: pickle.dumps(y)),
    ("`*`", lambda y: mulacc.bind(lambda: y * 2)),
    ("`*`", lambda y: mulacc.bind(nn.exp, y)() * 2),
    ("`*`", lambda y: mulacc.quantize(y).scale * 2),
    ("`*`", lambda y: mulacc.fft.fftn(y, axes=()) * 2),
    # NumPy's steps inside mulacc.
    ("fftshift", lambda y: mulacc.fft.fftshift(y)),
    ("the list b", lambda y: nn.add(y, [y[0]])),
    ("4-bit codes", lambda y: mulacc.quantize(y, "int4").codes),
    ("codes to int4", lambda y: mulacc.Quantized(mulacc.quantize(y).codes, dtype="int4")),
    ("table", lambda y: mulacc.quantize(OTHER, "uint4", table=y.ravel()[:16])),
    ("bias to int32", lambda y: mulacc.matmul(np.int8([1]), np.int8([1]), bias=nn.argmax(y))),
    ("uint64", lambda y: nn.gather(y, nn.argmax(y, 0).view(np.uint64))),
    ("FIR", lambda y: mulacc.signal.FIR(y[0])),
    ("mulacc.sum", lambda y: nn.sum(OTHER, nn.argmax(y, out=np.array(0)))),
]


def new(x):
    return nn.exp(x)


def into_users_array(x):
    out = np.ones_like(x)
    alias = out[...]  # It is older than the write, and is another object.
    nn.exp(x, out=out)
    return alias


@pytest.mark.parametrize("produce", [new, into_users_array])
@pytest.mark.parametrize(("name", "step"), READS, ids=[name for name, _ in READS])
def test_a_step_that_reads_a_result_is_named(produce, name, step):
    before = sys.gettrace()
    with pytest.raises(TypeError, match=f"^[^:]*{re.escape(name)}[^:]* cannot be bound"):
        mulacc.bind(lambda: step(produce(OTHER)))
    assert sys.gettrace() is before
    assert nn.sum([1, 2]) == 3


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Scaler:
    factor: object

    def __matmul__(self, x):
        return nn.multiply(x, self.factor)

    def __getitem__(self, rows):
        return nn.gather(self.factor, rows)


def stored(y):
    kept, table, queue = [], {}, collections.deque()
    kept.append(y)
    kept += [y.T]
    table["y"] = kept.pop(0)
    queue.extend(table.values())
    box = types.SimpleNamespace(y=queue.popleft())
    box.z = table.get("y")
    return box.z if kept and box.y is not None else None


def unpacked(y):
    q, k, *rest = y
    for i, (a, b) in enumerate(zip(rest, reversed(y), strict=False)):
        q = nn.add(nn.multiply(q, a), nn.add(b, i))
    return nn.add(*[q], **{"b": k})


def rows(y):
    try:
        yield from y
    finally:
        y.reshape(-1)


def retried(y):
    try:
        return y.reshape(5)
    except ValueError:
        return y.reshape(24)


ALLOWED = [
    lambda y: nn.add(*next(zip(*y.reshape(2, 3, -1), strict=True))),
    lambda y: nn.add(*next(zip(*((row, nn.exp(row)) for row in y[:2]), strict=True))),
    lambda y: nn.add(*itertools.chain.from_iterable([[y[0]], [y[1]]])),
    lambda y: y.reshape(2, -1).T[::-1, None][..., 1],
    lambda y: y.ravel().view(np.float32)[3:9],
    lambda y: y[0, 0, ...],
    lambda y: y[:0],
    lambda y: y.swapaxes(0, 1).transpose().squeeze().real.astype(np.float32, copy=False),
    lambda y: np.ascontiguousarray(np.asarray(y)),
    lambda y: np.moveaxis(np.expand_dims(np.flip(y), 0), 0, -1),
    lambda y: np.broadcast_to(np.atleast_2d(y[0]), (3, 6)),
    lambda y: nn.multiply(*np.split(y, 2, axis=1)),
    lambda y: np.lib.stride_tricks.sliding_window_view(y, 2, 1),
    lambda y: nn.copy(y.T, out=np.empty((6, 4), y.dtype)).reshape(-1),
    lambda y: nn.add(y, np.ones_like(y) * len(y) * np.ndim(y) + y.shape[1]),
    lambda y: nn.add(y, np.tanh(OTHER * 2).T.reshape(4, 6)[[0, 0, 1, 2]]),
    lambda y: y if isinstance(y, np.ndarray) and type(y) is np.ndarray else None,
    lambda y: functools.reduce(nn.add, map(nn.relu, itertools.chain(y, [y[0]]))),
    lambda y: functools.partial(nn.add, y)(sum(x.size for x in [y, y])),
    lambda y: Scaler(y) @ Pair(y, 1).first,
    lambda y: Scaler(OTHER)[nn.argmax(y, 0)],
    lambda y: next(rows(y)),
    lambda y: tuple(nn.exp(x) for x in rows(y))[2],
    lambda y: mulacc.bind(nn.relu, y)(),
    lambda y: mulacc.to_device(y, "cpu"),
    lambda y: nn.add(y, mulacc.query(mulacc.matmul, y, y.T)["threads"]),
    lambda y: mulacc.dequantize(mulacc.quantize(y, "int4", axis=0).T),
    lambda y: mulacc.dequantize(mulacc.Quantized(np.int8(OTHER * 9), mulacc.cast(y, "f64"))),
    lambda y: mulacc.fft.irfft(mulacc.fft.rfft(y.T, 3)),
    lambda y: mulacc.matmul(y, y.T, c=y[:, :4], beta=0),
    lambda y: nn.relu(Wrapper(y)),
    stored,
    unpacked,
    retried,
]


@pytest.mark.parametrize("produce", [new, into_users_array])
@pytest.mark.parametrize("step", ALLOWED, ids=range(len(ALLOWED)))
def test_views_and_operators_are_repeated(produce, step):
    x = np.zeros_like(OTHER)
    bound = mulacc.bind(lambda: step(produce(x)))
    for seed in range(2):
        x[...] = np.random.default_rng(seed).random(x.shape)
        np.testing.assert_array_equal(bound(), step(produce(x)))


def test_steps_on_other_arrays_happen_once():
    x, both, calls = np.float32([1, 2]), np.ones((2, 2), np.float32), np.zeros(1)

    def function():
        nn.copy(x, out=both[:, 0])
        calls[0] += 1
        both[:, 1] *= 3  # These elements lie between those of the result.
        return nn.add(nn.multiply(both[:, 0], x * 2), float(both[0, 1]))

    bound = mulacc.bind(function)
    x[:] = 10, 100
    assert bound().tolist() == bound().tolist() == [23, 403]
    assert (calls.tolist(), both.tolist()) == ([1], [[10, 3], [100, 3]])


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("`*`", lambda h: h[1:] * 2),
        ("`-`", lambda h: -h[:1]),
        ("tanh", lambda h: np.tanh(h)),
        ("ndarray.copy", lambda h: h.copy()),
        ("indexing", lambda h: h[0]),
    ],
)
def test_state_is_a_result_of_the_run_before(name, step):
    state = np.ones(2, np.float32)
    with pytest.raises(TypeError, match=f"{re.escape(name)}.* cannot be bound"):
        mulacc.bind(lambda: nn.add(step(state), 1, out=state))


def test_an_out_may_be_prepared_and_may_take_a_dropped_arrays_place():
    x, out = np.float32([1, 2]), np.ones((2, 2), np.float32)

    def function():
        out.fill(3)
        out[0] = 4
        double_in_place(out)
        total = (x * 2).sum() + out[1, 0]
        return nn.add(nn.copy(x, out=out.reshape(-1)[: len(out)]), total)

    assert mulacc.bind(function)().tolist() == [13, 14]


def test_a_refused_step_has_changed_nothing():
    out = np.ones(3, np.float32)
    with pytest.raises(TypeError, match="cannot be bound"):
        mulacc.bind(lambda: double_in_place(nn.exp(out, out=out)))
    assert (out == 1).all()


def test_running_statistics_are_results():
    mean, variance = np.zeros(6), np.ones(6)
    with pytest.raises(TypeError, match="sqrt"):
        mulacc.bind(
            lambda: [nn.batch_norm(OTHER, mean, variance, training=True), np.sqrt(variance)]
        )


def test_a_function_with_long_jumps_and_many_names_is_watched():
    names = "".join(f"        v{i} = {i}.5\n" for i in range(300))
    scope = {}
    exec(f"def f(y):\n    for _ in range(2):\n{names}    return y.reshape(-1)[:2] * v299", scope)
    with pytest.raises(TypeError, match=r"`\*`"):
        mulacc.bind(lambda: scope["f"](nn.exp(OTHER)))


def test_a_function_that_stops_the_tracing_is_bound_with_a_warning():
    with pytest.warns(RuntimeWarning, match="could not check"):
        bound = mulacc.bind(lambda: sys.settrace(None) or nn.sum([1, 2]))
    assert bound() == 3
