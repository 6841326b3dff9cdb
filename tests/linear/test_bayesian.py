import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import BayesianRidge

import fastprob as fp
from benchmarks import reference
from fastprob.priors import Gaussian, InverseGamma
from tests.helpers import errors, regression, terms

Model = fp.BayesianLinearRegression


def proper(rng, features, **options):
    """A model with a full prior, and that prior's mean and precision over [slopes, intercept]."""
    root, mean = rng.normal(size=(features, features)), rng.normal(size=features + 1)
    precision = np.diag([0.0] * features + [0.3])
    precision[:-1, :-1] = root @ root.T + np.eye(features)
    return (
        Model(Gaussian(mean[:-1], precision[:-1, :-1]), intercept_prior=Gaussian(mean[-1], 0.3), **options),
        mean,
        precision,
    )


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


@pytest.mark.parametrize(("rows", "features"), [(2, 5), (40, 3), (60, 30)])
def test_known_noise_equals_the_twin(rng, rows, features):
    (X, y), weights = regression(rng, rows, features), rng.uniform(0.5, 2, rows)
    (model, mean, precision), Z = proper(rng, features, noise_variance=0.7), with_ones(X)
    centre, covariance = reference.posterior(Z, y, mean, precision, weights / 0.7)
    model.fit(X, y, weights)
    assert_allclose([terms(model), errors(model)], [centre, np.sqrt(np.diag(covariance))])
    assert_allclose(model.coef_cov_, covariance[:-1, :-1], atol=1e-12)
    expected = Z @ centre, np.sqrt(0.7 + ((Z @ covariance) * Z).sum(axis=1))
    assert_allclose(
        [model.predict(X, return_std=True), (model.predictive(X).mean(), model.predictive(X).std())], [expected] * 2
    )
    marginal = stats.multivariate_normal(Z @ mean, Z @ np.linalg.solve(precision, Z.T) + np.diag(0.7 / weights))
    assert model.log_evidence() == pytest.approx(marginal.logpdf(y))
    effective = np.trace(covariance @ (Z.T * weights / 0.7) @ Z)
    assert model.aic_ == pytest.approx(
        2 * effective - 2 * stats.norm.logpdf(y, Z @ centre, np.sqrt(0.7 / weights)).sum()
    )


def test_unknown_noise_evidence_is_a_t_density_and_a_product_of_predictives(rng):
    (X, y), (model, mean, precision) = regression(rng, 12, 3), proper(rng, 3, noise_prior=InverseGamma(3, 2))
    Z, total = with_ones(X), 0.0
    for x, target in zip(X, y, strict=True):
        total += model.predictive([x]).logpdf(target)[0]
        model.learn_one(x, target)
    marginal = stats.multivariate_t(Z @ mean, 2 / 3 * (Z @ np.linalg.solve(precision, Z.T) + np.eye(12)), 6)
    assert_allclose([model.log_evidence(), total], marginal.logpdf(y))
    assert_allclose(model.predict(X, return_std=True)[1], model.predictive(X).std())


def test_flat_priors_give_the_classical_intervals(rng):
    X, y = regression(rng, 15, 2)
    model, columns = Model(Gaussian(precision=0)).fit(X, y), ["estimate", "ci_low", "ci_high"]
    assert_allclose(model.summary()[columns], fp.LinearRegression().fit(X, y).summary()[columns])
    vague = Model(Gaussian(precision=1e-12), 1.0, intercept_prior=Gaussian(precision=1e-12)).fit(X, y)
    flat = Model(Gaussian(precision=0), 1.0).fit(X, y)
    assert flat.log_evidence() == pytest.approx(vague.log_evidence() - 1.5 * np.log(1e-12 / (2 * np.pi)))


