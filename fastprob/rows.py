"""A batch's rows as kernels read them, shared among threads.

Large groups are cut into pieces by their size alone, and the pieces are merged in order.
So the work is balanced by rows, and the answer does not depend on the number of threads.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from fastprob_kernels.lapack import WIDE
from fastprob_kernels.source import CODES, ROWS, describe

from .data.batch import Batch
from .data.containers import Array
from .data.entries import is_gap
from .data.numeric import Numeric, check_values
from .parallel import WORTH_SHARING, run_one, share

IN_ORDER, ZERO = np.empty(0, np.uint32), np.zeros(1, np.int64)
ONE_MODEL = np.empty(0, np.int64)  # in place of each row's model, where all use the first
SMALL = 2**14  # values; so few that a fit's time goes on its bookkeeping
_PIECE_VALUES = 2**16
_DESIGN_COST = 2e7  # the products in panels that take as long as setting up one group's design


class Rows:
    """Groups of rows, as kernels read them: group g is positions starts[g] to stops[g] of `order`."""

    def __init__(self, batch: Batch, *others: Numeric | None, predicting: bool = False) -> None:
        self.drop = batch.drop
        self._read([batch.X, *filter(None, others)], None if predicting else batch.weights)
        if batch.grouping is None or predicting:
            self.starts, self.stops, self.order = ZERO, self.source[0, ROWS : ROWS + 1], IN_ORDER
            self.longest = self.total = batch.rows
        else:
            self._span(*batch.grouping.spans)
            if batch.grouping.null_row is not None:
                self.check()  # no kernel will see those rows

    def _read(self, columns: list[Numeric], weights: Numeric | None) -> None:
        self.inputs, self.weighted = [*columns, weights] if weights else columns, weights is not None  # kept alive
        blocks = [block for values in self.inputs for block in values.joined_blocks()]
        self.source, self.width = describe(blocks, self.weighted, self.drop, columns[0].entries)
        # A piece fills the cache, and dwarfs its result. Wide rows are so much work that even a few are worth sharing.
        least = 32 * self.width
        if self.width >= WIDE:
            least = min(max(columns[0].shape[0] // 32, 4 * self.width), least)
        self.piece_rows = max(_PIECE_VALUES // self.width, least)

    def _copy(self) -> "Rows":
        (rows := Rows.__new__(Rows)).__dict__ = self.__dict__.copy()  # `copy.copy` would show in a small fit's time
        return rows

    def of(self, columns: list[Numeric], weights: Numeric | None) -> "Rows":
        """The same groups, of other columns."""
        rows = self._copy()
        rows._read(columns, weights)
        return rows

    @property
    def by_design(self) -> bool:
        """Are there so many terms that are mostly zero, and so few groups, that products by `Design` beat panels?"""
        if not (entries := self.inputs[0].entries):
            return False
        per_row = len(entries.terms) / max(self.inputs[0].shape[0], 1)
        sparse_terms = sum(chunks[0].shape[1] for chunks in self.inputs[0].blocks if is_gap(chunks))
        return sparse_terms > 16 + 4 * per_row and self.total * self.width**2 > _DESIGN_COST * len(self.starts)

    def _span(self, starts: Array, stops: Array, order: Array) -> None:
        self.starts, self.stops, self.order, sizes = starts, stops, order, stops - starts
        self.longest, self.total = int(sizes.max(initial=0)), int(sizes.sum())

    def regrouped(self, starts: Array, stops: Array, order: Array | None = None) -> "Rows":
        rows = self._copy()
        rows._span(starts, stops, self.order if order is None else order)
        return rows

    def members(self, group: int) -> Array | slice:
        span = slice(int(self.starts[group]), int(self.stops[group]))
        return self.order[span] if len(self.order) else span

    def select(self, groups: Array) -> "Rows":
        return self.regrouped(self.starts[groups], self.stops[groups])

    def pieces(self, least: int = 0) -> tuple["Rows", Array]:
        """The pieces, in order, and each group's number of them. `least` replaces `piece_rows`."""
        sizes, least = self.stops - self.starts, least or self.piece_rows
        counts = -(-sizes // np.clip(sizes >> 7, least, 8 * least))
        counts += counts & (counts > 1)  # a few pieces should divide evenly between two threads
        lengths = (-(-sizes // counts) + 127) & -128
        counts = -(-sizes // lengths)  # longer pieces may leave none for the last, and kernels read a span's first row
        lengths = np.repeat(lengths, counts)
        starts = np.repeat(self.starts, counts) + lengths * positions_within(counts)
        stops = np.repeat(self.stops, counts)
        return self.regrouped(starts, np.minimum(starts + lengths, stops)), counts

    def run(
        self, kernel: Callable[..., int], sliced: Sequence[Array], whole: Sequence[Any] = (), effort: int = 1
    ) -> int:
        """Add up kernel(starts, stops, *sliced, *whole, source, order) over slices of the groups."""
        row_cost = effort * self.width * (0.5 + 0.02 * self.width)
        if (self.longest + 32) * len(self.starts) * row_cost < WORTH_SHARING:
            return kernel(self.starts, self.stops, *sliced, *whole, self.source, self.order)
        even = 2 * self.total > self.longest * len(self.starts) and len(self.starts) > 1024
        cost = (self.longest + 32) * row_cost if even else np.cumsum(self.stops - self.starts + 32) * row_cost
        sliced, whole = (self.starts, self.stops, *sliced), (*whole, self.source, self.order)
        return share(kernel, sliced, whole, cost, calls_blas=self.width * effort**0.5 >= WIDE // 2)

    def check(self) -> None:
        for values in self.inputs:
            check_values(values, self.drop)

    def refuse(self) -> NoReturn:
        """Raise for the bad input that a kernel met."""
        self.check()
        arguments = " or ".join(values.argument for values in self.inputs)
        raise ValueError(f"{arguments} has values so large that their sums or differences overflow; rescale them.")


def is_small_and_plain(X: Array, y: Array) -> bool:
    """Can a kernel take these arrays as they are, in one piece?"""
    shaped = X.ndim == 2 and y.shape == X.shape[:1]
    return shaped and 0 < X.size <= SMALL - len(y) and X.dtype in CODES and y.dtype in CODES


def positions_within(counts: Array) -> Array:
    """0, 1, ... up to each count, one after another."""
    return np.asarray(np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts))


def in_pieces(
    rows: Rows, reduce: Callable[[Rows, Array | slice], Array], merge: Callable[..., int], *settings: Any
) -> Array:
    """reduce(pieces, their groups), then merge(targets, others, results, *settings) where a group has several."""
    if rows.longest <= rows.piece_rows:
        return reduce(rows, slice(None))
    pieces, counts = rows.pieces()
    groups, later = np.repeat(np.arange(len(counts)), counts), positions_within(counts) > 0
    arrangement = np.argsort(later, kind="stable")  # each group's first piece comes first, and receives the others
    results = reduce(pieces.select(arrangement), groups[arrangement])
    merged = results[: len(counts)]
    run_one(0.03 * rows.width * results.size, merge, groups[later], results[len(counts) :], merged, *settings)
    return merged.copy() if len(results) > 2 * len(counts) else merged
