"""Runs a call of PyTorch with and without acceleration, and holds the one to the other."""

import contextlib

import torch

import mulacc
from mulacc._accelerate import acceleration
from mulacc._accelerate.hosts import torch as host

# Those of torch.testing.assert_close: relative, and then absolute.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.complex64: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
    torch.complex128: (1e-7, 1e-7),
}


@contextlib.contextmanager
def accelerated(*, every_call=True, amx=False):
    """Yields a dict that is then filled with the calls of each (operator, reason for leaving it).

    With `every_call`, mulacc also serves those that it would leave for their speed.
    """
    mulacc.accelerate()
    had_amx, host.has_amx.value, host.takes_slow_calls.value = host.has_amx.value, amx, every_call
    acceleration.start_counting()
    counts = {}
    try:
        yield counts
    finally:
        mulacc.accelerate(False)
        host.has_amx.value, host.takes_slow_calls.value = had_amx, False
        for row in acceleration.rows():
            counts[row.operator.removeprefix("torch "), row.reason] = row.calls


def served(counts):
    return {operator for operator, reason in counts if reason is None}


def outcome(call):
    """The tensors that a call gives, or the type and text of its error."""
    try:
        result = call()
    except (RuntimeError, ValueError, IndexError, TypeError, AssertionError) as error:
        return type(error), str(error)
    return [x for x in (result if isinstance(result, tuple | list) else [result]) if x is not None]


def layout(x):
    """The stride of an axis with one element says nothing."""
    strides = [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]
    return x.dtype, x.shape, strides if x.numel() else None


def assert_no_worse(ours, theirs, exact, tolerances=TOLERANCES):
    """Each error is within PyTorch's tolerance, or within twice PyTorch's own largest error."""
    assert list(map(layout, ours)) == list(map(layout, theirs))
    for got, own, right in zip(ours, theirs, exact, strict=True):
        if not got.numel():
            continue
        relative, absolute = tolerances[got.dtype]
        got, own, right = (x.detach().to(right.dtype) for x in (got, own, right))
        own_error = (own - right).abs().nan_to_num(0, 0, 0).max().item()
        torch.testing.assert_close(
            got, right, rtol=relative, atol=max(absolute, 2 * own_error), equal_nan=True
        )


def widened(x):
    if isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex()):
        wide = torch.promote_types(x.dtype, torch.float64)
        return x.detach().to(wide, memory_format=torch.contiguous_format, copy=True)
    return x
