"""Every way in which a kernel reads its input, with that input against an unreadable page. Run as a program."""

import warnings
from itertools import cycle, product

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import sparse

import fastprob as fp
from fastprob.priors import Gaussian
from fastprob_kernels.lapack import WIDE
from fastprob_kernels.source import CODES
from tests.faults.fence import LAYOUTS, Fence

rng = np.random.default_rng(0)
TAILS = [*range(1, 18), 127, 128, 129, 137]


def small_numbers(*shape):
    return rng.integers(0, 50, shape)


def estimators():
    return [
        fp.LinearRegression(),
        fp.LinearRegression("HC3"),
        fp.Lasso(0.1),
        fp.RidgeCV(),
        fp.BayesianLinearRegression(),
        fp.LogisticRegression(),
        fp.GLM("poisson", cov_type="HC1"),
    ]


def fit_and_predict(model, X, y, by=None, **arguments):
    keyed = {} if by is None else {"by": by}
    model.fit(X, y, **keyed, **arguments)
    assert len(model.predict(X, **keyed)) == len(y)
    if isinstance(model, fp.BayesianLinearRegression):
        model.predict(X, return_std=True, **keyed)
    if isinstance(model, fp.LogisticRegression):
        model.predict_proba(X, **keyed)


def every_dtype_layout_and_tail(fence):
    columns = cycle(range(1, 20))
    for dtype, layout, rows in product(CODES, LAYOUTS, TAILS):
        X = fence(small_numbers(rows, next(columns)), dtype, layout)
        assert_allclose(fp.Moments().update(X).mean(), X.mean(axis=0, dtype=float), atol=1e-9)
        fp.Moments().update(X, fence(1 + small_numbers(rows), dtype, layout), by=np.arange(rows) % 2)


