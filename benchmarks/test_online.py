"""Streams and SGD. `python -m benchmarks.test_online` prints the accuracy table of docs/online.md."""

import warnings
from functools import partial

import numpy as np
import pytest
from scipy.special import expit

import fastprob as fp

from . import reference, report
from .jobs import Job, every, table

# Events. The contenders are different approximations, so each is held to a log loss rather than to one answer.


def events_fastprob(data, rows=None):
    events = list(zip(rows or data.X, data.y.astype(bool).tolist(), strict=True))

    def learn():
        model = fp.LogisticRegression(fit_intercept=False)
        for x, y in events:
            model.learn_one(x, y)
        return model.coef_[0]

    return learn


def events_river(data):
    from river.linear_model import LogisticRegression

    events = [(dict(enumerate(x)), bool(y)) for x, y in zip(data.X.tolist(), data.y, strict=True)]

    def learn():
        model = LogisticRegression(intercept_lr=0.0)
        for x, y in events:
            model.learn_one(x, y)
        return np.array([model.weights[j] for j in range(data.X.shape[1])])

    return learn


def events_numpy(data):
    return lambda: reference.laplace_filter(data.X, data.y, 1.0)[0]


def events_fastprob_dicts(data):
    return events_fastprob(data, [dict(enumerate(x)) for x in data.X.tolist()])


@pytest.mark.parametrize("features", [10, 50])
@pytest.mark.parametrize("contender", [events_fastprob, events_fastprob_dicts, events_river, events_numpy])
def test_events(benchmark, contender, features):
    data = table(10_000, features, binary=True)
    try:
        learn = contender(data)
    except ImportError as error:
        pytest.skip(f"{error.name} is not installed")
    slopes = (
        benchmark.pedantic(learn, rounds=4),
        fp.LogisticRegression(fit_intercept=False).fit(data.X, data.y).coef_[0],
    )
    loss, least = (np.logaddexp(0, (1 - 2 * data.y) * (data.X @ each)).mean() for each in slopes)
    assert loss < least + (0.1 if contender is events_river else 1e-3)
    report.note(f"logistic learn_one, 10k events x {features}", contender.__name__[7:], benchmark.stats.stats.min)


# Wide fits. All solve the same problem; the rivals stop at the three digits that a race asks of them.

C = 1e-3


def sgd_fastprob(data):
    return lambda: fp.LogisticRegression(C, solver="sgd", tol=1e-9).fit(data.X, data.y).coef_


def sgd_scikit_learn(data):
    from sklearn.linear_model import LogisticRegression

    X = data.X - data.X.mean(axis=0)  # which it needs to converge
    return lambda: (
        LogisticRegression(C=C, solver="saga", tol=7e-6, max_iter=10_000, random_state=0).fit(X, data.y).coef_
    )


def sgd_numpy(data):
    return lambda: reference.saga(data.X, data.y, 1 / C, np.random.default_rng(0))[:-1]


CONTENDERS = {"fastprob": sgd_fastprob, "scikit-learn": sgd_scikit_learn, "numpy": sgd_numpy}
JOBS = [Job("sgd, 200 x 2000", partial(table, 200, 2000, binary=True), CONTENDERS)]


@every(JOBS)
def test_sgd(race, job, contender):
    race(job, contender)


# How close a stream comes to the fit of all its rows


def streams(rng, rows=20_000, features=10):
    X, slopes = rng.normal(size=(rows, features)), rng.normal(size=features)
    score, chances = X @ slopes / np.linalg.norm(slopes), rng.random(rows)
    y, counts = chances < expit(1.5 * score), rng.poisson(np.exp(1 + 0.7 * score))
    logistic, poisson = fp.LogisticRegression, partial(fp.GLM, "poisson", prior=fp.priors.Gaussian())
    yield "Logistic", logistic, X, y
    yield "columns of scales 0.1 to 100,000, near 2,000", logistic, X * np.logspace(-1, 5, features) + 2000, y
    yield "a strong signal", logistic, X, chances < expit(7.5 * score)
    yield "separable classes", logistic, X, score > 0
    yield "rare positives", logistic, X, chances < expit(1.5 * score - 6)
    yield "sorted by a column", logistic, X[order := np.argsort(X[:, 0])], y[order]
    yield "sorted by label", logistic, X[order := np.argsort(y, kind="stable")], y[order]
    yield "Poisson", poisson, X, counts
    yield "sorted by count", poisson, X[order := np.argsort(counts, kind="stable")], counts[order]
    yield "Gamma", partial(poisson.func, "gamma", **poisson.keywords), X, rng.gamma(3, 1000 * np.exp(0.7 * score))


def gap(make, X, y, size):
    """The largest, over the terms, in standard errors of the fit; and whether the stream's status is ok."""
    model, exact = make(), make().fit(X, y).summary()
    for at in range(0, len(X), size):
        model.learn_one(X[at], y[at]) if size == 1 else model.partial_fit(X[at : at + size], y[at : at + size])
    return np.abs((model.summary().estimate - exact.estimate) / exact.std_error).max(), model.status_ == "ok"


if __name__ == "__main__":
    warnings.simplefilter("ignore", fp.FitWarning)
    for cases in zip(*(streams(np.random.default_rng(seed)) for seed in range(5)), strict=True):
        results = np.array([[gap(*case[1:], size) for size in (1, 100, 2000)] for case in cases])
        gaps = " | ".join(f"{worst:.2g}" for worst in results[..., 0].max(axis=0))
        print(f"| {cases[0][0]} | {gaps} | {results[..., 1].sum():.0f} of {results[..., 1].size} |")
