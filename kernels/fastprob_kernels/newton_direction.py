"""Choosing a Newton fit's next step from a pass's gradient, and cutting back one that did harm."""

import math

import numpy as np

from .compiler import Floats2, helper, inline
from .gram import dot
from .l1 import COEFFICIENTS, THRESHOLDS, L1Space, solve_l1
from .newton_state import (
    BASE,
    CHANGES,
    CURVATURE,
    MEMORY,
    MIXTURE,
    POINT,
    SLOPE,
    SPARE,
    STEP,
    STEPS,
    THRESHOLD,
    Fit,
)
from .systems import add_row, copy_row
from .triangular import solve, solve_transposed


@inline
def try_step(fit: Fit) -> None:
    copy_row(fit.vectors, POINT, 1.0, fit.vectors, BASE, fit.width)
    add_row(fit.vectors, POINT, 1.0, fit.vectors, STEP, 0, fit.width)


@helper
def _choose_sparse_step(fit: Fit, sums: Floats2, space: L1Space) -> None:
    """To the minimum of the quadratic plus the L1 term. That is a lasso, posed in `sums` with a column to spare."""
    progress, vectors, factor, width = fit
    copy_row(vectors, BASE, 1.0, vectors, POINT, width)
    copy_row(vectors, SLOPE, 1.0, sums, width, width)
    solve_transposed(factor, width, vectors, SLOPE, SPARE)
    for i in range(width):
        copy_row(sums, i, 1.0, factor, i, width)
        sums[i, width] = vectors[SPARE, i] + dot(factor, i, vectors, BASE, width)
        space.work[COEFFICIENTS, i], space.work[THRESHOLDS, i] = vectors[BASE, i], vectors[THRESHOLD, i]
    solve_l1(space, sums, width, width, 100)
    for i in range(width):
        vectors[STEP, i] = space.work[COEFFICIENTS, i] - vectors[BASE, i]
    progress.fall = 0.0
    for i in range(width):
        progress.fall += dot(factor, i, vectors, STEP, width) ** 2


@inline
def _choose_smooth_step(fit: Fit, sums: Floats2, remember: bool) -> None:
    """By L-BFGS on top of the factor."""
    progress, vectors, factor, width = fit
    if remember:
        # Powell's damping: where the objective is flat or bends the wrong way, steps grow fivefold, not without end.
        left = dot(vectors, STEP, sums, width, width)
        damping = 0.8 * progress.fall / left if left > 0.8 * progress.fall else 1.0
        add_row(vectors, SLOPE, -damping, sums, width, 0, width)
        curvature = dot(vectors, STEP, vectors, SLOPE, width)
        if curvature > 0.0:
            slot, size = progress.pairs % MEMORY, 1.0 / math.sqrt(curvature)
            copy_row(vectors, STEPS + slot, size, vectors, STEP, width)
            copy_row(vectors, CHANGES + slot, size, vectors, SLOPE, width)
            progress.pairs += 1
    else:
        progress.pairs = 0
    copy_row(vectors, BASE, 1.0, vectors, POINT, width)
    copy_row(vectors, SLOPE, 1.0, sums, width, width)
    copy_row(vectors, SPARE, 1.0, sums, width, width)
    oldest = max(progress.pairs - MEMORY, 0)
    for pair in range(progress.pairs - 1, oldest - 1, -1):
        slot = pair % MEMORY
        vectors[MIXTURE, slot] = dot(vectors, STEPS + slot, vectors, SPARE, width)
        add_row(vectors, SPARE, -vectors[MIXTURE, slot], vectors, CHANGES + slot, 0, width)
    solve_transposed(factor, width, vectors, SPARE, STEP)
    solve(factor, width, vectors, STEP)
    for pair in range(oldest, progress.pairs):
        slot = pair % MEMORY
        share = vectors[MIXTURE, slot] - dot(vectors, CHANGES + slot, vectors, STEP, width)
        add_row(vectors, STEP, share, vectors, STEPS + slot, 0, width)
    progress.fall = abs(dot(vectors, STEP, vectors, SLOPE, width))


@helper
def choose_step(fit: Fit, sums: Floats2, remember: bool, lasso: L1Space | None) -> float:
    """Move BASE to POINT, set STEP, and return the Newton decrement."""
    if lasso is None:
        _choose_smooth_step(fit, sums, remember)
    else:
        _choose_sparse_step(fit, sums, L1Space(lasso.columns, lasso.work, lasso.active))
    try_step(fit)
    fit.progress.cut = False
    return math.sqrt(fit.progress.fall)


@helper
def scale_step(fit: Fit, factor: float) -> None:
    progress = fit.progress
    copy_row(fit.vectors, STEP, factor, fit.vectors, STEP, fit.width)
    progress.request, progress.drift, progress.cut, progress.fall = CURVATURE, np.inf, True, factor * progress.fall
    try_step(fit)


@inline
def shorten_step(fit: Fit, sums: Floats2, objective: float, move: float) -> None:
    """Cut to where the tangents at the step's two ends meet. That halves a mild overshoot, and tames a wild one.

    They say nothing where the objective is not convex, or grows exponentially, so the size of the move bounds the cut.
    """
    progress, vectors, _, width = fit
    rise = -dot(sums, width, vectors, STEP, width)
    cut = (progress.objective - objective + rise) / (progress.fall + rise)
    if progress.firth or not move < np.inf:
        cut = 0.5
    elif -1e-6 < cut < 0.5 and not progress.sparse:
        cut = max(cut, min(0.1, 0.1 / move if progress.natural else 0.3 / math.sqrt(move)))
    else:
        cut = min(0.5, 3.0 / math.sqrt(move))
    scale_step(fit, cut)
