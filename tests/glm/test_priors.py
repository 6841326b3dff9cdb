import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

import fastprob as fp
from benchmarks.reference import firth
from benchmarks.reference.glm import LINKS
from fastprob.priors import Gaussian, Jeffreys, Laplace
from tests.glm.cases import draw, their_family
from tests.helpers import classification, terms

PAIRS = [("poisson", "log"), ("binomial", "logit"), ("binomial", "probit"), ("gamma", "log")]


def score_and_information(name, link, X, y, fitted, offset=0.0):
    Z = np.column_stack([X, np.ones(len(X))])
    mean, slope = (function(Z @ fitted + offset) for function in LINKS[link][1:])
    pull = slope / their_family(name, link).variance(mean)
    return Z.T @ (pull * (y - mean)), Z.T @ (Z * (pull * slope)[:, None])


@pytest.mark.parametrize(("name", "link"), PAIRS)
@pytest.mark.parametrize("rows", [2, 80, 40_000])
def test_a_gaussian_prior_has_any_mean_and_precision(rng, name, link, rows):
    (X, y, offset), root = draw(rng, name, link, rows), rng.normal(size=(3, 3)) * 3
    mean, precision = np.array([0.3, -0.2, 0.1, 0.5]), np.diag([0, 0, 0, 2.0])
    precision[:3, :3] = root @ root.T
    model = fp.GLM(name, link, Gaussian(mean[:3], precision[:3, :3]), intercept_prior=Gaussian(0.5, 2))
    score, information = score_and_information(name, link, X, y, terms(model.fit(X, y, offset=offset)), offset)
    covariance = np.linalg.inv(information + precision)
    assert_allclose(covariance @ (score - precision @ (terms(model) - mean)), 0, atol=1e-7)
    assert_allclose(model.coef_cov_, covariance[:3, :3] * model.dispersion_, rtol=1e-5)
    assert_allclose(model.diagnostics().df_residual, rows - np.trace(covariance @ information), rtol=1e-5)
    assert set(model.summary().cov_type) == {"posterior"}


def test_flat_directions_of_a_prior_can_still_be_aliased_or_separated(rng):
    x, level = rng.normal(size=90), np.arange(90) % 3 == 0
    X, y = np.column_stack([x, x, level]), rng.poisson(3, 90)

    def status(precision, y):
        return fp.GLM("poisson", prior=Gaussian(precision=precision)).fit(X, y).status_

    assert status([1, 0, 0], y) == status([1, 0, 1], y * ~level) == "ok"
    with pytest.warns(fp.FitWarning):
        assert [status([0, 0, 1], y), status([1, 0, 0], y * ~level)] == ["rank_deficient", "separated"]


def test_a_group_of_zeros_under_a_prior(rng):
    X, exposure, prior = rng.normal(size=(20, 2)), rng.uniform(1, 2, 20), Gaussian([0.3, 0], 1)
    with pytest.warns(fp.FitWarning, match="separated"):
        model = fp.GLM("poisson", prior=prior).fit(X, np.zeros(20), exposure=exposure)
    assert_allclose([*model.coef_, model.predict(X, exposure=exposure).sum()], [0.3, 0, 0.5], atol=1e-7)
    assert fp.GLM("poisson", prior=prior, intercept_prior=Gaussian()).fit(X, np.zeros(20)).status_ == "ok"


@pytest.mark.parametrize(("centred", "intercept_prior", "expected"), [(False, None, 0.7), (True, Gaussian(-1.0), -0.3)])
def test_an_unseen_key_gets_a_proper_priors_mean(rng, centred, intercept_prior, expected):
    X, y, _ = draw(rng, "poisson", "log", 40, 2)
    model = fp.GLM("poisson", prior=Gaussian([0.5, 0.1], 4), intercept_prior=intercept_prior, fit_intercept=centred)
    model.fit(X, y, by=np.arange(40) % 2)
    assert_allclose(model.predict([[1, 2]], [9]), np.exp(expected))
    assert_allclose(model.predict([[1, 2]], [9], integrate=True), np.exp(expected + (5 / 4 + centred) / 2))
    with pytest.raises(ValueError, match="key 9"):
        fp.GLM("poisson", prior=Gaussian()).fit(X, y, by=np.arange(40) % 2).predict([[1, 2]], [9])


