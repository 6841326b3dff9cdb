"""Every path to a fit with several maxima makes the second start."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastprob as fp
from fastprob.families import NegativeBinomial, StudentT
from fastprob.glm import restarts
from fastprob.priors import Gaussian, Laplace
from fastprob.wide import choice
from tests.partitions.cases import assert_same_fit, batches
from tests.wide import cases as wide

pytestmark = pytest.mark.filterwarnings("ignore::fastprob.FitWarning")


def with_far_outliers(rng, rows, keys):
    """The outliers come first, so the first partition has no central rows."""
    x = rng.normal(size=rows * keys)
    y, wild = x + rng.normal(size=len(x)), np.arange(len(x)) < len(x) // 20
    return pd.DataFrame({"x": x + 15 * wild, "y": y - 75 * wild, "key": np.arange(len(x)) % keys})


@pytest.mark.parametrize("prior", [None, Gaussian(0.5), Laplace()])
@pytest.mark.parametrize(("rows", "keys"), [(40, 6), (5000, 1)])
def test_students_fit_in_batches_is_not_held_by_far_outliers(rng, rows, keys, prior):
    table, by = with_far_outliers(rng, rows, keys), "key" if keys > 1 else None
    table = table if by else table[["x", "y"]]
    model = fp.GLM(StudentT(), prior=prior).fit(batches(table, len(table) // 20), "y", by=by)
    assert np.median(model.coef_) > -1  # the outliers hold the first start near -4
    assert_same_fit(model, fp.GLM(StudentT(), prior=prior).fit(table, "y", by=by), 1e-6)


def test_students_fit_on_dask_with_levels_weights_offsets_and_nulls(rng):
    table = with_far_outliers(rng, 100, 3).assign(w=rng.integers(3, size=300), o=rng.random(300))
    table = table.assign(x=table.x.mask(table.index % 17 == 0), town=rng.choice(["ayr", "ely"], 300))
    roles = {"y": "y", "by": "key", "sample_weight": "w", "offset": "o"}
    model, whole = (fp.GLM(StudentT(), missing="drop").fit(X, **roles) for X in (dd.from_pandas(table, 3), table))
    assert_same_fit(model, whole, 1e-6)


def test_theta_in_batches_is_never_worse_than_poissons(rng, monkeypatch):
    table = pd.DataFrame(rng.normal(size=(8000, 2)), columns=["a", "b"]).assign(key=np.arange(8000) % 1000)
    table["y"] = rng.poisson(np.exp(2 * table.a) * rng.exponential(size=8000))
    floor = fp.GLM("poisson").fit(table, "y", by="key").log_likelihood_ - 1e-5

    def count_worse():
        model = fp.GLM(NegativeBinomial()).fit(batches(table, 3000), "y", by="key")
        return (model.log_likelihood_ < floor)[model.status_ == "ok"].sum()

    assert count_worse() == 0
    monkeypatch.setattr(restarts, "_FEW_ROWS", 0)
    assert count_worse() > 0


def test_a_wide_students_fit_is_not_held_by_far_outliers(rng, monkeypatch):
    monkeypatch.setattr(choice, "FEWEST_TERMS", 100)
    table = with_far_outliers(rng, 60, 1)
    X = np.column_stack([table.x, 0.01 * rng.normal(size=(60, 130))])
    ours, plain = wide.both(fp.GLM(StudentT(), prior=Gaussian()), X, table.y)
    assert ours.coef_[0] > 0
    wide.assert_same_fit(ours, plain, 1e-6)
    assert_allclose(ours.coef_se_, plain.coef_se_, rtol=1e-5)
