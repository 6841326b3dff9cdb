"""Logistic regression a row at a time. Terms are the slopes, then any intercept."""

import numpy as np
from scipy.special import expit


def laplace_filter(X, y, alpha):
    """Each row is linearised at the mode that it leads to. There is no intercept. Returns the mode and covariance."""
    mode, covariance = np.zeros(X.shape[1]), np.eye(X.shape[1]) / alpha
    for x, outcome in zip(X, y, strict=True):
        direction = covariance @ x
        eta, variance, move, step = x @ mode, x @ direction, 0.0, 1.0
        while abs(step) > 1e-10:
            chance = expit(eta + move)
            information = chance * (1 - chance)
            step = (variance * (outcome - chance) - move) / (1 + variance * information)
            move += min(max(step, -1.0), 1.0)
        mode += direction * (move / variance)
        covariance -= np.outer(direction, direction) * (information / (1 + variance * information))
    return mode, covariance


def saga(X, y, alpha, rng):
    """With its usual step, until the terms stop moving. The columns must be of like scale."""
    Z = np.column_stack([X - X.mean(axis=0), np.ones(len(X))])
    ridge = np.r_[np.full(X.shape[1], alpha / len(X)), 0.0]
    rate = 2 / (Z**2).sum(axis=1).max()
    terms, average, residuals = np.zeros(Z.shape[1]), np.zeros(Z.shape[1]), np.zeros(len(Z))
    for _ in range(5000):
        before = terms.copy()
        for i in rng.permutation(len(Z)):
            news = y[i] - expit(Z[i] @ terms) - residuals[i]
            terms += rate * (news * Z[i] + average - ridge * terms)
            average += news / len(Z) * Z[i]
            residuals[i] += news
        if np.abs(terms - before).max() < 1e-7 * np.abs(terms).max():
            return np.append(terms[:-1], terms[-1] - terms[:-1] @ X.mean(axis=0))
    raise ArithmeticError("SAGA did not converge")
