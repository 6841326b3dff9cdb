import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.multiclass import OneVsRestClassifier

import fastprob as fp
from benchmarks import reference
from fastprob.priors import Gaussian, Jeffreys, Laplace
from tests.glm.cases import FAMILIES, draw
from tests.glm.streaming import distance, stream
from tests.helpers import classification, errors, regression, terms


def test_events_without_an_intercept_are_the_plain_laplace_filter(rng):
    X, y = classification(rng, 300, 11)
    model = stream(fp.LogisticRegression(0.5, fit_intercept=False).partial_fit(X[:0], y[:0]), 1, X, y)
    mode, covariance = reference.laplace_filter(X, y, 2.0)
    assert_allclose(model.coef_[0], mode, atol=1e-6)
    assert_allclose(model.coef_cov_[0], covariance, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"intercept_prior": Gaussian(1, 2)}])
def test_a_first_batch_is_the_fit(rng, options):
    (X, y), by = classification(rng, 400, 4), np.arange(400) % 3
    model, exact = (fp.LogisticRegression(**options) for _ in range(2))
    model.partial_fit(X, y, by=by), exact.fit(X, y, by=by)
    for name in ("coef_", "intercept_", "coef_cov_", "intercept_se_", "n_obs_", "keys_", "rank_"):
        assert_allclose(getattr(model, name), getattr(exact, name), rtol=1e-9, atol=1e-12)
    assert_allclose(model.predict_proba(X, by, integrate=True), exact.predict_proba(X, by, integrate=True))


@pytest.mark.parametrize("size", [1, 7])
@pytest.mark.parametrize("decay", [None, 0.9])
@pytest.mark.parametrize("level", [None, Gaussian(1, 2)])
def test_gaussian_noise_is_exact(rng, size, decay, level):
    (X, y), root, weights = regression(rng, 60, 3), rng.normal(size=(3, 3)), rng.uniform(0.5, 2, 60)
    options = {"prior": Gaussian([1, 0, -1], root @ root.T), "intercept_prior": level, "decay": decay}
    model = stream(fp.GLM(**options), size, X, y + 100, sample_weight=weights)
    discounts = (decay or 1) ** np.arange(60)[::-1]
    exact = fp.GLM(**options | {"decay": None}).fit(X, y + 100, weights * discounts)
    assert_allclose(terms(model), terms(exact), rtol=1e-8)
    assert_allclose(model.n_obs_, discounts.sum())
    assert_allclose(model.coef_cov_ / model.dispersion_, exact.coef_cov_ / exact.dispersion_, rtol=1e-7)
    assert_allclose(model.dispersion_, fp.GLM(**options).fit(X, y + 100, weights).dispersion_, rtol=1e-6)


@pytest.mark.parametrize("size", [1, 200])
@pytest.mark.parametrize(
    ("name", "link"),
    [
        *((name, "log") for name in FAMILIES if name != "binomial"),
        *(("binomial", link) for link in ("probit", "cloglog")),
    ],
)
def test_every_family_comes_close_to_its_fit(rng, name, link, size):
    X, y, offset = draw(rng, name, link, 1000)
    model, exact = (fp.GLM(FAMILIES[name][0], link, Gaussian()) for _ in range(2))
    stream(model, size, X, y, offset=offset), exact.fit(X, y, offset=offset)
    assert distance(model, exact) < 0.5
    assert_allclose(errors(model), errors(exact), rtol=0.06)
    assert model.predict_one(X[0], offset=0.1) == pytest.approx(model.predict(X[:1], offset=0.1)[0])


@pytest.mark.parametrize("size", [1, 250])
@pytest.mark.parametrize(
    ("strength", "level", "scale", "most"), [(1.5, 0, 1, 0.5), (7, 0, 1, 1.5), (1.5, -5.5, 1, 1.5), (1.5, 0, 1e5, 0.7)]
)
def test_strong_signals_rare_positives_and_unscaled_columns(rng, size, strength, level, scale, most):
    X = rng.normal(size=(5000, 5))
    y = rng.random(5000) < expit(level + X.sum(axis=1) * strength / 5**0.5)
    X = (X + 50) * scale ** np.linspace(0, 1, 5)
    model = stream(fp.LogisticRegression(), size, X, y)
    assert model.status_ == "ok"
    assert distance(model, fp.LogisticRegression().fit(X, y)) < most


