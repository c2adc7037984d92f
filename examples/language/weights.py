"""Packs a file's matrices, as they are stored or in another precision."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

import mulacc
from mulacc import nn

STORAGE = {
    "f32": {},
    "bf16": {"dtype": "bf16"},
    "int8": {"dtype": "int8", "group_size": 128},
    "int4": {"dtype": "uint4", "group_size": 32},
}
# Each of GGUF's formats with blocks of 256 has a stand-in with blocks of 32, for other lengths.
STAND_INS = {
    "q2_k": "q4_0",
    "q3_k": "q4_0",
    "q4_k": "q5_0",
    "q5_k": "q5_1",
    "q6_k": "q8_0",
    "iq4_xs": "iq4_nl",
}
BLOCKS = ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "mxfp4", *STAND_INS)


def storage(precision: str, k: int, is_table: bool = False) -> dict[str, Any]:
    """Return the options of `pack` for a matrix that takes `k` inputs."""
    if is_table:  # A few huge features meet it in the output layer, and 4 bits there ruin a model.
        precision = "q8_0" if precision in BLOCKS else "int8" if precision == "int4" else precision
    if precision in STORAGE:
        return STORAGE[precision]
    if k % 32:
        return {"dtype": "f16"}
    return {"dtype": STAND_INS.get(precision, precision) if k % 256 else precision}


class Tensor(NamedTuple):
    """`data` holds floats, or for a block format the bytes of each row."""

    name: str
    format: str
    shape: tuple[int, ...]
    data: np.ndarray

    def floats(self) -> np.ndarray:
        """Return the values in an array of float32, which is not part of the file."""
        if self.format in BLOCKS:
            k = self.shape[-1]
            rows = self.data.reshape(-1, self.data.shape[-1])
            values = mulacc.pack_blocks(rows, self.format, (len(rows), k)).columns()
        else:
            values = mulacc.cast(self.data, "f32")
        self.require_finite(values)
        return values.reshape(self.shape)

    def require_finite(self, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            raise ValueError(f"the tensor {self.name} holds a NaN or an infinity")


def pack_rows(
    tensors: list[Tensor], precision: str | None, is_table: bool, device: str
) -> mulacc.Packed:
    """Pack [n, k] matrices as one. Without a `precision`, they must share a format, and keep it."""
    k, stored = tensors[0].shape[1], tensors[0].format
    options = storage(precision, k, is_table) if precision else {}
    is_in_blocks = (options.get("dtype") if precision else stored) in BLOCKS
    if device != "cpu" and not is_in_blocks:
        return pack_floats_on_gpu(tensors, precision or "bf16", options, device)
    parts = [tensor.floats() if precision else tensor.data for tensor in tensors]
    rows = np.concatenate(parts) if len(parts) > 1 else parts[0]
    if precision and device == "cpu":
        return mulacc.pack(rows.T, **options)
    if precision:  # Only the CPU quantises to a block format.
        stored = options["dtype"]
        rows = mulacc.encode_blocks(rows.T, stored)
    rows = mulacc.to_device(rows, device) if device != "cpu" else rows
    w = mulacc.pack_blocks(rows, stored, (len(rows), k)) if is_in_blocks else mulacc.pack(rows.T)
    # A bad weight or scale shows in its row's sum, which costs far less than unpacking the rows.
    sums = mulacc.matmul(mulacc.to_device(np.ones(k, np.float32), device), w, out_dtype="f32")
    sums = mulacc.to_device(sums, "cpu")
    for tensor in tensors:
        own, sums = np.split(sums, [tensor.shape[0]])
        tensor.require_finite(own)
    return w


def pack_floats_on_gpu(
    tensors: list[Tensor], precision: str, options: dict[str, Any], device: str
) -> mulacc.Packed:
    """Floats are sent as they are stored. Those that are not quantised become bf16 or f32."""
    k, start = tensors[0].shape[1], 0
    is_narrow = precision == "bf16" or precision in BLOCKS
    dtype = "bf16" if is_narrow else "f32"
    rows = mulacc.DeviceArray((sum(tensor.shape[0] for tensor in tensors), k), dtype, device)
    for tensor in tensors:
        values = tensor.floats() if tensor.format in BLOCKS else tensor.data
        own = rows[start : (start := start + tensor.shape[0])]
        mulacc.cast(mulacc.to_device(values, device), dtype, out=own)
        tensor.require_finite(nn.sum(own, 1, out_dtype="f32").numpy())
    return mulacc.pack(rows.T, **({} if is_narrow else options))


class Linear:
    """Layers that take the same input. Neighbours that share a format are one product."""

    def __init__(
        self,
        tensors: list[Tensor],
        bias: np.ndarray | None,
        precision: str | None,
        device: str,
        is_table: bool = False,
    ) -> None:
        self.products, self.width, self.device = [], 0, device
        for _, run in itertools.groupby(tensors, lambda tensor: precision or tensor.format):
            w = pack_rows(list(run), precision, is_table, device)
            columns = slice(self.width, self.width + w.shape[1])
            self.products.append((w, None if bias is None else bias[columns], columns))
            self.width = columns.stop

    def __call__(self, x: np.ndarray, dtype: DTypeLike = None, **options: object) -> np.ndarray:
        """Return the layers' outputs side by side, by default in the type of `x`."""
        dtype = dtype or x.dtype
        if len(self.products) == 1:
            w, bias, _ = self.products[0]
            return mulacc.matmul(x, w, bias=bias, out_dtype=dtype, **options)
        shape = len(x), self.width
        y = (
            np.empty(shape, dtype)
            if self.device == "cpu"
            else mulacc.DeviceArray(shape, dtype, self.device)
        )
        for w, bias, columns in self.products:
            mulacc.matmul(x, w, bias=bias, out=y[:, columns], **options)
        return y

    def swiglu(self, x: np.ndarray, **options: object) -> np.ndarray:
        """Return the SiLU of the first layer's output, times the second's."""
        if len(self.products) == 1:
            return self(x, activation="silu", gated=True, **options)
        y, half = self(x, **options), self.width // 2
        gate = nn.silu(y[:, :half], reproducible=options["reproducible"])
        return nn.multiply(gate, y[:, half:])

    def rows(self, indices: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """Look tokens up in a table of embeddings."""
        return self.products[0][0].columns(indices, out_dtype=dtype)
