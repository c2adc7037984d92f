"""Runs PyTorch's own samples of its operators with acceleration on, forward and backward.

It is a program of its own because importing those samples changes PyTorch's global settings. Its
arguments are the names of the types. It prints what was served, as JSON.
"""

import collections
import json
import re
import sys

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

from accelerated import TOLERANCES, accelerated, assert_no_worse, outcome, widened

NAMES = re.compile(
    r"(add|b|baddb)?mm|(add)?mv|matmul|einsum|inner|tensordot|linalg\.(multi_dot|matrix_power)"
    r"|nn\.functional\.((bi)?linear|conv(_transpose)?\dd|scaled_dot_product_attention)"
    r"|.*flash_attention_for_cpu|fft\.i?[rh]?fft[2n]?|i?stft"
)

# The samples of attention have so few keys that they are served only when every call is. Their
# scores reach the hundreds, where one ulp moves a gradient by 1e-4, in PyTorch's kernel too.
FORCED_ATTENTION = TOLERANCES | {torch.float32: (5e-6, 1e-4)}


def with_gradients(op, arguments):
    """The results, and then the gradients of a weighted sum of the first."""

    def fresh(x):
        is_leaf = isinstance(x, torch.Tensor) and x.requires_grad
        return x.detach().requires_grad_() if is_leaf else x

    positional, named = arguments = tree_map(fresh, arguments)
    torch.manual_seed(0)
    results = tree_leaves(op(*positional, **named))
    leaves = [x for x in tree_leaves(arguments) if getattr(x, "requires_grad", False)]
    if not results[0].requires_grad:
        return results
    # Sixteenths are exact in every type.
    dy = (torch.arange(results[0].numel()) * 7 % 31 / 16 - 1).view(results[0].shape)
    gradients = torch.autograd.grad(results[0], leaves, dy.to(results[0].dtype), allow_unused=True)
    return [*results, *gradients]


def check(op, sample):
    """Checks it as a program would meet it, and then with every call served. Returns the counts."""
    arguments = (sample.input, *sample.args), sample.kwargs

    def wide(x):
        return widened(x).requires_grad_(x.requires_grad) if isinstance(x, torch.Tensor) else x

    theirs = outcome(lambda: with_gradients(op, arguments))
    exact = outcome(lambda: with_gradients(op, tree_map(wide, arguments)))
    for every_call in False, True:
        with accelerated(every_call=every_call) as counts:
            ours = outcome(lambda: with_gradients(op, arguments))
        if isinstance(theirs, tuple):
            assert ours == theirs
        else:
            assert isinstance(ours, list), ours
            is_forced = every_call and "attention" in op.name
            assert_no_worse(ours, theirs, exact, FORCED_ATTENTION if is_forced else TOLERANCES)
    return counts


def samples_of(op, dtype):
    if dtype in op.supported_dtypes("cpu"):
        differentiable = dtype in op.supported_backward_dtypes("cpu")
        for sample in op.sample_inputs("cpu", dtype, requires_grad=differentiable):
            yield sample
            yield sample.noncontiguous()
    if dtype == torch.float32 and op.error_inputs_func:
        yield from (error.sample_input for error in op.error_inputs("cpu"))


def main():
    torch.set_num_threads(1)
    samples, calls, failures = 0, collections.Counter(), []
    for op in op_db:
        # The other variants are sparse, or for GPUs.
        if not NAMES.fullmatch(op.name) or op.variant_test_name not in ("", "decomposed"):
            continue
        for name in sys.argv[1:]:
            for sample in samples_of(op, getattr(torch, name)):
                samples += 1
                try:
                    counts = check(op, sample)
                except AssertionError as error:
                    failures.append(f"{op.name} {name} {sample.summary()}: {error}")
                else:
                    calls.update({f"{key[0]} {name}": n for key, n in counts.items() if not key[1]})
    print(json.dumps({"samples": samples, "served": calls, "failures": failures}))


if __name__ == "__main__":
    main()
