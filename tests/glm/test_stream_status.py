"""A GLM stream says when it is far from the fit."""

import numpy as np
import pandas as pd
import pytest

import fastprob as fp
from benchmarks import stream_status
from fastprob.priors import Gaussian
from tests.glm.streaming import distance, stream


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("size", [1, 400])
@pytest.mark.parametrize("order", stream_status.ORDERS)
@pytest.mark.parametrize("family", ["logit", "probit", "poisson", "gamma"])
def test_ok_means_near_the_fit(rng, family, order, size, centred):
    X, y = stream_status.draw(rng, family, order, 4000, 3, 1.5, 0)
    X, kind = X if centred else np.column_stack([X, np.ones(4000)]), stream_status.FAMILIES[family][:2]
    gap, ok = stream_status.gap(lambda: fp.GLM(*kind, Gaussian(), fit_intercept=centred), X, y, size)
    assert gap < 3 or not ok
    assert ok or order not in ("shuffled", "sorted by a column")


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.parametrize("centred", [True, False])
def test_the_status_outlasts_merging_and_new_levels_but_not_forgetting(rng, centred):
    X, y = stream_status.draw(rng, "logit", "sorted by y", 2000, 2, 1.5, 0)
    table = pd.DataFrame(X + 2, columns=["u", "v"]).assign(kind="b")
    model, fading = (fp.LogisticRegression(fit_intercept=centred, decay=decay) for decay in (None, 0.999))
    assert stream(model, 100, table, y).merge(model).status_ == "not_converged"
    assert model.partial_fit(table[:1].assign(kind="a"), y[:1]).status_ == "not_converged"
    assert stream(fading, 100, table, y).status_ == "not_converged"
    for _ in range(10):
        fading.partial_fit(table, y)
    assert fading.status_ == "ok"


def test_fits_with_no_intercept_merge_and_carry_on_without_alarm(rng):
    X, y = stream_status.draw(rng, "logit", "shuffled", 3000, 5, 1.5, 0)
    a, b = (fp.LogisticRegression(fit_intercept=False).fit(X[part::3], y[part::3]) for part in (0, 1))
    assert stream(a.merge(b), 100, X[2::3], y[2::3]).status_ == "ok"


def test_a_first_row_with_no_finite_level_is_reported_and_does_not_spoil_the_rest(rng):
    X = rng.normal(size=(500, 2))
    y = np.r_[-1, np.exp(1 + 0.3 * X[1:, 0]) + rng.normal(size=499)]
    model = fp.GLM("gaussian", "log", Gaussian())
    assert model.learn_one(X[0], y[0]).status_ == stream(model, 1, X[1:], y[1:]).status_ == "not_converged"
    assert distance(model, fp.GLM("gaussian", "log", Gaussian()).fit(X, y)) < 1.5


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
def test_rows_that_come_back_from_a_tail_are_reported(rng):
    X, y = np.column_stack([rng.normal(size=6000), np.ones(6000)]), np.r_[np.zeros(4000), rng.poisson(0.7, 2000)]
    gap, ok = stream_status.gap(lambda: fp.GLM("poisson", prior=Gaussian(), fit_intercept=False), X, y, 4000)
    assert gap > 5
    assert not ok


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.parametrize("size", [1, 400])
def test_a_missing_intercept_that_spoils_the_curvature_is_reported(rng, size):
    X, y = stream_status.draw(rng, "gamma", "shuffled", 8000, 5, 0, -5)
    gap, ok = stream_status.gap(lambda: fp.GLM("gamma", prior=Gaussian(), fit_intercept=False), X, y, size)
    assert gap > 5
    assert not ok


def test_keys_with_no_intercept_ignore_rows_that_are_absent(rng):
    X, y = stream_status.draw(rng, "gamma", "shuffled", 300, 2, 1.5, 0)
    by, weights, offset = np.arange(300) % 3.0, np.arange(300) % 3 > 0, rng.random(300)
    X[1], y[2], by[4], offset[5] = np.nan, np.nan, np.nan, np.nan
    model = fp.GLM("gamma", prior=Gaussian(), fit_intercept=False, missing="drop")
    stream(model, 100, X, y, by, sample_weight=weights, offset=offset)
    assert model.n_obs_.tolist() == [0, 98, 98]
    assert np.isfinite(model._stream.lines).all()
    assert model.diagnostics().drift.tolist() == [0, 0, 0]
