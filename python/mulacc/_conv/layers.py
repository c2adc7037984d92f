"""Convolutions whose weights are packed once and used for many calls."""

from __future__ import annotations

import copy
import math
import warnings
import weakref
from collections.abc import Iterable
from typing import ClassVar, TypedDict

import numpy as np
from numpy.typing import DTypeLike

from .. import _stored
from .._arrays.inputs import Array, DType, as_array
from .._arrays.options import Tf32, call_options, flags_of
from .._arrays.tensor import shape_only
from .._base.arguments import Shape, Unpack
from .._base.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    OPERAND_TYPES,
    as_dtype,
    as_format,
    supported_type,
)
from .._devices.context import Context, context_handle, settings_of
from .._devices.dispatch import on_any_device, parts_of, wait_until_filled
from .._devices.streams import place
from .._epilogue.terms import Activation, Term, bounds, epilogue
from .._epilogue.type_rules import Form
from .._ffi import abi, library
from .._format.quantized import Quantized
from .._interop.autograd import copies_weights
from .._recording import recorder
from .._recording.query import query
from .._recording.recorder import any_recording
from .._repeat.operators import forget
from .._transfer import to_device
from .bound_bias import BoundEpilogue, fits_in, overwrite
from .call import (
    CallOptions,
    Operand,
    Options,
    PreparedCall,
    as_operand,
    convolve,
    image_axes,
    prepare,
)
from .params import Algorithm, Padding, Sizes, algorithm_code, geometry_of, output_shape, params_of

# How many input shapes a fast layer remembers the algorithm for.
_REMEMBERED_SHAPES = 64


