"""What the network examples share: a model's files, and reporting bad input."""

import ctypes
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from safetensors import SafetensorError, safe_open

import mulacc


def model_file(model: str, name: str) -> str:
    """Return the path of a file in a model's folder, or in its repository on the hub."""
    folder = Path(model).expanduser()
    return str(folder / name) if folder.is_dir() else hf_hub_download(model, name)


def read_config(model: str) -> dict[str, Any]:
    return json.loads(Path(model_file(model, "config.json")).read_bytes())


class Weights:
    """A model's tensors, each read as float32 when it is asked for. Names may lack the `prefix`."""

    def __init__(self, model: str, prefix: str = "") -> None:
        self.file = safe_open(model_file(model, "model.safetensors"), "numpy")
        self.names = {name.removeprefix(prefix): name for name in self.file.keys()}  # noqa: SIM118

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def get(self, name: str) -> Any:  # noqa: ANN401
        return self[name] if name in self else None  # noqa: SIM401

    def __getitem__(self, name: str) -> Any:  # noqa: ANN401
        if name not in self:
            raise ValueError(f"the model has no tensor {name}, so it is of another kind")
        tensor = self.file.get_tensor(self.names[name])
        return tensor if tensor.dtype == "float32" else mulacc.cast(tensor, "f32")


def trim() -> None:
    """Give back the memory of loading's temporary arrays, which the C library's allocator keeps."""
    ctypes.CDLL(None).malloc_trim(0)


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")
