"""What follows from a panel's etas: the loss, and each row's pull and curvature.

In `work`, the three rows after the terms' start as eta and its change by the step. See `_weigh` for what replaces them.
"""

import math
from typing import TypeAlias

import numpy as np

from .compiler import Floats1, Floats2, Ints1, helper, inline
from .families import BINOMIAL, STUDENT, bernoulli, has_shape, root_of_odds, row_at, scale_of, shape_terms, unit_of
from .host import LANES
from .links import IDENTITY, LOG, LOGIT, bounded_exp, mean_at, starting_eta, under_log
from .newton_state import (
    CURVATURE,
    FIRMNESS,
    FIT_LOSS,
    GAIN,
    GRADIENT,
    GUESS,
    HARM,
    INEXACT,
    INFORMATION,
    LEVERAGE,
    LOSS,
    MOVE,
    PEARSON,
    POINT,
    ROWS,
    SHAPE_BEND,
    STEP,
    WEIGHTS,
    WRONG,
    Fit,
)
from .reader import HEIGHT
from .simd import (
    Vector,
    absolute,
    fma,
    largest,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    sqrt,
    store,
    total,
    where,
)
from .vecmath import log1p

Ahead: TypeAlias = tuple[Ints1, int]  # rows to prefetch amid the arithmetic: their addresses, and their length in bytes


@inline
def add_totals(totals: Floats1, rows: Vector, weights: Vector, loss: float, firmness: Vector) -> None:
    totals[ROWS] += total(rows)
    totals[WEIGHTS] += total(weights)
    totals[LOSS] += loss
    totals[FIT_LOSS] += loss
    totals[FIRMNESS] += total(firmness)


@inline
def raise_total(totals: Floats1, at: int, values: Vector) -> None:
    totals[at] = max(totals[at], largest(values))


@inline
def leverage(fit: Fit, work: Floats2, r: int) -> Vector:
    """The hat matrix's diagonal for weighted rows, which are used up, over the terms that Jeffreys' prior is on."""
    factor, squares = fit.factor, splat(0.0)
    for j in range(fit.progress.jeffreys):
        value = load(work, j, r)
        for k in range(j):
            value = fma(load(work, k, r), -factor[k, j], value)
        value *= 1.0 / factor[j, j]
        store(work, j, r, value)
        squares = fma(value, value, squares)
    return squares


@inline
def _row_leverage(fit: Fit, panel: Floats2, r: int, root: Vector, work: Floats2) -> Vector:
    for j in range(fit.progress.jeffreys):
        store(work, j, r, root * (load(panel, j - 1, r) if j else splat(fit.progress.centred)))
    return leverage(fit, work, r)


@inline
def _note_margins(fit: Fit, panel: Floats2, count: int, work: Floats2, totals: Floats1) -> None:
    """A row whose y is at neither end of its range has no margin: any change harms it."""
    progress, width = fit.progress, fit.width
    gain = harm = wrong = splat(-np.inf)
    for r in range(0, count, LANES):
        y, used = load(panel, progress.columns - 1, r), load(panel, progress.columns + progress.offset, r) > 0.0
        sign = where(y == progress.top, 1.0, where(y == progress.bottom, -1.0, 0.0))
        change = where(used, load(work, width + 1, r), 0.0)
        gain = maximum(change * sign, gain)
        harm = maximum(where(sign == 0.0, absolute(change), 0.0 - change * sign), harm)
        wrong = maximum(where(used, where(sign == 0.0, np.inf, 0.0 - load(work, width, r) * sign), -np.inf), wrong)
    raise_total(totals, GAIN, gain)
    raise_total(totals, HARM, harm)
    raise_total(totals, WRONG, wrong)


@inline
def _fetch_quarter(ahead: Ahead, quarter: int, r: int) -> None:
    addresses, length = ahead
    for row in range(r, r + LANES if length else r, 4):
        for at in range(0, length, 64):
            prefetch(addresses[np.uint64((quarter * HEIGHT + row) >> 2)] + at)


