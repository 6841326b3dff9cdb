from functools import partial

import numpy as np

import fastprob as fp

from . import reference
from .jobs import Job, every, fitting, named, stacked, table


def varied(rows, features, groups):
    """Each group has an intercept and slopes of its own."""
    data = table(rows, features, groups=groups)
    own = np.random.default_rng(0).normal(scale=0.5, size=(groups, features + 1)).repeat(rows // groups, axis=0)
    data.y += (data.X * own[:, :-1]).sum(axis=1) + own[:, -1]
    return data


def fastprob(data):
    return fitting(fp.LinearRegression(pooling="partial"), data, by=data.by)


def numpy(data):
    Z = np.column_stack([data.X, np.ones(len(data.X))])
    return lambda: reference.pool_by_em(*stacked(data, Z, data.y))[0]


def statsmodels(data):
    from statsmodels.regression.mixed_linear_model import MixedLM

    def fit():
        Z = np.column_stack([data.X, np.ones(len(data.X))])
        result = MixedLM(data.y, Z, data.by, Z).fit(reml=False, gtol=1e-8)
        return result.fe_params + np.array(list(result.random_effects.values()))

    return fit


@every(
    [
        Job(
            "partial pooling, 500 groups of 20 x 2",
            partial(varied, 10_000, 2, 500),
            named(fastprob, numpy, statsmodels),
        ),
        Job("partial pooling, 100k groups of 20 x 2", partial(varied, 2_000_000, 2, 100_000), named(fastprob, numpy)),
    ]
)
def test_pooling(race, job, contender):
    race(job, contender)
