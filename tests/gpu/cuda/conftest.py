"""Here the GPU is a CUDA device, and these are the libraries that share it."""

import os

import pytest

import mulacc
from backend import Backend, need_gpu


@pytest.fixture
def gpu():
    return Backend(need_gpu())


@pytest.fixture
def torch(gpu):
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    yield module
    mulacc.synchronize()


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def jax(gpu):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip("jax")
    if module.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    return module


@pytest.fixture
def occupy(torch):
    """Queues a long kernel, and returns a function that says whether it is still running.

    CUDA may wait for the device when it first loads a kernel, so tests run theirs once beforehand.
    """

    def queue_work(stream=None):
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
        stream = torch.cuda.ExternalStream(handle) if handle else torch.cuda.current_stream()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(300_000_000)
            torch.cuda._sleep(300_000_000)
        done = stream.record_event()
        if done.query():
            pytest.skip("launches wait here, as under a sanitizer")
        return lambda: not done.query()

    return queue_work
