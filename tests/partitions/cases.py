"""Models, their arguments, and one table that they are all fitted on."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastprob as fp

ANSWERS = "coef intercept coef_se n_obs rank log_likelihood deviance null_deviance dispersion mean covariance"


def table(rows=1500, seed=0):
    """Keys and levels come and go along the rows, and the first level in order is the last to arrive."""
    rng, along = np.random.default_rng(seed), np.arange(rows) / rows
    a, b = rng.normal(size=rows) + along, rng.normal(50, 4, rows)
    level = np.array(list("dcba"))[(along * 3 + rng.random(rows)).astype(int)]
    eta, exposure = 0.5 * a - 0.05 * (b - 50) + 0.3 * (level == "b") - 0.4, rng.uniform(0.5, 2, rows)
    columns = {
        "real": eta + rng.standard_t(5, rows),
        "positive": rng.gamma(4, np.exp(eta) / 4),
        "count": rng.poisson(exposure * rng.gamma(3, np.exp(eta) / 3)),
        "binary": (rng.random(rows) < expit(eta)).astype(int),
        "label": np.array(["low", "mid", "top"])[np.digitize(eta + rng.logistic(size=rows), (-0.7, 0.7))],
        "key": 9 - (along * 2 + rng.random(rows)).astype(int),
        "shop": rng.choice(list("pqrstuvw"), rows),
        "weight": rng.uniform(0.5, 2, rows),
        "time": along * 10 + rng.random(rows),
    }
    return pd.DataFrame({"a": a, "b": b, "level": level, "exposure": exposure, **columns})


def case(model, features="a b", **roles):
    names = [name for value in roles.values() for name in ([value] if isinstance(value, str) else value)]
    return model, features.split() + names, roles


ONE_PASS = {
    "least squares": case(fp.LinearRegression, "a b level", y="real"),
    "outputs": case(fp.LinearRegression, y=["real", "positive"], by=["key", "shop"], sample_weight="weight"),
    "ridge": case(fp.Ridge, "a level b", y="real", by="key"),
    "lasso": case(lambda: fp.Lasso(0.01), "a b level", y="real"),
    "bayesian": case(lambda: fp.BayesianLinearRegression(fp.priors.Gaussian(0, np.arange(1, 6))), "a level", y="real"),
    "decay": case(lambda: fp.Ridge(decay=0.995), y="real", by="key"),
    "half life": case(lambda: fp.LinearRegression(half_life=3.0), y="real", by="key", time="time"),
    "gaussian": case(fp.MultivariateGaussian, by="key", sample_weight="weight"),
}
MORE_PASSES = {
    "formula": case(lambda: fp.LinearRegression(formula="real ~ a * level + C(key)"), "a level key real shop"),
    "HC3": case(lambda: fp.LinearRegression("HC3"), y=["real", "positive"], by="key"),
    "clusters": case(lambda: fp.LinearRegression("cluster"), "a level", y="real", cluster="shop"),
    "logistic": case(fp.LogisticRegression, "a b level", y="binary"),
    "keyed logistic": case(lambda: fp.LogisticRegression(np.inf), y="binary", by="key", sample_weight="weight"),
    "sparse logistic": case(lambda: fp.LogisticRegression(0.05, 0.5), "a b real", y="binary"),
    "three classes": case(fp.LogisticRegression, "a level", y="label"),
    "poisson": case(lambda: fp.GLM("poisson"), "a b level", y="count", exposure="exposure"),
    "poisson formula": case(lambda: fp.GLM("poisson", formula="count ~ a + a:level"), "a level count"),
    "keyed clusters": case(lambda: fp.GLM("poisson", cov_type="cluster"), y="count", by="key", cluster="shop"),
    "gamma": case(lambda: fp.GLM("gamma", cov_type="HC1"), y="positive", by="key", sample_weight="weight"),
    "normal": case(lambda: fp.GLM(fit_intercept=False), y="real", offset="exposure"),
    "probit": case(lambda: fp.GLM("binomial", "probit", fp.priors.Gaussian([0.1, 0], [3, 0])), y="binary"),
    "jeffreys": case(lambda: fp.GLM("binomial", prior=fp.priors.Jeffreys()), y="binary"),
    "theta": case(lambda: fp.GLM(fp.families.NegativeBinomial()), y="count", exposure="exposure"),
    "student": case(lambda: fp.GLM(fp.families.StudentT(5)), y="real"),
}
CASES = ONE_PASS | MORE_PASSES


def batches(frame, size=173):
    return lambda: (frame[at : at + size] for at in range(0, len(frame), size))


def assert_same_fit(actual, expected, tolerance=1e-10):
    names = [f"{name}_" for name in ANSWERS.split() if hasattr(expected, f"{name}_")]
    assert names
    for name in names:
        # A logistic fit's curvature is one short step old, and the two fits need not take the same steps.
        stale = isinstance(expected, fp.LogisticRegression) and name.endswith(("_se_", "_cov_", "ic_"))
        assert_allclose(
            getattr(actual, name), getattr(expected, name), max(tolerance, 1e-5 * stale), tolerance, err_msg=name
        )
    for name in ("keys_", "terms_", "classes_", "status_"):
        assert_array_equal(getattr(actual, name, None), getattr(expected, name, None))
