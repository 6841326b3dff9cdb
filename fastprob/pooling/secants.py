"""Learning what a Hessian lacks, from how the gradient strays from that of the least-squares problems behind it."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..data.containers import Array
from .marginal import Prior, sweep

_SHORTEST = 1e-6  # a shorter step shows only rounding


class Point(NamedTuple):
    """Derivatives are as in a `Sweep`."""

    prior: Prior
    factors: Array
    correction: Array  # to the Hessian of the factors' sweep


def correction_at(prior: Prior, gradient: Array, last: Point) -> Array:
    """The last correction, carried to the new basis, and changed by a matrix of rank one to explain the step."""
    (i, k), before = np.tril_indices(len(prior.mean)), last.prior
    halves, turn = np.where(i == k, 0.5, 1.0), np.linalg.solve(before.basis, prior.basis)
    carry = block_diag(turn, (turn[i][:, i] * turn[k][:, k] + turn[i][:, k] * turn[k][:, i]) * halves[:, None])
    shift, root = np.hsplit(np.linalg.solve(prior.basis, np.column_stack([prior.mean - before.mean, before.root])), [1])
    step = np.append(shift, (np.diag(prior.spreads**2) - root @ root.T)[i, k] * halves)
    correction, length = np.asarray(carry.T @ last.correction @ carry), np.linalg.norm(step)
    miss = gradient - sweep(last.factors, prior, None).gradient - correction @ step
    telling = length > _SHORTEST and abs(miss @ step) > 0.01 * np.linalg.norm(miss) * length
    return np.asarray(correction + np.outer(miss, miss) / (miss @ step) if telling else correction)
