"""The plug-in in llama.cpp's own programs. `./dev test llama` builds them and runs this file."""

import re

import gguf
import numpy as np
import pytest

import models
import speed
from support import ROOT

PROGRAMS = ROOT / "build/llama/programs/bin"
TEXT = ROOT / "build/llama/source/vendor/llama.cpp/docs/build.md"
PLUG_IN = ROOT / "build/release/integrations/ggml/libggml-mulacc.so"

# Two chunks score only 510 tokens, on which rounding alone moves the perplexity by half of this.
TOLERANCE = 0.01


def both_sides(mix, *options):
    file = speed.make_model(ROOT / "build/models", "smollm2", mix, PROGRAMS, None)
    options = ["--chunks", 2, "-t", 2, *options]
    return [speed.perplexity(PROGRAMS, file, TEXT, side, *options) for side in (PLUG_IN, None)]


@pytest.mark.parametrize(
    ("mix", "options"),
    [
        ("q8_0", []),
        ("q8_0", ["--load-mode", "none"]),
        ("q8_0", ["--cache-type-k", "q8_0", "--cache-type-v", "q8_0"]),
        ("q4_k_m", []),
        ("q4_k_m", ["--load-mode", "mmap+mlock"]),
        ("q4_k_m", ["--flash-attn", "off"]),
        ("f16", []),
    ],
)
def test_perplexity_and_memory(mix, options):
    (ours, run), (stock, stock_run) = both_sides(mix, *options)
    print(f"perplexity {ours} and {stock}, peak {run.peak_bytes} and {stock_run.peak_bytes}")
    assert ours == pytest.approx(stock, rel=TOLERANCE)
    assert run.peak_bytes < 1.05 * stock_run.peak_bytes
    enabled = re.compile("flash.attention enabled", re.IGNORECASE)
    assert bool(enabled.search(run.log)) == bool(enabled.search(stock_run.log))
    assert options or enabled.search(run.log)


def test_an_adapter_applies(tmp_path):
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(tmp_path / "lora.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    for name, n in ("attn_q", 576), ("ffn_up", 1536):
        for part, size in ("a", (16, 576)), ("b", (n, 16)):
            values = rng.normal(0, 0.2, size).astype(np.float32)
            writer.add_tensor(f"blk.5.{name}.weight.lora_{part}", values)
    models.finish(writer)
    (ours, _), (stock, _) = both_sides("q8_0", "--lora", tmp_path / "lora.gguf")
    assert ours == pytest.approx(stock, rel=TOLERANCE)
    assert ours > (1 + 2 * TOLERANCE) * both_sides("q8_0")[0][0]


def test_experts_run_in_one_split(tmp_path):
    file = speed.make_model(tmp_path, "moe", "q4_k_m", PROGRAMS, layers=2)
    command = [PROGRAMS / "llama-bench", "-m", file, "-p", 32, "-n", 4, "-r", 1, "-t", 2, "-v"]
    log = speed.run(command, PLUG_IN).log
    assert set(re.findall(r"nodes = [^,]+, splits = ([^,]+),", log)) == {"1"}
