import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from sklearn import linear_model
from sklearn.datasets import load_iris

import fastprob as fp
from benchmarks.reference.glm import multinomial
from tests.helpers import regression, terms


def labelled(rng, rows, features, classes):
    X = regression(rng, rows, features)[0]
    scores = (X - X.mean(axis=0)) @ rng.normal(size=(features, classes)) / (3 * np.sqrt(features))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.mark.parametrize(("rows", "features", "classes"), [(150, 2, 3), (900, 9, 5), (30_000, 5, 4)])
@pytest.mark.parametrize("C", [np.inf, 0.1])
def test_terms_and_errors_equal_the_twin(rng, rows, features, classes, C):
    X, y = labelled(rng, rows, features, classes)
    model, (expected, covariance) = fp.LogisticRegression(C).fit(X, y), multinomial(X, y, 1 / C)
    assert model.status_ == "ok"
    assert_allclose(terms(model), expected, atol=1e-7)
    assert_allclose(np.c_[model.coef_se_, model.intercept_se_].ravel(), np.sqrt(np.diag(covariance)), rtol=1e-5)
    assert_allclose(model.coef_cov_[0], covariance[:features, :features], rtol=1e-3)
    assert_allclose(model.log_likelihood_, model.predict_log_proba(X)[np.arange(rows), y].sum(), rtol=1e-9)
    assert (model.aic_ + 2 * model.log_likelihood_) / 2 == pytest.approx(
        (classes - 1) * (features + 1), rel=0.4 / C + 1e-9 if C < 1 else 1e-9
    )


@pytest.mark.parametrize(("centred", "ratio"), [(True, 0.0), (False, 0.0), (True, 0.7)])
def test_it_agrees_with_scikit_learn(rng, centred, ratio):
    (X, codes), weights = labelled(rng, 200, 4, 3), rng.uniform(0.5, 2, 200)
    y, settings = np.array(["x", "y", "z"])[codes], {"C": 0.1, "l1_ratio": ratio, "fit_intercept": centred}
    ours = fp.LogisticRegression(**settings).fit(X, y, weights)
    theirs = linear_model.LogisticRegression(**settings, solver="saga", tol=1e-11, max_iter=100_000).fit(X, y, weights)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.score(X, y) == theirs.score(X, y)
    assert list(ours.summary().output.unique()) == ["x", "y", "z"]


def test_groups_equal_a_loop_and_bad_ones_are_named(rng):
    (X, y), by = labelled(rng, 500, 3, 3), np.arange(500) // 100
    y[by == 1], X[by == 2, 2] = np.minimum(y[by == 1], 1), X[by == 2, 1]
    with pytest.warns(fp.FitWarning):
        model = fp.LogisticRegression(np.inf).fit(X, y, by != 3, by)
    assert list(model.status_) == ["ok", "separated", "rank_deficient", "empty", "ok"]
    assert_allclose(terms(model)[4], terms(fp.LogisticRegression(np.inf).fit(X[400:], y[400:])), atol=1e-9)
    reduced = fp.LogisticRegression(np.inf).fit(X[by == 2, :2], y[by == 2])
    assert_allclose(model.predict_proba(X, by)[by == 2], reduced.predict_proba(X[by == 2, :2]), atol=1e-8)
    assert_allclose(model.coef_se_[2], np.c_[reduced.coef_se_[:, 0], np.full((3, 2), np.nan)], rtol=1e-5)
    assert np.isnan(model.predict_proba(X, by, integrate=True)[by == 3]).all()


def test_under_a_penalty_an_absent_class_gets_half_a_row(rng):
    X, y = labelled(rng, 200, 2, 3)
    y[:100] = np.minimum(y[:100], 1)
    with pytest.warns(fp.FitWarning, match="1 separated"):
        model = fp.LogisticRegression().fit(X, y, by=np.arange(200) // 100)
    assert model.predict_proba(X[:100], np.zeros(100, int))[:, 2].sum() == pytest.approx(0.5, rel=0.02)


def test_separated_classes_get_firths_fit():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(fp.FitWarning, match="separated"):
        model = fp.LogisticRegression(np.inf).fit(X[:, 2:], y)
    Z = np.column_stack([X[:, 2:], np.ones(150)])

    def objective(flat):
        logs = special.log_softmax(Z @ np.c_[np.zeros(3), flat.reshape(2, 3).T], axis=1)
        p = np.exp(logs[:, 1:])
        information = np.einsum("iab,ij,ik->ajbk", p[:, :, None] * (np.eye(2) - p[:, None]), Z, Z).reshape(6, 6)
        return logs[np.arange(150), y].sum() + np.linalg.slogdet(information)[1] / 2

    assert_allclose(optimize.approx_fprime((terms(model)[1:] - terms(model)[0]).ravel(), objective, 1e-7), 0, atol=1e-4)


def test_ill_conditioned_columns_cost_few_digits(rng):
    X, y = labelled(rng, 300, 3, 3)
    mixed = X @ np.array([[1, 1, 1], [0, 1e-7, 1], [0, 0, 1e-2]])
    expected = fp.LogisticRegression(np.inf).fit(X, y).predict_proba(X)
    assert_allclose(fp.LogisticRegression(np.inf).fit(mixed, y).predict_proba(mixed), expected, atol=1e-4)


def test_the_laplace_posterior(rng):
    X, y = labelled(rng, 80, 1, 3)
    model, new = fp.LogisticRegression(0.5).fit(X, y), np.array([[-15.0], [0], [9]])
    slopes, intercepts = model.sample_coef(100_000, rng=0, return_intercept=True)
    assert_allclose(slopes.std(axis=0), model.coef_se_, rtol=0.01)
    averaged = special.softmax(new[:, None] * slopes[..., 0] + intercepts, axis=2).mean(axis=1)
    assert_allclose(model.predict_proba(new, integrate=True), averaged, atol=4e-3)

    basis = np.linalg.qr(np.eye(3, 2) - 1 / 3)[0]  # importance sampling, over terms that sum to zero
    draws = np.c_[slopes[:20_000, :, 0] @ basis, intercepts[:20_000] @ basis]
    centred, covariance = draws - draws.mean(axis=0), np.cov(draws.T)
    proposal = (
        -((centred @ np.linalg.inv(covariance) * centred).sum(axis=1) + np.linalg.slogdet(2 * np.pi * covariance)[1])
        / 2
    )
    logs = special.log_softmax(X[:, None] * slopes[:20_000, :, 0] + intercepts[:20_000], axis=2)[
        np.arange(80), :, y
    ].sum(axis=0)
    joint = logs - (draws[:, :2] ** 2).sum(axis=1) + np.log(2 / (2 * np.pi))
    assert_allclose(model.log_evidence(), special.logsumexp(joint - proposal) - np.log(20_000), atol=0.15)
