"""Updating the Laplace posteriors of a stream; `beliefs` has their layout.

Rows that have gone leave only a quadratic, whose curvature was right at the eta that they had then. Where the overall
level of eta moves far, as it does with sorted or rare labels, that alone would be badly wrong. So the past `stiffens`
or slackens as if its rows all lay at its centre: a move is solved against the mean curvature along the way (the
secant), and leaves the curvature at its end (the tangent). With no slopes, that is exact. Growing slopes
carry the past's rows into the tails, where a binomial's curvature is less, and that slackens it too.

What error remains grows with the squares of the rows' lags, which are therefore summed at every move.

`work` has three rows. A move of the mode is in the second.
"""

import math
from typing import Any

import numpy as np

from .beliefs import (
    CENTRED,
    DIAGONAL,
    DISTINCT,
    FLOATING,
    HIGHEST,
    KEPT,
    KIND,
    LINK,
    LOWEST,
    MODE,
    OWED,
    POWER,
    SQUARES,
    STIFFENS,
    THETA,
    UNCONVERGED,
    add_outer,
    add_precision,
    add_prior,
    at_centre,
    cross_slopes,
    diagonal_entry,
    lags_start,
    multiply,
    prior_pull,
    row_start,
    scale_data,
    solve,
    terms_of,
)
from .compiler import Event, Floats1, Floats2, Ints1, event_kernel, helper, inline, kernel
from .families import GAUSSIAN, row_at
from .links import IDENTITY, LOG, LOGIT, mean_at
from .pairs import joined
from .simd import splat
from .statistic import COUNT, FADED, copy_record
from .systems import get, in_lane, put

SLACK = 0.02  # the error allowed in a log stiffening, which makes the O(terms^3) rescaling rare
ROUNDS = 30  # of the search for a secant
LARGEST = 1e60  # of an event's numbers, so that nothing can overflow once the line has begun to change
_FARTHEST = 100.0  # of eta under a curved link; beyond, only the sign of the score matters
_MOST_STIFFENING = 14.0  # as a log; taking the prior back out of so large a multiple leaves ten digits


@helper
def _row(model: Floats2, y: float, eta: float) -> tuple[float, float, float, float, float]:
    """The score, observed and expected information, Pearson's term and tilt, as in `Row`."""
    link = int(model[1, LINK])
    mean = mean_at(link, splat(eta if link == IDENTITY else min(max(eta, -_FARTHEST), _FARTHEST)))
    row = row_at(int(model[1, KIND]), model[1, POWER], model[1, THETA], splat(y), mean)
    score, observed, expected = in_lane(row.score, 0), in_lane(row.observed, 0), in_lane(row.expected, 0)
    return score, observed, expected, in_lane(row.pearson, 0), in_lane(row.tilt, 0)


@helper
def _mode_along(model: Floats2, y: float, eta: float, reach: float) -> tuple[float, float, float]:
    """The move of eta that equals `reach` times the score there; and the information and Pearson's term there.

    It is Newton's method, but a step that fails to shrink fast doubles the move, or halves its bracket.
    """
    move, low, high, last = 0.0, -np.inf, np.inf, 4.0 if model[1, LINK] != IDENTITY else np.inf
    for _ in range(500):
        score, observed, expected, pearson, _ = _row(model, y, eta + move)
        miss = reach * score - move
        step = miss / (1.0 + reach * (observed if observed > 0.0 else expected))
        low, high = (move, high) if miss > 0.0 else (low, move)
        if min(abs(step), high - low) <= 1e-7 * min(abs(move), 1.0) + 1e-15 * (abs(eta) + abs(move)):
            return min(max(move + step, low), high), expected, pearson
        if not (abs(step) < 0.5 * last and low < move + step < high):
            step = 0.5 * (low + high) - move if high - low < np.inf else math.copysign(max(abs(move), 1.0), miss)
        move, last = move + step, abs(step)
    return move, expected, pearson


