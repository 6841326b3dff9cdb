"""Conditioning a Gaussian on the values that a row has. Each row may have its own pattern of gaps, and its own model.

Gaps are NaN, and are filled in place. `errors` gets their standard deviations, unless it has no columns.
A row whose model is negative is left as it is. The kernels that fill return how many values overflowed.
"""

import math

from .compiler import Floats1, Floats2, Floats3, GivenFloats2, GivenFloats3, Ints1, helper, inline, kernel
from .simd import fma, load, scratch, store
from .systems import clear, clear_row, copy_row, in_lane, row_dot, stretch
from .triangular import absorb, solve, solve_transposed

_SHIFT, _COLUMN = range(2)  # rows of `work` for a full covariance
_LATENT, _GIVEN, _SOLVED = range(3)  # and for a low rank


@inline
def _first_gap(row: Floats1) -> int:
    for j in range(len(row)):
        if math.isnan(row[j]):
            return j
    return len(row)


@helper
def _observe(
    row: Floats1,
    mean: GivenFloats2,
    factor: GivenFloats2,
    scales: Floats1,
    floors: Floats1,
    free: Floats2,
    work: Floats2,
) -> int:
    """Put the conditional mean's shift in `work` and a factor of its covariance in `free`. Returns that one's rows.

    A draw is the factor's rows times independent normals. Going along the columns, a gap leaves its row free.
    A known value is reflected onto one row, which it then fixes. So nothing is squared or inverted.
    A value that the earlier ones determine, to within its floor, says nothing new and counts as a gap.
    """
    width, count = len(row), 0
    clear_row(work, _SHIFT, width)
    leftmost = 0  # column of the free rows
    for j in range(width):
        pivot = norm = factor[j, j]
        if count:
            squares = pivot * pivot
            for i in range(count):
                work[_COLUMN, i] = free[i, j]
                squares += free[i, j] * free[i, j]
            norm = math.sqrt(squares)
        else:
            leftmost = j
        if math.isnan(row[j]) or norm <= floors[j]:
            copy_row(free, count, 1.0, factor, j, width)
            count += 1
            continue
        inverse, reflection = 1.0 / norm, -1.0 / (norm + pivot)
        z = (((row[j] - mean[0, j]) - mean[1, j]) / scales[j] - work[_SHIFT, j]) * inverse
        for at in stretch(factor, leftmost, width):
            old = load(factor, j, at)
            new = old * pivot
            for i in range(count):
                new = fma(work[_COLUMN, i], load(free, i, at), new)
            new *= inverse
            store(work, _SHIFT, at, fma(new, z, load(work, _SHIFT, at)))
            step = (old + new) * reflection
            for i in range(count):
                store(free, i, at, fma(work[_COLUMN, i], step, load(free, i, at)))
    return count


@inline
def _spread(free: Floats2, count: int, j: int, floor: float) -> float:
    squares = 0.0
    for i in range(count):
        squares += free[i, j] * free[i, j]
    return math.sqrt(squares) if squares > floor * floor else 0.0


@kernel
def fill_gaps(
    values: Floats2,
    errors: Floats2,
    models: Ints1,
    means: GivenFloats3,
    factors: GivenFloats3,
    scales: GivenFloats2,
    floors: GivenFloats2,
) -> int:
    """`factors` are upper-triangular, with columns divided by `scales` and rows padded to whole vectors."""
    width, overflows = values.shape[1], 0
    free, work = scratch(width, width), scratch(2, width)
    for r, model in enumerate(models):
        if model < 0 or _first_gap(values[r]) == width:
            continue
        count = _observe(values[r], means[model], factors[model], scales[model], floors[model], free, work)
        for j in range(width):
            if math.isnan(values[r, j]):
                values[r, j] = means[model, 0, j] + (means[model, 1, j] + work[_SHIFT, j] * scales[model, j])
                overflows += not math.isfinite(values[r, j])
                if errors.shape[1]:
                    errors[r, j] = _spread(free, count, j, floors[model, j]) * scales[model, j]
    return overflows


@kernel
def condition(
    values: Floats2,
    shifts: Floats2,
    remaining: Floats3,
    means: GivenFloats3,
    factors: GivenFloats3,
    scales: GivenFloats2,
    floors: GivenFloats2,
) -> int:
    """With a row for each model: how far its mean moves, and a factor of the covariance, in `remaining`'s zeros."""
    width = values.shape[1]
    free, work = scratch(width, width), scratch(2, width)
    for model in range(len(values)):
        count = _observe(values[model], means[model], factors[model], scales[model], floors[model], free, work)
        for j in range(width):
            shifts[model, j] = work[_SHIFT, j] * scales[model, j]
            for i in range(count if _spread(free, count, j, floors[model, j]) else 0):
                remaining[model, i, j] = free[i, j] * scales[model, j]
    return 0


@helper
def _infer_latent(
    row: Floats1, mean: GivenFloats2, loadings: GivenFloats2, noise: float, factor: Floats2, panel: Floats2
) -> None:
    """The factor of a ridge regression of the known values on their loadings, which is the latent posterior."""
    components, width = loadings.shape
    clear(factor, components + 1, components + 1)
    clear(panel, components + 1, width)
    for c in range(components):
        factor[c, c] = 1.0
    for j in range(width):
        if not math.isnan(row[j]):
            panel[components, j] = ((row[j] - mean[0, j]) - mean[1, j]) / noise
            for c in range(components):
                panel[c, j] = loadings[c, j]
    absorb(factor, panel, components + 1, width, False)


@kernel
def fill_gaps_of_low_rank(
    values: Floats2, errors: Floats2, models: Ints1, means: GivenFloats3, loadings: GivenFloats3, noises: Floats1
) -> int:
    """For a covariance of noise^2 * (loadings'loadings + I)."""
    (_, components, width), overflows = loadings.shape, 0
    factor, panel = scratch(components + 1, components + 1), scratch(components + 1, width)
    work = scratch(3, components + 1)
    for r, model in enumerate(models):
        if model < 0 or _first_gap(values[r]) == width:
            continue
        _infer_latent(values[r], means[model], loadings[model], noises[model], factor, panel)
        for c in range(components):
            work[_LATENT, c] = factor[c, components]
        solve(factor, components, work, _LATENT)
        for j in range(width):
            if math.isnan(values[r, j]):
                shift = 0.0
                for c in range(components):
                    work[_GIVEN, c] = loadings[model, c, j]
                    shift += loadings[model, c, j] * work[_LATENT, c]
                values[r, j] = means[model, 0, j] + (means[model, 1, j] + shift * noises[model])
                overflows += not math.isfinite(values[r, j])
                if errors.shape[1]:
                    solve_transposed(factor, components, work, _GIVEN, _SOLVED)
                    variance = 1.0 + in_lane(row_dot(work, _SOLVED, work, _SOLVED, components), 0)
                    errors[r, j] = math.sqrt(variance) * noises[model]
    return overflows
