"""Reads the stored form as docs/pickles.md defines it, without the package's own reader."""

import json
import pickle
import re

import numpy as np
import pytest

import mulacc


def reopened(x):
    return pickle.loads(pickle.dumps(x))


def fields_of(x):
    """The description of an object, with NumPy's arrays, and with one code to an element."""
    state = x.__getstate__()

    def decode(item):
        if "array" in item:
            return np.frombuffer(state["data"][item["data"]], item["array"]).reshape(item["shape"])
        if item.get("quantized") in ("int4", "uint4") and item["shape"]:
            pairs = item["codes"]
            codes = np.stack([pairs << 4 >> 4, pairs >> 4], -1)
            codes = codes.reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])
            assert not codes[..., item["shape"][-1] :].any()
            item["codes"] = codes[..., : item["shape"][-1]]
        return item

    return json.loads(state["description"], object_hook=decode)


def assert_same_bits(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


def assert_holds(stored, source):
    """Asserts that stored weights are exactly this array or `Quantized`."""
    if not isinstance(source, mulacc.Quantized):
        if source.dtype.kind in "iu":
            assert stored["scale"] is stored["zero_point"] is None
            stored = stored["codes"]
        assert_same_bits(stored, source)
        return
    assert (stored["quantized"], stored["group_size"]) == (source.dtype.name, source.group_size)
    assert_same_bits(stored["codes"], source.codes)
    for name in ("scale", "zero_point", "table"):
        got, expected = stored[name], getattr(source, name)
        assert (got is None) == (expected is None)
        if got is not None:
            np.testing.assert_array_equal(got, np.broadcast_to(expected, got.shape))


def random_codes(rng, dtype, shape, grid, **options):
    """A `Quantized` that uses every code, and may lack scales or zero points."""
    bits = 4 if dtype.endswith("4") else 8
    low = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
    codes, zero = (rng.integers(low, low + 2**bits, size) for size in (shape, grid))
    scale = rng.uniform(0.5, 2, grid) if rng.integers(4) else None
    table = rng.standard_normal(16) if dtype == "uint4" and not rng.integers(3) else None
    zero = zero if table is None and rng.integers(2) else None
    return mulacc.Quantized(codes, scale, zero, dtype=dtype, table=table, **options)


def block_formats():
    """Each block format that the library has, with the bytes that 256 weights take in it."""

    def refusal(name):
        with pytest.raises(ValueError, match=r"one of|take") as error:
            mulacc.pack_blocks(b"", name, (1, 256))
        return str(error.value)

    names = re.search(r"one of (.*)", refusal("?"))[1].split(", ")
    return {name: int(refusal(name).split()[-1]) for name in names}
