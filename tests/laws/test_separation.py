"""The status is "separated" if and only if a linear programme finds a direction that helps some row and harms none."""

import runpy
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.optimize import linprog
from scipy.special import expit

import fastprob as fp
from fastprob.families import NegativeBinomial, Tweedie
from tests.helpers import ROOT
from tests.laws.cases import EFFORT

pytestmark = pytest.mark.filterwarnings("ignore::fastprob.FitWarning")


def escapes(gains):
    """Each row of `gains` is a linear form that must not fall."""
    return -linprog(-gains.sum(axis=0), A_ub=-gains, b_ub=np.zeros(len(gains)), bounds=(-1, 1)).fun > 1e-6


def of_shares(Z, y):
    return np.vstack([Z[y > 0], -Z[y < 1]])


def of_counts(Z, y):
    return np.vstack([Z[y > 0], -Z])


def of_classes(Z, y):
    return np.vstack([((np.eye(3)[y] - rival)[:, :, None] * Z[:, None]).reshape(len(Z), -1) for rival in np.eye(3)])


def shares(trials):
    return lambda rng, score: rng.binomial(trials, expit(trials * score)) / trials


def counts(rng, score):
    return rng.poisson(np.exp(np.minimum(score, 4) - 2))


def classes(rng, score):
    return np.digitize(score + rng.logistic(size=len(score)), [-1, 1])


MODELS = {
    "logit": (partial(fp.LogisticRegression, np.inf), shares(1), of_shares),
    "probit": (partial(fp.GLM, "binomial", "probit"), shares(1), of_shares),
    "cloglog": (partial(fp.GLM, "binomial", "cloglog"), shares(1), of_shares),
    "proportions": (partial(fp.GLM, "binomial"), shares(3), of_shares),
    "classes": (partial(fp.LogisticRegression, np.inf), classes, of_classes),
    "poisson": (partial(fp.GLM, "poisson"), counts, of_counts),
    "tweedie": (partial(fp.GLM, Tweedie(1.5)), counts, of_counts),
    "negative binomial": (partial(fp.GLM, NegativeBinomial(2)), counts, of_counts),
}


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_small_problems(rng, name, centred):
    """Each has its own mix of continuous columns, ties and rare flags, in its own units."""
    (make, draw, gains), count = MODELS[name], 120 * EFFORT
    by = np.repeat(np.arange(count), rng.integers(1, 40, count))
    X = rng.normal(size=(len(by), 3))
    X = np.choose(rng.integers(3, size=(count, 3))[by], [X, np.round(X), X > 1])
    y, weights = draw(rng, X @ [1, 1, -1]), 10 ** rng.uniform(-1, 1, len(by))
    moved = (X + centred * rng.choice([0, 2**10], (count, 3))[by]) * 2.0 ** rng.integers(-400, 400, (count, 3))[by]
    model, Z = make(fit_intercept=centred).fit(moved, y, weights, by), np.column_stack([X, np.full(len(X), centred)])
    separated = np.array([escapes(gains(Z[by == key], y[by == key])) for key in range(count)])
    assert 0.1 < separated.mean() < 0.9
    ended = model.status_ != "not_converged"  # an optimum can lie where probabilities are below 1e-30
    assert ended.mean() > 0.99
    assert_array_equal(model.status_[ended] == "separated", separated[ended])
    assert np.isfinite(model.coef_).all()


def test_the_flights():
    flights = runpy.run_path(str(ROOT / "examples" / "flight_data.py"))["load_flights"]()
    columns = ["dep_delay", "distance", "hour"]
    model = fp.LogisticRegression(np.inf).fit(flights[columns], flights.late, by=flights.tailnum)
    Z, members = flights[columns].assign(level=1.0).to_numpy() / [40, 700, 5, 1], flights.groupby("tailnum").indices
    chosen, y = slice(None, None, max(10 // EFFORT, 1)), flights.late.to_numpy()
    separated = [escapes(of_shares(Z[members[key]], y[members[key]])) for key in model.keys_[chosen]]
    assert 0.2 < np.mean(separated) < 0.8
    assert_array_equal(model.status_[chosen] == "separated", separated)
    assert "not_converged" not in model.status_
