"""The deviance of a model with no slopes, and the log-likelihood's constants. Both come from y alone."""

import numpy as np
from scipy.special import betaln

from fastprob_kernels.families import BINOMIAL, NEGATIVE_BINOMIAL, POISSON, STUDENT, TWEEDIE
from fastprob_kernels.newton_state import HALF_DEVIANCE, MASS, SHAPE, Problem
from fastprob_kernels.saturated import ENTROPY, SATURATED, sum_saturated
from fastprob_kernels.status import NOT_CONVERGED, SEPARATED, STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric
from ..passes import Rows
from .fit import NewtonFit, Totals
from .newton import Task, fit_groups, pose
from .penalty import NO_ROWS, Penalty


def _null_deviance(fit: NewtonFit, rows: Rows, problem: Problem) -> Array:
    """It keeps the offset and the shape."""
    null = pose(fit.likelihood, Penalty(holds_slopes=True), centred=fit.centred, offset=problem.offset, precise=True)
    shapes = fit.answers.measures[:, SHAPE].copy()
    answers = fit_groups(Task(rows, null._replace(free_shape=False), NO_ROWS, shapes))
    statuses, deviance = answers.outcomes[:, STATUS], 2 * answers.measures[:, HALF_DEVIANCE]
    return np.where(statuses == SEPARATED, 0.0, np.where(statuses == NOT_CONVERGED, np.nan, deviance))


def _saturated(kind: int, rows: Rows, scales: Array) -> Array:
    pieces, counts = rows.pieces() if rows.longest > rows.piece_rows else (rows, None)
    sums = np.zeros((len(pieces.starts), 2))
    pieces.run(sum_saturated, (scales if counts is None else np.repeat(scales, counts), sums), (kind,), effort=8)
    return sums if counts is None else np.add.reduceat(sums, np.cumsum(counts) - counts)


def measure(fit: NewtonFit, batch: Batch, rows: Rows, responses: list[Numeric], problem: Problem) -> Totals:
    """`responses` are y and any offset."""
    weights, likelihood, measures = batch.weights_left(*responses), fit.likelihood, fit.answers.measures
    deviance, null = 2 * measures[:, HALF_DEVIANCE], _null_deviance(fit, rows.of(responses, weights), problem)
    dispersion = np.ones(len(deviance))
    if likelihood.dispersed:
        # With no rows left over there is no maximum: the deviance is rounding error.
        has_maximum = (fit.residual_freedom > 1e-9) & (deviance > 0)
        dispersion = np.where(has_maximum, deviance / np.maximum(fit.n_obs, 1), np.nan)
    if likelihood.kind == STUDENT:
        dof = likelihood.power
        saturated = -measures[:, MASS] * (measures[:, SHAPE] + np.log(dof) / 2 + betaln(dof / 2, 0.5))
    elif likelihood.kind == TWEEDIE or (likelihood.kind == POISSON and likelihood.dispersed):
        saturated = np.full(len(deviance), np.nan)  # its density has no closed form
    else:
        scales = fit.scales if likelihood.kind == NEGATIVE_BINOMIAL else dispersion
        sums = _saturated(likelihood.kind, rows.of(responses[:1], weights), scales)
        saturated = sums[:, SATURATED]
        if likelihood.kind == BINOMIAL:
            deviance, null = deviance - 2 * sums[:, ENTROPY], null - 2 * sums[:, ENTROPY]
    return Totals(np.maximum(deviance, 0), np.maximum(null, 0), saturated - deviance / (2 * dispersion))
