"""The type of the operators that C serves. A call of one enters the helper with no Python frame."""

import ctypes
import functools
import types
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_ssize_t, c_uint, c_void_p
from typing import Any

from . import host

# These numbers are part of CPython's stable ABI.
_CALL_SLOT, _MEMBERS_SLOT, _PROPERTIES_SLOT = 50, 72, 73
_SIZE_MEMBER, _READ_ONLY = 19, 1
_NO_INSTANCES, _HAS_VECTORCALL, _BINDS_AS_METHOD = 1 << 7, 1 << 11, 1 << 17


class _Instance(ctypes.Structure):
    """Its start is `struct callable` of repeat.c."""

    _fields_ = (
        ("header", ctypes.c_char * object.__basicsize__),
        *((name, c_size_t) for name in ("vectorcall", "function", "on_miss", "dict", "weaklist")),
    )


def _struct(*members: type) -> Any:  # noqa: ANN401
    fields = [(f"_{i}", member) for i, member in enumerate(members)]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


def _new_type() -> Any:  # noqa: ANN401
    """Return a type from CPython's PyMemberDef, PyGetSetDef, PyType_Slot and PyType_Spec."""
    member = _struct(c_char_p, c_int, c_ssize_t, c_int, c_char_p)
    members = (member * 4)(
        *(
            (
                f"__{name}offset__".encode(),
                _SIZE_MEMBER,
                getattr(_Instance, name).offset,
                _READ_ONLY,
            )
            for name in ("vectorcall", "dict", "weaklist")
        )
    )
    properties = (_struct(c_char_p, *[c_void_p] * 4) * 2)(
        (b"__dict__", host.address_of("PyObject_GenericGetDict"))
    )
    slots = (_struct(c_int, c_void_p) * 4)(
        (_CALL_SLOT, host.address_of("PyVectorcall_Call")),
        (_MEMBERS_SLOT, ctypes.addressof(members)),
        (_PROPERTIES_SLOT, ctypes.addressof(properties)),
    )
    flags = _NO_INSTANCES | _HAS_VECTORCALL | _BINDS_AS_METHOD
    spec = _struct(c_char_p, c_int, c_int, c_uint, c_void_p)(
        b"mulacc._repeat.callable.Operator",
        *(ctypes.sizeof(_Instance), 0, flags, ctypes.addressof(slots)),
    )
    host.keep_for_ever((members, properties, spec))
    made = host.python("PyType_FromSpec", ctypes.py_object, c_void_p)(ctypes.addressof(spec))
    made.__get__, made.__reduce__, made.__repr__ = _bound, _pickled_name, _shown
    return made


def _bound(self: Callable[..., Any], instance: object, _owner: type | None = None) -> object:
    return self if instance is None else types.MethodType(self, instance)


def _pickled_name(self: Callable[..., Any]) -> str:
    return self.__qualname__


def _shown(self: Callable[..., Any]) -> str:
    return f"<function {self.__qualname__} at {id(self):#x}>"


Operator = _new_type()
_allocate = host.python("PyType_GenericAlloc", ctypes.py_object, ctypes.py_object, c_ssize_t)
_VECTORCALL = host.address_of("mla_python_call", host.helper)


def new_operator(function: Callable[..., Any], on_miss: Callable[..., Any]) -> Any:  # noqa: ANN401
    """Return an `Operator` that has the name, the signature and the help of `function`."""
    made = _allocate(Operator, 0)
    host.keep_for_ever((made, function, on_miss))
    members = _Instance.from_address(id(made))
    members.vectorcall, members.function, members.on_miss = _VECTORCALL, id(function), id(on_miss)
    functools.update_wrapper(made, function)
    made.__annotations__ = function.__annotations__  # From 3.14 on, `update_wrapper` leaves these.
    # With these `inspect.getfullargspec` takes it for a function.
    for name in ("__code__", "__defaults__", "__kwdefaults__"):
        setattr(made, name, getattr(function, name))
    made._on_miss = on_miss  # The tracer of `bind` sees its frame first.
    return made