@inline
def _weigh_logistic(
    fit: Fit, panel: Floats2, count: int, weighted: bool, ahead: Ahead, work: Floats2, totals: Floats1
) -> None:
    """As `_weigh`, in half the time."""
    progress, width, columns = fit.progress, fit.width, fit.progress.columns
    firth = progress.request == LEVERAGE
    unit, root_unit = splat(1.0 / progress.mass), splat(1.0 / math.sqrt(progress.mass))
    rows = weights = losses = product = firmness = move = splat(0.0)
    for r in range(0, count, LANES):
        _fetch_quarter(ahead, 1, r)
        store(work, width + 2, r, root_of_odds(load(work, width, r)))
    for r in range(0, count, LANES):
        _fetch_quarter(ahead, 2, r)
        weight, y, eta = load(panel, columns, r), load(panel, columns - 1, r), load(work, width, r)
        used = weight > 0.0
        change = fma(absolute(eta), -1e-9, absolute(load(work, width + 1, r)))  # less what a huge eta cannot resolve
        move = maximum(where(used, change, 0.0), move)
        loss, excess, residual, deviation = bernoulli(y, eta, load(work, width + 2, r))
        if weighted:
            loss, root = loss + log1p(excess), deviation * root_unit * sqrt(weight)
        else:  # the product of all the 1 + excess, less one
            product, root = fma(product + 1.0, excess * weight, product), deviation * root_unit * weight
        weight *= unit
        pull, weights = weight * residual, weights + weight
        if firth:  # Firth's penalty acts as this much more weight, split between the classes
            extra = _row_leverage(fit, panel, r, root, work) * unit
            pull, root = fma(extra, residual + (0.5 - y), pull), deviation * sqrt(weight + extra)
        rows, losses, firmness = rows + where(used, 1.0, 0.0), fma(weight, loss, losses), fma(root, root, firmness)
        store(work, width, r, pull)
        store(work, width + 1, r, root)
    loss = total(fma(log1p(product), unit, losses))
    add_totals(totals, rows, weights, loss, firmness)
    raise_total(totals, MOVE, move)


@inline
def _starting_mean(fit: Fit, y: Vector) -> Vector:
    """Between y and its average, and inside the link's range."""
    typical, link = fit.progress.typical, fit.progress.link
    mean = fma(y, 0.5, 0.5 * typical)
    if link != IDENTITY:
        mean = maximum(mean * (1.0 / typical), 0.05) * typical
    return minimum(mean, 0.5 + 0.5 * typical) if link >= LOGIT else mean


@inline
def _complete_etas(fit: Fit, panel: Floats2, count: int, ahead: Ahead, work: Floats2) -> None:
    """Add any offset. A GUESS takes eta from y instead, and leaves in work[0] how far that is from the terms' own.

    The log link's means are taken here too: the processor can overlap more rounds of a shorter loop.
    """
    progress, width, columns = fit.progress, fit.width, fit.progress.columns
    harmless = starting_eta(progress.link, splat(progress.typical))  # for rows that are left out
    for r in range(0, count, LANES):
        eta = load(work, width, r) + load(panel, columns, r) if progress.offset else load(work, width, r)
        store(work, width, r, where(load(panel, columns + progress.offset, r) > 0.0, eta, harmless))
    for r in range(0, count if progress.request == GUESS else 0, LANES):
        guess = starting_eta(progress.link, _starting_mean(fit, load(panel, columns - 1, r)))
        store(work, 0, r, guess - load(work, width, r))
        store(work, width, r, guess)
    for r in range(0, count if progress.link == LOG else 0, LANES):
        _fetch_quarter(ahead, 1, r)
        store(work, width + 2, r, bounded_exp(load(work, width, r)))


