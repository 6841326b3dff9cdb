"""The two ways to run the Newton loop.

A group that fits in cache is read once and iterated in place by `fit_whole`. Larger ones go in rounds, which Python
drives: `evaluate_pieces` on all threads, then `advance_all`.
"""

from typing import Any, NamedTuple

import numpy as np

from .compiler import (
    Floats1,
    Floats2,
    Floats3,
    Indices,
    Ints1,
    Ints2,
    allocator,
    helper,
    inline,
    kernel,
    variant_kernel,
)
from .l1 import L1Space, new_l1_space
from .multinomial import add_class_panel
from .newton_ends import Start, begin, finish
from .newton_merge import FACTOR, NOTHING, PRODUCTS, add_pass
from .newton_pass import add_panel, new_work, start_pass
from .newton_rows import InPlace, add_rows, can_add_rows, new_in_place
from .newton_state import (
    DONE,
    GRADIENT,
    LOSS,
    MEMORY,
    ORIGIN,
    PROGRESS,
    SCALE,
    TOTALS,
    VECTORS,
    Fit,
    Holds,
    ProblemType,
    Progresses,
    count_terms,
)
from .newton_step import advance
from .reader import HEIGHT, Reader, new_reader, read, set_frame
from .simd import prefetch, scratch
from .source import WEIGHTED

_THRIFTY_TERMS = 40  # from here, a fit in cache gains by reusing its curvature


class Parts(NamedTuple):
    """What a problem needs beyond the logistic pass: True, or None. Kernels are compiled for each such type."""

    families: bool | None
    classes: bool | None
    lasso: bool | None


_SMOOTH = Parts(None, None, None), Parts(True, None, None), Parts(None, True, None)


@allocator
def _new_space(width: int, classes: int, parts: Parts) -> Any:
    columns = width // classes if classes > 1 else 0
    return new_work(width, classes), scratch(columns, columns), parts


@allocator
def _new_lasso(lasso: bool | None, width: int) -> L1Space | None:
    return None if lasso is None else new_l1_space(width)


@inline
def _take_frame(reader: Reader, fit: Fit) -> None:
    for j in range(1, fit.progress.columns):
        at = j * fit.progress.classes
        set_frame(reader.frame, j - 1, fit.vectors[ORIGIN, at], fit.vectors[SCALE, at])


@inline
def _add(
    fit: Fit, reader: Reader, count: int, space: Any, classes: bool | None, sums: Floats2, totals: Floats1
) -> None:
    (work, gram, parts), panel = space, reader.panel
    if classes is None:
        add_panel(fit, panel, count, reader.source[0, WEIGHTED] != 0, reader.runs, work, parts.families, sums, totals)
    else:
        add_class_panel(fit, panel, count, reader.runs, work, gram, sums, totals)


@inline
def _prefetch_row(table: Floats2, row: int) -> None:
    first = int(np.intp(table.ctypes.data)) + row * table.strides[0]
    for line in range(first, first + min(table.strides[0], 1024), 64):
        prefetch(line)


@inline
def _fit_each(spans: Any, start: Start, answers: Any, state: Any, space: Any, reader: Reader, holds: Holds) -> None:
    starts, stops, problem = spans
    solutions, outcomes, curvatures, measures = answers
    progresses, vectors, factor, panels, sums, totals, lasso = state
    source, order, rows, runs, frame, spare = reader
    fit, depth = Fit(progresses[0], vectors, factor, len(factor)), len(spare)
    for span in range(len(starts)):
        begin(fit, problem, start, span)
        fit.progress.thrifty = fit.width >= _THRIFTY_TERMS and not problem.precise
        _prefetch_row(start.records, span + 1)
        _prefetch_row(curvatures, span)
        stale = True
        while fit.progress.request != DONE:
            start_pass(fit.width, sums, totals)
            if stale:
                _take_frame(reader, fit)
            for number, at in enumerate(range(starts[span], stops[span], HEIGHT)):
                count, panel = min(HEIGHT, stops[span] - at), panels[number * depth : (number + 1) * depth]
                reader = Reader(source, order, rows, runs, frame, panel)
                if stale:
                    read(reader, at, count)
                _add(fit, reader, count, space, space[2].classes, sums, totals)
            advance(fit, holds, sums, totals, space[0], lasso)
            stale = fit.progress.recentred > 0
        finish(fit, solutions[span], outcomes[span], curvatures[span], measures[span])


