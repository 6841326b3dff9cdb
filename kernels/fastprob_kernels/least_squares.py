"""Ridge and least-squares answers from records of [X, Y].

A solution has a row for each output: the slopes, the intercept, and the fitted value at the record's mean.
"""

import math

import numpy as np

from .compiler import Flags1, Floats2, Floats3, GivenFloats2, GivenFloats3, Ints2, inline, kernel
from .design import LEFT, NORMS, WORK_ROWS, clear_of_rounding, new_design, prepare
from .factors import SAFE_GROWTH, checked_cholesky, in_range
from .host import LANES
from .simd import splat, total, where
from .statistic import COUNT, MEAN, WEIGHT, pack, position, unpack
from .status import EMPTY, ITERATIONS, OK, RANK, RANK_DEFICIENT, STATUS
from .systems import System, copy_row, entry, gather, in_lane, models_in, new_system, scatter, set_entry, system_kernel
from .triangular import cholesky, solve

PENDING_QR, PENDING_SOLVE = -2, -1  # statuses that `factorise_and_solve` leaves for a slower path to replace


@inline
def _back_substitute(
    factor: System,
    work: System,
    records: GivenFloats2,
    table: Floats2,
    first: int,
    features: int,
    width: int,
    centred: bool,
) -> None:
    """Fill the rows of `table`, the flattened solutions, from a factor whose columns were divided by work[NORMS]."""
    empty = where(gather(work, records, first, WEIGHT) > 0.0, 0.0, np.nan)
    for y in range(features, width):
        at = (y - features) * (features + 2)
        for j in range(features):
            set_entry(work, LEFT, j, entry(factor, j, y))
        solve(factor, features, work, LEFT)
        intercept = mean = gather(work, records, first, MEAN + y)
        nudge = gather(work, records, first, MEAN + width + y)
        for j in range(features):
            slope = entry(work, LEFT, j) * entry(work, NORMS, y) / entry(work, NORMS, j) + empty
            intercept -= slope * gather(work, records, first, MEAN + j)
            nudge -= slope * gather(work, records, first, MEAN + width + j)
            scatter(work, table, first, at + j, slope)
        scatter(work, table, first, at + features, intercept + nudge if centred else empty)
        scatter(work, table, first, at + features + 1, mean + nudge if centred else empty)


@inline
def _report(outcomes: Ints2, group: int, status: int, rank: int) -> None:
    outcomes[group, STATUS], outcomes[group, RANK], outcomes[group, ITERATIONS] = status, rank, 0


@system_kernel
def factorise_and_solve(
    records: Floats2, solutions: Floats3, outcomes: Ints2, alpha: float, width: int, layout: System
) -> int:
    """The usual case in one step: `factorise`, and solve with an intercept. Returns how many are left pending."""
    features = solutions.shape[2] - 2
    table = solutions.reshape(len(solutions), solutions.shape[1] * (features + 2))
    factor = new_system(layout, width, width)
    penalised = new_system(layout, width, width)
    work = new_system(layout, WORK_ROWS, width)
    pending = 0
    for first in range(0, len(records), models_in(layout)):
        unpack(records, first, width, 1.0, factor)
        ridge, held = alpha / gather(layout, records, first, WEIGHT), splat(1.0)
        for i in range(width if alpha else 0):
            copy_row(penalised, i, 1.0, factor, i, width)
            set_entry(penalised, i, i, entry(factor, i, i) + (ridge if i < features else splat(0.0)))
        usable = in_range(records, first, factor, width)
        safe = where(checked_cholesky(factor, work, width) < SAFE_GROWTH, usable, 0.0)
        if alpha and total(safe) == LANES:  # a penalty only improves the conditioning
            cholesky(penalised, width, 0.0)
        elif alpha:
            # Where the penalty makes up for what the data lack, a factor need only be good to the covariance's own
            # rounding. A nudge of that size to the diagonal lets Cholesky through, and saves the QR pass.
            rescued = where(checked_cholesky(penalised, work, width) < SAFE_GROWTH, usable - safe, 0.0)
            unpack(records, first, width, 1.0, factor)
            for j in range(width):
                set_entry(factor, j, j, entry(factor, j, j) * (rescued * 2.0**-46 + 1.0))
            safe += where(checked_cholesky(factor, work, width) < 1e9, rescued, 0.0)
        pack(factor, width, 1.0, records, first)
        system = penalised if alpha else factor
        for j in range(width):
            set_entry(work, NORMS, j, 1.0)
            if j < features:
                held = clear_of_rounding(entry(system, j, j), gather(layout, records, first, MEAN + j), held)
        _back_substitute(system, work, records, table, first, features, width, True)
        for lane in range(min(models_in(layout), len(records) - first)):
            status = PENDING_QR if not in_lane(safe, lane) else OK if in_lane(held, lane) else PENDING_SOLVE
            _report(outcomes, first + lane, status, features + 1)
            pending += status != OK
    return pending


@system_kernel
def solve_ridge(
    records: GivenFloats2,
    solutions: Floats3,
    outcomes: Ints2,
    delicate: Flags1,
    alpha: float,
    centred: bool,
    width: int,
    layout: System,
) -> int:
    """Solve each record, whatever its rank, and mark those worth refining."""
    features = solutions.shape[2] - 2
    design, table = new_design(layout, width), solutions.reshape(len(solutions), solutions.shape[1] * (features + 2))
    for first in range(0, len(records), models_in(layout)):
        lost, _, condition = prepare(design, records, first, width, features, alpha, centred)
        _back_substitute(design.factor, design.work, records, table, first, features, width, centred)
        for lane in range(min(models_in(layout), len(records) - first)):
            missing, count = int(in_lane(lost, lane)), records[first + lane, COUNT]
            status = EMPTY if count == 0 else RANK_DEFICIENT if missing else OK
            _report(outcomes, first + lane, status, features + centred - missing if count else 0)
            delicate[first + lane] = status == OK and in_lane(condition, lane) > SAFE_GROWTH
    return 0


@kernel
def residual_products(
    records: GivenFloats2, solutions: GivenFloats3, scales: Floats2, products: Floats3, centred: bool
) -> int:
    """Each output's root mean square with no slopes, and the mean products of the residuals in those units."""
    outputs, features = solutions.shape[1], solutions.shape[2] - 2
    width = features + outputs
    residuals = np.empty((outputs, width + 1))
    for group in range(len(records)):
        record = records[group]
        for a in range(outputs):
            y, scale = features + a, 0.0
            for i in range(width + 1):  # the factor's rows stand in for the data's; the last is the mean
                is_mean = i == width
                value = 0.0
                if i <= y or (is_mean and not centred):
                    value = record[MEAN + y if is_mean else position(width, i, y)]
                    scale = math.hypot(scale, value)
                    for j in range(0 if is_mean else i, features):
                        value -= record[MEAN + j if is_mean else position(width, i, j)] * solutions[group, a, j]
                residuals[a, i] = value
            scales[group, a] = scale
            for i in range(width + 1):
                residuals[a, i] /= scale or 1.0
            for b in range(a + 1):
                product = 0.0
                for i in range(width + 1):
                    product += residuals[a, i] * residuals[b, i]
                products[group, a, b] = products[group, b, a] = product
    return 0
