import pickle

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastprob as fp
from benchmarks import reference
from tests.helpers import regression

KINDS = pytest.mark.parametrize("components", [None, 2])


def cloud(rng, rows, width):
    return regression(rng, rows, width)[0]


def punched(rng, X, share=0.3):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def log_density(model, X):
    return stats.multivariate_normal(model.mean_, model.covariance_).logpdf(X)


@pytest.mark.parametrize("width", [1, 3, 8, 29])
def test_answers_match_scipy(rng, width):
    X = cloud(rng, 301, width)
    model = fp.MultivariateGaussian().fit(X)
    assert (model.status_, model.rank_, model.n_obs_, model.noise_variance_) == ("ok", width, 301, 0)
    assert_allclose(model.mean_, X.mean(axis=0))
    assert_allclose(model.covariance_, np.cov(X.T, ddof=0))
    assert_allclose(model.score_samples(X), log_density(model, X), rtol=1e-11)
    assert_allclose(model.score_samples(X), reference.log_densities(X, model.mean_, model.covariance_), rtol=1e-11)
    assert_allclose(model.mahalanobis(X).mean(), width)
    for layout in (np.asfortranarray(X), X.astype("f4"), X.astype(int), X[::-3]):
        assert_allclose(model.score_samples(layout), log_density(model, layout), rtol=1e-11)
    assert model.score_samples(X[:0]).shape == (0,)


@KINDS
def test_weights_are_repeats(rng, components):
    X, repeats = cloud(rng, 60, 4), rng.integers(0, 4, 60)
    weighted = fp.MultivariateGaussian(components).fit(X, sample_weight=repeats)
    repeated = fp.MultivariateGaussian(components).fit(X.repeat(repeats, axis=0))
    assert_allclose(weighted.covariance_, repeated.covariance_)
    assert_allclose(weighted.score(X, sample_weight=repeats), repeated.score(X.repeat(repeats, axis=0)))


@KINDS
@pytest.mark.parametrize("decay", [None, 0.97])
def test_any_split_of_the_rows_gives_the_same_model(rng, components, decay, tmp_path):
    X, keys = cloud(rng, 150, 4), rng.integers(0, 2, 150)
    whole, first, second = (fp.MultivariateGaussian(components, decay=decay) for _ in range(3))
    whole.fit(X, by=keys)
    first.partial_fit(X[:40], by=keys[:40]).partial_fit(X[40:80], by=keys[40:80])
    for x, key in zip(X[80:], keys[80:], strict=True):
        second.learn_one(x, key)
    merged = first.merge(second)
    assert_allclose(merged.score_samples(X, keys), whole.score_samples(X, keys))
    own = X[keys == 1]
    assert_allclose(merged.mean_[1], np.average(own, 0, (decay or 1) ** np.arange(len(own))[::-1]))
    merged.save(tmp_path / "model")
    for restored in (fp.load(tmp_path / "model"), pickle.loads(pickle.dumps(merged))):
        assert_array_equal(restored.score_samples(X, keys), merged.score_samples(X, keys))


def test_a_half_life_weighs_rows_by_age(rng):
    X, time = cloud(rng, 50, 2), rng.uniform(0, 9, 50)
    model = fp.MultivariateGaussian(half_life=3).fit(X[1:], time=time[1:]).learn_one(X[0], time=time[0])
    assert_allclose(model.covariance_, np.cov(X.T, ddof=0, aweights=2 ** (time / 3)))


@KINDS
def test_groups_answer_as_separate_models(rng, components):
    X, keys = cloud(rng, 500, 5), rng.choice(list("cab"), 500)
    model, gaps = fp.MultivariateGaussian(components).fit(X, by=keys), punched(rng, X)
    given = model.condition({0: [1, 2, 3], 3: 0.5})
    for number, key in enumerate(model.keys_):
        rows = keys == key
        alone = fp.MultivariateGaussian(components).fit(X[rows])
        assert_allclose(model.score_samples(X, keys)[rows], alone.score_samples(X[rows]))
        assert_allclose(model.transform(X, keys)[rows], alone.transform(X[rows]))
        assert_allclose(model.impute(gaps, keys)[rows], alone.impute(gaps[rows]))
        assert_allclose(given.mean_[number], alone.condition({0: number + 1, 3: 0.5}).mean_)
    assert model.sample(7, rng=0).shape == (7, 3, 5)
    assert model.sample((2, 7), keys=["c", "a"]).shape == (2, 7, 2, 5)
    assert model.sample(keys="b").shape == (5,)


