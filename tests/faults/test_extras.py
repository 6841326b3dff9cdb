import sys

import pandas as pd
import pytest

import fastprob as fp


@pytest.fixture
def without(monkeypatch):
    def remove(package, *users):
        """`users` are our modules that import it."""
        for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
            monkeypatch.setitem(sys.modules, name, None)
        for name in users:
            parent, _, child = name.rpartition(".")
            monkeypatch.delitem(sys.modules, name, raising=False)
            monkeypatch.delitem(vars(sys.modules[parent]), child, raising=False)

    return remove


def test_plots_name_their_extra(without):
    without("matplotlib", "fastprob.plot")
    with pytest.raises(ImportError, match=r"fastprob\[plot\]"):
        fp.plot.calibration  # noqa: B018


def test_formulas_name_their_extra(without):
    model = fp.Ridge(formula="y ~ x")
    without("formulaic", "fastprob.data.formula", "fastprob.data.expressions")
    with pytest.raises(ImportError, match=r"fastprob\[formula\]"):
        model.fit(pd.DataFrame({"x": [1, 2], "y": [3, 5]}))


def test_duckdb_names_the_arrow_extra(without):
    """Any other source that needs pyarrow or Dask is one of their own objects."""
    import duckdb

    relation = duckdb.sql("select range as x, 2 * range as y from range(5)")
    without("pyarrow")
    with pytest.raises(ImportError, match=r"fastprob\[arrow\]"):
        fp.Ridge().fit(relation, "y")
