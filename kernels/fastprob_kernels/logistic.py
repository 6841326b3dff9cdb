"""Logistic fits: where they start, the two ways to run the Newton loop, and what they leave.

A group that fits in cache is read once and iterated in place by `fit_whole`. Larger ones go in rounds, which Python
drives: `evaluate_pieces` on all threads, then `advance_all`.
"""

import math
from typing import Any

import numpy as np

from .compiler import Floats1, Floats2, Floats3, Indices, Ints1, Ints2, helper, inline, kernel
from .newton_pass import add_panel, new_work, start_pass
from .newton_state import (
    BASE,
    DONE,
    FIRTH,
    GRADIENT,
    HELD,
    LIKELIHOOD,
    LOSS,
    MEMORY,
    ORIGIN,
    PENALTY,
    POINT,
    PROGRESS,
    SCALE,
    STEP,
    TOTALS,
    VECTORS,
    Fit,
    Progresses,
)
from .newton_step import advance, forget, switch_to_firth, try_step
from .simd import prefetch, scratch
from .source import HEIGHT, WEIGHTED, WIDTH, Reader, new_reader, read, set_frame
from .statistic import COUNT, LOG_WEIGHT, MEAN, WEIGHT, position
from .status import EMPTY, ITERATIONS, RANK, STATUS
from .systems import add_row, clear
from .triangular import absorb
from .vecmath import power_of_two_below, two_sum


@helper
def _begin(
    fit: Fit,
    record: Floats1,
    line: Floats1,
    outcome: Ints1,
    basis: int,
    alpha: float,
    centred: bool,
    limit: int,
    trial: bool,
) -> None:
    """Start from the group's record of [X, y], and the `line` and `outcome` of its least-squares solve."""
    progress, vectors, factor, width = fit
    features, mass = width - 1, record[WEIGHT]
    rate, low = record[MEAN + features], record[MEAN + width + features]
    clear(vectors, VECTORS, width)
    clear(factor, width, width)
    forget(fit)
    progress.mass, progress.rate, progress.rows, progress.loss = mass, rate, record[COUNT], np.nan
    progress.goal, progress.status, progress.rank, progress.limit = LIKELIHOOD, outcome[STATUS], outcome[RANK], limit
    progress.nulls, progress.basis = features + centred - outcome[RANK], basis
    progress.centred, progress.trial, progress.may_separate = centred, trial, alpha == 0.0
    progress.by_qr = progress.recentred = progress.thrifty = progress.borrowed = False
    if outcome[STATUS] == EMPTY:
        progress.request = DONE
        return

    ridge = math.sqrt(alpha) / math.sqrt(mass)
    vectors[PENALTY, 0] = not centred  # holds an unused intercept at zero
    fitted, covered, penalised = 0.0, 0.0, 0.0
    for j in range(features):
        size, part = max(ridge, 0.0 if centred else abs(record[MEAN + j])), 0.0
        for i in range(j + 1):
            size = max(size, abs(record[position(width, i, j)]))
        for k in range(j, features):
            part += record[position(width, j, k)] * line[k]
        scale = power_of_two_below(1.0 / size) if size > 1e-307 else 1.0
        vectors[ORIGIN, j + 1], vectors[SCALE, j + 1] = record[MEAN + j] if centred else 0.0, scale
        vectors[PENALTY, j + 1] = (ridge * scale) ** 2
        fitted, covered = fitted + part * part, covered + part * record[position(width, j, features)]
        penalised += (ridge * line[j]) ** 2
    if not centred:
        return

    against = (1.0 - rate) - low
    if rate <= 0.0 or against <= 0.0:
        # Under a penalty, Jeffreys' term is on the intercept alone, and leaves the slopes at zero.
        return switch_to_firth(fit, HELD if alpha else FIRTH)
    # From the null model, Newton's direction is the least-squares line. Its length is nearer right with the
    # variance within the classes, as in discriminant analysis, than with the total.
    vectors[BASE, 0] = math.log(rate / against)
    progress.objective = progress.loss = -rate * math.log(rate) - against * math.log(against)
    if covered > 0.0:
        variance = max(rate * against - covered * covered / fitted, 0.4 * rate * against)
        length = covered / (variance * fitted + penalised)
        for j in range(features):
            vectors[STEP, j + 1] = length * line[j] / vectors[SCALE, j + 1]
    return try_step(fit)


