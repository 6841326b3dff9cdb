import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastprob as fp
from fastprob.distributions import Assortment, CountMixture, Mixture

TABLE = stats.rv_discrete(values=([0.5, 1.25, 90], [0.3, 0.6, 0.1]))


def squared(action, outcome):
    return (action - outcome) ** 2


def pinball(action, outcome):
    return np.maximum(0.8 * (outcome - action), 0.2 * (action - outcome))


@pytest.mark.parametrize(
    ("distribution", "mode"),
    [
        (stats.beta([3, 1, 0.5, 4, 0.8, 0.3], [9, 5, 3, 1, 0.3, 0.8]), [0.2, 0, 0, 1, 1, 0]),
        (stats.gamma([0.5, 1, 1.001, 1e4], scale=1e-9), [0, 0, 1e-12, 9999e-9]),
        (stats.lognorm(4), np.exp(-16)),
        (stats.cauchy(-1e6, 3), -1e6),
        (stats.triang(0.3), 0.3),
        (stats.truncnorm(-3, -1), -1),
        (stats.poisson([0.2, 3.5, 20000.5]), [0, 3, 20000]),
        (stats.betabinom(10, [0.5, 0.4, 5], [0.4, 0.5, 5]), [10, 0, 5]),
        (stats.betanbinom(1, 0.1, 1), 0),
        (stats.skellam(1, 30.2), -29),
        (TABLE, 1.25),
        (Mixture(np.array([[0.999, 0.001], [1, 0]]), stats.norm([0, 7.3], [1, 1e-4])), [7.3, 0]),
        (Mixture(np.array([0.5, 0.5]), stats.norm([1, 2], 1)), 1.5),
        (Mixture(np.array([0.7, 0.3]), Assortment([stats.t(3, 50), stats.expon(scale=0.1)])), 0),
        (CountMixture(np.array([0.1, 0.9]), stats.poisson([2.5, 100.5])), 100),
    ],
)
def test_the_mode_is_global(distribution, mode):
    assert_allclose(fp.decide(distribution, "zero_one"), mode, rtol=1e-5, atol=1e-7 * np.max(np.abs(mode)))


def test_no_point_of_a_random_mixture_is_higher_than_its_mode(rng):
    shape = 200, 4
    mixture = Mixture(rng.dirichlet(np.ones(4), 200), stats.norm(rng.normal(size=shape), rng.lognormal(-1, 1, shape)))
    highest = mixture.pdf(np.linspace(-4, 4, 2001)[:, None]).max(axis=0)
    assert (mixture.pdf(fp.decide(mixture, "zero_one")) >= highest * (1 - 1e-12)).all()


@pytest.mark.parametrize(
    "distribution",
    [
        stats.beta([3, 0.5], [9, 0.5]),
        stats.t(4, 1e4, 2),
        stats.nbinom([2, 30], 0.2),
        TABLE,
        Mixture(np.array([0.7, 0.3]), stats.norm([0, 50], [1, 0.01])),
        np.random.default_rng(0).gamma(2, size=(101, 2)),
    ],
)
def test_functions_agree_with_the_named_losses(distribution):
    assert_allclose(fp.decide(distribution, squared), fp.decide(distribution), rtol=1e-4)
    assert_allclose(fp.decide(distribution, pinball), fp.decide(distribution, "pinball", quantile=0.8), rtol=1e-4)


def test_functions_of_other_shapes():
    normal = stats.norm(1, 2)
    assert fp.decide(normal, lambda a, y: np.exp(y - a) + a - y) == pytest.approx(3, rel=1e-4)
    assert fp.decide(normal, lambda a, y: (a - y + 500) ** 2) == pytest.approx(-499)
    assert fp.decide(normal, squared, bounds=(2, np.inf)) == 2
    assert fp.decide(stats.poisson(3), lambda a, y: max(3 * (y - a), a - y)) == pytest.approx(4)
    assert fp.decide(stats.bernoulli(0.3), lambda a, y: -np.log(np.where(y, a, 1 - a))) == pytest.approx(0.3)
    assert fp.decide(stats.poisson(3), lambda a, y: np.mean((a - y) ** 2)) == pytest.approx(3)
    humps = Mixture(np.array([0.6, 0.4]), stats.norm([0, 10], [2, 0.1]))
    assert fp.decide(humps, lambda a, y: -np.exp(-((a - y) ** 2))) == pytest.approx(10, abs=1e-3)


