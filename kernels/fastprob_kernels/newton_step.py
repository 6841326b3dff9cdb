"""The Newton loop, as a machine that takes one pass's sums and says what the next pass should be.

Every test is on the change in the linear predictor, so none depends on the units of a column or of the weights.
"""

import math

import numpy as np

from .compiler import Floats1, Floats2, helper, inline
from .families import STUDENT, has_shape
from .gram import dot
from .l1 import L1Space
from .newton_direction import choose_step, scale_step, shorten_step, try_step
from .newton_plan import LEAST_GAIN, plan_precisely, plan_roughly
from .newton_prior import SAFE_GROWTH, factorise, prior_energy, prior_ignores_step
from .newton_state import (
    BASE,
    CURVATURE,
    DONE,
    FIRMNESS,
    FIT_LOSS,
    GAIN,
    GRADIENT,
    GUESS,
    HARM,
    HOME,
    INEXACT,
    INFORMATION,
    LEVERAGE,
    LOSS,
    MOVE,
    NORMS,
    ORIGIN,
    PEARSON,
    POINT,
    ROWS,
    SCALE,
    SHAPE_BEND,
    STEP,
    WEIGHTS,
    WRONG,
    Fit,
    Holds,
)
from .status import NOT_CONVERGED, SEPARATED
from .systems import clear_row, copy_row
from .vecmath import ROUNDING

_UNKNOWN = 1e300  # the objective at a BASE that no pass has seen: any finite one is better


@helper
def forget(fit: Fit) -> None:
    """Start afresh at BASE."""
    progress = fit.progress
    progress.objective = progress.drift = progress.decrement = np.inf
    progress.request, progress.pairs, progress.passes, progress.cut = CURVATURE, 0, 0, True
    progress.fall = 0.0
    clear_row(fit.vectors, STEP, fit.width)
    try_step(fit)


@helper
def switch_to_firth(fit: Fit) -> None:
    """Restart from Firth's answer for the intercept alone. A shape stays where it has got to."""
    progress, vectors, _, width = fit
    if progress.free_shape:
        vectors[HOME, width - 1] = vectors[BASE, width - 1]
    copy_row(vectors, BASE, 1.0, vectors, HOME, width)
    forget(fit)
    progress.firth, progress.status = True, SEPARATED
    progress.may_separate = progress.by_qr = progress.free_shape = False
    if progress.trial:
        progress.request = DONE


@helper
def _recentre(fit: Fit, sums: Floats2) -> bool:
    """Move the origin to the mean of the rows that still carry curvature, if it has strayed far from them."""
    progress, vectors, _, _ = fit
    moved = False
    for j in range(1, progress.columns if progress.centred and progress.classes == 1 and progress.recentred < 3 else 0):
        if abs(sums[0, j]) > 0.99 * vectors[NORMS, j]:
            origin = vectors[ORIGIN, j] + sums[0, j] / sums[0, 0] / vectors[SCALE, j]
            shift = (origin - vectors[ORIGIN, j]) * vectors[SCALE, j]
            vectors[ORIGIN, j], moved, progress.pairs, progress.cut = origin, True, 0, True
            for row in (BASE, STEP, POINT):
                vectors[row, 0] += shift * vectors[row, j]
    progress.recentred += moved
    return moved


@inline
def _set_shape_curvature(fit: Fit, sums: Floats2, totals: Floats1) -> None:
    """At least so much that the step stays within reach. A shape that is given has no gradient, and any will do."""
    progress, vectors, _, width = fit
    # The negative binomial's may cross zero, but must not be led exactly there: that is stationary whatever the data.
    reach = 1.4 * (1.0 if progress.kind == STUDENT else abs(vectors[POINT, width - 1]))
    least = abs(sums[width, width - 1]) / reach if reach else 0.0
    curvature = max(totals[SHAPE_BEND], least) or 1.0
    sums[width - 1, width - 1] = math.sqrt(curvature) if progress.by_qr else curvature


@inline
def _separates(fit: Fit, holds: Holds, totals: Floats1) -> bool:
    """Does the point classify every row, or did the step help some rows and harm none? Either proves it."""
    if totals[WRONG] < -1e-6 and not holds.priors.shape[1]:
        return True
    if totals[GAIN] <= LEAST_GAIN:
        return False
    slack = 1e-12 * totals[GAIN]
    # Rounding can break a tie by this much: that of values far from zero, and of large terms that nearly cancel.
    for j in range(fit.progress.classes, fit.progress.classes * fit.progress.columns):
        size = abs(fit.vectors[ORIGIN, j] * fit.vectors[SCALE, j]) + 2.0  # the scaled values are about one
        slack += 4.0 * ROUNDING * size * abs(fit.vectors[STEP, j])
    return bool(totals[HARM] <= min(slack, 1e-3 * totals[GAIN])) and prior_ignores_step(fit, holds)


@inline
def _give_up(fit: Fit) -> None:
    copy_row(fit.vectors, POINT, 1.0, fit.vectors, BASE, fit.width)
    fit.progress.status, fit.progress.request = NOT_CONVERGED, DONE


@helper
def _keep_factor(fit: Fit, sums: Floats2) -> None:
    for i in range(fit.width):
        copy_row(fit.factor, i, 1.0, sums, i, fit.width)


