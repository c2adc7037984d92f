"""A call that C serves from a program gives what Python's own path would."""

import copy
import gc
import pickle
import sys
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mulacc
from mulacc import fft, nn
from mulacc._repeat import host, operators
from operators import CASES, parts
from repeats import forget_all, learn, runs_no_python
from support import byte_swapped, odd_strides

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.uniform(0.5, 2, shape).astype(np.float32)


@pytest.fixture(autouse=True)
def _nothing_learned():
    forget_all()


def assert_same(got, expected):
    for ours, right in zip(parts(got), parts(expected), strict=True):
        assert type(ours) is type(right)
        assert_array_equal(ours, right, strict=True)
        if isinstance(right, np.ndarray):
            assert (ours.strides, ours.flags.writeable) == (right.strides, right.flags.writeable)


LAYOUTS = {
    "plain": np.array,
    "Fortran-ordered": lambda x: np.array(x, order="F"),
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "byte-swapped": byte_swapped,
    "odd strides": odd_strides,
    "broadcast": lambda x: np.broadcast_to(x[:1].copy(), x.shape),
}
# These keep state or take an argument that has no key, or their cases run some Python.
NOT_REPEATED = ("Conv", "Quantized", "Packed", "pack", "to_device", "Philox", "FIR", "lfilter")
NOT_REPEATED += ("stft", "choose_", "quantize", "grouped_matmul", "adamw")


@pytest.mark.parametrize("name", CASES)
def test_a_program_serves_other_arrays_with_other_values(name):
    case = CASES[name]
    others = [x if x.dtype.kind in "iu" else (1.5 * np.flip(x)).copy() for x in case.operands]
    for way, layout in LAYOUTS.items():
        expected = case(*map(layout, others))
        learn(lambda layout=layout: case(*map(layout, case.operands)))
        assert_same(case(*map(layout, others)), expected)
        if way == "plain":
            is_served = name.endswith("d.__call__") or not any(x in name for x in NOT_REPEATED)
            assert not is_served or runs_no_python(lambda: case(*map(np.array, others)))


@pytest.mark.parametrize(
    "name", [n for n, case in CASES.items() if case.takes("out") and n != "nn.scatter_add"]
)
def test_a_program_fills_and_returns_out(name):
    case = CASES[name]
    expected = parts(case())[0]
    for layout in (np.array, byte_swapped):
        for _ in range(operators.LEARNED_AFTER + 2):
            out = layout(np.full_like(expected, 77))
            assert parts(case(out=out))[0] is out
            np.testing.assert_allclose(out, expected, 1e-5, 1e-5)


@pytest.mark.parametrize(
    "values",
    [
        (2.0, 3.0, 2, -0.0, 0.0, np.float32(5), np.float64(6), 2**70, True),
        ([1, 2, 3], [1, 2, 4], (1.5, 2, 4), [[1], [2]], [[1], [3]]),
    ],
)
def test_each_value_of_an_argument_has_its_own_program(values):
    x = floats(2, 3)
    for value in values:
        expected = nn.multiply(x, value)
        for _ in range(operators.LEARNED_AFTER + 2):
            assert nn.multiply(x, copy.deepcopy(value)).tobytes() == expected.tobytes()


def test_equal_strings_and_dtypes_share_a_program():
    x = floats(3, 3)

    def call():
        fresh = pickle.loads(pickle.dumps((x, {"activation": "relu", "out_dtype": x.dtype})))
        return mulacc.matmul(fresh[0], x, **fresh[1])

    learn(call)
    assert runs_no_python(call)
    assert len(host.programs) == 1


def test_arrays_that_were_one_may_then_be_two():
    x, y, both = floats(4, 4), floats(4, 4), floats(4, 8)
    for a, b in (x, x), (x, x.T), (both[:, :4], both[:, 4:]), (both[:, 1:5], both[:, :4]):
        learn(lambda a=a, b=b: nn.subtract(a, b))
        assert runs_no_python(lambda a=a, b=b: nn.subtract(a, b))
        for c, d in (
            (x, y),
            (x, y.T),
            (both[:, 4:], both[:, :4]),
            (both[:, :4], floats(4, 8)[:, 4:]),
        ):
            assert_array_equal(nn.subtract(c, d), c - d)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int4", "uint4", "e4m3"])
@pytest.mark.parametrize("how", [{}, {"axis": 1}, {"axis": 0, "group_size": 32}])
def test_quantised_operands_bring_their_own_codes_and_scales(dtype, how):
    x, first, second = floats(3, 65), floats(65, 7), 9 * floats(65, 7) - 5

    def results(w):
        q = mulacc.quantize(w, dtype, **how)
        return q.codes, q.scale, mulacc.dequantize(q), mulacc.matmul(x, q)

    expected = results(second)
    learn(lambda: results(first))
    assert_same(results(second), expected)
    q = mulacc.quantize(second, dtype, **how)
    learn(lambda: mulacc.choose_scales(first, dtype, **how))
    assert runs_no_python(lambda: (mulacc.matmul(x, q), mulacc.choose_scales(second, dtype, **how)))
    q.scale = 2 * q.scale
    assert_array_equal(mulacc.dequantize(q), 2 * expected[2])


