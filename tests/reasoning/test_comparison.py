from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import fastprob as fp
from fastprob.families import NegativeBinomial, StudentT
from fastprob.priors import Gaussian, GaussianMixture, InverseGamma, Jeffreys

Bayes, UNIT = fp.BayesianLinearRegression, Gaussian()
TOSSES = [1, 1, 0, 0, 0, 0, 0, 0, 0, 0]
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(120, 2)), columns=["u", "v"])
X, SHOP = TABLE.to_numpy(), np.tile(["007", "7", "x"], 40)
Y, COUNTS = 0.3 * X[:, 0] + RNG.normal(size=120), RNG.poisson(2, 120)
HITS = 1 * (Y > 0)


def coins(x=TOSSES, **options):
    models = {"fair": fp.Fixed(stats.bernoulli(0.5)), "bent": fp.BetaBernoulli()}
    return {name: model.update(x, **options) for name, model in models.items()}


def test_fair_or_bent():
    verdict, fair = fp.compare(coins(), prior={"bent": 1, "fair": 4}), 1980 / 3004
    assert verdict.probabilities == pytest.approx({"fair": fair, "bent": 1 - fair})
    assert verdict.log_bayes_factors == pytest.approx({"fair": np.log(495 / 1024), "bent": 0})
    assert verdict.log_bayes_factor("bent", "fair") == pytest.approx(np.log(1024 / 495))
    assert verdict.best == "fair"
    assert verdict.summary().prior.tolist() == [0.8, 0.2]
    toss, heads = verdict.predictive(), fair / 2 + (1 - fair) / 4
    assert_allclose([toss.mean(), toss.pmf(1), toss.sf(0), toss.var()], [heads, heads, heads, heads * (1 - heads)])
    assert_array_equal(toss.ppf([0.58, 0.59]), [0, 1])
    assert toss.rvs(20_000, random_state=0).mean() == pytest.approx(heads, abs=0.01)


def test_each_key_is_compared_as_if_alone():
    verdict = fp.compare(coins(HITS, by=SHOP), [0.3, 0.7])
    alone = [fp.compare(coins(HITS[key == SHOP]), [0.3, 0.7]) for key in verdict.keys_]
    assert_allclose(verdict.probabilities["bent"], [each.probabilities["bent"] for each in alone])
    assert list(verdict.best) == [each.best for each in alone]
    means = [each.predictive().mean() for each in alone]
    assert_allclose(verdict.predictive().mean(), means)
    assert_allclose(verdict.predictive(keys=["x", "new", "007"]).mean(), [means[2], 0.5, means[0]])
    assert verdict.predictive(keys="7").mean() == pytest.approx(means[1])
    table = verdict.summary().set_index(["key", "model"])
    assert table.probability["7", "bent"] == verdict.probabilities["bent"][1]


def test_several_key_columns_keep_their_names():
    table = fp.compare(coins(HITS, by=pd.DataFrame({"shop": SHOP, "model": COUNTS % 2}))).summary()
    assert list(table.columns[:3]) == ["shop", "key_model", "model"]