@helper
def _widening(lines: Floats2, slot: int, model: Floats2, work: Floats2) -> float:
    """What the move adds to the sum of the rows' curvatures times their squared etas, about the centre."""
    terms = terms_of(model)
    for j in range(terms):
        put(work, 2, j, 0, 2.0 * get(lines, slot, MODE + j, 0) + get(work, 1, j, 0))
    held = cross_slopes(model, 0, terms, model[1, DIAGONAL] > 0.0, work, 1, 2)
    return cross_slopes(lines, slot, terms, False, work, 1, 2) - held


@inline
def _slackening(lines: Floats2, slot: int, model: Floats2, bend: float, work: Floats2) -> float:
    """The log of what the move's slopes leave of the curvature along them, whose log has the second derivative `bend`.

    For Gaussian rows it falls at about this rate at first, and in the end as the cube of the slopes.
    """
    widening = _widening(lines, slot, model, work) / lines[slot, row_start(terms_of(model), 0)]
    return -1.5 * math.copysign(math.log1p(0.75 * abs(bend * widening)), widening)  # which is of eta's variance


@helper
def _stiffening(lines: Floats2, slot: int, model: Floats2, work: Floats2) -> tuple[float, float]:
    """The logs of the move's secant and tangent, over the curvature before it."""
    if not (model[1, STIFFENS] and lines[slot, KEPT]):
        return 0.0, 0.0
    terms = terms_of(model)
    level, move = at_centre(lines, slot, terms, lines, slot, MODE), at_centre(lines, slot, terms, work, 1, 0)
    before, after = _row(model, 1.0, level), _row(model, 1.0, level + move)
    start, bend = before[2] + FADED, (after[4] - before[4]) / move if abs(move) > 1e-9 else 0.0
    tangent = math.log((after[2] + FADED) / start)
    secant = 0.5 * tangent
    if bend < -1e-4:
        tangent += _slackening(lines, slot, model, max(bend, -1.0), work)
    if abs(move) > 0.2:
        points, summed = int(min(8.0 * abs(move), 400.0)) + 2, FADED
        for point in range(points):
            summed += _row(model, 1.0, level + move * (point + 0.5) / points)[2]
        secant = math.log(summed / points / start)
    most = _MOST_STIFFENING
    return min(max(secant, -most), most), min(max(tangent, -most), most)


@inline
def next_try(miss: Any, last_miss: Any, last_step: Any) -> Any:
    """A step towards the log stiffening that equals the secant of the move that it allows. Arrays will do."""
    return np.minimum(np.maximum(miss / np.maximum((last_miss - miss) / last_step, 0.5), -2.0), 2.0)


@inline
def _scale_move(size: float, work: Floats2) -> None:
    for j in range(work.shape[1]):
        put(work, 1, j, 0, size * get(work, 1, j, 0))


@helper
def _lag_by_product(lines: Floats2, slot: int, model: Floats2, work: Floats2) -> None:
    """Add the move to the rows' lags, given the precision times the move in the first row."""
    terms, floating = terms_of(model), int(model[1, FLOATING])
    if model[1, DIAGONAL]:
        for j in range(terms):
            held = get(model, 0, row_start(terms, j) + j, 0) if j >= floating else 0.0
            put(work, 2, j, 0, held * get(work, 1, j, 0))
    else:
        copy_record(work[1], work[2])
        multiply(model, 0, terms, floating, work, 2)
    at, squares = lags_start(terms), 0.0
    for j in range(terms):
        before = get(lines, slot, at + 1 + j, 0)
        after = before + (get(work, 0, j, 0) - get(work, 2, j, 0))
        put(lines, slot, at + 1 + j, 0, after)
        squares += get(work, 1, j, 0) * (before + after)
    put(lines, slot, at, 0, get(lines, slot, at, 0) + squares)


