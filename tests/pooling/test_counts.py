import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import fastprob as fp
from benchmarks import reference

ROOT = np.array([[0.5, 0.0], [0.2, 0.3]])


def draw(rng, link, groups, rows, trials=1, root=ROOT):
    """Equal groups; `Z`, `y`, `weights` and `offset` are stacked."""
    Z = np.stack([np.ones((groups, rows)), rng.uniform(-1.5, 1.5, (groups, rows))], axis=2)
    offset, weights = rng.uniform(-0.3, 0.3, (groups, rows)), rng.integers(1, trials + 1, (groups, rows))
    eta = np.einsum("gij,gj->gi", Z, (-0.4, 0.4) + rng.normal(size=(groups, root.shape[1])) @ root.T) + offset
    y = rng.poisson(np.exp(eta)) if link == "log" else rng.binomial(weights, special.expit(eta)) / weights
    X, by = Z[..., 1].reshape(-1, 1), np.arange(groups).repeat(rows)
    return SimpleNamespace(link=link, stacked=(Z, y, weights, offset), X=X, y=y.ravel(), by=by)


def fit(data, **options):
    model = fp.GLM("poisson" if data.link == "log" else "binomial", data.link, pooling="partial", **options)
    return model.fit(data.X, data.y, data.stacked[2].ravel(), data.by, offset=data.stacked[3].ravel())


def root_of(prior):
    values, vectors = np.linalg.eigh(prior.covariance)
    return vectors * np.sqrt(np.maximum(values, 0))


def logistic(**options):
    return fp.LogisticRegression(pooling="partial", **options)


@pytest.mark.parametrize(
    ("link", "trials", "root"),
    [("logit", 1, ROOT), ("logit", 9, 0 * ROOT), ("probit", 4, ROOT), ("cloglog", 4, ROOT), ("log", 3, 2 * ROOT)],
)
def test_it_maximises_the_variational_bound(rng, link, trials, root):
    data = draw(rng, link, 40, 9, trials, root)
    model = fit(data)
    mean, root = model.prior_.mean, root_of(model.prior_)
    marginals, means = reference.variational_bounds(link, *data.stacked, mean, root)
    assert_allclose(model.log_likelihood_, marginals, atol=1e-5)
    assert_allclose(np.column_stack([model.intercept_, model.coef_]), means, atol=1e-5)
    assert_allclose([model.aic_.sum(), model.bic_.sum()], -2 * marginals.sum() + 5 * np.array([2, np.log(360)]), 1e-6)
    assert model.n_iter_[0] < 40
    for nudge in 1e-4 * np.eye(6).reshape(6, 3, 2):
        for sign in (1, -1):
            near = reference.variational_bounds(link, *data.stacked, mean + sign * nudge[0], root + sign * nudge[1:])
            assert near[0].sum() < marginals.sum() + 1e-11


@pytest.mark.parametrize(("link", "trials"), [("logit", 5), ("log", 1)])
def test_it_is_near_the_exact_maximum(rng, link, trials):
    data = draw(rng, link, 25, 12, trials)
    (Z, y, weights, offset), (nodes, masses) = data.stacked, special.roots_hermitenorm(35)
    grid, masses = np.stack(np.meshgrid(nodes, nodes)).reshape(2, -1), np.outer(masses, masses).ravel() / (2 * np.pi)

    def exact(values):
        terms = values[:2, None] + np.array([[values[2], 0], values[3:]]) @ grid
        rows = reference.count_log_likelihoods(link, Z @ terms + offset[..., None], y[..., None], weights[..., None])
        return -special.logsumexp(rows.sum(axis=1), b=masses, axis=1).sum()

    model = fit(data)
    ours = np.append(model.prior_.mean, np.linalg.qr(root_of(model.prior_).T, mode="r").T[np.tril_indices(2)])
    best = optimize.minimize(exact, ours)
    assert_allclose(ours, best.x, atol=0.01)
    assert 0 < -best.fun - model.log_likelihood_.sum() < 0.2


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_rare_events_in_tiny_groups_do_not_inflate_the_variance(rng, family):
    by, X = np.arange(3000).repeat(3), rng.normal(size=(9000, 2))
    eta = rng.normal(-3, 1, 3000)[by] + 0.5 * X[:, 0]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, special.expit(eta))
    prior = fp.GLM(family, pooling="partial").fit(X, y, by=by).prior_
    assert_allclose(prior.mean, [-3, 0.5, 0], atol=0.2)
    assert_allclose(prior.covariance, np.diag([1, 0, 0]), atol=0.3)


@pytest.mark.parametrize("intercept", [True, False])
def test_the_gaussian_family_is_linear_regression(rng, intercept):
    data = draw(rng, "log", 30, 6, 3)
    X, weights, offset = np.hstack([data.X + 5, data.X**2]), data.stacked[2].ravel(), data.stacked[3].ravel() + 2
    options = {"pooling": "partial", "fit_intercept": intercept}
    model = fp.GLM(**options).fit(X, data.y, weights, data.by, offset=offset)
    linear = fp.LinearRegression(**options).fit(X, data.y - offset, weights, data.by)
    for name in ("coef_", "intercept_", "coef_se_", "intercept_se_", "coef_cov_", "log_likelihood_", "aic_", "bic_"):
        assert_allclose(getattr(model, name), getattr(linear, name), atol=1e-7, err_msg=name)
    assert_allclose(model.dispersion_, linear.noise_cov_)
    assert_allclose(model.predict(X, data.by + 9, offset=offset), linear.predict(X, data.by + 9) + offset)
    squares = weights * (data.y - model.predict(X, data.by, offset=offset)) ** 2
    assert_allclose(model.deviance_, np.bincount(data.by, squares))


