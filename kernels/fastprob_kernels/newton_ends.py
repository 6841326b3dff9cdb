"""Where a Newton fit starts, and what it leaves."""

import math
from typing import NamedTuple

import numpy as np

from .compiler import Floats1, Floats2, Floats3, Ints1, Ints2, helper, inline
from .families import BINOMIAL, GAMMA, GAUSSIAN, INVERSE_GAUSSIAN, NEGATIVE_BINOMIAL, STUDENT, has_shape
from .links import IDENTITY, INVERSE, LOGIT, PROBIT, starting_eta
from .newton_direction import try_step
from .newton_state import (
    BASE,
    DONE,
    GUESS,
    HOME,
    INFORMATION,
    LOSS_SUM,
    MASS,
    ORIGIN,
    PEARSON_SUM,
    PENALTY,
    POINT,
    SCALE,
    SHAPE,
    STEP,
    THRESHOLD,
    VECTORS,
    Fit,
    Problem,
)
from .newton_step import forget, switch_to_firth
from .simd import splat
from .statistic import COUNT, LOG_WEIGHT, MEAN, WEIGHT, body, position
from .status import EMPTY, ITERATIONS, NOT_CONVERGED, RANK, STATUS
from .systems import clear, in_lane
from .vecmath import power_of_two_below, two_sum

NULLS, PRIOR = range(2)  # columns of `places`


class Start(NamedTuple):
    """Each group's least-squares problem, of y and any offset on X."""

    records: Floats2
    lines: Floats3  # its solutions, or those with no slopes; for a warm start, the solutions to start from
    outcomes: Ints2
    places: Ints2  # in `Holds`
    shapes: Floats1  # given, or to start from; NaN to work one out


@inline
def _take_settings(fit: Fit, problem: Problem, mass: float) -> None:
    progress, columns, classes = fit.progress, fit.progress.columns, problem.classes
    progress.kind, progress.link, progress.power, progress.classes = problem.kind, problem.link, problem.power, classes
    progress.bottom, progress.top, progress.natural = problem.bottom, problem.top, problem.natural
    progress.free_shape, progress.offset, progress.centred = problem.free_shape, problem.offset, problem.centred
    progress.precise, progress.limit, progress.trial = problem.precise, problem.max_iter, problem.share < 1.0
    progress.mass, progress.prior_unit = mass, math.sqrt(problem.share) / math.sqrt(mass)
    progress.firth, progress.sparse = problem.jeffreys and not progress.trial, problem.l1 > 0.0
    progress.may_separate = not (problem.holds_slopes or progress.firth) and problem.bottom == 0.0
    # Where a prior holds the slopes, and Jeffreys' only steps in for lack of an optimum, it is on the intercept alone.
    progress.jeffreys = classes if problem.holds_slopes and not problem.jeffreys else classes * columns
    progress.ties = 0 if classes == 1 else 1 if progress.sparse else columns
    progress.by_qr = progress.recentred = progress.thrifty = progress.borrowed = False
    progress.strength, progress.weights = 0.5, 0.0


@inline
def _set_frame(fit: Fit, problem: Problem, record: Floats1, width: int) -> None:
    vectors, classes, unit = fit.vectors, problem.classes, fit.progress.prior_unit
    ridge = math.sqrt(problem.alpha) * unit
    for k in range(classes):
        vectors[PENALTY, k] = not problem.centred  # holds an unused intercept at zero
    for j in range(fit.progress.columns - 1):
        size = max(ridge, 0.0 if problem.centred else abs(record[MEAN + j]))
        for i in range(j + 1):
            size = max(size, abs(record[position(width, i, j)]))
        scale = power_of_two_below(1.0 / size) if size > 1e-307 else 1.0
        for at in range((j + 1) * classes, (j + 2) * classes):
            vectors[ORIGIN, at], vectors[SCALE, at] = record[MEAN + j] if problem.centred else 0.0, scale
            vectors[PENALTY, at], vectors[THRESHOLD, at] = (ridge * scale) ** 2, problem.l1 * unit * scale * unit


