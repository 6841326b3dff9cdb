import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import fastprob as fp
from fastprob.priors import Gaussian, GaussianMixture, InverseGamma
from tests.helpers import errors, regression, terms

Model = fp.BayesianLinearRegression
PRIOR = GaussianMixture([1, 3], [Gaussian(0.0, 30.0), Gaussian(1.0, 1.0)])
NOISES = [{"noise_variance": 0.8}, {"noise_prior": InverseGamma(6, 5)}]


@pytest.mark.parametrize("noise", NOISES)
def test_equals_quadrature(rng, noise):
    x, weights, known = rng.normal(size=8) + 0.5, rng.uniform(0.5, 2, 8), "noise_variance" in noise
    y = 0.4 * x + 1 + 0.7 * rng.normal(size=8)
    model = Model(PRIOR, **noise).fit(x[:, None], y, weights)

    grids = np.linspace(-3, 4, 281), np.linspace(-3, 5, 81), np.array([0.8]) if known else np.geomspace(0.1, 12, 40)
    b, c, v = np.meshgrid(*grids, indexing="ij", sparse=True)
    cell = 0.025 * 0.1 * (1 if known else v * np.log(120) / 39 * stats.invgamma.pdf(v, 6, scale=5))
    squares = sum(w * (target - b * value - c) ** 2 for value, target, w in zip(x, y, weights, strict=True))
    likelihood, unit = np.exp(-squares / (2 * v)) * np.sqrt(weights.prod()) / (2 * np.pi * v) ** 4, 1 if known else v
    priors = 0.25 * stats.norm.pdf(b, 0, np.sqrt(unit / 30)), 0.75 * stats.norm.pdf(b, 1, np.sqrt(unit))
    parts = np.array([prior * likelihood * cell for prior in priors])
    mass = parts.sum(axis=0) / parts.sum()

    assert model.log_evidence() == pytest.approx(np.log(parts.sum()), abs=1e-5)
    assert_allclose(model.posterior_weights_, parts.sum(axis=(1, 2, 3)) / parts.sum(), 1e-5)
    means = [(mass * term).sum() for term in (b, c)]
    variances = [(mass * (term - mean) ** 2).sum() for term, mean in zip((b, c), means, strict=True)]
    assert_allclose([terms(model), errors(model) ** 2], [means, variances], 1e-4)
    assert_allclose([model.coef_cov_[0, 0], model.noise_cov_], [variances[0], (mass * v).sum()], 1e-4)
    peak = np.unravel_index(mass.sum(axis=2).argmax(), mass.shape[:2])
    assert_allclose([*model.coef_map_, model.intercept_map_], [grids[0][peak[0]], grids[1][peak[1]]], atol=0.05)

    predictive, given, centre = model.predictive([[2.0]]), stats.norm(2 * b + c, np.sqrt(v)), 2 * means[0] + means[1]
    expected = [(mass * given.pdf(0.3)).sum(), (mass * given.cdf(0.3)).sum()]
    assert_allclose(np.ravel([np.exp(predictive.logpdf(0.3)), predictive.cdf(0.3)]), expected, 1e-4)
    moments = [[centre], [np.sqrt((mass * ((2 * b + c - centre) ** 2 + v)).sum())]]
    assert_allclose(
        [model.predict([[2.0]], return_std=True), (predictive.mean(), predictive.std())], [moments] * 2, 1e-4
    )
    slope, below = model.summary(0.8).iloc[1], np.cumsum(mass.sum(axis=(1, 2)))
    tails = np.interp([slope.ci_low, slope.ci_high, 0], grids[0] + 0.0125, below)
    assert_allclose(tails, [0.1, 0.9, slope.p_value / 2], atol=2e-3)


def test_the_mode_may_be_far_from_every_components_mean():
    """Two long ridges cross, and the density is highest where they do."""
    prior = GaussianMixture([1, 1], [Gaussian([5, 0], [0.02, 50]), Gaussian([0, 5], [50, 0.02])])
    model = Model(prior, 1.0, fit_intercept=False).fit(1e-3 * np.eye(2), [0.0, 0.0])
    assert_allclose(model.coef_, [2.5, 2.5], atol=1e-3)
    assert_allclose(model.coef_map_, [0, 0], atol=0.01)


