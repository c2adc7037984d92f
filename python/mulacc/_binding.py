"""Makes a call of the library at once, or records it for `bind` or `query`."""

from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from . import _library
from ._arrays import Array, DType
from ._autograd import tell_autograd
from ._device import place
from ._recording import Recording, any_recording, current, note_result
from ._recording import Step as Step
from ._watch import watched

_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")


class Bound(Generic[_Result]):
    """Operator calls whose arguments are ready. `bind` makes one.

    Attributes:
        result: What the function returned. Each call fills the same arrays.
    """

    def __init__(self, steps: list[Step], result: _Result, recorded: Recording) -> None:
        """Use `bind` instead. The `steps` are those that were `recorded`, or have their effect."""
        self._steps, self._recorded = steps, recorded
        self._run = list(steps)
        if recorded.tracked or recorded.written:
            written = list({id(tensor): tensor for tensor in recorded.written}.values())
            self._run.insert(0, (tell_autograd, (recorded.tracked, written), None))
        self.result = result

    def __call__(self) -> _Result:
        """Run the operators on what their arrays now hold, and return `result`.

        One that refuses its arguments raises, and those after it do not run.
        """
        if any_recording() is not None and (outer := current()) is not None:
            outer.include(self._steps, self._recorded)
            return self.result
        for function, arguments, _ in self._run:
            if status := function(*arguments):
                _library.check(status)
        return self.result

    def __reduce__(self) -> tuple[object, ...]:
        """Refuse to be pickled or copied."""
        raise TypeError("a mulacc.Bound holds the addresses of its arrays; bind again instead")


def bind(
    function: Callable[_Arguments, _Result], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Bound[_Result]:
    """Prepare the operator calls that `function(*args, **kwargs)` makes, to run them many times.

    `function` is an operator, or a function that calls operators and takes views. It is called
    once, now, but its operators only get their arguments ready. Each then costs Python about a
    microsecond a run. To change an input, write into its array.

    Only operators are repeated, so only they may read or change what an operator has written.
    Steps on other arrays happen once, now. The result keeps every array alive, and may not run on
    two threads at once.

    >>> import numpy as np, mulacc
    >>> x = np.zeros(2, np.float32)
    >>> softmax = mulacc.bind(mulacc.nn.softmax, x)
    >>> x[:] = 3
    >>> softmax()
    array([0.5, 0.5], dtype=float32)

    Raises:
        TypeError: A step that is neither an operator nor a view uses an operator's result. Or the
            function packs weights, or calls `nn.Philox`, a filter, a short-time transform or a
            convolution of integer signals.
    """
    steps = Recording()
    if (outer := current()) is not None:
        steps.results.include(outer.results)
    result = steps.record(lambda: watched(steps, lambda: function(*args, **kwargs)))
    return Bound(steps, result, steps)


def run(function: Callable[..., int | None], arguments: tuple[object, ...], held: object) -> None:
    """Call a function of the library. `held` has all that the arguments point at."""
    if any_recording() is not None and (steps := current()) is not None:
        steps.append((function, arguments, held))
    elif status := function(*arguments):
        _library.check(status)


def copy(to: Array, source: Array) -> None:
    """Copy with a cast, as a step between calls of the library."""
    if any_recording() is not None:
        note_result(to)
    run(np.copyto, (to, source, "unsafe"), None)


def converted(array: Array, dtype: DType) -> Array:
    """Return `array.astype(dtype)`, as such a step."""
    result = np.empty_like(array, dtype)
    copy(result, array)
    return result


def follow(made: Array, source: Array, given: object) -> Array:
    """Return `made`, a cast of the array `source` that a bound call is to repeat.

    `given` is what the user passed for `source`. Numbers and lists cannot change.
    """
    is_bound = current() is not None and place.get() is None
    if is_bound and made is not source and hasattr(given, "__dlpack__"):
        copy(made, source)
    return made


def stand_in(out: Array, dtype: DType, *, with_contents: bool) -> Array:
    """Return an array to compute into, and then copy to an `out` that the library cannot write."""
    check_distinct(out)
    return converted(out, dtype) if with_contents else np.empty_like(out, dtype)


def check_distinct(out: Array) -> None:
    """Refuse a broadcast `out`, as the library would if it saw more than the stand-in."""
    if out.size and any(n > 1 and not step for n, step in zip(out.shape, out.strides, strict=True)):
        raise ValueError(f"out has strides {out.strides}; a zero stride makes elements overlap")


def array_or_scalar(result: Array) -> Any:  # noqa: ANN401
    """Return a result without axes as a scalar, as NumPy does, unless it is still to be filled."""
    return result if result.ndim or current() is not None else result[()]


def refuse(what: str, *, has_query: bool = False) -> None:
    """Raise if a function is being bound, or is being queried and has no query."""
    if any_recording() is None or (steps := current()) is None:
        return
    if not steps.is_query:
        raise TypeError(f"{what} cannot be bound; call it outside mulacc.bind")
    if not has_query:
        raise TypeError(f"{what} has no query, as it uses no workspace")
