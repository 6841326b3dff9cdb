import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import fastprob as fp
from benchmarks.reference.glm import LINKS, sandwich
from fastprob.priors import Gaussian
from tests.glm.cases import FAMILIES, draw, their_family
from tests.helpers import classification, errors, regression, terms

KINDS = ["HC0", "HC1", "HC2", "HC3", "cluster"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("name", "link", "rows"), [("poisson", "log", 40_000), ("gamma", "log", 150), ("binomial", "probit", 300)]
)
def test_robust_errors_equal_the_twin(rng, kind, name, link, rows):
    (X, y, offset), weights = draw(rng, name, link, rows), 5.0 * rng.integers(1, 3, rows)
    cluster = rng.choice(list("abcdefgh"), rows, p=[0.65] + [0.05] * 7) if kind == "cluster" else None
    model = fp.GLM(name, link, cov_type=kind).fit(X, y, weights, offset=offset, cluster=cluster)
    mean, slope = (function(model.predict_link(X, offset=offset)) for function in LINKS[link][1:])
    pull = weights * slope / their_family(name, link).variance(mean)
    expected = sandwich(X, pull * (y - mean), pull * slope, kind, cluster)
    assert_allclose(errors(model), np.sqrt(np.diag(expected)), rtol=1e-6)
    assert_allclose(model.coef_cov_, expected[:3, :3], rtol=1e-5, atol=1e-6 * expected[0, 0])
    assert set(model.summary().cov_type) == {kind}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("centred", [True, False])
