"""PyTorch: loads libmulacc_torch, and holds each of its operators to PyTorch's own."""

import contextlib
import ctypes
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..report import Row
from . import load_library

# The verdicts of integrations/torch/operator.h, in order.
_REASONS = (
    None,
    "a type that mulacc does not take",
    "PyTorch has AMX for this type",
    "mulacc would be no faster",
    "an unusual layout, size or option",
)


class _Tally(ctypes.Structure):
    _fields_ = (("calls", ctypes.c_int64), ("nanoseconds", ctypes.c_int64))


class _Operator(ctypes.Structure):
    """The start of `struct aten_operator`."""

    _fields_ = (("name", ctypes.c_char_p), ("tally", _Tally * len(_REASONS)))


_library = load_library("libmulacc_torch.so")
_library.mla_torch_start.restype = ctypes.c_char_p
_library.mla_torch_switch.restype = ctypes.c_bool
_counts = ctypes.c_bool.in_dll(_library, "mla_torch_counts")
takes_slow_calls = ctypes.c_bool.in_dll(_library, "mla_torch_takes_slow_calls")
has_amx = ctypes.c_bool.in_dll(_library, "mla_torch_has_amx")


def _start() -> bytes | None:
    """Return why nothing can be served, if that is so."""
    isa = {"AVX512": 2, "AVX2": 1}.get(torch.backends.cpu.get_cpu_capability(), 0)
    return _library.mla_torch_start(isa)  # type: ignore[no-any-return]


def _operators() -> Iterator[_Operator]:
    first = ctypes.c_void_p.in_dll(_library, "mla_torch_operators")
    addresses = ctypes.pointer(first)
    for index in itertools.takewhile(addresses.__getitem__, itertools.count()):
        yield _Operator.from_address(addresses[index])


def _switch(operator: _Operator, enabled: bool) -> bool:
    return bool(_library.mla_torch_switch(ctypes.byref(operator), enabled))


def _samples() -> dict[str, Callable[[], Any]]:
    """Return a small call of each operator, in which every argument matters.

    They are in f64, which autocast leaves alone, and draw nothing from PyTorch's generator.
    """
    aten = torch.ops.aten

    def x(*shape: int) -> torch.Tensor:
        values = [math.sin(i * i + shape[-1]) for i in range(math.prod(shape))]
        return torch.tensor(values, dtype=torch.float64, device="cpu").view(shape)

    def spectrum() -> torch.Tensor:
        return torch.view_as_complex(x(2, 3, 5, 2))

    image, weights, steps = x(2, 4, 7, 9), x(6, 2, 3, 2), ([2, 1], [1, 0], [1, 2], False, [0, 0], 2)
    heads = x(2, 3, 5, 8), x(2, 3, 7, 8), -x(2, 3, 7, 8)
    options = {"is_causal": True, "attn_mask": x(5, 7), "scale": 0.3}
    attention = aten._scaled_dot_product_flash_attention_for_cpu
    attention_backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    return {
        "mm": lambda: torch.mm(x(3, 4), x(4, 5)),
        "addmm": lambda: torch.addmm(x(5), x(3, 4), x(4, 5), beta=2, alpha=0.3),
        "_addmm_activation": lambda: torch._addmm_activation(x(5), x(3, 4), x(4, 5), use_gelu=True),
        "bmm": lambda: torch.bmm(x(2, 3, 4), x(2, 4, 5)),
        "baddbmm": lambda: torch.baddbmm(x(3, 5), x(2, 3, 4), x(2, 4, 5), beta=0.3, alpha=2),
        "addmv": lambda: torch.addmv(x(3), x(3, 4), x(4), beta=2, alpha=0.3),
        "convolution": lambda: aten.convolution(image, weights, x(6), *steps),
        "convolution_backward": lambda: aten.convolution_backward(
            x(2, 6, 4, 7), image, weights, [6], *steps, [True] * 3
        ),
        "flash_attention": lambda: attention(*heads, **options),
        "flash_attention_backward": lambda: attention_backward(
            -heads[0], *heads, *attention(*heads, **options), 0.0, **options
        ),
        "_fft_c2c": lambda: aten._fft_c2c(spectrum(), [0, 2], 1, False),
        "_fft_r2c": lambda: aten._fft_r2c(x(2, 4, 5), [2, 1], 2, False),
        "_fft_c2r": lambda: aten._fft_c2r(spectrum(), [2, 1], 0, 4),
    }


def _agree(got: Any, expected: Any) -> bool:  # noqa: ANN401
    if isinstance(expected, tuple):
        return all(map(_agree, got, expected))
    is_alike = (got.shape, got.stride()) == (expected.shape, expected.stride())
    pairs = zip(got.flatten().tolist(), expected.flatten().tolist(), strict=True)
    return is_alike and all(abs(ours - theirs) < 1e-10 for ours, theirs in pairs)


def _fault(operator: _Operator, sample: Callable[[], Any]) -> str | None:
    """Return why an operator must stay PyTorch's, if it must."""
    try:
        expected = sample()  # This also has a dispatch stub choose its kernel.
        if not _switch(operator, True):
            return "this build of PyTorch offers no way in"
        got = sample()
        if not operator.tally[0].calls:
            return "mulacc did not serve its check"
        return None if _agree(got, expected) else "its result differs from PyTorch's"
    except Exception as error:
        return f"its check failed with {error!r}"
    finally:
        _switch(operator, False)


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Keep OpenMP's team from starting, since a child that is forked after that would hang.

    `torch.set_num_threads` would do more, and not all of it can be undone.
    """
    threads = torch.get_num_threads()
    pytorch = ctypes.CDLL("libtorch_cpu.so")
    set_threads = getattr(pytorch, "omp_set_num_threads", lambda _: None)
    set_threads(1)
    try:
        yield
    finally:
        set_threads(threads)


class Host:
    """PyTorch's operators that have passed their checks."""

    def __init__(self) -> None:
        self.missed: list[str] = []
        self._operators: list[_Operator] = []
        if obstacle := _start():
            self.missed.append(f"torch {torch.__version__}: {obstacle.decode(errors='replace')}")
        else:
            with _one_thread():
                self._check()

    def _check(self) -> None:
        samples = _samples()
        _counts.value = takes_slow_calls.value = True
        for operator in _operators():
            name = operator.name.decode()
            if fault := _fault(operator, samples[name]):
                self.missed.append(f"torch {name}: {fault}")
            else:
                self._operators.append(operator)
        _counts.value = takes_slow_calls.value = False

    def switch(self, enabled: bool) -> None:
        """Send PyTorch's calls to mulacc, or back to its own kernels."""
        for operator in self._operators:
            _switch(operator, enabled)

    def start_counting(self) -> None:
        """Count and time the calls from now on, starting from zero."""
        for operator in self._operators:
            ctypes.memset(operator.tally, 0, ctypes.sizeof(operator.tally))
        _counts.value = True

    def rows(self) -> Iterator[Row]:
        """Yield what has been counted."""
        for operator in self._operators:
            for reason, tally in zip(_REASONS, operator.tally, strict=True):
                if tally.calls:
                    name = f"torch {operator.name.decode()}"
                    yield Row(name, reason, tally.calls, tally.nanoseconds / 1e9)
