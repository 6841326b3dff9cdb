import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastprob as fp
from benchmarks import reference
from fastprob_kernels.host import LANES
from fastprob_kernels.source import describe
from fastprob_kernels.strips import suits_strips

pytestmark = pytest.mark.skipif(LANES != 4, reason="only four lanes take strips")


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_every_width_and_tail(rng, dtype):
    for width in [*range(4, 52), 130, 201]:
        X = (rng.normal(size=(4100 + width, width)) * 50 + rng.integers(-9000, 9000, width)).astype(dtype)
        assert suits_strips(describe([[X]], False, False)[0])
        moments = fp.Moments().update(X)
        assert_allclose(moments.mean(), X.mean(axis=0, dtype=float), rtol=1e-12)
        assert_allclose(moments.cov(), np.cov(X.T), atol=1e-9)


@pytest.mark.parametrize("outputs", [1, 2, 4])
def test_groups_of_every_length_with_other_columns(rng, outputs):
    by = np.repeat(np.arange(110), np.arange(110) + 12)
    for width in range(4, 11):
        X, Y = rng.normal(size=(len(by), width + 2))[:, 1:-1], rng.integers(0, 9, (len(by), outputs))
        model = fp.Ridge().fit(X, Y, by=by)
        for key in range(110):
            expected = reference.ridge(X[by == key], Y[by == key, -1].astype(float), alpha=1.0)
            assert_allclose(np.append(model.coef_[key, -1], model.intercept_[key, -1]), expected, atol=1e-10)


def test_a_far_first_row_costs_no_digits(rng):
    X = rng.normal(size=(6000, 6)) + 1e9
    X[0] = 0.0
    assert_allclose(fp.Moments().update(X).cov(), np.cov(X.T), rtol=1e-12)


def test_a_group_whose_sums_overflow_spoils_no_other(rng):
    X, by = rng.normal(size=(6000, 9)), np.arange(6000) // 60
    X[:60] *= 1e200
    assert_allclose(fp.Moments().update(X, by=by).cov()[1], np.cov(X[60:120].T), atol=1e-13)


@pytest.mark.parametrize("column", range(9))
def test_a_bad_value_is_found_in_any_column(rng, column):
    X = rng.normal(size=(5000, 9))
    X[-1, column] = np.inf
    with pytest.raises(ValueError, match=f"column {column}, row 4999"):
        fp.Moments().update(X)
