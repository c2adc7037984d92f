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

from .._base.arguments import is_instance
from .._recording.footprints import (
    Footprint,
    arrays_in,
    contents,
    footprint,
    footprints_in,
    owner_of,
)
from .._recording.recorder import Recording, current, unbindable
from .callees import ARRAY_LIBRARIES, Access, CallSite, classify, is_python
from .frames import (
    Instruction,
    instructions,
    is_readable,
    start_tracing,
    top_of_stack,
    trace_instructions,
)

_Result = TypeVar("_Result")
# A check says whether the value that an instruction has left on the stack is acceptable.
_Check = Callable[[object], bool]


def traced(steps: Recording, function: Callable[[], _Result]) -> _Result:
    """Call `function` under the tracer, while its operators are being recorded in `steps`."""
    if not is_readable():
        _warn_unchecked("this interpreter's frames cannot be read")
        return function()
    tracer = _ThreadTracer(steps, function)
    try:
        start_tracing(tracer)
        result: _Result = sys.call_tracing(function, ())  # This works at a debugger's prompt too.
        stayed = sys.gettrace() is tracer
    finally:
        sys.settrace(tracer.displaced)
    if tracer.refusal is not None:  # The function caught the refusal and went on.
        raise tracer.refusal
    # From the second run on, what a step read before an operator wrote it is a result as well.
    for step, read, owner in tracer.reads:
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


class _ThreadTracer:
    """The thread's trace function, which chooses the frames to follow."""

    def __init__(self, steps: Recording, first: Callable[[], object]) -> None:
        self.steps, self.first, self.displaced = steps, first.__code__, sys.gettrace()
        self.refusal: TypeError | None = None
        # This maps code that supplies a lazy `map` with items to the function that reads them.
        self.mapped: dict[CodeType, str] = {}
        # This maps code whose items are iterated over in their turn to the step that does that.
        self.nested: dict[CodeType, str] = {}
        # Each read of an array that is not yet a result is kept, in case it becomes one.
        self.reads: list[tuple[str, Footprint, Callable[[], object]]] = []

    def __call__(self, frame: FrameType, event: str, _: object) -> "_FrameTracer | None":
        if self.steps.thread is None:  # An interrupt has kept `traced` from removing it.
            sys.settrace(self.displaced)
            return None
        caller = frame.f_back and frame.f_back.f_trace
        if not isinstance(caller, _FrameTracer):
            if frame.f_code is not self.first or current() is not self.steps:
                return None
            caller = None
        elif not caller.follows_calls or frame.f_code.co_name == "_find_and_load":
            return None  # The second is an import, whose code is given no array.
        follower = _FrameTracer(self, caller)
        if caller is not None and _package(frame) == "mulacc":
            frame.f_trace_lines = follower.follows_calls = False
        else:
            trace_instructions(frame, follower)
        return follower


