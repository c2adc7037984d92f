"""The options that every family shares, on a GPU."""

import numpy as np
import pytest

import mulacc
from backend import F32, normal
from mulacc import fft, nn, signal, to_device
from operators import CASES, ONLY_ON_THE_CPU, assert_agree, parts

ON_THE_CPU = ["FIR", "lfilter", "polyval", *ONLY_ON_THE_CPU]
HOLD_HOST_ARRAYS = ["Packed.", "Conv", "dequantize", "scatter"]
NAMES = [
    name
    for name, case in CASES.items()
    if case.takes("out") and not any(word in name for word in ON_THE_CPU + HOLD_HOST_ARRAYS)
]


def fetched(result):
    return tuple(to_device(part, "cpu") for part in parts(result))


@pytest.mark.parametrize("name", NAMES)
def test_out_stream_context_and_workspace(gpu, name):
    case = CASES[name]
    expected, operands = parts(case()), [to_device(x, gpu.device) for x in case.operands]
    out = to_device(np.full_like(expected[0], 77, order="C"), gpu.device)
    options = {"out": out, "stream": gpu.stream(), "context": gpu.context}
    if case.takes("workspace"):
        size = mulacc.query(case, *operands, **options)["workspace_bytes"]
        assert (out.numpy() == 77).all()
        options["workspace"] = mulacc.DeviceArray(size + 1, "u8", gpu.device)
    result = case(*operands, **options)
    assert parts(result)[0] is out
    assert_agree(fetched(result), expected)
    if operands:
        with pytest.raises(ValueError, match="out is in the host's memory"):
            case(*operands, out=np.zeros_like(expected[0]))


def test_scatter_on_a_stream(gpu):
    x, table = normal(F32, 2, 4), to_device(np.zeros((3, 4), F32), gpu.device)
    nn.scatter(
        to_device(x, gpu.device),
        to_device(np.int32([2, 0]), gpu.device),
        out=table,
        stream=gpu.stream(),
    )
    assert_agree(table.numpy(), np.stack([x[1], 0 * x[0], x[0]]))


def test_transforms_in_place_scaled_and_mixed(gpu):
    x = normal(F32, 6, 64).view(np.complex64)
    there = to_device(x, gpu.device)
    mixed = fft.transform(there, ["inverse", "forward"], stream=gpu.stream())
    assert_agree(mixed.numpy(), fft.transform(x, ["inverse", "forward"]))
    columns = mulacc.DeviceArray((32, 6), x.dtype, gpu.device).T
    assert_agree(fft.fft(there, out=columns).numpy(), fft.fft(x))
    assert fft.fft(there, out=there, scale=0.5) is there
    assert_agree(there.numpy(), fft.fft(x) / 2)


def test_what_only_the_cpu_has_says_so(gpu):
    there = to_device(normal(F32, 300), gpu.device)
    for function in (signal.FIR([1, 1]), lambda x: signal.polyval([1], x)):
        with pytest.raises(TypeError, match="only on the CPU"):
            function(there)
