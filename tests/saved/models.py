"""A model for each form of saved state. `python -m tests.saved.models` writes them for a new format version."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, stats

import fastprob as fp
from fastprob.priors import Gaussian, InverseGamma
from fastprob.storage import VERSION

STEPS = np.arange(24)
TABLE = pd.DataFrame({"u": STEPS * 7 % 11 / 4, "v": STEPS * 5 % 13 - 3.5, "key": np.where(STEPS % 2, "007", "é")})
X, Y, COUNTS = TABLE[["u", "v"]].to_numpy(), STEPS * 3 % 7 / 2, STEPS * STEPS % 5
DAYS = np.datetime64("2026-01-01") + STEPS
LEVELS = TABLE.assign(key=TABLE.key.astype("category"), band=pd.cut(Y, 3), y=Y)
# Bytes keep the files small.
WIDE = (np.arange(1, 21)[:, None] ** 2 * np.arange(1, 521) ** 2 % 10_007 % 11).astype(np.int8)
WORDS = sparse.csr_array(np.where(WIDE == 3, np.arange(520) % 4 == 0, np.arange(520) == 1), dtype=float)
WIDEST = sparse.hstack([WORDS, sparse.csr_array((20, 9_481))])

MODELS = {
    "Moments": lambda: fp.Moments(half_life="3D").update(TABLE, by="key", time=DAYS),
    "LinearRegression": lambda: fp.LinearRegression().fit(X + 1e6, np.column_stack([Y, X @ [1, 2]])),
    "Ridge": lambda: fp.Ridge(0.5, decay=0.9).fit(TABLE, Y, by="key"),
    "Lasso": lambda: fp.Lasso(0.05).fit(TABLE, Y, by="key"),
    "ElasticNet": lambda: fp.ElasticNet(0.05, 0.3, decay=0.9).fit(X, np.column_stack([Y, COUNTS])),
    "RidgeCV": lambda: fp.RidgeCV([0.5, 50.0]).fit(TABLE, Y, by="key"),
    "LassoCV": lambda: fp.LassoCV(alphas=5, cv=3).fit(X, Y + X[:, 0]),
    "BayesianLinearRegression": lambda: fp.BayesianLinearRegression(
        Gaussian([1, 0], [1, 2]), noise_prior=InverseGamma(2, 1)
    ).fit(X, Y),
    "LogisticRegression": lambda: fp.LogisticRegression(np.inf).fit(TABLE, np.where(Y > 1, "yes", "no"), by="key"),
    "LogisticRegression-classes": lambda: fp.LogisticRegression().fit(X, COUNTS),
    "LogisticRegression-pooled": lambda: fp.LogisticRegression(pooling="partial").fit(X, Y > 1, by=STEPS % 3),
    "LogisticRegression-sgd": lambda: fp.LogisticRegression(solver="sgd", tol=1e-10, max_iter=1000).fit(X, Y > 1),
    "LinearRegression-robust": lambda: fp.LinearRegression("cluster").fit(X, Y, cluster=STEPS // 3),
    "LinearRegression-pooled": lambda: fp.LinearRegression(pooling="partial").fit(X, Y + STEPS % 3 * 2, by=STEPS % 3),
    "GLM": lambda: fp.GLM(fp.families.Tweedie(1.5), prior=[Gaussian([0.1, 0])], cov_type="HC1").fit(
        TABLE, COUNTS, by="key", exposure=1 + Y
    ),
    "GLM-stream": lambda: fp.GLM("poisson", prior=Gaussian(), decay=0.9).partial_fit(TABLE, COUNTS, by="key"),
    "BetaBernoulli": lambda: fp.BetaBernoulli(2, 3).update(
        COUNTS, trials=4, by=list(zip(TABLE.key, STEPS % 3, strict=True))
    ),
    "MultivariateGaussian": lambda: fp.MultivariateGaussian(1, decay=0.9).fit(TABLE, by="key"),
    "BetaNegativeBinomial": lambda: fp.BetaNegativeBinomial(2, 3, r=2).update(COUNTS),
    "GammaPoisson": lambda: fp.GammaPoisson(2, 1, decay=0.8).update(COUNTS, by=DAYS[STEPS % 2]),
    "GammaExponential": lambda: fp.GammaExponential(2, 1).update(Y, by=STEPS % 3),
    "DirichletCategorical": lambda: fp.DirichletCategorical({"007": 1, "é": 2}).update(TABLE.key),
    "Fixed": lambda: fp.Fixed(stats.t(4, scale=2.0)).update(Y, by=TABLE.key),
    "NormalNormal": lambda: fp.NormalNormal(0, 4, 1).update(Y),
    "NormalInverseGamma": lambda: fp.NormalInverseGamma(0, 1, 2, 2).update(Y, by=TABLE.key),
    "NormalInverseWishart": lambda: fp.NormalInverseWishart([0, 1], 1, 5, np.eye(2)).update(X),
    "LinearRegression-levels": lambda: fp.LinearRegression().fit(LEVELS, "y"),
    "GLM-levels": lambda: fp.GLM("poisson", prior=Gaussian()).partial_fit(LEVELS, "y"),
    "Ridge-formula": lambda: fp.Ridge(formula="y ~ scale(u) + bs(v, df=4) + C(key)").fit(LEVELS),
    "Ridge-wide": lambda: fp.Ridge().fit(WIDE, Y[:20]),
    "Lasso-wide": lambda: fp.Lasso(0.5).fit(WIDE, Y[:20]),
    "BayesianLinearRegression-wide": lambda: fp.BayesianLinearRegression(Gaussian(), 1.0).fit(WIDE, Y[:20]),
    "RidgeCV-wide": lambda: fp.RidgeCV([0.5, 50.0]).fit(WIDE, Y[:20]),
    "LassoCV-wide": lambda: fp.LassoCV(alphas=[1.0, 0.5], cv=2).fit(WIDE, Y[:20] + WIDE[:, 0]),
    "LogisticRegression-wide": lambda: fp.LogisticRegression().fit(WIDE, Y[:20] > 1),
    "Ridge-sparse": lambda: fp.Ridge().fit(WORDS, Y[:20]),
    "LogisticRegression-sparse": lambda: fp.LogisticRegression().fit(WORDS, COUNTS[:20]),
    "Ridge-widest": lambda: fp.Ridge().fit(WIDEST, Y[:20]),
}

if __name__ == "__main__":
    folder = Path(__file__).with_name(f"version{VERSION}")
    folder.mkdir()
    for name, make in MODELS.items():
        make().save(folder / f"{name}.fastprob")
