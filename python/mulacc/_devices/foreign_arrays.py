"""Views other libraries' arrays on a GPU, and keeps them alive for the work that uses them."""

import sys
from collections.abc import Callable

from .backend import DEFAULT, Backend
from .device_array import DeviceArray
from .discovery import Gpu
from .keep_alive import EVERY_STREAM, hold
from .memory import Memory


class _Borrowed(Memory):
    """Memory whose lender would reuse it at once, as JAX does, even under a queued kernel."""

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            hold(self.gpu, EVERY_STREAM if self.readers else DEFAULT, self.owner, 0)


def borrow(backend: Backend, name: str, value: object, *, written: bool = False) -> DeviceArray:
    """Return a view of another library's array, ordered with that library's work."""
    loan = backend.borrow(name, value, written=written)
    gpu = Gpu(backend, loan.number)
    if loan.lender:  # Its memory need not be held.
        memory = Memory(gpu, loan.lender(gpu.number) or DEFAULT, loan.owner)
    else:
        memory = (_Borrowed if loan.is_capsule else Memory)(gpu, DEFAULT, loan.owner)
    memory.read_only = loan.read_only
    memory.frameworks.update(loan.frameworks)
    array = DeviceArray._over(memory, loan.layout)
    if not loan.is_capsule:
        memory.at_end(None, array.nbytes)
    return array
