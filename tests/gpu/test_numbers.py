"""On a GPU too, the network operators' sums neither drift, overflow nor cancel."""

import pytest

from accuracy import CHECKS


@pytest.mark.parametrize("check", CHECKS)
def test_hard_input(gpu, check):
    check(gpu.call)
