"""A second start for likelihoods that have a shape to estimate, and so can have several maxima."""

import numpy as np

from fastprob_kernels.families import STUDENT
from fastprob_kernels.links import IDENTITY
from fastprob_kernels.newton_state import LOSS_SUM, MASS, SHAPE
from fastprob_kernels.posterior import leverages
from fastprob_kernels.status import OK, STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric
from ..rows import positions_within
from .fit import NewtonFit
from .newton import Answers, Task, fit_groups
from .totals import HeldResponses

_FEW_ROWS = 200  # with more, theta's likelihood is too sharp to have a second maximum that matters
_SAMPLE, _SAMPLE_PER_TERM = 2048, 40
_ELSEWHERE = 0.25  # a term's change that moves eta by this many scales


def _from_other_theta(fit: NewtonFit, task: Task) -> tuple[Array, Task]:
    """From next to Poisson's variance or, if the fit ended there, from far above it."""
    groups = np.flatnonzero((fit.outcomes[:, STATUS] == OK) & (fit.n_obs <= _FEW_ROWS))
    return groups, task._replace(shapes=np.where(np.isinf(fit.theta), 2.0, 1e-3)).select(groups)


def _from_central_rows(fit: NewtonFit, task: Task) -> tuple[Array, Task]:
    """From the fit of rows whose leverage is below average. Outliers far out in X can hold on to the first fit."""
    groups, rows, dof = np.flatnonzero(fit.outcomes[:, STATUS] == OK), task.rows, fit.likelihood.power
    smooth = NewtonFit(None, fit.answers, fit.likelihood, fit.penalty._replace(l1=0.0), fit.centred)
    sizes = (rows.stops - rows.starts)[groups]
    counts = np.minimum(sizes, max(_SAMPLE, _SAMPLE_PER_TERM * fit.features))
    models, stops = np.repeat(groups, counts), np.cumsum(counts)
    positions = rows.starts[models] + positions_within(counts) * np.repeat(sizes, counts) // np.repeat(counts, counts)
    order, variances = rows.order[positions] if len(rows.order) else positions.astype(np.uint32), np.empty(len(models))
    sample = rows.of(rows.inputs[:1], None).regrouped(stops - counts, stops, order)
    sample.run(leverages, (), (models, smooth.posteriors, fit.features + 1, variances))
    information = fit.answers.measures[models, MASS] * (dof + 1) / (dof + 3) / fit.scales[models] ** 2
    central = variances * information <= smooth.effective_terms[models] * (1 + 1e-9)

    groups, counts = np.unique(models[central], return_counts=True)
    stops = np.cumsum(counts)
    trial = fit_groups(task.select(groups)._replace(rows=rows.regrouped(stops - counts, stops, order[central])))
    gaps = np.abs(trial.solutions[:, 0, :-2] - fit.solutions[groups, 0, :-2]) / smooth.unit_errors[groups, :-1]
    elsewhere = gaps.max(axis=1) > _ELSEWHERE * np.sqrt(fit.answers.measures[groups, MASS])
    shapes, guesses, warm = (
        trial.measures[elsewhere, SHAPE],
        trial.solutions[elsewhere],
        task.problem._replace(warm=True),
    )
    return groups[elsewhere], Task(rows.select(groups[elsewhere]), warm, task.priors, shapes, guesses)


def _objectives(fit: NewtonFit, responses: HeldResponses) -> Array:
    """Minus the log posterior, less a constant."""
    measures, slopes = fit.answers.measures, fit.solutions[:, 0, :-2]
    student = fit.likelihood.kind == STUDENT
    of_shape = measures[:, MASS] * measures[:, SHAPE] if student else -responses.saturated(fit.scales)
    energy = fit.prior_terms()[0] / 2 + fit.penalty.l1 * np.abs(slopes).sum(axis=1)
    return np.asarray(measures[:, LOSS_SUM] + of_shape + energy)


def restarted(fit: NewtonFit, task: Task, batch: Batch, responses: list[Numeric]) -> NewtonFit:
    """Each model at the higher of two maxima. The fit that is given is used up."""
    student, answers = fit.likelihood.kind == STUDENT, fit.answers
    if (student and fit.likelihood.link != IDENTITY) or OK not in fit.outcomes[:, STATUS]:
        return fit
    groups, again = (_from_central_rows if student else _from_other_theta)(fit, task)
    if not len(groups):
        return fit
    second, held = fit_groups(again), HeldResponses(batch, again.rows, responses, fit.likelihood)
    first = Answers._make([*(part[groups] for part in answers[:4]), second.identified])
    settings = fit.likelihood, fit.penalty, fit.centred
    before, after = (_objectives(NewtonFit(None, each, *settings), held) for each in (first, second))
    better = (second.outcomes[:, STATUS] == OK) & (after < before - 1e-6 - 1e-10 * np.abs(before))
    for ours, theirs in zip(answers[:4], second[:4], strict=True):
        ours[groups[better]] = theirs[better]
    return NewtonFit(fit.keys, answers, *settings)
