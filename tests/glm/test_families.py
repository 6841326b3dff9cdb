import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import fastprob as fp
from benchmarks.reference.glm import glm, student
from fastprob.families import NegativeBinomial, StudentT, Tweedie
from tests.glm.cases import FAMILIES, draw, every_family, every_pair, their_family
from tests.helpers import errors, regression, terms


def statsmodels_fit(name, link, X, y, weights, offset, start):
    design = np.column_stack([X, np.ones(len(X))])
    model = sm.GLM(y, design, their_family(name, link), offset=offset, var_weights=weights)
    return model.fit(start_params=start * 1.001, tol=1e-13, tol_criterion="params", maxiter=300)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@every_pair
@pytest.mark.parametrize("plain", [True, False])
def test_every_family_and_link_agrees_with_statsmodels(rng, name, link, plain):
    X, y, offset = draw(rng, name, link, 400)
    weights, offset = (None, None) if plain else (5.0 * rng.integers(1, 4, 400), offset)
    model = fp.GLM(FAMILIES[name][0], link).fit(X, y, weights, offset=offset)
    theirs = statsmodels_fit(name, link, X, y, weights, offset, terms(model))
    null = statsmodels_fit(name, link, X[:, :0], y, weights, offset, theirs.family.link(np.array([y.mean()])))
    assert model.status_ == "ok"
    assert_allclose(terms(model), theirs.params, rtol=1e-6, atol=1e-7 * theirs.bse.min())
    assert_allclose(errors(model), theirs.bse, rtol=3e-7)
    assert_allclose(model.predict(X, offset=offset), theirs.mu, rtol=1e-7)
    ours = model.dispersion_, model.deviance_, model.null_deviance_
    assert_allclose(ours, (theirs.scale, theirs.deviance, null.deviance), rtol=3e-7)


@pytest.mark.parametrize(
    ("name", "density"),
    [
        ("gaussian", lambda y, mean, w, phi: stats.norm.logpdf(y, mean, np.sqrt(phi / w))),
        ("binomial", lambda y, mean, w, phi: stats.binom.logpmf(np.rint(y * w), w, mean)),
        ("poisson", lambda y, mean, w, phi: w * stats.poisson.logpmf(y, mean)),
        ("gamma", lambda y, mean, w, phi: stats.gamma.logpdf(y, w / phi, scale=mean * phi / w)),
        ("inverse_gaussian", lambda y, mean, w, phi: stats.invgauss.logpdf(y, mean * phi / w, scale=w / phi)),
        ("negative_binomial", lambda y, mean, w, phi: w * stats.nbinom.logpmf(y, 4, 4 / (4 + mean))),
    ],
)
def test_the_log_likelihood_has_every_constant(rng, name, density):
    (X, y, _), weights = draw(rng, name, "log", 200), 5.0 * rng.integers(1, 4, 200)
    model = fp.GLM(FAMILIES[name][0], "log").fit(X, y, weights)
    expected = density(y, model.predict(X), weights, model.deviance_ / 200).sum()
    parameters = 4 + (name in ("gaussian", "gamma", "inverse_gaussian"))
    assert_allclose(model.log_likelihood_, expected, rtol=1e-10)
    assert_allclose([model.aic_, model.bic_], np.array([2, np.log(200)]) * parameters - 2 * expected, rtol=1e-10)


ESTIMATING = {"theta": (NegativeBinomial(), "negative_binomial"), "student": (StudentT(3), "gamma")}


def any_family(name):
    return ESTIMATING.get(name) or (FAMILIES[name][0], name)


@pytest.mark.parametrize("name", [*FAMILIES, *ESTIMATING])
def test_groups_equal_a_loop(rng, name):
    (family, source), sizes = any_family(name), [60, 45, 300, 129, 20_000]
    X, y, offset = draw(rng, source, "log", sum(sizes))
    by, weights = rng.permutation(np.repeat(np.arange(5), sizes)), rng.integers(1, 3, len(y)) * 5.0
    X[::50, 1], weights[1::50] = np.nan, 0
    model = fp.GLM(family, "log", cov_type="HC3", missing="drop").fit(X, y, weights, by, offset=offset)
    for key in range(5):
        rows = (by == key) & ~np.isnan(X[:, 1]) & (weights > 0)
        one = fp.GLM(family, "log", cov_type="HC3").fit(X[rows], y[rows], weights[rows], offset=offset[rows])
        for attribute in ("coef_", "intercept_", "coef_se_", "deviance_", "null_deviance_", "dispersion_", "aic_"):
            assert_allclose(getattr(model, attribute)[key], getattr(one, attribute), rtol=2e-6, err_msg=attribute)


