"""The general transform, whose kind may differ from axis to axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from .._arrays.inputs import Array, as_array
from .._base.arguments import Unpack, code_of
from .._devices.dispatch import on_any_device
from .._ffi import abi
from ._call import Options, Sizes, as_sizes, run
from ._plan import Transform

_KINDS = {"forward": abi.FFT_FORWARD, "inverse": abi.FFT_INVERSE, "hartley": abi.FFT_HARTLEY}
_KINDS |= {f"dct{i + 1}": abi.FFT_DCT1 + i for i in range(4)}
_KINDS |= {f"dst{i + 1}": abi.FFT_DST1 + i for i in range(4)}


@on_any_device
def transform(
    x: ArrayLike,
    kinds: str | Sequence[str],
    axes: Sizes = None,
    *,
    orthogonalize: bool = False,
    **options: Unpack[Options],
) -> Array:
    """Return a transform with a kind for each axis, in the shape of `x` and not normalised.

    >>> transform([1, 2, 3, 4], "hartley")
    array([10., -4., -2.,  0.])

    Args:
        x: Real or complex, as the result then is.
        kinds: One for each of `axes`, or one for them all: "forward" or "inverse", which store a
            real spectrum in FFTW's halfcomplex order; or for a real `x`, "dct1" to "dct4", "dst1"
            to "dst4" or "hartley".
        axes: By default the last ones, as many as there are kinds.
        orthogonalize: As in `dct`.
        **options: Those of every transform.
    """
    names = [kinds] if isinstance(kinds, str) else kinds
    codes = tuple(code_of("a kind", name, _KINDS) for name in names)
    chosen = as_sizes("axes", range(-len(codes), 0) if axes is None else axes)
    if not codes or len(codes) not in (1, len(chosen or ())):
        raise ValueError(f"kinds is {kinds!r} and axes is {axes}; each axis needs a kind")
    array = as_array("x", x)
    side: Any = "complex" if array.dtype.kind == "c" else "real"
    spec = Transform(side, side, codes, False, bool(orthogonalize))
    return run(spec, array, None, chosen, None, None, None, options)
