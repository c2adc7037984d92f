"""Refuses, while a function is being bound, each step on a result that a run would not repeat.

Results could be given a class that notices its uses, but a user's own `out`, its older views and
`np.asarray` would all get past that. So this traces the function as a debugger does, and looks at
the memory of each instruction's operands.
"""

import sys
import warnings
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any, NoReturn, TypeVar

import numpy as np

from ._callees import ARRAY_LIBRARIES, Call, Kind, classify, is_python
from ._footprints import Footprint, footprint, footprints_in
from ._frames import (
    Instruction,
    instructions,
    is_readable,
    start_tracing,
    top_of_stack,
    trace_instructions,
)
from ._recording import Recording, current, unbindable

_Result = TypeVar("_Result")
_Check = Callable[[object], bool]  # whether the value that an instruction left is acceptable


def watched(steps: Recording, function: Callable[[], _Result]) -> _Result:
    """Call `function`, whose operators are being recorded in `steps`."""
    if not is_readable():
        _warn_unchecked("this interpreter's frames cannot be read")
        return function()
    watch = _Watch(steps, function)
    try:
        start_tracing(watch)
        result: _Result = sys.call_tracing(function, ())  # At a debugger's prompt, too.
        stayed = sys.gettrace() is watch
    finally:
        sys.settrace(watch.displaced)
    if watch.refusal is not None:  # The function has caught it.
        raise watch.refusal
    if not stayed:
        _warn_unchecked("the function stopped its tracing, as a breakpoint does")
    return result


def _warn_unchecked(reason: str) -> None:
    message = f"mulacc.bind could not check that only operators read results: {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


class _Watch:
    """The thread's trace function, which chooses the frames to follow."""

    def __init__(self, steps: Recording, first: Callable[[], object]) -> None:
        self.steps, self.first, self.displaced = steps, first.__code__, sys.gettrace()
        self.refusal: TypeError | None = None

    def __call__(self, frame: FrameType, event: str, _: object) -> "_FrameWatch | None":
        if self.steps.thread is None:  # An interrupt has kept `watched` from removing it.
            sys.settrace(self.displaced)
            return None
        caller = frame.f_back and frame.f_back.f_trace
        if not isinstance(caller, _FrameWatch):
            if frame.f_code is not self.first or current() is not self.steps:
                return None
            caller = None
        elif not caller.follows_calls or frame.f_code.co_name == "_find_and_load":  # an import
            return None
        follower = _FrameWatch(self, caller)
        if caller is not None and _package(frame) == __package__:
            frame.f_trace_lines = follower.follows_calls = False
        else:
            trace_instructions(frame, follower)
        return follower


