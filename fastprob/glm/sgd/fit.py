"""What a fit by stochastic gradients takes, and what it can answer."""

from functools import cached_property

import numpy as np

from fastprob_kernels.newton_state import LOSS_SUM, MASS, MEASURES, PEARSON_SUM, SHAPE
from fastprob_kernels.statistic import COUNT, MEAN, WEIGHT, body
from fastprob_kernels.status import NOT_CONVERGED, OK, RANK, RANK_DEFICIENT

from ...data.batch import Batch
from ...data.containers import Array
from ...data.numeric import Numeric
from ..answers import ALL_IDENTIFIED, Answers
from ..fit import NewtonFit
from ..likelihood import Likelihood
from ..penalty import Penalty
from .ascent import climb
from .objective import Diagonal, Objective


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
    objective = Objective(batch, responses, likelihood, penalty.l1, prior, centred)
    with np.errstate(all="ignore"):  # a trial step may leave the family's range
        point, used, converged = climb(objective, classes, epochs, tolerance, rng)

    origin, count, mass = objective.design.frame[0, :features], len(objective.y), objective.weights.sum()
    terms = point.terms[:, : features + 1].copy()
    if classes > 1:  # what is added to every class changes nothing, except under an L1 term
        terms[:, features * bool(penalty.l1) :] -= terms[:, features * bool(penalty.l1) :].mean(axis=0)
    intercepts = terms[:, -1] - (terms[:, :-1] * origin).sum(axis=1)
    solutions = np.column_stack([terms[:, :-1], intercepts, terms[:, -1]])[None]
    free = (prior.precisions[:-1] == 0) & (penalty.l1 == 0)
    varying = np.count_nonzero(free & (objective.design.variances[:features] > 0))
    rank = np.count_nonzero(~free) + min(int(varying) + centred, count)
    status = NOT_CONVERGED if not converged else OK if rank == features + centred else RANK_DEFICIENT
    record, measures = np.zeros((1, body(features))), np.empty((1, MEASURES))
    record[0, COUNT], record[0, WEIGHT], record[0, MEAN : MEAN + features] = count, mass, origin
    measures[0, [LOSS_SUM, PEARSON_SUM, MASS, SHAPE]] = point.loss, point.pearson, mass, likelihood.shape
    answers = Answers(solutions, np.array([[status, rank, used]], np.int64), record, measures, ALL_IDENTIFIED)
    return SgdFit(None, answers, likelihood, penalty, centred)