def test_all_kinds_of_model_use_the_same_constants():
    def pinned(level):
        return {"prior": Gaussian(precision=1e12), "intercept_prior": Gaussian(level, 1e12)}

    def agree(*models):
        assert_allclose(list(fp.compare(dict(enumerate(models))).probabilities.values()), 1 / len(models), rtol=1e-3)

    successes, nothing = np.minimum(COUNTS, 5), np.zeros((120, 1))
    agree(
        fp.Fixed(stats.bernoulli(0.5)).update(HITS),
        fp.BetaBernoulli(1e8, 1e8).update(HITS),
        fp.DirichletCategorical([1e8, 1e8]).update(HITS),
        fp.GLM("binomial", **pinned(0)).fit(X, HITS),
        fp.LogisticRegression(1e-12, fit_intercept=False).fit(X, HITS),
    )
    agree(
        fp.Fixed(stats.binom(5, 0.5)).update(successes),
        fp.BetaBernoulli(1e8, 1e8).update(successes, trials=5),
        fp.GLM("binomial", **pinned(0)).fit(X, successes / 5, 5),
    )
    agree(
        fp.Fixed(stats.poisson(2)).update(COUNTS),
        fp.GammaPoisson(2e8, 1e8).update(COUNTS),
        fp.GLM("poisson", **pinned(np.log(2))).fit(X, COUNTS),
    )
    agree(
        fp.Fixed(stats.nbinom(3, 0.5)).update(COUNTS),
        fp.BetaNegativeBinomial(1e8, 1e8, 3).update(COUNTS),
        fp.GLM(NegativeBinomial(3), **pinned(np.log(3))).fit(X, COUNTS),
    )
    agree(
        fp.Fixed(stats.norm()).update(Y),
        fp.NormalNormal(0, 1e-12).update(Y),
        Bayes(noise_variance=1, **pinned(0)).fit(X, Y),
    )
    agree(
        fp.NormalInverseGamma(0, 1, 2, 3).update(Y),
        Bayes(UNIT, noise_prior=InverseGamma(2, 3), intercept_prior=UNIT).fit(nothing, Y),
    )
    agree(Bayes(UNIT).fit(X, Y), fp.GLM(prior=UNIT).fit(X, Y))
    agree(fp.LogisticRegression().fit(X, HITS), fp.GLM("binomial", prior=UNIT).fit(X, HITS))


def test_models_with_different_columns_average_in_three_ways():
    x, grid = X[:, :1], np.linspace(-2, 2, 5)[:, None]
    lines = {d: make_pipeline(PolynomialFeatures(d, include_bias=False), Bayes()).fit(x, Y) for d in (1, 2, 3)}
    verdict, powers = fp.compare(lines), {d: grid ** np.arange(1, d + 1) for d in lines}
    expected = sum(verdict.probabilities[d] * lines[d][-1].predictive(powers[d]).cdf(0.3) for d in lines)
    assert_allclose(verdict.predictive(grid).cdf(0.3), expected)
    assert_allclose(fp.compare({d: line[-1] for d, line in lines.items()}).predictive(powers).cdf(0.3), expected)
    old, new = (pd.DataFrame(z ** np.arange(1, 4), columns=["a", "b", "c"]) for z in (x, grid))
    named = fp.compare({d: Bayes().fit(old.iloc[:, :d], Y) for d in lines}).predictive(new)
    assert_allclose(named.cdf(0.3), expected)
    assert_allclose(named.ppf(expected), 0.3)


@pytest.mark.parametrize("y", [Y, np.column_stack([Y, X[:, 1] + COUNTS])])
def test_averaging_is_a_mixture_prior(y):
    parts, table = [Gaussian(precision=100), UNIT], TABLE.assign(shop=SHOP)
    whole = Bayes(GaussianMixture([0.6, 0.4], parts)).fit(table, y, by="shop")
    models = {n: Bayes(part).fit(table, y, by="shop") for n, part in enumerate(parts)}
    verdict = fp.compare(models | {"whole": whole}, [0.6, 0.4, 1])
    assert_allclose(2 * verdict.probabilities[0], whole.posterior_weights_[:, 0])
    got, expected = verdict.predictive(table[1:6]), whole.predictive(table[1:6])
    assert_allclose(got.interval(0.9), expected.interval(0.9))
    assert_allclose(got.logpdf(1), expected.logpdf(1))
    assert_allclose(got.rvs((4000, *y[:5].shape), 0).mean(axis=0), expected.mean(), atol=0.1)