def test_sorted_labels_keep_both_classes_and_are_reported(rng):
    X, y = classification(rng, 4000, 3)
    X, y = X[np.argsort(y)], np.sort(y)
    exact, by_event = fp.LogisticRegression().fit(X, y), stream(fp.LogisticRegression(), 1, X, y)
    with pytest.warns(fp.FitWarning, match="sorted by y"):
        by_batch = stream(fp.LogisticRegression(), 500, X, y)
    for model in (by_event, by_batch):
        assert model.status_ == "not_converged"
        assert np.corrcoef(model.decision_function(X), exact.decision_function(X))[0, 1] > 0.7
        assert 0.3 < model.predict_proba(X)[:, 1].mean() < 0.7


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.parametrize("size", [1, 100])
def test_a_rate_alone_is_right_in_any_order(size):
    y = np.repeat([0, 1], [700, 300])
    model = stream(fp.LogisticRegression(), size, np.zeros((1000, 1)), y)
    assert model.predict_proba_one([0])[1] == pytest.approx(0.3, abs=0.02)


def test_partial_fit_continues_from_fit_and_fit_starts_again(rng):
    X, y = classification(rng, 2000, 3)
    model, exact = fp.LogisticRegression().fit(X[:1000], y[:1000]), fp.LogisticRegression().fit(X, y)
    assert distance(stream(copy.copy(model), 1, X[1000:], y[1000:]), exact) < 0.1
    assert distance(model.partial_fit(X[1000:], y[1000:]), exact) < 0.1
    assert model.n_obs_ == 2000
    assert model.fit(X, y).deviance_ == exact.deviance_
    with pytest.raises(ValueError, match="changed since it was fitted"):
        model.set_params(C=5).partial_fit(X, y)


@pytest.mark.parametrize("size", [1, 50])
def test_keys_learn_apart(rng, size):
    (X, y), by = classification(rng, 300, 3), np.repeat(["b", "c", "a"], 100)
    model = stream(fp.LogisticRegression(), size, X, y, by)
    assert model.keys_.tolist() == ["a", "b", "c"]
    alone = fp.LogisticRegression().partial_fit(X[:0], y[:0])
    assert_allclose(terms(model)[0], terms(stream(alone, size, X[200:], y[200:])))
    chances = [*model.predict_proba(X[:1], ["a"]), [0.5, 0.5]]
    for x, key, chance in zip(X, ["a", "new"], chances, strict=False):
        assert_allclose(list(model.predict_proba_one(x, key).values()), chance)
    assert len(model.keys_) == 3


@pytest.mark.parametrize("size", [1, 40])
def test_a_half_life_takes_times_in_any_order_and_never_forgets_the_prior(rng, size):
    X, times, exposure = rng.normal(size=(800, 2)), rng.uniform(0, 20, 800), rng.uniform(1, 3, 800)
    y = rng.poisson(exposure * np.exp(X @ [0.3, -0.2]))
    options = {"prior": Gaussian(0.5), "intercept_prior": Gaussian()}
    model = stream(fp.GLM("poisson", **options, half_life=10), size, X, y, exposure=exposure, time=times)
    weights = 0.5 ** ((times.max() - times) / 10)
    exact = fp.GLM("poisson", **options).fit(X, y, weights, exposure=exposure)
    assert distance(model, exact) < 0.2
    assert model.n_obs_ == pytest.approx(weights.sum())
    assert_allclose(terms(copy.copy(model).fit(X, y, exposure=exposure, time=times)), terms(exact), rtol=1e-7)
    for time in (1000, 1e6):
        assert_allclose(model.predict(X, exposure=1, time=time), np.exp(X.sum(axis=1) / 2))
        assert model.predict_one(X[0], exposure=1, time=time) == pytest.approx(np.exp(X[0].sum() / 2))
    with pytest.raises(ValueError, match="earlier than the latest"):
        model.predict(X, exposure=1, time=0)


