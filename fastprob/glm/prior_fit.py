"""A proper prior as the fit of no rows, which is what a new key gets."""

import math

import numpy as np

from fastprob_kernels.newton_state import MEASURES, SHAPE
from fastprob_kernels.statistic import COUNT, WEIGHT, body, record_size
from fastprob_kernels.status import OK

from ..data.containers import Array
from .answers import Answers
from .fit import NewtonFit


def _prior_answers(fit: NewtonFit) -> Answers:
    """It has no dispersion, nor a shape that has to be estimated."""
    features, penalty = fit.features, fit.penalty
    rows = penalty.all_rows(features)[0]
    level, rows = rows[rows[:, 0] != 0], rows[rows[:, 0] == 0, 1:]
    weight, intercept = (level[0, 0] ** 2, level[0, -1] / level[0, 0]) if len(level) else (1.0, 0.0)
    records, slopes = np.zeros((1, record_size(features))), np.zeros(features)
    records[0, COUNT], records[0, WEIGHT] = 1.0, weight
    if not penalty.l1:
        root = np.asarray(np.linalg.qr(rows, mode="r"))[:features]
        root *= np.sign(np.diagonal(root))[:, None]
        slopes = np.linalg.solve(root[:, :-1], root[:, -1])
        records[0, body(features) :] = root[np.triu_indices(features)] / math.sqrt(weight)
    elif rows[:, -1].any():  # the Gaussian and the L1 term pull apart
        from sklearn.linear_model import Lasso

        lasso = Lasso(penalty.l1 / len(rows), fit_intercept=False, tol=1e-12, max_iter=100_000)
        slopes = lasso.fit(rows[:, :-1], rows[:, -1]).coef_
    measures = np.full((1, MEASURES), np.nan)
    measures[0, SHAPE] = np.nan if fit.likelihood.estimates_shape else fit.likelihood.shape
    solutions, outcomes = np.r_[slopes, intercept, intercept][None, None], np.array([[OK, features + fit.centred, 0]])
    return Answers(solutions, outcomes, records, measures, np.ones((1, features + 1)))


def with_prior(fit: NewtonFit, found: Array) -> NewtonFit:
    """A model for each of these positions in a fit of one output, where -1 is its prior, which must be proper."""
    parts = []
    for ours, prior in zip(fit.answers, _prior_answers(fit), strict=True):
        parts.append(part := ours[found] if len(ours) else ours)
        if len(part):
            part[found < 0] = prior
    return NewtonFit(None, Answers(*parts), fit.likelihood, fit.penalty, fit.centred)
