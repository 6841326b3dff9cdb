from functools import partial

from scipy.special import expit
from sklearn import linear_model

import fastprob as fp

from . import reference
from .jobs import Job, aggregating, batched, every, fitting, fitting_frame, named, stacked, table


def fastprob(data):
    return fitting(fp.LogisticRegression(), data, by=data.by)


def fastprob_polars(data):
    return fitting_frame(fp.LogisticRegression(), data)


def numpy(data):
    weights = 1.0 if data.weights is None else data.weights
    return lambda: reference.logistic(*stacked(data, data.X, data.y), weights, alpha=1.0)


def sklearn(data):
    return fitting(linear_model.LogisticRegression(solver="newton-cholesky"), data)


def onedal(data):
    from sklearnex.linear_model import LogisticRegression

    return fitting(LogisticRegression(tol=1e-6, max_iter=1000), data)


def glum(data):
    from glum import GeneralizedLinearRegressor

    return fitting(GeneralizedLinearRegressor(family="binomial", alpha=1 / len(data.y), l1_ratio=0), data)


def polars_ds(data):
    import polars_ds

    return aggregating(lambda names: polars_ds.logistic_reg(*names, target="y", l2_reg=data.groups / len(data.y)), data)


def jax(data):
    from jax import lax, nn
    from jax import numpy as jnp
    from jax.scipy.linalg import solve

    def one(X, y):
        Z, penalty = jnp.pad(X, ((0, 0), (0, 1)), constant_values=1.0), jnp.ones(X.shape[1] + 1).at[-1].set(0.0)

        def improve(state):
            terms, _ = state
            mean = nn.sigmoid(Z @ terms)
            information = Z.T @ (Z * (mean * (1 - mean))[:, None]) + jnp.diag(penalty)
            step = solve(information, Z.T @ (y - mean) - penalty * terms, assume_a="pos")
            return terms + step, jnp.linalg.norm(step, jnp.inf)

        return lax.while_loop(lambda state: state[1] > 1e-3, improve, (0 * penalty, jnp.inf))[0]

    return batched(one, data)


def fastprob_predict(data):
    model = fp.LogisticRegression().fit(data.X, data.y)
    return lambda: model.predict_proba(data.X)[:, 1]


def numpy_predict(data):
    fitted = numpy(data)()
    return lambda: expit(data.X @ fitted[:-1] + fitted[-1])


def sklearn_predict(data):
    model = linear_model.LogisticRegression(solver="newton-cholesky").fit(data.X, data.y)
    return lambda: model.predict_proba(data.X)[:, 1]


TALL = named(fastprob, fastprob_polars, numpy, sklearn, onedal, glum)
binary = partial(table, binary=True)


@every(
    [
        Job("logistic 1M x 32", partial(binary, 1_000_000, 32), TALL),
        Job("logistic 100k x 200", partial(binary, 100_000, 200), TALL),
        Job("logistic 200 x 5", partial(binary, 200, 5), TALL),
        Job("logistic 3M x 3, weighted", partial(binary, 3_000_000, 3, weighted=True), named(fastprob, numpy, sklearn)),
        Job(
            "logistic, 20k groups of 100 x 8",
            partial(binary, 2_000_000, 8, groups=20_000),
            named(fastprob, fastprob_polars, numpy, jax, polars_ds),
        ),
        Job(
            "logistic, 100 groups of 20k x 6, shuffled",
            partial(binary, 2_000_000, 6, groups=100, shuffled=True),
            named(fastprob, numpy),
        ),
        Job(
            "predict_proba 1M x 32",
            partial(binary, 1_000_000, 32),
            {"fastprob": fastprob_predict, "numpy": numpy_predict, "sklearn": sklearn_predict},
        ),
    ]
)
def test_logistic(race, job, contender):
    race(job, contender)
