"""Which rows each window holds, and the passes that reduce them all."""

import copy
import numbers
from typing import Any

import numpy as np

from fastprob_kernels.factors import merge_factors
from fastprob_kernels.host import LANES
from fastprob_kernels.moments import merge_moments
from fastprob_kernels.pairs import distinct_shares
from fastprob_kernels.statistic import COUNT, FADED, WEIGHT, record_size
from fastprob_kernels.windows import CORE, START, STOP, chunk_discounts, plan_chunks, slide, window_starts

from ..data.batch import Batch
from ..data.containers import Array
from ..data.numeric import Numeric, numeric
from ..data.times import as_times, duration
from ..forgetting import DISTINCT, Fading, Forgetting, check_time
from ..parallel import share
from ..passes import reduce_to_factors, reduce_to_moments, solve_cost
from ..rows import Rows, positions_within

_CHUNK = 256
_NONE = np.empty(0)
_NO_RECORDS, _NO_ANSWERS = (np.empty(0, int), np.empty((0, 0))), (np.empty((0, 0, 0)), np.empty(0), np.empty(0, bool))


class Windows:
    """Positions are rows in the order of their groups. The window at position i begins at lows[i]."""

    def __init__(self, batch: Batch, window: Any, decay: Any, half_life: Any) -> None:
        self.batch, self.forgetting = batch, Forgetting.of(decay, half_life)
        self.starts, self.stops, self.order = batch.spans()
        self.expanding, self.by_count = window is None, window is not None and batch.time is None
        if self.forgetting and window is not None:
            raise ValueError("With decay or half_life the window expands; pass window=None.")
        if self.expanding:
            check_time(self.forgetting, batch.time, required=True)
        self.lows, self._times = np.zeros(batch.rows, int), _NONE
        if self.by_count and not (isinstance(window, numbers.Integral) and int(window) > 0):
            raise ValueError(
                f"window must be a positive number of rows, None, or a duration with time=; not {window!r}."
            )
        ticks = np.empty(0, int), np.empty(0, int)
        if batch.time is not None:
            name = "half_life" if self.expanding else "window"
            length, dated = duration(half_life if self.expanding else window, name)
            self._times = self._in_order(batch.read_times(dated, name))
            self._check_order()
            if not self.expanding:
                ticks = self._ticks(length, dated)
        longest = min(int(window), batch.rows) if self.by_count else batch.rows
        window_starts(self.starts, self.stops, *ticks, longest, self.lows)
        self.plan = self._plan()

    def _plan(self) -> Array:
        """Short windows make more chunks than the first guess has room for."""
        plan = np.empty((self.batch.rows // _CHUNK + len(self.starts) + 64, 5), int)
        while (count := plan_chunks(self.starts, self.stops, self.lows, _CHUNK, plan)) > len(plan):
            plan = np.empty((count, 5), int)
        return plan[:count]

    def _in_order(self, values: Array) -> Array:
        return values[self.order] if len(self.order) else values

    def rows_at(self, positions: Array) -> Array:
        return self.order[positions] if len(self.order) else positions

    def _grouped(self) -> tuple[Array, Array]:
        """All the positions that are in a group, and the first position of that group."""
        firsts = np.repeat(self.starts, self.stops - self.starts)
        return firsts + positions_within(self.stops - self.starts), firsts

    def _check_order(self) -> None:
        positions, firsts = self._grouped()
        times = self._times[positions]
        if (bad := np.isnan(times) | ((positions > firsts) & (times < self._times[positions - 1]))).any():
            row = self.rows_at(positions[bad]).min()
            raise ValueError(f"time is null or goes backwards at row {row}; each key's rows must be sorted by time.")

    def _ticks(self, length: float, dated: bool) -> Any:
        """Integers in the order of each time, and of that time less the window, so that the edge is decided exactly."""
        times = self._in_order(np.broadcast_to(as_times(self.batch.time, dated, "window"), self.batch.rows))
        if dated:
            ticks = times.astype("M8[ns]" if times.dtype == "M8[ns]" else "M8[us]").view(int)
            return ticks, ticks - max(round(length * (1e9 if times.dtype == "M8[ns]" else 1e6)), 1)
        if times.dtype.kind in "iu":
            return times.astype(int), times.astype(int) - int(min(np.ceil(length), 2**62))
        bits = [(part + 0.0).view(int) for part in (self._times, self._times - length)]
        return tuple(np.where(part < 0, -(part & (2**63 - 1)), part) for part in bits)

    def _log_keeps(self, y: Numeric | None) -> Array:
        """The log of what each position keeps of the past before it. With `decay`, a dropped row takes nothing."""
        if self.forgetting is None or not self.batch.rows:
            return _NONE
        if self.forgetting.timed:
            steps = np.diff(self._times, prepend=self._times[0])
        else:
            steps = self._in_order(self.batch.present(*filter(None, [y]))).astype(float)
        steps[self.starts] = 0.0
        return np.asarray(-self.forgetting.rate * np.fmax(steps, 0.0))

    def _cores(self, y: Numeric | None, fading: Array, by_qr: bool, chunks: Any) -> Array:
        """For each chunk, the record of the earlier ones that all its windows hold, as of the row before it."""
        plan = self.plan
        wanted = np.arange(len(plan)) - plan[:, CORE]
        if not wanted[chunks].any():
            return np.empty((len(plan), 0))
        rows = Rows(self.batch, y).regrouped(plan[:, START].copy(), plan[:, STOP].copy())
        spans = np.zeros(len(plan))  # the log of what each chunk keeps of the past before it
        if len(fading):
            discounts = np.zeros(self.batch.rows)
            chunk_discounts(rows.starts, rows.stops, fading, self.order, discounts, spans)
            counts = reduce_to_moments(rows, diagonal=True)[:, COUNT]  # a discount may underflow, but its row counts
            discounted = copy.copy(self.batch)
            discounted.weights = numeric(discounts, "sample_weight")
            rows = Rows(discounted, y).regrouped(rows.starts, rows.stops)
        totals = reduce_to_factors(rows) if by_qr else reduce_to_moments(rows)
        if len(fading):
            totals[:, COUNT] = counts

        def join(later: Array, earlier: Array, log_keep: Array) -> Array:
            earlier[:, WEIGHT] *= np.exp(log_keep)
            earlier[earlier[:, WEIGHT] < FADED, WEIGHT] = 0.0
            counts = later[:, COUNT] + earlier[:, COUNT]
            (merge_factors if by_qr else merge_moments)(np.arange(len(later)), earlier, later, rows.width)
            later[:, COUNT] = counts
            return later

        # By doubling: totals[c] is the `reach` chunks up to c; each core takes what its count's bits call for.
        cores, ends, kept, reach = np.zeros_like(totals), np.arange(len(plan)) - 1, np.zeros(len(plan)), 1
        while True:
            chosen = np.flatnonzero(wanted & reach)
            cores[chosen] = join(cores[chosen], totals[ends[chosen]], kept[chosen])
            kept[chosen] += spans[ends[chosen]]
            ends[chosen] -= reach
            if 2 * reach > wanted.max():
                return cores
            totals[reach:] = join(totals[reach:].copy(), totals[:-reach].copy(), spans[reach:])
            spans[reach:], reach = spans[reach:] + spans[:-reach], 2 * reach

    def _slide(self, y: Numeric | None, chunks: Any, by_qr: bool, centred: bool, least: int, *results: Array) -> None:
        rows, fading = Rows(self.batch, y), self._log_keeps(y)
        plan, cores = self.plan[chunks], self._cores(y, fading, by_qr, chunks)[chunks]
        settings = self.lows, np.exp(fading), self.expanding, by_qr, centred, least
        cost = np.cumsum(plan[:, STOP] - plan[:, START] + 4) * solve_cost(rows.width) / 2
        if len(plan) and share(slide, (plan, cores), (*settings, *results, rows.source, rows.order), cost, unit=LANES):
            rows.refuse()

    def moments(self) -> Array:
        """Each row's window, as a record of covariances."""
        records = np.zeros((self.batch.rows, record_size(self.batch.schema.features)))
        self._slide(None, slice(None), False, True, 0, np.arange(len(records)), records, *_NO_ANSWERS)
        if self.forgetting and self.batch.rows:
            records[:, DISTINCT] = self._distinct(None)
        return records

    def _distinct(self, y: Numeric | None) -> Array:
        weights, keeps = self.batch.present(*filter(None, [y])).astype(float), np.exp(self._log_keeps(y))
        by_group, shares = np.empty(len(self.starts)), np.zeros(self.batch.rows)
        distinct_shares(self.starts, self.stops, by_group, self.order, weights, _NONE, keeps, shares)
        return shares

    def fading(self, y: Numeric, counts: Array) -> Fading:
        """Of each row's window. A dropped row's has the fresh count of the last row that was not."""
        rows, fresh_counts = self.rows_at(np.arange(self.batch.rows)), counts
        if self.batch.drop:
            is_fresh, fresh_counts = self.batch.present(y)[rows], np.zeros_like(counts)
            is_fresh[self.starts] = True
            fresh_counts[rows] = counts[rows[np.maximum.accumulate(np.arange(len(rows)) * is_fresh)]]
        return Fading(self._distinct(y), fresh_counts)

    def solved(self, y: Numeric, outputs: int, centred: bool, least: int) -> tuple[Array, Array, Array]:
        """The kernel's answers and counts, and which rows' windows it could not safely solve."""
        rows, grouping = self.batch.rows, self.batch.grouping
        answers, counts = np.empty((rows, outputs, 2 * self.batch.schema.features + 3)), np.zeros(rows)
        if grouping and grouping.null_row is not None:
            answers[:] = np.nan
        unsafe = np.zeros(rows, bool)
        self._slide(y, slice(None), False, centred, least, *_NO_RECORDS, answers, counts, unsafe)
        return answers, counts, unsafe

    def factors(self, y: Numeric, width: int, positions: Array) -> Array:
        """The windows at these positions, as records of factors made by QR."""
        targets, records = np.full(self.batch.rows, -1), np.empty((len(positions), record_size(width)))
        targets[self.rows_at(positions)] = np.arange(len(positions))
        by_start = np.argsort(self.plan[:, START])
        chunks = by_start[np.unique(np.searchsorted(self.plan[by_start, START], positions, "right") - 1)]
        self._slide(y, chunks, True, True, 0, targets, records, *_NO_ANSWERS)
        return records
