import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import linear_model

import fastprob as fp
from benchmarks import reference
from tests.helpers import classification, errors, terms


@pytest.mark.parametrize(("rows", "features"), [(60, 1), (200, 5), (900, 30), (40_000, 3), (150_000, 14), (30_000, 70)])
@pytest.mark.parametrize("C", [np.inf, 0.05])
@pytest.mark.parametrize("weighted", [False, True])
def test_equals_its_twin(rng, rows, features, C, weighted):
    X, y = classification(rng, rows, features)
    weights = rng.uniform(0.2, 3, rows) if weighted else np.ones(rows)
    model = fp.LogisticRegression(C).fit(X, y, weights if weighted else None)
    expected = reference.logistic(X, y, weights, 1 / C)
    assert (model.status_, model.n_obs_) == ("ok", rows)
    assert_allclose(terms(model), expected, atol=1e-9)
    assert_allclose(errors(model), reference.logistic_errors(X, expected, weights, 1 / C), rtol=2e-6)
    eta = X @ expected[:-1] + expected[-1]
    assert model.log_likelihood_ == pytest.approx(weights @ (y * eta - np.logaddexp(0, eta)), rel=1e-10)


@pytest.mark.parametrize("rows", [100, 60_000])
def test_without_an_intercept(rng, rows):
    X, y = classification(rng, rows, 3)
    model = fp.LogisticRegression(fit_intercept=False).fit(X, y)
    assert_allclose(terms(model), reference.logistic(X, y, alpha=1.0, fit_intercept=False), atol=1e-9)
    assert_allclose(model.decision_function(X), X @ model.coef_[0], atol=1e-12)


def test_inference_equals_statsmodels(rng):
    X, y = classification(rng, 300, 3)
    model, theirs = fp.LogisticRegression(np.inf).fit(X, y), sm.Logit(y, sm.add_constant(X)).fit(disp=False)
    expected = np.column_stack([theirs.params, theirs.bse, theirs.pvalues, theirs.conf_int()])
    assert_allclose(model.summary()[["estimate", "std_error", "p_value", "ci_low", "ci_high"]], expected, rtol=1e-5)
    assert_allclose(model.coef_cov_[0], theirs.cov_params()[1:, 1:], rtol=1e-5)
    assert_allclose([model.aic_, model.bic_], [theirs.aic, theirs.bic])


def test_predictions_equal_scikit_learn(rng):
    X, y = classification(rng, 300, 3)
    labels = np.where(y, "late", "punctual")
    model = fp.LogisticRegression(0.1).fit(X, labels)
    theirs = linear_model.LogisticRegression(C=0.1, solver="newton-cholesky", tol=1e-12).fit(X, labels)
    assert_array_equal(model.predict(X), theirs.predict(X))
    assert model.score(X, labels) == theirs.score(X, labels)
    for name in ("predict_proba", "predict_log_proba", "decision_function"):
        assert_allclose(getattr(model, name)(X), getattr(theirs, name)(X), rtol=1e-7)


@pytest.mark.parametrize("labels", [(False, True), (-1, 1), (0.5, 2.5), ("no", "yes"), (2**62, 2**62 + 1)])
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
def test_any_labels(rng, labels, container):
    X, y = classification(rng, 50, 2)
    given = container([labels[int(value)] for value in y])
    model = fp.LogisticRegression().fit(X, given)
    assert tuple(model.classes_) == labels
    assert_array_equal(model.coef_, fp.LogisticRegression().fit(X, y).coef_)
    assert model.score(X, given) == np.mean((model.decision_function(X) > 0) == y)


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        ([1, 1, 1, 1], None, "y has only one class, 1"),
        ([0, 1, 1, 1], [0, 1, 1, 1], "y has only one class, 1"),
        ([0, 1, np.nan, 1], None, "y has a NaN or null in row 2"),
        ([0, np.inf, 0, 0], None, "y has an infinity"),
        (["a", None, "b", "a"], None, "y has a NaN or null in row 1"),
        ([0, "a", 0, "a"], None, "y mixes int and str"),
    ],
)
def test_bad_labels(y, weights, message):
    with pytest.raises(ValueError, match=message):
        fp.LogisticRegression().fit(np.arange(4.0)[:, None], y, weights)


def test_rows_that_are_left_out_bring_no_class():
    X, y = [[0.0], [1], [2], [3], [np.nan], [9], [4]], ["a", "b", "a", "b", "c", "d", None]
    model = fp.LogisticRegression(missing="drop").fit(X, y, [1, 1, 1, 1, 1, 0, 1])
    assert_allclose(terms(model), terms(fp.LogisticRegression().fit(X[:4], y[:4])))
    assert pd.isna(model.predict(X)).tolist() == [False] * 4 + [True, False, False]


