"""The command line: `python -m mulacc` with `info`, `bench` or `run`."""

import argparse
import itertools
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np

from . import _bench, _scaling, conv2d, devices, fft, info, matmul, nn, pack, query
from ._accelerate import processes
from ._ffi import library
from ._recording.query import Choice
from .signal import convolve


def _choices() -> Iterator[tuple[str, Choice]]:
    """Yield what the library would do for a usual call of each kind."""
    for dtype in np.float64, np.float32, ml_dtypes.bfloat16, np.float16, np.int8, np.complex64:
        square = np.zeros((512, 512), dtype)
        yield f"product, {square.dtype.name}", query(matmul, square, square)
    x = np.zeros((512, 512), np.float32)
    yield "one row by int4 weights", query(matmul, x[:1], pack(x, "int4", group_size=128))
    image = x.reshape(1, 64, 64, 64).transpose(0, 3, 1, 2)
    yield "convolution, 3x3", query(conv2d, image, image[0, :, :, :9].reshape(64, 64, 3, 3))
    yield "FFT, complex64", query(fft.fft, x.view(np.complex64))
    yield "filter, 512 taps", query(convolve, x.ravel(), x[0])
    heads = x.reshape(1, 8, 512, 64)
    yield "attention", query(nn.attention, heads, heads, heads)


def _show_info() -> None:
    found = info()
    gpus = [f"{gpu['device']} {gpu['name']}" for gpu in devices()]
    lines = {
        "version": found["version"],
        "library": library.PATH,
        "CPU features": " ".join(found["features"]),
        "instruction set": found["isa"],
        "threads": found["threads"],
        "L2 cache": f"{found['l2_bytes'] // 1024} KiB",
        "GPUs": ", ".join(gpus) or "none",
    }
    for name, value in lines.items():
        print(f"{name:26}{value}")
    print(f"\n{'call':26}{'kernel':22}method")
    for name, choice in _choices():
        print(f"{name:26}{choice['kernel']:22}{choice['method']}")


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Return mulacc's own arguments, and the program's, which argparse would not leave alone."""
    if words[:1] != ["run"]:
        return words, []

    def is_own(word: str) -> bool:
        return word.startswith("-") and word != "-" and word[:2] not in ("-m", "-c")

    count = 1 + len(list(itertools.takewhile(is_own, words[1:])))
    return words[:count], words[count:]


def main() -> None:
    """Run the command that the arguments name."""
    parser = argparse.ArgumentParser(prog="python -m mulacc")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show the CPU's features, the GPUs and the chosen kernels")
    bench = commands.add_parser("bench", help="time mulacc beside your NumPy and SciPy")
    families = ", ".join(_bench.FAMILIES)
    bench.add_argument("family", nargs="*", help=f"any of {families}; by default all")
    bench.add_argument("--threads", type=int, default=0, help="for each side; by default mulacc's")
    bench.add_argument(
        "--scaling", action="store_true", help="time mulacc alone, from one thread up to --threads"
    )
    bench.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help="draw the scaling, as in out.png; needs mulacc[plot]",
    )
    run = commands.add_parser(
        "run",
        help="run a Python program with mulacc under PyTorch",
        usage="%(prog)s [-h] [--report] (script | -m module | -c code) [argument ...]",
    )
    run.add_argument(
        "--report", action="store_true", help="print at exit which operators mulacc served"
    )
    own, program = _split(sys.argv[1:])
    given = parser.parse_args(own)
    if given.command == "run":
        if not program:
            run.error("a script, -m and a module, or -c and code is required")
        if sys.flags.ignore_environment or sys.flags.no_site:
            run.error("it needs PYTHONPATH and `site`: drop -E, -I and -S, or call accelerate()")
        processes.run(program, given.report)
    for stop in signal.SIGINT, signal.SIGPIPE:  # End quietly on Ctrl-C, and under `| head`.
        signal.signal(stop, signal.SIG_DFL)
    try:
        if given.command == "info":
            _show_info()
        elif unknown := [name for name in given.family if name not in _bench.FAMILIES]:
            bench.error(f"{unknown[0]!r} is not one of {families}")
        elif given.scaling:
            _scaling.run(given.family or _bench.FAMILIES, given.threads, given.plot)
        elif given.plot:
            bench.error("--plot goes with --scaling")
        else:
            _bench.run(given.family or _bench.FAMILIES, given.threads)
    except ValueError as error:
        sys.exit(f"mulacc: {error}")


if __name__ == "__main__":
    main()