@helper
def _lag(lines: Floats2, slot: int, model: Floats2, work: Floats2) -> None:
    copy_record(work[1], work[0])
    multiply(lines, slot, terms_of(model), 0, work, 0)
    _lag_by_product(lines, slot, model, work)


@helper
def _move(lines: Floats2, slot: int, model: Floats2, stiffening: float, work: Floats2) -> None:
    for j in range(terms_of(model)):
        put(lines, slot, MODE + j, 0, get(lines, slot, MODE + j, 0) + get(work, 1, j, 0))
    lines[slot, OWED] += stiffening
    if abs(lines[slot, OWED]) > SLACK:
        scale_data(lines, slot, model, math.exp(lines[slot, OWED]), work)
        lines[slot, OWED] = 0.0


@helper
def _settle(lines: Floats2, slot: int, model: Floats2, work: Floats2) -> None:
    """Find the mode again after forgetting. A line with no data becomes the prior."""
    kept, terms = lines[slot, KEPT], terms_of(model)
    if kept < FADED:
        copy_record(model[0], lines[slot])
    elif kept != 1.0:
        energy = prior_pull(lines, slot, model, work, 1)
        scale_data(lines, slot, model, kept, work)
        fall = solve(lines, slot, terms, work, 1) * (1.0 - kept) ** 2
        lines[slot, SQUARES], lines[slot, KEPT] = kept * (lines[slot, SQUARES] - energy) + energy - fall, 1.0
        lines[slot, UNCONVERGED] *= kept
        _scale_move(kept - 1.0, work)
        _lag(lines, slot, model, work)
        _move(lines, slot, model, min(_stiffening(lines, slot, model, work)[1], -math.log(kept)), work)


@helper
def _eta(lines: Floats2, slot: int, x: Event) -> float:
    eta = get(lines, slot, MODE, 0)
    for j in range(len(x)):
        eta += x[j] * get(lines, slot, MODE + 1 + j, 0)
    return float(eta)


@inline
def _is_sound(model: Floats2, x: Event) -> bool:
    sound = len(x) == terms_of(model) - 1
    for j in range(len(x)):
        sound &= abs(x[j]) < LARGEST
    return sound


@inline
def _is_lost(lines: Floats2, slot: int, model: Floats2) -> bool:
    """Have Gaussian rows below zero sent a log link's level so low that no row could pull it back?"""
    at = row_start(terms_of(model), 0)
    return bool(model[1, KIND] == GAUSSIAN and model[1, LINK] == LOG and lines[slot, at] < 1e-29 and model[1, FLOATING])


@inline
def _put_event(model: Floats2, x: Event, times: float, work: Floats2, row: int) -> None:
    put(work, row, 0, 0, times * model[1, CENTRED])
    for j in range(len(x)):
        put(work, row, j + 1, 0, times * x[j])


@helper
def _learn(
    lines: Floats2, slot: int, model: Floats2, x: Event, y: float, offset: float, weight: float, work: Floats2
) -> None:
    terms = terms_of(model)
    if not lines[slot, KEPT] and model[1, FLOATING]:
        lines[slot, MODE] -= _eta(lines, slot, x) + offset
        for j in range(1, terms):
            lines[slot, row_start(terms, 0) + j] = x[j - 1]
    eta, applied, last_miss, step = _eta(lines, slot, x) + offset, 0.0, 0.0, 0.0
    for attempt in range(ROUNDS):
        _put_event(model, x, 1.0, work, 1)
        variance = solve(lines, slot, terms, work, 1)
        move, information, pearson = _mode_along(model, y, eta, weight * variance)
        size = move / variance if variance else 0.0
        _scale_move(size, work)
        secant, tangent = _stiffening(lines, slot, model, work)
        miss = secant - applied
        if abs(miss) <= SLACK or attempt == ROUNDS - 1:
            break
        step, last_miss = next_try(miss, last_miss if attempt else miss + 1.0, step if attempt else 1.0), miss
        scale_data(lines, slot, model, math.exp(step), work)
        applied += step
    if lines[slot, KEPT]:
        _put_event(model, x, size, work, 0)
        _lag_by_product(lines, slot, model, work)
    _move(lines, slot, model, tangent - applied, work)
    _put_event(model, x, 1.0, work, 0)
    if not model[1, CENTRED]:
        lines[slot, row_start(terms, 0)] += weight * information
        if model[1, LINK] != LOGIT:  # there the two are equal
            lines[slot, lags_start(terms) + 1] += weight * (_row(model, y, eta + move)[1] - information)
    add_outer(lines, slot, model, weight * information, work, 0)
    lines[slot, SQUARES], lines[slot, KEPT] = lines[slot, SQUARES] + weight * pearson + size * move, 1.0