def test_decay_follows_a_change(rng):
    X = rng.normal(size=(4000, 2))
    y = rng.random(4000) < expit(X[:, 0] * np.repeat([2, -1], 2000))
    model, exact = stream(fp.LogisticRegression(decay=0.995), 1, X, y), fp.LogisticRegression(decay=0.995).fit(X, y)
    assert distance(model, exact) < 0.5
    assert_allclose(errors(model), errors(exact), rtol=0.15)


def test_merging_counts_the_prior_once(rng):
    (X, y), by = regression(rng, 90, 3), np.arange(90) // 30
    a, b, exact = (fp.GLM(prior=Gaussian(1, 5)) for _ in range(3))
    merged = a.fit(X[:40], y[:40], by=by[:40]).merge(stream(b, 1, X[40:], y[40:], by[40:]))
    exact.fit(X, y, by=by)
    for name in ("coef_", "intercept_", "coef_se_", "dispersion_", "n_obs_"):
        assert_allclose(getattr(merged, name), getattr(exact, name), rtol=1e-7)
    X, y = classification(rng, 2000, 3)
    a, b = (fp.LogisticRegression().fit(X[part::2], y[part::2]) for part in (0, 1))
    assert distance(a.merge(b), fp.LogisticRegression().fit(X, y)) < 0.2
    with pytest.raises(ValueError, match="different classes"):
        a.merge(b.fit(X, y + 1))


def test_a_logistic_bandit_learns_from_the_prior(rng):
    truth, model = np.array([[2.0, 0], [-2, 0], [0, 2]]), fp.LogisticRegression(intercept_prior=Gaussian())
    model.partial_fit(np.empty((0, 2)), [], by=[])
    slopes, intercepts = model.sample_coef(4000, rng, keys="unseen", return_intercept=True)
    assert_allclose([*slopes.std(axis=0), intercepts.std()], 1, atol=0.05)
    regrets = []
    for x in rng.normal(size=(600, 2)):
        slopes, intercepts = model.sample_coef(rng=rng, keys=[0, 1, 2], return_intercept=True)
        arm, chances = int(np.argmax(slopes @ x + intercepts)), expit(truth @ x)
        model.learn_one(x, rng.random() < chances[arm], arm)
        regrets.append(chances.max() - chances[arm])
    assert np.mean(regrets[300:]) < 0.02


def test_an_events_text_is_never_a_column_name():
    model = fp.LogisticRegression(half_life="1D")
    model.learn_one({"a": 1.0, "b": 0.0}, "a", "b", classes=["a", "b"], time="2026-03-01")
    assert model.keys_.tolist() == ["b"]
    assert model.predict_one({"a": 1.0, "b": 0.0}, "b", time="2026-03-02") == "a"


def test_answers_before_any_data():
    model = fp.GLM("poisson", prior=Gaussian([1, 2]), intercept_prior=Gaussian())
    assert model.predict_one([1, 1], "key") == pytest.approx(np.exp(3))
    assert model.sample_coef(5, 0).shape == (5, 2)
    assert model.sample_coef(keys=["a", "b", "c"]).shape == (3, 2)
    assert fp.LogisticRegression().predict_proba_one({"a": 1.0}) == {False: 0.5, True: 0.5}
    with pytest.raises(NotFittedError):
        fp.GLM("poisson").predict_one([1, 1])
    model.set_params(intercept_prior=None)
    for call in (lambda: model.predict_one([1, 1]), lambda: model.predict_one([1, 1], "key"), model.sample_coef):
        with pytest.raises(NotFittedError, match="intercept_prior"):
            call()
    assert np.isnan([model.set_params(unseen="nan").predict_one([1, 1]), *model.sample_coef()]).all()
    assert np.isnan(fp.LogisticRegression(unseen="nan").predict_one([1, 1]))


