import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastprob as fp
from fastprob.priors import Gaussian, InverseGamma

from .cases import assert_close, assert_same_fit, both, dense, scattered, went_wide


def few_scattered(rng):
    return scattered(rng, 60)


def tall(rng):
    return scattered(rng, 400)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("make", [dense, scattered, tall])
@pytest.mark.parametrize("model", [fp.Ridge(2.0), fp.Lasso(0.01), fp.ElasticNet(0.02, 0.3)])
def test_penalised_fits_equal_those_from_a_gram_matrix(rng, model, make, fit_intercept):
    X, y = make(rng)
    Y, weights = np.column_stack([y, rng.normal(size=len(y)) + 5]), rng.uniform(0.2, 3, len(y))
    Y[3, 1], weights[0] = np.nan, 0.0
    model.set_params(fit_intercept=fit_intercept, missing="drop")
    wide, plain = both(model, X, Y, weights)
    assert_same_fit(wide, plain)
    assert_close(wide.predict(X), plain.predict(X))
    pd.testing.assert_frame_equal(wide.diagnostics(), plain.diagnostics(), rtol=1e-5)
    pd.testing.assert_frame_equal(wide.summary(), plain.summary(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("repeats", [0, 10])
def test_least_squares_has_the_least_norm_in_unit_slopes(rng, fit_intercept, repeats):
    X, y = dense(rng)
    X[len(X) - repeats :], X[:, 9] = X[:repeats], 3.0
    with pytest.warns(fp.FitWarning, match="rank_deficient"):
        wide, plain = both(fp.LinearRegression(fit_intercept=fit_intercept), X, y, rng.uniform(0.5, 2, len(y)))
    assert_same_fit(wide, plain, 1e-9)
    assert wide.rank_ == len(X) - repeats


@pytest.mark.parametrize("make", [dense, scattered])
def test_an_elastic_net_with_no_l1_term_is_a_ridge(rng, make):
    assert_same_fit(*both(fp.ElasticNet(0.1, 0.0), *make(rng)))


def exact_ridge(X, y, alpha):
    with mpmath.workdps(60):
        centring = mpmath.eye(len(X)) - mpmath.ones(len(X)) / len(X)
        Z = centring * mpmath.matrix(X.tolist())
        duals = mpmath.lu_solve(Z * Z.T + alpha * mpmath.eye(len(X)), centring * mpmath.matrix(y.tolist()))
        return np.array((Z.T * duals).tolist(), float)[:, 0]


@pytest.mark.parametrize("alpha", [1.0, 1e-12])
@pytest.mark.parametrize("trouble", ["none", "repeated rows", "far from zero", "timestamps", "near repeats"])
def test_ridge_keeps_its_digits(rng, alpha, trouble):
    X, y = dense(rng, 10)
    if trouble == "repeated rows":
        X[7:] = X[:3]
    elif trouble == "near repeats":
        X[7:] = X[:3] + 1e-4 * rng.normal(size=(3, 130))
    elif trouble == "far from zero":
        X += 1e10
    elif trouble == "timestamps":
        X[:, 100] = 1.7e12 + 1e10 * rng.normal(size=10)
    spreads = X.std(axis=0)
    assert_close(fp.Ridge(alpha).fit(X, y).coef_ * spreads, exact_ridge(X, y, alpha) * spreads, 1e-8)


@pytest.mark.parametrize("alpha", [1e-3, 1e-9])
def test_sparse_ridge_with_a_feeble_penalty_stays_in_the_rows_space(rng, alpha):
    X = sparse.random_array((80, 12_000), density=0.01, rng=rng, format="csr")
    y = rng.normal(size=80)
    assert_close(fp.Ridge(alpha).fit(X, y).coef_, fp.Ridge(alpha).fit(X.toarray(), y).coef_, 1e-6)


@pytest.mark.parametrize("model", [fp.Ridge(), fp.Lasso(0.1), fp.BayesianLinearRegression(Gaussian(), 1.0)])
@pytest.mark.parametrize("rows", [1, 2, 5])
def test_rows_that_are_all_alike_give_no_slopes(model, rows):
    model.fit(np.ones((rows, 600)), np.arange(rows))
    assert not model.coef_.any()
    assert model.intercept_ == pytest.approx((rows - 1) / 2)


@pytest.mark.parametrize("alpha", [1e-3, 1e-6])
def test_a_lasso_that_nearly_interpolates_is_exact(rng, alpha):
    assert_same_fit(*both(fp.Lasso(alpha), *dense(rng)))


def test_a_lasso_out_of_iterations_says_so(rng):
    with pytest.warns(fp.FitWarning, match="not_converged"):
        assert fp.Lasso(1e-3, max_iter=1).fit(*dense(rng)).n_iter_ == 1


@pytest.mark.parametrize("make", [dense, few_scattered])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"noise_variance": 0.3},
        {"noise_prior": InverseGamma(2.0, 1.0), "fit_intercept": False},
        {"prior": Gaussian(0.0, 30.0)},
        {"prior": Gaussian(np.linspace(-0.01, 0.01, 130), np.linspace(5, 500, 130)), "noise_variance": 0.5},
    ],
)
def test_the_posterior_equals_the_one_from_a_gram_matrix(rng, make, options):
    (X, y), new = make(rng), make(rng)[0]
    y = y + 2 * rng.normal(size=len(y))
    wide, plain = both(fp.BayesianLinearRegression(**options), X, y, rng.uniform(0.5, 2, len(y)))
    assert_same_fit(wide, plain, 1e-6)
    for rows in (X, new):
        assert_close(wide.predict(rows, return_std=True), plain.predict(rows, return_std=True), 1e-6)
    assert_close(wide.predictive(new).interval(0.9), plain.predictive(new).interval(0.9), 1e-6)
    for name in ("coef_se_", "intercept_se_", "coef_cov_", "prior_precision_", "noise_cov_", "aic_", "coef_map_"):
        assert_allclose(getattr(wide, name), getattr(plain, name), rtol=1e-4, atol=1e-8, err_msg=name)
    assert wide.log_evidence() == pytest.approx(plain.log_evidence(), abs=1e-5)
    assert wide.predict_one(np.ones(130)) == pytest.approx(plain.predict_one(np.ones(130)), rel=1e-5)
    assert_close(wide.sample_coef(2, rng=0), plain.sample_coef(2, rng=0), 1e-5)


