"""Small problems that are wide enough for the wide solvers, and the same fits through a Gram matrix."""

from unittest import mock

import numpy as np
from scipy import sparse
from sklearn.base import clone

from fastprob.wide import choice


def dense(rng, rows=40, features=130):
    """Correlated columns of unlike scales and centres, and a score that a few of them make."""
    X = rng.normal(size=(rows, features)) + 0.5 * rng.normal(size=(rows, 1))
    score = X[:, :5] @ np.array([1.0, -1.0, 0.8, -0.6, 0.5]) + 0.3 * rng.normal(size=rows)
    return X * rng.uniform(0.5, 4, features) + rng.uniform(-3, 3, features), score


def scattered(rng, rows=90, features=130):
    """Mostly zeros, with some empty columns, and one full one that is far from zero."""
    X = rng.uniform(0.5, 2, (rows, features)) * (rng.random((rows, features)) < 0.6 / np.arange(1, features + 1) ** 0.7)
    score = X[:, :20] @ rng.normal(size=20) + 0.3 * rng.normal(size=rows)
    X[:, 7] = 100 + rng.normal(size=rows)
    return sparse.csr_array(X), score - score.mean()


def labels(score, classes):
    return np.argsort(np.argsort(score)) * classes // len(score)


def went_wide(model):
    return type(model._fit).__module__.startswith("fastprob.wide")


def both(model, X, *arguments, **options):
    """The wide fit, and the one through a Gram matrix of the dense X."""
    with mock.patch.object(choice, "FEWEST_TERMS", np.inf):
        plain = clone(model).fit(X.toarray() if sparse.issparse(X) else X, *arguments, **options)
    wide = clone(model).fit(X, *arguments, **options)
    assert went_wide(wide)
    assert not went_wide(plain)
    return wide, plain


def assert_close(actual, expected, tolerance=1e-7):
    """Relative to the largest value."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected)))


def assert_same_fit(wide, plain, tolerance=1e-7):
    assert_close(wide.coef_, plain.coef_, tolerance)
    np.testing.assert_allclose(wide.intercept_, plain.intercept_, rtol=100 * tolerance, atol=100 * tolerance)
    assert (wide.status_, wide.rank_, wide.n_obs_) == (plain.status_, plain.rank_, plain.n_obs_)
