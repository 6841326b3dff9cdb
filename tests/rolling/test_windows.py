"""Every window equals a fresh fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp
from benchmarks import reference
from tests.helpers import regression

pytestmark = pytest.mark.filterwarnings("ignore::fastprob.FitWarning")


def check(X, y, inside, least, weigh=None, by=None, **options):
    """`inside(rows so far of this key)` says which the window holds, and `weigh` what they count for."""
    path = fp.rolling_regression(X, y, by=by, **options)
    centred = options.pop("fit_intercept", True)
    moments = fp.rolling_moments(np.column_stack([X, y]), by=by, **options)
    keys = np.zeros(len(y)) if by is None else by
    usable, means, covariances = ~np.isnan(np.column_stack([X, y])).any(axis=1), moments.mean(), moments.cov(ddof=0)
    for end in {*range(12), *range(12, len(y), len(y) // 70), len(y) - 1}:
        own = np.flatnonzero(keys == keys[end])
        rows = inside(own[own <= end])
        rows = rows[usable[rows]]
        weights = weigh(rows, end) if weigh else np.ones(len(rows))
        assert path.n_obs[end] == pytest.approx(weights.sum())
        if len(rows) < least:
            assert np.isnan(path.coef[end]).all()
            continue
        fresh = fp.LinearRegression(fit_intercept=centred).fit(X[rows], y[rows], weights)
        assert_allclose(path.coef[end], fresh.coef_, rtol=1e-7, atol=1e-9)
        assert_allclose(path.intercept[end], fresh.intercept_, rtol=1e-7, atol=1e-9)
        if not weigh:
            assert_allclose(path.coef_se[end], fresh.coef_se_, rtol=1e-6, atol=1e-12)
            assert_allclose(path.intercept_se[end], fresh.intercept_se_, rtol=1e-6, atol=1e-12)
        for following in own[own > end][:1]:
            expected = fresh.predict(X[[following]])[0] if usable[following] else np.nan
            assert_allclose(path.forecast[following], expected, rtol=1e-7, atol=1e-9)
        direct = fp.Moments().update(np.column_stack([X, y])[rows], weights)
        assert_allclose(means[end], direct.mean(), rtol=1e-10, atol=1e-12)
        assert_allclose(covariances[end], direct.cov(ddof=0), rtol=1e-8, atol=1e-12)
    assert np.isnan(path.forecast[np.unique(keys, return_index=True)[1]]).all()


@pytest.fixture(params=["plain", "grouped", "gaps", "spikes", "collinear"])
def data(request, rng):
    X, y = regression(rng, 3000, 2)
    options = {"by": rng.choice(4, 3000, p=[0.7, 0.2, 0.099, 0.001])} if request.param == "grouped" else {}
    if request.param == "gaps":
        X[rng.random(3000) < 0.1, 0], y[1000:1300], options = np.nan, np.nan, {"missing": "drop"}
    elif request.param == "spikes":
        X[500, 0], y[1700] = 7e12, 1e9
    elif request.param == "collinear":
        X[:1500, 1], X[2000:2600, 0] = 2 * X[:1500, 0], 5.0
    return X, y, options


@pytest.mark.parametrize(("window", "least"), [(4, 4), (30, 3), (256, 256), (257, 5), (1100, 5), (10**9, 5)])
def test_by_row_count(data, window, least):
    X, y, options = data
    check(X, y, lambda rows: rows[-window:], least, window=window, min_periods=least, **options)


def test_expanding(data):
    X, y, options = data
    check(X, y, lambda rows: rows, 3, window=None, **options)


@pytest.mark.parametrize("kind", ["integers", "floats", "timestamps"])
@pytest.mark.parametrize("length", [12, 900])
def test_by_duration(data, rng, kind, length):
    (X, y, options), minutes = data, np.cumsum(rng.choice([0, 1, 2, 400], 3000, p=[0.5, 0.3, 0.197, 0.003])) - 1000
    stamps = pd.Timestamp("2026-01-01") + pd.to_timedelta(minutes, "min")
    time, window = {
        "integers": (minutes, length),
        "floats": (minutes / 4, length / 4),
        "timestamps": (stamps, f"{length}min"),
    }[kind]
    check(X, y, lambda rows: rows[minutes[rows] > minutes[rows[-1]] - length], 3, window=window, time=time, **options)


@pytest.mark.parametrize("forgetting", [{"decay": 0.97}, {"decay": 0.6}, {"half_life": 9}])
def test_errors_under_forgetting_are_those_of_a_stream(data, rng, forgetting):
    (X, y, options), time = data, np.cumsum(rng.random(3000)) if "half_life" in forgetting else None
    path, by = fp.rolling_regression(X, y, time=time, **forgetting, **options), options.get("by", np.zeros(3000))
    for end in range(100, 3000, 59):
        rows = np.flatnonzero(by[: end + 1] == by[end])
        fresh = fp.LinearRegression(missing="drop", **forgetting)
        fresh.fit(X[rows], y[rows], time=None if time is None else time[rows])
        if not np.isnan(path.coef[end]).any() and (time is None or not np.isnan(X[end].sum() + y[end])):
            assert_allclose(path.coef_se[end], fresh.coef_se_, rtol=1e-5)
            assert_allclose(path.intercept_se[end], fresh.intercept_se_, rtol=1e-5)


def test_exponentially_weighted(data, rng):
    (X, y, options), time = data, np.cumsum(rng.random(3000))
    check(X, y, lambda rows: rows, 3, lambda rows, end: 0.99 ** np.arange(len(rows))[::-1], decay=0.99, **options)
    check(
        X,
        y,
        lambda rows: rows,
        3,
        lambda rows, end: 0.5 ** ((time[end] - time[rows]) / 40),
        half_life=40,
        time=time,
        **options,
    )


def test_without_an_intercept(data):
    X, y, options = data
    check(X, y, lambda rows: rows[-50:], 50, window=50, fit_intercept=False, **options)


def test_equals_its_twin_on_any_threads(rng):
    X, y = regression(rng, 60_000, 5)
    paths = []
    for threads in (1, 3):
        fp.set_num_threads(threads)
        paths.append(fp.rolling_regression(X, y, 600))
    assert_array_equal(paths[0].coef, paths[1].coef)
    assert_allclose(paths[0].coef[600:], reference.rolling(X, y, 600)[:, :-1], atol=1e-9)


def test_many_responses(rng):
    X, Y = rng.normal(size=(400, 2)), rng.normal(size=(400, 11))
    Y[7, 9] = np.nan
    path = fp.rolling_regression(X, Y, 40, 20, missing="drop")
    single = fp.rolling_regression(X, np.where(np.isnan(Y[:, 9]), np.nan, Y[:, 5]), 40, 20, missing="drop")
    for name in ("coef", "intercept", "coef_se", "forecast"):
        assert_allclose(getattr(path, name)[:, 5], getattr(single, name))


def test_moments_equal_pandas_and_a_flat_window_has_no_variance(rng):
    table = pd.DataFrame({"x": np.r_[rng.normal(size=40), 1e13, np.full(9, 2.6)], "k": 1})
    moments = fp.rolling_moments(table, 4, by="k")
    assert_allclose(moments.std()[:40, 0], table.x.rolling(4).std()[:40])
    assert_array_equal(moments.var()[-6:], 0.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "window must be"),
        ({"window": "7D"}, "with time="),
        ({"window": 2, "min_periods": 3}, "min_periods"),
        ({"window": 2, "time": [1, 3, 2]}, "backwards at row 2"),
        ({"window": 2, "decay": 0.5}, "window=None"),
        ({"X": [1, np.nan, 3]}, "X has a NaN or null in row 1"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        fp.rolling_moments(**{"X": [1, 2, 3], **options})


@pytest.mark.parametrize("options", [{"window": 5}, {"decay": 0.9}, {"half_life": 1, "time": []}])
def test_no_rows(options):
    assert fp.rolling_regression(np.empty((0, 2)), [], **options).coef.shape == (0, 2)
    assert fp.rolling_moments(np.empty((0, 2)), **options).cov().shape == (0, 2, 2)
