"""What the network examples share: a model's files, and reporting bad input."""

import ctypes
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError
from safetensors import SafetensorError, safe_open

import mulacc

FLOAT_BYTES = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2}
INDEX = "model.safetensors.index.json"


def model_file(model: str, name: str) -> str:
    """Return the path of a file in a model's folder, or in its repository on the hub."""
    folder = Path(model).expanduser()
    try:
        return str(folder / name) if folder.is_dir() else hf_hub_download(model, name)
    except HFValidationError as error:
        raise ValueError(f"{model} is neither a folder nor a name on the hub") from error
    except EntryNotFoundError as error:
        raise FileNotFoundError(f"cannot fetch {name} of {model}: {error}") from error


def has_file(model: str, name: str) -> bool:
    try:
        return Path(model_file(model, name)).exists()
    except FileNotFoundError:
        return False


def read_config(model: str, name: str = "config.json") -> dict[str, Any]:
    try:
        config = json.loads(Path(model_file(model, name)).read_bytes())
    except (json.JSONDecodeError, UnicodeError) as error:
        raise ValueError(f"{name} is damaged: {error}") from error
    if not isinstance(config, dict):
        raise ValueError(f"{name} does not hold a JSON object")
    return config


def weight_files(model: str) -> list[str]:
    """Return the name of the one file of weights, or those of its shards."""
    if has_file(model, "model.safetensors") or not has_file(model, INDEX):
        return ["model.safetensors"]
    places = read_config(model, INDEX).get("weight_map")
    if not isinstance(places, dict) or any(Path(str(x)).name != x for x in places.values()):
        raise ValueError(f"weight_map in {INDEX} must give each tensor a file in the same folder")
    return sorted(set(places.values()))


def blame(path: Path, error: SafetensorError) -> NoReturn:
    """Name the tensor for which safetensors refuses a file, which its own message does not."""
    size, fault = path.stat().st_size, str(error)
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length if length < size else 0))
        header.pop("__metadata__", None)
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            (start, end), kind, shape = entry["data_offsets"], entry["dtype"], entry["shape"]
            if 8 + length + end > size:
                fault = f"the file ends before the end of the tensor {name}"
                break
            if kind not in FLOAT_BYTES:  # A suspect, unless a later tensor is plainly damaged.
                fault = f"the tensor {name} has the type {kind}"
            elif end - start != math.prod(shape) * FLOAT_BYTES[kind]:
                fault = f"the tensor {name} has the shape {shape}, but {end - start} bytes"
                break
    except (AttributeError, KeyError, TypeError, ValueError):
        fault = f"its list of tensors is damaged ({error})"
    raise ValueError(f"{path.name}: {fault}") from error


class Weights:
    """A model's tensors, each read as float32 when it is asked for. Names may lack the `prefix`."""

    def __init__(self, model: str, prefix: str = "") -> None:
        self.names = {}
        for part in weight_files(model):
            path = Path(model_file(model, part))
            try:
                file = safe_open(path, "numpy")
            except SafetensorError as error:
                blame(path, error)
            self.names |= {x.removeprefix(prefix): (file, x) for x in file.keys()}  # noqa: SIM118

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def get(self, name: str) -> Any:  # noqa: ANN401
        return self[name] if name in self else None  # noqa: SIM401

    def __getitem__(self, name: str) -> Any:  # noqa: ANN401
        tensor = self.stored(name)
        return tensor if tensor.dtype == "float32" else mulacc.cast(tensor, "f32")

    def stored(self, name: str) -> np.ndarray:
        """Read a tensor in the type that it has in the file."""
        if name not in self:
            raise ValueError(f"the model has no tensor {name}")
        file, key = self.names[name]
        if (kind := file.get_slice(key).get_dtype()) not in FLOAT_BYTES:
            raise ValueError(f"the tensor {name} has the type {kind}, which is not supported")
        return file.get_tensor(key)


def trim() -> None:
    """Give back the memory of loading's temporary arrays, which the C library's allocator keeps."""
    ctypes.CDLL(None).malloc_trim(0)


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except (MemoryError, OSError, RuntimeError, ValueError, SafetensorError) as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {' '.join(str(error).split())}")
