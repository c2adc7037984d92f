"""The form in which packed weights, layers and filters are pickled, as docs/pickles.md defines it.

It holds only Python's own types, so it depends on neither NumPy's pickles nor this package's
private names. Every later version must open it: a new field needs a default, and any other change
a new `VERSION`, with the old one still read.
"""

from __future__ import annotations

import functools
import json
import warnings
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._arrays.inputs import Array
from ._arrays.options import call_options
from ._arrays.results import new_output
from ._arrays.tensor import describe_whole, with_type
from ._base.arguments import Shape
from ._base.dtypes import FLOAT32, INT32, Format, as_format, native
from ._devices.context import Context, context_handle
from ._devices.device_array import DeviceArray
from ._devices.dispatch import on_any_device
from ._ffi import library
from ._format.quantized import Quantized
from ._transfer import to_device

VERSION = 1

State = dict[str, Any]
Fields = dict[str, Any]


def store(owner: object, fields: Fields) -> State:
    """Return the state of an object whose `fields` are JSON's values, arrays or `Quantized`."""
    data: list[bytes] = []
    description = json.dumps(fields, default=functools.partial(_encode, data))
    return {
        "version": VERSION,
        "description": description,
        "data": data,
        "crc32": _checksum(description, data),
        "attributes": {name: x for name, x in vars(owner).items() if not name.startswith("_")},
    }


def load(owner: object, state: object) -> Fields:
    """Check a state, give `owner` the user's attributes, and return the fields.

    Arrays are on the host, and read-only.

    Raises:
        ValueError: The state is damaged, or of a later version.
    """
    what = f"this pickled {type(owner).__name__}"
    if not isinstance(state, dict) or type(version := state.get("version")) is not int:
        raise ValueError(f"{what} is damaged: it has no version")
    if version > VERSION:
        raise ValueError(
            f"{what} is stored in version {version} of the format, but this mulacc reads only up "
            f"to version {VERSION}; upgrade mulacc"
        )
    try:
        description, data, attributes = state["description"], state["data"], {**state["attributes"]}
        is_intact = version > 0 and _checksum(description, data) == state["crc32"]
    except (AttributeError, KeyError, TypeError, UnicodeError):
        raise ValueError(f"{what} is damaged: a part is missing or of the wrong type") from None
    if not is_intact:
        raise ValueError(f"{what} is damaged: its contents do not match their checksum")
    fields: Fields = json.loads(description, object_hook=functools.partial(_decode, data))
    vars(owner).update(attributes)
    return fields


def _checksum(description: str, data: list[bytes]) -> int:
    checksum = zlib.crc32(description.encode("ascii"))
    for part in data:
        checksum = zlib.crc32(part, checksum)
    return checksum


# ---- Arrays ----


def _encode(data: list[bytes], value: Array | DeviceArray | Quantized) -> Fields:
    """Return what stands for a value in the description, and add its bytes to `data`."""
    host = to_device(value, "cpu")
    if isinstance(host, Quantized):
        return _quantized_fields(host)
    if not np.can_cast(host.dtype, complex, "same_kind"):
        raise TypeError(f"an array of dtype {host.dtype} cannot be stored; it must hold numbers")
    data.append(host.astype(native(host), copy=False).tobytes())
    return {"array": host.dtype.name, "shape": host.shape, "data": len(data) - 1}


def _quantized_fields(q: Quantized) -> Fields:
    codes, zero = q._data, q.zero_point
    # Pairs must go along the last axis, and the spare half of a row's last byte must be 0.
    if q._format.is_sub_byte and q.shape and (q._paired != len(q.shape) - 1 or q.shape[-1] % 2):
        rows = object.__new__(Quantized)
        rows._start(q.shape, q._format, None, None, None, None, None)
        rows._allocate(list(range(len(q.shape))))
        rows._join_nibbles(q.codes)
        codes = rows._data
    if zero is not None and np.array_equal(narrow := zero.astype(q._format.carrier), zero):
        zero = narrow
    return {
        "quantized": q.dtype.name,
        "shape": q.shape,
        "codes": codes,
        "scale": q.scale,
        "zero_point": zero,
        "axis": q.axis,
        "group_size": q.group_size,
        "table": q.table,
    }


def _decode(data: list[bytes], fields: Fields) -> object:
    if "array" in fields:
        return np.frombuffer(data[fields["data"]], fields["array"]).reshape(fields["shape"])
    if "quantized" not in fields:
        return fields
    q, shape, form = (
        object.__new__(Quantized),
        tuple(fields["shape"]),
        as_format(fields["quantized"]),
    )
    q._start(
        shape, form, *(fields[x] for x in ("scale", "zero_point", "axis", "group_size", "table"))
    )
    q._paired = len(shape) - 1 if shape and form.is_sub_byte else None
    stored = shape if q._paired is None else (*shape[:-1], (shape[-1] + 1) // 2)
    q._data = fields["codes"].view(form.carrier).reshape(stored)
    return q


# ---- Where an object runs ----


def place_of(owner: object, fields: Fields) -> tuple[str, Context | None]:
    """Return the stored device and context. If there is no such GPU, warn and return the CPU."""
    device, settings = fields["device"], fields["context"]
    try:
        if device != "cpu":
            Context(device=device)
    except (RuntimeError, ValueError) as error:
        warnings.warn(
            f"this {type(owner).__name__} was pickled on {device}, and opens on the CPU: {error}",
            RuntimeWarning,
            stacklevel=3,
        )
        return "cpu", None
    return device, None if settings is None else Context(**settings, device=device)


# ---- Weights ----


class Held(NamedTuple):
    """What an object of the library holds.

    Attributes:
        grid: The shape of the scales, and of the zero points.
        group_size: Along the last axis.
    """

    shape: Shape
    form: Format
    grid: Shape
    has_scales: bool
    has_zeros: bool
    group_size: int | None = None
    table: Array | None = None


@on_any_device
def export(
    owner: object, function: Callable[..., int], handle: object, held: Held, *, transposed: bool
) -> Array | Quantized:
    """Return the row-major weights that one of the library's export functions writes.

    They are on the device of `owner`. With `transposed`, the library sees their transpose.
    """
    keep: list[object] = []
    tensors: list[bytes | None]
    if held.form.is_integer:
        scale = new_output(held.grid, FLOAT32) if held.has_scales else None
        zero = new_output(held.grid, INT32) if held.has_zeros else None
        q = object.__new__(Quantized)
        q._start(held.shape, held.form, scale, zero, None, held.group_size, held.table)
        q._allocate(list(range(len(held.shape))))
        q._clear_spare_nibbles()
        seen = q.T if transposed else q
        tensors = [seen._describe("codes", tuple(range(-len(held.shape), 0)), keep)]
        tensors += (
            None if x is None else describe_whole("entries", x, x.dtype, keep)
            for x in (seen.scale, seen.zero_point)
        )
        weights: Array | Quantized = q
    else:
        weights = floats = new_output(held.shape, held.form.carrier)
        tensor = describe_whole("codes", floats.T if transposed else floats, floats.dtype, keep)
        tensors = [with_type(tensor, held.form.code), None, None]
    library.check(function(context_handle(None), handle, *tensors, call_options(0, None, keep)))
    return weights
