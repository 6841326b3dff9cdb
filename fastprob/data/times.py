"""Times and durations: plain numbers, or timestamps and timedeltas."""

import datetime
import math
import numbers
from typing import Any

import numpy as np

from .containers import Array, as_frame, columns_of
from .numeric import check_values, numeric


def duration(value: Any, argument: str) -> tuple[float, bool]:
    """A positive number, or a timedelta in seconds; and whether it was a timedelta."""
    span, dated = math.nan, isinstance(value, str | datetime.timedelta | np.timedelta64)
    if dated and not (isinstance(value, str) and value.replace(".", "").strip().isdigit()):  # "7" has no unit
        import pandas as pd

        try:
            span = pd.Timedelta(value) / pd.Timedelta(1, "s")
        except ValueError as error:
            raise ValueError(f"{argument}={value!r} is not a duration: {error}") from None
    elif isinstance(value, numbers.Real):
        span = float(value)
    if not 0 < span < math.inf:
        raise ValueError(f'{argument} must be a positive number or a duration such as "7D", not {value!r}.')
    return span, dated


def as_times(value: Any, dated: bool, span: str) -> Array:
    """A datetime64 array if `dated`, or else one of numbers. `span` names the setting that decided which."""
    frame = as_frame(value, "time")
    times = np.asarray(value) if frame is None else columns_of(frame)[0].to_numpy()
    if times.dtype.kind == "m":
        raise ValueError("time holds durations; add them to a start, or divide them by a unit to get numbers.")
    example = next((each for each in times.flat if each is not None), None) if times.dtype == object else None
    if dated and times.dtype.kind in "fO" and example is None and np.isnan(times.astype(float)).all():
        return np.full(times.shape, "NaT", "M8[s]")
    stamps = times.dtype.kind in "MU" or isinstance(example, str | datetime.date | np.datetime64)
    if stamps != dated and times.size:
        problem = "timestamps, so {} must be a duration" if stamps else "numbers, so {} must be a number too"
        raise ValueError(f"time holds {problem.format(span)}.")
    if dated and times.dtype.kind != "M":
        import pandas as pd

        try:
            times = np.asarray(pd.to_datetime(times.ravel(), utc=True, format="ISO8601").tz_localize(None)).reshape(
                times.shape
            )
        except ValueError as error:
            raise ValueError(f"time holds something that is not a timestamp: {error}") from None
    return times


def read_times(value: Any, dated: bool, span: str, drop: bool) -> Array:
    """Floats, with NaN for a null if those are to be dropped. Timestamps become seconds since 1970."""
    times = as_times(value, dated, span)
    if times.ndim > 1:
        raise ValueError(f"time must be 1-D, but has shape {times.shape}.")
    if dated:
        whole, second = times.astype("M8[s]"), np.timedelta64(1, "s")  # apart, so that the unit cannot affect rounding
        times = (whole - np.datetime64(0, "s")) / second + (times - whole) / second
    values = numeric(np.atleast_1d(times), "time")
    if len(values.blocks[0][0]):
        check_values(values, drop)
    return np.array(values.blocks[0][0], float).reshape(times.shape)
