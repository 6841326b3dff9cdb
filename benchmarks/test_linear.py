from functools import partial

import numpy as np
from sklearn import linear_model

import fastprob as fp

from . import reference
from .jobs import Job, aggregating, batched, every, fitting, fitting_frame, named, stacked, table, terms


def fastprob(data):
    return fitting(fp.Ridge(), data, by=data.by)


def fastprob_polars(data):
    return fitting_frame(fp.Ridge(), data)


def fastprob_pandas(data):
    return fitting_frame(fp.Ridge(), data, pandas=True)


def numpy(data):
    return lambda: reference.ridge(*stacked(data, data.X, data.y), data.weights, alpha=1.0)


def sklearn(data):
    return fitting(linear_model.Ridge(), data)


def onedal(data):
    from sklearnex.linear_model import Ridge

    return fitting(Ridge(), data)


def polars_ds(data):
    import polars_ds

    options = {"target": "y", "add_bias": True, "l2_reg": 1.0, "solver": "cholesky", "singular_x_tol": 0.0}
    return aggregating(lambda names: polars_ds.lin_reg(*names, **options), data)


def jax(data):
    from jax import numpy as jnp
    from jax.scipy.linalg import solve

    def one(X, y):
        C = X - X.mean(axis=0)
        slopes = solve(C.T @ C + jnp.eye(X.shape[1]), C.T @ y, assume_a="pos")
        return jnp.append(slopes, jnp.mean(y - X @ slopes))

    return batched(one, data)


def fastprob_in_parts(data):
    def learn():
        model = fp.Ridge()
        for X, y in zip(np.split(data.X, 20), np.split(data.y, 20), strict=True):
            model.partial_fit(X, y)
        return terms(model)

    return learn


def fastprob_predict(data):
    model = fp.Ridge().fit(data.X, data.y, by=data.by)
    return lambda: model.predict(data.X, data.by)


def numpy_predict(data):
    fitted, keys = numpy(data)(), np.unique(data.by) if data.groups else None
    if keys is None:
        return lambda: data.X @ fitted[:-1] + fitted[-1]

    def predict():
        own = fitted[np.searchsorted(keys, data.by)]
        return np.einsum("ij,ij->i", data.X, own[:, :-1]) + own[:, -1]

    return predict


def sklearn_predict(data):
    model = linear_model.Ridge().fit(data.X, data.y)
    return lambda: model.predict(data.X)


def fastprob_errors(data):
    return lambda: fp.LinearRegression().fit(data.X, data.y, by=data.by).coef_se_


def numpy_errors(data):
    def errors():
        X, y = stacked(data, data.X, data.y)
        fitted, (_, covariance) = reference.ridge(X, y), reference.moments(X)
        residuals = y - np.einsum("gij,gj->gi", X, fitted[:, :-1]) - fitted[:, -1:]
        noise = (residuals**2).mean(axis=1, keepdims=True) / (X.shape[1] - X.shape[2] - 1)
        return np.sqrt(noise * np.diagonal(np.linalg.inv(covariance), axis1=1, axis2=2))

    return errors


TALL = named(fastprob, fastprob_polars, fastprob_pandas, numpy, sklearn, onedal, polars_ds)
GROUPED = named(fastprob, fastprob_polars, fastprob_pandas, numpy, polars_ds)
PREDICT = {"fastprob": fastprob_predict, "numpy": numpy_predict}
tall, groups = partial(table, 1_000_000, 32), partial(table, 4_000_000, 5, groups=100_000)


@every(
    [
        Job("ridge 1M x 32", tall, TALL),
        Job("ridge 200k x 200", partial(table, 200_000, 200), TALL),
        Job("ridge 100 x 5", partial(table, 100, 5), TALL),
        Job("ridge 700k x 19, weighted", partial(table, 700_000, 19, weighted=True), named(fastprob, numpy, sklearn)),
        Job("ridge 1M x 32 by 20 partial_fit", tall, {"fastprob": fastprob_in_parts, "numpy": numpy}),
        Job("ridge, 100k groups of 40 x 5", groups, GROUPED | named(jax)),
        Job("ridge, 100k groups, shuffled", partial(groups, shuffled=True), GROUPED),
        Job(
            "ridge, 30k groups, shuffled text keys",
            partial(table, 900_000, 3, groups=30_000, shuffled=True, text=True),
            GROUPED,
        ),
        Job("ridge, 1M groups of 4 x 5", partial(groups, groups=1_000_000), named(fastprob, numpy, jax)),
        Job("least squares with errors, 100k groups", groups, {"fastprob": fastprob_errors, "numpy": numpy_errors}),
        Job("predict 1M x 32", tall, PREDICT | {"sklearn": sklearn_predict}),
        Job("predict, 100k groups, shuffled", partial(groups, shuffled=True), PREDICT),
    ]
)
def test_linear(race, job, contender):
    race(job, contender)