@pytest.mark.parametrize("family", ["gamma", "poisson", "gaussian"])
def test_a_stream_makes_up_no_mean_for_a_key_without_rows(rng, family):
    X, y, by = rng.normal(size=(60, 2)), rng.poisson(1000, 60), np.arange(60) % 2
    with pytest.warns(fp.FitWarning, match="1 empty"):
        model = fp.GLM(family, prior=Gaussian(), decay=0.9999).fit(X, y, by, by)
    assert model.status_.tolist() == ["empty", "ok"]
    for call in (model.predict, model.predict_interval, model.predictive, lambda X, by: model.predict_one(X[0], 7)):
        with pytest.raises(ValueError, match="key 7"):
            call(X[:1], [7])
    with pytest.raises(ValueError, match="keys holds the key 7"):
        model.sample_coef(keys=[1, 7])
    model.set_params(unseen="nan")
    for answers in (
        model.predict(X[:3], [0, 1, 7]),
        model.predict(X[:3], [0, 1, 7], integrate=True),
        model.sample_coef(keys=[0, 1, 7])[:, 0],
        *([model.predict_one(X[0], key) for key in (0, 1, 7)] for _ in range(2)),
    ):
        assert np.isnan(answers).tolist() == [True, False, True]
    assert np.isnan([*model.coef_[0], *model.coef_se_[0]]).all()
    assert model.learn_one(X[0], 900, 0).predict_one(X[0], 0) == pytest.approx(900, rel=0.01)
    assert model.set_params(intercept_prior=Gaussian(2)).fit(X, y, by, by).status_.tolist() == ["ok", "ok"]
    assert_allclose(model.predict_link(X[:2], [0, 7]), 2)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_classifier_gives_even_odds_for_a_new_keys_event(rng, method):
    X, y = classification(rng, 60, 2)
    model = getattr(fp.LogisticRegression(missing="drop"), method)(X, y, by=[0] * 60)
    assert model.predict_proba_one(X[0], 7) == {0: 0.5, 1: 0.5}
    assert np.isnan(model.predict_one([np.nan, 1], 7))
    with pytest.raises(ValueError, match="key 7"):
        model.predict_proba(X[:1], [7])
    assert np.isnan(model.set_params(unseen="nan").predict_proba_one(X[0], 7)[1])


@pytest.mark.parametrize(
    ("options", "slope", "variance"),
    [
        ({}, 0.5, 0.75),
        ({"cov_type": "HC1"}, 0.5, 0.75),
        ({"family": fp.families.NegativeBinomial()}, 0.5, 0.75),
        ({"family": fp.families.StudentT()}, 0.5, None),
        ({"family": "gamma", "link": "inverse"}, 0.5, None),
        ({"prior": Laplace()}, 0.0, None),
        ({"prior": [Gaussian(0.5, 4), Laplace()]}, 0.25, None),
    ],
)
def test_a_fit_gives_a_proper_prior_to_a_new_key_whatever_the_other_rows(rng, options, slope, variance):
    X, y, by = rng.random((90, 2)), rng.geometric(0.2, 90), np.arange(90) % 2
    model = fp.GLM(**{"family": "poisson", "prior": Gaussian(0.5, 4), **options}, intercept_prior=Gaussian(1, 4))
    with pytest.warns(fp.FitWarning, match="empty"):
        model.fit(X, y, by, by)
    ones = np.ones((3, 2))
    assert_allclose(model.predict_link(ones, [0, 1, 7]), [*model.predict_link(ones[:2], [0, 1]), 1 + 2 * slope])
    if variance:
        expected = [*model.predict(ones[:2], [0, 1], integrate=True), np.exp(2 + variance / 2)]
        assert_allclose(model.predict(ones, [0, 1, 7], integrate=True), expected)
        assert_allclose(np.cov(model.sample_coef(9000, 0, keys=[7, 8])[..., 0].T), np.eye(2) / 4, atol=0.02)


def test_a_forgotten_key_has_no_mean():
    model = fp.GLM("gamma", prior=Gaussian(), half_life=1).learn_one([0], 1000, time=0)
    for time, mean in ((60, 1000), (110, np.nan), (1e6, np.nan)):
        assert_allclose([model.predict_one([0], time=time), *model.predict([[0]], time=time)], mean)


def test_a_fit_by_sgd_does_not_become_a_stream(rng):
    X, y = regression(rng, 50, 2)
    model = fp.GLM(prior=Gaussian(), solver="sgd").fit(X, y).set_params(solver="newton")
    with pytest.raises(ValueError, match="settings have changed"):
        model.partial_fit(X, y)


