"""mulacc for PyTorch's models and tensors. Importing this package imports PyTorch.

`optimize` makes a faster copy of a model for inference.

The operators have the names and arguments of those in `mulacc`, `mulacc.nn` and `mulacc.fft`, but
take and return tensors. Autograd, autocast, `torch.compile` and `torch.export` pass through them.
"""

from . import fft
from ._operators.activations import (
    activate,
    activate_gated,
    clamp,
    gelu,
    gelu_tanh,
    relu,
    sigmoid,
    silu,
    tanh,
)
from ._operators.arithmetic import (
    add,
    argmax,
    argmin,
    divide,
    exp,
    log,
    max,
    maximum,
    mean,
    min,
    minimum,
    multiply,
    sqrt,
    subtract,
    sum,
)
from ._operators.attention import attention, rope
from ._operators.convolutions import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from ._operators.indexing import gather, top_k
from ._operators.norms import (
    add_layer_norm,
    add_rms_norm,
    batch_norm,
    group_norm,
    layer_norm,
    rms_norm,
)
from ._operators.optimiser import adamw
from ._operators.pooling import avg_pool, global_avg_pool, global_max_pool, max_pool
from ._operators.products import grouped_matmul, matmul
from ._operators.softmax import cross_entropy, log_softmax, softmax
from ._optimize import optimize, restore

__all__ = [
    "activate",
    "activate_gated",
    "adamw",
    "add",
    "add_layer_norm",
    "add_rms_norm",
    "argmax",
    "argmin",
    "attention",
    "avg_pool",
    "batch_norm",
    "clamp",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cross_entropy",
    "divide",
    "exp",
    "fft",
    "gather",
    "gelu",
    "gelu_tanh",
    "global_avg_pool",
    "global_max_pool",
    "group_norm",
    "grouped_matmul",
    "layer_norm",
    "log",
    "log_softmax",
    "matmul",
    "max",
    "max_pool",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "optimize",
    "relu",
    "restore",
    "rms_norm",
    "rope",
    "sigmoid",
    "silu",
    "softmax",
    "sqrt",
    "subtract",
    "sum",
    "tanh",
    "top_k",
]
