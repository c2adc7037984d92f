"""Loads libmulacc_python, and gives it what it needs of CPython and NumPy."""

import ctypes
import enum
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._base.dtypes import ANY_CODES, INT4, UINT4, UINT8, Format
from .._devices.streams import place
from .._ffi import library
from .._recording.recorder import recording

# It reads objects and shares its table as only an interpreter with a GIL allows.
IS_USABLE = object.__basicsize__ == 2 * ctypes.sizeof(ctypes.c_void_p)

# The limits of integrations/python.
MOST_ARGUMENTS, MOST_REALS, MOST_BUFFERS, MOST_IMAGE_WORDS, MOST_OWNERS = 12, 2, 8, 512, 8


class Kind(enum.IntEnum):
    """How an argument other than an ndarray enters a key, as in key.h."""

    BY_IDENTITY = 1
    INTEGER = 2
    REAL = 3
    TEXT = 4
    A_TUPLE = 5
    A_LIST = 6
    DTYPE = 7
    RECORD = 8  # by its attributes
    LIKENESS = 9  # by the items of its `_likeness`
    TENSOR = 10


kinds: dict[type, Kind] = {}
# A program, what it keeps alive, and weak references to the rest of what it needs.
Entry = tuple[Any, ...]
# Whoever replaces or removes one must then call `empty_cache`.
programs: dict[bytes, Entry] = {}

helper = ctypes.PyDLL(library.companion("libmulacc_python.so"))
empty_cache = ctypes.PYFUNCTYPE(None)(("mla_python_empty_cache", helper))
_add_kind = ctypes.PYFUNCTYPE(ctypes.c_bool, ctypes.py_object, ctypes.c_int)(
    ("mla_python_add_kind", helper)
)


def python(name: str, result: type, *arguments: type) -> Callable[..., Any]:
    """Return a function of CPython's, leaving alone the one that other users of ctypes share."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def address_of(name: str, holder: ctypes.CDLL = ctypes.pythonapi) -> int:
    """Return the address of a C function."""
    return ctypes.cast(holder[name], ctypes.c_void_p).value or 0


def words_in(capsule: object, name: bytes | None) -> Any:  # noqa: ANN401
    """Return a pointer to the words of the table that a capsule holds."""
    words = ctypes.POINTER(ctypes.c_size_t)
    return python("PyCapsule_GetPointer", words, ctypes.py_object, ctypes.c_char_p)(capsule, name)


def keep_for_ever(value: object) -> None:
    """Keep an object valid for C, even in threads that outlive the package."""
    python("Py_IncRef", ctypes.c_int, ctypes.py_object)(value)


def fill(struct: str, words: list[int], objects: tuple[object, ...]) -> None:
    """Fill in one of the helper's structs, whose last members point at the objects."""
    keep_for_ever(objects)
    members: list[Any] = [*words, *map(id, objects)]
    (ctypes.c_size_t * len(members)).in_dll(helper, struct)[:] = members


def add_kind(kind: Kind, types: Iterable[type]) -> None:
    """Let keys hold values of exactly these types."""
    for each in types:
        if each not in kinds and _add_kind(each, kind):
            kinds[each] = kind


def _needs(name: str) -> list[str]:
    return (ctypes.c_char_p.in_dll(helper, name).value or b"").decode().split()


def _start() -> None:
    # NumPy has moved this module between its versions.
    table = words_in(np.empty.__self__._ARRAY_API, None)  # type: ignore[attr-defined]
    functions = [address_of(name) for name in _needs("mla_python_needs")]
    functions += [table[int(index)] for index in _needs("mla_python_numpy_needs")]
    constants = None, False, ..., UINT8, object.__new__, sys.intern("_likeness")
    fill("mla_python_host", functions, (*constants, programs, library.check, recording, place))
    keep_for_ever(kinds)
    add_kind(Kind.BY_IDENTITY, (type(None), bool, type))
    add_kind(Kind.INTEGER, (int, np.int32, np.int64))
    add_kind(Kind.REAL, (float, np.float32, np.float64))
    add_kind(Kind.TEXT, (str,))
    add_kind(Kind.A_TUPLE, (tuple, Format))
    add_kind(Kind.A_LIST, (list,))
    add_kind(Kind.DTYPE, map(type, (*ANY_CODES, INT4, UINT4)))


_start()
