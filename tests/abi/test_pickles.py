"""What a release has pickled opens whole, and what is pickled now names only public things.

Each release's folder has a pickles.zip. To write one, run this file on that release's package:

    python tests/abi/test_pickles.py VERSION
"""

import inspect
import io
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import mulacc

HERE = Path(__file__).parent
PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
MODULES = {x.__name__: x for x in (mulacc, mulacc.fft, mulacc.nn, mulacc.signal)}


def varieties():
    """An object of each kind that can be pickled, by name."""
    x = np.random.default_rng(0).standard_normal((3, 37), np.float32)
    codes = np.arange(6).reshape(2, 3)
    used = mulacc.nn.Philox(2**64 - 1, 7)
    used.bits(9)
    return {
        "int8": mulacc.quantize(x),
        "int8 by row": mulacc.quantize(x, axis=0),
        "uint8 in groups": mulacc.quantize(x, "uint8", group_size=32),
        "int4": mulacc.quantize(x, "int4"),
        "int4 by column": mulacc.quantize(np.asfortranarray(x), "int4", axis=1),
        "int4 without axes": mulacc.quantize(np.float32(-3), "int4"),
        "uint4 in groups": mulacc.quantize(x, "uint4", group_size=32),
        "uint4 transposed": mulacc.quantize(x, "uint4", group_size=32).T,
        "uint4 with a table": mulacc.quantize(x, "uint4", table=np.linspace(-1, 1, 16) ** 3),
        "int8 without scales": mulacc.Quantized(codes, dtype="int8"),
        "int32": mulacc.Quantized(codes, [0.5, 2], dtype="int32", axis=0),
        "uint8 with a wide zero point": mulacc.Quantized(codes, 0.25, 3, dtype="uint8"),
        "empty": mulacc.Quantized(np.zeros((0, 4), np.int8), 2),
        "new generator": mulacc.nn.Philox(),
        "used generator": used,
        "default context": mulacc.Context(),
        "limited context": mulacc.Context(threads=1, isa="scalar", disable="avx2,neon"),
        # A saved model may hold a function or a class, which is pickled by its name.
        "functions and classes": {
            (path, name): value
            for path, module in MODULES.items()
            for name in module.__all__
            if inspect.isfunction(value := getattr(module, name)) or inspect.isclass(value)
            if value.__module__.startswith("mulacc")
        },
    }


def facts(x):
    """All that a user can learn of an object, in plain lists and strings."""
    if isinstance(x, mulacc.Quantized):
        values = None if x.dtype == np.int32 else mulacc.dequantize(x)
        arrays = x.codes, x.T.codes, x.scale, x.zero_point, x.table, values
        listed = [None if y is None else (y.dtype.name, y.tolist()) for y in arrays]
        return [x.shape, x.dtype.name, x.axis, x.group_size, x.nbytes, *listed]
    if isinstance(x, mulacc.nn.Philox):
        return [x.seed, x.sequence, x.offset, mulacc.nn.Philox(**vars(x)).bits(5).tolist()]
    if isinstance(x, mulacc.Context):
        return [repr(x), mulacc.matmul([[2]], [[3]], context=x).tolist()]
    return [(key, value is getattr(MODULES[key[0]], key[1])) for key, value in x.items()]


def pickles():
    """Each variety with its facts, in each protocol."""
    return {
        f"{name}, protocol {protocol}": pickle.dumps((x, facts(x)), protocol)
        for name, x in varieties().items()
        for protocol in PROTOCOLS
    }


def stored(release):
    with zipfile.ZipFile(HERE / release / "pickles.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


RELEASES = sorted(path.parent.name for path in HERE.glob("*/libmulacc.abi"))


@pytest.mark.parametrize("release", RELEASES)
def test_a_releases_pickles_open_whole(release):
    found = stored(release)
    assert len(found) >= 18 * 6
    for name, data in found.items():
        x, expected = pickle.loads(data)
        assert facts(x) == expected, name
        assert facts(pickle.loads(pickle.dumps(x))) == expected, name


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", ["uint4 in groups", "used generator", "limited context"])
def test_they_open_before_mulacc_is_imported(release, name):
    from support import run_python  # As a script, this file cannot find tests/support.

    data = stored(release)[f"{name}, protocol 4"]
    shown = run_python(f"import pickle; print(pickle.loads({data!r})[0])")
    assert shown.strip() == str(pickle.loads(data)[0])


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.partition(".")[0] == "mulacc":
            assert module in MODULES, f"{module}.{name} is private"
            assert name in MODULES[module].__all__, f"{module}.{name} is private"
        return super().find_class(module, name)


def test_new_pickles_name_only_public_things():
    for name, data in pickles().items():
        x, expected = PublicOnly(io.BytesIO(data)).load()
        assert facts(x) == expected, name


if __name__ == "__main__":
    with zipfile.ZipFile(HERE / sys.argv[1] / "pickles.zip", "w") as archive:
        for name, data in pickles().items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