@variant_kernel(*_SMOOTH, *(parts._replace(lasso=True) for parts in _SMOOTH))
def fit_whole(
    starts: Ints1,
    stops: Ints1,
    records: Floats2,
    lines: Floats3,
    outcomes: Ints2,
    places: Ints2,
    shapes: Floats1,
    solutions: Floats3,
    curvatures: Floats2,
    measures: Floats2,
    nulls: Floats3,
    priors: Floats3,
    problem: ProblemType,
    parts: Any,
    source: Ints2,
    order: Indices,
) -> int:
    """Fit each span, from the arrays of its `Start`. Its outcome replaces that of least squares."""
    width, reader, longest = count_terms(problem, lines.shape[2] - 2), new_reader(source, order), 1
    for span in range(len(starts)):
        longest = max(longest, stops[span] - starts[span])
    state = np.zeros(1, PROGRESS), scratch(VECTORS, max(width, MEMORY)), scratch(width, width)
    panels = scratch(len(reader.panel) * -(-longest // HEIGHT), HEIGHT)
    _fit_each(
        (starts, stops, problem),
        Start(records, lines, outcomes, places, shapes),
        (solutions, outcomes, curvatures, measures),
        (*state, panels, scratch(width + 1, width + 1), np.empty(TOTALS), _new_lasso(parts.lasso, width)),
        _new_space(width, problem.classes, parts),
        reader,
        Holds(nulls, priors),
    )
    return 0


@kernel
def begin_all(
    groups: Ints1,
    records: Floats2,
    lines: Floats3,
    outcomes: Ints2,
    places: Ints2,
    shapes: Floats1,
    problem: ProblemType,
    progresses: Progresses,
    vectors: Floats3,
    factors: Floats3,
) -> int:
    for i, group in enumerate(groups):
        fit = Fit(progresses[group], vectors[group], factors[group], factors.shape[1])
        begin(fit, problem, Start(records, lines, outcomes, places, shapes), i)
    return 0


@helper
def _evaluate(fit: Fit, reader: Reader, rows: InPlace, span: Any, space: Any, sums: Floats2, totals: Floats1) -> None:
    (start, stop), (work, _, parts), progress, sound = span, space, fit.progress, True
    start_pass(fit.width, sums, totals)
    if progress.request == GRADIENT and can_add_rows(fit, reader.source):
        sound = add_rows(fit, reader, rows, span, work, parts.families, sums, totals)
    else:
        _take_frame(reader, fit)
        for at in range(start, stop, HEIGHT):
            count = min(HEIGHT, stop - at)
            sound &= read(reader, at, count)
            _add(fit, reader, count, space, parts.classes, sums, totals)
    if not sound:
        totals[LOSS] = np.nan


@variant_kernel(*_SMOOTH)
def evaluate_pieces(
    starts: Ints1,
    stops: Ints1,
    groups: Ints1,
    sums: Floats3,
    totals: Floats2,
    progresses: Progresses,
    vectors: Floats3,
    factors: Floats3,
    features: int,
    classes: int,
    parts: Any,
    source: Ints2,
    order: Indices,
) -> int:
    width = factors.shape[1]
    reader = new_reader(source, order)
    space, in_place = _new_space(width, classes, parts), new_in_place(source, order, features)
    for piece, group in enumerate(groups):
        fit = Fit(progresses[group], vectors[group], factors[group], width)
        _evaluate(fit, reader, in_place, (starts[piece], stops[piece]), space, sums[piece], totals[piece])
    return 0


@variant_kernel(None, True)
def advance_all(
    groups: Ints1,
    firsts: Ints1,
    lasts: Ints1,
    sums: Floats3,
    totals: Floats2,
    nulls: Floats3,
    priors: Floats3,
    progresses: Progresses,
    vectors: Floats3,
    factors: Floats3,
    sparse: Any,
) -> int:
    """Add up each group's pieces, from firsts[i] up to lasts[i], and advance it."""
    width = factors.shape[1]
    work, lasso = scratch(width, width + 1), _new_lasso(sparse, width)
    for i, group in enumerate(groups):
        fit = Fit(progresses[group], vectors[group], factors[group], width)
        whole, all_totals = sums[firsts[i]], totals[firsts[i]]
        form = NOTHING if fit.progress.request == GRADIENT else FACTOR if fit.progress.by_qr else PRODUCTS
        for piece in range(firsts[i] + 1, lasts[i]):
            add_pass((whole, all_totals), (sums[piece], totals[piece]), form, work)
        advance(fit, Holds(nulls, priors), whole, all_totals, work, lasso)
    return 0


@kernel
def finish_all(
    progresses: Progresses,
    vectors: Floats3,
    factors: Floats3,
    solutions: Floats3,
    outcomes: Ints2,
    curvatures: Floats2,
    measures: Floats2,
) -> int:
    for group in range(len(progresses)):
        fit = Fit(progresses[group], vectors[group], factors[group], factors.shape[1])
        finish(fit, solutions[group], outcomes[group], curvatures[group], measures[group])
    return 0
