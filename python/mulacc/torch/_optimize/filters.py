"""A convolution's weights, into which a batch norm may be folded."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ... import Quantized, cast, quantize
from ..._conv import layers
from .precision import Precision
from .specs import Spec
from .stores import Fields, Store, changing

Layer = Any
# A step for each channel: ("mul", x), ("add", x), or ("batch_norm", mean, variance, weight, bias,
# eps). Its operands are tensors, numbers or None.
Step = tuple[Any, ...]
Activation = tuple[str | None, tuple[float, float] | None]  # a name, and the bounds of a clamp

LAYERS = (
    (layers.Conv1d, layers.Conv2d, layers.Conv3d),
    (layers.ConvTranspose1d, layers.ConvTranspose2d, layers.ConvTranspose3d),
)
# With fewer terms in each sum, as in a depthwise layer, narrow types gain little and cost most.
_LEAST_NARROW_TERMS = 64
# A model whose biases change at each call must not fill the memory with layers.
_MOST_EPILOGUES = 8


class Geometry(NamedTuple):
    """The keywords of a convolution."""

    stride: tuple[int, ...]
    padding: tuple[int, ...] | str
    dilation: tuple[int, ...]
    groups: int
    output_padding: tuple[int, ...] | int


def _fingerprint(x: object) -> object:
    """Return what changes when an operand does. Reading a GPU's would wait for it."""
    if not isinstance(x, torch.Tensor):
        return x
    if x.is_cpu:
        x = x.contiguous()
        return x.dtype, ctypes.string_at(x.data_ptr(), x.nbytes)
    return object() if x.is_inference() else (x.data_ptr(), x._version)


def fingerprints(*operands: object) -> tuple[object, ...]:
    """Return what changes when any of these does."""
    return tuple(map(_fingerprint, operands))


