from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtr
from sklearn import linear_model

import fastprob as fp
from fastprob.families import NegativeBinomial, StudentT, Tweedie

from .jobs import Job, every, fitting, named, stacked, table, terms
from .reference import glm as twin


class Case(NamedTuple):
    family: Any
    link: str
    draw: Callable  # y, given a generator and a standardised score
    variance: Callable | None
    glum: Any = None
    sklearn: Callable | None = None
    statsmodels: Callable | None = None  # of its module of families


def tweedie(power):
    return partial(linear_model.TweedieRegressor, power=power, link="log", alpha=0)


CASES = {
    "gaussian": Case(
        "gaussian",
        "identity",
        lambda rng, score: rng.normal(score),
        np.ones_like,
        "normal",
        partial(linear_model.Ridge, alpha=0),
        lambda sm: sm.Gaussian(),
    ),
    "binomial": Case(
        "binomial",
        "logit",
        lambda rng, score: rng.binomial(1, expit(score)),
        lambda mean: mean * (1 - mean),
        "binomial",
        partial(linear_model.LogisticRegression, C=np.inf),
        lambda sm: sm.Binomial(),
    ),
    "probit": Case(
        "binomial",
        "probit",
        lambda rng, score: rng.binomial(1, ndtr(score / 2)),
        lambda mean: mean * (1 - mean),
        statsmodels=lambda sm: sm.Binomial(sm.links.Probit()),
    ),
    "poisson": Case(
        "poisson",
        "log",
        lambda rng, score: rng.poisson(np.exp(1 + score / 2)),
        lambda mean: mean,
        "poisson",
        partial(linear_model.PoissonRegressor, alpha=0),
        lambda sm: sm.Poisson(),
    ),
    "gamma": Case(
        "gamma",
        "log",
        lambda rng, score: rng.gamma(3, np.exp(score / 2)),
        np.square,
        "gamma",
        partial(linear_model.GammaRegressor, alpha=0),
        lambda sm: sm.Gamma(sm.links.Log()),
    ),
    "inverse gaussian": Case(
        "inverse_gaussian",
        "log",
        lambda rng, score: rng.wald(np.exp(score / 3), 8),
        lambda mean: mean**3,
        "inverse.gaussian",
        tweedie(3),
        lambda sm: sm.InverseGaussian(sm.links.Log()),
    ),
    "tweedie": Case(
        Tweedie(1.5),
        "log",
        lambda rng, score: rng.gamma(rng.poisson(2 * np.exp(score / 4)), np.exp(score / 4)),
        lambda mean: mean**1.5,
        "tweedie (1.5)",
        tweedie(1.5),
        lambda sm: sm.Tweedie(var_power=1.5),
    ),
    "negative binomial": Case(
        NegativeBinomial(2),
        "log",
        lambda rng, score: rng.poisson(rng.gamma(2, np.exp(score / 2))),
        lambda mean: mean + mean**2 / 2,
        "negative.binomial (0.5)",
        statsmodels=lambda sm: sm.NegativeBinomial(alpha=0.5),
    ),
    "student": Case(StudentT(4), "identity", lambda rng, score: score + rng.standard_t(4, len(score)), None),
}


def drawn(case, rows, features, **options):
    data, rng = table(rows, features, **options), np.random.default_rng(1)
    score = data.X @ rng.normal(size=features)
    data.case, data.y = case, case.draw(rng, (score - score.mean()) / score.std()).astype(float)
    return data


def fastprob(data):
    return fitting(fp.GLM(data.case.family, data.case.link), data)


def numpy(data):
    X, y = stacked(data, data.X, data.y)
    if data.case.variance is None:
        return lambda: twin.student(X, y, 4)[0]
    return lambda: twin.glm(X, y, data.case.variance, data.case.link)


def glum(data):
    from glum import GeneralizedLinearRegressor

    return fitting(GeneralizedLinearRegressor(family=data.case.glum, link=data.case.link, alpha=0), data)


def sklearn(data):
    return fitting(data.case.sklearn(solver="cholesky" if data.case.family == "gaussian" else "newton-cholesky"), data)


def sklearn_lbfgs(data):
    return fitting(data.case.sklearn(tol=1e-5, max_iter=1000), data)


def with_errors(data):
    def fit():
        model = fp.GLM(data.case.family, data.case.link).fit(data.X, data.y, by=data.by)
        assert np.isfinite(model.coef_se_).all()
        return terms(model)

    return fit


def statsmodels_loop(data):
    from statsmodels.api import GLM, families
    from statsmodels.miscmodels.tmodel import TLinearModel

    groups = list(zip(*stacked(data, np.column_stack([data.X, np.ones(len(data.X))]), data.y), strict=True))

    def fit(X, y):
        if data.case.statsmodels:
            result = GLM(y, X, data.case.statsmodels(families)).fit()
        else:
            result = TLinearModel(y, X, fix_df=4).fit(method="bfgs", disp=False)
        assert np.isfinite(result.bse).all()
        return result.params[: X.shape[1]]

    return lambda: np.array([fit(X, y) for X, y in groups])


def tall(name, case):
    rivals = [glum] * bool(case.glum) + [sklearn, sklearn_lbfgs][: 2 - (name == "gaussian")] * bool(case.sklearn)
    return Job(f"glm, {name}, 1M x 20", partial(drawn, case, 1_000_000, 20), named(fastprob, numpy, *rivals))


def grouped(name, case):
    groups = 2000 if case.statsmodels else 300
    contenders = {"fastprob": with_errors, "numpy": numpy, "statsmodels": statsmodels_loop}
    return Job(
        f"glm, {name}, {groups} groups of 100 x 5", partial(drawn, case, 100 * groups, 5, groups=groups), contenders
    )


def classes(rows, features, count):
    data, rng = table(rows, features), np.random.default_rng(1)
    scores = (data.X - data.X.mean(axis=0)) @ rng.normal(size=(features, count)) / np.sqrt(features)
    data.y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return data


MULTINOMIAL = {
    "fastprob": lambda data: fitting(fp.LogisticRegression(), data),
    "numpy": lambda data: lambda: twin.multinomial(data.X, data.y, 1.0)[0],
    "sklearn": lambda data: fitting(linear_model.LogisticRegression(solver="newton-cholesky"), data),
    "sklearn_lbfgs": lambda data: fitting(linear_model.LogisticRegression(tol=1e-6, max_iter=1000), data),
}


@every(
    [make(name, case) for make in (tall, grouped) for name, case in CASES.items()]
    + [Job("glm, 5 classes, 200k x 20", partial(classes, 200_000, 20, 5), MULTINOMIAL)]
)
def test_glm(race, job, contender):
    race(job, contender)
