"""However the numbers are held, the fit is the same."""

import copy
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp
from tests.helpers import classification, terms


def named(X):
    return {f"c{j}": column for j, column in enumerate(X.T.copy())}


def chunked(column, cut):
    return pa.chunked_array([column[:cut], column[:0], column[cut:]])


HOLDERS = {
    **{
        name: lambda X, name=name: X.astype(name)
        for name in ("f4", "f2", "i8", "i4", "i2", "i1", "u8", "u1", ">f8", "O")
    },
    "F order": np.asfortranarray,
    "F order float32": lambda X: np.asfortranarray(X, "f4"),
    "some columns": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "reversed rows": lambda X: X[::-1].copy()[::-1],
    "unaligned": lambda X: np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
    "masked": lambda X: np.ma.masked_array(X),
    "list": lambda X: X.tolist(),
    "pandas": lambda X: pd.DataFrame(X),
    "pandas mixed": lambda X: pd.DataFrame(named(X)).astype({"c0": "Int64", "c1": "f4", "c2": "double[pyarrow]"}),
    "pandas decimal": lambda X: pd.DataFrame(named(X)).assign(c0=[Decimal(value) for value in X[:, 0]]),
    "polars": lambda X: pl.DataFrame(named(X)).cast({"c0": pl.UInt16, "c1": pl.Decimal(10, 2), "c2": pl.Int128}),
    "polars chunks": lambda X: pl.concat([pl.DataFrame(named(part)) for part in np.split(X, [4500])], rechunk=False),
    "arrow": lambda X: pa.record_batch(named(X)),
    "arrow chunks": lambda X: pa.table({k: chunked(v, 4001 + 300 * int(k[1:])) for k, v in named(X).items()}),
    "arrow slice": lambda X: pa.table(named(np.vstack([X[:3], X]))).slice(3),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("grouped", [False, True])
def test_same_fit(rng, holder, grouped):
    X, y = rng.integers(0, 100, (13_003, 11)).astype(float), rng.normal(size=13_003)
    by = rng.integers(0, 7, len(y)) if grouped else None
    held, plain = HOLDERS[holder](X), fp.Ridge().fit(X, y, by=by)
    model = fp.Ridge().fit(held, y, by=by)
    # Scattered rows all go through panels. Contiguous ones may be multiplied where they lie, which rounds otherwise.
    assert_allclose(terms(model), terms(plain), rtol=0 if grouped else 1e-12)
    assert_array_equal(model.predict(held, by), model.predict(X, by))


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_nulls_are_dropped_and_predict_nan(table):
    columns = {
        "a": [1, None, 3, 4, 5, 6, 2, 8, 7],
        "b": [True, False, None, True, False, False, True, False, True],
        "y": [1.0, 2, 3, None, 5, 4, 3, 1, 9],
        "w": [1.0, 1, 1, 1, None, 2, 1, 3, 1],
        "k": ["p"] * 8 + [None],
    }
    model = fp.Ridge(missing="drop").fit(table(columns), "y", "w", "k")
    expected = fp.Ridge().fit([[1, 1], [6, 0], [2, 1], [8, 0]], [1, 4, 3, 1], [1, 2, 1, 3])
    assert_allclose(terms(model), [terms(expected)])
    assert list(np.flatnonzero(np.isnan(model.predict(table(columns))))) == [1, 2, 8]
    assert model.score(table(columns)) == pytest.approx(
        expected.score([[1, 1], [6, 0], [2, 1], [8, 0]], [1, 4, 3, 1], [1, 2, 1, 3])
    )


def test_masked_values_are_missing():
    X = np.ma.masked_equal([[1], [-999], [3]], -999)
    assert fp.Moments(missing="drop").update(X).mean() == 2


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_later_calls_match_columns_and_roles_by_name(rng, table):
    columns = {"y": rng.normal(size=40), "a": rng.normal(size=40), "w": rng.random(40), "b": rng.normal(size=40)}
    columns["k"] = np.arange(40) % 2
    backwards = table(dict(reversed(columns.items())))
    model = fp.LinearRegression().fit(table(columns), "y", sample_weight="w", by="k")
    before, X = model.coef_, np.column_stack([columns["a"], columns["b"]])
    assert list(model.feature_names_in_) == ["a", "b"]
    assert_array_equal(model.predict(backwards), model.predict(X, columns["k"]))
    assert_allclose(model.partial_fit(backwards).coef_, before)
    assert list(model.n_obs_) == [40, 40]


@pytest.mark.parametrize("holder", ["F order", "f4", "pandas", "polars chunks", "arrow chunks"])
@pytest.mark.parametrize("model", [fp.Ridge(), fp.LogisticRegression()], ids=["ridge", "logistic"])
def test_a_tall_fit_needs_little_memory(rng, holder, model):
    X, y = classification(rng, 200_000, 32)
    held = HOLDERS[holder](X)
    model.fit(held, y)  # compiles
    arrow_before = pa.default_memory_pool().total_bytes_allocated()
    tracemalloc.start()
    model.fit(held, y)
    peak = tracemalloc.get_traced_memory()[1] + pa.default_memory_pool().total_bytes_allocated() - arrow_before
    tracemalloc.stop()
    assert peak < 0.1 * X.size * (4 if holder == "f4" else 8)


def test_an_object_column_that_starts_with_nulls():
    table = pd.DataFrame({"x": pd.Series([None] * 200 + [1, 2.0], dtype=object)})
    assert fp.Moments(missing="drop").update(table).mean() == 1.5


def test_results_cannot_be_used_to_edit_the_model(rng):
    model = fp.Ridge().fit(rng.normal(size=(9, 2)), rng.normal(size=9), by=np.arange(9) % 2)
    with pytest.raises(ValueError, match="read-only"):
        model.coef_[0] = 0
    model.keys_[:] = 7
    copy.copy(model).partial_fit([[0, 0]], [1], by=[0])
    assert (list(model.keys_), list(model.n_obs_)) == ([0, 1], [5, 4])


@pytest.mark.parametrize("chosen", [list(range(12)), [0, 1, 2, 5, 7, 8, 9, 10, 11], [3, 2, 1, 4, 5]])
def test_a_table_over_a_matrix_of_rows(chosen, rng):
    matrix = rng.normal(size=(9000, 13))
    table = pd.DataFrame({j: matrix[:, j] for j in chosen}, copy=False)
    ours, clean = fp.Ridge().fit(table, matrix[:, 12]), fp.Ridge().fit(matrix[:, chosen].copy(), matrix[:, 12])
    assert_allclose(ours.coef_, clean.coef_, rtol=1e-12)
    assert (ours.predict(table) == ours.predict(matrix[:, chosen].copy())).all()
