"""Makes the optimized copy of a model."""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..._base.arguments import is_instance
from ..._interop.dynamo import hide_package
from . import specs
from .filters import Filter
from .modules import Optimized, Settings, adopt
from .precision import Precision, precision_of
from .snapshot import ATTRIBUTE
from .stores import Matrix
from .weight import Weight, weight_of

_Model = TypeVar("_Model", bound=nn.Module)
_CONVOLUTIONS = nn.modules.conv._ConvNd
# These have no `forward`, or their code is not Python's.
_LEFT_ALONE = (
    nn.ModuleList,
    nn.ModuleDict,
    nn.ParameterList,
    nn.ParameterDict,
    torch.jit.ScriptModule,
)


def optimize(
    model: _Model,
    weights: DTypeLike | torch.dtype | None = None,
    *,
    activations: DTypeLike | torch.dtype | None = None,
    group_size: int | None = None,
    table: ArrayLike | None = None,
    calibration: Iterable[Any] | None = None,
    fuse: bool = True,
) -> _Model:
    """Return a faster copy of a model, for inference on the CPU or the GPU that it is on.

    The copy has the model's class as a base, and so its methods, and runs the model's own Python
    code on any inputs. Its weights are packed. Batch norms are folded, and activations, residuals,
    norms and attention are fused wherever nothing else uses the values between. Its first call is
    slower, since that packs the convolutions. It can be pickled and copied, but not trained.

    Args:
        model: Any module in float32, bfloat16 or float16. It is not changed, and may be dropped.
        weights: How to store the matrices of products, by default as they are: any `dtype` of
            `mulacc.pack`, such as "bf16", "int8", "int4" or "q4_k".
        activations: "int8" also quantises what each product and convolution reads, with scales that
            are chosen in each call; it needs integer weights and the CPU. "bf16" rounds it instead,
            and needs bf16 weights. Either is faster for large inputs, and less accurate.
        group_size: For "int8", "uint8", "int4" and "uint4", how many weights share a scale: 32, 64
            or 128. By default it is 128 for 8 bits and 32 for 4. With "int8" for both weights and
            activations there are by default no groups, which is faster and less accurate.
        table: For 4 bits, the 16 values that the codes stand for, such as NF4's.
        calibration: With `activations="int8"`, typical inputs, each a tensor, a tuple of arguments
            or a dictionary of keywords. Convolutions then keep the scales that cover these, and
            pass 8 bits from one to the next, which is faster. Larger values saturate.
        fuse: With False each operator runs when it is called, which a model needs if it passes its
            tensors to an extension that is not registered with PyTorch.

    Raises:
        TypeError: `model` is no module, is compiled or is TorchScript; or `weights` is given and it
            has float64 matrices.
        ValueError: An option has a bad value, a weight to quantise is not finite, or a parameter
            has no values yet.
        NotImplementedError: The model is on a GPU, and only the CPU offers that format.
    """
    is_compiled = is_instance(model, "torch._dynamo.eval_frame", "OptimizedModule")
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule) or is_compiled:
        raise TypeError(
            f"model is a {type(model).__name__}; it must be a torch.nn.Module that is neither "
            "compiled nor TorchScript"
        )
    precision = precision_of(weights, activations, group_size, table)
    if calibration is not None and precision.activations != "int8":
        raise ValueError(f'calibration is for activations="int8", not {activations!r}')
    was_trainable = any(x.requires_grad for x in model.parameters())
    with torch.inference_mode(False), torch.no_grad():
        result = copy.deepcopy(model, _stand_ins(model, precision))
        result.eval()
        for module in list(result.modules()):
            if isinstance(module, Optimized):
                module.__class__ = module._original_class
            if parametrize.is_parametrized(module):
                _fix_parametrizations(module, precision)
        for parameter in result.parameters():
            parameter.requires_grad_(False)
    for module in result.modules():
        is_outer = module is result or next(module.children(), None) is not None
        if is_outer and not isinstance(module, _LEFT_ALONE):
            adopt(module, Settings(bool(fuse), was_trainable))
    if calibration is not None:
        _calibrate(result, calibration)
    return result


