"""Arrays that pass between mulacc and PyTorch, CuPy and JAX on a GPU."""

import numpy as np
import pytest

import mulacc
from backend import BF16, F16, F32, assert_same, normal, whole
from mulacc import matmul, nn, to_device
from operators import CASES, assert_agree, parts


class Interface:
    """Shows only an array's `__cuda_array_interface__`, as Numba's and PyCUDA's arrays do."""

    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes

    def __len__(self):
        return len(self.array)


@pytest.mark.parametrize("library", ["torch", "cupy", "interface"])
def test_every_operator_returns_its_out(request, library):
    module = request.getfixturevalue("torch" if library == "torch" else "cupy")
    put = {
        "torch": lambda x: module.tensor(x, device="cuda"),
        "cupy": module.asarray,
        "interface": lambda x: Interface(module.asarray(x)),
    }[library]
    served = []
    for name, case in CASES.items():
        if not case.takes("out") or not case.operands or name == "quantize":
            continue
        expected = parts(case())[0]
        out = put(np.zeros_like(expected))
        try:
            case(*map(to_device, case.operands), out=to_device(np.zeros_like(expected)))
        except (TypeError, ValueError):
            continue  # Only the CPU has it, or the case has an operand of its own on the host.
        assert parts(case(*map(put, case.operands), out=out))[0] is out, name
        assert_agree(to_device(out, "cpu"), np.asarray(expected))
        served.append(name)
    assert {"matmul", "cast", "conv2d", "fft.fft", "nn.scatter", "nn.top_k"} < set(served)


def test_a_jax_array_is_never_written(jax):
    x, out = jax.numpy.ones((4, 4)), jax.numpy.zeros((4, 4))
    codes = mulacc.Quantized(out.astype("int8"), 1.0)
    for action in (
        lambda: matmul(x, x, out=out),
        lambda: matmul(x, x, workspace=out),
        lambda: nn.exp(x, out=to_device(out).T),
        lambda: nn.scatter(x, jax.numpy.arange(4), out=out),
        lambda: mulacc.cast(x, "f32", out=Interface(to_device(out))),
        lambda: to_device(out).__setitem__(..., 1),
        lambda: mulacc.quantize(x, out=codes),
        lambda: nn.batch_norm(x, to_device(out)[0], None, training=True),
    ):
        with pytest.raises(ValueError, match=r"immutable|read-only"):
            action()
    assert not out.any()
    assert (jax.numpy.from_dlpack(matmul(x, x)) == 4).all()