@inline
def _start_logistic(fit: Fit, problem: Problem, record: Floats1, line: Floats1, rate: float, against: float) -> None:
    """From the null model, Newton's direction is the least-squares line.

    Its length is nearer right with the variance within the classes, as in discriminant analysis, than with the total.
    """
    progress, vectors, _, width = fit
    features, ridge = width - 1, math.sqrt(problem.alpha) * progress.prior_unit
    fitted, covered, penalised = 0.0, 0.0, 0.0
    for j in range(features):
        part = 0.0
        for k in range(j, features):
            part += record[position(width, j, k)] * line[k]
        fitted, covered = fitted + part * part, covered + part * record[position(width, j, features)]
        penalised += (ridge * line[j]) ** 2
    vectors[BASE, 0], progress.strength = math.log(rate / against), math.sqrt(rate * against)
    progress.objective = progress.loss = -rate * math.log(rate) - against * math.log(against)
    if covered > 0.0:
        variance = max(rate * against - covered * covered / fitted, 0.4 * rate * against)
        length = covered / (variance * fitted + penalised)
        for j in range(features):
            vectors[STEP, j + 1] = length * line[j] / vectors[SCALE, j + 1]
    try_step(fit)


@inline
def _start_on_line(fit: Fit, problem: Problem, lines: Floats2) -> None:
    """A given one, or that of least squares, whose second output is the offset."""
    vectors, features = fit.vectors, fit.progress.columns - 1
    for output in range(1 if problem.warm else len(lines)):
        line, sign = lines[output], 1.0 - 2.0 * output
        vectors[BASE, 0] += sign * line[features if problem.warm else features + 1]
        for j in range(features):
            vectors[BASE, j + 1] += sign * line[j] / vectors[SCALE, j + 1]
            vectors[BASE, 0] += line[j] * vectors[ORIGIN, j + 1] if problem.warm else 0.0
    forget(fit)


@inline
def _size_up(fit: Fit, problem: Problem, record: Floats1, width: int, shape: float) -> None:
    """Set a typical mean, which is inside the link's range; y's spread; and a shape to start from."""
    progress, features = fit.progress, fit.progress.columns - 1
    mean, spread = record[MEAN + features], 0.0
    for i in range(features + 1):
        spread = max(spread, abs(record[position(width, i, features)]))
    progress.spread = spread or abs(mean) or 1.0
    continuous = problem.kind in (GAUSSIAN, GAMMA, INVERSE_GAUSSIAN, STUDENT)
    if continuous and not (progress.spread > 1e-152 and abs(mean) + progress.spread < 1e152):
        progress.status = NOT_CONVERGED  # the squares of y would leave float64's range
    if problem.kind == BINOMIAL or problem.link >= LOGIT:
        progress.typical = min(mean, 1.0 - 1e-15) if 0.0 < mean < 1.0 else 0.5
    elif mean > 0.0 or (problem.kind in (GAUSSIAN, STUDENT) and mean < 0.0 and problem.link in (IDENTITY, INVERSE)):
        progress.typical = mean
    else:
        progress.typical = progress.spread
    if has_shape(problem.kind) and shape != shape:
        unexplained = abs(record[position(width, features, features)])
        if problem.kind == NEGATIVE_BINOMIAL:
            shape = math.sqrt(max((unexplained / mean) ** 2 - 1.0 / mean, 0.2 / mean) * 0.7) if mean > 0.0 else 0.0
        elif problem.kind == STUDENT:
            shape = math.log(max(unexplained * 0.7, progress.spread * 1e-3))
    if has_shape(problem.kind):
        fit.vectors[BASE, features + 1] = fit.vectors[HOME, features + 1] = shape


