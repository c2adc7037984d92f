"""The Python benchmarks' reader of shape files."""

import runpy
from pathlib import Path

import pytest

read_shapes = runpy.run_path(str(Path(__file__).parents[1] / "shape_file.py"))["read_shapes"]


def test_a_spreadsheets_file(tmp_path):
    text = '\ufeffMy shapes\r\nTrans A;M;Name;Set\r\nTRUE;4,0;"a;b";x\r\n;;;\r\n0;5;"a;b";x\r\n'
    (path := tmp_path / "shapes.csv").write_bytes(text.encode())
    assert read_shapes(path, ["m", "trans_a"]) == [
        ("x", "a;b", {"m": 4, "trans_a": 1}),
        ("x", "a;b", {"m": 5, "trans_a": 0}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [("x,4\n", "no heading"), ("set,m\n\nx,1.000\n", "line 3 .* column m has '1.000'")],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    (path := tmp_path / "shapes.csv").write_text(text)
    with pytest.raises(SystemExit, match=message):
        read_shapes(path, ["m"])
