"""Refuses, while a function is being bound, each step on a result that a run would not repeat.

Results could be given a class that notices its uses, but a user's own `out`, its older views and
`np.asarray` would all get past that. So this traces the function as a debugger does, and looks at
the memory of each instruction's operands.
"""

import sys
import warnings
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType, GeneratorType
from typing import Any, NoReturn, TypeVar

import numpy as np

from .._recording.footprints import (
    Footprint,
    arrays_in,
    contents,
    footprint,
    footprints_in,
    owner_of,
)
from .._recording.recorder import Recording, current, unbindable
from .callees import ARRAY_LIBRARIES, Call, Kind, classify, is_python
from .frames import (
    Instruction,
    instructions,
    is_readable,
    start_tracing,
    top_of_stack,
    trace_instructions,
)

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
    # From the second run on, what a step read before an operator wrote it is a result as well.
    for step, read, owner in watch.reads:
        if owner() is not None and steps.results.touch(read):
            raise unbindable(step)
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
        # The code that supplies a lazy `map` with items, and the function that then reads them.
        self.mapped: dict[CodeType, str] = {}
        self.reads: list[tuple[str, Footprint, Callable[[], object]]] = []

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
        if caller is not None and _package(frame) == "mulacc":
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
            is_about_values = isinstance(value[1], RuntimeWarning | FloatingPointError)
            if is_about_values and not self.follows_calls:  # A copy has met what a result held.
                self.refuse(step)
        elif event == "return" and self.caller is not None:
            self.caller.on_callback(frame.f_code, value)
        return self

    def on_callback(self, code: CodeType, returned: object) -> None:
        """Refuse a result that is returned to compiled code, as in `sum(nn.exp(x) for x in xs)`."""
        reader = self.watch.mapped.get(code)
        if self.call is not None and self.call.kind not in _TAKE_RESULTS:
            reader = self.call.name
        elif self.call is None and code.co_name == "__array__":
            reader = "arithmetic through __array__"
        if reader is not None and self.results.are_in(returned):
            self.refuse(reader)

    def refuse(self, step: str) -> NoReturn:
        self.watch.refusal = unbindable(self.users_name(step))
        raise self.watch.refusal

    def users_name(self, step: str) -> str:
        """Return the name of the user's step, of which one inside a library is only a part."""
        if self.in_library and self.caller is not None and self.caller.call is not None:
            return self.caller.users_name(self.caller.call.name)
        return step

    def reads(self, step: str, operands: object) -> None:
        """Refuse a step that is sure to read these, if they are results or once they are."""
        for array, read in arrays_in(operands):
            if self.results.touch(read):
                self.refuse(step)
            self.watch.reads.append((self.users_name(step), read, owner_of(array)))

    def may_read(self, step: str, operands: object, key: object = ...) -> None:
        """Accept an instruction on other arrays, and remember those that it turns out to read."""
        given = [(_part(x, whole, key), owner_of(x)) for x, whole in arrays_in(operands)]

        def check(value: object) -> bool:
            # A view or a write gives the same memory, or nothing.
            made = list(footprints_in(value))
            for read, owner in given if value is not None else ():
                if not any(0 in x.shape or x.is_near(read) for x in made):
                    self.watch.reads.append((self.users_name(step), read, owner))
            return True

        self.check = (step, check) if given else None

    def on_operator(self, frame: FrameType, now: Instruction) -> None:
        if now.argument == "[]":
            return self.on_load(frame, now)
        operands = top_of_stack(frame, 2)
        arrays = [x for x in operands if footprint(x) is not None]
        if not arrays:
            return None
        step, before = f"the operator `{_symbol(now)}`", len(self.results)
        if any(footprint(x) is None and is_python(type(x)) for x in operands):
            if self.results.are_in(operands):  # A class may call operators.
                self.check = step, lambda _: len(self.results) > before
        elif self.results.are_in(operands):
            self.refuse(step)
        else:
            self.may_read(step, operands)

    def on_unary(self, frame: FrameType, now: Instruction) -> None:
        is_other = now.name == "CALL_INTRINSIC_1" and "POSITIVE" not in now.argument
        if not is_other and footprint(operand := top_of_stack(frame, 1)[0]) is not None:
            self.reads(_UNARY[now.name], operand)

    def on_format(self, frame: FrameType, now: Instruction) -> None:
        self.reads("formatting", top_of_stack(frame, now.operands))

    def on_iterate(self, frame: FrameType, now: Instruction) -> None:
        self.iterates("iterating over elements", top_of_stack(frame, 1))

    def iterates(self, step: str, values: list[Any]) -> None:
        """Take those values as read whose items are numbers, and not views."""
        for value in values:
            is_vector = isinstance(value, np.ndarray) and value.ndim == 1
            if is_vector or isinstance(value, np.flatiter | memoryview):
                self.reads(step, value)

    def on_load(self, frame: FrameType, now: Instruction) -> None:
        container, key = _indexed(top_of_stack(frame, now.operands))
        whole = footprint(container)
        index = getattr(type(container), "__getitem__", None)
        is_own = whole is None and (isinstance(container, dict) or isinstance(index, FunctionType))
        if not is_own:
            self.reads("indexing", key)
        if whole is not None and self.results.touch(_part(container, whole, key)):
            self.expect_views("indexing that copies", [whole])
        elif whole is not None:
            self.may_read("indexing that copies", container, key)

    def on_store(self, frame: FrameType, now: Instruction) -> None:
        value, *target = top_of_stack(frame, _STORES[now.name])
        container, key = _indexed(target)
        if (whole := footprint(container)) is None:
            self.reads("indexing", key if isinstance(container, list) else None)
        elif now.name != "STORE_ATTR" or now.argument in ("real", "imag", "flat"):
            if self.results.touch(_part(container, whole, key)):
                self.refuse("an assignment to elements")
            self.reads("an assignment to elements", [key, value])

    def on_call(self, frame: FrameType, now: Instruction) -> None:
        callee, *arguments = top_of_stack(frame, now.operands)
        if now.name == "CALL_FUNCTION_EX":
            starred, *keywords = arguments
            self.iterates("iterating over elements", [starred])
            arguments = [*starred] if isinstance(starred, list | tuple) else [starred]
            arguments += [value for given in keywords for value in given.values()]
        self.call = kind, name, arguments = classify(callee, arguments)
        if kind is Kind.ITERATES:
            functions = [classify(x, []) for x in arguments[:1] if _is_function(x)]
            self.iterates(name, arguments)
            if functions and functions[0].kind not in _TAKE_RESULTS:
                self.call = kind, name, arguments = Call(Kind.READS, functions[0].name, arguments)
                self.watch.mapped |= dict.fromkeys(_suppliers(arguments[1:]), name)
        if kind in (Kind.PYTHON, Kind.PASSES, Kind.ITERATES):
            return None
        if not self.results.are_in(arguments):
            is_blind = kind in (Kind.MULACC, Kind.IMITATES)
            return None if is_blind else self.may_read(name, arguments)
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


def _suppliers(iterables: list[Any]) -> list[CodeType]:
    items = [x for x in contents(iterables) if isinstance(x, FunctionType | GeneratorType)]
    return [x.__code__ if isinstance(x, FunctionType) else x.gi_code for x in items]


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
