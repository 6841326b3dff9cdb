"""L1 penalties and cross-validation. Terms are the slopes, then the intercept."""

import numpy as np

from .linear import moments


def _descend(covariance, alpha, l1_ratio, slopes):
    """Coordinate descent on the covariance of [X, y], until nothing moves."""
    gram, pull = covariance[..., :-1, :-1], covariance[..., :-1, -1]
    for _ in range(100_000):
        before = slopes.copy()
        for j in range(slopes.shape[-1]):
            free = pull[..., j] - (gram[..., j, :] * slopes).sum(-1) + gram[..., j, j] * slopes[..., j]
            shrunk = free - np.clip(free, -alpha * l1_ratio, alpha * l1_ratio)
            slopes[..., j] = shrunk / (gram[..., j, j] + alpha * (1 - l1_ratio))
        if np.abs(slopes - before).max() <= 1e-12 * np.abs(slopes).max():
            break
    return slopes


def elastic_net(X, y, weights=None, alpha=1.0, l1_ratio=1.0):
    """It also takes a stack of models on leading axes."""
    mean, covariance = moments(np.concatenate([X, y[..., None]], axis=-1), weights)
    slopes = _descend(covariance, alpha, l1_ratio, np.zeros_like(mean[..., :-1]))
    return np.concatenate([slopes, mean[..., -1:] - (mean[..., :-1] * slopes).sum(-1, keepdims=True)], axis=-1)


def lasso_fold_errors(X, y, alphas, folds=5):
    """Mean squared test errors, by alpha and consecutive fold."""
    table, errors = np.column_stack([X, y]), np.empty((len(alphas), folds))
    for fold, test in enumerate(np.array_split(np.arange(len(y)), folds)):
        mean, covariance = moments(np.delete(table, test, axis=0))
        slopes, held_out = np.zeros(X.shape[1]), table[test] - mean
        for step, alpha in enumerate(alphas):
            errors[step, fold] = np.mean((held_out @ np.append(_descend(covariance, alpha, 1.0, slopes), -1)) ** 2)
    return errors


def ridge_left_out_errors(X, y, alphas):
    """The mean squared leave-one-out error at each alpha."""
    centred, target = X - X.mean(axis=0), y - y.mean()
    values, vectors = np.linalg.eigh(centred.T @ centred)
    scores, inverses = centred @ vectors, 1 / np.add.outer(values, alphas)
    residuals = target[:, None] - scores @ ((target @ scores)[:, None] * inverses)
    return np.mean((residuals / (1 - 1 / len(y) - scores**2 @ inverses)) ** 2, axis=0)
