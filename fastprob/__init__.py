"""Fast probabilistic linear models: one huge model, or a million small ones."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import families as families
    from . import plot as plot
    from . import priors as priors
    from .coherence import dutch_book as dutch_book
    from .comparison.verdict import compare as compare
    from .conjugate.base import ExponentialFamily as ExponentialFamily
    from .conjugate.counts import BetaBernoulli as BetaBernoulli
    from .conjugate.counts import BetaNegativeBinomial as BetaNegativeBinomial
    from .conjugate.dirichlet import DirichletCategorical as DirichletCategorical
    from .conjugate.fixed import Fixed as Fixed
    from .conjugate.normal import NormalInverseGamma as NormalInverseGamma
    from .conjugate.normal import NormalInverseWishart as NormalInverseWishart
    from .conjugate.normal import NormalNormal as NormalNormal
    from .conjugate.rates import GammaExponential as GammaExponential
    from .conjugate.rates import GammaPoisson as GammaPoisson
    from .decisions.deciding import decide as decide
    from .gaussian.model import MultivariateGaussian as MultivariateGaussian
    from .glm.logistic import LogisticRegression as LogisticRegression
    from .glm.regression import GLM as GLM
    from .linear.bayesian import BayesianLinearRegression as BayesianLinearRegression
    from .linear.cross_validation import LassoCV as LassoCV
    from .linear.cross_validation import RidgeCV as RidgeCV
    from .linear.lasso import ElasticNet as ElasticNet
    from .linear.lasso import Lasso as Lasso
    from .linear.regression import LinearRegression as LinearRegression
    from .linear.regression import Ridge as Ridge
    from .moments import Moments as Moments
    from .parallel import get_num_threads as get_num_threads
    from .parallel import set_num_threads as set_num_threads
    from .rolling.api import rolling_moments as rolling_moments
    from .rolling.api import rolling_regression as rolling_regression
    from .status import FitWarning as FitWarning
    from .storage import load as load

# Numba and scikit-learn take a second or two to import, so each name loads when it is first used.
_MODULES = {
    "coherence": ["dutch_book"],
    "comparison.verdict": ["compare"],
    "conjugate.base": ["ExponentialFamily"],
    "conjugate.counts": ["BetaBernoulli", "BetaNegativeBinomial"],
    "conjugate.dirichlet": ["DirichletCategorical"],
    "conjugate.fixed": ["Fixed"],
    "conjugate.normal": ["NormalInverseGamma", "NormalInverseWishart", "NormalNormal"],
    "conjugate.rates": ["GammaExponential", "GammaPoisson"],
    "decisions.deciding": ["decide"],
    "families": ["families"],
    "gaussian.model": ["MultivariateGaussian"],
    "glm.logistic": ["LogisticRegression"],
    "glm.regression": ["GLM"],
    "linear.bayesian": ["BayesianLinearRegression"],
    "linear.cross_validation": ["LassoCV", "RidgeCV"],
    "linear.lasso": ["ElasticNet", "Lasso"],
    "linear.regression": ["LinearRegression", "Ridge"],
    "moments": ["Moments"],
    "parallel": ["get_num_threads", "set_num_threads"],
    "plot": ["plot"],
    "priors": ["priors"],
    "rolling.api": ["rolling_moments", "rolling_regression"],
    "status": ["FitWarning"],
    "storage": ["load"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
if not TYPE_CHECKING:
    __all__ = sorted(_HOMES.keys() - {"plot"})  # which needs an extra


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastprob' has no attribute {name!r}")
    module = importlib.import_module(f".{_HOMES[name]}", __name__)
    globals()[name] = module if name == _HOMES[name] else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(_HOMES)
