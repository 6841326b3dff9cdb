"""The records that cross-validation trains and tests on. They run by group, then fold."""

import numbers
from typing import Any

import numpy as np

from fastprob_kernels.statistic import record_size

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric
from ..limits import require_room
from ..passes import merge_pairs, reduce_to_factors
from ..rows import Rows, positions_within


def reduce_folds(batch: Batch, outputs: Numeric, cv: Any) -> tuple[Array, Array, Array]:
    """Each group's record, and each fold's training and test records.

    Folds that partition the rows take one pass in all. Other splits take a pass each.
    """
    rows = Rows(batch, outputs)
    if isinstance(cv, numbers.Integral):
        tests = _reduce_spans(rows, even_bounds(batch, outputs, rows, int(cv)), rows.order)
    else:
        splits = read_splits(cv, batch, outputs)
        if (labels := _partition(splits, batch.rows)) is None:
            whole = reduce_to_factors(rows)
            trains, tests = (
                np.stack([_reduce_chosen(rows, split[side], batch.rows) for split in splits], axis=1) for side in (0, 1)
            )
            return whole, trains, tests
        tests = _reduce_labelled(rows, labels, len(splits))
    return *_leave_each_out(tests, rows.width), tests


def even_bounds(batch: Batch, outputs: Numeric, rows: Rows, folds: int) -> Array:
    """The positions that cut each group's usable rows into consecutive folds, the longer ones first."""
    if folds < 2:
        raise ValueError(f"cv must be at least 2 folds, not {folds}.")
    starts, stops, before = rows.starts, rows.stops, None
    if batch.drop or batch.weights is not None:
        present = batch.present(outputs)
        before = np.append(0, np.cumsum(present[rows.order] if len(rows.order) else present))
        starts, stops = before[starts], before[stops]
    if not batch.schema.grouped and stops[0] - starts[0] < folds:
        rows.check()
        raise ValueError(f"cv={folds} needs as many usable rows, but n_samples={stops[0] - starts[0]}.")
    (length, longer), numbers = np.divmod((stops - starts)[:, None], folds), np.arange(folds + 1)
    bounds = starts[:, None] + length * numbers + np.minimum(numbers, longer)
    if before is not None:  # rows that are not usable stay in some fold, where they are checked
        bounds = np.maximum(np.searchsorted(before, bounds), rows.starts[:, None])
        bounds[:, -1] = rows.stops
    return np.asarray(bounds)


def read_splits(cv: Any, batch: Batch, outputs: Numeric) -> list[tuple[Array, Array]]:
    if isinstance(cv, str) or not (hasattr(cv, "split") or hasattr(cv, "__iter__")):
        raise ValueError(f"cv must be a number of folds, a splitter, or a list of (train, test) rows, not {cv!r}.")
    pairs = cv.split(np.empty((batch.rows, 0)), outputs.to_numpy()) if hasattr(cv, "split") else cv
    splits = [(_row_numbers(train, batch.rows), _row_numbers(test, batch.rows)) for train, test in pairs]
    if not splits:
        raise ValueError("cv gave no splits. A generator of them can be used only once.")
    return splits


def _row_numbers(given: Any, count: int) -> Array:
    chosen = np.asarray(given)
    if chosen.dtype == bool and chosen.shape == (count,):
        chosen = np.flatnonzero(chosen)
    if (
        chosen.ndim != 1
        or chosen.dtype.kind not in "iu"
        or not len(chosen)
        or chosen.min() < 0
        or chosen.max() >= count
    ):
        raise ValueError(f"Each side of a split in cv must list at least one row, by numbers from 0 to {count - 1}.")
    if np.bincount(chosen := chosen.astype(int, copy=False)).max() > 1:
        raise ValueError("A split in cv lists a row twice.")
    return chosen


def _partition(splits: list[tuple[Array, Array]], count: int) -> Array | None:
    """Each row's fold, if every row is tested once and trains all the other folds."""
    labels = np.full(count, -1)
    for fold, (train, test) in enumerate(splits):
        if len(train) + len(test) != count or (labels[test] >= 0).any():
            return None
        labels[test] = fold
        if (labels[train] == fold).any():
            return None
    return labels if labels.min() >= 0 else None


def _reduce_chosen(rows: Rows, chosen: Array, count: int) -> Array:
    labels = np.ones(count, int)
    labels[chosen] = 0
    return _reduce_labelled(rows, labels, 1)[:, 0]


def _reduce_labelled(rows: Rows, labels: Array, folds: int) -> Array:
    """Rows labelled `folds` are left out."""
    sizes = rows.stops - rows.starts
    positions = np.repeat(rows.starts, sizes) + positions_within(sizes)
    members = rows.order[positions] if len(rows.order) else positions.astype(np.uint32)
    cells = np.repeat(np.arange(len(sizes)) * (folds + 1), sizes) + labels[members]
    counts = np.bincount(cells, minlength=len(sizes) * (folds + 1))
    bounds = (np.cumsum(counts) - counts).reshape(-1, folds + 1)
    return _reduce_spans(rows, bounds, members[np.argsort(cells, kind="stable")])


def _reduce_spans(rows: Rows, bounds: Array, order: Array) -> Array:
    starts, stops = bounds[:, :-1], bounds[:, 1:]
    require_room(rows.width, 2 * starts.size)
    records, used = np.zeros((*starts.shape, record_size(rows.width))), stops > starts
    if used.any():
        records[used] = reduce_to_factors(rows.regrouped(starts[used], stops[used], order))
    return records


def _leave_each_out(folds: Array, width: int) -> tuple[Array, Array]:
    """All the folds merged, and all but each. Those before a fold meet those after it, so nothing is subtracted."""

    def merged(a: Array, b: Array) -> Array:
        merge_pairs(np.arange(len(a)), np.ascontiguousarray(b), result := a.copy(), width)
        return result

    rest, before, after = np.empty_like(folds), np.zeros_like(folds[:, 0]), np.zeros_like(folds[:, 0])
    for fold in range(folds.shape[1]):
        rest[:, fold], before = before, merged(before, folds[:, fold])
    for fold in range(folds.shape[1] - 1, 0, -1):
        after = merged(after, folds[:, fold])
        rest[:, fold - 1] = merged(rest[:, fold - 1], after)
    return before, rest
