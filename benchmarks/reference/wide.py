"""Wide and sparse fits, with X dense or sparse. Terms are the slopes, then the intercept."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit, softmax


def _solve(product, right):
    operator = LinearOperator((right.size,) * 2, lambda v: product(v.reshape(right.shape)).ravel(), dtype=float)
    return cg(operator, right.ravel(), rtol=1e-6, maxiter=20_000)[0].reshape(right.shape)


def _predictors(X, means, terms):
    return X @ terms[:-1] + (terms[-1] - means @ terms[:-1])


def _newton(X, classes, alpha, derivatives):
    """derivatives(etas) gives the scores, and a function that applies the curvature."""
    if isinstance(X, np.ndarray) and X.shape[1] > len(X):
        directions, triangle = np.linalg.qr(X.T)
        small = _newton(triangle.T, classes, alpha, derivatives)
        return np.column_stack([small[:, :-1] @ directions.T, small[:, -1]])
    means, terms = X.mean(axis=0), np.zeros((X.shape[1] + 1, classes))

    def gather(scores, terms):
        return np.vstack([X.T @ scores - np.outer(means, scores.sum(axis=0)) + alpha * terms[:-1], scores.sum(axis=0)])

    def curvature(v):  # with many classes, nothing else holds the sum of their intercepts
        return gather(bend(_predictors(X, means, v)), v) + v.mean(axis=1, keepdims=True) * (classes > 1)

    for _ in range(50):
        scores, bend = derivatives(_predictors(X, means, terms))
        terms += (step := _solve(curvature, gather(scores, -terms)))
        if np.abs(step).max() < 1e-7 * np.abs(terms).max():
            break
    terms[-1] -= means @ terms[:-1]
    return terms.T


def wide_ridge(X, y, alpha):
    return _newton(X, 1, alpha, lambda etas: (y[:, None] - etas, lambda change: change))


def wide_logistic(X, y, alpha):
    """y holds the classes' numbers."""

    def binary(etas):
        chances = expit(etas)
        return y[:, None] - chances, lambda change: chances * (1 - chances) * change

    def multinomial(etas):
        shares = softmax(etas, axis=1)
        return np.eye(classes)[y] - shares, lambda change: shares * (change - (shares * change).sum(1)[:, None])

    classes = y.max() + 1
    return _newton(X, classes, alpha, multinomial) if classes > 2 else _newton(X, 1, alpha, binary)


def wide_lasso(X, y, alpha, logistic=False):
    """Accelerated proximal gradients on the mean loss, for a set of columns that grows until no other is wanted."""
    mean_of, means, terms = expit if logistic else np.asarray, X.mean(axis=0), np.zeros(X.shape[1] + 1)
    chosen = np.zeros(X.shape[1], bool)
    while True:
        scores = y - mean_of(_predictors(X, means, terms))
        pulls = np.abs(X.T @ scores - means * scores.sum()) / len(y) * ~chosen
        if pulls.max() <= alpha:
            return np.append(terms[:-1], terms[-1] - means @ terms[:-1])
        chosen[np.argsort(-pulls)[: min((pulls > alpha).sum(), 100 + chosen.sum())]] = True
        own = np.append(chosen, True)
        terms[own] = _accelerate(X[:, np.flatnonzero(chosen)], y, alpha, mean_of, 0.25 if logistic else 1, terms[own])


def _accelerate(X, y, alpha, mean_of, curvature, terms):
    means = X.mean(axis=0)
    scales = np.append(1 / ((X * X).mean(axis=0) - means**2), 1)

    def gather(scores):
        return np.append(X.T @ scores - means * scores.sum(), scores.sum()) * scales / len(y)

    vector = np.ones(len(terms))
    for _ in range(50):
        vector = gather(_predictors(X, means, vector / np.linalg.norm(vector)))
    rate = 1 / (1.2 * curvature * np.linalg.norm(vector))
    thresholds, ahead, age = np.append(rate * alpha * scales[:-1], 0), terms, 0
    for _ in range(100_000):
        new = ahead + rate * gather(y - mean_of(_predictors(X, means, ahead)))
        new -= np.clip(new, -thresholds, thresholds)
        if np.abs(new - ahead).max() < 1e-14 * np.abs(new).max():
            break
        age = 0 if (ahead - new) @ ((new - terms) / scales) > 0 else age + 1
        terms, ahead = new, new + age / (age + 3) * (new - terms)
    return new
