import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import fastprob as fp
from benchmarks import reference

# A model, some data, its prior, and the likelihood given the parameter.
SCALAR = {
    "bernoulli": (
        lambda: fp.BetaBernoulli(2, 3),
        [1, 0, 1, 1],
        stats.beta(2, 3),
        lambda x, p: stats.bernoulli.pmf(x, p),
    ),
    "negative binomial": (
        lambda: fp.BetaNegativeBinomial(2, 3, r=3),
        [0, 4, 2],
        stats.beta(2, 3),
        lambda x, p: stats.nbinom.pmf(x, 3, p),
    ),
    "poisson": (lambda: fp.GammaPoisson(2, 0.5), [0, 4, 2], stats.gamma(2, scale=2), stats.poisson.pmf),
    "exponential": (
        lambda: fp.GammaExponential(2, 0.5),
        [0.3, 1.2, 0.1],
        stats.gamma(2, scale=2),
        lambda x, rate: rate * np.exp(-rate * x),
    ),
    "normal": (
        lambda: fp.NormalNormal(1, 4, 0.25),
        [0.3, 1.2, -0.5],
        stats.norm(1, 2),
        lambda x, mean: stats.norm.pdf(x, mean, 0.5),
    ),
}
SCALE = np.array([[2.0, 0.5], [0.5, 1.0]])
ALL = {name: case[:2] for name, case in SCALAR.items()} | {
    "dirichlet": (lambda: fp.DirichletCategorical([1, 2, 0.5]), [[1, 0, 0], [0, 0, 1], [1, 0, 0]]),
    "inverse gamma": (lambda: fp.NormalInverseGamma(1, 0.5, 4, 3), [0.3, 1.2, -0.5, 2.0]),
    "inverse wishart": (lambda: fp.NormalInverseWishart([1, 0], 0.5, 12, SCALE), [[0.3, 1], [1.2, -2], [0.1, 0.5]]),
}


def flat(result):
    return np.concatenate([flat(part) for part in result]) if isinstance(result, tuple) else np.ravel(result)


@pytest.mark.parametrize("name", SCALAR)
def test_against_numerical_integration(name):
    make, data, prior, likelihood = SCALAR[name]
    model, grid = make().update(data), np.linspace(*prior.interval(1 - 1e-15), 400_001)
    likelihoods = np.prod([likelihood(x, grid) for x in data], axis=0)
    evidence = integrate.simpson(joint := prior.pdf(grid) * likelihoods, x=grid)
    mean = integrate.simpson(grid * joint, x=grid) / evidence
    variance = integrate.simpson((grid - mean) ** 2 * joint, x=grid) / evidence
    assert_allclose([model.log_evidence(), model.mean(), model.var()], [np.log(evidence), mean, variance], rtol=1e-7)
    assert_allclose([model.mode(), model.mle()], grid[[joint.argmax(), likelihoods.argmax()]], atol=1e-3)
    assert_allclose(model.posterior().pdf(grid), joint / evidence, rtol=1e-6, atol=1e-200)
    below = integrate.cumulative_trapezoid(joint / evidence, grid, initial=0)
    assert_allclose(np.interp(model.interval(0.9), grid, below), [0.05, 0.95], atol=1e-6)
    assert_allclose([make().mean(), make().var()], prior.stats())


def test_inverse_gamma_against_numerical_integration():
    make, data = ALL["inverse gamma"]
    model, mean, variance = make().update(data), np.linspace(-12, 14, 1201)[:, None], np.geomspace(0.02, 400, 1501)
    joint = stats.invgamma.pdf(variance, 4, scale=3) * stats.norm.pdf(mean, 1, np.sqrt(variance / 0.5))
    joint = joint * np.prod([stats.norm.pdf(x, mean, np.sqrt(variance)) for x in data], axis=0)

    def integral(values):
        return integrate.simpson(integrate.simpson(values * joint, x=variance), x=mean[:, 0])

    first, second = (np.array([integral(mean**k), integral(variance**k)]) / integral(1) for k in (1, 2))
    assert_allclose(
        [model.log_evidence(), *model.mean(), *model.var()],
        [np.log(integral(1)), *first, *(second - first**2)],
        rtol=1e-5,
    )
    assert_allclose(model.posterior().pdf(mean, variance), joint / integral(1), rtol=1e-5, atol=1e-200)
    row, column = np.unravel_index(joint.argmax(), joint.shape)
    assert_allclose(model.mode(), [mean[row, 0], variance[column]], atol=0.02)
    assert_allclose(model.mle(), [np.mean(data), np.var(data)])


