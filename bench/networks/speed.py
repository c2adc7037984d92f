"""Times the examples beside eager PyTorch, in alternation. Run it with examples/ on PYTHONPATH."""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch

import classify
import generate
import hub
import mulacc
import rivals
import speech

Call = Callable[[], object]
RESNET, GPT2, WHISPER = "timm/resnet50.a1_in1k", "openai-community/gpt2", "openai/whisper-tiny"
PROMPT, STEPS = 512, 16


def seconds(calls: dict[str, Call], rounds: int) -> dict[str, np.ndarray]:
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.05)  # for the other library's threads to stop spinning
            call()
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: np.array(found) for name, found in times.items()}


def compare(title: str, calls: dict[str, Call], rounds: int, count: int = 1) -> None:
    """Print each call's time, and its speed over the one named PyTorch."""
    times = seconds(calls, rounds)
    for name, found in times.items():
        ratio = np.median(times["PyTorch"] / found)
        print(
            f"  {title:14}{name:14}{1e3 * np.median(found) / count:9.2f} ms {ratio:6.2f}x",
            flush=True,
        )


def resnet(threads: int) -> None:
    x = classify.read_photo(rivals.PHOTOS[0], hub.read_config(RESNET))
    model = rivals.folded(rivals.resnet(RESNET))
    calls = {
        "PyTorch": lambda: model(torch.from_numpy(x)),
        "ONNX Runtime": rivals.in_onnx_runtime(model, x, threads),
    }
    for precision in classify.PRECISIONS:
        calls[precision] = mulacc.bind(classify.ResNet(RESNET, precision, [x]), x)
    with torch.inference_mode():
        for name in ("f32", "ONNX Runtime"):
            np.testing.assert_allclose(calls[name](), calls["PyTorch"](), atol=1e-3)
        compare("ResNet-50", calls, 21)


@torch.inference_mode()
def gpt2(_: int) -> None:
    prompt = np.random.default_rng(0).integers(0, 50000, PROMPT)
    model = rivals.gpt2(GPT2)
    lean = rivals.LeanGPT2(model)
    ours = {precision: generate.GPT2(GPT2, precision) for precision in generate.STORAGE}
    calls = {
        "PyTorch": lambda: lean.logits(prompt.tolist(), 0),
        "transformers": lambda: model(torch.from_numpy(prompt)[None], logits_to_keep=1).logits[0],
        "f32": lambda: ours["f32"].logits(prompt, np.arange(PROMPT), np.array(PROMPT)),
    }
    for name in ("f32", "transformers"):
        np.testing.assert_allclose(calls[name](), calls["PyTorch"](), atol=1e-2)
    compare("GPT-2 prompt", calls, 7)

    def decode() -> None:
        token = 0
        for place in range(PROMPT, PROMPT + STEPS):
            token = int(lean.logits([token], place).argmax())

    calls = {"PyTorch": decode}
    for precision, network in ours.items():
        tokens = network.generate(prompt.tolist())
        calls[precision] = lambda tokens=tokens: [next(tokens) for _ in range(STEPS)]
    compare("GPT-2 decode", calls, 7, STEPS)

    # Python's share is at most what a step takes when the library refuses each call at once.
    step = mulacc.bind(ours["int4"].logits, prompt[:1], np.array([PROMPT]), np.array(PROMPT + 1))
    hollow = [
        (f, (a[0], *(None if type(x) is bytes else x for x in a[1:]))) for f, a, _ in step._steps
    ]
    assert all(f(*a) for f, a in hollow)
    times = seconds({"step": step, "hollow": lambda: [f(*a) for f, a in hollow]}, 15)
    print(
        f"  Python's share of an int4 step: under {np.median(times['hollow'] / times['step']):.1%}"
    )


@torch.inference_mode()
def whisper(_: int) -> None:
    model, encoder = rivals.whisper_encoder(WHISPER), speech.Encoder(WHISPER)
    mel = encoder.log_mel(np.random.default_rng(0).standard_normal(encoder.samples, np.float32))
    planar = torch.from_numpy(mel.T.copy())[None]
    calls = {"PyTorch": lambda: model(planar).last_hidden_state[0], "f32": lambda: encoder(mel)}
    np.testing.assert_allclose(calls["f32"](), calls["PyTorch"](), atol=1e-2)
    compare("Whisper", calls, 11)


def attention(_: int) -> None:
    generator, n = np.random.default_rng(0), 1500
    q, k, v = generator.standard_normal((3, 1, n, 6, 64), np.float32).swapaxes(2, 3)
    a, b, c = generator.standard_normal((3, n, n), np.float32)
    times = seconds(
        {
            "attention": mulacc.bind(mulacc.nn.attention, q, k, v),
            "gemm": lambda: mulacc.matmul(a, b, out=c),
        },
        21,
    )
    rates = 4e-9 * n * q.size / times["attention"], 2e-9 * n**3 / times["gemm"]
    share = np.median(rates[0] / rates[1])
    print(f"  attention: {np.median(rates[0]):.0f} GFLOPS, {share:.0%} of a {n}^3 product's rate")


def main() -> None:
    cases = {case.__name__: case for case in (resnet, gpt2, whisper, attention)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    arguments = parser.parse_args()
    for threads in arguments.threads:
        print(f"{threads} threads; PyTorch {torch.__version__}, mulacc on {mulacc.info()['isa']}")
        torch.set_num_threads(threads)
        mulacc.set_num_threads(threads)
        for name in arguments.cases:
            cases[name](threads)


if __name__ == "__main__":
    main()
