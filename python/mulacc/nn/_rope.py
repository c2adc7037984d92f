"""Rotary position embeddings."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Literal

from numpy.typing import ArrayLike

from .._arrays.call import Call
from .._arrays.indices import as_indices
from .._arrays.inputs import Array, as_array
from .._base.arguments import Unpack, check_size, code_of
from .._base.dtypes import FLOAT32, FLOAT64, FLOATS, supported_type
from .._devices.dispatch import on_any_device
from .._ffi import abi, library
from ._operands import Options

_PAIRINGS = {"halves": abi.ROPE_HALVES, "adjacent": abi.ROPE_ADJACENT}
_pack_params = abi.packer(abi.RopeParams)


@on_any_device
def rope(
    x: ArrayLike,
    cos: ArrayLike,
    sin: ArrayLike,
    positions: ArrayLike | None = None,
    *,
    pairing: Literal["halves", "adjacent"] = "halves",
    **options: Unpack[Options],
) -> Array:
    """Turn each pair `(u, v)` of `x` into `(u * cos - v * sin, v * cos + u * sin)`.

    The result has the memory order of `x`.

    Args:
        x: [batch, heads, tokens, width]. It may also be float64, and then the result is too.
        cos: [positions, pairs]. The pairs are the first `2 * pairs` elements of the width, and any
            after them are copied.
        sin: Likewise.
        positions: Integers that broadcast to [batch, tokens]: each token's row of the tables. By
            default 0, 1, 2 and so on. A bound call reads them, and the tables, at each run.
        pairing: "halves" pairs element `i` with `pairs + i`, as Hugging Face's Llama does.
            "adjacent" pairs `2 i` with `2 i + 1`, as GPT-J and GGUF's Llama do.
        **options: Those of every network operator.

    Raises:
        IndexError: A position is negative, or past the end of the tables.
    """
    return _turn(library.rope, "x", x, cos, sin, positions, pairing, options)


@on_any_device
def rope_gradient(
    dy: ArrayLike,
    cos: ArrayLike,
    sin: ArrayLike,
    positions: ArrayLike | None = None,
    *,
    pairing: Literal["halves", "adjacent"] = "halves",
    **options: Unpack[Options],
) -> Array:
    """Return the gradient of the `x` of `rope`, given that of its result and the same tables."""
    return _turn(library.rope_gradient, "dy", dy, cos, sin, positions, pairing, options)


def _turn(
    function: Callable[..., int],
    name: str,
    x: ArrayLike,
    cos: ArrayLike,
    sin: ArrayLike,
    positions: ArrayLike | None,
    pairing: str,
    options: Options,
) -> Array:
    call, x = Call(**options), as_array(name, x, FLOAT32)
    dtype = supported_type(name, x.dtype, FLOATS)
    check_size(name, x.shape)
    if dtype == FLOAT64:
        result = call.result(x.shape, dtype, x, (FLOAT64,))
        tables: list[bytes | None] = [
            call.input(name, as_array(name, table), FLOAT64)
            for name, table in (("cos", cos), ("sin", sin))
        ]
    else:
        result = call.result(x.shape, dtype, x)
        tables = [call.parameter("cos", cos), call.parameter("sin", sin)]
    places = None if positions is None else as_indices("positions", positions)
    params = _pack_params(
        ctypes.sizeof(abi.RopeParams),
        code_of("pairing", pairing, _PAIRINGS),
        0 if places is None else call.pointer(call.input("positions", places)),
    )
    call.run(function, call.input(name, x), *tables, call.output(result), params)
    return call.returned(result)