@helper
def _finish(fit: Fit, solution: Floats1, outcome: Ints1, record: Floats1) -> float:
    """Write the answer, with its curvature as a record of X. Returns the log-likelihood."""
    progress, vectors, factor, width = fit
    features = width - 1
    outcome[STATUS], outcome[RANK], outcome[ITERATIONS] = progress.status, progress.rank, progress.passes
    inverse = 1.0 / factor[0, 0] if factor[0, 0] > 0.0 else 0.0
    record[COUNT], record[WEIGHT], record[LOG_WEIGHT] = progress.rows, factor[0, 0] ** 2 * progress.mass, 0.0
    intercept = level = np.nan if progress.status == EMPTY else vectors[POINT, 0]
    for j in range(features):
        origin, scale = vectors[ORIGIN, j + 1], vectors[SCALE, j + 1] or np.nan
        slope, unit = vectors[POINT, j + 1] * scale, inverse / scale if inverse else 0.0
        record[MEAN + j], record[MEAN + features + j] = two_sum(origin, factor[0, j + 1] * unit)
        solution[j], intercept, level = slope, intercept - slope * origin, level + slope * (record[MEAN + j] - origin)
        for i in range(j + 1):
            record[position(features, i, j)] = factor[i + 1, j + 1] * unit
    solution[features], solution[features + 1] = intercept, level
    return float(-progress.loss * progress.mass)


@inline
def _take_frame(reader: Reader, fit: Fit) -> None:
    for j in range(1, fit.width):
        set_frame(reader.frame, j - 1, fit.vectors[ORIGIN, j], fit.vectors[SCALE, j])


@inline
def _prefetch_row(table: Floats2, row: int) -> None:
    first = int(np.intp(table.ctypes.data)) + row * table.strides[0]
    for line in range(first, first + min(table.strides[0], 1024), 64):
        prefetch(line)


@inline
def _fit_each(
    groups: Any, state: Any, space: Any, reader: Reader, nulls: Floats3, alpha: float, centred: bool, limit: int
) -> None:
    starts, stops, records, bases, solutions, outcomes, curvatures, log_likelihoods = groups
    panels, work, sums, totals = space
    source, order, rows, runs, frame, spare = reader
    fit, depth = Fit(state[0][0], state[1], state[2], source[0, WIDTH]), len(spare)
    for span in range(len(starts)):
        _begin(fit, records[span], solutions[span, 0], outcomes[span], bases[span], alpha, centred, limit, False)
        _prefetch_row(records, span + 1)
        _prefetch_row(curvatures, span)
        stale = True
        while fit.progress.request != DONE:
            start_pass(fit.width, sums, totals)
            if stale:
                _take_frame(reader, fit)
            for number, at in enumerate(range(starts[span], stops[span], HEIGHT)):
                count, panel = min(HEIGHT, stops[span] - at), panels[number * depth : (number + 1) * depth]
                if stale:
                    read(Reader(source, order, rows, runs, frame, panel), at, count)
                add_panel(fit, panel, count, source[0, WEIGHTED] != 0, runs, work, sums, totals)
            advance(fit, nulls, sums, totals, work)
            stale = fit.progress.recentred > 0
        log_likelihoods[span] = _finish(fit, solutions[span, 0], outcomes[span], curvatures[span])