@pytest.mark.parametrize(("name", "link"), [*PAIRS[:3], ("binomial", "cloglog"), ("negative_binomial", "log")])
@pytest.mark.parametrize("rows", [25, 30_000])
def test_jeffreys_prior_maximises_the_penalised_likelihood(rng, name, link, rows):
    X, y, _ = draw(rng, name, link, rows, 2)
    model = fp.GLM(fp.families.NegativeBinomial(4) if name == "negative_binomial" else name, link, Jeffreys()).fit(X, y)
    score, information = score_and_information(name, link, X, y, terms(model))
    for j, nudge in enumerate(1e-5 * np.eye(3)):
        up, down = (
            np.linalg.slogdet(score_and_information(name, link, X, y, terms(model) + by)[1])[1]
            for by in (nudge, -nudge)
        )
        score[j] += (up - down) / 4e-5
    assert model.status_ == "ok"
    assert_allclose(np.linalg.solve(information, score), 0, atol=1e-7)


def test_jeffreys_prior_gives_separated_data_an_optimum():
    X, y = np.arange(6.0)[:, None], np.array([0, 0, 0, 1, 1, 1.0])
    model = fp.GLM("binomial", prior=Jeffreys()).fit(X, y)
    assert model.status_ == "ok"
    assert_allclose(terms(model), firth(X, y), rtol=1e-6)


def assert_sparse_optimum(score, slopes, l1, alpha):
    pull = score - alpha * slopes
    assert 0 < np.count_nonzero(slopes) < slopes.size
    assert_allclose(pull[slopes != 0], l1 * np.sign(slopes[slopes != 0]), rtol=1e-5)
    assert (np.abs(pull[slopes == 0]) <= l1 * (1 + 1e-6)).all()


@pytest.mark.parametrize(("name", "link"), [PAIRS[0], *PAIRS[2:]])
@pytest.mark.parametrize(("rows", "features", "alpha"), [(200, 8, 0.0), (200, 8, 5.0), (15, 40, 0.0)])
def test_a_laplace_prior_gives_exact_zeros(rng, name, link, rows, features, alpha):
    X, y, offset = draw(rng, name, link, rows, features)
    X[:, 1], l1 = X[:, 0], rows / 30
    model = fp.GLM(name, link, [Laplace(1 / l1), Gaussian(precision=alpha)]).fit(X, y, offset=offset)
    score = score_and_information(name, link, X, y, terms(model), offset)[0]
    assert_sparse_optimum(score[:-1], model.coef_, l1, alpha)
    assert abs(score[-1]) < 1e-5
    assert model.diagnostics().df_residual[0] == rows - 1 - np.count_nonzero(model.coef_)
    assert model.summary().std_error.isna().all()
    for call in (model.sample_coef, model.log_evidence, lambda: model.predict_interval(X, offset=0)):
        with pytest.raises(ValueError, match="L1"):
            call()


@pytest.mark.parametrize("ratio", [1.0, 0.5])
def test_sparse_logistic_regression_agrees_with_scikit_learn(rng, ratio):
    (X, y), weights = classification(rng, 300, 10), rng.uniform(0.5, 2, 300)
    theirs = linear_model.LogisticRegression(C=0.05, l1_ratio=ratio, solver="saga", tol=1e-11, max_iter=100_000)
    ours = fp.LogisticRegression(0.05, ratio).fit(X, y, weights)
    assert_allclose(terms(ours), terms(theirs.fit(X, y, weights)), atol=1e-7)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


def test_sparse_groups_of_any_size(rng):
    (X, y), by = classification(rng, 40_200, 14), np.minimum(np.arange(40_200) // 100, 2)
    y[by == 0] = 1
    with pytest.warns(fp.FitWarning, match="1 separated"):
        model = fp.LogisticRegression(0.2, 1.0).fit(np.c_[X, X[:, 0] * 1e-4], y, by=by)
    assert not model.coef_[0].any()
    for key in (1, 2):
        score = score_and_information(
            "binomial", "logit", np.c_[X, X[:, 0] * 1e-4][by == key], y[by == key], terms(model)[key]
        )[0]
        assert_sparse_optimum(score[:-1], model.coef_[key], 5, 0)
