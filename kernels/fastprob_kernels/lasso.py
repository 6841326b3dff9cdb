"""Lasso and elastic-net answers from records of [X, Y], along a path of penalties."""

import numpy as np

from .compiler import Floats1, Floats2, Floats3, GivenFloats2, Ints2, helper, inline, kernel
from .design import Design, load_penalised, new_design
from .l1 import COEFFICIENTS, THRESHOLDS, L1Space, new_l1_space, resume_l1, solve_l1
from .statistic import COUNT, MEAN, WEIGHT
from .status import EMPTY, ITERATIONS, NOT_CONVERGED, OK, RANK, STATUS


@inline
def _write_solution(work: Floats2, record: Floats1, width: int, y: int, centred: bool, solution: Floats1) -> None:
    features = len(solution) - 2
    intercept, nudge = record[MEAN + y], record[MEAN + width + y]
    for j in range(features):
        solution[j] = slope = work[COEFFICIENTS, j]
        intercept -= slope * record[MEAN + j]
        nudge -= slope * record[MEAN + width + j]
    solution[features] = intercept + nudge if centred else 0.0
    solution[features + 1] = record[MEAN + y] + nudge if centred else 0.0


@helper
def _follow_paths(
    records: GivenFloats2,
    alphas: GivenFloats2,
    solutions: Floats3,
    outcomes: Ints2,
    l1_ratio: float,
    centred: bool,
    max_iter: int,
    design: Design,
    space: L1Space,
) -> None:
    steps, features, work = alphas.shape[1], solutions.shape[2] - 2, space.work
    width = features + solutions.shape[1]
    for group in range(len(records)):
        first, record = group * steps, records[group]
        empty = record[COUNT] == 0.0
        for at in range(first, first + steps):
            outcomes[at, STATUS], outcomes[at, ITERATIONS] = EMPTY if empty else OK, 0
            outcomes[at, RANK] = 0 if empty else features + centred
        for y in range(features, width):
            for j in range(features):
                work[COEFFICIENTS, j] = np.nan if empty else 0.0
            for step in range(steps):
                alpha, at = alphas[group, step], first + step
                for j in range(features):
                    work[THRESHOLDS, j] = alpha * l1_ratio
                if empty:
                    converged, iterations = True, 0
                elif step and l1_ratio == 1.0:  # the factor stays the same, and so the last solve's work can be kept
                    converged, iterations = resume_l1(space, features, max_iter)
                else:
                    ridge = alpha * (1.0 - l1_ratio) * record[WEIGHT]
                    load_penalised(design, records, group, width, features, ridge, centred)
                    converged, iterations = solve_l1(space, design.factor, features, y, max_iter)
                _write_solution(work, record, width, y, centred or empty, solutions[at, y - features])
                outcomes[at, ITERATIONS] = max(outcomes[at, ITERATIONS], iterations)
                if not converged:
                    outcomes[at, STATUS] = NOT_CONVERGED


@kernel
def solve_elastic_net(
    records: GivenFloats2,
    alphas: GivenFloats2,
    solutions: Floats3,
    outcomes: Ints2,
    l1_ratio: float,
    centred: bool,
    max_iter: int,
) -> int:
    """Each record's fit at each of its alphas, starting from the one before. Results run by record, then alpha."""
    features = solutions.shape[2] - 2
    design, space = new_design(records, features + solutions.shape[1]), new_l1_space(features)
    _follow_paths(records, alphas, solutions, outcomes, l1_ratio, centred, max_iter, design, space)
    return 0
