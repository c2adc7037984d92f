"""The operators that a network needs between its products and convolutions.

>>> import mulacc
>>> mulacc.nn.softmax([[0, 0], [5, 5]])
array([[0.5, 0.5],
       [0.5, 0.5]], dtype=float32)

Arrays are float32, bfloat16 or float16, with any strides. The arithmetic is float32, and a result
is rounded once. A float64 input is refused, since it would lose accuracy unasked, except by
`attention`, `rope` and their gradients; but numbers, lists, masks, weights and biases are rounded
to float32.

Every operator takes these options:
    out: Where to write the result, which is then returned. For a result of an input's shape, it may
        be that input.
    out_dtype: The result's type; by default that of `out`, else the input's.
    reproducible: Give a result the same bits on every CPU, whatever the layouts and the other rows.
    context: Limits the threads or the instruction set for this call.
    stream: For operands on a GPU, where to enqueue the work; by default theirs.

Raises:
    TypeError: An array has another dtype.
    ValueError: Shapes do not match, or an option has a bad value. Nothing has been written.
"""

from .._base.variants import share_help
from ._adamw import adamw
from ._attention import attention, attention_gradient
from ._elementwise import (
    activate,
    activate_gradient,
    add,
    clamp,
    copy,
    divide,
    exp,
    gelu,
    gelu_tanh,
    log,
    maximum,
    minimum,
    multiply,
    relu,
    sigmoid,
    silu,
    sqrt,
    subtract,
    tanh,
)
from ._gated import activate_gated, activate_gated_gradient
from ._group_norm import group_norm, group_norm_gradient
from ._norm_gradients import (
    layer_norm_gradient,
    log_softmax_gradient,
    rms_norm_gradient,
    softmax_gradient,
)
from ._norms import (
    add_layer_norm,
    add_rms_norm,
    batch_norm,
    batch_norm_gradient,
    cross_entropy,
    fold_batch_norm,
    layer_norm,
    log_softmax,
    rms_norm,
    softmax,
)
from ._pooling import (
    avg_pool,
    avg_pool_gradient,
    global_avg_pool,
    global_max_pool,
    max_pool,
    max_pool_gradient,
)
from ._random import Philox
from ._rope import rope, rope_gradient
from ._scatter_add import scatter_add
from ._selection import argmax, argmin, gather, max, mean, min, scatter, sum, top_k

__all__ = [
    "Philox",
    "activate",
    "activate_gated",
    "activate_gated_gradient",
    "activate_gradient",
    "adamw",
    "add",
    "add_layer_norm",
    "add_rms_norm",
    "argmax",
    "argmin",
    "attention",
    "attention_gradient",
    "avg_pool",
    "avg_pool_gradient",
    "batch_norm",
    "batch_norm_gradient",
    "clamp",
    "copy",
    "cross_entropy",
    "divide",
    "exp",
    "fold_batch_norm",
    "gather",
    "gelu",
    "gelu_tanh",
    "global_avg_pool",
    "global_max_pool",
    "group_norm",
    "group_norm_gradient",
    "layer_norm",
    "layer_norm_gradient",
    "log",
    "log_softmax",
    "log_softmax_gradient",
    "max",
    "max_pool",
    "max_pool_gradient",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "relu",
    "rms_norm",
    "rms_norm_gradient",
    "rope",
    "rope_gradient",
    "scatter",
    "scatter_add",
    "sigmoid",
    "silu",
    "softmax",
    "softmax_gradient",
    "sqrt",
    "subtract",
    "sum",
    "tanh",
    "top_k",
]

share_help(globals(), "Arrays are float32")