class _FrameWatch:
    """One frame's trace function."""

    def __init__(self, watch: _Watch, caller: "_FrameWatch | None") -> None:
        self.watch, self.caller = watch, caller
        self.steps, self.results = watch.steps, watch.steps.results
        self.follows_calls, self.in_library = True, False
        # Of the instruction that is now running: what it calls, and the check of what it leaves.
        self.call: Call | None = None
        self.check: tuple[str, _Check] | None = None

    def __call__(self, frame: FrameType, event: str, value: Any) -> "_FrameWatch | None":  # noqa: ANN401
        if self.steps.thread is None:  # A generator has outlived the binding.
            return None
        if event == "opcode" and (now := instructions(frame.f_code).get(frame.f_lasti)):
            if self.check is not None and not self.check[1](top_of_stack(frame, 1)[0]):
                self.refuse(self.check[0])
            self.call, self.check, self.follows_calls = None, None, True
            if rule := _RULES.get(now.name):
                self.in_library = _package(frame) in (*ARRAY_LIBRARIES, "copy")
                rule(self, frame, now)
        elif event == "exception" and self.check is not None:
            (step, _), self.check = self.check, None
            if isinstance(value[1], RuntimeWarning | FloatingPointError):  # of what it read
                self.refuse(step)
        elif event == "return" and self.caller is not None:
            self.caller.on_callback(value)
        return self

    def on_callback(self, returned: object) -> None:
        """Refuse a result that is returned to compiled code, as in `sum(nn.exp(x) for x in xs)`."""
        if self.call and self.call.kind not in _TAKE_RESULTS and self.results.are_in(returned):
            self.refuse(self.call.name)

    def refuse(self, step: str) -> NoReturn:
        """Raise, and name the user's step, of which one inside a library is only a part."""
        if self.in_library and self.caller is not None and self.caller.call is not None:
            self.caller.refuse(self.caller.call.name)
        self.watch.refusal = unbindable(step)
        raise self.watch.refusal

    def is_result(self, value: object) -> bool:
        return self.results.touch(footprint(value))

    def on_operator(self, frame: FrameType, now: Instruction) -> None:
        if now.argument == "[]":
            return self.on_load(frame, now)
        operands = top_of_stack(frame, 2)
        arrays = [x for x in operands if footprint(x) is not None]
        if arrays and self.results.are_in(operands):
            step, before = f"the operator `{_symbol(now)}`", len(self.results)
            if not any(footprint(x) is None and is_python(type(x)) for x in operands):
                self.refuse(step)
            self.check = step, lambda _: len(self.results) > before  # A class may call operators.

    def on_unary(self, frame: FrameType, now: Instruction) -> None:
        is_other = now.name == "CALL_INTRINSIC_1" and "POSITIVE" not in now.argument
        if not is_other and self.is_result(top_of_stack(frame, 1)[0]):
            self.refuse(_UNARY[now.name])

    def on_format(self, frame: FrameType, now: Instruction) -> None:
        if self.results.are_in(top_of_stack(frame, now.operands)):
            self.refuse("formatting")

    def on_iterate(self, frame: FrameType, now: Instruction) -> None:
        if self.gives_elements(top_of_stack(frame, 1)[0]):
            self.refuse("iterating over elements")

    def gives_elements(self, value: object) -> bool:
        """Whether it is a result whose items are numbers, and not views."""
        is_flat = isinstance(value, np.flatiter | memoryview | bytearray)
        is_vector = isinstance(value, np.ndarray) and value.ndim == 1
        return (is_flat or is_vector) and self.is_result(value)

    def on_load(self, frame: FrameType, now: Instruction) -> None:
        container, key = _indexed(top_of_stack(frame, now.operands))
        whole = footprint(container)
        index = getattr(type(container), "__getitem__", None)
        is_own = whole is None and (isinstance(container, dict) or isinstance(index, FunctionType))
        if not is_own and self.results.are_in(key):
            self.refuse("indexing")
        if whole is not None and self.results.touch(_part(container, whole, key)):
            self.expect_views("indexing that copies", [whole])

    def on_store(self, frame: FrameType, now: Instruction) -> None:
        value, *target = top_of_stack(frame, _STORES[now.name])
        container, key = _indexed(target)
        if (whole := footprint(container)) is None:
            if isinstance(container, list) and self.results.are_in(key):
                self.refuse("indexing")
        elif (now.name != "STORE_ATTR" or now.argument in ("real", "imag", "flat")) and (
            self.results.touch(_part(container, whole, key)) or self.results.are_in([key, value])
        ):
            self.refuse("an assignment to elements")

    def on_call(self, frame: FrameType, now: Instruction) -> None:
        callee, *arguments = top_of_stack(frame, now.operands)
        if now.name == "CALL_FUNCTION_EX":
            starred, *keywords = arguments
            if self.gives_elements(starred):
                self.refuse("iterating over elements")
            arguments = [*starred] if isinstance(starred, list | tuple) else [starred]
            arguments += [value for given in keywords for value in given.values()]
        self.call = kind, name, arguments = classify(callee, arguments)
        if kind is Kind.ITERATES:
            functions = [classify(x, []) for x in arguments[:1] if _is_function(x)]
            if any(map(self.gives_elements, arguments)):
                self.refuse(name)
            if functions and functions[0].kind not in _TAKE_RESULTS:
                self.call = kind, name, arguments = Call(Kind.READS, functions[0].name, arguments)
        if kind in (Kind.PYTHON, Kind.PASSES, Kind.ITERATES) or not self.results.are_in(arguments):
            return
        if kind is Kind.MULACC:
            return self.expect_operands(name, arguments)
        if kind is Kind.READS or (
            kind is not Kind.VIEWS_ANY and self.results.are_in(arguments[1:])
        ):
            self.refuse(name)
        self.follows_calls = False
        if kind is not Kind.IMITATES:
            self.expect_views(f"{name}, which copies here,", list(footprints_in(arguments)))

    def expect_views(self, step: str, sources: list[Footprint]) -> None:
        """Accept the instruction if all that it gives is views of the sources."""

        def check(value: object) -> bool:
            made = list(footprints_in(value))
            return bool(made) and all(0 in x.shape or any(map(x.is_near, sources)) for x in made)

        self.check, self.follows_calls = (step, check), False

    def expect_operands(self, name: str, arguments: list[Any]) -> None:
        """Accept a call of mulacc if it keeps the results, and has not taken them as numbers."""
        given = [x for x in footprints_in(arguments) if self.results.touch(x)]
        start, before = len(self.steps), len(self.results)

        def check(value: object) -> bool:
            kept = list(footprints_in([value, self.steps[start:]]))
            is_operator = len(self.results) > before  # which takes no number from a GPU
            return all(any(map(x.is_near, kept)) for x in given if x.on_host or not is_operator)

        self.check = f"{name}, which copies a value here,", check


