"""Minimising 0.5 |R b - z|^2 + sum(thresholds * |b|) for one model, where R is triangular and may be singular.

Coordinate descent finds most of the non-zero terms cheaply, but crawls where columns are correlated. So an active-set
method finishes: it keeps the non-zero columns triangular by reflections, solves for them exactly, and exchanges one at
a time. It never forms R'R, and so has the accuracy of QR. Inside, z and the columns of R are scaled to unit length.
"""

import math
from typing import NamedTuple

import numpy as np

from .compiler import Floats2, Ints1, allocator, helper, inline
from .gram import dot
from .simd import scratch, splat
from .systems import add_row, clear_row, copy_row

# Rows of `work`. The caller fills the first two, and finds the answer in the first.
COEFFICIENTS, THRESHOLDS = range(2)
_SCALES, _POINT, _COSTS, _SIGNS, _RESIDUAL, _GOAL, _MIRROR, _ROWS = range(2, 10)

_ROUNDING = 1e-13  # of a unit column's product with a unit vector, after many reflections
_DEPENDENT = 1e-10  # a column this near the span of others is left out of the first exact solve
_FLOOR = 2.0**-60  # keeps a pivot's inverse finite, and is lost in rounding beside anything else
_ROUGH_GAP, _FINAL_GAP = 1e-4, 1e-14
_SWEEPS = 8


class L1Space(NamedTuple):
    columns: Floats2  # a row for each column of R, then z
    work: Floats2
    active: Ints1  # the columns in the order of their pivots; the last entry is their number


@allocator
def new_l1_space(features: int) -> L1Space:
    """Its coefficients and thresholds start at zero."""
    work = scratch(_ROWS, features + 1)
    for row in range(_ROWS):
        clear_row(work, row, features + 1)
    return L1Space(scratch(features + 1, features), work, np.empty(features + 1, np.int64))


@helper
def _pose(space: L1Space, factor: Floats2, features: int, target: int) -> None:
    columns, work, _ = space
    for j in range(features + 1):
        clear_row(columns, j, features)
        size = 0.0
        for i in range(min(j + 1, features)):
            columns[j, i] = factor[i, j if j < features else target]
            size += abs(columns[j, i])
        absent = size < 1e-307
        copy_row(columns, j, splat(0.0 if absent else 1.0 / size), columns, j, features)  # keeps the squares in range
        length = 1.0 if absent else math.sqrt(dot(columns, j, columns, j, features))
        copy_row(columns, j, splat(1.0 / length), columns, j, features)
        work[_SCALES, j] = 1.0 if absent else size * length
        work[_POINT, j] = 0.0 if absent else work[COEFFICIENTS, j] * work[_SCALES, j]
    copy_row(work, _POINT, splat(1.0 / work[_SCALES, features]), work, _POINT, features)


@inline
def _scale_thresholds(work: Floats2, features: int) -> None:
    for j in range(features):
        work[_COSTS, j] = min(work[THRESHOLDS, j] / work[_SCALES, j] / work[_SCALES, features], 1e100)


@helper
def _duality_gap(columns: Floats2, work: Floats2, features: int) -> float:
    """A bound on how far the objective is above its minimum, rounding apart. It also renews the residual."""
    copy_row(work, _RESIDUAL, splat(1.0), columns, features, features)
    slack = _ROUNDING
    for j in range(features):
        if work[_POINT, j] != 0.0:
            add_row(work, _RESIDUAL, splat(-work[_POINT, j]), columns, j, 0, features)
            slack += _ROUNDING * abs(work[_POINT, j])
    shrink, penalty, pull = 1.0, 0.0, 0.0  # the dual point is the residual, shrunk until it is feasible
    for j in range(features):
        slope = dot(columns, j, work, _RESIDUAL, features)
        shrink = min(shrink, (work[_COSTS, j] + slack) / abs(slope))
        penalty += (work[_COSTS, j] - slack) * abs(work[_POINT, j])
        pull += slope * work[_POINT, j]
    return 0.5 * (1.0 - shrink) ** 2 * dot(work, _RESIDUAL, work, _RESIDUAL, features) + penalty - shrink * pull


@helper
def _descend(columns: Floats2, work: Floats2, features: int, limit: int) -> int:
    """Sweep until the gap is small or the signs settle. The columns must still be triangular."""
    sweeps, settled = 0, False
    while sweeps < limit and not settled and _duality_gap(columns, work, features) > _ROUGH_GAP:
        sweeps, settled = sweeps + 1, True
        for j in range(features):
            old, cost = work[_POINT, j], work[_COSTS, j]
            free = old + dot(columns, j, work, _RESIDUAL, j + 1)
            work[_POINT, j] = new = free - min(max(free, -cost), cost)
            if new != old:
                add_row(work, _RESIDUAL, splat(old - new), columns, j, 0, j + 1)
                settled &= old * new > 0.0
    return sweeps


@helper
def _reflect(columns: Floats2, work: Floats2, features: int, j: int, pivot: int, least: float) -> bool:
    """Reflect all the columns so that column j ends at row `pivot`, unless less than `least` of it lies from there."""
    stop, squares = pivot + 1, 0.0
    for i in range(pivot, features):
        squares += columns[j, i] * columns[j, i]
        stop = i + 1 if columns[j, i] != 0.0 else stop
    length, head = math.sqrt(squares), columns[j, pivot]
    if length < least:
        return False
    if stop > pivot + 1 and length > _FLOOR:
        clear_row(work, _MIRROR, features)
        for i in range(pivot, stop):
            work[_MIRROR, i] = columns[j, i]
        work[_MIRROR, pivot] += math.copysign(length, head)
        scale = -1.0 / (length * (length + abs(head)))
        for k in range(features + 1):
            add_row(columns, k, splat(scale * dot(columns, k, work, _MIRROR, stop)), work, _MIRROR, pivot, stop)
        head = -head
    for i in range(pivot + 1, stop):
        columns[j, i] = 0.0
    columns[j, pivot] = math.copysign(max(length, _FLOOR), head)
    return True