@every_family
def test_tall_fits_equal_the_twin_at_any_thread_count(rng, name):
    X, y, offset = draw(rng, name, link := "probit" if name == "binomial" else "log", 70_000, 13)
    fits = []
    for threads in (1, 3):
        fp.set_num_threads(threads)
        fits.append(fp.GLM(FAMILIES[name][0], link).fit(X, y, offset=offset))
    assert_array_equal(fits[0].summary().std_error, fits[1].summary().std_error)
    assert_array_equal(fits[0].log_likelihood_, fits[1].log_likelihood_)
    assert_allclose(terms(fits[0]), glm(X, y, their_family(name, link).variance, link, offset=offset), atol=3e-8)


@pytest.mark.parametrize(("rows", "theta", "level"), [(300, 1.5, 1), (300, 0.2, 3), (500, 200, 9), (60_000, 3, 0)])
def test_theta_is_estimated_by_maximum_likelihood(rng, rows, theta, level):
    X = rng.normal(size=(rows, 2))
    y = rng.poisson(rng.gamma(theta, np.exp(level + X @ [0.5, -0.3]) / theta))
    model = fp.GLM(NegativeBinomial()).fit(X, y)
    given, mean = fp.GLM(NegativeBinomial(model.theta_)).fit(X, y), model.predict(X)
    best = optimize.minimize_scalar(
        lambda t: -stats.nbinom.logpmf(y, np.exp(t), 1 / (1 + mean / np.exp(t))).sum(), (0, 1)
    )
    assert_allclose([model.theta_, model.log_likelihood_], [np.exp(best.x), -best.fun], rtol=1e-5)
    assert_allclose([*terms(model), *errors(model)], [*terms(given), *errors(given)], rtol=1e-6, atol=1e-8)
    assert_allclose([model.aic_, model.null_deviance_], [given.aic_ + 2, given.null_deviance_], rtol=1e-6)


def test_counts_that_vary_too_little_get_an_infinite_theta(rng):
    X = rng.normal(size=(200, 2))
    y = rng.binomial(8, 1 / (1 + np.exp(-X[:, 0] / 3)))
    model, poisson = fp.GLM(NegativeBinomial()).fit(X, y), fp.GLM("poisson").fit(X, y)
    assert (model.status_, model.theta_) == ("ok", np.inf)
    assert_allclose([*terms(model), model.log_likelihood_], [*terms(poisson), poisson.log_likelihood_], rtol=1e-7)


@pytest.mark.parametrize(("rows", "outlier"), [(150, 30.0), (150, 1e12), (50_000, 1e3)])
def test_student_noise_resists_outliers(rng, rows, outlier):
    X, y = regression(rng, rows, 3)
    clean = fp.LinearRegression().fit(X, y)
    y[::25] += outlier
    model, (expected, scale) = fp.GLM(StudentT(3)).fit(X, y), student(X, y, 3)
    assert_allclose([*terms(model), model.dispersion_], [*expected, scale**2], rtol=1e-6, atol=1e-7)
    assert (np.abs(terms(model) - terms(clean)) < 2 * errors(clean)).all()
    assert_allclose(model.log_likelihood_, stats.t.logpdf(y, 3, model.predict(X), scale).sum(), rtol=1e-9)
    assert_allclose(errors(model), errors(clean) / np.sqrt(clean.noise_cov_) * scale * np.sqrt(6 / 4), rtol=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "gamma", "tweedie", "inverse_gaussian", "student"])
