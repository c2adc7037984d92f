"""The back ends on which these tests run. The default CPU context is their reference."""

import pytest

import mulacc
from backend import Backend, need_gpu


@pytest.fixture(params=["cpu", "cuda", "cuda_without_wgmma"])
def backend(request):
    if request.param == "cpu":
        return Backend(mulacc.Context(isa="scalar"))
    return Backend(need_gpu(disable=None if request.param == "cuda" else "wgmma"))


@pytest.fixture
def gpu():
    return Backend(need_gpu())