@pytest.mark.parametrize("shuffled", [False, True])
def test_groups_of_every_size_equal_a_loop(rng, shuffled):
    by = np.repeat(np.arange(100), [70_000, *rng.integers(40, 700, 97), 20_000, 9000])
    by = rng.permutation(by) if shuffled else by
    X, y = classification(rng, len(by), 4)
    model = fp.LogisticRegression().fit(X, y, by=by)
    assert_allclose(terms(model), reference.per_group(reference.logistic, by, X, y, alpha=1.0), atol=1e-9)
    expected = expit((X * model.coef_[by]).sum(1) + model.intercept_[by])
    assert_allclose(model.predict_proba(X, by)[:, 1], expected)


@pytest.mark.parametrize("rows", [300, 80_000])
@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0.0), (1e-9, 0.0), (1e200, 0.0), (1.0, 1e15)])
def test_units_do_not_matter(rng, rows, scale, offset):
    X, y = classification(rng, rows, 2)
    X = np.round(X * 8) / 8
    other = X * [scale, 1] + [offset, 0]
    plain, moved = fp.LogisticRegression(np.inf).fit(X, y), fp.LogisticRegression(np.inf).fit(other, y, 1e-30)
    assert_allclose(moved.decision_function(other), plain.decision_function(X), atol=1e-9)
    assert_allclose(moved.coef_se_ * [scale, 1], plain.coef_se_ * 1e15, rtol=1e-5)


@pytest.mark.parametrize("rows", [400, 50_000])
def test_ill_conditioned_columns(rng, rows):
    x = rng.uniform(100, 101, rows)
    y = rng.random(rows) < expit(np.sin(6 * x))
    raw, centred = x[:, None] ** [1, 2, 3, 4], (x[:, None] - 100.5) ** [1, 2, 3, 4]
    model, expected = fp.LogisticRegression(np.inf).fit(raw, y), reference.logistic(centred, y)
    assert model.status_ == "ok"
    assert_allclose(model.decision_function(raw), centred @ expected[:-1] + expected[-1], atol=1e-4)
    assert model.coef_se_[0, -1] == pytest.approx(reference.logistic_errors(centred, expected)[-2], rel=1e-4)


@pytest.mark.parametrize("kind", ["sorted by label", "rare class", "rare column"])
def test_tall_data_that_a_sample_misrepresents(rng, kind):
    X, y = classification(rng, 120_000, 12)
    if kind == "sorted by label":
        X, y = X[np.argsort(y)], np.sort(y)
    elif kind == "rare class":
        y *= rng.random(len(y)) < 5e-4
    else:
        X[:, 0] = 0.0
        X[[5000, 5001, 70_003], 0], y[[5000, 5001, 70_003]] = 1000.0, [0, 1, 1]
    for C in (np.inf, 1.0):
        assert_allclose(terms(fp.LogisticRegression(C).fit(X, y)), reference.logistic(X, y, alpha=1 / C), atol=1e-8)


def test_steps_are_controlled():
    X, y = np.array([[2, 1], [-1, -2], [-30, 9], [30, -30], [-2, 0], [1, 0]]), np.array([0, 1, 0, 0, 1, 0])
    weights = np.array([50, 200, 5, 5, 5, 50])
    model = fp.LogisticRegression(np.inf).fit(X, y, weights)
    assert_allclose(sm.add_constant(X).T @ (weights * (y - model.predict_proba(X)[:, 1])), 0, atol=1e-8)


def test_running_out_of_iterations_is_reported(rng):
    X, y = classification(rng, 200, 3)
    with pytest.warns(fp.FitWarning, match="not_converged"):
        model = fp.LogisticRegression(max_iter=1).fit(X, y)
    assert (model.status_, *model.n_iter_) == ("not_converged", 1)
    assert_allclose(terms(model), reference.logistic(X, y, alpha=1.0), atol=0.2)


@pytest.mark.parametrize("labels", [(0, 1), (7.5, -2.0), (True, False), (2**62 + 1, 2**62)])
def test_the_short_cut_for_small_arrays_changes_no_bit(rng, labels):
    X = rng.normal(size=(200, 5))
    y = np.where(X[:, 0] + rng.normal(size=200) > 0, *labels)
    short, general = fp.LogisticRegression(0.5).fit(X, y), fp.LogisticRegression(0.5).fit(X.tolist(), y.tolist())
    assert short.classes_.tolist() == general.classes_.tolist() == sorted(labels)
    assert short.summary().equals(general.summary())
    assert short.diagnostics().equals(general.diagnostics())
    assert (short.partial_fit(X, y).coef_ == general.partial_fit(X, y).coef_).all()
