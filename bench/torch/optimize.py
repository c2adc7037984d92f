"""Times mulacc.torch.optimize beside ONNX Runtime and torch.compile, in alternation.

It needs timm, transformers, onnx, onnxscript and onnxruntime. Exported models are kept in --cache.
"""

import argparse
import contextlib
import ctypes
import gc
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import onnxruntime
import torch
from onnxruntime import quantization

import mulacc.torch
from models import WORKLOADS, Workload

Call = Callable[[], torch.Tensor]
OURS = {"f32": {}, "int8": {"weights": "int8", "activations": "int8"}}
# After this many calls with one shape, mulacc's calls have become cheap.
WARM_CALLS = 9


class Positional(torch.nn.Module):
    """A workload as the exporter wants it."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.model, self.names, self.result = workload.model, list(workload.inputs), workload.result

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        output = self.model(**dict(zip(self.names, inputs, strict=True)))
        return output if self.result is None else getattr(output, self.result)


class Images(quantization.CalibrationDataReader):
    def __init__(self, feed: dict) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> dict | None:
        return next(self.feeds, None)


def feed_of(workload: Workload) -> dict:
    return {name: x.numpy() for name, x in workload.inputs.items()}


def exported(name: str, workload: Workload, precision: str, cache: Path) -> Path:
    """Export with fixed shapes, which lets ONNX Runtime fold the most.

    Its guide recommends static quantisation for convolutional networks, and dynamic for the others.
    The static form, like ours, is calibrated on the very inputs that are timed.
    """
    path = cache / f"{name}-{precision}.onnx"
    if path.exists():
        return path
    cache.mkdir(parents=True, exist_ok=True)
    if precision == "f32":
        with torch.no_grad():
            inputs, names = tuple(workload.inputs.values()), list(workload.inputs)
            model = Positional(workload).eval()
            torch.onnx.export(
                model, inputs, path, input_names=names, verbose=False, external_data=False
            )
        return path
    source, fused = exported(name, workload, "f32", cache), cache / "fused.onnx"
    quantization.quant_pre_process(source, fused, skip_symbolic_shape=True)
    if name.startswith("resnet"):
        options = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
        quantization.quantize_static(fused, path, Images(feed_of(workload)), **options)
    else:
        quantization.quantize_dynamic(fused, path, ["MatMul", "Gemm"], per_channel=True)
    fused.unlink()
    return path


def in_onnx_runtime(path: Path, workload: Workload, threads: int) -> Call:
    options, feed = onnxruntime.SessionOptions(), feed_of(workload)
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs only
    session = onnxruntime.InferenceSession(path, options)
    return lambda: torch.from_numpy(session.run(None, feed)[0])


def compiled(workload: Workload) -> Call:
    """Freezing lets it fold batch norms and pack weights."""
    torch.compiler.reset()
    model = torch.compile(workload.model, dynamic=False)

    @torch.no_grad()
    def call() -> torch.Tensor:
        return workload.forward(model)

    with torch._inductor.config.patch(freezing=True):
        call()
    return call


def timing() -> contextlib.AbstractContextManager:
    """Surrounds what is timed."""
    return contextlib.nullcontext()


def seconds(calls: dict[str, Call], budget: float) -> dict[str, list[float]]:
    times = {name: [] for name in calls}
    with timing():
        end = time.perf_counter() + budget
        while not times["mulacc"] or time.perf_counter() < end:
            for name, call in calls.items():
                if not times[name] or times[name][-1] < 0.1:
                    call()  # This brings its weights into the caches, and lets other threads rest.
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return times


def compare(title: str, calls: dict[str, Call], exact: torch.Tensor, budget: float) -> None:
    """Print each call's time and relative error, and for a peer how much faster mulacc is."""
    errors = {name: (call() - exact).norm() / exact.norm() for name, call in calls.items()}
    end = time.perf_counter() + 5
    for _ in range(WARM_CALLS):
        if time.perf_counter() < end:
            calls["mulacc"]()
    times = seconds(calls, budget)
    line = f"{title:28}"
    for name, found in times.items():
        ratio = statistics.median(a / b for a, b in zip(found, times["mulacc"], strict=True))
        line += f" | {name} {1e3 * statistics.median(found):.1f} ms, error {errors[name]:.1e}"
        line += "" if name == "mulacc" else f": {ratio:.2f}x"
    print(line, flush=True)


def speed(name: str, arguments: argparse.Namespace) -> None:
    workload = WORKLOADS[name]()
    exact = workload.infer()
    for precision in arguments.precisions:
        is_static = precision == "int8" and name.startswith("resnet") and not arguments.dynamic
        calibration = [workload.inputs] if is_static else None
        ours = mulacc.torch.optimize(workload.model, **OURS[precision], calibration=calibration)
        for threads in arguments.threads:
            torch.set_num_threads(threads)
            calls = {"mulacc": lambda ours=ours: workload.infer(ours)}
            if "onnx" in arguments.peers:
                path = exported(name, workload, precision, arguments.cache)
                calls["ONNX Runtime"] = in_onnx_runtime(path, workload, threads)
            if "compile" in arguments.peers and precision == "f32":
                calls["torch.compile"] = compiled(workload)
            if "eager" in arguments.peers:
                calls["eager"] = workload.infer
            compare(f"{name} {precision}, {threads} threads", calls, exact, arguments.seconds)


def generation(arguments: argparse.Namespace) -> None:
    """`generate` has no peer but eager PyTorch. Its error is that of the tokens' numbers."""
    workload = WORKLOADS["smollm2-1"]()
    exact = workload.generate().double()
    for precision in arguments.precisions:
        ours = mulacc.torch.optimize(workload.model, **OURS[precision])
        calls = {"mulacc": lambda ours=ours: workload.generate(ours), "eager": workload.generate}
        for threads in arguments.threads:
            torch.set_num_threads(threads)
            compare(f"generate {precision}, {threads} threads", calls, exact, arguments.seconds)


def peak_bytes(name: str, is_optimized: bool) -> int:
    """Return the process's peak over three calls, from when the original has been dropped."""
    workload = WORKLOADS[name]()
    if is_optimized:
        workload.model = mulacc.torch.optimize(workload.model)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    for _ in range(3):
        workload.infer()
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def memory(name: str) -> None:
    command = [sys.executable, __file__, "--models", name, "--peak"]
    eager, ours = (int(subprocess.check_output([*command, x])) for x in ("eager", "mulacc"))
    print(f"{name:12} eager {eager >> 20} MiB, mulacc {ours >> 20} MiB: {ours / eager:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--precisions", nargs="+", choices=OURS, default=OURS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    peers = ["onnx", "compile", "eager"]
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers[:2])
    parser.add_argument("--seconds", type=float, default=5, help="for each row")
    parser.add_argument("--dynamic", action="store_true", help="do not calibrate our ResNet")
    parser.add_argument("--cache", type=Path, default=Path("build/onnx"))
    parser.add_argument("--generate", action="store_true", help="time SmolLM2's generate instead")
    parser.add_argument("--memory", action="store_true", help="compare peak memory instead")
    parser.add_argument("--peak", choices=["eager", "mulacc"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.generate:
        generation(arguments)
        return
    for name in arguments.models:
        if arguments.peak:
            print(peak_bytes(name, arguments.peak == "mulacc"))
        elif arguments.memory:
            memory(name)
        else:
            speed(name, arguments)


if __name__ == "__main__":
    main()
