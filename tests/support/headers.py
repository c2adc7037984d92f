"""Reads the public C headers into a table of all that a binding must agree with.

pycparser finds the names and the types, and the C compiler gives every number.
"""

import ctypes
import os
import re
import shlex
import tempfile
from pathlib import Path
from typing import NamedTuple

from pycparser import CParser, c_ast

from support import ROOT, run

COMPILER = shlex.split(os.environ.get("CC", "cc"))
INCLUDE = ROOT / "include" / "mulacc"
# The names that the headers take from <stdint.h> and <stddef.h>, and those that C has by itself.
STANDARD = {
    f"{sign}int{bits}_t": getattr(ctypes, f"c_{sign}int{bits}")
    for sign in ("", "u")
    for bits in (8, 16, 32, 64)
} | {"size_t": ctypes.c_size_t}
BUILT_IN = {x: getattr(ctypes, f"c_{x}") for x in ("char", "int", "float", "double")}
BUILT_IN["void"] = None


class Member(NamedTuple):
    offset: int
    size: int
    type: type


def c_values(expressions, declarations):
    """The values that the C compiler gives to integer expressions, by expression."""
    prints = "".join(f'printf("%lld ", (long long)({x}));\n' for x in expressions)
    includes = "".join(f"#include <{x}.h>\n" for x in ("stddef", "stdint", "stdio"))
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "values.c"), Path(folder, "values")
        source.write_text(f"{includes}{declarations}\nint main(void) {{\n{prints}}}\n")
        run(*COMPILER, "-std=c11", source, "-o", program)
        return dict(zip(expressions, map(int, run(program).split()), strict=True))


def preprocessed():
    """The text of the public headers alone, with their macros' definitions and no comments."""
    includes = [f"-include{header}" for header in sorted(INCLUDE.glob("*.h"))]
    text = run(*COMPILER, "-E", "-dD", "-D__attribute__(x)=", *includes, "-xc", os.devnull)
    _, *parts = re.split(r'^# \d+ "(.*)".*\n', text, flags=re.MULTILINE)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return "".join(part for file, part in pairs if Path(file).parent == INCLUDE)


class Declarations(c_ast.NodeVisitor):
    """The constants, structs and exported functions of `preprocessed` text."""

    def __init__(self, text):
        self.typedefs, self.structs, self.functions = {}, {}, {}
        # The other macros are initialisers of structs, or stand for nothing.
        self.constants = re.findall(r"^#define (\w+) +(?!{|__attribute__)\S", text, re.MULTILINE)
        code = re.sub(r"^#.*", "", text, flags=re.MULTILINE)
        self.visit(CParser().parse(f"typedef int {', '.join(STANDARD)};{code}"))

    def visit_Enumerator(self, node):
        self.constants.append(node.name)

    def visit_Typedef(self, node):
        self.typedefs[node.name] = node.type
        self.generic_visit(node)

    def visit_Struct(self, node):
        if node.decls is not None:
            assert node.name, "a public struct needs a tag"
            self.structs[node.name] = {member.name: member.type for member in node.decls}

    def visit_FuncDef(self, node):
        """Skips a static inline function, which the library does not export."""

    def visit_ParamList(self, node):
        """Skips the parameters of a function's type, which are no variables."""

    def visit_Decl(self, node):
        if isinstance(node.type, c_ast.FuncDecl):
            self.functions[node.name] = node.type
        else:
            assert node.name is None, f"{node.name} is a variable, which this cannot describe"
            self.generic_visit(node)

    def ctype(self, node, size=None):
        """The ctypes type for a C type. Any pointer but a string is c_void_p."""
        if isinstance(node, c_ast.PtrDecl):
            is_string = getattr(getattr(node.type, "type", None), "names", None) == ["char"]
            return ctypes.c_char_p if is_string else ctypes.c_void_p
        if isinstance(node, c_ast.ArrayDecl):
            element = self.ctype(node.type)
            return ctypes.c_void_p if size is None else element * (size // ctypes.sizeof(element))
        name = " ".join(node.type.names)
        known = STANDARD | BUILT_IN
        return known[name] if name in known else self.ctype(self.typedefs[name], size)

    def signature(self, function):
        arguments = [self.ctype(parameter.type) for parameter in function.args.params]
        return self.ctype(function.type), *filter(None, arguments)  # `void` is no argument.


def abi_of(text):
    """The table for `preprocessed` text.

    A constant gives its value, "struct" its size, "struct.member" a `Member`, and "function()" the
    types of its result and its arguments.
    """
    found = Declarations(text)
    members = {
        f"{struct}.{name}": (
            f"offsetof(struct {struct}, {name})",
            f"sizeof(((struct {struct} *)0)->{name})",
            node,
        )
        for struct, nodes in found.structs.items()
        for name, node in nodes.items()
    }
    numbers = {x: x for x in found.constants} | {x: f"sizeof(struct {x})" for x in found.structs}
    value = c_values([*numbers.values(), *(x for row in members.values() for x in row[:2])], text)
    table = {name: value[expression] for name, expression in numbers.items()}
    for name, (offset, size, node) in members.items():
        table[name] = Member(value[offset], value[size], found.ctype(node, value[size]))
    return table | {f"{name}()": found.signature(x) for name, x in found.functions.items()}
