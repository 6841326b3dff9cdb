"""What the ascent minimises: its value, gradient and curvature at a point."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...data.batch import Batch
from ...data.containers import Array
from ...data.numeric import Numeric, check_values
from ...priors import Gaussian, parts_of
from ..likelihood import Likelihood
from ..observations import Observations
from ..penalty import Penalty
from .design import Design

_LEAST_CURVATURE = 1e-12  # of the average row's; with none, rounding would throw a separated term to any size


class Diagonal(NamedTuple):
    """A Gaussian prior that treats each term apart. `Penalty` would spell it out as a square of rows."""

    means: Array  # of the slopes, then the intercept
    precisions: Array

    @staticmethod
    def split(prior: Any, intercept_prior: Any, features: int, centred: bool) -> tuple[Penalty, "Diagonal"]:
        """As `Penalty.of`. The penalty keeps any L1 term, and the facts about the rest."""
        parts = parts_of(prior)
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


class Point(NamedTuple):
    terms: Array  # by class
    etas: Array  # by class and row, less any offset
    objective: float
    loss: float
    pearson: float
    scores: Array
    curvatures: Array  # by row: the weight and, for one class, the information
    shares: Array  # each class's probability, if there are many

    @property
    def firmness(self) -> Array:
        """The trace of each row's curvature."""
        return (
            self.curvatures * np.maximum(1 - (self.shares**2).sum(axis=0), 0) if len(self.shares) else self.curvatures
        )

    @property
    def scatter(self) -> float:
        """About the number of rows times the dispersion."""
        return float(np.abs(self.scores).sum() ** 2 / self.firmness.sum())

    def bend(self, changes: Array) -> Array:
        """What the scores lose by these changes of the etas."""
        least = _LEAST_CURVATURE * self.firmness.mean() * changes
        if len(self.shares):
            changes = self.shares * (changes - (changes * self.shares).sum(axis=-2, keepdims=True))
        return np.asarray(changes * self.curvatures + least)


class Move(NamedTuple):
    terms: Array
    etas: Array


def inner(a: Array, b: Array) -> Array:
    """Of each of a with each of b. BLAS would make the rounding depend on its threads."""
    return np.asarray(np.einsum("aij,bij->ab", a, b))


def over(a: Any, b: Array) -> Array:
    """a / b, or zero where b is."""
    return np.asarray(a / np.where(b > 0, b, np.inf))


class Objective:
    """The loss plus the prior's energy. Terms run by class, then as the design's columns do."""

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
        self.design = design = Design(batch, rows, self.weights, centred)

        features, length = design.features, design.frame.size
        self.means, self.ridge, self.lasso, self.intercept = np.zeros((4, length))
        self.means[:features], self.ridge[:features] = prior.means[:-1], prior.precisions[:-1]
        self.lasso[:features], self.sparse = l1, l1 > 0
        self.intercept -= design.frame[0]  # its product with the terms is the intercept at x = 0
        self.level_mean, self.level_precision = prior.means[-1], prior.precisions[-1]

    def point(self, terms: Array, etas: Array) -> Point:
        misfit = self.observations.misfit(etas)
        energy = (0.5 * self.ridge * (terms - self.means) ** 2 + self.lasso * np.abs(terms)).sum()
        energy += 0.5 * self.level_precision * (self._level_miss(terms) ** 2).sum()
        return Point(terms, etas, misfit.loss + energy, *misfit)

    def _level_miss(self, terms: Array) -> Array:
        return np.asarray((terms * self.intercept).sum(axis=1, keepdims=True) - self.level_mean)

    def start(self, classes: int) -> Point:
        """The model with no slopes, roughly."""
        terms = np.tile(self.means, (classes, 1))
        etas = self.design.project(terms) if self.means.any() else np.zeros((classes, len(self.y)))
        levels = self.observations.levels(etas)
        terms[:, self.design.features] = levels * self.centred
        point = self.point(terms, etas + levels[:, None] * self.centred)
        if not math.isfinite(point.objective):
            raise ValueError('solver="sgd" starts with no slopes, where some mean is out of range; use the log link.')
        return point

    def prior_pull(self, terms: Array) -> Array:
        level = self.level_precision * self._level_miss(terms) * self.intercept
        return np.asarray(self.ridge * (terms - self.means) + level)

    def prior_bend(self, changes: Array) -> Array:
        """What `prior_pull` gains by these changes of the terms."""
        levels = (changes * self.intercept).sum(axis=-1, keepdims=True)
        return np.asarray(self.ridge * changes + self.level_precision * levels * self.intercept)

    def diagonal(self, point: Point) -> Array:
        """About that of the curvature."""
        return np.asarray(point.firmness.sum() * self.design.variances + self.ridge)

    def search(self, point: Point, move: Move) -> tuple[Point, Move]:
        """The move is halved until it does no harm."""
        for _ in range(30):
            tried = self.point(point.terms + move.terms, point.etas + move.etas)
            if tried.objective <= point.objective + 1e-14 * abs(point.objective):
                return tried, move
            move = Move(move.terms / 2, move.etas / 2)
        return point, Move(np.zeros_like(point.terms), np.zeros_like(point.etas))