def _calibrate(model: nn.Module, inputs: Iterable[Any]) -> None:
    if isinstance(inputs, Tensor | Mapping):
        raise TypeError("calibration is one input; it must be a list of them, such as [images]")
    stores = [x.store for x in model.parameters() if isinstance(x, Weight)]
    filters, count = [x for x in stores if type(x) is Filter], 0
    for weights in filters:
        weights.is_calibrating = True
    for x in inputs:
        args, kwargs = ((), x) if isinstance(x, Mapping) else (x if type(x) is tuple else (x,), {})
        with torch.no_grad():
            model(*args, **kwargs)
        vars(model).pop(ATTRIBUTE, None)  # A recording would go on calibrating.
        count += 1
    for weights in filters:
        weights.is_calibrating = False
    if not count:
        raise ValueError("calibration is empty; it needs at least one input")


def _stand_ins(model: nn.Module, precision: Precision) -> dict[int, Any]:
    """Return a memo for `deepcopy`, with a `Weight` for each parameter that may be packed."""
    memo: dict[int, Any] = {}
    owners: dict[int, list[tuple[nn.Module, str]]] = {}
    for prefix, module in model.named_modules():
        for name, x in module.named_parameters(recurse=False):
            if nn.parameter.is_lazy(x) or x.is_meta:
                raise ValueError(
                    f"the parameter {f'{prefix}.{name}'.lstrip('.')} has no values yet"
                )
            owners.setdefault(id(x), []).append((module, name))
        # `deepcopy` refuses a tensor that was computed from parameters.
        for x in (*vars(module).values(), *module.buffers(recurse=False)):
            if type(x) is Tensor and not x.is_leaf:
                memo[id(x)] = x.detach().clone()
    for name, x in model.named_parameters():
        try:
            if (weight := _weight_for(x, owners[id(x)], precision)) is not None:
                memo[id(x)] = weight
        except ValueError as error:
            raise type(error)(f"the parameter {name} cannot be packed: {error}") from None
    return memo


def _weight_for(
    x: Tensor, owners: list[tuple[nn.Module, str]], precision: Precision
) -> Weight | None:
    """Return what stands for a parameter, given each module that has it, and under what name.

    The modules' classes are only hints. Whatever the model does with the result is right.
    """
    if any(isinstance(m, nn.RNNBase | torch.jit.ScriptModule) for m, _ in owners):
        return None
    if type(x) is Weight:
        x = x.copied()
    if type(x) not in (Tensor, nn.Parameter) or x.layout is not torch.strided:
        return None
    users = [module for module, name in owners if name == "weight"]
    convolution = next((m for m in users if isinstance(m, _CONVOLUTIONS)), None)
    if x.ndim == 2 and x.dtype is torch.float64 and precision.weights is not None:
        raise TypeError("weights is given, but the model has float64 matrices; use model.float()")
    spec = specs.spec_of(x)
    if not spec.is_served or not (x.ndim == 2 or (convolution and 3 <= x.ndim <= 5)):
        return None
    precision.check_device(x.device)
    spec, plain = specs.like(spec, spec.dtype), x.detach()
    if convolution is not None and x.ndim > 2:
        weights = Filter(spec, precision, spec.allocate().copy_(plain), convolution.transposed)
        weights.narrow()
        return weight_of(weights)
    if any(isinstance(m, nn.Embedding) for m in users):
        precision = precision.for_embeddings()
    is_linear = any(isinstance(m, nn.Linear) for m in users)
    if is_linear or any(is_instance(m, "transformers.pytorch_utils", "Conv1D") for m in users):
        matrix = Matrix(spec, precision, plain)
        matrix.factor(is_linear)
        return weight_of(matrix)
    return weight_of(Matrix(spec, precision, spec.allocate().copy_(plain)))


def _fix_parametrizations(module: Any, precision: Precision) -> None:
    """Replace each computed parameter by its value.

    PyTorch's function for this edits the module's class, which the original model shares.
    """
    values = {name: getattr(module, name).clone() for name in module.parametrizations}
    module.__class__ = parametrize.type_before_parametrizations(module)
    del module.parametrizations
    module._load_state_dict_pre_hooks.clear()  # That of `weight_norm` cannot be pickled.
    for name, x in values.items():
        weight = _weight_for(x, [(module, name)], precision)
        module.register_parameter(name, nn.Parameter(x) if weight is None else weight)


hide_package()
