import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp
from benchmarks import reference
from tests.helpers import regression


@pytest.mark.parametrize("features", [1, 2, 3, 4, 5, 6, 8, 9, 13, 17, 33, 70])
@pytest.mark.parametrize("rows", [2, 7, 128, 131, 1000, 70_001])
@pytest.mark.parametrize("weighted", [False, True])
def test_equals_its_twin(rng, rows, features, weighted):
    X, _ = regression(rng, rows, features)
    weights = rng.uniform(0.1, 3, rows) if weighted else None
    mean, covariance = reference.moments(X, weights)
    full, diagonal = (fp.Moments(covariance).update(X, weights) for covariance in (True, False))
    assert_allclose(full.mean(), mean, atol=1e-12)
    assert_allclose(full.cov(ddof=0), covariance, atol=1e-11)
    assert_allclose(diagonal.var(ddof=0), np.diag(covariance), atol=1e-11)


def test_queries_agree_with_numpy(rng):
    X, repeats = rng.normal(size=(50, 3)), rng.integers(0, 4, 50)
    moments, repeated = fp.Moments().update(X, repeats), np.repeat(X, repeats, axis=0)
    assert moments.count() == len(repeated)
    assert_allclose(moments.std(), repeated.std(axis=0, ddof=1))
    assert_allclose(moments.cov(), np.cov(repeated.T))
    assert_allclose(moments.corr(), np.corrcoef(repeated.T))


def test_groups_equal_pandas_over_updates_and_a_merge(rng):
    X, by = rng.normal(size=(3000, 2)) + 1e6, np.minimum(rng.zipf(1.3, 3000), 500)
    first, second = fp.Moments(), fp.Moments()
    for part in np.array_split(np.arange(2000), 40):
        first.update(X[part], by=by[part])
    merged = first.merge(second.update(X[2000:], by=by[2000:]))
    groups = pd.DataFrame(X - 1e6).groupby(by)
    assert_array_equal(merged.keys_, groups.size().index)
    assert_array_equal(merged.count(), groups.size())
    assert_allclose(merged.mean(), groups.mean() + 1e6, rtol=1e-15)
    assert_allclose(merged.var(), groups.var(), rtol=1e-11)
    assert first.count().sum() == 2000


def test_keys_select_in_the_order_asked():
    moments = fp.Moments().update([1.0, 3.0, 10.0], by=["a", "a", "b"])
    assert_array_equal(moments.mean(keys=["b", "new", "a", "b"]), [[10], [np.nan], [2], [10]])
    assert moments.count(keys="a") == 2
    assert_array_equal(moments.var(keys=["a", "b"]), [[2], [np.nan]])


def test_before_any_data():
    moments = fp.Moments().update(np.empty((0, 1)))
    assert moments.count() == 0
    assert np.isnan(moments.mean()).all()
    assert fp.Moments().merge(fp.Moments().update([1, 2])).mean() == 1.5


@pytest.mark.parametrize("rows", [10, 200_000])
def test_means_near_the_largest_float(rows):
    X = np.column_stack([np.resize([1.7e308, -1.1e308], rows), np.resize([1e153, 3e153], rows), np.arange(rows)])
    moments = fp.Moments().update(X[: rows // 2]).update(X[rows // 2 :])
    assert_allclose(moments.mean(), [3e307, 2e153, (rows - 1) / 2], rtol=1e-12)
    assert_allclose(moments.var(ddof=0), [np.inf, 1e306, (rows**2 - 1) / 12], rtol=1e-11)


@pytest.mark.parametrize("rows", [100, 5000])
@pytest.mark.parametrize("first_weight", [0.0, 1e-40])
def test_a_wild_first_row_of_no_weight_costs_no_digits(rng, rows, first_weight):
    X, weights = rng.normal(size=(rows, 2)), np.ones(rows)
    expected = np.cov(X[1:].T)
    X[0], weights[0] = 1e12 if first_weight else -1.7e308, first_weight
    assert_allclose(fp.Moments().update(X, weights).cov(), expected, rtol=1e-12)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_weights_of_any_size(rng, scale):
    X, weights = rng.normal(size=(300, 2)) * 1e-20, rng.random(300)
    assert_allclose(fp.Moments().update(X, weights * scale).cov(ddof=0), reference.moments(X, weights)[1], rtol=1e-11)


def test_constants_have_exactly_no_variance(rng):
    moments = fp.Moments()
    for rows in (1, 3, 700, 100_000):
        moments.update(np.full((rows, 2), [0.1, 1e15 / 3]), rng.random(rows))
    assert_array_equal(moments.cov(), 0.0)
    assert np.isnan(moments.corr()).all()


def test_a_pickled_model_goes_on_learning():
    moments = fp.Moments().update([1.0], by=[5]).update([2.0], by=[3])
    restored = pickle.loads(pickle.dumps(moments)).update([4.0], by=[3])
    assert_array_equal(restored.mean(), [[3], [1]])
    assert_array_equal(moments.mean(), [[2], [1]])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: fp.Moments(covariance=False), "different covariance"),
        (lambda: fp.Moments().update(np.eye(2)), "different columns"),
        (lambda: fp.Moments().update([1.0], by=[1]), "has keys"),
        (lambda: fp.Ridge(), "Moments with a Ridge"),
    ],
)
def test_unlike_models_do_not_merge(other, message):
    with pytest.raises(ValueError, match=message):
        fp.Moments().update([1.0]).merge(other())


@pytest.mark.parametrize("rows", [4, 10, 49, 100, 1000])
@pytest.mark.parametrize("half_life", [None, 5])
def test_weights_that_sum_to_one_leave_no_sample_variance(rows, half_life):
    x, weights = np.arange(rows), np.full(rows, 1 / rows)
    model = fp.Moments(half_life=half_life).update(x, weights, time=half_life and 0)
    assert np.isnan(model.std()).all()
    assert np.isnan(model.cov()).all()
    assert_allclose(model.var(0), x.var())
    assert_allclose(fp.Moments(half_life=half_life).update(x, 2 * weights, time=half_life and 0).var(), 2 * x.var())