@pytest.mark.parametrize("known", [True, False])
def test_no_search_finds_a_higher_mode(rng, known):
    roots, means = rng.normal(size=(3, 2, 2)) * [3, 0.5], rng.normal(size=(3, 2, 2)) * 0.7
    precisions = roots @ roots.swapaxes(1, 2) + 0.1 * np.eye(2)
    prior = GaussianMixture([1, 1, 1], [Gaussian(*pair) for pair in zip(means, precisions, strict=True)])
    X, Y = 0.5 * rng.normal(size=(6, 4, 2)), rng.normal(size=(6, 4, 2))
    model = Model(prior, 1.0 if known else None).fit(X.reshape(-1, 2), Y.reshape(-1, 2), by=np.arange(24) // 4)

    def depth(point, x, y):
        slopes, intercepts = point[:4].reshape(2, 2), point[4:]
        squares = np.einsum("kyi,kij,kyj->ky", slopes - means, precisions, slopes - means)
        squares += ((y - x @ slopes.T - intercepts) ** 2).sum(axis=0)
        misfits = squares / 2 if known else (4 + 2) / 2 * np.log(squares)
        return -np.logaddexp.reduce(np.linalg.slogdet(precisions)[1] - misfits.sum(axis=1))

    for x, y, slopes, intercepts in zip(X, Y, model.coef_map_, model.intercept_map_, strict=True):
        found = min(optimize.minimize(depth, rng.normal(size=6), (x, y)).fun for _ in range(6))
        assert depth(np.append(slopes, intercepts), x, y) <= found + 1e-12


@pytest.mark.parametrize("noise", [*NOISES, {}])
def test_weights_follow_the_components_evidence_for_each_key(rng, noise):
    (X, y), keys = regression(rng, 60, 3), np.arange(60) % 6
    Y = np.column_stack([y, -y + rng.normal(size=60)])
    model = Model(PRIOR, **noise).fit(X, Y, by=keys)
    parts = [Model(p, **noise).fit(X, Y, by=keys) for p in PRIOR.components]
    logs = np.log([0.25, 0.75]) + np.column_stack([part.log_evidence() for part in parts])
    weights = special.softmax(logs, axis=1)
    assert_allclose(model.posterior_weights_, weights)
    assert_allclose(model.coef_, np.einsum("gk,kgyj->gyj", weights, [part.coef_ for part in parts]))
    densities = np.einsum("ik,kiy->iy", weights[keys], [part.predictive(X, keys).pdf(Y) for part in parts])
    assert_allclose(model.predictive(X, keys).pdf(Y), densities)
    assert_allclose(model.summary().std_error, np.dstack([model.intercept_se_, model.coef_se_]).ravel())


@pytest.mark.parametrize("noise", NOISES)
def test_a_stream_predicts_its_evidence_and_survives_saving(rng, noise, tmp_path):
    (X, y), options, total = regression(rng, 10, 2), {"intercept_prior": Gaussian(), **noise}, 0.0
    model = Model(PRIOR, **options)
    for x, target in zip(X, y, strict=True):
        total += model.predictive([x], ["a"]).logpdf(target)[0]
        assert model.predict_one(x, "a") == pytest.approx(model.predictive([x], ["a"]).mean()[0])
        model.learn_one(x, target, "a")
    merged = Model(PRIOR, **options).fit(X[:4], y[:4]).merge(Model(PRIOR, **options).fit(X[4:], y[4:]))
    assert_allclose([model.log_evidence()[0], merged.log_evidence()], total)
    model.save(tmp_path / "model")
    for copy in (fp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.prior == PRIOR
        assert_array_equal([copy.coef_, copy.coef_map_], [model.coef_, model.coef_map_])
    assert model.predict_one([1.0, 1.0], "unseen") == pytest.approx(1.5)


def test_forgetting_discounts_the_likelihood(rng):
    X, y = regression(rng, 30, 2)
    faded, weighted = Model(PRIOR, 1.0, decay=0.8).fit(X, y), Model(PRIOR, 1.0).fit(X, y, 0.8 ** np.arange(30)[::-1])
    assert_allclose(faded.posterior_weights_, weighted.posterior_weights_)
    with pytest.raises(ValueError, match="undefined"):
        faded.log_evidence()


@pytest.mark.parametrize("noise", NOISES)
def test_draws_and_quantiles_match_the_moments(rng, noise):
    X, y = regression(rng, 4, 2)
    model = Model(PRIOR, **noise).fit(0.2 * X, y)
    draws, predictive = model.sample_coef(40_000, rng=0), model.predictive(X)
    assert 0.1 < model.posterior_weights_[0] < 0.9
    assert_allclose(draws.mean(axis=0), model.coef_, atol=0.02)
    assert_allclose(np.cov(draws.T), model.coef_cov_, atol=0.03)
    levels = np.array([[1e-30], [0.2], [0.999]])
    assert_allclose([predictive.cdf(predictive.ppf(levels)), predictive.sf(predictive.isf(levels))] / levels, 1)
    assert_array_equal(predictive.interval(1), [[-np.inf] * 4, [np.inf] * 4])
    assert_allclose((predictive.rvs((5000, 4), 0) < predictive.ppf(0.2)).mean(axis=0), 0.2, atol=0.02)


def test_one_component_is_that_gaussian(rng):
    X, y = regression(rng, 20, 3)
    mixed, plain = Model(GaussianMixture([5], [Gaussian(0.5)])).fit(X, y), Model(Gaussian(0.5)).fit(X, y)
    assert_allclose(
        mixed.summary().select_dtypes("number").drop(columns="statistic"),
        plain.summary().select_dtypes("number").drop(columns="statistic"),
    )
    assert_allclose(mixed.diagnostics().select_dtypes("number"), plain.diagnostics().select_dtypes("number"))
    assert {*mixed.summary().cov_type, *plain.summary().cov_type} == {"posterior"}
    assert_allclose([mixed.coef_map_, plain.coef_map_], [plain.coef_] * 2)


def test_groups_with_nothing_to_say_keep_the_prior_weights(rng):
    (X, y), keys = regression(rng, 12, 2), np.repeat([0, 1, 2, 3], [1, 1, 5, 5])
    y[0], y[2:7] = np.nan, 3.0
    with pytest.warns(fp.FitWarning, match="1 empty"):
        model = Model(PRIOR, missing="drop").fit(X, y, by=keys)
    assert_allclose(model.posterior_weights_[:3], [[np.nan] * 2, [0.25, 0.75], [1, 0]], atol=1e-12)
    assert_allclose(model.coef_map_[:3], [[np.nan] * 2, [np.nan] * 2, [0, 0]])
    assert np.isfinite(model.summary().ci_low[-3:]).all()
    assert np.isnan(model.sample_coef(rng=0)[0]).all()
    assert np.isnan(model.predictive(X[:1], [9], unseen="nan").median())


@pytest.mark.parametrize("noise", [1.0, None])
def test_flat_directions_must_be_shared_but_need_not_be_identified(rng, noise):
    X, y = regression(rng, 12, 2)

    def prior(flat):
        return GaussianMixture([1, 1], [Gaussian(mean, [0] * flat + [size]) for mean, size in ((0, 9), (0.5, 1))])

    with pytest.warns(fp.FitWarning, match="rank_deficient"):
        doubled = Model(prior(2), noise).fit(X[:, [0, 0, 1]], y)
    model = Model(prior(1), noise).fit(X, y)
    assert_allclose(doubled.posterior_weights_, model.posterior_weights_)
    assert_allclose([doubled.coef_map_[:2].sum(), doubled.coef_map_[2]], model.coef_map_)
    before = terms(model)
    for other in ([1, 0], [1, 1]):
        with pytest.raises(ValueError, match="flat in different directions"):
            model.set_params(prior=GaussianMixture([1, 1], [Gaussian(0, [0, 1]), Gaussian(0, other)])).fit(X, y)
    assert_array_equal(terms(model), before)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_units_of_y_do_not_matter_when_the_noise_is_unknown(rng, scale):
    (X, y), prior = regression(rng, 12, 2), GaussianMixture([1, 1], [Gaussian(0, 20), Gaussian(0, 1)])
    plain, scaled = Model(prior).fit(X, y), Model(prior).fit(X, y * scale)
    for name in ("coef_", "coef_se_", "coef_map_"):
        assert_allclose(getattr(scaled, name) / scale, getattr(plain, name))


def test_a_flat_top_is_reported():
    model = Model(GaussianMixture([1, 1 + 1e-7], [Gaussian(-1), Gaussian(1)]), 1.0).fit([[0.0]], [0.0])
    with pytest.warns(fp.FitWarning, match="only approximate"):
        assert abs(model.coef_map_[0]) < 0.05
