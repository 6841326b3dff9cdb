"""Forgetting, by events or by time. A key's record is as of its clock: its count of events, or its latest time."""

import datetime
import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from fastprob_kernels.sums import discount_rows

from .data.batch import Batch
from .data.containers import Array
from .data.numeric import Numeric, check_values, numeric
from .data.times import duration, read_times
from .parallel import share

_NO_TIMES = np.empty(0)


class UndefinedError(ValueError, AttributeError):
    """This model has no such thing. scikit-learn asks `hasattr` of everything, to list it or to see if it streams."""


class Ages(NamedTuple):
    clocks: Array
    counts: Array  # of rows, discounted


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
            return float(time)
        if isinstance(time, str | datetime.date) or np.ndim(time) == 0:
            return float(read_times([time], self.dated, "half_life", drop=False)[0])
        raise ValueError("time must be a single moment here.")

    def weigh(self, batch: Batch, *others: Numeric) -> Ages:
        """Discount the batch's weights. Rows that are absent, with no weight or a NaN, do not move the clock."""
        present, times = batch.present(*others), _NO_TIMES
        if self.timed:
            times = batch.read_times(self.dated, "half_life")
            present &= ~np.isnan(times)
        starts, stops, order = batch.spans()
        ages, discounts = Ages(np.empty(len(starts)), np.empty(len(starts))), np.zeros(batch.rows)
        if len(starts):
            whole = order, present, times, self.rate, discounts
            share(discount_rows, (starts, stops, *ages), whole, 10.0 * np.cumsum(stops - starts))
        if batch.weights is not None:
            check_values(batch.weights, batch.drop)
            discounts *= batch.weights.to_numpy()
        batch.weights = numeric(discounts, "sample_weight")
        return ages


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
