"""The loops of solvers that never form a Gram matrix: sparse products, conjugate gradients and coordinate descent."""

from typing import Any

import numpy as np

from .compiler import Floats1, Floats2, GivenFloats2, Ints1, helper, inline, kernel
from .entries import Starts, Terms, Values
from .gram import dot
from .host import LANES
from .simd import fma, load, splat, store
from .systems import add_row

MEANS, NORMS, RIDGES = range(3)  # rows of `facts`


@helper
def _multiply_line(
    first: int, last: int, terms: Terms, values: Values, matrix: GivenFloats2, out: Floats2, line: int
) -> None:
    width = out.shape[1]
    if width < LANES:
        for at in range(np.uint64(first), np.uint64(last)):
            for k in range(width):
                out[np.uint64(line), k] += values[at] * matrix[np.uint64(terms[at]), k]
        return
    for k in range(0, width, 2 * LANES):
        left, right = min(k, width - LANES), min(k + LANES, width - LANES)  # the last vectors overlap
        a, b = splat(0.0), splat(0.0)
        for at in range(np.uint64(first), np.uint64(last)):
            term, value = np.int64(terms[at]), splat(values[at])
            a, b = fma(load(matrix, term, left), value, a), fma(load(matrix, term, right), value, b)
        store(out, line, left, a)
        store(out, line, right, b)


@kernel
def multiply(firsts: Starts, lasts: Starts, out: Floats2, terms: Terms, values: Values, matrix: GivenFloats2) -> int:
    """out = compressed lines @ matrix. It must start as zeros."""
    for line in range(len(out)):
        _multiply_line(firsts[line], lasts[line], terms, values, matrix, out, line)
    return 0


@helper
def _add_bent(first: int, last: int, sums: Floats1, vector: Values, weights: Values, etas: Floats1, lines: Any) -> None:
    starts, terms, values = lines
    for row in range(first, last):
        begin, end, even, odd = np.uint64(starts[row]), np.uint64(starts[row + 1]), etas[row], 0.0
        for at in range(begin, end):
            even, odd = odd, even + values[at] * vector[np.uint32(terms[at])]
        etas[row] = factor = (even + odd) * weights[row]
        for at in range(begin, end):
            sums[np.uint32(terms[at])] += factor * values[at]


@kernel
def add_bent(
    firsts: Ints1,
    lasts: Ints1,
    sums: Floats2,
    vector: Values,
    weights: Values,
    etas: Floats1,
    starts: Starts,
    terms: Terms,
    values: Values,
) -> int:
    """etas = weights * (etas + rows @ vector), and sums[span] += etas @ rows, reading each compressed row once."""
    for span in range(len(firsts)):
        _add_bent(firsts[span], lasts[span], sums[span], vector, weights, etas, (starts, terms, values))
    return 0


@kernel
def add_scaled(out: Floats1, keep: float, other: Values, factor: float) -> int:
    """out = keep * out + factor * other"""
    for j in range(len(out)):
        out[j] = keep * out[j] + factor * other[j]
    return 0


@inline
def _minimum_along(facts: Floats2, j: int, old: float, pull: float, l1: float) -> float:
    free, curvature = pull + facts[NORMS, j] * old, facts[NORMS, j] + facts[RIDGES, j]
    return float((free - min(max(free, -l1), l1)) / curvature) if facts[NORMS, j] > 0.0 else 0.0


@helper
def _sweep(
    chosen: Ints1, slopes: Floats1, residual: Floats2, facts: Floats2, l1: float, dense: Floats2, sparse: Any
) -> float:
    """The dense columns are centred. The sparse ones are so in effect, as the residual is kept less `shift` * roots."""
    (starts, rows, values, roots, mass), shift, longest = sparse, 0.0, 0.0
    for j in chosen:
        first = last = np.uint64(0)
        if j < len(dense):
            pull = dot(dense, j, residual, 0, residual.shape[1])
        else:
            first, last = np.uint64(starts[j - len(dense)]), np.uint64(starts[j - len(dense) + 1])
            pull, other = shift * mass * facts[MEANS, j], 0.0
            for at in range(first, last):
                pull, other = other, pull + values[at] * residual[0, np.uint64(rows[at])]
            pull += other
        new = _minimum_along(facts, j, slopes[j], pull, l1)
        change = new - slopes[j]
        if change != 0.0:
            slopes[j], longest = new, max(longest, change * change * (facts[NORMS, j] + facts[RIDGES, j]))
            if j < len(dense):
                add_row(residual, 0, splat(-change), dense, j, 0, residual.shape[1])
            else:
                shift += change * facts[MEANS, j]
                for at in range(first, last):
                    residual[0, np.uint64(rows[at])] -= change * values[at]
    for i in range(len(roots) if shift else 0):
        residual[0, i] += shift * roots[i]
    return float(np.sqrt(longest))


@kernel
def sweep(
    slopes: Floats2,
    residuals: Floats2,
    facts: Floats2,
    l1: float,
    dense: Floats2,
    starts: Starts,
    rows: Terms,
    values: Values,
    roots: Values,
    mass: float,
) -> float:
    """Coordinate descent: each row of `slopes` and `residuals` is a sweep from the row before.

    The columns, dense ones first, and the residuals are multiplied by `roots` of the weights. Dense rows are whole
    vectors. The first sweep visits every column, and returns its longest move; the rest skip those that it left zero.
    """
    chosen, longest = np.arange(slopes.shape[1]), 0.0
    for at in range(1, len(slopes)):
        for j in range(slopes.shape[1]):
            slopes[at, j] = slopes[at - 1, j]
        for i in range(residuals.shape[1]):
            residuals[at, i] = residuals[at - 1, i]
        move = _sweep(chosen, slopes[at], residuals[at : at + 1], facts, l1, dense, (starts, rows, values, roots, mass))
        if at == 1:
            chosen, longest = np.flatnonzero(slopes[at]), move
    return longest
