"""JAX's arrays on the CPU."""

import jax
import ml_dtypes
import numpy as np
import pytest

from mulacc import nn
from operators import CASES, assert_agree


def in_jax(x):
    return jax.device_put(x, jax.devices("cpu")[0])


@pytest.mark.parametrize("name", CASES)
def test_every_function_takes_jax_arrays(name):
    case = CASES[name]
    assert_agree(case(*map(in_jax, case.operands)), case())


def test_bfloat16():
    result = nn.relu(in_jax(np.array([1, -1], ml_dtypes.bfloat16)))
    assert (result.dtype, result.tolist()) == (ml_dtypes.bfloat16, [1, 0])


def test_a_jax_array_is_not_written():
    x, vector = in_jax(np.float32([[1, -1], [3, -3]])), in_jax(np.ones(2, np.float32))
    with pytest.raises(ValueError, match="out is read-only"):
        nn.relu(x, out=x)
    with pytest.raises(ValueError, match="mean is read-only"):
        nn.batch_norm(x, vector, vector, training=True)
    assert (x.tolist(), vector.tolist()) == ([[1, -1], [3, -3]], [1, 1])


def test_a_type_that_mulacc_lacks():
    with pytest.raises(TypeError, match=r"^x .*(lacks|DLPack)"):
        nn.exp(in_jax(np.zeros(3, ml_dtypes.float8_e4m3fnuz)))
