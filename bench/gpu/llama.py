"""Times the Llama example on a GPU beside eager transformers, and the products that it is made of.

The model has Llama 3 8B's shapes and random bf16 weights.
"""

import argparse
import itertools
import statistics
import sys
import time
from pathlib import Path

import torch

import mulacc
from timing import compare, copies_for

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from language.hub_model import HubModel
from language.llama import Llama
from language.model import Keys
from language.sampling import GREEDY, Sampling

LLAMA_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500000.0},
}
PROMPT, DEPTHS, STEPS = 2048, (128, 2048), 64
SAMPLINGS = {"greedy": GREEDY, "top 50": Sampling(0.8, 50)}
# Both sides round every activation to bf16, at different points, through 32 layers.
LOGITS_TOLERANCE = 0.1
# These are (k, n) in Llama 3 8B, Qwen2 1.5B and Llama 3 70B.
PROJECTIONS = [(4096, 6144), (4096, 4096), (14336, 4096), (1536, 2048), (8960, 1536), (28672, 8192)]
FEED_FORWARDS = [(4096, 14336), (1536, 8960), (8192, 28672)]


class Loaded(HubModel):
    """A model that transformers holds on the GPU. It stands in for its own file of weights."""

    def __init__(self, peer: torch.nn.Module) -> None:
        self.config, self.architecture = Keys("the config", peer.config.to_dict()), "llama"
        self.weights, self.tensors = self, peer.state_dict()
        self.unused = set(self.tensors)

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def stored(self, name: str) -> object:
        tensor = self.tensors[name]
        return mulacc.to_device(tensor, "cuda" if tensor.ndim == 2 else "cpu")


def bandwidth() -> float:
    """Return the bytes a second of a copy, counting both ways, or of a sum if that is faster."""
    x = torch.randn(1 << 29, device="cuda")
    y, sums = torch.empty_like(x), torch.empty(1 << 15, device="cuda")
    rows = x.view(len(sums), -1)
    ours, theirs, _ = compare(
        lambda _: mulacc.nn.sum(rows, 1, out=sums), lambda _: torch.sum(rows, 1, out=sums)
    )
    copy = min(compare(lambda _: mulacc.nn.copy(x, out=y), lambda _: y.copy_(x))[:2])
    rates = 2 * x.nbytes / copy, x.nbytes / min(ours, theirs)
    print(f"A copy moves {rates[0] / 1e12:.2f} TB/s, and a sum reads {rates[1] / 1e12:.2f}")
    return max(rates)


def summarise(name: str, figures: list[float]) -> None:
    print(
        f"{name}: geometric mean {statistics.geometric_mean(figures):.2f}, least {min(figures):.2f}"
    )


def distance(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found.float() - expected.float()).norm() / expected.float().norm())


def make_models() -> tuple[Llama, torch.nn.Module]:
    import transformers  # This takes seconds, and only one set needs it.

    config = transformers.LlamaConfig(**LLAMA_8B)
    with torch.device("cuda"):
        peer = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    peer.eval().requires_grad_(False)
    return Llama(Loaded(peer), max(DEPTHS) + STEPS + 2, device="cuda"), peer


def seconds_a_token(ours: Llama, prompt: list[int], sampling: Sampling) -> float:
    """Time the example's own loop, in which the host waits for each token."""
    tokens = ours.generate(prompt, sampling)
    next(tokens), next(tokens)  # These take the prompt's time, and that of capturing the graph.
    start = time.perf_counter()
    count = len(list(itertools.islice(tokens, STEPS)))
    return (time.perf_counter() - start) / count


