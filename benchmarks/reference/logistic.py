"""Terms are the slopes, then the intercept. `logistic` also takes a stack of models on leading axes."""

import numpy as np
from scipy.optimize import linprog
from scipy.special import expit


def _design(X, alpha=0.0, fit_intercept=True):
    """A column of ones, or else of zeros with a penalty that holds its coefficient at zero."""
    Z = np.concatenate([X, np.full((*X.shape[:-1], 1), float(fit_intercept))], axis=-1)
    return Z, np.array([alpha] * X.shape[-1] + [float(not fit_intercept)])


def _information(Z, terms, weights):
    mean = expit((Z @ terms[..., None])[..., 0])
    variance = weights * mean * (1 - mean)
    return mean, variance, (Z * variance[..., None]).swapaxes(-1, -2) @ Z


def logistic(X, y, weights=1.0, alpha=0.0, fit_intercept=True):
    """Newton's method with no step control, for well-behaved data."""
    Z, penalty = _design(X, alpha, fit_intercept)
    terms = np.zeros(Z.shape[:-2] + Z.shape[-1:])
    for _ in range(100):
        mean, _, information = _information(Z, terms, weights)
        gradient = ((weights * (y - mean))[..., None, :] @ Z)[..., 0, :] - penalty * terms
        step = np.linalg.solve(information + np.diag(penalty), gradient[..., None])[..., 0]
        terms += step
        if np.abs(step).max() < 1e-6:
            return terms
    raise ArithmeticError("Newton's method did not converge")


def logistic_errors(X, terms, weights=1.0, alpha=0.0):
    Z, penalty = _design(X, alpha)
    return np.sqrt(np.diag(np.linalg.inv(_information(Z, terms, weights)[2] + np.diag(penalty))))


def firth(X, y, weights=1.0, start=None):
    """The root of Firth's modified score, by short scoring steps."""
    Z, _ = _design(X)
    terms = np.zeros(Z.shape[1]) if start is None else np.array(start)
    for _ in range(20_000):
        mean, variance, information = _information(Z, terms, weights)
        leverage = variance * np.einsum("ij,ji->i", Z, np.linalg.solve(information, Z.T))
        step = np.linalg.solve(information, Z.T @ (weights * (y - mean) + leverage * (0.5 - mean)))
        move = np.abs(Z @ step).max()
        terms += step * 0.4 / max(move, 1)
        if move < 1e-8:
            return terms
    raise ArithmeticError("Firth's iteration did not converge")


def is_separated(X, y):
    """By linear programming: is there a direction that helps some row and harms none?"""
    spread = X.std(axis=0)
    signed = _design((X - X.mean(axis=0)) / np.where(spread > 0, spread, 1))[0] * (2.0 * y - 1)[:, None]
    return -linprog(-signed.sum(axis=0), A_ub=-signed, b_ub=np.zeros(len(y)), bounds=(-1, 1)).fun > 1e-6
