"""FIR filters, for whole signals and for streams."""

from __future__ import annotations

import ctypes
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from .. import _stored
from .._arrays.call import Call, SignalOptions
from .._arrays.inputs import Array, DType, as_array
from .._arrays.results import new_output
from .._arrays.tensor import describe, describe_whole
from .._base.arguments import Unpack, axis_index, check_limits, code_of, integer
from .._base.dtypes import common_inexact_type
from .._devices.context import Context, context_handle, settings_of
from .._ffi import abi, library
from .._interop.autograd import copies_weights
from .._recording import recorder
from .._repeat.operators import repeating
from ._convolve import METHODS, Method, oaconvolve


def _vector(name: str, value: ArrayLike) -> Array:
    vector = np.atleast_1d(as_array(name, value))
    if vector.ndim != 1 or not vector.size:
        raise ValueError(f"{name} has shape {vector.shape}; it must be a vector that is not empty")
    return vector


def _new_filter(
    taps: Array, dtype: DType, method: int, context: Context | None
) -> library.Resource:
    keep: list[object] = []
    return library.Resource(
        library.fir_create,
        library.fir_destroy,
        context_handle(context),
        describe_whole("taps", taps, dtype, keep),
        bytes(abi.FirParams(ctypes.sizeof(abi.FirParams), method)),
        None,
    )


class FIR:
    """A filter for a stream in pieces of any length. It serves one thread at a time.

    A copy or a pickle goes on from the same point of the stream, independently.
    """

    @copies_weights
    def __init__(
        self,
        taps: ArrayLike,
        axis: int = -1,
        *,
        method: Method = "auto",
        context: Context | None = None,
    ) -> None:
        """Copy the taps. The stream runs along `axis`.

        Outputs are direct sums unless `method` is "fft". That is much faster for long filters,
        but a NaN or the rounding error of a large sample then spreads over a block of outputs.
        """
        self._taps = _vector("taps", taps).copy()
        common_inexact_type(taps=self._taps)
        context_handle(context)
        self._axis, self._context = integer("axis", axis), context
        self._method = code_of("method", method, METHODS)
        self._filters: dict[DType, library.Resource] = {}
        self._state: Array | None = None
        self._checked: tuple[object, ...] = ()  # This is the last piece's shape and type.

    def _filter_for(self, dtype: DType) -> library.Resource:
        if dtype not in self._filters:
            self._filters[dtype] = _new_filter(self._taps, dtype, self._method, self._context)
        return self._filters[dtype]

    def __call__(self, x: ArrayLike, **options: Unpack[SignalOptions]) -> Array:
        """Return the outputs for the next piece, in the precision of the first piece.

        The options are those of `mulacc.signal`. By default the context is the filter's.
        """
        recorder.refuse("a filter", has_query=True)
        if not options and type(x) is np.ndarray and (x.shape, x.dtype) == self._checked:
            return self._run_unchecked(x)
        options["context"] = options.get("context") or self._context
        call, array = Call(**options), as_array("x", x)
        check_limits("x", array.shape)
        axis = axis_index(self._axis, array.ndim)
        state, piece = self._state, array.swapaxes(axis, -1)
        if state is None:
            dtype = common_inexact_type(x=array)
            dtype = np.result_type(dtype, np.complex64) if self._taps.dtype.kind == "c" else dtype
            state = np.zeros((*piece.shape[:-1], len(self._taps) - 1), dtype)
        elif not np.can_cast(common_inexact_type(x=array, stream=state), state.dtype):
            raise TypeError(f"x has dtype {array.dtype}, but the stream began as {state.dtype}")
        elif state.shape[:-1] != piece.shape[:-1]:
            raise ValueError(
                f"x has shape {array.shape}, but the stream's other axes are {state.shape[:-1]}"
            )
        result = call.result(array.shape, state.dtype, None, (state.dtype,))
        tensors = call.input("x", piece, state.dtype), call.output(state)
        handle = self._filter_for(state.dtype)._handle
        call.run(library.fir_run, handle, *tensors, call.output(result.swapaxes(axis, -1)))
        self._state, self._checked = state, (array.shape, array.dtype)
        return call.returned(result)

    def _run_unchecked(self, x: Array) -> Array:
        """Filter a piece like the last. Checking a short one takes far longer than filtering it."""
        state = cast(Array, self._state)
        dtype, axes, keep = state.dtype, tuple(range(-x.ndim, 0)), list[object]()
        result = new_output(x.shape, dtype)
        arguments = (
            context_handle(self._context),
            self._filters[dtype]._handle,
            describe("x", x.swapaxes(self._axis, -1), dtype, axes, keep),
            describe("state", state, dtype, axes, keep),
            describe("out", result.swapaxes(self._axis, -1), dtype, axes, keep),
            None,
        )
        recorder.run(library.fir_run, arguments, keep)
        return result

    @property
    def nbytes(self) -> int:
        """The bytes of the taps, in every form that the filter holds, and of the stream's state."""
        forms: int = sum(library.fir_bytes(each._handle) for each in self._filters.values())
        return self._taps.nbytes + forms + (0 if self._state is None else self._state.nbytes)

    def reset(self) -> None:
        """Start a new stream, after silence."""
        self._state, self._checked = None, ()

    def __getstate__(self) -> _stored.State:
        """Return the arguments that make this filter, and the inputs that it still needs."""
        fields = {
            "taps": self._taps,
            "axis": self._axis,
            "method": next(name for name, code in METHODS.items() if code == self._method),
            "history": self._state,
            "device": "cpu" if self._context is None else self._context.device,
            "context": settings_of(self._context),
        }
        return _stored.store(self, fields)

    def __setstate__(self, state: _stored.State) -> None:
        """Make the filter again, with a state of its own."""
        fields = _stored.load(self, state)
        _, context = _stored.place_of(self, fields)
        FIR.__init__(self, fields["taps"], fields["axis"], method=fields["method"], context=context)
        self._state = None if fields["history"] is None else fields["history"].copy()


