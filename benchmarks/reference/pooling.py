"""Partial pooling, plainly. Groups are a list of (Z, y, weights), where Z holds any column of ones."""

import numpy as np
from scipy import special, stats


def marginal_log_likelihoods(groups, mean, covariance, noise):
    return np.array(
        [stats.multivariate_normal(Z @ mean, Z @ covariance @ Z.T + np.diag(noise / w)).logpdf(y) for Z, y, w in groups]
    )


def pooled_posteriors(groups, mean, covariance, noise):
    """Each group's posterior mean and covariance, with a flat prior on `mean`; then that mean's own covariance."""
    solved = [np.linalg.solve(Z @ covariance @ Z.T + np.diag(noise / w), np.column_stack([Z, y])) for Z, y, w in groups]
    products = np.array([Z.T @ each for (Z, _, _), each in zip(groups, solved, strict=True)])
    information = products[..., :-1]
    doubt, kept = np.linalg.inv(information.sum(0)), np.eye(len(mean)) - covariance @ information
    modes = mean + (products[..., -1] - information @ mean) @ covariance
    return modes, kept @ covariance + kept @ doubt @ kept.swapaxes(1, 2), doubt


def pool_by_em(Z, y, tolerance=1e-9):
    """Equal groups, stacked. Returns their posterior means, and the prior's mean, covariance and noise variance."""
    grams, products = Z.swapaxes(1, 2) @ Z, np.einsum("gij,gi->gj", Z, y)
    squares, identity = (y**2).sum(), np.eye(Z.shape[2])
    mean, covariance, noise, modes = np.zeros(Z.shape[2]), identity, y.var(), np.inf
    while True:
        spreads = np.linalg.solve(identity + covariance @ grams / noise, covariance)
        inverse = grams @ (identity - spreads @ grams / noise)  # Z' V^-1 Z, times the noise
        pulls = products - np.einsum("gij,gj->gi", grams @ spreads, products) / noise
        mean, before = np.linalg.solve(inverse.sum(0), pulls.sum(0)), modes
        gaps = np.einsum("gij,gj->gi", spreads, products - grams @ mean) / noise
        modes = mean + gaps
        if np.abs(modes - before).max() < tolerance:
            return modes, mean, covariance, noise
        covariance = gaps.T @ gaps / len(y) + spreads.mean(0)
        fitted = np.einsum("gij,gj->gi", grams, modes)
        noise = (squares + (modes * (fitted - 2 * products)).sum() + (grams * spreads).sum()) / y.size


_LINKS = {  # the mean, and its slope
    "log": (np.exp, np.exp),
    "logit": (special.expit, stats.logistic.pdf),
    "probit": (special.ndtr, stats.norm.pdf),
    "cloglog": (lambda eta: -np.expm1(-np.exp(eta)), stats.gumbel_l.pdf),
}


def count_log_likelihoods(link, eta, y, weights):
    """By row: Poisson under the log link, and otherwise binomial, with the weights as trials."""
    mean = _LINKS[link][0](eta)
    if link == "log":
        return weights * stats.poisson.logpmf(y, mean)
    return stats.binom.logpmf(np.round(y * weights), weights, mean)


def laplace_marginals(link, Z, y, weights, offset, mean, root):
    """Equal groups, stacked. Laplace's approximation to each one's marginal log-likelihood, and its mode."""
    design, identity, scores = Z @ root, np.eye(root.shape[1]), np.zeros((len(Z), root.shape[1]))
    for _ in range(1000):
        eta = np.einsum("gij,gj->gi", Z, mean + scores @ root.T) + offset
        mu, slope = (function(eta) for function in _LINKS[link])
        pull = weights * slope / (mu if link == "log" else mu * (1 - mu))
        curvature = np.einsum("gij,gi,gik->gjk", design, pull * slope, design) + identity
        gradient = np.einsum("gij,gi->gj", design, pull * (y - mu)) - scores
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        if np.abs(step).max() < 1e-12:
            break
        scores += step / (1 + np.linalg.norm(step, axis=1, keepdims=True))
    occam = (scores**2).sum(axis=1) + np.linalg.slogdet(curvature)[1]
    return count_log_likelihoods(link, eta, y, weights).sum(axis=1) - occam / 2, mean + scores @ root.T
