"""What every streaming model promises: forgetting, new keys at any time, and sharing between threads."""

import enum
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp

pytestmark = pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
KINDS = {
    "moments": fp.Moments,
    "coin": fp.BetaBernoulli,
    "rate": fp.GammaPoisson,
    "categories": lambda **options: fp.DirichletCategorical([1, 2], **options),
    "normal": fp.NormalInverseGamma,
    "ridge": fp.Ridge,
    "bayesian": lambda **options: fp.BayesianLinearRegression(fp.priors.Gaussian(), 1.0, **options),
}
kinds = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def is_regression(model):
    return hasattr(model, "partial_fit")


def feed(model, x, **given):
    x = np.asarray(x, float)
    return model.partial_fit(x[:, None], 3 * x + 1, **given) if is_regression(model) else model.update(x, **given)


def feed_one(model, x, key, **given):
    return (
        model.learn_one(np.array([x]), 3 * x + 1, key, **given)
        if is_regression(model)
        else model.learn_one(x, key, **given)
    )


def counts(model):
    return model.n_obs_ if is_regression(model) else model.count()


def answers(model, **when):
    keys = model.keys_
    return (
        model.predict(np.full((len(keys), 1), 2.0), keys, **when)
        if is_regression(model)
        else np.array(model.mean(**when))
    )


@pytest.fixture
def events(rng):
    return (rng.random(60) < 0.4).astype(float), rng.choice(["a", "b", "c"], 60), rng.uniform(0, 20, 60)


@kinds
def test_decay_is_a_weight_however_rows_arrive(make, events):
    x, by, _ = events
    ages = pd.Series(by).groupby(by).cumcount(ascending=False).to_numpy()
    expected, stepped = feed(make(), x, by=by, sample_weight=0.9**ages), make(decay=0.9)
    for value, key in zip(x, by, strict=True):
        feed_one(stepped, value, key)
    first, second = feed(make(decay=0.9), x[:25], by=by[:25]), feed(make(decay=0.9), x[25:], by=by[25:])
    for model in (stepped, first.merge(second), feed(first, x[25:], by=by[25:])):
        assert_allclose(answers(model), answers(expected))
        assert_allclose(counts(model), pd.Series(0.9**ages).groupby(by).sum())


@kinds
@pytest.mark.parametrize("dated", [False, True])
def test_half_life_is_a_weight_in_any_order(make, events, dated):
    x, by, hours = events

    def clock(values):
        return pd.Timestamp("2026-03-01", tz="UTC") + pd.to_timedelta(values, "h") if dated else values

    half_life = "5h" if dated else 5
    stepped = make(half_life=half_life)
    for value, key, hour in zip(x, by, hours, strict=True):
        feed_one(stepped, value, key, time=clock(hour))
    a, b = (
        feed(make(half_life=half_life), x[part], by=by[part], time=clock(hours[part]))
        for part in (hours > 9, hours <= 9)
    )
    for model in (stepped, a.merge(b), b.merge(a)):
        for now, when in ((hours.max(), {}), (30.0, {"time": clock(30.0)})):
            expected = feed(make(), x, by=by, sample_weight=0.5 ** ((now - hours) / 5))
            assert_allclose(answers(model, **when), answers(expected), rtol=1e-7)
        with pytest.raises(ValueError, match="earlier than the latest"):
            answers(model, time=clock(1.0))


def test_an_idle_key_returns_to_its_prior():
    coin = fp.BetaBernoulli(2, 5, half_life=1).update([1] * 9, time=0)
    assert (coin.mean(), coin.mean(time=5000), coin.count(time=5000)) == (11 / 16, 2 / 7, 0)
    model = fp.BayesianLinearRegression(fp.priors.Gaussian(3.0), 1.0, fit_intercept=False, half_life=1)
    model.learn_one([1.0], 9.0, "idle", time=0).learn_one([1.0], 9.0, "busy", time=5000)
    assert_allclose([model.coef_[1], model.coef_se_[1]], [[3], [1]])
    assert model.learn_one([1.0], 5.0, "idle", time=5001).predict_one([1.0], "idle") == pytest.approx(4)


