"""The package's copy of the C structs and constants, held against the compiler."""

import ctypes
import re

import numpy as np
import pytest

from mulacc._arrays import tensor
from mulacc._ffi import abi

STRUCTS = [x for x in vars(abi).values() if type(x) is type(ctypes.Structure)]

# What _Generic needs to tell a member's type. Pointers are held to their size alone.
C_TYPES = {
    ctypes.c_int32: "int32_t",
    ctypes.c_uint32: "uint32_t",
    ctypes.c_int64: "int64_t",
    ctypes.c_uint64: "uint64_t",
    ctypes.c_double: "double",
    ctypes.c_char_p: "const char *",
    ctypes.c_int32 * abi.MAX_RANK: "int32_t *",
    ctypes.c_char * 256: "char *",
    ctypes.c_int64 * 3: "int64_t *",
    ctypes.c_int64 * abi.MAX_RANK: "int64_t *",
}


@pytest.mark.parametrize("struct", STRUCTS)
def test_struct_matches_c(struct, c_values):
    name = "mulacc" + re.sub("([A-Z])", r"_\1", struct.__name__).lower()
    ours = {f"sizeof({name})": ctypes.sizeof(struct)}
    for member, member_type in struct._fields_:
        access = f"(({name} *)0)->{member}"
        ours[f"offsetof({name}, {member})"] = getattr(struct, member).offset
        ours[f"sizeof({access})"] = ctypes.sizeof(member_type)
        if member_type is not ctypes.c_void_p:
            ours[f"_Generic({access}, {C_TYPES[member_type]}: 1, default: 0)"] = 1
    assert c_values(ours) == ours


def test_constants_match_c(c_values):
    ours = {f"MULACC_{name}": value for name, value in vars(abi).items() if name.isupper()}
    assert "MULACC_RELU" in ours
    assert c_values(ours) == ours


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
        assert tensor.address(view) == view.ctypes.data
