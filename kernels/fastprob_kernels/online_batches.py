"""The steps by which a batch, or another stream, is added to a stream's posteriors, as `moves` explains."""

import math

import numpy as np

from .beliefs import (
    CENTRED,
    MODE,
    SQUARES,
    UNCONVERGED,
    add_precision,
    add_prior,
    diagonal_entry,
    lags_start,
    multiply,
    prior_pull,
    row_start,
    scale_data,
    solve,
    terms_of,
)
from .compiler import Floats1, Floats2, Ints1, helper, inline, kernel
from .moves import (
    add_lag,
    move_mode,
    row_terms,
    settle_line,
    stiffening_of,
)
from .statistic import copy_record


@kernel
def settle(lines: Floats2, energies: Floats1, model: Floats2) -> int:
    """Find each line's mode, and twice the prior's energy there."""
    work = np.empty((3, terms_of(model)))
    for slot in range(len(lines)):
        settle_line(lines, slot, model, work)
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
        measures[slot, 0], measures[slot, 1] = stiffening_of(pasts, slot, model, work)
    return 0


@kernel
def add_lags(pasts: Floats2, lines: Floats2, model: Floats2) -> int:
    """Add to each past's lags the move from its mode to its line's."""
    work = np.empty((3, terms_of(model)))
    for slot in range(len(lines)):
        _put_move(pasts, lines, slot, work)
        add_lag(pasts, slot, model, work)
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
        _, observed, expected, _, _ = row_terms(model, y[i], etas[i])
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
        move_mode(lines, slot, model, 0.0, work)
    return 0
