"""A job is some data, and contenders that turn it into the same answer. The one named `numpy` is the twin."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit


@dataclass
class Job:
    name: str
    make: Callable
    contenders: dict = field(default_factory=dict)  # each does its set-up, and returns the call that is timed
    work: Callable = lambda data: None  # the bytes that it must read, and the operations that it must do
    _loaded = None

    @property
    def data(self):
        if Job._loaded is None or Job._loaded[0] is not self:  # one job's data at a time
            Job._loaded = self, self.make()
        return Job._loaded[1]

    @cached_property
    def truth(self):
        return np.asarray(self.contenders["numpy"](self.data)())


def reading(data):
    return np.asarray(getattr(data, "given", data.X)[:1]).itemsize * data.X.size, 2 * data.X.size


def one_pass(data):
    """A single set of cross-products. A GLM needs several."""
    return reading(data)[0], data.X.size * (data.X.shape[1] + 1)


def every(jobs):
    """The twin runs first, and so gives the truth."""
    entries = [
        pytest.param(job, name, id=f"{job.name}-{name}")
        for job in jobs
        for name in sorted(job.contenders, key=lambda name: name != "numpy")
    ]
    return pytest.mark.parametrize(("job", "contender"), entries)


def named(*contenders):
    return {contender.__name__.strip("_"): contender for contender in contenders}


def table(rows, features, *, binary=False, groups=None, shuffled=False, text=False, weighted=False):
    """Correlated columns with non-zero means. Groups are equal, which suits the rivals that stack them."""
    rng = np.random.default_rng(rows + features)
    X = rng.normal(size=(rows, features)) + rng.normal(scale=0.7, size=(rows, 1))
    score = X @ rng.normal(size=features)
    score /= score.std()
    X += rng.uniform(-2, 2, features)
    y = (rng.random(rows) < expit(1.5 * score)).astype(float) if binary else score + rng.normal(size=rows)
    by = None
    if groups:
        by = np.arange(rows) // (rows // groups)
        if binary:
            y[:: rows // groups], y[1 :: rows // groups] = 0, 1
        by = np.char.mod("key%07d", np.arange(groups))[by] if text else by * 11
    if shuffled:
        order = rng.permutation(rows)
        X, y, by = X[order], y[order], by[order]
    weights = rng.uniform(0.5, 2, rows) if weighted else None
    return SimpleNamespace(X=X, y=y, by=by, weights=weights, groups=groups, shuffled=shuffled)


def stacked(data, *arrays):
    """The arrays with a leading axis of groups, if there are any."""
    if not data.groups:
        return arrays
    rows = np.argsort(data.by) if data.shuffled else slice(None)
    return [array[rows].reshape(data.groups, -1, *array.shape[1:]) for array in arrays]


def frame(data):
    import polars as pl

    names = [f"x{j}" for j in range(data.X.shape[1])]
    keys = {"key": data.by} if data.groups else {}
    return pl.DataFrame({**dict(zip(names, data.X.T.copy(), strict=True)), "y": data.y, **keys}), names


def terms(model):
    intercept = np.ravel(model.intercept_)
    return np.column_stack([np.reshape(model.coef_, (len(intercept), -1)), intercept])


def fitting(model, data, **extra):
    return lambda: terms(model.fit(data.X, data.y, sample_weight=data.weights, **extra))


def fitting_frame(model, data, pandas=False):
    columns = frame(data)[0]
    columns = columns.to_pandas() if pandas else columns
    return lambda: terms(model.fit(columns, "y", by="key" if data.groups else None))


def aggregating(expression, data):
    """A polars-ds fit, given as a function of the feature names."""
    columns, names = frame(data)
    fit = expression(names).alias("terms")
    if not data.groups:
        return lambda: columns.select(fit).item().to_numpy()

    def grouped():
        result = columns.group_by("key").agg(fit).sort("key")["terms"]
        while result.dtype.is_nested():
            result = result.explode()
        return result.to_numpy()

    return grouped


def batched(one, data):
    """A JAX function of one group's X and y, compiled over all the groups."""
    import jax

    jax.config.update("jax_enable_x64", True)
    function, arrays = jax.jit(jax.vmap(one)), [jax.numpy.array(array) for array in stacked(data, data.X, data.y)]
    return lambda: np.asarray(function(*arrays))
