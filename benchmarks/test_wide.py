"""Each of scikit-learn's iterative solvers gets the loosest tolerance that brings it within `ACCURACY` of the truth."""

import time
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.feature_extraction.text import TfidfTransformer

import fastprob as fp

from .jobs import Job, every, fitting
from .reference import wide as reference

ACCURACY = 1e-7  # what `race` demands of fastprob
PATIENCE = 1.0  # seconds; a solver that takes longer is let off with less accuracy


def _with_outcome(X, rng, classes):
    """The first columns carry the signal."""
    scores = X[:, :50] @ rng.normal(size=(50, max(classes, 1)))
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    y = (2 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1) if classes else rng.normal(scores[:, 0])
    return SimpleNamespace(X=X, y=y, weights=None)


def dense(rows, features, classes=0):
    """The columns share a few factors."""
    rng = np.random.default_rng(rows + features)
    X = rng.normal(size=(rows, features)) + 0.3 * rng.normal(size=(rows, 10)) @ rng.normal(size=(10, features))
    return _with_outcome(X, rng, classes)


def uniform(rows, features, density, classes=0):
    rng = np.random.default_rng(rows + features)
    return _with_outcome(sparse.random_array((rows, features), density=density, rng=rng, format="csr"), rng, classes)


def text(rows, features, classes=0):
    """Documents of 120 words from Zipf's law, as tf-idf rows of unit length."""
    rng, chances = np.random.default_rng(rows + features), 1 / np.arange(10.0, features + 10)
    words = rng.choice(features, 120 * rows, p=chances / chances.sum()).astype(np.int32)
    counts = sparse.csr_array((np.ones(len(words)), words, np.arange(rows + 1, dtype=np.int32) * 120), (rows, features))
    counts.sum_duplicates()
    return _with_outcome(sparse.csr_array(TfidfTransformer().fit_transform(counts)), rng, classes)


def job(name, make, twin, model, **rivals):
    def tuned(rival, data):
        best = None
        for digits in range(5, 14):
            call, start = fitting(rival.set_params(tol=10.0**-digits), data), time.perf_counter()
            with warnings.catch_warnings(action="ignore"):
                error = np.abs(call().ravel() - made.truth.ravel()).max() / np.abs(made.truth).max()
            if error < ACCURACY or (error == best and error < 1e-3):  # or as near as it can get
                return call
            if time.perf_counter() - start > PATIENCE:
                break
            best = error
        return call if error < 1e-3 else pytest.skip("it is still far off")

    contenders = {"fastprob": partial(fitting, model), "numpy": lambda data: lambda: twin(data.X, data.y)}
    made = Job(name, make, contenders | {f"sklearn {name}": partial(tuned, rival) for name, rival in rivals.items()})
    return made


def ridge(shape, make, *solvers):
    rivals = {solver: linear_model.Ridge(solver=solver) for solver in solvers}
    return job(f"ridge, {shape}", make, partial(reference.wide_ridge, alpha=1.0), fp.Ridge(), **rivals)


def logistic(shape, make, classes=2, solvers=("lbfgs", "newton-cg")):
    rivals = {solver: linear_model.LogisticRegression(solver=solver, max_iter=10_000) for solver in solvers}
    name, twin = f"logistic, {classes} classes, {shape}", partial(reference.wide_logistic, alpha=1.0)
    return job(name, partial(make, classes=classes), twin, fp.LogisticRegression(), **rivals)


def lasso(shape, make, alpha):
    twin, rival = partial(reference.wide_lasso, alpha=alpha), linear_model.Lasso(alpha, max_iter=100_000)
    return job(f"lasso {alpha:g}, {shape}", make, twin, fp.Lasso(alpha), descent=rival)


def l1_logistic(shape, make):
    """liblinear penalises the intercept, though hardly at all once that is scaled."""

    def twin(X, y):
        return reference.wide_lasso(X, y, 1 / len(y), logistic=True)

    rival = linear_model.LogisticRegression(l1_ratio=1, solver="liblinear", intercept_scaling=1e5, random_state=0)
    make = partial(make, classes=2)
    return job(f"L1 logistic, {shape}", make, twin, fp.LogisticRegression(l1_ratio=1), liblinear=rival)


def bayesian(shape, make):
    """BayesianRidge forms a matrix of the features squared, and so cannot take the widest shape.

    It counts the intercept's row as evidence too, and would learn another precision. So both are given theirs.
    """
    held = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 1e18)
    model = fp.BayesianLinearRegression(fp.priors.Gaussian(), noise_variance=1.0)
    rival = linear_model.BayesianRidge(alpha_init=1.0, lambda_init=1.0, **held)
    return job(f"Bayesian, {shape}", make, partial(reference.wide_ridge, alpha=1.0), model, svd=rival)


WIDE = "200 x 50k", partial(dense, 200, 50_000)
LESS_WIDE = "1k x 10k", partial(dense, 1_000, 10_000)
TALL = "100k x 2k at 1%", partial(uniform, 100_000, 2_000, 0.01)
LONG = "1M x 300 at 2%", partial(uniform, 10**6, 300, 0.02)
TEXT = "text 20k x 100k", partial(text, 20_000, 100_000)
JOBS = [
    *(ridge(*shape, "cholesky") for shape in (WIDE, LESS_WIDE)),
    *(ridge(*shape, "sparse_cg", "lsqr") for shape in (TALL, LONG, TEXT)),
    bayesian("200 x 5k", partial(dense, 200, 5_000)),
    *(logistic(*shape) for shape in (WIDE, LESS_WIDE, TALL, TEXT)),
    logistic(*LONG, solvers=("lbfgs", "newton-cg", "newton-cholesky")),
    logistic(*WIDE, 5),
    logistic(*TEXT, 10),
    l1_logistic(*TEXT),
    lasso(*WIDE, 0.1),
    lasso(*LESS_WIDE, 0.05),
    lasso(*TALL, 1e-4),
    lasso(*LONG, 1e-4),
    lasso(*TEXT, 2e-5),
]


@every(JOBS)
def test_wide(race, job, contender):
    race(job, contender)
