"""The Gaussian variational bound on the marginal likelihood of binomial or Poisson groups under one prior.

Each group's posterior is replaced by the Gaussian that makes the bound tightest. That Gaussian is the exact posterior
of a least-squares problem with a noise of one, whose sweep gives the bound's gradient and most of its Hessian.

Laplace's approximation would be cheaper, but it is no bound: where groups have few events it rewards huge variances.
"""

import numpy as np

from fastprob_kernels.newton_state import Problem
from fastprob_kernels.variational import expand, merge_expansions

from ..data.containers import Array
from ..pooling.frame import Frame
from ..pooling.marginal import Prior, Sweep, posterior, sweep
from ..pooling.secants import Point, correction_at
from ..rows import Rows, in_pieces

_SETTLED, _HARMLESS = 1e-7, 1e-5  # steps in standard scores: the last, and one too short for the bound to judge
_SHARE = 0.01  # of a group's first step, which may be left undone: those steps shrink as the priors converge
_MOST_PASSES = 2000  # the usual group settles in a few, and those that have settled cost nothing


class Bound:
    def __init__(self, rows: Rows, problem: Problem, frame: Frame) -> None:
        self.rows, self.problem, self.frame = rows, problem, frame
        self.factors = np.zeros((len(rows.starts), frame.terms + 1, frame.terms + 1))  # of the latest problems
        self._last: Point | None = None

    def _expand(self, rows: Rows, gaussians: Array) -> tuple[Array, Array]:
        """Each group's factor and average loss."""
        size, settings = self.frame.terms + 1, (self.frame.origin, self.frame.axes, self.problem.link)

        def reduce(pieces: Rows, groups: Array | slice) -> Array:
            expansions = np.empty((len(pieces.starts), size * size + 1))
            pieces.run(expand, (gaussians[groups], expansions), settings, effort=20)
            return expansions

        expansions = in_pieces(rows, reduce, merge_expansions, size)
        return expansions[:, :-1].copy().reshape(-1, size, size), expansions[:, -1]

    def _tighten(self, prior: Prior) -> tuple[Array, bool]:
        """Each group's least cost, which is minus the bound, and whether all of them were reached.

        A Gaussian gives a problem, whose posterior is the next Gaussian. It starts from the last prior's problems.
        """
        step = posterior(self.factors, prior)
        base, lengths, moving = np.zeros_like(step), np.ones(len(step)), np.arange(len(step))
        costs, enough = np.full(len(step), np.inf), np.zeros(len(step))
        for _ in range(_MOST_PASSES):
            trial = base + lengths[:, None, None] * step
            factors, cost = self._expand(self.rows.select(moving), prior.place(trial))
            cost += _divergences(trial)
            good = (cost < costs[moving]) | (np.isfinite(cost) & (lengths**2 * _dots(step, step) < _HARMLESS**2))
            following = posterior(factors, prior) - trial
            first, squares = np.isinf(costs[moving]), _dots(following, following)
            lengths = np.where(good, np.where(first, 1.0, _secant_lengths(lengths, step, following)), lengths / 2)
            enough[moving[first]] = _SHARE**2 * np.fmin(squares[first], 1.0) + _SETTLED**2
            costs[moving[good]], self.factors[moving[good]] = cost[good], factors[good]
            base[good], step[good] = trial[good], following[good]
            unsettled = ~(good & (squares < enough[moving]))
            moving, base, step, lengths = moving[unsettled], base[unsettled], step[unsettled], lengths[unsettled]
            if not len(moving):
                break
        return costs, not len(moving)

    def sweep(self, prior: Prior) -> Sweep:
        costs, converged = self._tighten(prior)
        at = sweep(self.factors, prior, None)
        if not converged:
            return at._replace(deviance=np.inf)
        correction = correction_at(prior, at.gradient, self._last) if self._last else np.zeros_like(at.hessian)
        self._last, deviance = Point(prior, self.factors.copy(), correction), 2 * float(costs.sum())
        return at._replace(deviance=deviance, rounding=1e-13 * abs(deviance), hessian=at.hessian + correction)

    def by_group(self, prior: Prior) -> tuple[Array, Array]:
        """The bound less the log-likelihood at the posterior mean; and the loss there."""
        costs = self._tighten(prior)[0]
        losses = self._expand(self.rows, prior.place(posterior(self.factors, prior, spread=False)))[1]
        return losses - costs, losses


def _dots(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("gij,gij->g", a, b))


def _secant_lengths(lengths: Array, step: Array, following: Array) -> Array:
    """Full steps overshoot where a posterior is wide. This is the length that would have suited the last one."""
    change = step - following
    with np.errstate(all="ignore"):
        return np.asarray(np.fmax(np.fmin(lengths * np.abs(_dots(step, change)) / _dots(change, change), 1.0), 1e-4))


def _divergences(standard: Array) -> Array:
    """Kullback and Leibler's, from the standard normal."""
    with np.errstate(divide="ignore"):
        log_spreads = np.log(np.diagonal(standard[:, 1:], axis1=1, axis2=2)).sum(axis=1)
    return np.asarray((_dots(standard, standard) - standard.shape[2]) / 2 - log_spreads)