@pytest.mark.parametrize("link", ["log", "identity", "inverse"])
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_do_not_matter(rng, name, link, unit):
    family, source = any_family(name)
    X, y, _ = draw(rng, source, link, 200)
    moved = X * [1e-60, 1, 1e60] + [0, 2.0**30, 0]
    plain, model = fp.GLM(family, link).fit(X, y), fp.GLM(family, link).fit(moved, y * unit, np.full(200, 1e20))
    assert_allclose(model.predict(moved) / unit, plain.predict(X), rtol=1e-6)


def test_the_gaussian_family_is_least_squares(rng):
    X, y = regression(rng, 30_000, 4)
    X[:, 3], weights = X[:, 0] - X[:, 1], rng.random(30_000)
    with pytest.warns(fp.FitWarning, match="rank_deficient"):
        model, linear = fp.GLM().fit(X, y + 1e9, weights), fp.LinearRegression().fit(X, y + 1e9, weights)
    pd.testing.assert_frame_equal(model.summary(), linear.summary(), rtol=1e-5)
    assert_allclose(model.aic_, linear.aic_)


def test_exposure_is_an_offset_that_predictions_need(rng):
    table = pd.DataFrame({"age": rng.normal(size=300), "years": rng.lognormal(0, 3, 300)})
    table["claims"] = rng.poisson(table.years * np.exp(table.age / 2))
    model = fp.GLM("poisson").fit(table, "claims", exposure="years")
    by_offset = fp.GLM("poisson").fit(table[["age"]], table.claims, offset=np.log(table.years))
    as_rate = fp.GLM("poisson").fit(table[["age"]], table.claims / table.years, table.years)
    assert_allclose(terms(model), terms(by_offset), rtol=1e-12)
    assert_allclose([*terms(model), model.null_deviance_], [*terms(as_rate), as_rate.null_deviance_], rtol=1e-6)
    assert_allclose(model.predict(table), table.years * model.predict(table[["age"]], exposure=1))
    assert_array_equal(model.predict(table[:2], exposure=0), 0)
    assert model.score(table) > 0.99
    for fitted, name in ((model, "exposure"), (by_offset, "offset")):
        for call in (fitted.predict, fitted.predict_interval, lambda X, m=fitted: m.score(X, table.claims)):
            with pytest.raises(ValueError, match=f"fitted with an {name}"):
                call(table[["age"]])


@pytest.mark.parametrize(
    ("family", "value", "allowed"),
    [
        ("binomial", 2, r"\[0, 1\]"),
        ("binomial", -0.5, r"\[0, 1\]"),
        ("poisson", -1, "at least 0"),
        (Tweedie(1.5), -1, "at least 0"),
        (NegativeBinomial(), -1, "at least 0"),
        ("gamma", 0, "above 0"),
        ("inverse_gaussian", 0, "above 0"),
        (Tweedie(2.5), 0, "above 0"),
    ],
)
def test_a_response_out_of_range_is_named_unless_its_row_is_absent(rng, family, value, allowed):
    X, y = rng.normal(size=(30, 1)), rng.uniform(0.1, 0.9, 30)
    y[17], kept = value, np.arange(30) != 17
    with pytest.raises(ValueError, match=f"y is {value} in row 17.*{allowed}"):
        fp.GLM(family).fit(X, y)
    assert_allclose(fp.GLM(family).fit(X, y, kept).coef_, fp.GLM(family).fit(X[kept], y[kept]).coef_, rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"family": "poison"}, {}, "family must be"),
        ({"family": Tweedie}, {}, "family must be"),
        ({"link": "sqrt"}, {}, "link must be"),
        ({"cov_type": "HC9"}, {}, "cov_type must be"),
        ({"cov_type": "cluster"}, {}, "needs cluster="),
        ({}, {"cluster": [1, 1, 2, 2]}, "used only with"),
        ({"cov_type": "cluster"}, {"cluster": [1, None, 2, 2]}, "cluster has a NaN or null in row 1"),
        ({}, {"exposure": 1}, "exposure needs the log"),
        ({"family": "poisson"}, {"exposure": [1, 1, 0, 1]}, "exposure is 0 in row 2"),
        ({"family": "poisson"}, {"exposure": [1, np.nan, 1, 1]}, "exposure has a NaN or null in row 1"),
        ({"family": "poisson"}, {"offset": [1, 1, 1, np.inf]}, "offset has an infinity.*row 3"),
        ({"family": "poisson"}, {"offset": [1, 1]}, "offset has 2 rows"),
        ({"prior": 1.0}, {}, "prior must be"),
        ({"prior": fp.priors.Jeffreys()}, {}, "known dispersion"),
        ({"prior": fp.priors.Gaussian(np.zeros(3))}, {}, "1 features"),
        ({"prior": fp.priors.Laplace(), "cov_type": "HC0"}, {}, "L1"),
    ],
)
def test_bad_arguments_are_named(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        fp.GLM(**settings).fit([[0], [1], [2], [3]], [1, 3, 2, 5], **arguments)


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("poisson", "log"),
        (NegativeBinomial(), "log"),
        (Tweedie(1.5), "log"),
        ("binomial", "probit"),
        ("binomial", "cloglog"),
    ],
)
def test_a_level_with_only_zeros_is_separated(rng, family, link):
    X, by = np.column_stack([rng.normal(size=400), rng.random(400) < 0.2]), np.arange(400) // 100
    y = rng.binomial(1, 0.6, 400) if family == "binomial" else rng.poisson(rng.gamma(2, 2, 400))
    y[(by == 1) & (X[:, 1] == 1)] = y[by == 2] = 0
    model = fp.GLM(family, link).fit(X, y, by != 3, by, offset=rng.normal(0, 0.1, 400))
    assert list(model.status_) == ["ok", "separated", "separated", "empty"]
    assert np.abs(terms(model)[:3]).max() < 15
    assert np.isfinite(model.coef_se_[:3]).all()
    assert model.null_deviance_[2] == 0


