"""What users do with a fitted model."""

import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

import fastprob as fp
from fastprob.priors import Gaussian

from . import reference
from .jobs import Job, every, reading, stacked, table

PRIOR = Gaussian(), 1.0  # and the noise's variance


def bayesian(data):
    return fp.BayesianLinearRegression(*PRIOR, fit_intercept=False).fit(data.X, data.y, by=data.by)


def posterior(data):
    X, y = stacked(data, data.X, data.y)
    covariance = np.linalg.inv(X.swapaxes(-1, -2) @ X + np.eye(X.shape[-1]))
    return (covariance @ (y[..., None, :] @ X).swapaxes(-1, -2))[..., 0], covariance


def predict(data):
    model = fp.Ridge().fit(data.X, data.y)
    return lambda: model.predict(data.X)


def numpy_predict(data):
    fitted = reference.ridge(data.X, data.y, alpha=1.0)
    return lambda: np.asarray_chkfinite(data.X) @ fitted[:-1] + fitted[-1]


def predictive(data):
    model = bayesian(data)
    return lambda: model.predictive(data.X).std()


def numpy_predictive(data):
    mean, covariance = posterior(data)
    return lambda: stats.norm(data.X @ mean, np.sqrt(1 + np.einsum("ij,ij->i", data.X @ covariance, data.X))).std()


def with_std(data):
    model = bayesian(data)
    return lambda: model.predict(data.X, return_std=True)


def numpy_with_std(data):
    mean, covariance = posterior(data)
    return lambda: (data.X @ mean, np.sqrt(1 + np.einsum("ij,ij->i", data.X @ covariance, data.X)))


def sample(data):
    """Draws differ with the root that is taken, so only their number is compared."""
    model = bayesian(data)
    return lambda: model.sample_coef(10 if data.groups else 20_000, rng=0).shape


def numpy_sample(data):
    mean, covariance = posterior(data)

    def draw():
        normals = np.random.default_rng(0).standard_normal((*mean.shape, 10 if data.groups else 20_000))
        return (mean + np.moveaxis(np.linalg.cholesky(covariance) @ normals, -1, 0)).shape

    return draw


def summary(data):
    return lambda: fp.LinearRegression().fit(data.X, data.y, by=data.by).summary().p_value.to_numpy()


def numpy_summary(data):
    def tabulate():
        X, y = stacked(data, data.X, data.y)
        Z = np.concatenate([np.ones((*y.shape, 1)), X], axis=-1)
        inverse, freedom = np.linalg.inv(Z.swapaxes(-1, -2) @ Z), Z.shape[-2] - Z.shape[-1]
        terms = inverse @ (y[..., None, :] @ Z).swapaxes(-1, -2)
        noise = ((y - (Z @ terms)[..., 0]) ** 2).sum(axis=-1, keepdims=True) / freedom
        errors, terms = np.sqrt(noise * np.diagonal(inverse, axis1=-2, axis2=-1)).ravel(), terms.ravel()
        reach, tails = special.stdtrit(freedom, 0.975) * errors, special.stdtr(freedom, -np.abs(terms / errors))
        columns = {"estimate": terms, "std_error": errors, "low": terms - reach, "high": terms + reach, "p": 2 * tails}
        return pd.DataFrame(columns).p.to_numpy()

    return tabulate


def save_and_load(data):
    model, folder = fp.Ridge().fit(data.X, data.y, by=data.by), tempfile.TemporaryDirectory()

    def trip():
        model.save(path := Path(folder.name, "model"))
        return fp.load(path).intercept_

    return trip


def numpy_save_and_load(data):
    """Of what it would take to go on learning."""
    X, y = stacked(data, data.X, data.y)
    arrays = *reference.moments(np.concatenate([X, y[..., None]], axis=-1)), reference.ridge(X, y, alpha=1.0)
    folder = tempfile.TemporaryDirectory()

    def trip():
        np.savez(path := Path(folder.name, "model.npz"), *arrays)
        with np.load(path) as saved:
            return list(saved.values())[-1][..., -1]

    return trip


def pickled(data):
    model = fp.Ridge().fit(data.X, data.y, by=data.by)
    return lambda: pickle.loads(pickle.dumps(model)).intercept_


def keyed_batches(data):
    def learn():
        model = fp.Ridge()
        for part in range(10):
            model.partial_fit(data.X[part::10], data.y[part::10], by=data.by[part::10])
        return model.intercept_

    return learn


def numpy_keyed_batches(data):
    def learn():
        sums = 0.0
        for part in range(10):
            Z = np.column_stack([data.X[part::10], np.ones(len(data.y) // 10), data.y[part::10]])
            Z = Z.reshape(len(np.unique(data.by[part::10])), -1, Z.shape[1])
            sums = sums + Z.swapaxes(1, 2) @ Z
        penalty = np.diag([1.0] * data.X.shape[1] + [0.0])
        return np.linalg.solve(sums[:, :-1, :-1] + penalty, sums[:, :-1, -1:])[:, -1, 0]

    return learn


def both(ours, numpy):
    return {"numpy": numpy, "fastprob": ours}


groups = partial(table, 2_000_000, 5, groups=50_000)


@every(
    [
        *(
            Job(f"predict {rows:,} x {features}", partial(table, rows, features), both(predict, numpy_predict), reading)
            for rows, features in ((20, 5), (5_000_000, 3), (50_000, 301))
        ),
        Job("predict with std 300k x 19", partial(table, 300_000, 19), both(with_std, numpy_with_std)),
        Job("predictive 100k x 70", partial(table, 100_000, 70), both(predictive, numpy_predictive)),
        Job("sample 20k x 30", partial(table, 1000, 30), both(sample, numpy_sample)),
        Job("sample 10 x 50k groups x 5", groups, both(sample, numpy_sample)),
        Job("fit and summary, 1k x 10", partial(table, 1000, 10), both(summary, numpy_summary)),
        Job("fit and summary, 50k groups of 40 x 5", groups, both(summary, numpy_summary)),
        Job(
            "save and load, 50k groups x 5",
            groups,
            both(save_and_load, numpy_save_and_load) | {"fastprob_pickle": pickled},
        ),
        Job("ridge by 10 partial_fit, 50k groups of 40 x 5", groups, both(keyed_batches, numpy_keyed_batches)),
    ]
)
def test_calls(race, job, contender):
    race(job, contender)
