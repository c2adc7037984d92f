"""A program under `python -m mulacc run` or `accelerate()` behaves as it does without them."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import mulacc
from mulacc._ffi import library

RUN = "-m", "mulacc", "run"
HEADING = re.compile(r"mulacc served (\d+) of \d+ calls in process (\d+)(?: \(rank (\d)\))?")


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder that holds `source` as program.py."""

    def start(source, *arguments, **variables):
        (tmp_path / "program.py").write_text(textwrap.dedent(source))
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env={k: v for k, v in (os.environ | variables).items() if v is not None},
            input="from stdin",
            capture_output=True,
            text=True,
            timeout=600,
        )

    return start


def served_by_process(done):
    assert done.returncode == 0, done.stderr
    return {int(pid): int(calls) for calls, pid, _ in HEADING.findall(done.stderr)}


OBSERVER = """
    import sys
    print(sys.argv, __name__, __spec__ and __spec__.name, sys.path, sys.flags, sys.warnoptions)
    print(sys.stdin.read(), "numpy" in sys.modules, "mulacc" in sys.modules)
    {}
"""


@pytest.mark.parametrize(
    ("options", "program", "ending", "status"),
    [
        ([], ["program.py"], "sys.exit(7)", 7),
        (["-O", "-W", "error"], ["-m", "program"], "1 / 0", 1),
        (["-B"], ["-c", "import program"], "import os; os.kill(os.getpid(), 15)", -signal.SIGTERM),
    ],
)
def test_a_program_sees_and_ends_the_same(python, options, program, ending, status):
    source, arguments = OBSERVER.format(ending), [*program, "--report", "--", "-h", "a b"]
    plain, under = python(source, *options, *arguments), python(source, *options, *RUN, *arguments)
    assert plain.returncode == under.returncode == status
    assert (under.stdout, under.stderr) == (plain.stdout, plain.stderr)


def test_joined_options_and_the_users_sitecustomize_are_kept(python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("NAME = 'theirs'")
    folders = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    source = "import sitecustomize; print(sitecustomize.NAME, __debug__)"
    done = python(source, "-Ommulacc", "run", "--report", "program.py", PYTHONPATH=folders)
    assert done.stdout == "theirs False\n"
    assert done.stderr == "mulacc: this process never imported torch\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*RUN, "--report"], "a script, -m and a module, or -c and code is required"),
        ([*RUN, "--reports", "program.py"], "unrecognized arguments: --reports"),
        ([*RUN, "absent.py"], "can't open file"),
    ],
)
def test_a_bad_command_is_explained(python, arguments, cause):
    done = python("", *arguments)
    assert done.returncode == 2
    assert cause in done.stderr


def test_a_host_that_cannot_be_served_is_explained(python, tmp_path):
    (tmp_path / "torch.py").write_text("")
    done = python("import torch; print('done')", *RUN, "program.py")
    assert done.stdout == "done\n"
    assert "RuntimeWarning: mulacc missed torch: " in done.stderr


@pytest.fixture
def installed(tmp_path):
    """The variables for a copy of the package that holds its libraries, as a wheel's does."""
    package = tmp_path / "site/mulacc"
    shutil.copytree(Path(mulacc.__file__).parent, package, ignore=shutil.ignore_patterns("*.so"))
    (package / "libmulacc.so").symlink_to(library.PATH)
    for name in "libmulacc_python.so", "libmulacc_torch.so":
        (package / name).symlink_to(library.companion(name))
    return {"PYTHONPATH": str(package.parent), "MULACC_LIBRARY": None}


