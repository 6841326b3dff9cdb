"""Small logistic fits run one to a lane. Whatever that cannot settle must come out as from the general loop."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp
from fastprob.glm import lanes


def fit(C, X, y, **arguments):
    with warnings.catch_warnings(action="ignore", category=fp.FitWarning):
        return fp.LogisticRegression(C, missing="drop" if np.isnan(X).any() else "raise").fit(X, y, **arguments)


@pytest.mark.parametrize("C", [1.0, np.inf])
@pytest.mark.parametrize("features", [1, 2, 4, 9])
@pytest.mark.parametrize("extra", ["plain", "weights", "gaps"])
def test_lanes_agree_with_the_general_loop(C, features, extra, rng, monkeypatch):
    by = rng.permutation(np.repeat(np.arange(70), [*range(1, 66), 127, 128, 129, 1024, 1025]))
    X = rng.normal(size=(len(by), features)) * np.logspace(-2, 3, features) + 50
    y = rng.logistic(size=len(by)) < 100 * (X[:, 0] - 50)
    X[by == 40, -1], y[by == 41], y[by == 42] = 7.0, True, X[by == 42, 0] > 50
    if extra == "gaps":
        X[::7, 0] = np.nan
    arguments = {"by": by, "sample_weight": rng.integers(4, size=len(by)) if extra == "weights" else None}
    ours, lone = fit(C, X, y, **arguments), fit(C, X, y, sample_weight=arguments["sample_weight"])
    monkeypatch.setattr(lanes, "WIDEST_IN_LANES", 0)
    theirs = fit(C, X, y, **arguments)
    for a, b in (ours, theirs), (lone, fit(C, X, y, sample_weight=arguments["sample_weight"])):
        assert_array_equal(a.status_, b.status_)
        assert_array_equal(a.n_obs_, b.n_obs_)
        assert_allclose(a.coef_, b.coef_, rtol=1e-7, atol=1e-9)
        assert_allclose(a.coef_se_, b.coef_se_, rtol=1e-4)
        assert_allclose(a.log_likelihood_, b.log_likelihood_, rtol=1e-9, atol=1e-9)


def test_a_group_does_not_depend_on_its_neighbours(rng):
    by = np.repeat(np.arange(40), rng.integers(20, 200, 40))
    X, y = rng.normal(size=(len(by), 3)), rng.random(len(by)) < 0.3
    kept = by % 3 > 0
    assert_array_equal(
        fit(1.0, X[kept], y[kept], by=by[kept]).coef_, fit(1.0, X, y, by=by).coef_[np.arange(40) % 3 > 0]
    )
