"""Run mulacc-bench as a user would. Usage: check_bench.py BENCH FAULTY_PEER LIBRARY."""

import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

BENCH, FAULTY_PEER, LIBRARY = (str(Path(path).resolve()) for path in sys.argv[1:])
QUICK = ("--threads", "1", "--time", "0")
RESULTS = Path("results.json")

REFUSALS = [
    (["huge"], "no set 'huge'; the sets are tiny mid large"),
    (["--shape", "4x4"], "--shape is '4x4'"),
    (["--shape", "4x0x4"], "--shape is '4x0x4'"),
    (["--shape", "4x4x4x4"], "--shape is '4x4x4x4'"),
    (["--shape", "4x4x99999999999999999999"], "--shape is"),
    (["--shape", "2000000000x2000000000x9"], "this machine has"),
    (["--type", "f8"], "--type has 'f8'"),
    (["--trans", "nn,xy"], "--trans has 'xy'"),
    (["--threads", "1,0"], "--threads is '1,0'"),
    (["--time", "nan"], "--time is 'nan'"),
    (["--beta", "2"], "--beta is '2'"),
    (["--offset", "64"], "--offset is '64'"),
    (["--offset", "4", "lapack"], "multiple of 8"),
    (["--filter", "("], "not a regular expression"),
    (["--filter", "no_such_row"], "no row"),
    (["--mode", "fast"], "--mode has 'fast'"),
    (["--mode", "packed", "--peer", FAULTY_PEER], "takes no --peer"),
    (["--mode", "epilogue", "--beta", "1"], "takes no --beta"),
    (["--peer", "./absent.so"], "cannot load the peer './absent.so'"),
    (["--peer", FAULTY_PEER, "lapack"], "has no cblas_dgemm"),
    (["--baseline", "./absent.so"], "cannot load the baseline './absent.so'"),
    (["--baseline", FAULTY_PEER], "has no mulacc_context_create"),
    (["--baseline", LIBRARY, "--peer", FAULTY_PEER], "takes no --peer"),
    (["--openblas-core", "Abacus"], "no such kernel"),
    (["--json", "absent/results.json"], "cannot write the --json file"),
    (["--precision", "int3"], "--precision has 'int3'"),
    (["--precision", "bf16", "--mode", "packed"], "takes no --mode"),
    (["--cold", "64"], "needs --precision"),
    (["--conv", "slow"], "--conv has 'slow'"),
    (["--layer", "1,2,3"], "--layer is '1,2,3'"),
    (["--layer", "1,4,2,2,4,3,3,1,1,0,0,1,1,1"], "the kernel spans 3"),
    (["--seed", "-1"], "--seed is '-1'"),
    (["--strassen", "--mode", "packed"], "--strassen takes no --mode"),
    (["--frobnicate"], "--frobnicate"),
    (["--shapes", "absent.csv"], "cannot read 'absent.csv'"),
]

BAD_FILES = [
    ("", "is empty"),
    ("m,n,k\n", "no row"),
    ("tiny,a,f32,4,4,4,0,0\n", "has no heading"),
    ("4,4,4\nm,n,k\n5,5,5\n", "line 1 of 'own.csv' comes before the heading"),
    ("m,n\n4,4\n", "no column 'k'"),
    ("m,n,k,M\n4,4,4,5\n", "the column 'M' twice"),
    ("m,n,k,dtype\n4,4,4,f64\n", "unknown column 'dtype' and no column 'type'"),
    ("m,n,k\r\n\r\n4,4.5,4\r\n", "line 3 of 'own.csv': column n has '4.5'"),
    ("m,n,k\n4,4,1.000\n", "column k has '1.000'"),
    ("m,n,k\n4,4\n", "column k has ''"),
    ("m,n,k\n4,4,4,096\n", "cell 4 has '096'"),
    ('m,n,k,name\n4,4,4,"a\n5,5,5,b\n', "line 2 of 'own.csv' has a quotation mark"),
    ("kind,type,shape\nc2c,f16,8\n", "column type has 'f16'"),
    ("c_in,h,w,c_out,kh,kw\n4,2,2,4,3,3\n", "line 2 of 'own.csv': the layer"),
]