def test_given_actions():
    def loss(action, damage):
        return 3 if action == "insure" else damage

    assert list(fp.decide(stats.expon(scale=[2.9, 3.1]), loss, actions=["insure", "risk it"])) == ["risk it", "insure"]
    assert fp.decide(stats.norm(2.6), squared, actions=range(9)) == 3
    assert fp.decide(["a", "b", "b"], lambda a, y: a != y, actions=["a", "b"]) == "b"


def test_a_joint_posterior_gives_a_pair():
    model = fp.NormalInverseGamma(0, 1, 2, 2).update([1.0, 4.0])
    assert fp.decide(model.posterior()) == pytest.approx(tuple(model.mean()))


def test_draws():
    assert_array_equal(fp.decide([[3, 1], [1, 1], [3, 1], [2, 1]], "zero_one"), [3, 1])
    assert fp.decide(["7", "007", "007"], "zero_one") == "007"
    assert fp.decide([1.0, 2.0, 30.0], "absolute") == 2


def test_loss_matrices():
    loss, actions = [[0, 10], [1, 0], [0.5, 0.5]], ["pass", "block", "review"]
    chances = np.array([0.01, 0.9, 0.3])
    assert list(fp.decide(np.column_stack([1 - chances, chances]), loss, actions=actions)) == actions
    assert_array_equal(fp.decide(stats.bernoulli(chances), loss), [0, 1, 2])
    assert fp.decide([0.1, 0.9], loss, actions=actions) == "block"
    die = fp.DirichletCategorical([1, 5, 2])
    assert fp.decide(die.predictive(), 1 - np.eye(3)) == fp.decide(die.posterior(), 1 - np.eye(3)) == 1
    assert_allclose(fp.decide(die.posterior()), die.mean())
    assert_array_equal(fp.decide([[np.nan, np.nan], [0, 1]], loss), [np.nan, 1])


@pytest.mark.parametrize("loss", ["squared", "absolute", "zero_one", squared])
@pytest.mark.parametrize("distribution", [stats.norm([np.nan, 2.0]), stats.binom(4, [np.nan, 0.5]), [[np.nan, 2]]])
def test_a_nan_group_does_not_stop_the_others(distribution, loss):
    assert_allclose(fp.decide(distribution, loss), [np.nan, 2], rtol=1e-5)


@pytest.mark.parametrize(
    ("distribution", "loss", "options", "message"),
    [
        (stats.t([3, 1]), "squared", {}, "index 1 has no finite mean"),
        (stats.cauchy(), squared, {}, "not finite"),
        (stats.cauchy(), pinball, {"actions": [0, 1]}, "not finite"),
        (stats.norm(), lambda a, y: y - a, {}, "keeps falling"),
        (stats.norm(), lambda a, y: np.log(y), {"actions": [1]}, "NaN"),
        (stats.norm(), "huber", {}, "must be one of"),
        (stats.norm(), "pinball", {}, "needs quantile"),
        (stats.norm(), "pinball", {"quantile": 1}, "between 0 and 1"),
        (stats.norm(), "squared", {"actions": [1]}, "function or a matrix"),
        (stats.norm(), squared, {"bounds": (1, 0)}, "bounds"),
        (stats.norm(), np.eye(2), {}, "continuous"),
        (stats.poisson(1), np.eye(2), {}, "sum to 1"),
        (stats.dirichlet([1, 2]), "absolute", {}, "multivariate"),
        (stats.beta, "squared", {}, "frozen"),
        ([stats.norm()], "squared", {}, "frozen"),
        ([0.2, 0.8], "zero_one", {}, "loss matrix"),
        ([0.2, 0.8], np.eye(3), {}, "3 class probabilities"),
        ([1, np.nan], "squared", {}, "Draw 1"),
        (np.ma.masked_equal([1, 2, 99], 99), "squared", {}, "masked"),
        ([2**60, 2**60 + 1], squared, {}, "lose digits"),
        (stats.t(30), lambda a, y: np.exp(y - a) - (y - a) - 1, {}, "not finite"),
        (stats.geom(0.6), lambda a, y: np.exp(y - a) - (y - a) - 1, {}, "not finite"),
        (stats.multinomial(3, [0.4, 0.6]), "zero_one", {}, "one trial"),
        (stats.normal_inverse_gamma(0, 1, 0.4, 1), "squared", {}, "on a marginal"),
        (pd.Series({"a": 0.5, "b": 0.5}), pd.DataFrame(np.eye(2), columns=["a", "c"]), {}, "the columns"),
        ([0.5, 0.5], pd.DataFrame(np.eye(2), ["a", "b"]), {"actions": ["b", "a"]}, "in the order"),
    ],
)
def test_refusals(distribution, loss, options, message):
    with pytest.raises(ValueError, match=message):
        fp.decide(distribution, loss, **options)


