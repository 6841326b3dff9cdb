"""Against mpmath, a result is as accurate as its conditioning allows, or its status is not "ok"."""

import warnings
from typing import Any, NamedTuple

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit

import fastprob as fp
from tests.laws.cases import examples

pytestmark = pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
EPSILON, ROWS = 2.0**-52, 40
precise, exp = np.frompyfunc(mpmath.mpf, 1, 1), np.frompyfunc(mpmath.exp, 1, 1)


@pytest.fixture(autouse=True, scope="module")
def many_digits():
    with mpmath.workdps(80):
        yield


class Design(NamedTuple):
    X: Any
    unit: Any  # its columns, exactly centred and scaled to length one
    lengths: Any
    condition: float  # of those
    easy: bool  # so far from the limits of rank that no status may excuse the fit
    score: Any  # a direction among the columns, of spread one


def design(seed):
    """Condition numbers up to 1e12, origins up to 1e15 spreads away, and units from 1e-150 to 1e150."""
    rng = np.random.default_rng(seed)
    features, far, wild = rng.integers(1, 6), rng.choice([0, rng.uniform(0, 15)]), rng.choice([0, 10, 150])
    left, right = (np.linalg.qr(rng.normal(size=(size, features)))[0] for size in (ROWS, features))
    X = left * np.logspace(0, -rng.uniform(0, 12), features) @ right
    X = (X / X.std(axis=0) + 10**far * rng.normal(size=features) / 3) * 10 ** rng.uniform(-wild, wild, features)
    centred = precise(X) - precise(X).mean(axis=0)
    lengths = (centred**2).sum(axis=0) ** 0.5
    condition = np.linalg.cond((centred / lengths).astype(float))
    easy, score = condition < 1e10 and condition * 10**far < 1e13, left @ rng.normal(size=features)
    return rng, Design(X, centred / lengths, lengths, condition, easy, score / score.std())


def inverse(matrix):
    return np.array((mpmath.matrix(matrix.tolist()) ** -1).tolist())


def norm(values):
    return float(mpmath.norm(list(np.ravel(values))))


def in_batches(model, *columns):
    for part in np.split(np.arange(ROWS), [2, 9, 30]):
        (getattr(model, "update", None) or model.partial_fit)(*(values[part] for values in columns))
    return model


def by_event(model, *columns):
    for row in zip(*columns, strict=True):
        model.learn_one(*row)
    return model