# Making a filter takes as long as this many multiply-adds.
_SHORT_TERMS = 1 << 18
# Several signals have so many samples in all that SciPy takes about as long as making one does.
_SHORT_BATCH = 2048


@repeating
def _filter_if_short(b: Any, x: Any, axis: object) -> Array | None:  # noqa: ANN401
    """Return `lfilter` as the start of a convolution, if that needs none of its checks or casts."""
    if not (type(b) is type(x) is np.ndarray and type(axis) is int and -x.ndim <= axis < x.ndim):
        return None
    if b.ndim != 1 or x.ndim > abi.MAX_RANK or x.dtype != b.dtype or x.dtype.char not in "fd":
        return None
    n, most = x.shape[axis], _SHORT_TERMS // max(len(b), 1) if x.ndim == 1 else _SHORT_BATCH
    if not (0 < len(b) <= n and 0 < x.size <= most):
        return None
    taps = b.reshape(*[1] * (x.ndim - 1), -1)
    full = oaconvolve(x.swapaxes(axis, -1), taps, axes=-1, method="direct")
    return full[..., :n].swapaxes(axis, -1)


def _is_one(a: Any) -> bool:  # noqa: ANN401
    if type(a) is np.ndarray:
        a = a.item() if a.size == 1 and a.ndim < 2 else None
    elif type(a) is list and len(a) == 1:
        a = a[0]
    return (type(a) is float or type(a) is int) and a == 1


def lfilter(
    b: ArrayLike,
    a: ArrayLike,
    x: ArrayLike,
    axis: int = -1,
    zi: ArrayLike | None = None,
    *,
    method: Method = "auto",
    **options: Unpack[SignalOptions],
) -> Array | tuple[Array, Array]:
    """Return `x` filtered by the taps `b / a`, as scipy.signal.lfilter does if `a` is one number.

    With `zi`, which has len(b) - 1 elements along `axis`, it also returns the next call's `zi`.
    Outputs are direct sums unless `method` is "fft", which is as in `convolve`.
    """
    if recorder.any_recording() is not None:
        recorder.refuse("a filter", has_query=True)
    is_plain = zi is None and not options and method == "auto" and _is_one(a)
    if is_plain and (filtered := _filter_if_short(b, x, axis)) is not None:
        return filtered
    taps, divisor, signal = _vector("b", b), _vector("a", a), as_array("x", x)
    check_limits("x", signal.shape)
    call = Call(**options)
    if divisor.size > 1 or divisor[0] == 0:
        raise ValueError(
            f"a is {divisor}; it must be one number, not 0, as only FIR filters are offered"
        )
    axis = axis_index(axis, signal.ndim)
    start = None if zi is None else as_array("zi", zi)
    if start is not None and (start.ndim != signal.ndim or start.shape[axis] != len(taps) - 1):
        raise ValueError(
            f"zi has shape {start.shape}; it needs {len(taps) - 1} along axis {axis} of x"
        )
    start = None if start is None else start.swapaxes(axis, -1)
    dtype = common_inexact_type(b=taps, x=signal, zi=signal if start is None else start)
    dtype = np.result_type(dtype, divisor.item())
    method = "direct" if code_of("method", method, METHODS) != abi.SIGNAL_FFT else method
    rows, n = signal.swapaxes(axis, -1), signal.shape[axis]
    taps = taps.astype(dtype) / divisor.item()
    if start is None and method == "direct":
        stream = _new_filter(taps, dtype, abi.SIGNAL_DIRECT, options.get("context"))
        if call.out is None:  # Time is then the dense axis, which is the fastest to write.
            result = new_output(rows.shape, dtype).swapaxes(axis, -1)
        else:
            result = call.result(signal.shape, dtype, None, (dtype,))
        # The other methods finish before they write `out`, so here too it may be `x`.
        rows = rows.copy() if np.may_share_memory(result, rows) else rows
        tensors = call.input("x", rows, dtype), None, call.output(result.swapaxes(axis, -1))
        call.run(library.fir_run, stream._handle, *tensors)
        return call.returned(result)
    options.pop("out", None)
    if n:
        kernel = taps.reshape(*[1] * (rows.ndim - 1), -1)
        full = oaconvolve(rows, kernel, axes=-1, method=method, **options)
    else:
        full = np.zeros((*rows.shape[:-1], len(taps) - 1), dtype)
    if start is None:
        return call.deliver(full[..., :n].swapaxes(axis, -1))
    full[..., : len(taps) - 1] += start
    return call.deliver(full[..., :n].swapaxes(axis, -1)), full[..., n:].swapaxes(axis, -1).copy()