@pytest.mark.parametrize("noise", [None, 0.5])
def test_the_default_prior_maximises_the_evidence(rng, noise):
    X, y = regression(rng, 40, 6)
    model = Model(noise_variance=noise).fit(X, y)
    fixed = [
        Model(Gaussian(precision=model.prior_precision_ * by), noise).fit(X, y).log_evidence() for by in (0.99, 1, 1.01)
    ]
    assert fixed[0] < fixed[1] > fixed[2]
    assert model.log_evidence() == pytest.approx(fixed[1])


def test_the_default_is_close_to_bayesian_ridge(rng):
    X, y = regression(rng, 300, 8)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    ours, theirs = Model().fit(X, y), BayesianRidge().fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    assert_allclose(ours.predict(X, return_std=True)[1], theirs.predict(X, return_std=True)[1], rtol=0.01)


@pytest.mark.parametrize("signal", [0.2, 1.0])
def test_default_intervals_cover_whatever_the_units(rng, signal):
    groups, units = 2000, np.array([1e-6, 1.0, 1e7])
    by, truth = np.repeat(np.arange(groups), 40), signal * rng.normal(size=(groups, 3))
    X = rng.normal(size=(len(by), 3))
    y = 1e-5 * ((X * truth[by]).sum(axis=1) + rng.normal(size=len(by)))
    summary = Model().fit(X * units, y, by=by).summary().query("term != 'intercept'")
    wanted = (1e-5 * truth / units).ravel()
    assert 0.92 < np.mean((summary.ci_low < wanted) & (wanted < summary.ci_high)) < 0.97


@pytest.mark.parametrize("noise", [None, 2.0])
def test_draws_have_the_posteriors_moments(rng, noise):
    (X, y), by = regression(rng, 60, 3), np.arange(60) % 2
    model = proper(rng, 3, noise_variance=noise)[0].fit(X, y, by=by)
    slopes, intercepts = model.sample_coef(200_000, rng=0, return_intercept=True)
    assert_allclose(slopes.mean(axis=0), model.coef_, atol=0.005)
    assert_allclose(np.cov(slopes[:, 1].T), model.coef_cov_[1], atol=0.02 * model.coef_cov_[1].max())
    assert_allclose(
        [intercepts.mean(axis=0), intercepts.std(axis=0)], [model.intercept_, model.intercept_se_], atol=0.01
    )
    assert model.sample_coef(rng=0, keys=1).shape == (3,)


def test_many_outputs_equal_one_at_a_time(rng):
    X, Y, means = rng.normal(size=(30, 2)), rng.normal(size=(30, 3)), rng.normal(size=(3, 2))
    model = Model(Gaussian(means, [1, 2])).fit(X[:-1], Y[:-1]).learn_one(X[-1], Y[-1])
    singles = [Model(Gaussian(mean, [1, 2])).fit(X, y) for mean, y in zip(means, Y.T, strict=True)]
    assert_allclose(model.coef_se_, [single.coef_se_ for single in singles])
    assert_allclose(model.predict_one(X[0]), [single.predict_one(X[0]) for single in singles])
    assert model.log_evidence() == pytest.approx(sum(single.log_evidence() for single in singles))
    assert model.sample_coef(5, rng=0).shape == (5, 3, 2)


def test_a_proper_prior_answers_before_data_and_for_unseen_keys(rng):
    (model, mean, precision), x = proper(rng, 2, noise_variance=1.0), np.array([1.0, 2.0])
    z = np.append(x, 1)
    expected = [z @ mean], [np.sqrt(1 + z @ np.linalg.solve(precision, z))]
    for _ in range(2):
        assert model.predict_one(x, "new") == pytest.approx(z @ mean)
        assert_allclose(model.predict([x], ["new"], return_std=True), expected)
        assert_allclose(model.sample_coef(50_000, rng=0, keys=["new"]).mean(axis=0), [mean[:-1]], atol=0.02)
        model.learn_one(x, 5.0, "old")
    assert list(model.keys_) == ["old"]


