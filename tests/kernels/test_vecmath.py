import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose

from fastprob_kernels.host import LANES
from fastprob_kernels.simd import load, store
from fastprob_kernels.vecmath import exp, log, log1p


@pytest.mark.parametrize(
    ("function", "twin", "points"),
    [
        (exp, np.exp, -np.geomspace(1e-20, 708, 80_000)),
        (log, np.log, np.r_[np.geomspace(5e-324, 1e308, 40_000), np.linspace(0.5, 2, 40_000)]),
        (log1p, np.log1p, np.r_[np.geomspace(1e-300, 1e30, 40_000), np.linspace(0, 3, 40_000)]),
    ],
)
def test_within_a_few_ulps(function, twin, points):
    @njit
    def apply(values):
        for at in range(0, values.shape[1], LANES):
            store(values, 0, at, function(load(values, 0, at)))
        return values[0]

    assert_allclose(apply(points[None].copy()), twin(points), rtol=7e-16)
