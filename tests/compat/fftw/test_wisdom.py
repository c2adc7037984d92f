"""Every export gives back what was imported, in a form that FFTW itself reads."""

import ctypes
import os
import platform
import stat

import pytest

from support import ROOT, run, run_python

OURS = str(ROOT / "build/release/src/compat/libmulacc_fftw.so")
libc = ctypes.CDLL(None)
libc.fopen.restype = ctypes.c_void_p


class Library:
    def __init__(self, path, prefix):
        self.library, self.prefix = ctypes.CDLL(path), prefix
        self.forget_wisdom()

    def __getattr__(self, name):
        return self.library[f"{self.prefix}_{name}"]

    def text(self):
        export = self.export_wisdom_to_string
        export.restype = ctypes.c_char_p
        return export()

    def plan(self, n, flags):
        planner, arrays = self.plan_dft_1d, ctypes.create_string_buffer(16 * n + 64)
        planner.restype = ctypes.c_void_p
        aligned = ctypes.c_void_p(ctypes.addressof(arrays) + -ctypes.addressof(arrays) % 64)
        return planner(n, aligned, aligned, -1, flags)

    def learn(self, *lengths):
        self.forget_wisdom()
        assert all(self.plan(n, 0) for n in lengths)
        return self.text()

    def knows(self, text, *lengths):
        wisdom_only = 1 << 21
        self.forget_wisdom()
        return self.import_wisdom_from_string(text) and all(
            self.plan(n, wisdom_only) for n in lengths
        )


def real_library(prefix):
    return Library(f"/usr/lib/{platform.machine()}-linux-gnu/libfftw3{prefix[4:]}.so.3", prefix)


@pytest.fixture(params=["fftw", "fftwf"])
def ours(request):
    return Library(OURS, request.param)


@pytest.fixture
def real(ours):
    return real_library(ours.prefix)


def with_stream(path, mode, function):
    stream = ctypes.c_void_p(libc.fopen(bytes(path), mode))
    result = function(stream)
    assert libc.fclose(stream) == 0
    return result


def exports(ours, path):
    letters = []
    writer = ctypes.CFUNCTYPE(None, ctypes.c_char, ctypes.c_void_p)
    ours.export_wisdom(writer(lambda letter, _: letters.append(letter)), None)
    with_stream(path, b"w", ours.export_wisdom_to_file)
    streamed = path.read_bytes()
    path.write_text("longer than any wisdom " * 1000)
    assert ours.export_wisdom_to_filename(bytes(path))
    return {ours.text(), b"".join(letters), streamed, path.read_bytes()}


def test_every_import_and_export(ours, real, tmp_path):
    wisdom, path = real.learn(8, 12), tmp_path / "wisdom"
    letters = iter(wisdom)
    reader = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda _: next(letters, -1))
    for read in (
        lambda: ours.import_wisdom_from_string(wisdom),
        lambda: ours.import_wisdom_from_filename(bytes(path)),
        lambda: with_stream(path, b"r", ours.import_wisdom_from_file),
        lambda: ours.import_wisdom(reader, None),
    ):
        path.write_bytes(wisdom)
        ours.forget_wisdom()
        assert b"codelet" not in ours.text()
        assert read() == 1
        assert exports(ours, path) == {wisdom}


def test_imports_add_up(ours, real, tmp_path):
    parts = real.learn(8, 12), real.learn(12, 20), real.learn(7)
    for text in (ours.text(), b"(from (elsewhere))", *parts, *parts):
        assert ours.import_wisdom_from_string(text)
    (merged,) = exports(ours, tmp_path / "wisdom")
    lines = {line for part in parts for line in part.splitlines()} | {b"(from (elsewhere))"}
    assert sorted(merged.splitlines()) == sorted(lines)
    assert real.knows(merged, 7, 8, 12, 20)
    assert not real.knows(merged, 9)


def test_another_version_is_kept_apart(ours, real):
    wisdom, older = real.learn(8), real.learn(12).replace(b"fftw-3.3.", b"fftw-3.2.")
    assert ours.import_wisdom_from_string(wisdom + older)
    assert ours.text() == wisdom + older
    assert real.knows(ours.text(), 8)


def test_a_failed_import_changes_nothing(ours, real):
    other = real_library("fftwf" if ours.prefix == "fftw" else "fftw").learn(8)
    wisdom = real.learn(8)
    assert ours.import_wisdom_from_string(wisdom)
    for text in (b"", b"junk", b")(", real.learn(12)[:-3], other):
        assert not ours.import_wisdom_from_string(text)
    assert not ours.import_wisdom_from_filename(b"/absent")
    assert ours.text() == wisdom


def test_the_file_keeps_its_links_and_mode(ours, real, tmp_path):
    wisdom, path, link, twin = real.learn(8), tmp_path / "a", tmp_path / "b", tmp_path / "c"
    path.write_text("old")
    path.chmod(0o640)
    link.symlink_to(path)
    assert ours.export_wisdom_to_filename(bytes(link))
    assert path.read_text() == "old"  # nothing was imported that could take its place
    assert ours.import_wisdom_from_string(wisdom)
    assert ours.export_wisdom_to_filename(bytes(link))
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (wisdom, 0o640)
    os.link(path, twin)
    assert ours.import_wisdom_from_string(real.learn(12))
    assert ours.export_wisdom_to_filename(bytes(path))
    assert twin.read_bytes() == link.read_bytes() == ours.text()
    assert sorted(tmp_path.iterdir()) == [path, link, twin]
    assert not ours.export_wisdom_to_filename(bytes(tmp_path / "absent/wisdom"))


def test_a_failed_export_loses_nothing(ours, real, tmp_path):
    (path := tmp_path / "wisdom").write_bytes(wisdom := real.learn(8))
    output = run_python(f"""
import ctypes, resource
ours = ctypes.CDLL({OURS!r})
assert ours.{ours.prefix}_import_wisdom_from_string({real.learn(12, 20)!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))
print(ours.{ours.prefix}_export_wisdom_to_filename({bytes(path)!r}))
""")
    assert (output, path.read_bytes(), list(tmp_path.iterdir())) == ("0\n", wisdom, [path])


def test_fftws_own_tool_runs_on_the_drop_in(real, tmp_path):
    (path := tmp_path / "wisdom").write_bytes(wisdom := real.learn(8))
    tool, folder = f"{real.prefix}-wisdom", os.path.dirname(OURS)
    assert run(tool, "-n", "-w", path, "cof16", LD_LIBRARY_PATH=folder) == wisdom.decode()
