"""The main fits on data as users bring it. Some shapes are drawn at random; `SEED=7 make bench` draws others."""

import os
from dataclasses import dataclass, fields
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
from scipy.special import expit
from sklearn import linear_model

import fastprob as fp

from . import reference
from .jobs import Job, every, one_pass, terms
from .reference import glm as twin

LAYOUTS = {
    "C order": lambda X: X,
    "F order": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": lambda X: pl.DataFrame(np.asfortranarray(X)),
}


@dataclass(frozen=True)
class Shape:
    rows: int
    features: int
    layout: str = "C order"
    weighted: bool = False
    groups: int | str = 0  # the rows in each, or "Zipf"
    keys: str = "sorted"  # or "shuffled", or "text", which are shuffled too
    trouble: str = ""  # "bad groups", "collinear", "rare positives" or "sorted by label"

    def __str__(self):
        size = (
            f"{self.rows / 1e6:.3g}M"
            if self.rows >= 1e6
            else f"{self.rows / 1e3:.3g}k"
            if self.rows >= 1e3
            else self.rows
        )
        words = {"weighted": "weighted", "groups": f"groups of {self.groups}", "keys": f"{self.keys} keys"}
        unusual = [field.name for field in fields(self)[2:] if getattr(self, field.name) != field.default]
        return ", ".join([f"{size} x {self.features}", *(words.get(name, getattr(self, name)) for name in unusual)])

    def draw(self, kind):
        rng, n = np.random.default_rng(self.rows + self.features), self.rows
        X = rng.standard_normal((n, self.features))
        X += rng.normal(scale=100 if self.trouble == "collinear" else 0.7, size=(n, 1))
        score = X @ rng.normal(size=self.features)
        score /= score.std()
        X += rng.uniform(-2, 2, self.features)
        X = X.astype(np.float32).astype(float) if self.layout == "float32" else X
        if kind == "logistic":
            y = 1.0 * (rng.random(n) < expit(1.5 * score - 5.6 * (self.trouble == "rare positives")))
        else:
            y = 1.0 * rng.poisson(np.exp(score / 2)) if kind == "poisson" else score + rng.normal(size=n)
        by = self._keys(rng, X, y, score, kind) if self.groups else None
        if self.trouble == "sorted by label" or (self.groups and self.keys != "sorted"):
            order = rng.permutation(n) if self.groups else np.argsort(y, kind="stable")
            X, y, by = X[order], y[order], by if by is None else by[order]
        weights = rng.uniform(0.5, 2, n) if self.weighted else None
        return SimpleNamespace(X=X, given=LAYOUTS[self.layout](X), y=y, by=by, weights=weights)

    def _keys(self, rng, X, y, score, kind):
        if self.groups == "Zipf":
            sizes = np.maximum(self.rows // 12 // np.arange(1, self.rows // 3 + 1), 3)
            codes = np.repeat(np.arange(len(sizes)), sizes)[: self.rows]
        else:
            codes = np.arange(self.rows) // self.groups
        codes[-3:] = codes[-4]
        if self.trouble == "bad groups":  # a fifth have a constant column, a repeated one, and separated classes
            bad = codes % 5 == 0
            X[bad, 0], X[bad, 1] = 1.0, X[bad, 2]
            y[bad] = score[bad] > 0
        if kind == "logistic":  # the rivals fail on a group of one class
            firsts = np.flatnonzero(np.diff(codes, prepend=-1))
            y[firsts], y[firsts + 1] = 0, 1
        return np.char.mod("key%07d", np.arange(codes[-1] + 1))[codes] if self.keys == "text" else codes * 11


def ridge(X, y, weights):
    return reference.ridge(X, y, weights, alpha=1.0)


def logistic(X, y, weights):
    return reference.logistic(X, y, 1.0 if weights is None else weights, alpha=1.0)


def poisson(X, y, weights):
    return twin.glm(X, y, lambda mean: mean, "log", 1.0 if weights is None else weights)


def covariance(X, y, weights):
    return reference.moments(X, weights)[1]


def fitted(make):
    return lambda data: lambda: terms(make().fit(data.given, data.y, data.weights, by=data.by))


def rival(make):
    return lambda data: partial(lambda model: terms(model.fit(data.given, data.y, sample_weight=data.weights)), make())


def onedal(name, **options):
    return rival(lambda: getattr(__import__("sklearnex.linear_model").linear_model, name)(**options))


OURS = {
    "ridge": fitted(fp.Ridge),
    "logistic": fitted(fp.LogisticRegression),
    "poisson": fitted(lambda: fp.GLM("poisson")),
    "covariance": lambda data: lambda: fp.Moments().update(data.given, data.weights, data.by).cov(ddof=0),
}
RIVALS = {
    "ridge": {"sklearn": rival(linear_model.Ridge), "onedal": onedal("Ridge")},
    "logistic": {
        "sklearn": rival(lambda: linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-6)),
        "sklearn_lbfgs": rival(lambda: linear_model.LogisticRegression(tol=1e-6, max_iter=60)),
    },
    "poisson": {"sklearn": rival(lambda: linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-6))},
    "covariance": {"np_cov": lambda data: lambda: np.cov(np.asarray(data.given).T, ddof=0, aweights=data.weights)},
}