def _affine(steps: Sequence[Step], like: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the scale and the shift of each channel, in float64, that the steps amount to."""
    scale, shift = torch.ones_like(like), torch.zeros_like(like)
    for kind, *operands in steps:
        x, *others = (v.double().flatten() if isinstance(v, torch.Tensor) else v for v in operands)
        if kind == "batch_norm":
            variance, weight, bias, eps = others
            factor = (1 if weight is None else weight) / (variance + eps).sqrt()
            scale, shift = scale * factor, (shift - x) * factor + (0 if bias is None else bias)
        elif kind == "mul":
            scale, shift = scale * x, shift * x
        else:
            shift = shift + x
    return scale, shift


class _Form:
    """The weights, packed for one geometry after each output channel is multiplied by `scale`.

    Only this is kept of them, so it must be able to undo the multiplication. That is within a
    rounding for most channels. It keeps the others, such as those whose scale is 0, as they were.
    """

    def __init__(self, owner: Filter, geometry: Geometry, steps: Sequence[Step]) -> None:
        stored, self.dtype = owner.stored(), owner.stored_type
        self.steps, self.key = steps, _key_of(steps)  # A GPU's tensors must keep their addresses.
        self.layers: dict[object, tuple[Layer, object]] = {}
        self.scale = self.shift = None
        self._factor: Any = None
        weights, scales = stored, owner.scales
        if steps:
            self.scale, self.shift = _affine(
                steps, stored.new_empty(len(stored), dtype=torch.double)
            )
            self._factor = self.scale.float().view(-1, *[1] * (stored.ndim - 1))
            if scales is not None:  # Codes take the sign, and their scales the magnitude.
                scales = (scales * self.scale.abs()).float().clamp(torch.finfo(torch.float32).tiny)
                self._factor = self._factor.sign()
            weights = self._fold(stored)
            again = self._unfold(weights)
            error = (again.float() - stored).flatten(1).abs_().amax(1)
            eps = torch.finfo(self.dtype).eps if scales is None else 0
            is_kept = error <= 2 * eps * stored.flatten(1).abs().amax(1)
            is_kept &= (self._fold(again) == weights).flatten(1).all(1)
            self._lost = (~is_kept).nonzero().flatten()
            self._lost_weights = stored[self._lost]
        self.layer: Layer = LAYERS[owner.is_transposed][stored.ndim - 3](
            weights if scales is None else Quantized(weights, scales, axis=0),
            input_dtype=None if scales is None else "uint8",
            **geometry._asdict(),
        )

    def _fold(self, stored: torch.Tensor) -> torch.Tensor:
        return stored.mul(self._factor).to(self.dtype)

    def _unfold(self, folded: torch.Tensor) -> torch.Tensor:
        return folded.div(self._factor).nan_to_num_().to(self.dtype)

    def stored(self, spec: Spec) -> torch.Tensor:
        """Return the weights before folding."""
        exported = self.layer._export()
        if isinstance(exported, Quantized):
            weights = torch.from_numpy(exported.codes)
        else:
            weights = torch.empty(spec.shape, dtype=self.dtype, device=spec.device)
            cast(exported, exported.dtype, out=weights)
        if self._factor is None:
            return weights
        return self._unfold(weights).index_copy_(0, self._lost, self._lost_weights)

    def layer_with(self, bias: torch.Tensor | None, activation: Activation) -> Layer:
        """Return a layer that shares these weights."""
        key = _fingerprint(bias), activation
        if (found := self.layers.get(key)) is None:
            total = bias
            if self.scale is not None and self.shift is not None:
                total = self.shift if bias is None else bias * self.scale + self.shift
            if len(self.layers) >= _MOST_EPILOGUES:
                self.layers.clear()
            layer = self.layer._with_epilogue(None if total is None else total.float(), *activation)
            self.layers[key] = found = layer, bias
        return found[0]


def _key_of(steps: Sequence[Step]) -> object:
    return fingerprints(*(x for step in steps for x in step))


class Filter(Store):
    """A convolution's weights. Only a call shows its geometry and what follows it, so that packs.

    Attributes:
        waiting: Until then, the weights or their codes if they are narrower than the parameter.
        scales: Those of the codes, one for each output channel.
        ranges: The least and the greatest value that calibration saw in the input, and in the
            result of each epilogue.
        is_calibrating: Whether each call is to widen those.
    """

    def __init__(
        self, spec: Spec, precision: Precision, plain: torch.Tensor | None, is_transposed: bool
    ) -> None:
        super().__init__(spec, precision, plain)
        self.is_transposed, self.stored_type = is_transposed, spec.dtype
        self.waiting: torch.Tensor | None = None
        self.scales: torch.Tensor | None = None
        self.ranges: dict[str, tuple[float, float]] = {}
        self.is_calibrating = False
        self._forms: dict[tuple[Geometry, bool], _Form] = {}

    def narrow(self) -> None:
        """Give the weights the type of the activations, since a convolution needs one for both."""
        wanted, plain = self.precision.activations, self.values()
        if wanted is None or self.is_transposed or plain[0].numel() < _LEAST_NARROW_TERMS:
            return
        if wanted == "int8":
            codes = torch.empty(plain.shape, dtype=torch.int8, device=plain.device)
            scales = quantize(plain, axis=0, out=codes).scale
            self.hold(codes, torch.tensor(scales, device=plain.device).flatten())
        else:
            self.hold(plain.bfloat16(), None)
        self.plain = None

    def hold(self, stored: torch.Tensor, scales: torch.Tensor | None) -> None:
        """Take the weights in the type in which they are to be packed."""
        self.waiting, self.scales, self.stored_type = stored, scales, stored.dtype

    def stored(self) -> torch.Tensor:
        """Return the weights in the type in which they are packed."""
        if self.waiting is not None:
            return self.waiting
        if self.plain is not None and self.stored_type == self.spec.dtype:
            return self.plain
        return min(self._forms.values(), key=lambda form: len(form.steps)).stored(self.spec)

    def form(self, geometry: Geometry, steps: Sequence[Step]) -> _Form | None:
        """Return the weights with these steps folded in, unless they have others already."""
        key = geometry, bool(steps)
        if (form := self._forms.get(key)) is None:
            with changing:
                form = self._forms[key] = _Form(self, geometry, steps)
                self.waiting = None
                if not self.is_exposed:
                    self.plain = None
        return form if form.steps is steps or form.key == _key_of(steps) else None

    def copy(self) -> Any:
        """Return an independent store. It folds again, since its batch norms will be copies too."""
        with changing:
            twin: Any = super().copy()
            twin._forms, twin.waiting = {}, self._apart_from_plain()
        return twin

    def _apart_from_plain(self) -> torch.Tensor | None:
        is_plain = self.plain is not None and self.stored_type == self.spec.dtype
        return None if is_plain else self.stored()

    def _unpack(self) -> torch.Tensor:
        stored = self.stored()
        if self.scales is not None:
            stored = stored * self.scales.view(-1, *[1] * (stored.ndim - 1))
        return self.spec.allocate().copy_(stored)

    def _packed_fields(self) -> Fields:
        return {
            "kind": "filter",
            "transposed": self.is_transposed,
            "stored": self._apart_from_plain(),
            "scales": self.scales,
            "ranges": dict(self.ranges),
        }
