"""A gradient pass over a float64 X whose rows are contiguous, with vectors running along the rows where they lie.

With no products to take, transposing X into a panel would cost more than all the arithmetic.
"""

from typing import NamedTuple

import numpy as np

from .compiler import Floats1, Floats2, Indices, Ints1, Ints2, allocator, helper, inline
from .host import LANES
from .newton_state import ORIGIN, POINT, SCALE, STEP, Fit
from .newton_weights import weigh_panel
from .reader import HEIGHT, Reader, new_reader, read
from .simd import column_at, fma, load, padded, prefetch, scratch, splat, store, total
from .source import BASE, CHUNKS, CODE, COLUMN_STEP, COLUMNS, DROP, ROW_STEP, WEIGHTED, WIDTH
from .systems import clear_row, put
from .tiles import fetch_vector

# Rows of the table, which is laid out by `column_at`. Where a column comes again, its terms are zero.
_POINT, _STEP, _SUM = range(3)
_NEAR = 64.0  # spreads. X is not centred here, which for columns no farther from zero costs at most two digits


class InPlace(NamedTuple):
    others: Reader  # of the columns after X
    table: Floats2
    here: Ints1  # the addresses of this panel's rows
    ahead: Ints1  # and of the next's. Each of four stages prefetches a quarter, so that memory is never idle


@allocator
def new_in_place(source: Ints2, order: Indices, features: int) -> InPlace:
    rest = np.empty((len(source) - 1, source.shape[1]), np.int64)
    for line in range(len(rest)):
        for field in range(rest.shape[1]):
            rest[line, field] = source[line + 1 if line else 0, field]
    rest[0, WIDTH] = max(rest[0, WIDTH] - features, 0)
    return InPlace(
        new_reader(rest, order), scratch(3, features), np.empty(HEIGHT, np.int64), np.empty(HEIGHT, np.int64)
    )


@inline
def can_add_rows(fit: Fit, source: Ints2) -> bool:
    features = fit.progress.columns - 1
    suits = source[1, COLUMNS] == features >= LANES and source[1, CHUNKS] == 1 and source[1, COLUMN_STEP] == 8
    for j in range(1, features + 1):
        suits &= abs(fit.vectors[ORIGIN, j] * fit.vectors[SCALE, j]) <= _NEAR
    return bool(suits and source[1, CODE] == 0 and not source[0, DROP] and fit.progress.classes == 1)


@inline
def _locate(reader: Reader, start: int, last: int, addresses: Ints1) -> None:
    base, step, order = reader.source[1, BASE], reader.source[1, ROW_STEP], reader.order
    for r in range(HEIGHT):
        position = min(start + r, last)
        addresses[r] = base + step * (np.intp(order[np.uint64(position)]) if order.size else position)


@helper
def _project(space: InPlace, terms: int, level: float, features: int, count: int, work: Floats2, target: int) -> None:
    _, table, here, ahead = space
    for r in range(0, count, 4):
        a, b, c, d, coming = here[r], here[r + 1], here[r + 2], here[r + 3], ahead[r >> 2]
        of_a = of_b = of_c = of_d = splat(0.0)
        for j in range(0, features, LANES):
            at, slopes = min(j, features - LANES) * 8, load(table, terms, j)
            prefetch(coming + at)
            of_a, of_b = fma(fetch_vector(a + at, 0), slopes, of_a), fma(fetch_vector(b + at, 0), slopes, of_b)
            of_c, of_d = fma(fetch_vector(c + at, 0), slopes, of_c), fma(fetch_vector(d + at, 0), slopes, of_d)
        put(work, target, r, 0, total(of_a) + level)
        put(work, target, r + 1, 0, total(of_b) + level)
        put(work, target, r + 2, 0, total(of_c) + level)
        put(work, target, r + 3, 0, total(of_d) + level)


@helper
def _add_pulls(space: InPlace, features: int, count: int, pulls: Floats1) -> None:
    _, table, here, ahead = space
    for r in range(count, (count + 3) & -4):
        pulls[r] = 0.0
    for r in range(0, count, 4):
        a, b, c, d, coming = here[r], here[r + 1], here[r + 2], here[r + 3], ahead[(3 * HEIGHT + r) >> 2]
        on_a, on_b, on_c, on_d = splat(pulls[r]), splat(pulls[r + 1]), splat(pulls[r + 2]), splat(pulls[r + 3])
        for j in range(0, features, LANES):
            at = min(j, features - LANES) * 8
            prefetch(coming + at)
            both = fma(fetch_vector(a + at, 0), on_a, fetch_vector(b + at, 0) * on_b)
            both = fma(fetch_vector(c + at, 0), on_c, fma(fetch_vector(d + at, 0), on_d, both))
            store(table, _SUM, j, load(table, _SUM, j) + both)


@helper
def add_rows(
    fit: Fit,
    reader: Reader,
    space: InPlace,
    span: tuple[int, int],
    work: Floats2,
    families: bool | None,
    sums: Floats2,
    totals: Floats1,
) -> bool:
    """As `add_panel`, for all of a span's panels. False means bad input."""
    (start, stop), (others, table, here, ahead), (progress, vectors, _, width) = span, space, fit
    features, weighted, sound = progress.columns - 1, reader.source[0, WEIGHTED] != 0, True
    others = Reader(others.source, others.order, others.rows, others.runs, others.frame, reader.panel[features:])
    level, rise = vectors[POINT, 0], vectors[STEP, 0]
    for at in range(padded(features)):
        column, own = column_at(features, at)
        j = column + 1
        table[_POINT, at] = vectors[POINT, j] * vectors[SCALE, j] * own
        table[_STEP, at] = vectors[STEP, j] * vectors[SCALE, j] * own
        level, rise = level - table[_POINT, at] * vectors[ORIGIN, j], rise - table[_STEP, at] * vectors[ORIGIN, j]
    clear_row(table, _SUM, features)
    for first in range(start, stop, HEIGHT):
        count = min(HEIGHT, stop - first)
        sound &= read(others, first, count)
        _locate(reader, first, stop - 1, here)
        _locate(reader, first + HEIGHT, stop - 1, ahead)
        _project(space, _POINT, level, features, padded(count), work, width)
        # No fit ends on a borrowed curvature, so until it has its own, a sample of the rows can tell the step's size.
        if (first - start) % (8 * HEIGHT) == 0 or not progress.borrowed:
            _project(space, _STEP, rise, features, padded(count), work, width + 1)
        else:
            clear_row(work, width + 1, count)
        weigh_panel(fit, reader.panel, count, weighted, (ahead, 8 * features), work, families, sums, totals)
        _add_pulls(space, features, count, work[width])
    for at in range(padded(features)):
        column, own = column_at(features, at)
        j = column + 1
        sums[width, j] += (table[_SUM, at] - sums[width, 0] * vectors[ORIGIN, j]) * vectors[SCALE, j] * own
    return sound
