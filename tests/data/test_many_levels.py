"""Terms that are mostly zero take another way to their products. It must end where the dense matrix's does."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import fastprob as fp
from fastprob.families import NegativeBinomial, StudentT
from fastprob.priors import Gaussian, Jeffreys, Laplace

N = 9000
RNG = np.random.default_rng(7)
SHOP, ITEM = RNG.integers(50, size=N), RNG.integers(20, size=N)
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(size=N),
        "shop": pd.Categorical(SHOP),
        "year": RNG.integers(2000, 2020, N),
        "item": pd.Categorical(ITEM),
    }
)
ETA = 0.3 * TABLE.x.to_numpy() + 0.4 * RNG.normal(size=50)[SHOP] + 0.02 * ITEM
COUNTS, WEIGHTS = RNG.poisson(np.exp(ETA) * RNG.gamma(4, 0.25, N)).astype(float), RNG.integers(4, size=N) / 2


def one_hot(table, terms):
    return pd.get_dummies(table)[[term.replace("[", "_").rstrip("]") for term in terms]].to_numpy(float)


def compare(model, table, y, tolerance=1e-7, as_sparse=False, **arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fp.FitWarning)
        ours = clone(model).fit(table, y, **arguments)
        X = one_hot(table, ours.terms_)
        if as_sparse:
            ours = clone(model).fit(table := sparse.csr_array(X), y, **arguments)
        dense = clone(model).fit(X, y, **arguments)
    assert_array_equal(ours.status_, dense.status_)
    assert_array_equal(ours.rank_, dense.rank_)
    for column in "estimate", "std_error":
        assert_allclose(ours.summary()[column], dense.summary()[column], rtol=10 * tolerance, atol=tolerance)
    assert_allclose(ours.log_likelihood_, dense.log_likelihood_, rtol=tolerance)
    asked = {name: value for name, value in arguments.items() if name in ("by", "offset")}
    assert_allclose(ours.predict(table, **asked), dense.predict(X, **asked), rtol=tolerance, atol=tolerance)
    return ours


MODELS = [
    fp.LinearRegression(),
    fp.LinearRegression(fit_intercept=False),
    fp.LinearRegression("HC1"),
    fp.LinearRegression("HC3", fit_intercept=False),
    fp.Ridge(0.01),
    fp.RidgeCV(cv=3),
    fp.Lasso(0.003),
    fp.BayesianLinearRegression(),
    fp.GLM("poisson", cov_type="HC2"),
    fp.GLM("poisson", fit_intercept=False, prior=Gaussian()),
    fp.GLM("poisson", prior=Laplace(0.1)),
    fp.GLM("poisson", prior=Jeffreys()),
    fp.GLM(NegativeBinomial()),
    fp.GLM(StudentT(4)),
    fp.LogisticRegression(),
    fp.LogisticRegression(np.inf),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: repr(model)[:60])
@pytest.mark.parametrize("form", ["codes", "sparse", "weighted", "grouped"])
def test_every_model_matches_the_dense_fit(model, form):
    y = COUNTS > 0 if isinstance(model, fp.LogisticRegression) else COUNTS
    arguments = {"weighted": {"sample_weight": WEIGHTS}, "grouped": {"by": np.arange(N) % 2}}.get(form, {})
    compare(
        model,
        TABLE,
        y,
        2e-5 if isinstance(model, fp.GLM | fp.LogisticRegression) else 1e-8,
        form == "sparse",
        **arguments,
    )


@pytest.mark.parametrize("model", [fp.LinearRegression("cluster"), fp.GLM("poisson", cov_type="cluster")], ids=repr)
@pytest.mark.parametrize("by", [None, np.arange(N) % 2], ids=["one", "grouped"])
def test_clustered_errors(model, by):
    compare(model, TABLE, COUNTS, 1e-6, cluster=np.arange(N) // 30, sample_weight=WEIGHTS, by=by)


@pytest.mark.parametrize(
    "model", [fp.GLM("poisson"), fp.GLM("poisson", prior=Gaussian(), fit_intercept=False)], ids=repr
)
def test_intervals(model):
    ours = clone(model).fit(TABLE, COUNTS)
    X = one_hot(TABLE, ours.terms_)
    assert_allclose(ours.predict_interval(TABLE), clone(model).fit(X, COUNTS).predict_interval(X), rtol=1e-6)


HARD = {
    "nested": TABLE.assign(chain=pd.Categorical(SHOP // 5)),
    "constant within shops": TABLE.assign(area=np.sqrt(SHOP)),
    "nearly so": TABLE.assign(area=np.sqrt(SHOP) + 1e-6 * RNG.normal(size=N))[["area", *TABLE]],
    "polynomial": TABLE.assign(square=TABLE.year**2.0, cube=TABLE.year**3.0),
    "constant": TABLE.assign(one=1.0),
    "levels alone": TABLE[["shop", "item"]],
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("model", [fp.LinearRegression("HC0"), fp.GLM("poisson")], ids=repr)
def test_collinear_columns(name, model):
    compare(model, HARD[name], COUNTS, 1e-5)


@pytest.mark.parametrize(
    "model", [fp.GLM("poisson"), fp.GLM("poisson", prior=Gaussian()), fp.GLM(NegativeBinomial())], ids=repr
)
@pytest.mark.parametrize("empty_level", [-1, 7])
def test_reusing_the_first_factor(model, empty_level, monkeypatch):
    monkeypatch.setattr("fastprob.glm.newton._COSTLY_FACTOR", 0)
    compare(model, TABLE, COUNTS * (empty_level != SHOP), 2e-5)


def test_a_nearly_perfect_fit_keeps_its_noise():
    model = compare(fp.LinearRegression(), TABLE, np.column_stack([ETA + 1e-9 * RNG.normal(size=N), COUNTS]), 1e-6)
    assert np.sqrt(model.noise_cov_[0, 0]) == pytest.approx(1e-9, rel=0.05)


@pytest.mark.parametrize("level", [0, 7])
@pytest.mark.parametrize("model", [fp.GLM("poisson"), fp.LogisticRegression(np.inf)], ids=repr)
def test_a_level_with_no_events_is_separated(level, model):
    assert compare(model, TABLE, (COUNTS > 0) & (level != SHOP), 1e-5).status_ == "separated"


@pytest.mark.parametrize("as_sparse", [False, True])
@pytest.mark.parametrize("model", [fp.Ridge(missing="drop"), fp.GLM("poisson", missing="drop")], ids=repr)
def test_dropped_rows(model, as_sparse):
    table, y = TABLE.assign(x=TABLE.x.mask(np.arange(N) % 9 == 0)), np.where(np.arange(N) % 11 == 0, np.nan, COUNTS)
    compare(model, table, y, 1e-6, as_sparse, **({"offset": ETA / 2} if isinstance(model, fp.GLM) else {}))
    gappy = TABLE.assign(shop=TABLE.shop.mask(np.arange(N) < 5))
    ours, clean = clone(model).fit(gappy, COUNTS), clone(model).fit(TABLE[5:], COUNTS[5:])
    assert_allclose(ours.predict(gappy), np.r_[[np.nan] * 5, clean.predict(TABLE[5:])], atol=1e-6)


def test_threads_do_not_change_a_bit():
    table, fits = pd.concat([TABLE] * 10), []
    for threads in 1, 3:
        fp.set_num_threads(threads)
        fits.append(fp.GLM("poisson").fit(table, np.tile(COUNTS, 10)).summary())
    fp.set_num_threads(None)
    pd.testing.assert_frame_equal(*fits, check_exact=True)


MATRIX = sparse.random_array((3000, 120), density=0.04, rng=RNG, format="coo")


@pytest.mark.parametrize(
    "X",
    [
        MATRIX.tocsr(),
        sparse.csc_matrix(MATRIX),
        MATRIX.tolil(),
        sparse.csr_array(
            (np.repeat(MATRIX.tocsr().data / 2, 2), np.repeat(MATRIX.tocsr().indices, 2), MATRIX.tocsr().indptr * 2)
        ),
        MATRIX.astype(np.float32),
        MATRIX.astype(bool),
        sparse.hstack([MATRIX, 1.7e9 + RNG.normal(size=(3000, 1)), MATRIX.tocsr()[::-1, :5]]),
        MATRIX.tocsr()[:300, :6],
    ],
    ids=["csr", "csc", "lil", "repeats", "float32", "bool", "timestamps", "narrow"],
)
def test_sparse_formats(X):
    y, before = COUNTS[: X.shape[0]], X.copy()
    ours, dense = fp.LinearRegression().fit(X, y), fp.LinearRegression().fit(X.toarray(), y)
    assert_allclose(ours.coef_, dense.coef_, atol=1e-10)
    assert_allclose(ours.coef_se_, dense.coef_se_, rtol=1e-10)
    assert_allclose(ours.predict(X), dense.predict(X.toarray()), atol=1e-6)
    assert X.nnz == before.nnz


def test_bad_sparse_values_are_named():
    X = MATRIX.tolil()
    X[17, 3] = np.inf
    with pytest.raises(ValueError, match=r"infinity .* column 3, row 17"):
        fp.Ridge().fit(X, COUNTS[:3000])
    with pytest.raises(ValueError, match="only as a regression's X"):
        fp.Moments().update(X)


def test_no_one_hot_matrix_is_made():
    table, y = pd.DataFrame({"g": pd.Categorical(RNG.integers(500, size=200_000))}), RNG.poisson(2, 200_000)
    fp.GLM("poisson").fit(table, y)
    tracemalloc.start()
    fp.GLM("poisson").fit(table, y).predict(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000 * 500 / 2  # half a byte for each of its cells
