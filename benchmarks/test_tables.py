from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import linalg, sparse

import fastprob as fp

from .jobs import Job, every


def policies(levels, rows=1_000_000):
    rng = np.random.default_rng(0)
    codes = [rng.integers(count, size=rows) for count in levels]
    eta = sum(rng.normal(scale=0.15, size=count)[each] for count, each in zip(levels, codes, strict=True))
    X = pd.DataFrame({f"c{at}": pd.Categorical(each) for at, each in enumerate(codes)})
    return SimpleNamespace(X=X, y=rng.poisson(np.exp(eta - 0.5)).astype(float))


def fastprob(data):
    return lambda: fp.GLM("poisson").fit(data.X, data.y).coef_


def fastprob_formula(data):
    return lambda: fp.GLM("poisson", formula=" + ".join(data.X)).fit(data.X, data.y).coef_


def glum(data, tolerance=1e-6):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="poisson", drop_first=True, solver="irls-ls", gradient_tol=tolerance)
    return lambda: model.fit(data.X, data.y).coef_


def numpy(data):
    def fit():
        rows, ones = np.arange(len(data.y)), np.ones(len(data.y))
        parts = [sparse.csc_array((ones, (rows, data.X[name].cat.codes)))[:, 1:] for name in data.X]
        Z = sparse.hstack([ones[:, None], *parts], format="csr")
        terms = np.r_[np.log(data.y.mean()), np.zeros(Z.shape[1] - 1)]
        while True:
            mean = np.exp(Z @ terms)
            curvature = linalg.cho_factor((Z.T @ (Z * mean[:, None])).toarray(), check_finite=False)
            terms += (step := linalg.cho_solve(curvature, (data.y - mean) @ Z))
            if np.abs(step).max() < 1e-4:
                return terms[1:]

    return fit


@every(
    [
        Job(
            "poisson 1M x 10 categoricals of 3 to 1,000 levels",
            partial(policies, [1000, 700, 500, 300, 200, 100, 50, 20, 10, 3]),
            {"numpy": numpy, "fastprob": fastprob, "fastprob_formula": fastprob_formula, "glum": glum},
        )
    ]
)
def test_tables(race, job, contender):
    race(job, contender)
