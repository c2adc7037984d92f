"""Classifies photos with one of timm's ResNets."""

import argparse
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

import hub
import mulacc
from mulacc import nn

PRECISIONS = ("f32", "bf16", "int8")


class ResNet:
    """Each layer is one call: convolution, batch norm, residual and ReLU."""

    def __init__(
        self, model: str, precision: str = "f32", calibration: Iterable = (), device: str = "cpu"
    ) -> None:
        weights = hub.Weights(model)
        self.put = functools.partial(mulacc.to_device, device=device)
        self.fc = mulacc.pack(self.put(weights["fc.weight"].T)), self.put(weights["fc.bias"])
        self.blocks = [
            f"layer{stage}.{i}"
            for stage in range(1, 5)
            for i in range(64)
            if f"layer{stage}.{i}.conv1.weight" in weights
        ]
        self.depth = 3 if "layer1.0.conv3.weight" in weights else 2
        self.ranges = None
        self.codings = calibrate(ResNet(model), calibration) if precision == "int8" else {}
        self.precision, self.layers = precision, {}
        self.add(weights, "conv1", "bn1", 2, "relu")
        for block in self.blocks:
            stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
            for i in range(1, self.depth + 1):
                step = stride if i == self.depth - 1 else 1
                self.add(weights, f"{block}.conv{i}", f"{block}.bn{i}", step, "relu")
            if f"{block}.downsample.0.weight" in weights:
                self.add(weights, f"{block}.downsample.0", f"{block}.downsample.1", stride, None)
        hub.trim()

    def add(
        self, weights: hub.Weights, name: str, norm: str, stride: int, activation: str | None
    ) -> None:
        parts = (weights[f"{norm}.{x}"] for x in ("running_mean", "running_var", "weight", "bias"))
        w, bias = nn.fold_batch_norm(weights[f"{name}.weight"], None, *parts)
        w = (
            mulacc.quantize(w, axis=0)
            if self.precision == "int8"
            else mulacc.cast(w, self.precision)
        )
        self.layers[name] = mulacc.Conv2d(
            self.put(w), bias, stride, w.shape[2] // 2, activation=activation
        )

    def note_range(self, name: str, x: Any) -> Any:  # noqa: ANN401
        if self.ranges is not None:
            self.ranges.setdefault(name, []).extend([nn.min(x), nn.max(x)])
        return x

    def layer(self, name: str, x: Any, residual: Any = None) -> Any:  # noqa: ANN401
        """The result takes the place of the residual."""
        if self.precision != "int8":
            return self.note_range(name, self.layers[name](x, c=residual, out=residual))
        scale, zero = self.codings[name]
        y = self.layers[name](
            x, c=residual, out_dtype="uint8", out_scale=scale, out_zero_point=zero
        )
        return mulacc.Quantized(y, scale, zero)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        if self.precision == "int8":
            scale, zero = self.codings["input"]
            x = mulacc.quantize(images, "uint8", scale=scale, zero_point=zero)
        else:
            x = self.note_range("input", mulacc.cast(images, self.precision))
        x = nn.max_pool(self.layer("conv1", x), 3, 2, 1)
        for block in self.blocks:
            y = x
            for i in range(1, self.depth):
                y = self.layer(f"{block}.conv{i}", y)
            if f"{block}.downsample.0" in self.layers:
                x = self.layer(f"{block}.downsample.0", x)
            x = self.layer(f"{block}.conv{self.depth}", y, x)
        features = nn.global_avg_pool(x, out_dtype="f32")[:, :, 0, 0]
        return mulacc.matmul(features, self.fc[0], bias=self.fc[1])


def calibrate(network: ResNet, images: Iterable[np.ndarray]) -> dict[str, tuple]:
    """Return each layer's scale and zero point, which cover all that it gives for the images."""
    network.ranges = {}
    for image in images:
        network(image)
    return {
        name: mulacc.choose_scales(np.float32(seen), "uint8")
        for name, seen in network.ranges.items()
    }


def read_photo(path: Path, config: dict[str, Any]) -> np.ndarray:
    """Return the middle of the photo, normalised, as a channels-last batch of one."""
    how = config["pretrained_cfg"]
    with Image.open(path) as file:
        photo = ImageOps.exif_transpose(file)
    if photo.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        photo = photo.convert("I").point(lambda value: value / 257)
    margin = (1 - how["crop_pct"]) / 2
    photo = ImageOps.fit(
        photo.convert("RGB"), how["input_size"][1:], Image.Resampling.BICUBIC, margin
    )
    x = mulacc.dequantize(mulacc.Quantized(np.asarray(photo), 1 / 255))
    return nn.divide(nn.subtract(x, how["mean"]), how["std"]).transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--model", default="timm/resnet50.a1_in1k", help="a hub name or a folder")
    parser.add_argument("--precision", choices=PRECISIONS, default="f32")
    parser.add_argument("--calibrate", nargs="+", type=Path, help="for int8; by default the photos")
    parser.add_argument("--device", default="cpu", help="or cuda")
    arguments = parser.parse_args()

    config = hub.read_config(arguments.model)
    if "pretrained_cfg" not in config:
        raise ValueError(f"{arguments.model} is not one of timm's models")
    names = dict(enumerate(config.get("label_names", ())))
    if (
        not names
        and config["num_classes"] == 1000
        and not Path(arguments.model).expanduser().is_dir()
    ):
        names = {int(i): x for i, x in hub.read_config("microsoft/resnet-50")["id2label"].items()}
    calibration = (read_photo(path, config) for path in arguments.calibrate or arguments.photos)
    network = ResNet(arguments.model, arguments.precision, calibration, arguments.device)
    image = network.put(read_photo(arguments.photos[0], config))
    shown = min(5, network.fc[0].shape[1])
    likeliest = mulacc.capture(lambda: nn.top_k(nn.softmax(network(image)[0]), shown))
    for path in arguments.photos:
        image[...] = read_photo(path, config)
        best = [mulacc.to_device(x, "cpu") for x in likeliest()]
        print(path)
        for chance, label in zip(*best, strict=True):
            print(f"{chance:7.1%}  {names.get(label, f'class {label}')}")


if __name__ == "__main__":
    hub.run(main)
