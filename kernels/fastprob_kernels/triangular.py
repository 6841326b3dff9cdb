"""Upper-triangular factors: making them, adding rows to them, and solving with them.

All of it works on either layout of `systems`. Whatever lies below the diagonal or in the padding is zero.
"""

import numpy as np

from .compiler import helper, inline
from .host import LANES
from .lapack import LARGE, absorb_in_blocks, eliminate
from .simd import Vector, absolute, fma, largest, load, maximum, splat, sqrt, store, where
from .systems import (
    System,
    add_row,
    clear_row,
    column_numbers,
    entry,
    models_in,
    row_dot,
    row_total,
    set_entry,
    stretch,
)


@inline
def _factor_block(a: System, first: int, last: int, least: float) -> None:
    following = entry(a, first, first)
    for i in range(first, last):
        inverse = where(following > least, 1.0 / following, 0.0)
        if i + 1 < last:  # in a register, so that the next division need not wait for the stores below
            following = fma(entry(a, i, i + 1) * inverse * -1.0, entry(a, i, i + 1), entry(a, i + 1, i + 1))
        for k in range(i + 1, last):
            add_row(a, k, entry(a, i, k) * inverse * -1.0, a, i, k, last)
        root = sqrt(inverse)
        for at in stretch(a, i, last):
            store(a, i, at, where(column_numbers(a, at) < i, 0.0, load(a, i, at) * root))


@helper
def cholesky(a: System, width: int, least: float) -> None:
    """Factor in place. A squared pivot that is not above `least` leaves a row of zeros, which `growth` reports."""
    first = 0
    if a.ndim == 2:
        block = 256 if width > 2048 else 96  # each block takes a pass over the rest, which may not fit in cache
        while width >= LARGE and width - first > block:
            _factor_block(a, first, first + block, least)
            eliminate(a, first, first + block, width)
            first += block
    _factor_block(a, first, width, least)


@helper
def growth(factor: System, width: int, work: System, norms: int, spare: int) -> Vector:
    """About the condition number, once columns are divided by work[norms]. Columns of norm zero are passed over.

    It solves R'z = +-1, choosing each sign to make z large, and so sees trouble that no single pivot shows.
    """
    clear_row(work, spare, width)
    most = splat(0.0)
    for i in range(width):
        norm, sofar = entry(work, norms, i), entry(work, spare, i)
        z = where(norm > 0.0, (sofar + where(sofar < 0.0, 0.0 - norm, norm)) * (1.0 / entry(factor, i, i)), 0.0)
        most = maximum(where(z == z, absolute(z), np.inf), most)
        add_row(work, spare, z * -1.0, factor, i, i + 1, width)
    return most


@helper
def absorb(factor: System, panel: System, width: int, count: int, staircase: bool) -> None:
    """Add the panel's rows to the factor by Householder reflections, using the panel up.

    In a `staircase`, column j ends at row j + 1: one full row, then a triangle.
    """
    if factor.ndim == 2:  # noqa: SIM102 (Numba must see this test alone to leave the branch out)
        if width >= LARGE and count >= 16 and absorb_in_blocks(factor, panel, width, count, staircase):
            return
    for j in range(width):
        stop = min(count, j + 2) if staircase else count
        pivot = entry(factor, j, j)
        size = pivot
        for r in stretch(panel, 0, stop):
            size = maximum(absolute(load(panel, j, r)), size)
        if panel.ndim == 2:
            size = splat(largest(size))
        # Dividing by the largest value first keeps the squares in range.
        present = size > 1e-307
        inverse, cosine = where(present, 1.0 / size, 0.0), where(present, pivot / size, 1.0)
        for r in stretch(panel, 0, stop):
            store(panel, j, r, load(panel, j, r) * inverse)
        norm = sqrt(fma(cosine, cosine, row_dot(panel, j, panel, j, stop)))
        set_entry(factor, j, j, norm * size)
        inverse, reflection = 1.0 / norm, -1.0 / (norm + cosine)
        for k in range(j + 1, width):
            # The new row is formed directly, which stays accurate when the old one is much the smaller.
            old = entry(factor, j, k)
            new = fma(cosine, old, row_dot(panel, j, panel, k, stop)) * inverse
            set_entry(factor, j, k, new)
            add_row(panel, k, (old + new) * reflection, panel, j, 0, stop)


@helper
def solve_transposed(factor: System, width: int, work: System, given: int, answer: int) -> None:
    """work[answer] solves R'z = work[given], which is used up."""
    clear_row(work, answer, width)
    for i in range(width):
        z = entry(work, given, i) * (1.0 / entry(factor, i, i))
        set_entry(work, answer, i, z)
        add_row(work, given, z * -1.0, factor, i, i + 1, width)


@helper
def solve(factor: System, width: int, work: System, row: int) -> None:
    """Overwrite work[row] with the solution of Rx = work[row]."""
    for i in range(width - 1, -1, -1):
        if factor.ndim == 2 and width - i > 4 * LANES:
            given = entry(work, row, i)
            set_entry(work, row, i, 0.0)
            known = splat(0.0)
            for at in stretch(factor, i, width):
                known = where(
                    column_numbers(factor, at) < width, fma(load(factor, i, at), load(work, row, at), known), known
                )
            set_entry(work, row, i, (given - row_total(factor, known)) / entry(factor, i, i))
            continue
        known = splat(0.0)
        for j in range(width - 1, i, -1):
            known = fma(entry(factor, i, j), entry(work, row, j), known)
        set_entry(work, row, i, (entry(work, row, i) - known) * (1.0 / entry(factor, i, i)))


@inline
def column_norms(factor: System, width: int, work: System, row: int) -> None:
    for at in stretch(factor, 0, width):
        rows = min(width, at + LANES // models_in(factor))
        size, squares = splat(0.0), splat(0.0)
        for i in range(rows):
            size = maximum(absolute(load(factor, i, at)), size)
        inverse = where(size > 1e-307, 1.0 / size, 0.0)
        for i in range(rows):
            value = load(factor, i, at) * inverse
            squares = fma(value, value, squares)
        store(work, row, at, sqrt(squares) * size)
