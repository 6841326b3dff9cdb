"""A Gaussian belief about a GLM's terms (the intercept, then the slopes), as one line of a stream.

    notes | the mode | the precision | the lags

The precision is U'DU, held as U's upper triangle row by row, with D in place of its unit diagonal.
It includes the prior's. D[0] is the intercept's, which is the sum of the rows' curvatures even if no intercept is
fitted. The rest of U's first row is the rows' `centre`, so columns far from zero cost no digits. No gradient is kept:
at the mode, the data's is the prior's, negated.

A row's lag is how far its eta has moved since it was learned. Weighting rows by their curvature, a line ends with the
sum of the squared lags, and then the sum of the lags times each term's column. If no intercept is fitted, its place
there holds the sum of the rows' observed information less their expected.

A `model` has two lines: the prior, then settings. A `floating` prior holds eta at the centre, wherever that is, in
place of the intercept. It stands in for a flat one, so it steadies that eta but pulls it nowhere as rows fade.
"""

import numpy as np

from .compiler import Floats2, helper, inline
from .events import vectors_from
from .host import LANES
from .simd import fma, load, splat, store, total
from .systems import get, put

# Forgetting scales the first two. KEPT is the share of the data that is left since the mode was found; with no data it
# is 0. SQUARES is Pearson's statistic plus twice the prior's energy. OWED is a log stiffening yet to be applied.
# DISTINCT is the share that `pairs` defines. UNCONVERGED is the discounted count of batches that did not converge.
KEPT, SQUARES, OWED, DISTINCT, UNCONVERGED, MODE = range(1, 7)
TERMS, KIND, LINK, POWER, THETA, LOWEST, HIGHEST, CENTRED, FLOATING, DIAGONAL, STIFFENS = range(11)  # of the settings


@inline
def terms_of(model: Floats2) -> int:
    return int(model[1, TERMS])


@inline
def row_start(terms: int, i: int) -> int:
    """The triangle's entry (i, j) is j places further on."""
    return MODE + terms + i * terms - i * (i + 1) // 2


@inline
def lags_start(terms: int) -> int:
    return MODE + terms + terms * (terms + 1) // 2


@inline
def _dot_from(lines: Floats2, slot: int, at: int, work: Floats2, row: int, first: int, terms: int) -> float:
    head, rest = 0.0, splat(0.0)
    for j in range(first, vectors_from(terms, first)):
        head += get(lines, slot, at + j, 0) * get(work, row, j, 0)
    for j in range(vectors_from(terms, first), terms, LANES):
        rest = fma(load(lines, slot, at + j), load(work, row, j), rest)
    return float(head + total(rest))


@inline
def _add_from(lines: Floats2, slot: int, at: int, size: float, work: Floats2, row: int, first: int, terms: int) -> None:
    for j in range(first, vectors_from(terms, first)):
        put(work, row, j, 0, get(work, row, j, 0) + size * get(lines, slot, at + j, 0))
    for j in range(vectors_from(terms, first), terms, LANES):
        store(work, row, j, fma(load(lines, slot, at + j), size, load(work, row, j)))


@helper
def at_centre(lines: Floats2, slot: int, terms: int, values: Floats2, row: int, at: int) -> float:
    """Eta at the line's centre, for the terms that start at values[row, at]."""
    eta, centre = get(values, row, at, 0), row_start(terms, 0)
    for j in range(1, terms):
        eta += get(lines, slot, centre + j, 0) * get(values, row, at + j, 0)
    return float(eta)


@helper
def solve(lines: Floats2, slot: int, terms: int, work: Floats2, row: int) -> float:
    """Multiply work[row] by the covariance, and return the product of the old row and the new."""
    squares = 0.0
    for i in range(terms):
        at, value = row_start(terms, i), get(work, row, i, 0)
        _add_from(lines, slot, at, -value, work, row, i + 1, terms)
        ratio = value / get(lines, slot, at + i, 0)
        put(work, row, i, 0, ratio)
        squares += value * ratio
    for i in range(terms - 2, -1, -1):
        later = _dot_from(lines, slot, row_start(terms, i), work, row, i + 1, terms)
        put(work, row, i, 0, get(work, row, i, 0) - later)
    return squares


@helper
def multiply(lines: Floats2, slot: int, terms: int, first: int, work: Floats2, row: int) -> float:
    """Multiply work[row] by the precision, less its rows before `first`. Returns the same product as `solve`."""
    squares = 0.0
    for i in range(terms):
        at = row_start(terms, i)
        value = get(work, row, i, 0) + _dot_from(lines, slot, at, work, row, i + 1, terms) if i >= first else 0.0
        put(work, row, i, 0, value * get(lines, slot, at + i, 0))
        squares += value * get(work, row, i, 0)
    for i in range(terms - 2, -1, -1):
        _add_from(lines, slot, row_start(terms, i), get(work, row, i, 0), work, row, i + 1, terms)
    return squares


