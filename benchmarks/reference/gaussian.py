import numpy as np


def log_densities(X, mean, covariance):
    """Leading axes of all three are groups."""
    lower = np.linalg.cholesky(covariance)
    white = (X - mean[..., None, :]) @ np.linalg.inv(lower).mT
    log_volume = np.log(np.diagonal(lower, axis1=-2, axis2=-1) * np.sqrt(2 * np.pi)).sum(axis=-1, keepdims=True)
    return -0.5 * np.einsum("...j,...j->...", white, white) - log_volume


def impute(X, mean, covariance):
    """Conditional means and standard deviations, from each row's block of the precision matrix."""
    gaps, precision = np.isnan(X), np.linalg.inv(covariance)
    blocks = np.linalg.inv(np.where(gaps[:, :, None] & gaps[:, None, :], precision, np.eye(len(mean))))
    pulls = np.where(gaps, np.where(gaps, 0, X - mean) @ precision, 0)
    filled = np.where(gaps, mean - (blocks @ pulls[..., None])[..., 0], X)
    return filled, np.sqrt(np.diagonal(blocks, axis1=1, axis2=2)) * gaps
