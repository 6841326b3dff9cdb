import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import linear_model

import fastprob as fp
from benchmarks import reference
from tests.helpers import regression, terms

EXACT = {"tol": 1e-14, "max_iter": 100_000}


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("features", "l1_ratio"), [(1, 1.0), (7, 1.0), (7, 0.3), (33, 1.0), (33, 0.9)])
def test_equals_scikit_learn(rng, features, l1_ratio, fit_intercept):
    (X, y), weights = regression(rng, 120, features), rng.uniform(0, 3, 120)
    Y, options = np.column_stack([y, X[:, 0] - y]), {"l1_ratio": l1_ratio, "fit_intercept": fit_intercept}
    ours = fp.ElasticNet(0.2, **options).fit(X, Y, weights)
    theirs = linear_model.ElasticNet(0.2, **options, **EXACT).fit(X, Y, weights)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-10)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)


DESIGNS = {
    "correlated": lambda rng, n, d: 1e-5 * rng.normal(size=(n, d)) + rng.normal(size=(n, 1)),
    "duplicated": lambda rng, n, d: rng.normal(size=(n, d))[:, rng.integers(0, d, d)] * rng.choice([-1, 1, 2], d),
    "scaled": lambda rng, n, d: rng.normal(size=(n, d)) * 10 ** rng.uniform(-8, 8, d),
    "binary": lambda rng, n, d: rng.integers(0, 2, (n, d)).astype(float),
    "powers": lambda rng, n, d: rng.random((n, 1)) ** np.arange(d),
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(("rows", "features"), [(3, 9), (15, 40), (100, 20)])
def test_hard_designs_meet_the_optimality_conditions_in_few_iterations(rng, design, rows, features):
    X, y = DESIGNS[design](rng, rows, features), rng.normal(size=rows)
    centred, target = X - X.mean(axis=0), y - y.mean()
    path = fp.Lasso().fit(X, y).path(13, 1e-12)
    for alpha, warm in zip(path.alphas, path.coef, strict=True):
        model = fp.Lasso(alpha, max_iter=25).fit(X, y)
        for coef in (model.coef_, warm):
            slopes, norms = centred.T @ (target - centred @ coef) / rows, X.std(axis=0)
            excess = np.where(coef == 0, np.abs(slopes) - alpha, np.abs(slopes - alpha * np.sign(coef)))
            assert (excess <= 1e-11 * norms * (y.std() + np.abs(coef) @ norms)).all()
            assert np.count_nonzero(coef) < rows


@pytest.mark.parametrize("scale", [1e-140, 1e140])
def test_units_and_origins_cost_no_digits(rng, scale):
    X, y = regression(rng, 50, 4)
    X = np.round(X * 64) / 64
    expected = fp.Lasso(0.1).fit(X, y).coef_
    assert_allclose(fp.Lasso(0.1 * scale * scale).fit(X * scale, y * scale).coef_, expected, rtol=1e-10)
    assert_allclose(fp.Lasso(0.1).fit(X + 2.0**40, y).coef_, expected, rtol=1e-10)


def test_groups_equal_the_twin_at_any_thread_count(rng):
    (X, y), keys = regression(rng, 60_000, 4), np.arange(60_000) // 30
    fits = []
    for threads in (1, 3):
        fp.set_num_threads(threads)
        fits.append(terms(fp.ElasticNet(0.2, 0.7).fit(X, y, by=keys)))
    assert_array_equal(*fits)
    assert_allclose(fits[0], reference.elastic_net(X.reshape(-1, 30, 4), y.reshape(-1, 30), None, 0.2, 0.7), atol=1e-9)


def test_every_way_of_learning_gives_the_same_fit(rng):
    X, y = regression(rng, 60, 5)
    first, second = fp.Lasso(0.1).partial_fit(X[:3], y[:3]).partial_fit(X[3:20], y[3:20]), fp.Lasso(0.1)
    for x, target in zip(X[20:], y[20:], strict=True):
        second.learn_one(x, target)
    assert_allclose(terms(first.merge(second)), reference.elastic_net(X, y, alpha=0.1), atol=1e-10)
    faded = fp.Lasso(0.1, decay=0.95).partial_fit(X[:30], y[:30]).partial_fit(X[30:], y[30:])
    assert_allclose(terms(faded), reference.elastic_net(X, y, 0.95 ** np.arange(60)[::-1], 0.1), atol=1e-10)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
def test_the_path_equals_scikit_learns(rng, l1_ratio):
    (X, y), keys = regression(rng, 90, 6), np.tile(["a", "b"], 45)
    model = fp.ElasticNet(1.0, l1_ratio, fit_intercept=False).fit(X, y, by=keys)
    alphas = np.abs(y[1::2] @ X[1::2]).max() / (45 * l1_ratio) * np.geomspace(1, 1e-3, 20)
    coef = linear_model.enet_path(X[1::2], y[1::2], l1_ratio=l1_ratio, alphas=alphas, **EXACT)[1]
    both, one = model.path(20), model.path(alphas[::-1], keys="b")
    assert_allclose([both.alphas[1], one.alphas], [alphas] * 2)
    assert_allclose([both.coef[1], one.coef], [coef.T] * 2, atol=1e-9)
    assert not both.coef[:, 0].any()
    assert (both.status == "ok").all()


def test_a_path_has_an_axis_for_outputs(rng):
    X, y = regression(rng, 40, 3)
    Y = np.column_stack([y, X[:, 1]])
    path, fit = fp.Lasso().fit(X, Y).path([0.05, 0.5]), fp.Lasso(0.05).fit(X, Y)
    assert_allclose(path.coef[1], fit.coef_, atol=1e-12)
    assert_allclose(path.intercept[1], fit.intercept_)


def test_the_limits_are_least_squares_and_ridge(rng):
    X, y = regression(rng, 30, 3)
    assert_allclose(terms(fp.ElasticNet(0.1, 0.0).fit(X, y)), reference.ridge(X, y, alpha=3.0))
    assert_allclose(terms(fp.Lasso(0).fit(X, y)), reference.ridge(X, y))
    with pytest.warns(fp.FitWarning, match="rank_deficient"):
        fp.Lasso(0).fit(X[:, [0, 0]], y)


def test_statuses(rng):
    (X, y), keys = regression(rng, 90, 8), np.arange(90) // 30
    y[:30], y[30:60] = np.nan, 6.5
    with pytest.warns(fp.FitWarning, match="1 empty.*1 not_converged"):
        model = fp.Lasso(0.01, max_iter=1, missing="drop").fit(X, y, by=keys)
    assert list(model.status_) == ["empty", "ok", "not_converged"]
    assert_array_equal(terms(model)[:2], [[np.nan] * 9, [0.0] * 8 + [6.5]])


def test_there_are_no_errors_and_criteria_count_the_terms(rng):
    X, y = regression(rng, 80, 6)
    model = fp.Lasso(0.5).fit(X, y)
    for name in ("coef_se_", "intercept_se_", "coef_cov_"):
        with pytest.raises(AttributeError, match="Lasso has no standard errors"):
            getattr(model, name)
    assert_array_equal(model.summary().estimate, np.roll(terms(model), 1))
    assert model.summary()[["std_error", "p_value", "ci_low"]].isna().all(axis=None)
    assert set(model.summary().cov_type) == {"none"}
    count, residuals = np.count_nonzero(terms(model)), y - model.predict(X)
    assert 1 < count == model.diagnostics().n_terms[0] < 7
    assert model.aic_ == pytest.approx(2 * (count + 1) - 2 * stats.norm.logpdf(residuals, 0, residuals.std()).sum())
    assert model.noise_cov_ == pytest.approx(residuals @ residuals / (80 - count))


@pytest.mark.parametrize(("name", "value"), [("alpha", -1), ("alpha", np.inf), ("l1_ratio", 2), ("max_iter", 1.5)])
def test_bad_settings_leave_the_model_as_it_was(rng, name, value):
    X, y = regression(rng, 20, 2)
    model = fp.ElasticNet(0.1).fit(X, y)
    before = terms(model)
    with pytest.raises(ValueError, match=name):
        model.set_params(**{name: value}).fit(X, -y)
    assert_array_equal(terms(model), before)


@pytest.mark.parametrize("arguments", [{"alphas": 0}, {"alphas": []}, {"alphas": [-1]}, {"alphas": "a"}, {"eps": 0}])
def test_bad_paths_are_refused(rng, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        fp.Lasso().fit(*regression(rng, 20, 2)).path(**arguments)