def test_multivariate_families_against_scipy():
    wishart, dirichlet = (ALL[name][0]().update(ALL[name][1]) for name in ("inverse wishart", "dirichlet"))
    spread = wishart.posterior().covariance
    assert_allclose([wishart.mean().covariance, wishart.var().covariance], [spread.mean(), spread.var()])
    assert_allclose(wishart.mle().covariance, np.cov(np.transpose(ALL["inverse wishart"][1]), ddof=0))
    expected = stats.dirichlet([3, 2, 1.5])
    assert_allclose(
        [dirichlet.mean(), dirichlet.var(), dirichlet.posterior().mean()],
        [expected.mean(), expected.var(), expected.mean()],
    )
    assert_allclose([dirichlet.mode(), dirichlet.mle()], [np.array([2, 1, 0.5]) / 3.5, [2 / 3, 0, 1 / 3]])


@pytest.mark.parametrize("name", ALL)
def test_evidence_is_the_product_of_one_step_predictives(name):
    (make, data), total = ALL[name], 0.0
    model = make()
    for x in data:
        predictive = model.predictive()
        total += predictive.logpmf(x) if hasattr(predictive, "logpmf") else predictive.logpdf(x)
        model.learn_one(x)
    assert_allclose([model.log_evidence(), make().update(data).log_evidence()], total)


@pytest.mark.parametrize("name", ALL)
def test_draws_and_intervals_match_the_moments(name):
    model = ALL[name][0]().update(ALL[name][1])
    draws = model.sample(400_000, rng=0)
    draws = draws if isinstance(draws, tuple) else (draws,)
    assert_allclose(flat(tuple(part.mean(axis=0) for part in draws)), flat(model.mean()), atol=0.01)
    assert_allclose(flat(tuple(part.var(axis=0) for part in draws)), flat(model.var()), rtol=0.04)
    low = model.interval(0.8)[0]
    assert_allclose(np.mean(draws[0] < (low[0] if isinstance(low, tuple) else low), axis=0), 0.1, atol=0.003)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("query", ["mean", "var", "mode", "mle", "interval", "log_evidence", "count"])
def test_keys_weights_and_merges_equal_plain_updates(name, query):
    make, data = ALL[name]
    keyed = make().update(data, by=["b"] * len(data)).merge(make().update(data[:2], [2, 0], by=["a", "b"]))
    for key, rows in (("a", data[:1] * 2), ("b", data), ("unseen", data[:0])):
        plain = make().update(rows) if rows else make()
        assert_allclose(flat(getattr(keyed, query)(keys=key)), flat(getattr(plain, query)()))
    assert_allclose(flat(getattr(keyed, query)()), flat(getattr(keyed, query)(keys=["a", "b"])))
    assert len(keyed.prob_best()) == 2
    assert keyed.posterior() is not keyed.predictive()
    assert np.isfinite(flat(keyed.sample(3, rng=0))).all()


def test_trials_and_exposure():
    table = pd.DataFrame({"x": [3, 0, 5], "n": [10, 4, 5]})
    coin = fp.BetaBernoulli(2, 1).update(table, trials="n")
    rate = fp.GammaPoisson(2, 1).update(table.x, exposure=table.n)
    assert (coin.mean(), rate.mean()) == (10 / 22, 10 / 20)
    for model, name in ((coin, "trials"), (rate, "exposure")):
        stepped, total = type(model)(2, 1), 0.0
        for x, n in table.to_numpy():
            total += stepped.predictive(**{name: n}).logpmf(x)
            stepped.learn_one(x, **{name: n})
        assert_allclose([model.log_evidence(), stepped.log_evidence()], total)


def test_dirichlet_takes_codes_labels_and_counts():
    labelled = fp.DirichletCategorical({"red": 1, "blue": 2}).update(["blue", "red", "blue"]).learn_one("red")
    labelled.update(pd.DataFrame({"blue": [3], "red": [1]})).update(pd.Series(["red"]))
    coded = fp.DirichletCategorical([1, 2]).update([1, 0, 1]).learn_one(0).update([[1, 3]]).update([0])
    assert_array_equal([labelled.mean(), coded.mean()], [[5 / 12, 7 / 12]] * 2)
    with pytest.raises(ValueError, match="label 'green'"):
        labelled.learn_one("green")


