import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

import fastprob as fp
from benchmarks import reference
from tests.helpers import errors, regression, terms


@pytest.mark.parametrize(("rows", "features"), [(9, 1), (40, 5), (300, 23), (300, 24), (50_000, 7), (9000, 90)])
@pytest.mark.parametrize("alpha", [0.0, 2.5])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_equals_its_twin(rng, rows, features, alpha, fit_intercept):
    X, y = regression(rng, rows, features)
    weights = rng.uniform(0.2, 5, rows)
    model = fp.Ridge(alpha, fit_intercept=fit_intercept).fit(X, y, weights)
    assert (model.status_, model.rank_, model.n_obs_) == ("ok", features + fit_intercept, rows)
    assert_allclose(terms(model), reference.ridge(X, y, weights, alpha, fit_intercept), atol=1e-10)
    assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_, atol=1e-11)


@pytest.mark.parametrize("features", [3, 30])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_inference_equals_statsmodels(rng, features, fit_intercept):
    X, y = regression(rng, 80, features)
    weights = rng.uniform(0.2, 5, 80)
    model = fp.LinearRegression(fit_intercept=fit_intercept).fit(X, y, weights)
    theirs = sm.WLS(y, sm.add_constant(X) if fit_intercept else X, weights).fit()
    summary, diagnostics = model.summary(0.9), model.diagnostics().iloc[0]
    expected = np.column_stack([theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues, theirs.conf_int(0.1)])
    assert_allclose(summary[["estimate", "std_error", "statistic", "p_value", "ci_low", "ci_high"]], expected)
    assert_allclose(model.coef_cov_, theirs.cov_params()[-features:, -features:])
    assert_allclose([model.log_likelihood_, model.noise_cov_], [theirs.llf, theirs.scale])
    assert_allclose([model.aic_, model.bic_], [theirs.aic + 2, theirs.bic + np.log(80)])  # R counts the noise
    assert_allclose([diagnostics.r_squared, diagnostics.df_residual], [theirs.rsquared, theirs.df_resid])


def test_ridge_inference_equals_its_twin(rng):
    X, y = regression(rng, 30, 4)
    weights = rng.uniform(0.2, 5, 30)
    model = fp.Ridge(40.0).fit(X, y, weights)
    covariance, noise, used, log_likelihood = reference.ridge_inference(X, y, weights, 40.0)
    assert_allclose(errors(model), np.sqrt(np.diag(covariance)))
    assert_allclose([model.noise_cov_, model.aic_], [noise, 2 * (used + 1) - 2 * log_likelihood])


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
def test_small_arrays_fit_exactly_as_lists_do(rng, dtype):
    X, y = (part.astype(dtype) for part in regression(rng, 60, 4))
    direct, general = fp.Ridge(0.3).fit(X, y), fp.Ridge(0.3).fit(X.tolist(), y.tolist())
    assert direct.summary().equals(general.summary())
    assert_array_equal(direct.partial_fit(X, -y).coef_, general.partial_fit(X, -y).coef_)
    with pytest.raises(ValueError, match="X has a NaN or null in column 0, row 0"):
        direct.fit(X * np.nan, y)


def test_many_outputs(rng):
    X, _ = regression(rng, 60, 3)
    Y = pd.DataFrame(X @ rng.normal(size=(3, 2)) + rng.normal(size=(60, 2)), columns=["up", "down"])
    model, theirs = fp.LinearRegression().fit(X, Y), linear_model.LinearRegression().fit(X, Y)
    assert_allclose(model.coef_, theirs.coef_)
    assert_allclose(model.predict(X), theirs.predict(X))
    assert_allclose(model.noise_cov_, np.cov((Y - theirs.predict(X)).T, ddof=4))
    assert_allclose(model.coef_se_[1], fp.LinearRegression().fit(X, Y.down).coef_se_)
    assert model.score(X, Y[["down", "up"]]) == pytest.approx(theirs.score(X, Y))
    assert list(model.summary().output) == ["up"] * 4 + ["down"] * 4


def test_ridge_with_more_features_than_rows(rng):
    X, y = regression(rng, 6, 40)
    model = fp.Ridge(0.3).fit(X, y)
    assert model.status_ == "ok"
    assert_allclose(model.coef_, linear_model.Ridge(0.3).fit(X, y).coef_, atol=1e-12)


