import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastprob as fp
from benchmarks import reference
from fastprob.priors import Gaussian, Jeffreys, Laplace
from tests.glm.cases import FAMILIES, draw, every_pair
from tests.helpers import classification, terms


def both(kind, *arguments, **options):
    return kind(*arguments, **options, solver="sgd"), kind(*arguments, **options)


@every_pair
def test_every_family_and_link_reaches_newtons_fit(rng, name, link):
    (X, y, offset), weights = draw(rng, name, link, 300), rng.integers(0, 4, 300)
    model, exact = (each.fit(X, y, weights, offset=offset) for each in both(fp.GLM, FAMILIES[name][0], link))
    assert_allclose(terms(model), terms(exact), atol=1e-5 * np.abs(terms(exact)).max())
    for measure in ("deviance_", "null_deviance_", "dispersion_", "aic_", "n_obs_"):
        assert_allclose(getattr(model, measure), getattr(exact, measure), rtol=1e-5)


@pytest.mark.parametrize("shape", [(400, 21), (60, 150)])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.5}, {"l1_ratio": 1.0, "C": 0.2}, {"fit_intercept": False}])
def test_logistic_fits_and_their_zeros_are_newtons(rng, shape, classes, options):
    X, y = classification(rng, *shape)
    y += (classes > 2) * (X[:, 0] > np.median(X[:, 0]))
    model, exact = (each.fit(X, y) for each in both(fp.LogisticRegression, **options, max_iter=300))
    assert_allclose(terms(model), terms(exact), atol=2e-4)
    assert_array_equal(model.coef_ == 0, exact.coef_ == 0)
    assert_allclose(model.predict_proba(X), exact.predict_proba(X), atol=1e-4)


def test_it_agrees_with_plain_saga(rng):
    X, y = rng.normal(size=(100, 5)) + 3, rng.integers(0, 2, 100)
    assert_allclose(terms(fp.LogisticRegression(solver="sgd").fit(X, y)), reference.saga(X, y, 1.0, rng), atol=1e-5)


@pytest.mark.parametrize("level", [None, Gaussian(-1, 4)])
def test_diagonal_priors(rng, level):
    X, y, _ = draw(rng, "poisson", "log", 100)
    prior = [Gaussian([1, 0, -0.5], [50, 0, 3]), Laplace(0.2)]
    model, exact = (each.fit(X, y) for each in both(fp.GLM, "poisson", prior=prior, intercept_prior=level))
    assert_allclose(terms(model), terms(exact), atol=1e-5)


def test_units_need_no_tuning(rng):
    X, y = classification(rng, 500, 8)
    X = np.column_stack([(X + 1e6) * 10.0 ** np.arange(-4, 4), np.full(500, 0.1)])
    model, exact = (each.fit(X, y) for each in both(fp.LogisticRegression))
    assert_allclose(model.decision_function(X), exact.decision_function(X), atol=1e-5)


def test_any_container_seed_and_thread_count(rng):
    X, y = rng.integers(-5, 5, (600, 900)), rng.integers(0, 2, 600)
    model = fp.LogisticRegression(1e-3, solver="sgd", missing="drop")
    first = terms(model.fit(X.astype(float), y))
    fp.set_num_threads(1)
    for same in (X.astype("i1"), np.asfortranarray(X, "f4"), np.repeat(X, 2, axis=1)[:, ::2], pd.DataFrame(X)):
        assert_array_equal(terms(model.fit(same, y)), first)
    assert_array_equal(terms(model.fit(np.vstack([np.full(900, np.nan), X]), np.r_[1, y])), first)
    assert 0 < np.abs(terms(model.set_params(rng=1).fit(X, y)) - first).max() < 1e-6


def test_a_model_too_wide_for_newton_needs_little_memory(rng):
    X, y = rng.standard_normal((100, 50_000), np.float32), np.arange(100) % 2
    with pytest.raises(ValueError, match="50,001 terms"):
        fp.LogisticRegression(np.inf).fit(X, y)
    fp.LogisticRegression(solver="sgd").fit(X[:, :5], y)  # compiles
    tracemalloc.start()
    model = fp.LogisticRegression(solver="sgd").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * 8 * 50_000
    assert_allclose((y - expit(model.decision_function(X))) @ X, model.coef_[0], atol=1e-7)


def test_the_status_is_honest(rng):
    X, y = classification(rng, 200, 5)
    for status, model, columns, labels in (
        ("not_converged", fp.LogisticRegression(max_iter=2), X, y),
        ("not_converged", fp.LogisticRegression(np.inf), X, X[:, 0] > np.median(X[:, 0])),
        ("not_converged", fp.LogisticRegression(np.inf), np.column_stack([X, y * (X[:, 0] > 0)]), y),
        ("not_converged", fp.GLM("poisson", prior=Gaussian()), X, 0 * y),
        ("rank_deficient", fp.GLM(), np.column_stack([X, np.ones(200)]), y),
        ("rank_deficient", fp.GLM(), X[:3], [1, 5, 2]),
    ):
        with pytest.warns(fp.FitWarning, match=status):
            assert model.set_params(solver="sgd").fit(columns, labels).status_ == status


