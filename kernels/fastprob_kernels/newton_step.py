"""The Newton loop, as a machine that takes one pass's sums and says what the next pass should be.

Every test is on the change in the linear predictor, so none depends on the units of a column or of the weights.
"""

import math

import numpy as np

from .compiler import Floats1, Floats2, Floats3, helper, inline
from .gram import dot
from .newton_state import (
    BASE,
    CHANGES,
    CURVATURE,
    DONE,
    FIRTH,
    GAIN,
    GRADIENT,
    HARM,
    HELD,
    LEVERAGE,
    LOSS,
    MEMORY,
    MIXTURE,
    MOVE,
    NORMS,
    ORIGIN,
    PENALTY,
    POINT,
    ROWS,
    SCALE,
    SLOPE,
    SPARE,
    STEP,
    STEPS,
    WRONG,
    Fit,
)
from .simd import largest, load, store
from .status import NOT_CONVERGED, SEPARATED
from .systems import add_row, clear, clear_row, copy_row, stretch
from .triangular import absorb, cholesky, column_norms, growth, solve, solve_transposed

# A step that moves eta by m, under a curvature that is `drift` out of date, leaves an error below about m * drift.
_SETTLED, _ROUGHLY_SETTLED = 4e-6, 0.1
_SAFE_GROWTH = 1e4
_EPSILON = 2.0**-52


@inline
def try_step(fit: Fit) -> None:
    copy_row(fit.vectors, POINT, 1.0, fit.vectors, BASE, fit.width)
    add_row(fit.vectors, POINT, 1.0, fit.vectors, STEP, 0, fit.width)


@inline
def forget(fit: Fit) -> None:
    """Start afresh at BASE."""
    progress = fit.progress
    progress.objective = progress.drift = progress.decrement = np.inf
    progress.request, progress.pairs, progress.passes, progress.cut = CURVATURE, 0, 0, True
    progress.fall = 0.0
    clear_row(fit.vectors, STEP, fit.width)
    try_step(fit)


@inline
def switch_to_firth(fit: Fit, goal: int) -> None:
    """Restart from Firth's answer for the intercept alone."""
    progress = fit.progress
    clear_row(fit.vectors, BASE, fit.width)
    if progress.centred:
        half = 0.5 / progress.mass
        fit.vectors[BASE, 0] = math.log((progress.rate + half) / (1.0 - progress.rate + half))
    forget(fit)
    progress.goal, progress.status, progress.may_separate, progress.by_qr = goal, SEPARATED, False, False
    if progress.trial:
        progress.request = DONE


@inline
def _null_row(fit: Fit, nulls: Floats3, k: int) -> None:
    """Put a row that holds a null direction in SPARE, at about the strength of the data."""
    progress, vectors = fit.progress, fit.vectors
    strength = math.sqrt(progress.rate * (1.0 - progress.rate)) or 0.5
    clear_row(vectors, SPARE, fit.width)
    for j in range(1, fit.width):
        vectors[SPARE, j] = nulls[progress.basis, k, j - 1] * vectors[SCALE, j] * strength


@inline
def _prior_energy(fit: Fit, nulls: Floats3, sums: Floats2) -> float:
    """The prior's share of the objective at POINT. Its pull is added to the gradient."""
    vectors, width, energy = fit.vectors, fit.width, 0.0
    for k in range(fit.progress.nulls):
        _null_row(fit, nulls, k)
        size = dot(vectors, SPARE, vectors, POINT, width)
        add_row(sums, width, -size, vectors, SPARE, 0, width)
        energy += size * size
    for at in stretch(vectors, 0, width):
        pull = load(vectors, PENALTY, at) * load(vectors, POINT, at)
        store(vectors, SPARE, at, pull)
        store(sums, width, at, load(sums, width, at) - pull)
    return 0.5 * (energy + dot(vectors, SPARE, vectors, POINT, width))


