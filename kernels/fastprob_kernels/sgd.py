"""Passes for fits with too many features for a curvature matrix. They read one row at a time, in place.

A row is read as x - origin, then a last column for the intercept, then zeros up to a whole vector. Vectors over the
terms have that length, and there is one for each class. `frame` holds the origins, whose last is -1 or, with no
intercept, 0.
"""

import numpy as np

from .compiler import Floats1, Floats2, Floats3, Ints1, Ints2, helper, inline, kernel
from .families import row_at
from .gram import dot
from .host import LANES
from .links import mean_at, starting_eta
from .simd import fma, load, maximum, minimum, prefetch, scratch, splat, store, total, where
from .source import BASE, CHUNKS, CODE, COLUMN_STEP, COLUMNS, ROW_STEP, SIZE, WIDTH, chunk_of
from .systems import add_row, in_lane, put
from .tiles import fetch_one, fetch_vector


@helper
def _read(source: Ints2, row: int, coming: int, frame: Floats2, x: Floats2) -> None:
    """Put the row in x[0], and start fetching the `coming` one."""
    block, column = 1, 0
    while block < len(source):
        at = chunk_of(source, block, row)
        columns, across, code = source[at, COLUMNS], source[at, COLUMN_STEP], source[at, CODE]
        first, ahead = source[at, BASE] + row * source[at, ROW_STEP], (coming - row) * source[at, ROW_STEP]
        whole = columns & -LANES if across == source[at, SIZE] else 0
        for j in range(0, whole, LANES):
            prefetch(first + j * across + ahead)
            store(x, 0, column + j, fetch_vector(first + j * across, code) - load(frame, 0, column + j))
        for j in range(whole, columns):
            put(x, 0, column + j, 0, fetch_one(first + j * across, code) - frame[0, column + j])
        block, column = block + source[block, CHUNKS], column + columns
    for j in range(source[0, WIDTH], frame.shape[1]):
        x[0, j] = -frame[0, j]


@inline
def _square(x: Floats2, length: int) -> None:
    for j in range(0, length, LANES):
        store(x, 1, j, load(x, 0, j) * load(x, 0, j))


@kernel
def project(
    starts: Ints1,
    stops: Ints1,
    vectors: Floats2,
    squared: bool,
    products: Floats2,
    rows: Ints1,
    source: Ints2,
    frame: Floats2,
) -> int:
    """products[k, i] is vectors[k] times rows[i], or times its squares."""
    length = frame.shape[1]
    x = scratch(2, length)
    for span in range(len(starts)):
        for i in range(starts[span], stops[span]):
            _read(source, rows[i], rows[min(i + 1, len(rows) - 1)], frame, x)
            if squared:
                _square(x, length)
            for k in range(len(vectors)):
                products[k, i] = dot(x, int(squared), vectors, k, length)
    return 0


@kernel
def accumulate(
    starts: Ints1,
    stops: Ints1,
    sums: Floats3,
    weights: Floats2,
    squared: bool,
    rows: Ints1,
    source: Ints2,
    frame: Floats2,
) -> int:
    """Add each span's rows to sums[span, k], with weights[k]. If `squared`, the last sum is of their squares."""
    length = frame.shape[1]
    x = scratch(2, length)
    for span in range(len(starts)):
        own = sums[span]
        for i in range(starts[span], stops[span]):
            _read(source, rows[i], rows[min(i + 1, len(rows) - 1)], frame, x)
            if squared:
                _square(x, length)
            for k in range(len(weights)):
                add_row(own, k, splat(weights[k, i]), x, int(squared and k == len(weights) - 1), 0, length)
    return 0


RATE, SHRINK, THRESHOLD = range(3)  # rows of `steps`


@helper
def _step(terms: Floats2, k: int, pull: float, x: Floats2, drifts: Floats2, steps: Floats2, sparse: bool) -> None:
    for j in range(0, terms.shape[1], LANES):
        value = fma(load(x, 1, j), -pull, load(terms, k, j) + load(drifts, k, j))
        if sparse:
            threshold = load(steps, THRESHOLD, j)
            value -= minimum(threshold, maximum(0.0 - threshold, value))
        store(terms, k, j, value * load(steps, SHRINK, j))


@helper
def _scale_row(x: Floats2, steps: Floats2) -> float:
    """Put the row times the rates in x[1], and return the product of the two."""
    even, odd = splat(0.0), splat(0.0)
    for j in range(0, steps.shape[1], LANES):
        scaled = load(x, 0, j) * load(steps, RATE, j)
        store(x, 1, j, scaled)
        even, odd = odd, fma(scaled, load(x, 0, j), even)
    return float(total(even + odd))


@kernel
def run_epoch(
    picks: Ints1,
    terms: Floats2,
    drifts: Floats2,
    steps: Floats2,
    sparse: bool,
    etas: Floats2,
    shares: Floats2,
    gains: Floats1,
    rows: Ints1,
    source: Ints2,
    frame: Floats2,
) -> int:
    """Proximal SVRG on the quadratic about the point whose predictors are `etas`, and whose gradient is in `drifts`.

    A row's curvature, over its chance of being picked, is its gain; for many classes, that times diag(p) - pp' for
    p = shares[:, i].
    """
    classes, length = terms.shape
    x, changes = scratch(2, length), np.empty(classes)
    for number in range(len(picks)):
        i = picks[number]
        _read(source, rows[i], rows[picks[min(number + 1, len(picks) - 1)]], frame, x)
        gain, mean, spread = gains[i], 0.0, 1.0
        for k in range(classes):
            changes[k] = dot(x, 0, terms, k, length) - etas[k, i]
            if classes > 1:
                mean, spread = mean + shares[k, i] * changes[k], spread - shares[k, i] ** 2
        gain /= max(1.0, gain * spread * _scale_row(x, steps))  # no row may overshoot
        for k in range(classes):
            _step(
                terms, k, gain * (changes[k] - mean) * (shares[k, i] if classes > 1 else 1.0), x, drifts, steps, sparse
            )
    return 0


@kernel
def weigh(kind: int, link: int, power: float, theta: float, table: Floats2) -> int:
    """From y and eta in the first two rows, fill in each column's loss, score, curvature and Pearson's term."""
    for i in range(0, table.shape[1], LANES):
        row = row_at(kind, power, theta, load(table, 0, i), mean_at(link, load(table, 1, i)))
        store(table, 2, i, row.loss)
        store(table, 3, i, row.score)
        store(table, 4, i, where(row.observed > row.expected * 0.1, row.observed, row.expected * 0.1))
        store(table, 5, i, row.pearson)
    return 0


@kernel
def eta_near(link: int, mean: float) -> float:
    return float(in_lane(starting_eta(link, splat(mean)), 0))
