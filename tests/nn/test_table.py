"""The headers, the library, Python and the references each have exactly the rows of the table."""

import inspect
import re

import pytest

from elementwise import ACTIVATIONS, BINARY, REFERENCES, UNARY
from mulacc import nn
from mulacc._epilogue import terms
from mulacc._ffi import abi, library
from support import ROOT

ROWS = {*ACTIVATIONS, *UNARY, *BINARY}


@pytest.mark.parametrize(
    ("header", "c_type", "names"),
    [
        ("epilogue.h", "mulacc_activation", ACTIVATIONS),
        ("nn.h", "mulacc_unary_function", UNARY),
        ("nn.h", "mulacc_binary_function", BINARY),
    ],
)
def test_each_public_constant_has_a_row(header, c_type, names):
    text = (ROOT / "include/mulacc" / header).read_text()
    (members,) = re.findall(rf"typedef int32_t {c_type};\s*enum {{(.*?)}};", text, re.DOTALL)
    assert {name.lower() for name in re.findall(r"MULACC_(\w+) =", members)} == set(names)


@pytest.mark.parametrize(
    ("function", "names"),
    [
        ("activate", ACTIVATIONS),
        ("activate_gradient", ACTIVATIONS),
        ("unary", UNARY),
        ("binary", BINARY),
    ],
)
def test_library_refuses_every_other_number(function, names):
    entry = getattr(library, function)

    def is_known(code):
        # Every pointer is NULL, so the call fails, but it looks at the number first.
        assert entry(None, code, *[None] * (len(entry.argtypes) - 2)) == abi.ERROR_ARGUMENT
        return f"is {code}, which is no known" not in library.error_message().decode()

    known = set(filter(is_known, range(-8, 2048)))
    assert known == {getattr(abi, name.upper()) for name in names}


def test_python_has_each_activation_by_name():
    expected = {name: getattr(abi, name.upper()) for name in ACTIVATIONS}
    assert expected | {None: abi.IDENTITY} == terms.ACTIVATIONS


def test_python_has_a_function_of_the_right_arity_for_each_row():
    expected = {name: ["a", "b"] if name in BINARY else ["x"] for name in ROWS}
    expected["copy"] = expected.pop("identity")
    expected["clamp"] = ["x", "low", "high"]
    functions = {name: getattr(nn, name) for name in nn.__all__}
    found = {
        name: list(inspect.signature(function).parameters)[:-1]
        for name, function in functions.items()
        if inspect.unwrap(function).__module__ == "mulacc.nn._elementwise"
        and name not in ("activate", "activate_gradient")
    }
    assert found == expected


def test_each_row_has_a_reference():
    assert REFERENCES.keys() == ROWS
