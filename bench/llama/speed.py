"""Time llama-bench with the plug-in and without it, on the same files.

A cell has the plug-in's tokens a second, and its ratio to stock at the better of stock's two
settings: with and without repacking. Memory is the peak resident set, against the smaller of
stock's two.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

MODELS = ["smollm2", "1b", "8b", "moe"]
FORMATS = ["q8_0", "q4_0", "q4_k_m", "q5_k_m", "q6_k", "iq4_xs", "bf16", "f16"]
FORMATS += ["q2_k", "q3_k", "q4_1", "q5_0", "q5_1", "iq4_nl", "mxfp4"]
TESTS = {"prompt": "pp512", "generation": "tg", "depth": "tg@2048"}


@dataclass
class Run:
    output: str
    log: str
    peak_bytes: int


def run(command: list[object], plug_in: Path | None) -> Run:
    """Runs one of llama.cpp's programs, and makes sure of which side it was on."""
    env = {name: value for name, value in os.environ.items() if name != "GGML_BACKEND_PATH"}
    if plug_in and Path(command[0]).name == "llama-bench":
        env["GGML_BACKEND_PATH"] = str(plug_in)
    elif plug_in:  # The other programs read that only in a build with GGML_BACKEND_DL.
        env["LD_PRELOAD"] = str(plug_in)
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        child = subprocess.Popen(list(map(str, command)), env=env, stdout=output, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        result = Run(output.read().decode(), log.read().decode("latin-1"), usage.ru_maxrss << 10)
    if child.returncode:
        sys.exit(f"{result.log[-4000:]}\n{command[0]} ended with {child.returncode}")
    if bool(plug_in) != ("mulacc model buffer" in result.log):
        sys.exit(f"{result.log[:4000]}\nThe weights are not where this side should have them.")
    return result


def make_model(folder: Path, model: str, mix: str, programs: Path, layers: int | None) -> Path:
    """In a process of its own, since a child's peak memory is at least its parent's."""
    command = [sys.executable, Path(__file__).with_name("models.py"), folder, model, mix]
    command += ["--programs", programs, *(["--layers", layers] if layers else [])]
    return Path(subprocess.check_output(list(map(str, command)), text=True).strip())


def perplexity(
    programs: Path, file: Path, text: Path, plug_in: Path | None, *options: object
) -> tuple[float, Run]:
    command = [programs / "llama-perplexity", "-m", file, "-f", text, "-c", 512, "-b", 512, "-v"]
    result = run([*command, *options], plug_in)
    return float(re.search(r"PPL = ([\d.]+)", result.log + result.output)[1]), result


Speeds = dict[tuple[str, int], float]


def time_side(
    args: argparse.Namespace, file: Path, tests: list[str], plug_in: Path | None, repack: bool
) -> tuple[Speeds, Run]:
    """One process, which keeps the best repetition. The first one is the warm-up."""
    # llama-bench fills the cache once, on the first of these counts.
    threads = ",".join(map(str, sorted(args.threads, reverse=True)))
    command = [args.programs / "llama-bench", "-m", file, "-o", "json", "-v", "--no-warmup"]
    command += ["-t", threads, "-r", args.repetitions, "--repack", int(repack)]
    command += ["-p", 512 * ("prompt" in tests), "-n", args.tokens * (tests != ["prompt"])]
    result = run([*command, "-d", 2048 * ("depth" in tests)], plug_in)
    speeds = {}
    for row in json.loads(result.output):
        test = "prompt" if row["n_prompt"] else "depth" if row["n_depth"] else "generation"
        speeds[test, row["n_threads"]] = max(row["samples_ts"])
    return speeds, result


def time_round(args: argparse.Namespace, file: Path) -> tuple[Speeds, Speeds, int, int]:
    """The plug-in's speeds and stock's, and then their peak memory."""
    ours, stock, peaks = {}, {}, []
    for tests in [test for test in args.tests if test != "depth"], ["depth"]:
        if not set(tests) & set(args.tests):
            continue
        repacked, first = time_side(args, file, tests, None, True)
        speeds, own = time_side(args, file, tests, args.plug_in, True)
        plain, second = repacked, first
        if re.search(r"(CPU_REPACK|AMX|KLEIDIAI) model buffer", first.log):
            plain, second = time_side(args, file, tests, None, False)
        ours |= speeds
        stock |= {key: max(repacked[key], plain[key]) for key in speeds}
        peaks.append((own.peak_bytes, min(first.peak_bytes, second.peak_bytes)))
    return ours, stock, *max(peaks, key=lambda pair: pair[0] / pair[1])


def measure(args: argparse.Namespace, file: Path, model: str) -> list[str]:
    rounds = [time_round(args, file) for _ in range(args.rounds)] if args.tests else []
    cells = []
    for key in [(test, threads) for test in args.tests for threads in args.threads]:
        speed = statistics.median(ours[key] for ours, *_ in rounds)
        ratio = statistics.median(ours[key] / stock[key] for ours, stock, *_ in rounds)
        cells.append(f"{speed:.1f} ({ratio:.2f}x)")
    if rounds:
        *_, own_peak, stock_peak = rounds[0]
        cells.append(f"{own_peak >> 20} ({own_peak / stock_peak:.2f}x)")
    if args.perplexity and model == "smollm2":
        options = ["--chunks", args.perplexity, "-t", max(args.threads)]
        own, stock = (
            perplexity(args.programs, file, args.text, side, *options)[0]
            for side in (args.plug_in, None)
        )
        cells.append(f"{own:.3f} ({own / stock - 1:+.2%})")
    elif args.perplexity:
        cells.append("")
    return cells


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench --llama", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    add("--tests", nargs="*", choices=list(TESTS), default=list(TESTS))
    add("--threads", nargs="+", type=int, default=[1, 2])
    add("--layers", type=int, help="cut the models with random weights to this many layers")
    add("--tokens", type=int, default=32, help="how many to generate (32)")
    add("--repetitions", type=int, default=3, help="in one process, of which the best counts (3)")
    add("--rounds", type=int, default=1, help="of alternate processes; the median counts (1)")
    add("--perplexity", type=int, metavar="CHUNKS", help="also SmolLM2's, on chunks of 512 tokens")
    add("--text", type=Path, help="for the perplexity (llama.cpp's docs/build.md)")
    add("--programs", type=Path, required=True, help="llama-bench's folder, which ./dev gives")
    add("--plug-in", type=Path, required=True, help="libggml-mulacc.so, which ./dev gives")
    add("--folder", type=Path, required=True, help="for the models, which ./dev gives")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    heads = ["Model", "Format"]
    heads += [f"{TESTS[test]}, t={threads}" for test in args.tests for threads in args.threads]
    heads += ["Peak MiB"] * bool(args.tests) + ["Perplexity"] * bool(args.perplexity)

    def show(cells: list[str]) -> None:
        widths = [7, 6] + [15] * (len(cells) - 2)
        print("|", " | ".join(map(str.ljust, cells, widths)), "|", flush=True)

    show(heads)
    print("|---" * len(heads) + "|")
    args.folder.mkdir(parents=True, exist_ok=True)
    for model in args.models:
        for mix in args.formats:
            # The random files take seconds to write, and together some 40 GB.
            with tempfile.TemporaryDirectory(dir=args.folder) as temporary:
                folder = args.folder if model == "smollm2" else Path(temporary)
                file = make_model(folder, model, mix, args.programs, args.layers)
                show([model, mix, *measure(args, file, model)])


if __name__ == "__main__":
    main()
