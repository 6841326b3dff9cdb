"""The deviance of a model with no slopes, and the log-likelihood's constants. Both come from y alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import betaln

from fastprob_kernels.families import BINOMIAL, GAMMA, GAUSSIAN, NEGATIVE_BINOMIAL, POISSON, STUDENT, TWEEDIE
from fastprob_kernels.links import IDENTITY, LOG
from fastprob_kernels.newton_state import LOSS_SUM, MASS, PEARSON_SUM, SHAPE, Problem
from fastprob_kernels.saturated import sum_least_losses, sum_saturated
from fastprob_kernels.statistic import MEAN, WEIGHT
from fastprob_kernels.status import NOT_CONVERGED, SEPARATED, STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric, numeric
from ..passes import reduce_to_moments
from ..rows import IN_ORDER, Rows
from .fit import NewtonFit, Totals
from .likelihood import Likelihood
from .newton import Task, fit_groups, pose
from .penalty import NO_ROWS, Penalty

_ROUNDING = 1e-14


def _loss_at_mean(likelihood: Likelihood, y: Rows) -> Array:
    """For a loss that is linear in y, or Gaussian, y's moments are enough."""
    records = reduce_to_moments(y)
    weights = np.where(records[:, WEIGHT] > 0, records[:, WEIGHT], np.nan)
    if likelihood.kind == GAUSSIAN:
        return np.asarray(weights * records[:, -1] / 2)
    each = np.arange(len(records))
    means = y.of([numeric(records[:, MEAN], "y")], None).regrouped(each, each + 1, IN_ORDER)
    return np.asarray(weights * _add_up(means, sum_least_losses, [], likelihood.kind, likelihood.power))


def _null_loss(fit: NewtonFit, rows: Rows, problem: Problem) -> Array:
    """It keeps the offset and the shape. With every y at one end of its range, the least is zero."""
    likelihood = fit.likelihood
    if fit.centred and not problem.offset:  # as in R, the mean is y's, even if the link cannot give it
        if likelihood.kind in (GAUSSIAN, POISSON, GAMMA, TWEEDIE, BINOMIAL):
            return _loss_at_mean(likelihood, rows)
        likelihood = likelihood._replace(link=IDENTITY if likelihood.signed else LOG)
    null = pose(likelihood, Penalty(holds_slopes=True), centred=fit.centred, offset=problem.offset, precise=True)
    shapes = fit.answers.measures[:, SHAPE].copy()
    answers = fit_groups(Task(rows, null._replace(free_shape=False), NO_ROWS, shapes))
    statuses, loss = answers.outcomes[:, STATUS], answers.measures[:, LOSS_SUM]
    return np.where(statuses == SEPARATED, 0.0, np.where(statuses == NOT_CONVERGED, np.nan, loss))


def _add_up(rows: Rows, kernel: Callable[..., int], by_group: list[Array], *settings: Any) -> Array:
    pieces, counts = rows.pieces() if rows.longest > rows.piece_rows else (rows, 1)
    sums = np.zeros(len(pieces.starts))
    pieces.run(kernel, (sums, *(np.repeat(values, counts) for values in by_group)), settings, effort=6)
    return sums if pieces is rows else np.add.reduceat(sums, np.cumsum(counts) - counts)


def measure(fit: NewtonFit, batch: Batch, rows: Rows, responses: list[Numeric], problem: Problem) -> Totals:
    """`responses` are y and any offset."""
    weights, likelihood, measures = batch.weights_left(*responses), fit.likelihood, fit.answers.measures
    kind, y = likelihood.kind, rows.of(responses[:1], weights)
    least = _add_up(y, sum_least_losses, [], kind, likelihood.power)
    deviance, null = (
        2 * (loss - least) for loss in (measures[:, LOSS_SUM], _null_loss(fit, rows.of(responses, weights), problem))
    )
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
        saturated = _add_up(y, sum_saturated, [fit.scales if kind == NEGATIVE_BINOMIAL else dispersion], kind)
    return Totals(deviance, null, saturated - deviance / (2 * dispersion))
