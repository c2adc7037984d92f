"""What holds of every public function: any array will do, and the options agree."""

import gc
import inspect
import pickle
import re
import typing

import numpy as np
import pytest

import mulacc
from operators import BATCH, CASES, OTHERS, PUBLIC, assert_agree, parts
from support import byte_swapped, odd_strides


def read_only(x, _):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def memory_mapped(x, folder):
    path = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(path, x)
    return np.load(path, mmap_mode="r")


def unaligned(x, _):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


WRITABLE = {
    "unaligned": unaligned,
    "byte-swapped": lambda x, _: byte_swapped(x),
    "Fortran-ordered": lambda x, _: np.array(x, order="F"),
    "reversed": lambda x, _: np.flip(np.flip(x).copy()),
    "odd strides": lambda x, _: odd_strides(x),
}
WAYS = WRITABLE | {
    "read-only": read_only,
    "memory-mapped": memory_mapped,
    "broadcast": lambda x, _: np.broadcast_to(x[:1], x.shape),
    "broadcast and byte-swapped": lambda x, _: np.broadcast_to(byte_swapped(x[:1]), x.shape),
    "list": lambda x, _: x.tolist(),
}


def taking(option, but=()):
    names = [n for n, case in CASES.items() if case.takes(option) and not n.endswith(but)]
    return pytest.mark.parametrize("name", names)


def context_for(name):
    """A context with a lower cap would refuse what a layer or a filter has packed."""
    return mulacc.Context(threads=1, isa=None if name.endswith("__call__") else "scalar")


def test_the_table_has_every_public_name():
    names = {name for name, value in PUBLIC.items() if not isinstance(value, property)}
    assert names == {*CASES, *OTHERS}


@pytest.mark.parametrize("name", CASES)
def test_any_array_gives_what_a_clean_one_does(name, tmp_path):
    case = CASES[name]
    for way, change in WAYS.items():
        given = [change(x, tmp_path) for x in case.operands]
        clean = [np.array(y, x.dtype, order="C") for x, y in zip(case.operands, given, strict=True)]
        expected = case(*clean)
        singly = [[*clean[:i], given[i], *clean[i + 1 :]] for i in range(len(given))]
        for operands in (given, *singly):
            assert_agree(case(*operands), expected, same_type=way != "list")
        for after, before in zip(given, clean, strict=True):
            np.testing.assert_array_equal(after, before, err_msg=way)


@pytest.mark.parametrize(
    "name", [n for n, case in CASES.items() if any(len(x) == BATCH for x in case.operands)]
)
def test_an_empty_batch_gives_an_empty_result_or_a_sum_of_nothing(name):
    case = CASES[name]
    for empty in (lambda x: x[:0], lambda x: byte_swapped(x)[::-1][2:2]):
        got = case(*(empty(x) if len(x) == BATCH else x for x in case.operands))
        for ours, full in zip(parts(got), parts(case()), strict=True):
            if full.shape[:1] == (BATCH,):
                assert ours.shape == (0, *full.shape[1:])
            else:
                assert ours.shape == full.shape
                assert not ours.any() or np.array_equal(ours, full)


@taking("out", but="scatter_add")
def test_out_is_filled_and_returned(name):
    case = CASES[name]
    expected = parts(case())[0]
    for way, change in {"plain": lambda x, _: x, **WRITABLE}.items():
        out = change(np.full_like(expected, 77, order="C"), None)
        assert parts(case(out=out))[0] is out, way
        assert_agree(out, expected)


@taking("out")
def test_a_bad_out_is_refused(name):
    case = CASES[name]
    out = np.full_like(parts(case())[0], 77)
    repeated = np.lib.stride_tricks.as_strided(out, strides=[0] * out.ndim)
    for bad, error in (
        (read_only(out, None), ValueError),
        (out[..., 1:], ValueError),
        (repeated, ValueError),
        (out.astype(bool), TypeError),
        (out.tolist(), TypeError),
    ):
        with pytest.raises(error):
            case(out=bad)
        assert (out == 77).all()


@taking("context")
def test_a_context_is_used(name):
    case = CASES[name]
    assert_agree(case(context=context_for(name)), case())
    with pytest.raises(TypeError, match="context is a str"):
        case(context="cpu")