class _Layer:
    _rank: ClassVar[int]
    _transposed: ClassVar[bool] = False
    _bound: Iterable[BoundEpilogue] = ()  # A layer gets its own when it is first bound.

    @copies_weights
    @on_any_device
    def __init__(
        self,
        w: Term,
        bias: Term | None = None,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        activation: Activation | None = None,
        fast: bool = False,
        *,
        output_padding: Sizes = 0,
        clamp: tuple[float, float] | None = None,
        algorithm: Algorithm | None = None,
        reproducible: bool = False,
        tf32: Tf32 = False,
        input_dtype: DTypeLike | None = None,
        context: Context | None = None,
        stream: object = None,
    ) -> None:
        """Copy and pack the weights and the bias. The arguments are as in `conv2d`.

        Inputs may have any batch, sizes and strides. Float inputs must fit in `input_dtype`, which
        by default is that of `w`. On a GPU this waits for `stream`.
        """
        recorder.refuse("packing")
        self._geometry = geometry_of(
            self._rank,
            stride,
            padding,
            dilation,
            groups,
            output_padding,
            transposed=self._transposed,
        )
        weights = as_operand("w", w)
        own = supported_type("w", weights.dtype, OPERAND_TYPES)
        wanted = own if input_dtype is None else as_dtype(input_dtype)
        self._x_type = supported_type("the input", wanted, OPERAND_TYPES)
        self._w_type = FLOAT64 if self._x_type == FLOAT64 and own in FLOATS else own
        self._shape, self._form = weights.value.shape, Form("packed", weights.form.scaled)
        code = algorithm_code(fast, algorithm)
        self._params = params_of(self._geometry, self._shape, code)
        self._activation, self._clamp = activation, clamp
        self._flags, self._context = flags_of(reproducible, tf32), context
        self._has_zeros = isinstance(w, Quantized) and w.zero_point is not None
        self._modes = {
            "fast": bool(fast),
            "algorithm": algorithm,
            "reproducible": bool(reproducible),
            "tf32": tf32 if isinstance(tf32, str) else bool(tf32),
        }
        # Refuse an unknown activation now, and not at the first call.
        epilogue(FLOAT32, (), activation, clamp, 1.0, 0.0, None, None, None, [])
        self._bias = self._own_bias(bias)

        # The fast mode's algorithm depends on the input's size, so it packs as it goes.
        varies = (
            code in (abi.CONV_FAST, abi.CONV_FFT)
            and math.prod(self._shape[2:]) >= 9
            and own in FLOATS
            and place.get() is None
        )
        # Already in its type: a call that is being bound or queried would put off the cast.
        self._weights = as_operand("w", np.array(weights.value, self._w_type)) if varies else None
        self._plans: dict[str, library.Resource] = {}
        self._by_shape: dict[Shape, library.Resource] = {}
        self._planned_for: list[Shape] = []  # These inputs made the plans, and chose an FFT's tile.
        channels = self._shape[0] if self._transposed else self._shape[1] * self._geometry.groups
        plan = self._make_plan(weights, (1, channels, *[1] * self._rank))
        if not varies:
            self._plans[""] = plan
        self._parts = parts_of(plan, library.conv_plan_destroy_on, self.nbytes)

    def _own_bias(self, bias: Term | None) -> Array | Quantized | None:
        if bias is None:
            return None
        own = bias if isinstance(bias, Quantized) else as_array("bias", bias)
        if (where := place.get()) is not None:
            own = to_device(own, str(where.gpu))
        own = copy.deepcopy(own)
        channels = self._shape[1] * self._geometry.groups if self._transposed else self._shape[0]
        if len(own.shape) == 1 and own.shape[0] not in (1, channels):
            raise ValueError(
                f"bias has shape {own.shape}, but there are {channels} output channels"
            )
        return own

    @on_any_device
    def _with_epilogue(
        self, bias: Term | None, activation: Activation | None, clamp: tuple[float, float] | None
    ) -> _Layer:
        """Return a layer that shares the packed weights, which must then never be updated."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _activation=activation, _clamp=clamp)
        twin._bias = self._own_bias(bias)
        wait_until_filled()
        return twin

    def _describe_weights(self, weights: Operand, keep: list[object]) -> bytes:
        return weights.describe("w", self._w_type, tuple(range(-self._rank - 2, 0)), keep)

    def _make_plan(self, weights: Operand, x_shape: Shape) -> library.Resource:
        keep: list[object] = []
        return library.Resource(
            library.conv_plan_create,
            library.conv_plan_destroy,
            context_handle(self._context),
            shape_only((1, *x_shape)[-self._rank - 2 :], OPERAND_TYPES[self._x_type]),
            self._describe_weights(weights, keep),
            self._params,
            call_options(self._flags, None, keep),
        )

    def _plan_for(self, shape: Shape) -> library.Resource:
        if self._weights is None:
            return self._plans[""]
        if (plan := self._by_shape.get(shape)) is None:
            w = self._weights.value
            like = np.broadcast_to(np.zeros((), self._x_type), shape)
            reproducible = bool(self._flags & abi.REPRODUCIBLE)
            asked: Options = {"fast": True, "reproducible": reproducible, "context": self._context}
            method = query(convolve, like, w, None, self._geometry, **asked)["method"]
            if (plan := self._plans.get(method)) is None:
                made = self._make_plan(self._weights, shape)
                # Of two threads that packed at once, both must keep the plan that `update` finds.
                if (plan := self._plans.setdefault(method, made)) is made:
                    self._planned_for.append(shape)
            if len(self._by_shape) >= _REMEMBERED_SHAPES:
                self._by_shape.clear()
            self._by_shape[shape] = plan
        return plan

    @on_any_device
    def __call__(self, x: Term, **options: Unpack[CallOptions]) -> Array:
        """Return the convolution of `x`, in its memory layout.

        The options are `out`, `out_dtype`, `alpha`, `beta`, `c`, `addend`, `out_scale`,
        `out_zero_point`, `context`, `workspace` and `stream`, as in `conv2d`. By default the
        context is the layer's.
        """
        if options.get("context") is None:
            options["context"] = self._context
        floats = self._x_type in FLOATS
        image = as_operand("x", x, self._x_type if floats else None)
        if floats and image.dtype != self._x_type:
            given = supported_type("x", image.dtype, FLOATS)
            if given != self._x_type and given.itemsize >= self._x_type.itemsize:
                raise TypeError(
                    f"x has dtype {given}, but the layer was made for {self._x_type}; "
                    "cast x, or make the layer with input_dtype"
                )
            image = image._replace(dtype=self._x_type)
        shape, rank = output_shape(image.value.shape, self._shape, self._geometry), self._rank
        # fmt: off
        call = prepare(
            ("x", "w"), image, self._w_type, self._form, shape, rank, bias=self._bias,
            activation=self._activation, clamp=self._clamp, **options,
        )
        # fmt: on
        tensor = image.describe("x", call.types.a, image_axes(len(shape), rank), call.keep)
        call.keep.append(self)
        if any_recording() is not None:
            call = self._following_bias(call)
        plan = self._plan_for(image.value.shape)
        return call.run(library.conv_plan_run, plan._handle, tensor, call.out)

    def _following_bias(self, call: PreparedCall) -> PreparedCall:
        """Return the same call with an epilogue that `update` can find while the call is bound."""
        own = BoundEpilogue(call)
        call.keep.append(own)
        vars(self).setdefault("_bound", weakref.WeakSet()).add(own)
        return call._replace(epilogue=own.address)

    @copies_weights
    @on_any_device
    def update(self, w: Term, bias: Term | None = None, *, stream: object = None) -> None:
        """Replace the weights by a `w` of the same shape and type, and the `bias` if one is given.

        Bound calls of the layer follow. No other thread may be calling it. On a GPU this waits for
        `stream`.

        Raises:
            TypeError: `w` is of another type.
            ValueError: `w` or `bias` has another shape. Or a layer on a GPU has bound calls, and
                `bias` is not of the shape and type of the one that they hold.
        """
        recorder.refuse("packing")
        weights = as_operand("w", w)
        if weights.value.shape != self._shape:
            raise ValueError(
                f"w has shape {weights.value.shape}, but the layer's have {self._shape}"
            )
        given = supported_type("w", weights.dtype, OPERAND_TYPES)
        if given != self._w_type and not (given in FLOATS and self._w_type in FLOATS):
            raise TypeError(f"w has dtype {given}, but the layer's have {self._w_type}")
        new_bias, where = self._own_bias(bias), place.get()
        # A graph holds the bias's address, so on a GPU the new one goes in the same place.
        in_place = where is not None and fits_in(self._bias, new_bias)
        if where is not None and new_bias is not None and not in_place and self._bound:
            raise ValueError(
                f"bias is {new_bias}, but the layer's bound calls hold {self._bias}; on a GPU, "
                "give one of the same shape and type, or drop those calls first"
            )
        changes = (
            [] if new_bias is None or in_place else [(x, x.describe(new_bias)) for x in self._bound]
        )
        keep: list[object] = []
        tensor = self._describe_weights(weights, keep)
        for plan in self._plans.values():
            context = context_handle(self._context)
            library.check(
                library.conv_plan_repack(context, plan._handle, tensor, call_options(0, None, keep))
            )
        if self._weights is not None:
            np.copyto(self._weights.value, weights.value, "unsafe")  # type: ignore[arg-type]
        if where is not None and in_place:
            overwrite(where, self._bias, new_bias)
        elif new_bias is not None:
            self._bias = new_bias
            forget(self)
        for bound, described in changes:
            bound.point_at(*described)
        wait_until_filled()

    @property
    def dtype(self) -> DType:
        """The type of the weights."""
        return self._w_type

    @property
    def nbytes(self) -> int:
        """The bytes of the weights, in every form that the layer holds."""
        kept = 0 if self._weights is None else math.prod(self._shape) * self._weights.dtype.itemsize
        return kept + sum(library.conv_plan_bytes(plan._handle) for plan in self._plans.values())

    def __repr__(self) -> str:
        """Show the weights' shape and type."""
        return f"<mulacc.{type(self).__name__} shape={self._shape} dtype={self.dtype}>"

    def __getstate__(self) -> _stored.State:
        """Return the arguments that make this layer, with the weights read back out of its plan."""
        recorder.refuse("pickling")
        geometry = self._geometry.resolved(self._shape)
        options = {
            "stride": geometry.stride,
            "padding": list(zip(geometry.before, geometry.after, strict=True)),
            "dilation": geometry.dilation,
            "groups": geometry.groups,
            "output_padding": geometry.output_padding,
            "activation": self._activation,
            "clamp": None if self._clamp is None else bounds(self._activation, self._clamp),
            "input_dtype": self._x_type.name,
        }
        fields = {
            "weights": self._export() if self._weights is None else self._weights.value,
            "bias": self._bias,
            "options": options | self._modes,
            "planned_for": self._planned_for,
            "device": self._parts[0].device if self._parts else "cpu",
            "context": settings_of(self._context),
        }
        return _stored.store(self, fields)

    def _export(self) -> Array | Quantized:
        shape, outputs = self._shape, int(self._transposed)
        grid = tuple(n if axis == outputs else min(n, 1) for axis, n in enumerate(shape))
        held = _stored.Held(
            shape, as_format(self._w_type), grid, self._form.scaled, self._has_zeros
        )
        if (algorithm := self._modes["algorithm"]) in ("winograd_2", "winograd_4", "fft"):
            raise TypeError(
                f"this {type(self).__name__} cannot be pickled or copied, as algorithm="
                f"{algorithm!r} keeps only a rounded transform of its weights; use fast=True"
            )
        handle = self._plans[""]._handle
        return _stored.export(self, library.conv_plan_export, handle, held, transposed=False)

    def __setstate__(self, state: _stored.State) -> None:
        """Make the layer again."""
        fields = _stored.load(self, state)
        device, context = _stored.place_of(self, fields)
        arguments, options = (
            (self, to_device(fields["weights"], device), fields["bias"]),
            fields["options"],
        )
        try:
            _Layer.__init__(*arguments, **options, context=context)
        except library.UnsupportedError as error:
            if options["algorithm"] != "grouped":  # Only that one depends on the vector's width.
                raise
            warnings.warn(
                f"this {type(self).__name__} opens with the default algorithm: {error}",
                RuntimeWarning,
                stacklevel=2,
            )
            _Layer.__init__(*arguments, **options | {"algorithm": None}, context=context)
        for shape in fields["planned_for"]:
            self._plan_for(tuple(shape))