def test_linear_robust_errors_agree_with_statsmodels(rng, kind, centred):
    (X, y), weights, firm = regression(rng, 400, 3), rng.uniform(0.5, 2, 400), rng.integers(0, 15, 400)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y * X[:, 0], z=y, w=weights, key=np.arange(400) % 2)
    table.loc[::30, "z"] = np.nan
    clustered = {"cluster": "firm"} if kind == "cluster" else {}
    model = fp.LinearRegression(kind, fit_intercept=centred, missing="drop")
    model.fit(table.assign(firm=firm) if clustered else table, ["y", "z"], "w", "key", **clustered)
    for (key, output), ours in model.summary().groupby(["key", "output"]):
        rows = (table.key == key) & table.z.notna()
        theirs = sm.WLS(table[output][rows], sm.add_constant(X[rows]) if centred else X[rows], weights[rows])
        theirs = theirs.fit(cov_type=kind, cov_kwds={"groups": firm[rows]} if clustered else None, use_t=True)
        expected = np.column_stack([theirs.bse, theirs.pvalues, theirs.conf_int()])
        assert_allclose(ours[["std_error", "p_value", "ci_low", "ci_high"]], expected, rtol=1e-8)


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.parametrize("kind", ["HC3", "cluster"])
@pytest.mark.parametrize("make", [fp.LinearRegression, lambda kind: fp.LogisticRegression(np.inf, cov_type=kind)])
def test_robust_errors_survive_offsets_and_aliased_columns(rng, kind, make):
    (X, y), clusters = classification(rng, 300, 2), {"cluster": np.arange(300) // 7} if kind == "cluster" else {}
    X = np.round(X * 64) / 64
    plain = make(kind).fit(X, y, **clusters)
    awkward = make(kind).fit(np.column_stack([X[:, 0] + 2.0**40, X[:, 1], 2 * X[:, 1]]), y, **clusters)
    assert_allclose(np.ravel(awkward.coef_se_), [np.ravel(plain.coef_se_)[0], np.nan, np.nan], rtol=1e-5)


def test_robust_errors_need_all_the_rows_and_are_saved(rng, tmp_path):
    X, y = regression(rng, 50, 2)
    model = fp.LinearRegression("HC1").fit(X, y)
    for call in (lambda: model.partial_fit(X, y), lambda: model.learn_one(X[0], y[0]), lambda: model.merge(model)):
        with pytest.raises(ValueError, match="needs all the rows"):
            call()
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(fp.load(tmp_path / "model").summary(), model.summary())


@pytest.mark.parametrize(
    ("name", "link"),
    [("poisson", "log"), ("binomial", "logit"), ("binomial", "cloglog"), ("gamma", "log"), ("tweedie", "log")],
)
def test_intervals_cover_and_the_variance_reaches_the_cramer_rao_bound(rng, name, link):
    trials, rows, (_, mean_of, slope_of) = 3000, 400, LINKS[link]
    X, truth = rng.uniform(-1, 1, (rows, 2)), np.array([0.6, -0.4, 0.0 if name == "binomial" else 1.5])
    eta, by = X @ truth[:2] + truth[2], np.repeat(np.arange(trials), rows)
    weight, dispersion = 5.0 if name == "binomial" else 1.0, {"gamma": 1 / 3, "tweedie": 2.0}.get(name, 1.0)
    means = np.tile(mean_of(eta), trials)
    if name == "tweedie":  # of power 1.4
        y = rng.gamma(1.5 * rng.poisson(means**0.6 / (0.6 * dispersion)), 0.4 * dispersion * means**0.4)
    else:
        y = FAMILIES[name][2](rng, means)
    model = fp.GLM(FAMILIES[name][0], link).fit(np.tile(X, (trials, 1)), y, weight, by)
    summary, ordered = model.summary(), np.tile(np.roll(truth, 1), trials)
    assert abs(np.mean((summary.ci_low < ordered) & (ordered < summary.ci_high)) - 0.95) < 0.008
    low, high = model.predict_interval(np.tile(X[0], (trials, 1)), np.arange(trials))
    assert abs(np.mean((low < means[0]) & (means[0] < high)) - 0.95) < 0.012
    Z = np.column_stack([X, np.ones(rows)])
    information = slope_of(eta) ** 2 / their_family(name, link).variance(mean_of(eta))
    bound = np.diag(np.linalg.inv(Z.T @ (Z * information[:, None]))) * dispersion / weight
    assert_allclose(terms(model).var(axis=0), bound, rtol=0.08)


@pytest.mark.parametrize("name", ["poisson", "gamma"])
def test_draws_follow_the_laplace_posterior(rng, name):
    X, y, _ = draw(rng, name, "log", 400)
    model = fp.GLM(name).fit(X, y, by=np.arange(400) % 2)
    slopes, intercepts = model.sample_coef(40_000, rng=0, return_intercept=True)
    assert model.sample_coef(rng=0).shape == (2, 3)
    assert_allclose(slopes.mean(axis=0), model.coef_, atol=0.02 * model.coef_se_.max())
    assert_allclose(np.cov(slopes[:, 1].T), model.coef_cov_[1], atol=0.04 * model.coef_cov_[1].max())
    assert_allclose(intercepts.std(axis=0), model.intercept_se_, rtol=0.02)
    means = np.exp(slopes[:, 1] @ X[1] + intercepts[:, 1])
    assert_allclose(np.ravel(model.predict_interval(X[1:2], [1])), np.quantile(means, [0.025, 0.975]), rtol=0.005)
    assert_allclose(model.predict(X[1:2], [1], integrate=True), means.mean(), rtol=0.002)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_averaged_probabilities_equal_quadrature(rng, link):
    X, y = classification(rng, 60, 1)
    model, new = fp.GLM("binomial", link).fit(X, y), np.array([[-300.0], [-20], [0], [5], [40]])
    low, high = fp.GLM("binomial", link).fit(X, y).predict_interval(X[:1])
    assert 0 < low < model.predict(X[:1]) < high < 1
    slope, intercept = model.coef_se_[0] ** 2, model.intercept_se_**2
    centre = model._fit.records[0, 3]
    spreads = np.sqrt(intercept + slope * ((new[:, 0] - centre) ** 2 - centre**2))
    z = np.linspace(-9, 9, 400_001)
    with np.errstate(over="ignore"):
        expected = LINKS[link][1](model.predict_link(new)[:, None] + spreads[:, None] * z) * stats.norm.pdf(z)
    assert_allclose(model.predict(new, integrate=True), integrate.trapezoid(expected, z), atol=1e-8)
    if link == "logit":
        averaged = fp.LogisticRegression(np.inf).fit(X, y).predict_proba(new, integrate=True)
        assert_allclose(averaged, [0, 1] * averaged[:, 1:] + [1, 0] * (1 - averaged[:, 1:]), atol=1e-9)
        assert_allclose(averaged[:, 1], integrate.trapezoid(expected, z), atol=1e-5)


@pytest.mark.parametrize("intercept_prior", [None, Gaussian(1.0, 4.0)])
def test_the_evidence_is_near_the_integral(rng, intercept_prior):
    x = rng.normal(size=200) + 1
    y = rng.poisson(np.exp(0.5 + 0.4 * x))
    model = fp.GLM("poisson", prior=Gaussian(0.2, 9.0), intercept_prior=intercept_prior).fit(x[:, None], y)
    slope, intercept = np.meshgrid(*(np.linspace(-7, 7, 81) * errors(model)[:, None] + terms(model)[:, None]))
    joint = stats.poisson.logpmf(y, np.exp(intercept[..., None] + slope[..., None] * x)).sum(axis=2)
    joint += stats.norm.logpdf(slope, 0.2, 1 / 3) + (stats.norm.logpdf(intercept, 1, 0.5) if intercept_prior else 0)
    assert_allclose(model.log_evidence(), special.logsumexp(joint) + np.log(errors(model) * 14 / 80).sum(), atol=2e-3)


@pytest.mark.parametrize("prior", [Gaussian(precision=3.0), Gaussian([1, 0, 0], [2, 0, 5]), Gaussian(precision=0.0)])
@pytest.mark.parametrize("centred", [True, False])
def test_the_gaussian_familys_evidence_is_near_the_exact_one(rng, prior, centred):
    (X, y), weights = regression(rng, 200, 3), rng.uniform(0.5, 2, 200)
    model = fp.GLM(prior=prior, fit_intercept=centred).fit(X, y, weights)
    exact = fp.BayesianLinearRegression(prior, fit_intercept=centred).fit(X, y, weights)
    assert_allclose(terms(model), terms(exact), rtol=1e-9)
    assert_allclose(model.log_evidence(), exact.log_evidence(), atol=1 / 1000)


def test_student_noise_of_many_degrees_of_freedom_has_the_gaussian_evidence(rng):
    X, y = regression(rng, 2000, 2)
    assert_allclose(
        fp.GLM(fp.families.StudentT(1e7)).fit(X, y).log_evidence(), fp.GLM().fit(X, y).log_evidence(), atol=0.01
    )


@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "negative_binomial"])
def test_the_predictive_mixes_the_family_over_the_posterior(rng, name):
    link, trials = ("logit", 5) if name == "binomial" else ("log", 1)
    X, y, _ = draw(rng, name, link, 150, 1)
    model, new = fp.GLM(FAMILIES[name][0], link).fit(X, y, trials), np.array([X[0], X.mean(axis=0) + 12 * X.std()])
    slopes, intercepts = model.sample_coef(100_000, rng=1, return_intercept=True)
    means, noise = LINKS[link][1](slopes @ new.T + intercepts[:, None]), model.dispersion_
    simulated = {
        "gaussian": lambda: rng.normal(means, np.sqrt(noise)),
        "gamma": lambda: rng.gamma(1 / noise, means * noise),
        "inverse_gaussian": lambda: rng.wald(means, 1 / noise),
    }.get(name, lambda: FAMILIES[name][2](rng, means) * trials)()
    predictive = model.predictive(new, sample_weight=trials)
    assert_allclose(predictive.mean(), trials * model.predict(new, integrate=True), rtol=1e-6)
    for quantile, tail in zip(predictive.interval(0.8), (0.1, 0.9), strict=True):
        assert_allclose(predictive.cdf(quantile), (simulated <= quantile + 1e-9).mean(axis=0), atol=0.006)
        assert (predictive.cdf(quantile) >= tail - 1e-9).all()
        assert (predictive.cdf(quantile - 1e-3) < tail).all()
    assert_allclose(predictive.rvs((2000, 2), random_state=0).mean(axis=0), predictive.mean(), rtol=0.1)
    if hasattr(predictive, "pmf"):
        assert_allclose(np.exp(predictive.logpmf(np.arange(4)[:, None])).sum(axis=0), predictive.cdf(3))


