"""Loads one example's model, and holds the process's growth against what the model needs.

Run it with examples/ on PYTHONPATH.
"""

import argparse
import os
from pathlib import Path

import numpy as np

import classify
import generate
import hub
import mulacc
import speech


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def held(value: object) -> int:
    """The bytes of the arrays and packed weights within a value."""
    if isinstance(value, dict):
        return held(list(value.values()))
    return sum(map(held, value)) if isinstance(value, list | tuple) else getattr(value, "nbytes", 0)


def main() -> None:
    models = {
        "resnet": "timm/resnet50.a1_in1k",
        "gpt2": "openai-community/gpt2",
        "whisper": "openai/whisper-tiny",
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=models)
    parser.add_argument("precision")
    arguments = parser.parse_args()
    name, precision = models[arguments.model], arguments.precision
    hub.read_config(name)
    photo = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    mulacc.matmul(photo, photo)
    before = resident()
    if arguments.model == "resnet":
        network = classify.ResNet(name, precision, [photo])
    elif arguments.model == "gpt2":
        network = generate.GPT2(name, precision)
        network.cache.fill(0)
    else:
        network = speech.Encoder(name)
    grown, needed = resident() - before, held(vars(network))
    print(
        f"{name} {precision}: grew {grown / 1e6:.0f} MB, {grown / needed:.2f} of weights and cache"
    )


if __name__ == "__main__":
    main()
