"""One Newton pass over rows that are in memory."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from fastprob_kernels import newton
from fastprob_kernels.families import BINOMIAL
from fastprob_kernels.links import LOGIT
from fastprob_kernels.newton_state import TOTALS, Problem

from ..crossproducts import Group
from ..data.containers import Array
from ..rows import Rows
from .design_pass import DesignPass

State: TypeAlias = tuple[Array, Array, Array]  # each group's progress, vectors and factor
Sums: TypeAlias = tuple[Array, Array, Array, Array]  # each group's first and last piece; the pieces' sums and totals


@functools.lru_cache(64)
def parts_of(problem: Problem) -> newton.Parts:
    logistic, many = problem.kind == BINOMIAL and problem.link == LOGIT and not problem.offset, problem.classes > 1
    return newton.Parts(not (logistic or many) or None, many or None, problem.l1 > 0 or None)


def _plan_by_design(rows: Rows, groups: Array, problem: Problem, shape: tuple[int, int]) -> Callable[[State], Sums]:
    passes = [DesignPass(group, parts_of(problem).families) for group in Group.each(rows)]
    sums, totals = np.zeros((len(groups), *shape)), np.empty((len(groups), TOTALS))

    def evaluate(state: State) -> Sums:
        progress, vectors, factors = state
        for at, group in enumerate(groups):
            with np.errstate(all="ignore"):  # a step that overflows is then cut back
                passes[at](progress[group : group + 1], vectors[group], factors[group], sums[at], totals[at])
        return np.arange(len(groups)), np.arange(len(groups)) + 1, sums, totals

    return evaluate


def plan_pass(rows: Rows, groups: Array, problem: Problem, state: State) -> Callable[[State], Sums]:
    """What makes the pass that each of these groups asks for. Its results are overwritten by its next call."""
    _, width, padded = state[2].shape
    if rows.by_design and problem.classes == 1:
        return _plan_by_design(rows.select(groups), groups, problem, (width + 1, padded))
    pieces, counts = rows.select(groups).pieces(
        max(rows.piece_rows // problem.classes, min(16 * width, rows.piece_rows))
    )
    owners, lasts = np.repeat(groups, counts), np.cumsum(counts)
    sums, totals = np.empty((len(owners), width + 1, padded)), np.empty((len(owners), TOTALS))
    settings = rows.width - 1 - problem.offset, problem.classes, parts_of(problem)._replace(lasso=None)

    def evaluate(state: State) -> Sums:
        effort = 2 * problem.classes**2 + 16 // rows.width
        pieces.run(newton.evaluate_pieces, (owners, sums, totals), (*state, *settings), effort)
        return lasts - counts, lasts, sums, totals

    return evaluate