@inline
def _solve_active(space: L1Space, features: int) -> None:
    """The minimum if the active terms kept their signs, in the order of their pivots, and the residual there."""
    columns, work, active = space
    count = active[features]
    copy_row(work, _RESIDUAL, splat(1.0), columns, features, features)
    for k in range(count):  # the residual comes straight from the optimality conditions, with no cancellation
        j = active[k]
        rest = work[_COSTS, j] * work[_SIGNS, j]
        for i in range(k):
            rest -= columns[j, i] * work[_RESIDUAL, i]
        work[_RESIDUAL, k] = rest / columns[j, k]
        work[_GOAL, k] = columns[features, k] - work[_RESIDUAL, k]
    for k in range(count - 1, -1, -1):
        j = active[k]
        work[_GOAL, k] = value = work[_GOAL, k] / columns[j, k]
        for i in range(k):
            work[_GOAL, i] -= value * columns[j, i]


@inline
def _advance(space: L1Space, features: int) -> tuple[int, float]:
    """Move towards the goal until a term reaches zero. Returns its place, or -1, and the fraction of the way gone."""
    _, work, active = space
    leaving, fraction = -1, 1.0
    for k in range(active[features]):
        j = active[k]
        if work[_COSTS, j] > 0.0 and work[_GOAL, k] * work[_SIGNS, j] <= 0.0:
            reach = work[_POINT, j] / (work[_POINT, j] - work[_GOAL, k]) if work[_POINT, j] else 0.0
            if reach <= fraction:
                leaving, fraction = k, reach
    for k in range(active[features]):
        j = active[k]
        value = (1.0 - fraction) * work[_POINT, j] + fraction * work[_GOAL, k]
        crossed = k == leaving or (work[_COSTS, j] > 0.0 and value * work[_SIGNS, j] < 0.0)
        work[_POINT, j] = 0.0 if crossed else value
    return leaving, fraction


@inline
def _most_wanted(columns: Floats2, work: Floats2, features: int) -> int:
    """The idle column whose slope most exceeds its threshold, now given its sign; or -1."""
    best, sign, most = -1, 0.0, _ROUNDING * math.sqrt(dot(work, _RESIDUAL, work, _RESIDUAL, features))
    for j in range(features):
        if work[_SIGNS, j] == 0.0:
            slope = dot(columns, j, work, _RESIDUAL, features)
            if abs(slope) - work[_COSTS, j] > most:
                best, sign, most = j, math.copysign(1.0, slope), abs(slope) - work[_COSTS, j]
    if best >= 0:
        work[_SIGNS, best] = sign
    return best


@helper
def resume_l1(space: L1Space, features: int, max_iter: int) -> tuple[bool, int]:
    """As `solve_l1`, for the problem last solved with new thresholds. Each term that comes or goes costs features^2.

    A column that depends on the active ones gets a tiny pivot. The goal is then far off along the direction that
    changes no fitted value, and the first term to reach zero on the way makes room for it.
    """
    columns, work, active = space
    _scale_thresholds(work, features)
    steps, entering, optimal = 0, -1, False
    while steps < max_iter * features and not optimal:
        steps += 1
        _solve_active(space, features)
        leaving, fraction = _advance(space, features)
        count = active[features]
        if leaving >= 0:
            left = active[leaving]
            work[_SIGNS, left], active[features] = 0.0, count - 1
            for k in range(leaving, count - 1):
                active[k] = active[k + 1]
                _reflect(columns, work, features, active[k], k, 0.0)
            if left == entering and fraction == 0.0:  # only rounding called it in
                break
            entering = -1
        else:
            entering = _most_wanted(columns, work, features)
            optimal = entering < 0
            if not optimal:
                active[count], active[features] = entering, count + 1
                _reflect(columns, work, features, entering, count, 0.0)
    converged = optimal or _duality_gap(columns, work, features) <= _FINAL_GAP
    for j in range(features):
        if work[_SIGNS, j] * work[_POINT, j] < 0.0:  # an unpenalised term crosses zero freely
            work[_SIGNS, j] = -work[_SIGNS, j]
        work[COEFFICIENTS, j] = work[_POINT, j] * work[_SCALES, features] / work[_SCALES, j]
        converged &= math.isfinite(work[COEFFICIENTS, j])
    return converged, (steps + features - 1) // features


@helper
def solve_l1(space: L1Space, factor: Floats2, features: int, target: int, max_iter: int) -> tuple[bool, int]:
    """Improve work[COEFFICIENTS], given work[THRESHOLDS]. Returns whether it converged, and the iterations taken.

    R is the upper triangle of factor[:features, :features], and z is factor[:features, target]; neither is changed.
    A threshold of zero leaves its term unpenalised. Where the minimum is not unique, the non-zero terms' columns are
    independent. An iteration is a sweep, or as many exact solves as there are features.
    """
    columns, work, active = space
    _pose(space, factor, features, target)
    _scale_thresholds(work, features)
    sweeps, count = _descend(columns, work, features, min(_SWEEPS, (max_iter + 1) // 2)), 0
    for j in range(features):
        if work[_POINT, j] != 0.0 and _reflect(columns, work, features, j, count, _DEPENDENT):
            work[_SIGNS, j], active[count] = math.copysign(1.0, work[_POINT, j]), j
            count += 1
        else:
            work[_SIGNS, j] = work[_POINT, j] = 0.0
    active[features] = count
    converged, iterations = resume_l1(space, features, max_iter - sweeps)
    return converged, sweeps + iterations
