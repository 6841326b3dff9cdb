"""Plain NumPy twins of the kernels. Tests check answers against them, and benchmarks time them."""

from .gaussian import impute, log_densities
from .grouping import by_size, group_rows, per_group
from .lasso import elastic_net, lasso_fold_errors, ridge_left_out_errors
from .linear import merge_moments, moments, ridge, ridge_inference
from .logistic import firth, is_separated, logistic, logistic_errors
from .online import laplace_filter, saga
from .pooling import count_log_likelihoods, marginal_log_likelihoods, pool_by_em, pooled_posteriors, variational_bounds
from .streams import keyed_rates, posterior, predict_then_learn, rolling

__all__ = [
    "by_size",
    "count_log_likelihoods",
    "elastic_net",
    "firth",
    "group_rows",
    "impute",
    "is_separated",
    "keyed_rates",
    "laplace_filter",
    "lasso_fold_errors",
    "log_densities",
    "logistic",
    "logistic_errors",
    "marginal_log_likelihoods",
    "merge_moments",
    "moments",
    "per_group",
    "pool_by_em",
    "pooled_posteriors",
    "posterior",
    "predict_then_learn",
    "ridge",
    "ridge_inference",
    "ridge_left_out_errors",
    "rolling",
    "saga",
    "variational_bounds",
]