@pytest.mark.parametrize("classes", [2, 3])
def test_there_are_no_errors_and_it_saves(rng, tmp_path, classes):
    X = rng.normal(size=(90, 4))
    model = fp.LogisticRegression(solver="sgd").fit(X, np.arange(90) % classes)
    model.save(tmp_path / "model")
    for copy in (fp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
        assert np.isnan([*copy.coef_se_.ravel(), *copy.coef_cov_.ravel(), copy.aic_]).all()
        assert set(copy.summary().cov_type) == {"none"}
        assert set(copy.diagnostics().status) == {"ok"}
    for call in (model.sample_coef, model.log_evidence, lambda: model.predict_proba(X, integrate=True)):
        with pytest.raises(ValueError, match="no Laplace posterior"):
            call()


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({"solver": "saga"}, {}, "solver must be"),
        ({"tol": 0}, {}, "tol must be"),
        ({"cov_type": "HC1"}, {}, "no standard errors"),
        ({"pooling": "partial"}, {}, "nothing to pool"),
        ({"prior": Jeffreys()}, {}, "takes a Laplace prior"),
        ({"prior": Gaussian(0, np.eye(2))}, {}, "not a matrix"),
        ({"prior": Gaussian([1, 2, 3])}, {}, "each of 2 features"),
        ({"family": fp.families.StudentT()}, {}, "cannot estimate"),
        ({"link": "identity", "fit_intercept": False}, {}, "out of range"),
        ({}, {"by": [0, 0, 1]}, "no by="),
        ({}, {"X": [[1, 2], [3, np.nan], [0, 1]]}, "NaN or null in column 1, row 1"),
        ({}, {"X": [[1, 2], [3, 1e200], [0, 1]]}, "overflow"),
        ({}, {"sample_weight": [1, -1, 1]}, "negative"),
    ],
)
def test_refusals(options, given, message):
    with pytest.raises(ValueError, match=message):
        fp.GLM(**{"family": "poisson", "solver": "sgd"} | options).fit(**{"X": np.eye(3, 2), "y": [1, 2, 3]} | given)


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize(
    ("model", "top"),
    [
        (fp.GLM("poisson"), 99),
        (fp.GLM("poisson", intercept_prior=Gaussian()), 99),
        (fp.GLM(fp.families.NegativeBinomial(2.0)), 99),
        (fp.GLM(fp.families.Tweedie(1.5)), 99),
        (fp.GLM("binomial", "probit"), 1),
        (fp.GLM("binomial", "cloglog"), 1),
        (fp.LogisticRegression(np.inf), 1),
        (fp.LogisticRegression(np.inf), 2),
    ],
)
def test_a_few_separated_rows_are_reported_and_spoil_no_other(rng, model, top, hidden):
    X, rare = rng.normal(size=(2000, 3)), np.arange(2000) < 3
    y = np.minimum(rng.poisson(np.exp(0.5 * X[:, 0])), top) * ~rare
    columns = np.column_stack([X, rare + hidden * X[:, 1]])
    with pytest.warns(fp.FitWarning, match="not_converged") as caught:
        model.set_params(solver="sgd").fit(columns, y)
    assert "stream" not in str(caught[0].message)
    predict = getattr(model, "predict_proba", model.predict)
    answers = predict(columns[3:])
    model.set_params(solver="newton").fit(X[3:], y[3:])
    assert_allclose(answers, predict(X[3:]), rtol=1e-3, atol=1e-4)


def test_rows_that_are_almost_certain_are_not_separated(rng):
    X = np.column_stack([np.r_[4, -4, rng.normal(size=998)], np.arange(1000) < 2])
    y = rng.random(1000) < expit(2 * X[:, 0])
    model, exact = (each.fit(X, y) for each in both(fp.LogisticRegression, np.inf, max_iter=1000))
    assert_allclose(terms(model), terms(exact), atol=1e-2)


def nearly_collinear(rng, gap):
    """Much of the signal is the difference of the first two columns."""
    X, hidden = rng.normal(size=(1000, 8)), rng.normal(size=1000)
    X[:, 1] = X[:, 0] + gap * hidden
    return X, rng.poisson(np.exp(0.5 * X[:, 0] + 0.5 * hidden))


@pytest.mark.parametrize("gap", [1e-6, 1e-8, 1e-10, 0])
@pytest.mark.parametrize(
    ("make", "top"),
    [
        (fp.GLM, 99),
        (partial(fp.GLM, "poisson"), 99),
        (partial(fp.GLM, "poisson", prior=Gaussian(0, 1e-24)), 99),
        (partial(fp.LogisticRegression, np.inf), 1),
        (partial(fp.LogisticRegression, np.inf), 2),
    ],
)
def test_the_difference_of_nearly_collinear_columns_is_found(rng, make, top, gap):
    X, y = nearly_collinear(rng, gap)
    y, apart = np.minimum(y, top), np.column_stack([X[:, 0], X[:, 2:], *([(X[:, 1] - X[:, 0]) / gap] if gap else [])])
    model = make(solver="sgd").fit(X, y)
    assert model.status_ == "ok"
    assert model.deviance_ == pytest.approx(make().fit(apart, y).deviance_, abs=0.01)


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.parametrize("gap", [1e-6, 1e-9])
@pytest.mark.parametrize(("prior", "limit"), [(None, 8), (Laplace(1e14), 100)])
def test_a_weak_direction_that_is_missed_is_reported(rng, prior, limit, gap):
    X, y = nearly_collinear(rng, gap)
    model = fp.GLM("poisson", prior=prior, solver="sgd", max_iter=limit).fit(X, y)
    assert model.status_ == "not_converged" or model.deviance_ < fp.GLM("poisson").fit(X, y).deviance_ + 0.01


def test_a_perfect_fit_converges(rng):
    X = rng.normal(size=(100, 5))
    assert_allclose(terms(fp.GLM(solver="sgd").fit(X, X @ np.arange(5) + 5)), np.arange(6), atol=1e-9)
