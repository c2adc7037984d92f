"""FP8 arrays on each instruction set, and in Python. tests/gpu/test_fp8.py has the rest."""

import pickle

import numpy as np
import pytest

import mulacc
from backend import F32, assert_same, normal
from fp8_support import E4M3, E5M2, assert_same_codes, boundaries, random_product, values

each_type = pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=str)


@each_type
@pytest.mark.parametrize("isa", ["avx2", None])
def test_casts(dtype, isa):
    context, x = mulacc.Context(isa=isa), boundaries(F32)
    with np.errstate(all="ignore"):
        codes = x.astype(dtype)
    assert_same_codes(mulacc.cast(x, dtype, context=context), codes)
    assert_same_codes(mulacc.cast(codes, F32, context=context), codes.astype(F32))


@pytest.mark.parametrize("isa", ["avx2", None])
@pytest.mark.parametrize("threads", [1, 3])
def test_products(isa, threads):
    context, rng = mulacc.Context(isa=isa, threads=threads), np.random.default_rng(threads)
    for _ in range(40):
        a, b, exact = random_product(rng, (400, 1200, 2500))
        assert_same(mulacc.matmul(a, b, out_dtype=F32, context=context), exact.astype(F32))


@pytest.mark.parametrize("shape", [(2, 40, 9000), (150, 300, 700)])
def test_the_thread_count_changes_no_bit(shape):
    m, n, k = shape
    a, b = (mulacc.quantize(normal(F32, x, k), "e4m3", group_size=128) for x in (m, n))
    results = [mulacc.matmul(a, b.T, context=mulacc.Context(threads=t)) for t in (1, 2, 3, 7, 64)]
    assert len({x.tobytes() for x in results}) == 1
    np.testing.assert_allclose(results[0], values(a) @ values(b).T, atol=1e-3)


@each_type
def test_quantized_wraps_codes_without_a_copy_and_pickles(dtype):
    codes = normal(dtype, 3, 200)
    q = mulacc.Quantized(codes, np.float32([[1, 2]]), group_size=128)
    assert q.codes is codes
    assert (q.dtype, q.nbytes) == (dtype, 608)
    assert_same(mulacc.dequantize(pickle.loads(pickle.dumps(q))), values(q).astype(F32))


def test_a_checkpoints_tensors_are_used_in_place():
    torch = pytest.importorskip("torch")
    w = torch.from_numpy(normal(F32, 200, 256)).to(torch.float8_e4m3fn)
    scale = torch.tensor([[1.0, 2.0], [4.0, 8.0]])
    b = mulacc.Quantized(w, scale.repeat_interleave(128, 0)[: len(w)], group_size=128).T
    assert b.codes.ctypes.data == w.data_ptr()
    assert_same(mulacc.dequantize(b), mulacc.pack_fp8(w, scale).rows())
    out = torch.empty(200, 256, dtype=torch.float8_e5m2)
    mulacc.cast(w, "e5m2", out=out)
    assert torch.equal(out.float(), w.float().to(out.dtype).float())


def test_what_is_refused():
    x = np.ones((4, 32), E4M3)
    q = mulacc.Quantized(x, 2.0)
    for error, match, call in [
        (ValueError, "no zero points", lambda: mulacc.Quantized(x, 1.0, 0)),
        (ValueError, "no zero points", lambda: mulacc.quantize([1.0], "e4m3", symmetric=False)),
        (TypeError, "view or quantize", lambda: mulacc.Quantized(x.view(np.uint8), dtype="e4m3")),
        (TypeError, "b has dtype int8", lambda: mulacc.matmul(x, np.ones(32, np.int8))),
        (TypeError, "a has dtype float64", lambda: mulacc.matmul(np.ones(4), x)),
        (TypeError, "out has dtype", lambda: mulacc.matmul(x, x.T, out_dtype="e4m3")),
        (TypeError, "FP8|float8", lambda: mulacc.matmul(x, x.T, bias=mulacc.Quantized(x[0, :4]))),
        (TypeError, "FP8|float8", lambda: mulacc.pack(q)),
        (TypeError, "FP8", lambda: mulacc.grouped_matmul(x, np.ones((1, 32, 2), F32), [4])),
        (TypeError, "float8", lambda: mulacc.conv1d(x[None], np.ones((1, 4, 3), F32))),
        (TypeError, "float8", lambda: mulacc.nn.softmax(x)),
    ]:
        with pytest.raises(error, match=match):
            call()
