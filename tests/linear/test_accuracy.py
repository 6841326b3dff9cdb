"""Designs that a plain Cholesky solve gets wrong in silence."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp
from tests.helpers import errors, regression, terms

deficient = pytest.mark.filterwarnings("ignore::fastprob.FitWarning")


def exact(X, y, alpha=0.0, weights=None):
    with mpmath.workdps(120):
        Z = mpmath.matrix(np.column_stack([X, np.ones(len(X))]).tolist())
        weighted = Z.T if weights is None else Z.T * mpmath.diag(weights.tolist())
        gram = weighted * Z + mpmath.diag([alpha] * X.shape[1] + [0])
        return np.array([float(value) for value in mpmath.lu_solve(gram, weighted * mpmath.matrix(y.tolist()))])


@deficient
@pytest.mark.parametrize("degree", [3, 6, 9])
@pytest.mark.parametrize("alpha", [0.0, 1e-6])
def test_polynomials(rng, degree, alpha):
    x, weights = rng.uniform(3, 9, 60), rng.uniform(0.5, 2, 60)
    X, y = x[:, None] ** np.arange(1, degree + 1), np.sin(x) + rng.normal(size=60)
    truth, streamed = exact(X, y, alpha, weights), fp.Ridge(alpha)
    assert_allclose(terms(fp.Ridge(alpha).fit(X, y, weights)), truth, rtol=1e-11)
    for part in np.split(np.arange(60), 12):
        streamed.partial_fit(X[part], y[part], weights[part])
    assert streamed.status_ == "ok"
    assert_allclose(terms(streamed), truth, rtol=10.0 ** (degree - 14))


def test_tall_ill_conditioned_groups_are_refined_across_pieces(rng):
    x = np.tile(np.arange(1000.0, 1025.0), 4000)
    X, y = x[:, None] ** [1, 2, 3], np.tile(rng.normal(size=25), 4000)
    model = fp.LinearRegression().fit(X, y, by=np.arange(len(y)) >= 25)
    assert_allclose(terms(model), [exact(X[:25], y[:25])] * 2, rtol=1e-12)


@pytest.mark.parametrize("offset", [1e6, 1.7e12, 1e15])
def test_columns_far_from_zero(rng, offset):
    X, y = np.round(rng.normal(size=(50, 2)) * 100), rng.normal(size=50)
    near, far = fp.LinearRegression().fit(X, y), fp.LinearRegression().fit(X + offset, y)
    assert_allclose(far.coef_, near.coef_, rtol=1e-12)
    assert_allclose(far.predict(X + offset), near.predict(X), atol=1e-13)
    assert_allclose(far.coef_se_, near.coef_se_, rtol=1e-12)


@pytest.mark.parametrize("x_scale", [1e-200, 1e-150, 1.0, 1e150, 1e200])
@pytest.mark.parametrize("y_scale", [1e-100, 1.0, 1e100])
def test_units_do_not_matter(rng, x_scale, y_scale):
    X, y = regression(rng, 50, 3)
    plain, scaled = fp.LinearRegression().fit(X, y), fp.LinearRegression().fit(X * [x_scale, 1, 1], y * y_scale)
    factor = y_scale / np.array([x_scale, 1, 1, 1])
    assert_allclose(terms(scaled), terms(plain) * factor, rtol=1e-11)
    assert_allclose(errors(scaled), errors(plain) * factor, rtol=1e-11)


def test_a_tiny_response_is_not_mistaken_for_a_constant(rng):
    X, y = regression(rng, 50, 3)
    assert_allclose(fp.Ridge().fit(X, y * 1e-200).coef_, fp.Ridge().fit(X, y).coef_ * 1e-200, rtol=1e-11)


def test_a_penalty_that_dwarfs_a_column(rng):
    X, y = regression(rng, 20, 2)
    X[:, 0] *= 1e-13
    assert_allclose(terms(fp.Ridge().partial_fit(X, y)), exact(X, y, 1.0), rtol=1e-11)


def test_a_nearly_perfect_fit_has_the_right_noise(rng):
    X, noise = rng.normal(size=(100, 2)), rng.normal(size=100)
    model = fp.LinearRegression().fit(X, X @ [1, 2] + 1e-9 * noise)
    assert_allclose(model.coef_se_, 1e-9 * fp.LinearRegression().fit(X, noise).coef_se_, rtol=1e-5)


@deficient
@pytest.mark.parametrize(
    ("rows", "features", "rank"), [(3, 8, 2), (50, 6, 4), (12, 60, 11), (90_000, 5, 3), (200, 40, 9)]
)
def test_least_norm_in_scaled_slopes(rng, rows, features, rank):
    X = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, features)) * 10.0 ** rng.integers(-6, 7, features)
    y, spread = rng.normal(size=rows), X.std(axis=0)
    model = fp.LinearRegression().fit(X, y)
    assert (model.status_, model.rank_) == ("rank_deficient", rank + 1)
    expected = np.linalg.lstsq((X - X.mean(axis=0)) / spread, y - y.mean(), rcond=1e-11)[0]
    assert_allclose(model.coef_ * spread, expected, atol=1e-10)


@deficient
def test_only_unidentified_terms_lose_their_errors(rng):
    x, level = rng.normal(size=60), np.arange(60) % 3
    y, dummies = x + level + rng.normal(size=60), np.eye(3)[level]
    trapped = fp.LinearRegression().fit(np.column_stack([x, dummies]), y)
    proper = fp.LinearRegression().fit(np.column_stack([x, dummies[:, 1:]]), y)
    assert_allclose(errors(trapped), [proper.coef_se_[0], np.nan, np.nan, np.nan, np.nan])
    assert trapped.aic_ == pytest.approx(proper.aic_)
    twins = fp.LinearRegression().fit(np.column_stack([x, 2 * x]) + np.array([1, 2]), y)
    assert_array_equal(np.isnan(errors(twins)), [True, True, False])


@deficient
def test_a_group_is_untouched_by_its_neighbours(rng):
    X, y = regression(rng, 200, 3)
    X[:100, 2], by = X[:100, 0], np.arange(200) // 20
    together = fp.LinearRegression().partial_fit(X, y, by=by)
    assert_array_equal(together.coef_[5], fp.LinearRegression().partial_fit(X[100:120], y[100:120]).coef_)


@deficient
@pytest.mark.parametrize(
    "kind", [fp.LinearRegression, lambda: fp.LogisticRegression(np.inf)], ids=["linear", "logistic"]
)
def test_rounding_error_is_not_a_feature(rng, kind):
    x, quantity = rng.normal(size=300), rng.integers(1, 50, 300)
    y = (x + rng.normal(size=300) > 0).astype(float)
    plain = kind().fit(x[:, None], y)
    unit_price = np.round(7.13 * quantity, 2) / quantity
    assert np.ptp(unit_price) > 0
    model = kind().fit(np.column_stack([x, unit_price]), y)
    assert model.status_ == "rank_deficient"
    assert_allclose(np.ravel(model.coef_), [*np.ravel(plain.coef_), 0], atol=1e-6)
    celsius = 0.01 * x
    model = kind().fit(np.column_stack([celsius, celsius + 273.15]), y)
    assert model.status_ == "rank_deficient"
    assert model.coef_.sum() == pytest.approx(100 * plain.coef_.sum())
    assert np.abs(model.coef_).max() < 101 * plain.coef_.sum()
