import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

import fastprob as fp
from benchmarks import reference
from fastprob.rows import Rows
from tests.helpers import errors, regression, terms

ALPHAS = np.geomspace(0.01, 1000, 11)
SPLITS = [4, KFold(3, shuffle=True, random_state=0), TimeSeriesSplit(3), ShuffleSplit(2, test_size=20, random_state=0)]
MODELS = {
    "leave-one-out": lambda **options: fp.RidgeCV(ALPHAS, **options),
    "ridge": lambda **options: fp.RidgeCV(ALPHAS, cv=3, **options),
    "lasso": lambda **options: fp.LassoCV(alphas=12, cv=3, **options),
}


@pytest.mark.parametrize("scoring", [None, "r2", "neg_mean_squared_error"])
@pytest.mark.parametrize("cv", [None, *SPLITS])
@pytest.mark.parametrize(("features", "fit_intercept"), [(5, True), (5, False), (70, True)])
def test_ridge_equals_scikit_learn(rng, features, fit_intercept, cv, scoring):
    (X, y), weights = regression(rng, 61, features), rng.uniform(0.5, 3, 61)
    Y, options = np.column_stack([y, X[:, 0] - y]), {"cv": cv, "fit_intercept": fit_intercept, "scoring": scoring}
    ours, theirs = (kind(ALPHAS[::3], **options).fit(X, Y, weights) for kind in (fp.RidgeCV, linear_model.RidgeCV))
    assert (ours.alpha_, ours.best_score_) == pytest.approx((theirs.alpha_, theirs.best_score_))
    assert_allclose(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("cv", SPLITS)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_lasso_equals_scikit_learn(rng, cv, fit_intercept):
    (X, y), weights = regression(rng, 83, 6), rng.uniform(0.5, 3, 83)
    options = {"alphas": 15, "cv": cv, "fit_intercept": fit_intercept}
    ours = fp.LassoCV(**options).fit(X, y, weights)
    theirs = linear_model.LassoCV(**options, tol=1e-13, max_iter=100_000).fit(X, y, weights)
    for name in ("alphas_", "alpha_", "mse_path_", "coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)


@pytest.mark.parametrize("features", [4, 27])
def test_leave_one_out_equals_refitting_whatever_the_scales(rng, features):
    X, y = regression(rng, 40, features)
    X *= rng.permutation(np.geomspace(1e-3, 1e17, features))
    refits = [
        [y[i] - fp.Ridge(alpha).fit(np.delete(X, i, 0), np.delete(y, i)).predict(X[[i]])[0] for i in range(40)]
        for alpha in (1e-6, 10.0)
    ]
    assert_allclose(fp.RidgeCV([1e-6, 10.0]).fit(X, y).mse_path_[:, 0], np.mean(np.square(refits), axis=1), rtol=1e-8)


def test_an_alpha_whose_errors_are_lost_in_rounding_is_not_chosen(rng):
    model = fp.RidgeCV([1e-14, 1.0]).fit(*regression(rng, 6, 10))
    assert np.isnan(model.mse_path_[0, 0])
    assert model.alpha_ == 1


def test_long_tables_equal_the_twins_at_any_thread_count(rng):
    X, y = regression(rng, 70_001, 5)
    results = []
    for threads in (1, 3):
        fp.set_num_threads(threads)
        lasso = fp.LassoCV(alphas=[0.5, 0.01], cv=3).fit(X, y)
        results.append(np.append(fp.RidgeCV(ALPHAS).fit(X, y).mse_path_, lasso.mse_path_))
    assert_array_equal(*results)
    twins = reference.ridge_left_out_errors(X, y, ALPHAS), reference.lasso_fold_errors(X, y, [0.5, 0.01], 3)
    assert_allclose(results[0], np.append(*twins), rtol=1e-10)


@pytest.mark.parametrize(("name", "passes"), [("leave-one-out", 2), ("ridge", 1), ("lasso", 1)])
def test_the_number_of_passes(rng, monkeypatch, name, passes):
    read, run = [], Rows.run

    def counted(rows, *arguments, **options):
        read.append((rows.stops - rows.starts).sum())
        return run(rows, *arguments, **options)

    monkeypatch.setattr(Rows, "run", counted)
    MODELS[name]().fit(*regression(rng, 300, 4))
    assert sum(read) == passes * 300


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shuffled", [False, True])
def test_groups_equal_single_fits_to_their_usable_rows(rng, name, shuffled):
    (X, y), weights = regression(rng, 400, 3), rng.uniform(0.5, 2, 400)
    keys = rng.integers(0, 11, 400) if shuffled else 10 - np.arange(400) // 37
    X[::17, 1], y[5::23], weights[3::19] = np.nan, np.nan, 0
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, w=weights, key=keys)
    model = MODELS[name](missing="drop").fit(table, "y", "w", by="key")
    assert len(set(model.alpha_)) > 1
    for key in range(11):
        own = (keys == key) & (weights > 0) & ~np.isnan(X[:, 1] + y)
        single = MODELS[name]().fit(X[own], y[own], weights[own])
        for attribute in ("alpha_", "alphas_", "mse_path_", "best_score_", "coef_", "intercept_", "aic_"):
            assert_allclose(getattr(model, attribute)[key], getattr(single, attribute), atol=1e-10)
        assert_allclose(model.predict(table)[own], single.predict(X[own]))


def test_a_splitter_cuts_across_groups(rng):
    (X, y), keys, folds = regression(rng, 200, 3), rng.integers(0, 2, 200), rng.integers(0, 3, 200)
    model = fp.LassoCV(alphas=5, cv=[(folds != k, folds == k) for k in range(3)]).fit(X, y, by=keys)
    own = keys == 1
    single = fp.LassoCV(alphas=5, cv=[(folds[own] != k, folds[own] == k) for k in range(3)]).fit(X[own], y[own])
    assert_allclose(model.mse_path_[1], single.mse_path_)


@pytest.mark.parametrize("name", MODELS)
def test_tiny_groups_do_not_stop_the_rest(rng, name):
    (X, y), keys = regression(rng, 34, 2), np.repeat(range(4), [1, 1, 2, 30])
    y[0] = np.nan
    with pytest.warns(fp.FitWarning, match="1 empty"):
        model = MODELS[name](missing="drop").fit(X, y, by=keys)
    assert list(model.status_) == ["empty", "ok", "ok", "ok"]
    assert (model.alpha_[1], model.intercept_[1]) == (model.alphas_[1].max(), pytest.approx(y[1]))
    assert np.isnan(model.best_score_[:2]).all()
    assert np.isfinite(model.best_score_[3])


def test_the_chosen_ridge_has_ridges_inference(rng):
    (X, y), keys = regression(rng, 120, 3), np.arange(120) % 4
    model = fp.RidgeCV(ALPHAS).fit(X, y, by=keys)
    assert set(model.summary().cov_type) == {"posterior"}
    for key, alpha in enumerate(model.alpha_):
        ridge = fp.Ridge(alpha).fit(X[key::4], y[key::4])
        assert_allclose(np.append(model.coef_se_[key], model.intercept_se_[key]), errors(ridge))
        assert_allclose(model.coef_cov_[key], ridge.coef_cov_)
        assert_allclose([model.bic_[key], model.noise_cov_[key]], [ridge.bic_, ridge.noise_cov_])


def test_a_fold_that_does_not_converge_is_reported(rng):
    with pytest.warns(fp.FitWarning, match="not_converged"):
        model = fp.LassoCV(alphas=[1e3, 1e-6], max_iter=1).fit(rng.normal(size=(40, 30)), rng.normal(size=40))
    assert model.alpha_ == 1e3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cv": 1}, "at least 2"),
        ({"cv": 21}, "n_samples=20"),
        ({"cv": "five"}, "cv must be"),
        ({"cv": []}, "no splits"),
        ({"cv": [([0, 1], [20])]}, "from 0 to 19"),
        ({"cv": [([0, 0, 2], [3])]}, "twice"),
        ({"alphas": [0.0, 1.0]}, "above 0"),
        ({"alphas": [np.nan]}, "finite"),
        ({"scoring": "accuracy"}, "scoring"),
    ],
)
def test_bad_settings_leave_the_model_as_it_was(rng, settings, message):
    X, y = regression(rng, 20, 2)
    model = fp.RidgeCV().fit(X, y)
    before = terms(model)
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(X, -y)
    assert_array_equal(terms(model), before)


@pytest.mark.parametrize("name", MODELS)
def test_rows_that_are_left_out_are_still_checked(rng, name):
    X, y = regression(rng, 20, 2)
    X[-1] = np.nan, np.inf
    with pytest.raises(ValueError, match="row 19"):
        MODELS[name](missing="drop").fit(X, y)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_errors_that_cannot_be_squared_are_refused(rng, name, scale):
    X, y = regression(rng, 20, 2)
    with pytest.raises(ValueError, match="rescale"):
        MODELS[name]().fit(X, y * scale)