def every_estimator(fence):
    kinds, widths = cycle(product(LAYOUTS, ["f8", "f4", "u1"])), cycle([1, 2, 3, 7, 8, 9, 12, 15, 16, 17, 23])
    for rows, model, keyed in product([*range(57, 66), 128, 129], estimators(), (False, True)):
        (layout, dtype), extra = next(kinds), rng.random() < 0.5
        X, y = fence(small_numbers(rows, next(widths)), dtype, layout), fence(np.arange(rows) % 2, dtype, layout)
        by = fence(np.arange(rows) // 2 % 2 if rows % 2 else np.arange(rows) * 2 // rows) if keyed else None
        weights = fence(1 + small_numbers(rows), dtype, layout) if extra else None
        fit_and_predict(model.set_params(missing="drop" if rows % 3 == 0 else "raise"), X, y, by, sample_weight=weights)


def other_passes(fence):
    widths = cycle([1, 3, 8, 9, 17])
    for layout, rows in zip(cycle(LAYOUTS), range(121, 131)):
        values = rng.normal(size=(rows, next(widths)))
        X, y, by = fence(values, None, layout), fence(np.arange(rows) % 2.0), fence(np.arange(rows) % 3)
        offset, outputs = fence(rng.random(rows)), fence(rng.normal(size=(rows, 3)), None, layout)
        fp.LinearRegression().fit(fence(values + 1e7 * values[:, :1], None, layout), outputs).predict(X)  # by QR
        fp.LinearRegression("cluster").fit(X, y, cluster=by)
        fp.Ridge(half_life=5.0).fit(X, y, time=offset)
        fp.LassoCV(alphas=3, cv=3).fit(X, y)
        fp.GLM("poisson").fit(X, y, offset=offset).predict(X, offset=offset)
        fp.GLM("poisson", prior=Gaussian()).partial_fit(X, y, by=by).predict(X, by=by)
        fit_and_predict(fp.LogisticRegression(), X, by)
        fit_and_predict(fp.LogisticRegression(solver="sgd", max_iter=3), X, y)
        if X.shape[1] < 4:
            fit_and_predict(fp.LinearRegression(pooling="partial"), X, y, by)
            fit_and_predict(fp.LogisticRegression(pooling="partial"), X, y, by)
        for keyed in ({}, {"by": by}):
            fp.rolling_regression(X, y, window=30, **keyed)
            fp.rolling_moments(X, window=30, **keyed).cov()
            gaussian = fp.MultivariateGaussian().fit(X, **keyed)
            gaussian.score_samples(X, **keyed)
            gaussian.impute(fence(np.where(values > 1, np.nan, values), None, layout), **keyed)
            for family in (fp.BetaBernoulli(), fp.GammaPoisson(1, 1), fp.NormalInverseGamma(0, 1, 1, 1)):
                family.update(y, **keyed)
            fp.DirichletCategorical([1, 1, 1]).update(by, **keyed)


def many_small_groups(fence):
    """These are read side by side, one to a lane. The nearly equal columns need QR."""
    for layout, rows, width in zip(cycle(LAYOUTS), range(121, 138), cycle([1, 2, 5, 8, 9])):
        values, y = rng.normal(size=(rows, width)), fence(rng.integers(0, 2, rows), float)
        for by in (fence(np.arange(rows) % 9), fence(np.arange(rows) // 12)):
            fit_and_predict(fp.LogisticRegression(), fence(values, None, layout), y, by)
            fit_and_predict(fp.LinearRegression(), fence(values + 1e7 * values[:, :1], None, layout), y, by)


def long_groups(fence):
    """Pieces of 15,361 rows, once rounded up to whole panels, leave none for the last. The widest go to BLAS."""
    for rows, width, layout in [
        (15_361, 44, "C"),
        (15_361, 44, "F"),
        (65_537, 1, "C"),
        (30_001, 13, "C"),
        (2_601, WIDE + 1, "C"),
    ]:
        X, y = fence(rng.random((rows, width)), None, layout), fence(np.arange(rows) % 2.0)
        assert_allclose(fp.Moments().update(X).mean(), X.mean(axis=0))
        for model in (fp.LinearRegression("HC1"), fp.BayesianLinearRegression(), fp.LogisticRegression()):
            fit_and_predict(model, X, y)
        fit_and_predict(fp.LogisticRegression(), X, y, fence(np.arange(rows) // 2 % 2))
        fp.BetaBernoulli().update(y, by=fence(np.arange(rows) % 5))


def contiguous_rows(fence):
    """With this many values, they are multiplied where they lie."""
    for width, (dtype, layout) in zip(cycle(range(4, 15)), product(CODES, LAYOUTS)):
        X = fence(small_numbers(4100 + width, width), dtype, layout)
        assert_allclose(fp.Moments().update(X).mean(), X.mean(axis=0, dtype=float))
        fp.Ridge().fit(X, fence(small_numbers(len(X)), dtype, layout), by=np.arange(len(X)) // 50)


def keys(fence):
    for dtype, rows in product(["i8", "u8", "i4", "u1", "f8", "M8[s]", "U2", "S8"], TAILS):
        for values in (np.arange(rows) // 3, np.arange(rows) % 5):
            by = fence(values.astype(dtype))
            assert list(fp.Moments().update(np.ones(rows), by=by).keys_) == sorted(set(by))


def events(fence):
    for width, layout in product(range(1, 18), ["C", "C, rows reversed", "every other row"]):
        x, prior = fence(rng.random(width), None, layout), Gaussian()
        learners = [
            fp.BayesianLinearRegression(prior, 1.0, intercept_prior=prior),
            fp.GLM("poisson", prior=prior, intercept_prior=prior),
        ]
        moments, ridge = fp.Moments(), fp.Ridge()
        for _ in range(3):  # the later ones take the short cut
            moments.learn_one(x)
            ridge.learn_one(x, 1.0)
            for model in learners:
                assert np.isfinite(model.learn_one(x, 1.0).predict_one(x))


def tables_and_sparse_arrays(fence):
    for rows, width in [(61, 5), (129, 40), (2_001, 150)]:
        y, by = fence(np.arange(rows) % 2.0), fence(np.arange(rows) // 2 % 2)
        levels = pd.Categorical(np.arange(rows) % (width - 1 | 1))
        table = pd.DataFrame(
            {"u": fence(rng.random(rows)), "g": levels, "v": fence(rng.random(rows), "f4")}, copy=False
        )
        matrix = sparse.random_array((rows, width), density=3 / width, format="csr", rng=rng)
        for X, model in product([table, fence(matrix)], estimators()):
            fit_and_predict(model, X, y, by if rows < 100 else None)


def wide_solvers(fence):
    for layout, rows, dtype in zip(LAYOUTS, [3, 7, 8, 9, 15, 16, 17], cycle(["f8", "f4", "i2"]), strict=False):
        dense, y = fence(small_numbers(rows, 510 + rows), dtype, layout), fence(np.arange(rows) % 2.0)
        matrix = fence(sparse.random_array((rows, 510 + rows), density=0.05, format="csr", rng=rng))
        for X in (dense, matrix):
            for model in (fp.Ridge(), fp.Lasso(0.02), fp.BayesianLinearRegression(), fp.LogisticRegression()):
                fit_and_predict(model, X, y)
        fit_and_predict(fp.LogisticRegression(), matrix, fence(np.arange(rows) % 3))


def spans_with_no_rows(fence):
    """More folds or pieces than rows, groups of which nothing counts, and batches of nothing."""
    for rows in range(2, 10):
        X, y, by = fence(rng.random((rows, 2))), fence(np.arange(rows) % 2.0), fence(np.arange(rows) // 2)
        weights, gaps = fence(np.arange(rows) < 2, float), fence(np.where(np.arange(rows) < 2, 0.0, np.nan))
        for model in (*estimators(), fp.LassoCV(alphas=2, cv=2), fp.RidgeCV(cv=2)):
            fit_and_predict(model, X, y, by, sample_weight=weights)
            assert len(model.predict(X[rows:], by=by[rows:])) == 0
        fp.Ridge(missing="drop").fit(X, y, by=gaps)
        fp.Moments().update(X).update(X[rows:])
        fp.rolling_regression(X, y, window=20, by=by)
        fp.LogisticRegression(solver="sgd", max_iter=2).fit(X, y)


CALLS = [
    every_dtype_layout_and_tail,
    every_estimator,
    other_passes,
    many_small_groups,
    long_groups,
    contiguous_rows,
    keys,
    events,
    tables_and_sparse_arrays,
    wide_solvers,
    spans_with_no_rows,
]

if __name__ == "__main__":
    warnings.simplefilter("ignore", fp.FitWarning)
    for call, fence in product(CALLS, [Fence("start"), Fence("end")]):
        call(fence)
        print(call.__name__, fence.side)