def test_the_gaussian_predictive_is_the_classical_prediction_interval(rng):
    X, y = regression(rng, 20, 2)
    theirs = sm.OLS(y, sm.add_constant(X)).fit().get_prediction().conf_int(obs=True)
    assert_allclose(np.transpose(fp.GLM().fit(X, y).predictive(X).interval(0.95)), theirs, rtol=1e-9)


def test_a_predictive_far_wider_than_its_noise_is_smooth(rng):
    table = pd.DataFrame({"x": rng.normal(size=30), "y": rng.poisson(3, 30), "w": 1.0})
    predictive = fp.GLM("poisson").fit(table, "y", "w").predictive(table[:1], exposure=1e6)
    masses = predictive.pmf(np.rint(predictive.median() * np.linspace(0.999, 1.001, 20))[:, None])
    assert masses.max() < 1.01 * masses.min()
    assert fp.GLM("binomial").fit(table[["x", "w"]], table.y > 2, "w").predictive(table.assign(w=4)).ppf(1).min() == 4


def test_clusters_that_another_output_drops_are_not_counted(rng):
    X, Y, cluster = rng.normal(size=(60, 1)), rng.normal(size=(60, 2)), np.arange(60) // 10
    Y[:20, 1] = np.nan
    model = fp.LinearRegression("cluster", missing="drop").fit(X, Y, cluster=cluster)
    assert_allclose(model.coef_se_, fp.LinearRegression("cluster").fit(X[20:], Y[20:], cluster=cluster[20:]).coef_se_)