@pytest.mark.parametrize("dtype", ["i1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integer_masks(cupy, dtype):
    q, k, v = normal(F32, 2, 3, 5, 8), normal(F32, 2, 3, 7, 8), normal(F32, 2, 3, 7, 4)
    generator, bits = np.random.default_rng(0), 8 * np.dtype(dtype).itemsize
    powers = np.uint64(1) << generator.integers(0, bits, (2, 3, 7, 10), np.uint64)
    masks = (powers * generator.integers(0, 2, powers.shape, np.uint64)).astype(dtype)
    for view in (
        lambda m: m.swapaxes(2, 3)[:, :, ::-2],
        lambda m: m[:, :1, :1, :7],
        lambda m: m[0, 0, 0, :7],
        lambda m: m[0, 0, 0, :1].reshape(()),
        lambda m: (np if isinstance(m, np.ndarray) else cupy).broadcast_to(m[0, 0, :, 0], (5, 7)),
    ):
        expected, there = nn.attention(q, k, v, mask=view(masks) != 0), cupy.asarray(masks)
        assert_same(nn.attention(q, k, v, mask=view(masks)), expected)
        operands = [to_device(x) for x in (q, k, v)]
        assert_agree(nn.attention(*operands, mask=view(there)).numpy(), expected)
        bound = mulacc.capture(nn.attention, *operands, mask=view(there))
        there[...] = 1
        assert_agree(bound().numpy(), nn.attention(q, k, v))
    assert not nn.attention(*operands, mask=0).numpy().any()
    none = [x[:, :, :0] for x in operands[1:]]
    assert not nn.attention(operands[0], *none, mask=there[0, 0, :5, :0]).numpy().any()


def test_the_interface_lends(torch, cupy, occupy):
    for dtype in (F32, F16, np.int8, np.int64, np.complex64, bool):
        x = whole(dtype, 4, 6)
        there = to_device(x)
        for key in np.s_[...], np.s_[1:, ::2], np.s_[:0], np.s_[2, 3, ...]:
            assert np.array_equal(cupy.asarray(there[key]).get(), x[key])
            assert np.array_equal(torch.as_tensor(there[key], device="cuda").cpu().numpy(), x[key])
        assert np.array_equal(cupy.asarray(there.T[::-1]).get(), x.T[::-1])
        assert cupy.asarray(there).data.ptr == there.pointer
    halves = to_device(whole(BF16, 3)), torch.ones(3, dtype=torch.bfloat16, device="cuda")
    assert {x.__cuda_array_interface__["typestr"] for x in halves} == {"<V2"}
    x, stream = to_device(np.ones(9, F32)), mulacc.Stream()
    nn.add(x, x)
    for i, take in enumerate((cupy.asarray, lambda y: torch.as_tensor(y, device="cuda"))):
        occupy(stream)
        assert set(take(nn.add(x, i, stream=stream)).tolist()) == {1 + i}


def test_the_interface_borrows(torch, cupy, occupy):
    x = whole(F32, 6, 6)
    there = cupy.asarray(x)
    assert_same(matmul(Interface(there[::-1]), Interface(there.T)).numpy(), x[::-1] @ x.T)
    assert to_device(Interface(there)).pointer == there.data.ptr
    assert nn.relu(Interface(there[:0])).shape == (0, 6)
    assert_same(nn.copy(Interface(to_device(x.astype(BF16)))).numpy(), x.astype(BF16))
    there.fill(0), nn.copy(there).numpy()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        occupy(stream)
        there.fill(5)
        lent = Interface(there)
    assert (nn.copy(lent).numpy() == 5).all()
    for error, message, changes in [
        (TypeError, "masked", {"mask": lent}),
        (TypeError, "no type", {"typestr": ">f4"}),
        (TypeError, "do not fit", {"strides": (24, 3)}),
        (TypeError, "bad __cuda", {"strides": (4,)}),
        (ValueError, "on no GPU", {"data": (x.ctypes.data, False)}),
    ]:
        with pytest.raises(error, match=message):
            nn.copy(Interface(there, **changes))


def test_managed_and_pinned_memory(cupy):
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        x = cupy.ones((4, 4), F32)
    for operand in (x, Interface(x)):
        assert set(matmul(operand, operand).numpy().flat) == {4}
    pinned = pytest.importorskip("cupyx").zeros_pinned((4, 4), F32)
    with pytest.raises(ValueError, match="on no GPU"):
        nn.copy(Interface(x, data=(pinned.ctypes.data, False)))


def test_numba(gpu):
    cuda = pytest.importorskip("numba.cuda")
    x = whole(F32, 6, 6)
    there = cuda.to_device(x, stream=cuda.stream())
    assert_same(cuda.as_cuda_array(matmul(there, there)).copy_to_host(), x @ x)


def test_a_tensor_whose_device_is_not_current(torch, monkeypatch):
    """With one GPU, PyTorch can only be told that another is current."""
    last = torch.cuda.device_count() - 1
    x = torch.ones(4, 4, device=f"cuda:{last}")
    if not last:
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    current = torch.cuda.current_device()
    result = matmul(x, x)
    assert (result.device, set(result.numpy().flat)) == (f"cuda:{last}", {4})
    assert torch.cuda.current_device() == current != last


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_fp8_goes_both_ways(torch, name):
    x = torch.linspace(-400, 400, 1000, device="cuda")
    theirs = x.to(getattr(torch, name))
    ours = torch.from_dlpack(mulacc.cast(x, name))
    assert ours.dtype == theirs.dtype
    assert torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8))
    assert torch.equal(torch.from_dlpack(mulacc.cast(theirs, "f32")), theirs.float())


def test_what_pytorch_cannot_lend(torch):
    x = torch.ones(4, 4, device="cuda")
    for bad in (x.to_sparse(), x.to(torch.float8_e4m3fnuz)):
        with pytest.raises(TypeError, match="an operand"):
            nn.relu(bad)
    with pytest.raises(TypeError, match="lazy view"):
        mulacc.bind(mulacc.fft.fft, (x * 1j).conj())
    assert mulacc.fft.fft((x * 1j).conj()).numpy()[0, 0] == -4j