def _indexed(operands: list[Any]) -> tuple[Any, object]:
    container, *key = operands
    return container, key[0] if len(key) == 1 else slice(*key) if key else ...


def _part(container: object, whole: Footprint, key: object) -> Footprint:
    return whole if isinstance(container, np.flatiter) else whole.part(key)


def _is_function(value: object) -> bool:
    return callable(value) and not hasattr(type(value), "__iter__")


def _symbol(now: Instruction) -> str:
    kind, _, operation = now.name.partition("_")
    if operation == "OP":
        return "in" if kind == "CONTAINS" else now.argument.removeprefix("bool(").removesuffix(")")
    return _OLD_SYMBOLS[operation] + "=" * (kind == "INPLACE")


_TAKE_RESULTS = (Kind.PYTHON, Kind.MULACC, Kind.PASSES, Kind.ITERATES)

# The instructions of Python 3.10 to 3.15 that can look inside an array.
_OLD_SYMBOLS = {"ADD": "+", "SUBTRACT": "-", "MULTIPLY": "*", "TRUE_DIVIDE": "/", "POWER": "**"}
_OLD_SYMBOLS |= {"FLOOR_DIVIDE": "//", "MODULO": "%", "MATRIX_MULTIPLY": "@", "LSHIFT": "<<"}
_OLD_SYMBOLS |= {"RSHIFT": ">>", "AND": "&", "OR": "|", "XOR": "^"}
_OPERATORS = ["BINARY_OP", "COMPARE_OP", "CONTAINS_OP"]
_OPERATORS += [f"{kind}_{name}" for kind in ("BINARY", "INPLACE") for name in _OLD_SYMBOLS]
_TESTS = ["TO_BOOL", "UNARY_NOT", "JUMP_IF_TRUE_OR_POP", "JUMP_IF_FALSE_OR_POP"]
_TESTS += [f"POP_JUMP{x}_IF_{y}" for x in ("", "_FORWARD", "_BACKWARD") for y in ("TRUE", "FALSE")]
_UNARY = dict.fromkeys(_TESTS, "a test of truth")
_UNARY |= {"UNARY_NEGATIVE": "the operator `-`", "UNARY_INVERT": "the operator `~`"}
_UNARY |= dict.fromkeys(("UNARY_POSITIVE", "CALL_INTRINSIC_1"), "the operator `+`")
_STORES = {"STORE_ATTR": 2, "STORE_SUBSCR": 3, "STORE_SLICE": 4}
_RULES: dict[str, Callable[[_FrameWatch, FrameType, Instruction], None]] = {
    name: rule
    for rule, names in {
        _FrameWatch.on_operator: _OPERATORS,
        _FrameWatch.on_unary: _UNARY,
        _FrameWatch.on_format: [
            "FORMAT_VALUE",
            "FORMAT_SIMPLE",
            "FORMAT_WITH_SPEC",
            "CONVERT_VALUE",
        ],
        _FrameWatch.on_iterate: (
            *("GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX"),
            *("LIST_EXTEND", "SET_UPDATE"),
        ),
        _FrameWatch.on_load: ("BINARY_SUBSCR", "BINARY_SLICE"),
        _FrameWatch.on_store: _STORES,
        _FrameWatch.on_call: (
            *("CALL", "CALL_KW", "CALL_METHOD"),
            *("CALL_FUNCTION", "CALL_FUNCTION_KW", "CALL_FUNCTION_EX"),
        ),
    }.items()
    for name in names
}
