"""Ridge and least-squares answers from records of [X, Y].

A solution has a row for each output: the slopes, the intercept, and the fitted value at the record's mean.
"""

import math

import numpy as np

from .compiler import Flags1, Floats2, Floats3, GivenFloats2, GivenFloats3, Ints2, kernel
from .design import CENTRE, LEFT, LOW, NORMS, RIGHT, TOTAL, new_design, prepare
from .factors import SAFE_GROWTH
from .simd import fma, splat, where
from .statistic import COUNT, MEAN, position
from .status import EMPTY, ITERATIONS, OK, RANK, RANK_DEFICIENT, STATUS
from .systems import System, entry, get, in_lane, models_in, set_entry, system_kernel
from .triangular import solve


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
    """Solve each record, and mark those worth refining. Returns how many are marked, or not ok."""
    outputs = solutions.shape[1]
    features = width - outputs
    design = new_design(layout, width)
    factor, work = design.factor, design.work
    notable = 0
    for first in range(0, len(records), models_in(layout)):
        lanes = min(models_in(layout), len(records) - first)
        lost, _, condition = prepare(design, records, first, lanes, width, features, alpha, centred)
        empty = where(entry(work, TOTAL, 0) > 0.0, 0.0, np.nan)
        for output in range(outputs):
            y = features + output
            for j in range(features):
                set_entry(work, LEFT, j, entry(factor, j, y))
            solve(factor, features, work, LEFT)
            at_centre, at_low = splat(0.0), splat(0.0)
            for j in range(features):
                slope = entry(work, LEFT, j) * entry(work, NORMS, y) / entry(work, NORMS, j) + empty
                at_centre, at_low = (
                    fma(slope, entry(work, CENTRE, j), at_centre),
                    fma(slope, entry(work, LOW, j), at_low),
                )
                set_entry(work, LEFT, j, slope)
            nudge = entry(work, LOW, y) - at_low
            set_entry(work, RIGHT, 0, (entry(work, CENTRE, y) - at_centre) + nudge if centred else empty)
            set_entry(work, RIGHT, 1, entry(work, CENTRE, y) + nudge if centred else empty)
            for lane in range(lanes):
                solution = solutions[first + lane, output]
                for j in range(features):
                    solution[j] = get(work, LEFT, j, lane)
                solution[features], solution[features + 1] = get(work, RIGHT, 0, lane), get(work, RIGHT, 1, lane)
        for lane in range(lanes):
            group, missing = first + lane, int(in_lane(lost, lane))
            count, rank = records[group, COUNT], features + centred - missing
            status = EMPTY if count == 0 else RANK_DEFICIENT if missing else OK
            outcomes[group, STATUS], outcomes[group, RANK], outcomes[group, ITERATIONS] = (
                status,
                rank if count else 0,
                0,
            )
            delicate[group] = status == OK and in_lane(condition, lane) > SAFE_GROWTH
            notable += delicate[group] or status != OK
    return notable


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
