"""Holds the examples' f32 results against PyTorch's, and measures what lower precisions cost.

Run it with examples/ on PYTHONPATH.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import torch
import transformers

import classify
import generate
import hub
import rivals
import speech
from mulacc import nn


def error(ours: np.ndarray, theirs: torch.Tensor) -> float:
    """Relative to the largest."""
    found = float(np.abs(ours - np.asarray(theirs)).max() / np.abs(np.asarray(theirs)).max())
    assert found < 1e-4, found
    return found


def resnet(name: str) -> None:
    photos = [classify.read_photo(path, hub.read_config(name)) for path in rivals.PHOTOS]
    model, exact = rivals.resnet(name), classify.ResNet(name)
    expected = [model(torch.from_numpy(x))[0] for x in photos]
    worst = max(error(exact(x)[0], y) for x, y in zip(photos, expected, strict=True))
    print(f"{name} on {len(photos)} photos: f32 error {worst:.1e}")
    for precision in classify.PRECISIONS[1:]:
        shared = firsts = 0
        for half in (0, 1):  # Each half is classified after calibrating on the other.
            network = classify.ResNet(name, precision, photos[1 - half :: 2])
            for x, y in zip(photos[half::2], expected[half::2], strict=True):
                ours, theirs = nn.top_k(network(x)[0], 5)[1].tolist(), y.topk(5).indices.tolist()
                shared, firsts = shared + len({*ours} & {*theirs}), firsts + (ours[0] == theirs[0])
        agreement = shared / 5 / len(photos)
        print(f"  {precision}: top-5 agreement {agreement:.1%}, the same first class on {firsts}")


def gpt2(name: str, text: str) -> None:
    tokens = np.array(transformers.AutoTokenizer.from_pretrained(name)(text).input_ids)
    model, exact = rivals.gpt2(name), generate.GPT2(name)
    prompt = tokens[:200]
    logits = exact.logits(prompt, np.arange(200), np.array(200), 200)
    worst = error(logits, model(torch.from_numpy(prompt)[None]).logits[0])
    theirs = model.generate(torch.from_numpy(prompt)[None], max_new_tokens=64, do_sample=False)[
        0, 200:
    ].tolist()
    assert list(itertools.islice(exact.generate(prompt.tolist()), len(theirs))) == theirs
    print(f"{name}: f32 error {worst:.1e}, the same {len(theirs)} greedy tokens")
    length = len(exact.places)
    windows = tokens[: len(tokens) // length * length].reshape(-1, length)
    for precision in generate.STORAGE:
        network = generate.GPT2(name, precision)
        losses = [
            nn.cross_entropy(
                network.logits(x, np.arange(length), np.array(length), length)[:-1], x[1:]
            )
            for x in windows
        ]
        print(
            f"  {precision}: perplexity {np.exp(np.mean(losses)):.2f} on {windows.size} tokens",
            flush=True,
        )


def whisper(name: str, sound: Path) -> None:
    encoder = speech.Encoder(name)
    audio = speech.read_audio(sound)[: encoder.samples]
    front_end = transformers.WhisperFeatureExtractor.from_pretrained(name)
    features = front_end(audio, sampling_rate=speech.RATE, return_tensors="pt").input_features
    mel, expected = (
        encoder.log_mel(audio),
        rivals.whisper_encoder(name)(features).last_hidden_state[0],
    )
    errors = error(mel.T, features[0]), error(encoder(mel), expected)
    print(f"{name}: f32 error {errors[0]:.1e} in log-mel, {errors[1]:.1e} in the end")


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="of at least 1024 tokens")
    parser.add_argument("sound", type=Path)
    arguments = parser.parse_args()
    whisper("openai/whisper-tiny", arguments.sound)
    for name in ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"):
        resnet(name)
    for name in ("distilbert/distilgpt2", "openai-community/gpt2"):
        gpt2(name, arguments.text.read_text("utf-8-sig"))


if __name__ == "__main__":
    main()
