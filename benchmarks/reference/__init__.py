"""Plain NumPy twins of the kernels. Tests check answers against them, and benchmarks time them."""

from .grouping import group_rows, per_group
from .linear import merge_moments, moments, ridge, ridge_inference
from .logistic import firth, is_separated, logistic, logistic_errors
from .streams import keyed_rates, posterior, predict_then_learn, rolling

__all__ = [
    "firth",
    "group_rows",
    "is_separated",
    "keyed_rates",
    "logistic",
    "logistic_errors",
    "merge_moments",
    "moments",
    "per_group",
    "posterior",
    "predict_then_learn",
    "ridge",
    "ridge_inference",
    "rolling",
]