@event_kernel
def learn_event(
    lines: Floats2,
    slot: int,
    model: Floats2,
    x: Event,
    y: float,
    offset: float,
    weight: float,
    keep: float,
    share: float,
) -> bool:
    """Fade the line by `keep`, then learn `share` of a row. False, with nothing changed, if the row is unsound."""
    in_range = model[1, LOWEST] <= y <= model[1, HIGHEST] and abs(y) + abs(offset) + weight < LARGEST
    if not (in_range and weight > 0.0 and _is_sound(model, x)):
        return False
    work = np.empty((3, terms_of(model)))
    lines[slot, COUNT], lines[slot, KEPT] = lines[slot, COUNT] * keep, lines[slot, KEPT] * keep
    _settle(lines, slot, model, work)
    if weight * share > FADED:
        if _is_lost(lines, slot, model):  # begin again, and own up to the rows that are left out
            lines[slot, KEPT], lines[slot, UNCONVERGED] = 0.0, lines[slot, UNCONVERGED] + lines[slot, COUNT]
        lines[slot, DISTINCT] = joined(lines[slot, COUNT], lines[slot, DISTINCT], share, 0.0)
        lines[slot, COUNT] += share
        _learn(lines, slot, model, x, y, offset, weight * share, work)
    return True


@event_kernel
def event_eta(lines: Floats2, slot: int, model: Floats2, x: Event) -> float:
    """Eta at the mode, less any offset. NaN if x is unsound."""
    if not _is_sound(model, x):
        return np.nan
    return _eta(lines, slot, x) if lines[slot, KEPT] else _eta(model, 0, x)


@kernel
def settle(lines: Floats2, energies: Floats1, model: Floats2) -> int:
    """Find each line's mode, and twice the prior's energy there."""
    work = np.empty((3, terms_of(model)))
    for slot in range(len(lines)):
        _settle(lines, slot, model, work)
        energies[slot] = prior_pull(lines, slot, model, work, 1)
    return 0


@kernel
def stiffen(lines: Floats2, logs: Floats1, model: Floats2) -> int:
    work = np.empty((3, terms_of(model)))
    for slot in range(len(lines)):
        scale_data(lines, slot, model, math.exp(logs[slot]), work)
    return 0


@inline
def _put_move(starts: Floats2, ends: Floats2, slot: int, work: Floats2) -> None:
    for j in range(work.shape[1]):
        work[1, j] = ends[slot, MODE + j] - starts[slot, MODE + j]


@kernel
def measure_moves(pasts: Floats2, lines: Floats2, measures: Floats2, model: Floats2) -> int:
    """The log secant and tangent of the move from each past's mode to its line's."""
    work = np.empty((3, terms_of(model)))
    for slot in range(len(lines)):
        _put_move(pasts, lines, slot, work)
        measures[slot, 0], measures[slot, 1] = _stiffening(pasts, slot, model, work)
    return 0