@torch.inference_mode()
def time_model(ours: Llama, peer: torch.nn.Module, rate: float) -> None:
    tokens = torch.randint(LLAMA_8B["vocab_size"], (1, PROMPT), device="cuda")
    prompt, expected = tokens[0].tolist(), peer(tokens, logits_to_keep=1).logits[0]
    # The second takes the last token again, alone, as a step of generation does.
    found = ours.read(prompt), ours.read(prompt[-1:], PROMPT - 1)
    errors = [distance(torch.from_dlpack(logits), expected) for logits in found]
    print(f"The logits differ by {errors[0]:.3f} after a prompt, and {errors[1]:.3f} after a step")
    if not all(error < LOGITS_TOLERANCE for error in errors):
        raise SystemExit("The logits do not agree with transformers'")

    own, theirs, ratio = compare(
        lambda _: next(ours.generate(prompt)),
        lambda _: int(peer(tokens, logits_to_keep=1).logits.argmax()),
        in_graphs=False,
    )
    attention = peer.config._attn_implementation
    print(
        f"A prompt of {PROMPT}: {own * 1e3:.1f} ms, against {theirs * 1e3:.1f} for transformers",
        f"with {attention}; the ratio is {ratio:.2f}",
    )

    size = sum(w.nbytes for name, w in peer.named_parameters() if "embed_tokens" not in name)
    print(f"Reading a token's {size / 1e9:.1f} GB of weights takes {size / rate * 1e3:.2f} ms")
    print("depth sampling    ms tokens/s share")
    shares = []
    for depth, name in itertools.product(DEPTHS, SAMPLINGS):
        seconds = seconds_a_token(ours, prompt[:depth], SAMPLINGS[name])
        shares.append(size / rate / seconds)
        print(
            f"{depth:5} {name:8} {seconds * 1e3:5.2f} {1 / seconds:8.1f} {shares[-1]:5.2f}",
            flush=True,
        )
    summarise("Generation's share of that speed", shares)

    wide = {depth: seconds_a_token(ours, prompt[:depth], GREEDY) for depth in DEPTHS}
    narrow = Llama(Loaded(peer), ours.length, "int4", device="cuda")
    for depth in DEPTHS:
        seconds = seconds_a_token(narrow, prompt[:depth], GREEDY)
        print(
            f"With int4 weights, at a depth of {depth}: {seconds * 1e3:.2f} ms a token,",
            f"which is {wide[depth] / seconds:.2f} times as fast",
        )


def time_product(m: int, k: int, n: int, gated: bool, rate: float) -> float:
    """Print a row, and return the ratio. PyTorch has one product for both of SwiGLU's halves."""
    x = torch.randn(m, k, dtype=torch.bfloat16, device="cuda")
    w = torch.randn(n * (1 + gated), k, dtype=torch.bfloat16, device="cuda").mul_(k**-0.5)
    weights = [w.clone().T for _ in range(copies_for(w.nbytes))]
    out = torch.zeros(m, n, dtype=torch.bfloat16, device="cuda")
    options = {"activation": "silu", "gated": True} if gated else {}
    choice = mulacc.query(mulacc.matmul, x, w.T, out=out, **options)
    workspace = torch.empty(choice["workspace_bytes"] + 1, dtype=torch.uint8, device="cuda")

    def finish(y: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.silu(y[:, :n]) * y[:, n:] if gated else y

    own, theirs, ratio = compare(
        lambda i: mulacc.matmul(
            x, weights[i % len(weights)], out=out, workspace=workspace, **options
        ),
        lambda i: finish(x @ weights[i % len(weights)]),
    )
    if not (error := distance(out[-16:], finish(x[-16:].float() @ w.T.float()))) < 4e-3:
        raise SystemExit(f"The product of {m}, {k} and {n} has the relative error {error}")
    print(
        f"{m:5} {k:5} {n:5} {own * 1e6:8.1f} {theirs * 1e6:8.1f} {ratio:5.2f}",
        f"{w.nbytes / rate / own:5.2f} {2e-12 * m * w.numel() / own:6.0f}",
        f"{choice['kernel']} {choice['method']}",
        flush=True,
    )
    return ratio


def time_products(name: str, rate: float) -> None:
    gated = name == "gated"
    rows, shapes = ((1, 16, 128, 2048), FEED_FORWARDS) if gated else ((1, 16), PROJECTIONS)
    print("    m     k     n  ours us  peer us ratio share TFLOPS kernel")
    summarise(name, [time_product(m, k, n, gated, rate) for m in rows for k, n in shapes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets = "model", "gated", "few-rows"
    parser.add_argument("--set", action="append", choices=sets, help="by default, all")
    arguments = parser.parse_args()
    torch.manual_seed(1)
    print(f"{mulacc.devices()[0]['name']}, PyTorch {torch.__version__}")
    rate = bandwidth()
    for name in arguments.set or sets:
        if name == "model":
            time_model(*make_models(), rate)
        else:
            time_products(name, rate)


if __name__ == "__main__":
    main()
