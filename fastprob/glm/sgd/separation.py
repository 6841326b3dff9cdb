"""Whether a point that has no gradient is on the way to an optimum at infinity."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from fastprob_kernels.links import LOG, LOGIT

from ...data.containers import Array
from .objective import Objective, Point, over

_SATURATED = 1e-2  # of the average score; a row with less may be one that a separated term has fitted perfectly


def is_separated(objective: Objective, point: Point) -> bool:
    """Can the free terms take some rows nearer to their y for ever, and change no other? No gradient shows that."""
    free, link = (objective.ridge == 0) & (objective.lasso == 0), objective.likelihood.link
    if not free[: objective.design.features].any():
        return False
    if len(point.shares):  # the way that each eta would have to go, if there is one
        ways = -1.0 * (objective.y != np.arange(len(point.shares))[:, None])
    else:
        ways = (1.0 * (objective.y >= 1) * (link >= LOGIT) - (objective.y <= 0) * (link >= LOGIT or link == LOG))[None]
    scores = np.abs(point.scores) / objective.weights
    saturated = (ways != 0) & (scores <= _SATURATED * scores.mean())
    while saturated.any():
        changes = _unseen_part(objective, point.terms * free, free, ~saturated)
        gains, slack = changes * ways * saturated, 1e3 * np.abs(changes[~saturated]).max(initial=0.0) + 1e-4
        if gains.max() <= slack:
            return False
        if gains.min() >= -slack:
            return True
        saturated &= gains >= -slack  # these rows hold the terms back
    return False


def _unseen_part(objective: Objective, terms: Array, free: Array, seen: Array) -> Array:
    """The etas of what is left of the terms, without the part that the `seen` etas or the intercept's prior fix."""
    design, scales = objective.design, over(free, np.sqrt(objective.design.variances))
    level = objective.intercept * (objective.level_precision > 0)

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
