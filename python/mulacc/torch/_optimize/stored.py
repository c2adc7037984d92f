"""The form in which an optimized model is pickled, as docs/pickles.md defines it.

Every later version must open it: a new field needs a default, and any other change a new `VERSION`,
with the old one still read.
"""

# ruff: noqa: ANN401 - a model may pass anything to a function

from __future__ import annotations

from typing import Any

import torch

from . import specs
from .filters import Filter
from .modules import Optimized, Settings, adopt
from .precision import Precision
from .snapshot import ATTRIBUTE
from .stores import Fields, Matrix, Store
from .weight import Weight, weight_of

VERSION = 1


def restore(version: int, fields: dict[str, Any]) -> Any:
    """Make a module or a weight of an optimized model again. Its pickle calls this.

    Raises:
        ValueError: A later mulacc wrote the pickle, in a later version of the format.
    """
    if version > VERSION:
        raise ValueError(
            f"this optimized model is stored in version {version} of the format, but this mulacc "
            f"reads only up to version {VERSION}; upgrade mulacc"
        )
    if fields["kind"] != "module":
        with torch.inference_mode(False):
            return weight_of(_store_of(fields), fields["flipped"])
    module = fields["module"]
    if isinstance(module, type):
        module = object.__new__(module)
    adopt(module, Settings(fields["fuse"], fields["was_trainable"]))
    return module


restore.__module__ = "mulacc.torch"


def _store_of(fields: Fields) -> Store:
    like, plain = fields["like"], fields["plain"]  # `map_location` moves these.
    spec = specs.spec(fields["shape"], fields["strides"], like.dtype, like.device)
    precision = Precision(**fields["precision"])
    precision.check_device(like.device)
    if plain is not None and plain.is_inference():
        plain = plain.clone()
    store: Store
    if fields["kind"] == "matrix":
        store = Matrix(spec, precision, plain)
        store.packed = [x and x._on(str(like.device)) for x in fields["packed"]]
    else:
        store = Filter(spec, precision, plain, fields["transposed"])
        store.ranges = fields["ranges"]
        if fields["stored"] is not None:
            store.hold(fields["stored"], fields["scales"])
    store.is_exposed, store.is_written = fields["exposed"], fields["written"]
    return store


def _reduce_weight(weight: Weight, protocol: object) -> tuple[Any, ...]:
    return restore, (VERSION, weight.store.fields() | {"flipped": weight.is_flipped})


def _reduce_module(module: Any, protocol: object) -> tuple[Any, ...]:
    original = module._original_class
    fields = {"kind": "module", "module": original, **module._settings._asdict()}
    twin = object.__new__(original)
    vars(twin).update({name: x for name, x in vars(module).items() if name != ATTRIBUTE})
    hooks = "__reduce__", "__reduce_ex__", "__deepcopy__"
    if all(getattr(original, x, None) is getattr(object, x, None) for x in hooks):
        return restore, (VERSION, fields), twin.__getstate__()
    return restore, (
        VERSION,
        fields | {"module": twin},
    )  # It has its own way, as a graph module has.


Weight.__reduce_ex__ = _reduce_weight  # type: ignore[assignment, method-assign]
Optimized.__reduce_ex__ = _reduce_module  # type: ignore[method-assign]
Optimized.__deepcopy__ = None  # type: ignore[attr-defined]