@helper
def cross_slopes(lines: Floats2, slot: int, terms: int, diagonal: bool, work: Floats2, a: int, b: int) -> float:
    """The product of two rows of slopes, by the precision that they have about the centre."""
    product = 0.0
    for i in range(1, terms):
        at, left, right = row_start(terms, i), get(work, a, i, 0), get(work, b, i, 0)
        if not diagonal:
            left += _dot_from(lines, slot, at, work, a, i + 1, terms)
            right += _dot_from(lines, slot, at, work, b, i + 1, terms)
        product += left * right * get(lines, slot, at + i, 0)
    return product


@helper
def diagonal_entry(lines: Floats2, slot: int, terms: int, j: int) -> float:
    """Of the precision."""
    entry = get(lines, slot, row_start(terms, j) + j, 0)
    for i in range(j):
        entry += get(lines, slot, row_start(terms, i) + i, 0) * get(lines, slot, row_start(terms, i) + j, 0) ** 2
    return float(entry)


@helper
def add_outer(lines: Floats2, slot: int, model: Floats2, weight: float, work: Floats2, first: int) -> None:
    """Add `weight` times the outer product of work[0, first:], which is used up, to the precision.

    These are Givens rotations without roots. A negative weight must leave at least the prior's precision.
    """
    terms = terms_of(model)
    for i in range(first, terms):
        at, value = row_start(terms, i), get(work, 0, i, 0)
        if not weight * value:
            continue
        pivot = get(lines, slot, at + i, 0)
        grown = pivot + weight * value * value
        if weight < 0.0:  # in spite of rounding
            grown = max(grown, get(model, 0, at + i, 0))
        old_share, new_share = pivot / grown, weight * value / grown
        weight *= old_share
        put(lines, slot, at + i, 0, grown)
        for j in range(i + 1, vectors_from(terms, i + 1)):
            old, new = get(lines, slot, at + j, 0), get(work, 0, j, 0)
            put(work, 0, j, 0, new - value * old)
            put(lines, slot, at + j, 0, old_share * old + new_share * new)
        for j in range(vectors_from(terms, i + 1), terms, LANES):
            olds, news = load(lines, slot, at + j), load(work, 0, j)
            store(work, 0, j, fma(olds, -value, news))
            store(lines, slot, at + j, fma(olds, old_share, news * new_share))


@helper
def add_precision(
    lines: Floats2, slot: int, model: Floats2, times: float, others: Floats2, other: int, first: int, work: Floats2
) -> None:
    """Add a multiple of another line's precision, less its rows before `first`."""
    terms = terms_of(model)
    for i in range(first, terms):
        at = row_start(terms, i)
        for j in range(i, terms):
            put(work, 0, j, 0, get(others, other, at + j, 0) if j > i else 1.0)
        add_outer(lines, slot, model, times * get(others, other, at + i, 0), work, i)


@helper
def add_prior(lines: Floats2, slot: int, model: Floats2, times: float, work: Floats2) -> None:
    floating, at = int(model[1, FLOATING]), row_start(terms_of(model), 0)
    if floating:
        lines[slot, at] = max(lines[slot, at] + times * model[0, at], model[0, at])
    add_precision(lines, slot, model, times, model, 0, floating, work)


@helper
def scale_data(lines: Floats2, slot: int, model: Floats2, factor: float, work: Floats2) -> None:
    """Multiply the data's share of the precision, and so the lags' sums, in O(terms^3). The mode stays."""
    if factor != 1.0:
        for at in range(lags_start(terms_of(model)), lines.shape[1]):
            put(lines, slot, at, 0, factor * get(lines, slot, at, 0))
        for i in range(terms_of(model)):
            lines[slot, np.uint64(row_start(terms_of(model), i) + i)] *= factor
        add_prior(lines, slot, model, 1.0 - factor, work)


@helper
def prior_pull(lines: Floats2, slot: int, model: Floats2, work: Floats2, row: int) -> float:
    """Put the gradient of the prior's energy at the mode in work[row], and return twice that energy."""
    terms, floating = terms_of(model), int(model[1, FLOATING])
    for j in range(terms):
        put(work, row, j, 0, get(lines, slot, MODE + j, 0) - get(model, 0, MODE + j, 0))
    squares = multiply(model, 0, terms, floating, work, row)
    if floating:
        squares += at_centre(lines, slot, terms, lines, slot, MODE) ** 2 * model[0, row_start(terms, 0)]
    return squares