def test_a_stream_averages_with_a_regression_by_row():
    models = {
        "flat": fp.GammaPoisson(2, 1).update(COUNTS, by=SHOP),
        "sloped": fp.GLM("poisson", prior=Gaussian(precision=100), intercept_prior=UNIT).fit(X, COUNTS, by=SHOP),
    }
    verdict, by = fp.compare(models), ["x", "007", "x"]
    share = verdict.probabilities["flat"][[2, 0, 2]]
    flat, sloped = models["flat"].predictive(keys=by, exposure=3), models["sloped"].predictive(X[:3], by, exposure=3)
    assert_allclose(verdict.predictive(X[:3], by, exposure=3).pmf(4), share * flat.pmf(4) + (1 - share) * sloped.pmf(4))


@pytest.mark.parametrize("y", [np.where(HITS, "yes", "no"), COUNTS % 3])
def test_classifiers_give_class_probabilities(y):
    models = {C: fp.LogisticRegression(C).fit(X, y, by=SHOP) for C in (0.1, 1)}
    verdict = fp.compare(models)
    each = [
        verdict.probabilities[C][:, None] * models[C].predict_proba(X[:3], SHOP[:3], integrate=True) for C in models
    ]
    assert_allclose(verdict.predictive(X[:3], SHOP[:3]), sum(each))


def test_multivariate_predictives():
    rolls, loaded = [0, 0, 0, 0, 1, 2], fp.DirichletCategorical([1, 1, 1])
    verdict = fp.compare({"fair": fp.Fixed(stats.randint(0, 3)).update(rolls), "loaded": loaded.update(rolls)})
    expected = verdict.probabilities["fair"] / 3 + verdict.probabilities["loaded"] * loaded.mean()
    assert_allclose(verdict.predictive().mean(), expected)
    assert verdict.predictive().pmf([0, 1, 0]) == pytest.approx(expected[1])
    assert_allclose(verdict.predictive(trials={"loaded": 4}).mean(), 4 * expected)

    models = {k: fp.NormalInverseWishart([0, 0], k, 4, 1).update(X, by=SHOP) for k in (1, 9)}
    verdict = fp.compare(models)
    expected = sum(verdict.probabilities[k][2] * models[k].predictive(keys="x").pdf(X[:2]) for k in models)
    assert_allclose(verdict.predictive(keys="x").pdf(X[:2]), expected)
    with pytest.raises(ValueError, match="one key at a time"):
        verdict.predictive()


def test_count_quantiles_need_no_mean_and_no_least_value():
    for model in (fp.BetaNegativeBinomial(1, 1), fp.Fixed(stats.skellam(1, 6))):
        levels = [0.12, 0.53, 0.91]
        assert_array_equal(fp.compare({"only": model}).predictive().ppf(levels), model.predictive().ppf(levels))


def test_an_object_of_ones_own_is_aligned_by_its_keys():
    ours = fp.BetaBernoulli().update([1, 0, 1], by=["a", "b", "b"])
    theirs = SimpleNamespace(log_evidence=lambda: np.log([1 / 2, 1 / 6]), keys_=["b", "a"], n_obs_=[2, 1])
    assert_allclose(fp.compare({"ours": ours, "theirs": theirs}).probabilities["ours"], [3 / 4, 1 / 4])


def glm(family, y, table=X, **options):
    return fp.GLM(family, **{"prior": UNIT} | options).fit(table, y)


def by_formula(formula):
    return Bayes(formula=formula).fit(TABLE.assign(y=np.exp(Y)))