@pytest.mark.parametrize("pool", [nn.max_pool, nn.avg_pool])
def test_pooled_codes_have_their_own_inputs_scale(pool):
    first, second = (mulacc.quantize(gain * floats(2, 3, 6, 4), "uint8") for gain in (1, -7))
    expected = pool(second, 3, 2, 1, context=None)
    learn(lambda: pool(first, 3, 2, 1))
    assert runs_no_python(lambda: pool(first, 3, 2, 1))
    assert_same(mulacc.dequantize(pool(second, 3, 2, 1)), mulacc.dequantize(expected))


def test_a_quantised_result_shares_only_what_it_was_given():
    x, scales = floats(4, 5), floats(4)
    for _ in range(operators.LEARNED_AFTER + 3):
        by_number = mulacc.quantize(x, scale=0.25, zero_point=3)
        assert (by_number.scale, by_number.zero_point) == (0.25, 3)
        by_number.scale[...] = by_number.zero_point[...] = 7
        by_rows = mulacc.quantize(x, scale=(own := scales.copy()), axis=0)
        assert (by_rows.scale.shape, by_rows.scale.base is own) == ((4, 1), True)
        floats(3)  # This leaves a dirty block for the next allocation of its size.
        assert not (mulacc.quantize(x, "uint4")._data[:, -1] >> 4).any()
    assert runs_no_python(lambda: mulacc.quantize(x, scale=0.25, zero_point=3))
    assert runs_no_python(lambda: mulacc.quantize(x, scale=scales, axis=0))


def test_one_program_serves_every_state_of_a_generator():
    x = floats(6)
    for draw in (
        lambda g: g.bits(6),
        lambda g: g.uniform(-1.5, 2, 6),
        lambda g: g.normal(3, 0.5, 6),
        lambda g: g.dropout(x, 0.4),
    ):
        states = [(i, 2**64 - 1 - i, 2**64 - 2 + i % 2) for i in range(20)]
        expected = [(forget_all(), draw(nn.Philox(*state)))[1] for state in states]
        for state, right in zip(states, expected, strict=True):
            assert_same(draw(generator := nn.Philox(*state)), right)
            assert generator.offset == state[2] % 2
        assert len(host.programs) == 1


