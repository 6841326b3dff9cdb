"""Newton's method with no curvature matrix: each step is by conjugate gradients or, under an L1 term, by descent."""

import math
from typing import NamedTuple

import numpy as np

from fastprob_kernels.families import GAUSSIAN
from fastprob_kernels.links import IDENTITY
from fastprob_kernels.wide import add_scaled

from ..data.containers import Array
from ..glm.observations import Misfit, Observations
from .coordinates import ACCURACY, Columns
from .matrix import Matrix, NeedsGramError, require_finite

_BOUND = 1e-7  # on the slopes' relative error, as the penalty proves it; the error itself is seldom near that
_ROUNDING, _STALLED = 1e-13, 1e-10  # of the gradient, where the penalty is too weak to prove anything
_MOST_PRODUCTS = 2_000  # for a step
_LEAST_CURVATURE = 1e-10  # of the average row's
_EDGE = 1e-6  # of the average eta
_WEAK = 1e-7  # a ridge below this share of a typical column's curvature is lost in rounding


class Point(NamedTuple):
    slopes: Array  # by term and class
    levels: Array
    etas: Array  # by row and class
    misfit: Misfit
    objective: float


def _inner(a: Array, b: Array) -> float:
    """BLAS would make the rounding depend on its threads."""
    return float(np.einsum("i,i", a.ravel(), b.ravel()))


def _own_curvatures(misfit: Misfit) -> Array:
    """By row and class."""
    own = misfit.curvatures * (misfit.shares * (1 - misfit.shares) if len(misfit.shares) else np.ones((1, 1)))
    return np.ascontiguousarray(np.maximum(own, _LEAST_CURVATURE * own.mean() + 1e-300).T)