class _FrameTracer:
    """One frame's trace function, which applies a rule from `_RULES` before each instruction."""

    def __init__(self, tracer: _ThreadTracer, caller: "_FrameTracer | None") -> None:
        self.tracer, self.caller = tracer, caller
        self.steps, self.results = tracer.steps, tracer.steps.results
        self.follows_calls, self.in_library = True, False
        # These say what the running instruction calls, and how to check the value that it leaves.
        self.call: CallSite | None = None
        self.check: tuple[str, _Check] | None = None

    def __call__(self, frame: FrameType, event: str, value: Any) -> "_FrameTracer | None":  # noqa: ANN401
        if self.steps.thread is None:  # A generator has outlived the binding.
            return None
        if event == "opcode" and (instruction := instructions(frame.f_code).get(frame.f_lasti)):
            if self.check is not None and not self.check[1](top_of_stack(frame, 1)[0]):
                self.refuse(self.check[0])
            self.call, self.check, self.follows_calls = None, None, True
            if rule := _RULES.get(instruction.name):
                self.in_library = _package(frame) in (*ARRAY_LIBRARIES, "copy")
                rule(self, frame, instruction)
        elif event == "exception" and self.check is not None:
            (step, _), self.check = self.check, None
            is_about_values = isinstance(value[1], RuntimeWarning | FloatingPointError)
            if is_about_values and not self.follows_calls:  # A copy read an unwritten result.
                self.refuse(step)
        elif event == "return" and self.caller is not None:
            self.caller.on_callback(frame.f_code, value)
        return self

    def on_callback(self, code: CodeType, returned: object) -> None:
        """Refuse a result that is returned to compiled code, as in `sum(nn.exp(x) for x in xs)`."""
        reader = self.tracer.mapped.get(code)
        if self.call is not None and self.call.access not in _TAKE_RESULTS:
            reader = self.call.name
        elif self.call is None and code.co_name == "__array__":
            reader = "arithmetic through __array__"
        if reader is not None and self.results.are_in(returned):
            self.refuse(reader)
        if step := self.tracer.nested.get(code):
            self.iterates(step, [returned])

    def refuse(self, step: str) -> NoReturn:
        """Raise the error, and keep it for `traced` in case the user's function catches it."""
        self.tracer.refusal = unbindable(self.users_name(step))
        raise self.tracer.refusal

    def users_name(self, step: str) -> str:
        """Return the name of the user's step, of which one inside a library is only a part."""
        if self.in_library and self.caller is not None and self.caller.call is not None:
            return self.caller.users_name(self.caller.call.name)
        return step

    def reads(self, step: str, operands: object) -> None:
        """Refuse a step that reads `operands` if they are results, or if they become results."""
        for array, read in arrays_in(operands):
            if self.results.touch(read):
                self.refuse(step)
            self.tracer.reads.append((self.users_name(step), read, owner_of(array)))

    def may_read(self, step: str, operands: object, key: object = ...) -> None:
        """Accept an instruction on arrays that are not results, and note which of them it reads."""
        given = [(_part(x, whole, key), owner_of(x)) for x, whole in arrays_in(operands)]

        def check(value: object) -> bool:
            # A view or a write gives the same memory, or nothing.
            made = list(footprints_in(value))
            for read, owner in given if value is not None else ():
                if not any(0 in x.shape or x.shares_allocation(read) for x in made):
                    self.tracer.reads.append((self.users_name(step), read, owner))
            return True

        self.check = (step, check) if given else None

    def on_operator(self, frame: FrameType, instruction: Instruction) -> None:
        """Check a binary operator of Python's, which from 3.14 on may also be a subscript."""
        if instruction.argument == "[]":
            return self.on_load(frame, instruction)
        operands = top_of_stack(frame, 2)
        arrays = [x for x in operands if footprint(x) is not None]
        if not arrays:
            return None
        step, before = f"the operator `{_symbol(instruction)}`", len(self.results)
        if any(footprint(x) is None and is_python(type(x)) for x in operands):
            if self.results.are_in(operands):  # A class may call operators.
                self.check = step, lambda _: len(self.results) > before
        elif self.results.are_in(operands):
            self.refuse(step)
        else:
            self.may_read(step, operands)

    def on_unary(self, frame: FrameType, instruction: Instruction) -> None:
        is_other = instruction.name == "CALL_INTRINSIC_1" and "POSITIVE" not in instruction.argument
        if not is_other and footprint(operand := top_of_stack(frame, 1)[0]) is not None:
            self.reads(_UNARY[instruction.name], operand)

    def on_format(self, frame: FrameType, instruction: Instruction) -> None:
        self.reads("formatting", top_of_stack(frame, instruction.operands))

    def on_iterate(self, frame: FrameType, instruction: Instruction) -> None:
        self.iterates("iterating over elements", top_of_stack(frame, 1))

    def iterates(self, step: str, values: list[Any]) -> None:
        """Count iteration as a read where the items are numbers, and not views of rows."""
        for value in values:
            is_vector = isinstance(value, np.ndarray) and value.ndim == 1
            if is_vector or isinstance(value, np.flatiter | memoryview):
                self.reads(step, value)

    def iterates_items(self, step: str, values: list[Any]) -> None:
        """Check a step such as `zip(*rows)`, which also iterates over each item of `values`."""
        for value in values:
            if isinstance(value, list | tuple):
                self.iterates(step, list(value))
            elif not isinstance(value, FunctionType | GeneratorType):
                arrays = [x for x, _ in arrays_in(value) if isinstance(x, np.ndarray)]
                self.reads(step, [x for x in arrays if x.ndim <= 2])
        self.tracer.nested |= dict.fromkeys(_suppliers(values), step)

    def on_load(self, frame: FrameType, instruction: Instruction) -> None:
        """Check `container[key]`, which for a result must give a view."""
        container, key = _indexed(top_of_stack(frame, instruction.operands))
        whole = footprint(container)
        index = getattr(type(container), "__getitem__", None)
        is_own = whole is None and (isinstance(container, dict) or isinstance(index, FunctionType))
        if not is_own:
            self.reads("indexing", key)
        if whole is not None and self.results.touch(_part(container, whole, key)):
            self.expect_views("indexing that copies", [whole])
        elif whole is not None:
            self.may_read("indexing that copies", container, key)

    def on_store(self, frame: FrameType, instruction: Instruction) -> None:
        """Check an assignment to an item or an attribute."""
        value, *target = top_of_stack(frame, _STORES[instruction.name])
        container, key = _indexed(target)
        if (whole := footprint(container)) is None:
            self.reads("indexing", key if isinstance(container, list) else None)
        elif instruction.name != "STORE_ATTR" or instruction.argument in ("real", "imag", "flat"):
            if self.results.touch(_part(container, whole, key)):
                self.refuse("an assignment to elements")
            self.reads("an assignment to elements", [key, value])

    def on_call(self, frame: FrameType, instruction: Instruction) -> None:
        """Check a call, by what its function is known to do with arrays."""
        callee, *arguments = top_of_stack(frame, instruction.operands)
        unexpanded = []
        if instruction.name == "CALL_FUNCTION_EX":
            starred, *keywords = arguments
            self.iterates("iterating over elements", [starred])
            unexpanded = [] if isinstance(starred, list | tuple) else [starred]
            arguments = [*(unexpanded or starred)]
            arguments += [value for given in keywords for value in given.values()]
        self.call = access, name, arguments = classify(callee, arguments)
        if access is Access.ITERATES:
            functions = [classify(x, []) for x in arguments[:1] if _is_function(x)]
            self.iterates(name, arguments)
            maps_an_iterator = functions and functions[0].access is Access.ITERATES
            is_nested = maps_an_iterator or name.endswith("from_iterable()")
            self.iterates_items(name, arguments if is_nested else unexpanded)
            if functions and functions[0].access not in _TAKE_RESULTS:
                self.call = access, name, arguments = CallSite(
                    Access.READS, functions[0].name, arguments
                )
                self.tracer.mapped |= dict.fromkeys(_suppliers(arguments[1:]), name)
        if access in (Access.PYTHON, Access.PASSES, Access.ITERATES):
            return None
        if not self.results.are_in(arguments):
            is_blind = access in (Access.MULACC, Access.SHAPE_ONLY)
            return None if is_blind else self.may_read(name, arguments)
        if access is Access.MULACC:
            return self.expect_operands(name, arguments)
        if access is Access.READS or (
            access is not Access.VIEWS_OF_ANY and self.results.are_in(arguments[1:])
        ):
            self.refuse(name)
        self.follows_calls = False
        if access is not Access.SHAPE_ONLY:
            self.expect_views(f"{name}, which copies here,", list(footprints_in(arguments)))

    def expect_views(self, step: str, sources: list[Footprint]) -> None:
        """Accept the instruction if all that it gives is views of the sources."""

        def check(value: object) -> bool:
            made = list(footprints_in(value))
            return bool(made) and all(
                0 in x.shape or any(map(x.shares_allocation, sources)) for x in made
            )

        self.check, self.follows_calls = (step, check), False

    def expect_operands(self, name: str, arguments: list[Any]) -> None:
        """Accept a call of mulacc if it keeps the results, and has not taken them as numbers."""
        given = [x for x in footprints_in(arguments) if self.results.touch(x)]
        start, before = len(self.steps), len(self.results)

        def check(value: object) -> bool:
            kept = list(footprints_in([value, self.steps[start:]]))
            is_operator = len(self.results) > before  # An operator reads no number from a GPU.
            return all(
                any(map(x.shares_allocation, kept)) for x in given if x.on_host or not is_operator
            )

        self.check = f"{name}, which copies a value here,", check


