"""Fixtures of the Python tests."""

import os

import numpy as np
import pytest

# Otherwise a small machine would never plan for a large team, or run one.
os.environ["MULACC_OVERSUBSCRIBE"] = "1"


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return np.dtype(request.param)
