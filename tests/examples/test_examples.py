"""The Python example, the guide's code and the package's docstring run and are right."""

import doctest
import re
import sys
from pathlib import Path

import mulacc
from support import ROOT, run


def test_nearest_neighbours():
    output = run(sys.executable, ROOT / "examples" / "nearest_neighbours.py")
    correct, total = map(int, re.match(r"(\d+) of (\d+) digits", output).groups())
    assert correct > 0.95 * total
    assert "distances equal NumPy's" in output


def test_the_package_is_marked_as_typed():
    assert (Path(mulacc.__file__).parent / "py.typed").is_file()


def test_documentation():
    pages = [ROOT / "README.md"]
    pages += [page for page in (ROOT / "docs").glob("*.md") if ">>>" in page.read_text()]
    guides = [doctest.testfile(str(page), module_relative=False) for page in pages]
    shown = [doctest.testmod(m) for m in (mulacc, mulacc.fft, mulacc.nn, mulacc.signal)]
    sources = Path(mulacc.__file__).parent.rglob("*.py")
    prompts = sum(source.read_text().count(">>> ") for source in sources)
    assert sum(results.attempted for results in shown) == prompts
    for results in (*guides, *shown):
        assert results.attempted
        assert not results.failed
