"""What a release has pickled opens whole, and what is pickled now names only public things.

Each release's folder has a pickles.zip. To write one, run this file on that release's package:

    python tests/abi/test_pickles.py VERSION

Each version of the form in docs/pickles.md has a folder too. For that, VERSION is such as stored-1.
"""

import copy
import hashlib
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


def whole(*shape):
    """Small whole numbers, whose sums are exact by any method of any version."""
    return np.random.default_rng(shape).integers(-3, 4, shape)


def stored_varieties():
    """Packed weights, layers and filters, with each field of the stored form in use."""
    from storage import block_formats

    w, scalar = np.float32(whole(37, 3)) / 3, mulacc.Context(threads=1, isa="scalar")
    made = {x: mulacc.pack(w, x) for x in ("f64", "f32", "tf32", "bf16", "f16", "int8", "int4")}
    made |= {f"{x} in groups": mulacc.pack(w, x, group_size=32) for x in ("uint8", "uint4")}
    made |= {
        "table": mulacc.pack(w, "uint4", table=np.linspace(-1, 1, 16) ** 3),
        "plain codes": mulacc.pack(np.int8(whole(5, 2))),
        "no rows": mulacc.pack(w[:0], "int8"),
        "with a context": mulacc.pack(w, context=scalar),
        "stack": mulacc.pack(np.float32(whole(2, 3, 4))),
    }
    for name, size in block_formats().items():  # Bytes under 120 make no scale infinite.
        data = np.random.default_rng(size).integers(0, 120, 2 * size, np.uint8)
        made[name] = mulacc.pack_blocks(data, name, (2, 256))
    made = {f"packed {name}": x for name, x in made.items()}

    codes = mulacc.Quantized(whole(4, 4, 2), [1, 2, 4, 8], [1, 0, -1, 2], dtype="int8", axis=0)
    fast = mulacc.Conv2d(
        np.float32(whole(4, 4, 3, 3)), fast=True, reproducible=True, padding="same"
    )
    fast(np.zeros((1, 4, 6, 6), np.float32))
    running = mulacc.signal.FIR(np.float32([1, 2, 3]), 0, method="direct", context=scalar)
    running(np.float32(whole(4, 2)))
    running.name = "left and right"
    clamp = {"activation": "clamp", "clamp": (-5, np.inf), "algorithm": "implicit", "tf32": True}
    return made | {
        "Conv1d": mulacc.Conv1d(codes, mulacc.Quantized([1, 2, 3, 4], 2, dtype="int32")),
        "Conv2d": mulacc.Conv2d(np.float32(whole(4, 2, 2, 3)), 1, 2, [(0, 1), 2], 2, 2, **clamp),
        "fast Conv2d": fast,
        "Conv3d": mulacc.Conv3d(mulacc.cast(whole(2, 4, 1, 2, 2) * 1.0, "bf16"), input_dtype="f32"),
        "ConvTranspose1d": mulacc.ConvTranspose1d(np.float64(whole(4, 3, 3)), whole(3), 2, 1, 1),
        "ConvTranspose2d": mulacc.ConvTranspose2d(np.float16(whole(4, 1, 2, 2)), context=scalar),
        "ConvTranspose3d": mulacc.ConvTranspose3d(np.float32(whole(4, 1, 1, 1, 2)), groups=2),
        "new filter": mulacc.signal.FIR([1j, 2], 0),
        "running filter": running,
    }


def stored_facts(x):
    if isinstance(x, mulacc.PackedStack):
        return list(map(stored_facts, x))
    if isinstance(x, mulacc.Packed):
        values = x.rows(out_dtype="f64")
        digest = hashlib.sha1(np.where(np.isnan(values), np.inf, values + 0)).hexdigest()
        return [x.shape, x.dtype.name, x.format, digest]
    if isinstance(x, mulacc.signal.FIR):
        y = copy.copy(x)(np.float32(whole(3, 2)))
        return [getattr(x, "name", None), y.dtype.name, y.tolist()]
    y = x(whole(1, 4, *[4] * int(type(x).__name__[-2])).astype(x.dtype))
    return [type(x).__name__, x.dtype.name, y.dtype.name, y.astype(float).tolist()]


def varieties():
    """An object of each kind that can be pickled, by name."""
    x = np.random.default_rng(0).standard_normal((3, 37), np.float32)
    codes = np.arange(6).reshape(2, 3)
    used = mulacc.nn.Philox(2**64 - 1, 7)
    used.bits(9)
    return stored_varieties() | {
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
            if inspect.isroutine(value := getattr(module, name)) or inspect.isclass(value)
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
    if not isinstance(x, dict):
        return stored_facts(x)
    return [(key, value is getattr(MODULES[key[0]], key[1])) for key, value in x.items()]


def pickles(made, protocols=PROTOCOLS):
    """Each variety with its facts, in each protocol."""
    return {
        f"{name}, protocol {protocol}": pickle.dumps((x, facts(x)), protocol)
        for name, x in made.items()
        for protocol in protocols
    }


def stored(release):
    with zipfile.ZipFile(HERE / release / "pickles.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


RELEASES = sorted(path.parent.name for path in HERE.glob("*/libmulacc.abi"))
FORMS = [f"stored-{version + 1}" for version in range(mulacc._stored.VERSION)]


@pytest.mark.parametrize("release", RELEASES + FORMS)
def test_a_releases_pickles_open_whole(release):
    found = stored(release)
    assert len(found) >= (42 * 2 if release in FORMS else 18 * 6)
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
    for name, data in pickles(varieties()).items():
        x, expected = PublicOnly(io.BytesIO(data)).load()
        assert facts(x) == expected, name


def test_the_stored_form_names_nothing_but_its_class():
    for x in stored_varieties().values():
        named = []

        class Noting(pickle.Unpickler):
            def find_class(self, module, name, named=named):
                named.append(module)
                return super().find_class(module, name)

        Noting(io.BytesIO(pickle.dumps(x))).load()
        assert set(named) == {type(x).__module__}


if __name__ == "__main__":
    sys.path.append(str(HERE.parent / "support"))
    is_form = sys.argv[1] in FORMS
    written = pickles(stored_varieties(), (2, 5)) if is_form else pickles(varieties())
    (HERE / sys.argv[1]).mkdir(exist_ok=True)
    with zipfile.ZipFile(HERE / sys.argv[1] / "pickles.zip", "w") as archive:
        for name, data in written.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