@pytest.mark.parametrize("dtype", [float, bool, "i1"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_many_events_equal_the_twin_on_any_threads(rng, dtype, shuffled):
    by, x = rng.integers(0, 3000, 1_200_000) * 7919, (rng.random(1_200_000) < 0.3).astype(dtype)
    by, waits, results = by if shuffled else np.sort(by), rng.random(len(by)), []
    assert_array_equal(fp.BetaBernoulli().update(x, by=by).mean(), reference.keyed_rates(x, by))
    for threads in (1, 3):
        fp.set_num_threads(threads)
        results.append(fp.GammaExponential().update(waits, by=by).mean())
    assert_array_equal(*results)


def test_normal_families_far_from_zero(rng):
    x = np.round(rng.normal(size=50), 3)
    near, far = (
        fp.NormalInverseGamma(offset, 1, 2, 2).update(x[:25] + offset).update(x[25:] + offset) for offset in (0, 1e9)
    )
    assert_allclose([far.mean().variance, far.log_evidence()], [near.mean().variance, near.log_evidence()], rtol=1e-6)


@pytest.mark.parametrize("tiny", [1e-3, 1e-30, 1e-300])
def test_draws_are_finite_for_tiny_concentrations(tiny):
    models = fp.BetaBernoulli(tiny, tiny), fp.GammaPoisson(tiny, tiny), fp.NormalInverseGamma(0, 1e-3, tiny, tiny)
    for model in (*models, fp.NormalInverseWishart([0, 0], 1, 1.001, 1.0)):
        assert np.isfinite(flat(model.sample(2000, rng=0))).all()
    draws = fp.DirichletCategorical([tiny, 3 * tiny]).sample(4000, rng=0)
    assert_allclose(draws.sum(axis=1), 1)
    assert_allclose(draws.mean(axis=0), [0.25, 0.75], atol=0.03)


@pytest.mark.parametrize(
    ("name", "bad", "extras"),
    [("bernoulli", value, {}) for value in (np.nan, -1, 2, 0.5, np.inf, "1")]
    + [
        ("bernoulli", 5, {"trials": 3}),
        ("poisson", 1.5, {}),
        ("poisson", 1, {"exposure": 0}),
        ("exponential", -0.1, {}),
    ]
    + [("negative binomial", -1, {}), ("normal", np.nan, {}), ("dirichlet", 3, {})],
)
def test_values_outside_the_support_change_nothing(name, bad, extras):
    model = ALL[name][0]().learn_one(0, "a").learn_one(0, "a")
    before = model.mean()
    with pytest.raises(ValueError, match="row 1"):
        model.update([0, bad, 0], by=["b", "a", "b"], **{key: [1, value, 1] for key, value in extras.items()})
    for key in ("a", "new"):
        with pytest.raises(ValueError, match="row 0"):
            model.learn_one(bad, key, **extras)
    assert_array_equal(model.mean(), before)


def test_missing_values_can_be_dropped():
    model = fp.BetaBernoulli(missing="drop").update([1, np.nan, 1, 0], trials=[1, 1, None, 2], by=[1, 1, 1, 1])
    assert model.learn_one(np.nan, 1).mean() == 2 / 5


@pytest.mark.parametrize("counts", [([3, 5, 4], [10, 12, 9]), ([500_000, 500_900, 3], [10**6, 10**6, 7])])
def test_prob_best_equals_the_integral(counts):
    model = fp.BetaBernoulli().update(counts[0], trials=counts[1], by=list("abc"))
    grid = np.linspace(0, 1, 400_001)[1:-1, None]
    density, below = model.posterior().pdf(grid), model.posterior().cdf(grid)
    expected = [integrate.simpson(density[:, k] * np.delete(below, k, 1).prod(axis=1), x=grid[:, 0]) for k in range(3)]
    assert_allclose(model.prob_best(), expected, atol=2e-5)


@pytest.mark.parametrize("vague", [1e-2, 1e-6])
def test_prob_best_under_a_vague_prior(vague):
    """Half the time the untried arm is near 1, and then all three are equally likely to be nearest."""
    model = fp.BetaBernoulli(vague, vague).update([0, 1, 5], trials=[0, 1, 5], by=list("abc"))
    assert model.prob_best()[0] == pytest.approx(1 / 6, abs=vague / 2 + 2e-5)


def test_wishart_predictive_with_columns_of_unlike_scale(rng):
    X, units = rng.normal(size=(50, 2)), np.array([1e7, 1.0])
    plain, scaled = (fp.NormalInverseWishart([0, 0], 1, 4, u**2).update(X * u).predictive() for u in (1.0, units))
    assert_allclose(scaled.logpdf(X * units), plain.logpdf(X) - np.log(1e7))
    assert_allclose(plain.logpdf(X), stats.multivariate_t(plain.loc, plain.shape, plain.df).logpdf(X))
    assert_allclose(
        scaled.rvs(50_000, random_state=0).std(axis=0) / units, plain.rvs(50_000, random_state=0).std(axis=0), rtol=0.03
    )


def test_dirichlet_keeps_names():
    model = (
        fp.DirichletCategorical(pd.Series([1.0, 1.0], index=[1, 0])).update([1, 1]).learn_one(0).learn_one({0: 0, 1: 3})
    )
    assert_allclose(model.mean(), [6 / 8, 2 / 8])
    table = pd.DataFrame({"colour": ["b", "a", "b"], "shop": [1, 2, 1]})
    assert_allclose(fp.DirichletCategorical({"a": 1, "b": 1}).update(table, by="shop").mean()[:, 1], [3 / 4, 1 / 3])


def test_prob_best_with_ties_and_unseen_keys():
    assert_allclose(fp.BetaBernoulli(1e-3, 1e-3).prob_best(keys=["a", "b"]), 0.5)
    model = fp.NormalNormal().update([1.0], by=["a"])
    assert model.prob_best(keys=["a", "new"])[0] == pytest.approx(stats.norm.cdf(0.5 / np.sqrt(1.5)), abs=1e-5)


@pytest.mark.parametrize("unit", [1.0, 1e6])
def test_fit_prior_recovers_the_population(rng, unit):
    keys = 4000
    by = np.repeat(np.arange(keys), 12)
    variances = 3 / rng.gamma(4, size=keys)
    chances = rng.dirichlet([1, 2, 5], keys)
    cases = [
        (fp.BetaBernoulli().update(rng.binomial(500, rng.beta(2, 80, keys)), trials=500, by=range(keys)), [2, 80]),
        (fp.GammaPoisson().update(rng.poisson(rng.gamma(3, 2, keys)[by]), exposure=unit, by=by), [3, unit / 2]),
        (fp.GammaExponential().update(unit * rng.exponential(1 / rng.gamma(3, 2, keys)[by]), by=by), [3, unit / 2]),
        (fp.DirichletCategorical([1, 1, 1]).update(rng.multinomial(30, chances), by=range(keys)), [1, 2, 5]),
        (
            fp.NormalNormal(0, 1, unit**2).update(unit * rng.normal(rng.normal(50, 2, keys)[by]), by=by),
            [50 * unit, 4 * unit**2, unit**2],
        ),
        (
            fp.NormalInverseGamma().update(
                unit * rng.normal(rng.normal(9, np.sqrt(variances / 0.5))[by], np.sqrt(variances)[by]), by=by
            ),
            [9 * unit, 0.5, 4, 3 * unit**2],
        ),
    ]
    for model, expected in cases:
        before = model.log_evidence().sum()
        assert_allclose(flat(tuple(model.fit_prior().parameters.values())), expected, rtol=0.1)
        assert model.log_evidence().sum() > before


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (fp.BetaBernoulli, [1, 0, 0] * 4),
        (fp.BetaBernoulli, [0] * 10),
        (fp.BetaNegativeBinomial, [1, 0, 4]),
        (fp.GammaPoisson, [0]),
        (fp.GammaPoisson, [7, 9]),
        (fp.GammaExponential, [1.0, 2.0, 0.5]),
        (lambda: fp.DirichletCategorical([1, 1, 1]), [0, 1] * 5),
        (fp.NormalNormal, [1.0, 2.0]),
        (fp.NormalInverseGamma, [1.0, 2.0, 3.0]),
        (lambda: fp.NormalInverseWishart([0, 0], 1, 3, 1), [[1.0, 2.0], [2.0, 0.0], [3.0, 3.0], [0.0, 1.0]]),
    ],
)
def test_keys_that_look_alike_are_no_surer_than_all_their_rows_together(make, rows):
    model = make().update(rows * 4, by=np.repeat(np.arange(4), len(rows))).fit_prior()
    (low, high), (pooled_low, pooled_high) = model.interval(keys=0), make().update(rows * 4).interval()
    assert (flat(high) - flat(low) > 0.7 * (flat(pooled_high) - flat(pooled_low))).all()


