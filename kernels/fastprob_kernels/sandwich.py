"""Robust covariances, from each row's influence: its score, times the inverse of the curvature."""

import numpy as np

from .compiler import (
    Floats1,
    Floats2,
    Floats3,
    GivenFloats2,
    GivenFloats3,
    Indices,
    Ints1,
    Ints2,
    helper,
    inline,
    kernel,
)
from .design import NORMS, Design, new_design, prepare
from .families import row_at
from .gram import add_gram
from .host import LANES
from .links import mean_at
from .newton_state import Problem, ProblemType
from .reader import HEIGHT, new_reader, read, set_frame
from .simd import fma, load, scratch, splat, sqrt, store, total, where
from .statistic import MEAN, WEIGHT
from .systems import clear

CLUSTERED = -1  # in place of an exponent


@inline
def _add_column(panel: Floats2, target: int, factor: float, source: int, count: int) -> None:
    for r in range(0, count, LANES):
        store(panel, target, r, fma(load(panel, source, r), factor, load(panel, target, r)))


@inline
def _scale_column(panel: Floats2, j: int, factor: float, count: int) -> None:
    for r in range(0, count, LANES):
        store(panel, j, r, load(panel, j, r) * factor)


@helper
def _to_influences(
    problem: Problem,
    design: Design,
    record: Floats1,
    solution: Floats1,
    scale: float,
    exponent: int,
    panel: Floats2,
    count: int,
) -> None:
    """Turn a panel of [X - mean, y, any offset, weights] into influences on the slopes and then the intercept."""
    factor, norms, features = design.factor, design.work[NORMS], len(solution) - 2
    weights = features + 1 + problem.offset
    etas, per_weight = weights + 1, 1.0 / record[WEIGHT]
    for r in range(0, count, LANES):
        store(panel, etas, r, (load(panel, features + 1, r) if problem.offset else splat(0.0)) + solution[features + 1])
    for j in range(features):
        _add_column(panel, etas, solution[j], j, count)
        _scale_column(panel, j, 1.0 / norms[j], count)
        for k in range(j):
            _add_column(panel, j, -factor[k, j], k, count)
        _scale_column(panel, j, 1.0 / factor[j, j], count)
    for r in range(0, count, LANES):
        weight, squares = load(panel, weights, r) * per_weight, splat(problem.centred)
        for j in range(features if exponent > 0 else 0):
            squares = fma(load(panel, j, r), load(panel, j, r), squares)
        mean = mean_at(problem.link, load(panel, etas, r))
        row = row_at(problem.kind, problem.power, scale, load(panel, features, r), mean)
        score, left = weight * row.score, 1.0 - weight * row.expected * squares
        if exponent > 0:  # a row of leverage one has no residual to scale up
            score = score / where(left > 1e-10, sqrt(left) if exponent == 1 else left, np.nan)
        score = where(weight > 0.0, score, 0.0)
        for j in range(features):
            store(panel, j, r, load(panel, j, r) * score)
        store(panel, features, r, score)
    for j in range(features - 1, -1, -1):
        for k in range(j + 1, features):
            _add_column(panel, j, -factor[j, k], k, count)
        _scale_column(panel, j, 1.0 / factor[j, j], count)
    for j in range(features):
        _scale_column(panel, j, 1.0 / norms[j], count)
        _add_column(panel, features, -record[MEAN + j], j, count)


@kernel
def sum_influences(
    starts: Ints1,
    stops: Ints1,
    groups: Ints1,
    sums: Floats3,
    records: GivenFloats2,
    solutions: GivenFloats3,
    scales: Floats1,
    units: Floats2,
    width: int,
    exponent: int,
    problem: ProblemType,
    source: Ints2,
    order: Indices,
) -> int:
    """Each span's upper triangle of products of influences, in `units`; or, if CLUSTERED, a row of their sums.

    A squared score is divided by (1 - leverage) ** exponent. `records`, of this `width`, hold the curvatures.
    """
    reader, terms, prepared = new_reader(source, order), units.shape[1], -1
    design, gram, panel = new_design(reader.panel, width), scratch(terms, terms), reader.panel
    for span, group in enumerate(groups):
        if group != prepared:
            prepare(design, records, group, width, terms - 1, 0.0, problem.centred)
            prepared = group
            for j in range(terms - 1 if problem.centred else 0):
                set_frame(reader.frame, j, records[group, MEAN + j], 1.0)
        clear(gram, terms, terms)
        for at in range(starts[span], stops[span], HEIGHT):
            count = min(HEIGHT, stops[span] - at)
            read(reader, at, count)
            _to_influences(problem, design, records[group], solutions[group, 0], scales[group], exponent, panel, count)
            for j in range(terms):
                _scale_column(panel, j, 1.0 / units[group, j], count)
                for r in range(0, count if exponent == CLUSTERED else 0, LANES):
                    gram[0, j] += total(load(panel, j, r))
            if exponent != CLUSTERED:
                add_gram(panel, terms, count, gram, reader.runs, False)
        for i in range(sums.shape[1]):
            for j in range(terms):
                sums[span, i, j] = gram[i, j]
    return 0
