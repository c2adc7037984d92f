"""What holds a parameter's elements: a plain tensor at first, and later their packed forms."""

from __future__ import annotations

import abc
import copy
import threading
from typing import Any, ClassVar

import torch

from ..._gemm import Packed
from .precision import Precision
from .specs import Spec

Fields = dict[str, Any]
# Threads may call one model at once, and its first call packs.
changing = threading.RLock()


class Store(abc.ABC):
    """The elements of one parameter.

    Attributes:
        plain: They as a tensor, unless only packed forms are left.
        is_exposed: Whether the model uses `plain` in other ways, so that packing must not drop it.
        is_written: Whether the model has written to `plain`, so that it is never packed again.
        exposures: How many stores of any model have been exposed.
    """

    exposures: ClassVar[int] = 0

    def __init__(self, spec: Spec, precision: Precision, plain: torch.Tensor | None) -> None:
        self.spec, self.precision, self.plain = spec, precision, plain
        self.is_exposed = self.is_written = False
        self._version = 0 if plain is None else plain._version

    @abc.abstractmethod
    def _unpack(self) -> torch.Tensor:
        """Return the elements of a packed form, in a new tensor with the parameter's spec."""

    @abc.abstractmethod
    def _packed_fields(self) -> Fields:
        """Return the packed forms, as a pickle holds them."""

    def values(self) -> torch.Tensor:
        """Return the elements, to be read only."""
        with changing:
            return self._unpack() if self.plain is None else self.plain

    def expose(self) -> torch.Tensor:
        """Return the tensor on which PyTorch may do anything from now on."""
        if not self.is_exposed or self.plain is None:
            with changing, torch.inference_mode(False):  # An inference tensor has no version.
                if self.plain is None:
                    self.plain = self._unpack()
                    self._version = self.plain._version
                self.is_exposed = True
                Store.exposures += 1
        return self.plain

    def is_packable(self) -> bool:
        """Whether the packed forms hold the elements that the model last saw."""
        if self.is_exposed and self.plain is not None and self.plain._version != self._version:
            self.is_written = True
        return not self.is_written

    def copy(self) -> Store:
        """Return an independent store with the same packed forms."""
        with changing, torch.inference_mode(False):
            self.is_packable()
            twin = copy.copy(self)
            vars(twin).update(
                {k: x.copy() for k, x in vars(self).items() if type(x) in (list, dict)}
            )
            if self.plain is not None:
                twin.plain = self.plain.clone()
                twin._version = twin.plain._version
        return twin

    def fields(self) -> Fields:
        """Return what a pickle holds of it."""
        with changing:
            return {
                "shape": tuple(self.spec.shape),
                "strides": self.spec.strides,
                "like": torch.empty(0, dtype=self.spec.dtype, device=self.spec.device),
                "precision": self.precision._asdict(),
                "written": not self.is_packable(),
                "exposed": self.is_exposed,
                "plain": self.plain,
                **self._packed_fields(),
            }


class Matrix(Store):
    """A parameter with two axes. It is packed for each way round that a product takes it."""

    def __init__(self, spec: Spec, precision: Precision, plain: torch.Tensor | None) -> None:
        super().__init__(spec, precision, plain)
        self.packed: list[Packed | None] = [None, None]  # itself, and its transpose

    def factor(self, is_transposed: bool) -> Packed | torch.Tensor:
        """Return the matrix or its transpose, as the second operand of a product."""
        if self.is_exposed and not self.is_packable():
            return self.expose().T if is_transposed else self.expose()
        if (packed := self.packed[is_transposed]) is None:
            with changing:
                values = self.values()
                packed = self.precision.pack(values.T if is_transposed else values)
                self.packed[is_transposed] = packed
                if not self.is_exposed:
                    self.plain = None
        return packed

    def rows(self, indices: torch.Tensor) -> torch.Tensor:
        """Return embeddings."""
        if (plain := self.plain) is not None:
            # Were it quantised later, the next call would give other embeddings than this one.
            if self.precision.weights is not None:
                self.expose()
            return torch.embedding(plain, indices)
        if indices.is_cpu and indices.min() < 0:  # mulacc would count it from the end.
            raise IndexError(f"the index {indices.min()} of an embedding is negative")
        out = indices.new_empty((*indices.shape, self.spec.shape[1]), dtype=self.spec.dtype)
        return self._read(indices.contiguous(), out)

    def _read(self, indices: torch.Tensor | None, out: torch.Tensor) -> torch.Tensor:
        itself, transpose = self.packed
        if transpose is not None:
            transpose.columns(indices, out=out)
        elif itself is not None:
            itself.rows(indices, out=out)
        return out

    def _unpack(self) -> torch.Tensor:
        return self._read(None, self.spec.allocate())

    def _packed_fields(self) -> Fields:
        return {"kind": "matrix", "packed": list(self.packed)}
