"""The convolution cases that the onnx package publishes for its back ends."""

import importlib

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node

import mulacc

OPERATORS = ["Conv", "ConvTranspose", "ConvInteger", "QLinearConv"]


def published_cases():
    # Importing a module adds its cases to the list. collect_testcases would import hundreds.
    for operator in OPERATORS:
        importlib.import_module(f"{node.__name__}.{operator.lower()}")
    return [case for case in node._NodeTestCases if case.model.graph.node[0].op_type in OPERATORS]


CASES = published_cases()


def padding_of(options, x, w, transposed):
    """ONNX's ways of giving the padding, as pairs; and the output padding."""
    rank = w.ndim - 2
    size, stride = np.array(x.shape[2:]), np.array(options.get("strides", [1] * rank))
    extent = (np.array(w.shape[2:]) - 1) * options.get("dilations", 1) + 1
    spare, rule = np.array(options.get("output_padding", [0] * rank)), options.get("auto_pad", b"")
    if "output_shape" not in options and not rule.startswith(b"SAME"):
        return np.reshape(options.get("pads", [0] * 2 * rank), (2, rank)).T, spare
    if transposed:
        total = (size - 1) * stride + extent + spare - options.get("output_shape", size * stride)
        spare = spare + np.maximum(-total, 0)
    else:
        total = (-(-size // stride) - 1) * stride + extent - size
    total = np.maximum(total, 0)
    before = total // 2 if rule == b"SAME_UPPER" else total - total // 2
    return np.stack([before, total - before], 1), spare


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == set(OPERATORS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    (operator,) = case.model.graph.node
    options = {a.name: onnx.helper.get_attribute_value(a) for a in operator.attribute}
    ((inputs, (expected,)),) = case.data_sets
    transposed, extra = operator.op_type == "ConvTranspose", {}
    x, w, *rest = inputs
    if operator.op_type == "QLinearConv":
        x, x_scale, x_zero, w, w_scale, w_zero, out_scale, out_zero = inputs
        operands = (
            mulacc.Quantized(x, x_scale, x_zero),
            mulacc.Quantized(w, w_scale, w_zero, axis=0),
        )
        extra = {"out_dtype": expected.dtype, "out_scale": out_scale, "out_zero_point": out_zero}
    elif operator.op_type == "ConvInteger":
        x_zero, w_zero = [*rest, None, None][:2]
        operands = mulacc.Quantized(x, None, x_zero), mulacc.Quantized(w, None, w_zero, axis=0)
    else:
        operands = inputs
    padding, spare = padding_of(options, x, w, transposed)
    function = getattr(mulacc, f"conv{'_transpose' * transposed}{w.ndim - 2}d")
    got = function(
        *operands,
        stride=options.get("strides", 1),
        padding=padding,
        dilation=options.get("dilations", 1),
        groups=options.get("group", 1),
        **extra | ({"output_padding": spare} if transposed else {}),
    )
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(
        got, expected, rtol=1e-6 if got.dtype.kind == "f" else 0, strict=True
    )