def test_the_posterior_of_a_huge_column_keeps_its_digits(rng):
    X, y = dense(rng)
    X[:, 3] *= 1e9
    wide, plain = both(fp.BayesianLinearRegression(Gaussian(), 1.0), X, np.column_stack([y, y**2]))
    assert_allclose(wide.coef_se_, plain.coef_se_, rtol=1e-6)
    assert_allclose(wide.predict(X + 1, return_std=True), plain.predict(X + 1, return_std=True), rtol=1e-6)


def test_wide_posteriors_can_be_compared(rng):
    X, y = dense(rng)
    models = {str(k): fp.BayesianLinearRegression(Gaussian(0.0, k), 1.0).fit(X, y) for k in (1.0, 300.0)}
    assert fp.compare(models).probabilities["300.0"] > 0.99


@pytest.mark.parametrize("model", [fp.Ridge(), fp.Lasso(0.05), fp.BayesianLinearRegression()])
def test_any_layout_and_thread_count_gives_the_same_fit(rng, model):
    X, y = dense(rng, 60, 8_000)
    X = np.round(X * 8)
    fp.set_num_threads(1)
    expected = model.fit(X, y).coef_
    fp.set_num_threads(3)
    assert_array_equal(model.fit(X, y).coef_, expected)
    for same in (np.asfortranarray(X), X.astype(np.float32), X.astype(np.int16)):
        assert_close(model.fit(same, y).coef_, expected, 1e-8)


def test_a_table_of_many_levels_is_fitted_by_iteration(rng):
    table = pd.DataFrame({"x": rng.normal(size=30_000), "shop": pd.Categorical(np.arange(30_000) % 10_500)})
    y = table["x"] + rng.normal(size=30_000)
    model = fp.Ridge().fit(table, y)
    assert went_wide(model)
    residuals = y - model.predict(table)
    assert_close(np.append(table["x"] @ residuals, np.bincount(table["shop"].cat.codes, residuals)), model.coef_, 1e-5)
