"""Categorical columns whose partitions are unlike the whole."""

from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import fastprob as fp

N = 300
RNG = np.random.default_rng(3)
TABLE = pd.DataFrame({"x": RNG.normal(size=N), "town": np.repeat(["rye", "ayr", "ely"], 100), "y": RNG.normal(size=N)})


def assert_as_in_memory(model, table, cuts=(0, 50, 150, N)):
    ours, whole = clone(model).fit(lambda: (table[a:b] for a, b in pairwise(cuts)), "y"), model.fit(table, "y")
    assert list(ours.terms_) == list(whole.terms_)
    assert_allclose(ours.coef_, whole.coef_, atol=1e-10)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("make", [fp.LinearRegression, fp.GLM])
@pytest.mark.parametrize("formula", [None, "x + town"])
def test_text_may_be_all_null_at_first(container, make, formula):
    table = container(TABLE.assign(town=TABLE.town.astype("string").mask(TABLE.index < 60)))
    assert_as_in_memory(make(missing="drop", formula=formula), table)


def test_text_that_starts_with_nulls_is_still_checked():
    table = TABLE.assign(town=pd.array([None] * 50 + ["1,5"] * 250, "string"))
    with pytest.raises(ValueError, match="looks like numbers"):
        fp.Ridge(missing="drop").fit(iter([table[:50], table[50:]]), "y")
    with pytest.raises(ValueError, match="give it one dtype"):
        fp.Ridge(missing="drop").fit(iter([table[:50], table[50:].assign(town=1.5)]), "y")


@pytest.mark.parametrize("make", [fp.LinearRegression, fp.GLM])
@pytest.mark.parametrize("coding", ["Treatment('ely')", "contr.sum", "levels=['rye', 'ely', 'ayr']"])
def test_a_formula_may_name_a_level_that_a_partition_lacks(make, coding):
    assert_as_in_memory(make(formula=f"y ~ x + C(town, {coding})"), TABLE)


@pytest.mark.parametrize("formula", [None, "x + town"])
def test_a_short_last_partition_is_not_taken_for_identifiers(formula):
    table = TABLE.assign(town=[f"town {row % 25}" for row in range(N)])
    assert_as_in_memory(fp.Ridge(formula=formula), table, (0, N - 25, N))


@pytest.mark.parametrize("make", [fp.LinearRegression, fp.GLM])
def test_a_formula_may_be_nan_in_a_whole_partition_and_level(make):
    table = TABLE.assign(x=np.where(TABLE.town == "rye", -1, TABLE.x))
    assert_as_in_memory(make(formula="y ~ log(x) * town", missing="drop"), table)