def run(*arguments: str, status: int = 0, **environment: str) -> str:
    """Return what the benchmark printed, once it has ended with the given status."""
    done = subprocess.run(
        [BENCH, "--json", RESULTS, *QUICK, *arguments],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == status, (arguments, environment, done.returncode, done.stdout)
    return done.stdout


def read_rows() -> dict[str, dict]:
    rows = json.loads(RESULTS.read_text())["benchmarks"]
    return {row["name"].split("/iterations")[0]: row for row in rows}


def check_table_and_json_agree() -> None:
    printed = run("--shape", "5x7x9", "--type", "all", "--trans", "all", "--offset", "8")
    rows = read_rows()
    assert list(rows) == [
        f"custom/5x7x9/{type_}/{trans}/threads:1"
        for type_ in ("f32", "f64")
        for trans in ("nn", "nt", "tn", "tt")
    ]
    ratios = []
    for row in rows.values():
        assert math.isclose(row["mulacc.gflops"] * row["real_time"], 2 * 5 * 7 * 9)
        assert row["mulacc.pairs"] >= 3
        assert 0 < row["mulacc.error"] < 1e-6
        ratios += [value for key, value in row.items() if key.endswith(".ratio")]
    count, mean, worst = map(float, printed.splitlines()[-1].split()[3:6])
    assert count == len(ratios) == 8
    assert math.isclose(mean, statistics.geometric_mean(ratios), abs_tol=0.001)
    assert math.isclose(worst, min(ratios), abs_tol=0.01)


def check_selection() -> None:
    run("tiny", "mid", "--type", "f64", "--filter", "_(4|96)/", "--threads", "2", "--beta", "-0.5")
    assert list(read_rows()) == ["tiny/square_4/f64/nn/threads:2", "mid/square_96/f64/nn/threads:2"]


def check_modes() -> None:
    for mode, subject in (("packed", "mulacc-packed"), ("epilogue", "mulacc-bias-relu")):
        run("--shape", "20x30x40", "--mode", mode, "--reproducible")
        (row,) = read_rows().values()
        assert row[f"{subject}.gflops"] > 0
        assert row["mulacc.ratio"] > 0


def check_sweeps() -> None:
    def names(*arguments: str) -> list[str]:
        return [line for line in run("--list", *arguments).splitlines() if line.startswith("sweep")]

    assert not names()
    for family, count in (("gemm", 300), ("conv", 100), ("fft", 200)):
        rows = names(f"sweep_{family}")
        assert len(rows) == count
        assert rows == names(f"sweep_{family}") != names(f"sweep_{family}", "--seed", "1")
    run("sweep_gemm", "--filter", "/[0-9]{1,2}x[0-9]{1,2}x[0-9]{1,2}/.*/ld")
    assert len(read_rows()) > 10


def check_threads_and_strassen() -> None:
    own = ("--shape", "90x80x70", "--layer", "1,8,9,9,8,3,3,1,1,1,1,1,1,1", "--fft", "c2c,60")
    run(*own, "--mode", "threads", "--threads", "2")
    assert [row["mulacc-serial.ratio"] > 0 for row in read_rows().values()] == [True] * 3
    run("--shape", "9x8x7", "--strassen")
    (row,) = read_rows().values()
    assert row["mulacc-strassen.gflops"] > 0 < row["mulacc.ratio"]


def check_precisions() -> None:
    run("--shape", "5x70x160", "--precision", "all", "--cold", "1")
    errors = {name.split("/")[2]: row["mulacc.error"] for name, row in read_rows().items()}
    assert errors["int8"] == errors["s8"] == 0
    assert 0 < errors["f16"] < errors["bf16"] < errors["w-int4"] < 0.1


def check_convolutions() -> None:
    layer = ("--layer", "2,8,9,11,20,3,2,2,1,1,0,1,2,2")
    run(*layer, "--conv", "all")
    rows = read_rows()
    assert len(rows) == 7
    assert all(row["mulacc.error"] < 0.004 for row in rows.values())
    run(*layer, "--peer", FAULTY_PEER)
    assert "WRONG" in run(*layer, "--peer", FAULTY_PEER, status=1, PEER_FAULT="loses-a-term")


def check_transforms() -> None:
    run(
        "--fft",
        "c2c,6x10",
        "--fft",
        "r2c,45,3",
        "--fft",
        "c2r,4x6,2",
        "--type",
        "all",
        "--threads",
        "1",
    )
    rows = read_rows()
    assert len(rows) == 6
    assert all(0 < row["mulacc.error"] < 3e-7 and row["fftw.ratio"] > 0 for row in rows.values())
    assert "c2c, r2c or c2r" in run("--fft", "dct,8", status=2)


def check_baseline() -> None:
    baseline = ("--baseline", "./" + shutil.copy(LIBRARY, "copy.so"))
    layer = ("--layer", "2,8,9,11,20,3,2,2,1,1,0,1,2,2")
    run(*baseline, "--shape", "9x8x7", "--fft", "r2c,45", *layer)
    rows = list(read_rows().values())
    run(*baseline, "--shape", "9x80x64", "--precision", "w-int4")
    rows += read_rows().values()
    assert len(rows) == 4
    assert all(row["baseline.error"] == row["mulacc.error"] for row in rows)
    assert all(row["baseline.ratio"] > 0 for row in rows)


def listed(text: str, *arguments: str, status: int = 0) -> str:
    Path("own.csv").write_bytes(text.encode())
    return run("--list", "--shapes", "own.csv", *arguments, status=status)


def check_shape_files() -> None:
    def rows(text: str, *arguments: str) -> list[str]:
        return re.findall("(.*)/threads:1", listed(text, *arguments))

    saved = '\ufeffMy shapes\r\n\r\nK;Trans B;"Type";M;n;trans_a;Name;notes\r\n'
    saved += '7;TRUE;F64;5;6,0;0;"a;b";"two\r\nlines"\r\n;;;;;;;\r\n'
    saved += '8;1;f64;5;6;0;"a;b"\r\n9;0;f32;5;6;1;'
    assert rows(saved) == ["custom/a;b/f64/nt", "custom/a;b/f64/nt#2", "custom/5x6x9/f32/tn"]
    run("--shapes", "own.csv")
    flops = [row["mulacc.gflops"] * row["real_time"] for row in read_rows().values()]
    assert [round(x) for x in flops] == [2 * 5 * 6 * k for k in (7, 8, 9)]
    joined = "batch\tshape\ttype\tkind\tset\n3\t4 X 6\tF64\tR2C\ta\n"
    joined += "kw\tkh\tc_out\tw\th\tc_in\tset\n3\t1\t8\t9\t1\t4\tb\n"
    assert rows(joined) == ["b/1x4x1x9_to_8", "a/r2c_4x6_by_3/f64"]
    assert rows(joined, "b", "--threads", "1,1") == ["b/1x4x1x9_to_8"]
    assert rows('m,n,k\n"1,024",1.5E+01,3.0') == ["custom/1024x15x3/f32/nn"]
    for text, message in BAD_FILES:
        assert message in listed(text, status=2), text


def check_inherited_kernel_is_ignored() -> None:
    assert run("--list", OPENBLAS_CORETYPE="Nehalem") == run("--list")


def check_wrong_results_fail() -> None:
    for fault, beta in (
        ("loses-a-term", "0"),
        ("skips-an-element", "0"),
        ("works-once", "0"),
        ("works-once", "1"),
        ("ignores-beta", "1"),
    ):
        arguments = ("--shape", "60x70x20", "--peer", FAULTY_PEER, "--beta", beta)
        run(*arguments)
        assert "WRONG" in run(*arguments, status=1, PEER_FAULT=fault)
        (row,) = read_rows().values()
        assert "faulty" in row["error_message"]


def check_refusals_leave_the_file_alone() -> None:
    RESULTS.write_text("earlier results")
    for arguments, message in REFUSALS:
        assert message in run(*arguments, status=2), arguments
        assert RESULTS.read_text() == "earlier results", arguments


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        check_table_and_json_agree()
        check_selection()
        check_modes()
        check_sweeps()
        check_threads_and_strassen()
        check_precisions()
        check_convolutions()
        check_transforms()
        check_baseline()
        check_shape_files()
        check_inherited_kernel_is_ignored()
        check_wrong_results_fail()
        check_refusals_leave_the_file_alone()
