"""Whether a Newton fit is done and, if not, the cheapest kind of pass that will bring it on."""

import math

import numpy as np

from .compiler import Floats1, inline
from .newton_state import (
    CURVATURE,
    DONE,
    FIRMNESS,
    GAIN,
    GRADIENT,
    INEXACT,
    INFORMATION,
    Fit,
)
from .vecmath import ROUNDING

# A step that moves eta by m, under a curvature that is `drift` out of date, leaves an error below about m * drift.
_SETTLED, _ROUGHLY_SETTLED = 4e-6, 0.1
# The most that the step after a precise fit's last pass may move eta. Among very many rows, most move far less; and
# under a natural link that step is Newton's, which leaves only the square of its size.
_PRECISE, _AMONG_MANY, _AMONG_MANY_BY_NEWTON = 1e-7, 2e-6, 1e-4
LEAST_GAIN = 0.005  # of a step along a tail


@inline
def plan_roughly(fit: Fit, move: float, drift: float, decrement: float) -> int:
    """The next request, for a fit whose last curvature may be one short step old.

    A gradient costs a fraction of a curvature, so a thrifty fit keeps its factor for as long as that pays.
    """
    progress = fit.progress
    settled = _ROUGHLY_SETTLED if progress.trial else _SETTLED
    rate = decrement / progress.decrement if progress.decrement else 0.0
    if progress.trial:  # a slow rate may be a crawl along a tail, whose steps can be short
        if (move * rate <= settled and 0.0 < rate < 0.3 and progress.drift <= settled) or move * drift < 1e-6:
            return DONE
    elif move * drift <= settled and progress.drift <= settled:
        return DONE
    if not progress.thrifty:
        return CURVATURE
    if progress.decrement == np.inf:
        return GRADIENT if progress.borrowed and not progress.trial else CURVATURE
    coming = move * rate
    if progress.borrowed:
        return GRADIENT if rate < 0.5 and coming * rate > math.sqrt(settled) else CURVATURE
    drift = progress.drift + coming
    return GRADIENT if drift < settled or (drift < 0.3 and coming * drift > 0.5 * settled) else CURVATURE


@inline
def plan_precisely(fit: Fit, totals: Floats1, move: float, decrement: float) -> int:
    """The next request, for a fit that must end on the expected information, taken at the answer."""
    progress, request = fit.progress, fit.progress.request
    rate = decrement / progress.decrement if progress.decrement else 0.0
    coming = max(move * rate, decrement / math.sqrt(totals[FIRMNESS]))
    tolerance = _PRECISE if not progress.thrifty else _AMONG_MANY_BY_NEWTON if progress.natural else _AMONG_MANY
    tolerance = max(tolerance, 100.0 * ROUNDING * progress.condition)
    # Rows far along a tail add nothing to the decrement, so only their margins show that they are still moving.
    settled = coming <= tolerance and not (progress.may_separate and totals[GAIN] > LEAST_GAIN)
    if settled and (request == INFORMATION or (request == CURVATURE and progress.natural)):
        return DONE
    newtons = request != GRADIENT if progress.natural else request == CURVATURE and not totals[INEXACT] > 0.0
    if coming * min(coming if newtons else rate or 1.0, 1.0) <= tolerance:
        return INFORMATION
    fresh = progress.borrowed or progress.drift + coming < 0.3
    return GRADIENT if progress.thrifty and rate < 0.25 and fresh else CURVATURE
