"""Stochastic gradient ascent, for more features than a curvature matrix allows.

An epoch takes the exact gradient, then runs proximal SVRG on the quadratic about that point. Rows are picked in
proportion to their curvature, which also sets the step. The move that results, and the last few, span a small space
in which a Newton step is cheap; that gives momentum, and a line search keeps the objective falling.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from fastprob_kernels import sgd
from fastprob_kernels.host import LANES
from fastprob_kernels.links import LOG, LOGIT
from fastprob_kernels.newton_state import LOSS_SUM, MASS, MEASURES, PEARSON_SUM, SHAPE
from fastprob_kernels.statistic import COUNT, MEAN, WEIGHT, body
from fastprob_kernels.status import NOT_CONVERGED, OK, RANK, RANK_DEFICIENT

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric, check_values
from ..parallel import share
from ..priors import Gaussian
from ..rows import Rows
from .fit import NewtonFit
from .likelihood import Likelihood
from .newton import Answers
from .observations import Observations
from .penalty import Penalty

_PIECES = 8  # of a pass; fixed, so that the sums do not depend on the number of threads
_MOMENTUM = 4  # earlier moves kept
_MOST_REUSE = 2.0  # of their etas in a new move's; more would compound their rounding
_BURST = 2**25  # values between chances for Ctrl-C
_LEAST_CURVATURE = 1e-12  # of the average row's; with none, rounding would throw a separated term to any size
_SATURATED = 1e-2  # of the average score; a row with less may be one that a separated term has fitted perfectly


class SgdFit(NewtonFit):
    """Its records have no body."""

    def require_smooth(self, what: str) -> None:
        raise ValueError(f'A fit by solver="sgd" has no {what}.')

    @cached_property
    def errors(self) -> Array:
        return np.full(self.solutions[..., 1:].shape, np.nan)

    @cached_property
    def covariances(self) -> Array:
        return np.broadcast_to(np.nan, (*self.solutions.shape[:2], self.features, self.features))

    @property
    def error_kind(self) -> str:
        return "none"

    @cached_property
    def effective_terms(self) -> Array:
        """What a Gaussian prior takes is unknown without the curvature."""
        if self.penalty.l1:
            return super().effective_terms
        held = self.penalty.alpha or self.penalty.holds_slopes or self.penalty.holds_intercept
        return np.full(1, np.nan if held else self.outcomes[0, RANK] * max(self.solutions.shape[1] - 1.0, 1.0))


class Diagonal(NamedTuple):
    """A Gaussian prior that treats each term apart. `Penalty` would spell it out as a square of rows."""

    means: Array  # of the slopes, then the intercept
    precisions: Array

    @staticmethod
    def split(prior: Any, intercept_prior: Any, features: int, centred: bool) -> tuple[Penalty, "Diagonal"]:
        """As `Penalty.of`. The penalty keeps any L1 term, and the facts about the rest."""
        parts = [] if prior is None else list(prior) if isinstance(prior, list | tuple) else [prior]
        slopes = next((part for part in parts if isinstance(part, Gaussian)), Gaussian(precision=0.0))
        penalty = Penalty.of([Gaussian() if part is slopes else part for part in parts], intercept_prior, 1, centred)
        if penalty.jeffreys or np.ndim(slopes.precision) == 2:
            raise ValueError('solver="sgd" takes a Laplace prior, and a Gaussian whose precision is not a matrix.')
        if any(np.shape(part) not in ((), (features,)) for part in (slopes.mean, slopes.precision)):
            raise ValueError(
                f"The prior's mean and precision must be numbers, or have one for each of {features} features."
            )
        level = intercept_prior or Gaussian(precision=0.0)
        means = np.append(np.broadcast_to(slopes.mean, features), level.mean)
        precisions = np.append(np.broadcast_to(slopes.precision, features), level.precision)
        holds = bool(penalty.l1 or precisions[:-1].all())
        facts = Penalty(float(precisions[:-1].max()), penalty.l1, False, holds_slopes=holds)
        return facts._replace(holds_intercept=penalty.holds_intercept), Diagonal(means, precisions)


class _Design:
    """The rows that count, about their mean, as the kernels' `sgd` reads them."""

    def __init__(self, batch: Batch, rows: Array, weights: Array, centred: bool) -> None:
        self._reader, self.rows, self.features = Rows(batch, predicting=True), rows, batch.schema.features
        self.frame = np.zeros((1, (self.features + LANES) & -LANES))
        cuts = np.linspace(0, len(rows), _PIECES + 1).astype(np.int64)
        self._spans, self.place = (cuts[:-1], cuts[1:]), (rows, self._reader.source, self.frame)
        if centred:  # about a row first, so that a constant column is exactly zero
            self.frame[0, : self.features], self.frame[0, self.features] = batch.X.take(rows[:1])[0], -1.0
        shares = weights[None] / weights.sum()
        with np.errstate(all="ignore"):
            if centred:
                self.frame[0, : self.features] += self.accumulate(shares)[0, : self.features]
            self.variances = self.accumulate(shares, squared=True)[0]
        if not np.isfinite(self.variances).all():
            self._reader.refuse()

    def _cost(self, vectors: int) -> float:
        return len(self.rows) * self.frame.size * (0.5 + 0.2 * vectors) / _PIECES

    def project(self, vectors: Array, squared: bool = False) -> Array:
        """The products of each vector over the terms with each row."""
        flat = np.ascontiguousarray(vectors.reshape(-1, self.frame.size))
        products = np.empty((len(flat), len(self.rows)))
        share(sgd.project, self._spans, (flat, squared, products, *self.place), self._cost(len(flat)))
        return products.reshape(*vectors.shape[:-1], -1)

    def accumulate(self, weights: Array, squared: bool = False) -> Array:
        """For each vector of weights, the weighted sum of the rows."""
        sums = np.zeros((_PIECES, len(weights), self.frame.size))
        share(sgd.accumulate, (*self._spans, sums), (weights, squared, *self.place), self._cost(len(weights)))
        return np.asarray(sums.sum(axis=0))


