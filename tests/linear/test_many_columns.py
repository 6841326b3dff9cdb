"""From about 128 columns BLAS takes the products, and from 192 LAPACK the factors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

import fastprob as fp
from benchmarks import reference


@pytest.mark.parametrize("features", [127, 200, 301])
@pytest.mark.parametrize("alpha", [0.0, 2.0])
def test_against_the_twin(features, alpha, rng):
    X, y, weights = rng.normal(size=(3000, features)) + 5, rng.normal(size=3000), rng.random(3000) + 0.5
    threads = [pool["num_threads"] for pool in threadpool_info()]
    whole = fp.Ridge(alpha).fit(X, y, weights)
    parts = fp.Ridge(alpha).fit(X[:900], y[:900], weights[:900]).partial_fit(X[900:], y[900:], weights[900:])
    for model in whole, parts:
        assert_allclose(np.append(model.coef_, model.intercept_), reference.ridge(X, y, weights, alpha), atol=1e-11)
        assert_allclose(model.coef_cov_, reference.ridge_inference(X, y, weights, alpha)[0][:-1, :-1], atol=1e-13)
    assert_allclose(whole.predict(X), X @ whole.coef_ + whole.intercept_, atol=1e-12)
    assert_allclose(fp.Moments().update(X).cov(), np.cov(X.T), atol=1e-13)
    assert [pool["num_threads"] for pool in threadpool_info()][: len(threads)] == threads


def test_dependent_columns(rng):
    X, y = rng.normal(size=(900, 250)), rng.normal(size=900)
    X[:, 7], X[:, 100], X[:, 220] = X[:, 3] + 1e-6 * X[:, 7], 4.0, X[:, 5] - X[:, 150]
    with pytest.warns(fp.FitWarning):
        model = fp.LinearRegression().fit(X, y)
    Z = np.column_stack([X, np.ones(900)])
    assert model.rank_ == 249
    assert list(np.flatnonzero(np.isnan(model.coef_se_))) == [5, 100, 150, 220]
    assert_allclose(model.predict(X), Z @ np.linalg.lstsq(Z, y, rcond=1e-11)[0], atol=1e-8)


def test_logistic(rng):
    X, y = rng.normal(size=(4000, 210)), rng.random(4000) < 0.4
    model = fp.LogisticRegression().fit(X, y)
    assert_allclose(np.append(model.coef_, model.intercept_), reference.logistic(X, y, alpha=1.0), atol=1e-8)