def job(function, shape):
    def numpy(data):
        if data.by is None:
            return lambda: function(np.asarray(data.given, float), data.y, data.weights)
        return lambda: reference.by_size(function, data.by, np.asarray(data.given, float), data.y, data.weights)

    kind = function.__name__
    contenders = {"numpy": numpy, "fastprob": OURS[kind]} | ({} if shape.groups else RIVALS[kind])
    return Job(f"{kind} {shape}", lambda: shape.draw(kind), contenders, one_pass)


def at_random(count):
    rng = np.random.default_rng(int(os.environ.get("SEED", 0)))
    for number in range(count):
        features = round(np.exp(rng.uniform(0, np.log(300))))
        rows = max(round(np.exp(rng.uniform(np.log(1e3), np.log(1e7))) / features), 20 * features)
        groups = [0, 0, 10 * features, "Zipf"][rng.integers(4)] if features < 20 and rows > 5000 else 0
        keys = str(rng.choice(["sorted", "shuffled", "text"])) if groups else "sorted"
        shape = Shape(rows, features, str(rng.choice(list(LAYOUTS))), bool(rng.random() < 0.3), groups, keys)
        yield job((ridge, logistic, covariance)[number % 3], shape)


ANY = [
    Shape(20, 1),
    Shape(3000, 17),
    Shape(20_000_000, 1),
    Shape(2_000_000, 3),
    Shape(100_000, 77),
    Shape(20_000, 1000),
    *(Shape(500_000, 23, layout) for layout in LAYOUTS),
    Shape(500_000, 23, weighted=True),
    Shape(500_000, 23, trouble="collinear"),
    Shape(900_000, 2, groups=3),
    Shape(2_000_000, 7, groups=100_000),
    Shape(1_000_000, 4, groups="Zipf", keys="shuffled"),
    Shape(1_000_000, 4, "pandas", groups=50, keys="text"),
    Shape(1_000_000, 6, groups=60, trouble="bad groups"),
]
LABELS = [Shape(500_000, 23, trouble=trouble) for trouble in ("rare positives", "sorted by label")]


@every(
    [job(ridge, shape) for shape in ANY]
    + [job(logistic, shape) for shape in ANY + LABELS if shape.rows <= 2_000_000]
    + [job(poisson, shape) for shape in (Shape(200, 5), Shape(30_000, 11, "pandas"), Shape(100_000, 77, weighted=True))]
    + [job(covariance, shape) for shape in ANY[:6]]
    + list(at_random(9))
)
def test_shapes(race, job, contender):
    race(job, contender)