@pytest.mark.parametrize("shuffled", [False, True])
def test_groups_of_every_size_equal_a_loop(rng, shuffled):
    by = np.repeat(np.arange(300) * 7, [60_000, *rng.integers(1, 300, 298), 25_000])
    by = rng.permutation(by) if shuffled else by
    X, y = regression(rng, len(by), 4)
    model = fp.Ridge(0.5).fit(X, y, by=by)
    assert_allclose(terms(model), reference.per_group(reference.ridge, by, X, y, alpha=0.5), atol=1e-10)
    assert_allclose(model.predict(X, by), (X * model.coef_[by // 7]).sum(1) + model.intercept_[by // 7], atol=1e-11)
    assert_allclose(model.coef_se_[5], fp.Ridge(0.5).fit(X[by == 35], y[by == 35]).coef_se_)


@pytest.mark.parametrize("features", [3, 30])
@pytest.mark.parametrize("grouped", [False, True])
def test_partial_fit_and_merge_equal_fit(rng, features, grouped):
    X, y = regression(rng, 900, features)
    X[:, 0] += 1e9
    weights, by = rng.random(900), np.sort(rng.integers(0, 5, 900))[::-1] if grouped else None

    def learn(model, parts):
        for part in parts:
            model.partial_fit(X[part], y[part], weights[part], by[part] if grouped else None)
        return model

    parts = np.split(np.arange(900), [1, 2, 2, 30, 500, 501])
    whole = fp.Ridge(2.0).fit(X, y, weights, by)
    for model in (learn(fp.Ridge(2.0), parts), learn(fp.Ridge(2.0), parts[5:]).merge(learn(fp.Ridge(2.0), parts[:5]))):
        assert_allclose(model.predict(X, by), whole.predict(X, by), atol=1e-10)
        for name in ("coef_", "coef_se_", "intercept_", "n_obs_", "log_likelihood_"):
            assert_allclose(getattr(model, name), getattr(whole, name), rtol=1e-9)


def test_partial_fit_continues_a_fit_and_leaves_earlier_results_alone(rng):
    X, y = regression(rng, 50, 2)
    model = fp.LinearRegression().fit(X[:20], y[:20])
    earlier = model.coef_
    assert_allclose(terms(model.partial_fit(X[20:], y[20:])), reference.ridge(X, y))
    assert_allclose(earlier, reference.ridge(X[:20], y[:20])[:-1])
    assert model.fit(X[:5], y[:5]).n_obs_ == 5


def test_a_penalty_holds_collinear_columns_through_later_batches(rng):
    X = np.column_stack([np.eye(4)[rng.integers(0, 4, 90)], rng.normal(size=90)])
    y, by = rng.normal(size=90), np.r_[np.arange(45) // 3, np.zeros(45, int)]
    model = fp.Ridge(0.1).fit(X[:45], y[:45], by=by[:45])
    assert_allclose(model.noise_cov_[1], reference.ridge_inference(X[3:6], y[3:6], np.ones(3), 0.1)[1], rtol=1e-9)
    model.partial_fit(X[45:], y[45:], by=by[45:])
    assert_allclose(terms(model), reference.per_group(reference.ridge, by, X, y, alpha=0.1), atol=1e-11)


def test_the_penalty_cannot_change_midway():
    with pytest.raises(ValueError, match="alpha has changed"):
        fp.Ridge().fit([[1.0]], [1.0]).set_params(alpha=0).partial_fit([[2.0]], [1.0])
    with pytest.raises(ValueError, match="different alpha"):
        fp.Ridge(1.0).merge(fp.Ridge(2.0))


def test_bad_groups_get_a_status_and_one_warning(rng):
    X, y = regression(rng, 40, 2)
    by = np.repeat(["constant", "empty", "fine", "short"], [14, 4, 20, 2])
    X[:14, 1] = 7.0
    with pytest.warns(fp.FitWarning, match='3 of 4 groups.*1 empty.*2 rank_deficient.*pooling="partial"') as caught:
        model = fp.LinearRegression().fit(X, y, by != "empty", by)
    assert [warning.filename for warning in caught] == [__file__]
    assert list(model.status_) == ["rank_deficient", "empty", "ok", "rank_deficient"]
    assert_array_equal(model.rank_, [2, 0, 3, 2])
    assert_allclose(terms(model)[0], np.insert(reference.ridge(X[:14, :1], y[:14]), 1, 0.0))
    assert_array_equal(np.isnan(model.coef_se_), [[0, 1], [1, 1], [0, 0], [1, 1]])
    assert np.isnan(model.predict(X, by)[14:18]).all()
    assert_allclose(model.predict(X, by)[-2:], y[-2:])
    assert list(model.diagnostics().key) == list(model.keys_)
