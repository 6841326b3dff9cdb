"""Which logistic fits run one to a lane, and running them."""

import numpy as np

from fastprob_kernels.host import LANES
from fastprob_kernels.logistic_lanes import MOST_PASSES, PENDING, fit_in_lanes
from fastprob_kernels.newton_state import Problem
from fastprob_kernels.source import ROWS, describe
from fastprob_kernels.status import OK, STATUS
from fastprob_kernels.systems import WIDEST_IN_LANES

from ..data.containers import Array
from ..rows import IN_ORDER, ZERO, Rows
from .answers import ALL_IDENTIFIED, Answers, new_answers
from .evaluation import parts_of

_MOST_ROWS = 1024  # to a lane, for them all to stay in cache


def _fits_lanes(groups: int, longest: int, width: int) -> bool:
    return 1 < width <= WIDEST_IN_LANES and (groups >= LANES or (groups == 1 and longest <= 4 * _MOST_ROWS))


def suits(rows: Rows, problem: Problem, priors: Array) -> bool:
    usual = parts_of(problem) == (None, None, None) and problem.centred and problem.max_iter >= MOST_PASSES
    if not usual or problem.precise or problem.warm or problem.jeffreys or priors.shape[1]:
        return False
    return _fits_lanes(len(rows.starts), rows.longest, rows.width)


def _pending(features: int, count: int) -> Answers:
    (solutions, curvatures, measures), outcomes = new_answers(features, 1, count), np.empty((count, 3), np.int64)
    outcomes.fill(PENDING)
    return Answers(solutions, outcomes, curvatures, measures, ALL_IDENTIFIED)


def fit(rows: Rows, alpha: float) -> Answers:
    """A group that it could not settle is PENDING."""
    count, groups = len(rows.starts), ZERO
    answers = _pending(rows.width - 1, count)
    if count > 1:
        groups = np.flatnonzero((sizes := rows.stops - rows.starts) <= _MOST_ROWS)
        groups = groups[np.argsort(sizes[groups].astype(np.uint16), kind="stable")]
        rows = rows.select(groups)
    rows.run(fit_in_lanes, (groups,), (*answers[:4], alpha, count == 1), effort=5)
    return answers


def fit_small(X: Array, y: Array, alpha: float) -> Answers | None:
    """`fit` for one model of a few plain rows, with no bookkeeping. None if it was not settled."""
    source, width = describe(((X,), (y,)), False, False)
    if not _fits_lanes(1, len(y), width):
        return None
    answers = _pending(width - 1, 1)
    fit_in_lanes(ZERO, source[0, ROWS : ROWS + 1], ZERO, *answers[:4], alpha, True, source, IN_ORDER)
    return answers if answers.outcomes[0, STATUS] == OK else None
