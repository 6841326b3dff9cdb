import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import fastprob as fp

X = np.random.default_rng(0).normal(size=(12, 2))
Y = np.arange(12.0) % 2
TABLE = pd.DataFrame(X, columns=["dose", "hours"])


def spoiled(array, place, value):
    array = np.array(array, type(value) if isinstance(value, float) else object)
    array[place] = value
    return array


CASES = [
    ({"X": spoiled(X, (3, 1), np.nan)}, "X has a NaN or null in column 1, row 3"),
    ({"X": TABLE.assign(hours=spoiled(Y, 11, -np.inf))}, "X has an infinity .* in column 'hours', row 11"),
    ({"X": spoiled(X, (3, 1), np.nan), "sample_weight": Y == 0}, "X has a NaN"),
    ({"X": spoiled(X, (4, 0), "1.5")}, "X holds text .*column 0, row 4"),
    ({"X": TABLE.astype({"dose": str})}, "Column 'dose' of X holds text"),
    ({"X": TABLE.assign(dose=pd.Timestamp("2020"))}, "Column 'dose' of X holds Datetime"),
    ({"X": TABLE.set_axis(["dose", "dose"], axis=1)}, "X repeats a column name"),
    ({"X": pl.from_pandas(TABLE).lazy()}, "X is read in batches"),
    ({"X": sparse.csr_array(X * 1j)}, "must be 2-D and real"),
    ({"X": X * 1j}, "Complex data"),
    ({"X": X[:, 0]}, "X must be 2-D"),
    ({"X": [[1, 2], [3]]}, "X has rows of different lengths"),
    ({"y": Y[:5]}, "y has 5 rows, but X has 12"),
    ({"y": spoiled(Y, 2, np.nan)}, "y has a NaN or null in row 2"),
    ({"y": None}, "requires y"),
    ({"y": "outcome"}, "X lacks column 'outcome', named in y"),
    ({"X": X, "y": "outcome"}, "y='outcome' names a column, but X is not a table"),
    ({"y": pd.Series(Y)[::-1]}, "index of y does not line up"),
    ({"sample_weight": spoiled(Y, 6, -1.0)}, r"sample_weight has a negative value \(-1\) in row 6"),
    ({"sample_weight": spoiled(Y, 6, np.inf)}, "sample_weight has an infinity"),
    ({"sample_weight": 0 * Y}, "sample_weight is zero for every row"),
    ({"sample_weight": 1e308}, "sample_weight has values so large"),
    ({"sample_weight": X}, "sample_weight must be 1-D"),
    ({"by": [1, 2]}, "by has 2 rows|fitted without keys"),
]


@pytest.mark.parametrize(("change", "message"), CASES)
@pytest.mark.parametrize(
    ("kind", "method"), [(fp.Ridge, "fit"), (fp.LinearRegression, "partial_fit"), (fp.LogisticRegression, "fit")]
)
def test_is_named_and_changes_nothing(kind, method, change, message):
    model = kind().fit(TABLE, Y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(**{"X": TABLE, "y": Y, **change})
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("row", [0, 77_777, 149_999])
@pytest.mark.parametrize(("value", "missing"), [(np.nan, "raise"), (np.inf, "raise"), (-np.inf, "drop")])
@pytest.mark.parametrize("kind", [fp.Ridge, fp.LogisticRegression])
def test_one_bad_value_among_many_is_found(rng, kind, value, missing, row):
    many, y = rng.normal(size=(150_000, 13)), rng.random(150_000) < 0.5
    model = kind(missing=missing).fit(many, y)
    many[row, 12] = value
    for call in (lambda: model.fit(many, y), lambda: model.predict(many)):
        with pytest.raises(ValueError, match=f"column 12, row {row}"):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(TABLE), "pass by="),
        (lambda model: model.predict(TABLE[["dose"]], Y), "X lacks column 'hours'"),
        (lambda model: model.predict(X[:, :1], Y), "X has 1 features, but Ridge is expecting 2"),
        (lambda model: model.predict(X, ["a"] * 12), "by holds text, such as 'a', but the model knows numbers"),
        (lambda model: model.partial_fit(X, Y, by=["a"] * 12), "by holds text"),
        (lambda model: model.partial_fit(TABLE.assign(new=1), Y, by=Y), "X has column 'new'"),
        (lambda model: model.partial_fit(X, X, by=Y), "y has 2 columns"),
        (lambda model: model.set_params(alpha=-1).fit(X, Y), "alpha must be"),
        (lambda model: model.set_params(missing="skip").fit(X, Y), "missing must be"),
    ],
)
def test_later_calls_must_fit_the_model(call, message):
    with pytest.raises(ValueError, match=message):
        call(fp.Ridge().fit(TABLE, Y, by=Y))
