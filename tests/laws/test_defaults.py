"""Where a plain method answers wrongly in silence, the default must be right, or must say that it is not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit

import fastprob as fp
from fastprob.priors import Gaussian, Laplace

pytestmark = pytest.mark.filterwarnings("ignore::fastprob.FitWarning")


def by_event(model, X, y):
    for x, value in zip(X, y.tolist(), strict=True):
        model.learn_one(x, value)
    return model


@pytest.mark.parametrize("decay", [0.1, 0.9])
def test_a_decayed_variance_is_unbiased(rng, decay):
    table, by = pd.DataFrame(rng.normal(size=(60, 2))), rng.integers(3, size=60)
    X, stepped = table.to_numpy(), fp.Moments(decay=decay)
    for x, key in zip(X, by, strict=True):
        stepped.learn_one(x, key)
    first, second = (fp.Moments(decay=decay).update(X[part], by=by[part]) for part in (slice(25), slice(25, 60)))
    expected = [part.ewm(alpha=1 - decay).cov().iloc[-2:] for _, part in table.groupby(by)]
    for model in (stepped, first.merge(second), first.update(X[25:], by=by[25:])):
        assert_allclose(model.cov(), expected)
    path = table.groupby(by).transform(lambda column: column.ewm(alpha=1 - decay).var())
    assert_allclose(fp.rolling_moments(X, by=by, decay=decay).var(), path)


@pytest.mark.parametrize("gap", [0, 1, 200])
def test_two_rows_have_the_same_variance_however_far_apart_or_long_ago(gap):
    batch = fp.Moments(half_life=1).update([1, 4], time=[0, gap])
    events = fp.Moments(half_life=1).learn_one(4, time=gap).learn_one(1, time=0)
    variances = [model.var(time=gap + idle) for model in (batch, events) for idle in (0, 0.9, 500)]
    assert_allclose([*variances, fp.rolling_moments([1, 4], half_life=1, time=[0, gap]).var()[1]], 4.5)
    assert np.isnan(batch.var(time=5000))


def test_a_weight_is_still_a_repeat_under_a_half_life(rng):
    x, times, counts = rng.normal(size=20), rng.uniform(0, 9, 20), rng.integers(0, 4, 20)
    repeated = fp.Moments(half_life=2).update(x.repeat(counts), time=times.repeat(counts))
    assert_allclose(fp.Moments(half_life=2).update(x, counts, time=times).var(), repeated.var())


@pytest.mark.parametrize(("family", "y"), [("poisson", 1000), ("poisson", 0.01), ("binomial", 0.01)])
def test_an_idle_key_keeps_its_rate(family, y):
    def start():
        return fp.GLM(family, prior=Gaussian(), half_life=1).fit([[0]] * 50, [y] * 50, time=[0] * 50)

    for idle in (10, 20, 60):
        model = start()
        assert_allclose([model.predict_one([0], time=idle), *model.predict([[0]], time=idle)], y)
        a, b = (start().learn_one([0], y, sample_weight=1e-9, time=idle) for _ in range(2))
        assert_allclose(a.merge(b).predict([[0]]), y)


def test_a_run_of_one_label_leaves_a_stream_able_to_learn(rng):
    model = by_event(fp.LogisticRegression(decay=0.95), np.zeros((5000, 1)), np.zeros(5000))
    assert model.predict_proba_one([0])[1] < 1e-3
    by_event(model, np.zeros((200, 1)), np.arange(200) % 2)
    assert model.predict_proba_one([0])[1] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(("strength", "status"), [(0, "ok"), (1.5, "ok"), (1e9, "not_converged")])
def test_a_stream_whose_slopes_are_far_off_says_so(rng, tmp_path, centred, strength, status):
    X = rng.normal(size=(20_000, 4))
    y = rng.random(len(X)) < expit(strength * X[:, 0])
    model, exact = (fp.LogisticRegression(fit_intercept=centred) for _ in range(2))
    by_event(model, X, y).save(tmp_path / "model")
    assert exact.partial_fit(X, y).status_ == "ok"
    assert model.status_ == fp.load(tmp_path / "model").status_ == status
    assert (np.abs((model.coef_ - exact.coef_) / exact.coef_se_).max() < 1) == (status == "ok")


def test_a_stream_whose_slopes_reverse_says_so(rng):
    X = rng.normal(size=(4000, 2))
    y = rng.random(4000) < expit(X[:, 0] * np.repeat([3, -3], 2000))
    model = fp.LogisticRegression().fit(X[:2000], y[:2000])
    with pytest.warns(fp.FitWarning, match="moved far"):
        model.partial_fit(X[2000:], y[2000:])


@pytest.mark.parametrize("prior", [None, Gaussian(0.5), Laplace()])
@pytest.mark.parametrize(("rows", "keys"), [(40, 30), (30_000, 1)])
def test_students_fit_is_not_held_by_outliers_far_out_in_x(rng, rows, keys, prior):
    x, by = rng.normal(size=rows * keys), np.arange(rows * keys) % keys
    y, wild = x + rng.normal(size=len(x)), slice(len(x) // 20)
    x[wild], y[wild] = x[wild] + 15, y[wild] - 75
    model = fp.GLM(fp.families.StudentT(), prior=prior).fit(x[:, None], y, by=by)

    def loss(point, x, y):
        energy = 0 if prior is None else abs(point[0]) if isinstance(prior, Laplace) else (point[0] - 0.5) ** 2 / 2
        return energy - stats.t.logpdf(y, 4, point[0] * x + point[1], np.exp(point[2])).sum()

    for key in range(min(keys, 8)):
        own = x[by == key], y[by == key]
        ours = loss([*model.coef_[key], model.intercept_[key], np.log(model.dispersion_[key]) / 2], *own)
        assert ours < optimize.minimize(loss, [1, 0, 0], own).fun + 1e-4


def test_theta_is_never_worse_than_poissons(rng):
    X, by = rng.normal(size=(8000, 2)), np.arange(8000) // 8
    y = rng.poisson(np.exp(2 * X[:, 0]) * rng.exponential(size=8000))
    model, poisson = (fp.GLM(family).fit(X, y, by=by) for family in (fp.families.NegativeBinomial(), "poisson"))
    sound = model.status_ == "ok"
    assert sound.mean() > 0.8
    assert (model.log_likelihood_ > poisson.log_likelihood_ - 1e-5)[sound].all()


def test_rounding_does_not_choose_among_equal_alphas(rng):
    """Left out, one of two rows is predicted by the other, whatever the penalty."""
    model = fp.RidgeCV([3.0, 0.1, 10.0]).fit(rng.normal(size=(400, 2)), rng.normal(size=400), by=np.arange(400) // 2)
    assert (model.alpha_ == 3).all()
