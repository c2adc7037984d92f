"""Continues a text or answers a message, on the CPU or a GPU.

It runs GPT-2, and the Llama family: SmolLM2, Llama 2 and 3, Qwen2 and Mistral.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Iterator

import hub
from language.gpt2 import GPT2
from language.hub_model import HubModel
from language.llama import Llama
from language.model import Model
from language.sampling import Sampling
from language.weights import BLOCKS, STORAGE


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument(
        "--model",
        default="openai-community/gpt2",
        help="a hub name, a folder, a GGUF file, or OWNER/REPOSITORY/FILE.gguf on the hub",
    )
    parser.add_argument("--chat", action="store_true", help="put the prompt in the chat template")
    parser.add_argument("--system", help="a system message; it implies --chat")
    parser.add_argument(
        "--precision",
        choices=[*STORAGE, *BLOCKS],
        metavar="PRECISION",
        help=f"of the weights: {', '.join([*STORAGE, *BLOCKS])}; by default f32 or a GGUF file's, "
        "but on a GPU the Llama family has bf16 for floats",
    )
    parser.add_argument("--tokens", type=int, help="the most to add; by default 40, or 500 in chat")
    parser.add_argument(
        "--temperature", type=float, help="sample; by default take the likeliest token"
    )
    parser.add_argument(
        "--top-k", type=int, help="sample from this many, by default at temperature 1"
    )
    parser.add_argument("--seed", type=int, default=0, help="for sampling")
    parser.add_argument("--reproducible", action="store_true", help="the same bits on every CPU")
    parser.add_argument("--device", default="cpu", help="or cuda")
    parser.add_argument("--speed", action="store_true", help="report tokens a second on stderr")
    return parser.parse_args()


def open_model(name: str) -> Model:
    if not name.lower().endswith(".gguf"):
        return HubModel(name)
    from language.gguf_model import GGUFModel  # Other models run without the gguf package.

    return GGUFModel(name)


def timed(tokens: Iterator[int], seconds: list[float]) -> Iterator[int]:
    """Note how long each token takes."""
    start = time.perf_counter()
    for token in tokens:
        seconds.append(time.perf_counter() - start)
        yield token
        start = time.perf_counter()


def report_speed(prompt: list[int], seconds: list[float]) -> None:
    """The first token takes the prompt's time, and the second also that of binding a step."""
    rates = [f"{len(prompt)} of the prompt at {len(prompt) / first:.0f}" for first in seconds[:1]]
    if steps := seconds[2:]:
        rates.append(f"{len(steps)} more at {len(steps) / sum(steps):.1f}")
    print("Tokens a second:", ", ".join(rates) or "none were made", file=sys.stderr)


def main() -> None:
    arguments = parse_arguments()
    name, chat = arguments.model, arguments.chat or arguments.system is not None
    precision, device = arguments.precision, arguments.device
    temperature = arguments.temperature
    if temperature is None:
        temperature = 0 if arguments.top_k is None else 1
    sampling = Sampling(temperature, arguments.top_k, arguments.seed)
    model = open_model(name)
    text = model.text()
    prompt = text.chat(arguments.prompt, arguments.system) if chat else text.plain(arguments.prompt)

    room, count = model.context - len(prompt), arguments.tokens
    if count is None:
        count = max(1, min(500 if chat else 40, room))
    if count < 0:
        raise ValueError(f"--tokens is {count}; it cannot be negative")
    if count > room:
        raise ValueError(
            f"the prompt has {len(prompt)} tokens and --tokens is {count}, "
            f"but the model takes {model.context} in all"
        )
    if model.architecture == "gpt2":
        network = GPT2(name, precision or "f32", arguments.reproducible, device)
    else:
        network = Llama(
            model, len(prompt) + count, precision, arguments.reproducible, device=device
        )

    seconds = []
    tokens = timed(itertools.islice(network.generate(prompt, sampling), count), seconds)
    tokens = itertools.takewhile(lambda token: token not in text.stops, tokens)
    for piece in text.stream(tokens if chat else itertools.chain(prompt, tokens)):
        print(piece, end="", flush=True)
    print()
    if arguments.speed:
        report_speed(prompt, seconds)


if __name__ == "__main__":
    hub.run(main)
