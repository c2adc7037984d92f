"""Lets keys hold PyTorch's tensors, which C reads through DLPack's exchange table."""

import contextlib
import ctypes
import operator
import sys
from typing import Any

from . import host

# In the table, the low half of the first word is DLPack's major version.
_MAJOR_VERSION, _DESCRIBE_WORD = 1, 5
# PyTorch 2.11 has words 2 and 22, and 2.16 has 2 and 21. It limits an implementation to 26 words.
_TENSOR_WORDS, _IMPLEMENTATION_WORDS = 4, 26
was_tried = False


def _find(value: int, address: int, count: int) -> int:
    """Return the first of `count` words that has this value, reading no further than that."""
    return operator.indexOf((ctypes.c_size_t * count).from_address(address), value)


def _find_dispatch_keys(torch: Any) -> list[int]:  # noqa: ANN401
    """Return the two words that lead from a tensor to its dispatch keys, or raise ValueError.

    A lazily negated tensor differs from a plain one only in those, and `is_neg` would hand over the
    GIL. So they are found by their values in a tensor that is made for the purpose.
    """
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        probe = torch.empty(1, device="cpu")
        implementation = probe._cdata
        plain = torch._C._dispatch_keys(probe).raw_repr()
        word = _find(plain, implementation, _IMPLEMENTATION_WORDS)
        torch._C._set_neg(probe, True)
        negated = torch._C._dispatch_keys(probe).raw_repr()
    if plain == negated or _find(negated, implementation, word + 1) != word:
        raise ValueError("the word is not that of the dispatch keys")
    return [_find(implementation, id(probe), _TENSOR_WORDS), word]


def admit() -> None:
    """Tell the helper of tensors. Those of a PyTorch that lacks any of this just have no key."""
    global was_tried
    was_tried, torch = True, sys.modules["torch"]
    with contextlib.suppress(AttributeError, KeyError, RuntimeError, ValueError):
        table = host.words_in(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
        forward_mode, level = vars(torch.autograd.forward_ad), sys.intern("_current_level")
        is_known = table[0] % 2**32 == _MAJOR_VERSION and type(forward_mode[level]) is int
        if is_known and table[_DESCRIBE_WORD]:
            questions = torch.is_grad_enabled, torch._C._is_torch_function_mode_enabled
            objects = *questions, torch._C._increment_version, forward_mode, level
            words = [table[_DESCRIBE_WORD], *_find_dispatch_keys(torch)]
            host.fill("mla_python_torch", words, (*objects, sys.intern("requires_grad")))
            host.add_kind(host.Kind.TENSOR, (torch.Tensor, torch.nn.Parameter))
            host.add_kind(host.Kind.A_TUPLE, (torch.Size,))
