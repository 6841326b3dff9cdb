"""Fisher scoring for any family and link. Terms are the slopes, then the intercept; models may be stacked."""

import numpy as np
from scipy import special, stats

LINKS = {  # the link, the mean, and the mean's slope
    "identity": (lambda mean: mean, lambda eta: eta, np.ones_like),
    "log": (np.log, np.exp, np.exp),
    "inverse": (np.reciprocal, np.reciprocal, lambda eta: -(eta**-2)),
    "inverse_squared": (lambda mean: mean**-2, lambda eta: eta**-0.5, lambda eta: -0.5 * eta**-1.5),
    "logit": (special.logit, special.expit, lambda eta: special.expit(eta) * special.expit(-eta)),
    "probit": (special.ndtri, special.ndtr, stats.norm.pdf),
    "cloglog": (
        lambda mean: np.log(-np.log1p(-mean)),
        lambda eta: -np.expm1(-np.exp(eta)),
        lambda eta: np.exp(eta - np.exp(eta)),
    ),
}


def _with_ones(X):
    return np.concatenate([X, np.ones((*X.shape[:-1], 1))], axis=-1)


def _solve(Z, curvature, pull):
    information = (Z * curvature[..., None]).swapaxes(-1, -2) @ Z
    return np.linalg.solve(information, Z.swapaxes(-1, -2) @ pull[..., None])[..., 0]


def glm(X, y, variance, link, weights=1.0, offset=0.0):
    """`variance` is a function of the mean. There is no step control, so the data must be well behaved."""
    (forward, mean_of, slope_of), Z = LINKS[link], _with_ones(X)
    terms = np.zeros(Z.shape[:-2] + Z.shape[-1:])
    terms[..., -1] = forward(y.mean(axis=-1))
    for _ in range(500):
        eta = (Z @ terms[..., None])[..., 0] + offset
        mean, slope = mean_of(eta), slope_of(eta)
        precision = weights * slope / variance(mean)
        terms += (step := _solve(Z, precision * slope, precision * (y - mean)))
        if np.abs(step).max() < 1e-9:
            return terms
    raise ArithmeticError("Fisher scoring did not converge")


def student(X, y, dof):
    """By EM, from least squares. Returns the terms and the scale."""
    Z, trust, terms = _with_ones(X), np.ones_like(y), 0.0
    for _ in range(5000):
        terms, before = _solve(Z, trust, trust * y), terms
        squares = (y - (Z @ terms[..., None])[..., 0]) ** 2
        variance = (trust * squares).sum(axis=-1, keepdims=True) / trust.sum(axis=-1, keepdims=True)
        trust = (dof + 1) / (dof + squares / variance)
        if np.abs(terms - before).max() < 1e-10:
            return terms, np.sqrt(variance[..., 0])
    raise ArithmeticError("EM did not converge")


def multinomial(X, codes, alpha):
    """Terms by class, which sum to zero over the classes; and their covariance, flattened."""
    Z, classes = _with_ones(X), codes.max() + 1
    basis = np.linalg.qr(np.eye(classes, classes - 1) - 1 / classes)[0]
    penalty, terms = np.r_[np.full(X.shape[1], alpha), 0.0], np.zeros((classes - 1, Z.shape[1]))
    for _ in range(100):
        p = special.softmax(Z @ terms.T @ basis.T, axis=1)
        gradient = ((codes[:, None] == np.arange(classes)) - p) @ basis
        turned = p @ basis
        weights = np.einsum("ik,ka,kb->abi", p, basis, basis) - turned.T[:, None] * turned.T
        information = np.block([[Z.T @ (Z * w[:, None]) for w in row] for row in weights])
        information += np.diag(np.tile(penalty, classes - 1))
        step = np.linalg.solve(information, (gradient.T @ Z - penalty * terms).ravel())
        terms += step.reshape(terms.shape)
        if np.abs(step).max() < 1e-7:
            expand = np.kron(basis, np.eye(Z.shape[1]))
            return basis @ terms, expand @ np.linalg.solve(information, expand.T)
    raise ArithmeticError("Newton's method did not converge")


def sandwich(X, scores, curvatures, kind, cluster=None):
    """A robust covariance of the terms, from each row's score and curvature by eta."""
    Z = _with_ones(X)
    (rows, terms), bread = Z.shape, np.linalg.inv(Z.T @ (Z * curvatures[:, None]))
    left = 1 - curvatures * np.einsum("ij,jk,ik->i", Z, bread, Z)
    influences = (scores / left ** {"HC2": 0.5, "HC3": 1}.get(kind, 0))[:, None] * Z @ bread
    factor = rows / (rows - terms) if kind == "HC1" else 1.0
    if kind == "cluster":
        influences = np.array([influences[cluster == key].sum(axis=0) for key in np.unique(cluster)])
        factor = len(influences) / (len(influences) - 1) * (rows - 1) / (rows - terms)
    return factor * influences.T @ influences
