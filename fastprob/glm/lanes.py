"""Which logistic fits run one to a lane, and running them."""

import numpy as np

from fastprob_kernels.host import LANES
from fastprob_kernels.logistic_lanes import MOST_PASSES, PENDING, fit_in_lanes
from fastprob_kernels.newton_state import Problem
from fastprob_kernels.systems import WIDEST_IN_LANES

from ..data.containers import Array
from ..rows import ZERO, Rows
from .evaluation import parts_of

_MOST_ROWS = 1024  # to a lane, for them all to stay in cache


def suits(rows: Rows, problem: Problem, priors: Array) -> bool:
    usual = parts_of(problem) == (None, None, None) and problem.centred and problem.max_iter >= MOST_PASSES
    if not usual or problem.precise or problem.warm or problem.jeffreys or priors.shape[1]:
        return False
    count = len(rows.starts)
    return 1 < rows.width <= WIDEST_IN_LANES and (count >= LANES or (count == 1 and rows.longest <= 4 * _MOST_ROWS))


def fit(rows: Rows, alpha: float, solutions: Array, curvatures: Array, measures: Array) -> Array:
    """Returns the outcomes. A group that it could not settle is PENDING."""
    count, groups = len(rows.starts), ZERO
    (outcomes := np.empty((count, 3), np.int64)).fill(PENDING)
    if count > 1:
        groups = np.flatnonzero((sizes := rows.stops - rows.starts) <= _MOST_ROWS)
        groups = groups[np.argsort(sizes[groups].astype(np.uint16), kind="stable")]
        rows = rows.select(groups)
    rows.run(fit_in_lanes, (groups,), (solutions, outcomes, curvatures, measures, alpha, count == 1), effort=5)
    return outcomes
