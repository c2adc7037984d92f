"""Runs Whisper's log-mel front end and its encoder on a sound file, 30 seconds at a time."""

import argparse
import math
from pathlib import Path

import numpy as np
import scipy.signal
import soundfile

import hub
import mulacc
from mulacc import nn

RATE, FRAME, HOP = 16000, 400, 160


def mel_filters(count: int) -> np.ndarray:
    """Slaney's triangles of equal area, as [bins, count]: linear to 1 kHz, then logarithmic."""
    step = math.log(6.4) / 27
    mels = np.linspace(0, 15 + math.log(RATE / 2000) / step, count + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(FRAME, 1 / RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.float32([np.interp(hertz, x, [0, 2 / (x[2] - x[0]), 0]) for x in corners]).T


class Encoder:
    def __init__(self, model: str) -> None:
        weights = hub.Weights(model, "model.encoder.")
        self.places = weights["embed_positions.weight"]
        config = hub.read_config(model)
        self.heads, self.depth = config["encoder_attention_heads"], config["encoder_layers"]
        self.samples = 2 * len(self.places) * HOP
        # Each bin's row comes twice, to add the squares of its real and imaginary parts.
        self.filters = mulacc.pack(mel_filters(config["num_mel_bins"]).repeat(2, axis=0))
        self.convolutions = [
            mulacc.Conv1d(
                weights[f"conv{i}.weight"], weights[f"conv{i}.bias"], i, 1, activation="gelu"
            )
            for i in (1, 2)
        ]
        self.parts = {}
        for name in weights.names:
            if name.startswith("layer") and (layer := name.removesuffix(".weight")) != name:
                w, bias = weights[name], weights.get(f"{layer}.bias")
                self.parts[layer] = w if w.ndim == 1 else mulacc.pack(w.T), bias

    def log_mel(self, audio: np.ndarray) -> np.ndarray:
        """Return [frames, mels] for up to `samples` of sound, which silence fills out."""
        padded = np.zeros(self.samples, np.float32)
        nn.copy(audio, out=padded[: len(audio)])
        spectra = mulacc.signal.stft(padded, nperseg=FRAME, noverlap=FRAME - HOP, boundary="even")[
            2
        ]
        parts = spectra.T[:-1].view(np.float32)
        # The transform has divided by the window's sum.
        x = mulacc.matmul(nn.multiply(parts, parts), self.filters, alpha=(FRAME / 2) ** 2)
        x = nn.multiply(nn.log(nn.maximum(x, 1e-10)), 1 / math.log(10))
        return nn.divide(nn.add(nn.maximum(x, nn.subtract(nn.max(x), 8)), 4), 4)

    def linear(self, name: str, x: np.ndarray, **options: object) -> np.ndarray:
        w, bias = self.parts[name]
        return mulacc.matmul(x, w, bias=bias, **options)

    def __call__(self, mel: np.ndarray) -> np.ndarray:
        first, second = self.convolutions
        x = second(first(mel.T), addend=self.places.T).T
        for layer in (f"layers.{i}" for i in range(self.depth)):
            y = nn.layer_norm(x, *self.parts[f"{layer}.self_attn_layer_norm"])
            q, k, v = (self.linear(f"{layer}.self_attn.{name}_proj", y) for name in "qkv")
            q, k, v, by_head = (
                t.reshape(1, len(x), self.heads, -1).swapaxes(1, 2) for t in (q, k, v, y)
            )
            nn.attention(q, k, v, out=by_head)
            self.linear(f"{layer}.self_attn.out_proj", y, c=x, out=x)
            nn.layer_norm(x, *self.parts[f"{layer}.final_layer_norm"], out=y)
            self.linear(
                f"{layer}.fc2", self.linear(f"{layer}.fc1", y, activation="gelu"), c=x, out=x
            )
        return nn.layer_norm(x, *self.parts["layer_norm"], out=x)


def read_audio(path: Path) -> np.ndarray:
    """Return one channel at `RATE`."""
    try:
        with path.open("rb") as file:
            channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"{path}: {error.error_string}") from None
    if not len(channels):
        raise ValueError(f"{path} holds no sound")
    return scipy.signal.resample_poly(nn.mean(channels, 1), RATE, rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sound", type=Path, help="such as a WAV file, at any rate")
    parser.add_argument("--model", default="openai/whisper-tiny", help="a hub name or a folder")
    parser.add_argument("--output", type=Path, help="a new .npy file for the encoder's vectors")
    arguments = parser.parse_args()

    audio, encoder = read_audio(arguments.sound), Encoder(arguments.model)
    pieces = (audio[i : i + encoder.samples] for i in range(0, len(audio), encoder.samples))
    vectors = np.concatenate([encoder(encoder.log_mel(piece)) for piece in pieces])
    vectors = vectors[: math.ceil(len(audio) / (2 * HOP))]
    print(f"{len(audio) / RATE:.1f} s of sound gave {len(vectors)} vectors of {vectors.shape[1]}")
    if arguments.output:
        with arguments.output.open("xb") as file:
            np.save(file, vectors)


if __name__ == "__main__":
    hub.run(main)
