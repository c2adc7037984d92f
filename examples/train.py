"""Trains a small network on mulacc alone, in bfloat16 and in float32.

It is a convolutional one for scikit-learn's digits, or the GPT of train_gpt.py for a text.
Activations, their gradients and the weights that products read have the chosen precision. The
master weights, their gradients and the optimiser's state are float32.
"""

import argparse
import copy
import functools
import itertools
import math
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import mulacc
import train_gpt
from mulacc import nn

CHANNELS, BATCH, DROPOUT, MOMENTUM, RATE = (1, 32, 64), 32, 0.25, 0.9, 0.02
REPORTED_STEPS = 50


class Network:
    """Twice convolution, batch norm and ReLU; then pooling, dropout and a dense layer."""

    def __init__(self, precision: str, seed: int, device: str = "cpu") -> None:
        self.put = functools.partial(mulacc.to_device, device=device)
        self.precision, self.random = precision, nn.Philox(seed)
        self.weights = {
            "dense": self.random.normal(0, 0.01, (16 * CHANNELS[-1], 10)),
            "bias": np.zeros(10, "f"),
        }
        self.statistics = []
        for i, (inputs, outputs) in enumerate(itertools.pairwise(CHANNELS)):
            self.weights[f"conv{i}"] = self.random.normal(
                0, math.sqrt(2 / (9 * inputs)), (outputs, inputs, 3, 3)
            )
            self.weights[f"gain{i}"], self.weights[f"shift{i}"] = (
                np.ones(outputs, "f"),
                np.zeros(outputs, "f"),
            )
            self.statistics.append([self.put(np.full(outputs, value, "f")) for value in (0, 1)])
        self.velocities = {name: self.put(np.zeros_like(w)) for name, w in self.weights.items()}
        self.weights = {name: self.put(w) for name, w in self.weights.items()}

    def rounded(self, name: str) -> np.ndarray:
        return mulacc.cast(self.weights[name], self.precision)

    def forward(self, images: np.ndarray, training: bool) -> np.ndarray:
        x, self.layers = mulacc.cast(self.put(images), self.precision), []
        x = x.reshape(*x.shape, 1).transpose(0, 3, 1, 2)  # The one channel is last in memory.
        for i, statistics in enumerate(self.statistics):
            y = mulacc.conv2d(x, self.rounded(f"conv{i}"), padding=1)
            z = nn.batch_norm(
                y, *statistics, self.weights[f"gain{i}"], self.weights[f"shift{i}"], training
            )
            self.layers.append((x, y, z))
            x = nn.relu(z, out=z)
        x, self.chosen = nn.max_pool(x, 2, return_indices=True)
        self.dropper = copy.copy(self.random)
        self.features = self.random.dropout(
            x.transpose(0, 2, 3, 1).reshape(len(x), -1), DROPOUT * training
        )
        return mulacc.matmul(self.features, self.rounded("dense"), bias=self.weights["bias"])

    def backward(self, dy: np.ndarray) -> dict[str, np.ndarray]:
        found = {
            "dense": mulacc.matmul(self.features.T, dy, out_dtype="f32"),
            "bias": nn.sum(dy, 0, out_dtype="f32"),
        }
        dy = self.dropper.dropout(mulacc.matmul(dy, self.rounded("dense").T), DROPOUT)
        dy = dy.reshape(len(dy), 4, 4, -1).transpose(0, 3, 1, 2)
        dy = nn.max_pool_gradient(self.layers[-1][2].shape, dy, self.chosen, 2)
        for i, (x, y, z) in reversed(list(enumerate(self.layers))):
            dy = nn.activate_gradient(z, dy, "relu")
            dy, found[f"gain{i}"], found[f"shift{i}"] = nn.batch_norm_gradient(
                y, dy, self.weights[f"gain{i}"]
            )
            w = self.rounded(f"conv{i}")
            found[f"conv{i}"] = mulacc.conv2d_weight(x, w.shape, dy, padding=1, out_dtype="f32")
            dy = mulacc.conv2d_input(x.shape, w, dy, padding=1) if i else None
        return found

    def learn(self, images: np.ndarray, labels: np.ndarray, rate: float) -> None:
        _, dy = nn.cross_entropy(self.forward(images, True), self.put(labels), gradient=True)
        for name, gradient in self.backward(dy).items():
            w, velocity = self.weights[name], self.velocities[name]
            nn.add(nn.multiply(velocity, MOMENTUM), gradient, out=velocity)
            nn.subtract(w, nn.multiply(velocity, rate), out=w)


def train_on_digits(arguments: argparse.Namespace) -> None:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    images = mulacc.cast(digits.images, "f32")
    known, held_out, labels, answers = train_test_split(
        nn.divide(images, 16), digits.target, test_size=0.25, random_state=arguments.seed
    )
    for precision in ("bf16", "f32"):
        network = Network(precision, arguments.seed, arguments.device)
        for epoch in range(arguments.epochs):
            _, order = nn.top_k(network.random.uniform(size=len(known)), len(known))
            rate = RATE * (1 + math.cos(math.pi * epoch / arguments.epochs)) / 2
            for batch in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
                network.learn(nn.gather(known, batch), labels[batch], rate)
        guesses = mulacc.to_device(nn.argmax(network.forward(held_out, False), 1), "cpu")
        print(f"{precision}: {np.mean(guesses == answers):.2%} of {len(answers)} held-out images")


def train_on_text(arguments: argparse.Namespace, text: bytes) -> None:
    for precision in ("bf16", "f32"):
        model = train_gpt.Gpt(train_gpt.Sizes(), precision, arguments.seed)
        start, losses = time.perf_counter(), []
        for step, loss in enumerate(
            train_gpt.train(model, text, arguments.steps, arguments.seed), 1
        ):
            losses.append(loss)
            if step % REPORTED_STEPS == 0 or step == arguments.steps:
                print(f"{precision}: step {step}, loss {np.mean(losses):.3f}", flush=True)
                losses.clear()
        print(
            f"{precision}: {1000 * (time.perf_counter() - start) / arguments.steps:.0f} ms a step"
        )
        written = train_gpt.sample(model, text[: model.sizes.context], 300, arguments.seed)
        print(written.decode(errors="replace"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=("digits", "gpt"), default="digits")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=12, help="for the digits")
    parser.add_argument("--device", default="cpu", help="or cuda, for the digits")
    parser.add_argument("--steps", type=int, default=600, help="for the GPT")
    parser.add_argument("--text", type=Path, help="for the GPT; by default Python's own reference")
    arguments = parser.parse_args()
    if arguments.model == "digits":
        if arguments.text:
            parser.error("--text goes with --model gpt")
        train_on_digits(arguments)
        return
    if arguments.device != "cpu" or arguments.steps < 1:
        parser.error("the GPT trains only on the CPU, and for at least one step")
    try:
        text = arguments.text.read_bytes() if arguments.text else "".join(topics.values()).encode()
    except OSError as error:
        parser.error(str(error))
    if len(text) <= (context := train_gpt.Sizes().context):
        parser.error(f"the text has {len(text)} bytes; it must have more than {context}")
    train_on_text(arguments, text)


if __name__ == "__main__":
    main()