@kernel
def fit_whole(
    starts: Ints1,
    stops: Ints1,
    records: Floats2,
    bases: Ints1,
    solutions: Floats3,
    outcomes: Ints2,
    curvatures: Floats2,
    log_likelihoods: Floats1,
    nulls: Floats3,
    alpha: float,
    centred: bool,
    limit: int,
    source: Ints2,
    order: Indices,
) -> int:
    """Fit each span. `solutions` and `outcomes` come in holding its least-squares solve."""
    width, reader, progresses = source[0, WIDTH], new_reader(source, order), np.zeros(1, PROGRESS)
    longest = 1
    for span in range(len(starts)):
        longest = max(longest, stops[span] - starts[span])
    _fit_each(
        (starts, stops, records, bases, solutions, outcomes, curvatures, log_likelihoods),
        (progresses, scratch(VECTORS, max(width, MEMORY)), scratch(width, width)),
        (
            scratch(len(reader.panel) * -(-longest // HEIGHT), HEIGHT),
            new_work(width),
            scratch(width + 1, width),
            np.empty(TOTALS),
        ),
        reader,
        nulls,
        alpha,
        centred,
        limit,
    )
    return 0


@kernel
def begin_all(
    groups: Ints1,
    records: Floats2,
    bases: Ints1,
    solutions: Floats3,
    outcomes: Ints2,
    alpha: float,
    centred: bool,
    limit: int,
    trial: bool,
    progresses: Progresses,
    vectors: Floats3,
    factors: Floats3,
) -> int:
    for i, group in enumerate(groups):
        fit = Fit(progresses[group], vectors[group], factors[group], factors.shape[1])
        _begin(fit, records[i], solutions[i, 0], outcomes[i], bases[i], alpha, centred, limit, trial)
    return 0


@kernel
def evaluate_pieces(
    starts: Ints1,
    stops: Ints1,
    groups: Ints1,
    sums: Floats3,
    totals: Floats2,
    progresses: Progresses,
    vectors: Floats3,
    factors: Floats3,
    source: Ints2,
    order: Indices,
) -> int:
    width, weighted = source[0, WIDTH], source[0, WEIGHTED] != 0
    reader, work = new_reader(source, order), new_work(width)
    for piece, group in enumerate(groups):
        fit = Fit(progresses[group], vectors[group], factors[group], width)
        _take_frame(reader, fit)
        start_pass(width, sums[piece], totals[piece])
        for at in range(starts[piece], stops[piece], HEIGHT):
            count = min(HEIGHT, stops[piece] - at)
            if not read(reader, at, count):
                totals[piece, LOSS] = np.nan
            add_panel(fit, reader.panel, count, weighted, reader.runs, work, sums[piece], totals[piece])
    return 0


@kernel
def advance_all(
    groups: Ints1,
    firsts: Ints1,
    lasts: Ints1,
    sums: Floats3,
    totals: Floats2,
    nulls: Floats3,
    progresses: Progresses,
    vectors: Floats3,
    factors: Floats3,
) -> int:
    """Add up each group's pieces, from firsts[i] up to lasts[i], and advance it."""
    width = factors.shape[1]
    work = scratch(width, width + 1)
    for i, group in enumerate(groups):
        fit = Fit(progresses[group], vectors[group], factors[group], width)
        whole, all_totals = sums[firsts[i]], totals[firsts[i]]
        for piece in range(firsts[i] + 1, lasts[i]):
            part = sums[piece]
            for k in range(TOTALS):
                all_totals[k] = all_totals[k] + totals[piece, k] if k <= LOSS else max(all_totals[k], totals[piece, k])
            add_row(whole, width, 1.0, part, width, 0, width)
            if fit.progress.request == GRADIENT:
                continue
            if fit.progress.by_qr:
                clear(work, width, width + 1)
                for row in range(width):
                    for column in range(row, width):
                        work[column, row + 1] = part[row, column]
                absorb(whole, work, width, width + 1, True)
            else:
                for row in range(width):
                    add_row(whole, row, 1.0, part, row, row, width)
        advance(fit, nulls, whole, all_totals, work)
    return 0


@kernel
def finish_all(
    progresses: Progresses,
    vectors: Floats3,
    factors: Floats3,
    solutions: Floats3,
    outcomes: Ints2,
    curvatures: Floats2,
    log_likelihoods: Floats1,
) -> int:
    for group in range(len(progresses)):
        fit = Fit(progresses[group], vectors[group], factors[group], factors.shape[1])
        log_likelihoods[group] = _finish(fit, solutions[group, 0], outcomes[group], curvatures[group])
    return 0
