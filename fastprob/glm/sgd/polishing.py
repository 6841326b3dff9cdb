"""Newton's steps by conjugate gradients, from where the epochs have stopped.

Along nearly collinear columns a tiny gradient can hide a long way to the optimum, and epochs barely move. Conjugate
gradients find such directions. They go on until the prior bounds what is left to gain, or the gradient is rounding.
"""

import math

import numpy as np

from ...data.containers import Array
from .objective import Move, Objective, Point, over

_ROUNDING = 1e-30  # of the scatter: a term's squared gradient, over its curvature
_PERFECT = 1e-26  # of the terms' squares; a fit with no residuals has no standard errors to be near in


def polish(objective: Objective, point: Point, pull: Array, tolerance: float, steps: int) -> tuple[Point, int, bool]:
    """A better point, how many of the `steps` are unused, and whether the first point was near the optimum.

    Near is a squared distance of the root of `tolerance`, in standard errors. `pull` is the log-likelihood's gradient.
    """
    design, diagonal, scores = objective.design, objective.diagonal(point), point.scores
    movers = ((point.terms != 0) | (objective.lasso == 0)) & (diagonal > 0)
    held = objective.prior_pull(point.terms) + objective.lasso * np.sign(point.terms)
    near = math.sqrt(tolerance) * point.scatter / len(design.rows) + _PERFECT * (diagonal * point.terms**2).sum()
    rounding = _ROUNDING * point.scatter * movers.sum()
    move, direction, gain, last = np.zeros_like(held), np.zeros_like(held), 0.0, math.inf
    while True:
        gradient = (pull - held) * movers
        size = float(over(gradient**2, diagonal).sum())
        complete = not size > rounding or _most_gain(objective, point, gradient, diagonal) <= near
        if complete or not steps:
            break
        direction, last, steps = over(gradient, diagonal) + size / last * direction, size, steps - 1
        changes, prior_bend = design.project(direction), objective.prior_bend(direction)
        bend = point.bend(changes)
        length = float((gradient * direction).sum() / ((changes * bend).sum() + (direction * prior_bend).sum()))
        rooms = np.where(
            (objective.lasso > 0) & (point.terms * direction < 0), -(point.terms + move) / direction, np.inf
        )
        if not length < rooms.min():  # a term under an L1 penalty stops at zero
            move = np.where(rooms == rooms.min(), -point.terms, move + rooms.min() * direction)
            break
        move, gain = move + length * direction, gain + length * size
        scores, held = scores - length * bend, held + length * prior_bend
        pull = design.accumulate(scores)
    if move.any():
        point = objective.search(point, Move(move, design.project(move)))[0]
    return point, steps, complete and gain <= near


def _most_gain(objective: Objective, point: Point, gradient: Array, diagonal: Array) -> float:
    """What the prior lets the objective fall by, from this gradient. It is infinite if a slope is free."""
    slopes, level = slice(objective.design.features), slice(objective.design.features, None)
    most = np.where(gradient != 0, gradient**2 / objective.ridge, 0.0)[:, slopes].sum()
    if objective.sparse:  # from the duality gap
        excess = np.abs(gradient[:, slopes]).max() / objective.lasso[0]
        most = min(most, 2 * excess * (objective.lasso * np.abs(point.terms)).sum() + excess**2 * point.scatter)
    return float(most + over(gradient**2, diagonal)[:, level].sum())
