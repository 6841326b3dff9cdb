"""Plain NumPy twins of the kernels. Tests check answers against them, and benchmarks time them."""

from .grouping import group_rows, per_group
from .linear import merge_moments, moments, ridge, ridge_inference
from .logistic import firth, is_separated, logistic, logistic_errors

__all__ = [
    "firth",
    "group_rows",
    "is_separated",
    "logistic",
    "logistic_errors",
    "merge_moments",
    "moments",
    "per_group",
    "ridge",
    "ridge_inference",
]
