"""Adding one event to a stream's Laplace posterior, as `moves` explains."""

import math

import numpy as np

from .beliefs import (
    CENTRED,
    DISTINCT,
    FLOATING,
    HIGHEST,
    KEPT,
    KIND,
    LINK,
    LOWEST,
    MODE,
    SQUARES,
    UNCONVERGED,
    add_outer,
    lags_start,
    row_start,
    scale_data,
    solve,
    terms_of,
)
from .compiler import Event, Floats2, event_kernel, helper, inline
from .families import GAUSSIAN
from .links import LOG, LOGIT
from .moves import (
    ROUNDS,
    SLACK,
    add_lag_by_product,
    mode_along,
    move_mode,
    next_try,
    row_terms,
    scale_move,
    settle_line,
    stiffening_of,
)
from .pairs import joined
from .statistic import COUNT, FADED
from .systems import get, put

LARGEST = 1e60  # of an event's numbers, so that nothing can overflow once the line has begun to change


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
        move, information, pearson = mode_along(model, y, eta, weight * variance)
        size = move / variance if variance else 0.0
        scale_move(size, work)
        secant, tangent = stiffening_of(lines, slot, model, work)
        miss = secant - applied
        if abs(miss) <= SLACK or attempt == ROUNDS - 1:
            break
        step, last_miss = next_try(miss, last_miss if attempt else miss + 1.0, step if attempt else 1.0), miss
        scale_data(lines, slot, model, math.exp(step), work)
        applied += step
    if lines[slot, KEPT]:
        _put_event(model, x, size, work, 0)
        add_lag_by_product(lines, slot, model, work)
    move_mode(lines, slot, model, tangent - applied, work)
    _put_event(model, x, 1.0, work, 0)
    if not model[1, CENTRED]:
        lines[slot, row_start(terms, 0)] += weight * information
        if model[1, LINK] != LOGIT:  # there the two are equal
            lines[slot, lags_start(terms) + 1] += weight * (row_terms(model, y, eta + move)[1] - information)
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
    settle_line(lines, slot, model, work)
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
