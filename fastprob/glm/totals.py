"""The deviance of a model with no slopes, and the log-likelihood's constants. Both come from y alone."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import betaln

from fastprob_kernels.families import BINOMIAL, GAMMA, GAUSSIAN, NEGATIVE_BINOMIAL, POISSON, STUDENT, TWEEDIE
from fastprob_kernels.links import IDENTITY, LOG
from fastprob_kernels.newton_state import LOSS_SUM, MASS, PEARSON_SUM, SHAPE, Problem
from fastprob_kernels.saturated import sum_saturated
from fastprob_kernels.source import describe
from fastprob_kernels.statistic import MEAN, WEIGHT
from fastprob_kernels.status import NOT_CONVERGED, SEPARATED, STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric
from ..parallel import share
from ..passes import reduce_to_moments
from ..rows import IN_ORDER, Rows
from .answers import Answers
from .fit import NewtonFit, Totals
from .likelihood import Likelihood
from .newton import Task, fit_groups, pose
from .penalty import NO_ROWS, Penalty

_ROUNDING = 1e-14


class Responses(ABC):
    """What is needed of y and any offset, by group."""

    @abstractmethod
    def least_losses(self) -> Array:
        """Those of a perfect fit."""

    @abstractmethod
    def moments(self) -> tuple[Array, Array, Array]:
        """The weight, mean and variance of y."""

    @abstractmethod
    def fit_null(self, problem: Problem, shapes: Array) -> Answers: ...

    @abstractmethod
    def saturated(self, scales: Array) -> Array:
        """The log-likelihood of a perfect fit, for each dispersion or theta."""


class HeldResponses(Responses):
    """Of rows in memory. `responses` are y and any offset."""

    def __init__(self, batch: Batch, rows: Rows, responses: list[Numeric], likelihood: Likelihood) -> None:
        weights, self.likelihood = batch.weights_left(*responses), likelihood
        self.y, self.rows = rows.of(responses[:1], weights), rows.of(responses, weights)

    def least_losses(self) -> Array:
        powers = np.full(len(self.y.starts), float(self.likelihood.power))
        return _add_up(self.y, powers, self.likelihood.kind, True)

    def moments(self) -> tuple[Array, Array, Array]:
        records = reduce_to_moments(self.y)
        return records[:, WEIGHT], records[:, MEAN], records[:, -1]

    def fit_null(self, problem: Problem, shapes: Array) -> Answers:
        return fit_groups(Task(self.rows, problem, NO_ROWS, shapes))

    def saturated(self, scales: Array) -> Array:
        return _add_up(self.y, scales, self.likelihood.kind, False)


def has_fixed_constants(likelihood: Likelihood) -> bool:
    """Is the log-likelihood of a perfect fit known before the fit?"""
    return likelihood.kind in (BINOMIAL, POISSON)


def null_problem(likelihood: Likelihood, centred: bool, offset: bool) -> Problem | None:
    """It keeps the offset and the shape. None means that y's moments are enough."""
    if centred and not offset:  # as in R, the mean is y's, even if the link cannot give it
        if likelihood.kind in (GAUSSIAN, POISSON, GAMMA, TWEEDIE, BINOMIAL):
            return None
        likelihood = likelihood._replace(link=IDENTITY if likelihood.signed else LOG)
    null = pose(likelihood, Penalty(holds_slopes=True), centred=centred, offset=offset, precise=True)
    return null._replace(free_shape=False)


def _loss_at_mean(likelihood: Likelihood, weights: Array, means: Array, variances: Array) -> Array:
    """For a loss that is linear in y, or Gaussian."""
    weights = np.where(weights > 0, weights, np.nan)
    if likelihood.kind == GAUSSIAN:
        return np.asarray(weights * variances / 2)
    each, losses, source = np.arange(len(means)), np.zeros(len(means)), describe([[means]], False, False)[0]
    powers = np.full(len(means), float(likelihood.power))
    share(sum_saturated, (each, each + 1, losses, powers), (likelihood.kind, True, source, IN_ORDER), 100.0)
    return np.asarray(weights * losses)


def _null_loss(fit: NewtonFit, responses: Responses, offset: bool) -> Array:
    """With every y at one end of its range, the least is zero."""
    if (null := null_problem(fit.likelihood, fit.centred, offset)) is None:
        return _loss_at_mean(fit.likelihood, *responses.moments())
    answers = responses.fit_null(null, fit.answers.measures[:, SHAPE].copy())
    statuses, loss = answers.outcomes[:, STATUS], answers.measures[:, LOSS_SUM]
    return np.where(statuses == SEPARATED, 0.0, np.where(statuses == NOT_CONVERGED, np.nan, loss))


def _add_up(rows: Rows, shapes: Array, kind: int, losses: bool) -> Array:
    """As the kernel `sum_saturated`, by group."""
    pieces, counts = rows.pieces() if rows.longest > rows.piece_rows else (rows, 1)
    sums = np.zeros(len(pieces.starts))
    pieces.run(sum_saturated, (sums, shapes.repeat(counts)), (kind, losses), effort=6)
    return sums if pieces is rows else np.add.reduceat(sums, np.cumsum(counts) - counts)


def measure(fit: NewtonFit, batch: Batch, rows: Rows, responses: list[Numeric]) -> Totals:
    """`responses` are y and any offset."""
    return totals_of(fit, HeldResponses(batch, rows, responses, fit.likelihood), len(responses) > 1)


def totals_of(fit: NewtonFit, responses: Responses, offset: bool) -> Totals:
    likelihood, measures, least = fit.likelihood, fit.answers.measures, responses.least_losses()
    kind = likelihood.kind
    deviance, null = (2 * (loss - least) for loss in (measures[:, LOSS_SUM], _null_loss(fit, responses, offset)))
    # That difference cancels where every residual is tiny beside its mean. Pearson's then equals it, and does not.
    rounding, pearson = _ROUNDING * np.abs(least), measures[:, PEARSON_SUM]
    deviance = np.where(np.abs(deviance - pearson) < rounding, pearson, np.maximum(deviance, 0))
    null = np.where(null <= rounding, 0.0, null)
    dispersion = np.ones(len(deviance))
    if likelihood.dispersed:
        # With no rows left over there is no maximum: the deviance is rounding error.
        has_maximum = (fit.residual_freedom > 1e-9) & (deviance > 0)
        dispersion = np.where(has_maximum, deviance / np.maximum(fit.n_obs, 1), np.nan)
    if kind == STUDENT:
        dof = likelihood.power
        saturated = -measures[:, MASS] * (measures[:, SHAPE] + np.log(dof) / 2 + betaln(dof / 2, 0.5))
    elif kind == TWEEDIE or (kind == POISSON and likelihood.dispersed):
        saturated = np.full(len(deviance), np.nan)  # its density has no closed form
    else:
        saturated = responses.saturated(fit.scales if kind == NEGATIVE_BINOMIAL else dispersion)
    return Totals(deviance, null, saturated - deviance / (2 * dispersion))