def _indexed(operands: list[Any]) -> tuple[Any, object]:
    """Return the container and the key, from the operands of a subscript or a slice."""
    container, *key = operands
    return container, key[0] if len(key) == 1 else slice(*key) if key else ...


def _part(container: object, whole: Footprint, key: object) -> Footprint:
    return whole if isinstance(container, np.flatiter) else whole.part(key)


def _suppliers(iterables: list[Any]) -> list[CodeType]:
    items = [x._on_miss if _is_operator(x) else x for x in contents(iterables)]
    items = [x for x in items if isinstance(x, FunctionType | GeneratorType)]
    return [x.__code__ if isinstance(x, FunctionType) else x.gi_code for x in items]


def _is_operator(value: object) -> bool:
    return is_instance(value, "mulacc._repeat.callable", "Operator")


def _is_function(value: object) -> bool:
    return callable(value) and not hasattr(type(value), "__iter__")


def _symbol(instruction: Instruction) -> str:
    prefix, _, operation = instruction.name.partition("_")
    if operation == "OP":
        return (
            "in"
            if prefix == "CONTAINS"
            else instruction.argument.removeprefix("bool(").removesuffix(")")
        )
    return _OLD_SYMBOLS[operation] + "=" * (prefix == "INPLACE")


_TAKE_RESULTS = (Access.PYTHON, Access.MULACC, Access.PASSES, Access.ITERATES)