def test_threads_forks_and_the_report(python, installed):
    source = """
        import importlib.util, os, sys
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        assert importlib.util.find_spec("torch")
        import torch

        def threads():
            return set(os.listdir("/proc/self/task"))

        # The check at start-up has left no trace.
        assert type(torch.__loader__) is type(importlib.util.find_spec("json").loader)
        assert len(threads()) == 1 and "mulacc" not in sys.modules
        assert torch.get_rng_state().equal(torch.manual_seed(torch.initial_seed()).get_state())

        torch.set_num_threads(1)
        a = torch.ones(200, 200)
        a @ a
        assert len(threads()) == 1
        torch.set_num_threads(2)
        a.repeat(2, 2).sin()
        team = threads()
        a @ a
        a.repeat(2, 2).sin()
        assert threads() == team

        class Products(torch.utils.data.Dataset):
            def __getitem__(self, i):
                return (a[:100] @ a)[0, 0] + i

        loader = torch.utils.data.DataLoader(
            Products(), sampler=range(4), num_workers=2, multiprocessing_context="fork"
        )
        assert torch.cat(list(loader)).tolist() == [200, 201, 202, 203]
        a[:5].long() @ a[:, :5].long()
        import mulacc
        mulacc.accelerate(False)
        a @ a
        print(os.getpid())
    """
    done = python(source, *RUN, "--report", "program.py", MULACC_VERBOSE="1", **installed)
    served = served_by_process(done)
    assert re.findall(r"x \[200, 200\] .* threads=(\d)", done.stderr) == list("121111")
    assert served.pop(int(done.stdout)) == 2
    assert list(served.values()) == [2, 2]
    assert re.search(r"torch mm +2 +[\d.]+  served\n", done.stderr)
    assert re.search(r"torch mm +1 +[\d.]+  left: a type that mulacc does not take\n", done.stderr)
    assert "missed" not in done.stderr


def test_a_call_reaches_later_workers_and_names_those_it_missed(python):
    source = """
        import multiprocessing, os, time
        import mulacc

        def work():
            import torch
            torch.ones(64, 64) @ torch.ones(64, 64)

        if __name__ == "__main__":
            context, environment = multiprocessing.get_context("spawn"), dict(os.environ)
            early = context.Process(target=time.sleep, args=(600,), daemon=True)
            early.start()
            mulacc.accelerate(report=True)
            later = context.Process(target=work)
            later.start()
            work()
            later.join()
            mulacc.accelerate(False)
            work()
            assert os.environ.get("PYTHONPATH") == environment.get("PYTHONPATH")
            print(os.getpid(), later.pid, early.pid)
    """
    done = python(source, "program.py")
    served = served_by_process(done)
    main, later, early = map(int, done.stdout.split())
    assert served == {main: 1, later: 1}
    complaint = f"missed the running worker processes {early}: accelerate() came too late"
    assert re.search(rf"program.py:\d+: RuntimeWarning: mulacc {re.escape(complaint)}", done.stderr)
    assert f"\n  {complaint}" in done.stderr


def test_two_ranks_of_torchrun_train_together(python):
    source = """
        import copy
        import torch

        torch.distributed.init_process_group("gloo")
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Conv1d(8, 32, 3), torch.nn.Linear(62, 48))
        x, alone = torch.randn(2, 4, 8, 64), copy.deepcopy(model).double()
        shared = torch.nn.parallel.DistributedDataParallel(model)
        shared(x[torch.distributed.get_rank()]).square().mean().backward()

        import mulacc
        mulacc.accelerate(False)
        alone(x.flatten(0, 1).double()).square().mean().backward()
        for ours, right in zip(model.parameters(), alone.parameters()):
            torch.testing.assert_close(ours.grad, right.grad.float())
        torch.distributed.destroy_process_group()
    """
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"
    rendezvous = "--master-addr=127.0.0.1", f"--master-port={port}"
    done = python(
        source, *RUN, "--report", *torchrun, *rendezvous, "program.py", GLOO_SOCKET_IFNAME="lo"
    )
    assert done.returncode == 0, done.stderr
    ranks = {rank: int(calls) for calls, _, rank in HEADING.findall(done.stderr) if rank}
    assert ranks == {"0": 5, "1": 5}
