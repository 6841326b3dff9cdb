import mpmath
import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose
from scipy import special

from fastprob_kernels.compiler import inline
from fastprob_kernels.families import BINOMIAL, row_at
from fastprob_kernels.host import LANES
from fastprob_kernels.links import CLOGLOG, LOGIT, NAMES, PROBIT, mean_at
from fastprob_kernels.simd import load, splat, store
from fastprob_kernels.special import gamma_excess, mills
from fastprob_kernels.vecmath import exp, expm1, log, log1p


def vectorised(function, points):
    @njit
    def apply(values):
        for at in range(0, values.shape[1], LANES):
            store(values, 0, at, function(load(values, 0, at)))
        return values[0]

    return apply(points[None].copy())


BOTH_SIGNS = np.r_[-np.geomspace(1e-20, 708, 40_000), np.geomspace(1e-20, 709, 40_000)]


@pytest.mark.parametrize(
    ("function", "twin", "points"),
    [
        (exp, np.exp, BOTH_SIGNS),
        (expm1, np.expm1, BOTH_SIGNS),
        (log, np.log, np.r_[np.geomspace(5e-324, 1e308, 40_000), np.linspace(0.5, 2, 40_000)]),
        (log1p, np.log1p, np.r_[np.geomspace(1e-300, 1e30, 40_000), np.linspace(0, 3, 40_000)]),
    ],
)
def test_within_a_few_ulps(function, twin, points):
    assert_allclose(vectorised(function, points), twin(points), rtol=7e-16 * (3 if function is expm1 else 1))


def test_the_normal_tail():
    points = np.r_[np.linspace(0, 40, 40_000), np.geomspace(1e-300, 1e300, 40_000)]
    assert_allclose(vectorised(mills, points), special.erfcx(points / np.sqrt(2)) * np.sqrt(np.pi / 2), rtol=1e-13)


@pytest.mark.parametrize("order", range(3))
def test_the_gamma_functions_excess(order):
    points = np.r_[np.geomspace(1e-12, 1e15, 160), np.linspace(0.1, 12, 160)]
    exact = [
        lambda x: mpmath.loggamma(x) - x * mpmath.log(x) + x,
        lambda x: mpmath.psi(0, x) - mpmath.log(x),
        lambda x: mpmath.psi(1, x) - 1 / x,
    ][order]
    with mpmath.workdps(60):
        expected = [float(exact(mpmath.mpf(x))) for x in points]
    ours = vectorised(inline(lambda x: gamma_excess(x)[order]), points)
    assert_allclose(ours, expected, rtol=2e-12, atol=0 if order else 3e-14)


def test_exp_rests_at_its_ends():
    points = np.resize([-np.inf, -1e308, -745.2, -708.0, 709.0, 709.9, 1e308, np.inf], 8 * LANES)
    assert_allclose(vectorised(exp, points), np.exp(np.clip(points, -708, 709)), rtol=7e-16)
    assert np.isnan(vectorised(exp, np.full(LANES, np.nan))).all()


def test_every_binade_and_the_seams_between_reductions():
    def around(points):
        return np.repeat(np.r_[np.nextafter(points, 0), points, np.nextafter(points, np.inf)], LANES)

    powers, halves = 2.0 ** np.arange(-1073, 1024), (np.arange(-1021, 1022) + 0.5) * np.log(2)
    points = np.r_[around(powers), around(powers * np.sqrt(2)), np.full(LANES, np.finfo(float).max)]
    assert_allclose(vectorised(log, points), np.log(points), rtol=7e-16)
    assert_allclose(vectorised(log1p, points), np.log1p(points), rtol=7e-16)
    assert_allclose(vectorised(exp, around(halves)), np.exp(around(halves)), rtol=7e-16)


def binomial_loss(link, y):
    return inline(lambda eta: row_at(BINOMIAL, 0.0, 1.0, splat(y), mean_at(link, eta)).loss)


TAILS = {  # the mean, and one less the mean
    LOGIT: (lambda eta: 1 / (1 + mpmath.exp(-eta)), lambda eta: 1 / (1 + mpmath.exp(eta))),
    PROBIT: (mpmath.ncdf, lambda eta: mpmath.ncdf(-eta)),
    CLOGLOG: (lambda eta: -mpmath.expm1(-mpmath.exp(eta)), lambda eta: mpmath.exp(-mpmath.exp(eta))),
}


@pytest.mark.parametrize("link", TAILS, ids=NAMES.__getitem__)
def test_a_binomial_loss_far_into_both_tails(link):
    """Even where the probability itself is too small for a float."""
    reach = np.geomspace(1e-8, 1e6, 160)
    points = np.r_[-reach, np.minimum(reach, 700) if link == CLOGLOG else reach]
    for y, side in zip((1.0, 0.0), TAILS[link], strict=True):
        with mpmath.workdps(40):
            expected = [float(-mpmath.log(side(mpmath.mpf(eta)))) for eta in points]
        assert_allclose(vectorised(binomial_loss(link, y), points), expected, rtol=2e-13, atol=1e-15)
