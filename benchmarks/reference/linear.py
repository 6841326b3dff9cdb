"""Terms are the slopes, then the intercept. `moments` and `ridge` also take a stack of models on leading axes."""

import numpy as np


def _centred(X, weights, centre=True):
    mean = X.mean(-2) if weights is None else np.average(X, -2, np.broadcast_to(weights[..., None], X.shape))
    C = X - centre * mean[..., None, :]
    return centre * mean, C, (C if weights is None else C * weights[..., None]).swapaxes(-1, -2)


def moments(X, weights=None):
    """The mean, and the covariance with divisor the total weight."""
    mean, C, weighted = _centred(X, weights)
    return mean, weighted @ C / (X.shape[-2] if weights is None else weights.sum(-1)[..., None, None])


def merge_moments(a, b):
    """Of two (weight, mean, covariance)."""
    share, gap = b[0] / (a[0] + b[0]), b[1] - a[1]
    between = share * (1 - share) * gap[..., :, None] * gap[..., None, :]
    return a[0] + b[0], a[1] + share * gap, (1 - share) * a[2] + share * b[2] + between


def ridge(X, y, weights=None, alpha=0.0, fit_intercept=True):
    mean, C, weighted = _centred(X, weights, fit_intercept)
    level, target, _ = _centred(y[..., None], weights, fit_intercept)
    slopes = np.linalg.solve(weighted @ C + alpha * np.eye(X.shape[-1]), weighted @ target)[..., 0]
    return np.concatenate([slopes, level - (mean * slopes).sum(-1, keepdims=True)], axis=-1)


def ridge_inference(X, y, weights, alpha=0.0):
    """The terms' covariance, the noise variance, the effective number of terms and the log-likelihood."""
    Z = np.column_stack([X, np.ones(len(X))])
    gram = Z.T * weights @ Z
    inverse = np.linalg.inv(gram + np.diag([alpha] * X.shape[1] + [0.0]))
    squares, terms = weights @ (y - Z @ ridge(X, y, weights, alpha)) ** 2, np.trace(inverse @ gram)
    noise = squares / (len(y) - terms)
    log_likelihood = 0.5 * (np.log(weights).sum() - len(y) * (np.log(2 * np.pi * squares / len(y)) + 1))
    return noise * inverse, noise, terms, log_likelihood
