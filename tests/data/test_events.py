import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastprob as fp

MODELS = {
    "linear": fp.Ridge,
    "glm": lambda **options: fp.GLM(prior=fp.priors.Gaussian(), **options),
    "logistic": fp.LogisticRegression,
}


@pytest.fixture
def table(rng):
    columns = {"x": rng.normal(size=30), "z": rng.normal(size=30), "y": np.arange(30) % 2.0}
    return pd.DataFrame(columns).assign(w=rng.uniform(0.1, 10, 30))


@pytest.mark.filterwarnings("ignore::fastprob.FitWarning")
@pytest.mark.parametrize("formula", [None, "y ~ x + z"])
@pytest.mark.parametrize("name", MODELS)
def test_an_event_brings_the_columns_that_are_known_as_y_and_weight(table, name, formula):
    events, batches = (MODELS[name](formula=formula).fit(table[:10], "y", sample_weight="w") for _ in range(2))
    for row in range(10, 30):
        events.learn_one(table.iloc[row].to_dict())
        batches.partial_fit(table[row : row + 1])
    assert_allclose(events.coef_, batches.coef_)
    events.learn_one({"x": 1.0, "z": 2.0}, 1.0)  # with no such column, its weight is one
    assert_allclose(events.coef_, batches.partial_fit(table[:1].assign(x=1, z=2, y=1.0, w=1)).coef_, atol=2e-3)


def test_a_named_tuple_is_read_by_name(table):
    model = fp.Ridge().fit(table[["x", "z"]][:10], table.y[:10])
    for row, y in zip(table[["z", "x"]][10:].itertuples(index=False), table.y[10:], strict=True):
        model.learn_one(row, y)
    assert_allclose(model.coef_, fp.Ridge().fit(table[["x", "z"]], table.y).coef_)


@pytest.mark.parametrize(
    ("half_life", "time", "message"),
    [(10, 1767225600 * 10**9, "half_life is too short"), ("1D", np.timedelta64(1, "D"), "time holds durations")],
)
def test_times_that_cannot_be_used(half_life, time, message):
    model = fp.Moments(half_life=half_life)
    with pytest.raises(ValueError, match=message):
        model.update([0.0, 1.0], time=np.array([time, time]))
    model = fp.Moments(half_life=half_life).update([0.0], time=["2026-01-01" if half_life == "1D" else 0])
    with pytest.raises(ValueError, match=message):
        model.learn_one(1.0, time=time)


def test_a_query_takes_one_time_and_not_a_column(table):
    with pytest.raises(ValueError, match="not a column's name"):
        fp.Ridge(half_life=1).fit(table, "y", time="w").predict(table, time="w")
