"""The usual small logistic fit, by plain Newton steps, with one group to a lane.

It has no step control, and needs none: the objective is convex, so a point where the step vanishes under a
well-conditioned curvature is the answer. Any other group is left PENDING, for the loop that can tell what is wrong.
A lone group is cut into parts, one to a lane, whose sums are `joined`.
"""

from typing import Any

import numpy as np

from .compiler import Floats2, Floats3, Indices, Ints1, Ints2, helper, inline, kernel
from .families import BINOMIAL, bernoulli, root_of_odds
from .gram import add_gram
from .host import LANES
from .lanes import DEPTH, LaneReader, new_lane_reader, positions, read_lanes
from .newton_ends import finish
from .newton_state import ORIGIN, POINT, PROGRESS, SCALE, Fit
from .reader import HEIGHT
from .simd import Vector, absolute, fma, largest, load, maximum, minimum, scratch, splat, sqrt, store, total, where
from .source import WEIGHTED, WIDTH
from .status import OK, STATUS
from .systems import System, clear, copy_row, get, in_lane, put, row_dot
from .triangular import cholesky, growth, solve, solve_transposed
from .vecmath import log, log1p

PENDING, MOST_PASSES = -1, 12
_SETTLED, _SAFE_GROWTH = 2e-5, 1e3  # the first bounds the last step's change in eta
# Rows of `state`. The totals are in the columns of the last.
_POINT, _STEP, _GRADIENT, _ORIGIN, _REACH, _NORMS, _SPARE, _TOTALS, _STATE_ROWS = range(9)
_COUNT, _MASS, _LOSS, _PASSES, _SOUND, _TOTAL_COLUMNS = range(6)


@inline
def _across(value: Vector, joined: bool) -> Vector:
    return splat(total(value)) if joined else value


