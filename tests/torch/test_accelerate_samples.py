"""PyTorch's own samples (its OpInfo database) of every operator that mulacc takes over."""

import json
import sys

import pytest

from support import ROOT, run

SUMS = """
    mm addmm bmm baddbmm addmv convolution convolution_backward flash_attention
    flash_attention_backward
""".split()  # noqa: SIM905
TRANSFORMS = ["_fft_c2c", "_fft_r2c", "_fft_c2r"]
SERVED = {
    "float32": SUMS + TRANSFORMS,
    "float64": SUMS + TRANSFORMS,
    "bfloat16": SUMS,
    "float16": SUMS,
    "complex64": TRANSFORMS,
    "complex128": TRANSFORMS,
}


@pytest.mark.parametrize(
    "types",
    [
        ["float32", "bfloat16"],
        pytest.param(["float64", "float16", "complex64", "complex128"], marks=pytest.mark.slow),
    ],
    ids="-".join,
)
def test_results_layouts_and_errors_are_pytorchs(types):
    found = json.loads(run(sys.executable, ROOT / "tests/support/torch_samples.py", *types))
    assert found["failures"] == []
    assert {f"{name} {dtype}" for dtype in types for name in SERVED[dtype]} <= set(found["served"])
