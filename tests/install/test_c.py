"""C programs find the library by pkg-config, by CMake and as a meson subproject."""

import re
import shutil
from pathlib import Path

import pytest

from commands import ROOT, run


@pytest.fixture(scope="module")
def libdir(tmp_path_factory):
    """That of the release build, installed somewhere other than its prefix."""
    folder = tmp_path_factory.mktemp("installed")
    run("meson", "install", "--no-rebuild", "--destdir", folder, cwd=ROOT / "build/release")
    (archive,) = folder.rglob("libmulacc.a")
    return archive.parent


def pkg_config(libdir):
    """The variables with which pkg-config finds it."""
    destdir = next(folder for folder in libdir.parents if folder.name.startswith("installed"))
    return {"PKG_CONFIG_LIBDIR": libdir / "pkgconfig", "PKG_CONFIG_SYSROOT_DIR": destdir}


@pytest.fixture
def consumer(tmp_path):
    folder = shutil.copytree(ROOT / "tests/install/consumer", tmp_path / "consumer")
    shutil.copy(ROOT / "tests/abi/1.0/client.c", folder)
    return folder


@pytest.fixture(params=["cc", "clang"])
def compiler(request):
    """GCC goes by the name that the release build uses, which ccache tells apart."""
    return request.param


def check_programs(folder, **variables):
    for name in ("shared", "static"):
        assert run(folder / name, cwd=folder, **variables).endswith(" works\n")
        needs = run("objdump", "--private-headers", name, cwd=folder)
        assert ("libmulacc.so.1" in needs) == (name == "shared")


def test_pkg_config(libdir, consumer, compiler):
    script = """set -e
        $CC client.c -o shared $(pkg-config --cflags --libs mulacc)
        $CC client.c -o static -static $(pkg-config --static --cflags --libs mulacc)"""
    run("sh", "-c", script, cwd=consumer, CC=compiler, **pkg_config(libdir))
    check_programs(consumer, LD_LIBRARY_PATH=libdir)


def test_the_drop_ins_lie_apart_and_find_each_other(libdir):
    names = [f"libfftw3{f}{kind}.so.3" for f in ("", "f") for kind in ("", "_threads", "_omp")]
    for name in ("libblas.so.3", *names):
        assert not (libdir / name).exists()
        needs = re.findall(
            r"libfftw3\S* => (\S+)", run("ldd", libdir / "mulacc" / name, cwd=libdir)
        )
        assert [Path(path).parent for path in needs] == [libdir / "mulacc"] * ("_" in name)


def test_cmake(libdir, consumer, compiler):
    prefix = next(folder for folder in libdir.parents if (folder / "include").is_dir())
    run("cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=consumer, CC=compiler)
    run("ninja", "-Cbuild", cwd=consumer)
    check_programs(consumer / "build")


def test_subproject(consumer, compiler):
    (consumer / "subprojects").mkdir()
    (consumer / "subprojects/mulacc").symlink_to(ROOT)
    # With the paths and flags of the checkout's own builds, ccache spares minutes on the kernels.
    for folder in ("src", "include"):
        (consumer.parent / folder).symlink_to(ROOT / folder)
    (wrapper := consumer / "respell").write_text(
        r'exec ccache "${@//..\/subprojects\/mulacc/../..}"'
    )
    flags = ["-Dbuildtype=release", "-Dc_std=c11", "-Dwarning_level=2", "-Dwerror=true"]
    setup = ["meson", "setup", "--force-fallback-for=mulacc", *flags, "build"]
    run(*setup, cwd=consumer, CC=f"bash {wrapper} {compiler}")
    run("ninja", "-Cbuild", cwd=consumer)
    check_programs(consumer / "build")


@pytest.mark.parametrize("page", ["README.md", "docs/c.md", "docs/moving.md"])
def test_the_manuals_programs(libdir, tmp_path, page):
    """Each is whole, and a comment in it says what it prints."""
    programs = re.findall(r"```c\n(#include.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert programs
    for program in programs:
        (tmp_path / "app.c").write_text(program)
        script = "cc -std=c11 -Wall -Werror app.c $(pkg-config --cflags --libs mulacc) && ./a.out"
        printed = run(
            "sh", "-c", script, cwd=tmp_path, LD_LIBRARY_PATH=libdir, **pkg_config(libdir)
        )
        assert printed.splitlines() == re.findall(r"/\* prints (.*) \*/", program)
