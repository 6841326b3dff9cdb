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


_LINKS = {  # the logs of the chances of success and of failure
    "logit": lambda eta: (special.log_expit(eta), special.log_expit(-eta)),
    "probit": lambda eta: (special.log_ndtr(eta), special.log_ndtr(-eta)),
    "cloglog": lambda eta: (np.log(-np.expm1(-np.exp(eta))), -np.exp(eta)),
}


def count_log_likelihoods(link, eta, y, weights):
    """By row: Poisson under the log link, and otherwise binomial, with the weights as trials."""
    if link == "log":
        return weights * (y * eta - np.exp(eta) - special.gammaln(y + 1))
    success, failure = _LINKS[link](eta)
    return weights * (y * success + (1 - y) * failure) + np.log(special.binom(weights, y * weights))


def variational_bounds(link, Z, y, weights, offset, mean, root):
    """Equal groups, stacked. The Gaussian bound on each one's marginal log-likelihood, and that Gaussian's mean."""
    (nodes, masses), design, identity = special.roots_hermitenorm(24), Z @ root, np.eye(root.shape[1])
    rules = masses / masses.sum() * np.array([nodes**0, nodes, nodes**2 - 1])  # for a value and, by parts, derivatives
    scores, covariance = np.zeros((len(Z), len(identity))), np.tile(identity, (len(Z), 1, 1))
    while True:
        eta = np.einsum("gij,gj->gi", Z, mean + scores @ root.T) + offset
        spread = np.sqrt(np.einsum("gij,gij->gi", design @ covariance, design) + 1e-8)
        at_nodes = count_log_likelihoods(link, eta + spread * nodes[:, None, None], y, weights)
        value, slope, bend = np.tensordot(rules, at_nodes, 1)
        target = np.linalg.inv(identity - design.swapaxes(1, 2) @ (design * (bend / spread**2)[..., None]))
        step = np.einsum("gjk,gk->gj", target, np.einsum("gij,gi->gj", design, slope / spread) - scores)
        if max(np.abs(step).max(), np.abs(target - covariance).max()) < 1e-8:
            break
        scores, covariance = scores + step / (1 + np.abs(step).max(axis=1, keepdims=True)), target
    divergence = (scores**2).sum(axis=1) + np.einsum("gjj->g", covariance - identity) - np.linalg.slogdet(covariance)[1]
    return value.sum(axis=1) - divergence / 2, mean + scores @ root.T