PROPER = {"intercept_prior": UNIT}
REFUSALS = {
    "numbers of rows: 10 and 9": lambda: (coins()["fair"], coins(TOSSES[1:])["bent"]),
    "rows for the key 'x'": lambda: (coins(HITS, by=SHOP)["fair"], coins(HITS[:-1], by=SHOP[:-1])["bent"]),
    "'b' saw rows for the key 'x'": lambda: (coins([1], by=["7"])["fair"], coins([1, 1], by=["7", "x"])["bent"]),
    "'b' has keys": lambda: (coins(HITS)["fair"], coins(HITS, by=SHOP)["bent"]),
    "'b' is a probability mass": lambda: (fp.GammaExponential().update(COUNTS), fp.GammaPoisson().update(COUNTS)),
    "'a' is a probability mass": lambda: (glm("poisson", COUNTS), Bayes().fit(X, COUNTS)),
    "numbers of columns": lambda: (Bayes().fit(X, Y), Bayes().fit(X, X)),
    "different classes": lambda: (fp.LogisticRegression().fit(X, HITS), fp.LogisticRegression().fit(X, COUNTS % 3)),
    "'b' has a flat intercept": lambda: (coins(HITS)["fair"], fp.LogisticRegression().fit(X, HITS)),
    "logit link": lambda: (glm("binomial", HITS), glm("binomial", HITS, link="probit")),
    "Poisson family": lambda: (glm("poisson", COUNTS), glm(NegativeBinomial(2), COUNTS)),
    "log of its dispersion": lambda: (Bayes(UNIT).fit(X, Y), Bayes(UNIT, 1.0).fit(X, Y)),
    "Student's t family": lambda: (glm(StudentT(), Y, **PROPER), glm("gaussian", Y, **PROPER)),
    "precision learned": lambda: (Bayes().fit(X, Y), Bayes(UNIT).fit(X, Y)),
    "theta learned": lambda: (glm(NegativeBinomial(), COUNTS**2), glm(NegativeBinomial(1), COUNTS**2)),
    "Jeffreys": lambda: (glm("binomial", HITS, TABLE, prior=Jeffreys()), glm("binomial", HITS, TABLE, prior=None)),
    "flat slopes on 'u'": lambda: [glm("poisson", COUNTS, TABLE[[name]], prior=None) for name in "uv"],
    "without names": lambda: [glm("poisson", COUNTS, X[:, [j]], prior=None) for j in (0, 1)],
    "pipeline has transformed": lambda: (
        Bayes(Gaussian(precision=0)).fit(TABLE, Y),
        make_pipeline(StandardScaler().set_output(transform="pandas"), Bayes(Gaussian(precision=0))).fit(TABLE, Y),
    ),
    "different columns": lambda: [Bayes().fit(TABLE.assign(**{name: Y}), name) for name in "yz"],
    r"\['y'\] and \['log\(y\)'\]": lambda: [by_formula(f"{left} ~ u") for left in ("y", "np.log(y)")],
    r"\['y'\] and \['z'\]": lambda: (by_formula("y ~ u"), Bayes().fit(TABLE.assign(z=np.exp(Y)), "z")),
    r"\['u > 0'\] and": lambda: [fp.LogisticRegression(formula=f"I(u > {cut}) ~ v").fit(TABLE) for cut in (0, 1)],
    "takes its keys from": lambda: [
        fp.LogisticRegression().fit(TABLE.assign(**{name: np.roll(SHOP, n)}), HITS, by=name)
        for n, name in enumerate("gh")
    ],
    "total weights for the key '007'": lambda: [
        fp.LogisticRegression(pooling="partial").fit(X, HITS, weight, SHOP) for weight in (1, 2)
    ],
    "different means:": lambda: [
        Bayes(missing="drop").fit(np.where(np.arange(120)[:, None] == row, np.nan, X), Y) for row in (0, 1)
    ],
    "different standard deviations in column 1": lambda: [
        Bayes().fit(X, np.c_[Y, scale * (Y - Y.mean())]) for scale in (1, 2)
    ],
    "commonest category": lambda: [
        fp.DirichletCategorical(dict.fromkeys(x, 1)).update(list(x)) for x in ("aabb", "cccd")
    ],
    "numbers of trials": lambda: [fp.GLM("binomial", prior=UNIT).fit(X, COUNTS % 3 / 2, n) for n in (2, 4)],
    "by pooling": lambda: [fp.GLM(pooling=how).fit(TABLE, Y, by=SHOP) for how in ("partial", "none")],
    "'b' has no evidence.*forgets": lambda: (coins()["fair"], fp.BetaBernoulli(decay=0.9).update(TOSSES)),
    "no evidence.*L1": lambda: (fp.LogisticRegression(l1_ratio=1).fit(X, HITS), None),
    "no log_evidence": lambda: (fp.Ridge().fit(X, Y), None),
    "impossible under every": lambda: [fp.Fixed(stats.bernoulli(p)).update([0, 1]) for p in (0, 1)],
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_their_cause(message):
    models = dict(zip("ab", REFUSALS[message](), strict=True))
    with pytest.raises(ValueError, match=message):
        fp.compare(models)


WIDE = RNG.normal(size=(120, 600))
NOISE = {"noise_variance": 1.0, **PROPER}


def stream(family, *parameters):
    return lambda rows, y, by: family(*parameters).update(y, by=by)


def regression(model, *parameters, table=X, given=None, **options):
    return lambda rows, y, by: model(*parameters, **options).fit(table[rows], y, by=by, **given or {})


def general(family, link=None, **options):
    return regression(fp.GLM, family, link, UNIT, **options)


PAIRS = {
    "linear": (regression(Bayes), regression(Bayes, table=X[:, :1], given={"sample_weight": 3.0}), Y),
    "far from zero": (regression(Bayes), regression(Bayes, table=X[:, :1]), Y + 1e9),
    "no intercept": (regression(Bayes, UNIT, **PROPER), regression(Bayes, UNIT, fit_intercept=False), Y + 1),
    "wide": (regression(Bayes, UNIT), regression(Bayes, Gaussian(0.1), table=WIDE), Y),
    "mixture": (regression(Bayes, UNIT), regression(Bayes, GaussianMixture([1, 1], [UNIT, Gaussian(1)])), Y),
    "normal and linear": (stream(fp.NormalInverseGamma), regression(Bayes, UNIT, **NOISE), Y),
    "linear and general": (regression(Bayes, UNIT), general("gaussian", given={"sample_weight": 0.1}), Y),
    "pooled": (lambda rows, y, by: fp.GLM(pooling="partial").fit(TABLE.iloc[rows], y, by=by),) * 2 + (Y,),
    "through the origin": (general("gaussian", fit_intercept=False),) * 2 + (Y,),
    "exposure": (general("poisson"), general("poisson", given={"exposure": 2.0}), COUNTS),
    "rate and Poisson": (stream(fp.GammaPoisson), general("poisson", intercept_prior=Gaussian(1, 9)), COUNTS),
    "theta": (stream(fp.GammaPoisson), stream(fp.BetaNegativeBinomial, 1, 1, 3), COUNTS),
    "negative binomial": (general(NegativeBinomial(2)), general(NegativeBinomial(2), table=X[:, :1]), COUNTS),
    "links": (general("binomial", **PROPER), general("binomial", "probit", **PROPER), HITS),
    "coin and die": (stream(fp.BetaBernoulli), stream(fp.DirichletCategorical, {1: 1, 0: 1}), HITS),
    "waits": (stream(fp.GammaExponential), stream(fp.NormalNormal), np.exp(Y)),
}


@pytest.mark.parametrize(
    ("name", "keyed"),
    [(name, keyed) for name in PAIRS for keyed in (False, True) if name != ("wide" if keyed else "pooled")],
)
def test_one_changed_value_is_seen_and_another_order_is_not(name, keyed):
    (first, second, y), rows = PAIRS[name], np.arange(120)
    changed = y.copy()
    changed[y.argmin()] = y.max()

    def fitted(make, rows, y):
        return make(rows, y[rows], SHOP[rows] if keyed else None)

    fp.compare({"a": fitted(first, rows, y), "b": fitted(second, rows[::-1], y)})
    with pytest.raises(ValueError, match="saw data with different" + f".*key '{SHOP[y.argmin()]}'" * keyed):
        fp.compare({"a": fitted(first, rows, y), "b": fitted(second, rows, changed)})


@pytest.mark.parametrize("make", [lambda: Bayes(UNIT), lambda: fp.GLM(prior=UNIT)])
def test_precisions_are_part_of_a_model_and_not_of_its_data(make):
    weights = np.tile([0.2, 1.8], 60)
    choices = {"true": weights, "reversed": weights[::-1], "none": None}
    assert (
        fp.compare({name: make().fit(X, Y / np.sqrt(weights), each) for name, each in choices.items()}).best == "true"
    )


def test_one_target_may_be_spelled_in_several_ways():
    models = {left: by_formula(f"{left} ~ u") for left in ("log(y)", "np.log( y )", "I(np.log(Q('y')))")}
    assert_allclose(list(fp.compare(models | {"array": Bayes().fit(X[:, :1], Y)}).probabilities.values()), 1 / 4)
    named = fp.LogisticRegression().fit(TABLE.assign(y=SHOP), "y")
    assert fp.compare({0: named, 1: fp.LogisticRegression().fit(X, SHOP)}).probabilities[0] == pytest.approx(0.5)
    assert fp.compare({0: Bayes().fit(X, Y), 1: Bayes().fit(X, np.float32(Y))}).probabilities[0] == pytest.approx(0.5)


def test_a_shared_flat_slope_cancels_whatever_its_units():
    def probability(scale):
        table = TABLE.assign(u=scale * TABLE.u)
        small, large = Bayes(Gaussian(precision=0)), fp.GLM(prior=Gaussian(precision=[1, 0]))
        models = {"small": small.fit(table[["u"]], Y), "large": large.fit(table[["v", "u"]], Y)}
        return fp.compare(models).probabilities["small"]

    assert probability(1) == pytest.approx(probability(1000))


def test_a_fitted_prior_is_remembered(tmp_path):
    models = coins(HITS, by=SHOP)
    models["bent"].fit_prior().save(tmp_path / "model")
    loaded = fp.load(tmp_path / "model")
    with pytest.raises(ValueError, match="learned by fit_prior"):
        fp.compare(models | {"bent": fp.BetaBernoulli(**loaded.parameters).merge(loaded)})


def test_a_key_with_no_evidence_is_named_or_left_out():
    with pytest.warns(fp.FitWarning):
        models = {C: fp.LogisticRegression(C).fit(X, HITS * (SHOP != "7"), by=SHOP) for C in (1, 2)}
    with pytest.raises(ValueError, match="NaN for the key '7', as its status is \"separated\""):
        fp.compare(models)
    verdict = fp.compare(models, undefined="nan")
    assert_array_equal(np.isnan(verdict.probabilities[1]), [False, True, False])
    assert verdict.best[1] is None
    assert_array_equal(np.isnan(verdict.predictive(X[:3], SHOP[:3])[:, 0]), [False, True, False])


@pytest.mark.parametrize("prior", [[1], [0, 0], [-1, 2], [np.nan, 1], "ab", {"fair": 1}])
def test_bad_priors(prior):
    with pytest.raises(ValueError, match="prior"):
        fp.compare(coins(), prior)


def test_bad_predictive_calls():
    verdict = fp.compare(models := coins())
    with pytest.raises(ValueError, match="no keys"):
        verdict.predictive(keys="a")
    with pytest.raises(ValueError, match="names 'typo'"):
        verdict.predictive(trials={"typo": 3})
    with pytest.raises(ValueError, match="'fair' takes no trials"):
        verdict.predictive(trials=3)
    with pytest.raises(ValueError, match="None of these models takes X"):
        verdict.predictive(3)
    with pytest.raises(ValueError, match="needs X"):
        fp.compare({"a": Bayes().fit(X, Y)}).predictive()
    models["bent"].learn_one(1)
    with pytest.raises(ValueError, match="'bent' has changed"):
        verdict.predictive()


@pytest.mark.parametrize(
    ("make", "y"),
    [
        (fp.LogisticRegression, HITS),
        (fp.LogisticRegression, COUNTS % 3),
        (lambda: fp.GLM("binomial", prior=UNIT), HITS),
        (lambda: fp.GLM("poisson", prior=UNIT), COUNTS),
        (lambda: fp.GLM(NegativeBinomial(2), prior=UNIT), COUNTS),
        (lambda: fp.GLM(StudentT(), prior=UNIT), Y),
    ],
)
def test_weights_that_multiply_the_likelihood_are_repeats(make, y):
    weighted = make().fit(X, y, np.full(120, 2.0))
    with pytest.raises(ValueError, match="total weights: 240 and 120"):
        fp.compare({"weighted": weighted, "plain": make().fit(X, y)})
    verdict = fp.compare({"weighted": weighted, "repeated": make().fit(np.tile(X, (2, 1)), np.tile(y, 2))})
    assert verdict.probabilities["weighted"] == pytest.approx(0.5, abs=1e-3)


def test_a_weighted_regression_is_compared_with_a_weighted_stream():
    sloped = fp.GLM("poisson", prior=UNIT, **PROPER).fit(X, COUNTS, 2, by=SHOP)
    fp.compare({"sloped": sloped, "flat": fp.GammaPoisson().update(COUNTS, 2, by=SHOP)})
    with pytest.raises(ValueError, match="total weights for the key '007'"):
        fp.compare({"sloped": sloped, "flat": fp.GammaPoisson().update(COUNTS, by=SHOP)})


def test_arguments_broadcast_against_the_keys():
    models = {a: fp.GammaPoisson(a, b).update([0, 0, 10, 10], by=[1, 1, 2, 2]) for a, b in ((1, 1), (50, 5))}
    means = fp.compare(models).predictive(exposure=[[1.0], [2.0]]).mean()
    assert_allclose(means, [[0.3333, 9.996], [0.6667, 19.99]], rtol=2e-3)


@pytest.mark.parametrize(
    ("labels", "other", "x"),
    [([1, 0], fp.BetaBernoulli, [1] * 9 + [0]), (range(1, 7), lambda: fp.Fixed(stats.randint(1, 7)), [6, 6, 6, 1])],
)
def test_labels_that_are_numbers_are_not_positions(labels, other, x):
    die, other = fp.DirichletCategorical(dict.fromkeys(labels, 1)).update(x), other().update(x)
    verdict = fp.compare({"die": die, "other": other})
    share = verdict.probabilities["die"]
    assert_allclose(verdict.predictive().mean(), share * die.mean() + (1 - share) * other.predictive().pmf(labels))


def test_words_are_not_averaged_with_numbers():
    words = fp.DirichletCategorical({"heads": 1, "tails": 1}).update(["heads"])
    with pytest.raises(ValueError, match="which is which"):
        fp.compare({"words": words, "numbers": fp.BetaBernoulli().update([1])}).predictive()


def test_precision_weights_that_average_one_are_not_taken_for_other_data():
    weights = np.linspace(0.5, 1.5, len(Y))
    models = {len(each): fp.GLM("gamma", prior=UNIT).fit(X, np.exp(Y), *each) for each in ([], [weights])}
    assert sum(fp.compare(models).probabilities.values()) == pytest.approx(1)


def test_large_poisson_fits_of_the_same_counts_are_compared():
    rng = np.random.default_rng(15)
    wide = rng.normal(size=(20_000, 14))
    counts = rng.poisson(np.exp(1.2 * wide[:, 0]))
    assert fp.compare({n: fp.GLM("poisson", prior=UNIT).fit(wide[:, :n], counts) for n in (1, 14)}).best == 1


@pytest.mark.parametrize("left", ["log(`y`)", "np.log(Q('y'))", "stored"])
def test_one_response_under_another_spelling_is_compared(left):
    table = pd.DataFrame({"x": X[:, 0], "y": np.exp(Y), "stored": Y})
    models = {side: Bayes(UNIT, 1.0, formula=f"{side} ~ x").fit(table) for side in ("log(y)", left)}
    assert fp.compare(models).probabilities[left] == pytest.approx(0.5)