def test_a_stream_is_never_separated(rng):
    (X, y), by = classification(rng, 60, 2), np.arange(60) % 2
    with pytest.warns(fp.FitWarning, match="separated"):
        model = fp.LogisticRegression().fit(X, y * by, by=by)
    before = terms(model)[0]
    for each in (fp.LogisticRegression().partial_fit(X, y * by, by=by), model.partial_fit(X, y, by=[1] * 60)):
        assert each.status_.tolist() == ["ok", "ok"]
        assert_allclose(terms(each)[0], before)


def test_a_fit_draws_for_chosen_keys(rng):
    (X, y), by = classification(rng, 2000, 2), np.arange(2000) % 2
    model = fp.LogisticRegression().fit(X, y, by=by)
    assert_array_equal(model.sample_coef(3, 0, keys=[1, 0]), model.sample_coef(3, 0)[:, ::-1])
    with pytest.raises(ValueError, match="key 7"):
        model.sample_coef(keys=7)
    model.set_params(intercept_prior=Gaussian(1)).fit(X, y, by=by)
    assert model.predict_proba_one(X[0], 7)[1] == pytest.approx(expit(1))
    assert np.isfinite(model.deviance_).all()


def test_tables_names_labels_and_dropped_rows(rng):
    X, y = classification(rng, 200, 2)
    table = pd.DataFrame(X, columns=["u", "v"]).assign(y=np.where(y, "yes", "no"))
    model, plain = fp.LogisticRegression(missing="drop"), fp.LogisticRegression()
    with pytest.raises(ValueError, match="name both in classes="):
        model.learn_one({"u": 1, "v": 2}, "yes")
    model.partial_fit(table[:100], "y").partial_fit(table[100:].reindex(range(100, 210))[["y", "v", "u"]])
    model.learn_one({"v": 2, "u": 1}, "yes").learn_one([np.nan, 1], "no").learn_one([1, 1], None)
    stream(plain, 100, X, y).learn_one([1, 2], 1)
    assert_allclose(terms(model), terms(plain))
    assert model.n_obs_ == 201
    assert model.predict_one({"u": 1, "v": 2}) == ["no", "yes"][int(plain.predict_one([1, 2]))]
    assert np.isnan(model.predict_one([np.nan, 1]))


@pytest.mark.parametrize("options", [{}, {"decay": 0.9}, {"half_life": 20}])
def test_a_restart_continues_bit_for_bit(rng, tmp_path, options):
    (X, y), by = classification(rng, 120, 3), np.arange(120) * 7 % 4

    def run(restart):
        model = fp.LogisticRegression(**options)
        for number, part in enumerate(np.split(np.arange(120), 4)):
            when = {"time": part} if "half_life" in options else {}
            model = restart(stream(model, 10 if number % 2 else 1, X[part], y[part], by[part], **when))
        return terms(model), model.coef_se_, model.n_obs_

    def through_file(model):
        model.save(tmp_path / "model")
        return fp.load(tmp_path / "model")

    for restart in (through_file, lambda model: pickle.loads(pickle.dumps(model))):
        for ours, theirs in zip(run(restart), run(lambda model: model), strict=True):
            assert_array_equal(ours, theirs)


