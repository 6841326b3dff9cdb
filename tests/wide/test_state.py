"""What a wide fit keeps, and what it can do with that."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import fastprob as fp
from fastprob.priors import Gaussian

from .cases import assert_close, assert_same_fit, both, dense, scattered, went_wide

MODELS = [fp.Ridge(), fp.Lasso(0.02), fp.BayesianLinearRegression(Gaussian(0.0, 9.0)), fp.LogisticRegression()]


def problem(rng, make, features=260):
    X, score = make(rng, 64, features)
    return X, 1.0 * (score > 0)


@pytest.mark.parametrize("make", [dense, scattered])
@pytest.mark.parametrize("model", MODELS)
def test_a_fit_goes_on_to_learn_and_merge(rng, model, make):
    (X, y), (more, more_y) = problem(rng, make), problem(rng, make)
    wide, plain = both(model, X, y)
    X *= 0  # the fit must have its own copy
    assert_same_fit(wide.merge(wide), plain.merge(plain), 1e-6)
    for each in (wide, plain):
        each.learn_one(np.ones(260), 1.0).partial_fit(more, more_y)
    assert_same_fit(pickle.loads(pickle.dumps(wide)), plain, 1e-6)


@pytest.mark.parametrize("features", [260, 21_000])
@pytest.mark.parametrize("make", [dense, scattered])
@pytest.mark.parametrize("model", [*MODELS, fp.GLM("poisson", prior=Gaussian())])
def test_fits_save_and_pickle(rng, tmp_path, model, make, features):
    X, y = problem(rng, make, features)
    (model := clone(model).fit(X, y)).save(tmp_path / "model")
    for again in (fp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert went_wide(again)
        assert_array_equal(again.predict(X), model.predict(X))
        assert again.diagnostics().equals(model.diagnostics())
    assert fp.load(tmp_path / "model").summary().equals(model.summary())


@pytest.mark.parametrize("part", ["dense", "dense_terms", "compressed", "responses", "weights"])
@pytest.mark.parametrize("model", MODELS)
def test_a_file_of_rows_that_do_not_fit_together_is_refused(rng, tmp_path, monkeypatch, model, part):
    state = (model := clone(model).fit(*problem(rng, scattered)))._export()
    rows = state["wide"]["sample"]
    if part == "compressed":
        rows[part][1] = rows[part][1] + 500
    else:
        rows[part] = rows[part] + 260 if part == "dense_terms" else rows[part][1:]
    monkeypatch.setattr(model, "_export", lambda: state)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="damaged"):
        fp.load(tmp_path / "model")


@pytest.mark.parametrize("make", [dense, scattered])
@pytest.mark.parametrize("model", [fp.Ridge(), fp.LogisticRegression()])
def test_what_needs_a_gram_matrix_is_refused_clearly(rng, model, make):
    X, y = problem(rng, make, 21_000)
    before = model.fit(X, y).coef_
    for ask in (lambda: model.coef_se_, lambda: model.coef_cov_, lambda: model.merge(model)):
        with pytest.raises(ValueError, match="21,000 terms, too many"):
            ask()
    for learn in (lambda: model.partial_fit(X, y), lambda: model.learn_one(np.ones(21_000), 1.0)):
        with pytest.raises(ValueError, match=r"21,00\d terms"):
            learn()
    assert_array_equal(model.coef_, before)
    table = model.summary()
    assert_close(table["estimate"][1:], before.ravel(), 0)
    assert table["std_error"].isna().all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("make", [dense, scattered])
@pytest.mark.parametrize("model", [*MODELS, fp.LinearRegression()])
def test_bad_values_are_named(rng, model, make, value):
    X, y = problem(rng, make, 21_000)
    X = X if make is dense else X.tolil()
    X[5, 600] = value
    with pytest.raises(ValueError, match="column 600, row 5"):
        clone(model).fit(X, y)


@pytest.mark.parametrize("make", [dense, scattered])
@pytest.mark.parametrize("model", MODELS)
def test_rows_with_nans_can_be_dropped(rng, model, make):
    X, y = problem(rng, make)
    expected, X = clone(model).fit(X[1:], y[1:]), X if make is dense else X.tolil()
    X[0, 100] = np.nan
    assert_same_fit(model := clone(model).set_params(missing="drop").fit(X, y), expected)
    assert_array_equal(np.isnan(model.predict(X)), np.arange(64) == 0)


@pytest.mark.parametrize("model", [fp.Ridge(), fp.Lasso(0.05), fp.LogisticRegression()])
def test_a_very_wide_x_is_not_copied(rng, model):
    X, y = rng.standard_normal((200, 30_000), np.float32), np.arange(200) % 2
    model.fit(X, y)  # compiles
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("model", [fp.Ridge(), fp.BayesianLinearRegression(), fp.LogisticRegression()], ids=repr)
@pytest.mark.parametrize("make", [dense, scattered])
def test_later_changes_to_the_arrays_do_not_reach_the_model(rng, model, make):
    X, score = make(rng, rows=40)
    given = X, (score > 0).astype(float), rng.uniform(1, 2, 40)
    untouched, fitted = clone(model).fit(*(each.copy() for each in given)), clone(model).fit(*given)
    for values in (X if make is dense else X.data, *given[1:]):
        values[:] = 7.0
    assert went_wide(fitted)
    np.testing.assert_allclose(fitted.coef_se_, untouched.coef_se_)
