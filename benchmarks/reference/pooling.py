"""Partial pooling, plainly. Groups are a list of (Z, y, weights), where Z holds any column of ones."""

import numpy as np
from scipy import stats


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