class _Quadratic:
    """The objective near a point. Its variables are the slopes, then a row of predictors at the curvature's mean."""

    def __init__(self, X: Matrix, ridge: Array, point: Point) -> None:
        self.X, self.ridge, own = X, ridge, _own_curvatures(point.misfit)
        self.shares, self.curvatures = np.ascontiguousarray(point.misfit.shares.T), point.misfit.curvatures
        self.means, norms = X.moments(own)
        self.diagonal = np.vstack([norms + ridge, own.sum(axis=0)])
        self.inverse = 1 / self.diagonal
        self.inverse[-1] *= X.centred  # with no intercept, no step moves the level
        self.conditioner = self.inverse.copy()
        masses = self.diagonal[-1]
        self.conditioner[:-1] = 1 / (
            np.maximum(norms, self._floor(norms.mean(axis=1)) * masses / masses.mean()) + ridge
        )

    def move_to(self, point: Point) -> None:
        """The curvature stays as it is."""
        self.point, scores = point, np.ascontiguousarray(point.misfit.scores.T)
        self.pull = self._gather(scores, self.X.transposed_times(scores), -point.slopes)
        levels = 1e-4 * point.levels**2 + (np.abs(point.misfit.scores).sum(axis=1) / self.diagonal[-1]) ** 2
        self.least_size = _inner(levels, self.diagonal[-1])  # what `distance` is relative to, if the slopes vanish

    def _floor(self, norms: Array) -> float:
        """The preconditioner treats all the columns whose squared lengths are below this alike.

        Scaling them apart would lead into directions that only the ridge holds. So with more terms than rows, it scales
        just those that stand out from what the small ones add to each row; with a feeble ridge, hardly any.
        """
        used, rows = np.sort(norms[norms > 0]), self.X.rows
        if not len(used):
            return 0.0
        if self.ridge.min() < _WEAK * used[len(used) // 2]:
            return float(100 * used[len(used) * 99 // 100])
        return float(used[: len(used) - rows // 2].sum() / (rows / 2)) if len(used) > rows else 0.0

    def _gather(self, factors: Array, sums: Array, slopes: Array) -> Array:
        """From a factor for each row, and their products with X, which are overwritten."""
        result = np.empty_like(self.diagonal)
        result[-1] = factors.sum(axis=0)
        np.multiply(self.ridge, slopes, out=result[:-1])
        result[:-1] += sums
        result[:-1] -= np.multiply(self.means, result[-1], out=sums)
        return result

    def levels(self, vector: Array) -> Array:
        return np.asarray(vector[-1] - np.einsum("jk,jk->k", self.means, vector[:-1]))

    def etas(self, vector: Array) -> Array:
        return np.asarray(self.X.times(vector[:-1]) + self.levels(vector))

    def _times(self, vector: Array) -> Array:
        if not len(self.shares):
            return self._gather(*self.X.bend(vector[:-1], self.levels(vector), self.curvatures), vector[:-1])
        etas = self.etas(vector)
        factors = self.shares * (etas - np.einsum("ik,ik->i", etas, self.shares)[:, None]) * self.curvatures[:, None]
        return self._gather(factors, self.X.transposed_times(factors), vector[:-1])

    def _precondition(self, pull: Array) -> Array:
        scaled = pull * self.conditioner
        if len(self.shares):  # steps sum to zero over the classes, as at most the ridge holds that sum
            shared = np.einsum("jk->j", scaled) / np.maximum(np.einsum("jk->j", self.conditioner), 1e-300)
            scaled -= shared[:, None] * self.conditioner
        return np.asarray(scaled)

    def distance(self, pull: Array, slopes: Array) -> tuple[float, float]:
        """From the optimum, relative to the slopes: a bound that the ridge proves, and the scaled gradient."""
        size = np.einsum("jk,jk,jk", slopes, slopes, self.diagonal[:-1]) + self.least_size
        gradient = math.sqrt(np.einsum("jk,jk,jk", pull, pull, self.inverse) / (size or 1.0))
        pulls, squares = (np.einsum("jk,jk->j", part, part) for part in (pull[:-1], slopes))
        bound = math.sqrt(_inner(pulls, 1 / self.ridge) / (_inner(squares, self.ridge) or 1e-300))
        return max(bound, 100 * gradient), gradient

    def step(self, accuracy: float) -> Array:
        """By conjugate gradients, until the pull is this share of what it was, or the optimum is reached."""
        step, pull = np.zeros_like(self.pull), self.pull.copy()
        direction = self._precondition(pull)
        left = first = check = _inner(pull, direction)
        for _ in range(_MOST_PRODUCTS):
            bent = self._times(direction)
            if not (curvature := _inner(direction, bent)) > 0:
                break
            add_scaled(step.ravel(), 1.0, direction.ravel(), left / curvature)
            add_scaled(pull.ravel(), 1.0, bent.ravel(), -left / curvature)
            scaled = self._precondition(pull)
            left, before = _inner(pull, scaled), left
            if left <= accuracy**2 * first:
                break
            if left < 1e-2 * check:
                bound, gradient = self.distance(pull, self.point.slopes + step[:-1])
                if (excess := 2 * min(bound / _BOUND, gradient / _ROUNDING)) <= 1:
                    break
                check = 1e2 * left / excess**2  # not before it could be there
            add_scaled(direction.ravel(), left / before, scaled.ravel(), 1.0)
        return step


class Newton:
    """`ridge` has a row for each term. It must be positive, unless there is an L1 term."""

    def __init__(self, X: Matrix, observations: Observations, ridge: Array, l1: float = 0.0) -> None:
        self.X, self.observations, self.ridge, self.l1 = X, observations, ridge[:, None], l1

    def _point(self, slopes: Array, levels: Array, etas: Array) -> Point:
        misfit = self.observations.misfit(np.ascontiguousarray(etas.T))
        energy = _inner(slopes * self.ridge, slopes) / 2 + (self.l1 and self.l1 * np.abs(slopes).sum())
        return Point(slopes, levels, etas, misfit, misfit.loss + energy)

    def _search(self, point: Point, *move: Array) -> Point:
        """The move, in slopes, levels and etas, is halved until it does no harm."""
        for halvings in range(40):
            tried = self._point(*(old + 0.5**halvings * change for old, change in zip(point[:3], move, strict=True)))
            if tried.objective <= point.objective + 1e-13 * abs(point.objective) + self._rounding:
                return tried
        return point

    def solve(self, classes: int, max_iter: int) -> tuple[Point, int, bool]:
        """The last point, the number of steps, and whether they converged."""
        etas = np.zeros((self.X.rows, classes))
        levels = self.observations.levels(etas.T) * self.X.centred
        point = self._point(np.zeros((self.X.terms, classes)), levels, etas + levels)
        self._rounding = 1e-14 * abs(point.objective)  # of the loss, however small that becomes
        if not math.isfinite(point.objective):
            require_finite(self.observations.y**2)
            raise NeedsGramError(
                "A fit this wide starts with no slopes, where some mean is out of range; use the log link."
            )
        point, steps, converged = (self._by_descent if self.l1 else self._by_gradients)(point, max_iter)
        return point, steps, converged and not self._is_on_edge(point)

    def _is_on_edge(self, point: Point) -> bool:
        """Is some mean at the end of the family's range? The curvature there makes any gradient look small."""
        if len(point.levels) > 1:
            return False
        nudge = _EDGE * np.abs(point.etas[:, 0] + self.observations.offsets).mean()
        return not all(math.isfinite(self.observations.misfit(point.etas.T + shift).loss) for shift in (-nudge, nudge))

    def _by_gradients(self, point: Point, max_iter: int) -> tuple[Point, int, bool]:
        """Least squares needs one step, and a few more only to shed rounding error."""
        is_quadratic, before = self.observations.likelihood[:2] == (GAUSSIAN, IDENTITY), math.inf
        for steps in range(max_iter + 1):
            if not (steps and is_quadratic):
                near = _Quadratic(self.X, self.ridge, point)
            near.move_to(point)
            bound, gradient = near.distance(near.pull, point.slopes)
            converged = bound <= _BOUND or gradient <= _ROUNDING or before / 2 < gradient <= _STALLED
            if converged or steps == (min(max_iter, 5) if is_quadratic else max_iter):
                break
            step, before = near.step(0.0 if is_quadratic else min(0.2, math.sqrt(gradient))), gradient
            point = self._search(point, step[:-1], near.levels(step), near.etas(step))
        return point, steps, converged

    def _by_descent(self, point: Point, max_iter: int) -> tuple[Point, int, bool]:
        """With many classes, a step takes each in turn."""
        for steps in range(max_iter + 1):
            converged = True
            for k in range(len(point.levels)):
                weights, scores = _own_curvatures(point.misfit)[:, k], point.misfit.scores[k]
                slopes = point.slopes[:, k]
                columns, ridge = Columns(self.X, weights), self.ridge[:, 0]
                level, residuals = columns.centre(scores / weights)
                size = columns.length(point.etas[:, k]) / 100 + np.abs(scores).sum() / math.sqrt(columns.mass)
                excess = columns.excess(columns.pull(residuals), slopes, self.l1, ridge).max()
                left = max(excess, abs(level) * math.sqrt(columns.mass)) / (size or 1.0)
                converged &= left <= 100 * ACCURACY
                if left > 100 * ACCURACY and steps < max_iter:
                    tolerance = size * max(left * min(0.1, math.sqrt(left)), ACCURACY)
                    end = columns.solve(point.etas[:, k] + scores / weights, slopes, self.l1, ridge, 100, tolerance)
                    move = [np.zeros_like(part) for part in point[:3]]
                    for change, old, new in zip(move, point[:3], end[:3], strict=True):
                        change[..., k] = new - old[..., k]
                    point = self._search(point, *move)
            if converged:
                break
            if len(point.levels) > 1:
                point = self._recentre(point)
        return point, steps, converged

    def _recentre(self, point: Point) -> Point:
        """Shift each term's slopes to where their penalty is least. That changes no probability."""
        used, classes = np.flatnonzero(point.slopes.any(axis=1)), len(point.levels)
        slopes, shifts = point.slopes[used], np.zeros((self.X.terms, 1))
        # The least is at a kink, or where the derivative between two kinks is zero: the median of all those places.
        reaches = np.minimum(self.l1 / self.ridge[used], 1e300) * (1 - 2 * np.arange(classes + 1) / classes)
        shifts[used, 0] = np.median(np.hstack([slopes, slopes.mean(axis=1, keepdims=True) + reaches]), axis=1)
        return self._point(point.slopes - shifts, point.levels, point.etas - self.X.times(shifts))