@KINDS
def test_bad_groups_do_not_stop_the_others(rng, components):
    X, keys = cloud(rng, 60, 4), np.repeat([0.0, 1, 2, np.nan], [50, 2, 5, 3])
    X[0, 1] = X[52:57, 2] = np.nan
    with pytest.warns(fp.FitWarning, match="2 of 3 groups.*singular") as caught:
        model = fp.MultivariateGaussian(components, missing="drop").fit(X, by=keys)
    assert len(caught) == 1
    assert (list(model.status_), list(model.rank_)) == (["ok", "rank_deficient", "empty"], [4, 1, 0])
    assert np.isnan(model.mean_[2]).all()
    assert np.isnan(model.sample(2)[:, 2]).all()
    scores = model.score_samples(X, keys)
    assert_array_equal(np.flatnonzero(~np.isnan(scores)), np.arange(1, 50))
    assert_array_equal(np.flatnonzero(~np.isnan(model.transform(X, keys)[:, 0])), np.arange(1, 52))
    assert_array_equal(np.flatnonzero(np.isnan(model.impute(X, keys)[:, 1:3].sum(axis=1))), np.arange(52, 57))
    assert np.isnan(model.score(X, by=keys))
    assert_allclose(model.score(X[:50], by=keys[:50]), scores[1:50].mean())
    with pytest.raises(ValueError, match="key 9"):
        model.mahalanobis(X[1:3], [0.0, 9.0])
    assert list(np.isnan(model.mahalanobis(X[1:3], [0.0, 9.0], unseen="nan"))) == [False, True]


def test_a_singular_model_has_no_density_but_still_reasons(rng):
    parts = cloud(rng, 80, 3)
    X = np.column_stack([parts[:, :2], np.full(80, 0.1), parts[:, :2].sum(axis=1), parts[:, 2]])
    with pytest.warns(fp.FitWarning, match="singular"):
        model = fp.MultivariateGaussian().fit(X)
    assert (model.status_, model.rank_) == ("rank_deficient", 3)
    assert np.isnan([model.score_samples(X), model.mahalanobis(X), model.code_length(X)]).all()
    draws = model.sample(9, rng=0)
    assert_allclose(draws[:, 0] + draws[:, 1], draws[:, 3])
    filled, errors = model.impute(np.where([0, 1, 1, 0, 0], np.nan, X), return_std=True)
    assert_allclose(filled, X)
    assert not errors.any()
    regular = model.marginal([0, 1, 4])
    assert_allclose(
        model.impute(np.where([0, 0, 0, 0, 1], np.nan, X))[:, 4],
        regular.impute(np.where([0, 0, 1], np.nan, parts))[:, 2],
    )
    with pytest.warns(fp.FitWarning, match="singular"):
        assert model.condition({0: 1, 1: -1, 2: 0.1}).rank_ == 1


@pytest.mark.parametrize(("width", "components"), [(1, None), (6, None), (19, None), (6, 1), (19, 9)])
def test_imputation_of_any_pattern(rng, width, components):
    X = cloud(rng, 100, width)
    model, gaps = fp.MultivariateGaussian(components).fit(X), punched(rng, X)
    gaps[0], gaps[1] = np.nan, X[1]
    before = gaps.copy()
    filled, errors = model.impute(gaps, return_std=True)
    expected = reference.impute(gaps, model.mean_, model.covariance_)
    assert_allclose(filled, expected[0], rtol=1e-9)
    assert_allclose(errors, expected[1], rtol=1e-9)
    assert_array_equal(filled[~np.isnan(gaps)], X[~np.isnan(gaps)])
    assert_array_equal(gaps, before)


@pytest.mark.parametrize("make", [lambda columns: pd.DataFrame(columns, index=[7, 3, 3]), pl.DataFrame, pa.table])
def test_imputed_tables_keep_their_kind(rng, make):
    training = pd.DataFrame(cloud(rng, 60, 2), columns=["u", "v"]).assign(shop=["a", "b"] * 30)
    model = fp.MultivariateGaussian().fit(training, by="shop")
    table = make({"v": [1.0, None, 2.0], "note": list("xyz"), "u": [1, 2, 3], "shop": list("aba")})
    value = model.condition({"u": 2}).mean_[1, 0]
    filled = model.impute(table)
    assert filled.equals(make({"v": [1.0, value, 2.0], "note": list("xyz"), "u": [1, 2, 3], "shop": list("aba")}))
    assert model.impute(filled).equals(filled)
    assert not table.equals(filled)