@helper
def _centre(blocks: Floats3, longest: int, joined: bool, state: System) -> Vector:
    """Put the features about their means, make the weights add up to one, and zero the rest. Returns the mean of y."""
    weights, count, mass, used = blocks.shape[1] - 1, splat(0.0), splat(0.0), -(-longest // DEPTH)
    for block in range(used):
        for r in range(0, positions(longest, block), LANES):
            weight = load(blocks[block], weights, r)
            count, mass = count + where(weight > 0.0, 1.0, 0.0), mass + weight
    store(state, _TOTALS, _COUNT, _across(count, joined))
    store(state, _TOTALS, _MASS, _across(mass, joined))
    unit, mean = 1.0 / load(state, _TOTALS, _MASS), splat(0.0)
    for j in range(weights):
        mean, reach = splat(0.0), splat(0.0)
        for block in range(used):
            panel = blocks[block]
            for r in range(0, positions(longest, block), LANES):
                weight = load(panel, weights, r)
                mean += where(weight == 0.0, 0.0, load(panel, j, r) * weight)
        mean = _across(mean, joined) * unit
        origin = mean if j < weights - 1 else splat(0.0)
        for block in range(used):
            panel = blocks[block]
            for r in range(0, positions(longest, block), LANES):
                value = where(load(panel, weights, r) == 0.0, 0.0, load(panel, j, r) - origin)
                store(panel, j, r, value)
                reach = maximum(absolute(value), reach)
        store(state, _ORIGIN, j + 1, origin)
        store(state, _REACH, j + 1, splat(largest(reach)) if joined else reach)
    for block in range(used):
        for r in range(0, positions(longest, block), LANES):
            store(blocks[block], weights, r, load(blocks[block], weights, r) * unit)
    return mean


@inline
def _weigh(panel: Floats2, count: int, features: int, weighted: bool, state: System, work: Floats2) -> Vector:
    """Put the roots of the rows' curvatures in work[0], and their pulls in work[-1]. Returns the loss."""
    pulls = features + 1
    for r in range(0, count, 2 * LANES):  # two rows at a time share the terms; the second may be scrap
        eta = next_eta = load(state, _POINT, 0)
        for j in range(features):
            slope = load(state, _POINT, j + 1)
            eta, next_eta = fma(load(panel, j, r), slope, eta), fma(load(panel, j, r + LANES), slope, next_eta)
        store(work, pulls, r, eta)
        store(work, pulls, r + LANES, next_eta)
    for r in range(0, count, LANES):
        store(work, 0, r, root_of_odds(load(work, pulls, r)))
    losses = product = splat(0.0)
    unit = 1.0 / load(state, _TOTALS, _MASS)
    root_unit = sqrt(unit)
    for r in range(0, count, LANES):
        weight = load(panel, features + 1, r)
        loss, excess, residual, deviation = bernoulli(load(panel, features, r), load(work, pulls, r), load(work, 0, r))
        if weighted:
            loss, root = loss + log1p(excess), sqrt(weight)
        else:  # the product of all the 1 + excess, less one
            product = fma(product + 1.0, where(weight > 0.0, excess, 0.0), product)
            root = where(weight > 0.0, root_unit, 0.0)
        losses = fma(weight, loss, losses)
        store(work, 0, r, deviation * root)
        store(work, pulls, r, weight * residual)
    return fma(log1p(product), unit, losses)


@helper
def _make_pass(space: LaneReader, longest: int, joined: bool, state: System, work: Floats2, curvature: System) -> None:
    reader, blocks = space.reader, space.blocks
    features, loss = reader.source[0, WIDTH] - 1, splat(0.0)
    terms = features + 1
    clear(curvature, terms, terms)
    for j in range(terms):
        store(state, _GRADIENT, j, 0.0)
    for block in range(-(-longest // DEPTH)):
        panel, count = blocks[block], positions(longest, block)
        loss += _weigh(panel, count, features, reader.source[0, WEIGHTED] != 0, state, work)
        level = load(state, _GRADIENT, 0)
        for r in range(0, count, LANES):
            level += load(work, terms, r)
        store(state, _GRADIENT, 0, level)
        for j in range(0, features, 2):  # the second may be y, and is then scrap
            first = load(state, _GRADIENT, j + 1)
            second = load(state, _GRADIENT, j + 2)
            other = j + 2 + (j + 2 == terms)
            for r in range(0, count, LANES):
                x, next_x, pull, root = load(panel, j, r), load(panel, j + 1, r), load(work, terms, r), load(work, 0, r)
                first, second = fma(x, pull, first), fma(next_x, pull, second)
                store(work, j + 1, r, x * root)
                store(work, other, r, next_x * root)
            store(state, _GRADIENT, j + 1, first)
            store(state, _GRADIENT, j + 2, second)
        add_gram(work, terms, count, curvature, reader.runs, False)
    store(state, _TOTALS, _LOSS, _across(loss, joined))
    for i in range(terms if joined else 0):
        store(state, _GRADIENT, i, total(load(state, _GRADIENT, i)))
        for j in range(i, terms):
            store(curvature, i, j, total(load(curvature, i, j)))


@inline
def _find_step(terms: int, ridge: Vector, state: System, curvature: System) -> tuple[Vector, Vector]:
    """Factor the curvature. Returns a bound on the step's change in eta, and twice the fall that it promises."""
    for j in range(terms):
        own = ridge if j else splat(0.0)
        store(curvature, j, j, load(curvature, j, j) + own)
        store(state, _NORMS, j, load(curvature, j, j))
        store(state, _SPARE, j, load(state, _GRADIENT, j) - own * load(state, _POINT, j))
    cholesky(curvature, terms, 0.0)
    solve_transposed(curvature, terms, state, _SPARE, _STEP)
    fall = row_dot(state, _STEP, state, _STEP, terms)
    solve(curvature, terms, state, _STEP)
    move = absolute(load(state, _STEP, 0))
    for j in range(1, terms):
        move = fma(absolute(load(state, _STEP, j)), load(state, _REACH, j), move)
    return move, fall


@helper
def _iterate(
    space: LaneReader, longest: int, joined: bool, alpha: float, state: System, work: Floats2, curvature: System
) -> None:
    """A lane that has settled stands still, and so repeats its last pass exactly, however long the others take."""
    terms, rate = space.reader.source[0, WIDTH], _centre(space.blocks, longest, joined, state)
    sound, ridge = where(rate * (1.0 - rate) > 1e-9, 1.0, 0.0), alpha / load(state, _TOTALS, _MASS)
    copy_row(state, _POINT, 0.0, curvature, terms, terms)
    store(state, _POINT, 0, log(where(sound > 0.0, rate / (1.0 - rate), 1.0)))
    passes, moving, fall = splat(0.0), sound, splat(0.0)
    for number in range(MOST_PASSES):
        _make_pass(space, longest, joined, state, work, curvature)
        move, fall = _find_step(terms, ridge, state, curvature)
        passes += moving
        sound = where(move < 1e4, sound, 0.0)
        moving = where(move > _SETTLED, sound, 0.0)
        if largest(moving) == 0.0:
            break
        # The first step is to the least-squares line. The variance within the classes gives it a better length.
        length = splat(1.0) if number else 1.0 / maximum(1.0 - fall, 0.4)
        for j in range(terms):
            point = load(state, _POINT, j)
            store(state, _POINT, j, where(moving > 0.0, fma(load(state, _STEP, j), length, point), point))
    sound, loss = sound - moving, fma(fall, -0.5, load(state, _TOTALS, _LOSS))
    for j in range(terms):
        old, step, norm = load(state, _POINT, j), load(state, _STEP, j), sqrt(load(state, _NORMS, j))
        store(state, _POINT, j, old + step)
        store(state, _NORMS, j, norm)
        least = maximum(absolute(load(state, _ORIGIN, j)) * 1e-8, 1e-100) if j else splat(1e-100)
        sound = where(minimum(norm - least, 1e100 - norm) > 0.0, sound, 0.0)
        loss -= ridge * step * fma(step, 0.5, old) if j else splat(0.0)
    store(state, _TOTALS, _SOUND, where(growth(curvature, terms, state, _NORMS, _SPARE) < _SAFE_GROWTH, sound, 0.0))
    store(state, _TOTALS, _LOSS, loss)
    store(state, _TOTALS, _PASSES, passes)


@helper
def _report(fit: Fit, groups: Ints1, state: System, curvature: System, answers: Any) -> None:
    (progress, vectors, factor, terms), (solutions, outcomes, curvatures, measures) = fit, answers
    for lane, group in enumerate(groups):
        if not get(state, _TOTALS, _SOUND, lane):
            outcomes[group, STATUS] = PENDING
            continue
        for i in range(terms):
            put(vectors, ORIGIN, i, 0, get(state, _ORIGIN, i, lane))
            put(vectors, POINT, i, 0, get(state, _POINT, i, lane))
            for j in range(i, terms):
                put(factor, i, j, 0, get(curvature, i, j, lane))
        progress.rows, progress.mass = get(state, _TOTALS, _COUNT, lane), get(state, _TOTALS, _MASS, lane)
        progress.loss, progress.passes = get(state, _TOTALS, _LOSS, lane), in_lane(load(state, _TOTALS, _PASSES), lane)
        finish(fit, solutions[group], outcomes[group], curvatures[group], measures[group])


@kernel
def fit_in_lanes(
    starts: Ints1,
    stops: Ints1,
    groups: Ints1,
    solutions: Floats3,
    outcomes: Ints2,
    curvatures: Floats2,
    measures: Floats2,
    alpha: float,
    joined: bool,
    source: Ints2,
    order: Indices,
) -> int:
    """Fit spans of [X, y], which are best of about one length, into these rows of the answers."""
    terms, longest = source[0, WIDTH], 1
    for span in range(len(starts)):
        longest = max(longest, stops[span] - starts[span])
    if joined:
        first, last, longest = starts[0], stops[0], -(-longest // LANES)
        starts, stops = np.empty(LANES, np.int64), np.empty(LANES, np.int64)
        for lane in range(LANES):
            starts[lane], stops[lane] = min(first + lane * longest, last), min(first + (lane + 1) * longest, last)
    space = new_lane_reader(source, order, longest)
    columns, work = max(terms + 1, _TOTAL_COLUMNS), scratch(terms + 2, HEIGHT)
    state = scratch(_STATE_ROWS * columns, LANES).reshape((_STATE_ROWS, columns, LANES))
    curvature = scratch((terms + 1) * terms, LANES).reshape((terms + 1, terms, LANES))
    clear(curvature, terms + 1, terms)
    progresses, vectors = np.zeros(1, PROGRESS), scratch(POINT + 1, terms)
    fit = Fit(progresses[0], vectors, scratch(terms, terms), terms)
    fit.progress.kind, fit.progress.status, fit.progress.classes, fit.progress.weights = BINOMIAL, OK, 1, 1.0
    fit.progress.columns = fit.progress.rank = terms
    for j in range(terms):
        vectors[SCALE, j] = 1.0
    for first in range(0, len(starts), LANES):
        last = first + LANES
        _iterate(space, read_lanes(space, starts[first:last], stops[first:last]), joined, alpha, state, work, curvature)
        _report(fit, groups[first:last], state, curvature, (solutions, outcomes, curvatures, measures))
    return len(progresses) - 1  # which keeps the record alive until here
