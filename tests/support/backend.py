"""Runs one call on a back end, with operands that lie in memory exactly as the given ones do."""

import copy

import ml_dtypes
import numpy as np
import pytest

import mulacc
from mulacc._devices import backend, registry

BF16, F16, F32, F64 = map(np.dtype, (ml_dtypes.bfloat16, np.float16, np.float32, np.float64))
TABLE = np.float32(np.arange(16) ** 2 - 60)


# The number is TEST_DEVICE in src/device/registry.h, and 12 is DLPack's code for an extension.
registry.register(backend.Backend("test", 1000, (12,)))
GPUS = list(registry.BACKENDS)


def need_gpu(device="cuda", **options):
    """A context on a back end's first GPU, or a skip that says why there is none."""
    try:
        is_there = mulacc.devices(device_type=device)
    except ValueError:
        pytest.skip(f"this library was built without the {device} back end")
    if not is_there:
        with pytest.raises(RuntimeError) as reason:
            mulacc.Context(device=device)
        # A library that knows the test back end was built with it.
        (pytest.fail if device == "test" else pytest.skip)(f"no GPU: {reason.value}")
    return mulacc.Context(device=device, **options)


def whole(dtype, *shape, limit=3):
    """Small whole numbers, whose products every kernel sums exactly."""
    low = 0 if np.dtype(dtype).kind == "u" else -limit
    values = np.random.default_rng([limit, *shape]).integers(low, limit + 1, shape, np.int16)
    return values.astype(dtype)


def normal(dtype, *shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def lying(x, way):
    """The values of `x` in another layout. What lies between them is NaN, or 85."""
    if way == "rows":
        return x.copy()
    if way.startswith("columns"):
        return lying(x.swapaxes(-1, -2), way[8:] or "rows").swapaxes(-1, -2)
    *batch, m, n = x.shape
    width, part = {
        "padded": ((n + 47) // 16 * 16, np.s_[..., 1:-1, 16 : 16 + n]),
        "unaligned": (n + 2 | 1, np.s_[..., 1:-1, 1 : 1 + n]),
        "scattered": (2 * n + 1, np.s_[..., -2:0:-1, 1::2]),
    }[way]
    view = np.full((*batch, m + 2, width), 85 if x.dtype.kind in "iu" else np.nan, x.dtype)[part]
    view[...] = x
    return view


WAYS = [
    "rows",
    "columns",
    "padded",
    "columns padded",
    "unaligned",
    "columns unaligned",
    "scattered",
]


def scribble(size, device="cuda"):
    """Fills with NaN whatever freed memory of about this size the default stream can get."""
    blocks = [mulacc.DeviceArray(size // 4, F32, device) for _ in range(16)]
    for block in blocks:
        mulacc.nn.log(mulacc.nn.clamp(block, -1, -1, out=block), out=block)


def assert_same(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(
        *(x if x.dtype.kind == "c" else x.astype(float) for x in (got, expected))
    )


def _owner(x):
    while isinstance(x.base, np.ndarray):
        x = x.base
    return x


def _bytes(x):
    return x.ravel("K").view(np.uint8)


class Backend:
    def __init__(self, context):
        self.context, self.is_gpu = context, context.device != "cpu"
        self.device = context.device

    @property
    def info(self):
        return mulacc.devices(device_type=self.device.partition(":")[0])[0]

    def stream(self):
        return mulacc.Stream(self.device)

    def put(self, x, copies=None):
        """A copy of `x`, and of all the memory around it, on the back end."""
        copies = {} if copies is None else copies
        if isinstance(x, mulacc.Quantized):
            moved = copy.copy(x)
            moved._data, moved.scale, moved.zero_point = (self.put(p, copies) for p in x._parts)
            return moved
        if not isinstance(x, np.ndarray):
            return x
        owner = _owner(x)
        if id(owner) not in copies:
            copies[id(owner)] = mulacc.to_device(_bytes(owner).copy(), self.device)
        memory, offset = copies[id(owner)], x.ctypes.data - owner.ctypes.data if x.size else 0
        if not self.is_gpu:
            return np.ndarray(x.shape, x.dtype, memory, offset, x.strides)
        view = memory._view(x.shape, x.strides, offset)
        view.dtype = x.dtype
        return view

    def call(self, function, *operands, **options):
        """The result on the host. Around an `out`, nothing may have been written."""
        copies = {}
        moved = {k: v if k == "table" else self.put(v, copies) for k, v in options.items()}
        result = function(*(self.put(x, copies) for x in operands), **moved, context=self.context)
        if not isinstance(result, np.ndarray | mulacc.Quantized | mulacc.DeviceArray):
            return result
        result = mulacc.to_device(result, "cpu")
        if (out := options.get("out")) is not None and out.size:
            owner = _owner(out)
            expected = _bytes(owner).copy()
            offset = out.ctypes.data - owner.ctypes.data
            np.ndarray(out.shape, out.dtype, expected, offset, out.strides)[...] = result
            assert np.array_equal(mulacc.to_device(copies[id(owner)], "cpu"), expected)
        return result

    def both(self, function, *operands, **options):
        """Its result, and that of the default CPU context."""
        got = self.call(function, *operands, **options)
        return got, Backend(mulacc.Context()).call(function, *operands, **options)

    def check(self, function, *operands, **options):
        assert_same(*map(np.asarray, self.both(function, *operands, **options)))