@inline
def _weigh(
    fit: Fit,
    kind: int,
    link: int,
    request: int,
    panel: Floats2,
    count: int,
    ahead: Ahead,
    work: Floats2,
    totals: Floats1,
) -> None:
    """Replace eta by each row's pull on it, and its change by the root of the row's curvature. Keep the mean next."""
    progress, vectors, _, width = fit
    columns, typical, power = progress.columns, progress.typical, progress.power
    weights_at = columns + progress.offset
    scale = scale_of(kind, vectors[POINT, columns]) if has_shape(kind) else 1.0
    spread, per_mass = scale if kind == STUDENT else progress.spread, 1.0 / progress.mass
    expects = progress.natural or progress.request in (GUESS, INFORMATION) or (progress.firth and request != LEVERAGE)
    rows = weights = losses = pearson = firmness = move = inexact = splat(0.0)
    for r in range(0, count, LANES):
        _fetch_quarter(ahead, 2, r)
        weight, eta = load(panel, weights_at, r), load(work, width, r)
        used = weight > 0.0
        y = where(used, load(panel, columns - 1, r), typical)
        mean = under_log(eta, load(work, width + 2, r)) if link == LOG else mean_at(link, eta)
        row = row_at(kind, power, scale, y, mean)
        unit = splat(1.0) if request == GUESS else unit_of(kind, link, spread, row, eta)
        weight *= per_mass
        curvature = weight * (row.expected if expects else where(row.observed > 0.0, row.observed, row.stand_in * 0.2))
        pull = weight * row.score
        if request == GUESS:
            pull = fma(curvature, load(work, 0, r), pull)
        if request == LEVERAGE:
            extra = _row_leverage(fit, panel, r, sqrt(weight * row.expected), work) * per_mass
            pull = fma(extra * 0.5, row.tilt, pull)
            if kind == BINOMIAL:  # near enough the penalty's own curvature
                curvature = fma(extra, row.expected if link == LOGIT else splat(0.4), curvature)
        rows, weights, losses = rows + where(used, 1.0, 0.0), weights + weight, fma(weight, row.loss, losses)
        pearson, firmness = fma(weight, row.pearson, pearson), fma(curvature * unit, unit, firmness)
        move = maximum(where(used, absolute(load(work, width + 1, r)) / unit, 0.0), move)
        inexact = where(row.observed > 0.0, inexact, inexact + weight * row.stand_in)
        store(work, width, r, pull)
        store(work, width + 1, r, curvature)
        store(work, width + 2, r, mean.value)
    for r in range(0, count if progress.request != GRADIENT else 0, LANES):
        store(work, width + 1, r, sqrt(load(work, width + 1, r)))
    add_totals(totals, rows, weights, total(losses), firmness)
    totals[PEARSON] += total(pearson)
    raise_total(totals, MOVE, move)
    raise_total(totals, INEXACT, inexact)


@helper
def _add_shape(fit: Fit, panel: Floats2, count: int, work: Floats2, sums: Floats2, totals: Floats1) -> None:
    """Its cross terms with the coefficients average zero, and are left for the secant pairs to learn."""
    progress, vectors, _, width = fit
    at = progress.columns
    losses = scores = bends = move = splat(0.0)
    for r in range(0, count, LANES):
        weight = load(panel, at + progress.offset, r) * (1.0 / progress.mass)
        y, mean = load(panel, at - 1, r), load(work, width + 2, r)
        loss, score, bend, unit = shape_terms(progress.kind, progress.power, vectors[POINT, at], y, mean)
        losses, scores, bends = fma(weight, loss, losses), fma(weight, score, scores), fma(weight, bend, bends)
        move = maximum(abs(vectors[STEP, at]) / unit, move)
    totals[LOSS] += total(losses)
    totals[SHAPE_BEND] += total(bends)
    totals[INEXACT] = 1.0
    sums[width, at] += total(scores)
    raise_total(totals, MOVE, move)


@helper
def weigh_panel(
    fit: Fit,
    panel: Floats2,
    count: int,
    weighted: bool,
    ahead: Ahead,
    work: Floats2,
    families: bool | None,
    sums: Floats2,
    totals: Floats1,
) -> None:
    """All that follows from eta alone. Without `families` the likelihood is logistic, with no offset and no GUESS."""
    progress, width = fit.progress, fit.width
    request, pulls, roots = progress.request, width, width + 1
    if progress.may_separate or progress.passes >= 5:
        _note_margins(fit, panel, count, work, totals)
    if families is None:
        _weigh_logistic(fit, panel, count, weighted, ahead, work, totals)
    else:
        _complete_etas(fit, panel, count, ahead, work)
        if progress.link == LOG and request not in (GUESS, LEVERAGE):  # compiled apart, without the others' branches
            _weigh(fit, progress.kind, LOG, CURVATURE, panel, count, ahead, work, totals)
        else:
            _weigh(fit, progress.kind, progress.link, request, panel, count, ahead, work, totals)
        if progress.free_shape and request != GUESS:
            _add_shape(fit, panel, count, work, sums, totals)

    level, intercept = splat(0.0), splat(progress.centred)
    for r in range(0, count, LANES):
        level += load(work, pulls, r)
        store(work, 0, r, load(work, roots, r) * intercept)
    sums[width, 0] += total(level * intercept)
