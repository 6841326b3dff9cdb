"""The noise that a regression reports while it forgets."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastprob as fp
from fastprob.priors import Gaussian
from tests.saved.models import MODELS

KINDS = {
    "ols": fp.LinearRegression,
    "ridge": partial(fp.Ridge, 1e-12),
    "lasso": partial(fp.Lasso, 1e-12),
    "glm": partial(fp.GLM, prior=Gaussian(0, 1e-12)),
}
every_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def noise(model):
    return model.dispersion_ if isinstance(model, fp.GLM) else model.noise_cov_


@every_kind
@pytest.mark.parametrize(("decay", "rows", "features"), [(0.7, 30, 1), (0.9, 80, 4), (0.9, 80, 12), (0.95, 14, 9)])
def test_it_is_nearly_unbiased(rng, make, decay, rows, features):
    X, by = rng.normal(size=(1500 * rows, features)), np.arange(1500 * rows) // rows
    model = make(decay=decay).fit(X, X.sum(axis=1) + 2 * rng.normal(size=len(X)), by=by)
    assert noise(model).mean() == pytest.approx(4, rel=0.09)


@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian"])
def test_so_is_another_familys_dispersion(rng, family):
    X, by = rng.normal(size=(30_000, 2)), np.arange(30_000) // 60
    means = np.exp(0.2 * X[:, 0])
    y = rng.gamma(50, means / 50) if family == "gamma" else rng.wald(means, 50)
    model = fp.GLM(family, "log", Gaussian(0, 1e-3), decay=0.8).fit(X, y, by=by)
    assert model.dispersion_.mean() == pytest.approx(0.02, rel=0.12)


@pytest.mark.parametrize("name", ["ridge", "glm"])
def test_with_no_slopes_it_is_the_variance(rng, name):
    y, times = rng.normal(size=30), rng.uniform(0, 20, 30)
    model = KINDS[name](half_life=1).fit(np.zeros((30, 1)), y, time=times)
    assert_allclose(noise(model), fp.Moments(half_life=1).update(y, time=times).var()[0])


@every_kind
def test_events_batches_and_merges_agree_and_idle_time_changes_nothing(rng, make):
    X, y, weights, times = rng.normal(size=(40, 2)), rng.normal(size=40), rng.uniform(1, 2, 40), rng.uniform(0, 9, 40)
    whole, events = make(half_life=2).fit(X, y, time=times), make(half_life=2)
    for x, value, time in zip(X, y, times, strict=True):
        events.learn_one(x, value, time=time)
    a, b = (make(half_life=2).fit(X[part], y[part], time=times[part]) for part in (slice(15), slice(15, 40)))
    assert_allclose(
        [noise(events), noise(a.merge(b)), noise(a.partial_fit(X[15:], y[15:], time=times[15:]))], noise(whole)
    )

    by, later = np.repeat(["idle", "busy"], 40), np.r_[times, times + 20]
    both = make(half_life=2).fit(np.vstack([X, X]), np.r_[y, y], np.r_[weights, weights], by=by, time=later)
    assert both.n_obs_[1] < 0.1
    assert_allclose(*noise(both), rtol=1e-6)


@every_kind
def test_too_few_effective_rows_give_none(rng, make):
    assert np.isnan(noise(make(decay=0.5).fit(rng.normal(size=(30, 4)), rng.normal(size=30))))


@pytest.mark.parametrize("name", ["Ridge", "ElasticNet"])
def test_an_older_file_has_it_too(name):
    loaded = fp.load(Path(__file__).with_name("saved") / "version3" / f"{name}.fastprob")
    assert_allclose(loaded.noise_cov_, MODELS[name]().noise_cov_, rtol=1e-6)
