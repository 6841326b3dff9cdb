"""Iterative refinement of least squares, with the residuals r and X'r in twice the precision."""

import numpy as np

from .compiler import Flags1, Floats3, GivenFloats2, Indices, Ints1, Ints2, inline, kernel
from .design import CENTRE, LEFT, NORMS, RIGHT, new_design, prepare
from .host import LANES
from .reader import HEIGHT, new_reader, read
from .simd import Vector, fma, load, scratch, splat, store, total
from .source import WIDTH
from .statistic import MEAN, WEIGHT
from .systems import System, clear, get, in_lane, models_in, put, system_kernel
from .triangular import solve, solve_transposed
from .vecmath import add_product, two_sum


@inline
def _exact_total(high: Vector, low: Vector) -> tuple[float, float]:
    result, error = 0.0, total(low)
    for lane in range(LANES):
        result, part = two_sum(result, in_lane(high, lane))
        error += part
    return result, error


@kernel
def residual_sums(
    starts: Ints1,
    stops: Ints1,
    groups: Ints1,
    sums: Floats3,
    records: GivenFloats2,
    solutions: Floats3,
    centred: bool,
    source: Ints2,
    order: Indices,
) -> int:
    """For each span and output, [X - mean, 1]'Wr: the rounded sums, then their errors."""
    width, outputs = source[0, WIDTH], solutions.shape[1]
    features = width - outputs
    terms = features + 1
    reader, partial = new_reader(source, order), scratch(outputs, 2 * terms * LANES)
    panel = reader.panel
    for span in range(len(starts)):
        group = groups[span]
        clear(partial, outputs, 2 * terms * LANES)
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            read(reader, at, count)
            for output in range(outputs):
                solution = solutions[group, output]
                for r in range(0, count, LANES):
                    high, low = two_sum(load(panel, features + output, r), splat(-solution[features]))
                    for j in range(features):
                        high, low = add_product(high, low, load(panel, j, r), splat(-solution[j]))
                    high, low = two_sum(high, low)
                    weight = load(panel, width, r)
                    high, low = add_product(splat(0.0), low * weight, high, weight)
                    for j in range(terms):
                        x, a, b = load(panel, j, r) if j < features else splat(1.0), j * LANES, (terms + j) * LANES
                        sum_high, sum_low = add_product(load(partial, output, a), load(partial, output, b), x, high)
                        store(partial, output, a, sum_high)
                        store(partial, output, b, fma(x, low, sum_low))
        for output in range(outputs):
            level_high = load(partial, output, features * LANES)
            level_low = load(partial, output, (terms + features) * LANES)
            for j in range(terms):
                mean = records[group, MEAN + j] if centred and j < features else 0.0
                high, low = load(partial, output, j * LANES), load(partial, output, (terms + j) * LANES)
                high, low = add_product(high, fma(level_low, -mean, low), level_high, splat(-mean))
                sums[span, output, j], sums[span, output, terms + j] = _exact_total(high, low)
    return 0


@kernel
def merge_residual_sums(targets: Ints1, others: Floats3, sums: Floats3) -> int:
    terms = sums.shape[2] // 2
    for i in range(len(targets)):
        for output in range(sums.shape[1]):
            a, b = sums[targets[i], output], others[i, output]
            for j in range(terms):
                a[j], error = two_sum(a[j], b[j])
                a[terms + j] += b[terms + j] + error
    return 0


@system_kernel
def correct(
    records: GivenFloats2,
    solutions: Floats3,
    sums: Floats3,
    moving: Flags1,
    alpha: float,
    centred: bool,
    width: int,
    layout: System,
) -> int:
    """Apply the corrections that `sums` call for. Returns how many were large enough to deserve another."""
    outputs = solutions.shape[1]
    features = width - outputs
    design = new_design(layout, width)
    factor, work = design.factor, design.work
    marked = 0
    for first in range(0, len(records), models_in(layout)):
        lanes = min(models_in(layout), len(records) - first)
        prepare(design, records, first, width, features, alpha, centred)
        for lane in range(lanes):
            moving[first + lane] = False
        for output in range(outputs):
            for lane in range(lanes):
                given, weight = sums[first + lane, output], records[first + lane, WEIGHT]
                level = given[features] + given[-1] if centred else 0.0
                for j in range(features):
                    pull = (given[j] + given[features + 1 + j]) - level * records[first + lane, MEAN + width + j]
                    pull -= alpha * solutions[first + lane, output, j]
                    put(work, RIGHT, j, lane, pull / weight / get(work, NORMS, j, lane))
            solve_transposed(factor, features, work, RIGHT, LEFT)
            solve(factor, features, work, LEFT)
            for lane in range(lanes):
                given, solution = sums[first + lane, output], solutions[first + lane, output]
                weight, spread = records[first + lane, WEIGHT], get(work, NORMS, features + output, lane)
                # At the ends of float64's range the sums cannot be trusted, and the QR answer stands.
                usable, change, size = 1e-80 < weight < 1e80 and 1e-80 < spread < 1e80, 0.0, 0.0
                for j in range(features):
                    usable &= 1e-80 < get(work, NORMS, j, lane) < 1e80 and np.isfinite(get(work, LEFT, j, lane))
                if not usable:
                    continue
                shift = (given[features] + given[-1]) / weight
                for j in range(features):
                    step, norm = get(work, LEFT, j, lane), get(work, NORMS, j, lane)
                    change, size = max(change, abs(step)), max(size, abs(solution[j]) * norm)
                    solution[j] += step / norm
                    shift -= step / norm * get(work, CENTRE, j, lane)
                solution[features] += shift if centred else 0.0
                moving[first + lane] |= change > 1e-8 * size
        for lane in range(lanes):
            marked += moving[first + lane]
    return marked