class _Point(NamedTuple):
    terms: Array  # by class
    etas: Array  # by class and row, less any offset
    objective: float
    loss: float
    pearson: float
    scores: Array
    curvatures: Array  # by row: the weight and, for one class, the information
    shares: Array  # each class's probability, if there are many


class _Move(NamedTuple):
    terms: Array
    etas: Array


def _inner(a: Array, b: Array) -> Array:
    """Of each of a with each of b. BLAS would make the rounding depend on its threads."""
    return np.asarray(np.einsum("aij,bij->ab", a, b))


class _Ascent:
    def __init__(
        self, batch: Batch, responses: list[Numeric], likelihood: Likelihood, l1: float, prior: Diagonal, centred: bool
    ) -> None:
        for values in filter(None, (*responses, batch.weights, batch.X if batch.weights or batch.drop else None)):
            check_values(values, batch.drop)
        if not len(rows := np.flatnonzero(batch.present(*responses))):
            raise ValueError("X has no usable rows.")
        self.weights = batch.weights.to_numpy()[rows].astype(float) if batch.weights else np.ones(len(rows))
        self.y, *offsets = (values.to_numpy()[rows].astype(float) for values in responses)
        self.observations = Observations(likelihood, self.y, self.weights, *offsets)
        self.likelihood, self.centred = likelihood, centred
        self.design = design = _Design(batch, rows, self.weights, centred)

        features, length = design.features, design.frame.size
        self.means, self.ridge, self.lasso, self.intercept = np.zeros((4, length))
        self.means[:features], self.ridge[:features] = prior.means[:-1], prior.precisions[:-1]
        self.lasso[:features], self.sparse = l1, l1 > 0
        self.intercept -= design.frame[0]  # its product with the terms is the intercept at x = 0
        self.level_mean, self.level_precision = prior.means[-1], prior.precisions[-1]

        # With more features than rows, a ridge alone holds most directions, and a step that scales the columns apart
        # would stray into those. So only columns that stand out are scaled.
        self.spreads, ordered = design.variances.copy(), np.sort(design.variances[:features])
        if features > len(rows) and self.ridge.any() and not self.sparse:
            floor = ordered[: features - len(rows) // 2].sum() / (len(rows) / 2)
            self.spreads[:features] = np.maximum(self.spreads[:features], floor)
        self.norms = design.project(_over(1.0, self.spreads), squared=True)

    def point(self, terms: Array, etas: Array) -> _Point:
        misfit = self.observations.misfit(etas)
        energy = (0.5 * self.ridge * (terms - self.means) ** 2 + self.lasso * np.abs(terms)).sum()
        energy += 0.5 * self.level_precision * (self._level_miss(terms) ** 2).sum()
        return _Point(terms, etas, misfit.loss + energy, *misfit)

    def _level_miss(self, terms: Array) -> Array:
        return np.asarray((terms * self.intercept).sum(axis=1, keepdims=True) - self.level_mean)

    def start(self, classes: int) -> _Point:
        """The model with no slopes, roughly."""
        terms = np.tile(self.means, (classes, 1))
        etas = self.design.project(terms) if self.means.any() else np.zeros((classes, len(self.y)))
        levels = self.observations.levels(etas)
        terms[:, self.design.features] = levels * self.centred
        point = self.point(terms, etas + levels[:, None] * self.centred)
        if not math.isfinite(point.objective):
            raise ValueError('solver="sgd" starts with no slopes, where some mean is out of range; use the log link.')
        return point

    def _prior_pull(self, terms: Array) -> Array:
        level = self.level_precision * self._level_miss(terms) * self.intercept
        return np.asarray(self.ridge * (terms - self.means) + level)

    def epoch(self, point: _Point, pull: Array, active: Array, rng: np.random.Generator) -> Array:
        """Where SVRG gets to. `pull` is the gradient of the log-likelihood."""
        design, count, firmness = self.design, len(self.y), _firmness(point)
        chances = np.cumsum(loads := firmness * self.norms)
        picks = np.searchsorted(chances, (np.arange(count) + rng.random()) * (chances[-1] / count))
        picks = rng.permutation(np.minimum(picks, count - 1))
        # A typical row's update goes this share of the way to fitting it. Less is quieter, where rows are plenty.
        boldness = min(0.7, 0.6 * math.sqrt(np.count_nonzero(active) / count))
        rates = _over(active, firmness.sum() * self.spreads + self.ridge + self.level_precision * self.intercept**2)
        trace = chances[-1] * (rates * design.variances).sum() / _over(design.variances, self.spreads).sum()
        rates *= boldness / trace if trace > boldness else 1.0
        steps = np.array([rates, 1 / (1 + rates * self.ridge), rates * self.lasso])
        drifts = rates * (pull - self._prior_pull(point.terms) + self.ridge * point.terms)
        terms, gains = point.terms.copy(), _over(point.curvatures, loads) * chances[-1]
        whole = terms, drifts, steps, self.sparse, point.etas, point.shares, gains, *design.place
        for burst in np.array_split(picks, count * terms.size // _BURST + 1):
            sgd.run_epoch(burst, *whole)
        return terms

    def _newton(self, point: _Point, directions: Array, changes: Array) -> Array:
        """The mix of these directions that is best for the quadratic about the point. `changes` are theirs of eta."""
        slope = self._prior_pull(point.terms) + self.lasso * np.sign(point.terms)
        gradient = (_inner(changes, point.scores[None]) - _inner(directions, slope[None]))[:, 0]
        bent = changes
        if len(point.shares):
            bent = point.shares * (changes - (changes * point.shares).sum(axis=1, keepdims=True))
        levels = (directions * self.intercept).sum(axis=2, keepdims=True)
        curvature = _inner(changes, bent * point.curvatures) + _inner(directions, directions * self.ridge)
        curvature += self.level_precision * _inner(levels, levels)
        curvature += _LEAST_CURVATURE * _firmness(point).mean() * _inner(changes, changes)
        scales = _over(1.0, np.sqrt(np.maximum(np.diagonal(curvature), 0)))
        scaled = curvature * scales * scales[:, None] + 1e-8 * np.eye(len(scales))
        return np.asarray(scales * np.linalg.solve(scaled, gradient * scales))

    def _search(self, point: _Point, move: _Move) -> tuple[_Point, _Move]:
        """The move is halved until it does no harm."""
        for _ in range(30):
            tried = self.point(point.terms + move.terms, point.etas + move.etas)
            if tried.objective <= point.objective + 1e-14 * abs(point.objective):
                return tried, move
            move = _Move(move.terms / 2, move.etas / 2)
        return point, _Move(np.zeros_like(point.terms), np.zeros_like(point.etas))

    def improve(self, point: _Point, reached: Array, moves: list[_Move]) -> tuple[_Point, _Move]:
        """The best point that the epoch's move and the earlier ones lead to, and the move to it."""
        first = _Move(np.zeros_like(point.terms), np.zeros_like(point.etas))
        directions = np.array([reached - point.terms, *(move for move, _ in moves)])
        if self.sparse:  # go to the epoch's zeros, and then keep to them
            directions = np.concatenate([directions[:1], directions * ((reached != 0) | (self.lasso == 0))])
            changes = self.design.project(directions)
            point, first = self._search(point, _Move(directions[0], changes[0]))
            directions, changes = directions[1:], changes[1:]
        else:
            changes = np.array([self.design.project(directions[0]), *(change for _, change in moves)])
        mix = self._newton(point, directions, changes)
        move, change = np.einsum("a,aij->ij", mix, directions), np.einsum("a,aij->ij", mix, changes)
        if (crossing := (self.lasso > 0) & (move != 0) & (point.terms * (point.terms + move) <= 0)).any():
            move[crossing] = -point.terms[crossing]
        if crossing.any() or np.abs(mix[1:]).sum() > _MOST_REUSE:
            change = self.design.project(move)
        point, second = self._search(point, _Move(move, change))
        return point, _Move(first.terms + second.terms, first.etas + second.etas)

    def _assess(self, point: _Point, moves: list[_Move]) -> tuple[Array, Array, float]:
        """The log-likelihood's gradient; the terms that can move; and the squared share of the way that is left.

        That is what each term would move on its own, and what the last epochs did, in units of the term's curvature.
        It is relative to the slopes and, in case those are zero, the residuals.
        """
        pull, firmness = self.design.accumulate(point.scores), _firmness(point).sum()
        gradient, bends = pull - self._prior_pull(point.terms), firmness * self.design.variances + self.ridge
        gradient -= np.where(point.terms, self.lasso * np.sign(point.terms), np.clip(gradient, -self.lasso, self.lasso))
        size = (bends * point.terms**2)[:, : self.design.features].sum() + np.abs(point.scores).sum() ** 2 / firmness
        left = _over(gradient**2, bends).sum() + sum((bends * move.terms**2).sum() for move in moves[:2])
        return pull, ((point.terms != 0) | (gradient != 0)).any(axis=0), left / size if left else 0.0

    def climb(self, classes: int, epochs: int, tolerance: float, rng: np.random.Generator) -> tuple[_Point, int, bool]:
        """The last point, the number of epochs, and whether they converged."""
        point, moves = self.start(classes), list[_Move]()
        pull, active, left = self._assess(point, moves)
        for epoch in range(1, epochs + 1):
            if left:
                point, move = self.improve(point, self.epoch(point, pull, active, rng), moves)
                moves = [move, *moves[: _MOMENTUM - 1]]
                pull, active, left = self._assess(point, moves)
            if left <= tolerance**2 or epoch == epochs:  # etas are sums of many moves, so judge by fresh ones
                point = self.point(point.terms, self.design.project(point.terms))
                pull, active, left = self._assess(point, moves)
                if left <= tolerance**2:
                    break
        return point, epoch, bool(left <= tolerance**2) and not self._is_separated(point)

    def _is_separated(self, point: _Point) -> bool:
        """Can the free terms take some rows nearer to their y for ever, and change no other? No gradient shows that."""
        free, link = (self.ridge == 0) & (self.lasso == 0), self.likelihood.link
        if not free[: self.design.features].any():
            return False
        if len(point.shares):  # the way that each eta would have to go, if there is one
            ways = -1.0 * (self.y != np.arange(len(point.shares))[:, None])
        else:
            ways = (1.0 * (self.y >= 1) * (link >= LOGIT) - (self.y <= 0) * (link >= LOGIT or link == LOG))[None]
        scores = np.abs(point.scores) / self.weights
        saturated = (ways != 0) & (scores <= _SATURATED * scores.mean())
        while saturated.any():
            changes = self._unseen_part(point.terms * free, free, ~saturated)
            gains, slack = changes * ways * saturated, 1e3 * np.abs(changes[~saturated]).max(initial=0.0) + 1e-4
            if gains.max() <= slack:
                return False
            if gains.min() >= -slack:
                return True
            saturated &= gains >= -slack  # these rows hold the terms back
        return False

    def _unseen_part(self, terms: Array, free: Array, seen: Array) -> Array:
        """The etas of what is left of the terms, without the part that the `seen` etas or the intercept's prior fix."""
        design, scales = self.design, _over(free, np.sqrt(self.design.variances))
        level = self.intercept * (self.level_precision > 0)

        def relative(etas: Array) -> Array:
            return etas - (etas * seen).sum(axis=0) / seen.sum(axis=0) if len(etas) > 1 else etas

        def visible(terms: Array) -> Array:
            return np.column_stack([relative(design.project(terms)) * seen, (terms * level).sum(axis=1)]).ravel()

        def transposed(values: Array) -> Array:
            values = values.reshape(len(terms), -1)
            sums = design.accumulate(relative(values[:, :-1]) * seen) + values[:, -1:] * level
            return np.asarray(sums * scales).ravel()

        shape = seen.size + len(terms), terms.size
        operator = LinearOperator(shape, lambda u: visible(u.reshape(terms.shape) * scales), transposed, dtype=float)
        fixed = lsqr(operator, visible(terms), atol=1e-9, btol=1e-9, iter_lim=1000)[0]
        return relative(design.project(terms - fixed.reshape(terms.shape) * scales))


def _over(a: Any, b: Array) -> Array:
    """a / b, or zero where b is."""
    return np.asarray(a / np.where(b > 0, b, np.inf))


def _firmness(point: _Point) -> Array:
    """The trace of each row's curvature."""
    return (
        point.curvatures * np.maximum(1 - (point.shares**2).sum(axis=0), 0) if len(point.shares) else point.curvatures
    )


def fit_by_sgd(
    batch: Batch,
    responses: list[Numeric],
    likelihood: Likelihood,
    priors: tuple[Penalty, Diagonal],
    classes: int,
    centred: bool,
    epochs: int,
    tolerance: float,
    rng: np.random.Generator,
) -> SgdFit:
    """`responses` are y and any offset. With many classes, y is the class's number."""
    (penalty, prior), features = priors, batch.schema.features
    if batch.schema.grouped:
        raise ValueError('solver="sgd" fits one model, so it takes no by=.')
    if batch.X.entries:
        raise ValueError(
            'solver="sgd" is for dense columns. The default solver takes a sparse X, or categorical columns, '
            "of any width under a penalty."
        )
    if likelihood.estimates_shape:
        raise ValueError('solver="sgd" cannot estimate theta, or the scale of Student\'s t; theta can be given.')
    ascent = _Ascent(batch, responses, likelihood, penalty.l1, prior, centred)
    with np.errstate(all="ignore"):  # a trial step may leave the family's range
        point, used, converged = ascent.climb(classes, epochs, tolerance, rng)

    origin, count, mass = ascent.design.frame[0, :features], len(ascent.y), ascent.weights.sum()
    terms = point.terms[:, : features + 1].copy()
    if classes > 1:  # what is added to every class changes nothing, except under an L1 term
        terms[:, features * bool(penalty.l1) :] -= terms[:, features * bool(penalty.l1) :].mean(axis=0)
    intercepts = terms[:, -1] - (terms[:, :-1] * origin).sum(axis=1)
    solutions = np.column_stack([terms[:, :-1], intercepts, terms[:, -1]])[None]
    free = (prior.precisions[:-1] == 0) & (penalty.l1 == 0)
    varying = np.count_nonzero(free & (ascent.design.variances[:features] > 0))
    rank = np.count_nonzero(~free) + min(int(varying) + centred, count)
    status = NOT_CONVERGED if not converged else OK if rank == features + centred else RANK_DEFICIENT
    record, measures = np.zeros((1, body(features))), np.empty((1, MEASURES))
    record[0, COUNT], record[0, WEIGHT], record[0, MEAN : MEAN + features] = count, mass, origin
    measures[0, [LOSS_SUM, PEARSON_SUM, MASS, SHAPE]] = point.loss, point.pearson, mass, likelihood.shape
    answers = Answers(solutions, np.array([[status, rank, used]], np.int64), record, measures, np.empty((0, 0)))
    return SgdFit(None, answers, likelihood, penalty, centred)