# These are the instructions of Python 3.10 to 3.15 that can look inside an array.
_OLD_SYMBOLS = {"ADD": "+", "SUBTRACT": "-", "MULTIPLY": "*", "TRUE_DIVIDE": "/", "POWER": "**"}
_OLD_SYMBOLS |= {"FLOOR_DIVIDE": "//", "MODULO": "%", "MATRIX_MULTIPLY": "@", "LSHIFT": "<<"}
_OLD_SYMBOLS |= {"RSHIFT": ">>", "AND": "&", "OR": "|", "XOR": "^"}
_OPERATORS = ["BINARY_OP", "COMPARE_OP", "CONTAINS_OP"]
_OPERATORS += [f"{prefix}_{name}" for prefix in ("BINARY", "INPLACE") for name in _OLD_SYMBOLS]
_TESTS = ["TO_BOOL", "UNARY_NOT", "JUMP_IF_TRUE_OR_POP", "JUMP_IF_FALSE_OR_POP"]
_TESTS += [f"POP_JUMP{x}_IF_{y}" for x in ("", "_FORWARD", "_BACKWARD") for y in ("TRUE", "FALSE")]
_UNARY = dict.fromkeys(_TESTS, "a test of truth")
_UNARY |= {"UNARY_NEGATIVE": "the operator `-`", "UNARY_INVERT": "the operator `~`"}
_UNARY |= dict.fromkeys(("UNARY_POSITIVE", "CALL_INTRINSIC_1"), "the operator `+`")
_STORES = {"STORE_ATTR": 2, "STORE_SUBSCR": 3, "STORE_SLICE": 4}
_RULES: dict[str, Callable[[_FrameTracer, FrameType, Instruction], None]] = {
    name: rule
    for rule, names in {
        _FrameTracer.on_operator: _OPERATORS,
        _FrameTracer.on_unary: _UNARY,
        _FrameTracer.on_format: [
            "FORMAT_VALUE",
            "FORMAT_SIMPLE",
            "FORMAT_WITH_SPEC",
            "CONVERT_VALUE",
        ],
        _FrameTracer.on_iterate: (
            *("GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX"),
            *("LIST_EXTEND", "SET_UPDATE"),
        ),
        _FrameTracer.on_load: ("BINARY_SUBSCR", "BINARY_SLICE"),
        _FrameTracer.on_store: _STORES,
        _FrameTracer.on_call: (
            *("CALL", "CALL_KW", "CALL_METHOD"),
            *("CALL_FUNCTION", "CALL_FUNCTION_KW", "CALL_FUNCTION_EX"),
        ),
    }.items()
    for name in names
}
