import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from statsmodels.regression.mixed_linear_model import MixedLM

import fastprob as fp
from benchmarks import reference
from fastprob.pooling import population

ROOT = np.array([[1.0, 0.0, 0.0], [0.4, 0.7, 0.0], [-0.3, 0.2, 0.5]])


def draw(rng, sizes, root=ROOT):
    by = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = rng.normal(size=(len(by), len(root) - 1)) + 1.0
    terms = (np.arange(len(root)) + rng.normal(size=(len(sizes), root.shape[1])) @ root.T)[by]
    return X, terms[:, 0] + (X * terms[:, 1:]).sum(axis=1) + 0.5 * rng.normal(size=len(by)), by


def pooled(**options):
    return fp.LinearRegression(pooling="partial", **options)


def split(X, y, by, weights=None, intercept=True):
    Z = np.column_stack([np.ones(len(X)), X]) if intercept else X
    weights = np.ones(len(y)) if weights is None else weights
    return [(Z[by == key], y[by == key], weights[by == key]) for key in np.unique(by)]


def terms(model):
    return np.column_stack([model.intercept_, model.coef_])


def assert_is_a_maximum(model, groups, rng):
    prior = model.prior_
    ours = reference.marginal_log_likelihoods(groups, prior.mean, prior.covariance, prior.noise_variance)
    assert_allclose(model.log_likelihood_, ours, rtol=1e-8)
    values, vectors = np.linalg.eigh(prior.covariance)
    root = vectors * np.sqrt(np.maximum(values, 0))
    for nudge in 1e-4 * rng.normal(size=(4, len(root) + 2, len(root))):
        for sign in (1, -1):
            near, noise = root + sign * nudge[2:], prior.noise_variance * (1 + sign * nudge[1, 0])
            assert (
                reference.marginal_log_likelihoods(groups, prior.mean + sign * nudge[0], near @ near.T, noise).sum()
                < ours.sum()
            )


def test_it_matches_statsmodels(rng):
    X, y, by = draw(rng, rng.integers(3, 15, 30))
    Z = np.column_stack([np.ones(len(y)), X])
    with warnings.catch_warnings(action="ignore"):
        theirs = MixedLM(y, Z, by, Z).fit(reml=False, gtol=1e-8)
    model = pooled().fit(X, y, by=by)
    assert_allclose(model.prior_.mean, theirs.fe_params, atol=1e-5)
    assert_allclose(model.prior_.covariance, theirs.cov_re, atol=1e-4)
    assert_allclose(model.noise_cov_, theirs.scale, rtol=1e-4)
    assert_allclose(terms(model), theirs.fe_params + np.array(list(theirs.random_effects.values())), atol=1e-4)
    totals = [model.log_likelihood_.sum(), model.aic_.sum(), model.bic_.sum()]
    assert_allclose(totals, [theirs.llf, theirs.aic, theirs.bic], atol=1e-5)