@taking("stream", but="to_device")
def test_a_stream_needs_a_gpu(name):
    case = CASES[name]
    assert_agree(case(stream=None), case())
    with pytest.raises(ValueError, match="no operand is on a GPU"):
        case(stream=0)


@taking("workspace", but="adamw")
def test_a_query_writes_nothing_and_its_workspace_serves(name):
    case, context = CASES[name], context_for(name)
    out = np.full_like(parts(case())[0], 77)
    choice = mulacc.query(case, out=out, context=context)
    assert (out == 77).all()
    assert choice["threads"] == 1
    assert choice["kernel"].startswith(mulacc.info(context=context)["isa"])
    size = choice["workspace_bytes"]
    assert_agree(case(workspace=bytearray(size), context=context), case())
    if size:
        with pytest.raises(ValueError, match="workspace"):
            case(workspace=bytearray(size - 1), context=context)


@taking("out")
def test_a_bound_call_follows_its_arrays_or_is_refused(name):
    case = CASES[name]
    operands = [byte_swapped(np.ones_like(x)) for x in case.operands]
    if any(word in name for word in ("Philox", "stft", "FIR", "lfilter")):
        with pytest.raises(TypeError, match="cannot be bound"):
            mulacc.bind(case, *operands)
        return
    bound = mulacc.bind(case, *operands)
    gc.collect(0)
    for x, values in zip(operands, case.operands, strict=True):
        x[...] = values
    assert_agree(bound(), case())


def test_a_query_needs_a_workspace():
    for name in ("nn.relu", "cast", "pack", "signal.polyval", "nn.Philox.bits"):
        with pytest.raises(TypeError, match="no query"):
            mulacc.query(CASES[name])


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - {"Activation"}))
def test_documented_and_annotated(name):
    value = PUBLIC[name]
    assert value.__doc__.strip()
    function = value.fget if isinstance(value, property) else value
    function = value.__init__ if inspect.isclass(value) else function
    if inspect.isfunction(inspect.unwrap(function)) and function.__module__.startswith("mulacc"):
        names = {*inspect.signature(function).parameters, "return"} - {"self"}
        assert names == typing.get_type_hints(function).keys()


def test_functions_have_their_names_and_can_go_to_other_processes():
    for name, value in PUBLIC.items():
        if inspect.isroutine(value):
            assert value.__name__ == name.split(".")[-1]
            assert pickle.loads(pickle.dumps(value)) is value


def public_name(name):
    return re.escape("mulacc." + name.removesuffix(".__call__"))


@pytest.mark.parametrize("name", CASES)
def test_a_mistyped_keyword_names_the_function_and_the_right_one(name):
    case = CASES[name]
    right = next(x for x in ("context", "stream") if case.takes(x))
    wrong = right[:-2] + right[-1]
    with pytest.raises(TypeError, match=rf"^{public_name(name)}\(\) .*'{wrong}'.* '{right}'\?"):
        case(**{wrong: None})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mulacc.Context(thread=1), r"^mulacc.Context\(\) .*'thread'.*'threads'"),
        (lambda: mulacc.info(contxt=None), r"^mulacc.info\(\) .*'context'"),
        (lambda: mulacc.nn.Philox(sed=1), r"^mulacc.nn.Philox\(\) .*'seed'"),
        (lambda: mulacc.nn.relu([1], dtype="f16"), r"^mulacc.nn.relu\(\) .*'out_dtype'"),
        (lambda: mulacc.nn.softmax([1], dim=0), r"^mulacc.nn.softmax\(\) .*It takes x, axis, out"),
        (lambda: mulacc.bind(mulacc.nn.exp, [1], ou=0), r"^mulacc.nn.exp\(\) .*'ou'.*'out'"),
        (lambda: mulacc.Conv1d([[[1]]])([[1]], bias=1), r"^mulacc.Conv1d\(\) .*'bias'"),
        (lambda: mulacc.Conv1d(), r"^mulacc.Conv1d\(\): missing .*'w'"),
        (lambda: mulacc.fft.dct(), r"^mulacc.fft.dct\(\): missing .*'x'"),
        (lambda: mulacc.conv1d([[1]], [[[1]]], x=1), r"^mulacc.conv1d\(\): multiple values"),
        (lambda: mulacc.nn.relu(np.ones(1), out=None), "^x has dtype float64"),
    ],
)
def test_a_call_that_does_not_fit_names_no_private_function(call, message):
    with pytest.raises(TypeError, match=message):
        call()