def test_firths_poisson_fit_adds_a_half_to_each_level():
    with pytest.warns(fp.FitWarning, match="separated"):
        model = fp.GLM("poisson").fit([[0], [0], [1], [1], [1]], [3, 4, 0, 0, 0])
    assert_allclose(model.predict([[0], [1]]), [7.5 / 2, 0.5 / 3], rtol=1e-7)


def test_an_optimum_on_the_edge_of_the_range_is_not_called_ok():
    with pytest.warns(fp.FitWarning, match="not_converged"):
        model = fp.GLM("poisson", "identity").fit(np.arange(6.0)[:, None], [0, 0, 0, 1, 9, 20])
    assert model.predict([[0], [5]]).min() >= 0


def test_a_probit_outlier_far_in_the_tail_counts_in_full(rng):
    X = rng.normal(size=(50_000, 1))
    y = (X[:, 0] + rng.normal(size=50_000) > 0).astype(float)
    X[0], y[0] = 70, 0
    model = fp.GLM("binomial", "probit").fit(X, y)
    margins = (2 * y - 1) * model.predict_link(X)
    assert margins[0] < -45
    assert_allclose(model.log_likelihood_, stats.norm.logcdf(margins).sum(), rtol=1e-10)
    assert abs(np.mean((2 * y - 1) * X[:, 0] * np.exp(stats.norm.logpdf(margins) - stats.norm.logcdf(margins)))) < 1e-7


@pytest.mark.parametrize("prior", [None, fp.priors.Gaussian(np.zeros(3), 1e-6), fp.priors.Laplace(1e6)])
def test_student_fits_do_not_depend_on_the_origin_of_y(rng, prior):
    X, y = regression(rng, 400, 3)
    plain = fp.GLM(StudentT()).fit(X, 10 * X[:, 0] + y)
    for shift, offset in ((1e4, None), (0, np.full(400, -50.0))):
        model = fp.GLM(StudentT(), prior=prior).fit(X, 10 * X[:, 0] + y + shift, offset=offset)
        assert_allclose([*model.coef_, model.null_deviance_], [*plain.coef_, plain.null_deviance_], rtol=1e-5)


def test_the_deviance_of_huge_counts_does_not_cancel(rng):
    X = rng.normal(size=(1000, 1))
    y = rng.poisson(1e13 * np.exp(X[:, 0] / 3))
    model = fp.GLM("poisson").fit(X, y)
    mean = model.predict(X)
    assert_allclose(model.deviance_, 2 * (y * np.log1p((y - mean) / mean) - (y - mean)).sum(), rtol=1e-5)