@kernel
def add_lags(pasts: Floats2, lines: Floats2, model: Floats2) -> int:
    """Add to each past's lags the move from its mode to its line's."""
    work = np.empty((3, terms_of(model)))
    for slot in range(len(lines)):
        _put_move(pasts, lines, slot, work)
        _lag(pasts, slot, model, work)
    return 0


@helper
def _lag_of_indicators(lines: Floats2, slot: int, model: Floats2) -> float:
    """The most, over the columns of zeros and ones, of its own rows' squared lags times its standard error."""
    terms = terms_of(model)
    first, lags, worst = row_start(terms, 0), lags_start(terms), 0.0
    for j in range(1, terms):
        precision = diagonal_entry(lines, slot, terms, j)
        squares = precision - diagonal_entry(model, 0, terms, j)
        # Such a column's sum is that of its squares. With no intercept the sum is unknown, so any column may be one.
        total = lines[slot, first] * lines[slot, first + j] if model[1, CENTRED] else squares
        if abs(squares - total) < 0.01 * total and total > 1e-6 * precision:
            worst = max(worst, lines[slot, lags + 1 + j] ** 2 / total / math.sqrt(precision))
    return worst


@kernel
def measure_lags(lines: Floats2, measures: Floats2, model: Floats2) -> int:
    """Four numbers for each line, at a dispersion of 1.

    They are the part of its squared lags that the columns explain, `_lag_of_indicators`, the squared length of the
    prior's pull in standard errors, and Pearson's statistic.
    """
    terms = terms_of(model)
    work = np.empty((3, terms))
    for slot in range(len(lines)):
        copy_record(lines[slot, lags_start(terms) + 1 :], work[0])
        work[0, 0] *= model[1, CENTRED]
        measures[slot, 0] = solve(lines, slot, terms, work, 0)
        measures[slot, 1] = _lag_of_indicators(lines, slot, model)
        energy = prior_pull(lines, slot, model, work, 1)
        measures[slot, 2], measures[slot, 3] = solve(lines, slot, terms, work, 1), lines[slot, SQUARES] - energy
    return 0


@kernel
def sum_curvatures(groups: Ints1, y: Floats1, etas: Floats1, weights: Floats1, sums: Floats2, model: Floats2) -> int:
    """Add to each row's group its expected information, and what the observed exceeds that by."""
    for i in range(len(groups)):
        _, observed, expected, _, _ = _row(model, y[i], etas[i])
        sums[groups[i], 0] += weights[i] * expected
        sums[groups[i], 1] += weights[i] * (observed - expected)
    return 0


@kernel
def add_data(lines: Floats2, others: Floats2, times: Floats1, model: Floats2) -> int:
    """Add a multiple of the other lines' precisions, less the prior's."""
    work = np.empty((3, terms_of(model)))
    for slot in range(len(lines)):
        if times[slot] < 0.0:  # additions come first
            add_prior(lines, slot, model, -times[slot], work)
        if times[slot]:
            add_precision(lines, slot, model, times[slot], others, slot, 0, work)
        if times[slot] > 0.0:
            add_prior(lines, slot, model, -times[slot], work)
    return 0


@kernel
def unite(lines: Floats2, others: Floats2, model: Floats2) -> int:
    """Multiply each settled line by the other, and divide by the prior. Counts and lags are left as they were."""
    terms = terms_of(model)
    work = np.empty((3, terms))
    for slot in range(len(lines)):
        _put_move(lines, others, slot, work)
        squares = multiply(others, slot, terms, 0, work, 1) - prior_pull(lines, slot, model, work, 2)
        for j in range(terms):
            work[1, j] += work[2, j]
        add_precision(lines, slot, model, 1.0, others, slot, 0, work)
        add_prior(lines, slot, model, -1.0, work)
        lines[slot, SQUARES] += others[slot, SQUARES] + squares - solve(lines, slot, terms, work, 1)
        lines[slot, UNCONVERGED] += others[slot, UNCONVERGED]
        _move(lines, slot, model, 0.0, work)
    return 0
