"""Finding the prior of least marginal deviance: EM while that is quick, then Newton's method.

Newton's steps move a triangular root of the covariance, in which a singular covariance is an ordinary minimum.
After each step the axes are turned to make that root diagonal, and scaled to what a group knows along them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..data.containers import Array
from .marginal import Prior, Sweep

MOST_SWEEPS = 300
_TOLERANCE = 1e-8  # of the deviance; the step that promises so little is still taken
_SHORTEST = 2.0**-20  # of a Newton step


class Found(NamedTuple):
    prior: Prior
    sweep: Sweep
    converged: bool
    sweeps: int


def _eigen(matrix: Array) -> tuple[Array, Array]:
    """Of a matrix that is positive definite but for rounding."""
    values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values, 1e-15 * values.max(initial=1e-15)), vectors


def mean_root(information: Array) -> Array:
    """A square root of the information's inverse."""
    values, vectors = _eigen(information)
    return np.asarray(vectors / np.sqrt(values))


def _moved(prior: Prior, at: Sweep, groups: int, shift: Array, root: Array) -> Prior:
    """The prior with this root and this shift of its mean, both given along its present basis."""
    axes = mean_root(at.information / groups)
    turn, spreads, _ = np.linalg.svd(np.linalg.solve(axes, root))
    return Prior(prior.mean + at.noise * prior.basis @ shift, prior.basis @ axes @ turn, spreads)


def _em_step(prior: Prior, at: Sweep, groups: int) -> Prior:
    spreads, axes = prior.spreads, mean_root(at.information)
    values, vectors = _eigen(np.eye(len(spreads)) - at.slope * np.outer(spreads, spreads) / groups)
    return _moved(prior, at, groups, axes @ axes.T @ at.score, spreads[:, None] * vectors * np.sqrt(values))


def _newton_step(prior: Prior, at: Sweep, groups: int) -> tuple[Array, float]:
    """A step in the mean and the root's lower triangle, and about how far it would lower the deviance."""
    terms = len(prior.mean)
    i, k = np.tril_indices(terms)
    reach = np.append(np.ones(terms), prior.spreads[k])  # how far each entry of the root moves the covariance
    gradient, hessian = at.gradient * reach, at.hessian * np.outer(reach, reach)
    hessian[terms:, terms:] += 2 * at.slope[i[:, None], i] * (k[:, None] == k)
    units = np.sqrt(groups / np.diagonal(at.information))[np.append(np.arange(terms), i)]
    bends, directions = np.linalg.eigh(hessian * np.outer(units, units) / groups)
    slopes = directions.T @ (gradient * units) / groups

    # Damping by the gradient bounds the step, and keeps it off directions that the groups say nothing about.
    damping = 0.5 * float(np.linalg.norm(slopes)) + 1e-10
    step = -slopes / (np.abs(bends) + damping)
    if bends[0] < -20 * damping:  # a saddle, as where a variance has fallen to zero too soon
        step[0] = math.copysign(max(abs(step[0]), min(math.sqrt(-bends[0]) / 2, 1.0)), step[0])
    return units * (directions @ step), -groups * float(step @ (slopes + 0.5 * bends * step))


def search(evaluate: Callable[[Prior], Sweep], prior: Prior, groups: int) -> Found:
    """`groups` counts those that have rows. It is best to start from too wide a prior."""
    at, sweeps, terms = evaluate(prior), 1, len(prior.mean)
    gain = math.inf
    while gain > 0.2 * groups * terms and sweeps < MOST_SWEEPS:
        trial = _em_step(prior, at, groups)
        there, sweeps = evaluate(trial), sweeps + 1
        if (gain := at.deviance - there.deviance) > 0:
            prior, at = trial, there

    length = 1.0
    while sweeps < MOST_SWEEPS and length >= _SHORTEST:
        if length == 1.0:
            step, gain = _newton_step(prior, at, groups)
        root = np.diag(prior.spreads)
        root[np.tril_indices(terms)] += length * step[terms:]
        trial = _moved(prior, at, groups, length * step[:terms], root)
        there, sweeps = evaluate(trial), sweeps + 1
        if there.deviance <= at.deviance + at.rounding - 0.1 * length**2 * gain:
            prior, at, length = trial, there, 1.0
        else:
            length /= 2
        if gain < _TOLERANCE + at.rounding:
            return Found(prior, at, math.isfinite(at.deviance), sweeps)
    return Found(prior, at, False, sweeps)
