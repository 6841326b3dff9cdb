"""rolling_regression and rolling_moments."""

import numbers
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastprob_kernels.statistic import COUNT, MEAN
from fastprob_kernels.status import RANK

from ..data.batch import Batch, Missing
from ..data.containers import Array
from ..data.grouping import Grouping
from ..data.numeric import Numeric, check_values, numeric
from ..linear.fit import LeastSquaresFit, solve
from ..moments import MomentQueries
from ..parameters import check_fit_intercept
from ..status import FitWarning
from .windows import Windows


@dataclass(frozen=True)
class RollingRegression:
    """Each array has a row for each input row, then an axis of outputs if `y` has columns."""

    coef: Array
    intercept: Array
    coef_se: Array
    intercept_se: Array
    forecast: Array  # of this row's y, by the window that ends at its key's previous row
    n_obs: Array  # usable rows in the window; discounted, if it forgets
    _freedom: Array = field(repr=False)
    _grouping: Grouping | None = field(repr=False)


class RollingMoments(MomentQueries):
    """The queries of `Moments`, with a row for each input row."""

    _diagonal = False

    def __init__(self, records: Array, width: int, fades: bool) -> None:
        self._windows, self._width, self._fades = records, width, fades

    def _records(self, keys: Any, time: Any) -> tuple[Array, int]:
        if keys is not None or time is not None:
            raise ValueError("Rolling results have a row for each input row; they take no keys or time.")
        return self._windows, self._width


def _min_periods(min_periods: Any, windows: Windows, window: Any, terms: int) -> int:
    if min_periods is None:
        return int(min(window, 2**62)) if windows.by_count else terms
    if (
        not isinstance(min_periods, numbers.Integral)
        or int(min_periods) < 0
        or (windows.by_count and min_periods > window)
    ):
        raise ValueError(f"min_periods must be a whole number from 0 to the window, not {min_periods!r}.")
    return max(int(min_periods), 1)


def rolling_moments(
    X: Any,
    window: Any = None,
    min_periods: int | None = None,
    by: Any = None,
    missing: Missing = "raise",
    *,
    time: Any = None,
    decay: float | None = None,
    half_life: Any = None,
) -> RollingMoments:
    """Means and covariances over the window that ends at each row. The options are `rolling_regression`'s."""
    batch = Batch(SimpleNamespace(missing=missing), X, {"by": by, "time": time}, None, True, flat=True)
    windows = Windows(batch, window, decay, half_life)
    least, records = _min_periods(min_periods, windows, window, 1), windows.moments()
    records[records[:, COUNT] < least, MEAN:] = np.nan
    return RollingMoments(records, batch.schema.features, windows.forgetting is not None)


