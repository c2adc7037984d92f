"""Makes the bound calls of a layer follow its bias when that is replaced."""

import ctypes
from collections.abc import Iterable

from .._arrays.inputs import Array
from .._devices.device_array import DeviceArray
from .._devices.streams import Place
from .._epilogue.terms import term_pointer
from .._ffi import abi, library
from .._format.quantized import Quantized
from .call import PreparedCall

Bias = Array | Quantized | None


class BoundEpilogue:
    """The mulacc_epilogue of one bound call, which can be given another bias.

    Attributes:
        address: Of the struct.
    """

    def __init__(self, ending: PreparedCall) -> None:
        """Copy that of a call."""
        self._struct = abi.Epilogue.from_buffer_copy(ending.epilogue)
        self._dtype, self._axes = ending.types.written, tuple(range(-ending.result.ndim, 0))
        self._keep: list[object] = []
        self.address = ctypes.addressof(self._struct)

    def describe(self, bias: Array | Quantized) -> tuple[int, list[object]]:
        """Return the arguments of `point_at` for a bias, or raise if the call cannot take it."""
        keep: list[object] = []
        return term_pointer("bias", bias, self._dtype, self._axes, keep), keep

    def point_at(self, tensor: int, keep: list[object]) -> None:
        """Use another bias from the next run on."""
        self._struct.bias, self._keep = tensor, keep


def _device_parts(bias: Bias) -> Iterable[object]:
    return bias._parts if isinstance(bias, Quantized) else (bias,)


def _form(bias: Bias) -> list[object]:
    """Return all that a graph remembers of a bias, but for its addresses."""
    form: list[object] = [
        (x.shape, x.strides, x.dtype) if isinstance(x, DeviceArray) else None
        for x in _device_parts(bias)
    ]
    if isinstance(bias, Quantized):
        form += bias.dtype, bias.axis, bias.group_size, bias.table is None or bias.table.tolist()
    return form


def fits_in(old: Bias, new: Bias) -> bool:
    """Whether `overwrite` can take them."""
    return _form(old) == _form(new)


def overwrite(where: Place, old: Bias, new: Bias) -> None:
    """Copy one bias on a GPU over another, where the graphs that use that will find it."""
    for to, source in zip(_device_parts(old), _device_parts(new), strict=True):
        if isinstance(to, DeviceArray) and isinstance(source, DeviceArray):
            where.used.extend((to._memory, source._memory))
            low, size = to._span()
            ends = to.pointer + low, source.pointer + low
            library.check(library.memcpy(where.context, *ends, size, where.queue.handle))