@KINDS
def test_the_joint_is_a_marginal_times_a_conditional(rng, components):
    table = pd.DataFrame(cloud(rng, 90, 5), columns=list("abcde"))
    model, row = fp.MultivariateGaussian(components).fit(table), table[:1]
    marginal, conditional = model.marginal(["d", 1]), model.condition(table.loc[0, ["d", "b"]])
    assert_allclose(marginal.covariance_, model.covariance_[np.ix_([3, 1], [3, 1])])
    assert_allclose(marginal.score_samples(row) + conditional.score_samples(row), model.score_samples(row))
    twice = model.condition({"d": table.d[0]}).condition({"b": table.b[0]})
    assert_allclose(pickle.loads(pickle.dumps(twice)).score_samples(table), conditional.score_samples(table))


@KINDS
def test_draws_follow_the_model(rng, components):
    model = fp.MultivariateGaussian(components).fit(cloud(rng, 50, 4))
    for each in (model, model.condition({2: 9.0})):
        draws = each.sample(5000, rng=1)
        assert stats.kstest(each.mahalanobis(draws), stats.chi2(draws.shape[1]).cdf).pvalue > 0.01
        assert_array_equal(draws, each.sample(5000, rng=1))


def test_code_lengths_are_those_of_the_cells(rng):
    model, cells = fp.MultivariateGaussian().fit(cloud(rng, 50, 2)), np.array([0.25, 0.5])
    grid = np.stack(np.meshgrid(*[np.arange(-150, 150)] * 2), axis=-1).reshape(-1, 2) * cells
    assert_allclose(np.sum(2 ** -model.code_length(grid, resolution=cells)), 1)


@pytest.mark.parametrize("components", [None, 1])
def test_cells_too_wide_for_a_key_give_it_no_code_length(rng, components):
    """Density times volume would be a probability above 1, and so a negative number of bits."""
    by = np.arange(200) % 2
    X = rng.normal(size=(200, 2)) * np.where(by, 0.01, 10)[:, None]
    with pytest.warns(RuntimeWarning, match=r"coarse.*try 0\.0"):
        bits = fp.MultivariateGaussian(components).fit(X, by=by).code_length(X, by)
    assert np.isnan(bits[1::2]).all()
    assert_allclose(bits[::2], fp.MultivariateGaussian(components).fit(X[::2]).code_length(X[::2]))


@pytest.mark.parametrize(("rows", "width", "components"), [(200, 7, 3), (12, 30, 4)])
def test_probabilistic_pca(rng, rows, width, components):
    X = cloud(rng, rows, width)
    model, pca = fp.MultivariateGaussian(components).fit(X), PCA(components, svd_solver="full").fit(X)
    variances, axes = np.linalg.eigh(np.cov(X.T, ddof=0))
    variances[:-components] = variances[:-components].mean()
    assert (model.status_, model.rank_) == ("ok", width)
    assert_allclose(model.noise_variance_, variances[0])
    assert_allclose(model.covariance_, axes * variances @ axes.T, atol=1e-11)
    assert_allclose(model.score_samples(X), log_density(model, X))
    assert_allclose(model.components_, pca.components_, atol=1e-11)
    assert_allclose(model.explained_variance_, pca.explained_variance_ * (rows - 1) / rows)
    assert_allclose(model.transform(X), pca.transform(X), atol=1e-10)
    assert_allclose(model.set_params(n_components=1).transform(X), pca.transform(X)[:, :1], atol=1e-10)


def test_cross_validation_finds_the_number_of_components(rng):
    X = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 12)) + 0.3 * rng.normal(size=(150, 12))
    pipeline = make_pipeline(StandardScaler(with_std=False), fp.MultivariateGaussian()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"multivariategaussian__n_components": [1, 2, None]}, cv=3).fit(X)
    assert list(search.transform(X)) == ["component0", "component1"]


def test_offsets_and_units_cost_no_digits(rng):
    X = np.round(cloud(rng, 200, 4) * 64) / 64
    units, offsets, gaps = 2.0 ** np.array([0, 600, -600, 0]), np.array([1.7e12, 0, 0, 0]), [0, 0, 1, 1]
    plain, wild = fp.MultivariateGaussian().fit(X), fp.MultivariateGaussian().fit(moved := X * units + offsets)
    assert_allclose(wild.score_samples(moved), plain.score_samples(X), rtol=1e-13)
    filled = wild.impute(np.where(gaps, np.nan, moved))
    assert_allclose((filled - offsets) / units, plain.impute(np.where(gaps, np.nan, X)), atol=1e-12)
    given = wild.condition({3: 1.0}).mahalanobis(moved[:, :3])
    assert_allclose(given, plain.condition({3: 1.0}).mahalanobis(X[:, :3]), rtol=1e-12)
    low_rank = [fp.MultivariateGaussian(2).fit(rows).score_samples(rows) for rows in (X, X + offsets)]
    assert_allclose(*low_rank, rtol=1e-13)