def test_integers_do_not_wrap_around():
    small = np.array([3, 4, 5, 6, 7], np.uint8)
    assert fp.decide(small, lambda a, y: abs(a - y), actions=[3, 5, 7]) == 5
    assert fp.decide(30 * small, lambda a, y: a * a - 2 * a * y, actions=30 * small) == 150
    for kind, unit in ((np.int32, 10**5), (np.int64, 10**10)):
        assert fp.decide(small.astype(kind) * unit, squared, actions=[3 * unit, 5 * unit, 7 * unit]) == 5 * unit


@pytest.mark.parametrize(
    ("distribution", "edge", "cost"),
    [
        (stats.norm(), 7.5, 1e16),
        (Mixture(np.array([0.5, 0.5]), Assortment([stats.norm(), stats.norm(-1)])), 12, 1e36),
        (stats.poisson(1), 80, 1e130),
    ],
)
def test_a_rare_disaster_counts(distribution, edge, cost):
    def loss(action, outcome):
        return cost * (outcome > edge) if action == "wait" else np.ones_like(outcome)

    assert fp.decide(distribution, loss, actions=["wait", "build"]) == "build"


@pytest.mark.parametrize(
    ("distribution", "mode"),
    [
        (stats.poisson([100.5, 20000.5]), [100, 20000]),
        (stats.binom(100, 0.3), 30),
        (stats.poisson(3.3, loc=0.5), 3.5),
        (stats.poisson(3.3, [0.1, 2]), [3.1, 5]),
        (np.append(np.arange(1000), 617), 617),
    ],
)
def test_an_exact_hit_is_likeliest_at_the_mode(distribution, mode):
    assert_allclose(fp.decide(distribution, lambda a, y: a != y), mode)
    assert_allclose(fp.decide(distribution, "zero_one"), mode)


def test_the_best_outcome_need_not_be_the_likeliest():
    outcomes, counts = np.arange(3000), stats.poisson(2000.5)
    assert fp.decide(counts, lambda a, y: -(y**9) * (a == y)) == (outcomes**9.0 * counts.pmf(outcomes)).argmax()


def test_classes_are_matched_by_label():
    loss = pd.DataFrame({"bad": [10, 0], "good": [0, 1]})
    chances = pd.DataFrame({"good": [0.99, 0.01], "bad": [0.01, 0.99]})
    assert_array_equal(fp.decide(chances, loss), [0, 1])
    assert fp.decide(chances.iloc[0], loss) == 0
    assert fp.decide(stats.bernoulli(0.01), loss.set_axis([1, 0], axis=1)) == 0


def test_dirichlets_by_key():
    dice = fp.DirichletCategorical([1, 1, 1]).update([2, 2, 1], by=["a", "a", "b"])
    assert_array_equal(fp.decide(dice.predictive(), "zero_one"), [2, 1])
    assert_array_equal(fp.decide(dice.posterior(), 1 - np.eye(3)), [2, 1])
    assert_allclose(fp.decide(dice.posterior()), dice.mean())


@pytest.mark.parametrize("table", [[[0, 10], [1, 0]], np.array([[0, 10], [1, 0]])])
def test_outcomes_can_be_indices(table):
    assert fp.decide(stats.bernoulli(0.3), lambda a, y: table[a][y], actions=[0, 1]) == 1


@pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="needs a newer scipy")
@pytest.mark.parametrize("loss", ["squared", "absolute", "zero_one", squared])
def test_random_variables(loss):
    assert fp.decide(stats.Normal(mu=1, sigma=2), loss) == pytest.approx(1, rel=1e-4)
    assert fp.decide(stats.Binomial(n=10, p=0.3), loss) == pytest.approx(3, rel=1e-4)
