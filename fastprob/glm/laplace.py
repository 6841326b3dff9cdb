"""Laplace's approximation to the marginal deviance of binomial or Poisson groups under one prior.

About its mode a group's likelihood is a least-squares problem with a noise of one, so the linear sweep gives nearly
all of the derivatives. What it lacks is that the curvature changes as the mode moves, which takes one more pass.

The modes are found here, and not by `fit_groups`, because a learned covariance is often singular: it has no precision
to write as pseudo-rows. And each prior is near the last, whose problems then give a start that is nearly right.
"""

from typing import NamedTuple

import numpy as np

from fastprob_kernels import laplace
from fastprob_kernels.newton_state import Problem

from ..data.containers import Array
from ..passes import Rows, in_pieces
from ..pooling.frame import Frame
from ..pooling.marginal import Prior, Sweep, deviance_parts, posterior, sweep
from ..pooling.secants import Point, correction_at

_SETTLED, _HARMLESS = 1e-7, 1e-4  # steps in the frame: the last, and one too short for the loss to judge


class Modes(NamedTuple):
    scores: Array  # standard scores under the prior
    losses: Array
    factors: Array  # of the least-squares problems, with the expected information
    converged: bool


class Laplace:
    def __init__(self, rows: Rows, problem: Problem, frame: Frame) -> None:
        self.rows, self.problem, self.frame = rows, problem, frame
        self._observed = np.zeros((len(rows.starts), frame.terms + 1, frame.terms + 1))  # the latest problems
        self._last: Point | None = None

    def _settings(self, observed: bool) -> tuple[Array, Array, laplace.Family]:
        return self.frame.origin, self.frame.axes, laplace.Family(self.problem.kind, self.problem.link, observed)

    def _expand(self, rows: Rows, points: Array, observed: bool) -> tuple[Array, Array]:
        """Each group's factor and loss at its point."""
        size = self.frame.terms + 1

        def reduce(pieces: Rows, groups: Array | slice) -> Array:
            expansions = np.empty((len(pieces.starts), size * size + 1))
            pieces.run(laplace.expand, (points[groups], expansions), self._settings(observed), effort=10)
            return expansions

        expansions = in_pieces(rows, reduce, laplace.merge_expansions, size)
        return expansions[:, :-1].copy().reshape(-1, size, size), expansions[:, -1]

    def _tilts(self, points: Array, roots: Array) -> Array:
        def reduce(pieces: Rows, groups: Array | slice) -> Array:
            tilts = np.zeros_like(points[groups])
            sliced = points[groups], roots.reshape(len(roots), -1)[groups], tilts
            pieces.run(laplace.tilt, sliced, self._settings(False), effort=8)
            return tilts

        def add(targets: Array, others: Array, tilts: Array) -> int:
            np.add.at(tilts, targets, others)
            return 0

        return in_pieces(self.rows, reduce, add)

    def modes(self, prior: Prior) -> Modes:
        """By Newton's method, halving a step that makes things worse."""
        trials = posterior(self._observed, prior)[0]
        scores, losses, moving = np.zeros_like(trials), np.full(len(trials), np.inf), np.arange(len(trials))
        tried, base = trials, scores
        for _ in range(self.problem.max_iter):
            factors, loss = self._expand(self.rows.select(moving), prior.coefficients(tried), True)
            better = loss + 0.5 * np.einsum("gk,gk->g", tried - base, tried + base) < losses[moving]
            good = better | (np.isfinite(loss) & (_lengths(prior, tried - base) < _HARMLESS))
            scores[moving[good]], losses[moving[good]], self._observed[moving[good]] = (
                tried[good],
                loss[good],
                factors[good],
            )
            tried, base = np.where(good[:, None], posterior(factors, prior)[0], (tried + base) / 2), scores[moving]
            unsettled = ~good | (_lengths(prior, tried - base) > _SETTLED)
            moving, tried, base = moving[unsettled], tried[unsettled], base[unsettled]
            if not len(moving):
                break
        factors = (
            self._observed if self.problem.natural else self._expand(self.rows, prior.coefficients(scores), False)[0]
        )
        return Modes(scores, losses, factors, not len(moving))

    def sweep(self, prior: Prior) -> Sweep:
        modes = self.modes(prior)
        at, points = sweep(modes.factors, prior, None), prior.coefficients(modes.scores)
        if not modes.converged:
            return at._replace(deviance=np.inf)
        scores, roots = posterior(self._observed, prior, with_roots=True)
        tilts = self._tilts(points, roots if self.problem.natural else posterior(modes.factors, prior, True)[1])
        rest = np.einsum(
            "gk,gk->", tilts, prior.coefficients(scores) - points
        )  # for the last step, which was not taken
        deviance = float((2 * modes.losses + occam_terms(modes, prior)).sum() + rest)

        # The prior moves a mode by (1 - C D) (m + S a), for a posterior covariance C, information D and score a.
        design = self._observed[:, :-1, :-1]
        residuals = self._observed[:, :-1, -1] - _times(design, prior.coefficients(scores))
        pulls = _times(design.swapaxes(1, 2), residuals) @ prior.basis
        held = _times(design, _times(roots, _times(roots.swapaxes(1, 2), tilts)))
        leans = (tilts - _times(design.swapaxes(1, 2), held)) @ prior.basis
        cross = np.einsum("gi,gj->ij", leans, pulls)
        score, slope = at.score - leans.sum(axis=0) / 2, at.slope + (cross + cross.T) / 2
        exact = at._replace(deviance=deviance, rounding=1e-13 * abs(deviance), score=score, slope=slope)
        correction = correction_at(prior, exact.gradient, self._last) if self._last else np.zeros_like(at.hessian)
        self._last = Point(prior, modes.factors.copy(), exact.gradient - at.gradient, correction)
        return exact._replace(hessian=at.hessian + correction)


def occam_terms(modes: Modes, prior: Prior) -> Array:
    """What each group's marginal deviance has beyond its deviance at the mode."""
    return np.asarray(np.square(modes.scores).sum(axis=1) + deviance_parts(modes.factors, prior)[0])


def _lengths(prior: Prior, steps: Array) -> Array:
    moves = steps @ prior.root.T
    return np.asarray(np.sqrt(np.einsum("gk,gk->g", moves, moves)))


def _times(matrices: Array, vectors: Array) -> Array:
    return np.asarray(np.einsum("gij,gj->gi", matrices, vectors))