def test_separated_one_class_empty_and_unseen_groups_borrow(rng):
    data = draw(rng, "logit", 60, 20)
    X, y, by = data.X.copy(), data.y.copy(), data.by
    y[by == 0], y[by == 1], X[by == 2] = 1, X[by == 1, 0] > 0, np.nan
    model = logistic(missing="drop").fit(X, y, by=by)
    prior = model.prior_
    assert set(model.status_) == {"ok"}
    assert prior.mean[0] < model.intercept_[0] < 3
    assert prior.mean[1] < model.coef_[1, 0] < 3
    assert_allclose(model.decision_function([[2.0], [2.0]], by=[2, 99]), prior.mean @ [1, 2])
    variances = np.diagonal(prior.covariance) + prior.mean_se**2
    assert_allclose([model.intercept_se_[2], model.coef_se_[2, 0]], np.sqrt(variances))
    draws = prior.mean[0] + np.sqrt(variances[0]) * special.ndtri(np.arange(0.5, 10**4) / 10**4)
    assert_allclose(model.predict_proba([[0.0]], [99], integrate=True)[0, 1], special.expit(draws).mean(), atol=1e-5)
    assert_allclose(model.sample_coef(4000, rng=0).std(axis=0), model.coef_se_, rtol=0.07)


def test_units_and_collinear_columns_change_no_prediction(rng):
    data = draw(rng, "logit", 80, 15)
    plain, keys = logistic().fit(data.X, data.y, by=data.by), data.by + 5
    moved = np.hstack([1.7e9 + 1e6 * data.X, 1e-9 * data.X, 0 * data.X + 3])
    with pytest.warns(fp.FitWarning, match="The model is rank_deficient"):
        model = logistic().fit(moved, data.y, by=data.by)
    for integrate in (False, True):
        expected = plain.predict_proba(data.X, keys, integrate=integrate)
        assert_allclose(model.predict_proba(moved, keys, integrate=integrate), expected, atol=1e-6)
    assert np.isnan(model.coef_se_).all()


def test_rows_that_are_separated_all_together_keep_firths_mean(rng):
    data = draw(rng, "logit", 60, 15, root=2 * ROOT)
    X = np.hstack([data.X, (data.y == 0)[:, None] & (data.X > 1.3)])
    with pytest.warns(fp.FitWarning, match="The model is separated"):
        model, one = logistic().fit(X, data.y, by=data.by), fp.LogisticRegression(np.inf).fit(X, data.y)
    assert_allclose(model.prior_.mean, np.append(one.intercept_, one.coef_))
    assert model.prior_.covariance[0, 0] > 0.2


def test_large_counts_and_long_groups_at_any_thread_count(rng):
    sizes = np.array([70_000, 30_000, *[3] * 30])
    by, levels = rng.permutation(np.arange(32).repeat(sizes)), rng.normal(8, 3, 32)
    X = rng.normal(size=(len(by), 1))
    y, fits = rng.poisson(np.exp(levels[by] + 0.5 * X[:, 0])), []
    for threads in (1, 3):
        fp.set_num_threads(threads)
        fits.append(fp.GLM("poisson", pooling="partial").fit(X, y, by=by))
    assert_array_equal(fits[0].coef_, fits[1].coef_)
    alone = fp.GLM("poisson").fit(X[by == 0], y[by == 0])
    assert_allclose(fits[0].intercept_[0], alone.intercept_, atol=3 * alone.intercept_se_)
    assert_allclose(fits[0].log_likelihood_[0], alone.log_likelihood_, atol=30)
    assert_allclose(fits[0].prior_.covariance[0, 0], levels.var(), rtol=0.1)


def test_it_saves_and_pickles(rng, tmp_path):
    data = draw(rng, "log", 20, 6)
    model = fit(data)
    model.save(tmp_path / "model")
    for restored in (fp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert restored.diagnostics().equals(model.diagnostics())
        assert_array_equal(restored.prior_.covariance, model.prior_.covariance)
        intervals = (each.predict_interval(data.X, data.by + 5, offset=0 * data.y) for each in (restored, model))
        assert_array_equal(*intervals)


def test_no_rows_and_too_few_steps_say_so(rng):
    data = draw(rng, "log", 20, 6)
    with pytest.warns(fp.FitWarning, match="not_converged"):
        assert set(fit(data, max_iter=1).status_) == {"not_converged"}
    data.X = data.X * np.nan
    with pytest.warns(fp.FitWarning, match="empty"):
        assert np.isnan(fit(data, missing="drop").coef_).all()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (fp.GLM("gamma"), "takes two classes, or the family"),
        (fp.GLM("poisson", "identity"), "with the log link"),
        (fp.LogisticRegression(), "takes two classes"),
        (fp.GLM(prior=fp.priors.Gaussian()), "learns the prior"),
        (fp.GLM(cov_type="HC0"), "cov_type"),
    ],
)
def test_what_cannot_be_pooled_is_refused(rng, model, message):
    with pytest.raises(ValueError, match=message):
        model.set_params(pooling="partial").fit(rng.normal(size=(12, 1)), np.arange(12) % 3 + 1, by=np.arange(12) % 2)
    with pytest.raises(ValueError, match="pass by="):
        logistic().fit([[0], [1], [2]], [0, 1, 0])