def test_refusals_are_the_same():
    x, out, indices = floats(4, 4), floats(4, 4), np.array([1, 2])
    learn(lambda: mulacc.matmul(x, x.copy(), out=out))
    learn(lambda: nn.gather(x, indices))
    learn(lambda: nn.gather(x, indices.astype(np.uint64)))
    before = out.copy()
    with pytest.raises(ValueError, match="overlap"):
        mulacc.matmul(x, out, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        mulacc.matmul(x, x.copy(), out=out)
    assert_array_equal(out, before)
    with pytest.raises(IndexError, match="9"):
        nn.gather(x, np.array([1, 9]))
    with pytest.raises(IndexError, match="out of range"):
        nn.gather(x, np.array([1, 2**64 - 1], np.uint64))


def test_learning_updates_nothing_twice():
    total, one = np.zeros(3, np.float32), np.ones(3, np.float32)
    for _ in range(20):
        nn.add(total, one, out=total)
    assert total.tolist() == [20] * 3


def test_large_results_start_on_a_cache_line_and_outlive_the_call():
    x = floats(100, 100).T
    results = [nn.add(x, 1) for _ in range(operators.LEARNED_AFTER + 5)]
    assert runs_no_python(lambda: nn.add(x, 1))
    for result in results:
        assert result.ctypes.data % 64 == 0
        assert_same(result, results[0])


def test_padding_is_zero_in_every_call():
    x = floats(5)
    expected = fft.rfft(x, 16)
    for _ in range(operators.LEARNED_AFTER + 3):
        floats(16)  # This leaves a dirty block for the next allocation of its size.
        assert_same(fft.rfft(x, 16), expected)


def test_a_program_keeps_no_operand_alive_and_goes_with_its_weights():
    x = floats(2, 8)
    for _ in range(5):  # The next weights are likely to get the same address.
        w = floats(8, 3)
        packed = mulacc.pack(w)
        for _ in range(operators.LEARNED_AFTER + 1):
            np.testing.assert_allclose(mulacc.matmul(x, packed), x @ w, 1e-5)
        gone = weakref.ref(packed)
        del packed
        assert gone() is None
    gone = weakref.ref(x)
    del x
    assert gone() is None


def test_weights_of_one_shape_and_format_share_programs():
    x, rows = floats(2, 64), np.array([3, 1])
    for how in {}, {"dtype": "bf16"}, {"dtype": "int8"}, {"dtype": "q8_0"}, {"dtype": "q4_0"}:
        first, second = (mulacc.pack(floats(64, 5), **how) for _ in range(2))

        def calls(w):
            return mulacc.matmul(x, w), w.rows(rows), w.columns()

        expected = calls(second)
        learn(lambda w=first: calls(w))
        del first
        assert runs_no_python(lambda w=second: calls(w))
        assert_same(calls(second), expected)


def test_a_number_in_an_array_is_read_in_each_call():
    x, gain = floats(2, 2), np.array(0, np.float32)
    for gain[...] in range(20):
        np.testing.assert_allclose(
            mulacc.matmul(x, x, alpha=gain, bias=gain), gain * (x @ x + 1), 1e-6
        )
    with pytest.raises(TypeError, match="reading alpha cannot be bound"):
        mulacc.bind(lambda: mulacc.matmul(x, x, alpha=nn.sum(x)))


@pytest.mark.parametrize(("shape", "axis"), [((9,), 0), ((3, 9), -1), ((9, 3), 0), ((2, 3, 4), 1)])
def test_short_signals_are_filtered_by_a_program(shape, axis):
    for _ in range(operators.LEARNED_AFTER + 2):
        taps, x = floats(3), floats(*shape)
        expected = mulacc.signal.lfilter(taps, 1, x, axis, method="direct")
        np.testing.assert_allclose(mulacc.signal.lfilter(taps, 1, x, axis), expected, 1e-6)
    assert len(host.programs) == 1


def test_clearing_the_plans_frees_them_and_they_are_learned_again():
    x = floats(48)
    expected = fft.rfft(x)
    learn(lambda: fft.rfft(x))
    ((_, _, plan),) = host.programs.values()
    fft.clear_cache()
    assert plan() is None
    learn(lambda: assert_same(fft.rfft(x), expected))
    assert runs_no_python(lambda: fft.rfft(x))


@pytest.mark.parametrize("channels", [2, 500])
def test_a_layer_follows_its_updates(channels):
    x, w = floats(1, 1, 3), floats(channels, 1, 1)
    layer = mulacc.Conv1d(w, floats(channels))
    held = mulacc.bind(layer, x)
    for _ in range(3):
        learn(lambda: layer(x))
        assert runs_no_python(lambda: layer(x))
        layer.update(w := floats(channels, 1, 1), bias := floats(channels))
        np.testing.assert_allclose(layer(x)[0], w[:, 0] * x[0] + bias[:, None], 1e-6)
        assert_same(layer(x), held())


def test_binding_records_a_call_that_has_a_program():
    x = floats(3)
    learn(lambda: nn.add(x, 1))
    bound = mulacc.bind(nn.add, x, 1)
    x[:] = 5
    assert bound().tolist() == [6] * 3


def test_calls_leak_no_reference():
    x, bad, packed = floats(100, 100), np.array([100]), mulacc.pack(floats(100, 2))

    def call():
        nn.top_k(x, 2), nn.sum(x), nn.add(x, 1, out=x), fft.fft(x), mulacc.matmul(x, packed)
        nn.gather(x, bad - 1), mulacc.quantize(x, scale=0.5), mulacc.quantize(x, axis=0)
        with pytest.raises(IndexError):
            nn.gather(x, bad)

    def counts():
        gc.collect()
        return [sys.getrefcount(y) for y in (x, bad, packed, x.dtype, np.dtype(np.uint8))]

    learn(call)
    call()
    before, blocks = counts(), sys.getallocatedblocks()
    for _ in range(300):
        call()
    assert counts() == before
    assert sys.getallocatedblocks() - blocks < 100


def test_threads_share_programs_while_they_are_dropped():
    faults = []

    def work(seed):
        x = np.full((64, 64), seed, np.float32)
        for i in range(400):
            if (fft.rfft(nn.add(x, 1))[:, 0] != 64 * (seed + 1)).any():
                faults.append(seed)
            if i % 97 == seed:
                forget_all()
                fft.clear_cache()

    threads = [threading.Thread(target=work, args=[seed]) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not faults


def test_the_tables_are_bounded(monkeypatch):
    monkeypatch.setattr(operators, "_MOST_COUNTS", 30)
    monkeypatch.setattr(operators, "_MOST_PROGRAMS", 10)
    x = floats(100)
    for n in range(1, 100):
        nn.relu(x[:n])
        learn(lambda n=n: nn.exp(x[:n]))
    assert 0 < len(host.programs) <= 10
    assert len(operators._counts) <= 30