@inline
def _take_class_shares(fit: Fit, sums: Floats2) -> None:
    """Start from the intercepts alone. A class that the group lacks has no finite one."""
    progress, vectors, _, width = fit
    absent = False
    for row, extra in ((BASE, 0.0), (HOME, 0.5 / progress.mass)):
        level = 0.0
        for k in range(progress.classes if progress.centred else 0):
            vectors[row, k], absent = math.log(sums[width, k] + extra), absent or sums[width, k] == 0.0
            level += vectors[row, k] / progress.classes
        for k in range(progress.classes):
            vectors[row, k] -= level
    forget(fit)
    if absent:
        switch_to_firth(fit)


@inline
def _take_guess(fit: Fit, sums: Floats2, sound: bool, lasso: L1Space | None) -> None:
    progress = fit.progress
    if not (sound or progress.by_qr):
        progress.by_qr = True
        return
    forget(fit)
    if sound:
        _keep_factor(fit, sums)
        choose_step(fit, sums, False, lasso)
        progress.objective, progress.cut = _UNKNOWN, True


@inline
def _advance_firth(fit: Fit, sums: Floats2, move: float, lasso: L1Space | None) -> None:
    progress = fit.progress
    if progress.request == LEVERAGE:
        choose_step(fit, sums, not progress.cut and progress.fall * progress.mass < 0.03, lasso)
        progress.request = CURVATURE
    elif not progress.cut and move < max(1e-8, 100.0 * ROUNDING * progress.condition):
        progress.request = DONE
    elif progress.passes >= progress.limit:
        progress.status, progress.request = NOT_CONVERGED, DONE
    else:
        progress.request = LEVERAGE


@inline
def _advance_newton(
    fit: Fit, holds: Holds, sums: Floats2, totals: Floats1, move: float, energy: float, lasso: L1Space | None
) -> None:
    progress, request = fit.progress, fit.progress.request
    drift = progress.drift = progress.drift + move
    if request != GRADIENT:
        progress.drift, progress.borrowed = 0.0, False
    # Along a tail Newton gains about one unit of log odds a step, and may have dozens to go.
    in_tail = progress.passes > 5 and totals[HARM] < 1e-3 * totals[GAIN]
    crawling = in_tail and not progress.cut and totals[GAIN] > 0.9
    inexact = not (progress.natural or in_tail) and move < 1.0 and (totals[INEXACT] > 0.0 or request == INFORMATION)
    decrement = choose_step(fit, sums, not progress.cut and (request == GRADIENT or inexact), lasso)
    if progress.precise and not progress.trial:
        following = plan_precisely(fit, totals, move, decrement)
    else:
        following = plan_roughly(fit, move, drift, decrement)
    if following == DONE:
        # The last step is too short to need a pass of its own. The objective falls by what its quadratic says.
        if progress.free_shape:  # the rows' losses hold for the shape that they were taken at
            fit.vectors[POINT, fit.width - 1] = fit.vectors[BASE, fit.width - 1]
        progress.loss += energy - prior_energy(fit, holds, sums) - 0.5 * progress.fall
        progress.pearson = max(progress.pearson - progress.fall, 0.0)  # which shows only in a near-perfect fit
        progress.request = DONE
    elif progress.passes >= progress.limit:
        _give_up(fit)
    elif crawling and 0.55 < decrement / progress.decrement < 0.66:
        scale_step(fit, 6.0)
    else:
        progress.request, progress.decrement = following, decrement


@helper
def advance(fit: Fit, holds: Holds, sums: Floats2, totals: Floats1, work: Floats2, lasso: L1Space | None) -> None:
    """Take in the pass that `progress.request` asked for. Once that is DONE, POINT is the answer."""
    progress, _, _, width = fit
    request, move = progress.request, max(totals[MOVE], 0.0)
    if request == GUESS:
        if progress.classes > 1:
            return _take_class_shares(fit, sums)
        progress.strength = math.sqrt(totals[FIRMNESS])
    energy = prior_energy(fit, holds, sums)
    objective = totals[LOSS] + energy + 0.0 * dot(sums, width, sums, width, width)
    if progress.may_separate and request != GUESS and objective < np.inf and _separates(fit, holds, totals):
        return switch_to_firth(fit)
    if has_shape(progress.kind) and request != GRADIENT:
        _set_shape_curvature(fit, sums, totals)
    sound = request == GRADIENT or factorise(fit, holds, sums, work)
    if request == GUESS:
        return _take_guess(fit, sums, sound, lasso)

    if request != LEVERAGE:
        for j in range(progress.jeffreys if progress.firth and sound else 0):
            objective -= math.log(sums[j, j]) / progress.mass
        # Rounding can hide the gain of a short step, but such a step is always safe.
        better = objective <= progress.objective + 1e-13 * abs(totals[LOSS]) or move < 1e-3
        better &= objective < np.inf and (sound or not (progress.firth and progress.by_qr))
        if better and request != GRADIENT and not progress.condition < SAFE_GROWTH:
            if _recentre(fit, sums):
                return None  # the same point again
            if not progress.by_qr:
                progress.by_qr = True
                return None
        progress.passes += 1
        if not (better and sound):
            if progress.objective == np.inf or progress.passes >= progress.limit:
                return _give_up(fit)
            return shorten_step(fit, sums, objective, move)
        progress.objective, progress.recentred, progress.rows = objective, 0, totals[ROWS]
        progress.loss, progress.pearson, progress.weights = totals[FIT_LOSS], totals[PEARSON], totals[WEIGHTS]

    if request != GRADIENT and sound:
        _keep_factor(fit, sums)
    if progress.firth:
        return _advance_firth(fit, sums, move, lasso)
    return _advance_newton(fit, holds, sums, totals, move, energy, lasso)
