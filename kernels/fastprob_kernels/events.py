"""One row at a time, in O(width^2).

A stream's line may hold a second record after the data's: the posterior (see `posterior`), kept up to date so that
predictions need no new factorisation. Its weight is zero while it is out of date.
"""

import math

import numpy as np

from .compiler import Event, Floats2, event_kernel, helper, inline
from .host import LANES
from .moments import merge_record
from .posterior import CENTRED
from .simd import fma, load, store
from .statistic import COUNT, FADED, LOG_WEIGHT, MEAN, WEIGHT, body, position
from .systems import get, put
from .vecmath import two_sum


@inline
def vectors_from(width: int, column: int) -> int:
    """Where whole vectors take over. Counted from the row's end, they lie in the same places at every column."""
    return column + ((width - column) & (LANES - 1))


@helper
def _rotate_in(lines: Floats2, slot: int, start: int, width: int, shrink: float, row: Floats2) -> None:
    """Make the body of the record at `start` the factor of its rows times `shrink`, and `row`, by Givens rotations.

    The row is left unnormalised, standing for row / sqrt(stretch), which keeps roots off the critical path.
    """
    at, stretch = start + body(width), 1.0
    for i in range(width):
        pivot, value = get(lines, slot, at + i, 0), get(row, 0, i, 0)
        ratio = value * (1.0 / (pivot * shrink)) if value else 0.0
        if abs(ratio) < 1e100:
            grown = stretch + ratio * ratio
            inverse = 1.0 / math.sqrt(stretch * grown)
            old_share, new_share, step, rescale = stretch * inverse * shrink, ratio * inverse, ratio * shrink, 1.0
            stretch = grown
            if grown > 1e50:
                rescale, stretch = 1.0 / math.sqrt(grown), 1.0
                step *= rescale
        else:  # nothing is there yet, so the two rows change places
            old_share, new_share, step, rescale = 0.0, math.copysign(1.0, value) / math.sqrt(stretch), shrink, 0.0
            stretch = 1.0
        put(lines, slot, at + i, 0, old_share * pivot + new_share * value)
        for j in range(i + 1, vectors_from(width, i + 1)):
            old, new = get(lines, slot, at + j, 0), get(row, 0, j, 0)
            put(row, 0, j, 0, rescale * new - step * old)
            put(lines, slot, at + j, 0, old_share * old + new_share * new)
        for j in range(vectors_from(width, i + 1), width, LANES):
            olds, news = load(lines, slot, at + j), load(row, 0, j)
            store(row, 0, j, fma(olds, -step, news * rescale))
            store(lines, slot, at + j, fma(olds, old_share, news * new_share))
        at += width - i - 1


@inline
def _add_row(
    lines: Floats2, slot: int, start: int, width: int, x: Event, y: float, weight: float, row: Floats2
) -> None:
    total = get(lines, slot, start + WEIGHT, 0) + weight
    old, new = get(lines, slot, start + WEIGHT, 0) / total, weight / total
    put(lines, slot, start + WEIGHT, 0, total)
    spread = math.sqrt(old * new)
    for j in range(width):
        value, at = x[j] if j < width - 1 else y, start + MEAN + j
        high, low = get(lines, slot, at, 0), get(lines, slot, at + width, 0)
        gap = (value - high) - low
        put(row, 0, j, 0, spread * gap)
        # Stepping from the heavier side keeps the digits when a long-faded past meets a new row.
        high, low = two_sum(high, low + new * gap) if old > new else two_sum(value, -old * gap)
        put(lines, slot, at, 0, high)
        put(lines, slot, at + width, 0, low)
    _rotate_in(lines, slot, start, width, math.sqrt(old), row)


@inline
def _admit(lines: Floats2, slot: int, x: Event, y: float, width: int, keep: float) -> bool:
    """If the event is sound, let the record fade by `keep`."""
    finite = abs(y) < 1e300 and len(x) == width - 1
    for j in range(len(x)):
        finite &= abs(x[j]) < 1e300
    if finite and keep != 1.0:
        keep = keep if lines[slot, WEIGHT] * keep > FADED else 0.0
        lines[slot, COUNT], lines[slot, WEIGHT] = lines[slot, COUNT] * keep, lines[slot, WEIGHT] * keep
        for at in range(MEAN, lines.shape[1]):
            put(lines, slot, at, 0, 0.0 if abs(get(lines, slot, at, 0)) < FADED else get(lines, slot, at, 0))
    return finite


@event_kernel
def learn_factor(lines: Floats2, slot: int, x: Event, y: float, width: int, keep: float, weight: float) -> bool:
    """Add the row [x, y] to a record of factors. False, with nothing changed, if it is unsound or not that wide."""
    if not _admit(lines, slot, x, y, width, keep):
        return False
    row, size = np.empty((1, width)), position(width, width, width)
    if weight > FADED:
        lines[slot, COUNT] += weight
        _add_row(lines, slot, 0, width, x, y, weight, row)
    if lines.shape[1] > size and get(lines, slot, size + WEIGHT, 0) > 0.0:
        if get(lines, slot, size + CENTRED, 0):
            _add_row(lines, slot, size, width, x, y, 1.0, row)
        else:
            for j in range(width):
                put(row, 0, j, 0, x[j] if j < width - 1 else y)
            _rotate_in(lines, slot, size, width, 1.0, row)
    return True


@event_kernel
def learn_moments(lines: Floats2, slot: int, x: Event, y: float, width: int, keep: float, weight: float) -> bool:
    """As `learn_factor`, for a record of covariances."""
    if not _admit(lines, slot, x, y, width, keep):
        return False
    single = np.zeros(lines.shape[1])
    single[COUNT], single[WEIGHT], single[LOG_WEIGHT] = weight, weight, 0.0
    for j in range(width):
        single[MEAN + j] = x[j] if j < width - 1 else y
    merge_record(lines[slot], single, width, np.empty(width))
    return True


@event_kernel
def predict_event(lines: Floats2, slot: int, x: Event, width: int, start: int) -> float:
    """The mean of one output, from the posterior record at `start`. NaN if that is out of date, or x is unsound."""
    if len(x) != width - 1 or lines.shape[1] <= start or not lines[slot, start + WEIGHT] > 0.0:
        return np.nan
    row, at = np.empty((1, width)), start + MEAN
    for j in range(width):
        gap = x[j] - get(lines, slot, at + j, 0) if j < width - 1 else 0.0
        put(row, 0, j, 0, gap - get(lines, slot, at + width + j, 0))
    at = start + body(width)
    for i in range(width - 1):  # eliminating x leaves the prediction, negated, in y's place
        ratio = get(row, 0, i, 0) * (1.0 / get(lines, slot, at + i, 0))
        for j in range(i + 1, vectors_from(width, i + 1)):
            put(row, 0, j, 0, get(row, 0, j, 0) - ratio * get(lines, slot, at + j, 0))
        for j in range(vectors_from(width, i + 1), width, LANES):
            store(row, 0, j, fma(load(lines, slot, at + j), -ratio, load(row, 0, j)))
        at += width - i - 1
    mean = lines[slot, start + MEAN + width - 1] - row[0, width - 1]
    return float(mean + 0.0 * mean)
