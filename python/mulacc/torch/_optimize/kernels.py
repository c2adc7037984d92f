"""Computes nodes with mulacc's operators. Operands may have any strides."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _conv, matmul, nn, quantize
from .filters import Activation, Filter, Geometry
from .specs import Spec, channels_last, remembered

# With fewer columns, quantising a row of activations takes longer than it saves.
_LEAST_QUANTIZED_COLUMNS = 128
# With fewer rows a product waits for its weights, and one call is quicker than two.
_LEAST_QUANTIZED_ROWS = 16
_LONGEST_INTEGER_SUM = 131071  # as in gemm.h
_CONVOLUTIONS: Any = (
    (_conv.conv1d, _conv.conv2d, _conv.conv3d),
    (_conv.conv_transpose1d, _conv.conv_transpose2d, _conv.conv_transpose3d),
)


class Linear(NamedTuple):
    """The detail of a product by a matrix.

    Attributes:
        factor: A `Packed`, or a [k, n] tensor.
        activations: As `Precision.operands`.
    """

    factor: Any
    bias: Tensor | None
    activations: str | None


class Convolution(NamedTuple):
    """The detail of a convolution."""

    weights: Filter | Tensor
    bias: Tensor | None
    geometry: Geometry
    is_transposed: bool


def _output(spec: Spec, terms: dict[str, Tensor], spare: str | None) -> Tensor:
    """Return the memory of a term that nothing else needs, as it is in the cache, or else new."""
    if spare is not None and terms[spare].stride() == spec.strides:
        return terms[spare]
    return spec.allocate()


def _terms(c: Tensor | None, addend: Tensor | None) -> dict[str, Tensor]:
    terms = {} if c is None else {"c": c}
    if addend is not None:
        terms["addend"] = addend
    return terms


def _multiply_codes(x: Tensor, factor: Any, out: Tensor, options: dict[str, Any]) -> bool:
    """Compute a product with a scale for each row, unless that is impossible or does not pay."""
    k, n = factor.shape
    terms = {name: options[name] for name in ("c", "addend") if name in options}
    is_worthwhile = x.numel() >= _LEAST_QUANTIZED_ROWS * k and k <= _LONGEST_INTEGER_SUM
    if not is_worthwhile or any(y.shape != out.shape for y in terms.values()):
        return False
    try:
        codes = quantize(x.reshape(-1, k), "int8", axis=0)
    except ValueError:  # It is not finite.
        return False
    rows = {name: y.reshape(-1, n) for name, y in terms.items()}
    matmul(codes, factor, out=out.view(-1, n), **options | rows)
    return True


def linear(
    layer: Linear,
    spec: Spec,
    alpha: float,
    activation: Activation,
    x: Tensor,
    c: Tensor | None,
    addend: Tensor | None,
    spare: str | None,
) -> Tensor:
    """Return `activation(alpha * (x @ factor + bias) + c) + addend`."""
    factor, bias, activations = layer
    options: dict[str, Any] = _terms(c, addend)
    out = _output(spec, options, spare)
    if spec.ndim > 2 and not x.is_contiguous():  # This makes one matrix of it, and not a batch.
        x = x.reshape(-1, x.shape[-1]).view(x.shape)
    if bias is not None:
        options["bias"] = bias if alpha == 1 else bias * alpha
    if alpha != 1:
        options["alpha"] = alpha
    if activation[0] is not None:
        options["activation"], options["clamp"] = activation
    if activations == "bfloat16":
        x = x.bfloat16()
    elif activations is not None and spec.shape[-1] >= _LEAST_QUANTIZED_COLUMNS:
        if activations == "rows" and _multiply_codes(x, factor, out, options):
            return out
        options["quantize_a"] = True
    matmul(x, factor, out=out, **options)
    return out


def regrouped_linear(*arguments: Any) -> Tensor:
    """Do as `linear`, where the result has the rows of `x` in another shape."""
    layer, spec, alpha, activation, x, *terms = arguments
    return linear(layer, spec, alpha, activation, x.reshape(*spec.shape[:-1], -1), *terms)


def product(spec: Spec, a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b`."""
    matmul(a, b, out=(out := spec.allocate()))
    return out


@remembered
def image(spec: Spec) -> Spec:
    """Return the channels-last form of a spec, which is the fastest."""
    return spec.with_shape(spec.shape, channels_last(spec.ndim))


