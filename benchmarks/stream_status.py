"""What a GLM stream's status is worth. `python -m benchmarks.stream_status` prints that table of docs/online.md."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import fastprob as fp

from .test_online import gap

FAMILIES = {  # the family, its link, and draws of y given a score
    "logit": ("binomial", "logit", lambda rng, s: rng.random(len(s)) < expit(s)),
    "probit": ("binomial", "probit", lambda rng, s: rng.random(len(s)) < ndtr(s / 1.7)),
    "cloglog": ("binomial", "cloglog", lambda rng, s: rng.random(len(s)) < -np.expm1(-np.exp(s / 1.5))),
    "poisson": ("poisson", "log", lambda rng, s: rng.poisson(np.exp(np.minimum(1 + s / 2, 7)))),
    "overdispersed": (
        fp.families.NegativeBinomial(2.0),
        "log",
        lambda rng, s: rng.poisson(rng.gamma(2, np.exp(np.minimum(s / 2, 7)))),
    ),
    "gamma": ("gamma", "log", lambda rng, s: rng.gamma(3, np.exp(s / 2))),
    "inverse_gaussian": ("inverse_gaussian", "log", lambda rng, s: rng.wald(np.exp(s / 5), 5)),
    "tweedie": (fp.families.Tweedie(1.5), "log", lambda rng, s: rng.gamma(rng.poisson(np.exp(s / 4)), np.exp(s / 4))),
    "gaussian": ("gaussian", "log", lambda rng, s: np.exp(2 + s / 5) + rng.normal(size=len(s))),
}
ORDERS = "shuffled", "sorted by a column", "sorted by y", "drifting", "sorted by y within a rare level"


def draw(rng, family, order, rows, features, strength, level):
    X, slopes = rng.normal(size=(rows, features)), rng.normal(size=features) ** 3
    scores, sign = level + strength * X @ slopes / np.linalg.norm(slopes), rng.choice([-1, 1])
    if order == "drifting":
        scores += rng.uniform(0.3, 2) * np.linspace(-1, 1, rows) * (X[:, 0] + (sign > 0))
    y, places = FAMILIES[family][2](rng, scores).astype(float), np.arange(rows)
    if order in ORDERS[1:3]:
        places = np.argsort(sign * (y if order == "sorted by y" else X[:, 0]), kind="stable")
    if order == ORDERS[4]:
        rare = rng.random(rows) < 0.02
        X, places[rare] = np.column_stack([X, rare]), places[rare][np.argsort(sign * y[rare], kind="stable")]
    return X[places], y[places]


def trial(seed):
    """The order of a random stream's rows, its largest gap, and whether its status is ok."""
    rng = np.random.default_rng(seed)
    family, order = rng.choice(["logit", "logit", "poisson", *FAMILIES]), rng.choice(["shuffled", *ORDERS])
    rows, features = rng.choice([50, 200, 1000, 5000, 20_000]), rng.choice([2, 5, 10, 30])
    X, y = draw(rng, family, order, rows, features, rng.choice([0, 1.5, 1.5, 6]), rng.choice([0, 0, 0, -5]))
    X, centred = X + rng.integers(2) * (np.arange(X.shape[1]) < features), rng.random() < 0.5
    if not centred and rng.random() < 0.8:  # otherwise the model lacks a level that it may need
        X = np.column_stack([X, np.ones(rows)])
    prior, size = fp.priors.Gaussian(0, rng.choice([1, 1, 1, 0.05, 30])), rng.choice([1, 1, 1, rows // 25, rows // 5])
    return order, *gap(lambda: fp.GLM(*FAMILIES[family][:2], prior, fit_intercept=centred), X, y, size)


if __name__ == "__main__":  # the seeds below 5000 were used to design the check
    warnings.simplefilter("ignore", fp.FitWarning)
    table = pd.DataFrame(map(trial, range(5000, 8000)), columns=["order", "gap", "ok"]).dropna()
    for order in (*ORDERS, "all"):
        runs = table if order == "all" else table[table.order == order]
        gaps = " | ".join(f"{value:.2g}" for value in runs.gap[runs.ok].quantile([0.5, 0.99, 1]))
        print(f"| {order} | {len(runs)} | {runs.ok.mean():.0%} | {gaps} | {1 - runs.ok[runs.gap < 1].mean():.0%} |")