def test_an_improper_prior_does_not():
    model = Model(Gaussian(), 1.0)
    with pytest.raises(NotFittedError):
        model.predict_one([1.0])
    model.learn_one([1.0], 1.0, "old")
    for call in (lambda: model.predict_one([1.0], "new"), lambda: model.sample_coef(keys="new")):
        with pytest.raises(ValueError, match="key 'new'"):
            call()


@pytest.mark.parametrize("features", [1, 8, 19])
def test_events_equal_the_twin(rng, features):
    X, y = regression(rng, 200, features)
    model, predictions = Model(Gaussian(), 1.0, fit_intercept=False), []
    for x, target in zip(X, y, strict=True):
        predictions.append(model.predict_one(x))
        model.learn_one(x, target)
    assert_allclose(predictions, reference.predict_then_learn(X, y), atol=1e-9)


@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_events_batches_and_merges_interleave(rng, offset):
    (X, y), by = regression(rng, 90, 3), rng.choice(["a", "b"], 90)
    X, model = X + offset, Model(Gaussian(precision=2.0)).fit(X[:10] + offset, y[:10], by=by[:10])
    for i in range(10, 90, 2):
        assert model.predict_one(X[i], by[i]) == pytest.approx(
            Model(model.prior).fit(X[:i], y[:i], by=by[:i]).predict(X[[i]], by[[i]])[0]
        )
        model.learn_one(X[i], y[i], str(by[i]))
        if i % 10:
            model.learn_one(list(X[i + 1]), y[i + 1], by[i + 1])
        elif i % 20:
            model.partial_fit(X[[i + 1]], y[[i + 1]], by=by[[i + 1]])
        else:
            model = model.merge(Model(model.prior).learn_one(X[i + 1], y[i + 1], by[i + 1]))
    assert_allclose(model.log_evidence(), Model(model.prior).fit(X, y, by=by).log_evidence())


def test_ten_million_events_agree_with_the_batch_fit(rng):
    X, y = regression(rng, 100_000, 3)
    model, rows, targets = Model(Gaussian(), 1.0), list(X), y.tolist()
    model.learn_one(X[0], y[0]).predict_one(X[0])
    for _ in range(100):
        for x, target in zip(rows, targets, strict=True):
            model.learn_one(x, target)
    batch = Model(Gaussian(), 1.0).fit(X, y, np.r_[101, np.full(len(y) - 1, 100)])
    assert_allclose([terms(model), errors(model)], [terms(batch), errors(batch)], rtol=1e-9)
    assert model.predict_one(X[0]) == pytest.approx(batch.predict(X[:1])[0], rel=1e-9)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.array([1, np.nan]), 1.0, "X has a NaN"),
        (np.ones(2), np.inf, "y has an infinity"),
        (np.ones(3), 1.0, "X has 3 features"),
        (np.ones(2), "1", "y holds text"),
        (np.ones((2, 2)), 1.0, "X must be 2-D"),
        (np.ones(2), [1, 2], "y has 2 columns"),
    ],
)
def test_a_bad_event_changes_nothing(x, y, message):
    model = Model(Gaussian(), 1.0).learn_one(np.ones(2), 1.0, 1).learn_one(np.arange(2), 2, 1)
    before = model.coef_
    for key in (1, 2):
        with pytest.raises(ValueError, match=message):
            model.learn_one(x, y, key)
    assert_array_equal(model.coef_, before)


