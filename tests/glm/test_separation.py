import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit

import fastprob as fp
from benchmarks import reference
from tests.helpers import classification, errors, terms

pytestmark = pytest.mark.filterwarnings("ignore::fastprob.FitWarning")


@pytest.mark.parametrize("kind", ["continuous", "ties", "rare flag"])
def test_the_flag_agrees_with_a_linear_programme(rng, kind):
    by = np.repeat(np.arange(400), rng.integers(1, 40, 400))
    X = rng.normal(size=(len(by), 3))
    if kind == "ties":
        X = np.round(X)
    elif kind == "rare flag":
        X[:, 0] = rng.random(len(by)) < 0.15
    y = rng.random(len(by)) < expit(X @ [1, 1, -1])
    model = fp.LogisticRegression(np.inf).fit(X * [1e-4, 1, 1e5], y, by=by)
    separated = reference.per_group(reference.is_separated, by, X, y)
    assert 0.2 < separated.mean() < 0.8
    assert_array_equal(model.status_ == "separated", separated)
    assert "not_converged" not in model.status_
    assert np.isfinite(model.coef_).all()


@pytest.mark.parametrize("rows", [30, 40_000])
@pytest.mark.parametrize("kind", ["complete", "flag", "tie on a slant"])
def test_separated_fits_are_firths(rng, rows, kind):
    X, y = classification(rng, rows, 2)
    if kind == "complete":
        X = np.round(X) + np.array([0.5, 0])
        y = X.sum(axis=1) > 0
    elif kind == "flag":
        X[:, 0] = np.arange(rows) < 3
        y[:3] = 1
    else:
        X = np.round((X - X.mean(axis=0)) / 2)
        y = np.where(X[:, 0] == X[:, 1], y, X[:, 0] > X[:, 1])
    model = fp.LogisticRegression(np.inf).fit(X, y)
    assert model.status_ == "separated"
    assert_allclose(terms(model), reference.firth(X, y), atol=1e-6)
    assert_allclose(errors(model), reference.logistic_errors(X, terms(model)), rtol=1e-6)


@pytest.mark.parametrize("rows", [100, 50_000])
@pytest.mark.parametrize(("wild", "C"), [(1e4, np.inf), (1e9, np.inf), (9.97e36, 1.0)])
def test_a_far_outlier_on_the_right_side_is_not_separation(rng, rows, wild, C):
    X, y = classification(rng, rows, 2)
    expected = reference.logistic(X[1:], y[1:], alpha=1 / C)
    X[0, 0], y[0] = wild * np.sign(expected[0]), 1
    model = fp.LogisticRegression(C).fit(X, y)
    assert model.status_ == "ok"
    assert_allclose(terms(model), expected, atol=1e-8)


def test_ties_that_rounding_broke_still_separate(rng):
    tenths = rng.integers(0, 10, (200, 2))
    y = np.where(tenths.sum(axis=1) == 9, rng.random(200) < 0.5, tenths.sum(axis=1) > 9)
    assert fp.LogisticRegression(np.inf).fit(tenths / 10 + 1e4, y).status_ == "separated"


def test_a_weak_penalty_has_a_finite_optimum():
    model = fp.LogisticRegression(1e12).fit([[-1.0], [1.0]], [0, 1])
    assert model.status_ == "ok"
    assert 2 * expit(-model.coef_[0, 0]) == pytest.approx(model.coef_[0, 0] / 1e12, rel=1e-7)


def test_one_class_groups(rng):
    X, y = classification(rng, 60, 2)
    y[:10], y[10:20], by = 0, 1, np.minimum(np.arange(60) // 10, 2)
    free, penalised = (fp.LogisticRegression(C).fit(X, y, by=by) for C in (np.inf, 2.0))
    assert list(free.status_) == list(penalised.status_) == ["separated", "separated", "ok"]
    assert_allclose(terms(free)[1], reference.firth(X[10:20], y[10:20]), atol=1e-7)

    def objective(point):  # Jeffreys' term on the intercept alone
        eta = X[:10] @ point[:-1] + point[-1]
        return np.logaddexp(0, eta).sum() + point[:-1] @ point[:-1] / 4 - np.log((expit(eta) * expit(-eta)).sum()) / 2

    assert_allclose(terms(penalised)[0], minimize(objective, np.zeros(3), tol=1e-9).x, atol=1e-5)


@pytest.mark.parametrize("rows", [80, 40_000])
@pytest.mark.parametrize("separated", [False, True])
def test_rank_deficient_fits_have_least_norm(rng, rows, separated):
    X, y = classification(rng, rows, 2)
    X = np.round(X) + 0.5
    y = X[:, 1] > np.median(X[:, 1]) if separated else y
    model = fp.LogisticRegression(np.inf).fit(np.column_stack([X, 1000 * X[:, 0], np.full(rows, 3.0)]), y)
    shared, own, intercept = expected = (reference.firth if separated else reference.logistic)(X, y)
    assert (model.status_, model.rank_) == ("separated" if separated else "rank_deficient", 3)
    assert_allclose(terms(model), [shared / 2, own, shared / 2000, 0, intercept], atol=1e-6)
    own_error = reference.logistic_errors(X, expected)[1]
    assert_allclose(errors(model), [np.nan, own_error, np.nan, np.nan, np.nan], rtol=1e-5)


@pytest.mark.parametrize("rows", [20, 50_000])
def test_an_empty_group_is_nan(rng, rows):
    X, y = classification(rng, 2 * rows, 2)
    by = np.arange(2 * rows) // rows
    model = fp.LogisticRegression().fit(X, y, by, by)
    assert list(model.status_) == ["empty", "ok"]
    assert np.isnan([*terms(model)[0], *model.coef_se_[0], model.aic_[0], model.predict(X, by)[0]]).all()


FLAGGED = [[0, -0.515, 0.536], [1, 1.497, -1.108], [0, 1.367, 0.686], [0, 0.25, -0.365], [0, 0.156, 1.473]]
FLAGGED += [[1, -0.89, 0.395], [0, 0.846, -0.004]]


@pytest.mark.parametrize(("link", "last"), [("logit", 2 / 3), ("cloglog", 0)])
def test_a_step_that_throws_a_flag_far_along_its_tail(link, last):
    y, weights = [0, 1, 1, 1, 0, 1, last], [1.21, 0.51, 8.66, 1.72, 2.17, 0.23, 1.27]
    assert fp.GLM("binomial", link).fit(FLAGGED, y, weights).status_ == "separated"


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.parametrize("size", [2000, 1e4, 1e6, 1.7e9])
@pytest.mark.parametrize(
    "model", [fp.LogisticRegression(np.inf), fp.GLM("binomial"), fp.GLM("poisson")], ids=["logistic", "glm", "poisson"]
)
@pytest.mark.parametrize("centred", [False, True])
def test_separation_by_the_difference_of_two_large_columns(rng, model, size, centred):
    by, late = np.arange(6000) // 300, np.arange(6000) % 300 < 50
    start = rng.integers(-size, size, 6000) if centred else size + rng.integers(0, 25, 6000)
    y, model = rng.integers(0, 2, 6000), model.set_params(fit_intercept=centred)
    assert set(model.fit(np.c_[start, start + late], y * ~late, by=by).status_) == {"separated"}
    assert set(model.fit(np.c_[start, start + late], y, by=by).status_) == {"ok"}
