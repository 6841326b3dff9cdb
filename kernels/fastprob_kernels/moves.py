"""Moving the mode of a stream's Laplace posterior; `beliefs` has its layout.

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
    DIAGONAL,
    FLOATING,
    KEPT,
    KIND,
    LINK,
    MODE,
    OWED,
    POWER,
    SQUARES,
    STIFFENS,
    THETA,
    UNCONVERGED,
    at_centre,
    cross_slopes,
    lags_start,
    multiply,
    prior_pull,
    row_start,
    scale_data,
    solve,
    terms_of,
)
from .compiler import Floats2, helper, inline
from .families import row_at
from .links import IDENTITY, mean_at
from .simd import splat
from .statistic import FADED, copy_record
from .systems import get, in_lane, put

SLACK = 0.02  # the error allowed in a log stiffening, which makes the O(terms^3) rescaling rare
ROUNDS = 30  # of the search for a secant
_FARTHEST = 100.0  # of eta under a curved link; beyond, only the sign of the score matters
MOST_STIFFENING = 14.0  # as a log; taking the prior back out of so large a multiple leaves ten digits


@helper
def row_terms(model: Floats2, y: float, eta: float) -> tuple[float, float, float, float, float]:
    """The score, observed and expected information, Pearson's term and tilt, as in `Row`."""
    link = int(model[1, LINK])
    mean = mean_at(link, splat(eta if link == IDENTITY else min(max(eta, -_FARTHEST), _FARTHEST)))
    row = row_at(int(model[1, KIND]), model[1, POWER], model[1, THETA], splat(y), mean)
    score, observed, expected = in_lane(row.score, 0), in_lane(row.observed, 0), in_lane(row.expected, 0)
    return score, observed, expected, in_lane(row.pearson, 0), in_lane(row.tilt, 0)


@helper
def mode_along(model: Floats2, y: float, eta: float, reach: float) -> tuple[float, float, float]:
    """The move of eta that equals `reach` times the score there; and the information and Pearson's term there.

    It is Newton's method, but a step that fails to shrink fast doubles the move, or halves its bracket.
    """
    move, low, high, last = 0.0, -np.inf, np.inf, 4.0 if model[1, LINK] != IDENTITY else np.inf
    for _ in range(500):
        score, observed, expected, pearson, _ = row_terms(model, y, eta + move)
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
def stiffening_of(lines: Floats2, slot: int, model: Floats2, work: Floats2) -> tuple[float, float]:
    """The logs of the move's secant and tangent, over the curvature before it."""
    if not (model[1, STIFFENS] and lines[slot, KEPT]):
        return 0.0, 0.0
    terms = terms_of(model)
    level, move = at_centre(lines, slot, terms, lines, slot, MODE), at_centre(lines, slot, terms, work, 1, 0)
    before, after = row_terms(model, 1.0, level), row_terms(model, 1.0, level + move)
    start, bend = before[2] + FADED, (after[4] - before[4]) / move if abs(move) > 1e-9 else 0.0
    tangent = math.log((after[2] + FADED) / start)
    secant = 0.5 * tangent
    if bend < -1e-4:
        tangent += _slackening(lines, slot, model, max(bend, -1.0), work)
    if abs(move) > 0.2:
        points, summed = int(min(8.0 * abs(move), 400.0)) + 2, FADED
        for point in range(points):
            summed += row_terms(model, 1.0, level + move * (point + 0.5) / points)[2]
        secant = math.log(summed / points / start)
    most = MOST_STIFFENING
    return min(max(secant, -most), most), min(max(tangent, -most), most)


@inline
def next_try(miss: Any, last_miss: Any, last_step: Any) -> Any:
    """A step towards the log stiffening that equals the secant of the move that it allows. Arrays will do."""
    return np.minimum(np.maximum(miss / np.maximum((last_miss - miss) / last_step, 0.5), -2.0), 2.0)


@inline
def scale_move(size: float, work: Floats2) -> None:
    for j in range(work.shape[1]):
        put(work, 1, j, 0, size * get(work, 1, j, 0))


@helper
def add_lag_by_product(lines: Floats2, slot: int, model: Floats2, work: Floats2) -> None:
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
def add_lag(lines: Floats2, slot: int, model: Floats2, work: Floats2) -> None:
    copy_record(work[1], work[0])
    multiply(lines, slot, terms_of(model), 0, work, 0)
    add_lag_by_product(lines, slot, model, work)


@helper
def move_mode(lines: Floats2, slot: int, model: Floats2, stiffening: float, work: Floats2) -> None:
    for j in range(terms_of(model)):
        put(lines, slot, MODE + j, 0, get(lines, slot, MODE + j, 0) + get(work, 1, j, 0))
    lines[slot, OWED] += stiffening
    if abs(lines[slot, OWED]) > SLACK:
        scale_data(lines, slot, model, math.exp(lines[slot, OWED]), work)
        lines[slot, OWED] = 0.0


@helper
def settle_line(lines: Floats2, slot: int, model: Floats2, work: Floats2) -> None:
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
        scale_move(kept - 1.0, work)
        add_lag(lines, slot, model, work)
        move_mode(lines, slot, model, min(stiffening_of(lines, slot, model, work)[1], -math.log(kept)), work)
