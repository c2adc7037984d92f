"""mulacc.torch.optimize on CUDA tensors."""

import copy
import io
import pickle

import pytest

pytest.importorskip("torch")

from mulacc.torch import optimize
from optimized import (
    SIDE,
    TRANSFORMERS,
    Lambda,
    assert_same,
    error,
    generated,
    inputs_for,
    is_replayed,
    random_programs,
    small_cnn,
    small_mlp,
    transformer,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def _in_true_f32(torch):
    torch.manual_seed(0)
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def test_random_programs(torch):
    model = random_programs().cuda()
    fast = optimize(model)
    for seed in range(60):
        x = torch.randn(2, SIDE, SIDE, SIDE, device="cuda")
        assert_same(fast(x, seed), model(x, seed), 2e-4)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers(torch, name):
    pytest.importorskip("transformers")
    model = transformer(name).cuda()
    fast = optimize(model)
    for batch, length in *[(3, 5)] * 4, (1, 7):
        inputs = inputs_for(model, batch, length)
        assert error(fast(**inputs), model(**inputs)) < 5e-5
    if model.can_generate() and "input_ids" in inputs:
        assert torch.equal(generated(fast, inputs), generated(model, inputs))
    expected = model(**inputs)[0]
    inputs = {name: x.bfloat16() if x.is_floating_point() else x for name, x in inputs.items()}
    assert error(optimize(model.bfloat16())(**inputs)[0], expected) < 0.06


@pytest.mark.parametrize("weights", ["bf16", "f16", "int8", "uint4", "q4_k", "q8_0", "iq4_xs"])
def test_formats(torch, weights):
    model, x = small_mlp(256, 96, 8).cuda(), torch.randn(3, 256, device="cuda")
    fast = optimize(model, weights)
    assert 0 < error(fast(x), model(x)) < 0.2
    model.load_state_dict(fast.state_dict())
    assert_same(fast(x), model(x), 1e-2)


def test_what_only_the_cpu_offers(torch):
    for options in {"weights": "e4m3"}, {"weights": "int8", "activations": "int8"}:
        with pytest.raises(NotImplementedError, match="only on the CPU"):
            optimize(small_mlp(128, 128, 8).cuda(), **options)


@pytest.mark.parametrize("options", [{}, {"weights": "bf16", "activations": "bf16"}])
def test_copies(torch, options):
    model, x = small_cnn().cuda(), torch.randn(2, 3, 16, 16, device="cuda")
    fast = optimize(model, **options)
    expected = fast(x)
    assert_same(expected, model(x), 2e-2 if options else 2e-5)
    for twin in copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)):
        assert torch.equal(twin(x), expected)
    torch.save(fast, file := io.BytesIO())
    on_host = torch.load(io.BytesIO(file.getvalue()), "cpu", weights_only=False)
    assert_same(on_host(x.cpu()), expected.cpu(), 2e-2 if options else 2e-5)


def test_calls_and_replays_follow_the_current_stream_and_do_not_wait(torch, occupy):
    wrapped = Lambda(lambda m, y: m.inner(y), inner=small_cnn()).cuda()
    x = torch.randn(2, 3, 16, 16, device="cuda")
    fast, expected = optimize(wrapped.inner), wrapped(x + 1)
    for _ in range(3):
        fast(x)
    assert is_replayed(fast, x)
    for called in fast, optimize(wrapped):
        called(x)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            called(x + 1)  # The allocator may wait when it first serves a stream.
            is_busy = occupy()
            y = called(x + 1)
            assert is_busy()
        stream.synchronize()
        assert_same(y, expected)


def test_a_model_with_streams_of_its_own(torch):
    side = torch.cuda.Stream()

    def fork(m, x):
        main = torch.cuda.current_stream()
        torch.cuda._sleep(50_000_000)
        y = m.inner(x)
        side.wait_stream(main)
        z = y.cumsum(0)
        with torch.cuda.stream(side):
            torch.cuda._sleep(1000)
            w = m.inner(y)
        main.wait_stream(side)
        return z + w

    model = Lambda(fork, inner=small_mlp(64, 64, 64)).cuda()
    fast = optimize(model)
    for _ in range(3):
        x = torch.randn(8, 64, device="cuda")
        assert_same(fast(x), model(x))


def test_in_a_cuda_graph(torch):
    model, x = small_cnn().cuda(), torch.randn(2, 3, 16, 16, device="cuda")
    fast, graph = optimize(model), torch.cuda.CUDAGraph()
    for _ in range(2):  # The call that is captured would be the one to be recorded.
        fast(x)
    with torch.cuda.graph(graph):
        y = fast(x)
    x.normal_()
    graph.replay()
    assert_same(y, model(x))