def image_terms(spec: Spec, c: Any, addend: Any) -> dict[str, Any]:
    """Return a convolution's keywords for these."""
    terms = _terms(c, addend)
    for name, term in terms.items():
        if term.shape != spec.shape:  # mulacc would take a vector for one of channels.
            terms[name] = term.expand(spec.shape)
    return terms


def image_and_terms(
    spec: Spec, c: Any, addend: Any, spare: str | None
) -> tuple[Tensor, dict[str, Any]]:
    """Return where a convolution is to write, and its keywords for the terms."""
    terms = image_terms(spec, c, addend)
    return _output(image(spec), terms, spare), terms


def convolution(
    layer: Callable[..., object],
    stored_type: torch.dtype,
    spec: Spec,
    x: Tensor,
    c: Tensor | None,
    addend: Tensor | None,
    spare: str | None,
) -> Tensor:
    """Run a layer whose weights are floats of `stored_type`."""
    out, terms = image_and_terms(spec, c, addend, spare)
    layer(x if x.dtype is stored_type else x.to(stored_type), out=out, **terms)
    return out


def unpacked_layer(detail: Convolution, activation: Activation) -> Callable[..., object]:
    """Return a layer for weights that the model computes, and so are packed in each call."""
    w, bias, geometry, is_transposed = detail
    assert isinstance(w, Tensor)
    options = geometry._asdict() | {"activation": activation[0], "clamp": activation[1]}
    if not is_transposed:
        del options["output_padding"]
    return functools.partial(_CONVOLUTIONS[is_transposed][w.ndim - 3], w=w, bias=bias, **options)


def pool_into(out: Any, geometry: tuple[Any, ...], x: Any) -> None:
    """Pool, given the window, stride, padding and `ceil_mode`."""
    window, stride, padding, ceil_mode = geometry
    nn.max_pool(x, window, stride, padding, ceil_mode=ceil_mode, out=out)


def max_pool(spec: Spec, geometry: tuple[Any, ...], x: Tensor) -> Tensor:
    """Return a max pool, which is channels-last if `x` is."""
    pool_into(out := (spec if x.stride(1) != 1 else image(spec)).allocate(), geometry, x)
    return out


def norm(
    function: Callable[..., object],
    spec: Spec,
    axis: int,
    eps: float,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None = None,
) -> Tensor:
    """Return the `nn.layer_norm` or `nn.rms_norm` of `x`."""
    function(x, weight, bias, eps, axis=axis, out=(out := spec.allocate()))
    return out


def attention(
    spec: Spec,
    scale: float | None,
    causal: bool,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
) -> Tensor:
    """Return what `scaled_dot_product_attention` does, for three or four axes."""
    out = whole = spec.allocate()
    if spec.ndim == 3:
        q, k, v, out = q[None], k[None], v[None], out[None]
    if causal and k.shape[2] != q.shape[2]:  # PyTorch aligns the mask to the first key.
        k, v = k[:, :, : q.shape[2]], v[:, :, : q.shape[2]]
    nn.attention(q, k, v, causal=causal, mask=mask, scale=scale, out=out)
    return whole


def rope(memo: dict[str, Any], spec: Spec, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Return `x * cos + cat(-x2, x1) * sin`, where x1 and x2 are the halves of the width.

    That is a rotation if both halves of each table are equal. `memo` keeps the answer, since every
    layer has the same tables.
    """
    half = spec.shape[-1] // 2
    key = cos.data_ptr(), sin.data_ptr(), cos.shape, cos.stride(), sin.stride()
    if memo.get("key") != key:
        tables = [y.reshape(-1, 2 * half) for y in (cos, sin)]
        rows = torch.arange(len(tables[0]), device=x.device).view(-1, cos.shape[-2])
        is_rotation = all(torch.equal(y[:, :half], y[:, half:]) for y in tables)
        arguments = (*(y[:, :half] for y in tables), rows) if is_rotation else None
        memo.update(key=key, kept=(cos, sin), arguments=arguments)
    if memo["arguments"] is None:
        return x * cos + torch.cat((-x[..., half:], x[..., :half]), -1) * sin
    nn.rope(x, *memo["arguments"], out=(out := spec.allocate()))
    return out