def test_threads_lose_no_update(rng):
    (X, y), by = regression(rng, 1200, 3), np.arange(1200) % 5
    model = fp.GLM(prior=Gaussian()).fit(X[:200], y[:200], by=by[:200])
    with ThreadPoolExecutor(4) as pool:
        parts = np.split(np.arange(200, 1200), 4)
        list(pool.map(lambda size, part: stream(model, size, X[part], y[part], by[part]), (1, 25, 1, 50), parts))
    assert_allclose(terms(model), terms(fp.GLM(prior=Gaussian()).fit(X, y, by=by)), rtol=1e-7)
    assert model.n_obs_.sum() == 1200


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (fp.LogisticRegression(np.inf), "finite C"),
        (fp.LogisticRegression(l1_ratio=0.5), "L1"),
        (fp.LogisticRegression(cov_type="HC0"), "residual"),
        (fp.LogisticRegression(pooling="partial"), "pooling"),
        (fp.LogisticRegression(solver="sgd"), "no posterior"),
        (fp.GLM("poisson"), "prior of full rank"),
        (fp.GLM("poisson", prior=Gaussian(0, [1, 0])), "prior of full rank"),
        (fp.GLM("poisson", prior=Laplace()), "L1"),
        (fp.GLM("poisson", prior=Jeffreys()), "Jeffreys"),
        (fp.GLM("poisson", "identity", Gaussian()), "out of range"),
        (fp.GLM(fp.families.NegativeBinomial(), prior=Gaussian()), "theta"),
        (fp.GLM(fp.families.StudentT(), prior=Gaussian()), "scale"),
    ],
)
def test_what_cannot_stream_says_why(model, reason):
    X, y = np.eye(2), [0, 1]
    assert not hasattr(model, "partial_fit")
    for call in (
        lambda: model.partial_fit(X, y),
        lambda: model.learn_one(X[0], 1),
        lambda: copy.copy(model).set_params(decay=0.9).fit(X, y),
    ):
        with pytest.raises(ValueError, match=reason):
            call()


def test_many_classes_are_refused():
    assert (
        OneVsRestClassifier(fp.LogisticRegression())
        .partial_fit(np.eye(3), [0, 1, 2], [0, 1, 2])
        .score(np.eye(3), [0, 1, 2])
        == 1
    )
    with pytest.raises(ValueError, match="two classes only"):
        fp.LogisticRegression().partial_fit(np.eye(3), [0, 1, 2])
    with pytest.raises(ValueError, match="two classes only"):
        fp.LogisticRegression().fit(np.eye(3), [0, 1, 2]).learn_one([1, 0, 0], 1)


def test_bad_input_leaves_the_model_as_it_was(rng):
    X, y = classification(rng, 50, 2)
    counts, labels = (
        stream(model, 1, X, y, ["a"] * 50) for model in (fp.GLM("poisson", prior=Gaussian()), fp.LogisticRegression())
    )
    before = terms(counts), terms(labels)
    for key in ("a", "new"):
        for message, call, arguments, options in (
            ("NaN", counts.learn_one, (np.array([np.nan, 1]), 1.0, key), {}),
            ("3 features", counts.learn_one, (np.ones(3), 1.0, key), {}),
            ("at least 0", counts.learn_one, (X[0], -1.0, key), {}),
            ("negative", counts.learn_one, (X[0], 1.0, key), {"sample_weight": -1.0}),
            ("these have exposure", counts.learn_one, (X[0], 1.0, key), {"exposure": 2.0}),
            ("only with half_life", counts.learn_one, (X[0], 1.0, key), {"time": 2.0}),
            ("pass key=", counts.learn_one, (X[0], 1.0), {}),
            ("infinity", counts.partial_fit, ([[1, 2], [np.inf, 1]], [1, 1]), {"by": ["a", key]}),
            ("overflow", counts.partial_fit, ([[1e200, 2], [-1e200, 1]], [1, 1]), {"by": [key, key]}),
            ("the classes are", labels.learn_one, (X[0], 2, key), {}),
            ("has learned with", labels.learn_one, (X[0], 1, key), {"classes": [1, 2]}),
        ):
            with pytest.raises(ValueError, match=message):
                call(*arguments, **options)
    with pytest.raises(ValueError, match="C has changed"):
        labels.set_params(C=2).learn_one(X[0], 1, "a")
    assert_array_equal((terms(counts), terms(labels)), before)


def test_measures_of_the_whole_fit_are_refused(rng):
    X, y = classification(rng, 50, 2)
    model = fp.GLM("binomial", prior=Gaussian()).fit(X, y).partial_fit(X, y)
    for name in ("deviance_", "null_deviance_", "log_likelihood_", "aic_", "bic_", "log_evidence"):
        with pytest.raises(ValueError, match="undefined"):
            getattr(model, name)()
    assert "GLM" in model._repr_html_()  # which asks for every attribute
    assert list(model.diagnostics()) == ["status", "n_obs", "rank", "drift"]
    assert set(model.summary().cov_type) == {"posterior"}
