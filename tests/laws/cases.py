"""Every model behind one interface, and the samples that the laws are tried on."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

import fastprob as fp
from fastprob.families import NegativeBinomial, StudentT, Tweedie
from fastprob.priors import Gaussian, GaussianMixture, InverseGamma, Jeffreys, Laplace

EFFORT = int(os.environ.get("LAW_EFFORT", "1"))  # multiplies the number of examples

RESPONSES = {
    "real": lambda rng, score: score + rng.normal(size=len(score)),
    "pair": lambda rng, score: score[:, None] * [1, -2] + rng.normal(size=(len(score), 2)),
    "binary": lambda rng, score: 1.0 * (rng.random(len(score)) < expit(score)),
    "class": lambda rng, score: np.digitize(score + 2 * rng.normal(size=len(score)), [-1, 1]),
    "count": lambda rng, score: rng.poisson(np.exp(1 + score / 2) * rng.gamma(3, 1 / 3, len(score))),
    "positive": lambda rng, score: rng.gamma(4, np.exp(score / 2)),
}


class Case(NamedTuple):
    make: Callable[..., Any]
    response: str | None  # None for a model of X alone
    traits: set[str]
    rtol: float


def case(kind, *arguments, y=None, traits="", rtol=1e-8, **options):
    return Case(lambda **more: kind(*arguments, **options, **more), y, {"any", *traits.split()}, rtol)


def family(kind, *arguments, y):
    return case(kind, *arguments, y=y, traits="exact repeats apart y-alone")


def glm(*arguments, y, traits="", kind=fp.GLM, **options):
    return case(kind, *arguments, y=y, traits=f"repeats apart {traits}", rtol=2e-5, **options)


MIXTURE = GaussianMixture([1, 2], [Gaussian(), Gaussian(0.5, 9)])
# exact: streams without loss. repeats: a weight of 2 is two rows. apart: keys share nothing.
# affine: the columns' units and origins do not matter. in-order: folds follow the order of the rows.
# online: streams approximately. lasting: cannot forget. single: takes no keys. ample: needs groups of some size.
CASES = {
    "Moments": case(fp.Moments, traits="exact repeats apart"),
    "MultivariateGaussian": case(fp.MultivariateGaussian, traits="exact repeats apart"),
    "MultivariateGaussian-pca": case(fp.MultivariateGaussian, 1, traits="exact repeats apart"),
    "BetaBernoulli": family(fp.BetaBernoulli, 2, 3, y="binary"),
    "BetaNegativeBinomial": family(fp.BetaNegativeBinomial, 2, 3, 2, y="count"),
    "GammaPoisson": family(fp.GammaPoisson, 2, 1, y="count"),
    "GammaExponential": family(fp.GammaExponential, 2, 1, y="positive"),
    "DirichletCategorical": family(fp.DirichletCategorical, [1, 2, 3], y="class"),
    "NormalNormal": family(fp.NormalNormal, 1, 4, 2, y="real"),
    "NormalInverseGamma": family(fp.NormalInverseGamma, 1, 2, 3, 2, y="real"),
    "NormalInverseWishart": family(fp.NormalInverseWishart, [0, 1], 1, 7, np.eye(2), y="pair"),
    "Fixed": case(fp.Fixed, stats.t(4), y="real", traits="exact repeats apart y-alone lasting"),
    "LinearRegression": case(fp.LinearRegression, y="real", traits="exact repeats apart affine"),
    "LinearRegression-origin": case(fp.LinearRegression, y="pair", traits="exact repeats apart", fit_intercept=False),
    "LinearRegression-robust": case(fp.LinearRegression, "HC1", y="real", traits="repeats apart affine"),
    "LinearRegression-pooled": case(
        fp.LinearRegression, y="real", traits="exact affine pooled", rtol=1e-3, pooling="partial"
    ),
    "Ridge": case(fp.Ridge, 0.7, y="pair", traits="exact repeats apart"),
    "Lasso": case(fp.Lasso, 0.1, y="real", traits="exact repeats apart"),
    "ElasticNet": case(fp.ElasticNet, 0.1, y="pair", traits="exact repeats apart"),
    "RidgeCV": case(fp.RidgeCV, y="real", traits="apart"),
    "LassoCV": case(fp.LassoCV, y="real", traits="apart in-order ample", alphas=5, cv=3),
    "BayesianLinearRegression": case(fp.BayesianLinearRegression, y="real", traits="exact apart affine", rtol=1e-6),
    "BayesianLinearRegression-given": case(
        fp.BayesianLinearRegression,
        Gaussian(0.3, 2),
        y="pair",
        traits="exact repeats apart",
        noise_prior=InverseGamma(3, 2),
    ),
    "BayesianLinearRegression-mixture": case(
        fp.BayesianLinearRegression, MIXTURE, 1.5, y="real", traits="exact repeats apart"
    ),
    "LogisticRegression": glm(y="binary", kind=fp.LogisticRegression, traits="online"),
    "LogisticRegression-free": glm(np.inf, y="binary", kind=fp.LogisticRegression, traits="affine"),
    "LogisticRegression-l1": glm(2.0, 0.5, y="binary", kind=fp.LogisticRegression),
    "LogisticRegression-classes": glm(y="class", kind=fp.LogisticRegression, traits="ample"),
    "LogisticRegression-pooled": case(
        fp.LogisticRegression, y="binary", traits="repeats affine pooled", rtol=1e-3, pooling="partial"
    ),
    "LogisticRegression-sgd": case(
        fp.LogisticRegression, y="binary", traits="repeats single", rtol=1e-6, solver="sgd", tol=1e-10, max_iter=1000
    ),
    "GLM-gaussian": glm(y="real", traits="exact", prior=Gaussian(0.3, 2)),
    "GLM-probit": glm("binomial", "probit", Jeffreys(), y="binary", traits="affine"),
    "GLM-poisson": glm("poisson", y="count", traits="affine"),
    "GLM-poisson-prior": glm("poisson", None, Gaussian(), y="count", traits="online"),
    "GLM-gamma": glm("gamma", y="positive", traits="affine"),
    "GLM-tweedie": glm(Tweedie(1.5), None, Laplace(), y="count", traits="ample"),
    "GLM-theta": glm(NegativeBinomial(), y="count", traits="affine ample"),
    "GLM-student": glm(StudentT(), y="real", traits="affine ample"),
}


class Sample(NamedTuple):
    X: Any
    y: Any
    weights: Any
    by: Any

    def take(self, rows):
        return Sample(*(None if values is None else values[rows] for values in self))


@st.composite
def samples(draw, case, keyed=False):
    """A generator, and shuffled rows. Every other group may be too small to fit."""
    rng, features = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.sampled_from([2, 3, 7, 9]))
    pooled = "pooled" in case.traits
    keyed = pooled or ("single" not in case.traits and (keyed or draw(st.sampled_from([True, False]))))
    features = 2 if pooled else features
    sizes = rng.integers(20, 300, rng.integers(8 if pooled else 1, 12) if keyed else 1) + 6 * features
    if "ample" not in case.traits:
        sizes[1::2] = rng.integers(1, 12, len(sizes) // 2)
    by = rng.permutation(np.repeat(3 * np.arange(len(sizes)), sizes))
    X = rng.normal(size=(len(by), features)) + 0.5 * rng.normal(size=(len(by), 1))
    score = X @ rng.normal(size=features) / features + np.sin(by) * (1 + X[:, 0] / 2)
    y = RESPONSES[case.response](rng, score) if case.response else None
    weights = rng.uniform(0.5, 2, len(by)) if draw(st.booleans()) else None
    X = X * rng.uniform(0.5, 4, features) + rng.uniform(-3, 3, features)
    return rng, Sample(X, y, weights, by if keyed else None)


def examples(count):
    options = {"derandomize": True, "database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    return settings(max_examples=count * EFFORT, phases=[Phase.generate], **options)


def law(*traits, count=6, without=None):
    """Run a test of (case, data) on each model that has any of these traits."""
    names = [name for name, case in CASES.items() if case.traits & {*traits} and without not in case.traits]
    each = pytest.mark.parametrize("case", [CASES[name] for name in names], ids=names)
    return lambda test: each(examples(count)(given(data=st.data())(test)))


def learn(case, model, sample, more=False, **options):
    """Fit the rows or, with `more`, add them."""
    X, y, weights, by = sample
    columns = [y] if "y-alone" in case.traits else [X] if y is None else [X, y]
    method = getattr(model, "update" if hasattr(model, "update") else "partial_fit" if more else "fit")
    return method(*columns, sample_weight=weights, by=by, **options)


def fit(case, sample, **options):
    return learn(case, case.make(**options), sample)


def learn_one(case, model, sample, row, **options):
    X, y, _, by = sample.take(row)
    return model.learn_one(*([y] if "y-alone" in case.traits else [X] if y is None else [X, y]), by, **options)


def answers(model, spreads=True):
    """By name, with a leading axis of models. Without `spreads`, only what does not depend on the number of rows."""
    if isinstance(model, fp.Moments):
        found = {"count": model.count(), "mean": model.mean(), "cov": model.cov()}
    elif isinstance(model, fp.MultivariateGaussian):
        found = {"status": model.status_, "mean": model.mean_, "cov": model.covariance_}
    elif hasattr(model, "update"):
        found = {"count": model.count()} | ({} if model.decay or model.half_life else {"log": model.log_evidence()})
        for name in () if isinstance(model, fp.Fixed) else ("mean", "var"):
            parts = getattr(model, name)()
            found |= {f"{name} {at}": part for at, part in enumerate(parts if isinstance(parts, tuple) else [parts])}
    else:
        names = ["status", "coef", "intercept", *["n_obs", "rank", "coef_se", "intercept_se", "aic"] * spreads]
        errors = spreads and getattr(model, "solver", None) != "sgd"
        found = {name: getattr(model, f"{name}_", None) for name in names if errors or not name.endswith("_se")}
    models = len(getattr(model, "keys_", [None]))
    return {name: np.array(values).reshape(models, -1) for name, values in found.items() if values is not None}


def assert_same(ours, theirs, rtol=0.0):
    """Each model's answers, relative to the largest of their kind. A fit that did not converge promises nothing."""
    assert ours.keys() == theirs.keys()
    ended = (ours["status"] != "not_converged")[:, 0] if rtol and "status" in ours else slice(None)
    for name, values in ours.items():
        if name == "status" or not rtol:
            assert_array_equal(values, theirs[name], err_msg=name)
        else:
            scale = 1 + np.nan_to_num(np.abs(values), posinf=0).max(axis=1, keepdims=True)
            assert_allclose((values / scale)[ended], (theirs[name] / scale)[ended], rtol=0, atol=rtol, err_msg=name)