@pytest.mark.parametrize(
    "model",
    [
        fp.GLM("gamma"),
        fp.GLM("gamma", link="inverse"),
        fp.GLM("gamma", cov_type="HC1"),
        fp.GLM("gaussian"),
        fp.GLM("inverse_gaussian"),
        fp.GLM(fp.families.Tweedie(1.5)),
    ],
    ids=repr,
)
def test_slopes_that_are_rounding_error_have_no_test(rng, model):
    X, by = rng.normal(size=(1500, 2)), np.arange(1500) // 30
    y = np.append(1.0, rng.lognormal(0, 5, 49))[by]
    assert model.fit(X, y, by=by).summary().query("term != 'intercept'").p_value.isna().all()
    assert model.fit(X, np.full(1500, 3.0)).summary().p_value[0] < 1e-100
    faint = model.fit(X, y * rng.normal(1, 1e-11, 1500), by=by).summary().query("term != 'intercept'").p_value
    assert faint.notna().all()
    assert (faint < 0.05).mean() < 0.2


@pytest.mark.parametrize("intercept", [True, False])
def test_an_exact_fit_finds_only_its_real_terms(rng, intercept):
    X = rng.normal(size=(60, 2))
    model = fp.GLM("gamma", fit_intercept=intercept).fit(X, np.exp(0.5 * X[:, 0]))
    real, idle = model.summary().p_value[-2:]
    assert real < 1e-100
    assert not idle < 0.05


def test_a_wide_fit_to_a_constant_tests_no_slope(rng):
    model = fp.GLM("gamma", prior=Gaussian()).fit(rng.normal(size=(20, 600)), np.full(20, 3.0))
    assert model.summary().p_value[1:].isna().all()
