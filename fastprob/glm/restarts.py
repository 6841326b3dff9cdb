"""A second start for likelihoods that have a shape to estimate, and so can have several maxima."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fastprob_kernels.families import STUDENT
from fastprob_kernels.links import IDENTITY
from fastprob_kernels.newton_state import LOSS_SUM, MASS, SHAPE
from fastprob_kernels.posterior import leverages
from fastprob_kernels.status import OK, STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric
from ..rows import Rows, positions_within
from .answers import Answers
from .fit import NewtonFit
from .likelihood import Likelihood
from .newton import Task, fit_groups
from .totals import HeldResponses

_FEW_ROWS = 200  # with more, theta's likelihood is too sharp to have a second maximum that matters
_SAMPLE, _SAMPLE_PER_TERM = 2048, 40
_ELSEWHERE = 0.25  # a term's change that moves eta by this many scales


class Central(NamedTuple):
    """For some models, what tells the rows whose leverage is below average."""

    posteriors: Array
    limits: Array  # on the variance of a row's eta

    def select(self, models: Array) -> "Central":
        return Central(self.posteriors[models], self.limits[models])

    def among(self, rows: Rows, most: int) -> tuple[Array, Rows]:
        """The models that have any, and those rows. Each model's group is first thinned evenly to `most` rows."""
        sizes, features = rows.stops - rows.starts, rows.inputs[0].shape[1]
        counts = np.minimum(sizes, most)
        models, stops = np.repeat(np.arange(len(sizes)), counts), np.cumsum(counts)
        positions = rows.starts[models] + positions_within(counts) * sizes[models] // counts[models]
        order = rows.order[positions] if len(rows.order) else positions.astype(np.uint32)
        sample, variances = rows.of(rows.inputs[:1], None).regrouped(stops - counts, stops, order), np.empty(len(order))
        sample.run(leverages, (), (models, self.posteriors, features + 1, variances))
        central = variances <= self.limits[models]
        models, counts = np.unique(models[central], return_counts=True)
        stops = np.cumsum(counts)
        return models, rows.regrouped(stops - counts, stops, order[central])


class Refitter(ABC):
    """What is needed of the rows that a fit came from, for some of its groups."""

    @abstractmethod
    def refit(self, groups: Array, shapes: Array, guesses: Array | None) -> Answers:
        """From these shapes and, if there are any, these solutions."""

    @abstractmethod
    def fit_central(self, groups: Array, central: Central) -> tuple[Array, Answers]:
        """The groups that have central rows, and the fits of those rows."""

    @abstractmethod
    def saturated_of(self, groups: Array, thetas: Array) -> Array:
        """The log-likelihood of a perfect fit."""


class _HeldRefitter(Refitter):
    """Of rows in memory."""

    def __init__(self, task: Task, batch: Batch, responses: list[Numeric], likelihood: Likelihood) -> None:
        self.task, self.batch, self.responses, self.likelihood = task, batch, responses, likelihood

    def refit(self, groups: Array, shapes: Array, guesses: Array | None) -> Answers:
        problem = self.task.problem._replace(warm=guesses is not None)
        return fit_groups(self.task.select(groups)._replace(problem=problem, shapes=shapes, guesses=guesses))

    def fit_central(self, groups: Array, central: Central) -> tuple[Array, Answers]:
        found, rows = central.among(self.task.rows.select(groups), max(_SAMPLE, _SAMPLE_PER_TERM * self.task.features))
        return groups[found], fit_groups(self.task.select(groups[found])._replace(rows=rows))

    def saturated_of(self, groups: Array, thetas: Array) -> Array:
        rows = self.task.rows.select(groups)
        return HeldResponses(self.batch, rows, self.responses, self.likelihood).saturated(thetas)


def _from_other_theta(fit: NewtonFit, groups: Array) -> tuple[Array, Array, None]:
    """From next to Poisson's variance or, if the fit ended there, from far above it."""
    groups = groups[fit.n_obs[groups] <= _FEW_ROWS]
    return groups, np.where(np.isinf(fit.theta[groups]), 2.0, 1e-3), None


def _from_central_rows(fit: NewtonFit, groups: Array, refitter: Refitter) -> tuple[Array, Array, Array]:
    """From the fit of the central rows, if that lies elsewhere. Outliers far out in X can hold on to the first fit."""
    dof, masses = fit.likelihood.power, fit.answers.measures[:, MASS]
    smooth = NewtonFit(None, fit.answers, fit.likelihood, fit.penalty._replace(l1=0.0), fit.centred)
    information = masses[groups] * (dof + 1) / (dof + 3) / fit.scales[groups] ** 2
    limits = smooth.effective_terms[groups] * (1 + 1e-9) / information
    groups, trial = refitter.fit_central(groups, Central(smooth.posteriors[groups], limits))
    gaps = np.abs(trial.solutions[:, 0, :-2] - fit.solutions[groups, 0, :-2]) / smooth.unit_errors[groups, :-1]
    elsewhere = gaps.max(axis=1) > _ELSEWHERE * np.sqrt(masses[groups])
    return groups[elsewhere], trial.measures[elsewhere, SHAPE], trial.solutions[elsewhere]


def _objectives(fit: NewtonFit, groups: Array, refitter: Refitter) -> Array:
    """Minus the log posterior, less a constant, for a fit of just these groups."""
    measures, slopes = fit.answers.measures, fit.solutions[:, 0, :-2]
    student = fit.likelihood.kind == STUDENT
    of_shape = measures[:, MASS] * measures[:, SHAPE] if student else -refitter.saturated_of(groups, fit.scales)
    energy = fit.prior_terms()[0] / 2 + fit.penalty.l1 * np.abs(slopes).sum(axis=1)
    return np.asarray(measures[:, LOSS_SUM] + of_shape + energy)


def better_of_two_starts(fit: NewtonFit, refitter: Refitter) -> NewtonFit:
    """Each model at the higher of two maxima. The fit that is given is used up."""
    student, answers = fit.likelihood.kind == STUDENT, fit.answers
    groups = np.flatnonzero(fit.outcomes[:, STATUS] == OK)
    if (student and fit.likelihood.link != IDENTITY) or not len(groups):
        return fit
    groups, shapes, guesses = _from_central_rows(fit, groups, refitter) if student else _from_other_theta(fit, groups)
    if not len(groups):
        return fit
    second = refitter.refit(groups, shapes, guesses)
    first = Answers._make([*(part[groups] for part in answers[:4]), second.identified])
    settings = fit.likelihood, fit.penalty, fit.centred
    before, after = (_objectives(NewtonFit(None, each, *settings), groups, refitter) for each in (first, second))
    better = (second.outcomes[:, STATUS] == OK) & (after < before - 1e-6 - 1e-10 * np.abs(before))
    for ours, theirs in zip(answers[:4], second[:4], strict=True):
        ours[groups[better]] = theirs[better]
    return NewtonFit(fit.keys, answers, *settings)


def restarted(fit: NewtonFit, task: Task, batch: Batch, responses: list[Numeric]) -> NewtonFit:
    """The same, for the fit of a task whose rows are in memory."""
    return better_of_two_starts(fit, _HeldRefitter(task, batch, responses, fit.likelihood))
