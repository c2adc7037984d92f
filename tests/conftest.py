"""Fixtures of the Python tests."""

import os
import shlex

import numpy as np
import pytest

from support import ROOT, run

# Otherwise a small machine would never plan for a large team, or run one.
os.environ["MULACC_OVERSUBSCRIBE"] = "1"


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def c_values(tmp_path):
    """A function that has the C compiler evaluate integer expressions against the headers."""

    def evaluate(expressions):
        source, program = tmp_path / "values.c", tmp_path / "values"
        prints = "".join(f'printf("%lld ", (long long)({e}));\n' for e in expressions)
        source.write_text(
            "#include <fenv.h>\n#include <mulacc/mulacc.h>\n#include <stdio.h>\n"
            f"int main(void) {{\n{prints}}}\n"
        )
        compiler = shlex.split(os.environ.get("CC", "cc"))
        run(*compiler, "-std=c11", "-I", ROOT / "include", source, "-o", program)
        return dict(zip(expressions, map(int, run(program).split()), strict=True))

    return evaluate