def test_a_learned_prior_covers_with_few_keys(rng):
    covered = []
    for chances in rng.beta(12, 88, (40, 5)):
        low, high = fp.BetaBernoulli().update(rng.binomial(50, chances), trials=50, by=range(5)).fit_prior().interval()
        covered.append((low < chances) & (chances < high))
    assert 0.88 < np.mean(covered) < 0.99


def test_a_learned_prior_leaves_an_experiment_its_verdict():
    model = fp.BetaBernoulli().update([120, 135], trials=1000, by=["a", "b"])
    assert 0.75 < model.fit_prior().prob_best()[1] < 0.84


def test_keys_of_one_row_do_not_learn_that_there_is_no_noise():
    low, high = fp.BetaBernoulli().update([0, 1] * 20, by=range(40)).fit_prior().interval()
    assert (high - low > 0.5).all()
    low, high = fp.NormalInverseGamma().update([1.0, 2.0, 4.0, 3.0], by=range(4)).fit_prior().interval()
    assert (high.mean - low.mean > 1).all()


def test_keys_with_no_exposure_do_not_move_the_prior():
    alone = fp.GammaPoisson().update([0, 0], by=[0, 1]).fit_prior()
    among = fp.GammaPoisson().update([0] * 20, exposure=[1, 1] + [0] * 18, by=range(20)).fit_prior()
    assert among.parameters == pytest.approx(alone.parameters)
