"""Shows a trace function the operands of the instruction that CPython is about to run.

Python has no interface for a frame's value stack, so this reads it where each version keeps it.
`is_readable` checks that on known values before any address is followed.
"""

import ctypes
import dis
import functools
import inspect
import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

_WORD = ctypes.sizeof(ctypes.c_void_p)
_VERSION = sys.version_info[:2]

# These are offsets in PyFrameObject and _PyInterpreterFrame, from CPython's frameobject.h (3.10),
# pycore_frame.h (3.11 to 3.13) and pycore_interpframe_structs.h.
_OLD_STACK, _OLD_DEPTH = 8 * _WORD, 10 * _WORD
_INNER_FRAME = object.__basicsize__ + _WORD
_TOP, _LOCALS = 8 * _WORD, 8 * _WORD + 8
# From 3.14 on, a slot's low bits are a tag. The higher bit marks a slot that holds no object.
_TAG, _NO_OBJECT = 3, 2
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_ALWAYS_JUMP = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")


class Instruction(NamedTuple):
    """A bytecode instruction. `operands` counts the values that it pops, if it pushes one."""

    name: str
    argument: str
    operands: int


@functools.lru_cache(256)
def instructions(code: CodeType) -> dict[int, Instruction]:
    """Return a function's instructions by their offsets, which include any EXTENDED_ARG prefix."""
    found, start = {}, None
    for each in dis.get_instructions(code):
        start = each.offset if start is None else start
        if each.opname != "EXTENDED_ARG":
            count = 1 - dis.stack_effect(each.opcode, each.arg)
            if each.opname == "CALL":  # In 3.11 an earlier instruction counts the arguments.
                count = (each.arg or 0) + 2
            found[start], start = Instruction(each.opname, each.argrepr, count), None
    return found


@functools.lru_cache(256)
def _heights(code: CodeType) -> dict[int, int]:
    """Return the stack's height at each offset, which a running frame lacks in 3.12 and 3.13."""
    bytecode: Any = dis.Bytecode(code)
    listed = list(bytecode)
    position = {each.offset: i for i, each in enumerate(listed)}
    suspends = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    # A generator starts by dropping a value that, in 3.12, no instruction has pushed.
    paths = [(0, int(_VERSION == (3, 12) and bool(code.co_flags & suspends)))]
    paths += [(x.target, x.depth + x.lasti + 1) for x in bytecode.exception_entries]
    variables = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
    heights = {}
    while paths:
        offset, depth = paths.pop()
        for each in listed[position[offset] :]:
            if each.offset in heights:
                break
            heights[each.offset] = variables + depth
            if each.opcode in dis.hasjrel:
                jumped = depth + dis.stack_effect(each.opcode, each.arg, jump=True)
                paths.append((each.argval, jumped))
            if each.opname in _ENDS or each.opname in _ALWAYS_JUMP:
                break
            depth += dis.stack_effect(each.opcode, each.arg, jump=False)
    return heights


def _word(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _addresses(frame: FrameType, count: int) -> list[int]:
    """Return the addresses of the objects in the last `count` slots of the value stack."""
    if _VERSION == (3, 10):
        depth = ctypes.c_int.from_address(id(frame) + _OLD_DEPTH).value
        top = _word(id(frame) + _OLD_STACK) + _WORD * depth
    else:
        inner = _word(id(frame) + _INNER_FRAME)
        if _VERSION == (3, 11):
            top = inner + _LOCALS + _WORD * ctypes.c_int.from_address(inner + _TOP).value
        elif _VERSION < (3, 14):
            top = inner + _LOCALS + _WORD * _heights(frame.f_code)[frame.f_lasti]
        elif not 0 < (top := _word(inner + _TOP)) - inner < frame.__sizeof__() + _LOCALS:
            return []
    slots = (ctypes.c_size_t * count).from_address(top - _WORD * count)
    return [slot & ~_TAG for slot in slots if slot > _TAG and not slot & _NO_OBJECT]


def top_of_stack(frame: FrameType, count: int) -> list[Any]:
    """Return the objects in the last `count` slots, during a trace function's "opcode" event."""
    return [ctypes.cast(address, ctypes.py_object).value for address in _addresses(frame, count)]


def trace_instructions(frame: FrameType, tracer: Any) -> None:  # noqa: ANN401
    """Send the tracer an event for each instruction of a frame, and none for its lines."""
    frame.f_trace = tracer
    frame.f_trace_lines, frame.f_trace_opcodes = False, True


def start_tracing(tracer: Any) -> None:  # noqa: ANN401
    """Call `sys.settrace`. Python 3.12 traces instructions only if a frame has asked before."""
    sys._getframe().f_trace_opcodes = True
    sys.settrace(tracer)


@functools.cache
def is_readable() -> bool:
    """Whether this interpreter's frames are laid out as this module expects."""
    left, right = [1], [2]
    seen: list[int] = []

    def probe() -> object:
        return [left + right, len(right)]

    def tracer(frame: FrameType, event: str, _: object) -> Any:  # noqa: ANN401
        if frame.f_code is not probe.__code__:
            return None
        if event == "call":
            trace_instructions(frame, tracer)
        elif event == "opcode" and (now := instructions(frame.f_code).get(frame.f_lasti)):
            is_known = now.name in ("BINARY_ADD", "BINARY_OP", "CALL", "CALL_FUNCTION")
            seen.extend(_addresses(frame, now.operands) if is_known else ())
        return tracer

    if sys.implementation.name != "cpython":
        return False
    before = sys.gettrace()
    try:
        start_tracing(tracer)
        sys.call_tracing(probe, ())
    finally:
        sys.settrace(before)
    return seen == [id(left), id(right), id(len), id(right)]