@helper
def begin(fit: Fit, problem: Problem, start: Start, group: int) -> None:
    progress, vectors, factor, terms = fit
    record, lines, outcome = start.records[group], start.lines[group], start.outcomes[group]
    features, mass, centred = lines.shape[1] - 2, record[WEIGHT], problem.centred
    width = features + 1 + problem.offset
    clear(vectors, VECTORS, terms)
    clear(factor, terms, terms)
    forget(fit)
    progress.columns, progress.rows, progress.loss, progress.pearson = features + 1, record[COUNT], np.nan, np.nan
    progress.status, progress.rank, progress.nulls = outcome[STATUS], outcome[RANK], features + centred - outcome[RANK]
    progress.basis, progress.prior = start.places[group, NULLS], start.places[group, PRIOR]
    _take_settings(fit, problem, mass)
    if outcome[STATUS] == EMPTY:
        progress.request = DONE
        return None
    _set_frame(fit, problem, record, width)
    if problem.classes > 1:
        progress.request = GUESS
        return None

    _size_up(fit, problem, record, width, start.shapes[group])
    rate, half = record[MEAN + features], 0.5 / mass
    against, offset = (1.0 - rate) - record[MEAN + width + features], record[MEAN + width - 1] * problem.offset
    logistic = problem.kind == BINOMIAL and problem.link == LOGIT
    if centred:
        firths = (rate + half) / (1.0 + 2.0 * half) if problem.kind == BINOMIAL else rate + half
        level = math.log((rate + half) / (against + half)) if logistic else _eta_of(problem.link, firths)
        vectors[HOME, 0] = level - offset
        at_an_end = rate <= problem.bottom or (problem.top == 1.0 and against <= 0.0)
        if at_an_end and not problem.holds_intercept:
            switch_to_firth(fit)
            progress.status = outcome[STATUS] if problem.jeffreys and not progress.trial else progress.status
            return None
    if problem.warm or (problem.link == IDENTITY and problem.kind in (GAUSSIAN, STUDENT)):
        progress.strength = 1.0 / progress.spread if problem.kind == STUDENT else 1.0
        return _start_on_line(fit, problem, lines)
    if logistic and not problem.offset:
        if centred and rate > 0.0 and against > 0.0:
            _start_logistic(fit, problem, record, lines[0], rate, against)
        if progress.firth:
            forget(fit)
        return None
    vectors[BASE, 0] = (_eta_of(problem.link, progress.typical) - offset) if centred else 0.0
    forget(fit)
    if not progress.firth:
        progress.request = GUESS if features or problem.offset else INFORMATION
    return None


@helper
def _eta_of(link: int, mean: float) -> float:
    eta = float(in_lane(starting_eta(link, splat(mean)), 0))
    for _ in range(3 if link == PROBIT and abs(eta) < 3.0 else 0):
        eta -= (0.5 * math.erfc(-eta / math.sqrt(2)) - mean) * math.sqrt(2 * math.pi) * math.exp(0.5 * eta * eta)
    return eta


@inline
def _write_curvature(fit: Fit, record: Floats1) -> None:
    """As a record of X, whose weight is the intercept's curvature."""
    progress, vectors, factor, _ = fit
    features = progress.columns - 1
    inverse = 1.0 / factor[0, 0] if factor[0, 0] > 0.0 else 0.0
    record[WEIGHT] = factor[0, 0] ** 2 * progress.mass
    for j in range(features):
        unit = inverse / vectors[SCALE, j + 1] if inverse else 0.0
        record[MEAN + j], record[MEAN + features + j] = two_sum(vectors[ORIGIN, j + 1], factor[0, j + 1] * unit)
        for i in range(j + 1):
            record[position(features, i, j)] = factor[i + 1, j + 1] * unit


@inline
def _write_class_curvature(fit: Fit, record: Floats1) -> None:
    """As a record's head, whose mean is the origin, and then the factor over all the terms, about that origin."""
    progress, vectors, factor, width = fit
    features = progress.columns - 1
    record[WEIGHT], at = progress.mass, body(features)
    for j in range(features):
        record[MEAN + j], record[MEAN + features + j] = vectors[ORIGIN, (j + 1) * progress.classes], 0.0
    for i in range(width):
        for j in range(i, width):
            record[at], at = factor[i, j] / (vectors[SCALE, j] or 1.0), at + 1


@helper
def finish(fit: Fit, solutions: Floats2, outcome: Ints1, record: Floats1, measures: Floats1) -> None:
    progress, vectors, _, width = fit
    features, classes = progress.columns - 1, progress.classes
    outcome[STATUS], outcome[RANK], outcome[ITERATIONS] = progress.status, progress.rank, progress.passes
    record[COUNT], record[LOG_WEIGHT] = progress.rows, 0.0
    if classes == 1:
        _write_curvature(fit, record)
    else:
        _write_class_curvature(fit, record)
    for k in range(classes):
        intercept = level = np.nan if progress.status == EMPTY else vectors[POINT, k]
        for j in range(features):
            at = (j + 1) * classes + k
            origin, slope = vectors[ORIGIN, at], vectors[POINT, at] * (vectors[SCALE, at] or np.nan)
            solutions[k, j], intercept = slope, intercept - slope * origin
            level += slope * (record[MEAN + j] - origin)
        solutions[k, features], solutions[k, features + 1] = intercept, level
    measures[LOSS_SUM], measures[PEARSON_SUM] = progress.loss * progress.mass, progress.pearson * progress.mass
    measures[MASS] = progress.weights * progress.mass
    measures[SHAPE] = vectors[POINT, width - 1] if has_shape(progress.kind) else np.nan
