"""Times the hub's models in eager PyTorch with acceleration on and off, or weighs their memory."""

import argparse
import re
import statistics
import subprocess
import sys
from pathlib import Path

import torch
import transformers

import mulacc
from models import WORKLOADS
from toggled import Call, compare, difference

TASKS = ("inference", "generation", "training")


def call_of(name: str, task: str, dtype: str) -> Call | None:
    if task == "generation" and not name.startswith("smollm2"):
        return None
    workload = WORKLOADS[name]()
    if task == "training":
        step = workload.training_step()
        return torch.autocast("cpu", enabled=dtype == "bfloat16")(step)
    workload.model.to(getattr(torch, dtype))
    for key, x in workload.inputs.items():
        workload.inputs[key] = x.to(getattr(torch, dtype)) if x.is_floating_point() else x
    return workload.infer if task == "inference" else workload.generate


def time_all(given: argparse.Namespace) -> None:
    ratios = {threads: [] for threads in given.threads}
    for name in given.models:
        for task in given.tasks:
            if not (call := call_of(name, task, given.dtype)):
                continue
            change = difference(call)
            for threads, found in ratios.items():
                torch.set_num_threads(threads)
                seconds, ratio = compare(call, given.rounds)
                found.append(ratio)
                print(
                    f"{name:11}{task:12}{threads} threads {1e3 * seconds:9.1f} ms {ratio:6.2f}x"
                    f"   results differ by {change:.0e}",
                    flush=True,
                )
    for threads, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"{threads} threads: mean {mean:.2f}x, least {min(found):.2f}x")


def weigh_one(given: argparse.Namespace) -> None:
    """Print this process's peak in KiB. That of `getrusage` would start from its parent's."""
    torch.set_num_threads(max(given.threads))
    if call := call_of(given.models[0], given.tasks[0], given.dtype):
        for _ in range(given.rounds):
            call()
        print(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def weigh_all(given: argparse.Namespace) -> None:
    for name in given.models:
        for task in given.tasks:
            one = [*sys.argv, "--weigh-one", "--models", name, "--tasks", task]
            theirs = subprocess.check_output([sys.executable, *one])
            if theirs:
                ours = subprocess.check_output([sys.executable, "-m", "mulacc", "run", *one])
                peak, share = int(theirs) / 1024, int(ours) / int(theirs)
                print(f"{name:11}{task:12}{peak:7.0f} MiB, and {share:.3f} of that", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument(
        "--dtype",
        choices=["float32", "bfloat16"],
        default="float32",
        help="of the model, or for training of autocast",
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", action="store_true", help="compare peaks, in fresh processes")
    parser.add_argument("--weigh-one", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    transformers.logging.disable_progress_bar()
    if given.weigh_one:
        weigh_one(given)
    else:
        print(f"PyTorch {torch.__version__}, mulacc on {mulacc.info()['isa']}")
        (weigh_all if given.memory else time_all)(given)


if __name__ == "__main__":
    main()
