"""The backend that `scipy.fft.set_backend` and `set_global_backend` take."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from .._devices.context import info
from .._devices.device_array import is_on_gpu
from . import _cosine, _fourier

# This maps each transform's name to the function and the position of its `workers` argument.
_TRANSFORMS: dict[str, tuple[Callable[..., object], int]] = {
    name: (function, position)
    for module, position in ((_fourier, 5), (_cosine, 6))
    for name, function in vars(module).items()
    if not name.startswith("_") and getattr(function, "__module__", None) == module.__name__
}


def _with_workers(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], default: int) -> object:
    """Return our transform, on `default` threads unless the arguments say how many."""
    function, position = _TRANSFORMS[name]
    args, kwargs = args or (kwargs["x"],), {k: v for k, v in kwargs.items() if k != "x"}
    given = [np.asarray(args[0]), *args[1:]]
    if len(given) > position:
        given[position] = default if given[position] is None else given[position]
    elif kwargs.get("workers") is None:
        kwargs["workers"] = default
    return function(*given, **kwargs)


class Backend:
    """Serves every call of scipy.fft, on the threads that `workers` or `set_workers` allow.

    What mulacc lacks is passed to SciPy's own code. Declining it would raise, because a global
    backend takes the place of SciPy's, and `only=True` rules SciPy's out.
    """

    __ua_domain__ = "numpy.scipy.fft"

    @staticmethod
    def __ua_function__(
        method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> object:
        """Return what `method(*args, **kwargs)` should."""
        import scipy.fft  # Only SciPy calls this, and mulacc does not need SciPy.

        x = args[0] if args else kwargs.get("x")
        is_ours = method.__name__ in _TRANSFORMS
        if not isinstance(x, np.ndarray | list | tuple):
            if os.environ.get("SCIPY_ARRAY_API"):  # The result is then an array of x's library.
                is_ours = False
            elif is_on_gpu(x):  # SciPy cannot read it either, but another backend may.
                return NotImplemented
        if is_ours:
            try:
                return _with_workers(method.__name__, args, kwargs, scipy.fft.get_workers())
            except (TypeError, ValueError):
                # SciPy either takes these arguments, or raises the error that its callers expect.
                # A bad MULACC_* variable is the one cause that it would hide, so `info` raises it.
                info()
        with scipy.fft.set_backend("scipy", only=True):
            return method(*args, **kwargs)
