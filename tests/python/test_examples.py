"""The Python example, the guide's code and the package's docstring run and are right."""

import doctest
import re
import sys

import mulacc
from support import ROOT, run


def test_nearest_neighbours():
    output = run(sys.executable, ROOT / "examples" / "nearest_neighbours.py")
    correct, total = map(int, re.match(r"(\d+) of (\d+) digits", output).groups())
    assert correct > 0.95 * total
    assert "distances equal NumPy's" in output


def test_documentation():
    pages = [page for page in (ROOT / "docs").glob("*.md") if ">>>" in page.read_text()]
    assert pages
    guides = [doctest.testfile(str(page), module_relative=False) for page in pages]
    for results in (*guides, *map(doctest.testmod, (mulacc, mulacc.fft, mulacc.nn, mulacc.signal))):
        assert results.attempted
        assert not results.failed
