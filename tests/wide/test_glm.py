from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastprob as fp
from fastprob.families import NegativeBinomial
from fastprob.priors import Gaussian, Laplace
from fastprob.wide import choice

from .cases import assert_close, assert_same_fit, both, dense, labels, scattered


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("make", [dense, scattered])
@pytest.mark.parametrize(("C", "l1_ratio"), [(1.0, 0.0), (1e3, 0.0), (2.0, 1.0), (1.0, 0.4)])
def test_logistic_fits_equal_those_with_a_curvature(rng, make, C, l1_ratio, fit_intercept):
    X, score = make(rng)
    weights = np.append(0.0, rng.uniform(0.5, 2, len(score) - 1))
    wide, plain = both(fp.LogisticRegression(C, l1_ratio, fit_intercept=fit_intercept), X, score > 0.2, weights)
    assert_same_fit(wide, plain, 1e-6)
    assert_close(wide.predict_proba(X), plain.predict_proba(X), 1e-6)
    assert_allclose([wide.deviance_, wide.aic_], [plain.deviance_, plain.aic_], rtol=1e-5)
    assert_allclose(wide.summary()["std_error"], plain.summary()["std_error"], rtol=1e-5)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
@pytest.mark.parametrize(("classes", "features"), [(3, 50), (11, 25)])
def test_many_classes_equal_the_fit_with_a_curvature(rng, classes, features, l1_ratio):
    X, score = scattered(rng, 300, features)
    wide, plain = both(fp.LogisticRegression(0.7, l1_ratio), X, labels(score, classes), rng.uniform(0.5, 2, 300))
    assert_close(wide.coef_, plain.coef_, 1e-6)
    assert_close(wide.intercept_, plain.intercept_ - plain.intercept_.mean(), 1e-6)
    assert_close(wide.decision_function(X), X @ wide.coef_.T + wide.intercept_)
    if not l1_ratio:
        assert_close(wide.coef_se_, plain.coef_se_, 1e-5)
        assert_close(wide.predict_proba(X[:3], integrate=True), plain.predict_proba(X[:3], integrate=True), 1e-5)


@pytest.mark.parametrize(("rows", "classes"), [(40, 3), (120, 10)])
def test_many_classes_in_the_rows_space_are_at_the_optimum(rng, rows, classes):
    X, score = dense(rng, rows, 3_000)
    model = fp.LogisticRegression(0.1).fit(X, y := labels(score, classes))
    residuals = np.eye(classes)[y] - model.predict_proba(X)
    assert model.status_ == "ok"
    assert_close(0.1 * residuals.T @ X, model.coef_, 1e-6)
    assert_allclose(residuals.sum(axis=0), 0, atol=1e-8)


@pytest.mark.parametrize(
    ("make", "family", "link", "prior"),
    [
        (dense, "poisson", None, Gaussian(0.0, 50.0)),
        (dense, "gamma", None, Gaussian(np.linspace(-0.01, 0.01, 130), np.linspace(50, 500, 130))),
        (dense, NegativeBinomial(), None, Gaussian(0.0, 5e4)),
        (scattered, "poisson", None, Gaussian(0.001, np.linspace(1, 5, 130))),
        (scattered, "poisson", None, Laplace(0.5)),
        (scattered, NegativeBinomial(2.0), None, Gaussian(0.0, 2.0)),
        (scattered, "binomial", "cloglog", Gaussian(0.0, 2.0)),
    ],
)
def test_families_equal_those_with_a_curvature(rng, make, family, link, prior):
    X, score = make(rng)
    y = rng.poisson(np.exp(np.tanh(score) + 1)) + (family == "gamma")
    y = y > 2 if family == "binomial" else y
    wide, plain = both(fp.GLM(family, link, prior), X, y, exposure=rng.uniform(0.5, 2, len(y)))
    assert_same_fit(wide, plain, 1e-6)
    for name in ("deviance_", "null_deviance_", "dispersion_", "log_likelihood_", "coef_se_"):
        assert_allclose(getattr(wide, name), getattr(plain, name), rtol=1e-5, err_msg=name)


def test_the_laplace_posterior_is_there_on_demand(rng):
    X, score = dense(rng)
    wide, plain = both(fp.LogisticRegression(), X, score > 0)
    assert_close(wide.predict_proba(X, integrate=True), plain.predict_proba(X, integrate=True))
    assert_close(wide.sample_coef(2, rng=0), plain.sample_coef(2, rng=0))
    assert wide.log_evidence() == pytest.approx(plain.log_evidence())


@pytest.mark.parametrize("classes", [2, 9])
def test_threads_do_not_change_an_iterative_fit(rng, classes):
    X, y = sparse.random_array((6_000, 11_000), density=0.005, rng=rng), np.arange(6_000) % classes
    fp.set_num_threads(1)
    expected = fp.LogisticRegression(0.1).fit(X, y).coef_
    fp.set_num_threads(3)
    assert_array_equal(fp.LogisticRegression(0.1).fit(X, y).coef_, expected)


def test_an_iterative_fit_out_of_steps_says_so(rng):
    X, score = scattered(rng, 100, 11_000)
    with pytest.warns(fp.FitWarning, match="not_converged"):
        assert fp.LogisticRegression(max_iter=1).fit(X, score > 0).n_iter_ == 1


def test_a_fit_on_the_edge_of_the_range_says_so(rng):
    X, score = scattered(rng, 50, 11_000)
    with pytest.warns(fp.FitWarning, match="not_converged"):
        fp.GLM("poisson", "identity", Gaussian(0.0, 0.5)).fit(X, score > 0, 10 ** rng.uniform(-4, 4, 50))


def test_a_fit_that_cannot_start_takes_the_curvature_if_there_is_room(rng):
    model, y = fp.GLM("poisson", "identity", Gaussian(0.0, 500.0), fit_intercept=False), rng.poisson(30, 90)
    X = scattered(rng)[0]
    with mock.patch.object(choice, "FEWEST_TERMS", np.inf):
        expected = model.fit(X.toarray(), y).coef_
    assert_close(model.fit(X, y).coef_, expected)
    with pytest.raises(ValueError, match="use the log link"):
        model.fit(scattered(rng, 90, 11_000)[0], y)


def test_one_class_is_an_error(rng):
    X, score = scattered(rng, 100, 11_000)
    with pytest.raises(ValueError, match="only one class"):
        fp.LogisticRegression().fit(X, score > 0, sample_weight=score > 0)


def test_sgd_points_a_sparse_x_to_the_default_solver(rng):
    X, score = scattered(rng)
    with pytest.raises(ValueError, match="default solver"):
        fp.LogisticRegression(solver="sgd").fit(X, score > 0)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_nearly_separated_fit_converges(rng, classes):
    X, y = sparse.random_array((150, 11_000), density=0.01, rng=rng), np.arange(150) % classes
    sparse_fit, dense_fit = (fp.LogisticRegression(1e8).fit(each, y) for each in (X, X.toarray()))
    assert_same_fit(sparse_fit, dense_fit, 1e-6)
