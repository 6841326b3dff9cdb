import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastprob as fp
from tests.helpers import regression


@pytest.fixture(autouse=True)
def render_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_posterior_is_drawn_for_each_key_under_its_own_name():
    model, ax = fp.BetaBernoulli(2, 2).update([3, 900], trials=[10, 1000], by=["_a", r"$\b$"]), plt.subplots()[1]
    assert fp.plot.prior_and_posterior(model, ax=ax) is ax
    assert legend(ax) == ["prior", r"\$\b\$", "_a"]
    for line, (a, b) in zip(ax.lines, [(902, 102), (5, 9), (2, 2)], strict=True):
        assert_allclose(line.get_ydata(), stats.beta.pdf(line.get_xdata(), a, b))


@pytest.mark.parametrize(
    ("make", "lines"),
    [
        (lambda x: fp.GammaPoisson(0.5, 1e-3).update(x), 2),
        (lambda x: fp.NormalInverseGamma(0, 1, 1, 1).update(x, by=np.arange(90) % 30), 31),
        (lambda x: fp.DirichletCategorical([1, 1, 1]).update(x), 6),
        (lambda x: fp.NormalInverseWishart([0, 0], 1, 4, np.eye(2)).update(np.c_[x, x**2]), 4),
        (lambda x: (stats.norm(0, 1e6), stats.norm(1, 0.1)), 2),
    ],
)
def test_every_kind_of_posterior_is_in_view(make, lines):
    ax = fp.plot.prior_and_posterior(make(np.arange(90) % 3))
    (left, right), x = ax.get_xlim(), ax.lines[0].get_xdata()
    assert len(ax.lines) == lines
    assert left < np.median(x) < right < left + 30 * np.ptp(x)


def test_few_coefficients_get_rows_and_many_are_ranked(rng):
    X, y = regression(rng, 5000, 2)
    model = fp.LinearRegression().fit(pd.DataFrame(X, columns=["intercept", "b"]), y)
    ax = fp.plot.coefficients(model, level=0.5)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["intercept", "b"]
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], model.summary(0.5)[["ci_low", "ci_high"]][1:])
    with pytest.warns(fp.FitWarning):
        grouped = fp.LinearRegression().fit(X, y, by=np.minimum(np.arange(5000), 4998) // 17)
    ax = fp.plot.coefficients(grouped, "x1")
    assert_allclose(ax.lines[0].get_ydata(), np.sort(grouped.coef_[:, 1]))
    assert len(ax.collections[1].get_offsets()) == 1
    with pytest.raises(ValueError, match="no term 'z'"):
        fp.plot.coefficients(model, ["z"])


def test_a_band_follows_the_predictive(rng):
    X = rng.normal(size=(60, 1))
    model = fp.GLM("poisson").fit(X, rng.poisson(np.exp(1 + X[:, 0])), exposure=2)
    ax = fp.plot.predictive_band(model, X, exposure=3)
    assert_allclose(ax.lines[0].get_ydata(), model.predict(np.sort(X, axis=0), exposure=3, integrate=True))
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == model.predictive(X, exposure=3).ppf(0.975).max()
    with pytest.raises(ValueError, match="Pass x="):
        fp.plot.predictive_band(model, np.c_[X, X])


def test_a_path_names_its_terms_as_they_enter(rng):
    X, by = rng.normal(size=(200, 3)), np.arange(200) % 2
    model = fp.Lasso(0.1).fit(X, X @ [1, 0, -3], by=by)
    ax = fp.plot.regularisation_path(model, 1)
    assert legend(ax) == ["x2", "x0", "x1"]
    assert_allclose(ax.lines[2].get_ydata(), model.path(keys=1).coef[:, 2])
    with pytest.raises(ValueError, match="pass key="):
        fp.plot.regularisation_path(model)


def test_a_path_names_levels():
    table = pd.DataFrame({"town": ["ayr", "ely", "rye"] * 4})
    assert legend(fp.plot.regularisation_path(fp.Lasso(0.1).fit(table, [0, 9, 1] * 4)))[0] == "town[ely]"


def test_rolling_slopes_of_one_key(rng):
    (X, y), by, days = regression(rng, 80, 2), np.arange(80) % 2, pd.date_range("2026-01-01", periods=80)
    result = fp.rolling_regression(X, y, window=10, by=by)
    ax = fp.plot.rolling_coefficients(result, days, rows=by == 1)
    assert_allclose(ax.lines[1].get_ydata(), result.coef[1::2, 1])
    last = fp.LinearRegression().fit(X[61::2], y[61::2]).summary().iloc[1]
    band = ax.collections[0].get_paths()[0].vertices
    assert_allclose(np.unique(band[band[:, 0] == band[:, 0].max(), 1]), [last.ci_low, last.ci_high])


def test_calibration_counts_each_bin():
    given = np.repeat([0.1, 0.8, np.nan], 10)
    ax = fp.plot.calibration(np.arange(30) % 10 < np.repeat([3, 6, 0], 10), np.c_[1 - given, given])
    assert_allclose(ax.lines[0].get_xydata(), [[0.1, 0.3], [0.8, 0.6]])
    with pytest.raises(ValueError, match="true or false"):
        fp.plot.calibration([0, 2], [0.5, 0.5])


@pytest.mark.parametrize("keys", [0, 3, 300])
def test_model_probabilities(rng, keys):
    x, by = rng.random(900) < 0.4, np.arange(900) % keys if keys else None
    comparison = fp.compare(
        {"fair": fp.Fixed(stats.bernoulli(0.5)).update(x, by=by), "bent": fp.BetaBernoulli(1, 1).update(x, by=by)}
    )
    drawn = fp.plot.model_probabilities(comparison).patches[0]
    assert_allclose(
        np.sort(drawn.get_data().values if keys else [drawn.get_width()]),
        np.sort(np.ravel(comparison.probabilities["fair"])),
    )


@pytest.mark.parametrize(
    ("model", "tallest"),
    [
        (fp.GammaPoisson(0.001, 0.001), 1e3),
        (fp.GammaPoisson(0.01, 0.01), 20),
        (fp.BetaBernoulli(0.5, 0.5), 20),
    ],
)
def test_a_pole_does_not_flatten_the_view(model, tallest):
    ax = fp.plot.prior_and_posterior(model.update([0, 0, 0, 1, 1, 0], by=list("aabbbb")))
    assert np.nanmax(ax.lines[1].get_ydata()) < ax.get_ylim()[1] < tallest


def test_each_key_gets_its_own_band(rng):
    table = pd.DataFrame({"x": rng.normal(size=40), "day": pd.to_datetime(["2026-01-01", "2026-01-02"] * 20)})
    model = fp.BayesianLinearRegression().fit(table, rng.normal(size=40), by="day")
    ax = fp.plot.predictive_band(model, table, "x")
    assert legend(ax) == ["2026-01-01", "2026-01-02", "95% interval"]
    assert_allclose(ax.lines[1].get_xdata(), np.sort(table.x[1::2]))


def test_the_wrong_kind_of_model_is_named(rng):
    X, y = regression(rng, 30, 1)
    for draw in (fp.plot.regularisation_path, fp.plot.prior_and_posterior, lambda m: fp.plot.predictive_band(m, X)):
        with pytest.raises(ValueError, match="not a Ridge"):
            draw(fp.Ridge().fit(X, y))
    with pytest.raises(ValueError, match="several keys"):
        fp.plot.rolling_coefficients(fp.rolling_regression(X, y, window=5, by=np.arange(30) % 2))