def test_absent_rows_do_not_move_the_clock():
    moments = fp.Moments(decay=0.5, missing="drop").update([1, np.nan, 100, 4], [1, 1, 0, 1]).learn_one(np.nan)
    assert (moments.count(), *moments.mean()) == (1.5, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fp.Moments(decay=1.5), "decay must be"),
        (lambda: fp.Moments(half_life="7"), "half_life must be"),
        (
            lambda: fp.Ridge().fit([[1]], [1]).learn_one([2], 2).set_params(alpha=2).learn_one(np.ones(1), 1.0),
            "alpha has changed",
        ),
        (
            lambda: fp.BayesianLinearRegression(fp.priors.Gaussian([0]), fit_intercept=False).sample_coef(),
            "noise_variance=",
        ),
        (lambda: fp.Moments(decay=0.5, half_life=1), "not both"),
        (lambda: fp.Moments(half_life=1).update([1]), "needs time="),
        (lambda: fp.Moments().update([1], time=[1]), "only with half_life"),
        (lambda: fp.Ridge().fit([[1]], [1], time=[1]), "only with half_life"),
        (lambda: fp.Moments(half_life=1).update([1], time=[np.nan]), "time has a NaN"),
        (lambda: fp.Moments(half_life=1).update([1], time=pd.to_datetime(["2020"])), "half_life must be a duration"),
        (lambda: fp.BetaBernoulli(decay=0.5).update([1]).log_evidence(), "undefined"),
        (lambda: fp.Ridge(decay=0.5).fit([[1], [2]], [1, 2]).aic_, "undefined"),
        (lambda: fp.BetaBernoulli(decay=0.5).merge(fp.BetaBernoulli()), "different decay"),
        (lambda: fp.BetaBernoulli(1, 2).merge(fp.BetaBernoulli(1, 3)), "different b"),
        (lambda: fp.BetaBernoulli().learn_one(1, "a").learn_one(1), "pass key="),
        (lambda: fp.BetaBernoulli().learn_one(1).learn_one(1, "a"), "started without keys"),
        (lambda: fp.BetaBernoulli().learn_one(1, "a").learn_one(1, 7), "the model knows text"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@kinds
def test_keys_arrive_one_by_one_and_in_batches(make, rng):
    model, by = make(), rng.integers(0, 150, 400)
    for part in np.split(by, 40):
        feed(model, np.ones(4), by=part[:4])
        for key in part[4:]:
            feed_one(model, 1.0, (int, np.int64, float)[key % 3](key))
    assert_array_equal([model.keys_, counts(model)], np.unique(by, return_counts=True))


def test_an_update_touches_only_its_own_keys():
    model = fp.BetaBernoulli().update(np.ones(10**7), by=np.arange(10**7) * 2)
    model.update([1], by=[1]).learn_one(1, 3)  # the first change copies the records and makes room
    tracemalloc.start()
    for step in range(5, 400, 4):
        model.update([1, 0], by=[step, 4]).learn_one(1, step + 2).mean(keys=[4, step])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6
    assert model.count(keys=4) == 100


@kinds
def test_threads_lose_nothing_and_see_no_half_update(make, tmp_path):
    model = feed(make(), [0, 0], by=[-1, -2])

    def work(thread):
        for step in range(40):
            feed(model, [1, 1, 0], by=[-1, -2, 1000 * thread + step + 1])
            for _ in range(50):
                feed_one(model, 1.0, 0)
            if step % 10 == 0:
                model.save(tmp_path / str(thread))
            seen = counts(fp.load(tmp_path / str(thread)) if step % 10 == 0 else model)
            assert seen[0] == seen[1]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert_array_equal(counts(model), [161, 161, 8000] + [1] * 160)


@pytest.mark.parametrize("batch", [1, 20])
def test_a_column_that_has_faded_out_does_not_blow_up(rng, batch):
    X = np.column_stack([rng.normal(size=16_000), np.r_[[1.0, 0] * 10, np.zeros(15_980)]])
    y, model, slopes = X @ [1, 5] + 0.1 * rng.normal(size=len(X)), fp.LinearRegression(decay=0.9), []
    for at in range(0, len(X), batch):
        model.learn_one(X[at], y[at]) if batch == 1 else model.partial_fit(X[at : at + batch], y[at : at + batch])
        if at % 500 == 100:
            slopes.append(model.coef_[1])
    assert np.abs(slopes).max() < 7
    assert (model.status_, slopes[-1]) == ("rank_deficient", 0)
    assert np.abs(fp.rolling_regression(X, y, decay=0.9 if batch == 1 else 0.5).coef[30:, 1]).max() < 9


@kinds
def test_events_with_a_null_key_or_time_can_be_dropped(make):
    model = feed_one(make(half_life="1D", missing="drop"), 1.0, 7, time="2026-01-01")
    for key, time in ((np.nan, "2026-01-01"), (7, pd.NaT), (7, np.nan)):
        feed_one(model, 1.0, key, time=time)
    assert list(counts(model)) == [1]


def test_one_moment_is_the_same_in_any_unit():
    for milliseconds in range(100):
        moment = np.datetime64("2026-01-01T00:00:11", "ms") + np.timedelta64(milliseconds, "ms")
        assert fp.Moments(half_life="1D").update([1], time=[moment.astype("M8[ns]")]).count(time=str(moment)) == 1


def test_names_are_adopted_from_the_first_table():
    table = pd.DataFrame({"a": [1.0], "b": [5.0]})
    assert_array_equal(fp.Moments().learn_one([1, 5]).update(table).update(table[["b", "a"]]).mean(), [1, 5])


def test_keys_of_another_width_or_class_find_their_own():
    class Arm(str, enum.Enum):  # noqa: UP042
        B = "b"

    model = fp.GammaPoisson().update([1, 1], by=np.array(["a", "b"])).learn_one(1, Arm.B).learn_one(1, "bb")
    assert (list(model.keys_), list(model.count())) == (["a", "b", "bb"], [1, 2, 1])
    narrow = fp.GammaPoisson().update([1], by=np.array([1], "i1"))
    assert list(narrow.count(keys=np.array([257, 1.5, 1]))) == [0, 0, 1]


def test_an_events_key_and_time_are_never_column_names():
    x, when = {"a": 1.0, "b": 2.0}, {"key": "a", "time": "2026-03-01"}
    for model in (fp.Ridge(half_life="1D").learn_one(x, 1.0, **when), fp.Moments(half_life="1D").learn_one(x, **when)):
        assert model.keys_.tolist() == ["a"]