def in_a_window(X, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        path = fp.rolling_regression(np.vstack([X[-1:], X]), np.r_[y[-1], y], ROWS)
    return "warned" if caught else "ok", path.coef[-1], path.coef_se[-1]


def results(model):
    return model.status_, model.coef_, model.coef_se_


FLAT = fp.priors.Gaussian(precision=0.0)
LEAST_SQUARES = {
    "fit": lambda X, y: results(fp.LinearRegression().fit(X, y)),
    "sparse": lambda X, y: results(fp.LinearRegression().fit(sparse.csr_array(X), y)),
    "batches": lambda X, y: results(in_batches(fp.LinearRegression(), X, y)),
    "events": lambda X, y: results(by_event(fp.LinearRegression(), X, y)),
    "merge": lambda X, y: results(fp.Ridge(0).fit(X[::2], y[::2]).merge(fp.Ridge(0).fit(X[1::2], y[1::2]))),
    "partitions": lambda X, y: results(fp.LinearRegression().fit(iter([(X[:9], y[:9]), (X[9:], y[9:])]))),
    "window": in_a_window,
    "glm": lambda X, y: results(fp.GLM().fit(X, y)),
    "bayesian": lambda X, y: (*results(fp.BayesianLinearRegression(FLAT).fit(X, y))[:2], None),
    "lasso": lambda X, y: ((model := fp.Lasso(0.0).fit(X, y)).status_, model.coef_, None),
}
seeds = given(seed=st.integers(0, 2**32))


@pytest.mark.parametrize("route", LEAST_SQUARES)
@examples(40)
@seeds
def test_least_squares(route, seed):
    rng, (X, unit, lengths, condition, easy, score) = design(seed)
    y = score + rng.normal(size=ROWS) * 10 ** rng.uniform(-8, 1) + rng.choice([0, 1e6])
    y *= 10 ** rng.choice([0, rng.uniform(-100, 100)])
    status, slopes, errors = LEAST_SQUARES[route](X, y)
    if status != "ok":
        assert not easy
        return
    centred, covariance = precise(y) - precise(y).mean(), inverse(unit.T @ unit)
    truth = covariance @ (unit.T @ centred)
    residual, size = norm(centred - unit @ truth), norm(truth)
    span = norm(y if route == "glm" else centred)  # a GLM does not centre y
    allowed = 1e3 * EPSILON * condition * (size + span + condition * residual)  # Wedin's bound
    assert norm(slopes * lengths - truth) < allowed
    if errors is not None:
        expected = np.diagonal(covariance) ** 0.5 * residual / (ROWS - len(truth) - 1) ** 0.5 / lengths
        floor = 1e-9  # up to a condition number of 1024, Cholesky may square it
        assert norm(errors / expected - 1) < floor + 1e3 * EPSILON * (condition + (size + span) / residual)


@pytest.mark.parametrize("route", [fp.Ridge.fit, in_batches, by_event])
@examples(30)
@seeds
def test_ridge(route, seed):
    rng, (X, unit, lengths, _, _, score) = design(seed)
    y, alpha = score + rng.normal(size=ROWS), float(rng.choice(lengths) ** 2) * 10 ** rng.uniform(-16, 2)
    if (model := route(fp.Ridge(min(max(alpha, 1e-300), 1e300)), X, y)).status_ == "ok":
        held = (lengths**2 + model.alpha) ** 0.5
        scaled, centred = unit * (lengths / held), precise(y) - precise(y).mean()
        covariance = inverse(scaled.T @ scaled + np.diag(model.alpha / held**2))
        truth, condition = covariance @ (scaled.T @ centred), norm(covariance) ** 0.5
        assert norm(model.coef_ * held - truth) < 1e3 * EPSILON * condition * (norm(truth) + condition * norm(centred))


FAMILIES = {  # the model, a draw of y, and each row's score and expected information
    "logistic": (
        lambda: fp.LogisticRegression(np.inf),
        lambda rng, eta: 1.0 * (rng.random(ROWS) < expit(eta)),
        lambda y, mean: (y - mean / (1 + mean), mean / (1 + mean) ** 2),
    ),
    "poisson": (lambda: fp.GLM("poisson"), lambda rng, eta: rng.poisson(np.exp(2 + eta)), lambda y, m: (y - m, m)),
    "gamma": (lambda: fp.GLM("gamma"), lambda rng, eta: rng.gamma(5, np.exp(eta)), lambda y, m: (y / m - 1, m / m)),
}


@pytest.mark.parametrize("name", FAMILIES)
@examples(40)
@seeds
def test_glms(name, seed):
    """Newton's step from the fit, taken exactly, is its error."""
    (rng, (X, unit, lengths, condition, easy, score)), (make, draw, derivatives) = design(seed), FAMILIES[name]
    model = make().fit(X, y := draw(rng, 0.7 * score))
    if model.status_ != "ok":
        assert not easy or model.status_ == "separated"
        return
    predicted = model.decision_function(X) if name == "logistic" else model.predict_link(X)
    shape = unit @ (np.ravel(model.coef_) * lengths)
    etas, Z = shape + (predicted - shape).mean(), np.column_stack([unit, np.ones(ROWS)])
    scores, weights = derivatives(precise(y), exp(etas))
    covariance, allowed = inverse(Z.T * weights @ Z), 1e3 * EPSILON * condition
    assert np.abs(Z @ (covariance @ (Z.T @ scores)) + etas - predicted).max() < 1e-7 + allowed
    if easy or np.isfinite(model.coef_se_).all():  # at the edge of full rank, the weighted rows can be over it
        expected = (np.diagonal(covariance)[:-1] * getattr(model, "dispersion_", 1.0)) ** 0.5 / lengths
        assert norm(np.ravel(model.coef_se_) / expected - 1) < 1e-5 + allowed


@pytest.mark.parametrize("route", [fp.Moments.update, in_batches, by_event])
@examples(30)
@seeds
def test_moments(route, seed):
    X, unit, lengths = design(seed)[1][:3]
    model, centre = route(fp.Moments(), X), precise(X).mean(axis=0)
    assert all(abs(model.mean() - centre) < EPSILON * (abs(centre) + lengths))
    assert_allclose(model.std(), (lengths / (ROWS - 1) ** 0.5).astype(float), rtol=1e-13)
    assert_allclose(model.corr(), (unit.T @ unit).astype(float), atol=1e-13)


@pytest.mark.parametrize("route", [fp.MultivariateGaussian.fit, in_batches, by_event])
@examples(30)
@seeds
def test_densities(route, seed):
    X, unit, lengths, condition, easy, _ = design(seed)[1]
    if (model := route(fp.MultivariateGaussian(), X)).status_ != "ok":
        assert not easy
        return
    gram = unit.T @ unit
    distances = ROWS * (unit @ inverse(gram) * unit).sum(axis=1)
    volume = mpmath.log(mpmath.det(mpmath.matrix(gram.tolist())) * np.prod(lengths**2 * 2 * mpmath.pi / ROWS))
    assert_allclose(model.score_samples(X), (-(distances + volume) / 2).astype(float), 1e-14, 1e4 * EPSILON * condition)


@pytest.mark.parametrize("link", ["identity", "log"])
@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian", fp.families.StudentT()], ids=str)
def test_the_units_of_y_change_no_test_statistic_that_is_ok(rng, family, link):
    X, powers = rng.normal(size=(300, 2)), np.array([0, -300, -200, -160, -155, -150, -30, 30, 150, 155, 160, 200])
    y = np.exp(0.3 * X[:, 0] + 0.2 * rng.normal(size=300))
    model = fp.GLM(family, link).fit(
        np.tile(X, (len(powers), 1)), np.outer(10.0**powers, y).ravel(), by=np.arange(len(powers)).repeat(300)
    )
    ok = model.status_ == "ok"
    assert ok[np.abs(powers) <= 30].all()
    assert_allclose(model.coef_[ok, 0] / model.coef_se_[ok, 0], model.coef_[0, 0] / model.coef_se_[0, 0], rtol=1e-5)