class _TransposedOptions(TypedDict, total=False):
    clamp: tuple[float, float] | None
    algorithm: Algorithm | None
    reproducible: bool
    tf32: Tf32
    input_dtype: DTypeLike | None
    context: Context | None
    stream: object


class _TransposedLayer(_Layer):
    _transposed = True

    def __init__(
        self,
        w: Term,
        bias: Term | None = None,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
        activation: Activation | None = None,
        fast: bool = False,
        **options: Unpack[_TransposedOptions],
    ) -> None:
        """Copy and pack the weights and the bias.

        The arguments are as in `conv_transpose2d`, and the rest as in `Conv2d`.
        """
        # fmt: off
        super().__init__(
            w, bias, stride, padding, dilation, groups, activation, fast,
            output_padding=output_padding, **options,
        )
        # fmt: on


class Conv1d(_Layer):
    """`conv1d` with its weights packed once. Many threads may call it at once."""

    _rank = 1


class Conv2d(_Layer):
    """`conv2d` with its weights packed once. Many threads may call it at once."""

    _rank = 2


class Conv3d(_Layer):
    """`conv3d` with its weights packed once. Many threads may call it at once."""

    _rank = 3


class ConvTranspose1d(_TransposedLayer):
    """`conv_transpose1d` with its weights packed once. Many threads may call it at once."""

    _rank = 1


class ConvTranspose2d(_TransposedLayer):
    """`conv_transpose2d` with its weights packed once. Many threads may call it at once."""

    _rank = 2


class ConvTranspose3d(_TransposedLayer):
    """`conv_transpose3d` with its weights packed once. Many threads may call it at once."""

    _rank = 3
