"""Forgetting, by events or by time. A key's record is as of its clock: its count of events, or its latest time."""

import datetime
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastprob_kernels.pairs import distinct_shares, joined
from fastprob_kernels.statistic import COUNT, FADED, LOG_WEIGHT, MEAN
from fastprob_kernels.sums import discount_rows

from .data.batch import Batch
from .data.containers import Array
from .data.numeric import Numeric, check_values, numeric
from .data.times import duration, read_times
from .parallel import share

DISTINCT = LOG_WEIGHT  # a record that fades has no use for that field, and keeps there the share that `pairs` defines
_NONE = np.empty(0)
_MOST_DECAYS = 1e14  # from a time of zero; there, float64's rounding of a time moves a weight by 1%


class UndefinedError(ValueError, AttributeError):
    """This model has no such thing. scikit-learn asks `hasattr` of everything, to list it or to see if it streams."""


class Ages(NamedTuple):
    clocks: Array
    counts: Array  # of rows, discounted
    discounts: Array  # of each row


class Fading(NamedTuple):
    """How unevenly each model's rows are discounted. Time alone changes neither field."""

    distinct: Array  # the share that the kernels' `pairs` defines
    fresh_counts: Array  # of rows, discounted as of the latest of them

    def residual(self, terms: Array) -> tuple[Array, Array]:
        """The share of the noise's weighted squares that fitting this many terms leaves, and its degrees of freedom.

        It is exact for one term or equal discounts. Otherwise it is the limit for many random columns, and discounts
        that fall geometrically from 1 to `oldest`. Both results are NaN with no more effective rows than terms.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            rows, first = 1 / np.maximum(1 - self.distinct, 1e-16), np.minimum(terms, 1)
            oldest = np.clip((2 * self.fresh_counts - rows - 1) / (rows - 1), 0, 1)
            load = np.where(terms > 1, 2 * (terms - 1) / ((rows - 1) * (1 + oldest)), 0.0)
            decline = np.maximum((1 - oldest) * load, FADED)
            left = (1 - first / rows) * (decline / np.expm1(np.minimum(decline, 2)) - oldest * load)
        left = np.where((rows - terms > 1e-9) & (self.fresh_counts > 0), left, np.nan)
        return left, left * rows


class Forgetting(NamedTuple):
    rate: float  # the past fades by exp(-rate) for each unit of the clock
    timed: bool
    dated: bool  # times are timestamps, held as seconds

    @staticmethod
    def of(decay: Any, half_life: Any) -> "Forgetting | None":
        if half_life is not None:
            if decay is not None:
                raise ValueError("Give decay or half_life, not both.")
            span, dated = duration(half_life, "half_life")
            return Forgetting(math.log(2) / span, True, dated)
        if decay is None:
            return None
        if not isinstance(decay, numbers.Real) or not 0 < float(decay) <= 1:
            raise ValueError(f"decay must be above 0 and at most 1, not {decay!r}.")
        return Forgetting(-math.log(decay), False, False) if decay != 1 else None

    def moment(self, time: Any) -> float:
        """One time, on the clock's scale."""
        if not self.dated and type(time) in (int, float) and math.isfinite(time):
            return self._resolved(float(time))
        if isinstance(time, str) and not self.dated:
            raise ValueError(
                f"time must be one number here, not a column's name or a date, as half_life is a number; got {time!r}."
            )
        if isinstance(time, str | datetime.date) or np.ndim(time) == 0:
            return self._resolved(float(read_times([time], self.dated, "half_life", drop=False)[0]))
        raise ValueError("time must be a single moment here.")

    def _resolved(self, moment: float) -> float:
        if abs(moment) * self.rate > _MOST_DECAYS:
            raise ValueError(
                "half_life is too short for times this far from zero, whose rounding would show; "
                "count them from a later start."
            )
        return moment

    def weigh(self, batch: Batch, *others: Numeric) -> Ages:
        """Discount the batch's weights. Rows that are absent, with no weight or a NaN, do not move the clock."""
        present, times = batch.present(*others), _NONE
        if self.timed:
            times = batch.read_times(self.dated, "half_life")
            present &= ~np.isnan(times)
            self._resolved(float(np.abs(times).max(where=present, initial=0.0)))
        starts, stops, order = batch.spans()
        clocks, counts, discounts = np.empty(len(starts)), np.empty(len(starts)), np.zeros(batch.rows)
        if len(starts):
            whole = order, present, times, self.rate, discounts
            share(discount_rows, (starts, stops, clocks, counts), whole, 10.0 * np.cumsum(stops - starts))
        if batch.weights is not None:
            check_values(batch.weights, batch.drop)
        weights = discounts if batch.weights is None else discounts * batch.weights.to_numpy()
        batch.weights = numeric(weights, "sample_weight")
        return Ages(clocks, counts, discounts)


def distinct_in(batch: Batch, weights: Array, repeats: Array = _NONE) -> Array:
    """Each group's share of distinct pairs of rows, as the kernels' `pairs` defines it."""
    starts, stops, order = batch.spans()
    shares, whole = np.empty(len(starts)), (order, weights, repeats, _NONE, _NONE)
    if len(starts):
        share(distinct_shares, (starts, stops, shares), whole, 10.0 * np.cumsum(stops - starts))
    return shares


def distinct_together(ours: Array, theirs: Array, size: int = COUNT, at: int = DISTINCT) -> Array:
    """That share, for each pair of records. They hold their own at the field `at`, and their amount at `size`."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nan_to_num(joined(ours[:, size], ours[:, at], theirs[:, size], theirs[:, at])))


def merge_fading(merge: Callable[..., int], size: int, slots: Array, others: Array, records: Array, width: int) -> int:
    """`merge`, for records that keep that share."""
    shares = distinct_together(records[slots, :MEAN], others, size)
    merge(slots, others, records, width)
    records[slots, DISTINCT] = shares
    return 0


def learn_fading(
    kernel: Any, size: int, lines: Array, slot: int, x: Array, y: float, width: int, keep: float, weight: float
) -> bool:
    """An event's `kernel`, for records that keep that share."""
    past, distinct = lines.item(slot, size) * keep, lines.item(slot, DISTINCT)
    if learned := bool(kernel(lines, slot, x, y, width, keep, weight)):
        lines[slot, DISTINCT] = joined(past, distinct, weight, 0.0) if past > FADED else 0.0
    return learned


def check_time(forgetting: Forgetting | None, time: Any, required: bool) -> None:
    timed = forgetting is not None and forgetting.timed
    if time is not None and not timed:
        raise ValueError("time was given, but it is used only with half_life=.")
    if time is None and timed and required:
        raise ValueError("This model has a half_life, so it needs time=.")


def age_batch(forgetting: Forgetting | None, batch: Batch, *others: Numeric) -> Ages | None:
    check_time(forgetting, batch.time, required=True)
    return forgetting.weigh(batch, *others) if forgetting else None


def refuse_if_forgetful(forgetful: Any, what: str) -> None:
    if forgetful:
        raise UndefinedError(f"{what} is undefined for a model that forgets (decay= or half_life=).")