def test_near_collinearity_costs_only_its_condition_number(rng):
    X = cloud(rng, 30, 3)
    X[:, 2] = X[:, 0] - X[:, 1] + 1e-8 * X[:, 2]
    with mpmath.workdps(60):
        centred = (mpmath.eye(30) - mpmath.ones(30) / 30) * mpmath.matrix(X.tolist())
        hat = centred * (centred.T * centred) ** -1 * centred.T
        exact = [float(30 * hat[i, i]) for i in range(30)]
    assert_allclose(fp.MultivariateGaussian().fit(X).mahalanobis(X), exact, rtol=1e-6)


@KINDS
def test_threads_change_nothing(rng, components):
    X, keys = cloud(rng, 60_001, 5), rng.integers(0, 2, 60_001)
    gaps, answers = punched(rng, X), []
    for threads in (1, 3):
        fp.set_num_threads(threads)
        pooled, grouped = (fp.MultivariateGaussian(components).fit(X, by=by) for by in (None, keys))
        answers.append(np.c_[pooled.score_samples(X), grouped.mahalanobis(X, keys), grouped.impute(gaps, keys)])
    assert_array_equal(*answers)
    assert_allclose(answers[0][:, 0], log_density(pooled, X))
    assert_allclose(answers[0][keys == 1, 1].mean(), 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.score_samples([[0, 1, np.nan]]), "NaN or null in column 2, row 0"),
        (lambda model: model.transform([[0, np.inf, 1]]), "infinity"),
        (lambda model: model.impute([[np.nan, np.inf, 1]]), "infinity"),
        (lambda model: model.mahalanobis([[1e300, 0, 0]]), "overflow"),
        (lambda model: model.score([[0, 1, 2]], sample_weight=[-1]), "negative"),
        (lambda model: model.score_samples([[0, 1]]), "2 features"),
        (lambda model: model.partial_fit([[0, 1, np.nan]]), "NaN"),
        (lambda model: model.learn_one([0, 1, np.inf]), "infinity"),
        (lambda model: model.fit([[0], [1]]), "n_components"),
        (lambda model: model.merge(fp.MultivariateGaussian()), "n_components"),
        (lambda model: model.code_length([[0, 1, 2]], resolution=0), "positive"),
        (lambda model: model.code_length([[0, 1, 2]], resolution=[1, 1]), "one for each column"),
        (lambda model: model.marginal([0, 3]), "3, which is not among"),
        (lambda model: model.marginal([True, False]), "not among"),
        (lambda model: model.marginal([2, -1]), "none twice"),
        (lambda model: model.condition({0: np.nan}), "finite"),
        (lambda model: model.condition(dict.fromkeys(range(3), 0)), "every column"),
        (lambda model: model.condition([0]), "must map"),
        (lambda model: model.sample(2.5), "size"),
        (lambda model: model.sample(2, keys="a"), "without keys"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(rng, call, message):
    X = cloud(rng, 20, 3)
    model = fp.MultivariateGaussian(2).fit(X)
    before = model.score_samples(X)
    with pytest.raises(ValueError, match=message):
        call(model)
    assert_array_equal(model.score_samples(X), before)


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_labelled_values_are_matched_by_label(rng, kind):
    table, by = pd.DataFrame(cloud(rng, 60, 2), columns=["u", "v"]), np.tile(["a", "b", "c"], 20)
    model = fp.MultivariateGaussian().fit(table, by=by)
    given = model.condition({"u": kind({"c": 3, "a": 1, "b": 2})})
    assert_array_equal(given.mean_, model.condition({"u": [1, 2, 3]}).mean_)
    with pytest.raises(ValueError, match="no value for the key 'b'"):
        model.condition({"u": kind({"c": 3, "a": 1, "d": 2})})
    bits = model.code_length(table, by, resolution=kind({"v": 0.01, "u": 0.001}))
    assert_array_equal(bits, model.code_length(table, by, resolution=[0.001, 0.01]))
    pairs = fp.MultivariateGaussian().fit(table, by=pd.DataFrame({"shop": by, "year": 1}))
    assert_allclose(pairs.condition({"u": kind({("c", 1): 3, ("a", 1): 1, ("b", 1): 2})}).mean_, given.mean_)
