from functools import partial

import numpy as np
from sklearn import linear_model

import fastprob as fp

from . import reference
from .jobs import Job, every, fitting, named, stacked, table

ALPHA, LASSO_ALPHAS, RIDGE_ALPHAS = 0.01, np.geomspace(0.3, 3e-4, 100), np.geomspace(0.1, 1e5, 13)


def fastprob(data):
    return fitting(fp.Lasso(ALPHA), data, by=data.by)


def numpy(data):
    return lambda: reference.elastic_net(*stacked(data, data.X, data.y), alpha=ALPHA)


def sklearn(data):
    return fitting(linear_model.Lasso(ALPHA, precompute=True, tol=1e-7, max_iter=10_000), data)


def folds(kind):
    return lambda data: lambda: kind(alphas=LASSO_ALPHAS).fit(data.X, data.y).mse_path_


def left_out(kind):
    return lambda data: lambda: kind(RIDGE_ALPHAS).fit(data.X, data.y).best_score_


FOLDS = {
    "fastprob": folds(fp.LassoCV),
    "numpy": lambda data: lambda: reference.lasso_fold_errors(data.X, data.y, LASSO_ALPHAS),
    "sklearn": folds(linear_model.LassoCV),
}
LEFT_OUT = {
    "fastprob": left_out(fp.RidgeCV),
    "numpy": lambda data: lambda: -reference.ridge_left_out_errors(data.X, data.y, RIDGE_ALPHAS).min(),
    "sklearn": left_out(linear_model.RidgeCV),
}


@every(
    [
        Job("lasso 300k x 100", partial(table, 300_000, 100), named(fastprob, numpy, sklearn)),
        Job("lasso, 100k groups of 40 x 5", partial(table, 4_000_000, 5, groups=100_000), named(fastprob, numpy)),
        Job("lasso, 5 folds x 100 alphas, 300k x 32", partial(table, 300_000, 32), FOLDS),
        Job("ridge, leave-one-out x 13 alphas, 300k x 32", partial(table, 300_000, 32), LEFT_OUT),
    ]
)
def test_lasso(race, job, contender):
    race(job, contender)
