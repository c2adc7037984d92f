"""Hold the shared library named on the command line to what its releases have promised.

With --freeze VERSION after it, store its ABI and the headers as those of a new release.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parents[1] / "include"
LIBRARY = Path(sys.argv[1]).resolve()
RELEASES = sorted(path.parent for path in HERE.glob("*/libmulacc.abi"))


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def in_headers(include, pattern):
    text = "".join(header.read_text() for header in sorted(include.glob("mulacc/*.h")))
    return re.findall(pattern, text, re.MULTILINE)


def dump_abi(path):
    public = ["--headers-dir", INCLUDE / "mulacc", "--drop-private-types"]
    portable = ["--no-architecture", "--no-corpus-path", "--no-comp-dir-path", "--no-elf-needed"]
    short = ["--exported-interfaces-only", "--no-show-locs", "--no-parameter-names"]
    output("abidw", *public, *portable, *short, "--short-locs", "--out-file", path, LIBRARY)


def members(path):
    return {
        (
            struct.get("name"),
            member.find("var-decl").get("name"),
            member.get("layout-offset-in-bits"),
        )
        for struct in ElementTree.parse(path).iter("class-decl")
        for member in struct.iter("data-member")
    }


class Library(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.assertTrue(RELEASES)

    def test_exports_are_the_headers_functions_each_with_a_version(self):
        lines = output("nm", "--dynamic", "--defined-only", LIBRARY).splitlines()
        symbols = [name for _, kind, name in map(str.split, lines) if kind != "A"]
        exported = [re.sub(r"^(mulacc_\w+)@@MULACC_[\d.]+$", r"\1()", name) for name in symbols]
        declared = in_headers(INCLUDE, r"^MULACC_API [^(]*?(\w+)\(")
        self.assertCountEqual(exported, [f"{name}()" for name in declared])

    def test_the_archive_has_only_prefixed_names(self):
        lines = output("nm", "--extern-only", "--defined-only", LIBRARY.with_name("libmulacc.a"))
        names = re.findall(r"^\w+ \w (\S+)$", lines, re.MULTILINE)
        self.assertIn("mulacc_gemm", names)
        self.assertEqual([name for name in names if not name.startswith(("mulacc_", "mla_"))], [])

    def test_name_and_needs(self):
        dynamic = output("objdump", "--private-headers", LIBRARY)
        self.assertEqual(re.findall(r"SONAME\s+(\S+)", dynamic), ["libmulacc.so.1"])
        needed = set(re.findall(r"NEEDED\s+(lib\w+)", dynamic))  # The loader is part of libc.
        self.assertEqual(needed, {"libc", "libm"})

    def test_stripped_size(self):
        output("strip", "-o", self.folder / "stripped", LIBRARY)
        self.assertLess((self.folder / "stripped").stat().st_size, 10_000_000)

    def test_types_and_functions_are_as_released(self):
        dump_abi(current := self.folder / "current.abi")
        self.assertIn("name='mulacc_epilogue' size-in-bits", current.read_text())
        for release in RELEASES:
            rules = ["--no-added-syms", "--harmless", "--suppressions", HERE / "grown.abignore"]
            output("abidiff", *rules, release / "libmulacc.abi", current)

    def test_members_are_where_they_were_released(self):
        dump_abi(current := self.folder / "current.abi")
        for release in RELEASES:
            released = members(release / "libmulacc.abi")
            self.assertIn(("mulacc_context_options", "threads", "96"), released)
            self.assertEqual(released - members(current), set())

    def values(self, include, names):
        prints = "".join(f'printf("{name} %lld\\n", (long long){name});' for name in names)
        source, program = self.folder / "values.c", self.folder / "values"
        source.write_text(
            f"#include <mulacc/mulacc.h>\n#include <stdio.h>\nint main() {{{prints}}}"
        )
        output("cc", "-I", include, source, "-o", program)
        return output(program).splitlines()

    def test_constants_are_as_released(self):
        """They belong to no type, so abidiff does not see them."""
        for release in RELEASES:
            names = in_headers(release, r"\b(MULACC_\w+) = ")
            self.assertIn("MULACC_RELU", names)
            self.assertEqual(self.values(INCLUDE, names), self.values(release, names))


if sys.argv[2:3] == ["--freeze"]:
    frozen = HERE / sys.argv[3]
    shutil.copytree(INCLUDE / "mulacc", frozen / "mulacc", ignore=shutil.ignore_patterns("blas"))
    dump_abi(frozen / "libmulacc.abi")
else:
    unittest.main(argv=sys.argv[:1])
