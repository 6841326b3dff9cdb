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

_TOLERANCE = 1e-8  # of the deviance; the step that promises so little is still taken
_SHORTEST = 1e-10  # step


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


class _Quadratic:
    """The deviance near a prior, by the mean and the root's lower triangle. Steps are along its own principal axes."""

    def __init__(self, prior: Prior, at: Sweep, groups: int) -> None:
        self.prior, self.at, self.groups, terms = prior, at, groups, len(prior.mean)
        i, k = np.tril_indices(terms)
        reach = np.append(np.ones(terms), prior.spreads[k])  # how far each entry moves the mean or the covariance
        gradient, hessian = at.gradient * reach, at.hessian * np.outer(reach, reach)
        hessian[terms:, terms:] += 2 * at.slope[i[:, None], i] * (k[:, None] == k)
        units = np.sqrt(groups / np.diagonal(at.information))[np.append(np.arange(terms), i)]
        self.bends, axes = np.linalg.eigh(hessian * np.outer(units, units) / groups)
        self.axes = units[:, None] * axes
        self.slopes = gradient @ self.axes / groups
        # Damping by the gradient keeps a step off the directions that the groups say nothing about.
        self.damping = 0.5 * float(np.linalg.norm(self.slopes)) + 1e-10
        self.decrement = 0.5 * groups * float((self.slopes**2 / (np.abs(self.bends) + self.damping)).sum())

    def step(self, radius: float) -> Array:
        damping = self.damping
        while True:
            step = -self.slopes / (np.abs(self.bends) + damping)
            if self.bends[0] < -20 * damping:  # a saddle, as where a variance has fallen to zero too soon
                step[0] = math.copysign(max(abs(step[0]), min(math.sqrt(-self.bends[0]) / 2, 1.0)), step[0])
            if not np.linalg.norm(step) > radius:
                return np.asarray(step)
            damping *= 1.5

    def fall(self, step: Array) -> float:
        return -self.groups * float(step @ (self.slopes + 0.5 * self.bends * step))

    def after(self, step: Array) -> Prior:
        (shift, change), root = np.split(self.axes @ step, [len(self.prior.mean)]), np.diag(self.prior.spreads)
        root[np.tril_indices(len(root))] += change
        return _moved(self.prior, self.at, self.groups, shift, root)


def search(evaluate: Callable[[Prior], Sweep], prior: Prior, groups: int, limit: int) -> Found:
    """`groups` counts those that have rows, and `limit` is on sweeps. It is best to start from too wide a prior."""
    at, sweeps, fall = evaluate(prior), 1, math.inf
    while fall > 0.2 * groups * len(prior.mean) and sweeps < limit:
        trial = _em_step(prior, at, groups)
        there, sweeps = evaluate(trial), sweeps + 1
        if (fall := at.deviance - there.deviance) > 0:
            prior, at = trial, there

    model, radius = _Quadratic(prior, at, groups), math.inf
    while sweeps < limit and radius > _SHORTEST and math.isfinite(at.deviance):
        step = model.step(radius)
        trial, promise, length = model.after(step), model.fall(step), float(np.linalg.norm(step))
        last = max(promise, model.decrement) < _TOLERANCE + at.rounding
        there, sweeps = evaluate(trial), sweeps + 1
        if (fall := at.deviance - there.deviance + at.rounding) >= 0:
            prior, at = trial, there
        if last:
            return Found(prior, at, True, sweeps)
        radius = max(radius, 2 * length) if fall > 0.6 * promise else radius if fall > 0.1 * promise else length / 3
        model = _Quadratic(prior, at, groups) if at is there else model
    return Found(prior, at, False, sweeps)
