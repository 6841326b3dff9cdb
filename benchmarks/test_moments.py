from functools import partial

import numpy as np

import fastprob as fp

from . import reference
from .jobs import Job, every, named, stacked, table


def fastprob(data):
    return lambda: fp.Moments().update(data.X, data.weights, data.by).cov(ddof=0)


def numpy(data):
    return lambda: reference.moments(*stacked(data, data.X), data.weights)[1]


def np_cov(data):
    return lambda: np.cov(data.X.T, ddof=0, aweights=data.weights)


def onedal(data):
    from sklearnex.preview.covariance import EmpiricalCovariance

    return lambda: EmpiricalCovariance(store_precision=False).fit(data.X).covariance_


def fastprob_merge(data):
    a, b = (fp.Moments().update(data.X[part::2], by=data.by[part::2]) for part in (0, 1))
    return lambda: a.merge(b).cov(ddof=0)


def numpy_merge(data):
    (X,) = stacked(data, data.X)
    a, b = ((X[:, part::2].shape[1], *reference.moments(X[:, part::2])) for part in (0, 1))
    return lambda: reference.merge_moments(a, b)[2]


@every(
    [
        Job("covariance 4M x 8", partial(table, 4_000_000, 8), named(fastprob, numpy, np_cov, onedal)),
        Job("covariance 1M x 32", partial(table, 1_000_000, 32), named(fastprob, numpy, np_cov, onedal)),
        Job(
            "covariance 2M x 13, weighted", partial(table, 2_000_000, 13, weighted=True), named(fastprob, numpy, np_cov)
        ),
        Job("covariance, 50k groups of 30 x 3", partial(table, 1_500_000, 3, groups=50_000), named(fastprob, numpy)),
        Job(
            "merge moments, 50k groups x 3",
            partial(table, 1_500_000, 3, groups=50_000),
            {"fastprob": fastprob_merge, "numpy": numpy_merge},
        ),
    ]
)
def test_moments(race, job, contender):
    race(job, contender)