def rolling_regression(
    X: Any,
    y: Any,
    window: Any = None,
    min_periods: int | None = None,
    by: Any = None,
    missing: Missing = "raise",
    *,
    time: Any = None,
    decay: float | None = None,
    half_life: Any = None,
    fit_intercept: bool = True,
) -> RollingRegression:
    """Least squares over the window that ends at each row. Each equals a fresh fit, at a cost that ignores its length.

    Parameters
    ----------
    window : int, duration or None
        A number of rows or, with `time`, a length of time: the rows later than that long ago. None expands.
    min_periods : int, optional
        With fewer usable rows the answer is NaN. By default a window of rows must be full, and others need a row
        for each term.
    by : keys, optional
        Each key has its own windows, over its rows in the order given.
    missing : "raise" or "drop"
        A dropped row keeps its place in the windows, and gets its window's answer.
    decay, half_life : optional
        Weigh an expanding window exponentially, by rows or by `time`.
    """
    batch = Batch(SimpleNamespace(missing=missing), X, {"y": y, "by": by, "time": time}, None, True, flat=True)
    if batch.y is None:
        raise ValueError("rolling_regression needs y.")
    check_fit_intercept(fit_intercept)
    outputs, centred = batch.read_outputs(first=True), bool(fit_intercept)
    windows = Windows(batch, window, decay, half_life)
    features = batch.schema.features
    least = _min_periods(min_periods, windows, window, features + centred)
    parts = _few_at_a_time(batch, outputs, max(features, 4))
    each, (counts, *_), (lost, *_) = zip(*(_regress(windows, y, centred, least) for y in parts), strict=True)
    answers = each[0] if len(each) == 1 else np.concatenate(each, axis=1)
    terms = features + centred - lost
    if windows.forgetting and batch.rows:
        left, freedom = windows.fading(outputs, counts).residual(terms)
        divisors = np.sqrt(np.where(counts > 0, counts * left, np.nan))[:, None, None]
        answers[..., features:-3] /= divisors
        answers[..., -2:-1] /= divisors
    else:
        freedom = counts - terms
    if deficient := np.count_nonzero(lost):
        message = f"{deficient:,} windows are rank_deficient: their fits are those of least norm, with NaN errors."
        warnings.warn(message, FitWarning, stacklevel=2)

    answers[windows.rows_at(windows.starts[: batch.rows]), :, -1] = np.nan  # a key's first row has no forecast
    answers = answers if batch.schema.outputs else answers[:, 0]
    return RollingRegression(
        coef=answers[..., :features],
        coef_se=answers[..., features:-3],
        intercept=answers[..., -3],
        intercept_se=answers[..., -2],
        forecast=answers[..., -1],
        n_obs=counts if windows.forgetting else counts.astype(int),
        _freedom=freedom,
        _grouping=batch.grouping,
    )


def _few_at_a_time(batch: Batch, outputs: Numeric, step: int) -> Iterator[Numeric]:
    """The outputs' products with one another are not wanted. A row that is dropped for one is dropped for all."""
    if (count := len(batch.schema.outputs)) <= step:
        yield outputs
        return
    check_values(outputs, batch.drop)
    present = batch.present(outputs)[:, None] if batch.drop else None
    for first in range(0, count, step):
        last = min(first + step, count)
        blocks = outputs.blocks[first:last] if outputs.names else [[outputs.blocks[0][0][:, first:last]]]
        part = replace(outputs, blocks=blocks, shape=(batch.rows, last - first))
        yield part if present is None else numeric(np.where(present, part.to_numpy(), np.nan), "y")


def _regress(windows: Windows, y: Numeric, centred: bool, least: int) -> tuple[Array, Array, Array | int]:
    """The kernel's answers and counts, and the rank that each window lacks. What it cannot safely solve goes by QR."""
    batch, outputs = windows.batch, y.shape[1] if len(y.shape) == 2 else 1
    features = batch.schema.features
    answers, counts, unsafe = windows.solved(y, outputs, centred, least)
    positions = np.flatnonzero(unsafe[windows.order] if len(windows.order) else unsafe)
    if not len(positions):
        return answers, counts, 0
    records, rows = windows.factors(y, features + outputs, positions), windows.rows_at(positions)
    solutions, outcomes, _ = solve(records, features, features + outputs, 0.0, centred)
    if windows.forgetting:  # one degree of freedom, as in the kernel
        records[:, COUNT] = outcomes[:, RANK] + 1
    fit, lost = LeastSquaresFit(None, records, solutions, outcomes, 0.0, centred), np.zeros(batch.rows, int)
    lost[rows] = features + centred - outcomes[:, RANK]
    coming = windows.rows_at(np.minimum(positions + 1, batch.rows - 1))
    deviations = batch.X.take(coming) - centred * records[:, MEAN : MEAN + features]
    forecasts = solutions[..., -1] + np.einsum("gkj,gj->gk", solutions[..., :-2], deviations)
    forecasts[~batch.present(y)[coming]] = np.nan
    followed = ~np.isin(positions + 1, windows.stops)
    answers[coming[followed], :, -1] = forecasts[followed]
    parts = solutions[..., :-2], fit.errors[..., :-1], solutions[..., -2:-1], fit.errors[..., -1:]
    answers[rows, :, :-1] = np.concatenate(parts, axis=2)
    return answers, counts, lost
