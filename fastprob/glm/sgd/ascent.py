"""The ascent itself.

An epoch takes the exact gradient, then runs proximal SVRG on the quadratic about that point. Rows are picked in
proportion to their curvature, which also sets the step. The move that results, and the last few, span a small space
in which a Newton step is cheap; that gives momentum, and a line search keeps the objective falling.
"""

import math

import numpy as np

from fastprob_kernels import sgd

from ...data.containers import Array
from .objective import Move, Objective, Point, inner, over
from .polishing import polish
from .separation import is_separated

_MOMENTUM = 4  # earlier moves kept
_MOST_REUSE = 2.0  # of their etas in a new move's; more would compound their rounding
_BURST = 2**25  # values between chances for Ctrl-C
_STEPS_PER_EPOCH = 10  # of conjugate gradients that `max_iter` allows, in all


class _Epochs:
    def __init__(self, objective: Objective) -> None:
        design, self.objective = objective.design, objective
        features, rows = design.features, len(design.rows)

        # With more features than rows, a ridge alone holds most directions, and a step that scales the columns apart
        # would stray into those. So only columns that stand out are scaled.
        self.spreads, ordered = design.variances.copy(), np.sort(design.variances[:features])
        if features > rows and objective.ridge.any() and not objective.sparse:
            floor = ordered[: features - rows // 2].sum() / (rows / 2)
            self.spreads[:features] = np.maximum(self.spreads[:features], floor)
        self.norms = design.project(over(1.0, self.spreads), squared=True)

    def run(self, point: Point, pull: Array, active: Array, rng: np.random.Generator) -> Array:
        """Where SVRG gets to. `pull` is the gradient of the log-likelihood."""
        objective = self.objective
        design, count, firmness = objective.design, len(objective.y), point.firmness
        chances = np.cumsum(loads := firmness * self.norms)
        picks = np.searchsorted(chances, (np.arange(count) + rng.random()) * (chances[-1] / count))
        picks = rng.permutation(np.minimum(picks, count - 1))
        # A typical row's update goes this share of the way to fitting it. Less is quieter, where rows are plenty.
        boldness = min(0.7, 0.6 * math.sqrt(np.count_nonzero(active) / count))
        rates = over(
            active, firmness.sum() * self.spreads + objective.ridge + objective.level_precision * objective.intercept**2
        )
        trace = chances[-1] * (rates * design.variances).sum() / over(design.variances, self.spreads).sum()
        rates *= boldness / trace if trace > boldness else 1.0
        steps = np.array([rates, 1 / (1 + rates * objective.ridge), rates * objective.lasso])
        drifts = rates * (pull - objective.prior_pull(point.terms) + objective.ridge * point.terms)
        terms, gains = point.terms.copy(), over(point.curvatures, loads) * chances[-1]
        whole = terms, drifts, steps, objective.sparse, point.etas, point.shares, gains, *design.place
        for burst in np.array_split(picks, count * terms.size // _BURST + 1):
            sgd.run_epoch(burst, *whole)
        return terms


def _best_mix(objective: Objective, point: Point, directions: Array, changes: Array) -> Array:
    """The mix of these directions that is best for the quadratic about the point. `changes` are theirs of eta."""
    slope = objective.prior_pull(point.terms) + objective.lasso * np.sign(point.terms)
    gradient = (inner(changes, point.scores[None]) - inner(directions, slope[None]))[:, 0]
    curvature = inner(changes, point.bend(changes)) + inner(directions, objective.prior_bend(directions))
    scales = over(1.0, np.sqrt(np.maximum(np.diagonal(curvature), 0)))
    scaled = curvature * scales * scales[:, None] + 1e-8 * np.eye(len(scales))
    return np.asarray(scales * np.linalg.solve(scaled, gradient * scales))


def _improve(objective: Objective, point: Point, reached: Array, moves: list[Move]) -> tuple[Point, Move]:
    """The best point that the epoch's move and the earlier ones lead to, and the move to it."""
    first = Move(np.zeros_like(point.terms), np.zeros_like(point.etas))
    directions = np.array([reached - point.terms, *(move for move, _ in moves)])
    if objective.sparse:  # go to the epoch's zeros, and then keep to them
        directions = np.concatenate([directions[:1], directions * ((reached != 0) | (objective.lasso == 0))])
        changes = objective.design.project(directions)
        point, first = objective.search(point, Move(directions[0], changes[0]))
        directions, changes = directions[1:], changes[1:]
    else:
        changes = np.array([objective.design.project(directions[0]), *(change for _, change in moves)])
    mix = _best_mix(objective, point, directions, changes)
    move, change = np.einsum("a,aij->ij", mix, directions), np.einsum("a,aij->ij", mix, changes)
    if (crossing := (objective.lasso > 0) & (move != 0) & (point.terms * (point.terms + move) <= 0)).any():
        move[crossing] = -point.terms[crossing]
    if crossing.any() or np.abs(mix[1:]).sum() > _MOST_REUSE:
        change = objective.design.project(move)
    point, second = objective.search(point, Move(move, change))
    return point, Move(first.terms + second.terms, first.etas + second.etas)


def _assess(objective: Objective, point: Point, moves: list[Move]) -> tuple[Array, Array, float]:
    """The log-likelihood's gradient; the terms that can move; and the squared share of the way that is left.

    That is what each term would move on its own, and what the last epochs did, in units of the term's curvature.
    It is relative to the slopes and, in case those are zero, the residuals.
    """
    pull, bends = objective.design.accumulate(point.scores), objective.diagonal(point)
    gradient = pull - objective.prior_pull(point.terms)
    gradient -= np.where(
        point.terms, objective.lasso * np.sign(point.terms), np.clip(gradient, -objective.lasso, objective.lasso)
    )
    size = (bends * point.terms**2)[:, : objective.design.features].sum() + point.scatter
    left = over(gradient**2, bends).sum() + sum((bends * move.terms**2).sum() for move in moves[:2])
    return pull, ((point.terms != 0) | (gradient != 0)).any(axis=0), left / size if left else 0.0


def climb(
    objective: Objective, classes: int, limit: int, tolerance: float, rng: np.random.Generator
) -> tuple[Point, int, bool]:
    """The last point, the number of epochs, and whether they converged."""
    point, moves, epochs, steps = objective.start(classes), list[Move](), _Epochs(objective), _STEPS_PER_EPOCH * limit
    pull, active, left = _assess(objective, point, moves)
    for epoch in range(1, limit + 1):
        if left:
            point, move = _improve(objective, point, epochs.run(point, pull, active, rng), moves)
            moves = [move, *moves[: _MOMENTUM - 1]]
            pull, active, left = _assess(objective, point, moves)
        if left > tolerance**2 and epoch < limit:
            continue
        point = objective.point(point.terms, objective.design.project(point.terms))  # etas are sums of many moves
        pull, active, left = _assess(objective, point, moves)
        if left <= tolerance**2:
            point, steps, settled = polish(objective, point, pull, tolerance, steps)
            if settled or not steps:
                return point, epoch, settled and not is_separated(objective, point)
            pull, active, left = _assess(objective, point, moves := [])
    return point, limit, False
