"""The back ends on which these tests run: each that the package knows, and the test back end.

The default CPU context is their reference. A back end may be partial, so a test ends in a skip when
one refuses a call by name. A new back end needs no edit here.
"""

import re

import pytest

import mulacc
from backend import GPUS, Backend, need_gpu
from mulacc._ffi.library import UnsupportedError

# A back end that is listed may refuse only what its pattern finds. Any other refusal is a failure.
MAY_LACK = {
    "cuda": None,
    "test": "((matrix|grouped) product|convolution|a bias) for f16|outliers|matrix product for c",
}
# Some back ends run it again with a feature disabled.
VARIANTS = {"cuda_without_wgmma": {"device": "cuda", "disable": "wgmma"}}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except UnsupportedError as error:
        refusal = re.match(r"the (\w+) back end has no ", str(error))
        allowed = MAY_LACK.get(refusal[1], ".") if refusal else None
        if allowed and re.search(allowed, str(error)):
            pytest.skip(str(error))
        raise


def checked(context):
    """Afterwards, work that is still queued runs, and must find no fault such as freed memory."""
    yield Backend(context)
    mulacc.synchronize(context.device)


@pytest.fixture(params=["cpu", *GPUS, *VARIANTS])
def backend(request):
    name = request.param
    yield from checked(
        mulacc.Context(isa="scalar")
        if name == "cpu"
        else need_gpu(**VARIANTS.get(name, {"device": name}))
    )


@pytest.fixture(params=GPUS)
def gpu(request):
    yield from checked(need_gpu(request.param))


@pytest.fixture
def large_gpu(gpu):
    """For tests of the kernels that fill a real GPU, or that reach past 32 bits of its memory."""
    if gpu.info["processors"] < 16 or gpu.info["memory_bytes"] < 16 << 30:
        pytest.skip("this needs a large GPU")
    return gpu


@pytest.fixture(params=[None, "wgmma"])
def any_large_gpu(request, large_gpu):
    """Its kernels for other GPUs have large tiles too."""
    return (
        Backend(need_gpu(large_gpu.device, disable=request.param)) if request.param else large_gpu
    )