def test_it_matches_the_twin_closely(rng):
    X, y, by = draw(rng, [12] * 50)
    Z, targets, _ = map(np.array, zip(*split(X, y, by), strict=True))
    modes, _, covariance, _ = reference.pool_by_em(Z, targets, 1e-12)
    model = pooled().fit(X, y, by=by)
    assert_allclose(terms(model), modes, atol=1e-8)
    assert_allclose(model.prior_.covariance, covariance, atol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_weighted_tiny_groups_get_their_posteriors(rng, intercept):
    X, y, by = draw(rng, rng.integers(1, 8, 37))
    weights = rng.uniform(1, 9, len(y))
    model, groups = pooled(fit_intercept=intercept).fit(X, y, weights, by), split(X, y, by, weights, intercept)
    assert_is_a_maximum(model, groups, rng)
    prior, kept = model.prior_, slice(not intercept, None)
    modes, covariances, doubt = reference.pooled_posteriors(groups, prior.mean, prior.covariance, prior.noise_variance)
    errors = np.column_stack([model.intercept_se_, model.coef_se_])
    assert_allclose(terms(model)[:, kept], modes)
    assert_allclose(errors[:, kept] ** 2, np.diagonal(covariances, axis1=1, axis2=2))
    assert_allclose(model.coef_cov_, covariances[:, -2:, -2:])
    assert_allclose(prior.mean_se**2, np.diagonal(doubt))
    assert_allclose(model.summary().std_error, errors[:, kept].ravel())
    assert set(model.diagnostics().status) == {"ok"}


@pytest.mark.parametrize(("features", "rank"), [(2, 0), (2, 1), (5, 2), (11, 3)])
def test_a_singular_covariance_takes_few_sweeps(rng, features, rank):
    X, y, by = draw(rng, rng.integers(1, 30, 25), rng.normal(size=(features + 1, rank)))
    model = pooled().fit(X, y, by=by)
    assert np.linalg.eigvalsh(model.prior_.covariance)[0] < 1e-12
    assert model._fit.population.sweeps < 40
    assert_is_a_maximum(model, split(X, y, by), rng)


@pytest.mark.parametrize("levels", [2, 40])
def test_a_column_may_be_constant_within_groups(rng, levels):
    X, y, by = draw(rng, [8] * 40)
    X = np.column_stack([X, by % levels / levels])
    model = pooled().fit(X, y + X[:, 2], by=by)
    assert set(model.status_) == {"ok"}
    assert_is_a_maximum(model, split(X, y + X[:, 2], by), rng)


@pytest.mark.parametrize(("shift", "scale"), [(1.7e9, 3600.0), (0.0, 1e150), (0.0, 1e-150)])
def test_units_do_not_matter(rng, shift, scale):
    X, y, by = draw(rng, rng.integers(1, 9, 60), ROOT[:, :2])
    plain, keys = pooled().fit(X, y, by=by), by + 10
    moved = pooled().fit(X * (scale, 1) + shift / 1e3, y * scale + shift, np.full(len(y), 1 / scale), by)
    predictions = moved.predict(X * (scale, 1) + shift / 1e3, by=keys)
    assert_allclose((predictions - shift) / scale, plain.predict(X, by=keys), atol=1e-7)
    assert_allclose(moved.coef_se_ / (1, scale), plain.coef_se_, rtol=1e-6)


def test_empty_groups_and_unseen_keys_get_the_population(rng):
    X, y, by = draw(rng, [6] * 20)
    X[by == 3, 0] = np.nan
    model, without = pooled(missing="drop").fit(X, y, by=by), pooled().fit(X[by != 3], y[by != 3], by=by[by != 3])
    assert_allclose(np.delete(terms(model), 3, 0), terms(without))
    assert (model.n_obs_[3], model.status_[3], model.log_likelihood_[3]) == (0, "ok", 0)
    prior = model.prior_
    assert_allclose(model.coef_se_[3] ** 2, (np.diagonal(prior.covariance) + prior.mean_se**2)[1:])
    assert_allclose(model.predict([[1, 2], [1, 2]], by=[3, 99]), prior.mean @ [1, 1, 2])


def test_one_group_is_least_squares_and_two_are_a_maximum(rng):
    X, y, by = draw(rng, [30, 40])
    one, plain = pooled().fit(X, y, by=0 * by), fp.LinearRegression().fit(X, y)
    assert_allclose(one.coef_[0], plain.coef_)
    assert_allclose(one.coef_se_[0], plain.coef_se_ * np.sqrt(67 / 70))
    assert_is_a_maximum(pooled().fit(X, y, by=by), split(X, y, by), rng)


def test_collinear_columns_change_no_prediction(rng):
    X, y, by = draw(rng, [3] * 1500)
    wide = np.column_stack([X, 1000 * X[:, 1], np.full(len(y), 0.1)])
    with pytest.warns(fp.FitWarning, match="The model is rank_deficient") as caught:
        model = pooled().fit(wide, y, by=by)
    assert caught[0].filename == __file__
    plain = pooled().fit(X, y, by=by)
    assert_allclose(model.predict(wide, by=by), plain.predict(X, by=by), atol=1e-8)
    assert_allclose(model.coef_[:, 1], 1000 * model.coef_[:, 2])
    assert_allclose(model.coef_se_, plain.coef_se_[:, :1] * [1, np.nan, np.nan, np.nan])
    assert set(model.rank_) == {3}


def test_noiseless_groups_are_fitted_exactly(rng):
    X, _, by = draw(rng, [8] * 20)
    slopes = rng.normal(size=(20, 2))
    with pytest.warns(fp.FitWarning, match="not_converged"):  # the likelihood has no maximum
        assert_allclose(pooled().fit(X, (X * slopes[by]).sum(axis=1), by=by).coef_, slopes, atol=1e-9)
    with pytest.warns(fp.FitWarning, match="not_converged"):
        assert_allclose(pooled().fit(X, np.full(len(X), 7.0), by=by).intercept_, 7.0)


def test_no_rows_and_no_terms(rng):
    X, y, by = draw(rng, [4] * 3)
    with pytest.warns(fp.FitWarning, match="empty"):
        model = pooled(missing="drop").fit(X * np.nan, y, by=by)
    assert np.isnan([*model.predict(X[:2], by=[0, 9]), *model.coef_se_.ravel(), *model.aic_]).all()
    with pytest.warns(fp.FitWarning, match="rank_deficient"):
        model = pooled(fit_intercept=False).fit(0 * X, y, by=by)
    assert_array_equal(model.predict(X, by=by), 0)
    assert_allclose(model.log_likelihood_.sum(), -6 * np.log(2 * np.pi * np.e * np.mean(y**2)))


def test_a_search_that_fails_says_so(rng, monkeypatch):
    with pytest.warns(fp.FitWarning, match="not_converged"):  # too few rows to tell noise from differences
        assert np.isnan(pooled().fit([[0], [1], [0], [2]], [0, 1, 3, 1], by=[0, 0, 1, 1]).coef_se_).all()
    monkeypatch.setattr(population, "MOST_SWEEPS", 3)
    X, y, by = draw(rng, [5] * 20)
    with pytest.warns(fp.FitWarning, match="not_converged"):
        assert set(pooled().fit(X, y, by=by).status_) == {"not_converged"}


def test_streams_merges_and_files_equal_one_fit(rng, tmp_path):
    X, y, by = draw(rng, [6] * 20)
    whole, first, second = pooled().fit(X, y, by=by), pooled(), pooled()
    for rows in np.array_split(np.arange(80), 3):
        first.partial_fit(X[rows], y[rows], by=by[rows])
    for row in range(80, 120):
        second.learn_one(X[row], y[row], by[row])
    merged = first.merge(second)
    assert_allclose(merged.predict(X[:2], by=[4, 99]), whole.predict(X[:2], by=[4, 99]))
    whole.save(tmp_path / "model")
    for restored in (fp.load(tmp_path / "model"), pickle.loads(pickle.dumps(whole))):
        assert_array_equal(restored.coef_se_, whole.coef_se_)
        assert_allclose(restored.learn_one(X[0], 9.0, 0).coef_, copy.copy(merged).learn_one(X[0], 9.0, 0).coef_)
    with pytest.raises(ValueError, match="different pooling"):
        whole.merge(fp.LinearRegression())
    with pytest.raises(ValueError, match="pooling has changed"):
        whole.set_params(pooling="none").partial_fit(X, y, by=by)


def test_a_forgotten_key_returns_to_the_population(rng):
    X, y, by = draw(rng, [30] * 20)
    model = pooled(half_life=1.0).fit(X, y, by=by, time=np.where(by == 0, 0.0, 60.0))
    assert_allclose(model.coef_[1:], pooled().fit(X[by > 0], y[by > 0], by=by[by > 0]).coef_, atol=1e-7)
    assert_allclose(terms(model)[0], model.prior_.mean)
    assert_allclose(*model.predict(X[[0, 0]], by=[0, 99], time=61.0))
    with pytest.raises(ValueError, match="forget"):
        model.aic_  # noqa: B018


def test_threads_change_no_bit(rng):
    X, y, by = draw(rng, rng.integers(1, 6, 20_000))
    results = []
    for threads in (1, 3):
        fp.set_num_threads(threads)
        model = pooled().fit(X, y, by=by)
        results.append(np.column_stack([model.coef_, model.coef_se_, model.log_likelihood_]))
    assert_array_equal(*results)
    assert_allclose(model.prior_.covariance, ROOT @ ROOT.T, atol=0.05)


def test_cross_validation_prefers_it_for_small_groups(rng):
    X, y, by = draw(rng, [5] * 60)
    table, grid = pd.DataFrame(X, columns=["u", "v"]).assign(key=by), {"pooling": ["none", "partial"]}
    with warnings.catch_warnings(action="ignore", category=fp.FitWarning):
        best = GridSearchCV(fp.LinearRegression(unseen="nan"), grid).fit(table, y, by="key").best_params_
    assert best == {"pooling": "partial"}


def test_bad_calls_leave_the_model_as_it_was(rng):
    X, y, by = draw(rng, [6] * 10)
    model = pooled().fit(X, y, by=by)
    before = model.coef_
    for message, arguments in {
        "pass by=": (X, y),
        "one output": (X, X, None, by),
        "at most 50": (np.ones((60, 51)), y, None, by),
    }.items():
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    with pytest.raises(ValueError, match='pooling must be "none" or "partial"'):
        model.set_params(pooling=True).fit(X, y)
    assert_array_equal(model.coef_, before)
    with pytest.raises(ValueError, match="key= to learn_one"):
        pooled().learn_one(X[0], 1.0)
    with pytest.raises(ValueError, match="every key in by is null"):
        pooled(missing="drop").fit(X, y, by=by * np.nan)
    assert not hasattr(fp.LinearRegression().fit(X, y), "prior_")


@pytest.mark.parametrize("kind", [fp.LinearRegression, fp.GLM])
def test_noise_that_cannot_be_learned_is_not_ok(rng, kind):
    X, y, rows = rng.normal(size=(200, 1)), rng.normal(size=200), np.arange(200)
    for columns, outputs, by in ((X, y, rows), (rows[:, None] % 2, y, rows // 2), (X, y[rows // 10], rows // 10)):
        with pytest.warns(fp.FitWarning, match="not_converged"):
            assert np.isnan(kind(pooling="partial").fit(columns, outputs, by=by).prior_.noise_variance)
    assert set(kind(pooling="partial").fit(X, y, by=rows // 2).status_) == {"ok"}


@pytest.mark.parametrize("kind", [fp.LinearRegression, fp.GLM])
@pytest.mark.parametrize(
    ("variety", "repeats", "firm"), [(0.1, 0, False), (0, 2, False), (1.5, 0, True), (0, 60, True)]
)
def test_noise_that_is_barely_told_from_differences_is_not_ok(rng, kind, variety, repeats, firm):
    """Keys have one row, so only unequal weights and a few repeats show the noise."""
    by, levels = np.r_[:400, :repeats], rng.normal(size=400)
    X, weights = rng.normal(size=(len(by), 1)), rng.lognormal(0, variety, len(by))
    y = levels[by] + X[:, 0] + rng.normal(size=len(by)) / np.sqrt(weights)
    with warnings.catch_warnings(action="ignore", category=fp.FitWarning):
        model = kind(pooling="partial").fit(X, y, weights, by)
    assert set(model.status_) == {"ok" if firm else "not_converged"}
    assert not firm or np.mean(np.abs(model.intercept_ - levels) < 1.96 * model.intercept_se_) > 0.9


def test_new_keys_are_drawn_from_the_population_apart(rng):
    X, y, by = draw(rng, [8] * 200)
    model = fp.GLM(pooling="partial").fit(X, y, by=by)
    draws, prior = model.sample_coef(20_000, 0, keys=[999, 3, 998]), model.prior_
    assert_allclose(draws.mean(axis=0), [prior.mean[1:], model.coef_[3], prior.mean[1:]], atol=0.03)
    assert_allclose(np.cov(draws[:, 0].T), prior.covariance[1:, 1:], atol=0.03)
    assert abs(np.corrcoef(draws[:, 0, 0], draws[:, 2, 0])[0, 1]) < 0.03
