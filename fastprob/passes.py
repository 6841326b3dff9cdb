"""Passes over a batch's rows, shared among threads.

Large groups are cut into pieces by their size alone, and the pieces are merged in order.
So the work is balanced by rows, and the answer does not depend on the number of threads.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from fastprob_kernels import factors, moments
from fastprob_kernels.source import describe
from fastprob_kernels.statistic import COUNT, WEIGHT, record_size

from .data.batch import Batch
from .data.containers import Array
from .data.numeric import Numeric, check_values
from .parallel import WORTH_SHARING, share

_IN_ORDER, _ZERO = np.empty(0, np.uint32), np.zeros(1, np.int64)
_PIECE_VALUES = 2**16


class Rows:
    """Groups of rows, as kernels read them: group g is positions starts[g] to stops[g] of `order`."""

    __slots__ = ("drop", "inputs", "longest", "order", "source", "starts", "stops", "width")

    def __init__(self, batch: Batch, y: Numeric | None = None, predicting: bool = False) -> None:
        weights = None if predicting else batch.weights
        self.inputs = [values for values in (batch.X, y, weights) if values is not None]  # keeps the memory alive
        self.drop = batch.drop
        blocks = [chunks for values in self.inputs for chunks in values.blocks]
        self.source, self.width = describe(blocks, weights is not None, batch.drop)
        if batch.grouping is None or predicting:
            self.starts, self.stops, self.order, self.longest = _ZERO, np.array((batch.rows,)), _IN_ORDER, batch.rows
        else:
            self._span(*batch.grouping.spans())
            if batch.grouping.null_row is not None:
                self.check()  # no kernel will see those rows

    def _span(self, starts: Array, stops: Array, order: Array) -> None:
        self.starts, self.stops, self.order = starts, stops, order
        self.longest = int((stops - starts).max(initial=0))

    def regrouped(self, starts: Array, stops: Array, order: Array | None = None) -> "Rows":
        rows = object.__new__(Rows)
        rows.inputs, rows.drop, rows.source, rows.width = self.inputs, self.drop, self.source, self.width
        rows._span(starts, stops, self.order if order is None else order)
        return rows

    def select(self, groups: Array) -> "Rows":
        return self.regrouped(self.starts[groups], self.stops[groups])

    @property
    def piece_rows(self) -> int:
        """Enough rows to fill the cache, and to dwarf a piece's result."""
        return max(_PIECE_VALUES // self.width, 16 * self.width)

    def pieces(self) -> tuple["Rows", Array]:
        """The pieces, in order, and each group's number of them."""
        sizes = self.stops - self.starts
        counts = -(-sizes // np.clip(sizes >> 7, self.piece_rows, 8 * self.piece_rows))
        lengths = np.repeat((-(-sizes // counts) + 127) & -128, counts)
        starts = np.repeat(self.starts, counts) + lengths * positions_within(counts)
        stops = np.repeat(self.stops, counts)
        return self.regrouped(np.minimum(starts, stops), np.minimum(starts + lengths, stops)), counts

    def run(
        self, kernel: Callable[..., int], sliced: Sequence[Array], whole: Sequence[Any] = (), effort: int = 1
    ) -> int:
        """Add up kernel(starts, stops, *sliced, *whole, source, order) over slices of the groups."""
        row_cost = effort * self.width * (0.5 + 0.02 * self.width)
        if (self.longest + 32) * len(self.starts) * row_cost < WORTH_SHARING:
            return kernel(self.starts, self.stops, *sliced, *whole, self.source, self.order)
        cost = np.cumsum(self.stops - self.starts + 32) * row_cost
        return share(kernel, (self.starts, self.stops, *sliced), (*whole, self.source, self.order), cost)

    def check(self) -> None:
        for values in self.inputs:
            check_values(values, self.drop)

    def refuse(self) -> NoReturn:
        """Raise for the bad input that a kernel met."""
        self.check()
        arguments = " or ".join(values.argument for values in self.inputs)
        raise ValueError(f"{arguments} has values so large that their sums or differences overflow; rescale them.")


def positions_within(counts: Array) -> Array:
    """0, 1, ... up to each count, one after another."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def in_pieces(
    rows: Rows, reduce: Callable[[Rows, Array | slice], Array], merge: Callable[[Array, Array, Array], Any]
) -> Array:
    """reduce(pieces, their groups), then merge(targets, others, results) where a group has several."""
    if rows.longest <= rows.piece_rows:
        return reduce(rows, slice(None))
    pieces, counts = rows.pieces()
    groups, later = np.repeat(np.arange(len(counts)), counts), positions_within(counts) > 0
    arrangement = np.argsort(later, kind="stable")  # each group's first piece comes first, and receives the others
    results = reduce(pieces.select(arrangement), groups[arrangement])
    merged = results[: len(counts)]
    merge(groups[later], results[len(counts) :], merged)
    return merged.copy() if len(results) > 2 * len(counts) else merged


def reduce_to_moments(rows: Rows, diagonal: bool = False) -> Array:
    """Each group's record of weight, mean and covariance. Raises for bad input."""

    def reduce(pieces: Rows, _: Any) -> Array:
        records = np.empty((len(pieces.starts), record_size(rows.width, diagonal)))
        if pieces.run(moments.reduce_moments, (records,)):
            rows.check()
            extreme = np.flatnonzero(np.isnan(records[:, COUNT]))
            redone = records[extreme]
            pieces.select(extreme).run(moments.reduce_row_by_row, (redone,), effort=30)
            records[extreme] = redone
        return records

    records = in_pieces(rows, reduce, lambda *parts: moments.merge_moments(*parts, rows.width))
    if rows.inputs[-1].argument == "sample_weight" and not np.isfinite(records[:, WEIGHT]).all():
        raise ValueError("sample_weight has values so large that their sum overflows; rescale them.")
    return records


def solve_cost(width: int) -> float:
    return width * (8.0 + width * (0.5 + 0.03 * width))


def reduce_to_factors(rows: Rows) -> Array:
    """Each group's record with a triangular factor: by Cholesky, or by a second pass with QR where that is unsafe."""
    records = reduce_to_moments(rows)
    unsafe = np.empty(len(records), bool)
    if share(factors.factorise, (records, unsafe), (rows.width,), solve_cost(rows.width)):
        chosen = np.flatnonzero(unsafe)

        def reduce(pieces: Rows, groups: Array | slice) -> Array:
            redone = records[chosen[groups]]
            if pieces.run(factors.reduce_by_qr, (redone,), effort=4):
                rows.refuse()
            return redone

        records[chosen] = in_pieces(
            rows.select(chosen), reduce, lambda *parts: factors.merge_factors(*parts, rows.width)
        )
    return records
