"""The Python package's copy of the C ABI equals the headers, name for name in both directions."""

import ctypes
import re

import numpy as np
import pytest

from headers import Member, abi_of, preprocessed
from mulacc._arrays import layout
from mulacc._ffi import abi, library


def address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def python_abi():
    """The table that `abi_of` makes, from mulacc._ffi."""
    table = {f"MULACC_{name}": value for name, value in vars(abi).items() if name.isupper()}
    for struct in (x for x in vars(abi).values() if type(x) is type(ctypes.Structure)):
        name = "mulacc" + re.sub("([A-Z])", r"_\1", struct.__name__).lower()
        table[name] = ctypes.sizeof(struct)
        for member, kind in struct._fields_:
            field = getattr(struct, member)
            table[f"{name}.{member}"] = Member(field.offset, field.size, kind)
    functions = {f"mulacc_{name}": x for name, x in vars(library).items()}
    functions |= {query.__name__: query for query in library.QUERIES.values()}
    shared_object = ctypes.CDLL(library.PATH)
    for name, function in functions.items():
        if isinstance(function, ctypes._CFuncPtr):
            assert address(function) == address(shared_object[name]), f"{name} is another function"
            table[f"{name}()"] = function.restype, *function.argtypes
    return table


def differences(text):
    """What C and Python each say of every name on which they differ."""
    c, python = abi_of(text), python_abi()
    # The package reports the version of the library that it has loaded, and keeps none of its own.
    names = {name for name in c | python if not name.startswith("MULACC_VERSION")}
    pairs = {name: (c.get(name, "nothing"), python.get(name, "nothing")) for name in sorted(names)}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def test_python_has_exactly_what_the_headers_have():
    found = differences(preprocessed())
    lines = [f"{name}: C has {c}, but Python has {python}" for name, (c, python) in found.items()]
    shown = re.sub(r"<class '[\w.]*\.(\w+)'>", r"\1", "\n".join(lines))
    assert not found, f"python/mulacc/_ffi differs from include/mulacc:\n{shown}"


def test_operators_name_the_structs_that_they_point_at():
    text = " ".join(preprocessed().split())
    operators = [x for x in vars(library).values() if hasattr(x, "parameters")]
    assert library.gemm in operators
    for function in operators:
        declared = re.search(rf"\b{function.__name__} ?\((.*?)\);", text)[1].split(",")
        for parameter, kind in zip(declared, function.parameters, strict=True):
            struct = re.search(r"mulacc_(tensor|epilogue|options|philox|\w+_params) \*", parameter)
            expected = struct and struct[1].title().replace("_", "")
            assert expected == (kind.__name__ if issubclass(kind, ctypes.Structure) else None)


# An edit of the headers, and the names that must then differ.
FAULTS = [
    (r"\Z", "enum { MULACC_NEW = 5 };\n", "MULACC_NEW"),
    (r"\Z", "#define MULACC_NEW_MACRO (1 << 3)\n", "MULACC_NEW_MACRO"),
    (r"\Z", "struct mulacc_new { float x; };\n", "mulacc_new mulacc_new.x"),
    (r"\Z", "void mulacc_new(void);\n", "mulacc_new()"),
    ("MULACC_RELU = 1", "MULACC_RELU = 99", "MULACC_RELU"),
    ("MULACC_STFT_ODD = 2,", "", "MULACC_STFT_ODD"),
    (r"void mulacc_fir_destroy\(.*;", "", "mulacc_fir_destroy()"),
    ("int32_t correlate", "uint32_t correlate", "mulacc_signal_params.correlate"),
    ("double dx_scale", "int64_t dx_scale", "mulacc_cross_entropy_params.dx_scale"),
    ("major, minor", "minor, major", "mulacc_device_info.major mulacc_device_info.minor"),
    (r"name\[256\]", "name[255]", "mulacc_device_info.name"),
    ("int64_t hop", "int64_t step", "mulacc_stft_params.hop mulacc_stft_params.step"),
    ("} mulacc_fir_params;", "int32_t more; \\g<0>", "mulacc_fir_params mulacc_fir_params.more"),
    (
        r"mulacc_set_num_threads\(int32_t",
        "mulacc_set_num_threads(int64_t",
        "mulacc_set_num_threads()",
    ),
    ("uint64_t mulacc_fir_bytes", "uint32_t mulacc_fir_bytes", "mulacc_fir_bytes()"),
    (r"mulacc_stft_query\(", "\\g<0>void *more, ", "mulacc_stft_query()"),
    (r"mulacc_fence_query\(", "\\g<0>double more, ", "mulacc_fence_query()"),
]


def test_each_planted_fault_is_found():
    text = preprocessed()
    for pattern, replacement, _ in FAULTS:
        text, count = re.subn(pattern, replacement, text)
        assert count == 1, pattern
    assert differences(text).keys() == {name for *_, names in FAULTS for name in names.split()}


@pytest.mark.parametrize("struct", [abi.Epilogue, abi.Options])
def test_packer_gives_the_bytes_of_the_struct(struct):
    members = range(1, len(struct._fields_) + 1)
    assert abi.packer(struct)(*members) == bytes(struct(*members))


@pytest.mark.parametrize("rank", range(abi.MAX_RANK + 1))
def test_packer_fills_the_start_of_arrays(rank):
    sizes, strides = tuple(range(10, 10 + rank)), tuple(range(-rank, 0))
    packed = abi.packer(abi.Tensor, rank)(1, 2, 3, 4, *sizes, *strides)
    assert packed == bytes(abi.Tensor(1, 2, 3, 4, sizes, strides))


def test_address_is_numpys():
    x = np.zeros((4, 6))
    warns_on_write = np.broadcast_arrays(x[0], x[:1])[0]
    for view in (x, x.T, x[::-1, 1::2], x[2:2], np.broadcast_to(x[1], (3, 6)), warns_on_write):
        assert layout.address(view) == view.ctypes.data