def test_events_may_name_their_features():
    model = (
        Model(Gaussian(), 1.0, fit_intercept=False).learn_one({"a": 1, "b": 0}, 3.0).learn_one({"b": 0, "a": 1}, 3.0)
    )
    assert model.predict_one({"b": 5, "a": 2}) == pytest.approx(4.0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gaussian(precision=-1), "negative"),
        (lambda: Gaussian(precision=[[1, 2], [2, 1]]), "semi-definite"),
        (lambda: Model(Gaussian([0, 0, 0])).fit(np.eye(2), [1, 2]), "2 features"),
        (lambda: Model(1.0).partial_fit(np.eye(2), [1, 2]), "prior must be"),
    ],
)
def test_bad_priors(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_likelihood_of_a_constant_y_under_a_prior_that_expects_slopes(rng):
    X, y = rng.normal(size=(30, 2)), np.full(30, 3.0)
    model = fp.BayesianLinearRegression(fp.priors.Gaussian(mean=1.0, precision=5.0)).fit(X, y)
    residuals = y - model.predict(X)
    assert model.log_likelihood_ == pytest.approx(stats.norm(0, np.sqrt(np.mean(residuals**2))).logpdf(residuals).sum())


@pytest.mark.parametrize(("rows", "features", "signal"), [(3, 2, 0), (3, 2, 3), (10, 10, 10), (20, 40, 10)])
def test_rows_that_can_be_interpolated_keep_their_noise(rng, rows, features, signal):
    keys = 200
    slopes = rng.normal(size=(keys, features)) * np.sqrt(signal / features)

    def sample(each):
        X, by = rng.normal(size=(keys * each, features)), np.arange(keys * each) // each
        return X, rng.normal((X * slopes[by]).sum(axis=1)), by

    (X, y, by), (new_X, new_y, new_by) = sample(rows), sample(5)
    model = Model().fit(X, y, by=by)
    predictive = model.predictive(new_X, new_by)
    assert 0.91 < np.mean(np.abs(predictive.cdf(new_y) - 0.5) < 0.475) < 0.99
    assert (model.summary().query("term != 'intercept'").p_value < 1e-3).mean() < 0.005
    assert model.noise_cov_.min() > 1e-4


def test_a_wide_fit_keeps_its_noise():
    for rng in map(np.random.default_rng, range(20)):
        assert Model().fit(rng.normal(size=(30, 600)), rng.normal(size=30)).noise_cov_ > 0.1


def test_one_spare_row_can_show_that_there_is_no_noise(rng):
    X = rng.normal(size=(200, 2))
    assert_allclose(Model().fit(X, X @ [1, 2], by=np.arange(200) // 4).coef_, [[1, 2]] * 50, atol=1e-6)


@pytest.mark.parametrize("prior", [None, fp.priors.GaussianMixture([1, 1], [Gaussian(), Gaussian(precision=9)])])
def test_a_weight_divides_the_predictive_noise(rng, prior):
    table = pd.DataFrame({"x": rng.normal(size=30), "y": rng.normal(size=30), "w": rng.uniform(0.1, 10, 30)})
    model, row = Model(prior, noise_variance=2.0).fit(table, "y", sample_weight="w"), table[["x"]][:1]
    expected = np.sqrt(model.predictive(row).var() - 2 + 2 / 100)
    for X, weight in (row, 100), (row.assign(w=100), None), (row.assign(v=100), "v"):
        assert_allclose(model.predictive(X, sample_weight=weight).std(), expected)
        assert_allclose(model.predict(X, return_std=True, sample_weight=weight)[1], expected)
    assert_allclose(model.predict(row.assign(w=0)), model.predict(row))
    stds = model.set_params(missing="drop").predict(table[:3].assign(w=[1, 0, np.nan]), return_std=True)[1]
    assert_allclose(stds[1:], [np.inf, np.nan])
    with pytest.raises(ValueError, match="sample_weight has a negative value"):
        model.predictive(row, sample_weight=-1)


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"intercept_prior": Gaussian()}])
@pytest.mark.parametrize("prior", [None, Gaussian(precision=[0, 1])])
def test_a_key_of_no_weight_is_empty_without_a_proper_prior(rng, options, prior):
    (X, y), by = regression(rng, 20, 2), np.arange(20) // 10
    model = Model(prior, **options).fit(X, y, sample_weight=by, by=by)
    assert list(model.status_) == ["empty", "ok"]
    assert np.isnan(model.coef_[0]).all()
    assert np.isnan(model.sample_coef(rng=0)[0]).all()
