"""The gguf package's reader, made to say where a file is damaged."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np

# Vocabularies are far shorter. A damaged length would have the package read weights as items.
MAX_ITEMS = 2**22


class Reader(gguf.GGUFReader):
    """Has the file's keys in `values`, and its tensors in `named`."""

    def __init__(self, path: Path) -> None:
        self.values, self.named, self.part = {}, {}, "the header"
        try:
            super().__init__(path)
        except (ArithmeticError, LookupError, ValueError) as error:
            raise ValueError(f"{path.name}: cannot read {self.part}: {error}") from error

    def _get(self, offset: int, dtype: Any, count: int = 1, **_: object) -> np.ndarray:  # noqa: ANN401
        """The package's own version reads past the end in silence, and is much slower."""
        if self.byte_order == "S":
            raise ValueError("the file is big-endian")
        if int(offset) + int(count) * np.dtype(dtype).itemsize > len(self.data):
            raise ValueError("the file ends too soon")
        return np.frombuffer(self.data, dtype, int(count), int(offset))

    def _build_fields(self, offset: int, count: int) -> int:
        for _ in range(count):
            name = self._get_str(offset)[1].tobytes()
            key = name.decode()
            self.part = f"the key {key}"
            value = offset + 8 + len(name)  # An array has its type, its items' type and its length.
            is_array = self._get(value, np.uint32)[0] == gguf.GGUFValueType.ARRAY
            if is_array and (items := self._get(value + 8, np.uint64)[0]) > MAX_ITEMS:
                raise ValueError(f"it claims to have {items} items")
            offset = super()._build_fields(offset, 1)
            self.values[key] = self.fields[key].contents()
            self.part = f"what follows the key {key}"
        self.part = "the list of tensors"
        return offset

    def _build_tensors(self, start: int, fields: list[gguf.ReaderField]) -> None:
        for field in fields:
            self.part = f"the tensor {field.name}"
            if field.name in self.named:
                raise ValueError("the file has two of that name")
            super()._build_tensors(start, [field])
            self.named[field.name] = self.tensors[0]
