import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastprob as fp

WORDS = ["007", "7", "=1+1", "N/A", "nan", "é", "日本語のキー"]
DAYS = [datetime.date(2020, 1, day) for day in range(1, 8)]
# Seven keys in sorted order, and a container for them.
KINDS = {
    "int8": ([-3, -1, 0, 1, 2, 5, 100], lambda keys: np.array(keys, "i1")),
    "long ids": ([2**62 + i for i in range(7)], np.array),
    "uint64": ([0, 1, 2, 3, 2**63, 2**63 + 1, 2**64 - 1], lambda keys: np.array(keys, "u8")),
    "uint64 list": ([0, 1, 2, 3, 2**63, 2**63 + 1, 2**64 - 1], list),
    "floats": ([-2.5, -1.0, 0.0, 0.5, 1.0, 2.0, 1e300], np.array),
    "nullable": ([2**62 + i for i in range(7)], lambda keys: pd.array(keys, "Int64")),
    "text list": (WORDS, list),
    "numpy text": (WORDS, np.array),
    "numpy strings": (WORDS, lambda keys: np.array(keys, np.dtypes.StringDType())),
    "pandas text": (WORDS, pd.Series),
    "pandas categories": (WORDS, lambda keys: pd.Categorical(keys, ["unused", *WORDS[::-1]])),
    "polars text": (WORDS, pl.Series),
    "polars enum": (WORDS, lambda keys: pl.Series(keys, dtype=pl.Enum(WORDS[::-1]))),
    "arrow text": (WORDS, lambda keys: pa.chunked_array([keys[:5], keys[5:]])),
    "arrow dictionaries": (
        WORDS,
        lambda keys: pa.chunked_array([pa.array(p).dictionary_encode() for p in (keys[:5], keys[5:])]),
    ),
    "dates": (DAYS, list),
    "pandas dates": (DAYS, pd.to_datetime),
    "polars dates": (DAYS, pl.Series),
    "tuples": ([(1, "a"), (1, "b"), (2, "a"), (2, "c"), (3, "a"), (10, "a"), (10, "b")], list),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("arrangement", ["sorted", "clustered", "shuffled"])
def test_rows_find_their_key(rng, kind, arrangement):
    keys, container = KINDS[kind]
    codes = np.repeat(np.arange(7) if arrangement == "sorted" else rng.permutation(7), rng.integers(1, 900, 7))
    codes = rng.permutation(codes) if arrangement == "shuffled" else codes
    by = container([keys[code] for code in codes])
    model = fp.Ridge().fit(np.zeros((len(codes), 1)), codes, by=by)
    assert (model.keys_.astype("M8[D]") if keys is DAYS else model.keys_).tolist() == keys
    assert_array_equal(model.n_obs_, np.bincount(codes))
    assert_array_equal(model.predict(np.zeros((len(codes), 1)), by), codes)
    assert_array_equal(model.predict(np.zeros((2, 1)), [keys[6], keys[2]]), [6, 2])


@pytest.mark.parametrize("distinct", [1, 50, 150_000])
@pytest.mark.parametrize("shuffled", [False, True])
def test_many_rows_on_many_threads(rng, distinct, shuffled):
    fp.set_num_threads(5)
    by, x = rng.integers(-(2**62), 2**62, distinct)[rng.integers(0, distinct, 300_000)], rng.normal(size=300_000)
    by = by if shuffled else np.sort(by)
    moments, (keys, codes) = fp.Moments().update(x, by=by), np.unique(by, return_inverse=True)
    assert_array_equal(moments.keys_, keys)
    assert_allclose(moments.mean()[:, 0], np.bincount(codes, x) / np.bincount(codes), atol=1e-13)


def test_several_key_columns(rng):
    table = pd.DataFrame({"term": ["b", "a", "b", "a"] * 5, "n": [1, 2, 2, 2] * 5, "x": rng.normal(size=20)})
    model = fp.Ridge().fit(table, table.n, by=["term", "n"])
    assert list(model.keys_) == [("a", 2), ("b", 1), ("b", 2)]
    assert_allclose(model.predict(table), table.n)
    assert model.summary().iloc[2, :3].to_dict() == {"key_term": "b", "n": 1, "term": "intercept"}


def test_text_keys_stay_text_in_tables():
    model = fp.Ridge().fit(np.zeros((7, 1)), np.arange(7), by=WORDS)
    assert list(model.diagnostics().key) == WORDS


def test_both_zeros_are_one_key():
    assert_array_equal(fp.Moments().update([1, 3], by=[0.0, -0.0]).mean(), [[2]])


def test_long_ids_are_not_confused_across_dtypes():
    moments = fp.Moments().update([1, 2], by=np.array([2**62, 2**62 + 1]))
    moments.update([4, 8], by=np.array([2**62 + 1, 2**63 + 1], "u8"))
    assert_array_equal(moments.mean(), [[1], [3], [8]])


@pytest.mark.parametrize(
    "by",
    [
        [1.0, np.nan, 2.0],
        ["a", None, "b"],
        pd.array([1, None, 2]),
        pl.Series([1, None, 2]),
        pa.array(["a", None, "b"]),
        pd.Categorical(["a", None, "b"]),
        pd.to_datetime(["2020", None, "2021"]),
        [("a", 1), ("a", None), ("b", 1)],
    ],
)
def test_null_keys_follow_missing(by):
    with pytest.raises(ValueError, match="by has a NaN or null in row 1"):
        fp.Moments().update([1, 2, 3], by=by)
    assert_array_equal(fp.Moments(missing="drop").update([1, 2, 3], by=by).mean(), [[1], [3]])


def test_unseen_keys():
    X, y, by = [[1.0], [2.0]], [1.0, 2.0], ["a", "a"]
    with pytest.raises(ValueError, match=r"key 'z'.*unseen=.nan."):
        fp.Ridge().fit(X, y, by=by).predict(X, ["a", "z"])
    assert np.isnan(fp.Ridge().partial_fit(X, y, by=by).predict(X, ["z", "z"], unseen="nan")).all()
    assert list(np.isnan(fp.Ridge(unseen="nan").fit(X, y, by=by).predict(X, ["a", "z"]))) == [False, True]
    assert fp.Ridge(fit_intercept=False).fit(X, y, by=by).predict(X, ["a", "z"])[1] == 0  # a proper prior


def test_key_columns_are_matched_by_name():
    table = pd.DataFrame({"s": [0, 0, 1], "u": [1, 1, 0], "x": [1.0, 1, 9]})
    moments = fp.Moments().update(table, by=["s", "u"]).update(table, by=["u", "s"])
    assert_array_equal(moments.mean(), [[1], [9]])
    with pytest.raises(ValueError, match="different key columns"):
        moments.merge(fp.Moments().update(table, by=["u", "s"]))
    for by in ([table.s, table.u], pd.MultiIndex.from_frame(table[["s", "u"]])):
        assert list(fp.Moments().update(table.x.to_numpy(), by=by).keys_) == [(0, 1), (1, 0)]


def test_dates_beyond_the_range_of_nanoseconds():
    moments = fp.Moments().update([1, 2], by=np.array(["9999-12-31", "2020-01-01"], "M8[D]"))
    assert_array_equal(moments.update([4], by=np.array(["2020-01-01"], "M8[ns]")).mean(), [[3], [1]])


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_arrow_tables_from_polars_even_when_empty(dtype):
    table = pa.table(pl.DataFrame({"k": pl.Series(["b", "a", "b"], dtype=dtype), "x": [1.0, 2, 3]}))
    assert_array_equal(fp.Moments().update(table, by="k").update(table.slice(0, 0)).count(), [1, 2])


@pytest.mark.parametrize("longest", [3, 7, 8, 15, 31, 32])
def test_many_texts_that_arrow_holds(longest):
    words = ["", "a", "a\0", "é", None, "x" * longest, "x" * (longest - 1) + "y", "x" * (longest - 1)]
    keys, x = np.resize(np.array(words, object), 9001), np.arange(9001.0)
    expected = fp.Moments(missing="drop").update(x[3:], by=keys[3:])
    for by in pd.Series(keys, dtype="string[pyarrow]")[3:], pa.chunked_array([keys[:5], keys[5:]], pa.string())[3:]:
        model = fp.Moments(missing="drop").update(x[3:], by=by)
        assert list(model.keys_) == list(expected.keys_) == sorted(set(words) - {None})
        assert (model.mean() == expected.mean()).all()
