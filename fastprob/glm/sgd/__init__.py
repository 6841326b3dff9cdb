"""Stochastic gradient ascent, for more features than a curvature matrix allows."""

from .fit import SgdFit, fit_by_sgd
from .objective import Diagonal

__all__ = ["Diagonal", "SgdFit", "fit_by_sgd"]
