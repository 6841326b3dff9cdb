"""Penalised GLMs and logistic fits."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastprob_kernels.families import has_shape
from fastprob_kernels.newton_state import LOSS_SUM, MASS, MEASURES, PEARSON_SUM, SHAPE
from fastprob_kernels.status import NOT_CONVERGED, OK, RANK, STATUS

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric, numeric
from ..data.schema import Schema
from ..glm.answers import ALL_IDENTIFIED, Answers
from ..glm.fit import NewtonFit
from ..glm.likelihood import Likelihood
from ..glm.multinomial import new_fit
from ..glm.newton import Task, fit_groups, pose
from ..glm.observations import Observations
from ..glm.penalty import Penalty
from ..glm.restarts import restarted
from ..glm.sgd import Diagonal, SgdFit
from ..limits import require_room
from ..priors import Gaussian, Jeffreys, parts_of
from ..rows import Rows
from .basis import Basis
from .choice import has_room_for_gram
from .newton import Newton
from .sample import Sample, attempt, read_terms, require_rows

_MOST_SMALL_TERMS = 500  # in the rows' space; with more, their curvature costs more than conjugate gradients


class Job(NamedTuple):
    """A fit, all but its rows."""

    likelihood: Likelihood
    prior: Any
    penalty: Penalty  # these two are the prior, as `Diagonal.split` gives it
    diagonal: Diagonal
    classes: int
    max_iter: int

    @staticmethod
    def of(likelihood: Likelihood, prior: Any, features: int, classes: int, centred: bool, max_iter: int) -> "Job":
        return Job(likelihood, prior, *Diagonal.split(prior, None, features, centred), classes, max_iter)

    def directly(self, sample: Sample, penalty: Penalty, start: Answers | None = None) -> NewtonFit:
        """With a curvature matrix. It stays at the maximum that a `start` has found."""
        batch, centred = read_terms(sample.X.whole(), sample.weights), sample.X.centred
        responses = numeric(sample.responses, "y").columns()
        options = {"centred": centred, "offset": len(responses) > 1, "precise": True, "max_iter": self.max_iter}
        problem = pose(self.likelihood, penalty, classes=self.classes, warm=bool(start), **options)
        shapes = np.full(1, self.likelihood.shape) if has_shape(self.likelihood.kind) else None
        task = Task(Rows(batch, *responses), problem, penalty.rows, shapes)
        if start:
            task = task._replace(shapes=start.measures[:, SHAPE].copy(), guesses=start.solutions.copy())
        fit = new_fit(None, fit_groups(task), self.likelihood, penalty, centred)
        return restarted(fit, task, batch, responses) if self.likelihood.estimates_shape and not start else fit

    def iteratively(self, sample: Sample, ridge: Array) -> Answers:
        (X, responses, weights), l1 = sample, self.penalty.l1
        observations = Observations(self.likelihood, responses[:, 0], weights, responses[:, 1:].sum(axis=1))
        point, steps, converged = Newton(X, observations, ridge, l1).solve(self.classes, self.max_iter)
        solutions, measures = sample.solutions(point.slopes, point.levels), np.empty((1, MEASURES))
        measures[0, [LOSS_SUM, PEARSON_SUM, MASS, SHAPE]] = *point.misfit[:2], weights.sum(), self.likelihood.shape
        outcomes = np.array([[OK if converged else NOT_CONVERGED, X.terms + X.centred, steps]])
        return Answers(solutions, outcomes, sample.head(X.terms), measures, ALL_IDENTIFIED)

    def solve(self, sample: Sample) -> tuple[Answers, float]:
        """Also the effective number of terms, if that comes cheaply."""
        (X, responses, weights), means, ridge = sample, self.diagonal.means[:-1, None], self.diagonal.precisions[:-1]
        if means.any():  # the slopes are fitted as departures from it
            offsets = responses[:, 1:].sum(axis=1) + X.times(means)[:, 0]
            sample = Sample(X, np.column_stack([responses[:, 0], offsets]), weights)
        terms = np.nan
        if self.penalty.l1 or X.compressed is not None:
            answers = self.iteratively(sample, ridge)
            slopes, levels = answers.solutions[0, :, :-2].T, answers.solutions[0, :, -1]
        else:
            strength = float(ridge.max())  # the columns are scaled so that this ridge holds them all
            basis = Basis(X, np.sqrt(strength / ridge) if np.ptp(ridge) else None)
            small, count = basis.sample(sample.responses, weights), basis.coordinates.shape[1]
            needs_curvature = self.likelihood.estimates_shape or self.likelihood.dispersed
            if needs_curvature or count * self.classes <= _MOST_SMALL_TERMS:
                fit = self.directly(small, Penalty(strength, holds_slopes=True))
                answers, terms = fit.answers, fit.effective_terms[0]
            else:
                answers = self.iteratively(small, np.full(count, strength))
            slopes, levels = basis.map_back(answers.solutions[0])
            answers.outcomes[:, RANK] += X.terms - count
        solutions = sample.solutions(slopes + means, levels)
        if self.classes > 1:  # what is added to every class changes nothing
            solutions[..., -2:] -= solutions[..., -2].mean()
        return Answers(solutions, answers.outcomes, sample.head(X.terms), answers.measures, ALL_IDENTIFIED), terms


class WideNewtonFit(SgdFit):
    """What needs a curvature comes from a second fit to the `sample`, if that was kept."""

    def __init__(self, answers: Answers, terms: float, job: Job, sample: Sample | None, centred: bool) -> None:
        super().__init__(None, answers, job.likelihood, job.penalty, centred)
        self.terms, self.job, self.sample = float(terms), job, sample

    @cached_property
    def in_full(self) -> NewtonFit:
        sample = require_rows(self.sample, self.features)
        require_room((self.features + 1) * self.job.classes)
        penalty = Penalty.of(self.job.prior, None, self.features, self.centred)
        fit = self.job.directly(sample, penalty, self.answers if self.likelihood.estimates_shape else None)
        fit.totals = self.totals
        return fit

    def require_smooth(self, what: str) -> None:
        NewtonFit.require_smooth(self, what)
        require_rows(self.sample, self.features)

    @cached_property
    def errors(self) -> Array:
        return super().errors if self.penalty.l1 else self.in_full.errors

    @cached_property
    def covariances(self) -> Array:
        return super().covariances if self.penalty.l1 else self.in_full.covariances

    @property
    def error_kind(self) -> str:
        return "posterior" if self.sample and not self.penalty.l1 else "none"

    @cached_property
    def effective_terms(self) -> Array:
        if self.penalty.l1:
            return super().effective_terms
        return self.in_full.effective_terms if self.sample and np.isnan(self.terms) else np.array([self.terms])

    @cached_property
    def log_evidence(self) -> Array:
        self.require_smooth("Laplace posterior")
        return self.in_full.log_evidence

    def export(self) -> dict[str, Any]:
        sample = self.sample and self.sample.export()
        return {"terms": self.terms, "prior": self.job.prior, "max_iter": self.job.max_iter, "sample": sample}


def fit(
    batch: Batch, responses: list[Numeric], likelihood: Likelihood, prior: Any, classes: int, centred: bool, limit: int
) -> WideNewtonFit | None:
    """None leaves the batch to the curvature matrix."""
    parts = parts_of(prior)
    if any(
        isinstance(part, Jeffreys) or (isinstance(part, Gaussian) and np.ndim(part.precision) > 1) for part in parts
    ):
        return None
    job = Job.of(likelihood, prior, batch.schema.features, classes, centred, limit)
    has_room, l1 = has_room_for_gram(batch.schema.features * classes, bool(batch.X.entries)), job.penalty.l1
    if not job.penalty.holds_slopes or (l1 and job.diagonal.means.any()):
        return None
    if likelihood.estimates_shape and (l1 or batch.X.entries):
        return None
    if likelihood.dispersed and batch.X.entries and has_room and not l1:  # the dispersion needs the curvature
        return None

    def solve(sample: Sample) -> WideNewtonFit | None:
        answers, terms = job.solve(sample)
        if answers.outcomes[0, STATUS] != OK and has_room:
            return None
        return WideNewtonFit(answers, terms, job, sample.kept(classes), centred)

    return attempt(batch, responses, centred, solve, classes)


def restore(state: dict[str, Any], schema: Schema, fit: NewtonFit) -> WideNewtonFit:
    prior, classes = state["prior"], fit.solutions.shape[1]
    sample = state["sample"] and Sample.restore(state["sample"], schema, fit.centred, 1, 1 if classes > 1 else 2)
    if sample and classes > 1 and not np.isin(sample.responses, range(classes)).all():
        raise ValueError("a class that the model does not have")
    job = Job.of(fit.likelihood, prior, schema.features, classes, fit.centred, int(state["max_iter"]))
    return WideNewtonFit(fit.answers, state["terms"], job, sample, fit.centred)
