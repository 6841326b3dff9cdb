"""Each group under a prior that all groups share, one group to a lane.

A group is the square factor [R c; 0 rest] of its rows [Z, y], flattened. Its coefficients are mean + root @ u for a
standard normal u, and its noise has variance one. The root may be singular, so no precision is ever formed.
"""

import numpy as np

from .compiler import Floats1, Floats2, GivenFloats2, allocator, inline, kernel
from .host import LANES
from .simd import Vector, fma, splat, sqrt
from .statistic import MEAN, WEIGHT, position
from .systems import System, add_row, clear, copy_row, entry, gather, new_system, scatter, set_entry
from .triangular import absorb, solve
from .vecmath import log

ONE, LOG_DETERMINANT, SQUARES, SCORE = range(4)  # columns of the table that `marginals` fills


@allocator
def _square(size: int) -> System:
    return new_system(np.empty((0, 0, 0)), size, size)


@kernel
def reframe(records: GivenFloats2, factors: Floats2, centre: Floats1, transform: GivenFloats2) -> int:
    """From records of [X, y], the factors of [1, [X, y] - centre] @ transform."""
    width, size = len(centre), transform.shape[1]
    factor, panel = _square(size), _square(width + 1)
    for first in range(0, len(records), LANES):
        unit = sqrt(gather(panel, records, first, WEIGHT))
        clear(panel, size, width + 1)
        for k in range(size):
            set_entry(panel, k, 0, unit * transform[0, k])
        for j in range(width):
            gap = gather(panel, records, first, MEAN + j) - centre[j] + gather(panel, records, first, MEAN + width + j)
            for row in range(j + 2):
                value = gather(panel, records, first, position(width, row - 1, j)) if row else gap
                for k in range(size):
                    set_entry(panel, k, row, fma(value * transform[j + 1, k], unit, entry(panel, k, row)))
        clear(factor, size, size)
        absorb(factor, panel, size, width + 1, False)
        for i in range(size):
            for j in range(size):
                scatter(factor, factors, first, i * size + j, entry(factor, i, j))
    return 0


@inline
def _project(factors: GivenFloats2, first: int, mean: Floats1, basis: GivenFloats2, rows: System) -> None:
    """rows = [R @ basis, c - R @ mean]"""
    terms = len(mean)
    clear(rows, terms, terms)
    for i in range(terms):
        residual = gather(rows, factors, first, i * (terms + 1) + terms)
        for j in range(i, terms):
            value = gather(rows, factors, first, i * (terms + 1) + j)
            residual -= value * mean[j]
            for k in range(terms):
                set_entry(rows, i, k, fma(value, basis[j, k], entry(rows, i, k)))
        set_entry(rows, i, terms, residual)


@inline
def _set_identity(factor: System, terms: int) -> None:
    clear(factor, terms + 1, terms + 1)
    for j in range(terms):
        set_entry(factor, j, j, 1.0)


@inline
def _column_dot(a: System, j: int, k: int, stop: int) -> Vector:
    product = splat(0.0)
    for i in range(stop):
        product = fma(entry(a, i, j), entry(a, i, k), product)
    return product


@kernel
def marginals(factors: GivenFloats2, table: Floats2, mean: Floats1, basis: GivenFloats2, spreads: Floats1) -> int:
    """With root = basis * spreads, V the rows' marginal covariance, r = y - Z @ mean and P = Z @ basis, a row of

        1 | log det V | r' V^-1 r | the score P' V^-1 r | its outer product | the information P' V^-1 P

    where a symmetric matrix is its lower triangle, row by row.
    """
    terms = len(mean)
    pairs = terms * (terms + 1) // 2
    rows, panel, factor, score = _square(terms + 1), _square(terms + 1), _square(terms + 1), _square(terms + 1)
    for first in range(0, len(factors), LANES):
        _project(factors, first, mean, basis, rows)
        for i in range(terms):
            for k in range(terms):
                set_entry(panel, i, k, entry(rows, i, k) * spreads[k])
        _set_identity(factor, terms)
        absorb(factor, panel, terms, terms, False)
        log_root = splat(0.0)
        for i in range(terms):
            log_root += log(entry(factor, i, i))
            copy_row(rows, i, 1.0 / entry(factor, i, i), rows, i, terms + 1)
            for k in range(i + 1, terms):
                add_row(rows, k, entry(factor, i, k) * -1.0, rows, i, 0, terms + 1)
        rest = gather(rows, factors, first, factors.shape[1] - 1)
        scatter(rows, table, first, ONE, 1.0)
        scatter(rows, table, first, LOG_DETERMINANT, log_root * 2.0)
        scatter(rows, table, first, SQUARES, fma(rest, rest, _column_dot(rows, terms, terms, terms)))
        at = SCORE + terms
        for j in range(terms):
            set_entry(score, 0, j, _column_dot(rows, j, terms, terms))
            scatter(rows, table, first, SCORE + j, entry(score, 0, j))
            for k in range(j + 1):
                scatter(rows, table, first, at, entry(score, 0, j) * entry(score, 0, k))
                scatter(rows, table, first, at + pairs, _column_dot(rows, j, k, terms))
                at += 1
    return 0


@kernel
def posteriors(factors: GivenFloats2, answers: Floats2, mean: Floats1, root: GivenFloats2) -> int:
    """Each group's posterior mean of u and, if there is room, the columns of a triangular root of its covariance."""
    terms = len(mean)
    rows, panel, factor = _square(terms + 1), _square(terms + 1), _square(terms + 1)
    for first in range(0, len(factors), LANES):
        _project(factors, first, mean, root, rows)
        for i in range(terms):
            for k in range(terms + 1):
                set_entry(panel, k, i, entry(rows, i, k))
        _set_identity(factor, terms)
        absorb(factor, panel, terms + 1, terms, False)
        for part in range(answers.shape[1] // max(terms, 1)):
            for k in range(terms):
                set_entry(rows, 0, k, splat(k == part - 1) if part else entry(factor, k, terms))
            solve(factor, terms, rows, 0)
            for k in range(terms):
                scatter(rows, answers, first, part * terms + k, entry(rows, 0, k))
    return 0
