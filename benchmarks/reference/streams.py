import numpy as np


def keyed_rates(x, by, a=1.0, b=1.0):
    """Each key's posterior mean under a Beta(a, b) prior."""
    codes = np.unique(by, return_inverse=True)[1]
    return (np.bincount(codes, x) + a) / (np.bincount(codes) + a + b)


def posterior(X, y, mean, precision, weights=1.0):
    """The coefficients' mean and covariance for unit noise. For an intercept, give X a column of ones."""
    covariance = np.linalg.inv(X.T * weights @ X + precision)
    return covariance @ (X.T @ (weights * y) + precision @ mean), covariance


def predict_then_learn(rows, targets):
    """One-step predictions under a standard normal prior and unit noise, by rank-one updates of the covariance."""
    mean, covariance, predictions = np.zeros(len(rows[0])), np.eye(len(rows[0])), []
    for x, y in zip(rows, targets, strict=True):
        predictions.append(mean @ x)
        direction = covariance @ x
        step = direction / (direction @ x + 1)
        mean += (y - predictions[-1]) * step
        covariance -= step[:, None] * direction
    return predictions


def rolling(X, y, window=None):
    """Every full window's terms, by differences of running sums. Quick, but an outlier leaves a trace."""
    Z = np.column_stack([X, np.ones(len(X)), y])
    sums = np.cumsum(Z[:, :-1, None] * Z[:, None, :], axis=0)
    sums = sums[window:] - sums[:-window] if window else sums[10 * Z.shape[1] :]
    return np.linalg.solve(sums[..., :-1], sums[..., -1:])[..., 0]