@inline
def _factorise(fit: Fit, nulls: Floats3, sums: Floats2, work: Floats2) -> bool:
    """Turn the pass's curvature, with the prior's, into a factor in place. False if that lost too many digits."""
    progress, vectors, _, width = fit
    if progress.by_qr:
        for k in range(-width, progress.nulls):  # the penalty's rows, then the null directions'
            clear(work, width, 1)
            if k >= 0:
                _null_row(fit, nulls, k)
                for j in range(width):
                    work[j, 0] = vectors[SPARE, j]
            elif vectors[PENALTY, k + width] > 0.0:
                work[k + width, 0] = math.sqrt(vectors[PENALTY, k + width])
            else:
                continue
            absorb(sums, work, width, 1, False)
        column_norms(sums, width, vectors, NORMS)
    else:
        for k in range(progress.nulls):
            _null_row(fit, nulls, k)
            for i in range(width):
                add_row(sums, i, vectors[SPARE, i], vectors, SPARE, i, width)
        for j in range(width):
            sums[j, j] += vectors[PENALTY, j]
            vectors[NORMS, j] = math.sqrt(sums[j, j]) or 1.0
        cholesky(sums, width)
        # The scaled determinant bounds the condition number, and for narrow fits usually settles the matter.
        determinant = 1.0
        for j in range(width):
            determinant *= sums[j, j] / vectors[NORMS, j]
        if determinant > 2.0 / _SAFE_GROWTH:
            progress.condition = 1.0 / determinant
            return True
    progress.condition = largest(growth(sums, width, vectors, NORMS, SPARE))
    return bool(progress.condition < (1e15 if progress.by_qr else _SAFE_GROWTH))


@helper
def _recentre(fit: Fit, sums: Floats2) -> bool:
    """Move the origin to the mean of the rows that still carry curvature, if it has strayed far from them."""
    progress, vectors, _, width = fit
    moved = False
    for j in range(1, width if progress.centred and progress.recentred < 3 else 0):
        if abs(sums[0, j]) > 0.99 * vectors[NORMS, j]:
            origin = vectors[ORIGIN, j] + sums[0, j] / sums[0, 0] / vectors[SCALE, j]
            shift = (origin - vectors[ORIGIN, j]) * vectors[SCALE, j]
            vectors[ORIGIN, j], moved, progress.pairs, progress.cut = origin, True, 0, True
            for row in (BASE, STEP, POINT):
                vectors[row, 0] += shift * vectors[row, j]
    progress.recentred += moved
    return moved


@helper
def _choose_step(fit: Fit, sums: Floats2, remember: bool) -> float:
    """Move BASE to POINT, set STEP by L-BFGS on top of the factor, and return the Newton decrement."""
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
    try_step(fit)
    progress.cut, progress.fall = False, abs(dot(vectors, STEP, vectors, SLOPE, width))
    return math.sqrt(progress.fall)


@inline
def _separates(fit: Fit, totals: Floats1) -> bool:
    """Does the point classify every row, or did the step help some rows and harm none? Either proves it."""
    if totals[WRONG] < -1e-6 or totals[GAIN] <= 0.25:
        return bool(totals[WRONG] < -1e-6)
    slack = 1e-12 * totals[GAIN]
    for j in range(1, fit.width):  # rounding of values far from zero can break a tie by this much
        slack += 4.0 * _EPSILON * abs(fit.vectors[ORIGIN, j] * fit.vectors[SCALE, j] * fit.vectors[STEP, j])
    return bool(totals[HARM] <= min(slack, 1e-3 * totals[GAIN]))


@inline
def _next_request(fit: Fit, move: float, decrement: float, settled: float) -> int:
    """A gradient costs a fraction of a curvature, so a thrifty fit keeps its factor for as long as that pays."""
    progress = fit.progress
    if not progress.thrifty:
        return CURVATURE
    if progress.decrement == np.inf:
        return GRADIENT if progress.borrowed and not progress.trial else CURVATURE
    rate = decrement / progress.decrement
    coming = move * rate
    if progress.borrowed:
        return GRADIENT if rate < 0.5 and coming * rate > math.sqrt(settled) else CURVATURE
    drift = progress.drift + coming
    return GRADIENT if drift < settled or (drift < 0.3 and coming * drift > 0.5 * settled) else CURVATURE


@inline
def _scale_step(fit: Fit, factor: float) -> None:
    progress = fit.progress
    copy_row(fit.vectors, STEP, factor, fit.vectors, STEP, fit.width)
    progress.request, progress.drift, progress.cut, progress.fall = CURVATURE, np.inf, True, factor * progress.fall
    try_step(fit)


@inline
def _shorten_step(fit: Fit, sums: Floats2, objective: float) -> None:
    """Cut to where the tangents at the step's two ends meet. That halves a mild overshoot, and tames a wild one."""
    progress, vectors, _, width = fit
    rise = -dot(sums, width, vectors, STEP, width)
    cut = (progress.objective - objective + rise) / (progress.fall + rise)
    cut = max(cut, 1e-6) if -1.0 < cut < 0.5 and progress.goal != FIRTH else 0.5
    _scale_step(fit, cut)


@inline
def _give_up(fit: Fit) -> None:
    copy_row(fit.vectors, POINT, 1.0, fit.vectors, BASE, fit.width)
    fit.progress.status, fit.progress.request = NOT_CONVERGED, DONE


@helper
def advance(fit: Fit, nulls: Floats3, sums: Floats2, totals: Floats1, work: Floats2) -> None:
    """Take in the pass that `progress.request` asked for. Once that is DONE, POINT is the answer."""
    progress, vectors, factor, width = fit
    request, move = progress.request, max(totals[MOVE], 0.0)
    objective = totals[LOSS] + _prior_energy(fit, nulls, sums) + 0.0 * dot(sums, width, sums, width, width)
    if progress.may_separate and objective < np.inf and _separates(fit, totals):
        return switch_to_firth(fit, FIRTH)
    sound = request == GRADIENT or _factorise(fit, nulls, sums, work)

    if request != LEVERAGE:
        if progress.goal == FIRTH and sound:
            for j in range(width):
                objective -= math.log(sums[j, j]) / progress.mass
        # Rounding can hide the gain of a short step, but such a step is always safe.
        better = objective <= progress.objective + 1e-13 * totals[LOSS] or (move < 1e-3 and objective < np.inf)
        if progress.goal == FIRTH and not sound and progress.by_qr:
            better = False
        if better and request == CURVATURE and not progress.condition < _SAFE_GROWTH:
            if _recentre(fit, sums):
                return None  # the same point again
            if not progress.by_qr:
                progress.by_qr = True
                return None
        progress.passes += 1
        if not (better and sound):
            if progress.objective == np.inf or progress.passes >= progress.limit:
                return _give_up(fit)
            return _shorten_step(fit, sums, objective)
        progress.objective, progress.loss, progress.rows, progress.recentred = (
            objective,
            totals[LOSS],
            totals[ROWS],
            0,
        )

    if request != GRADIENT and sound:
        for i in range(width):
            copy_row(factor, i, 1.0, sums, i, width)
    if progress.goal == HELD:
        progress.request = DONE
    elif progress.goal == FIRTH:
        if request == LEVERAGE:
            _choose_step(fit, sums, not progress.cut and progress.fall * progress.mass < 0.03)
            progress.request = CURVATURE
        elif not progress.cut and move < max(1e-8, 100.0 * _EPSILON * progress.condition):
            progress.request = DONE
        elif progress.passes >= progress.limit:
            progress.status, progress.request = NOT_CONVERGED, DONE
        else:
            progress.request = LEVERAGE
    else:
        settled = _ROUGHLY_SETTLED if progress.trial else _SETTLED
        progress.drift += move
        close = move * progress.drift <= settled
        if request == CURVATURE:
            progress.drift, progress.borrowed = 0.0, False
        # Along a tail Newton gains about one unit of log odds a step, and may have dozens to go.
        crawling = (
            progress.passes > 5 and not progress.cut and totals[GAIN] > 0.9 and totals[HARM] < 1e-3 * totals[GAIN]
        )
        decrement = _choose_step(fit, sums, request == GRADIENT and not progress.cut)
        if close and progress.drift <= settled:
            # The last step is too short to need a pass of its own. At the optimum the data's pull equals the prior's.
            for j in range(width):
                progress.loss -= vectors[PENALTY, j] * vectors[POINT, j] * vectors[STEP, j]
            progress.request = DONE
        elif progress.passes >= progress.limit:
            _give_up(fit)
        elif crawling and 0.55 < decrement / progress.decrement < 0.66:
            _scale_step(fit, 6.0)
        else:
            progress.request, progress.decrement = _next_request(fit, move, decrement, settled), decrement
    return None
